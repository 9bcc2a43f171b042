"""Norms that weigh a matrix's rows, or its singular values, by their order of size."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Cones, Shape
from mtlopt.functions.norms import NormFunction, bracketed_root, l1_threshold, row_norms
from mtlopt.linalg import spectral


@dataclass(frozen=True, eq=False)
class OrderedRows(NormFunction):
    """The rows' l2 norms, largest first, dotted with non-increasing `factors`.

    The prox takes the factors from the sorted norms, and restores their order by isotonic
    regression (Bogdan, van den Berg, Sabatti, Su and Candes, 2015).
    """

    factors: Array

    def __post_init__(self) -> None:
        # Any row pays the first factor when it stands alone, so none is free.
        object.__setattr__(self, "weights", np.asarray(self.factors[0]))

    def value(self, z: Array) -> float:
        return float(self.factors @ np.sort(row_norms(z))[::-1])

    def gauge(self, y: Array) -> float:
        return float(np.max(np.cumsum(np.sort(row_norms(y))[::-1]) / np.cumsum(self.factors)))

    def prox(self, z: Array, step: Any) -> Array:
        from scipy.optimize import isotonic_regression

        norms, kept = row_norms(z), np.empty(len(z))
        order = np.argsort(-norms)
        lowered = norms[order] - np.max(step) * self.factors
        kept[order] = np.maximum(isotonic_regression(lowered, increasing=False).x, 0.0)
        return z * np.divide(kept, norms, out=np.zeros(len(z)), where=norms > 0)[:, None]

    def formula(self, Z: Any) -> Any:
        first = float(self.weights)
        return first * cp.dotsort(cp.norm(Z, 2, axis=1), self.factors / first)


class Spectral(NormFunction):
    """The largest singular value."""

    def value(self, z: Array) -> float:
        return float(spectral.svd(z, vectors=False)[0])

    def max_change(self, z: Array, radius: Array) -> float:
        return float(np.linalg.norm(radius))

    def gauge(self, y: Array) -> float:
        return float(spectral.svd(y, vectors=False).sum())

    def gauge_within(self, y: Array, radius: Array) -> float:
        return self.gauge(y) + math.sqrt(min(y.shape)) * float(np.linalg.norm(radius))

    def prox(self, z: Array, step: Any) -> Array:
        U, sigma, Vt = spectral.svd(z)
        return (U * np.minimum(sigma, l1_threshold(sigma[None], step))) @ Vt

    def prox_of_square(self, z: Array, step: float) -> Array:
        U, sigma, Vt = spectral.svd(z)
        # The singular values above the level exceed it by 2 step times the level, in all.
        level = np.max(np.cumsum(sigma) / (np.arange(1, len(sigma) + 1) + 2 * step))
        return (U * np.minimum(sigma, level)) @ Vt

    def formula(self, Z: Any) -> Any:
        return cp.sigma_max(Z)

    def psd_cones(self, shape: Shape) -> Cones:
        return ((sum(shape), 1),)


@dataclass(frozen=True, eq=False)
class KSupport(NormFunction):
    """The root of the least sum sigma^2 / m over 0 <= m <= 1 with sum m <= k.

    Its dual norm is the l2 norm of the k largest singular values (McDonald, Pontil and Stamos,
    2014). The prox of c / 2 times its square multiplies each by m / (m + c), for the m that
    minimises sum sigma^2 / (m + c).

    Of one row or column, sigma holds the entries' sizes (Argyriou, Foygel and Srebro, 2012).
    """

    k: int

    spectral = True

    def value(self, z: Array) -> float:
        sigma = _sizes(z)
        k = min(self.k, len(sigma))
        # The r largest have m = 1, and the others share k - r in proportion to their sizes.
        tails, left = np.cumsum(sigma[::-1])[::-1][:k], np.arange(k, 0, -1)
        r = int(np.argmax(sigma[:k] * left <= tails))
        return math.hypot(*sigma[:r], tails[r] / math.sqrt(left[r]))

    def max_change(self, z: Array, radius: Array) -> float:
        # Equal shares are feasible.
        count = z.size if 1 in z.shape else min(z.shape)
        return math.sqrt(max(count / self.k, 1)) * float(np.linalg.norm(radius))

    def gauge(self, y: Array) -> float:
        return self._dual(_sizes(y))

    def gauge_within(self, y: Array, radius: Array) -> float:
        return self.gauge(y) + float(np.linalg.norm(radius))

    def _dual(self, sigma: Array) -> float:
        return math.hypot(*np.sort(sigma)[-self.k :])

    def prox(self, z: Array, step: Any) -> Array:
        """The square's prox, at the c where what it takes away has the dual norm `step`."""
        sigma, rebuilt = _decomposed(z)
        if (share := float(np.max(step)) / (self._dual(sigma) or math.nan)) == 0:
            return z.copy()
        if not share < 1:
            return np.zeros(z.shape)
        unit = sigma / self._dual(sigma)

        def excess(c: float) -> float:
            return self._dual(unit * c / (spectral.shares(unit, self.k, c) + c)) - share

        # What it takes is at most c times the norm, and at least c / (1 + c) of each value.
        c = bracketed_root(excess, share / unit.sum(), share / (1 - share))
        return rebuilt(self._shrunk(sigma, c))

    def prox_of_square(self, z: Array, step: float) -> Array:
        sigma, rebuilt = _decomposed(z)
        return rebuilt(self._shrunk(sigma, 2 * step))

    def _shrunk(self, sigma: Array, c: float) -> Array:
        m = spectral.shares(sigma, self.k, c)
        return sigma * np.divide(m, m + c, out=m, where=m > 0)

    def formula(self, Z: Any) -> Any:
        if 1 in Z.shape and self.k < Z.size:
            return self._of_vector(cp.vec(Z, order="C"))
        if not self.psd_cones(Z.shape):
            return cp.norm(Z, "fro")
        # N is the least (N^2 / t + t) / 2, and M stands for t times the definition's.
        tall = Z if Z.shape[0] >= Z.shape[1] else Z.T
        M, t = cp.Variable((tall.shape[1],) * 2, symmetric=True), cp.Variable()
        limits = [t * np.eye(M.shape[0]) - M >> 0, cp.trace(M) <= self.k * t]
        if spectral.fraction_cones(tall.shape)[1] > 1:
            return (spectral.matrix_fraction(tall, M) + t) / 2, limits
        # Clarabel takes this block to more digits than it does CVXPY's own matrix_frac.
        S = cp.Variable((tall.shape[0],) * 2, symmetric=True)
        return (cp.trace(S) + t) / 2, [*limits, cp.bmat([[S, tall], [tall.T, M]]) >> 0]

    def _of_vector(self, z: Any) -> Any:
        """As for a matrix, with a diagonal M. Each cone says that z^2 <= s m."""
        s, m, t = cp.Variable(z.size), cp.Variable(z.size), cp.Variable()
        cones = cp.SOC(s + m, cp.vstack([2 * z, s - m]))
        return (cp.sum(s) + t) / 2, [cones, m <= t, cp.sum(m) <= self.k * t]

    def psd_cones(self, shape: Shape) -> Cones:
        if self.k >= min(shape):
            return ()
        return spectral.fraction_cones((max(shape), min(shape))), (min(shape), 1)


def _sizes(z: Array) -> Array:
    """A matrix's singular values, or the sizes of a vector's entries: largest first."""
    return np.sort(np.abs(z), axis=None)[::-1] if 1 in z.shape else spectral.svd(z, vectors=False)


def _decomposed(z: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The same in any order, and what z becomes with others in their place."""
    if 1 in z.shape:
        return np.abs(z).ravel(), lambda sizes: np.sign(z) * sizes.reshape(z.shape)
    U, sigma, Vt = spectral.svd(z)
    return sigma, lambda sizes: (U * sizes) @ Vt
