"""Sums that are not convex, by block successive upper-bound minimisation (BSUM).

A stage holds one side of each product, and puts each folded penalty's tangent in its place. Up to a
constant it is then a convex u(. | x) >= F with u(x | x) = F(x), so its minimiser is no worse than x
(Razaviyayn, Hong and Luo, 2013). A round R takes each stage in turn:

    x+ = R(x + k / (k + 3) (x - x-)),   k the rounds since F last failed to fall

A round that does not lower F is discarded. The stationarity of x is the largest
(u(x | x) - the proven bound on u(. | x)) / |F(x)| over its stages.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array, positive_integer, preview
from mtlopt.core.driver import Outcome, drive
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import OUT_OF_TIME, Method, Note, Progress, Steps
from mtlopt.core.program import Session
from mtlopt.core.table import Entry, Table
from mtlopt.errors import InfeasibleError, UnboundedError
from mtlopt.language.loss import Loss
from mtlopt.language.staging import Staging, lifted
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Term
from mtlopt.linalg.rounding import Rounded, added
from mtlopt.sums.check import Check
from mtlopt.sums.model import Declared
from mtlopt.sums.nonconvex.starting_point import first_point
from mtlopt.sums.partitioned.program import (
    PartitionedSum,
    convex_sum,
    defined_values,
    with_placeholders,
)
from mtlopt.sums.program import Sum

if TYPE_CHECKING:
    import cvxpy as cp

Point = Mapping[str, Array]

# A stage's own gap counts towards the stationarity, so it may use only this share of tol.
_STAGE_SHARE = 0.1


@dataclass(frozen=True)
class StageSettings:
    """`rounds` is the most times that each stage is solved."""

    rounds: int = 1000

    def __post_init__(self) -> None:
        positive_integer(self.rounds, "rounds")


class Stages(Declared[Staging, Point]):
    """Its bound is 0 where no term can be negative, and otherwise there is none."""

    family = "stages"
    statement: Staging

    def __init__(self, terms: list[Term], predict: Loss | None = None) -> None:
        staging = self.statement = self.form = Staging(terms, predict)
        convex, _ = lifted(staging.unfolded(), staging.layout)
        # Without products, the constraints are the same and the objective lies below this one.
        convex = with_placeholders(convex, staging.layout)
        form = (Statement if staging.factors else Sum)(convex, staging.layout).form
        staging.shapes |= {name: form.shapes[name] for name in staging.intercepts.values()}
        self._floor = Check(form).floor().dual

    def stage(self, point: Point, turn: int = 0) -> Sum | PartitionedSum:
        staging = self.statement
        return convex_sum(staging.stage(point, staging.turns[turn]), staging.layout)

    def judge(self, point: Point) -> Evidence:
        """Of a point that the stages' own checks have found feasible."""
        values, is_nonnegative = defined_values(self.statement, point)
        terms = {term.name: 0.0 for term in self.statement.terms}
        terms |= {name: value.value for name, value in values.items()}
        floor = self._floor if is_nonnegative else Rounded(-math.inf)
        return Evidence(added(*values.values()), floor, point, terms=terms)

    def session(self, tol: float) -> Session[Staging, Point]:
        return Session(self.form, self.judge)

    def methods(self) -> Mapping[str, Method[Staging, Point]]:
        return {
            name: Method(name, partial(self._iterate, inner), settings=StageSettings)
            for name, inner in (("stages", None), ("reference", "reference"))
        }

    def auto(self) -> Method[Staging, Point]:
        entry = Entry(self.methods()["stages"], lambda form: "the objective is not convex")
        return Table((entry,)).method(self.form)

    def terms(self, evidence: Evidence) -> dict[str, float]:
        return dict(evidence.terms)

    def value(self, values: Mapping[str, Any]) -> float:
        point, staging = self.statement.read(values), self.statement
        for turn in range(len(staging.turns)) if staging.constraints else ():
            try:
                terms = with_placeholders(staging.stage(point, staging.turns[turn]), staging.layout)
                stage = Sum(terms, staging.layout, vet=False)
            except InfeasibleError:
                return math.inf
            if stage.value(point) == math.inf:
                return math.inf
        return self.judge(point).primal.value

    def to_cvxpy(self) -> "cp.Problem":
        raise ValueError(
            f"{self.formula()} is not convex, so it has no CVXPY model: "
            'solve(method="reference") gives each convex stage to CVXPY'
        )

    def _iterate(
        self, inner: str | None, form: Staging, progress: Progress, settings: StageSettings
    ) -> Steps[Point]:
        return _Descent(self, progress, inner).steps(settings.rounds)


class _Descent:
    """One solve. Each stage starts from what the last of its turn left."""

    def __init__(self, program: Stages, progress: Progress, method: str | None) -> None:
        self._program, self._progress, self._method = program, progress, method
        self._staging, self._reason = program.statement, progress.reason
        self._turns = list(range(len(self._staging.turns)))
        self._memories: dict[int | None, Mapping[str, Any]] = {}

    def steps(self, rounds: int) -> Steps[Point]:
        program, tol = self._program, self._progress.tol
        guess, point = self._start()
        objective, streak = math.inf if point is None else program.judge(point).objective, 0
        yield Note(memory={"stationarity": math.inf})
        if point is not None:
            yield point
        for count in range(1, rounds + 1):
            is_plain = guess is point
            try:
                trial = self._round(guess)
            except (InfeasibleError, UnboundedError) as error:
                if point is None:
                    raise self._explained(error) from None
                if is_plain:
                    yield Note(f"{self._reason}; it stopped at a stage in which {error}")
                    return None
                trial = None
            fall = -math.inf if trial is None else objective - program.judge(trial).objective
            if trial is not None and fall > 0:
                before, point, objective = point, trial, program.judge(trial).objective
                yield point
            if point is None or self._progress.seconds_left <= 0:
                return OUT_OF_TIME if self._progress.seconds_left <= 0 else None
            is_slow, is_stuck = fall <= tol * abs(objective), is_plain and not fall > 0
            if (is_slow and (fall > 0 or is_plain)) or count == rounds:
                measured = self._stationarity(point, objective)
                if measured <= tol or is_stuck or count == rounds:
                    account = f"stationarity {measured:.1e} after round {count}"
                    yield Note(f"{self._reason}; {account}", {"stationarity": measured})
                    return None if measured <= tol or is_stuck else f"rounds={rounds}"
            streak = streak + 1 if fall > 0 else 0
            guess = point
            if streak > 1 and before is not None:
                momentum = streak / (streak + 3)
                guess = {name: x + momentum * (x - before[name]) for name, x in point.items()}
        return None

    def _start(self) -> tuple[Point, Point | None]:
        """Where the first round begins; and the user's start, if it is whole and feasible."""
        staging, start = self._staging, self._progress.start
        if "gap" in self._progress.memory:  # an earlier solution, perhaps of another problem
            start = {n: x for n, x in start.items() if x.shape == staging.shapes.get(n)}
        elif start and staging.shapes.keys().isdisjoint(start):
            raise ValueError(f"start holds {preview(start)}, but none of {preview(staging.shapes)}")
        zeros = {name: np.zeros(shape) for name, shape in staging.shapes.items()}
        given = staging.read(zeros | dict(start))
        is_whole = start.keys() >= set(staging.blocks) and self._program.value(given) < math.inf
        # A factor that is all zero would hold its partner there too.
        useful = {n for n in given if n in start and (n not in staging.factors or given[n].any())}
        self._turns.sort(key=lambda turn: not useful >= staging.turns[turn])
        guess = given
        if not useful >= staging.turns[self._turns[0]]:
            guess = first_point(staging, lambda convex: self._solved(convex, {}).best.point)
            guess |= {name: given[name] for name in useful}
        return guess, given if is_whole else None

    def _round(self, point: Point) -> Point | None:
        """Every block moves in some stage, so the last leaves every constraint met."""
        for turn in self._turns:
            found = self._solved(self._program.stage(point, turn), point, turn).best.point
            if not found:
                return None
            point = {name: found.get(name, x) for name, x in point.items()}
        return point

    def _stationarity(self, point: Point, objective: float) -> float:
        most = 0.0
        for turn in self._turns:
            try:
                stage = self._program.stage(point, turn)
                most = max(most, stage.value(point) - self._solved(stage, point, turn).best.bound)
            except UnboundedError:
                return math.inf
        return most / abs(objective) if objective else math.inf if most else 0.0

    def _solved(
        self, stage: Sum | PartitionedSum, start: Point, turn: int | None = None
    ) -> Outcome:
        if self._method and self._method not in stage.methods():
            stage.to_cvxpy()  # which says why there is no reference
        method: Method[Any, Any] = stage.methods()[self._method] if self._method else stage.auto()
        if self._method and (cause := method.obstacle(stage.form)):
            raise ValueError(f"method {self._method!r} does not apply to a stage: {cause}")
        tol = _STAGE_SHARE * self._progress.tol
        form, judge = stage.session(tol)
        memory = {} if turn is None else self._memories.get(turn, {})
        progress = Progress(tol, self._progress.deadline, "", detached(dict(start)), memory)
        outcome = drive(lambda p: method.run(form, p), judge, progress)
        self._memories[turn] = {**outcome.memory, "gap": outcome.best.gap}
        return outcome

    def _explained(self, error: Exception) -> Exception:
        """That a stage is infeasible says nothing of the other values of what it holds."""
        if self._staging.factors and isinstance(error, InfeasibleError):
            return ValueError(f"the first stages found no feasible point ({error}): pass start=")
        return error
