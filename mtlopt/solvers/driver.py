"""The one loop that judges proposals, keeps the best and decides when to stop."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any

from mtlopt.arrays import Array, one_of, positive_integer, positive_number, preview
from mtlopt.errors import LimitWarning
from mtlopt.problems.program import Evidence, Program, relative_gap
from mtlopt.problems.solution import Record, Solution, Status
from mtlopt.solvers.run import Choice, Method, Run

# A bound this far above a feasible value is no rounding error.
_CONTRADICTION = 1e-6


def methods(program: Program) -> Mapping[str, Method]:
    return _family(program).METHODS


def solve(
    program: Program,
    *,
    tol: float = 1e-6,
    method: str = "auto",
    time_limit: float | None = None,
    max_iter: int | None = None,
    callback: Callable[[Record], object] | None = None,
    start: Solution | Mapping[str, Array] | None = None,
    warn: bool = True,
    **options: Any,
) -> Solution:
    began = time.perf_counter()
    run = Run(positive_number(tol, "tol"))
    if time_limit is not None:
        run.deadline = began + positive_number(time_limit, "time_limit")
    most = math.inf if max_iter is None else positive_integer(max_iter, "max_iter")
    if isinstance(start, Solution):
        run.start, run.memory = start.values, dict(start._memory)
    elif start is not None:
        run.start = start
    method, run.reason = _choose(program, method)

    values: Mapping[str, Array] = {}
    history: list[Record] = []
    proposals = _proposals(program, method, run, options)
    try:
        for iteration, proposal in enumerate(proposals, start=1):
            evidence = program.judge(proposal)
            if evidence.objective <= run.objective:
                values = evidence.values
            _absorb(run, evidence, program.rounding_level)
            elapsed = time.perf_counter() - began
            history.append(Record(iteration, elapsed, run.objective, run.bound, run.gap))
            if callback is not None and callback(history[-1]) is True:
                run.give_up("the callback's request")
            elif run.seconds_left <= 0:
                run.give_up("the time limit")
            elif iteration >= most:
                run.give_up(f"max_iter={max_iter}")
            if run.gap <= run.tol or run.limit:
                break
    finally:
        getattr(proposals, "close", lambda: None)()

    if not math.isfinite(run.objective):
        cause = f" before {run.limit}" if run.limit else ""
        raise RuntimeError(f"method {method!r} ({run.reason}) found no feasible point{cause}")
    status = Status.OPTIMAL if run.gap <= tol else Status.LIMIT if run.limit else Status.UNPROVED
    if status is Status.LIMIT and warn:
        message = f"{method} stopped at {run.limit}, with gap {run.gap:.2g} above tol={tol:g}"
        warnings.warn(message, LimitWarning, stacklevel=3)
    return Solution(
        objective=run.objective,
        bound=run.bound,
        gap=run.gap,
        status=status,
        method=method,
        reason=run.reason,
        history=tuple(history),
        values=values,
        model=program.model(values),
        seconds=time.perf_counter() - began,
        _memory=run.memory,
    )


def _family(program: Program) -> Any:
    # Loaded on demand, so that a problem pays only for its own solvers' imports.
    return import_module(f"mtlopt.solvers.{program.family}")


def _choose(program: Program, method: str) -> Choice:
    if one_of(method, "method", ["auto", *methods(program)]) == "auto":
        return _family(program).choose(program)
    return Choice(method, "requested")


def _proposals(program: Program, name: str, run: Run, options: dict[str, Any]) -> Iterator[Any]:
    method = methods(program)[name]
    accepted = list(inspect.signature(method).parameters)[2:]
    if unknown := [option for option in options if option not in accepted]:
        known = f"its options are {preview(accepted)}" if accepted else "it has none"
        raise ValueError(f"method {name!r} has no option {preview(unknown)}: {known}")
    return method(program, run, **options)


def _absorb(run: Run, evidence: Evidence, rounding_level: float) -> None:
    # Written as comparisons so that a NaN never becomes the best.
    if evidence.objective < run.objective:
        run.objective = float(evidence.objective)
    if evidence.bound > run.bound:
        run.bound = float(evidence.bound)
    if run.bound - run.objective > max(_CONTRADICTION * abs(run.objective), rounding_level):
        raise RuntimeError(
            f"the bound {run.bound:.9g} exceeds the feasible value {run.objective:.9g}, so some "
            "term's conjugate or kernel is wrong: run mtlopt.check_term on your own terms"
        )
    run.bound = min(run.bound, run.objective)
    run.gap = relative_gap(run.objective, run.bound, rounding_level)
