"""A user's penalty on its block. The traits that it does not declare are found by probing it.

The check reads its `value`, and its `conjugate` or `dual_norm`, so a wrong trait costs only time.
"""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, rescaled
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Function, Shape, covering
from mtlopt.functions.norms import RowNorms
from mtlopt.functions.pieces import Piece
from mtlopt.functions.protocol import SUMMED_AXES, ConvexFunction
from mtlopt.functions.residuals import Absolute
from mtlopt.functions.user_loss import SHAPE_ERRORS
from mtlopt.linalg.rounding import Rounded

# A prox at a vanishing step projects on the domain. A power of two rescales exactly.
_VANISHING = 2.0**-200
_PROBED_SIZES = (1e-6, 1.0, 1e6, 1e12)
# Two probes agree if they differ by this share of their input.
_AGREEMENT = 1e-9

#: (prox, z, steps) -> the prox with a step for each piece, from one that was written for a number.
_Stepping = Callable[[Callable[[Array, Any], Array], Array, Array], Array]


def _rescaling(prox: Callable[[Array, Any], Array], z: Array, steps: Array) -> Array:
    """For degree 1."""
    positive = np.where(steps > 0, steps, 1.0)
    return np.where(steps > 0, positive * prox(z / positive, 1.0), z)


_STEPPINGS: tuple[_Stepping, ...] = (
    _rescaling,
    lambda prox, z, steps: prox(z, steps),
    lambda prox, z, steps: prox(z, steps.ravel()),
)


class UserPenalty(Function):
    """`supplied` names the methods that `source` wrote."""

    def __init__(self, source: ConvexFunction, supplied: frozenset[str], shape: Shape) -> None:
        self.source, self.shape, self.smooth = source, shape, "gradient" in supplied
        self.is_norm, self.has_prox = "dual_norm" in supplied, "prox" in supplied
        self.has_cvxpy, self.degree = "cvxpy" in supplied, source.degree
        self.has_conjugate = self.is_norm or "conjugate" in supplied
        needs = {
            "value": "value" in supplied,
            "prox or gradient": self.has_prox or self.smooth,
            "conjugate (dual_norm, for a Norm)": self.has_conjugate,
        }
        self.missing_methods = tuple(need for need, is_met in needs.items() if not is_met)
        probe = np.random.default_rng(0).standard_normal(shape)
        with np.errstate(all="ignore"):
            self.nonnegative = self.is_norm or self.conjugate(np.zeros(shape)) <= 0
            if "value" in supplied:
                values = np.array([self.value(size * probe) for size in _PROBED_SIZES])
                self.extended_valued = not self.is_norm and bool(np.isinf(values).any())
                self.indicator = self.extended_valued and not values[np.isfinite(values)].any()
                # A false degree would misstate the reference, or make a sum look unbounded.
                scaled = values[1] * np.power(_PROBED_SIZES, self.degree or 0)
                self.degree = self.degree if np.allclose(values, scaled, 1e-6, 0) else None
            self._is_finite_around_zero = self._probed_conjugate(probe)
            self._stepping = None if self.missing_methods else self._probed_stepping()
        self.separable = source.separable if self._stepping else None

    @cached_property
    def sparse_group_weights(self) -> Array | None:
        """Under a |z_j|_1 + b |z_j|_2, a lone entry shrinks by a + b, and each of T equal entries
        by a + b / sqrt(T)."""
        if not self.is_norm or self.separable not in ("entry", "row"):
            return None
        ones, T = np.ones(self.shape), self.shape[1]
        lone, step = ones * (np.arange(T) == 0), 0.5 / self.value(ones)
        step /= 2 * np.max(lone - self.prox(lone, step)) or 1.0
        both, each = ((1 - self.prox(z, step)[:, :1]) / step for z in (lone, ones))
        b = (both - each) / (1 - T**-0.5 or 1.0)
        a, b = (part * (part > _AGREEMENT * both) for part in (both - b, b))
        z = self._probe(1)
        for size in (0.3 * step, 3 * step):
            shrunk = RowNorms(weights=b).prox(Absolute(weights=a).prox(z, size), size)
            if not _agree(shrunk, self.prox(z, size), z):
                return None
        return np.hstack([a, b, 0 * b])

    @property
    def growth(self) -> Array | None:
        weights = self.sparse_group_weights
        return None if weights is None else weights.sum(axis=1, keepdims=True)

    def pieces(self, shape: Shape) -> list[Piece] | None:
        if (weights := self.sparse_group_weights) is None:
            return None
        by_entry = Absolute(weights=weights[:, :1]).pieces(shape) or []
        return by_entry + RowNorms(weights=weights[:, 1:2]).pieces(shape)

    def on_rows(self, rows: Array) -> Function:
        weights, is_alike = self.sparse_group_weights, self._treats_rows_alike
        part = copy.copy(self)
        part.shape = len(rows), self.shape[1]
        part.sparse_group_weights = None if weights is None else weights[rows]
        if not is_alike:
            part.source = _Padded(self.source, rows, self.shape)
        return part

    def _is_separable(self, separable: str) -> bool:
        """Whether its prox in some pieces ignores the others."""
        z, other, kept = self._probe(1), self._probe(2), self._some_pieces(separable)
        mixed, step = np.where(kept, z, other), self._usual_step(z)
        return _agree(kept * self.prox(mixed, step), kept * self.prox(z, step), z)

    def value(self, z: Array) -> float:
        value = self._number("value", z)
        return math.inf if math.isnan(value) else value

    def conjugate(self, y: Array) -> float:
        return self._number("conjugate", y) if self.has_conjugate else math.inf

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        corners = (self.rounded_conjugate(corner) for corner in _corners(y, radius))
        return covering(self.rounded_conjugate(y), max(corners, key=lambda each: each.upper))

    def gauge_within(self, y: Array, radius: Array) -> float:
        return max(map(self.gauge, _corners(y, radius)))

    def prox(self, z: Array, step: Any) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):  # theirs may divide by a zero row
            if self.separable and self._stepping and np.ptp(step):
                axes = SUMMED_AXES[self.separable]
                steps = np.broadcast_to(step, z.shape).max(axis=axes, keepdims=True)
                return self._stepping(self.source.prox, z, steps)
            return self._like("prox", z, float(np.max(step)))

    def prox_of_square(self, z: Array, step: float) -> Array | None:
        return self.source.prox_of_square(z, step)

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
        return self._like("gradient", z) if self.smooth else np.zeros_like(z)

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return rescaled(self.source.cvxpy, z, unit, self.degree)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        if self._is_finite_around_zero or math.isfinite(self.conjugate(y)):
            return y
        return self._nearest_dual(y)

    def gauge(self, y: Array) -> float:
        if self.is_norm:
            return self._number("dual_norm", y)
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
        if (growth := self.growth) is not None:
            return growth
        return QUADRATIC_DUAL_RADIUS * size if self.smooth else np.ones(())

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return super().dual_scaling(y, size) if self._is_finite_around_zero else np.abs(y) / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        if self._is_finite_around_zero:
            return super().recession(shape)
        # An entry can rise forever if no dual is positive there.
        rising, falling = (self._nearest_dual(np.full(shape, sign)) == 0 for sign in (1.0, -1.0))
        return rising, falling

    def _number(self, method: str, z: Array) -> float:
        if np.size(found := getattr(self.source, method)(z)) != 1:
            raise self._misshapen(method, "one number", found)
        return float(np.ravel(found)[0])

    def _like(self, method: str, z: Array, *more: float) -> Array:
        if np.shape(found := getattr(self.source, method)(z, *more)) != z.shape:
            raise self._misshapen(method, f"an array in its argument's shape {z.shape}", found)
        return found

    def _misshapen(self, method: str, wanted: str, found: Any) -> ValueError:
        name = getattr(self.source, "name", "the term")
        return ValueError(f"{name}'s {method} must give {wanted}, but gave {np.shape(found)}")

    def _nearest_dual(self, y: Array) -> Array:
        """The projection on the conjugate's domain, by Moreau's identity."""
        if not self.has_prox:
            return y
        return y - _VANISHING * self.prox(y / _VANISHING, 1 / _VANISHING)

    def _probed_conjugate(self, probe: Array) -> bool:
        if self.is_norm:
            return math.isfinite(self.gauge(probe))
        # Well inside the domain's own extent, yet far beyond any slack that its test allows.
        extent = float(np.abs(self._nearest_dual(probe)).max()) if self.has_prox else 1e-6
        near = 1e-3 / probe.size * (extent if 0 < extent < math.inf else 1e-6) * probe
        return all(math.isfinite(self.conjugate(sign * near)) for sign in (1, -1))

    def _probe(self, seed: int) -> Array:
        """Its rows differ in size, so that a prox zeroes some and only shrinks others."""
        rng = np.random.default_rng(seed)
        return rng.standard_normal(self.shape) * np.exp(rng.standard_normal((self.shape[0], 1)))

    def _some_pieces(self, separable: str) -> Array:
        draws = np.random.default_rng(3).random(self.shape)
        draws = draws.max(axis=SUMMED_AXES[separable], keepdims=True)
        return draws <= np.median(draws)

    def _usual_step(self, z: Array) -> float:
        change = abs(self.value(z) - self.value(z / 2))
        return 0.1 * float(np.vdot(z, z)) / change if 0 < change < math.inf else 1.0

    def _probed_stepping(self) -> _Stepping | None:
        """None unless it separates as it says."""
        separable = self.source.separable
        if separable not in tuple(SUMMED_AXES) or not self._is_separable(separable):
            return None
        z, some = self._probe(1), self._some_pieces(separable)
        step = self._usual_step(z)
        steps = np.where(some, step, 2 * step)
        expected = np.where(some, self.prox(z, step), self.prox(z, 2 * step))
        for stepping in _STEPPINGS:
            with suppress(*SHAPE_ERRORS):
                if _agree(stepping(self.source.prox, z, steps), expected, z):
                    return stepping
        return None

    @cached_property
    def _treats_rows_alike(self) -> bool:
        """Then its methods take any of the rows as they are."""
        z, rows = self._probe(1), np.flatnonzero(self._some_pieces("row"))[::-1]
        step, whole = self._usual_step(z), _Padded(self.source, rows, self.shape)
        with suppress(*SHAPE_ERRORS), np.errstate(all="ignore"):
            is_same = math.isclose(self.source.value(z[rows]), whole.value(z[rows]))
            return is_same and _agree(self.prox(z[rows], step), whole.prox(z[rows], step), z[rows])
        return False


class _Padded(ConvexFunction):
    """A function of some rows, which calls the whole's with zeros in the others."""

    def __init__(self, whole: ConvexFunction, rows: Array, shape: Shape) -> None:
        self._whole, self._rows, self._shape = whole, rows, shape

    def _padded(self, z: Array) -> Array:
        padded = np.zeros((self._shape[0], *z.shape[1:]))
        padded[self._rows] = z
        return padded

    def value(self, z: Array) -> float:
        return self._whole.value(self._padded(z))

    def conjugate(self, y: Array) -> float:
        return self._whole.conjugate(self._padded(y))

    def dual_norm(self, y: Array) -> float:
        return self._whole.dual_norm(self._padded(y))

    def gradient(self, z: Array) -> Array:
        return self._whole.gradient(self._padded(z))[self._rows]

    def prox(self, z: Array, step: Any) -> Array:
        steps = self._padded(step) if np.ndim(step) else step
        return self._whole.prox(self._padded(z), steps)[self._rows]


def _agree(found: Array, expected: Array, given: Array) -> bool:
    is_alike = np.shape(found) == expected.shape
    return is_alike and bool(np.abs(found - expected).max() <= _AGREEMENT * np.abs(given).max())


def _corners(y: Array, radius: Array) -> tuple[Array, Array]:
    """Where a user's conjugate is probed for its greatest value near y: outward and inward.

    One radius would do for a function that ignores signs. More allow for one of singular values.
    """
    move = min(y.shape, default=1) * np.copysign(radius, y)
    return y + move, y - move
