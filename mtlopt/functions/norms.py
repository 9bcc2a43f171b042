"""Norms of a matrix. A norm's conjugate is zero where its dual norm, the gauge, is at most 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp, rescaled
from mtlopt.functions.function import Cones, Function, Shape, in_column
from mtlopt.functions.pieces import Piece, SingularValues, balls
from mtlopt.linalg import spectral
from mtlopt.linalg.rounding import UPWARD


def row_norms(W: Array) -> Array:
    return np.sqrt(np.einsum("jt,jt->j", W, W))


def shrinkage(norms: Array, thresholds: Array | float) -> Array:
    """The factors that shorten vectors of these norms by the thresholds, or to zero."""
    kept = np.maximum(norms - thresholds, 0.0)
    return np.divide(kept, norms, out=kept, where=kept > 0)


def l1_threshold(sizes: Array, amounts: Any) -> Array:
    """For each row of sizes, the soft threshold that projects it on the l1 ball of its amount."""
    excess = np.cumsum(np.sort(sizes, axis=1)[:, ::-1], axis=1) - np.reshape(amounts, (-1, 1))
    return np.max(excess / np.arange(1, sizes.shape[1] + 1), axis=1, initial=0.0, keepdims=True)


def shrunk_by_square(sizes: Array, steps: Any) -> Array:
    """For each row of sizes, the prox of that row's step times the square of its sum."""
    # Each size loses a level, which is 2 step times the sum of what is kept.
    rates, counts = 2 * np.reshape(steps, (-1, 1)), np.arange(1, sizes.shape[1] + 1)
    ordered = np.sort(sizes, axis=1)[:, ::-1]
    # Measured down from the largest size, so that a long step's small result keeps its digits.
    largest = ordered[:, :1]
    depths = (largest + rates * np.cumsum(largest - ordered, axis=1)) / (1 + rates * counts)
    return np.maximum(depths.min(axis=1, keepdims=True) - (largest - sizes), 0.0)


def bracketed_root(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where an increasing function passes zero, to rounding; or the nearer end."""
    from scipy.optimize import brentq

    if not rising(high) > 0:
        return high
    if not rising(low) < 0:
        return low
    return brentq(rising, low, high, xtol=1e-300, rtol=4 * EPSILON, disp=False)


def largest_ratio(sizes: Array, weights: Array) -> float:
    """The largest size over weight; infinite if something of weight zero has a size."""
    with np.errstate(divide="ignore"):
        ratios = np.divide(sizes, weights, out=np.zeros(sizes.shape), where=sizes != 0)
    return float(ratios.max(initial=0.0))


@dataclass(frozen=True, eq=False)
class NormFunction(Function):
    #: Of the piece that each entry is in; they broadcast. A weight of zero leaves its piece free.
    weights: Array = field(default_factory=lambda: np.ones(()), kw_only=True)

    nonnegative = True
    is_norm = True
    degree = 1

    @property
    def growth(self) -> Array:
        return self.weights

    def formula(self, Z: Any) -> Any:
        """The norm of a CVXPY expression."""
        raise NotImplementedError

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        return rescaled(self.formula, z, unit, 1)

    def conjugate(self, y: Array) -> float:
        return 0.0 if self.gauge(y) <= 1 else math.inf

    def max_change(self, z: Array, radius: Array) -> float:
        # The triangle inequality, for a norm that ignores signs.
        return self.value(radius)

    def admissible(self, y: Array, size: Any = math.inf) -> Array:
        return y if self.weights.all() else y * (self.weights > 0)

    def dual_radius(self, size: Array) -> Array:
        return self.weights

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return (self.weights > 0) * np.maximum(np.abs(y).mean(), self.weights / 100) / size

    def recession(self, shape: Shape) -> tuple[Array, Array]:
        free = np.broadcast_to(self.weights == 0, shape)
        return free, free


class _AxisNorms(NormFunction):
    """The sum of the l2 norms along one axis."""

    axis: ClassVar[int]

    def _norms(self, z: Array) -> Array:
        return row_norms(z)[:, None] if self.axis else row_norms(z.T)[None]

    def value(self, z: Array) -> float:
        return float(np.sum(self.weights * self._norms(z)))

    def gauge(self, y: Array) -> float:
        return largest_ratio(self._norms(y), self.weights)

    def prox(self, z: Array, step: Any) -> Array:
        return z * shrinkage(self._norms(z), step * self.weights)

    def pieces(self, shape: Shape) -> list[Piece]:
        return [balls(shape, np.indices(shape, sparse=True)[1 - self.axis], self.weights)]

    def formula(self, Z: Any) -> Any:
        return cp.sum(cp.multiply(self.weights.ravel(), cp.norm(Z, 2, axis=self.axis)))


class RowNorms(_AxisNorms):
    axis, separable = 1, "row"

    @property
    def sparse_group_weights(self) -> Array | None:
        return in_column(self.weights, 1)


class ColumnNorms(_AxisNorms):
    axis, separable = 0, "column"


class RowMaxima(NormFunction):
    """The sum of the rows' largest absolute entries."""

    separable = "row"

    def value(self, z: Array) -> float:
        return float(np.sum(self.weights * np.abs(z).max(axis=1, keepdims=True)))

    def gauge(self, y: Array) -> float:
        return largest_ratio(np.abs(y).sum(axis=1, keepdims=True), self.weights)

    def prox(self, z: Array, step: Any) -> Array:
        level = l1_threshold(np.abs(z), step * self.weights)
        return np.clip(z, -level, level)

    def pieces(self, shape: Shape) -> list[Piece]:
        return [balls(shape, np.arange(shape[0])[:, None], self.weights, is_euclidean=False)]

    def formula(self, Z: Any) -> Any:
        return cp.sum(cp.multiply(self.weights.ravel(), cp.max(cp.abs(Z), axis=1)))


class Nuclear(NormFunction):
    """The sum of singular values."""

    spectral = True
    is_nuclear_norm = True

    def value(self, z: Array) -> float:
        return spectral.nuclear_norm(z)

    def max_change(self, z: Array, radius: Array) -> float:
        return math.sqrt(min(z.shape)) * float(np.linalg.norm(radius))

    def vanishes_near(self, z: Array, radius: Array) -> bool:
        return bool(np.all(np.abs(z) <= radius))

    def gauge(self, y: Array) -> float:
        return spectral.spectral_norm(y)

    def gauge_within(self, y: Array, radius: Array) -> float:
        return self.gauge(y) + float(np.linalg.norm(radius))

    def is_surely_inside(self, y: Array, radius: Array) -> bool:
        most = UPWARD * float(np.linalg.norm(np.broadcast_to(radius, y.shape)))
        return spectral.is_surely_below(y, 1 - most)

    def prox(self, z: Array, step: Any) -> Array:
        return spectral.shrink_singular_values(z, step)

    def pieces(self, shape: Shape) -> list[Piece]:
        return [SingularValues(np.arange(math.prod(shape)), shape)]

    def prox_of_square(self, z: Array, step: float) -> Array:
        U, sigma, Vt = spectral.svd(z)
        return (U * shrunk_by_square(sigma[None], step)) @ Vt

    def formula(self, Z: Any) -> Any:
        if self.psd_cones(Z.shape)[0][1] == 1:
            return cp.normNuc(Z)
        tall = Z if Z.shape[0] >= Z.shape[1] else Z.T
        S = cp.Variable((tall.shape[1],) * 2, symmetric=True)
        return (cp.trace(S) + spectral.matrix_fraction(tall, S)) / 2

    def psd_cones(self, shape: Shape) -> Cones:
        return (spectral.fraction_cones((max(shape), min(shape))),)
