"""Task graphs and trees by position, and their sparse linear systems."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.cholesky import sparse_ldl

# Minimum degree takes quadratic time on a hub, so a node with this many neighbours is set aside.
_HUB_DEGREE = 1000


@dataclass(frozen=True, eq=False)
class Edges:
    """Edges of positive weight between nodes, by position. The tasks come first, in their order."""

    n_nodes: int
    first: Array
    second: Array
    weight: Array

    def incidence(self, scale: Array) -> Matrix:
        """The nodes x edges matrix whose column e is `scale[e]` times first minus second."""
        edge = np.tile(np.arange(len(scale)), 2)
        node = np.concatenate([self.first, self.second])
        entries = np.concatenate([scale, -scale])
        return sp.csr_array((entries, (node, edge)), shape=(self.n_nodes, len(scale)))

    def merged(self) -> "Edges":
        """With one edge for each pair of neighbours, whose weight is rounded only once."""
        ends = np.sort([self.first, self.second], axis=0)
        pairs, index, counts = np.unique(ends, False, True, True, axis=1)
        if pairs.shape == ends.shape:
            return self
        parallel = np.split(self.weight[np.argsort(index.ravel())], np.cumsum(counts)[:-1])
        return Edges(self.n_nodes, pairs[0], pairs[1], np.array(list(map(math.fsum, parallel))))

    def laplacian(self) -> Matrix:
        incidence = self.incidence(np.sqrt(self.weight))
        return incidence @ incidence.T


@dataclass(frozen=True, eq=False)
class RootedTree:
    """A tree by position. The tasks come first, in their order; then the nodes without data.

    Attributes:
        nodes: The nodes' names.
        parent: Each node's parent; -1 for the root.
        weight: The weight of the edge from each node's parent; 1 for the root.
        order: The nodes, parents before children.
    """

    nodes: tuple[Any, ...]
    parent: Array
    weight: Array
    order: Array

    @classmethod
    def star(cls, n_tasks: int) -> "RootedTree":
        """Every task as a child of one root, which has no data."""
        nodes = np.arange(n_tasks + 1)
        parent = np.append(np.full(n_tasks, n_tasks), -1)
        return cls(tuple(nodes.tolist()), parent, np.ones(n_tasks + 1), np.roll(nodes, 1))

    def edges(self) -> Edges:
        children = self.order[1:][self.weight[self.order[1:]] > 0]
        return Edges(len(self.nodes), children, self.parent[children], self.weight[children])


class SymmetricFactor:
    """Solves with a sparse matrix of symmetric pattern that needs no pivoting.

    That is one that is positive definite or diagonally dominant. It is factorised on first use,
    and again after pickling.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = sp.csc_array(matrix)

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        """The solution for a vector, or for each column of a matrix."""
        order, factor = self._factor
        if order is None:
            return factor.solve(rhs, trans)
        solution = np.empty(rhs.shape)
        solution[order] = factor.solve(rhs[order], trans)
        return solution

    @cached_property
    def _factor(self) -> tuple[Array | None, SuperLU]:
        matrix = self.matrix
        is_hub = np.bincount(matrix.indices, minlength=matrix.shape[0]) > _HUB_DEGREE
        if not is_hub.any() or is_hub.mean() > 0.5:
            return None, sparse_ldl(matrix)
        rest = np.flatnonzero(~is_hub)
        first = rest[np.argsort(sparse_ldl(matrix[rest][:, rest]).perm_c)]
        order = np.append(first, np.flatnonzero(is_hub))
        return order, sparse_ldl(matrix[order][:, order], "NATURAL")

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix}
