"""A user's loss that has a value and a gradient, and no conjugate.

Its bound rests on its convexity and its gradient, so both are held against its values: on a grid
when it is declared, and around each point that a bound is taken from.
"""

from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.chords import Chords
from mtlopt.functions.user_loss import UserLoss
from mtlopt.linalg.rounding import gamma

# The grid's distances from its centre, and those around a bound's point, in natural scales.
_GRID, _AROUND = 4.0 ** np.arange(-2, 21), 10.0 ** np.arange(-6, 2)
# Past these shares of the values involved, a contradiction is no rounding, and is refused.
_WRONG_ON_GRID, _WRONG_AROUND = 1e-4, 1e-6
# Two far slopes that differ by less than this share have reached their limit.
_LEVEL = 1e-9


def user_loss(
    source: Any, supplied: frozenset[str], y: Array, scale: float, weights: Array
) -> UserLoss:
    """One that falls without end has no conjugate to bound, and only the reference takes it."""
    if "conjugate" not in supplied and supplied >= {"value", "gradient"}:
        least, most = (smooth := SmoothUserLoss(source, supplied, y, scale, weights=weights)).slopes
        if np.all(least <= 0) and np.all(most >= 0):
            return smooth
    return UserLoss(source, supplied, y, scale, weights=weights)


class SmoothUserLoss(Chords, UserLoss):
    """Each method is taken to be exact to 12 roundings, at an argument within `shift` of z."""

    shift = UserLoss.shift

    def __post_init__(self) -> None:
        vars(self).update(has_prox="prox" in self.supplied, has_cvxpy="cvxpy" in self.supplied)
        for method in (self.each, self.each_slope):  # they raise if these are not its targets
            method(self.guess(self.y))

    @cached_property
    def nonnegative(self) -> bool:  # type: ignore[override]
        distinct, _ = self._distinct
        return bool(np.all(distinct.each_conjugate(np.zeros(distinct.y.shape)) <= 0))

    @cached_property
    def attained(self) -> bool:  # type: ignore[override]
        side = np.subtract(self.slopes[1] == 0, self.slopes[0] == 0, dtype=float)
        return not np.any(side * self.each_slope(30 * self.natural_scale * side) < 0)

    @cached_property
    def slopes(self) -> tuple[Any, Any]:
        """A little inside the limits, so that rounding still lets some slope pass a dual there."""
        distinct, index = self._distinct
        assert isinstance(distinct, SmoothUserLoss)
        least, most = (way * (1 - gamma(32)) * distinct._limit(way)[index] for way in (-1, 1))
        return least, most

    def value_error(self, z: Array, value: Array) -> Array:
        return gamma(12) * np.abs(value)

    def slope_error(self, z: Array, slope: Array) -> Array:
        return gamma(12) * np.abs(slope)

    def guess(self, u: Array) -> Array:
        if self.source.link == "exp":
            return np.log(np.where(self.y > 0, self.y, 1.0))
        return self.y * (self.source.link == "identity")

    @np.errstate(all="ignore")
    def each_conjugate_derivatives(self, u: Array) -> tuple[Array, Array] | None:
        """An interior-point piece needs the same ends to be finite in every entry."""
        if any(np.ptp(1 * np.isinf(end)) for end in self.slopes):
            return None
        z = self._bracket(u, np.zeros(())).z
        return z, 1 / self.each_curvature(z)

    def excess(self, u: Array, z: Array, bound: Array) -> Array:
        """No u z - phi(z) may exceed the bound. These steps see a third of a parabola's excess."""
        most, size = np.zeros(z.shape), np.abs(u * z) + np.abs(bound)
        for step in (*-_AROUND, *_AROUND):
            value = self.each(other := z + step * self.natural_scale)
            rounding = gamma(12) * np.abs(value) + 2 * np.abs(u) * self.shift(other)
            most = np.fmax(most, u * other - value - rounding - bound)
            size = size + np.abs(value) if abs(step) == 1 else size
        self._refuse(most > _WRONG_AROUND * size, z)
        return 4 * most

    @np.errstate(all="ignore")
    def _limit(self, way: int) -> Array:
        """Of the slope one way. On the grid, a secant must lie between the slopes at its ends."""
        z = centre = self.guess(self.y)
        value, slope, before = self.each(z), way * self.each_slope(z), np.full(z.shape, np.nan)
        size = np.abs(self.each(z + way * self.natural_scale))
        for distance in self.natural_scale * _GRID:
            far = centre + way * distance
            its_value, its_slope = self.each(far), way * self.each_slope(far)
            is_seen = np.isfinite(its_slope)
            rise, run = its_value - value, np.abs(far - z)
            off = np.maximum(slope * run - rise, rise - its_slope * run)
            self._refuse(off > _WRONG_ON_GRID * (size + np.abs(value) + np.abs(its_value)), far)
            z, value, slope, before = np.where(
                is_seen, (far, its_value, its_slope, slope), (z, value, slope, before)
            )
        is_level = np.abs(slope - before) <= _LEVEL * np.abs(slope)
        return np.where(is_level, slope, np.where(slope <= 0, 0.0, np.inf))

    def _refuse(self, is_wrong: Array, z: Array) -> None:
        if (is_wrong := is_wrong & (self.weights > 0)).any():
            k = is_wrong.argmax()
            raise ValueError(
                f"{self.source.name}'s values contradict its gradient near f = {z.flat[k]:.6g} at "
                f"y = {self.y.flat[k]:.6g}: either the gradient is wrong, or the loss is not convex"
            )
