"""How far a quadratic q is from the sum of squares s(v) = |Z v|^2 that stands in for it.

The answer holds for every v, whatever its size: |q - s| <= relative * s + absolute. Each error in q
is first bounded by a weighted sum of the |v_j|. With P about the inverse of Z's triangular factor,
v is the least-squares fit plus P t, and |t| is at most about sqrt(s) plus the fit's residual.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import UNIT, UPWARD, accurate_matmul, gamma, power_of_two

# Past this relative error, a stand-in says too little of the quadratic to be worth a bound.
_USELESS = 0.5


class Misfit(NamedTuple):
    """|q - s| <= relative * s + absolute. Where nothing is proved, `relative` is infinite."""

    relative: float
    absolute: float = 0.0

    @property
    def is_proved(self) -> bool:
        return self.relative < math.inf


def misfit_of(
    Z: Array, excess: Array, gram_errors: Array, row_errors: Array, n_targets: int = 0
) -> Misfit:
    """For columns of Z that are independent, followed by those of any targets.

    Each target has a v of its own, which is 1 at that target and 0 at the others; q and s are the
    sums over them.

    Args:
        excess: q's matrix less Z'Z.
        gram_errors: g, where v' excess v may be off by (g . |v|)^2.
        row_errors: r, where sqrt(q) and sqrt(s) may together be off by r . |v| more.
    """
    p = Z.shape[1] - n_targets
    if (basis := _orthonormalising(Z, p)) is None:
        return Misfit(math.inf)
    M, sigma, residuals = basis
    P, fits = M[:p, :p], np.abs(M[:, p:])

    def squared(errors: Array) -> Misfit:
        """(errors . |v|)^2, from |t|^2 <= 2 (s + residual^2) / sigma^2."""
        slope = 4 * _gain_squared(P, errors[:p]) / sigma**2
        return Misfit(slope, slope * residuals + 2 * float(np.sum((errors @ fits) ** 2)))

    F = M.T @ excess @ M
    lengths = np.linalg.norm(Z, axis=0)
    gram = squared(np.hypot(gram_errors, covering(gamma(2 * len(M)) * np.abs(excess), lengths)))
    # Of the excess itself: curvature |t|^2 + 2 f |t| + c <= 2 curvature |t|^2 + f^2 / curvature + c
    curvature = _spectral_norm(F[:p, :p]) + UNIT
    slope = 4 * curvature / sigma**2
    at_fits = float(np.sum(F[:p, p:] ** 2) / curvature + np.abs(F[p:, p:].diagonal()).sum())
    relative, absolute = gram.relative + slope, gram.absolute + slope * residuals + at_fits

    # |(a + r)^2 - a^2| <= share a^2 + (1 + 1 / share) r^2. Any share is valid; this one is best
    # where s is about the fit's residual, or a millionth of the targets' squares.
    rows = squared(row_errors)
    usual = max(residuals, 1e-6 * float(lengths[p:] @ lengths[p:])) or 1.0
    share = math.sqrt(rows.relative + rows.absolute / usual) + UNIT
    relative += share * (1 + relative) + (1 + 1 / share) * rows.relative
    absolute += share * absolute + (1 + 1 / share) * rows.absolute

    # So far the errors are shares of |Z v|^2, which s itself may miss by as much.
    if not (relative < _USELESS / 2 and absolute < math.inf):
        return Misfit(math.inf)
    return Misfit(UPWARD * relative / (1 - relative), UPWARD * absolute / (1 - relative))


def covering(errors: Array, lengths: Array) -> Array:
    """Some g with g_i g_j >= errors[i, j], in about the proportions of the columns' lengths."""
    unit = np.where(lengths > 0, lengths, 1.0)
    shares = np.maximum(errors, errors.T) / unit / unit[:, None]
    return np.sqrt(shares.max(axis=0, initial=0.0)) * unit


def excess_over(Z: Array, gram: Array, rows: Array | None = None) -> tuple[Array, Array]:
    """gram + rows'rows - Z'Z, which nearly cancel; and its errors, as `covering` gives them."""
    rows = Z[:0] if rows is None else rows
    lengths = np.linalg.norm(Z, axis=0)
    unit = power_of_two(lengths)
    left = np.vstack([np.eye(len(gram)), rows / unit, Z / unit])
    right = np.vstack([gram / unit / unit[:, None], rows / unit, -Z / unit])
    excess, errors = (part * unit * unit[:, None] for part in accurate_matmul(left.T, right))
    return excess, covering(errors, lengths)


def _orthonormalising(Z: Array, p: int) -> tuple[Array, float, float] | None:
    """M = [[P, the fits], [0, I]]; at most Z P's least singular value; at least the fits' s."""
    R = np.asarray(np.linalg.qr(Z, mode="r"))[:p]
    if len(R) < p or not R.diagonal().all():
        return None
    M = np.eye(Z.shape[1])
    with np.errstate(all="ignore"):
        if p:
            M[:p] = la.solve_triangular(R[:, :p], np.hstack([np.eye(p), -R[:, p:]]))
        Y, errors = Z @ M, gamma(len(M)) * np.abs(Z) @ np.abs(M)
        Q = Y[:, :p]
        skew = np.linalg.norm(Q.T @ Q - np.eye(p)) + gamma(len(Q) + 1) * np.sum(Q * Q)
        sigma = float(1 - skew - np.linalg.norm(errors[:, :p]))
    if not sigma > 0.5:
        return None
    return M, sigma, float(np.sum((np.abs(Y[:, p:]) + errors[:, p:]) ** 2))


def _gain_squared(P: Array, errors: Array) -> float:
    """At least (errors . |P t|)^2 / |t|^2, by Cauchy and Schwarz's inequality."""
    rows = np.linalg.norm(P, axis=1)
    return float(errors @ rows) * _spectral_norm(np.sqrt(errors / rows)[:, None] * P) ** 2


def _spectral_norm(A: Array) -> float:
    if not np.isfinite(A).all():
        return math.inf
    return float(np.linalg.norm(A, 2)) if A.any() else 0.0
