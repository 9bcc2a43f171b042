"""Proofs that hold for every symmetric matrix within some radii of a given one, entry by entry.

Both first scale the diagonal to about 1 by powers of two, which is exact. Then they measure what a
Cholesky factor leaves over, so no factorisation is trusted.
"""

import math

import numpy as np
from scipy.linalg import lapack

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import (
    UNIT,
    UPWARD,
    Rounded,
    accurate_matmul,
    added,
    gamma,
    power_of_two,
    total,
)


def provable_margin(order: int) -> float:
    """A least eigenvalue, over the largest, at which `is_semidefinite` succeeds comfortably."""
    return 64 * order * gamma(order + 3)


def is_semidefinite(M: Array, radii: Array) -> bool:
    """For any t > 0, an error is at least minus the diagonal of the sums of radii_ij t_i / t_j.

    Radii that follow their entries favour one t, and those of a cancelled sum another.
    """
    if not (kept := (np.abs(M) + radii != 0).any(axis=1)).all():
        return not kept.any() or is_semidefinite(M[np.ix_(kept, kept)], radii[np.ix_(kept, kept)])
    choices = _equilibrated(M)[1], np.ones(len(M))
    return any(_is_definite(M - np.diag(UPWARD * t * (radii @ (1 / t)))) for t in choices)


def _is_definite(M: Array) -> bool:
    """To a rounding of its diagonal. If M = c I + C C' + E, no eigenvalue is below c - |E|."""
    M, rounding = _equilibrated(M)[0], gamma(len(M) + 3)
    c = 4 * rounding * np.trace(M)
    if (C := _cholesky(shifted := M - c * np.eye(len(M)))) is None:
        return False
    E = np.abs(shifted - C @ C.T) + rounding * (np.abs(C) @ np.abs(C).T + np.abs(M))
    return bool(UPWARD * np.linalg.norm(E) <= c)


def log_det(M: Array, radii: Array) -> Rounded | None:
    """None unless they are all positive definite.

    For a triangular V with V M V' = I + E, log det M = log det(I + E) - 2 sum log |V_ii|. And
    log(1 + x) is within x^2 of x if |x| <= 1/2, so log det(I + E) is within |E|_F^2 of tr E.
    """
    M, units = _equilibrated(M)
    radii = radii / units / units[:, None]
    if (C := _cholesky(M)) is None:
        return None
    V = np.tril(lapack.dtrtri(C, lower=True)[0])
    half, half_error = accurate_matmul(V, M)
    whole, error = accurate_matmul(half, V.T)
    E = whole - np.eye(len(M))
    error = error + (half_error + np.abs(V) @ radii) @ np.abs(V).T + UNIT * np.abs(E)
    if not (length := UPWARD * float(np.linalg.norm(np.abs(E) + error))) <= 0.5:
        return None
    logarithms = total(-2 * np.log(V.diagonal() / units), 4)
    return added(logarithms, total(E.diagonal()), Rounded(0.0, UPWARD * error.trace() + length**2))


def estimated_log_det(M: Array) -> float:
    """With no proof; minus infinity if it does not seem positive definite."""
    return -math.inf if (C := _cholesky(M)) is None else 2 * float(np.log(C.diagonal()).sum())


def _equilibrated(M: Array) -> tuple[Array, Array]:
    units = power_of_two(np.sqrt(np.abs(M.diagonal())))
    return M / units / units[:, None], units


def _cholesky(M: Array) -> Array | None:
    C, failed = lapack.dpotrf(M, lower=True)
    return None if failed or not np.isfinite(C).all() else C
