"""A user's own penalty as a function. What they did not declare is found by probing it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Function, Shape, covering, rescaled
from mtlopt.linalg.rounding import Rounded

# A prox at a vanishing step projects on the domain. A power of two rescales exactly.
_VANISHING = 2.0**-200
_PROBED_SIZES = (1e-6, 1.0, 1e6, 1e12)


class Declared(Function):
    """`source` has the methods of `mtlopt.Penalty`, and `supplied` names those that it wrote."""

    def __init__(self, source: Any, supplied: frozenset[str], shape: Shape) -> None:
        self.source, self.degree, self.smooth = source, source.degree, "gradient" in supplied
        self.is_norm, self.has_prox = "dual_norm" in supplied, "prox" in supplied
        self.has_cvxpy = "cvxpy" in supplied
        self._has_conjugate = self.is_norm or "conjugate" in supplied
        needs = {
            "value": "value" in supplied,
            "prox or gradient": self.has_prox or self.smooth,
            "conjugate (dual_norm, for a Norm)": self._has_conjugate,
        }
        self.missing_methods = tuple(need for need, is_met in needs.items() if not is_met)
        probe = np.random.default_rng(0).standard_normal(shape)
        with np.errstate(all="ignore"):
            self.nonnegative = self.conjugate(np.zeros(shape)) <= 0
            if "value" in supplied and not self.is_norm:
                values = np.array([self.value(size * probe) for size in _PROBED_SIZES])
                self.extended_valued = bool(np.isinf(values).any())
                self.indicator = self.extended_valued and not values[np.isfinite(values)].any()
            self._is_finite_around_zero = self._probed_conjugate(probe)

    def value(self, z: Array) -> float:
        value = float(self.source.value(z))
        return math.inf if math.isnan(value) else value

    def conjugate(self, y: Array) -> float:
        return float(self.source.conjugate(y)) if self._has_conjugate else math.inf

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        corners = (self.rounded_conjugate(corner) for corner in _corners(y, radius))
        return covering(self.rounded_conjugate(y), max(corners, key=lambda each: each.upper))

    def gauge_within(self, y: Array, radius: Array) -> float:
        return max(map(self.gauge, _corners(y, radius)))

    def prox(self, z: Array, step: Any) -> Array:
        return self.source.prox(z, float(step))

    def project(self, z: Array) -> Array:
        if not self.has_prox or math.isfinite(self.value(z)):
            return z
        nearest = self.prox(z, _VANISHING)
        # Their test of membership may leave no room for their own projection's rounding.
        inward = (
            nearest + 4.0**k * EPSILON * (move - nearest)
            for k in range(4)
            for move in (0, 2 * nearest - z)
        )
        return next((p for p in (nearest, *inward) if math.isfinite(self.value(p))), nearest)

    def gradient(self, z: Array) -> Array:
        return self.source.gradient(z) if self.smooth else np.zeros_like(z)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> tuple[Any, list[Any]]:
        return rescaled(self.source.cvxpy, z, unit, self.degree)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        if self._is_finite_around_zero or math.isfinite(self.conjugate(y)):
            return y
        return self._nearest_dual(y)

    def gauge(self, y: Array) -> float:
        if self.is_norm:
            return float(self.source.dual_norm(y))
        if math.isfinite(self.conjugate(y)):
            return 0.0
        inside, outside = 0.0, 1.0
        for _ in range(50):
            middle = (inside + outside) / 2
            is_finite = math.isfinite(self.conjugate(middle * y))
            inside, outside = (middle, outside) if is_finite else (inside, middle)
        return 1 / inside if inside else math.inf

    def dual_radius(self, size: Array) -> Array:
        if not self._is_finite_around_zero:
            return np.zeros(())
        return QUADRATIC_DUAL_RADIUS * size if self.smooth else np.ones(())

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return super().dual_scaling(y, size) if self._is_finite_around_zero else np.abs(y) / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        if self._is_finite_around_zero:
            return super().recession(shape)
        # An entry can rise forever if no dual is positive there.
        rising, falling = (self._nearest_dual(np.full(shape, sign)) == 0 for sign in (1.0, -1.0))
        return rising, falling

    def _nearest_dual(self, y: Array) -> Array:
        """The projection on the conjugate's domain, by Moreau's identity."""
        if not self.has_prox:
            return y
        return y - _VANISHING * self.prox(y / _VANISHING, 1 / _VANISHING)

    def _probed_conjugate(self, probe: Array) -> bool:
        # Well inside the domain's own extent, yet far beyond any slack that its test allows.
        extent = float(np.abs(self._nearest_dual(probe)).max()) if self.has_prox else 1e-6
        near = 1e-3 / probe.size * (extent if 0 < extent < math.inf else 1e-6) * probe
        return all(math.isfinite(self.conjugate(sign * near)) for sign in (1, -1))


def _corners(y: Array, radius: Array) -> tuple[Array, Array]:
    """Where a user's conjugate is probed for its greatest value near y: outward and inward.

    One radius would do for a function that ignores signs. More allow for one of singular values.
    """
    move = min(y.shape, default=1) * np.copysign(radius, y)
    return y + move, y - move


def prox_by_descent(gradient: Callable[[Array], Array], z: Array, step: Any) -> Array:
    """By Malitsky and Mishchenko's steps (2020), which need no values to reach rounding."""
    point, slope = z, step * gradient(z)
    rate, growth = 1.0, math.inf
    for _ in range(2000):
        move = rate * slope
        if np.linalg.norm(slope) <= 16 * EPSILON * np.linalg.norm(z) or not move.any():
            break
        point = point - move
        previous, slope = slope, step * gradient(point) + point - z
        if not (change := np.linalg.norm(slope - previous)):
            break
        new_rate = min(math.sqrt(1 + growth) * rate, float(np.linalg.norm(move) / (2 * change)))
        rate, growth = new_rate, new_rate / rate
    return point
