"""What one problem of a path leaves for the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_left: ContextVar[dict[object, Any]] = ContextVar("left")


@contextmanager
def reusing() -> Iterator[None]:
    """Within it, `left_over` is one dict on this thread. It is let go at the end."""
    token = _left.set({})
    try:
        yield
    finally:
        _left.reset(token)


def left_over() -> dict[object, Any]:
    """Empty outside a path. Any problem may have filled it, so test that what it holds fits."""
    return _left.get({})
