"""The task kernel M of a star, tree, graph or matrix, as an operator."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import spsolve_triangular

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.grounded import GroundedInverse
from mtlopt.linalg.rounding import UNIT, gamma

# Up to this many tasks, M is held as a dense matrix.
_FEW_TASKS = 256


class TaskKernel(ABC):
    """The T x T matrix M, the inverse of a structure's quadratic form, as an operator."""

    n_tasks: int

    def __matmul__(self, B: Array) -> Array:
        """M B, for a vector or a matrix with a row for each task."""
        return self.matrix @ B if self.n_tasks <= _FEW_TASKS else self._apply(B)

    def columns(self, tasks: Array) -> Array:
        """M[:, tasks]."""
        if self.n_tasks <= _FEW_TASKS:
            return self.matrix[:, tasks]
        units = np.zeros((self.n_tasks, len(tasks)))
        units[tasks, np.arange(len(tasks))] = 1
        return self._apply(units)

    def factors(self) -> tuple[Matrix, Matrix]:
        """CSR matrices A and B with M = A B', as sparse as the structure allows."""
        return sp.eye_array(self.n_tasks, format="csr"), sp.csr_array(self.matrix)

    @abstractmethod
    def _apply(self, B: Array) -> Array: ...

    @cached_property
    def matrix(self) -> Array:
        """M itself."""
        return self._apply(np.eye(self.n_tasks))

    @property
    @abstractmethod
    def rounding(self) -> float:
        """The most error in M B, as a share of |M| |B|."""

    @property
    @abstractmethod
    def inverse_norm(self) -> float:
        """At least the norm of M's inverse; infinite if it may have none."""

    def absolute(self, B: Array) -> Array:
        """|M| B. The M of a tree or a graph has no negative entry."""
        return self @ B

    def absolute_form(self, B: Array) -> float:
        return float(np.vdot(B, self.absolute(B)))

    @cached_property
    def diagonal(self) -> Array:
        batches = np.array_split(np.arange(self.n_tasks), -(-self.n_tasks // _FEW_TASKS))
        return np.concatenate([self.columns(tasks)[tasks].diagonal() for tasks in batches])

    @property
    def rough_diagonal(self) -> Array:
        """At most the diagonal and of its size, in a time that is linear in the tasks."""
        return self.diagonal


@dataclass(frozen=True, eq=False)
class DenseKernel(TaskKernel):
    n_tasks: int
    entries: Array

    def columns(self, tasks: Array) -> Array:
        return self.entries[:, tasks]

    @property
    def rounding(self) -> float:
        return gamma(self.n_tasks + 1)

    @cached_property
    def inverse_norm(self) -> float:
        values = np.linalg.eigvalsh(self.entries)
        least = float(values[0] - gamma(8 * self.n_tasks) * values[-1])
        return 1 / least if least > 0 else math.inf

    def absolute(self, B: Array) -> Array:
        return np.abs(self.entries) @ B

    def _apply(self, B: Array) -> Array:
        return self.entries @ B


@dataclass(frozen=True, eq=False)
class TreeKernel(TaskKernel):
    """M = A diag(variance) A', where A marks each node's ancestors. Tasks are the first nodes."""

    n_tasks: int
    parent: Array
    variance: Array

    def factors(self) -> tuple[Matrix, Matrix]:
        tasks = nodes = np.arange(self.n_tasks)
        pairs = []
        while len(nodes):
            pairs.append((tasks, nodes))
            above = self.parent[nodes]
            tasks, nodes = tasks[above >= 0], above[above >= 0]
        tasks, nodes = np.concatenate(pairs, axis=1)
        shape = self.n_tasks, len(self.parent)
        root = sp.csr_array((np.sqrt(self.variance[nodes]), (tasks, nodes)), shape=shape)
        return root, root

    @cached_property
    def levels(self) -> list[Array]:
        """The nodes at each depth, the root first."""
        depth = np.rint(self._path_sums(np.ones(len(self.parent))))
        order = np.argsort(depth, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)

    @cached_property
    def rounding(self) -> float:
        T = self.n_tasks
        # A trailing part is at most its entry of B, and at most 4 T UNIT max |B|. No entry of M is
        # below the root's variance.
        spread = float(self.diagonal.max() / self.variance[np.argmin(self.parent)])
        trailing = gamma(len(self.parent)) * min(1.0, 4 * T**2 * UNIT * spread)
        return gamma(min(T, _FEW_TASKS) + len(self.levels) + 4) + trailing

    @cached_property
    def inverse_norm(self) -> float:
        """By Gershgorin's discs of the penalty's matrix on all nodes, which is no smaller."""
        weight, children = 1 / self.variance, self.parent >= 0
        below = np.bincount(self.parent[children], weight[children], len(weight))
        return 2 * float((weight + below).max())

    def _apply(self, B: Array) -> Array:
        padded = np.zeros((len(self.parent), *B.shape[1:]), order="F")
        padded[: self.n_tasks] = B
        # Cut at a common power of two, the leading parts add exactly, however many tasks there are.
        cut = np.ldexp(1.0, np.frexp(2 * self.n_tasks * np.abs(B).max(axis=0))[1])
        leading = (cut + padded) - cut
        subtree_sums = self._subtree_sums(leading)
        if (trailing := padded - leading).any():
            subtree_sums += self._subtree_sums(trailing)
        return self._path_sums((subtree_sums.T * self.variance).T)[: self.n_tasks]

    @cached_property
    def diagonal(self) -> Array:
        return self._path_sums(self.variance)[: self.n_tasks]

    def _path_sums(self, values: Array) -> Array:
        """For each node, the sum over its ancestors and itself."""
        order, place, differences = self._sweep
        return spsolve_triangular(differences, values[order], True, unit_diagonal=True)[place]

    def _subtree_sums(self, values: Array) -> Array:
        order, place, differences = self._sweep
        return spsolve_triangular(differences.T, values[order], False, unit_diagonal=True)[place]

    @cached_property
    def _sweep(self) -> tuple[Array, Array, Matrix]:
        """The nodes with parents first, each one's place among them, and inv(A) in that order.

        It subtracts each node's parent from it, so solving with it is a sweep of sums.
        """
        size, children = len(self.parent), np.flatnonzero(self.parent >= 0)
        ends = np.array([children, self.parent[children]], dtype=np.int32)
        links = sp.csr_array((np.ones(len(children)), tuple(ends)), shape=(size, size))
        order = breadth_first_order(links.T, int(np.argmin(self.parent)), return_predecessors=False)
        return order, np.argsort(order), sp.csc_array(sp.eye_array(size) - links[order][:, order])


@dataclass(frozen=True, eq=False)
class GraphKernel(TaskKernel):
    """M = the inverse of `precision`, which is the identity plus a Laplacian."""

    n_tasks: int
    precision: Matrix

    @property
    def rounding(self) -> float:
        # An edge's weight has five roundings: the sum of parallel edges, a square root twice, its
        # square, and lam. They count twice for each task, as `grounded` shows.
        share = gamma(self._inverse.roundings + 10 * self.n_tasks)
        return share / (1 - share)  # |M| |B| is computed too

    @property
    def inverse_norm(self) -> float:
        return 2 * float(self.precision.diagonal().max()) * (1 + gamma(2 * self.n_tasks + 8))

    @cached_property
    def rough_diagonal(self) -> Array:
        if self.n_tasks <= _FEW_TASKS:
            return self.diagonal
        # M_tt >= v_t^2 / v'(I + L) v for any v: here, for one task and for its whole component.
        component = connected_components(self.precision, directed=False)[1]
        return 1 / np.minimum(self.precision.diagonal(), np.bincount(component)[component])

    def _apply(self, B: Array) -> Array:
        return self._inverse @ B

    @cached_property
    def _inverse(self) -> GroundedInverse:
        """From the edges alone, since strong ones drown the identity in the diagonal."""
        upper = -sp.triu(self.precision, 1)
        return GroundedInverse(upper + upper.T)
