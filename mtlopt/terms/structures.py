"""How the tasks of a kernel machine relate: the user's structure, and the task kernel M of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from mtlopt.arrays import Array, Matrix, as_floats, nonnegative_number, positive_number, preview
from mtlopt.terms.graphs import checked_graph, checked_tree, task_edges, task_tree
from mtlopt.terms.kernels import check_semidefinite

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

    def absolute_form(self, e: Array) -> float:
        """e'|M|e. The M of a tree or a graph has no negative entry."""
        return float(e @ (self @ e))

    @cached_property
    def diagonal(self) -> Array:
        batches = np.array_split(np.arange(self.n_tasks), -(-self.n_tasks // _FEW_TASKS))
        return np.concatenate([self.columns(tasks)[tasks].diagonal() for tasks in batches])

    def __getstate__(self) -> dict[str, Any]:
        # SuperLU's factors cannot be copied, and are cheap to make again.
        return {name: value for name, value in vars(self).items() if name != "_factor"}


@dataclass(frozen=True, eq=False)
class DenseKernel(TaskKernel):
    n_tasks: int
    entries: Array

    def columns(self, tasks: Array) -> Array:
        return self.entries[:, tasks]

    def absolute_form(self, e: Array) -> float:
        return float(e @ np.abs(self.entries) @ e)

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
        depth = np.rint(self._factor.solve(np.ones(len(self.parent))))
        order = np.argsort(depth, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)

    def _apply(self, B: Array) -> Array:
        padded = np.zeros((len(self.parent), *B.shape[1:]), order="F")
        padded[: self.n_tasks] = B
        subtree_sums = self._factor.solve(padded, trans="T")
        return self._factor.solve((subtree_sums.T * self.variance).T)[: self.n_tasks]

    @cached_property
    def diagonal(self) -> Array:
        return self._factor.solve(self.variance)[: self.n_tasks]

    @cached_property
    def _factor(self) -> Any:
        # The inverse of A subtracts each node's parent from it, so solving is a sweep of sums.
        size, children = len(self.parent), np.flatnonzero(self.parent >= 0)
        links = (np.ones(len(children)), (children, self.parent[children]))
        return _factorized(sp.eye_array(size) - sp.coo_array(links, shape=(size, size)))


@dataclass(frozen=True, eq=False)
class GraphKernel(TaskKernel):
    """M = the inverse of a sparse matrix, applied through one factorisation."""

    n_tasks: int
    precision: Matrix

    def _apply(self, B: Array) -> Array:
        return self._factor.solve(B)

    @cached_property
    def _factor(self) -> Any:
        return _factorized(self.precision)


@dataclass(frozen=True)
class Star:
    """Each task is a shared model plus its own part: w_t = w_0 + v_t.

    The penalty is |w_0|^2 / 2 + lam / (2T) sum_t |v_t|^2, where T counts every declared task.

    Args:
        lam: How strongly the tasks are pulled together.
    """

    lam: float = 1.0

    def __post_init__(self) -> None:
        positive_number(self.lam, "lam")

    def _kernel(self, names: Sequence[Any]) -> TaskKernel:
        T = len(names)
        parent, variance = np.append(np.full(T, T), -1), np.append(np.full(T, T / self.lam), 1)
        return TreeKernel(T, parent, variance)


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Each node is pulled toward its parent.

    The penalty is |w_root|^2 / 2 + lam / 2 sum_u a_u |w_u - w_parent(u)|^2.

    Args:
        tree: A networkx DiGraph with edges from parent to child, whose `weight` is a (1 by
            default). Nodes are matched to tasks by name; the others need no data.
        lam: How strongly children are pulled toward their parents.
    """

    tree: Any
    lam: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "tree", checked_tree(self.tree))
        positive_number(self.lam, "lam")
        if loose := [(u, v) for u, v, a in self.tree.edges(data="weight", default=1) if a == 0]:
            raise ValueError(
                f"tree's edges {preview(loose)} have weight 0, which leaves the child with no "
                "penalty at all: give them a positive weight"
            )

    def _kernel(self, names: Sequence[Any]) -> TaskKernel:
        tree = task_tree(self.tree, names)
        variance = np.where(tree.parent < 0, 1.0, 1 / (self.lam * tree.weight))
        return TreeKernel(len(names), tree.parent, variance)

    def __repr__(self) -> str:
        return f"Tree({len(self.tree)} nodes, lam={self.lam:g})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Neighbouring tasks are pulled together.

    The penalty is sum_t |w_t|^2 / 2 + lam / 2 sum_edges a_st |w_s - w_t|^2.

    Args:
        graph: A networkx graph whose nodes are the tasks, by name, and whose `weight` is a (1 by
            default).
        lam: How strongly neighbours are pulled together; 0 leaves the tasks independent.
    """

    graph: Any
    lam: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", checked_graph(self.graph))
        nonnegative_number(self.lam, "lam")

    def _kernel(self, names: Sequence[Any]) -> TaskKernel:
        laplacian = task_edges(self.graph, names).laplacian()
        return GraphKernel(
            len(names), sp.csr_array(sp.eye_array(len(names)) + self.lam * laplacian)
        )

    def __repr__(self) -> str:
        return f"Graph({len(self.graph)} nodes, lam={self.lam:g})"


def task_kernel(structure: Any, names: Sequence[Any]) -> TaskKernel:
    """The M of a Star, Tree, Graph or T x T matrix. A DataFrame is matched to the tasks by name."""
    T = len(names)
    if isinstance(structure, Star | Tree | Graph):
        return structure._kernel(names)
    if hasattr(structure, "loc"):
        if not set(structure.index) == set(structure.columns) == set(names):
            raise ValueError(f"structure's index and columns must be the tasks {preview(names)}")
        structure = structure.loc[list(names), list(names)]
    if not (hasattr(structure, "shape") or isinstance(structure, list | tuple)):
        raise ValueError(
            "structure must be mo.Star(lam), mo.Tree(tree, lam), mo.Graph(graph, lam) or a T x T "
            f"matrix, not a bare {type(structure).__name__}"
        )
    matrix = as_floats(structure, "structure")
    if matrix.shape != (T, T):
        raise ValueError(f"structure has shape {matrix.shape}, but there are {T} tasks")
    check_semidefinite(matrix, "structure")
    return DenseKernel(T, (matrix + matrix.T) / 2)


def _factorized(matrix: Matrix) -> Any:
    # Both kinds of matrix are diagonally dominant, so pivoting would only add fill.
    return splu(sp.csc_array(matrix), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
