"""The one loop that has proposals judged, keeps the best and decides when to stop."""

import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mtlopt.clock import due_by, loading_seconds
from mtlopt.core.evidence import Evidence, combined, repriced
from mtlopt.core.isolation import detached
from mtlopt.core.method import OUT_OF_TIME, Note, P, Progress, Steps

# A refuted bound is always withdrawn. One that is this far off is no accident, and is an error.
_GROSS = 1e-6
# One term's rounding can hide that another is still on its way to zero.
_CHANCES_OF_EXACT_FIT = 4
# The seconds past the deadline at which a repair settles for less, and a bound is given up.
_GRACE = 0.6
# A method keeps this share of its time, however slow the check.
_LEAST_SHARE = 0.25
#: About the share of a repair and check that goes to the point's value, which is never given up.
SHARE_OF_VALUE = 0.25


class Record(NamedTuple):
    """The best objective and bound known after some proposals.

    Attributes:
        seconds: Since the solve began.
        method: The algorithm that made the last of them.
        own_seconds: The part of `seconds` spent in algorithms, and not in checking or compiling.
    """

    iteration: int
    seconds: float
    objective: float
    bound: float
    gap: float
    method: str = ""
    own_seconds: float = 0.0


@dataclass
class Outcome:
    """How a solve ended. `limit` names what cut it short, if anything did."""

    reason: str
    best: Evidence = field(default_factory=Evidence)
    history: list[Record] = field(default_factory=list)
    memory: Mapping[str, Any] = field(default_factory=dict)
    limit: str | None = None
    method: str = ""


def drive(
    iterate: Callable[[Progress], Steps[P]],
    judge: Callable[[P], Evidence],
    progress: Progress,
    *,
    began: float = 0.0,
    foreseen: float = 0.0,
    max_iter: int | None = None,
    callback: Callable[[Record], object] | None = None,
) -> Outcome:
    """Go on until the gap closes, only rounding is left of it, a limit bites or proposals end.

    The first proposal is `foreseen` to take so many seconds to judge.
    """
    outcome = Outcome(progress.reason)
    with closing(records_of(iterate, judge, progress, outcome, began, foreseen)) as records:
        for record in records:
            if callback is not None and callback(record) is True:
                outcome.limit = "the callback's request"
            elif max_iter and record.iteration >= max_iter and not outcome.limit:
                outcome.limit = f"max_iter={max_iter}"
    return outcome


def records_of(
    iterate: Callable[[Progress], Steps[P]],
    judge: Callable[[P], Evidence],
    progress: Progress,
    outcome: Outcome,
    began: float = 0.0,
    foreseen: float = 0.0,
) -> Generator[Record, None, None]:
    """Yields each record once `outcome` has it. To set the outcome's limit then is to end it."""
    tol = progress.tol
    unloaded = progress.deadline - loading_seconds()  # loading compiled code moves the deadline
    if foreseen:
        vars(progress)["deadline"] -= _first_reserve(foreseen, progress.seconds_left)
    futile = 0  # proposals since nothing but rounding was left of the gap
    count, own_seconds = 0, 0.0
    with closing(iterate(progress)) as steps:  # closing releases a method's threads at once
        while True:
            resumed = time.perf_counter() - loading_seconds()
            try:
                step = next(steps)
            except StopIteration as end:
                outcome.limit = end.value
                return
            own_seconds += time.perf_counter() - loading_seconds() - resumed
            if isinstance(step, Note):
                count += step.unchecked
                outcome.reason = vars(progress)["reason"] = step.reason or outcome.reason
                if step.memory is not None:
                    outcome.memory = step.memory
                outcome.method = step.method or outcome.method
                continue
            proposed = time.perf_counter() - loading_seconds()
            with due_by(unloaded + loading_seconds() + _GRACE):
                latest = judge(step)
            # The last check takes about as long as this one.
            early = _reserve(time.perf_counter() - loading_seconds() - proposed)
            lower = max(outcome.best, latest, key=lambda each: each.bound)
            best, latest = repriced(outcome.best, lower), repriced(latest, lower)
            _refuse_contradiction(best, latest)
            best = outcome.best = combined(best, latest)
            deadline = vars(progress)["deadline"] = unloaded + loading_seconds() - early
            _publish(progress, best, latest)
            count, now = count + 1, time.perf_counter()
            ends = best.objective, best.bound, best.gap
            outcome.history.append(Record(count, now - began, *ends, outcome.method, own_seconds))
            outcome.limit = OUT_OF_TIME if now >= deadline else None
            yield outcome.history[-1]
            error = best.primal.error + best.dual.error
            futile += tol < best.rounding and best.objective - best.bound <= 2 * error
            if futile > (_CHANCES_OF_EXACT_FIT if best.bound == 0 else 0):
                outcome.limit = None
                return
            if best.gap <= tol or outcome.limit:
                return


def _reserve(seconds: float) -> float:
    """How early a method stops, so that so long a check ends well within the grace."""
    return max(seconds - _GRACE / 3, 0.0)


def _first_reserve(foreseen: float, left: float) -> float:
    """For the whole check if it fits; else only for the point's value."""
    most = max((1 - _LEAST_SHARE) * left, 0.0)
    whole = _reserve(foreseen)
    return whole if whole <= most else min(_reserve(SHARE_OF_VALUE * foreseen), most)


def _publish(progress: Progress, best: Evidence, latest: Evidence) -> None:
    start, products = detached((dict(best.point or progress.start), dict(latest.products)))
    vars(progress).update(
        start=start, products=products, objective=best.objective, bound=best.bound, gap=best.gap
    )


def _refuse_contradiction(best: Evidence, latest: Evidence) -> None:
    objective, bound = min(best.objective, latest.objective), max(best.bound, latest.bound)
    if bound - objective > _GROSS * abs(objective):
        raise RuntimeError(
            f"the bound {bound:.9g} exceeds the feasible value {objective:.9g}, so some "
            "term's conjugate or kernel is wrong: run mtlopt.check_term on your own terms"
        )
