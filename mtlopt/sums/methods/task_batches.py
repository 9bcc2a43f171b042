"""Tasks that nothing couples, solved a batch at a time and on threads, each to its own gap.

The batches take turns, so that a solve that is cut short leaves every task with a model.
"""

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
from mtlopt.sums.methods.shared_intercept import SharedIntercept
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
# Paused work holds its arrays. More batches than this take turns only under a time limit.
_MOST_KEPT = 16

#: The work on one batch. After each step it yields what would store its iterate for a proposal.
#: It returns the name of the limit that it met, if any.
Work: TypeAlias = Generator[Callable[[], None], None, str | None]


class _Turns:
    """Work that can be paused, and taken up again on any thread.

    Attributes:
        credit: The seconds that are left of its turn.
    """

    def __init__(self, begin: Callable[[], Work]) -> None:
        self._begin, self._work = begin, begin()
        self.is_done, self.credit = False, 0.0
        self.limit: str | None = None

    def advance(self, moment: float, *, keep: bool = True, at_least_once: bool = False) -> None:
        """Unless it is to `keep` its state past its turn, the next begins from what it stored."""
        store = None
        try:
            while at_least_once or (self.credit > 0 and time.perf_counter() < moment):
                began = time.perf_counter() - loading_seconds()
                check_time()
                store, at_least_once = next(self._work), False
                self.credit -= time.perf_counter() - loading_seconds() - began
        except StopIteration as end:
            self.is_done, self.limit = True, end.value
        finally:
            if store is not None:
                store()
        if not keep and self.credit <= 0:
            self._work = self._begin()


def _go_round(turns: list[_Turns], news: float, end: float, threads: int, nonzeros: int) -> None:
    """Until `news`, if that is before the `end`. Each round shares out half the time left."""
    stop = min(news, end)
    while (left := [each for each in turns if not each.is_done]) and time.perf_counter() < stop:
        keep = len(left) <= _MOST_KEPT
        if all(each.credit <= 0 for each in left):
            seconds = (stop if keep else end) - time.perf_counter()
            for each in left:
                each.credit = seconds * min(threads / len(left), 1) / 2
        mapped(partial(_Turns.advance, moment=stop, keep=keep), left, threads, nonzeros)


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
    shared: SharedIntercept | None,
) -> Steps[Proposal]:
    """`improve` takes a batch of tasks to a relative gap."""
    T, aim, nonzeros = design.source[1], _FIRST_AIM * progress.tol, design.nonzeros
    threads = min(blas_threads(), len(batches)) if nonzeros >= _THREADED_NONZEROS * T else 1
    entries = math.prod(design.source) + math.prod(design.target)
    check = _CHECK_PER_ENTRY * entries + _CHECK_PER_NONZERO * nonzeros
    news = time.perf_counter() - loading_seconds() + max(_NEWS, _CHECKS_BETWEEN * check)
    while True:
        before, accuracy = progress.gap, max(aim, shared.accuracy if shared else 0.0)
        turns = [_Turns(partial(improve, tasks, accuracy)) for tasks in batches]
        while left := [each for each in turns if not each.is_done]:
            end = progress.deadline - loading_seconds()
            try:
                with one_blas_thread():
                    # Compiled code is loaded on this thread, whose clock allows for that.
                    left[0].advance(-math.inf, at_least_once=True)
                    _go_round(
                        left, news + loading_seconds(), end + loading_seconds(), threads, nonzeros
                    )
            except OutOfTimeError:
                end = -math.inf
            began, is_late = time.perf_counter(), time.perf_counter() >= end + loading_seconds()
            is_rough = accuracy > aim and all(each.is_done and not each.limit for each in left)
            if is_rough and not is_late and began - loading_seconds() < news:
                break
            yield propose()
            if is_late:
                return OUT_OF_TIME
            check = time.perf_counter() - began
            news = time.perf_counter() - loading_seconds() + max(_NEWS, _CHECKS_BETWEEN * check)
        limit = next((each.limit for each in turns if each.limit), None)
        is_moving = shared is not None and shared.move(progress.tol)
        is_tight = aim < _TIGHTER**3 * progress.tol
        if limit or (not is_moving and (aim < EPSILON or (is_tight and progress.gap >= before))):
            return limit
        if accuracy == aim and not (is_moving and is_tight):
            aim *= _TIGHTER
