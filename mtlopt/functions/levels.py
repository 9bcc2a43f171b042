"""Losses that ignore the level of each group of predictions, as the multinomial and Cox's do."""

from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Function
from mtlopt.linalg.rounding import gamma


class LevelFree(Function):
    """Its gradient is `means(z) - observed`. So a dual sums to zero over each of `groups`, and is
    at least `-observed`.

    No floats sum to zero exactly, so `conjugate_within` speaks only of the duals that do. The check
    shows that there is one, by taking each group's level as a free variable.
    """

    smooth = True
    attained = False
    natural_scale = 1.0
    groups: Array
    observed: Array

    def means(self, z: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def sum_rounding(self) -> float:
        """The relative error of a group's sum."""
        return gamma(int(np.bincount(self.groups.ravel()).max()) + 2)

    def conjugate(self, y: Array) -> float:
        # A group is summed to balance it, and summed again here.
        allowed = 2 * self.sum_rounding * self._sums(np.abs(y))
        if np.any(np.abs(self._sums(y)) > allowed):
            return np.inf
        return self.conjugate_within(y, np.zeros(y.shape)).value

    def gauge_within(self, y: Array, radius: Array) -> float:
        return self.gauge(np.where(self.observed > 0, y - radius, 0.0))

    def gradient(self, z: Array) -> Array:
        return LevelFree.zero_sum(self, self.means(z) - self.observed)

    def max_change(self, z: Array, radius: Array) -> float:
        # Within the radius, no mean changes by more than this factor, and so no slope by more than
        # this.
        means = self.means(z)
        steepest = np.abs(means - self.observed) + means * np.expm1(
            2 * radius.max() + gamma(z.size)
        )
        return float(np.sum(steepest * radius))

    def admissible(self, y: Array, size: Any = np.inf) -> Array:
        return np.where(self.observed > 0, y, np.maximum(y, 0.0))

    def zero_sum(self, y: Array) -> Array:
        above, below = (self._sums(np.maximum(side, 0.0)) for side in (y, -y))
        least = np.minimum(above, below)
        up, down = (np.divide(least, s, out=np.zeros(len(s)), where=s > 0) for s in (above, below))
        return y * np.where(y > 0, up[self.groups], down[self.groups])

    def gauge(self, y: Array) -> float:
        return float(np.divide(-y, self.observed, out=np.zeros(y.shape), where=y < 0).max())

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.maximum(self.observed + y, 0.0)

    def _sums(self, entries: Array) -> Array:
        return np.bincount(self.groups.ravel(), entries.ravel())
