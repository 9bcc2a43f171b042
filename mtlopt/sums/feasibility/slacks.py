"""Meeting linear inequalities by their slack variables alone, as in `xi >= 1 + F - F_y`.

An entry is a slack if moving it one way helps every constraint that reads it. It then moves by the
most that any of those needs, which spares a least-squares problem in all the variables.
"""

import math

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.linalg.affine import Point
from mtlopt.sums.form import Form, Summand


class Slacks:
    """They are looked for in the variables that no design reads, and no curved constraint."""

    def __init__(self, form: Form, constraints: list[Summand]) -> None:
        routes = (r for s in form.summands for node in s.argument.nodes() for r in node.routes)
        ruled_out = {name for outer, inner in routes if outer.per_task for name in inner.names}
        ruled_out |= {n for s in constraints if not s.function.bounds for n in s.argument.names}
        joining = (s for s in constraints if s.argument.routes and len(s.argument.names) > 1)
        names = dict.fromkeys(n for s in joining for n in s.argument.names if n not in ruled_out)
        self._each = {n: _columns(n, math.prod(form.shapes[n]), constraints) for n in names}
        self.are_any = any(signs.any() for signs, _ in self._each.values())

    def moved(self, given: Point) -> dict[str, Array]:
        x = dict(given)
        for name, (signs, columns) in self._each.items():
            moves = np.zeros(len(signs))
            for summand, A in columns.items():
                z = summand.argument(x)
                needed = (summand.function.project(z) - z).ravel()[A.row] / A.data
                np.maximum.at(moves, A.col, signs[A.col] * needed)
            x[name] = x[name] + (signs * moves).reshape(x[name].shape)
        return x


def _columns(
    name: str, size: int, constraints: list[Summand]
) -> tuple[Array, dict[Summand, sp.coo_array]]:
    """The way that each entry may move, or 0; and its columns, in the rows that have no other."""
    may_rise, may_fall, columns = np.ones(size, bool), np.ones(size, bool), {}
    for s in (s for s in constraints if name in s.argument.names):
        A = s.argument.matrix({name: sp.eye_array(size, format="csr")}, size)
        A.eliminate_zeros()
        is_alone, A = np.diff(A.indptr) == 1, A.tocoo()
        up, down = (way.ravel()[A.row] for way in s.function.recession(s.argument.shape))
        may_rise[A.col[~np.where(A.data > 0, up, down)]] = False
        may_fall[A.col[~np.where(A.data > 0, down, up)]] = False
        own = is_alone[A.row]
        columns[s] = sp.coo_array((A.data[own], (A.row[own], A.col[own])), A.shape)
    return 1.0 * may_rise - may_fall, columns
