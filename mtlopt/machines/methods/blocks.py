"""Eliminating the exact blocks of a `Split`, which leaves a smoother loss of the upper scores f.

    reduced loss(f) = min_z  z'B z / 2 + loss(f + B z)

That is a small problem for each block. All of a stack take Newton's steps side by side:

    x = -loss',   h = loss'',   at f + B z
    (I + diag(h) B) D = x - z
    z += t D,   for each block's own best t

until the block's duality gap, (x - z)'B (x - z) / 2, is negligible. The reduced loss then has the
gradient -x, and the Hessian S = inv(I + diag(h) B) diag(h). A loss with kinks is its envelope here,
as in `optimize/primal_newton.py`.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.algebra.split import Split, Stack, times
from mtlopt.machines.form import Machine
from mtlopt.machines.methods.common import MOST_BESIDE_ONE, Dual
from mtlopt.machines.methods.pivots import RankSettings, may_suffice
from mtlopt.threads import mapped

# With fewer small tasks, or fewer examples, a Gram matrix for each task is as quick.
_FEWEST_TASKS, _FEWEST_EXAMPLES = 32, 1_000
# Under so many, the blocks must also hold all but a small part of G.
_MANY_TASKS = 256
#: They do from this `dominance`.
STIFF = 16
# Blocks cost their squared size for each example, so the larger are for spectra that need many
# pivots.
_SMALL_BLOCK, _LARGE_BLOCK, _MANY_PIVOTS = 64, 512, 1_000
# An entry of B and one of the inverse, with their padding.
_BYTES_PER_ENTRY = 20
_MOST_STEPS, _MOST_LINE_STEPS = 200, 60
# A line search ends where the slope has shrunk to this share of its first value.
_FLAT = 1e-2
# An inverse is kept until some h has changed by this share.
_STALE = 0.05

#: x and h at the residuals of some examples, which come first.
Derivatives = Callable[[Array, Array], tuple[Array, Array]]


def small_subtrees(examples: Examples, memory: float, most: int = _LARGE_BLOCK) -> Split | None:
    """The split with the largest blocks that fit in memory, up to `most`, if it is worth having."""
    M, T = examples.task_kernel, examples.n_tasks
    is_large = T >= _FEWEST_TASKS and len(examples) >= _FEWEST_EXAMPLES
    if not is_large or not isinstance(M, TreeKernel) or examples.is_linear:
        return None
    # A node with no examples counts as one, since it too has a row of the coupling.
    sizes = np.bincount(examples.task, minlength=len(M.parent))
    sizes[:T] = np.maximum(sizes[:T], 1)
    for nodes in M.levels[:0:-1]:
        np.add.at(sizes, M.parent[nodes], sizes[nodes])
    # Inverting blocks that are longer than they are many costs more than a pass of the kernel.
    most = min(most, T)
    while (is_exact := (sizes <= most) & (M.parent >= 0))[:T].sum() >= _FEWEST_TASKS:
        blocks = sizes[is_exact & ~is_exact[M.parent]]
        if _BYTES_PER_ENTRY * int(blocks @ blocks) <= memory:
            split = Split(examples, is_exact)
            return split if T >= _MANY_TASKS or dominance(split) >= STIFF else None
        most = 3 * most // 4
    return None


def chosen_split(
    machine: Machine, tol: float, settings: RankSettings, memory: float
) -> Split | None:
    """Large blocks, only where their nodes would need many pivots."""
    split = small_subtrees(examples := machine.examples, memory)
    if split is None or np.max(Dual(machine).sensitivity * examples.diagonal) > MOST_BESIDE_ONE:
        return None
    if all(stack.rows.shape[1] <= _SMALL_BLOCK for stack in split.stacks):
        return split
    is_smooth = may_suffice(examples, _MANY_PIVOTS, tol, settings)
    return small_subtrees(examples, memory, _SMALL_BLOCK) if is_smooth else split


def dominance(split: Split) -> float:
    """About how many times larger G is than its upper part, on the diagonal."""
    whole, upper = split.tree, split.upper.task_kernel
    return float(np.median(whole.diagonal[split.examples.task] / upper.diagonal[split.upper.task]))


class BlockDual(Dual):
    """The reduced loss, as `newton_steps` asks for one. Each call starts from the last one's z.

    Attributes:
        z: The blocks' coefficients at the latest scores, and 0 for the other examples.
    """

    def __init__(self, machine: Machine, split: Split, accuracy: float) -> None:
        super().__init__(machine)
        self._plain, self._accuracy, self._split = Dual(machine), accuracy, split
        # A user's loss may not be thread-safe, and is called only where it is not a quadratic's.
        self._threads = machine.examples.threads if self.is_exact else 1
        self.target, self.is_exact = self.target if self.is_exact else -self.offset, True
        self.z, self._scores = np.zeros((2, len(self.cost)))
        self._entries = sum(stack.rows.size * stack.rows.shape[1] for stack in split.stacks)
        self._stacks = mapped(
            lambda stack: _Blocks(stack, split.blocks(stack)[0]),
            split.stacks,
            machine.examples.threads,
            self._entries,
        )

    def proximal(self, residual: Array, center: Array | None, rho: float) -> tuple[Array, Array]:
        def derivatives(rows: Array, at: Array) -> tuple[Array, Array]:
            near = None if center is None else center[rows.ravel()]
            x, h = _derivatives(self._plain.on_entries(rows.ravel()), at.ravel(), near, rho)
            return x.reshape(at.shape), rho * h.reshape(at.shape)

        def minimise(stack: _Blocks) -> None:
            stack.minimise(residual[stack.rows], derivatives, self._accuracy)
            rows = stack.rows[stack.is_real]
            z[rows], scores[rows] = stack.z[stack.is_real], times(stack.B, stack.z)[stack.is_real]

        z, scores = np.zeros((2, len(residual)))
        mapped(minimise, self._stacks, self._threads, self._entries)
        self.z, self._scores = z, scores
        return _derivatives(self._plain, residual - scores, center, rho)

    def minorant(self, x: Array, residual: Array) -> float:
        if not self._plain.is_exact:
            return self.maximum(residual)
        return self._plain.minorant(x, residual - self._scores) + float(self.z @ self._scores) / 2

    def maximum(self, residual: Array) -> float:
        left, plain = residual - self._scores, self._plain
        loss = plain.maximum(left) if plain.is_exact else self.loss.value(-left)
        return loss + float(self.z @ self._scores) / 2

    def curvature_along(self, change: Array) -> Callable[[Array], float]:
        return lambda h: float(change @ self.hessian_product(h, change))

    def hessian_product(self, h: Array, change: Array) -> Array:
        """S times some scores, for the latest curvatures h. Each inverse is as it was kept."""
        product = h * change
        for stack in self._stacks:
            image = times(stack.inverse, product[stack.rows] * stack.is_real)
            product[stack.rows[stack.is_real]] = image[stack.is_real]
        return product

    def hold(self, h: Array) -> Array:
        """Bring the inverses up to date. Returns h as they have it, so that S is symmetric."""

        def update(stack: _Blocks) -> None:
            stack.update(np.arange(len(stack.rows)), h[stack.rows], beside=0.0)
            held[stack.rows[stack.is_real]] = stack.h[stack.is_real]

        held = h.copy()
        mapped(update, self._stacks, self._threads, self._entries)
        return held

    def add_grams(self, features: Features, grams: Array, weight: Array) -> Array:
        """Add each block's F'S F to its hub's matrix, times its examples' common weight.

        Returns which examples are in no block.
        """
        is_outside = np.ones(len(weight), dtype=bool)
        for stack in self._stacks:
            is_outside[stack.rows] = False
            blocks = np.flatnonzero(weight[stack.rows[:, 0]])
            hubs = features.examples.task[stack.rows[blocks, 0]]
            cuts = np.arange(0, len(blocks), max(1_000 // stack.rows.shape[1], 1))
            cuts = np.union1d(cuts, np.append(np.flatnonzero(np.diff(hubs)) + 1, len(blocks)))
            for begin, end in pairwise(cuts):
                check_time()
                F = features.weighted_stack(stack.rows[some := blocks[begin:end]], weight)
                SF = stack.inverse[some] @ (stack.h[some, :, None] * F)
                grams[hubs[begin]] += F.reshape(-1, features.size).T @ SF.reshape(-1, features.size)
        return is_outside

    def whole_blocks(self, chance: Array, draw: Array) -> None:
        """Give a block's examples one chance of being sampled, and one random number."""
        for stack in self._stacks:
            chance[stack.rows] = chance[stack.rows].max(axis=1, keepdims=True)
            draw[stack.rows] = draw[stack.rows[:, :1]]


def _derivatives(dual: Dual, at: Array, center: Array | None, rho: float) -> tuple[Array, Array]:
    return dual.proximal(at, center, rho) if dual.is_exact else dual.derivatives(-at)


class _Blocks:
    """A stack's B and z, and the `inverse` of I + diag(h) B for the h that it holds."""

    def __init__(self, stack: Stack, B: Array) -> None:
        (self.rows, self.is_real), self.B = stack, B
        self.z, self.h, self._residual = np.zeros((3, *self.rows.shape))
        self.inverse = np.tile(np.eye(B.shape[1]), (len(B), 1, 1))
        self._diagonal, self._steps = np.einsum("aii->ai", B).copy(), _MOST_STEPS

    def update(self, blocks: Array, h: Array, beside: float = 1.0) -> Array:
        """Invert anew those of some blocks whose h B has changed much, and say which they are.

        A change that is slight `beside` I cannot slow the blocks' own steps, but does show in S.
        """
        h, held, diagonal = h * self.is_real[blocks], self.h[blocks], self._diagonal[blocks]
        change, size = np.abs(h - held), np.minimum(h, held)
        is_stale = change * diagonal > _STALE * (beside + size * diagonal)
        is_stale = (is_stale | ((diagonal == 0) & (change > 0))).any(axis=1)
        matrices = h[is_stale, :, None] * self.B[blocks[is_stale]]
        # Raising the diagonal by its own rounding keeps a block with repeated rows invertible.
        entries = np.einsum("aii->ai", matrices)
        entries += 1 + 16 * EPSILON * entries
        self.inverse[blocks[is_stale]] = np.linalg.inv(matrices)
        self.h[blocks] = np.where(is_stale[:, None], h, held)
        return is_stale

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is too long
    def minimise(self, residual: Array, derivatives: Derivatives, accuracy: float) -> None:
        # z first follows the scores as if h held, which is exact where no example changes sides.
        self.z += times(self.inverse, self.h * (residual - self._residual))
        self._residual, blocks = residual, np.arange(len(residual))
        enough = accuracy * _dots(self.z, times(self.B, self.z)).mean()
        last, was_whole = np.full(len(blocks), np.inf), np.zeros(len(blocks), dtype=bool)
        for _ in range(self._steps):
            check_time()
            B, z = self.B if len(blocks) == len(self.B) else self.B[blocks], self.z[blocks]
            left = residual[blocks] - (scores := times(B, z))
            x, h = derivatives(self.rows[blocks], left)
            gap = _dots(x - z, times(B, x - z))
            self.z[blocks[~np.isfinite(gap)]] = 0
            is_open = np.isfinite(gap) & (gap > np.fmax(enough, accuracy * _dots(z, scores)))
            is_stale = self.update(blocks[is_open], h[is_open])
            # A whole step on the right inverse that gained nothing has met the rounding.
            is_open[is_open] = is_stale | ~(was_whole & (gap > last / 4))[is_open]
            if not is_open.any():
                return
            blocks, last, F = blocks[is_open], gap[is_open], (x - z)[is_open]
            D = times(self.inverse[blocks], F)
            rows, change = self.rows[blocks], times(B[is_open], D)
            lengths = _lengths(derivatives, rows, left[is_open], z[is_open], D, change, F)
            self.z[blocks] += lengths[:, None] * D
            was_whole = (lengths == 1) | (lengths == 0)
        # Rounding has kept some block open, and would do so in every later call.
        self._steps = max(self._steps // 2, 2)


def _lengths(
    derivatives: Derivatives, rows: Array, left: Array, z: Array, D: Array, change: Array, F: Array
) -> Array:
    """Each block's best step up to 1, by Newton's method on its slope within a bracket."""
    first, linear, quadratic = _dots(F, change), _dots(z, change), _dots(D, change)
    lengths, (low, high) = 1.0 * (first > 0), np.tile([[0.0], [1.0]], len(z))
    some = np.flatnonzero(lengths)
    for _ in range(_MOST_LINE_STEPS):
        if not len(some):
            break
        t, step = lengths[some], change[some]
        x, h = derivatives(rows[some], left[some] - t[:, None] * step)
        slope = linear[some] + t * quadratic[some] - _dots(x, step)
        low[some], high[some] = np.where(slope < 0, (t, high[some]), (low[some], t))
        newton = t - slope / (quadratic[some] + _dots(h * step, step))
        is_inside = (low[some] < newton) & (newton < high[some])
        goes_on = ~(np.abs(slope) <= _FLAT * first[some]) & (low[some] < 1)
        lengths[some[goes_on]] = np.where(is_inside, newton, (low + high)[some] / 2)[goes_on]
        some = some[goes_on]
    lengths[some] = low[some]
    return lengths


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ai,ai->a", left, right)
