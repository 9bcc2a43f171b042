"""Newton's equations (I + G M) D = B for the M of a tree, by block Gaussian elimination.

A node whose edge has the variance v passes its Schur complement on to its parent:

    inv(S) G and inv(S) B,    S = I + v G.

From the root down, D = inv(S) (B - G w) for the parent's weights w, and the node has w + v D.
"""

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.tiles import TILE_ENTRIES
from mtlopt.machines.algebra.split import times
from mtlopt.threads import spans

_LEAST_INVERTED, _MOST_INVERTED_CONDITION = 40, 1e8


def equilibrated_solve(matrices: Array, B: Array) -> tuple[Array, Array]:
    """The solutions, and the powers of two that scaled the rows so that pivoting sees no units."""
    scales = np.ldexp(1.0, -np.frexp(np.einsum("...ii->...i", matrices))[1] // 2)[..., None]
    matrices *= scales
    return np.linalg.solve(matrices, scales * B), scales


def tree_solve(M: TreeKernel, grams: Array, rho: float, B: Array) -> Array:
    """Eliminate the nodes from the leaves up, then substitute from the root down."""
    T, size, _ = grams.shape
    # Each node holds [G | B] of its subtree, as seen through the edge to its parent.
    reduced = np.zeros((len(M.parent), size, size + B.shape[2]))
    np.multiply(grams, rho, out=reduced[:T, :, :size])
    reduced[:T, :, size:] = B
    for nodes in reversed(M.levels):
        above = M.parent[nodes]
        if above[0] < 0:  # nothing sees the root's G
            S = M.variance[nodes, None, None] * reduced[nodes, :, :size] + np.eye(size)
            reduced[nodes, :, size:] = equilibrated_solve(S, reduced[nodes, :, size:])[0]
        elif len(nodes) < size:
            for node, parent in zip(nodes, above, strict=True):
                _eliminate_one(reduced[node], M.variance[node])
                reduced[parent] += reduced[node]
        else:
            reduced[nodes] = _eliminated(reduced[nodes], M.variance[nodes])
            np.add.at(reduced, above, reduced[nodes])
    # The root's parent, -1, reads and writes a spare last entry.
    weights = np.zeros((len(M.parent) + 1, *B.shape[1:]))
    steps = np.zeros_like(weights)
    for nodes in M.levels:
        above = M.parent[nodes]
        step = reduced[nodes, :, size:] - reduced[nodes, :, :size] @ weights[above]
        weights[nodes] = weights[above] + M.variance[nodes, None, None] * step
        steps[nodes] = step
        np.subtract.at(steps, above, step)
    return steps[:T]


def _eliminated(reduced: Array, variance: Array) -> Array:
    """inv(I + variance G) [G | B], for a stack of nodes."""
    size = reduced.shape[1]
    S = variance[:, None, None] * reduced[:, :, :size] + np.eye(size)
    solved, scales = equilibrated_solve(S, reduced)
    if scales.min() < 1e-6:
        # The new G is symmetric, and only the longer feature's row has kept its digits.
        G = solved[:, :, :size]
        G[:] = np.where(scales > scales.swapaxes(1, 2), G.swapaxes(1, 2), G)
    return solved


def _eliminate_one(reduced: Array, variance: float) -> None:
    """The same in place. With S = I + variance G, the new G is (I - inv(S)) / variance.

    That takes a third of the flops, but loses digits where S is near I or badly conditioned.
    """
    size = len(reduced)
    S = variance * reduced[:, :size]
    if size >= _LEAST_INVERTED and 1 <= S.diagonal().max() <= _MOST_INVERTED_CONDITION:
        S.ravel()[:: size + 1] += 1
        factor, failed = la.lapack.dpotrf(S.T, lower=True, overwrite_a=True)
        if not failed:
            reduced[:, size:] = la.lapack.dpotrs(factor, reduced[:, size:], lower=True)[0]
            root = la.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            reduced[:, :size] = (np.eye(size) - root.T @ root) / variance
            return
    reduced[:] = _eliminated(reduced[None], np.array([variance]))[0]


class TreeFactor:
    """The same elimination, kept for many right-hand sides. It is for features of one scale.

    Attributes:
        curvatures: For each feature, the largest diagonal entry of any node's v G.
    """

    def __init__(self, M: TreeKernel, grams: Array) -> None:
        self._M, size = M, grams.shape[1]
        # The root's parent, -1, is a spare last entry.
        self._reduced, self._inverse = np.zeros((2, len(M.parent) + 1, size, size))
        self._reduced[: M.n_tasks], self.curvatures = grams, np.zeros(size)
        self._levels = [
            level[span] for level in M.levels for span in spans(len(level), TILE_ENTRIES // size**2)
        ]
        for nodes in reversed(self._levels):
            check_time()
            scaled = M.variance[nodes, None, None] * self._reduced[nodes]
            self.curvatures = np.maximum(self.curvatures, np.einsum("aii->ai", scaled).max(axis=0))
            np.einsum("aii->ai", scaled)[:] *= 1 + 16 * EPSILON  # or rounding may swallow I
            self._inverse[nodes] = np.linalg.inv(scaled + np.eye(size))
            self._reduced[nodes] = self._inverse[nodes] @ self._reduced[nodes]
            for node in nodes:
                self._reduced[M.parent[node]] += self._reduced[node]

    def solve(self, B: Array) -> Array:
        M = self._M
        passed, weights, steps = np.zeros((3, len(M.parent) + 1, B.shape[1]))
        passed[: M.n_tasks] = B
        for nodes in reversed(self._levels):
            passed[nodes] = times(self._inverse[nodes], passed[nodes])
            np.add.at(passed, M.parent[nodes], passed[nodes])
        for nodes in self._levels:
            above = M.parent[nodes]
            steps[nodes] = step = passed[nodes] - times(self._reduced[nodes], weights[above])
            weights[nodes] = weights[above] + M.variance[nodes, None] * step
            np.subtract.at(steps, above, step)
        return steps[: M.n_tasks]
