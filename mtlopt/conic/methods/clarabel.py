"""Clarabel (Goulart and Chen, 2024) on a conic form, in units that make its data about 1.

    x = origin + U x',   s' = T s,   objective = k objective',   so   z = k T'z'

Its tolerances are partly absolute, so the units matter: first those that the data suggest, then
those of its last iterate, then those of the neighbourhood of that iterate, in which large offsets
have cancelled. Its status only says what an iterate is offered as.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.clock import OutOfTimeError, until
from mtlopt.conic.feasibility import dependence
from mtlopt.conic.feasibility.dikin import is_large
from mtlopt.conic.feasibility.scaling import SizedForm, Sizes, sized_form
from mtlopt.conic.repair import Iterate
from mtlopt.core.method import Progress
from mtlopt.waiting import LONG_ENTRIES, awaited

# The units, the accuracy as a share of tol, and the longest step toward the boundary. A tight
# iterate can be too near the boundary to repair, so looser ones follow.
_ATTEMPTS = (
    ("data", 1e-2, 0.99),
    ("iterate", 1e-2, 0.99),
    ("near", 1e-2, 0.99),
    ("iterate", 1e-4, 0.9),
    ("given", 1e-3, 0.99),
    ("outer", 1e-2, 0.99),
    ("iterate", 3e-1, 0.8),
    ("data", 1e-5, 0.8),
    ("near", 1e-3, 0.8),
    ("iterate", 1e-6, 0.7),
)
_CLAIMS = {"Solved": "optimum", "PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}
# A solve that ends early is still worth its units, if its residuals have fallen this far.
_CLOSE = 1e-4
# The seconds that the last iterate's repair has, past the deadline.
_GRACE = 0.25
# The repair takes about as long as so many of Clarabel's steps.
_STEPS_IN_A_REPAIR = 5


def interior_points(form: SizedForm, progress: Progress) -> Iterator[Iterate]:
    """Once the first attempt has not sufficed, nearly dependent columns are made orthogonal."""
    attempts, changed = _attempts(form, progress), None
    yield next(attempts)
    with suppress(OutOfTimeError), until(progress.deadline):
        changed = _orthogonalised(form)
    if changed:
        R, other = changed
        for iterate in _attempts(other, progress):
            yield iterate._replace(x=R @ iterate.x)
    if progress.seconds_left > 0:
        yield from attempts


def _orthogonalised(form: SizedForm) -> tuple[Matrix, SizedForm] | None:
    """R, and the form in the variables x' with x = Rx'. None if the columns are well apart."""
    curvature = form.P.diagonal() * (form.sizes.objective or 1.0)
    weights = np.append(1 / np.sqrt(np.where(curvature, curvature, np.inf)), 1 / form.sizes.rows)
    is_near = np.abs(form.b) * EPSILON < abs(form.A) @ form.sizes.variables
    terms = sp.vstack([form.P, form.A, form.c[None]], format="csr")
    is_used = np.concatenate([np.ones(len(form.c), bool), is_near, [True]])
    aliased, combined = dependence.combinations(terms[is_used], np.append(weights, 0.0)[is_used])
    if not combined.equations.size:
        return None
    n, preconditioned = (
        len(form.c),
        partial(dependence.preconditioned, aliased=aliased, combined=combined),
    )
    R, terms = preconditioned(sp.eye_array(n, format="csr")), preconditioned(terms)
    P, c = preconditioned(sp.csr_array(terms[:n].T)), terms[[-1]].toarray()
    other = sized_form((P + P.T) / 2, c.ravel(), form.d, terms[n:-1], form.b, form.cones)
    return R, other


def _attempts(form: SizedForm, progress: Progress) -> Iterator[Iterate]:
    given = Sizes(np.ones_like(form.c), np.ones_like(form.b), 1.0)
    units = {"data": form.sizes, "given": given, "iterate": given, "near": form.sizes}
    if not np.array_equal(form.outer_sizes.rows, form.sizes.rows):
        units["outer"] = form.outer_sizes
    last = np.zeros_like(form.c)
    for name, share, step in (attempt for attempt in _ATTEMPTS if attempt[0] in units):
        accuracy = max(min(progress.tol, 1e-4) * share, 1e-15)
        origin = last * (name == "near")
        # A chordal decomposition is quicker, but its completed duals may be past the boundary.
        chordal = (name, share, step) == _ATTEMPTS[0] and any(map(is_large, form.cones))
        iterate = _solved(form, origin, units[name], accuracy, step, progress.seconds_left, chordal)
        if iterate.claim == "optimum" and chordal:
            iterate = iterate._replace(z=_lifted(form, iterate.z, accuracy / 10))
        if iterate.claim == "optimum" and iterate.x.any():
            last, found = iterate.x.copy(), _units_of(form, iterate)
            # The share of the rows' sizes that changes the objective by its own size.
            sensitivity = float(np.abs(iterate.z) @ found.rows)
            zoom = found.objective / sensitivity if sensitivity > found.objective > 0 else 1.0
            near = Sizes(zoom * found.variables, zoom * found.rows, found.objective)
            units |= {"iterate": found, "near": near}
        yield iterate._replace(deadline=progress.deadline + _GRACE)
        if progress.seconds_left <= 0:
            return


def _lifted(form: SizedForm, z: Array, margin: float) -> Array:
    """With the diagonal of each large cone raised, if it is indefinite or all but singular."""
    z = z.copy()
    for cone in filter(is_large, form.cones):
        least = cone.scaled(z[cone.rows])[1][:, None]
        diagonal = cone.rows[:, np.equal(*np.tril_indices(cone.order))]
        z[diagonal] *= 1 + (least < margin / 100) * (margin + 2 * np.abs(least))
    return z


def _units_of(form: SizedForm, iterate: Iterate) -> Sizes:
    x, natural = iterate.x, form.sizes
    # An entry that happens to be zero keeps a share of its natural size.
    variables = np.abs(x) + 1e-3 * natural.variables * np.mean(np.abs(x) / natural.variables)
    rows = np.abs(form.b) + abs(form.A) @ variables
    rows = np.where(rows > 0, rows, natural.rows)
    for cone in form.cones:  # the nearest sizes that keep each cone
        scalings = cone.scalings()
        logs = scalings @ (np.linalg.pinv(scalings) @ np.log(rows[cone.rows])[:, :, None])
        rows[cone.rows] = np.exp(logs[:, :, 0])
    value = abs(x @ (form.P @ x) / 2 + form.c @ x + form.d)
    return Sizes(variables, rows, max(value, 1e-10 * natural.objective))


def _solved(
    form: SizedForm,
    origin: Array,
    units: Sizes,
    accuracy: float,
    step: float,
    seconds: float,
    chordal: bool,
) -> Iterate:
    import clarabel

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy
    settings.max_step_fraction, settings.time_limit = step, max(seconds, 1e-3)
    settings.presolve_enable = False  # it would return duals of zero, which are not interior
    settings.chordal_decomposition_enable = chordal
    cones, into, back = _layout(form)
    U, k = sp.diags_array(units.variables), units.objective or 1.0
    shear, identity = _shear(form, units.rows), sp.eye_array(len(form.b))
    T = into @ (identity - shear) @ sp.diags_array(1 / units.rows)
    P, A = sp.csc_array(sp.triu(U @ form.P @ U / k)), sp.csc_array(T @ form.A @ U)
    c, b = U @ (form.c + form.P @ origin) / k, T @ (form.b - form.A @ origin)
    make = partial(clarabel.DefaultSolver, P, c, A, b, cones, settings)
    found = _in_time(make, seconds) if A.nnz + P.nnz > LONG_ENTRIES else make().solve()
    if found is None:
        return Iterate(origin, 0 * form.b, 0 * form.b, "late")
    x, s, z = (np.array(part, dtype=float) for part in (found.x, found.s, found.z))
    early = "optimum" if found.r_prim <= _CLOSE and found.r_dual <= _CLOSE else "stalled"
    claim = _CLAIMS.get(str(found.status).removeprefix("Almost"), early)
    return Iterate(
        origin + U @ x, units.rows * ((identity + shear) @ (back @ s)), k * (T.T @ z), claim
    )


def _in_time(make: Callable[[], Any], seconds: float) -> Any:
    """A large solve, which leaves time for the repair; None if one of its steps is late."""
    end = time.perf_counter() + seconds
    looks: list[float] = []

    def is_over(info: object) -> bool:
        looks.append(time.perf_counter())
        step = looks[-1] - looks[-2:][0]
        return looks[-1] + step + min(_STEPS_IN_A_REPAIR * step, seconds / 2) > end

    def solve() -> Any:
        solver = make()
        if hasattr(solver, "set_termination_callback"):  # from Clarabel 0.11
            solver.set_termination_callback(is_over)
        return solver.solve()

    try:
        with until(end + 2 * _GRACE):
            return awaited(solve, True)
    except OutOfTimeError:
        return None
    finally:
        end = -math.inf  # so that it stops once nobody waits


def _shear(form: SizedForm, sizes: Array) -> Matrix:
    """In an exponential cone, giving z units of its own shifts x by a multiple of y."""
    rows = [cone.rows for cone in form.cones if cone.kind == "exponential"]
    x, y, z = np.vstack([np.zeros((0, 3), int), *rows]).T
    return sp.csr_array((np.log(sizes[z] / sizes[y]), (x, y)), (len(sizes), len(sizes)))


def _layout(form: SizedForm) -> tuple[list[Any], Matrix, Matrix]:
    """Clarabel's cones, the map of our rows into them, and its inverse."""
    import clarabel

    cones: list[Any] = []
    pairs = [np.zeros((0, 2), int)]
    cone: Any
    for cone in form.cones:
        count, size = cone.rows.shape
        if cone.kind in ("zero", "nonnegative"):
            cones.append(
                (clarabel.ZeroConeT if cone.kind == "zero" else clarabel.NonnegativeConeT)(count)
            )
        elif cone.kind == "exponential":
            cones += [clarabel.ExponentialConeT()] * count
        elif cone.kind == "semidefinite":
            cones += [clarabel.PSDTriangleConeT(cone.order)] * count
        elif np.isin(cone.weights, (0.5, 1.0)).all():
            cones += [clarabel.SecondOrderConeT(size)] * count
            pairs += [cone.rows[:, :2]] * (cone.weights.shape[1] == 2)
        elif size == 3:
            cones += [clarabel.PowerConeT(weights[0]) for weights in cone.weights]
        else:
            cones += [clarabel.GenPowerConeT(list(weights), 1) for weights in cone.weights]
    # pq >= |w|^2 is (p + q) / 2 >= |((p - q) / 2, w)|.
    order = np.concatenate([np.zeros(0, int), *(cone.rows.ravel() for cone in form.cones)])
    turn, halves = sums_and_differences(len(form.b), *np.vstack(pairs).T), np.ones(len(form.b))
    halves[np.vstack(pairs)] = 0.5
    return cones, sp.csr_array(sp.diags_array(halves) @ turn)[order], turn[:, order]


def sums_and_differences(size: int, first: Array, second: Array) -> Matrix:
    """The symmetric map that takes each pair of entries (p, q) to (p + q, p - q)."""
    signs = np.ones(size)
    signs[second] = -1.0
    cross = sp.csr_array((np.ones(len(first)), (first, second)), (size, size))
    return sp.csr_array(sp.diags_array(signs) + cross + cross.T)
