"""A user's loss on its targets. The traits that it does not declare are found by probing it.

The check reads its `value` and `conjugate` alone, so a wrong trait or probe costs only time.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions import piecewise
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.piecewise import Segment
from mtlopt.linalg.rounding import Rounded, added, gamma

# A slope this steep is as good as unbounded, and one this flat as zero.
_STEEPEST, _FLATTEST = 1e100, 1e-100
# What a user's method raises on arrays of another shape than it was written for.
SHAPE_ERRORS = ValueError, IndexError, TypeError


@dataclass(frozen=True, eq=False)
class UserLoss(Entrywise):
    """`source` has the methods of `mtlopt.Loss`, and `supplied` names those that it wrote."""

    source: Any
    supplied: frozenset[str]
    y: Array
    natural_scale: float = 1.0

    separation = "targets that are all on one side", "its rows can be fitted ever better"
    is_even = False

    def __post_init__(self) -> None:
        vars(self).update(
            has_prox="prox" in self.supplied,
            has_cvxpy="cvxpy" in self.supplied,
            has_conjugate="conjugate" in self.supplied,
        )
        needs = {
            "value": "value" in self.supplied,
            "prox or gradient": "gradient" in self.supplied or self.has_prox,
            "conjugate": self.has_conjugate,
        }
        least = -self.each_conjugate(np.zeros(self.y.shape))
        if self.has_conjugate and not np.isfinite(least).all():
            raise ValueError(
                f"{self.source.name} must be bounded below, but its conjugate at 0 is infinite"
            )
        missing = tuple(need for need, is_met in needs.items() if not is_met)
        vars(self).update(missing_methods=missing, nonnegative=bool(least.min() >= 0))

    @cached_property
    def slopes(self) -> tuple[Any, Any]:
        if not self.has_conjugate:
            return -math.inf, math.inf
        distinct, index = self._distinct
        return -distinct._domain_end(-1)[index], distinct._domain_end(1)[index]

    @cached_property
    def smooth(self) -> bool:  # type: ignore[override]
        if not (self.has_prox and self.segments):
            return "gradient" in self.supplied
        return all(np.all((s.curvature > 0) | (s.least == s.most)) for s in self.segments)

    @cached_property
    def attained(self) -> bool:  # type: ignore[override]
        # One that still falls far out on a flat side never gets to its least value.
        side = np.subtract(self.slopes[1] == 0, self.slopes[0] == 0, dtype=float)
        if "value" not in self.supplied or not side.any():
            return True
        far, least = self.each(30 * self.natural_scale * side), -self.each_conjugate(0 * side)
        return not np.any((side != 0) & (far > least + gamma(8) * np.abs(least)))

    @cached_property
    def segments(self) -> list[Segment] | None:
        if self.missing_methods:
            return None
        # Most losses are of f - y or have few targets. One that is curved shows it on any target.
        nearest = self.y.flat[np.abs(self.y).argmin()]
        if one := self._on_targets(np.array([nearest])):
            if (found := one._found_segments()) is None:
                return None
            shifted = [each._replace(slope=each.slope + self.y - nearest) for each in found]
            if self.has_segments(shifted):
                return shifted
        distinct, index = self._distinct
        found = distinct._found_segments()
        return found and [Segment(*(part[index] for part in each)) for each in found]

    @cached_property
    def conjugate_pieces(self) -> tuple[float, Any, float] | None:
        if not (segments := self.segments) or len(segments) > 2:
            return None
        left, right, scale = segments[0], segments[-1], self.natural_scale
        a, c = float(np.max(left.curvature)), float(np.max(right.slope - left.slope)) / 2
        b, (least, most) = left.slope + c, self.slopes
        own = [Segment(least, 0.0, b - c, a), Segment(0.0, most, b + c, a)]
        is_whole = self.has_segments(own) and self.smooth == (a > 0)
        return (a, b, c * (c > EPSILON * scale)) if is_whole else None

    def margins(self, z: Array) -> Array | None:
        if not (self.source.classifies and self.segments) or self._distinct[0] is self:
            return None
        if np.any(np.where(self.y > 0, *self.slopes[::-1])):
            return None
        flat_from = np.where(self.y > 0, self.segments[-1].slope, -self.segments[0].slope)
        return np.where(self.weights > 0, 1 + self.y * z - flat_from, np.inf)

    def declared_segments(self) -> list[Segment]:
        """From the source's `kinks`."""
        kinks, scales = self.source.kinks(self.y), self._scales
        with np.errstate(all="ignore"):
            vertices = piecewise.at_kinks(self.each, kinks, scales[0])
            return piecewise.segments_through(vertices, *scales)

    def has_segments(self, segments: list[Segment]) -> bool:
        return piecewise.follows(self._graph, segments, *self._scales)

    def each(self, z: Array) -> Array:
        return self._called("value", z)

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return super().rounded_value(z, self.shift(z) + (0.0 if radius is None else radius))

    def shift(self, z: Array) -> Array:
        """Its formula may round z or y by this much before anything cancels."""
        scale = self.natural_scale
        return gamma(4) * (np.abs(z) + scale + np.abs(self.y) * (scale != 1))

    def max_change(self, z: Array, radius: Array) -> float:
        each = self.each(z)
        moves = np.maximum(*(np.abs(self.each(z + sign * radius) - each) for sign in (1, -1)))
        return float(np.sum(self.weights * moves))

    def each_conjugate(self, u: Array) -> Array:
        return self._called("conjugate", u) if self.has_conjugate else np.full(u.shape, math.inf)

    def rounded_conjugate(self, y: Array) -> Rounded:
        # Its terms may cancel down from the dual times a prediction.
        error = gamma(8) * float(np.sum(np.abs(y) * (self.natural_scale + np.abs(self.y))))
        return added(super().rounded_conjugate(y), Rounded(0.0, error))

    def each_slope(self, z: Array) -> Array:
        if "gradient" in self.supplied:
            return self._called("gradient", z)
        if self.smooth and self.segments:
            return piecewise.slope_at(self.segments, z, 0.0)
        step = math.sqrt(EPSILON) * (self.natural_scale + np.abs(z))
        return np.clip((self.each(z + step) - self.each(z - step)) / (2 * step), *self.slopes)

    def each_curvature(self, z: Array) -> Array:
        if "curvature" in self.supplied:
            curvature = self._called("curvature", z)
        else:
            step = 1e-5 * (self.natural_scale + np.abs(z))
            curvature = (self.each_slope(z + step) - self.each_slope(z - step)) / (2 * step)
        return np.maximum(curvature, 1e-6 * (np.abs(curvature).mean() or self.natural_scale**-2))

    def each_prox(self, z: Array, step: Any) -> Array:
        if self.has_prox:
            return self._called("prox", z, np.broadcast_to(step, z.shape))
        return super().each_prox(z, step)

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

    def _on_targets(self, y: Array) -> "UserLoss | None":
        """None if it takes only its own, as with a parameter for each column."""
        try:
            return replace(self, y=y, weights=np.ones(()))
        except SHAPE_ERRORS:
            return None

    @cached_property
    def _distinct(self) -> tuple["UserLoss", Any]:
        """It on each target once, which is quicker to probe, and the index back."""
        y, index = np.unique(self.y, return_inverse=True)
        distinct = self._on_targets(y) if 2 * y.size < self.y.size else None
        return (distinct, index.reshape(self.y.shape)) if distinct else (self, ...)

    @cached_property
    def _scales(self) -> tuple[Array, float]:
        """The usual size of a prediction, for each entry, and of a slope."""
        scale = np.full(self.y.shape, self.natural_scale)
        changes = (np.abs(self.each(3 * sign * scale) - self.each(0 * scale)) for sign in (1, -1))
        return scale, float(np.mean(np.maximum(*changes))) / (3 * self.natural_scale) or 1.0

    def _graph(self, p: Array) -> tuple[Array, Array]:
        if not self.has_prox:
            return p, self.each_slope(p)
        t = self.natural_scale / self._scales[1]
        return (z := self.each_prox(p, t)), (p - z) / t

    def _found_segments(self) -> list[Segment] | None:
        with np.errstate(all="ignore"):
            if "kinks" in self.supplied and self.has_segments(own := self.declared_segments()):
                return own
            vertices = piecewise.traced(self._graph, *self._scales)
            found = vertices and piecewise.segments_through(vertices, *self._scales)
            return found if found and self.has_segments(found) else None

    def _domain_end(self, sign: int) -> Array:
        """How far the conjugate's domain goes one way. Floats sort as their bits do."""
        inside, outside = (np.full(self.y.shape, end).view(np.int64) for end in (0.0, _STEEPEST))
        while np.any(outside - inside > 1):
            middle = inside + (outside - inside) // 2
            is_finite = np.isfinite(self.each_conjugate(sign * middle.view(float)))
            inside, outside = np.where(is_finite, (middle, outside), (inside, middle))
        end = inside.view(float)
        return np.where(end > _STEEPEST / 2, math.inf, end * (end > _FLATTEST))
