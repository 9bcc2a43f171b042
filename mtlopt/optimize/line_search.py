"""The two line searches: backtracking, and the exact one for a convex function."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

_MOST_LINE_STEPS = 40
# The search ends where the slope has shrunk to this share of its first value.
_FLAT = 1e-3

#: The first and second derivatives at a length along a line. The second may be None.
Slope = Callable[[float], tuple[float, float | None]]
T = TypeVar("T")


def backtrack(trial: Callable[[float], T], accepts: Callable[[T], object], most: int) -> T | None:
    """The first accepted trial, at the lengths 1, 1/2, 1/4, ...; None if `most` of them fail.

    The test of descent is the caller's, who may know the change in a form that does not cancel.
    """
    return next(filter(accepts, (trial(0.5**k) for k in range(most))), None)


@np.errstate(over="ignore", invalid="ignore")  # a slope that overflows is too far
def exact_length(slope: Slope) -> float:
    """Where a convex function is least along a line; 0 if it does not descend.

    Newton's method on its slope, or else the secant method, kept within a bracket.
    """
    initial = slope(0.0)[0]
    if not initial < 0:
        return 0.0
    low, high, length, last = 0.0, math.inf, 1.0, (0.0, initial)
    for _ in range(_MOST_LINE_STEPS):
        derivative, curvature = slope(length)
        if abs(derivative) <= -_FLAT * initial:
            return length
        low, high = (length, high) if derivative < 0 else (low, length)
        if curvature is None:
            curvature = (derivative - last[1]) / (length - last[0])
        stride, last = abs(length - last[0]), (length, derivative)
        step = -derivative / curvature if curvature > 0 else math.inf
        length += step
        # Inside a bracket, steps that fail to shrink are slower than halving it.
        if not low < length < high or (high < math.inf and abs(step) > 0.9 * stride):
            length = 4 * low if high == math.inf else math.sqrt(low * high) or high / 8
        if not low < length < high:
            break
    return low
