"""The two ways to refuse a file, and the one way to accept something without proof.

A comparison of balls is true only if it holds for all their members. So every test in this package
is written as what must be true, and a ball that is too wide or not finite fails it.
"""

from contextvars import ContextVar
from typing import Any

import numpy as np

ASSUMPTIONS: ContextVar[list[str]] = ContextVar("assumptions")


class Damaged(ValueError):
    """The file states no convex problem that this checker can read."""


class Unconfirmed(ValueError):
    """The file does not prove what it claims."""


def expect(condition: Any, otherwise: str) -> None:
    if not np.all(condition):
        raise Damaged(otherwise)


def within(count: float, limit: float, what: str) -> None:
    if count > limit:
        raise Damaged(f"it is too large: it has {count:,} {what}, and the limit is {limit:,}")


def require(condition: Any, otherwise: str) -> None:
    if not np.all(condition):
        raise Unconfirmed(otherwise)


def assume(convention: str) -> None:
    """The result lists every one of these."""
    ASSUMPTIONS.get([]).append(convention)
