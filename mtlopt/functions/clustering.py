"""The convex relaxation of clustered tasks (CMTL), and on the transpose of a shared subspace."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp, rescaled
from mtlopt.functions.function import QUADRATIC_DUAL_RADIUS, Cones, Function, Shape
from mtlopt.linalg import spectral
from mtlopt.linalg.rounding import Rounded


@dataclass(frozen=True, eq=False)
class Clustering(Function):
    """The least eta (1 + eta) tr(z inv(eta I + M) z') over 0 <= M <= I with tr M = k.

    The best M shares z's singular vectors, so this is a function of the singular values alone.
    """

    k: int
    eta: float
    transposed: bool = False

    nonnegative = True
    smooth = True
    degree = 2

    @property
    def _factor(self) -> float:
        return self.eta * (1 + self.eta)

    def value(self, z: Array) -> float:
        sigma = spectral.svd(z, vectors=False)
        return float(self._factor * np.sum(sigma**2 / self._spectrum(sigma, self.eta)))

    def max_change(self, z: Array, radius: Array) -> float:
        # The gradient is at most 2 (1 + eta) |z|.
        move = np.linalg.norm(radius)
        return float(2 * (1 + self.eta) * (np.linalg.norm(z) + move) * move)

    def conjugate(self, y: Array) -> float:
        squares = spectral.svd(y, vectors=False) ** 2
        return float((self.eta * squares.sum() + squares[: self.k].sum()) / (4 * self._factor))

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        # Its root is a norm, and at most the Frobenius norm over the root of 4 eta.
        value, error = self.rounded_conjugate(y)
        move = float(np.linalg.norm(radius)) / math.sqrt(4 * self.eta)
        return Rounded(value, error + move * (2 * math.sqrt(value + error) + move))

    def gradient(self, z: Array) -> Array:
        U, sigma, Vt = spectral.svd(z)
        return (U * (2 * self._factor * sigma / self._spectrum(sigma, self.eta))) @ Vt

    def prox(self, z: Array, step: Any) -> Array:
        U, sigma, Vt = spectral.svd(z)
        c = 2 * step * self._factor
        return (U * (sigma * (1 - c / self._spectrum(sigma, self.eta + c)))) @ Vt

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        def formula(Z: Any) -> Any:
            A = Z.T if self.transposed else Z
            identity = np.eye(A.shape[1])
            M = cp.Variable(identity.shape, PSD=True)
            fraction = spectral.matrix_fraction(A, self.eta * identity + M)
            return self._factor * fraction, [identity - M >> 0, cp.trace(M) == self.k]

        return rescaled(formula, z, unit, 2)

    def psd_cones(self, shape: Shape) -> Cones:
        rows, columns = shape[::-1] if self.transposed else shape
        return spectral.fraction_cones((rows, columns)), (columns, 2)

    def dual_radius(self, size: Array) -> Array:
        return QUADRATIC_DUAL_RADIUS * self.eta * size

    def _spectrum(self, sigma: Array, floor: float) -> Array:
        """floor + m, for the m in [0, 1] with sum k that minimises sum sigma^2 / (floor + m)."""
        return floor + spectral.shares(sigma, self.k, floor)
