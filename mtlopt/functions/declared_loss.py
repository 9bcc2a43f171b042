"""A user's own entrywise loss as a function. What they did not declare is found by probing it."""

import math
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.rounding import Rounded, added, gamma

# A slope this steep is as good as unbounded, and one this flat as zero.
_STEEPEST, _FLATTEST = 1e100, 1e-100


class DeclaredLoss(Entrywise):
    """`source` has the methods of `mtlopt.Loss`, and `supplied` names those that it wrote."""

    def __init__(
        self, source: Any, supplied: frozenset[str], y: Array, weights: Array, unit: float
    ) -> None:
        super().__init__(weights=weights)
        self.source, self.y, self.natural_scale = source, y, unit
        self.smooth, self.has_prox = "gradient" in supplied, "prox" in supplied
        needs = {
            "value": "value" in supplied,
            "prox or gradient": self.smooth or self.has_prox,
            "conjugate": "conjugate" in supplied,
        }
        self.missing_methods = tuple(need for need, is_met in needs.items() if not is_met)
        self._slopes: tuple[Any, Any] = -math.inf, math.inf
        self.nonnegative = False
        if "conjugate" not in self.missing_methods:
            least = -self.each_conjugate(np.zeros(y.shape))
            if not np.isfinite(least).all():
                raise ValueError(
                    f"{source.name} must be bounded below, but its conjugate at 0 is infinite"
                )
            self.nonnegative, self._slopes = (
                bool(least.min() >= 0),
                (-self._edge(-1), self._edge(1)),
            )
            # One that still falls far out on a flat side never gets to its least value.
            side = (self._slopes[1] == 0).astype(float) - (self._slopes[0] == 0)
            far = self.each(30 * unit * side) if "value" in supplied else least
            self.attained = not np.any((side != 0) & (far > least))
            self.separation = "targets that all pull one way", "its rows can be fitted ever better"

    @property
    def slopes(self) -> tuple[Any, Any]:
        return self._slopes

    def each(self, z: Array) -> Array:
        return self._called("value", z)

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        # Its formula may round z or y before anything cancels.
        own = gamma(4) * (
            np.abs(z) + self.natural_scale + np.abs(self.y) * (self.natural_scale != 1)
        )
        return super().rounded_value(z, own if radius is None else own + radius)

    def max_change(self, z: Array, radius: Array) -> float:
        each = self.each(z)
        moves = np.maximum(*(np.abs(self.each(z + sign * radius) - each) for sign in (1, -1)))
        return float(np.sum(self.weights * moves))

    def each_conjugate(self, u: Array) -> Array:
        return (
            np.full(u.shape, math.inf)
            if "conjugate" in self.missing_methods
            else self._called("conjugate", u)
        )

    def rounded_conjugate(self, y: Array) -> Rounded:
        # Its terms may cancel down from the dual times a prediction.
        radius = gamma(8) * float(np.sum(np.abs(y) * (self.natural_scale + np.abs(self.y))))
        return added(super().rounded_conjugate(y), Rounded(0.0, radius))

    def each_slope(self, z: Array) -> Array:
        if self.smooth:
            return self._called("gradient", z)
        step = math.sqrt(EPSILON) * (self.natural_scale + np.abs(z))
        slope = (self.each(z + step) - self.each(z - step)) / (2 * step)
        return np.clip(slope, *self.slopes)

    def each_curvature(self, z: Array) -> Array:
        step = 1e-5 * (self.natural_scale + np.abs(z))
        curvature = (self.each_slope(z + step) - self.each_slope(z - step)) / (2 * step)
        return np.maximum(curvature, 1e-6 * (curvature.mean() or self.natural_scale**-2))

    def each_prox(self, z: Array, step: Any) -> Array:
        if self.has_prox:
            return self._called("prox", z, np.broadcast_to(step, z.shape))
        # Newton's method on v + step phi'(v) = z, within a bracket.
        v, (low, high) = z, np.sort([z, z - step * np.nan_to_num(self.each_slope(z))], axis=0)
        for _ in range(200):
            miss = v + step * self.each_slope(v) - z
            low, high = np.where(miss < 0, v, low), np.where(miss < 0, high, v)
            with np.errstate(invalid="ignore"):
                newton = v - miss / (1 + step * self.each_curvature(v))
            v, previous = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2), v
            if np.all(np.abs(v - previous) <= 4 * EPSILON * (self.natural_scale + np.abs(v))):
                break
        return v

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return self.source.cvxpy(unit * z, self.y)

    def _called(self, method: str, z: Array, *more: Any) -> Array:
        with np.errstate(all="ignore"):
            each = np.asarray(getattr(self.source, method)(z, self.y, *more), dtype=float)
        if each.shape != z.shape:
            raise ValueError(
                f"{self.source.name}'s {method} must give a number for each prediction, in their "
                f"shape {z.shape}, but gave {each.shape}"
            )
        return each

    def _edge(self, sign: int) -> Array:
        """How far the conjugate's domain goes one way. Floats sort as their bits do."""
        inside, outside = (np.full(self.y.shape, end).view(np.int64) for end in (0.0, _STEEPEST))
        while np.any(outside - inside > 1):
            middle = inside + (outside - inside) // 2
            is_finite = np.isfinite(self.each_conjugate(sign * middle.view(float)))
            inside, outside = (
                np.where(is_finite, middle, inside),
                np.where(is_finite, outside, middle),
            )
        edge = inside.view(float)
        return np.where(edge > _STEEPEST / 2, math.inf, edge * (edge > _FLATTEST))
