"""Running a user's solver over many instances."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

from mtlopt.arrays import boolean, positive_number
from mtlopt.atomic import checked_suffix
from mtlopt.core.problem import Problem
from mtlopt.exchange.flatten import named_formulation
from mtlopt.exchange.instances import SUFFIXES, save_instance
from mtlopt.verification.calling import Skip, Solver
from mtlopt.verification.cases import cases_of, instance, is_named
from mtlopt.verification.outcomes import Outcome, SuiteReport
from mtlopt.verification.report import Verdict
from mtlopt.verification.samples import Build, Case, Instance, Options
from mtlopt.verification.verdict import examiner_of, fails, verify

_MOST_SHRINKING_TRIALS = 80
_TAKE_EFFORT = (
    "It may have stopped early: give fn a tol or a max_iter, and the suite will find out."
)


def check_solver(
    fn: Callable[..., Any],
    formulation: Build | str,
    *,
    seed: int = 0,
    tol: float = 1e-6,
    n_jobs: int | None = None,
    save: str | os.PathLike[str] | bool = True,
    shared: bool = False,
    shrink: bool = True,
    **options: Any,
) -> SuiteReport:
    """Run a solver on about a dozen small, awkward instances, and verify every answer.

    An exception, a NaN or a wrong shape fails that instance, and the rest still run. The solver
    may raise `Skip` to decline one.

    Args:
        fn: The solver. It is given the inputs that its parameters name, as in
            `fn(Xs, ys, alpha, beta)`, and returns any candidate that `verify` takes. The inputs
            are the keys of an instance file, and `Xs` and `ys` (lists with an array for each
            task), `K` (the kernel's matrix), `data` and `problem`. If it takes `tol` or
            `max_iter`, an instance that fails is run again at several settings, for the trend.
        formulation: A named formulation, its name, or a function that declares a sum, such as
            `lambda data, alpha: Problem(...)`. The suite chooses each argument that has no
            default, and `fn` may take them too.
        seed: Fixes the instances.
        tol: As for `verify`.
        n_jobs: How many instances joblib runs at once, on its current back end.
        save: Where to write the smallest failing instance, as `.npz`, `.mat` or `.json`. True
            picks a temporary folder, and False writes nothing.
        shared: Whether the tasks share one design, so that `fn` can take `X` and `Y`.
        shrink: Whether to cut a failing instance down while it still fails.
        **options: Arguments of the formulation to hold fixed, such as `loss="logistic"` or
            `kernel=RBF(0.5)`. `structure=Tree` or `structure=Graph` asks for random ones.
    """
    build = named_formulation(formulation) if isinstance(formulation, str) else formulation
    if not callable(build):
        raise ValueError(f"formulation must be a name or a function, not a {type(build).__name__}")
    solver, tol = Solver(fn), positive_number(tol, "tol")
    if not isinstance(save, bool):
        checked_suffix(save, "save", *SUFFIXES)
    name = build.__name__ if is_named(build) else "a declared sum"
    subject = f"{solver.name} on {name}, seed {seed}"
    options = (solver.unseen_defaults(build) if is_named(build) else {}) | options
    cases = cases_of(build, shared=boolean(shared, "shared"))
    trial = _Trial(solver, build, seed, options, tol)
    results = dict(zip(cases, Parallel(n_jobs)(map(delayed(trial.run), cases)), strict=True))
    if all(isinstance(result, ValueError) for result in results.values()):
        raise results[cases[-1]]
    outcomes = {case: r for case, r in results.items() if isinstance(r, Outcome)}
    skipped = {case.name: str(r) for case, r in results.items() if case not in outcomes}
    report = SuiteReport(subject, tuple(outcomes.values()), skipped=skipped)
    if not (failed := [case for case, o in outcomes.items() if o.verdict is Verdict.FAIL]):
        return report
    smallest = trial.instance(trial.shrunk(failed[0]) if shrink else failed[0]).problem
    return replace(report, smallest=smallest, saved=_saved(smallest, save))


def assert_solver(fn: Callable[..., Any], formulation: Build | str, **options: Any) -> None:
    """`check_solver` for pytest: an AssertionError with the diagnosis, unless it passes."""
    __tracebackhide__ = True
    if not (report := check_solver(fn, formulation, **options)):
        raise AssertionError(f"{report.diagnosis}\n\n{report}")


def _saved(problem: Problem, save: str | os.PathLike[str] | bool) -> Path | None:
    if save is False:
        return None
    path = Path(tempfile.mkdtemp(prefix="mtlopt-"), "failing.npz") if save is True else Path(save)
    with suppress(ValueError):  # a file holds no code, so the user's own terms have none
        save_instance(problem, path)
        return path
    return None


class _NoAnswer(Exception):
    """A run gave nothing to judge. Failures of one `kind` count as the same failure."""

    def __init__(self, text: str, kind: str) -> None:
        super().__init__(text)
        self.kind = kind


@dataclass(frozen=True)
class _Trial:
    solver: Solver
    build: Build
    seed: int
    options: Options
    tol: float

    def instance(self, case: Case) -> Instance:
        return instance(self.build, case, self.seed, self.options)

    def run(self, case: Case) -> Outcome | Skip | ValueError:
        """The verdict, or why the solver or the formulation declined the case."""
        try:
            instance = self.instance(case)
        except ValueError as error:
            return error
        try:
            candidate = self._answer(instance, self.solver.usual)
        except Skip as skip:
            return skip
        except _NoAnswer as failure:
            return Outcome(case.name, Verdict.FAIL, str(failure))
        report = verify(instance.problem, candidate, self.tol)
        if not self.solver.ladder:
            return Outcome.of(case.name, report, _TAKE_EFFORT)
        outcome = Outcome.of(case.name, report)
        if outcome.verdict is Verdict.PASS:
            return replace(outcome, trend="converging")
        return self._with_trend(instance, outcome)

    def shrunk(self, case: Case) -> Case:
        """Greedily, while it fails in the same way. Each recipe draws its own data and weights."""
        kind, tried, cuts = self._failure(case), {case}, case.smaller()
        while kind and len(tried) <= _MOST_SHRINKING_TRIALS and (cut := next(cuts, None)):
            if cut not in tried and self._failure(cut) == kind:
                case, cuts = cut, cut.smaller()
            tried.add(cut)
        return case

    def _answer(self, instance: Instance, settings: Options) -> Any:
        call = self.solver.bound(instance, settings)
        try:
            candidate = call()
        except Skip:
            raise
        except Exception as error:
            kind = type(error).__name__
            raise _NoAnswer(f"It raised {kind}: {error}.", kind) from None
        try:
            examiner_of(instance.problem).read(candidate)
        except ValueError as error:
            raise _NoAnswer(f"Its answer cannot be read: {error}.", "unreadable") from None
        return candidate

    def _with_trend(self, instance: Instance, outcome: Outcome) -> Outcome:
        """Tighten the settings until the answer passes, and explain the last answer."""
        answers, last = [], ""
        for settings in self.solver.ladder:
            with suppress(Skip, _NoAnswer):  # a solver may refuse to return unfinished
                answers.append(self._answer(instance, settings))
                last = ", ".join(f"{name}={value:g}" for name, value in settings.items())
                if not fails(instance.problem, answers[-1], self.tol):
                    break
        if not answers:
            return outcome
        report = verify(instance.problem, answers[-1], self.tol, earlier=answers[:-1])
        if report:
            text = f"Its gap is {outcome.gap:.2g}, but it only stopped early: it passes at {last}."
            return Outcome(outcome.case, outcome.verdict, text, outcome.gap, trend="converging")
        tight = Outcome.of(outcome.case, report)
        text = f"At {last}: {tight.diagnosis}"
        return replace(tight, verdict=outcome.verdict, gap=outcome.gap, diagnosis=text)

    def _failure(self, case: Case) -> str | None:
        try:
            instance = self.instance(case)
            candidate = self._answer(instance, self.solver.usual)
            return "wrong answer" if fails(instance.problem, candidate, self.tol) else None
        except _NoAnswer as failure:
            return failure.kind
        except (Skip, ValueError):  # or it is too small to build
            return None
