"""Sums of l2 norms over groups: disjoint ones, and the subtrees of a task tree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Function, Shape, outward
from mtlopt.functions.norms import NormFunction, largest_ratio, row_norms, shrinkage
from mtlopt.functions.pieces import Piece, balls, intervals
from mtlopt.linalg.graphs import RootedTree
from mtlopt.threads import spans

# A repaired dual is usually this near to a gauge of 1, and then no search for the gauge is needed.
_NEAR_THE_EDGE = 1e-9
_LIKELY_ROWS = 64
# A prox takes some rows at a time, so that its passes over the levels stay in the cache.
_CACHED, _LEAST_RUN = 1 << 15, 256


@dataclass(frozen=True, eq=False)
class GroupNorms(NormFunction):
    """The sum over groups g of a_g |z[g]|, where `group` labels the entries and broadcasts."""

    group: Array
    factors: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", self.factors[self.group])

    def _norms(self, z: Array) -> Array:
        across = tuple(axis for axis, size in enumerate(self.group.shape) if size == 1)
        squares = (z * z).sum(axis=across).ravel()
        return np.sqrt(np.bincount(self.group.ravel(), squares, len(self.factors)))

    def value(self, z: Array) -> float:
        return float(self.factors @ self._norms(z))

    def gauge(self, y: Array) -> float:
        return largest_ratio(self._norms(y), self.factors)

    def prox(self, z: Array, step: Any) -> Array:
        return z * shrinkage(self._norms(z), step * self.factors)[self.group]

    def pieces(self, shape: Shape) -> list[Piece]:
        return [balls(shape, self.group, self.weights)]

    def formula(self, Z: Any) -> Any:
        group, flat = np.broadcast_to(self.group, Z.shape).ravel(), cp.vec(Z, order="C")
        used = (g for g in np.unique(group) if self.factors[g])
        return cp.sum([self.factors[g] * cp.norm(flat[np.flatnonzero(group == g)]) for g in used])


class NestedNorms(NormFunction):
    """The sum over rows j and nodes u of a_u |z[j, tasks under u]|.

    Its prox shrinks each node's group in turn, children first (Jenatton, Mairal, Obozinski and
    Bach, 2011).
    """

    separable = "row"

    def __init__(self, tree: RootedTree, n_tasks: int) -> None:
        super().__init__()
        self.tree, self.n_tasks, self.root = tree, n_tasks, tree.order[0]
        depth = np.zeros(len(tree.nodes), dtype=int)
        for node in tree.order[1:]:
            depth[node] = depth[tree.parent[node]] + 1
        #: Deepest first: a level's nodes, their parents, and the matrix that sums one to the other.
        self.levels = []
        for level in range(depth.max(), 0, -1):
            nodes = np.flatnonzero(depth == level)
            parents, index = np.unique(tree.parent[nodes], return_inverse=True)
            total = sp.csr_array((np.ones(len(nodes)), (index, np.arange(len(nodes)))))
            self.levels.append((nodes, parents, total))

    def _norms(self, z: Array, step: Any) -> Array:
        """Each node's norm for each row, once everything below it has been shrunk."""
        squares = np.zeros((len(self.tree.nodes), len(z)))
        squares[: self.n_tasks] = z.T**2
        for nodes, parents, total in self.levels:
            kept = np.maximum(np.sqrt(squares[nodes]) - step * self.tree.weight[nodes, None], 0.0)
            squares[parents] += total @ kept**2
        return np.sqrt(squares)

    def value(self, z: Array) -> float:
        return float(self.tree.weight @ self._norms(z[z.any(axis=1)], 0.0).sum(axis=1))

    def conjugate(self, y: Array) -> float:
        # The dual ball is what the prox sends to zero.
        return 0.0 if self._norms(y, 1.0)[self.root].max() <= 1 else np.inf

    def gauge(self, y: Array) -> float:
        from scipy.optimize import brentq

        if not (most := float((lengths := row_norms(y)).max())):
            return 0.0
        if len(y) > 16 * _LIKELY_ROWS:  # the longest rows' gauge rules out most others in one pass
            likely = np.argpartition(lengths, -_LIKELY_ROWS)[-_LIKELY_ROWS:]
            least = self.gauge(y[likely]) / most
            rest = np.flatnonzero(~(self._norms(y / most, least)[self.root] < least))
            y = y[np.union1d(likely, rest)]
        unit = y / most
        return most * brentq(lambda t: self._norms(unit, t)[self.root].max() - t, 0, 2, xtol=1e-300)

    def gauge_within(self, y: Array, radius: Array) -> float:
        # A longer step leaves less, so the gauge lies between any step and what that one leaves.
        far = outward(y, radius)
        left = float(self._norms(far, 1.0)[self.root].max())
        if 1 <= left <= 1 + _NEAR_THE_EDGE:
            return left
        # Just inside, 1 would be true too. But beside a linear term no dual can shrink at all.
        step = self.gauge(far)
        found = max(float(self._norms(far, step)[self.root].max()), step)
        return min(found, 1.0) if left < 1 else found

    def prox(self, z: Array, step: Any) -> Array:
        step = np.ravel(step)
        if len(runs := spans(len(z), max(_CACHED // len(self.tree.nodes), _LEAST_RUN))) > 1:
            steps = np.broadcast_to(step, len(z))
            return np.vstack([self.prox(z[run], steps[run]) for run in runs])
        factors = shrinkage(self._norms(z, step), step * self.tree.weight[:, None])
        for nodes, _, _ in reversed(self.levels):
            factors[nodes] *= factors[self.tree.parent[nodes]]
        return z * factors[: self.n_tasks].T

    def pieces(self, shape: Shape) -> list[Piece]:
        """The groups at each depth are disjoint. A leaf's norm is an absolute value."""
        tree, T = self.tree, self.n_tasks
        is_leaf = np.bincount(tree.parent[tree.order[1:]], minlength=len(tree.nodes)) == 0
        alone, rows = (tree.weight * is_leaf)[:T], np.arange(shape[0])[:, None] * len(tree.nodes)
        pieces: list[Piece] = [intervals(shape, alone > 0, -alone, alone, 0.0)]
        above = np.arange(T)  # each task's ancestor at this depth, or itself if it is higher up
        for nodes in [*(level[0] for level in self.levels), self.tree.order[:1]]:
            is_here = np.isin(above, nodes)
            pieces.append(balls(shape, rows + above, (tree.weight * ~is_leaf)[above] * is_here))
            above = np.where(is_here, tree.parent[above], above)
        return pieces

    def formula(self, Z: Any) -> Any:
        under = [[u] if u < self.n_tasks else [] for u in range(len(self.tree.nodes))]
        for node in self.tree.order[:0:-1]:
            under[self.tree.parent[node]] += under[node]
        groups = zip(under, self.tree.weight, strict=True)
        return cp.sum([a * cp.sum(cp.norm(Z[:, g], 2, axis=1)) for g, a in groups if g and a])


@dataclass(frozen=True, eq=False)
class ResidualNorms(Function):
    """The sum over groups of sqrt(sum w z^2), so that integer weights are repeated entries."""

    group: Array
    weights: Array

    nonnegative = True
    degree = 1

    @property
    def metric(self) -> Array:
        return self.weights

    def _norms(self, squares: Array) -> Array:
        return np.sqrt(
            np.bincount(np.broadcast_to(self.group, squares.shape).ravel(), squares.ravel())
        )

    def value(self, z: Array) -> float:
        return float(self._norms(self.weights * z * z).sum())

    def max_change(self, z: Array, radius: Array) -> float:
        return self.value(radius)

    def gauge(self, y: Array) -> float:
        return float(self._norms(y * y / self.weights).max())

    def conjugate(self, y: Array) -> float:
        return 0.0 if self.gauge(y) <= 1 else np.inf

    def gradient(self, z: Array) -> Array:
        norms = self._norms(self.weights * z * z)
        return self.weights * z / np.where(norms > 0, norms, 1.0)[self.group]

    def prox(self, z: Array, step: Any) -> Array:
        """For steps in inverse proportion to the weights."""
        threshold = float(np.max(step * self.weights))
        return z * shrinkage(self._norms(self.weights * z * z), threshold)[self.group]

    def pieces(self, shape: Shape) -> list[Piece]:
        return [balls(shape, self.group, 1.0, np.sqrt(self.weights))]

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        group = np.broadcast_to(self.group, z.shape).ravel()
        flat = cp.vec(cp.multiply(np.sqrt(self.weights), z), order="C")
        return unit * cp.sum(
            [cp.norm(flat[np.flatnonzero(group == g)]) for g in np.unique(group)]
        ), []

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return self.weights * np.abs(y / self.weights).mean() / size
