"""Newton's equations (I + G M) D = B, where G is block diagonal: a Gram matrix for each task."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.linalg.couplings import TaskKernel, TreeKernel
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.methods.leaf_elimination import Leaves

_MOST_DENSE_UNKNOWNS = 2_500
_MOST_GRAM_FEATURES = 4_000
_MOST_CG_STEPS = 500
_THIN = 4
_LEAST_INVERTED, _STIFFEST_INVERTED = 40, 1e8


def has_direct_solve(M: TaskKernel, size: int) -> bool:
    return isinstance(M, TreeKernel) or M.n_tasks * size <= _MOST_DENSE_UNKNOWNS


def gram_bytes(M: TaskKernel, size: int) -> int:
    """The memory for the tasks' Gram matrices and for a tree's elimination."""
    return 8 * size**2 * (M.n_tasks + 3 * len(M.parent) if isinstance(M, TreeKernel) else M.n_tasks)


class NewtonSystem:
    """The loss's Hessian. It forms Gram matrices only if they fit in `memory`.

    `extents` are the sizes of the features, and `damping` is added to each matrix's diagonal.
    """

    def __init__(self, features: Features, extents: Array, damping: Array, memory: float) -> None:
        self._damping = damping
        self._features, self._weight = features, np.zeros(len(features.examples))
        self._M = M = features.examples.task_kernel
        # Conjugate gradients see a huge column as if it were only large.
        large = 10 * max(float(np.median(extents)), 1.0)
        self._shrinkage = (large / np.maximum(extents, large)) ** 2
        self._grams: Array | None = None
        self._leaves: Leaves | None = None
        size, examples = features.size, features.examples
        # For tasks with far fewer examples than a span has features, the examples are less work.
        is_thin = not examples.is_linear and M.n_tasks * size > _THIN * max(len(examples), 2_000)
        if size <= _MOST_GRAM_FEATURES and gram_bytes(M, size) <= memory and not is_thin:
            self._grams = np.zeros((M.n_tasks, size, size))
        elif isinstance(M, TreeKernel) and not examples.is_linear:
            leaves = Leaves(M)
            fits = gram_bytes(leaves.inner, size) <= memory
            self._leaves = (
                leaves if fits and leaves.inner.n_tasks * size <= _THIN * len(examples) else None
            )
        self._dense = has_direct_solve(M, size) and 16 * (M.n_tasks * size) ** 2 <= memory

    def update(self, weight: Array, accuracy: float) -> Array:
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

    def solve(self, sides: list[Array], slope: float, accuracy: float) -> list[Array]:
        """D for each B in `sides`, with the examples' weights multiplied by `slope`."""
        M, grams = self._M, self._grams
        if grams is not None and (isinstance(M, TreeKernel) or self._dense):
            eliminate: Any = _tree_solve if isinstance(M, TreeKernel) else _dense_solve
            try:
                return list(np.moveaxis(eliminate(M, grams, slope, np.stack(sides, axis=2)), 2, 0))
            except np.linalg.LinAlgError:
                pass  # Rounding has swallowed the identity; conjugate gradients still descend.
        weight = slope * self._weight
        if leaves := self._leaves:
            with suppress(np.linalg.LinAlgError):
                steps = leaves.solve(
                    self._features,
                    weight,
                    np.stack(sides, axis=2),
                    lambda G, B: _tree_solve(leaves.inner, G, 1.0, B),
                )
                return list(np.moveaxis(steps, 2, 0))

        # The system is symmetric in the inner product <U, M V>. So each direction D is carried
        # as the pair [M D, D], and M needs no inverse.
        def apply(pair: Array) -> Array:
            if grams is None:
                bending = self._features.gather(weight * self._features.scores(pair[0]))
                return pair[1] + bending + slope * self._damping * pair[0]
            return pair[1] + slope * (grams @ pair[0][:, :, None])[:, :, 0]

        def paired(residual: Array) -> Array:
            direction = residual * self._shrinkage
            return np.stack([M @ direction, direction])

        def inner(residual: Array, pair: Array) -> Any:
            return np.vdot(residual, pair[0])

        limits = accuracy, _MOST_CG_STEPS
        return [conjugate_gradients(apply, side, *limits, paired, inner)[1] for side in sides]


def _equilibrated_solve(matrices: Array, sides: Array) -> tuple[Array, Array]:
    """The solutions, and the powers of two that scaled the rows so that pivoting sees no units."""
    scales = np.ldexp(1.0, -np.frexp(np.einsum("...ii->...i", matrices))[1] // 2)[..., None]
    matrices *= scales
    return np.linalg.solve(matrices, scales * sides), scales


def _dense_solve(M: TaskKernel, grams: Array, slope: float, sides: Array) -> Array:
    unknowns = grams.shape[0] * grams.shape[1]
    matrix = (grams[:, :, None, :] * (slope * M.matrix)[:, None, :, None]).reshape(unknowns, -1)
    matrix.ravel()[:: unknowns + 1] += 1
    return _equilibrated_solve(matrix, sides.reshape(unknowns, -1))[0].reshape(sides.shape)


def _tree_solve(M: TreeKernel, grams: Array, slope: float, sides: Array) -> Array:
    """Eliminate the nodes from the leaves up, then substitute from the root down."""
    T, size, _ = grams.shape
    # Each node holds [G | B] of its subtree, as seen through the edge to its parent.
    held = np.zeros((len(M.parent), size, size + sides.shape[2]))
    np.multiply(grams, slope, out=held[:T, :, :size])
    held[:T, :, size:] = sides
    for nodes in reversed(M.levels):
        above = M.parent[nodes]
        if above[0] < 0:  # nothing sees the root's G
            stiffness = M.variance[nodes, None, None] * held[nodes, :, :size] + np.eye(size)
            held[nodes, :, size:] = _equilibrated_solve(stiffness, held[nodes, :, size:])[0]
        elif len(nodes) < size:
            for node, parent in zip(nodes, above, strict=True):
                _eliminate_one(held[node], M.variance[node])
                held[parent] += held[node]
        else:
            held[nodes] = _eliminated(held[nodes], M.variance[nodes])
            np.add.at(held, above, held[nodes])
    # The root's parent, -1, reads and writes a spare last entry.
    weights = np.zeros((len(M.parent) + 1, *sides.shape[1:]))
    steps = np.zeros_like(weights)
    for nodes in M.levels:
        above = M.parent[nodes]
        force = held[nodes, :, size:] - held[nodes, :, :size] @ weights[above]
        weights[nodes] = weights[above] + M.variance[nodes, None, None] * force
        steps[nodes] = force
        np.subtract.at(steps, above, force)
    return steps[:T]


def _eliminated(held: Array, variance: Array) -> Array:
    """inv(I + variance G) [G | B], for a stack of nodes."""
    size = held.shape[1]
    stiffness = variance[:, None, None] * held[:, :, :size] + np.eye(size)
    solved, scales = _equilibrated_solve(stiffness, held)
    if scales.min() < 1e-6:
        # The new G is symmetric, and only the stiffer feature's row has kept its digits.
        G = solved[:, :, :size]
        G[:] = np.where(scales > scales.swapaxes(1, 2), G.swapaxes(1, 2), G)
    return solved


def _eliminate_one(held: Array, variance: float) -> None:
    """The same in place. With S = I + variance G, the new G is (I - inv(S)) / variance.

    That takes a third of the flops, but loses digits where S is near I or badly conditioned.
    """
    size = len(held)
    stiffness = variance * held[:, :size]
    if size >= _LEAST_INVERTED and 1 <= stiffness.diagonal().max() <= _STIFFEST_INVERTED:
        stiffness.ravel()[:: size + 1] += 1
        factor, failed = la.lapack.dpotrf(stiffness.T, lower=True, overwrite_a=True)
        if not failed:
            held[:, size:] = la.lapack.dpotrs(factor, held[:, size:], lower=True)[0]
            root = la.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            held[:, :size] = (np.eye(size) - root.T @ root) / variance
            return
    held[:] = _eliminated(held[None], np.array([variance]))[0]
