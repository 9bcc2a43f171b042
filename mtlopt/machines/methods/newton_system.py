"""Newton's equations (I + G M) D = B. Here G is block diagonal: each task's features' Gram matrix.

They are solved by elimination along a tree, as one dense system, or by conjugate gradients: the
first of these that applies and fits in memory. Where a kink leaves only a few examples any
curvature, Woodbury's identity reduces them to a system in those.
A free bias leaves by its Schur complement.
"""

from contextlib import suppress
from functools import partial

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.linalg.couplings import TaskKernel, TreeKernel
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.form import ILL_CONDITIONED
from mtlopt.machines.methods.common import MOST_BESIDE_ONE, Dual
from mtlopt.machines.methods.tree_elimination import equilibrated_solve, tree_solve

_MOST_DENSE_UNKNOWNS = 2_500
_MOST_GRAM_FEATURES = 4_000
_MOST_CG_STEPS = 500
_MOST_FEW_TASKS = 256
# With this many weights for each example, the examples are less work than the Gram matrices.
_THIN = 4
# The repair removes this share of an ill-conditioned column's sum at no cost that matters.
_NOISE = 1e-11


def has_direct_solve(M: TaskKernel, size: int) -> bool:
    return isinstance(M, TreeKernel) or M.n_tasks * size <= _MOST_DENSE_UNKNOWNS


def gram_bytes(M: TaskKernel, size: int) -> int:
    """The memory for the tasks' Gram matrices and for a tree's elimination."""
    return 8 * size**2 * (M.n_tasks + 3 * len(M.parent) if isinstance(M, TreeKernel) else M.n_tasks)


def keeps_grams(features: Features, memory: float) -> bool:
    """Whether the tasks' Gram matrices fit, and are worth their work."""
    e, size = features.examples, features.size
    is_thin = not e.is_linear and e.n_tasks * size > _THIN * max(len(e), 2_000)
    return size <= _MOST_GRAM_FEATURES and gram_bytes(e.task_kernel, size) <= memory and not is_thin


class NewtonSystem:
    """A machine's `NewtonEquations` on some features. Its Gram matrices take at most `memory`."""

    def __init__(self, dual: Dual, features: Features, memory: float) -> None:
        machine, e, size = dual.machine, features.examples, features.size
        self._dual, self._features, self.scores = dual, features, features.scores
        self.M = M = e.task_kernel
        self.free_bias = machine.free_bias
        self.condition = float(np.mean(dual.cost * e.rough_diagonal))
        self._weight, self._x = np.zeros((2, len(e)))
        self._sums, self._noise, extents = (
            np.zeros((M.n_tasks, size)),
            np.zeros(size),
            np.ones(size),
        )
        if e.is_linear and features is machine.features:
            extents[:-1] = features.extents[:-1]
            if len(noisy := np.flatnonzero(machine.conditioning[:-1] > ILL_CONDITIONED)):
                extents[noisy] = _usual_sizes(e.X[:, noisy])
                self._noise[noisy] = _NOISE * extents[noisy]
        # With no example in play, such a column's step would be too long for any line search.
        self._damping = self._noise * extents * dual.cost.min() / 100
        # Conjugate gradients see a huge column as if it were only large.
        large = 10 * max(float(np.median(extents)), 1.0)
        self._preconditioner = (large / np.maximum(extents, large)) ** 2
        self._grams: Array | None = None
        if keeps_grams(features, memory):
            self._grams = np.zeros((M.n_tasks, size, size))
        # On long columns the identity would cancel, but a Nystrom basis has none.
        is_tame = dual.is_kinked and not e.is_linear and M.n_tasks <= _MOST_FEW_TASKS
        self._most_few = int(2 * size * M.n_tasks ** (1 / 3)) if is_tame else -1
        self._is_dense = has_direct_solve(M, size) and 16 * (M.n_tasks * size) ** 2 <= memory

    def adjoint(self, x: Array) -> Array:
        # Under a kink few entries move. A long column could not bear the rounding of updates.
        if not self._dual.is_kinked or self._features.examples.is_linear:
            return self._features.adjoint(x)
        self._sums, self._x = self._sums + self._features.adjoint(x - self._x), x
        return self._sums

    def spread(self, bias: float) -> float:
        return bias

    def bias_sums(self, x: Array) -> float:
        return float(x.sum()) if self.free_bias else 0.0

    def beyond_noise(self, g: Array, x: Array) -> Array:
        if not self._noise.any():
            return g
        noise = np.outer(self._features.examples.task_sums(np.abs(x)), self._noise)
        return g - np.clip(g, -noise, noise)

    def direction(
        self, h: Array, rho: float, g: Array, x_sum: float, accuracy: float
    ) -> tuple[Array, float]:
        is_few = np.count_nonzero(h) <= self._most_few
        if is_few and rho * np.max(h * self._features.examples.diagonal) < MOST_BESIDE_ONE:
            h = rho * h
            solve = partial(self._by_woodbury, h)
        else:
            h = rho * self._update(h, accuracy)
            solve = partial(self._solve, rho)
        if not self.free_bias:
            return solve([g], accuracy)[0], 0.0
        border, is_noisy = self._features.adjoint(h), self._noise.any()
        # A long column far from zero is nearly a bias itself, and leaves a tiny complement.
        D, response = solve([g, border], accuracy / (1e6 if is_noisy else 10))
        image, corner = self.M @ response, float(h.sum()) or rho * float(self._dual.cost.min())
        if is_noisy and h.any():  # the same as below, but nothing cancels
            schur = float(h @ (1 - self.scores(image)) ** 2 + np.vdot(image, response))
        else:
            schur = max(corner - float(np.vdot(image, border)), 16 * EPSILON * corner)
        d = (x_sum - float(np.vdot(image, g))) / schur
        return D - d * response, d

    def _by_woodbury(self, h: Array, rhs: list[Array], accuracy: float) -> list[Array]:
        """D = B - F' inv(I + F M F') F M B, for the rows F of G = F'F."""
        rows = np.flatnonzero(h > 0)
        F, task = (
            self._features.weighted_stack(rows[None], h)[0],
            self._features.examples.task[rows],
        )
        matrix = F @ F.T * self.M.matrix[task][:, task] + np.eye(len(rows))
        scores = np.stack([np.einsum("ij,ij->i", F, (self.M @ B)[task]) for B in rhs], axis=1)
        is_own = task == np.arange(self.M.n_tasks)[:, None]
        solved = np.linalg.solve(matrix, scores).T
        return [B - (is_own * each) @ F for B, each in zip(rhs, solved, strict=True)]

    def _update(self, weight: Array, accuracy: float) -> Array:
        """Take the examples' curvatures, within `accuracy`, and return them as they are held."""
        grams, change = self._grams, weight - self._weight
        moved = np.flatnonzero(np.abs(change) > accuracy * weight)
        # Only those that moved are touched, unless starting again is less work.
        if grams is None or len(moved) >= np.count_nonzero(weight):
            self._weight, change, moved = weight.copy(), weight, np.flatnonzero(weight)
            if grams is None:
                return self._weight
            grams[:] = np.diag(self._damping)
        self._weight[moved], sizes = weight[moved], np.abs(change)
        self._features.add_grams(grams, moved[change[moved] > 0], sizes)
        # Raising the diagonal by its own rounding keeps a matrix of huge entries definite.
        np.einsum("tii->ti", grams)[:] *= 1 + 4 * EPSILON
        self._features.add_grams(grams, moved[change[moved] < 0], sizes, -1)
        return self._weight

    def _solve(self, rho: float, rhs: list[Array], accuracy: float) -> list[Array]:
        """D for each B in `rhs`, with G multiplied by rho."""
        # Where rounding has swallowed the identity, conjugate gradients still descend.
        with suppress(np.linalg.LinAlgError):
            if (steps := self._eliminate(np.stack(rhs, axis=2), rho)) is not None:
                return list(np.moveaxis(steps, 2, 0))
        grams, weight = self._grams, rho * self._weight

        # The system is symmetric in the inner product <U, M V>. So each direction D is carried
        # as the pair [M D, D], and M needs no inverse.
        def apply(pair: Array) -> Array:
            if grams is None:
                product = self._features.adjoint(weight * self.scores(pair[0]))
                return pair[1] + product + rho * self._damping * pair[0]
            return pair[1] + rho * (grams @ pair[0][:, :, None])[:, :, 0]

        def paired(residual: Array) -> Array:
            direction = residual * self._preconditioner
            return np.stack([self.M @ direction, direction])

        rest = accuracy, _MOST_CG_STEPS, paired, lambda residual, pair: np.vdot(residual, pair[0])
        return [conjugate_gradients(apply, B, *rest)[1] for B in rhs]

    def _eliminate(self, B: Array, rho: float) -> Array | None:
        M, grams = self.M, self._grams
        if grams is None:
            return None
        if isinstance(M, TreeKernel):
            return tree_solve(M, grams, rho, B)
        if not self._is_dense:
            return None
        order = B.shape[0] * B.shape[1]
        matrix = (grams[:, :, None, :] * (rho * M.matrix)[:, None, :, None]).reshape(order, -1)
        matrix.ravel()[:: order + 1] += 1
        return equilibrated_solve(matrix, B.reshape(order, -1))[0].reshape(B.shape)


def _usual_sizes(X: Matrix) -> Array:
    """The geometric mean of each column's non-zero entries, which one outlier hardly moves."""
    entries = sp.coo_array(X)
    columns, sizes = entries.col[entries.data != 0], np.abs(entries.data[entries.data != 0])
    return np.exp(np.bincount(columns, np.log(sizes)) / np.bincount(columns))
