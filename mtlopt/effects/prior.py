"""The prior on the coefficients: each node of a tree is its parent plus a Gaussian step.

With B the edges' incidence times the roots of the edge weights, and w a row for each node,

    w'Q w = sum_j  root_j w_0j^2  +  sum_e edges[group(e), j] (B w)_ej^2

A star is a tree of depth 1. A graph is a star, and one more group of edges: its own links.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.language.graphs import task_edges, task_tree
from mtlopt.language.structures import Graph, Star, Tree
from mtlopt.linalg.cholesky import sparse_ldl
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.linalg.graphs import Edges, RootedTree, SymmetricFactor

# Deeper edges share the variances of this depth, or a dendrogram would have a set for each edge.
_DEPTHS = 4
_MOST_ANCESTORS = 20_000_000
_COMPLEX_STEP = 1e-30


class Hierarchy:
    """The nodes, of which the tasks are the first, and the edges between them.

    Attributes:
        graph: The user's, if the structure is one.
        is_star: Whether the tree is just an edge of weight 1 to each task, in their order.
        edges: The tree's, from child to parent; then the links.
        group: Of each edge: its depth from 0, or `n_depths` for a link.
        inner_nodes: The user's names of the nodes that are no tasks.
        levels: The positions of the tree's edges at each depth.
    """

    def __init__(self, structure: Any, names: Sequence[Any]) -> None:
        given, self.graph = _shapes(structure)
        tree = None if given is None else task_tree(given, names)
        self.is_star = tree is None or len(tree.parent) == 1
        tree = RootedTree.star(len(names)) if tree is None or self.is_star else tree
        links = None if self.graph is None else task_edges(self.graph, names)
        self.links = links if links and len(links.weight) else None
        self.n_tasks, self.n_nodes, self.root = len(names), len(tree.parent), int(tree.order[0])
        self.inner_nodes = () if self.is_star else tuple(tree.nodes[len(names) :])
        self._kernel = TreeKernel(self.n_tasks, tree.parent, 1 / tree.weight)
        depth = np.zeros(self.n_nodes, np.intp)
        for k, nodes in enumerate(self._kernel.levels):
            depth[nodes] = k
        if depth[: self.n_tasks].sum() > _MOST_ANCESTORS:
            raise ValueError(f"the tree is too deep, at {depth.max():,} levels: pass it as a graph")
        children = np.concatenate(self._kernel.levels)[1:]
        self.levels = np.split(
            np.arange(len(children)), np.flatnonzero(np.diff(depth[children])) + 1
        )
        self.group = np.minimum(depth[children], _DEPTHS) - 1
        self.n_depths = min(int(depth.max()), _DEPTHS)
        ends = [children, tree.parent[children], tree.weight[children]]
        if (links := self.links) is not None:
            ends = list(map(np.append, ends, (links.first, links.second, links.weight)))
            self.group = np.append(self.group, np.ones(len(links.weight), np.intp))
        self.edges = Edges(self.n_nodes, *ends)
        self.incidence = sp.csr_array(self.edges.incidence(np.sqrt(self.edges.weight)).T)
        self._members = sp.eye_array(self.group.max() + 1, format="csc")[:, self.group]

    def by_group(self, per_edge: Array) -> Array:
        return self._members @ per_edge

    def below_the_root(self, steps: Sequence[Array]) -> Array:
        """Each node less the root, in a row; from each depth's steps, with a column an edge."""
        edges, moves = self.edges, np.zeros((len(self.group), len(steps[0])))
        for k, own in enumerate(steps):
            moves[self.group == k] = own.T
        moves /= np.sqrt(edges.weight)[:, None]
        nodes = np.zeros((self.n_nodes, moves.shape[1]))
        for level in self.levels:
            nodes[edges.first[level]] = nodes[edges.second[level]] + moves[level]
        return nodes

    @cached_property
    def paths(self) -> list[Matrix]:
        """For each depth, the map from its edges' steps, as in B w, to the tasks below them."""
        ancestors = sp.csc_array(self._kernel.factors()[0])
        children = (self.edges.first[self.group == k] for k in range(self.n_depths))
        return [sp.csr_array(ancestors[:, nodes].T) for nodes in children]


@dataclass(frozen=True, eq=False)
class Prior:
    """Precisions, in units of the noise's. A column for each feature.

    Attributes:
        root: Of the shared part; 0 where its prior is flat.
        steps: A row for each depth.
        coupling: On a graph, the links' precisions over the steps'.
    """

    hierarchy: Hierarchy
    root: Array
    steps: Array
    coupling: float = 0.0

    @cached_property
    def groups(self) -> Array:
        """A row for each group of edges."""
        return np.vstack([self.steps, self.coupling * self.steps]) if self.coupling else self.steps

    @cached_property
    def edges(self) -> Array:
        return self.groups[self.hierarchy.group]

    @cached_property
    def diagonal(self) -> Array:
        diagonal = (self.hierarchy.incidence**2).T @ self.edges
        diagonal[self.hierarchy.root] += self.root
        return diagonal

    def times(self, factor: float) -> "Prior":
        return replace(self, root=factor * self.root, steps=factor * self.steps)

    def __matmul__(self, w: Array) -> Array:
        """Q w."""
        B, root = self.hierarchy.incidence, self.hierarchy.root
        product = B.T @ (self.edges * (B @ w))
        product[root] += self.root * w[root]
        return product

    def energies(self, w: Array) -> tuple[Array, Array]:
        """The parts of w'Q w by feature: the root's, and each group's."""
        return self.root * w[self.hierarchy.root] ** 2, self.products(w, w)

    def products(self, u: Array, w: Array) -> Array:
        """Each group's part of u'Q w, by feature."""
        B = self.hierarchy.incidence
        return self.groups * self.hierarchy.by_group(
            (steps := B @ w) * (steps if u is w else B @ u)
        )

    @cached_property
    def freedom(self) -> Array:
        """tr(Q^-1 Q_g) for each group's part Q_g of one feature's Q. On a tree, its edge count."""
        h = self.hierarchy
        if not self.coupling:
            return np.bincount(h.group).astype(float)
        # The links' is the slope of log det(I + coupling L) in log coupling, by a complex step.
        nudged = sp.csc_array(self._linked(self.coupling * (1 + 1j * _COMPLEX_STEP)))
        pivots = sparse_ldl(nudged).U.diagonal()
        links = np.angle(pivots).sum() / _COMPLEX_STEP
        return np.array([h.n_tasks - links, links])

    def new_task_variances(self) -> Array:
        """Of a task's departure from the root before any data, averaged over the tasks."""
        h = self.hierarchy
        lengths = self.freedom[:1] if self.coupling else [(A**2).sum() for A in h.paths]
        return np.asarray(lengths) @ (1 / self.steps) / h.n_tasks

    def draw(self, at_root: Array, at_edges: Array) -> Array:
        """The w that solves Q w = Q^(1/2) noise: for white noise, a draw. Flat directions get 0."""
        h, steps = self.hierarchy, at_edges / np.sqrt(self.edges)
        w = np.zeros((h.n_nodes, len(self.root)))
        w[h.root] = at_root / np.sqrt(np.where(self.root > 0, self.root, np.inf))
        if self.coupling:
            rhs = h.incidence.T @ (np.sqrt(self.edges) * at_edges)
            w[: h.n_tasks] = w[h.root] + self._factor.solve(rhs[: h.n_tasks]) / self.steps
            return w
        steps /= np.sqrt(h.edges.weight)[:, None]
        for level in h.levels:
            w[h.edges.first[level]] = w[h.edges.second[level]] + steps[level]
        return w

    def _linked(self, coupling: complex) -> Matrix:
        assert self.hierarchy.links is not None
        return sp.eye_array(self.hierarchy.n_tasks) + coupling * self.hierarchy.links.laplacian()

    @cached_property
    def _factor(self) -> SymmetricFactor:
        return SymmetricFactor(self._linked(self.coupling))


def _shapes(structure: Any) -> tuple[Any, Any]:
    """Its networkx tree and its networkx graph, of which at least one is None."""
    if hasattr(structure, "is_directed"):
        structure = Tree(structure) if structure.is_directed() else Graph(structure)
    if not isinstance(structure, Star | Tree | Graph | None):
        raise ValueError(
            "structure must be None, a networkx graph (a tree if directed), mo.Star, mo.Tree or "
            f"mo.Graph, not a {type(structure).__name__}"
        )
    return getattr(structure, "tree", None), getattr(structure, "graph", None)
