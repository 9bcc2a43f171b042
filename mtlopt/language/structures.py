"""How the tasks of a kernel machine relate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import (
    EPSILON,
    Array,
    Matrix,
    as_floats,
    nonnegative_number,
    positive_number,
    preview,
)
from mtlopt.language.graphs import checked_graph, checked_tree, task_edges, task_tree
from mtlopt.linalg import spectral
from mtlopt.linalg.couplings import DenseKernel, GraphKernel, TaskKernel, TreeKernel
from mtlopt.linalg.semidefinite import check_semidefinite


@dataclass(frozen=True)
class Star:
    """Each task is a shared model plus its own part: w_t = w_0 + v_t.

    The penalty is |w_0|^2 / 2 + lam / (2T) sum_t |v_t|^2, where T counts every declared task.

    Args:
        lam: How strongly the tasks are shrunk together.
    """

    lam: float = 1.0

    def __post_init__(self) -> None:
        positive_number(self.lam, "lam")

    def _kernel(self, names: Sequence[Any]) -> TaskKernel:
        T = len(names)
        parent, variance = np.append(np.full(T, T), -1), np.append(np.full(T, T / self.lam), 1)
        return TreeKernel(T, parent, variance)

    def _root(self, names: Sequence[Any]) -> Matrix:
        T = len(names)
        return sp.hstack([np.ones((T, 1)), np.sqrt(T / self.lam) * sp.eye_array(T)], format="csr")


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Each node is shrunk toward its parent.

    The penalty is |w_root|^2 / 2 + lam / 2 sum_u a_u |w_u - w_parent(u)|^2.

    Args:
        tree: A networkx DiGraph with edges from parent to child, whose `weight` is a (1 by
            default). Nodes are matched to tasks by name; the others need no data.
        lam: How strongly children are shrunk toward their parents.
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

    def _root(self, names: Sequence[Any]) -> Matrix:
        # A task's weights are the root's, plus a step for each edge on the way down to it.
        column = {node: j for j, node in enumerate(self.tree)}
        root = sp.lil_array((len(names), len(column)))
        for task, node in enumerate(names):
            while above := list(self.tree.in_edges(node, data="weight", default=1)):
                root[task, column[node]] = (self.lam * above[0][2]) ** -0.5
                node = above[0][0]
            root[task, column[node]] = 1.0
        return root.tocsr()

    def __repr__(self) -> str:
        return f"Tree({len(self.tree)} nodes, lam={self.lam:g})"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Neighbouring tasks are shrunk together.

    The penalty is sum_t |w_t|^2 / 2 + lam / 2 sum_edges a_st |w_s - w_t|^2.

    Args:
        graph: A networkx graph whose nodes are the tasks, by name, and whose `weight` is a (1 by
            default).
        lam: How strongly neighbours are shrunk together; 0 leaves the tasks independent.
    """

    graph: Any
    lam: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", checked_graph(self.graph))
        nonnegative_number(self.lam, "lam")

    def _kernel(self, names: Sequence[Any]) -> TaskKernel:
        with np.errstate(over="ignore"):
            laplacian = self.lam * task_edges(self.graph, names).merged().laplacian()
        if not np.isfinite(laplacian.data).all():
            raise ValueError("lam times the graph's weights overflows: lower lam or the weights")
        return GraphKernel(len(names), sp.csr_array(sp.eye_array(len(names)) + laplacian))

    def _root(self, names: Sequence[Any]) -> Matrix:
        position, form = {name: t for t, name in enumerate(names)}, np.eye(len(names))
        for first, second, weight in self.graph.edges(data="weight", default=1):
            ends = [position[first], position[second]]
            if first != second:
                form[np.ix_(ends, ends)] += self.lam * weight * np.array([[1, -1], [-1, 1]])
        values, vectors = spectral.eigh(form)
        return sp.csr_array(vectors / np.sqrt(np.maximum(values, 1)))

    def __repr__(self) -> str:
        return f"Graph({len(self.graph)} nodes, lam={self.lam:g})"


def task_kernel(structure: Any, names: Sequence[Any]) -> TaskKernel:
    """The M of a Star, Tree, Graph or T x T matrix. A DataFrame is matched to the tasks by name."""
    if isinstance(structure, Star | Tree | Graph):
        return structure._kernel(names)
    matrix = _matrix(structure, names)
    check_semidefinite(matrix, "structure")
    return DenseKernel(len(names), (matrix + matrix.T) / 2)


def task_root(structure: Any, names: Sequence[Any]) -> Matrix:
    """R, such that the tasks' weights R Z have the penalty |Z|^2 / 2.

    It is for the reference, so it comes from each definition and shares nothing with `task_kernel`.
    """
    if isinstance(structure, Star | Tree | Graph):
        return structure._root(names)
    return sp.csr_array(eigen_root(_matrix(structure, names)))


def eigen_root(matrix: Array) -> Array:
    """R with R R' = a positive semidefinite matrix, less the eigenvalues that are rounding."""
    values, vectors = spectral.eigh(matrix)
    kept = values >= 4 * EPSILON * values[-1]
    return vectors[:, kept] * np.sqrt(np.maximum(values[kept], 0))


def _matrix(structure: Any, names: Sequence[Any]) -> Array:
    T = len(names)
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
    return matrix
