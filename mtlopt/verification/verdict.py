"""The verdict on an answer, or on the fast solver against the reference."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import nonnegative_number, positive_number, preview
from mtlopt.balls.diagnosis import BallExaminer
from mtlopt.conic.diagnosis import CvxpyExaminer
from mtlopt.core.driver import Record
from mtlopt.core.evidence import relative_gap
from mtlopt.core.problem import Problem, program_of
from mtlopt.core.progress_bar import progress_bar
from mtlopt.core.solution import Solution, Status
from mtlopt.errors import NoPointFound
from mtlopt.machines.diagnosis import MachineExaminer
from mtlopt.subsets.diagnosis import SubsetExaminer
from mtlopt.sums.diagnosis import SumExaminer
from mtlopt.verification import trend
from mtlopt.verification.candidates import require_list
from mtlopt.verification.claims import claimed_number, disagreements, false_claim
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Violation
from mtlopt.verification.explanation import Budget, diagnosed
from mtlopt.verification.report import Report, Verdict, explained_later

Solutions = Mapping[str, Solution]

# Our own solve goes this much further than the tolerance, so few answers are too close to call.
_TIGHTER = 1e-2
# After so many seconds, or at once past this size, it stops as soon as the verdict is settled.
_PATIENCE, _LARGE = 3.0, 1e7
# Larger entries overflow when they are squared and summed.
_LARGEST = 1e100
_CONTRADICTION = "One method's bound exceeds another's objective: a term is wrong."
_NOT_ITS_FAULT = "That is no fault of the answer."
_EXAMINERS: dict[str, type[Examiner]] = {
    "sum": SumExaminer,
    "machine": MachineExaminer,
    "ball": BallExaminer,
    "cvxpy": CvxpyExaminer,
    "subset": SubsetExaminer,
}


def verify(
    problem: Problem,
    candidate: Any = None,
    tol: float = 1e-6,
    *,
    earlier: Sequence[Any] = (),
    claimed: float | None = None,
    methods: Iterable[str] = (),
    solver: str | None = None,
    time_limit: float | None = None,
    diagnosis_budget: float = 1.0,
    progress: bool = False,
) -> Report:
    """Judge anyone's answer to a problem or, with none, our fast solver against the reference.

    The verdict is "pass" if the answer is proved to be within `tol` of the optimum, and "fail" if
    it is infeasible or a known feasible point beats it by more than `tol`. Anything else is
    "inconclusive", as is a feasible answer that beats our bound. A candidate is judged without
    CVXPY, so at any size that the fast solver takes, and in about its time: the diagnosis is
    worked out only when it is read.

    Args:
        problem: The problem that was to be solved.
        candidate: A dict of arrays by name, a tuple of them, one array or a `Solution`. For a sum
            of terms, the blocks or only their sum "W", and any "intercept" (the text "best" asks
            for the best one). For a kernel machine, "alpha", though a `Solution` is judged by its
            model. For a ball, "center" or "alpha", and perhaps "radius". For a choice of features,
            a zero-based "support", a mask, or "W". For a CVXPY model, its variables.
        tol: The relative duality gap to allow, and the relative miss in each entry of a constraint.
        earlier: A list of the same solver's answers when it was stopped sooner, oldest first.
            They set the report's `trend`, and never change the verdict.
        claimed: The objective that the solver reports, in this problem's scale. The answer fails
            if its own differs by more than `tol`.
        methods: Further methods to run. They are listed, and may sharpen the bound.
        solver: The CVXPY solver for the reference, which runs when there is no candidate.
        time_limit: Seconds for each solve, and for the diagnosis.
        diagnosis_budget: A multiple of the work allowed for seeking a failure's cause; 0 for none.
            The usual amount tries every guess on a small problem, and the first few on a large one.
        progress: Whether to show a bar on the terminal.

    Raises:
        ValueError: If the candidate's names or shapes are wrong, or the reference is too large.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not a {type(problem).__name__}")
    tol = positive_number(tol, "tol")
    budget = nonnegative_number(diagnosis_budget, "diagnosis_budget")
    methods = [methods] if isinstance(methods, str) else list(methods)
    require_list(earlier, candidate)
    claimed = None if claimed is None else claimed_number(claimed)
    if candidate is None:
        if earlier or claimed is not None:
            raise ValueError("earlier and claimed describe a candidate, but none is given")
        with progress_bar("verifying", None, progress):
            return _against_reference(problem, tol, methods, solver, time_limit)
    if solver is not None:
        raise ValueError("solver is for the reference, which does not run to judge a candidate")
    examiner = examiner_of(problem, time_limit)
    answer, before = examiner.read(candidate), list(_read_earlier(examiner, earlier))
    with progress_bar("verifying", None, progress):
        own = _assessment(examiner, answer, tol)
        solutions = {"fast": _best_known(problem, examiner, answer, own, tol)}
        for method in methods:
            solutions[method] = _solved(problem, tol, method, time_limit=time_limit)
        own = own.against(_pooled(solutions))
        best = min(solutions.values(), key=lambda solution: solution.objective)
        verdict, why = _judgement(examiner, own, best, solutions, tol)
    unused = examiner.unused(candidate if isinstance(candidate, Mapping) else {}, answer)
    # These read the user's own arrays, which may have changed by the time of the diagnosis.
    noticed = tuple(disagreements(examiner, own, unused, tol))
    judged = replace(_report(problem, own, solutions, tol, verdict, why), ignored=tuple(unused))
    fault = own.values and claimed is not None and false_claim(examiner, answer, own, claimed, tol)

    def explain() -> Report:
        with progress_bar("diagnosing", None, progress) as line:
            allowed = Budget(budget, examiner.size(answer), best.seconds, time_limit, line)
            report = diagnosed(judged, examiner, answer, own, best, allowed)
            report = _with_trend(report, [_assessment(examiner, x, tol) for x in before], own)
        diagnosis = f"{fault} {report.diagnosis}" if fault else report.diagnosis
        return replace(report, diagnosis=diagnosis, hints=(*report.hints, *noticed))

    return explained_later(replace(judged, verdict=Verdict.FAIL) if fault else judged, explain)


def fails(problem: Problem, candidate: Any, tol: float) -> bool:
    """Whether `verify` would fail an answer, without the cost of explaining why."""
    examiner = examiner_of(problem)
    own = _assessment(examiner, answer := examiner.read(candidate), tol)
    if own.infeasibility > tol:
        return True
    return _is_wrong(own, _best_known(problem, examiner, answer, own, tol), tol)


def _is_wrong(own: Assessment, known: Solution | Record, tol: float) -> bool:
    return own.against(known).infeasibility > tol or own.shortfall(known) > tol


def _read_earlier(examiner: Examiner, earlier: Sequence[Any]) -> Iterable[Answer]:
    for k, candidate in enumerate(earlier):
        try:
            yield examiner.read(candidate)
        except ValueError as error:
            raise ValueError(f"earlier[{k}] cannot be read: {error}") from None


def _with_trend(report: Report, before: list[Assessment], own: Assessment) -> Report:
    if report:
        return replace(report, trend="converging" if before else None)
    known = _pooled(report.solutions)
    misses = [trend.miss(each, known) for each in (*(x.against(known) for x in before), own)]
    # Then the doubt is in our bound, or in a term.
    if misses[-1] <= report.tol or report.diagnosis.endswith(_NOT_ITS_FAULT):
        return report
    if not any(map(math.isfinite, misses[:-1])):
        if report.causes or not math.isfinite(misses[-1]):
            return report
        return replace(report, diagnosis=f"{report.diagnosis} {trend.MAY_BE_UNFINISHED}")
    found = trend.trend_of(misses)
    account = trend.account(misses, found, has_cause=bool(report.causes))
    return replace(report, trend=found, diagnosis=f"{report.diagnosis} {account}")


def examiner_of(problem: Problem, time_limit: float | None = None) -> Examiner:
    if (program := program_of(problem)).family == "stages":
        raise ValueError(
            "this objective is not convex, so no bound can judge an answer: compare "
            "problem.value(answer) with problem.solve(start=answer)"
        )
    if program.family == "partitioned":
        raise ValueError(
            "verify needs the rows, but they stay in Dask's partitions: compare "
            "problem.value(answer) with the bound of problem.solve(start=answer)"
        )
    return _EXAMINERS[program.family](program, time_limit)


def _assessment(examiner: Examiner, answer: Answer, tol: float) -> Assessment:
    for name, array in answer.items():
        if not (np.abs(array) < _LARGEST).all():
            what = "NaN" if np.isnan(array).any() else "infinite or huge values"
            return Assessment(violations=(Violation(math.inf, f"Its {name} holds {what}."),))
    return examiner.assess(answer, tol)


def _best_known(
    problem: Problem, examiner: Examiner, answer: Answer, own: Assessment, tol: float
) -> Solution:
    is_small = examiner.size(answer) < _LARGE

    def is_enough(known: Record) -> bool:
        if is_small and known.seconds < _PATIENCE:
            return False
        return bool(own.gap(known) <= tol or (_is_wrong(own, known, tol) and known.gap <= tol))

    method, time_limit = examiner.best_method(), examiner.time_limit
    return _solved(problem, _TIGHTER * tol, method, time_limit=time_limit, callback=is_enough)


def _solved(problem: Problem, tol: float, method: str, **options: Any) -> Solution:
    """A solve that finds no feasible point has no values, and leaves the verdict open."""
    began = time.perf_counter()
    try:
        solution = problem.solve(tol, method, warn=False, **options)
    except NoPointFound as error:
        ends, seconds = (math.inf, -math.inf, math.inf), time.perf_counter() - began
        return Solution(*ends, Status.UNPROVED, method, str(error), seconds, (), {}, None)
    return solution if solution.objective < math.inf else replace(solution, values={})


def _audit(examiner: Examiner, points: list[Answer], tol: float) -> str | None:
    return next(filter(None, (examiner.audit(point, tol) for point in points if point)), None)


def _judgement(
    examiner: Examiner, own: Assessment, best: Solution, solutions: Solutions, tol: float
) -> tuple[Verdict, str]:
    """The verdict and its reason, which is left empty for a failure that calls for a diagnosis."""
    known = _pooled(solutions)
    (objective, bound), gap = own.interval(known), own.gap(known)
    if math.isinf(own.infeasibility):
        return Verdict.FAIL, own.violations[0].text
    if fault := _audit(examiner, [own.values, best.values], tol):
        return Verdict.INCONCLUSIVE, f"{fault} {_NOT_ITS_FAULT}"
    if own.infeasibility > tol:
        broken = " ".join(violation.text for violation in own.violations if violation.size > tol)
        return Verdict.FAIL, "" if best.values else broken
    if bound - objective > tol * abs(objective):
        return Verdict.INCONCLUSIVE, f"{_refutation(solutions)} {_NOT_ITS_FAULT}"
    if best.values and own.shortfall(known) > tol:
        return Verdict.FAIL, ""
    if gap <= tol:
        return Verdict.PASS, f"It is proved within {gap:.2g} of the optimum."
    if not best.values:
        return Verdict.INCONCLUSIVE, f"{_no_point(best)} {_NOT_ITS_FAULT}"
    if own.is_dual and replace(own, doubt=0.0).shortfall(known) > tol:
        doubt = f"Its gap is {gap:.2g}, but the rounding of an exact alpha could cost that much."
        return Verdict.INCONCLUSIVE, f"{doubt} {_NOT_ITS_FAULT}"
    proof = f"the gap is proved only to {gap:.2g}" if gap < math.inf else "there is no bound"
    return Verdict.INCONCLUSIVE, f"No known point beats it by {tol:g}, but {proof}."


def _report(
    problem: Problem, own: Assessment, solutions: Solutions, tol: float, verdict: Verdict, why: str
) -> Report:
    known = _pooled(solutions)
    return Report(
        verdict,
        *own.interval(known),
        gap=own.gap(known),
        tol=tol,
        diagnosis=why,
        best_objective=min(own.objective, known.objective),
        solutions=solutions,
        values=own.values,
        problem=problem,
        implied_objective=own.objective if own.is_dual else None,
        infeasibility=own.infeasibility,
    )


def _no_point(ours: Solution) -> str:
    return f"Our own solve found no feasible point to compare with: {ours.reason}."


def _refutation(solutions: Solutions) -> str:
    if aliased := max(solutions.values(), key=lambda solution: solution.bound).aliased:
        return (
            f"It is feasible and beats our bound, which takes {preview(aliased)} as fixed at 0, "
            "since those columns depend on others to within rounding: drop them."
        )
    return (
        "It is feasible and beats our bound: run mtlopt.check_term on your own terms, and if they "
        "pass, report this as a bug in mtlopt."
    )


def _pooled(solutions: Solutions) -> Record:
    objective = min(solution.objective for solution in solutions.values())
    return Record(0, 0.0, objective, max(s.bound for s in solutions.values()), math.nan)


def _against_reference(
    problem: Problem, tol: float, methods: list[str], solver: str | None, time_limit: float | None
) -> Report:
    def solve(method: str, **options: Any) -> Solution:
        return _solved(problem, tol, method, time_limit=time_limit, **options)

    # The reference goes first, so that one that is too large is refused at once.
    reference = {}
    if "reference" in problem.methods:
        with suppress(RuntimeError):
            reference["reference"] = solve("reference", **({"solver": solver} if solver else {}))
    solutions = {"fast": solve("auto")} | reference
    solutions |= {method: solve(method) for method in methods if method not in solutions}
    verdict, diagnosis = _comparison(solutions, tol)
    examiner = examiner_of(problem)
    fault = _audit(examiner, [solution.values for solution in solutions.values()], tol)
    if fault := fault or (examiner.discrepancy() if reference else None):
        verdict, diagnosis = Verdict.FAIL, fault
    fast = Assessment(solutions["fast"].objective, values=solutions["fast"].values)
    return _report(problem, fast, solutions, tol, verdict, diagnosis)


def _comparison(solutions: Solutions, tol: float) -> tuple[Verdict, str]:
    fast, known = solutions["fast"], _pooled(solutions)
    if known.bound - known.objective > tol * abs(known.objective):
        return Verdict.FAIL, _CONTRADICTION
    if not fast.values:
        return Verdict.INCONCLUSIVE, _no_point(fast)
    if (lead := relative_gap(fast.objective, known.objective)) > tol:
        return Verdict.FAIL, f"Another method beats the fast solver by a relative {lead:.2g}."
    if (gap := relative_gap(fast.objective, known.bound)) > tol:
        return Verdict.INCONCLUSIVE, f"The fast solver's gap is proved only to {gap:.2g}."
    proved = f"The fast solver is proved within {gap:.2g} of the optimum"
    if "reference" not in solutions or not solutions["reference"].values:
        return Verdict.INCONCLUSIVE, f"{proved}, but the reference found no point."
    if (miss := relative_gap(solutions["reference"].objective, known.bound)) > tol:
        return Verdict.INCONCLUSIVE, f"{proved}, but the reference only within {miss:.2g}."
    return Verdict.PASS, f"{proved}, and the reference within {miss:.2g}."
