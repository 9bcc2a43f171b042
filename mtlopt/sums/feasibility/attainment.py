"""Looking for a ray along which a sum has no minimum, and refusing the sum if the check accepts it.

It has none if some free direction costs nothing in any summand, and yet lowers a linear term, or
moves an entry of a loss such as the logistic, which falls forever.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, preview
from mtlopt.clock import check_time
from mtlopt.errors import UnboundedError
from mtlopt.linalg.affine import Point
from mtlopt.linalg.least_squares import NormalEquations, densified_if_full
from mtlopt.sums.feasibility.constraints import Feasibility
from mtlopt.sums.feasibility.singularity import require_nonsingular
from mtlopt.sums.feasibility.task_equations import TaskEquations, fits_in_memory
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.rays import asymptotic, cone_of, is_descent, never_rising, recession_signs
from mtlopt.sums.proof.witness import Witness
from mtlopt.sums.repair import Repair

# From so many entries in the free directions, the search may take a second or more.
_LARGE = 3_000_000
_INDEPENDENT = 1e-9


def require_minimum(repair: Repair, tasks: Sequence[object], must_be_quick: bool = False) -> bool:
    """False if that is left undone, since it `must_be_quick` and the free directions are many."""
    form = repair.form
    if repair.has_feasible_point:
        require_nonsingular(form)
    falling = [s for s in form.summands if not s.function.attained or s.function.is_linear]
    # What falls within a maximum or a bound need not take the objective with it.
    falling = [summand for summand in falling if summand.branch is None]
    if not falling or not repair.has_feasible_point:
        return True
    for summand in falling:
        _require_held_intercepts(repair, summand, tasks)
    if not (free := repair.plan()[1].free).shapes or not free.basis:
        return True
    if must_be_quick and free.size >= _LARGE:
        return False
    cones = {s: cone_of(s) for s in form.summands if s.name in free.shapes}
    for directions in _suspects(free, cones):
        _require_no_ray(repair, directions, cones, falling)
    return True


def _require_no_ray(
    repair: Repair, free: FreeDirections, cones: dict[Summand, Summand], falling: list[Summand]
) -> None:
    form = repair.form
    moves = {cone: cone.argument.matrix(free.basis, free.count) for cone in cones.values()}
    for summand in (s for s in falling if s in cones and not s.function.is_linear):
        M, signs = moves[cones[summand]], recession_signs(cones[summand]).ravel()
        if not _is_held(M, signs) and (ray := _ray(form, free, moves, signs @ M)):
            cause = f"{summand.function.separation[1]} along a direction that no penalty reaches"
            _refuse(repair, summand, ray, f"{cause}. Add a small ridge")
    linear = {s: moves.pop(cones[s]) for s in falling if s in cones and s.function.is_linear}
    descent = -np.sum([s.weight * row.toarray().ravel() for s, row in linear.items()], axis=0)
    if linear and (ray := _ray(form, free, moves, descent)):
        require_bounded(repair, ray, is_suspect=True)


def require_bounded(repair: Repair, direction: Point, is_suspect: bool = False) -> None:
    """Refuse a sum that falls without end along about this line, as under too weak a norm."""
    form = repair.form
    costs = (summand for summand in form.summands if summand.branch not in form.bounds)
    falling = ", ".join(dict.fromkeys(s.term for s in costs if not s.function.nonnegative))
    cause = f"along some direction {falling} falls faster than the other terms rise"
    if _descends(asymptotic(form), form, direction):
        raise UnboundedError(
            f"the objective is unbounded, and has no minimum: {cause}. Add a ridge or a constraint"
        )
    if is_suspect:
        repair.suspicion = f"it seems that {cause}, but no ray proves it"


def _refuse(repair: Repair, falling: Summand, direction: Point, cause: str) -> None:
    if _descends(never_rising(repair.form, falling), repair.form, direction):
        raise UnboundedError(f"{falling.term} has no minimum: {cause}")
    repair.suspicion = f"no ray proves it, but {falling.term} seems to have no minimum: {cause}"


def _descends(directions: Form, form: Form, direction: Point) -> bool:
    vars(directions)["sizes"] = form.sizes
    feasibility = Feasibility(directions)
    if (ray := feasibility.nearest(direction, 100)) is None:
        return False
    return is_descent(directions, Witness(ray, anchors=feasibility.anchors(ray)))


def _require_held_intercepts(repair: Repair, summand: Summand, tasks: Sequence[object]) -> None:
    """The commonest cause, which can be named by its tasks."""
    free = {centring.intercept for centring in repair.form.centrings}
    for outer, inner in summand.argument.routes:
        if inner.lone in free and inner.shape == (len(tasks),) and summand.function.separation[0]:
            cone = summand.function.recession(summand.argument.shape)
            held_above, held_below = (outer.adjoint(1.0 - way) > 0 for way in cone)
            if unheld := [tasks[t] for t in np.flatnonzero(held_above != held_below).tolist()]:
                ray = repair.form.zeros()
                ray[str(inner.lone)] = 1.0 * held_below - held_above
                cause = (
                    f"task {preview(unheld)} has {summand.function.separation[0]}, so its free "
                    "intercept grows forever. Use a penalised column of ones in place of the "
                    "intercept"
                )
                _refuse(repair, summand, ray, cause)


def _is_held(M: Matrix, signs: Array) -> bool:
    M = densified_if_full(M)
    return _doubtful_row(lambda y, D: M @ NormalEquations(M, D).solve(M.T @ y), signs, 1.0) is None


def _suspects(free: FreeDirections, cones: dict[Summand, Summand]) -> Iterator[FreeDirections]:
    """Where to look for a ray: nowhere if a test task by task clears all; else one task first."""
    is_entrywise = not any(
        s.function.is_linear or s.function.recession_inequalities(s.argument.shape) for s in cones
    )
    if (M := free.by_task) and fits_in_memory(M) and is_entrywise:
        ways = {s.name: cone.function.recession(cone.argument.shape) for s, cone in cones.items()}
        rises, falls = (free.joined({name: way[k] for name, way in ways.items()}) for k in (0, 1))
        counts = M.is_movable & ~(rises & falls)

        def doubtful(rows: Array) -> int | None:
            signs = (1.0 * rises - falls) * rows
            return _doubtful_row(
                lambda y, D: M.times(TaskEquations(M, D).solve(M.adjoint(y))), signs, 1.0 * rows
            )

        # Constraints such as a simplex leave no direction at all, whatever the data.
        if (others := counts & ~M.in_panel).any():
            alone = TaskEquations(M, 1.0 * others)
            if (
                alone.lengths.all()
                and alone.least_eigenvalue > _INDEPENDENT
                and doubtful(others) is None
            ):
                return
        if (row := doubtful(counts)) is None:
            return
        yield free.only(np.isin(np.arange(free.count), M.slots[M.row_task[row]]))
    yield free


def _doubtful_row(
    fitted: Callable[[Array, Array], Array], signs: Array, counts: Array | float
) -> int | None:
    """Look for y with M'y = 0, of these strict signs. Then there is no ray (Stiemke's lemma).

    If none is found, it returns the row whose entry has had to shrink most. `fitted(y, D)` is
    M (M'D M)^-1 M'y. Rows that do not count have y = 0.
    """
    y, D = signs.copy(), np.ones(len(signs))
    for _ in range(20):
        check_time()
        change = fitted(y, D * counts) * counts
        shares = signs * change  # of each one-sided entry's size
        if shares.max() < 0.5:
            return None
        length = 1 / max(1.0, -shares.min())
        y = np.where(signs, signs * D * np.exp(-length * shares), y - length * D * change)
        if (D := D * np.exp(-length * shares)).min() < 1e-9:
            break
    return int(D.argmin())


def _ray(form: Form, free: FreeDirections, moves: dict[Summand, Matrix], gain: Array) -> Point:
    """By a linear program, a direction within these cones that has a positive gain; or nothing."""
    from scipy.optimize import LinearConstraint, milp

    M = sp.vstack([sp.csr_array((0, free.count)), *moves.values()], format="csr")
    ways = [cone.function.recession(cone.argument.shape) for cone in moves]
    rises, falls = (np.concatenate([[], *(way[k] for way in ways)], axis=None) > 0 for k in (0, 1))
    held = M[~(rises & falls)]
    lengths = np.sqrt((held * held).sum(axis=0))
    if not (along := gain * (lengths == 0)).any():
        units = 1 / np.where(lengths > 0, lengths, 1.0)
        if not (largest := np.abs(gain * units).max()):
            return {}
        limits = np.where(falls, -np.inf, 0.0), np.where(rises, np.inf, 0.0)
        # The directions make a cone, so any gain at all can be scaled up to this cap.
        capped = LinearConstraint(gain * units / largest, -np.inf, 1.0)
        constraints = [LinearConstraint(M * units, *limits), capped]
        result = milp(-capped.A[0], constraints=constraints, bounds=(-np.inf, np.inf))
        if not (result.success and result.fun < -0.5):
            return {}
        along = units * result.x
    ray = {name: (N @ along).reshape(form.shapes[name]) for name, N in free.basis.items()}
    return form.zeros() | ray
