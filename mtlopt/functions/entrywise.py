"""Weighted sums of one scalar function: f(z) = sum_i w_i phi(z_i).

Its conjugate is sum_i w_i phi*(y_i / w_i), so integer weights are exactly repeated entries.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Function, Shape, covering
from mtlopt.functions.pieces import Intervals, Piece, intervals, taken
from mtlopt.functions.piecewise import Segment, as_pieces
from mtlopt.linalg.rounding import Rounded, total

#: The most operations in any phi or phi* here, counting exp and log as two, and the weighting.
OPERATIONS = 12
# An entry on the domain's edge may still move a little: scaling takes back what it exceeds it by.
_LEAST_SCALING = 1e-6


@dataclass(frozen=True, eq=False)
class Entrywise(Function):
    """A subclass describes phi, on arrays, by the methods that start with `each`."""

    #: They broadcast against z. A weight of zero leaves its entry free.
    weights: Array = field(default_factory=lambda: np.ones(()), kw_only=True)

    nonnegative = True
    separable = "entry"

    @property
    def metric(self) -> Array:
        return self.weights

    @property
    def slopes(self) -> tuple[Any, Any]:
        """The least and the greatest slope of phi: the ends of its conjugate's domain."""
        return -math.inf, math.inf

    @property
    def conjugate_pieces(self) -> tuple[float, Any, float] | None:
        """(a, b, c), if phi*(u) = a u^2 / 2 + b u + c |u| between `slopes`."""
        return None

    @property
    def segments(self) -> list[Segment] | None:
        """Those of phi*, in order, if phi is piecewise linear or quadratic."""
        if self.conjugate_pieces is None:
            return None
        (a, b, c), (least, most) = self.conjugate_pieces, self.slopes
        if not c:
            return [Segment(least, most, b, a)]
        return [Segment(least, 0.0, b - c, a), Segment(0.0, most, b + c, a)]

    def linear_segments(self) -> tuple[Array, Array, Array, Array] | None:
        """Every kink of a piecewise-linear phi on a vector: its entry, the slopes on its left and
        its right, and where it is. An entry's are in order."""
        if self.segments is None:
            return None
        shaped = [np.broadcast_arrays(*segment, self.weights)[:4] for segment in self.segments]
        least, most, kinks, curvature = np.stack(shaped, axis=-1)
        if curvature.any() or np.isinf(most - least).any():
            return None
        is_kink = least < most
        return np.nonzero(is_kink)[0], least[is_kink], most[is_kink], kinks[is_kink]

    def each(self, z: Array) -> Array:
        raise NotImplementedError

    def each_slope(self, z: Array) -> Array:
        raise NotImplementedError

    def each_curvature(self, z: Array) -> Array:
        """Positive second derivatives for a Newton model of a smooth phi."""
        raise NotImplementedError

    def each_derivatives(self, z: Array) -> tuple[Array, Array]:
        """Both, for solvers. They may share their work."""
        return self.each_slope(z), self.each_curvature(z)

    def each_prox(self, z: Array, step: Any) -> Array:
        return self.newton_prox(z, step, z)

    def newton_prox(self, z: Array, step: Any, v: Array) -> Array:
        """Newton's method on v + step phi'(v) = z, from v and within a bracket."""
        low, high = np.sort([v, z - step * np.nan_to_num(self.each_slope(v))], axis=0)
        for _ in range(200):
            miss = v + step * self.each_slope(v) - z
            low, high = np.where(miss < 0, v, low), np.where(miss < 0, high, v)
            with np.errstate(invalid="ignore"):
                newton = v - miss / (1 + step * self.each_curvature(v))
            v, previous = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2), v
            if np.all(np.abs(v - previous) <= 4 * EPSILON * (self.natural_scale + np.abs(v))):
                break
        return v

    def each_conjugate(self, u: Array) -> Array:
        """phi*, for u between `slopes`."""
        raise NotImplementedError

    def each_conjugate_derivatives(self, u: Array) -> tuple[Array, Array] | None:
        """The first and second of a smooth phi* that has no `conjugate_pieces`, for solvers."""
        return None

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        """phi(unit z)."""
        raise NotImplementedError

    def value(self, z: Array) -> float:
        return float(np.sum(self.weights * self.each(z)))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        value, error = total(self._weighted(self.each(z)), OPERATIONS)
        return Rounded(value, error + (0.0 if radius is None else self.max_change(z, radius)))

    def max_change(self, z: Array, radius: Array) -> float:
        # A convex phi is steepest at one end of an interval.
        steepest = np.maximum(-self.each_slope(z - radius), self.each_slope(z + radius))
        return float(np.sum(self.weights * steepest * radius))

    def conjugate(self, y: Array) -> float:
        return self.rounded_conjugate(y).value

    def rounded_conjugate(self, y: Array) -> Rounded:
        u, (least, most) = self.per_weight(y), self.slopes
        if not np.all((least <= u) & (u <= most) & np.isfinite(u)):
            return Rounded(math.inf)
        return total(self._weighted(self.each_conjugate(u)), OPERATIONS)

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        if self.is_even:
            return super().conjugate_within(y, radius)
        # A convex phi* is greatest at one end of an interval.
        middle = self.rounded_conjugate(y)
        if (ends := self._ends(y, radius)) is None:
            return Rounded(middle.value, math.inf)
        is_above = self.each_conjugate(ends[0]) < self.each_conjugate(ends[1])
        value, error = self.rounded_conjugate(np.where(is_above, y + radius, y - radius))
        return covering(middle, Rounded(value, 3 * error))  # rounding may pick the lesser end

    @property
    def is_even(self) -> bool:
        """Whether phi(-z) = phi(z) is known."""
        pieces, (least, most) = self.conjugate_pieces, self.slopes
        return pieces is not None and not np.any(pieces[1]) and bool(np.all(least == -most))

    def _ends(self, y: Array, radius: Array) -> tuple[Array, Array] | None:
        """Of each entry's interval, per unit of weight; None if any leaves the domain."""
        low, high = self.per_weight(y - radius), self.per_weight(y + radius)
        least, most = self.slopes
        is_inside = np.all((least <= low) & (high <= most) & np.isfinite(high - low))
        return (low, high) if is_inside else None

    def per_weight(self, y: Array) -> Array:
        """It may be y itself."""
        if self.weights.all():
            return y if self._is_unweighted else y / self.weights
        with np.errstate(divide="ignore"):
            return np.divide(y, self.weights, out=np.zeros(y.shape), where=y != 0)

    def prox(self, z: Array, step: Any) -> Array:
        return self.each_prox(z, step * self.weights)

    def gradient(self, z: Array) -> Array:
        return self.weights * self.each_slope(z)

    def curvature(self, z: Array) -> Array:
        return self.weights * self.each_curvature(z)

    def pieces(self, shape: Shape) -> list[Piece] | None:
        if self.segments is not None:
            return as_pieces(self.segments, self.weights, shape)
        counts, weights = self.weights > 0, np.where(self.weights > 0, self.weights, 1.0)
        least, most = (weights * end for end in self.slopes)
        inside = np.broadcast_to((np.maximum(least, -1) + np.minimum(most, 1)) / 2, shape)
        if self.each_conjugate_derivatives(inside / weights) is None:
            return None
        positions, least, most, _ = intervals(shape, counts, least, most, 0.0)

        def derivatives(y: Array) -> tuple[Array, Array]:
            whole = inside.copy()
            whole.ravel()[positions] = y
            slope, curvature = self.each_conjugate_derivatives(whole / weights)  # type: ignore[misc]
            return taken(slope, shape, positions), taken(curvature / weights, shape, positions)

        return [Intervals(positions, least, most, derivatives)]

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return cp.sum(cp.multiply(self.spread(z.shape), self.each_cvxpy(z, unit))), []

    def spread(self, shape: Shape) -> Array:
        """The weights, in the shape of z."""
        return np.broadcast_to(self.weights, shape)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        least, most = self.slopes
        if np.all(least) and np.all(most) and self.weights.all():
            return y
        return np.where((np.where(y > 0, most, least) != 0) & (self.weights > 0), y, 0.0)

    def gauge(self, y: Array) -> float:
        least, most = self.slopes
        if np.isinf(least).all() and np.isinf(most).all():
            return 0.0
        return float(self._shares(self.per_weight(y)).max(initial=0.0))

    def gauge_operations(self, size: int) -> int:
        return 16

    def dual_radius(self, size: Array) -> Array:
        least, most = self.slopes
        return self.weights * np.minimum(np.minimum(-least, most), size)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        u, (least, most) = self.per_weight(y), self.slopes
        usual = np.abs(u).mean() or np.minimum(most - least, size) / 100
        to_zero = np.where((least == 0) | (most == 0), np.abs(u), usual)
        return self.weights * to_zero * np.maximum(1 - self._shares(u), _LEAST_SCALING) / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        (least, most), free = self.slopes, self.spread(shape) == 0
        return free | (most == 0), free | (least == 0)

    @property
    def _is_unweighted(self) -> bool:
        return self.weights.ndim == 0 and bool(self.weights == 1)

    def _weighted(self, terms: Array) -> Array:
        return terms if self._is_unweighted else self.weights * terms

    def _shares(self, u: Array) -> Array:
        """How much of the way to its end of the domain each entry is."""
        least, most = self.slopes
        return np.divide(u, np.where(u > 0, most, least), out=np.zeros(u.shape), where=u != 0)
