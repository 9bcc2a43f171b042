"""Letting a bound such as W >= 0 absorb the dual residual, which it can only from inside its cone.

Otherwise every entry of W is a free direction, and the repair and the check both factorise each
task's Gram matrix. But the check accepts a basic dual of one sign too, if it is further from zero
than the rounding that it must cancel. Where it is not, another constraint may help whose rows
share no entry, as in W.sum(axis=0) == 1: each row's dual moves by what its worst entry lacks.
"""

import math

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.linalg.affine import Point, summed, times
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import gamma
from mtlopt.sums.feasibility.dual_residual import Absorber
from mtlopt.sums.form import Form, Summand

#: With fewer entries in the free directions' matrix, projecting is quick and bounds better.
MANY_ENTRIES = 1_000_000
# In roundings of the residual. The check's correction in the free directions adds a few.
_MARGIN = 4.0


def one_sided_bounds(form: Form) -> list[Absorber]:
    """Those that are worth trying: at most one for each variable."""
    found: dict[str, Absorber] = {}
    for s in form.summands:
        if s.function.bounds is None or not (name := s.argument.lone) or name in found:
            continue
        if _entries(form, name) >= MANY_ENTRIES and (signs := dual_signs(form, s)).any():
            found[name] = Absorber(s, name, np.abs(signs))
    return [] if any(s.function.is_linear for s in form.summands) else list(found.values())


def _entries(form: Form, variable: str) -> int:
    return sum(s.argument.nonzeros for s in form.summands if variable in s.argument.names)


def dual_signs(form: Form, box: Summand) -> Array:
    """The sign of each entry of its dual that may have only one, and 0 for the others."""
    ones, size = np.ones(box.argument.shape), form.size_of(box)
    return box.function.admissible(ones, size) + box.function.admissible(-ones, size)


def margins(form: Form, duals: Point, variable: str) -> Array:
    """How far inside its cone the dual of a bound on this variable must be."""
    size, operations = summed(
        [
            times(factor, sized)
            for s in form.summands
            if variable in s.argument.names
            for node, sized in s.argument.backward_sizes(Sized(np.abs(duals[s.name])))
            for name, factor in node.mix
            if name == variable
        ]
    )
    return np.broadcast_to(_MARGIN * gamma(operations + 8) * size, form.shapes[variable])


def moved_inside(form: Form, bound: Absorber, basic: Array, duals: Point) -> Point | None:
    """Duals of the same sum, with the bound's `basic` entries inside; None if none are found."""
    duals, own, name = dict(duals), bound.summand.name, bound.variable
    signs, least = dual_signs(form, bound.summand) * basic, margins(form, duals, name)
    boxes = (s for s in form.summands if s.function.bounds and s is not bound.summand)
    helpers = [s for s in boxes if s.argument.names == (name,)]
    # An opposite bound goes first, since it moves only the entries that need it.
    for helper in [*sorted(helpers, key=lambda s: not s.argument.lone), None]:
        is_short = (signs != 0) & (signs * duals[own] < least)
        if not is_short.any():
            return duals
        if helper is not None and helper.argument.nonzeros <= signs.size:
            lack = is_short * (2 * least - signs * duals[own])
            change, total = _change(form, helper, signs, lack), {name: np.zeros(signs.shape)}
            helper.argument.add_adjoint(change, total)
            duals[helper.name], duals[own] = duals[helper.name] + change, duals[own] - total[name]
    return None


def _change(form: Form, helper: Summand, signs: Array, lack: Array) -> Array:
    """Of a helper's dual, in the rows that take all of their entries inward."""
    shape, basis = helper.argument.shape, sp.eye_array(signs.size, format="csr")
    A = sp.coo_array(helper.argument.matrix({helper.argument.names[0]: basis}, signs.size))
    A.eliminate_zeros()
    rows, gains = math.prod(shape), -signs.ravel()[A.col] * A.data
    agreement = np.bincount(A.row, np.sign(gains), rows)
    way = np.sign(agreement) * (np.abs(agreement) == np.bincount(A.row, minlength=rows))
    needed = np.zeros(rows)
    np.maximum.at(needed, A.row, lack.ravel()[A.col] / np.abs(A.data))
    return helper.function.admissible((way * needed).reshape(shape), form.size_of(helper))
