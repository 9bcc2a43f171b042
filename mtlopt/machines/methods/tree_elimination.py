"""Newton's equations (I + G M) D = B for the M of a tree, by block Gaussian elimination.

A node whose edge has the variance v passes its Schur complement on to its parent:

    inv(S) G and inv(S) B,    S = I + v G.

From the root down, D = inv(S) (B - G w) for the parent's weights w, and the node has w + v D.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.tiles import TILE_ENTRIES
from mtlopt.machines.algebra.features import Features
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


class Leaves:
    """The tasks of a tree as leaves. One that has children hangs from its own node, with v = 0.

    A task with the weighted rows F has G = F'F, and inv(S) = I - v F' inv(I + v F F') F by
    Woodbury's identity. So no task's G is kept, and a step costs O(N r^2) however many there are.

    Attributes:
        inner: The tree of the nodes that have children.
    """

    def __init__(self, M: TreeKernel) -> None:
        nodes = np.union1d(M.parent[M.parent >= 0], np.argmin(M.parent))
        tasks = np.arange(M.n_tasks)
        above = np.where(M.parent[nodes] < 0, -1, np.searchsorted(nodes, M.parent[nodes]))
        self.inner = TreeKernel(len(nodes), above, M.variance[nodes])
        is_inner = np.isin(tasks, nodes)
        self._parent = np.searchsorted(nodes, np.where(is_inner, tasks, M.parent[tasks]))
        self._variance = np.where(is_inner, 0.0, M.variance[tasks])

    def solve(self, features: Features, weight: Array, B: Array) -> Array:
        """D, given the examples' curvatures."""
        size, passed = features.size, B.copy()
        grams = np.zeros((self.inner.n_tasks, size, size))
        for tasks, F, v in self._stacks(features, weight):
            reduced = np.linalg.solve(_capacitance(F, v), F)
            passed[tasks] -= v * F.swapaxes(1, 2) @ (reduced @ B[tasks])
            parents = self._parent[tasks]
            for parent in np.unique(parents):
                own = parents == parent
                grams[parent] += F[own].reshape(-1, size).T @ reduced[own].reshape(-1, size)
        totals = np.zeros((self.inner.n_tasks, *B.shape[1:]))
        np.add.at(totals, self._parent, passed)
        D = tree_solve(self.inner, grams, 1.0, totals)
        weights = (self.inner @ D.reshape(len(D), -1)).reshape(D.shape)
        for tasks, F, v in self._stacks(features, weight):
            scores = np.linalg.solve(_capacitance(F, v), F @ weights[self._parent[tasks]])
            passed[tasks] -= F.swapaxes(1, 2) @ scores
        return passed

    def _stacks(self, features: Features, weight: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Whole tasks, their F and their v. A tall F gives way to a square one with its F'F."""
        e, size = features.examples, features.size
        height = max(2 * TILE_ENTRIES // size, 2 * size)
        for tasks, stack in e.stacks(np.flatnonzero(weight), len(e)):
            for some in spans(len(tasks), height // stack.shape[1]):
                F = np.empty((some.stop - some.start, 0, size))
                for part in spans(stack.shape[1], height):
                    F = np.hstack([F, features.weighted_stack(stack[some, part], weight)])
                    F = np.asarray(np.linalg.qr(F, mode="r")) if F.shape[1] > 2 * size else F
                yield tasks[some], F, self._variance[tasks[some], None, None]


def _capacitance(F: Array, variance: Array) -> Array:
    return np.eye(F.shape[1]) + variance * (F @ F.swapaxes(1, 2))
