"""Losses of the margins m = s z, for signs s of -1 and +1. Their duals are u = -s a, a >= 0."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, xlog1py, xlogy

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.rounding import Rounded


@dataclass(frozen=True, eq=False)
class Margin(Entrywise):
    signs: Array

    natural_scale = 1.0
    #: The largest a.
    steepest: ClassVar[float] = 1.0

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        positive = self.signs > 0
        return np.where(positive, -self.steepest, 0.0), np.where(positive, 0.0, self.steepest)

    def max_change(self, z: Array, radius: Array) -> float:
        return float(np.sum(np.abs(self.gradient(z - self.signs * radius)) * radius))

    def margins(self, z: Array) -> Array | None:
        return np.where(self.weights > 0, self.signs * z, np.inf) if self.attained else None

    def vanishes_near(self, z: Array, radius: Array) -> bool:
        return self.attained and self.value(z + self.signs * radius) == 0

    def gauge(self, y: Array) -> float:
        return float(np.abs(self.per_weight(y)).max()) / self.steepest

    def _margins(self, z: Any, unit: Any) -> Any:
        return cp.multiply(unit * self.signs, z)


class Hinge(Margin):
    """max(0, 1 - m)."""

    @property
    def conjugate_pieces(self) -> tuple[float, Array, float]:
        return 0.0, self.signs, 0.0

    def each(self, z: Array) -> Array:
        return np.maximum(1 - self.signs * z, 0.0)

    def each_slope(self, z: Array) -> Array:
        return -self.signs * (self.signs * z < 1)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z + self.signs * np.clip(1 - self.signs * z, 0.0, step)

    def each_conjugate(self, u: Array) -> Array:
        return self.signs * u

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return cp.pos(1 - self._margins(z, unit))


class SquaredHinge(Margin):
    """max(0, 1 - m)^2."""

    smooth = True
    steepest = np.inf

    @property
    def conjugate_pieces(self) -> tuple[float, Array, float]:
        return 0.5, self.signs, 0.0

    def each(self, z: Array) -> Array:
        return np.maximum(1 - self.signs * z, 0.0) ** 2

    def each_slope(self, z: Array) -> Array:
        return -2 * self.signs * np.maximum(1 - self.signs * z, 0.0)

    def each_curvature(self, z: Array) -> Array:
        return np.where(self.signs * z <= 1, 2.0, 1e-3)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z - step * self.each_slope(z) / (1 + 2 * step)

    def each_conjugate(self, u: Array) -> Array:
        return u * (self.signs + u / 4)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        shortfall = cp.pos(1 - self._margins(z, unit))
        return cp.sum_squares(cp.multiply(np.sqrt(self.spread(z.shape)), shortfall)), []


class Logistic(Margin):
    """log(1 + exp(-m))."""

    smooth = True
    attained = False
    separation = "one class only", "the classes can be separated"

    def each(self, z: Array) -> Array:
        margins = self.signs * z
        return np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0.0)

    def each_slope(self, z: Array) -> Array:
        return -self.signs * expit(-self.signs * z)

    def each_curvature(self, z: Array) -> Array:
        tail = np.exp(-np.abs(z))
        return np.maximum(tail / (1 + tail) ** 2, 1e-10)

    def each_derivatives(self, z: Array) -> tuple[Array, Array]:
        slope = self.each_slope(z)
        miss = np.abs(slope)
        return slope, np.maximum(miss * (1 - miss), 1e-10)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        value, error = self.rounded_conjugate(y)
        if (ends := self._ends(y, radius)) is None:
            return Rounded(value, np.inf)
        # Over a step r, each of the two entropies moves by at most r (1 - log r).
        width = np.maximum(ends[1] - ends[0], np.finfo(float).tiny)
        return Rounded(value, error + 2 * float(np.sum(self.weights * width * (1 - np.log(width)))))

    def each_prox(self, z: Array, step: Any) -> Array:
        """Solves m = v + step / (1 + exp(m)) for the margin m."""
        # By the equation's symmetry m >= 0 suffices. There it is concave, so Newton's steps
        # rise to the root from any start below it.
        v = self.signs * z
        mirrored = v < -step / 2
        v = np.where(mirrored, -v - step, v)
        # As m - v >= step exp(-m) / 2, it is at least Lambert's W(e^L), and so L - log L if L > 1.
        level = np.log(np.maximum(step / 2, 1e-300))
        L = level - v
        m = np.maximum(np.where(L > 1, level - np.log(np.maximum(L, 1.0)), v), 0.0)
        for _ in range(100):
            tail = np.exp(-m)
            share = tail / (1 + tail)
            move = (v + step * share - m) / (1 + step * share * (1 - share))
            m += move
            if move.max() < 1e-7:  # the next would be its square
                break
        return self.signs * np.where(mirrored, -m, m)

    def each_conjugate(self, u: Array) -> Array:
        a = np.abs(u)
        return xlogy(a, a) + xlog1py(1 - a, -a)

    def each_conjugate_derivatives(self, u: Array) -> tuple[Array, Array]:
        a = -self.signs * u
        return self.signs * np.log((1 - a) / a), 1 / (a * (1 - a))

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return cp.logistic(-self._margins(z, unit))


class Softplus(Logistic):
    """log(1 + exp(z)), with every sign -1."""

    separation = "", "some of its entries fall forever"
