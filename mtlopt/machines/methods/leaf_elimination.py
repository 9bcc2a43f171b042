"""Newton's equations on a tree of many tasks, with no Gram matrix kept for any of them.

A task with the weighted rows F and the variance v passes on to its parent

    S F'F and S B,   where S = inv(I + v F'F) = I - v F' inv(I + v F F') F.

The inner nodes are solved for their weights w, and a second pass gives D = S (B - F'F w).
So a step costs O(N r^2), however many tasks there are.
"""

from collections.abc import Callable, Iterator

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.tiles import TILE_ENTRIES
from mtlopt.machines.algebra.features import Features
from mtlopt.threads import spans


class Leaves:
    """The tasks of a tree as leaves. One that has children hangs from its own node, with v = 0.

    Attributes:
        inner: The tree of the nodes that have children.
    """

    def __init__(self, M: TreeKernel) -> None:
        nodes, tasks = (
            np.union1d(M.parent[M.parent >= 0], np.argmin(M.parent)),
            np.arange(M.n_tasks),
        )
        above = np.where(M.parent[nodes] < 0, -1, np.searchsorted(nodes, M.parent[nodes]))
        self.inner = TreeKernel(len(nodes), above, M.variance[nodes])
        is_inner = np.isin(tasks, nodes)
        self._parent = np.searchsorted(nodes, np.where(is_inner, tasks, M.parent[tasks]))
        self._variance = np.where(is_inner, 0.0, M.variance[tasks])

    def solve(
        self,
        features: Features,
        weight: Array,
        sides: Array,
        solve_inner: Callable[[Array, Array], Array],
    ) -> Array:
        """D, given the examples' weights and what solves the inner tree's own G and B."""
        size, passed = features.size, sides.copy()
        grams = np.zeros((self.inner.n_tasks, size, size))
        for tasks, F, v in self._stacks(features, weight):
            reduced = np.linalg.solve(_stiffness(F, v), F)
            passed[tasks] -= v * F.swapaxes(1, 2) @ (reduced @ sides[tasks])
            parents = self._parent[tasks]
            for parent in np.unique(parents):
                own = parents == parent
                grams[parent] += F[own].reshape(-1, size).T @ reduced[own].reshape(-1, size)
        totals = np.zeros((self.inner.n_tasks, *sides.shape[1:]))
        np.add.at(totals, self._parent, passed)
        forces = solve_inner(grams, totals)
        weights = (self.inner @ forces.reshape(len(forces), -1)).reshape(forces.shape)
        for tasks, F, v in self._stacks(features, weight):
            scores = np.linalg.solve(_stiffness(F, v), F @ weights[self._parent[tasks]])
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


def _stiffness(F: Array, variance: Array) -> Array:
    return np.eye(F.shape[1]) + variance * (F @ F.swapaxes(1, 2))
