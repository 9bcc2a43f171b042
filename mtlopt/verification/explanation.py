"""Explaining a wrong answer: a cause where one is proved, and otherwise hints."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from mtlopt import clock
from mtlopt.clock import check_time, dropped_when_due, seconds_left, share_of_time
from mtlopt.core.driver import Record
from mtlopt.core.problem import Problem
from mtlopt.core.progress_bar import Line
from mtlopt.core.solution import Solution
from mtlopt.errors import option
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Rival
from mtlopt.verification.report import Report

# Under a rival the gap must fall by this factor, which an unfinished answer's does not.
_COLLAPSE = 1e-3
# And an answer that is spoiled on purpose must fit this much worse.
_DECOY_MARGIN = 10
# For a hint it must fall by this one, and to what may be called nearly optimal. Less is no sign,
# since the first few steps from zero look much like the optimum for a heavier penalty.
_EXPLAINED, _NEARLY = 1 / 4, 1e-2
_MOST_HINTS, _AS_WELL = 2, 1.2
_LEAST_GAP = 1e-12
_MOST_STEPS = 100
# The usual budget: so many numbers read by checks, or so many checks if that is more.
_READS, _LEAST_CHECKS = 5e8, 6
# A solve's steps from one check to the next cost about so many checks.
_CHECKS_IN_A_STEP = 2
# Proofs leave this share of it to the hints.
_FOR_HINTS = 1 / 3
# Where steps are far dearer than checks, the clock ends it: after these seconds, or solves.
_LEAST_SECONDS, _MOST_SOLVES = 30.0, 5


class Budget:
    """What a diagnosis may still spend. It counts checks, so a busy machine finds the same."""

    def __init__(
        self, multiple: float, size: float, of_a_solve: float, time_limit: float | None, line: Line
    ) -> None:
        self.checks = multiple * max(_READS / max(size, 1), _LEAST_CHECKS)
        self.seconds = max(multiple, 1) * max(_LEAST_SECONDS, _MOST_SOLVES * of_a_solve)
        self.time_limit, self.line, self.has_run_out = time_limit, line, False

    def spend(self, checks: float) -> None:
        self.checks -= checks

    def affordable(self, rivals: Iterable[Rival], kept: float = 0.0) -> Iterator[Rival]:
        """The rivals, while more than `kept` is left. Even to think of one can take long."""
        rivals = iter(rivals)
        while self.checks > kept and seconds_left() > 0:
            if (rival := next(rivals, None)) is None:
                return
            yield rival
            self.line.advance()
        self.has_run_out = True


@np.errstate(over="ignore", invalid="ignore")  # under a wrong guess, an answer can be wild
def diagnosed(
    report: Report,
    examiner: Examiner,
    answer: Answer,
    own: Assessment,
    best: Solution,
    budget: Budget,
) -> Report:
    """With the KKT residuals, and with the reasons for a failure that has none yet."""
    with clock.within(budget.seconds), clock.within(budget.time_limit):
        if own.values and best.values and budget.checks:
            with share_of_time(1 / 3), dropped_when_due():
                report = replace(report, residuals=examiner.residuals(own, best))
        return (
            report
            if report.diagnosis
            else _with_reasons(report, examiner, answer, own, best, budget)
        )


def _with_reasons(
    report: Report,
    examiner: Examiner,
    answer: Answer,
    own: Assessment,
    best: Solution,
    budget: Budget,
) -> Report:
    tol, residuals, shortfall = report.tol, report.residuals, own.shortfall(best)
    broken = [violation.text for violation in own.violations if violation.size > tol]
    whose = "dual value" if own.is_dual else "objective"
    facts = broken or [f"A known point beats its {whose} by a relative {shortfall:.2g}."]
    if _is_zero(answer) and not _is_zero(best.values):
        facts.append("Its weights are all zeros, and the optimum's are not.")
    miss = max(own.infeasibility, shortfall) if own.values else 1.0
    inquiry = _Inquiry(examiner, own, best, budget)
    allowed = max(min(tol, _COLLAPSE * miss), _LEAST_GAP)
    proved = inquiry.proved(examiner.rivals(answer, own), allowed)
    if proved == []:
        proved = inquiry.proved(examiner.compound_rivals(answer, own), allowed)
    if proved:
        causes = tuple(dict.fromkeys(rival.cause for rival in proved))
        facts.append(f"It is optimal {'; and also '.join(rival.text for rival in proved)}.")
        facts += ["This instance cannot tell these apart."] * (len(proved) > 1)
        facts += inquiry.shortage("others may fit too")
        weights = next((dict(rival.weights) for rival in proved if rival.weights), {})
        return replace(report, diagnosis=" ".join(facts), causes=causes, fitted_weights=weights)
    if not broken:
        facts += examiner.remarks(own, best)
        facts.append("No cause was demonstrated.")
        if max(residuals.values(), default=0.0) > _LEAST_GAP:
            worst = max(residuals, key=residuals.__getitem__)
            facts.append(f"The worst KKT residual is in {worst}: {residuals[worst]:.2g}.")
    hints = inquiry.hints(examiner.suspects(answer, own), miss)
    facts += inquiry.shortage("some guesses were not tried")
    return replace(report, diagnosis=" ".join(facts), hints=hints)


def _is_zero(arrays: Answer) -> bool:
    """Of the weights. A support holds indices, among which 0 is a feature."""
    weights = [x for name, x in arrays.items() if not name.startswith(("intercept", "support"))]
    return bool(weights) and not any(np.any(x) for x in weights)


class _Inquiry:
    """Tries rivals on one answer, until its budget is spent."""

    def __init__(self, examiner: Examiner, own: Assessment, best: Solution, budget: Budget) -> None:
        self.examiner, self.own, self.best, self.budget = examiner, own, best, budget
        self._for_hints = _FOR_HINTS * budget.checks

    def proved(self, rivals: Iterable[Rival], within: float) -> list[Rival] | None:
        """None if this instance would have found a cause in an innocent answer too."""
        proved: list[Rival] = []
        with dropped_when_due():
            for rival in self.budget.affordable(rivals, self._for_hints):
                if rival.is_fitted and not all(other.is_fitted for other in proved):
                    continue  # a free constant fits too easily to stand beside an exact account
                if self._gap(rival, within, screen=1 / _COLLAPSE) > within:
                    continue
                # A decoy is never screened or cut short: that would count in the rival's favour.
                decoys = self.examiner.decoys(rival, self.own, self.best)
                loosely = _DECOY_MARGIN * within
                if any(self._gap(decoy, loosely) <= loosely for decoy in decoys):
                    return None
                check_time()
                proved.append(rival)
        return proved

    def hints(self, suspects: Iterable[Rival], miss: float) -> tuple[str, ...]:
        """The suspects that explain most of the miss, and about as well as any other does."""
        found, within = [], min(_EXPLAINED * miss, _NEARLY)
        with dropped_when_due():
            for rival in self.budget.affordable(suspects):
                gap = self._gap(rival, within, screen=1 / _EXPLAINED, precisely=True)
                # Two mistakes together must explain twice as much as one.
                if (score := max(gap, _LEAST_GAP) * rival.n_mistakes) <= within:
                    found.append((score, gap, rival.text))
                    within = min(within, _AS_WELL * score)
        return tuple(
            f"It is nearly optimal {text}. That takes its gap from {miss:.2g} to {gap:.2g}, and "
            "may be the cause (unproved)."
            for score, gap, text in sorted(found)[:_MOST_HINTS]
            if score <= within
        )

    def shortage(self, outcome: str) -> list[str]:
        """A sentence on what ended the inquiry early, if anything did."""
        is_late = seconds_left() <= 0
        if not (is_late or self.budget.has_run_out):
            return []
        is_users = is_late and (self.budget.time_limit or math.inf) < self.budget.seconds
        more = option("time_limit" if is_users else "diagnosis_budget").rstrip("=")
        return [f"The diagnosis ran out of its budget, so {outcome}: raise {more} to go on."]

    def _gap(
        self, rival: Rival, within: float, screen: float = 0.0, *, precisely: bool = False
    ) -> float:
        """The answer's proven gap on the rival's problem, sought only as far as `within` needs."""
        self.budget.spend(1)
        examiner = type(self.examiner)(rival.program, self.examiner.time_limit)
        if screen and examiner.dismisses(rival.answer, within):
            return math.inf
        own = examiner.assess(rival.answer, within / 100 if precisely else within)
        if own.infeasibility > within or not own.values:
            return math.inf
        if screen and examiner.doubts(rival.answer, own, self.best, within, screen):
            return math.inf

        def is_settled(known: Record) -> bool:
            self.budget.spend(_CHECKS_IN_A_STEP)
            gap = own.gap(known)
            is_near = gap <= within and (not precisely or known.gap < gap / 20)
            return bool(
                is_near or own.shortfall(known) > within or (screen and self.budget.checks < 0)
            )

        tol = max(within * (1e-4 if precisely else 0.1), 1e-13)
        try:
            problem = Problem(rival.program)
            known = problem.solve(tol, max_iter=_MOST_STEPS, callback=is_settled, warn=False)
        except (ValueError, RuntimeError):  # no fast method suits this rival, so it proves nothing
            return math.inf
        return max(own.gap(known), own.against(known).infeasibility)
