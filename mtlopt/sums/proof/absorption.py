"""The duals that cancel a residual by definition, and the directions that they leave free.

Let r be the residual in some entries of a variable.

- If a summand reads each of them once, with a factor a, its dual there becomes y - r / a.
- If a summand takes differences along a graph, a spanning forest carries r along its edges. That
  needs r to sum to zero over each component, unless an edge with one end drains it. No edge then
  carries more than the sum of |r| over its component.

The witness says which entries of which duals are to do this. The entries that none reaches, and the
components that nothing drains, are the free directions.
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


class _Entries(NamedTuple):
    """A summand that takes the residual of a variable's entries, each over its factor."""

    summand: str
    variable: str
    #: 1 / a^2 at the entries that it takes, and 0 at the others.
    inverse_squares: Array


class _Graph(NamedTuple):
    """A summand that takes the residual of some rows of a variable, as flows along some edges."""

    summand: str
    variable: str
    rows: Array
    members: Matrix  #: Components x the variable's columns.
    edges: Matrix  #: Edges x components; 1 over the factor of each edge in use.
    closed: Array  #: The components that nothing drains.


class Absorption:
    """`absorbs` holds masks of duals' entries, by summand. The first to reach an entry takes it.

    Attributes:
        free: For each variable, a basis of zeros and ones for the ravelled directions left.
    """

    def __init__(self, form: Form, absorbs: Mapping[str, Array]) -> None:
        arguments = {summand.name: summand.argument for summand in form.summands}
        left = {name: np.ones((), bool) for name in form.shapes}
        self._entries: list[_Entries] = []
        self._graphs: list[_Graph] = []
        for name, mask in absorbs.items():
            argument = arguments[name]
            if variable := argument.selected:
                factors = _factors(argument, variable, mask) * left[variable]
                squares = np.divide(1, factors**2, out=np.zeros(factors.shape), where=factors > 0)
                self._entries.append(_Entries(name, variable, squares))
                left[variable] = left[variable] & (factors == 0)
            elif variable := graph_variable(argument):
                is_whole = np.broadcast_to(left[variable], form.shapes[variable]).all(axis=1)
                mask = np.broadcast_to(mask, argument.shape)
                rows = np.asarray(is_whole & mask.any(axis=1))
                parts = _components(argument, np.asarray(mask.any(axis=0)))
                self._graphs.append(_Graph(name, variable, rows, *parts))
                left[variable] = left[variable] & ~rows[:, None]
        bases = {name: self._basis(name, shape, left[name]) for name, shape in form.shapes.items()}
        self.free = {name: basis for name, basis in bases.items() if basis is not None}

    def radii(self, form: Form, residuals: Point) -> dict[str, Array]:
        """How far each of those duals moves, to cancel residuals of at most these sizes."""
        arguments, radii = {s.name: s.argument for s in form.summands}, {}
        for name, variable, inverse_squares in self._entries:
            shares = residuals[variable] * inverse_squares
            is_lone = arguments[name].lone
            radii[name] = (
                shares if is_lone else own_terms(arguments[name].linear, {variable: shares})
            )
        for name, variable, rows, members, edges, _ in self._graphs:
            radii[name] = (edges @ (members @ residuals[variable].T)).T * rows[:, None]
        return radii

    def _basis(self, variable: str, shape: tuple[int, ...], entries: Array) -> Matrix | None:
        """Unit vectors at some entries, and each closed component in the rows of a graph."""
        size, columns = math.prod(shape), []
        if entries.any():
            is_free = np.broadcast_to(entries, shape).ravel()
            count, ends = int(is_free.sum()), np.append(0, np.cumsum(is_free))
            columns.append(sp.csr_array((np.ones(count), np.arange(count), ends), (size, count)))
        for graph in self._graphs:
            if graph.variable == variable and graph.rows.any() and len(graph.closed):
                rows = sp.eye_array(shape[0], format="csc")[:, graph.rows]
                columns.append(sp.kron(rows, graph.members[graph.closed].T, "csr"))
        return sp.hstack(columns, format="csr") if len(columns) > 1 else next(iter(columns), None)


def graph_variable(argument: Affine) -> str | None:
    """The variable whose columns are a graph's first nodes, if this takes differences on one."""
    names = [inner.lone for outer, inner in argument.routes if outer.differences]
    is_graph = names and not argument.mix and len(set(names) - {None}) == len(argument.routes)
    return names[0] if is_graph else None


def incidence_of(argument: Affine) -> Matrix:
    """Nodes x edges. A column has one entry, or two opposite ones."""
    parts = [outer.right for outer, _ in argument.routes]
    return sp.vstack(parts, format="csr") if len(parts) > 1 else parts[0]


def _factors(argument: Affine, variable: str, mask: Array) -> Array:
    """|a| for each entry of the variable that a masked entry of the argument reads, or else 0."""
    if not argument.routes:
        return abs(argument.mix[0][1]) * mask
    total: dict[str, Array] = {}
    argument.add_adjoint(np.broadcast_to(mask, argument.shape).astype(float), total)
    return np.abs(total[variable])


def _components(argument: Affine, in_use: Array) -> tuple[Matrix, Matrix, Array]:
    ends, n_columns = sp.csc_array(abs(incidence_of(argument))), argument.routes[0].map.source[1]
    ends.eliminate_zeros()
    counts = np.diff(ends.indptr)
    used = np.flatnonzero(in_use & (counts > 0))
    first, last = ends.indices[ends.indptr[used]], ends.indices[ends.indptr[used + 1] - 1]
    links = sp.csr_array((np.ones(len(used)), (first, last)), (ends.shape[0],) * 2)
    count, label = connected_components(links, directed=False)
    columns = np.ones(n_columns), (label[:n_columns], np.arange(n_columns))
    edges = 1 / ends.data[ends.indptr[used]], (used, label[first])
    closed = np.setdiff1d(label[:n_columns], label[first[counts[used] == 1]])
    return (
        sp.csr_array(columns, (count, n_columns)),
        sp.csr_array(edges, (len(counts), count)),
        closed,
    )
