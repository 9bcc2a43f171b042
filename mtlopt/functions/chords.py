"""The conjugate of a smooth convex phi, bounded above from its values and slopes alone.

At a slope, phi*(phi'(z)) = z phi'(z) - phi(z). Between two slopes, the convex phi* lies under its
chord. If phi'(low) <= u <= phi'(high), then the greatest u z - phi(z) lies between those points,
and so for any z between them

    phi*(u) <= u z - phi(z) + |u - phi'(z)| (high - low),

which at either end lies over that chord. A safeguarded secant method makes the last term
negligible. Where no two slopes bracket u, nothing is proved.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, total

# The search ends once the last term is this share of a usual u z, or after so many slopes.
_NEGLIGIBLE, _MOST_STEPS = 1e-14, 200


class Bracket(NamedTuple):
    """The slopes at `low` and `high` enclose the dual's ball. That at z is within `miss` of it."""

    low: Array
    high: Array
    z: Array
    miss: Array


class Chords(Entrywise):
    """A subclass says how far rounding can take `each` and `each_slope` from the exact ones."""

    smooth = True

    def shift(self, z: Array) -> Array:
        """They are those of an argument this near to z, but for the next two errors."""
        raise NotImplementedError

    def value_error(self, z: Array, value: Array) -> Array:
        raise NotImplementedError

    def slope_error(self, z: Array, slope: Array) -> Array:
        raise NotImplementedError

    def guess(self, u: Array) -> Array:
        """Where to start looking for the slope u."""
        raise NotImplementedError

    def each_conjugate(self, u: Array) -> Array:
        value, error = self.conjugates(u, np.zeros(()))
        return value + error

    def rounded_conjugate(self, y: Array) -> Rounded:
        return self.conjugate_within(y, np.zeros(()))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        if (ends := self._ends(y, radius)) is None:
            middle = self.rounded_conjugate(y).value if radius.any() else math.inf
            return Rounded(middle, math.inf)
        u = self.per_weight(y)
        widest = np.maximum(u - ends[0], ends[1] - u) + gamma(2) * np.abs(u)
        value, error = (
            self.weights * np.where(self.weights > 0, part, 0.0)
            for part in self.conjugates(u, widest)
        )
        return added(total(value, 2), Rounded(0.0, UPWARD * float(error.sum())))

    @np.errstate(all="ignore")
    def conjugates(self, u: Array, radius: Array) -> tuple[Array, Array]:
        """u z - phi(z) at the best z; and how far above that phi* can be within `radius` of u."""
        low, high, z, miss = self._bracket(u, radius)
        value, shift = self.each(z), self.shift(z)
        width = np.maximum(high, z) - np.minimum(low, z) + self.shift(low) + self.shift(high)
        error = miss * (width + 2 * shift) + radius * np.abs(z) + self.value_error(z, value)
        error += (np.abs(u) + radius) * (2 * shift + gamma(2) * np.abs(z))
        is_proved = np.isfinite(error)
        gain = u * z - value
        error += self.excess(u, z, np.where(is_proved, gain + error, np.inf))
        return np.where(is_proved, gain, np.inf), np.where(is_proved, error, 0.0)

    def excess(self, u: Array, z: Array, bound: Array) -> Any:
        """What to add to a bound on phi*(u), where the slopes are not to be trusted."""
        return 0.0

    def _bracket(self, u: Array, radius: Array) -> Bracket:
        """Steps double until there is a point on each side. They bisect if a secant does badly."""
        low, high = np.full(u.shape, -np.inf), np.full(u.shape, np.inf)
        z = best = last = self.guess(u) + np.zeros(u.shape)
        least = before = high
        step, is_open = self.natural_scale, self.spread(u.shape) > 0
        enough = _NEGLIGIBLE * self.natural_scale * (np.abs(u) + np.abs(u).mean())
        for _ in range(_MOST_STEPS):
            slope = self.each_slope(z)
            off, doubt = slope - u, radius + self.slope_error(z, slope)
            # An overflow proves no side, but it does say which way to go back.
            is_finite = np.isfinite(off)
            low = np.where(is_open & is_finite & (off <= -doubt), z, low)
            high = np.where(is_open & is_finite & (off >= doubt), z, high)
            is_best = is_open & (np.abs(off) + doubt < least)
            best, least = np.where(is_best, z, best), np.where(is_best, np.abs(off) + doubt, least)
            is_level = np.abs(off) < doubt
            is_tight = is_level | (least * (high - low) <= enough) | (high - low <= self.shift(z))
            if not (is_open := is_open & ~(is_tight & np.isfinite(high - low))).any():
                break
            secant = z - off * (z - last) / (off - before)
            is_good = (low < secant) & (secant < high) & (np.abs(off) < np.abs(before) / 2)
            inside = np.where(is_good, secant, (low + high) / 2)
            outward = np.where(np.isinf(low), np.minimum(z, high) - step, np.maximum(z, low) + step)
            after = np.where(np.isfinite(high - low), inside, outward)
            after = np.where(is_finite, after, (last + z) / 2)
            last, before = np.where(is_finite, z, last), np.where(is_finite, off, before)
            z, step = np.where(is_open, after, z), 2 * step
        return Bracket(low, high, best, least)
