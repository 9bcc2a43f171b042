"""The entries of the duals that can be solved for, as an LP's basic variables are.

The witness names them, by masks. From those this file finds a matrix N of zeros and ones, the free
directions, and proves:

    If the residual r = sum_i A_i' y_i has N'r = 0, then changing only the basic entries, each by at
    most `radii(|r|)`, makes it exactly zero.

Each entry j of a variable falls in the first of these cases that claims it.

1. A selection: z_k = a x_j is basic, and no other entry of z reads x_j. Changing y_k by -r_j / a
   cancels r_j and nothing else. So the radius is |r_j| / |a|.
2. Differences along a graph, within a row of the variable: z_e = a_e (x_s - x_t), or a_e x_s for a
   grounded edge. Changing y_e by f / a_e is a flow of f along e. On a spanning forest of the basic
   edges there is a flow that cancels r, if r sums to zero over each component with no grounded
   edge. So the indicator of such a component is a column of N. A tree's edge carries the sum of r
   beyond it, so the radius is the sum of |r| over its component, over |a_e|. Nodes that belong to
   another variable, such as a tree's inner ones, get no net flow.
3. Neither. Its unit vector is a column of N, so r_j = 0 already.

Each r_j is cancelled by just one summand, which disturbs no other, so the changes add up. A radius
is a sum of products of positive numbers, and the caller allows for its rounding.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.affine import Affine, Point
from mtlopt.sums.algebra.enclosures import own_terms
from mtlopt.sums.form import Form


class _Selection(NamedTuple):
    """Case 1, for one summand."""

    variable: str
    A: Affine
    inverse_squares: Array  #: 1 / a^2 at the variable's entries that it claims, and else 0.

    def radii(self, r: Array) -> Array:
        """|a| r / a^2, where multiplying by |A| also takes each j to its k."""
        shares = r * self.inverse_squares
        return shares if self.A.lone else own_terms(self.A, {self.variable: shares})


class _Graph(NamedTuple):
    """Case 2, for one summand."""

    variable: str
    rows: Array  #: A mask of the variable's rows that it claims.
    members: Matrix  #: Components x the variable's columns, of zeros and ones.
    inverse_factors: Matrix  #: Edges x components, with 1 / |a_e| for each basic edge.
    ungrounded: Array  #: The components with no grounded edge.

    def radii(self, r: Array) -> Array:
        return (self.inverse_factors @ (self.members @ r.T)).T * self.rows[:, None]

    def free(self) -> Matrix:
        rows = sp.eye_array(len(self.rows), format="csc")[:, self.rows]
        return sp.kron(rows, self.members[self.ungrounded].T, "csr")


class BasicDuals:
    """`basic` holds masks of the duals' entries, by summand.

    Attributes:
        free: For each variable that has some, its ravelled columns of N.
    """

    def __init__(self, form: Form, basic: Mapping[str, Array]) -> None:
        arguments = {summand.name: summand.argument for summand in form.summands}
        unclaimed = {name: np.ones((), bool) for name in form.shapes}
        self._cases: dict[str, _Selection | _Graph] = {}
        for name, mask in basic.items():
            argument = arguments[name]
            if variable := argument.selected:
                a = _factors(argument, variable, mask) * unclaimed[variable]
                inverse_squares = np.divide(1, a**2, out=np.zeros(a.shape), where=a > 0)
                self._cases[name] = _Selection(variable, argument.linear, inverse_squares)
                unclaimed[variable] = unclaimed[variable] & (a == 0)
            elif variable := graph_variable(argument):
                is_whole = np.broadcast_to(unclaimed[variable], form.shapes[variable]).all(axis=1)
                mask = np.broadcast_to(mask, argument.shape)
                rows, edges = np.asarray(is_whole & mask.any(axis=1)), np.asarray(mask.any(axis=0))
                self._cases[name] = _Graph(variable, rows, *_components(argument, edges))
                unclaimed[variable] = unclaimed[variable] & ~rows[:, None]
        graphs = [case for case in self._cases.values() if isinstance(case, _Graph)]
        graphs = [graph for graph in graphs if graph.rows.any() and len(graph.ungrounded)]
        self.free: dict[str, Matrix] = {}
        for name, shape in form.shapes.items():
            N = [_unit_vectors(unclaimed[name], shape)] if unclaimed[name].any() else []
            if N := N + [graph.free() for graph in graphs if graph.variable == name]:
                self.free[name] = sp.hstack(N, format="csr") if len(N) > 1 else N[0]

    def radii(self, residuals: Point) -> dict[str, Array]:
        """By summand, from at least |r| by variable."""
        return {name: case.radii(residuals[case.variable]) for name, case in self._cases.items()}


def graph_variable(argument: Affine) -> str | None:
    """The variable whose columns are a graph's first nodes, if this takes differences on one."""
    names = [inner.lone for outer, inner in argument.routes if outer.differences]
    is_graph = names and not argument.mix and len(set(names) - {None}) == len(argument.routes)
    return names[0] if is_graph else None


def incidence_of(argument: Affine) -> Matrix:
    """Nodes x edges. A column has one entry, or two opposite ones."""
    parts = [outer.right for outer, _ in argument.routes]
    return sp.vstack(parts, format="csr") if len(parts) > 1 else parts[0]


def _unit_vectors(mask: Array, shape: tuple[int, ...]) -> Matrix:
    ends = np.append(0, np.cumsum(np.broadcast_to(mask, shape)))
    count = int(ends[-1])
    return sp.csr_array((np.ones(count), np.arange(count), ends), (math.prod(shape), count))


def _factors(argument: Affine, variable: str, mask: Array) -> Array:
    """|a| for each entry of the variable that a masked entry of the argument reads, or else 0."""
    if not argument.routes:
        return abs(argument.mix[0][1]) * mask
    total: dict[str, Array] = {}
    argument.add_adjoint(np.broadcast_to(mask, argument.shape).astype(float), total)
    return np.abs(total[variable])


def _components(argument: Affine, is_basic: Array) -> tuple[Matrix, Matrix, Array]:
    """The last three fields of a `_Graph`, from a mask of its edges."""
    B, T = sp.csc_array(abs(incidence_of(argument))), argument.routes[0].map.source[1]
    B.eliminate_zeros()
    n_ends = np.diff(B.indptr)
    edges = np.flatnonzero(is_basic & (n_ends > 0))
    s, t = B.indices[B.indptr[edges]], B.indices[B.indptr[edges + 1] - 1]  # equal if grounded
    adjacency = sp.csr_array((np.ones(len(edges)), (s, t)), (B.shape[0],) * 2)
    count, label = connected_components(adjacency, directed=False)
    members = sp.csr_array((np.ones(T), (label[:T], np.arange(T))), (count, T))
    inverses = sp.csr_array((1 / B.data[B.indptr[edges]], (edges, label[s])), (len(n_ends), count))
    return members, inverses, np.setdiff1d(label[:T], label[s[n_ends[edges] == 1]])
