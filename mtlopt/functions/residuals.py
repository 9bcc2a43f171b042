"""Entrywise functions that are least at zero. They serve for residuals and for weights alike."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, in_column
from mtlopt.functions.groups import ResidualNorms
from mtlopt.linalg.rounding import UPWARD, Rounded, added


class Square(Entrywise):
    """z^2."""

    smooth = True
    degree = 2
    conjugate_pieces = 0.5, 0.0, 0.0

    @property
    def sparse_group_weights(self) -> Array | None:
        return in_column(self.weights, 2)

    @property
    def squares(self) -> Array:
        return self.weights

    growth = squares

    def each(self, z: Array) -> Array:
        return z * z

    def each_slope(self, z: Array) -> Array:
        return 2 * z

    def each_curvature(self, z: Array) -> Array:
        return np.full(z.shape, 2.0)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z / (1 + 2 * step)

    def each_conjugate(self, u: Array) -> Array:
        return u * u / 4

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        factors = np.sqrt(self.spread(z.shape)) * unit
        largest = float(factors.max()) or 1.0
        return largest**2 * cp.sum_squares(cp.multiply(factors / largest, z)), []

    def dual_radius(self, size: Array) -> Array:
        return QUADRATIC_DUAL_RADIUS * self.weights * size

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return 2 * self.weights


class Absolute(Entrywise):
    """|z|."""

    is_norm = True
    degree = 1
    conjugate_pieces = 0.0, 0.0, 0.0
    slopes = -1.0, 1.0

    @property
    def sparse_group_weights(self) -> Array | None:
        return in_column(self.weights, 0)

    @property
    def growth(self) -> Array:
        return self.weights

    def each(self, z: Array) -> Array:
        return np.abs(z)

    def each_slope(self, z: Array) -> Array:
        return np.sign(z)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z - np.clip(z, -step, step)

    def each_conjugate(self, u: Array) -> Array:
        return np.zeros(u.shape)

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return cp.multiply(unit, cp.abs(z))

    def gauge(self, y: Array) -> float:
        return float(np.abs(self.per_weight(y)).max(initial=0.0))

    def dual_radius(self, size: Array) -> Array:
        return self.weights


@dataclass(frozen=True, eq=False)
class Huber(Entrywise):
    """z^2 up to |z| = delta, and 2 delta |z| - delta^2 beyond."""

    delta: float

    smooth = True
    conjugate_pieces = 0.5, 0.0, 0.0

    @property
    def slopes(self) -> tuple[float, float]:
        return -2 * self.delta, 2 * self.delta

    def each(self, z: Array) -> Array:
        capped = np.minimum(np.abs(z), self.delta)
        return capped * (2 * np.abs(z) - capped)

    def each_slope(self, z: Array) -> Array:
        return 2 * np.clip(z, -self.delta, self.delta)

    def each_curvature(self, z: Array) -> Array:
        size = np.maximum(np.abs(z), self.delta)
        return np.where(size > self.delta, 0.1 * self.delta / size, 2.0)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z - 2 * step * np.clip(z / (1 + 2 * step), -self.delta, self.delta)

    def each_conjugate(self, u: Array) -> Array:
        return u * u / 4

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return unit**2 * cp.huber(z, self.delta / unit)


@dataclass(frozen=True, eq=False)
class Quantile(Entrywise):
    """max(-tau z, (1 - tau) z), of z = f - y. `tau` broadcasts."""

    tau: Any

    degree = 1
    conjugate_pieces = 0.0, 0.0, 0.0

    @property
    def slopes(self) -> tuple[Any, Any]:
        return -self.tau, 1 - self.tau

    def each(self, z: Array) -> Array:
        return np.maximum(-self.tau * z, (1 - self.tau) * z)

    def each_slope(self, z: Array) -> Array:
        return (z > 0) - self.tau * (z != 0)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z - np.clip(z, -step * self.tau, step * (1 - self.tau))

    def each_conjugate(self, u: Array) -> Array:
        return np.zeros(u.shape)

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return unit * (cp.pos(z) - cp.multiply(np.broadcast_to(self.tau, z.shape), z))


@dataclass(frozen=True, eq=False)
class Insensitive(Entrywise):
    """max(0, |z| - epsilon)."""

    epsilon: float

    slopes = -1.0, 1.0

    def each(self, z: Array) -> Array:
        return np.maximum(np.abs(z) - self.epsilon, 0.0)

    def each_slope(self, z: Array) -> Array:
        return np.sign(z) * (np.abs(z) > self.epsilon)

    def each_prox(self, z: Array, step: Any) -> Array:
        return z - np.sign(z) * np.clip(np.abs(z) - self.epsilon, 0.0, step)

    def each_conjugate(self, u: Array) -> Array:
        return self.epsilon * np.abs(u)

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        return unit * cp.pos(cp.abs(z) - self.epsilon / unit)

    @property
    def conjugate_pieces(self) -> tuple[float, float, float]:
        return 0.0, 0.0, self.epsilon

    def dual_scaling(self, y: Array, size: Array) -> Array:
        # Inside the tube a dual rests at zero, where its conjugate has a kink.
        share = np.abs(self.per_weight(y))
        return self.weights * np.maximum(share * (1 - share), 1e-6 * share.mean()) / size


@dataclass(frozen=True, eq=False)
class Refactored(Square):
    """A sum of squares s plus a constant, which stands for a quadratic q that was factored.

    At every point, |q - (s + constant)| <= relative_error * s + absolute. An infinite error means
    that no such thing is proved: then there is no bound, and the value is only that of s.

    Attributes:
        original: What q was given as: a matrix R, or each task's `Summary`.
        aliased: The features that some task's statistics take as dependent on the others.
        of_rows: Whether q is a sum of squares itself.
        reason: Why the relative_error is as large as it is, and the remedy, in the user's words.
    """

    relative_error: float = 0.0
    absolute: float = 0.0
    constant: float = 0.0
    original: Any = None
    aliased: tuple[int, ...] = ()
    of_rows: bool = False
    reason: str = ""

    @property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return self.of_rows or (self.relative_error < 1 and self.constant >= self.absolute)

    @property
    def degree(self) -> int | None:  # type: ignore[override]
        return None if self.constant else 2

    def value(self, z: Array) -> float:
        return super().value(z) + self.constant

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        squares = super().rounded_value(z, radius)
        return added(squares, Rounded(self.constant, _excess(self, squares)))

    def rounded_conjugate(self, y: Array) -> Rounded:
        """That of (1 - relative_error) s is the conjugate of s over 1 - relative_error."""
        squares, e = super().rounded_conjugate(y), self.relative_error
        error = squares.upper * e / (1 - e) + self.absolute if e < 1 else math.inf
        return added(squares, Rounded(-self.constant, UPWARD * error))

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return super().cvxpy(z, unit)[0] + self.constant, []


@dataclass(frozen=True, eq=False)
class RefactoredNorms(ResidualNorms):
    """Norms g that stand for the roots f of factored quadratics, with the fields of `Refactored`.

    At every point, g - absolute <= f <= (1 + relative_error) g + absolute.
    """

    relative_error: float = 0.0
    absolute: float = 0.0
    original: Any = None
    aliased: tuple[int, ...] = ()
    reason: str = ""

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        norms = super().rounded_value(z, radius)
        return added(norms, Rounded(0.0, _excess(self, norms)))

    def rounded_conjugate(self, y: Array) -> Rounded:
        error = UPWARD * self.absolute if self.relative_error < math.inf else math.inf
        return added(super().rounded_conjugate(y), Rounded(0.0, error))


def _excess(function: Refactored | RefactoredNorms, value: Rounded) -> float:
    share = function.relative_error if function.relative_error < math.inf else 0.0
    return UPWARD * (share * value.upper + function.absolute)
