"""From a user's request to a method, and from what it proved to a solution."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from mtlopt.arrays import Array, dense, one_of, positive_integer, positive_number, preview
from mtlopt.certificates.record import SolveRecord
from mtlopt.clock import check_time, due, within
from mtlopt.core.driver import Outcome, Record, drive
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method, Progress
from mtlopt.core.program import Program
from mtlopt.core.solution import Solution, Status, memory_of
from mtlopt.core.user_method import Algorithm, UserMethod, name_of
from mtlopt.errors import InterceptWarning, LimitWarning, NoPointFound, option

# Where rounding is this share of an open gap, it is worth naming as the cause.
_NOTICEABLE_ROUNDING = 0.01


def applicable(program: Program) -> tuple[str, ...]:
    return tuple(name for name, m in program.methods().items() if not m.obstacle(program.form))


def solve(
    program: Program,
    *,
    tol: float = 1e-6,
    method: str | Algorithm = "auto",
    time_limit: float | None = None,
    max_iter: int | None = None,
    callback: Callable[[Record], object] | None = None,
    start: Solution | Mapping[str, Array] | None = None,
    warn: bool = True,
    problem: object = None,
    known: Evidence | None = None,
    **options: Any,
) -> Solution:
    """A user's algorithm is called with `problem`. A race gives the bound that is `known`."""
    began, tol = time.perf_counter(), positive_number(tol, "tol")
    seconds = math.inf if time_limit is None else positive_number(time_limit, "time_limit")
    if max_iter is not None:
        positive_integer(max_iter, "max_iter")
    check_time()  # this solve may be one of many, in work that can be dropped
    judge: Callable[[Any], Evidence]
    if callable(method):
        options |= {} if start is None else {"start": _earlier(start)[0]}
        begin = partial(method, problem, **options)
        users = UserMethod(name_of(method), begin, program, max_iter, known)
        steps, judge = users.steps, users.judge
    else:
        ours = chosen(program, method)
        with within(time_limit):
            settings, (form, judge) = _settings(ours, options), program.session(tol)
        steps = partial(ours.run, form, settings=settings)
    if warn and (uncentred := program.uncentred()):
        message = (
            f"{uncentred} is far from zero, and the model has no constant: "
            f"pass {option('intercept', True)}"
        )
        warnings.warn(message, InterceptWarning, stacklevel=3)
    deadline, (point, memory), foreseen = min(began + seconds, due()), _earlier(start), 0.0
    if deadline < math.inf:
        point, foreseen = point or detached(program.known_point()), program.seconds_to_judge()
    outcome = drive(
        steps,
        judge,
        Progress(
            tol,
            deadline,
            "" if method == "auto" else "requested",
            point,
            memory,
            is_traced=known is not None,
        ),
        began=began,
        foreseen=foreseen,
        max_iter=max_iter,
        callback=callback,
    )
    if callable(method) and users.has_borrowed:
        outcome.reason += '; the bound is from "auto"'
    best, limit = outcome.best, outcome.limit
    name = outcome.history[-1].method if outcome.history else outcome.method
    if not best.point:
        cause = f" before {limit}" if limit else ""
        cause += f"; {best.suspicion}" if best.suspicion else ""
        raise NoPointFound(f"method {name!r} ({outcome.reason}) found no feasible point{cause}")
    status = Status.OPTIMAL if best.gap <= tol else Status.LIMIT if limit else Status.UNPROVED
    if status is Status.LIMIT and warn:
        check_time()
        gap = next(text for k in count(2) if not float(text := f"{best.gap:.{k}g}") <= tol)
        message = f"{name} stopped at {limit}, with gap {gap} above tol={tol:g}"
        warnings.warn(message, LimitWarning, stacklevel=3)
    values = program.values(best.point)
    return Solution(
        objective=best.objective,
        bound=best.bound,
        gap=best.gap,
        status=status,
        method=name,
        reason=_account(outcome, tol, program.doubt()),
        history=tuple(outcome.history),
        values=values,
        model=program.model(values),
        seconds=time.perf_counter() - began,
        duals=program.duals(best.duals),
        terms=program.terms(best),
        stationarity=outcome.memory.get("stationarity"),
        aliased=program.aliased(best),
        _memory=outcome.memory,
        _layout=program.layout(),
        _ambiguity=program.ambiguity(),
        _record=SolveRecord(program.family, program.certified(), best),
    )


def chosen(program: Program, requested: str) -> Method:
    if isinstance(requested, Iterator):
        raise TypeError("pass the generator function itself: method=fista, not fista(problem)")
    methods = program.methods()
    if one_of(requested, "method", ["auto", *methods]) == "auto":
        return program.auto()
    if cause := methods[requested].obstacle(program.form):
        others = preview(applicable(program))
        raise ValueError(f"method {requested!r} does not apply: {cause}; use {others}")
    return methods[requested]


def _settings(method: Method, options: Mapping[str, Any]) -> Any:
    accepted = [field.name for field in dataclasses.fields(method.settings)]
    if unknown := [name for name in options if name not in accepted]:
        known = f"its options are {preview(accepted)}" if accepted else "it has none"
        if "solver" in unknown:
            known += f"; {option('solver')} goes with {option('method', 'reference')}"
        raise ValueError(f"method {method.name!r} has no option {preview(unknown)}: {known}")
    return method.settings(**options)


def _earlier(start: Solution | Mapping[str, Array] | None) -> tuple[Any, Any]:
    """The point and the memory to start from, which the method cannot spoil for their owner."""
    if isinstance(start, Solution):
        return detached((dict(start.values), {**memory_of(start), "gap": start.gap}))
    point = dict(start or {})
    for name, value in point.items():
        _require_finite(value, f"start's {name}")
    return detached(point), {}


def _require_finite(value: object, name: str) -> None:
    try:
        is_finite = np.isfinite(np.asarray(dense(value), dtype=float))
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"{name} must hold real numbers") from None
    if not is_finite.all():
        raise ValueError(
            f"{name} must be finite, but is NaN or infinite in {np.sum(~is_finite):,} of its "
            f"{is_finite.size:,} entries: replace them, or leave out {option('start')}"
        )


def _account(outcome: Outcome, tol: float, doubt: str) -> str:
    best = outcome.best
    if best.gap > tol and (suspicion := best.suspicion or doubt):
        return f"{outcome.reason}; {suspicion}"
    error = best.primal.error + best.dual.error
    is_noticeable = error >= _NOTICEABLE_ROUNDING * (best.objective - best.bound)
    if best.gap <= tol or not (
        is_noticeable or (tol < best.rounding < math.inf and not outcome.limit)
    ):
        return outcome.reason
    cause = best.cancellation or "float64 holds no more digits: ask for a larger tol"
    return f"{outcome.reason}; rounding alone leaves a gap of {best.rounding:.1e}, as {cause}"
