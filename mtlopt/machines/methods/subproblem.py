"""The dual, restricted to examples whose Gram matrix fits in memory.

    take the free examples and some violators;   minimise over them, with the rest held

(Osuna, Freund and Girosi, 1997). Greedy, over-relaxed coordinate steps do the minimising, with a
projected Newton step whenever they have cost as much as one.
"""

import math
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Progress
from mtlopt.machines.methods.common import Dual, MachineSettings
from mtlopt.machines.methods.projected_newton import BoxQP, projected_newton_steps
from mtlopt.optimize.dual_qp import is_free

# Costs are counted in the matrix entries that greedy steps could read in the same time.
_READS_PER_VALUE = 5
_READS_PER_FACE, _READS_PER_FACE_ENTRY, _FLOPS_PER_READ = 1e7, 15, 30
# Compiled code cannot be interrupted, so one call does no more than this.
_READS_PER_CALL = 1 << 28
# float32 is used only where C G_ii is under the first, and the scores' size within the second of 1.
_SINGLE_PRECISION_CONDITION, _SINGLE_PRECISION_RANGE = 1e3, 1e15


@dataclass(frozen=True)
class SubproblemSettings(MachineSettings):
    """Steps are counted for each example of the working set.

    Attributes:
        min_violators: Beside the free examples, a set may take at least so many violators,
        spare: and so many that meet their KKT conditions.
        max_steps: The most coordinate steps in a round,
        steps_per_newton: and between two Newton steps.
        max_face: The most free examples on which to take a Newton step.
        max_relaxation: The greatest factor of over-relaxation.
        float32_from: With so many examples the matrix is float32, which halves the memory traffic.
    """

    min_violators: int = 1_536
    spare: int = 512
    max_steps: int = 900
    steps_per_newton: int = 150
    max_face: int = 3_000
    max_relaxation: float = 1.85
    float32_from: int = 2_000


class Subproblem:
    """The free examples and some violators. Their matrix is kept from round to round.

    Attributes:
        violators: The most that the next set takes.
        reduction: The share of its worst violation that a round need not go below.
    """

    def __init__(self, dual: Dual, settings: SubproblemSettings, reduction: float) -> None:
        from mtlopt.optimize.coordinate_steps import MOST_COORDINATES, greedy_steps  # loads Numba

        e, memory, self._greedy_steps = dual.machine.examples, settings.memory_limit, greedy_steps
        self.dual, self.examples, self.settings, self.reduction = dual, e, settings, reduction
        self.is_single = (
            len(e) >= settings.float32_from
            and (dual.sensitivity * e.rough_diagonal).max() <= _SINGLE_PRECISION_CONDITION
            and _SINGLE_PRECISION_RANGE**-1 < dual.unit < _SINGLE_PRECISION_RANGE
        )
        dtype = np.dtype(np.float32 if self.is_single else np.float64)
        fitting = math.isqrt(int(0.8 * memory / dtype.itemsize))
        self.capacity = min(len(e), MOST_COORDINATES, fitting)
        self.largest_face = min(settings.max_face, math.isqrt(int(0.2 * memory / 20)))
        # Pages cost nothing until they are written, and every round reuses them.
        self.store = np.empty(self.capacity**2, dtype)
        self.rows, self.gram = np.empty(0, dtype=np.intp), self.store[:0].reshape(0, 0)
        self.bias, self.violators, self._steps = 0.0, settings.min_violators, 0
        self.rng = np.random.default_rng(0)

    def improve(
        self, x: Array, gradient: Array, known: Array, allowed_gap: float, progress: Progress
    ) -> Array:
        """Move x, in place, toward the minimum over a well-chosen set of the `known` examples.

        Returns:
            The change in the scores of `rows`.
        """
        dual, slope = self.dual, gradient + self.bias
        kkt, free = np.full(len(x), -np.inf), is_free(x, dual.lower, dual.upper, dual.width)
        kkt[known] = dual.violations(x, slope)[known]
        self._choose(kkt, free)
        rows, part = self.rows, x[self.rows]
        balance, ridge = np.array([0.0, x.sum(), dual.rho]), dual.ridge[rows]
        # An example that is no longer known rests on its bound, and is held there.
        is_known = kkt[rows] > -np.inf
        lower, upper = (np.where(is_known, end[rows], part) for end in (dual.lower, dual.upper))
        before = slope[rows].astype(self.gram.dtype)
        qp = BoxQP(
            self.gram, part, before.copy(), (lower, upper), ridge, float(dual.width), balance
        )
        tolerance = self._tolerance(kkt, free, allowed_gap)
        self._minimise(qp, self._relaxation(ridge), tolerance, progress)
        moves, x[rows] = part - x[rows], part
        self.violators = max(
            self.settings.min_violators, 2 * int(np.count_nonzero(moves[~free[rows]]))
        )
        self.bias += float(balance[0])
        return np.subtract(qp.gradient, before, dtype=float) - ridge * moves

    def _minimise(self, qp: BoxQP, relaxation: float, tolerance: float, progress: Progress) -> None:
        """Greedy steps; and Newton's once those have cost as much as it does, ever more rarely."""
        x, self._steps, since_face, patience = qp.x, 0, 0, 1.0
        while self._steps < self.settings.max_steps * len(x):
            face = int(np.count_nonzero(is_free(x, *qp.bounds, qp.width)))
            reads = _READS_PER_FACE + face**2 * (_READS_PER_FACE_ENTRY + face / 3 / _FLOPS_PER_READ)
            due = min(math.ceil(patience * reads / len(x)), self.settings.steps_per_newton * len(x))
            if since_face >= due:
                projected_newton_steps(qp, self.largest_face)
                since_face, patience = 0, 1.5 * patience
            most = min(due - since_face, _READS_PER_CALL // len(x))
            steps = self._greedy_steps(*qp, relaxation, tolerance, most)
            self._steps, since_face = self._steps + steps, since_face + steps
            if steps < most or progress.seconds_left <= 0:
                return

    def _choose(self, kkt: Array, free: Array) -> None:
        wanted = free | (kkt > 0)
        n_free, n_wanted, n_known = (int(np.sum(some)) for some in (free, wanted, kkt > -np.inf))
        size = min(n_free + self.violators, n_wanted + self.settings.spare, n_known, self.capacity)
        missing = np.setdiff1d(np.flatnonzero(wanted), self.rows, assume_unique=True)
        idle = np.flatnonzero(~wanted[self.rows])
        idle = idle[np.argsort(kkt[self.rows[idle]])]
        # Every step reads a whole row, so a set that is largely idle is cheaper to build again.
        is_snug = self._steps * (len(self.rows) - size) <= _READS_PER_VALUE * size**2
        if is_snug and len(self.rows) and len(missing) <= min(len(idle), len(self.rows) // 8):
            self._swap_in(idle[: len(missing)], missing)
            return
        priority = kkt.copy()
        if n_wanted > size:
            # The very worst examples tend to be neighbours, which mend little beyond each other.
            priority /= self.rng.exponential(size=len(kkt))
            # Those that have only just come to rest would be violators again next round.
            resting = self.rows[idle[::-1][: max(size - n_free, 0) // 4]]
            priority[resting[kkt[resting] > -np.inf]] = np.finfo(float).max
        if n_free < 0.9 * size or n_wanted <= size:
            priority[free] = np.inf
        rows = np.argpartition(-priority, size - 1)[:size]
        self.rows = rows[np.lexsort((rows, self.examples.task[rows]))]
        self.gram = self.store[: size**2].reshape(size, size)
        self.examples.block(self.rows, self.rows, out=self.gram)

    def _swap_in(self, places: Array, rows: Array) -> None:
        self.rows[places] = rows
        block = np.empty((len(rows), len(self.rows)), self.gram.dtype)
        self.gram[places] = self.examples.block(rows, self.rows, out=block)
        self.gram[:, places] = block.T

    def _relaxation(self, ridge: Array) -> float:
        """Overshoot the more, the better that examples are explained by their nearest neighbour."""
        sample = np.arange(0, len(ridge), -(-len(ridge) // 32))
        scale = np.sqrt(self.gram.diagonal() + ridge + np.finfo(float).tiny)
        cosines = np.abs(self.gram[sample]) / scale / scale[sample, None]
        cosines[np.arange(len(sample)), sample] = 0
        return min(2 / (2 - float(np.median(cosines.max(axis=1)))), self.settings.max_relaxation)

    def _tolerance(self, kkt: Array, free: Array, allowed_gap: float) -> float:
        """There is no use in solving much better inside the set than things stand outside it."""
        worst = max(float(kkt[self.rows].max()), 0.0)
        outside = np.delete(kkt, self.rows).max(initial=0.0)
        # A free example adds its cost times its violation to the gap; if smooth, the square.
        cost = self.dual.cost
        enough = allowed_gap / (cost[free].sum() or cost.sum())
        enough = enough if self.dual.is_kinked else enough**0.5
        return max(min(max(enough, outside / 100), worst / 3), worst * self.reduction)
