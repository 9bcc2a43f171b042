"""Tasks that nothing couples, solved a batch at a time and on threads, each to its own gap."""

import math
import time
from collections.abc import Callable, Generator
from functools import partial
from typing import TypeAlias

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import OutOfTimeError, check_time, loading_seconds
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.linalg.designs import Design
from mtlopt.sums.repair import Proposal
from mtlopt.threads import blas_threads, mapped, one_blas_thread

# The share of `tol` that the tasks aim at first, and what multiplies it after each check.
_FIRST_AIM, _TIGHTER = 0.9, 0.1
# Shorter products would leave threads waiting for the interpreter.
_THREADED_NONZEROS = 200_000
# Until one has been timed, a check's seconds for each prediction or coefficient, and for each
# multiplication of a product.
_CHECK_PER_ENTRY, _CHECK_PER_NONZERO = 2e-7, 4e-9
# Unfinished work is proposed after this many seconds, or so many checks' time if that is longer.
_NEWS, _CHECKS_BETWEEN = 1.0, 10
# A check cannot be cut short. It may be planned to end this many seconds past the limit.
_GRACE = 0.4

#: The work on one batch. After each step it yields what would store its iterate for a proposal.
#: It returns the name of the limit that it met, if any.
Work: TypeAlias = Generator[Callable[[], None], None, str | None]


class _Turns:
    """Work that can be paused, and taken up again on any thread."""

    def __init__(self, work: Work) -> None:
        self._work, self.is_done = work, False
        self.limit: str | None = None

    def advance(self, moment: float, *, at_least_once: bool = False) -> None:
        store = None
        try:
            while at_least_once or time.perf_counter() < moment:
                check_time()
                store, at_least_once = next(self._work), False
        except StopIteration as end:
            self.is_done, self.limit = True, end.value
        finally:
            if store is not None:
                store()


def has_rows(design: Design) -> Array:
    """Marks the tasks with any. Where nothing couples them, the others' coefficients are zero."""
    T = design.source[1]
    return np.ones(T, bool) if design.task is None else np.bincount(design.task, minlength=T) > 0


def batches_of(design: Design, size: int) -> list[Array]:
    tasks = np.flatnonzero(has_rows(design))
    return np.split(tasks, range(size, len(tasks), size))


def in_batches(
    design: Design,
    batches: list[Array],
    improve: Callable[[Array, float], Work],
    propose: Callable[[], Proposal],
    progress: Progress,
) -> Steps[Proposal]:
    """`improve` takes a batch of tasks to a relative gap."""
    T, aim, nonzeros = design.source[1], _FIRST_AIM * progress.tol, design.nonzeros
    threads = min(blas_threads(), len(batches)) if nonzeros >= _THREADED_NONZEROS * T else 1
    entries = math.prod(design.source) + math.prod(design.target)
    check = _CHECK_PER_ENTRY * entries + _CHECK_PER_NONZERO * nonzeros
    # The driver allows for a check only once it has timed one.
    reserve = max(min(check - _GRACE, progress.seconds_left / 2), 0.0) * (progress.gap == math.inf)
    while True:
        before, turns = progress.gap, [_Turns(improve(tasks, aim)) for tasks in batches]
        while left := [each for each in turns if not each.is_done]:
            end = progress.deadline - reserve - loading_seconds()
            try:
                with one_blas_thread():
                    # Compiled code is loaded on this thread, whose clock allows for that.
                    left[0].advance(-math.inf, at_least_once=True)
                    news = time.perf_counter() + max(_NEWS, _CHECKS_BETWEEN * check)
                    advance = partial(_Turns.advance, moment=min(news, end + loading_seconds()))
                    mapped(advance, [each for each in left if not each.is_done], threads, nonzeros)
            except OutOfTimeError:
                end = -math.inf
            began, is_late = time.perf_counter(), time.perf_counter() >= end + loading_seconds()
            yield propose()
            if is_late:
                return OUT_OF_TIME
            check, reserve = time.perf_counter() - began, 0.0
        limit = next((each.limit for each in turns if each.limit), None)
        has_stalled = aim < _TIGHTER**3 * progress.tol and progress.gap >= before
        if limit or has_stalled or aim < EPSILON:
            return limit
        aim *= _TIGHTER
