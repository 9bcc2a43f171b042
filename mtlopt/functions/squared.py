"""Squares and other powers of norms.

For a norm N with dual norm N*, the conjugate of N^q is (q - 1) (N* / q)^(q / (q - 1)). Its
subgradients are q N(v)^(q - 1) times those of N, so its prox is N's own prox v, at the threshold t
that solves t = step q N(v)^(q - 1).
"""

import math
from functools import cache
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, as_form, cp, rescaled
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Cones, Function, Shape
from mtlopt.functions.norms import bracketed_root, shrunk_by_square
from mtlopt.linalg.rounding import UPWARD, Rounded, gamma


class Power(Function):
    """A power above 1 of a norm, which may leave some entries free."""

    nonnegative = True
    degree: float

    def __init__(self, norm: Function, power: float = 2) -> None:
        self.norm, self.degree, self.spectral = norm, power, norm.spectral
        self.has_prox, self.has_cvxpy = norm.has_prox, norm.has_cvxpy
        self.missing_methods = norm.missing_methods or (
            () if norm.is_norm else ("dual_norm, for its conjugate",)
        )

    @property
    def growth(self) -> Array | None:
        return None if self.norm.growth is None else self.norm.growth**self.degree

    def value(self, z: Array) -> float:
        return rounded_power(Rounded(self.norm.value(z)), self.degree).value

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return rounded_power(self.norm.rounded_value(z, radius), self.degree)

    def max_change(self, z: Array, radius: Array) -> float:
        norm = Rounded(self.norm.value(z), self.norm.max_change(z, radius))
        return rounded_power(norm, self.degree).error

    def conjugate(self, y: Array) -> float:
        return self.rounded_conjugate(y).value

    def rounded_conjugate(self, y: Array) -> Rounded:
        return self._of_gauge(self.norm.gauge(y) if self.norm.is_norm else math.inf, y.size)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        gauge = self.norm.gauge_within(y, radius) if self.norm.is_norm else math.inf
        return self._of_gauge(gauge, y.size)

    def _of_gauge(self, gauge: float, size: int) -> Rounded:
        q, base = self.degree, gauge / self.degree
        # The exponent is off by two roundings, which is as if the base were by 2 |log base|.
        exponent = 2 * abs(math.log(base)) + 1 if q != 2 and 0 < base < math.inf else 0
        error = gamma(self.norm.gauge_operations(size) + exponent + 1) * base
        value, error = rounded_power(Rounded(base, error), q / (q - 1))
        return Rounded((q - 1) * value, (q - 1) * (error + gamma(2) * (value + error) * (q != 2)))

    def prox(self, z: Array, step: Any) -> Array:
        norm, q, step = self.norm, self.degree, float(np.max(step))
        if (by_formula := norm.prox_of_power(z, step, q)) is not None:
            return by_formula

        at = norm.proxes(z)

        def threshold(v: Array) -> float:
            return step * q * rounded_power(Rounded(norm.value(v)), q - 1).value

        @cache  # the search asks again for its ends, and so does the answer
        def shrunk(t: float) -> Array:
            return at(t) if t else z

        # A prox never raises the norm, and past the dual norm it leaves none.
        most = min(threshold(z), norm.gauge(norm.admissible(z)) if norm.is_norm else math.inf)
        return shrunk(bracketed_root(lambda t: t - threshold(shrunk(t)), 0.0, most))

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return rescaled(
            lambda Z: cvxpy_power(self.norm.cvxpy(Z), self.degree), z, unit, self.degree
        )

    def psd_cones(self, shape: Shape) -> Cones:
        return self.norm.psd_cones(shape)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return self.norm.admissible(y, size)

    def dual_radius(self, size: Array) -> Array:
        q = self.degree
        return QUADRATIC_DUAL_RADIUS * self.norm.dual_radius(size) ** q * size ** (q - 1)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        least = self.norm.dual_radius(size) ** self.degree * size ** (self.degree - 2) / 100
        return np.maximum(self.norm.dual_scaling(y, size), least)

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        return self.norm.recession(shape)


class Exclusive(Function):
    """The sum of the squares of the rows' l1 norms."""

    nonnegative = True
    degree = 2
    separable = "row"

    @property
    def growth(self) -> Array:
        return np.ones(())

    def value(self, z: Array) -> float:
        return float(np.sum(np.abs(z).sum(axis=1) ** 2))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        value = self.value(z)
        # Squaring doubles the error of each row's sum.
        error = gamma(2 * z.shape[1] + len(z)) * value
        return Rounded(value, error + (0.0 if radius is None else self.max_change(z, radius)))

    def max_change(self, z: Array, radius: Array) -> float:
        moves = np.broadcast_to(radius, z.shape).sum(axis=1)
        return float(moves @ (2 * np.abs(z).sum(axis=1) + moves))

    def conjugate(self, y: Array) -> float:
        return float(np.sum(np.abs(y).max(axis=1) ** 2) / 4)

    def prox(self, z: Array, step: Any) -> Array:
        return np.sign(z) * shrunk_by_square(np.abs(z), step)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return rescaled(lambda Z: cp.sum(cp.square(cp.sum(cp.abs(Z), axis=1))), z, unit, 2)

    def dual_radius(self, size: Array) -> Array:
        return QUADRATIC_DUAL_RADIUS * size


def rounded_power(number: Rounded, q: float) -> Rounded:
    """Of a number that is not negative. The error holds for q >= 1, by the mean value theorem."""
    value, error = number
    try:
        power = value * value if q == 2 else math.pow(max(value, 0.0), q)
        if not math.isfinite(power) or not error:
            return Rounded(power, gamma(2) * power if math.isfinite(power) else 0.0)
        top = number.upper
        return Rounded(power, UPWARD * q * math.pow(top, q) * (error / top) + gamma(2) * power)
    except OverflowError:
        return Rounded(math.inf)


def cvxpy_power(form: Any, q: float) -> CvxpyForm:
    """Of a norm's CVXPY form, whose sign CVXPY may not see. A power cone keeps q exact."""
    norm, constraints = as_form(form)
    if q == 2:
        return cp.square(norm if norm.is_nonneg() else cp.pos(norm)), constraints
    base, power = cp.Variable(), cp.Variable()
    return power, [*constraints, norm <= base, cp.PowCone3D(power, 1.0, base, 1 / q)]
