"""Any convex CVXPY model, through its conic form."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.clock import OutOfTimeError, dropped_when_due, until
from mtlopt.conic.check import Bound, Witness, check, is_ray, proves_infeasible
from mtlopt.conic.feasibility.relaxations import only_rows, relaxed, without_objective
from mtlopt.conic.feasibility.scaling import SizedForm
from mtlopt.conic.methods import AUTO, REFERENCE, Proposal
from mtlopt.conic.methods.clarabel import interior_points
from mtlopt.conic.model import Predictor
from mtlopt.conic.repair import (
    Iterate,
    exact_fit,
    feasible_duals,
    ray,
    repair,
    with_auxiliaries_refitted,
    with_combinations,
)
from mtlopt.core.driver import drive
from mtlopt.core.evidence import Coordinate, Evidence, combined
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, Progress, by_name
from mtlopt.core.program import Program, Session
from mtlopt.errors import InfeasibleError, UnboundedError
from mtlopt.language.loss import Loss
from mtlopt.models.base import Model

if TYPE_CHECKING:
    import cvxpy as cp

# Entries of a ray below one of these shares of the largest may be no part of its cause.
_NOTICEABLE, _SLIGHT = 1e-4, 1e-9
# Rounding below this share of the objective is not worth a second repair.
_SLIGHT_ROUNDING = 1e-10


def prove(model: "cp.Problem", tol: float, seconds: float = math.inf) -> Evidence:
    """Solve a CVXPY model, and return the best that was proved of it. The model is not touched.

    This is `from_cvxpy(model).solve(tol)` for another family's use, with no warning or status.

    Returns:
        Checked evidence, in the model's units. Its `point` holds each variable by name, if its
        objective is finite. Its `duals` hold each constraint's `dual_value`, by
        its label or as "constraints[i]". Its gap may be above `tol`.

    Raises:
        ValueError: As `from_cvxpy` does; `InfeasibleError` and `UnboundedError` among them.
    """
    program = CvxpyModel(model)
    form, judge = program.session(tol)
    progress = Progress(tol, time.perf_counter() + seconds)
    return drive(lambda progress: REFERENCE.run(form, progress), judge, progress).best


def judged(form: SizedForm, iterate: Iterate) -> Evidence:
    """What an iterate proves, once it is repaired."""
    with np.errstate(all="ignore"):  # the check refuses whatever overflows
        witness = repair(detached(form), iterate)
        found = _checked(form, witness, iterate.deadline)
        if found.rounding <= _SLIGHT_ROUNDING and found.point:
            return found
        if not (form.auxiliary.any() and witness.preconditioner):
            return found
        refitted = with_auxiliaries_refitted(detached(form), witness, iterate.s)
        return combined(found, check(form, refitted))


def _checked(form: SizedForm, witness: Witness, deadline: float) -> Evidence:
    """The search for dependent columns is costly, so it is made only where the check needs it."""
    found = check(form, witness)
    if (
        found.witness
        or not witness.preconditioner
        or not form.inside(witness.z, 0 * form.b, True).all()
    ):
        return found
    with suppress(OutOfTimeError), until(deadline):
        return combined(found, check(form, with_combinations(detached(form), witness)))
    return found


def judged_fit(form: SizedForm, iterate: Iterate) -> Evidence:
    """What it proves once it is moved to an objective of exactly zero, if it is near to that."""
    with np.errstate(all="ignore"):
        witness = exact_fit(detached(form), iterate)
        found = Evidence() if witness is None else check(form, witness)
    return found if found.objective == 0 else Evidence()


def _judged_conflict(form: SizedForm, z: Array, deadline: float) -> Evidence:
    origin = np.zeros_like(form.c)
    return _checked(form, Witness(origin, *feasible_duals(detached(form), origin, z)), deadline)


def _narrowed(form: SizedForm, found: Evidence, deadline: float) -> tuple[Evidence, Array]:
    """A proof of infeasibility that uses few rows, and those rows."""
    z = found.duals["z"]
    share = np.abs(z) * np.maximum(form.sizes.rows, abs(form.A) @ form.sizes.variables)
    for cone in form.cones:
        share[cone.rows] = share[cone.rows].max(axis=1, keepdims=True)
    for least in (_NOTICEABLE, _SLIGHT):
        if not z[~(kept := share > least * share.max())].any():
            break
        if proves_infeasible(fewer := _judged_conflict(only_rows(form, kept), kept * z, deadline)):
            return fewer, kept
    return found, z != 0


class CvxpyModel(Program[SizedForm, Proposal]):
    family = "cvxpy"

    def __init__(self, model: "cp.Problem", predict: Loss | None = None) -> None:
        from mtlopt.conic.lowering import Lowered
        from mtlopt.conic.reference import restated

        self._model = restated(model)
        shapes = {variable.name(): variable.shape for variable in self._model.variables()}
        self._predictor = None if predict is None else Predictor(predict, shapes)
        self.lowered = Lowered(restated(self._model))
        self.form = self.lowered.form
        self.form.shift  # noqa: B018  (found once, for every copy)

    def __reduce__(self) -> tuple[Any, ...]:
        # CVXPY numbers its variables within a process, so the model is restated on arrival.
        return CvxpyModel, (self._model, *self.predictors())

    def session(self, tol: float) -> Session[SizedForm, Proposal]:
        return Session(detached(self.form), self._judge)

    def methods(self) -> Mapping[str, Method[SizedForm, Proposal]]:
        return by_name(REFERENCE)

    def auto(self) -> Method[SizedForm, Proposal]:
        return AUTO.method(self.form)

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        return {name: value.copy() for name, value in point.items()}

    def model(self, values: Mapping[str, Array]) -> Model | None:
        return self._predictor.model(values, self.formula()) if self._predictor else None

    def predictors(self) -> list[Loss]:
        return [self._predictor.loss] if self._predictor else []

    def to_cvxpy(self) -> "cp.Problem":
        from mtlopt.conic.reference import restated

        return restated(self._model)

    def formula(self) -> str:
        from mtlopt.conic.reference import brief

        return brief(self._model.objective.args[0]) + self._subject_to()

    def latex(self) -> str:
        size = sum(places.size for places in self.lowered.columns.values())
        return rf"\text{{a CVXPY model in {size} unknowns{self._subject_to()}}}"

    def _subject_to(self) -> str:
        count = len(self._model.constraints)
        return f" subject to {count} constraint{'s' * (count > 1)}" if count else ""

    def _judge(self, iterate: Proposal) -> Evidence:
        if isinstance(iterate, str):  # a suspicion, whose point loses to any that is feasible
            places = self.lowered.columns.items()
            nowhere = {name: np.full(each.shape, np.nan) for name, each in places}
            return Evidence(point=nowhere, suspicion=iterate)
        if iterate.claim == "late":
            return Evidence()
        if iterate.claim in ("infeasible", "unbounded"):
            with np.errstate(all="ignore"), suppress(OutOfTimeError), until(iterate.deadline):
                self._refuse_if_infeasible(iterate)
                self._refuse_if_unbounded(iterate)
            return Evidence()
        found = Evidence()
        with dropped_when_due():
            found = judged(self.form, iterate)
            found = combined(found, judged_fit(self.form, iterate))
        point = self.lowered.values(found.point["x"]) if found.point else {}
        duals = self.lowered.duals(found.duals["z"]) if found.duals else {}
        return replace(found, point=point, duals=duals, aliased=self._aliased(found))

    def _refuse_if_infeasible(self, iterate: Iterate) -> None:
        if iterate.claim != "infeasible":
            return
        form = without_objective(self.form)
        # An interior certificate blames every inequality. The least relaxation's duals do not.
        allowance = form.sizes.rows * form.rows_of("nonnegative")
        least = next(
            interior_points(relaxed(detached(form), allowance), Progress(1e-6, iterate.deadline))
        )
        for z in (least.z, iterate.z):
            found = _judged_conflict(form, np.nan_to_num(z), iterate.deadline)
            if not proves_infeasible(found):
                continue
            found, kept = _narrowed(form, found, iterate.deadline)
            duals, fixed = self.lowered.duals(kept * found.duals["z"]), self._aliased(found)
            names = preview(name for name, dual in duals.items() if dual.any())
            raise InfeasibleError(
                "the model is infeasible, by a checked certificate: no point meets "
                f"{names and f'{names} within '}the domains of its variables and atoms"
                + f", with the dependent columns {preview(map(str, fixed))} fixed at 0"
                * bool(fixed)
            )

    def _aliased(self, found: Evidence) -> tuple[Coordinate, ...]:
        bound: Bound | None = found.witness
        return self.lowered.coordinates(bound.preconditioner.aliased.equations) if bound else ()

    def _refuse_if_unbounded(self, iterate: Iterate) -> None:
        if iterate.claim != "unbounded" or not np.isfinite(iterate.x).all():
            return
        direction, slack, preconditioner = ray(
            detached(self.form), iterate.x, np.nan_to_num(iterate.s)
        )
        if not is_ray(self.form, direction, slack, preconditioner):
            return
        # A direction of descent shows nothing until there is a point to start from.
        bare = without_objective(self.form)
        for attempt in interior_points(detached(bare), Progress(1e-6, iterate.deadline)):
            self._refuse_if_infeasible(attempt)
            if judged(bare, attempt).point:
                share = np.abs(direction) / self.form.sizes.variables
                moves = self.lowered.values(share > _NOTICEABLE * share.max())
                names = preview(name for name, move in moves.items() if move.any())
                raise UnboundedError(
                    "the model is unbounded, by a checked certificate: the objective falls "
                    f"without end along a direction in {names}; add a constraint or a penalty"
                )
