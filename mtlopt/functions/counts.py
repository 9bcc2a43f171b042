"""Losses of y >= 0 whose mean is mu = exp(z). Each is half its deviance, and so is least at mu = y.

With t = z - log y and E(a, b) = expm1(-a t) / a + expm1(b t) / b, which is never negative:

    Poisson              y (expm1(t) - t)
    Tweedie              y^b E(a, b),              a = power - 1,    b = 2 - power
    negative binomial    n log(1 + a b E(a, b)),   a = y / n,   b = r / n,   n = y + r

At y = 0 they are mu, mu^b / b and r log(1 + mu / r). With m = y + u, Poisson's conjugate is
m log(m / y) + u log y - u. The negative binomial's has (r - u) log(1 - u / r) as its last term.
Tweedie's has no formula, and is bounded by chords.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, wrightomega, xlog1py, xlogy

from mtlopt.arrays import Array
from mtlopt.functions.chords import Chords
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.entrywise import OPERATIONS, Entrywise
from mtlopt.functions.function import Shape
from mtlopt.functions.margins import Logistic
from mtlopt.functions.pieces import Intervals, Piece, intervals, taken
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, total

# Beyond this slope of a conjugate, the mean that it is the logarithm of may have underflowed.
_STEEPEST = 300.0


@dataclass(frozen=True, eq=False)
class Deviance(Entrywise):
    counts: Array

    smooth = True
    natural_scale = 1.0
    attained = False
    separation = "no count above zero", "some counts of zero can be fitted ever better"

    @cached_property
    def _logs(self) -> Array:
        return np.log(np.where(self.counts > 0, self.counts, 1.0))

    def shift(self, z: Array) -> Array:
        """How far rounding moves t."""
        return gamma(4) * (np.abs(z) + np.abs(self._logs))

    def value_error(self, z: Array, value: Array) -> Array:
        """What cancellation adds to the rounding of `each`, at that t."""
        raise NotImplementedError

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        values, moved = self.each(z), self.shift(z) + (0.0 if radius is None else radius)
        value, error = total(self.weights * values, OPERATIONS)
        cancelled = float(np.sum(self.weights * self.value_error(z, values)))
        return added(Rounded(value, error + self.max_change(z, moved)), Rounded(0.0, cancelled))

    def vanishes_near(self, z: Array, radius: Array) -> bool:
        is_near = np.abs(z - self._logs) <= radius * (1 + np.abs(self._logs))
        return bool(np.all((is_near & (self.counts > 0)) | (self.weights == 0)))

    def dual_radius(self, size: Array) -> Array:
        return np.zeros(())


class Poisson(Deviance):
    @property
    def slopes(self) -> tuple[Array, float]:
        return -self.counts, np.inf

    def each(self, z: Array) -> Array:
        # About z = log y, so that large counts do not cancel.
        t = z - self._logs
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may overshoot, to inf
            return np.where(self.counts > 0, self.counts * (np.expm1(t) - t), np.exp(z))

    def value_error(self, z: Array, value: Array) -> Array:
        return gamma(3) * self.counts * np.abs(z - self._logs)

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
        u, (least, most) = self.per_weight(y), self.slopes
        if not np.all((least <= u) & (u <= most) & np.isfinite(u)):
            return Rounded(np.inf)
        terms = self._conjugate_terms(u)
        if not np.isfinite((conjugate := total(self.weights * sum(terms), OPERATIONS)).value):
            return conjugate
        sizes = sum(np.abs(term) for term in terms)
        return added(conjugate, Rounded(0.0, gamma(8) * float(np.sum(self.weights * sizes))))

    @np.errstate(divide="ignore", invalid="ignore")
    def conjugate_within(self, y: Array, radius: Array) -> Rounded:
        """A convex phi* is steepest at one end of an interval, which is cheaper than its values.

        That slope is the logarithm of what took at most four operations. So it is off by at most
        gamma(5), and by a share of itself that UPWARD covers, as it does the sum's rounding.
        """
        if (ends := self._ends(y, radius)) is not None:
            low, high = (self.each_conjugate_derivatives(end)[0] for end in ends)
            steepest = np.maximum(-low, high) + gamma(5)
            change = UPWARD * float(np.sum(self.weights * (ends[1] - ends[0]) * steepest))
            if steepest.max() < _STEEPEST and np.isfinite(change):
                value, error = self.rounded_conjugate(y)
                return Rounded(value, error + change)
        return super().conjugate_within(y, radius)

    @np.errstate(divide="ignore", invalid="ignore")
    def _conjugate_terms(self, u: Array) -> tuple[Array, Array, Array]:
        """mu log(mu / y), u log y and -u, where a count of zero stands for y = 1."""
        mean, counted = self.counts + u, self.counts > 0
        logs = np.where(counted, np.log1p(u / np.where(counted, self.counts, np.inf)), np.log(mean))
        return np.where(mean == 0, 0.0, mean * logs), u * self._logs, -u

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        t, y = unit * z - self._logs, self.counts
        return cp.multiply(np.where(y > 0, y, 1.0), cp.exp(t)) - cp.multiply(y, t + 1)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        return np.maximum(self.weights * self.counts + y, 0.0)


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Poisson):
    """The variance is mu + mu^2 / r."""

    r: float

    @property
    def slopes(self) -> tuple[Array, float]:
        return -self.counts, self.r

    @np.errstate(all="ignore")
    def each(self, z: Array) -> Array:
        (a, b), t, n = self._exponents, z - self._logs, self.counts + self.r
        logarithm = np.log1p(b * np.expm1(-a * t) + a * np.expm1(b * t))
        if not (is_near := np.isfinite(logarithm)).all():
            far = np.logaddexp(np.log(b) - a * t, np.log(a) + b * t)
            logarithm = np.where(is_near, logarithm, far)
        return n * np.where(self.counts > 0, logarithm, np.logaddexp(0, z - np.log(self.r)))

    def value_error(self, z: Array, value: Array) -> Array:
        # The two terms under the logarithm cancel down from 2 a b |t|. At a count of 0, the
        # rounding of z - log r changes the value by no greater a share.
        (a, b), t = self._exponents, np.abs(z - self._logs)
        sizes = np.abs(value) + 2 * (self.counts + self.r) * a * b * t
        return gamma(16 + 4 * t + 4 * abs(np.log(self.r))) * sizes

    def each_slope(self, z: Array) -> Array:
        # r (mu - y) / (mu + r), in which nothing overflows or cancels.
        t, odds, y = z - self._logs, z - np.log(self.r), self.counts
        shortfall = np.where(y > 0, -np.expm1(-np.abs(t)), 1.0)
        return shortfall * np.where((t > 0) | (y == 0), self.r * expit(odds), -y * expit(-odds))

    def each_curvature(self, z: Array) -> Array:
        odds, least = z - np.log(self.r), 1e-10 * min(self.counts.mean(), self.r)
        return np.maximum((self.counts + self.r) * expit(odds) * expit(-odds), least)

    def each_prox(self, z: Array, step: Any) -> Array:
        # In the log odds it is a logistic loss, tilted.
        level, logistic = np.log(self.r), Logistic(-np.ones(()))
        tilted = z - level + step * self.counts
        return level + logistic.each_prox(tilted, step * (self.counts + self.r))

    def each_conjugate_derivatives(self, u: Array) -> tuple[Array, Array]:
        mean, rest = self.counts + u, self.r - u
        return np.log(self.r * mean / rest), 1 / mean + 1 / rest

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        (y, r), f = (self.counts, self.r), unit * z
        least = xlogy(y, y) - (y + r) * np.log1p(y / r)
        return cp.multiply(y + r, cp.logistic(f - np.log(r))) - cp.multiply(y, f) + least

    def dual_scaling(self, y: Array, size: Array) -> Array:
        rest = np.maximum(self.r - self.per_weight(y), 0.0) / (self.counts + self.r)
        return super().dual_scaling(y, size) * rest

    @cached_property
    def _exponents(self) -> tuple[Array, Array]:
        return self.counts / (self.counts + self.r), self.r / (self.counts + self.r)

    def _conjugate_terms(self, u: Array) -> tuple[Array, Array, Array]:
        return *super()._conjugate_terms(u)[:2], xlog1py(self.r - u, -u / self.r)


@dataclass(frozen=True, eq=False)
class Tweedie(Deviance, Chords):
    """The variance is in proportion to mu^power, for a power between 1 and 2."""

    power: float

    separation = "no target above zero", "some targets of zero can be fitted ever better"

    @cached_property
    def slopes(self) -> tuple[Array, float]:
        return np.where(self.counts > 0, -np.inf, 0.0), np.inf

    def each(self, z: Array) -> Array:
        (a, b), (falling, rising) = self._exponents, self._terms(z)
        return falling / a + rising / b

    def each_slope(self, z: Array) -> Array:
        falling, rising = self._terms(z)
        return rising - falling

    def each_curvature(self, z: Array) -> Array:
        (a, b), (falling, rising) = self._exponents, self._terms(z)
        level = self._factors * (self.counts > 0)
        return np.maximum(a * falling + b * rising + level, 1e-10 * level.mean())

    def each_prox(self, z: Array, step: Any) -> Array:
        # From further out than the slope can be at the answer, Newton's method would crawl.
        (a, b), t = self._exponents, z - self._logs
        most = np.log1p(np.abs(t) / np.maximum(step * self._factors, 1e-200))
        least = np.where(self.counts > 0, -most / a, -np.inf)
        return self.newton_prox(z, step, self._logs + np.clip(t, least, most / b))

    def value_error(self, z: Array, value: Array) -> Array:
        # One of the two terms is negative, and no larger than y^b |t|.
        t = np.abs(z - self._logs)
        return gamma(16 + t) * (np.abs(value) + 2 * self._factors * (self.counts > 0) * t)

    def slope_error(self, z: Array, slope: Array) -> Array:
        return gamma(16 + np.abs(z - self._logs)) * np.abs(slope)

    def guess(self, u: Array) -> Array:
        # At a target of 0 the slope is exp(b z), which underflows to 0 at exp(-746).
        of_zero = np.maximum(np.log(u), -746.0) / self._exponents[1]
        return np.where(self.counts > 0, self._logs + np.arcsinh(u / self._factors), of_zero)

    def pieces(self, shape: Shape) -> list[Piece]:
        """Each of its exponentials, c exp(k t) / |k|, has the slope y at t = log(|y| / c) / k."""
        (a, b), sizes = self._exponents, self.weights * self._factors

        def exponential(k: float, counts: Array, ends: tuple[float, float]) -> Intervals:
            piece = intervals(shape, counts, *ends, 0.0)
            c, logs = (taken(each, shape, piece.positions) for each in (sizes, self._logs))
            return piece._replace(
                derivatives=lambda y: (logs + np.log(abs(y) / c) / k, 1 / (k * y))
            )

        falling = exponential(-a, sizes * self.counts > 0, (-np.inf, 0.0))
        return [p for p in (exponential(b, sizes > 0, (0.0, np.inf)), falling) if p.positions.size]

    def each_cvxpy(self, z: Any, unit: Any) -> Any:
        (a, b), t, is_positive = self._exponents, unit * z - self._logs, 1.0 * (self.counts > 0)
        falling = cp.exp(cp.multiply(-a * is_positive, t)) - 1
        return cp.multiply(self._factors, falling / a + (cp.exp(b * t) - is_positive) / b)

    def dual_scaling(self, y: Array, size: Array) -> Array:
        (a, b), level = self._exponents, self._factors * (self.counts > 0)
        return self.weights * level + np.maximum(b * y, -a * y * (self.counts > 0))

    @property
    def _exponents(self) -> tuple[float, float]:
        """Both are exact, by Sterbenz's lemma."""
        return self.power - 1, 2 - self.power

    @cached_property
    def _factors(self) -> Array:
        return np.where(self.counts > 0, self.counts, 1.0) ** self._exponents[1]

    @np.errstate(over="ignore")  # a trial step may overshoot, to inf
    def _terms(self, z: Array) -> tuple[Array, Array]:
        """y^b expm1(-a t) and y^b expm1(b t); or at a target of zero, 0 and exp(b z)."""
        (a, b), t, is_positive = self._exponents, z - self._logs, self.counts > 0
        rising = np.where(is_positive, np.expm1(b * t), np.exp(b * t))
        return self._factors * np.expm1(-a * t * is_positive), self._factors * rising
