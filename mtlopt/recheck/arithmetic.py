"""NumPy arrays of Arb's balls."""

import math
from typing import Any

import numpy as np
from flint import arb

from .verdicts import require, within

Balls = Any
#: In all a file's arrays together, and in any array that the checker makes of them.
MOST_ENTRIES = 20_000_000
BITS, UNIT, ZERO, ONE = 192, 2.0**-53, arb(0), arb(1)

exact = np.frompyfunc(arb, 1, 1)
#: max(0, x), entry by entry.
positive = np.frompyfunc(lambda x: ZERO if x <= 0 else x.nonnegative_part(), 1, 1)
#: The square root of what is known not to be negative.
root = np.frompyfunc(lambda x: x.nonnegative_part().sqrt(), 1, 1)


def zeros(*shape: int) -> Balls:
    within(math.prod(shape), MOST_ENTRIES, "entries in one array")
    return np.full(shape, ZERO, object)


def total(x: Balls) -> arb:
    return sum(np.ravel(x), ZERO)


def squared(x: Balls) -> Balls:
    return x * x  # Arb's own power fails on a ball about zero


def sums_by(group: Any, x: Balls, count: int) -> Balls:
    """The sums of the entries, or rows, of x in each group."""
    np.add.at(sums := zeros(count, *x.shape[group.ndim :]), group, x)
    return sums


def above(x: Balls) -> Balls:
    """Each ball's upper end. Those are points, so they can be sorted."""
    require([each.is_finite() for each in np.ravel(x)], "some value cannot be enclosed")
    return np.array([each.upper() for each in np.ravel(x)], object).reshape(np.shape(x))


def largest(x: Balls) -> arb:
    return max(above(x).ravel())


def least(x: Balls) -> arb:
    return -largest(-np.asarray(x, object))
