"""How a time limit reaches into long work, and leaves out the loading of compiled code.

Work that can be dropped calls `check_time`, which raises once the moment given to `until` is past.
Work that must end with an answer, but can give a poorer one sooner, goes by `due`. Every solve
does, so one `within` limits a whole fit.
"""

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

from mtlopt.arrays import positive_number
from mtlopt.errors import LimitWarning

Result = TypeVar("Result")

#: What choosing weights or variances may take of the time left. The rest is for solving with them.
SHARE_OF_SEARCH = 0.7


class OutOfTimeError(Exception):
    """Raised by `check_time`, and caught by whoever set the deadline."""


class _Clock(threading.local):
    deadline = math.inf
    due = math.inf
    #: All that this thread has spent on loading and compiling.
    loading = 0.0
    #: Set once nobody waits for this thread's work.
    dropped: threading.Event | None = None


_clock = _Clock()


def loading_seconds() -> float:
    return _clock.loading


def count_as_loading(seconds: float) -> None:
    _clock.loading += seconds
    _clock.deadline += seconds
    _clock.due += seconds


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Within it, `check_time` raises once `time.perf_counter()` is past the deadline."""
    outer, loading, _clock.deadline = _clock.deadline, _clock.loading, deadline
    try:
        yield
    finally:
        _clock.deadline = outer + (_clock.loading - loading)


def check_time() -> None:
    """Call between the pieces of any work that may be long, and that can be dropped."""
    if time.perf_counter() > _clock.deadline or (_clock.dropped and _clock.dropped.is_set()):
        raise OutOfTimeError


def handed_on(dropped: threading.Event) -> Callable[[], None]:
    """What a new thread calls to take this one's limits. `dropped` brings its deadline forward."""
    limits = {"deadline": _clock.deadline, "due": _clock.due, "dropped": dropped}
    return lambda: vars(_clock).update(limits)


@contextmanager
def due_by(moment: float) -> Iterator[None]:
    """Within it, `due` is that moment."""
    outer, loading, _clock.due = _clock.due, _clock.loading, moment
    try:
        yield
    finally:
        _clock.due = outer + (_clock.loading - loading)


def due() -> float:
    """The `time.perf_counter()` by which the work in hand should have ended."""
    return _clock.due


def seconds_left() -> float:
    return _clock.due - time.perf_counter()


def within(time_limit: float | None) -> AbstractContextManager[None]:
    """A user's limit, from now on. One that is already in force may be sooner."""
    seconds = math.inf if time_limit is None else positive_number(time_limit, "time_limit")
    return due_by(min(_clock.due, time.perf_counter() + seconds))


def share_of_time(share: float) -> AbstractContextManager[None]:
    """For work that must leave the rest of the time to what follows it."""
    return due_by(min(_clock.due, time.perf_counter() + share * seconds_left()))


@contextmanager
def dropped_when_due(spare: float = 0.0) -> Iterator[None]:
    """Leave the block at the first `check_time` after it is due, or `spare` seconds sooner."""
    with suppress(OutOfTimeError), until(_clock.due - spare):
        yield


def in_time(result: Result) -> Result:
    """`check_time` after some work, whose result may be a poor one if it ended late."""
    check_time()
    return result


def warn_if_late(what: str) -> None:
    """After work that settles for less when it is due."""
    if seconds_left() <= 0:
        check_time()
        warnings.warn(f"the time limit {what}", LimitWarning, stacklevel=3)
