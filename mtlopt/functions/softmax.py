"""The multinomial loss: for each row z with shares y, sum_k y_k (logsumexp(z) - z_k).

Adding a number to a row changes nothing, so each row of a dual u sums to zero. With s = sum y and
mu = y + u >= 0, the conjugate is sum mu log(mu / s).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax, wrightomega, xlogy

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Shape, entropy_change
from mtlopt.functions.levels import LevelFree
from mtlopt.linalg.rounding import Rounded, added, gamma, total


@dataclass(frozen=True, eq=False)
class Softmax(LevelFree):
    shares: Array
    weights: Array

    nonnegative = True
    separable = "row"
    separation = "", "the classes can be separated"

    @property
    def metric(self) -> Array:
        return self.weights

    @cached_property
    def groups(self) -> Array:  # type: ignore[override]
        return np.broadcast_to(np.arange(len(self.shares))[:, None], self.shares.shape)

    @cached_property
    def observed(self) -> Array:  # type: ignore[override]
        return self.weights * self.shares

    def value(self, z: Array) -> float:
        return float(self._losses(z)[0].sum())

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        losses, below = self._losses(z)
        radius = gamma(1) * below + (0.0 if radius is None else radius)  # an exponent's rounding
        return added(total(losses, z.shape[1] + 8), Rounded(0.0, self.max_change(z, radius)))

    def _losses(self, z: Array) -> tuple[Array, Array]:
        """Each entry's, from two parts that cannot cancel; and its depth in its row."""
        below = z.max(axis=1, keepdims=True) - z
        others = np.exp(-below)
        others[np.arange(len(z)), z.argmax(axis=1)] = 0.0
        return self.observed * (np.log1p(others.sum(axis=1, keepdims=True)) + below), below

    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        means, sums = self.observed + y, self.observed.sum(axis=1, keepdims=True)
        if np.any(means < 0):
            return Rounded(np.inf)
        value, error = total(xlogy(means, means / sums), 4)
        radius = radius + gamma(2) * (self.observed + means)
        if np.any(means < radius):
            return Rounded(value, np.inf)
        # The logarithm's argument has been through a row's sum.
        error += self.sum_rounding * float(means.sum())
        return Rounded(value, error + entropy_change(means, radius, sums))

    def means(self, z: Array) -> Array:
        return self.observed.sum(axis=1, keepdims=True) * softmax(z, axis=1)

    def curvature(self, z: Array) -> Array:
        # Each of p and 2 p (1 - p) bounds the Hessian diag(p) - pp'.
        p = softmax(z, axis=1)
        return self.weights * np.maximum(p * np.minimum(2 * (1 - p), 1), 1e-10)

    def prox(self, z: Array, step: Any) -> Array:
        """With m = step mu, a row has m + log m = c - t, for the one t that fixes sum m."""
        shift = step * self.observed
        mass = shift.sum(axis=1, keepdims=True)
        c = z + shift + np.log(mass)
        # That sum is convex and falls with t, so Newton's steps rise to the root from below it.
        t = c.max(axis=1, keepdims=True) - mass - np.log(mass)
        for _ in range(100):
            m = wrightomega(c - t).real
            excess = m.sum(axis=1, keepdims=True) - mass
            t += (move := excess / (m / (1 + m)).sum(axis=1, keepdims=True))
            if np.all(move <= 4 * EPSILON * (1 + np.abs(t) + mass)):
                break
        return z + shift - m

    def cvxpy(self, z: Any, unit: Any = 1.0) -> CvxpyForm:
        levels = self.observed.sum(axis=1) @ cp.log_sum_exp(unit * z, axis=1)
        return levels - unit * cp.sum(cp.multiply(self.observed, z)), []

    def recession_inequalities(self, shape: Shape) -> tuple[Matrix, Array]:
        """Each row's commonest class against each of the others, which may lose only if absent."""
        every = np.arange(self.shares.size).reshape(shape)
        best = np.broadcast_to(every[np.arange(shape[0]), self.shares.argmax(axis=1), None], shape)
        identity, others = sp.eye_array(every.size, format="csr"), every != best
        return identity[best[others]] - identity[every[others]], self.shares[others] == 0
