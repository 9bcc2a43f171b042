"""An interior-point iterate made primal and dual feasible. No bound rests on this file.

Each is a linear system Mv = t in which some entries of v are free and the others lie in a
cone: Ax + s = b, and Pa + A'z = -c. An iterate is strictly inside the cone and misses the system
slightly. So it takes the least change in the barrier's own metric, with R from `dikin`:

    v += Rw,    w the shortest solution of MRw = t - Mv

and repeats that on the same factorisation until only rounding is left. Where the constraints leave
no interior (x >= 0 with x <= 0, or a term of weight zero), that change runs into the boundary. The
entries that it drives there are then set to zero, and the rest try again.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.conic.check import ROUNDING, Witness
from mtlopt.conic.feasibility import dependence
from mtlopt.conic.feasibility.dikin import Congruence, margins, moves, on_face, signed_entries
from mtlopt.conic.feasibility.least_change import (
    Solver,
    by_schur_complement,
    by_sparse_factors,
)
from mtlopt.conic.feasibility.scaling import SizedForm
from mtlopt.conic.proof.linear_systems import Combinations, Preconditioner, residual
from mtlopt.linalg.rounding import accurate_product

_MOST_REFINEMENTS = 12
_MOST_FACES = 4
# An entry that a correction cancels to this share of itself was meant to vanish.
_VANISHED = 1e-7
# An objective or a slack this far below its natural size may be zero at the optimum.
_NEGLIGIBLE = 1e-6


class Iterate(NamedTuple):
    """What a conic solver ends with.

    Attributes:
        claim: "optimum"; "stalled" or "late" on the way; "infeasible" if z is to show that;
            "unbounded" if x is a direction.
        deadline: When its repair gives up the search for dependent columns.
    """

    x: Array
    s: Array
    z: Array
    claim: str = "optimum"
    deadline: float = math.inf


def repair(form: SizedForm, iterate: Iterate) -> Witness:
    x, s, z = iterate[:3]
    if not all(np.isfinite(part).all() for part in (x, s, z)):
        return Witness(x, x, z)
    return Witness(feasible_point(form, x, s), *feasible_duals(form, x, z))


def with_auxiliaries_refitted(form: SizedForm, witness: Witness, s: Array) -> Witness:
    """Where large terms cancel, the other variables may round by more than auxiliaries allow."""
    sizes = abs(form.A)
    rounding, entries = ROUNDING * (sizes @ np.abs(witness.x)), sizes.tocoo()
    rise = np.zeros(len(form.c))
    np.maximum.at(rise, entries.col, rounding[entries.row] / entries.data)
    s = s + form.rows_of("nonnegative") * (sizes @ (rise * form.auxiliary))
    return Witness(feasible_point(form, witness.x, s, ~form.auxiliary), *witness[1:3])


def with_combinations(form: SizedForm, witness: Witness) -> Witness:
    """The duals again, for equations that are dependent or nearly so."""
    M, n = form.stationarity(), len(form.c)
    v = np.append(witness.anchor, witness.z)
    aliased, combined = _combinations(M, form.c, v, _margins(form, v, dual=True))
    # The anchor slides along each null vector, until the variable that is fixed is at zero.
    fixed, null = aliased
    v[:n] -= null @ (v[fixed] / null[fixed].diagonal())
    v[fixed] = 0.0
    terms = sp.vstack([M.T, form.c[None]], format="csr")
    terms = dependence.preconditioned(terms, aliased, combined)
    M, c = sp.csr_array(terms[:-1].T), terms[[-1]].toarray().ravel()
    freedom = _dual_freedom(form, v[:n], v[n:]) * ((v != 0) | (dependence.scales(M, c, v) > 0))
    freedom[fixed] = 0.0
    v = _inside(form, M, -c, v, freedom, dual=True)
    widths = dependence.widths_for(M, c, v, _margins(form, v, dual=True), any(form.shift))
    widths[fixed] = 0.0
    return Witness(witness.x, v[:n], v[n:], Preconditioner(widths, aliased, combined))


def ray(form: SizedForm, x: Array, s: Array) -> tuple[Array, Array, Preconditioner]:
    """A direction that stays feasible and does not curve, its slack, and their preconditioner."""
    M, n = form.recession(), len(x)
    zero, s = np.zeros(M.shape[0]), np.where(form.rows_of("zero"), 0.0, s)
    freedom = np.append(_typical(x, form.sizes.variables), 0 * s)
    v = _inside(form, M, zero, np.append(x, s), freedom, dual=False)
    aliased, combined = _combinations(M, zero, v, free := _margins(form, v, dual=False))
    widths = dependence.widths_for(M, zero, v, free)
    return v[:n], v[n:], Preconditioner(widths, dependence.in_whole_numbers(aliased), combined)


def _margins(form: SizedForm, v: Array, dual: bool) -> Array:
    n = len(form.c)
    return np.append(np.full(n, np.inf), margins(form, v[n:], dual))


def _combinations(M: Matrix, c: Array, v: Array, free: Array) -> tuple[Combinations, Combinations]:
    widths = dependence.widths_for(M, c, v, free)
    is_used = (v != 0) | (widths != 0)
    terms = sp.vstack([M.T.tocsr()[is_used], c[None]], format="csr")
    return dependence.combinations(terms, np.append(widths[is_used], 0.0))


def feasible_point(form: SizedForm, x: Array, s: Array, held: Array | bool = False) -> Array:
    """Entries of x that are `held` do not move."""
    freedom = np.where(held, 0.0, _typical(x, form.sizes.variables))
    s = np.where(form.rows_of("zero"), 0.0, s)
    M = sp.hstack([form.A, sp.eye_array(len(s))], format="csr")
    start, freedoms = np.append(x, s), np.append(freedom, 0 * s)
    x = _inside(form, M, form.b, start, freedoms, dual=False, has_slacks=True)[: len(x)]
    equalities = np.flatnonzero(form.rows_of("zero"))
    # An entry that a cone reads stays put, since rounding in an equality may exceed its margin.
    is_read = abs(form.A).T @ (1.0 - form.rows_of("zero")) > 0
    return _polished(form.A[equalities], form.b[equalities], x, (freedom > 0) & ~is_read)


def feasible_duals(form: SizedForm, x: Array, z: Array) -> tuple[Array, Array, Preconditioner]:
    """The anchor, z and their preconditioner."""
    M, n = form.stationarity(), len(x)
    # A dual that is lost in the rounding of each of its equations, as a far bound's is, drops out.
    is_lost = np.abs(z) < EPSILON * dependence.scales(M, form.c, np.append(x, z))[n:]
    z = np.where(is_lost & form.rows_of("nonnegative"), 0.0, z)
    v = _inside(form, M, -form.c, np.append(x, z), _dual_freedom(form, x, z), dual=True)
    v = _polished(M, -form.c, v, np.arange(len(v)) < n)
    free = _margins(form, v, dual=True)
    return v[:n], v[n:], dependence.diagonal_preconditioner(M, form.c, v, free, any(form.shift))


def _dual_freedom(form: SizedForm, x: Array, z: Array) -> Array:
    """How freely the anchor and the duals of the equalities move."""
    natural = (form.sizes.objective or 1.0) / form.sizes.rows
    curvature = form.P.diagonal()
    # Moving the anchor by this much changes a'Pa by about the objective's size.
    energy = abs(x @ (form.P @ x)) + abs(form.c @ x) + abs(form.b @ z)
    move = np.sqrt(energy / np.where(curvature > 0, curvature, np.inf))
    return np.append(move, form.rows_of("zero") * _typical(z, natural))


def exact_fit(form: SizedForm, iterate: Iterate) -> Witness | None:
    """A point at which every term of the objective is zero, if the iterate is near to one."""
    x, s, z = iterate[:3]
    costly = (form.c != 0) | (form.P.diagonal() != 0)
    value = x @ (form.P @ x) / 2 + np.abs(form.c) @ np.abs(x)
    if form.d or not value <= _NEGLIGIBLE * form.sizes.objective * costly.sum():
        return None
    s = np.where(np.abs(s) <= _NEGLIGIBLE * form.sizes.rows, 0.0, s)
    x = feasible_point(form, np.where(costly, 0.0, x), s, held=costly)
    if form.nonnegative:
        return Witness(x, np.zeros_like(x), np.zeros_like(z))
    return Witness(x, *feasible_duals(form, x, z))  # anchored there, the bound can be exactly zero


def _typical(v: Array, natural: Array) -> Array:
    """A size for each entry, which does not vanish where the entry happens to."""
    return np.abs(v) + natural * (np.mean(np.abs(v) / natural) if v.any() else 1.0)


def _polished(M: Matrix, target: Array, v: Array, is_free: Array) -> Array:
    """A free entry that only one row reads, such as a fit's residual, takes up that row's residual.

    What is left is that entry's rounding, and not that of the large terms that cancel beside it.
    """
    entries = M.tocoo()
    is_alone = is_free & (np.bincount(entries.col, minlength=len(v)) == 1)
    usable = np.flatnonzero(is_alone[entries.col])
    usable = usable[np.argsort(np.abs(entries.data * v[entries.col])[usable])]
    rows, first = np.unique(entries.row[usable], return_index=True)
    r, polished = residual(-M, v, target)[0], v.copy()
    polished[entries.col[usable[first]]] += r[rows] / entries.data[usable[first]]
    return polished


def _inside(
    form: SizedForm,
    M: Matrix,
    target: Array,
    start: Array,
    freedom: Array,
    dual: bool,
    has_slacks: bool = False,
) -> Array:
    """Solve Mv = target near `start`, whose last entries are the cones' and stay in them.

    With `has_slacks`, each of those is in its own row alone, with the factor 1.
    """
    n, free = len(form.c), sp.diags_array(freedom, format="csc")[:, np.flatnonzero(freedom)]
    start = start.copy()
    for _ in range(_MOST_FACES):
        within, large = moves(form, start[n:], dual)
        large = [cone._replace(entries=n + cone.entries) for cone in large]
        R = sp.hstack([free, sp.vstack([sp.csr_array((n, within.shape[1])), within])], format="csr")
        v = _corrected(M, target, start, R, large, form if large and has_slacks else None)
        signs = signed_entries(form, dual)
        collapsed = signs * v[n:] < signs * start[n:] / 2
        if not collapsed.any() or form.inside(v[n:], np.zeros(len(signs)), dual).all():
            break
        start[n:][collapsed] = 0.0
        start[n:] = on_face(form, start[n:], dual)
    return v


def _corrected(
    M: Matrix,
    target: Array,
    start: Array,
    R: Matrix,
    large: list[Congruence],
    slack: SizedForm | None,
) -> Array:
    """`slack` is the form, if its cones' entries may take up what is left of their own rows."""
    system = sp.hstack([-M, target[:, None]], format="csr")
    sizes = abs(system)

    def residual_of(v: Array) -> tuple[Array, float]:
        r = accurate_product(system, np.append(v, 1.0))[0]
        size = sizes @ np.append(np.abs(v), 1.0)
        return r, np.max(np.abs(r) / np.where(size > 0, size, 1.0), initial=0.0)

    # Where a row's terms must all be zero, nothing short of that is rounding beside them.
    lengths = abs(R).sum(axis=1)
    for cone in large:
        lengths[cone.entries] = cone.lengths()
    noise = _VANISHED * np.abs(start) + 1e-4 * EPSILON * lengths

    def candidates(v: Array, r: Array) -> Iterator[Array]:
        yield np.where(np.abs(v) <= noise, 0.0, v)
        if slack is not None:
            s = np.where(slack.rows_of("zero"), 0.0, v[-len(r) :] + r)
            if (slack.inside(s, 4 * ROUNDING * np.abs(s)) | slack.rows_of("zero")).all():
                yield np.append(v[: -len(r)], s)

    best, (_, least) = start, residual_of(start)
    for solver in _solvers(M, R, large):
        if least <= ROUNDING / 2:
            break
        try:
            move = solver()
        except (RuntimeError, np.linalg.LinAlgError):  # a pivot was exactly zero
            continue
        v, (r, _) = start, residual_of(start)
        for _ in range(_MOST_REFINEMENTS):
            v = v + move(r)
            r, relative = residual_of(v)
            others = ((other, residual_of(other)[1]) for other in candidates(v, r))
            for candidate, its_own in ((v, relative), *others):
                if its_own < least:
                    best, least = candidate, its_own
            if least <= ROUNDING / 2 or not relative <= 1 + ROUNDING:
                break
    return best


def _solvers(M: Matrix, R: Matrix, large: list[Congruence]) -> Iterator[Callable[[], Solver]]:
    """From the quickest to the most accurate."""
    if large:
        yield partial(by_schur_complement, M, R, large)

    @cache
    def whole() -> Matrix:
        return sp.hstack([R, *(cone.columns(R.shape[0]) for cone in large)], format="csr")

    yield lambda: by_sparse_factors(M, whole(), pivoting=False)
    yield lambda: by_sparse_factors(M, whole(), pivoting=True)
