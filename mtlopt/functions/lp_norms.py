"""The lp norms of rows and of singular values, for 1 < p < inf. The dual norm is lq, 1/p + 1/q = 1.

The prox of t |x|_p at v >= 0 has v = x + t u, for the gradient u = (x / r)^(p - 1) and r = |x|_p.
With k the larger of p and q, and w whichever of x / r and u has |w|_k = 1, each entry solves

    a w + b w^(k - 1) = v,     (a, b) = (r, t) if p >= 2, and (t, r) if not.

The left side is convex in w. So Newton's method finds w for each r, and then the r of |w|_k = 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.functions.cvxpy_forms import CvxpyForm, cp
from mtlopt.functions.function import Cones, Shape
from mtlopt.functions.norms import NormFunction, largest_ratio
from mtlopt.functions.squared import Power
from mtlopt.linalg import spectral
from mtlopt.linalg.rounding import UPWARD, Rounded, gamma

_MOST_STEPS = 100
# After a Newton step of this relative length, the next would be below rounding.
_CONVERGED = math.sqrt(EPSILON)
_TINY = np.finfo(float).tiny


def lp_norms(z: Array, p: float) -> Array:
    """Of the rows, as a column. Each is off by at most `_operations` roundings."""
    sizes = np.abs(z)
    largest = sizes.max(axis=1, keepdims=True)
    shares = sizes / np.where(largest > 0, largest, 1.0)  # so that no power overflows
    return largest * np.sum(shares**p, axis=1, keepdims=True) ** (1 / p)


def _operations(n: int) -> int:
    """The root undoes what the power magnifies. A rounded 1 / p or q costs log n roundings each."""
    return 4 * n + 16


@dataclass(frozen=True, eq=False)
class _LpNorm(NormFunction):
    p: float

    @property
    def q(self) -> float:
        return self.p / (self.p - 1)


class RowLpNorms(_LpNorm):
    """The sum of the rows' lp norms."""

    separable = "row"

    def value(self, z: Array) -> float:
        return float(np.sum(self.weights * lp_norms(z, self.p)))

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        value, moved = self.value(z), 0.0 if radius is None else self.max_change(z, radius)
        return Rounded(value, gamma(_operations(z.size)) * value + UPWARD * moved)

    def gauge(self, y: Array) -> float:
        return largest_ratio(lp_norms(y, self.q), self.weights)

    def gauge_operations(self, size: int) -> int:
        return _operations(size)

    def prox(self, z: Array, step: Any) -> Array:
        return self.proxes(z)(step)

    def proxes(self, z: Array) -> Callable[[Any], Array]:
        """Each call starts from the last one's w, and from its r over 1 - t."""
        duals = lp_norms(z, self.q)
        units = np.where(duals > 0, duals, 1.0)
        v, signed = np.abs(z) / units, np.sign(z) * units
        most, w = lp_norms(v, self.p), np.ones(z.shape)
        rates = most.copy()

        def at(step: Any) -> Array:
            t = step * self.weights / units
            x = z * (t == 0)
            if (i := ((t > 0) & (t < 1) & (duals > 0)).ravel()).any():
                start = np.minimum(rates[i] * (1 - t[i]), most[i])
                r, w[i] = self._solved(v[i], t[i], most[i], start, w[i])
                rates[i] = r / (1 - t[i])
                x[i] = signed[i] * r * (w[i] if self.p >= 2 else w[i] ** (self.q - 1))
            return x

        return at

    def _solved(self, v: Array, t: Array, high: Array, r: Array, w: Array) -> tuple[Array, Array]:
        """r <= high and w, from guesses, for rows v >= 0 whose dual norms are 1 and steps t < 1."""
        k, is_primal, low = max(self.p, self.q), self.p >= 2, 0 * t
        for _ in range(_MOST_STEPS):
            a, b = (r, t) if is_primal else (t, r)
            w = _root(a, b, k, v, w)
            ratio = w ** (k - 2)
            power = ratio * w
            falls = (w if is_primal else power) / (a + b * (k - 1) * ratio)  # -dw / dr
            total = np.einsum("jt,jt->j", power, w)[:, None]
            slope = np.einsum("jt,jt->j", power, falls)[:, None]
            # Newton's step on total^(-e / k), which is linear in r for a row of one entry.
            e = 1.0 if is_primal else k - 1
            step = total * (total ** (e / k) - 1) / np.maximum(e * slope, _TINY)
            is_open = (np.abs(step) > _CONVERGED * r) & (np.abs(total - 1) > 8 * k * EPSILON)
            if not is_open.any():
                step *= np.abs(step) <= _CONVERGED * r
                r, w = r + step, np.maximum(w - falls * step, 0.0)
                break
            low, high = np.where(total > 1, r, low), np.where(total > 1, high, r)
            is_inside = (low < r + step) & (r + step < high)
            step = np.where(is_inside, step, (low + high) / 2 - r) * is_open
            r, w = r + step, np.maximum(w - falls * step, w / 2)
        return r, w

    def prox_of_power(self, z: Array, step: float, power: float) -> Array | None:
        if power != self.p or len(z) > 1 or not z.any():
            return super().prox_of_power(z, step, power)
        # Each entry solves x + c x^(p - 1) = v, here in units of the largest.
        p, unit = self.p, np.abs(z).max()
        c, v = step * p * self.weights**p * unit ** (p - 2), np.abs(z) / unit
        if not np.all(c > 0):
            return z.copy()
        x = _root(1.0, c, p, v) if p >= 2 else _root(c, 1.0, self.q, v) ** (self.q - 1)
        return np.sign(z) * unit * x

    def formula(self, Z: Any) -> CvxpyForm:
        norms, cones = _epigraph(Z, self.p)
        return cp.sum(cp.multiply(self.weights.ravel(), norms)), cones


class Schatten(_LpNorm):
    """The lp norm of the singular values. Its prox is that norm's, on them (Lewis, 1995)."""

    spectral = True

    def value(self, z: Array) -> float:
        return lp_norms(spectral.svd(z, vectors=False)[None], self.p).item()

    def rounded_value(self, z: Array, radius: Array | None = None) -> Rounded:
        return _enclosed(z, self.p, radius)

    def max_change(self, z: Array, radius: Array) -> float:
        return _at_most(np.broadcast_to(radius, z.shape), self.p)

    def gauge(self, y: Array) -> float:
        return lp_norms(spectral.svd(y, vectors=False)[None], self.q).item()

    def gauge_within(self, y: Array, radius: Array) -> float:
        return _enclosed(y, self.q, radius).upper

    def prox(self, z: Array, step: Any) -> Array:
        return self.prox_of_power(z, float(np.max(step)), 1.0)

    def prox_of_power(self, z: Array, step: float, power: float) -> Array:
        U, sigma, Vt = spectral.svd(z)
        norm = RowLpNorms(self.p)
        return (U * (norm if power == 1 else Power(norm, power)).prox(sigma[None], step)) @ Vt

    def formula(self, Z: Any) -> CvxpyForm:
        """Through the eigenvalues of a matrix S of the shorter side, in the norm `_inner`.

        For p < 2 it is the least (tr(Z inv(S) Z') + |S|) / 2, and for p > 2 the least
        (t + |S|) / 2 with t S >= Z'Z.
        """
        if not self.psd_cones(Z.shape):
            return cp.norm(Z, "fro"), []
        tall = Z if Z.shape[0] >= Z.shape[1] else Z.T
        m, n = tall.shape
        S, t = cp.Variable((n, n), symmetric=True), cp.Variable()
        first = spectral.matrix_fraction(tall, S) if self.p < 2 else t
        cones = [] if self.p < 2 else [cp.bmat([[t * np.eye(m), tall], [tall.T, S]]) >> 0]
        if math.isclose(self._inner, 2, rel_tol=8 * EPSILON):
            return (first + cp.norm(S, "fro")) / 2, cones
        # The least norm of a vector that weakly majorises the eigenvalues is theirs.
        s = cp.Variable((1, n))
        cones += [cp.lambda_sum_largest(S, k) <= cp.sum(s[0, :k]) for k in range(1, n)]
        norm, more = _epigraph(s, self._inner)
        return (first + norm[0]) / 2, [*cones, cp.trace(S) <= cp.sum(s), *more]

    @property
    def _inner(self) -> float:
        return self.p / (2 - self.p) if self.p < 2 else self.p / 2

    def psd_cones(self, shape: Shape) -> Cones:
        if self.p == 2 or (n := min(shape)) == 1:
            return ()
        first = spectral.fraction_cones((max(shape), n)) if self.p < 2 else (sum(shape), 1)
        return first, (n, 2 * n)


def _root(a: Any, b: Any, k: float, v: Array, start: Array | None = None) -> Array:
    """The w >= 0 with a w + b w^(k - 1) = v. Newton's steps pass above it, and then fall to it."""
    with np.errstate(over="ignore"):
        most = np.minimum(v / a, (v / b) ** (1 / (k - 1)))
    w = most if start is None else np.minimum(start, most)
    for _ in range(_MOST_STEPS):
        curved = b * w ** (k - 2)
        step = (w * (a + curved) - v) / (a + (k - 1) * curved)
        w = np.minimum(w - step, most)
        if np.all(np.abs(step) <= _CONVERGED / math.sqrt(k) * w + _TINY):
            break
    return w


def _enclosed(z: Array, p: float, radius: Array | None) -> Rounded:
    """The Schatten norm of any matrix within `radius` of z. No factorisation is trusted.

    If z = U S V' + E, and |U'U - I| + |V'V - I| <= e, then each singular value of U S V' is within
    a factor 1 +- e of S's. The triangle inequality adds the norm of E.
    """
    U, sigma, Vt = spectral.svd(z)
    k = len(sigma)
    skew = sum(
        np.linalg.norm(np.abs(Q.T @ Q - np.eye(k)) + gamma(len(Q) + 1) * np.abs(Q.T) @ np.abs(Q))
        for Q in (U, Vt.T)
    )
    E = np.abs(z - (U * sigma) @ Vt) + gamma(k + 2) * (np.abs(U) * sigma) @ np.abs(Vt)
    value = lp_norms(sigma[None], p).item()
    moved = _at_most(E if radius is None else E + radius, p)
    return Rounded(value, UPWARD * float((skew + gamma(_operations(k))) * value + moved))


def _at_most(sizes: Array, p: float) -> float:
    """The Schatten norm of any matrix with entries no larger, from the Frobenius norm."""
    return min(sizes.shape) ** max(1 / p - 1 / 2, 0.0) * lp_norms(sizes.reshape(1, -1), 2).item()


def _epigraph(Z: Any, p: float) -> CvxpyForm:
    """At least each row's norm, by power cones, which keep p exact: |z|^p <= s t^(p - 1)."""
    s = cp.Variable(Z.shape)
    t = cp.sum(s, axis=1, keepdims=True) @ np.ones((1, Z.shape[1]))
    entries = (cp.vec(each, order="C") for each in (s, t, Z))
    return cp.sum(s, axis=1), [cp.PowCone3D(*entries, 1 / p)]
