"""One intercept b for all tasks. While it is held, they are separate problems.

Their least total is a convex function of b, whose slope is the sum of the loss's duals. The secant
method finds its zero, within a bracket. The tasks are solved only as accurately as that needs.
"""

import math
from collections.abc import Callable

import numpy as np

from mtlopt.arrays import Array
from mtlopt.sums.form import Summand

# A slope is about as accurate as the square root of the tasks' gap.
_ROUGHEST, _MARGIN = 1e-2, 0.03
_MOST_GROWTH, _MOST_MOVES = 8.0, 60
# An inaccurate slope may have the wrong sign, so a bracket's end lasts only so many moves.
_MEMORY = 6


class SharedIntercept:
    """`duals` gives the loss's, from the tasks' latest solutions.

    Attributes:
        accuracy: The relative gap that the tasks should reach before the next move.
    """

    def __init__(self, loss: Summand, b: Array, duals: Callable[[], Array]) -> None:
        self.b, self._duals, self.accuracy = b, duals, _ROUGHEST
        self._scale = float(np.mean(loss.function.natural_scale + np.abs(loss.offset))) or 1.0
        self._points: list[tuple[float, float]] = []  # each b so far, with its slope

    def move(self, tol: float) -> bool:
        """Whether it may still be what keeps the gap above `tol`."""
        b, slope = self.b.item(), float((u := self._duals()).sum())
        imbalance = abs(slope) / (float(np.abs(u).sum()) or 1.0)
        self.b = self.b - np.sign(slope) * self._length(b, slope, imbalance * self._scale)
        self._points.append((b, slope))
        has_moves = len(self._points) < _MOST_MOVES
        self.accuracy = has_moves * min(_ROUGHEST, (_MARGIN * imbalance) ** 2)
        return has_moves and imbalance > _MARGIN * tol

    def _length(self, b: float, slope: float, guess: float) -> float:
        if not self._points or b == self._points[-1][0]:
            return guess
        last, last_slope = self._points[-1]
        curvature, stride = (slope - last_slope) / (b - last), abs(b - last)
        length = abs(slope) / curvature if curvature > 0 else math.inf
        recent = self._points[-_MEMORY:]
        ends = [abs(b - end) for end, other in recent if other * slope < 0 < (b - end) * slope]
        if not ends:
            return min(length, max(_MOST_GROWTH * stride, guess))
        return length if length < 0.9 * min(ends) else min(ends) / 2
