"""What still fits in the time limit. A check cannot be cut short, so it must be foreseen."""

import math
import timeit
from functools import cached_property

import numpy as np

from mtlopt.arrays import Matrix
from mtlopt.core.method import Progress
from mtlopt.linalg.kernels import Kernel
from mtlopt.linalg.tiles import TILE_COLUMNS, TILE_ENTRIES, Panels

# Work may be planned to end this many seconds past the limit.
_GRACE = 0.5
_TIMED_ORDER = 200
_USUAL_VALUES_A_ROW = 3_000


class TimeForecast:
    """It times one tile and one product on one thread, and only if there is a limit."""

    def __init__(self, kernel: Kernel, X: Matrix, progress: Progress) -> None:
        self._kernel, self._X, self._progress = kernel, X, progress

    def allows(self, values: float, flops: float = 0.0) -> bool:
        """Whether so many kernel values, and so many flops beside, end in time."""
        return self.seconds(values, flops) <= max(self._progress.seconds_left, 0) + _GRACE

    def seconds(self, values: float, flops: float = 0.0) -> float:
        """How long they take; or 0, where there is no limit and so no need to know."""
        if self._progress.deadline == math.inf:
            return 0.0
        return values * self._seconds_per_value + flops * self._seconds_per_flop

    @cached_property
    def _seconds_per_value(self) -> float:
        kernel, X, n = self._kernel, self._X, self._X.shape[0]
        rows, columns = (
            np.linspace(0, n - 1, min(n, most), dtype=np.intp)
            for most in (TILE_ENTRIES // TILE_COLUMNS // 2, TILE_COLUMNS)
        )
        panels = Panels(kernel, kernel.anchors(X, columns), TILE_COLUMNS, n * _USUAL_VALUES_A_ROW)
        seconds = timeit.repeat(lambda: list(panels(X[rows])), number=1, repeat=3)
        return min(seconds) / len(rows) / len(columns)

    @cached_property
    def _seconds_per_flop(self) -> float:
        first, second = np.ones((2, _TIMED_ORDER, _TIMED_ORDER))
        return min(timeit.repeat(lambda: first @ second, number=1, repeat=3)) / 2 / _TIMED_ORDER**3
