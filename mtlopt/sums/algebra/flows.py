"""Flows on a graph's edges that leave given amounts at its nodes. Nodes are columns here."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.graphs import SymmetricFactor


class Flows:
    """The least flows Y with Y B' = G, in the sense of sum Y^2 / conductance.

    They are (P B) * conductance, for potentials P with P L = G, where L = B diag(conductance) B'.

    Args:
        incidence: The nodes x edges matrix B. An edge with one end grounds its node.
        conductance: For each edge. One of zero is as good as absent.

    Attributes:
        groups: Nodes x components, for those that are not grounded. G must sum to zero over each.
    """

    def __init__(self, incidence: Matrix, conductance: Array) -> None:
        self._weighted = sp.csr_array(incidence @ sp.diags_array(conductance))
        self._weighted.eliminate_zeros()
        laplacian = self._weighted @ incidence.T
        component = connected_components(laplacian, directed=False)[1]
        is_grounded = self._weighted @ (incidence.sum(axis=0) != 0) != 0
        floating = np.flatnonzero(~np.isin(component, component[is_grounded]))
        _, first, group = np.unique(component[floating], return_index=True, return_inverse=True)
        members = np.ones(len(floating)), (floating, group)
        self.groups = sp.csr_array(members, shape=(len(component), len(first)))
        # Grounding one node of each group removes the null space, and changes no flow.
        ground, degree = np.zeros(len(component)), laplacian.diagonal()
        ground[floating[first]] = np.where(degree > 0, degree, 1.0)[floating[first]]
        self._factor = SymmetricFactor(laplacian + sp.diags_array(ground))

    def __call__(self, G: Array) -> Array:
        return (self._weighted.T @ self._factor.solve(G.T)).T

    @cached_property
    def forest(self) -> Array:
        """A mask of edges that joins whatever the graph joins, by its best conductors."""
        ends = sp.csc_array(abs(self._weighted))
        counts, ground = np.diff(ends.indptr), ends.shape[0]
        edges = np.flatnonzero(counts)
        edges = edges[np.argsort(-ends.data[ends.indptr[edges]], kind="stable")]
        first, last = ends.indices[ends.indptr[edges]], ends.indices[ends.indptr[edges + 1] - 1]
        pairs = np.array([first, np.where(counts[edges] == 1, ground, last)])
        ranks = np.unique(pairs, axis=1, return_index=True)[1]  # the best of any parallel edges
        graph = sp.csr_array((ranks + 1.0, pairs[:, ranks].astype(np.int32)), (ground + 1,) * 2)
        chosen = edges[minimum_spanning_tree(graph).data.astype(np.intp) - 1]
        return np.isin(np.arange(len(counts)), chosen)
