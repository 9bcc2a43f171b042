"""The check of a conic problem.

    minimise  f(x) = x'Px / 2 + c'x + d    subject to    b - Ax in K

If z* is in the dual cone and Pa* + c + A'z* = 0, then a* minimises the Lagrangian
L(x) = f(x) - z*'(b - Ax), which is at most f(x) wherever x is feasible. So for any anchor a,

    the optimum  >=  L(a*)  =  f(a) - z*'(b - Aa) - (a - a*)'P(a - a*) / 2.

No floats (a, z) meet that equation. `linear_systems` proves that an exact pair (a*, z*) lies in a
box around them. The box must be inside the dual cone, and the bound is the least over it.

A singular P is often indefinite in its last bits, and a* may then be a saddle. So unless P is
proved semidefinite, every claim is proved also for P + diag(shift), which is.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.conic.form import ConicForm
from mtlopt.conic.proof.linear_systems import (
    Preconditioner,
    length,
    own_preconditioner,
    own_vector,
    radius,
    residual,
)
from mtlopt.core.evidence import Evidence
from mtlopt.linalg.rounding import Rounded, accurate_product, added, gamma, total

# Rounding an exact point leaves one unit of the terms that cancel in a row. The data carry as much,
# and so does a correction's sum. A fourth unit covers the sum of the terms' sizes.
ROUNDING = gamma(4)
_CANCELLATION = (
    "terms far larger than the objective cancel: centre the data, unless the minimum is zero or "
    "is never attained"
)


class Witness(NamedTuple):
    """A point x, and the pair (anchor, z) for the dual. Each is judged by itself."""

    x: Array
    anchor: Array
    z: Array
    preconditioner: Preconditioner | None = None


class Bound(NamedTuple):
    """All that a bound rests on. It holds with the aliased variables fixed at 0."""

    form: ConicForm
    anchor: Array
    z: Array
    preconditioner: Preconditioner


def check(form: ConicForm, witness: Witness) -> Evidence:
    """What a witness proves. Its point is named "x", and its duals "z"."""
    m, n = form.A.shape
    x, anchor, z = map(own_vector, witness[:3], (n, n, m))
    primal = _upper(form, x, z)
    if exact_fit := not primal.upper <= 0 and _is_exact_fit(form, x):
        primal = Rounded(0.0)
    bound = Bound(form, anchor, z, own_preconditioner(witness.preconditioner, (n, n + m)))
    dual = _lower(*bound) if witness.preconditioner else Rounded(-math.inf)
    is_proved = dual.lower > (0 if form.nonnegative else -math.inf)
    if not is_proved:
        dual, z = Rounded(0.0 if form.nonnegative else -math.inf), np.zeros(m)
    point = {"x": x} if primal.upper < math.inf else {}
    duals = {"z": z} if dual.lower > -math.inf else {}
    exact_fit |= form.nonnegative and primal.upper == 0
    witnessed = bound if is_proved else None
    return Evidence(primal, dual, point, duals, exact_fit, _CANCELLATION, point, witness=witnessed)


def proves_infeasible(found: Evidence) -> bool:
    """Of the check of a form with no objective.

    Columns count as dependent only across a clear gap in rank. Where those kept need combining
    too, as raw powers do, the dropped one is merely the weakest, and a point may well use it.
    """
    if not found.bound > 0:
        return False
    _, aliased, combined = found.witness.preconditioner
    return not (aliased.equations.size and combined.equations.size)


def is_ray(form: ConicForm, x: Array, s: Array, given: Preconditioner) -> bool:
    """Whether, near x, a direction is proved to stay feasible while the objective falls.

    Only rows that depend on others exactly may be dropped: the last bits of one can end a ray.
    """
    m, n = form.A.shape
    x, s, own = own_vector(x, n), own_vector(s, m), own_preconditioner(given, (m + n, n + m))
    M, v = form.recession(), np.append(x, s)
    step = radius(M, np.zeros(m + n), v, own)
    used = sp.csr_array(M.T)[(v != 0) | (own.widths != 0)]
    if not (step < math.inf and _annihilates(used, own.aliased.vectors)):
        return False
    slope = _dot(form.c, x).upper + step * length(form.c * own.widths[:n])
    return bool(slope < 0 and form.inside(s, step * own.widths[n:]).all())


def _annihilates(T: Matrix, vectors: Matrix) -> bool:
    """Whether T @ vectors is zero in exact arithmetic."""
    columns = (vectors[:, [k]].toarray().ravel() for k in range(vectors.shape[1]))
    return not any(_exact_row(T, i, n) for n in columns for i in np.flatnonzero(abs(T) @ (n != 0)))


def _exact_row(A: Matrix, i: int | np.integer, x: Array) -> Fraction | int:
    row = slice(A.indptr[i], A.indptr[i + 1])
    terms = zip(A.data[row], x[A.indices[row]], strict=True)
    return sum(Fraction(a) * Fraction(entry) for a, entry in terms if entry)


def _lower(form: ConicForm, anchor: Array, z: Array, preconditioner: Preconditioner) -> Rounded:
    """The least of L(a*) over the box."""
    on_anchor, on_z = np.split(preconditioner.widths, [len(anchor)])
    fixed = preconditioner.aliased.equations
    if anchor[fixed].any() or on_anchor[fixed].any():
        return Rounded(-math.inf)
    # What the shift adds to the equation, wherever the anchor moves within its widths.
    c_error = (1 + gamma(4)) * form.shift * (np.abs(anchor) + on_anchor)
    step = radius(form.stationarity(), form.c, np.append(anchor, z), preconditioner, c_error)
    longest = 1 if c_error.any() else math.inf
    if not (step < longest and form.inside(z, step * on_z, dual=True).all()):
        return Rounded(-math.inf)
    s, error = residual(-form.A, anchor, form.b)
    moved = step * length(on_z * (np.abs(s) + error)) + total(np.abs(z) * error).upper
    charge = Rounded(0.0, (1 + gamma(4)) * (moved + _quadratic_bound(form, step * on_anchor)))
    return added(_value(form, anchor), _dot(-s, z), charge)


def _upper(form: ConicForm, x: Array, z: Array) -> Rounded:
    """The objective at x, if it is feasible, and so at least the model's own value there.

    Curved cones hold exactly, and so does whatever bounds an auxiliary variable. Another linear
    row may be violated by the rounding of its own terms. Twice the violation times its multiplier
    is added, so that one which is worth more than the tolerance leaves the gap open.
    """
    s, error = _slack(form, x)
    sizes, is_equality = abs(form.A), form.rows_of("zero")
    radii, is_solved = _solved_auxiliaries(form, x, np.abs(s) + error)
    error = error + (1 + gamma(len(x))) * (sizes @ radii)
    excess = np.where(is_equality, np.abs(s), -s) + error
    violation = np.where(is_solved, 0.0, np.maximum(excess, 0.0))
    may_violate = is_equality | (form.rows_of("nonnegative") & (sizes @ form.auxiliary == 0))
    is_rounding = violation <= ROUNDING * (np.abs(form.b) + sizes @ np.abs(x))
    if not np.where(may_violate, is_rounding, form.inside(s, error)).all():
        return Rounded(math.inf)
    slope = total(radii * (np.abs(form.c) + abs(form.P) @ np.abs(x)), len(x) + 2).upper
    price = 2 * total(np.abs(z * violation)[may_violate], 2).upper
    shifted = total(form.shift * (np.abs(x) + radii) ** 2, 4).upper / 2
    curvature = _quadratic_bound(form, radii)
    return added(_value(form, x), Rounded(0.0, slope + curvature + price + shifted))


def _slack(form: ConicForm, x: Array) -> tuple[Array, Array]:
    """b - Ax and its errors. On a face of a cone, only exact arithmetic shows that it is zero."""
    A, (s, error) = form.A, residual(-form.A, x, form.b)
    for i in np.flatnonzero((s == 0) & (error > 0) & ~form.rows_of("zero")):
        error[i] *= _exact_row(A, i, x) != form.b[i]
    return s, error


def defining_rows(form: ConicForm, x: Array) -> list[tuple[Array, Array]]:
    """Equalities, and the auxiliary that each is solved for, in batches in the order of solving.

    A variable that just one equality reads can be solved for last. The rest are ordered likewise.
    """
    sizes, is_equality = abs(form.A), form.rows_of("zero")
    is_read, entries = sizes.T @ ~is_equality > 0, sizes.tocoo()
    usable = is_equality[entries.row] & form.auxiliary[entries.col] & (entries.data > 0)
    rows, columns, values = entries.row[usable], entries.col[usable], entries.data[usable]
    # Any choice is valid. One that no cone reads is safest, and next to it a large one.
    left = np.lexsort((-values * np.abs(x[columns]), is_read[columns]))
    batches = []
    while (alone := left[np.bincount(columns[left])[columns[left]] == 1]).size:
        solved, first = np.unique(rows[alone], return_index=True)
        batches.append((solved, columns[alone[first]]))
        left = left[~np.isin(rows[left], solved)]
    return batches[::-1]


def _solved_auxiliaries(form: ConicForm, x: Array, violation: Array) -> tuple[Array, Array]:
    """How far the auxiliaries move for the equalities that define them to hold, and those rows."""
    radii, is_solved = np.zeros(len(x)), np.zeros(len(violation), bool)
    for rows, columns in defining_rows(form, x):
        sizes, is_solved[rows] = abs(form.A[rows]), True
        pivots = sizes[np.arange(len(rows)), columns]
        radii[columns] = (1 + gamma(len(x) + 4)) * (violation[rows] + sizes @ radii) / pivots
    return radii, is_solved


def _is_exact_fit(form: ConicForm, x: Array) -> bool:
    """Whether every term is zero, with each row met to the rounding of its targets.

    A row may be off by the rounding of its own terms, but large entries of x do not widen that
    beyond the rounding of as many terms of the size of the targets that are not met.
    """
    if not form.nonnegative or form.d or x[(form.c != 0) | (form.P.diagonal() != 0)].any():
        return False
    s, error = residual(-form.A, x, form.b)
    violation = np.abs(s) + error
    is_near = violation <= ROUNDING * (np.abs(form.b) + abs(form.A) @ np.abs(x))
    targets = np.abs(form.b[is_near & (violation > 0)]).max(initial=0.0)
    is_far = ~is_near | (violation > gamma(np.diff(form.A.indptr) + 4) * targets)
    return bool(form.inside(s * is_far, error * is_far).all())


def _value(form: ConicForm, x: Array) -> Rounded:
    image, error = accurate_product(form.P, x)
    spread = Rounded(form.d, total(np.abs(x) * error).upper / 2)
    return added(total(x * image / 2), _dot(form.c, x), spread)


def _quadratic_bound(form: ConicForm, radii: Array) -> float:
    """At least x'Px / 2, with the shift, for every x within these radii of zero."""
    return total(radii * (abs(form.P) @ radii + form.shift * radii), len(radii) + 6).upper / 2


def _dot(a: Array, b: Array) -> Rounded:
    value, error = accurate_product(sp.csr_array(a[None]), b)
    return Rounded(float(value[0]), float(error[0]))
