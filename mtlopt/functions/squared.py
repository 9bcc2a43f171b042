"""Squares of norms.

For a norm N with dual norm N*, the conjugate of N^2 is N*^2 / 4. Its subgradients are 2 N(v) times
those of N, so its prox is N's own prox v, at the threshold t that solves t = 2 step N(v).
"""

import math
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, as_form, cp, rescaled
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Cones, Function, Shape
from mtlopt.functions.norms import bracketed_root, shrunk_by_square
from mtlopt.linalg.rounding import UNIT, Rounded, gamma


class Squared(Function):
    """The square of a norm, which may leave some entries free."""

    nonnegative = True
    degree = 2

    def __init__(self, norm: Function) -> None:
        self.norm, self.spectral = norm, norm.spectral
        self.has_prox, self.has_cvxpy = norm.has_prox, norm.has_cvxpy
        self.missing_methods = norm.missing_methods or (
            () if norm.is_norm else ("dual_norm, for its conjugate",)
        )

    @property
    def growth(self) -> Array | None:
        return None if self.norm.growth is None else self.norm.growth**2

    def value(self, z: Array) -> float:
        return self.rounded_value(z).value

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return rounded_square(self.norm.rounded_value(z, radius))

    def max_change(self, z: Array, radius: Array) -> float:
        return rounded_square(Rounded(self.norm.value(z), self.norm.max_change(z, radius))).error

    def conjugate(self, y: Array) -> float:
        return self.rounded_conjugate(y).value

    def rounded_conjugate(self, y: Array) -> Rounded:
        half = self.norm.gauge(y) / 2 if self.norm.is_norm else math.inf
        # As for any gauge: an operation for each entry, and a few more.
        return rounded_square(Rounded(half, gamma(y.size + 8) * half))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        if not self.norm.is_norm:
            return Rounded(math.inf)
        half = self.norm.gauge_within(y, radius) / 2
        return rounded_square(Rounded(half, gamma(y.size + 8) * half))

    def prox(self, z: Array, step: Any) -> Array:
        norm, step = self.norm, float(np.max(step))
        if (by_formula := norm.prox_of_square(z, step)) is not None:
            return by_formula
        # A prox never raises the norm, and past the dual norm it leaves none.
        most = 2 * step * norm.value(z)
        most = min(most, norm.gauge(norm.admissible(z))) if norm.is_norm else most

        def shrunk(threshold: float) -> Array:
            return norm.prox(z, threshold) if threshold else z

        return shrunk(bracketed_root(lambda t: t - 2 * step * norm.value(shrunk(t)), 0.0, most))

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return rescaled(lambda Z: cvxpy_square(self.norm.cvxpy(Z)), z, unit, 2)

    def psd_cones(self, shape: Shape) -> Cones:
        return self.norm.psd_cones(shape)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return self.norm.admissible(y, size)

    def dual_radius(self, size: Array) -> Array:
        return QUADRATIC_DUAL_RADIUS * self.norm.dual_radius(size) ** 2 * size

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.maximum(self.norm.dual_scaling(y, size), self.norm.dual_radius(size) ** 2 / 100)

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


def rounded_square(number: Rounded) -> Rounded:
    value, error = number
    if not math.isfinite(square := value * value):
        return Rounded(square)
    return Rounded(square, error * (2 * abs(value) + error) + UNIT * square)


def cvxpy_square(form: Any) -> CvxpyForm:
    """The square of a norm's CVXPY form, whose sign CVXPY may not see."""
    norm, constraints = as_form(form)
    return cp.square(norm if norm.is_nonneg() else cp.pos(norm)), constraints
