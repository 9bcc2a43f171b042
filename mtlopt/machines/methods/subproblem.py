"""The dual, restricted to examples whose Gram matrix fits in memory.

    take the free examples and some violators;   minimise over them, with the rest held

This is the decomposition method of Osuna, Freund and Girosi (1997).
"""

import math
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Progress
from mtlopt.machines.methods.dual import Dual
from mtlopt.machines.methods.projected_newton import face_steps, is_free
from mtlopt.optimize.coordinate_steps import MOST_COORDINATES, greedy_steps

# Beside the free examples, a set has room for at least so many; and takes so many that are idle.
_LEAST_ROOM, _SPARE = 1_536, 512
_MOST_STEPS_PER_EXAMPLE = 900
_MOST_STEPS_BETWEEN_FACES = 150
_MOST_RELAXATION = 1.85
_LARGEST_FACE = 3_000
# Costs are counted in the matrix entries that greedy steps could read in the same time.
_READS_PER_VALUE = 5
_READS_PER_FACE, _READS_PER_FACE_ENTRY, _FLOPS_PER_READ = 1e7, 15, 30
# Compiled code cannot be interrupted, so one call does no more than this.
_READS_PER_CALL = 1 << 28
# Single precision halves a step's memory traffic, and exact gradients correct it.
# It is used for many examples, unless C G_ii is so large that its rounding would matter.
_SINGLE_PRECISION_EXAMPLES = 2_000
_SINGLE_PRECISION_STIFFNESS = 1e3
_SINGLE_PRECISION_RANGE = 1e15


class WorkingSet:
    """The free examples and some violators. Their matrix is kept from round to round.

    Attributes:
        reduction: The share of its worst violation that a round need not go below.
    """

    def __init__(self, dual: Dual, memory: float, reduction: float) -> None:
        self.dual, self.examples, self.reduction = dual, dual.machine.examples, reduction
        e = self.examples
        stiff = (dual.compliance * e.rough_diagonal).max() > _SINGLE_PRECISION_STIFFNESS
        stiff |= not _SINGLE_PRECISION_RANGE**-1 < dual.unit < _SINGLE_PRECISION_RANGE
        self.is_single = not stiff and len(e) >= _SINGLE_PRECISION_EXAMPLES
        dtype = np.dtype(np.float32 if self.is_single else np.float64)
        self.capacity = min(
            len(e), MOST_COORDINATES, math.isqrt(int(0.8 * memory / dtype.itemsize))
        )
        self.largest_face = min(_LARGEST_FACE, math.isqrt(int(0.2 * memory / 20)))
        # Pages cost nothing until they are written, and every round reuses them.
        self.store = np.empty(self.capacity**2, dtype)
        self.rows, self.gram = np.empty(0, dtype=np.intp), self.store[:0].reshape(0, 0)
        self.bias, self.room, self._steps = 0.0, _LEAST_ROOM, 0
        self.rng = np.random.default_rng(0)

    def improve(
        self, x: Array, gradient: Array, known: Array, allowed_gap: float, progress: Progress
    ) -> Array:
        """Move x, in place, toward the minimum over a well-chosen set of the `known` examples.

        Returns:
            The change in the scores of `rows`.
        """
        dual, slope = self.dual, gradient + self.bias
        urge, free = np.full(len(x), -np.inf), is_free(x, dual.lower, dual.upper, dual.width)
        urge[known] = dual.urges(x, slope)[known]
        self._choose(urge, free)
        rows, part = self.rows, x[self.rows]
        balance, ridge = np.array([0.0, x.sum(), dual.pull]), dual.ridge[rows]
        # An example that is no longer known rests on its bound, and is held there.
        is_known = urge[rows] > -np.inf
        bounds = tuple(np.where(is_known, end[rows], part) for end in (dual.lower, dual.upper))
        before = slope[rows].astype(self.gram.dtype)
        qp = self.gram, part, (after := before.copy()), bounds, ridge, float(dual.width), balance
        tolerance = self._tolerance(urge, free, allowed_gap)
        self._minimise(qp, self._relaxation(ridge), tolerance, progress)
        moves, x[rows] = part - x[rows], part
        self.room = max(_LEAST_ROOM, 2 * int(np.count_nonzero(moves[~free[rows]])))
        self.bias += float(balance[0])
        return np.subtract(after, before, dtype=float) - ridge * moves

    def _minimise(self, qp: Any, relaxation: float, tolerance: float, progress: Progress) -> None:
        """Greedy steps; and Newton's once those have cost as much as it does, ever more rarely."""
        _, x, _, (lower, upper), _, width, _ = qp
        self._steps, since_face, patience = 0, 0, 1.0
        while self._steps < _MOST_STEPS_PER_EXAMPLE * len(x):
            face = int(np.count_nonzero(is_free(x, lower, upper, width)))
            reads = _READS_PER_FACE + face**2 * (_READS_PER_FACE_ENTRY + face / 3 / _FLOPS_PER_READ)
            due = min(math.ceil(patience * reads / len(x)), _MOST_STEPS_BETWEEN_FACES * len(x))
            if since_face >= due:
                face_steps(self.largest_face, *qp)
                since_face, patience = 0, 1.5 * patience
            most = min(due - since_face, _READS_PER_CALL // len(x))
            steps = greedy_steps(*qp, relaxation, tolerance, most)
            self._steps, since_face = self._steps + steps, since_face + steps
            if steps < most or progress.seconds_left <= 0:
                return

    def _choose(self, urge: Array, free: Array) -> None:
        wanted = free | (urge > 0)
        n_free, n_wanted, n_known = (int(np.sum(some)) for some in (free, wanted, urge > -np.inf))
        size = min(n_free + self.room, n_wanted + _SPARE, n_known, self.capacity)
        missing = np.setdiff1d(np.flatnonzero(wanted), self.rows, assume_unique=True)
        idle = np.flatnonzero(~wanted[self.rows])
        idle = idle[np.argsort(urge[self.rows[idle]])]
        # Every step reads a whole row, so a set that is largely idle is cheaper to build again.
        is_snug = self._steps * (len(self.rows) - size) <= _READS_PER_VALUE * size**2
        if is_snug and len(self.rows) and len(missing) <= min(len(idle), len(self.rows) // 8):
            self._swap_in(idle[: len(missing)], missing)
            return
        priority = urge.copy()
        if n_wanted > size:
            # The very worst examples tend to be neighbours, which mend little beyond each other.
            priority /= self.rng.exponential(size=len(urge))
            # Those that have only just come to rest would be violators again next round.
            resting = self.rows[idle[::-1][: max(size - n_free, 0) // 4]]
            priority[resting[urge[resting] > -np.inf]] = np.finfo(float).max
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
        return min(2 / (2 - float(np.median(cosines.max(axis=1)))), _MOST_RELAXATION)

    def _tolerance(self, urge: Array, free: Array, allowed_gap: float) -> float:
        """There is no use in solving much better inside the set than things stand outside it."""
        worst = max(float(urge[self.rows].max()), 0.0)
        outside = np.delete(urge, self.rows).max(initial=0.0)
        # A free example adds its cost times its violation to the gap; if smooth, the square.
        cost = self.dual.cost
        enough = (allowed_gap / (cost[free].sum() or cost.sum())) ** (
            1 if self.dual.is_kinked else 0.5
        )
        return max(min(max(enough, outside / 100), worst / 3), worst * self.reduction)
