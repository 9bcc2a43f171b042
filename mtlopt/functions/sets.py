"""Sets, as functions that are zero inside and infinite outside. The conjugate is their support."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Cones, Function, Shape, covering
from mtlopt.functions.norms import Nuclear, l1_threshold, row_norms
from mtlopt.functions.pieces import Piece, intervals
from mtlopt.linalg import spectral
from mtlopt.linalg.rounding import Rounded, gamma, total

# A bound this many times the usual size of its entry is as good as absent, to a dual point.
_DISTANT = 1e3
# A curved set must hold exactly, so a projection lands this share inside it.
_MARGIN = 2.0**-42


class Set(Function):
    nonnegative = True
    extended_valued = True
    indicator = True

    def prox(self, z: Array, step: Any) -> Array:
        return self.project(z)

    def max_change(self, z: Array, radius: Array) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Box(Set):
    """lower <= z <= upper, where the bounds broadcast and may be infinite."""

    lower: Array
    upper: Array

    separable = "entry"

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.lower, self.upper

    def value(self, z: Array) -> float:
        return 0.0 if np.all((self.lower <= z) & (z <= self.upper)) else math.inf

    def conjugate(self, y: Array) -> float:
        return self.rounded_conjugate(y).value

    def rounded_conjugate(self, y: Array) -> Rounded:
        return _finite_total(self._supports(y))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        greatest = np.maximum(self._supports(y - radius), self._supports(y + radius))
        return covering(self.rounded_conjugate(y), _finite_total(greatest))

    def _supports(self, y: Array) -> Array:
        return y * np.where(y > 0, self.upper, np.where(y < 0, self.lower, 0.0))

    def project(self, z: Array) -> Array:
        return np.clip(z, self.lower, self.upper)

    def pieces(self, shape: Shape) -> list[Piece]:
        lower, upper = self.lower, self.upper
        return [
            intervals(shape, lower == upper, -np.inf, np.inf, lower),
            intervals(shape, (lower < upper) & np.isfinite(upper), 0.0, np.inf, upper),
            intervals(shape, (lower < upper) & np.isfinite(lower), -np.inf, 0.0, lower),
        ]

    def active_bounds(self, z: Array, within: Array) -> Array:
        return (z <= self.lower + within) | (z >= self.upper - within)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        lower, upper = (np.broadcast_to(b / unit, z.shape) for b in (self.lower, self.upper))
        fixed = lower == upper
        constraints = [z[fixed] == lower[fixed]] if fixed.any() else []
        for sign, limits in ((-1, -lower), (1, upper)):
            if (finite := np.isfinite(limits) & ~fixed).any():
                constraints.append(sign * z[finite] <= limits[finite])
        return cp.Constant(0.0), constraints

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        lower, upper = self._near(size)
        return np.where(np.where(y > 0, upper, lower), y, 0.0)

    def dual_radius(self, size: Array) -> Array:
        return np.where(np.logical_and(*self._near(size)), math.inf, 0.0)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.where(self.lower == self.upper, np.abs(y).mean(), np.abs(y)) / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        return np.broadcast_to(np.isinf(self.upper), shape), np.broadcast_to(
            np.isinf(self.lower), shape
        )

    def _near(self, size: Any) -> tuple[Array, Array]:
        """Whether each entry has a lower bound, and an upper, that it might come to rest on."""
        inside = np.clip(0.0, self.lower, self.upper)
        return inside - self.lower < _DISTANT * size, self.upper - inside < _DISTANT * size


@dataclass(frozen=True, eq=False)
class NuclearBall(Set):
    radius: float

    spectral = True

    def value(self, z: Array) -> float:
        return self.rounded_value(z).value

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return Rounded(0.0 if Nuclear().rounded_value(z, radius).upper <= self.radius else math.inf)

    def conjugate(self, y: Array) -> float:
        return self.radius * spectral.spectral_norm(y)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        value, error = self.rounded_conjugate(y)
        return Rounded(value, error + self.radius * float(np.linalg.norm(radius)))

    def project(self, z: Array) -> Array:
        U, sigma, Vt = spectral.svd(z)
        radius = self.radius * (1 - _MARGIN - 4 * gamma(z.size + 8))
        if not (level := l1_threshold(sigma[None], radius).item()):
            return z
        kept = np.maximum(sigma - level, 0.0)
        # The subtraction cancels where z is far outside.
        return (U * kept * (radius / (kept.sum() or 1.0))) @ Vt

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        largest = np.max(unit)
        norm, _ = Nuclear().cvxpy(z, unit / largest)
        return cp.Constant(0.0), [norm <= self.radius / largest]

    def psd_cones(self, shape: Shape) -> Cones:
        return Nuclear().psd_cones(shape)

    def dual_radius(self, size: Array) -> Array:
        return np.where(self.radius < _DISTANT * size.size * size, math.inf, 0.0)


@dataclass(frozen=True, eq=False)
class RowBudget(Set):
    """At most k rows are non-zero. Its convex hull is everything, so only a zero dual is finite."""

    k: int

    convex = False

    def value(self, z: Array) -> float:
        return 0.0 if np.count_nonzero(z.any(axis=1)) <= self.k else math.inf

    def conjugate(self, y: Array) -> float:
        return math.inf if y.any() else 0.0

    def project(self, z: Array) -> Array:
        kept = np.zeros_like(z)
        rows = np.argsort(-row_norms(z), kind="stable")[: self.k]
        kept[rows] = z[rows]
        return kept

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return np.zeros_like(y)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        raise ValueError(
            'at_most_rows has no convex CVXPY form: method="reference" enumerates its supports'
        )


def _finite_total(terms: Array) -> Rounded:
    return total(terms) if np.isfinite(terms).all() else Rounded(math.inf)
