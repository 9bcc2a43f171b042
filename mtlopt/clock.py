"""How a time limit reaches into long set-up work, and leaves out the loading of compiled code."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTimeError(Exception):
    """Raised by `check_time`, and caught by whoever set the deadline."""


class _Clock(threading.local):
    deadline = math.inf
    #: When the proposal that is being judged is due.
    due = math.inf
    #: All that this thread has spent on loading and compiling.
    loading = 0.0


_clock = _Clock()


def loading_seconds() -> float:
    return _clock.loading


def count_as_loading(seconds: float) -> None:
    _clock.loading += seconds
    _clock.deadline += seconds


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
    if time.perf_counter() > _clock.deadline:
        raise OutOfTimeError


@contextmanager
def due_by(moment: float) -> Iterator[None]:
    """For work that must end with an answer, but can give a poorer one sooner: see `due`."""
    outer, _clock.due = _clock.due, moment
    try:
        yield
    finally:
        _clock.due = outer


def due() -> float:
    """The `time.perf_counter()` by which a repair should have ended."""
    return _clock.due
