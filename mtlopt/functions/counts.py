"""The Poisson loss of counts y: exp(z) - y z + y log y - y, which is half the deviance.

Its dual is u = mu - y for a mean mu >= 0, and its conjugate is mu log mu - mu - y log y + y.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import wrightomega, xlog1py, xlogy

from mtlopt.arrays import Array
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.rounding import Rounded, added, gamma


@dataclass(frozen=True, eq=False)
class Poisson(Entrywise):
    counts: Array

    smooth = True
    natural_scale = 1.0
    attained = False
    separation = "no count above zero", "some counts of zero can be fitted ever better"

    @property
    def slopes(self) -> tuple[Array, float]:
        return -self.counts, np.inf

    @cached_property
    def _logs(self) -> Array:
        return np.log(np.where(self.counts > 0, self.counts, 1.0))

    def each(self, z: Array) -> Array:
        # About z = log y, so that large counts do not cancel.
        t = z - self._logs
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may overshoot, to inf
            return np.where(self.counts > 0, self.counts * (np.expm1(t) - t), np.exp(z))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        # The logarithm's rounding moves t, and expm1(t) - t cancels down from |t|.
        radius = gamma(4) * (np.abs(z) + np.abs(self._logs)) + (0.0 if radius is None else radius)
        cancelled = gamma(3) * np.sum(self.weights * self.counts * np.abs(z - self._logs))
        return added(super().rounded_value(z, radius), Rounded(0.0, float(cancelled)))

    def vanishes_near(self, z: Array, radius: Array) -> bool:
        is_near = np.abs(z - self._logs) <= radius * (1 + np.abs(self._logs))
        return bool(np.all((is_near & (self.counts > 0)) | (self.weights == 0)))

    def each_slope(self, z: Array) -> Array:
        return np.exp(z) - self.counts

    def each_curvature(self, z: Array) -> Array:
        return np.maximum(np.exp(z), 1e-10 * self.counts.mean())

    def each_prox(self, z: Array, step: Any) -> Array:
        # With w = step exp(v), the equation v + w = z + step y reads w + log w = that + log step.
        shifted = z + step * self.counts
        w = wrightomega(shifted + np.log(step)).real
        return np.where(w > 1, np.log(np.maximum(w, 1.0) / step), shifted - w)

    def each_conjugate(self, u: Array) -> Array:
        return sum(self._conjugate_terms(u))  # type: ignore[return-value]

    def each_conjugate_derivatives(self, u: Array) -> tuple[Array, Array]:
        return np.log(self.counts + u), 1 / (self.counts + u)

    def rounded_conjugate(self, y: Array) -> Rounded:
        conjugate = super().rounded_conjugate(y)
        if not np.isfinite(conjugate.value):
            return conjugate
        sizes = sum(np.abs(term) for term in self._conjugate_terms(self.per_weight(y)))
        return added(conjugate, Rounded(0.0, gamma(8) * float(np.sum(self.weights * sizes))))

    def _conjugate_terms(self, u: Array) -> tuple[Array, Array, Array]:
        """mu log(mu / y), u log y and -u, where a count of zero stands for y = 1."""
        mean, counted = self.counts + u, self.counts > 0
        shares = u / np.where(counted, self.counts, np.inf)
        return np.where(counted, xlog1py(mean, shares), xlogy(mean, mean)), u * self._logs, -u

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        t, y = unit * z - self._logs, self.counts
        return cp.multiply(np.where(y > 0, y, 1.0), cp.exp(t)) - cp.multiply(y, t + 1)

    def dual_radius(self, size: Array) -> Array:
        return np.zeros(())

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.maximum(self.weights * self.counts + y, 0.0)
