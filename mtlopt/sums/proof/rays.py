"""The rays that prove a sum of terms infeasible, unbounded, or without a minimum.

Each is a witness for another sum, so the one check judges it (Rockafellar, Convex Analysis,
sections 8 and 22).

- Infeasible: the constraints alone, which cost 0 wherever they hold, have a bound above 0.
- Unbounded: the slope at infinity, itself a sum of terms, is below 0 along some direction.
- No minimum: along some direction no term rises, and some entry of a loss falls forever.

The last two need a feasible point as well.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.function import Function
from mtlopt.functions.linear import Linear
from mtlopt.functions.semidefinite import Semidefinite
from mtlopt.functions.sets import Box
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.maps import Explicit
from mtlopt.sums.check import check
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.witness import Witness

# A constraint holds to a few roundings, so a fall of that size may be the rounding of a level line.
_ROUNDINGS = 8


def constraints_of(form: Form) -> Form:
    """With the closure of each log-determinant's domain."""
    domains = (
        replace(s, weight=1.0, function=cone, branch=None) if (cone := s.function.cone) else s
        for s in form.summands
    )
    return form.plain(s for s in domains if s.function.indicator)


def proof_of_conflict(form: Form, ray: Witness) -> Evidence | None:
    """Columns may count as dependent only if the others are clearly not, unlike raw powers."""
    found = check(constraints_of(form), replace(ray, point={}))
    is_doubtful = found.aliased and ray.preconditioner is not None
    return found if found.bound > 0 and not is_doubtful else None


def is_descent(directions: Form, ray: Witness) -> bool:
    """Whether the ray's point has a negative value in `asymptotic` or `never_rising`."""
    value, error = check(directions, replace(ray, duals={})).primal
    return value + _ROUNDINGS * error < 0


def asymptotic(form: Form) -> Form:
    """The sum whose value at d is at least the slope at infinity of this one along d."""
    slopes = _of_directions(form, [part for s in form.summands for part in _slopes(s)])
    # The slope of a maximum is the largest of its branches', and a bound's may not be positive.
    return replace(slopes, branches=tuple(b._replace(constants=()) for b in form.branches))


def never_rising(form: Form, falling: Summand) -> Form:
    """It is finite where no summand ever rises, and below 0 if then `falling` falls."""
    cone = cone_of(falling)
    gain = replace(cone, name="gain", function=Linear(-recession_signs(cone)))
    return _of_directions(form, [gain, *map(cone_of, form.summands)])


def cone_of(summand: Summand) -> Summand:
    """The constraint that holds of the directions along which the summand never rises."""
    function, argument = summand.function, summand.argument.linear
    rises: Array | bool
    falls: Array | bool
    if function.is_linear:
        slope = np.broadcast_to(function.gradient(np.zeros(())), argument.shape)
        argument, rises, falls = _through(argument, slope.reshape(1, -1)), False, True
    elif (inequalities := function.recession_inequalities(argument.shape)) is not None:
        argument, rises, falls = _through(argument, inequalities[0]), inequalities[1], False
    else:
        rises, falls = function.recession(argument.shape)
    return _box(summand, argument, rises, falls)


def recession_signs(cone: Summand) -> Array:
    """1 at the entries of a cone that may only rise, and -1 at those that may only fall."""
    rises, falls = cone.function.recession(cone.argument.shape)
    return rises.astype(float) - falls


@dataclass(frozen=True, eq=False)
class _Asymptote(Entrywise):
    """max(least z, most z)."""

    least: Array
    most: Array

    def each(self, z: Array) -> Array:
        return z * self.each_slope(z)

    def each_slope(self, z: Array) -> Array:
        return np.where(z > 0, self.most, self.least)


def _slopes(summand: Summand) -> Iterator[Summand]:
    function, argument = summand.function, summand.argument.linear
    if function.cone:
        yield replace(summand, function=Semidefinite(), argument=argument, branch=None)
    elif function.degree == 1 and not function.relative_error:
        yield replace(summand, argument=argument)
    elif function.slopes is not None:
        least, most = (np.where(np.isfinite(end), end, 0.0) for end in function.slopes)
        falls, rises = (np.isfinite(end) | (function.metric == 0) for end in function.slopes)
        finite: Function = _Asymptote(least, most, weights=function.metric)
        yield replace(summand, name=f"slope of {summand.name}", function=finite, argument=argument)
        yield _box(summand, argument, rises, falls)
    else:
        yield cone_of(summand)


def _box(summand: Summand, argument: Affine, rises: Array | bool, falls: Array | bool) -> Summand:
    box = Box(np.where(falls, -np.inf, 0.0), np.where(rises, np.inf, 0.0))
    return replace(summand, weight=1.0, function=box, argument=argument, branch=None)


def _through(argument: Affine, rows: Array) -> Affine:
    return argument.through(Explicit(sp.csr_array(rows), argument.shape, rows.shape[:1]))


def _of_directions(form: Form, summands: list[Summand]) -> Form:
    """Centring is a change of variables, so a direction may as well be in the form's own."""
    return Form(form.shapes, tuple(summands), symmetric=form.symmetric)
