"""Singular values, in NumPy and in CVXPY."""

import math
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import gamma
from mtlopt.waiting import awaited

# The Gram matrix squares the ratio of the largest singular value to the threshold, and its error.
_GRAM_RANGE = 300.0
_FEW_KNOTS = 200
_ORDER_PER_PAIR = 7
# From this many rows and columns, it pays to look for a way round a whole decomposition.
_LARGE_ORDER = 200
# Between this and its reciprocal, a norm's square and its rounding neither underflow nor overflow.
_TINY = 1e-100
_HUGE = np.finfo(float).max
# A decomposition of so many multiplications takes some tenths of a second.
_LONG_WORK = 5e8
_SMALL_CONE_ENTRIES = 30_000_000


def svd(W: Array, *, vectors: Any = True) -> Any:
    """The thin SVD, by LAPACK's slower driver if the fast one fails to converge."""
    try:
        return awaited(
            lambda: np.linalg.svd(W, full_matrices=False, compute_uv=vectors), _is_long(W)
        )
    except np.linalg.LinAlgError:
        if not np.isfinite(W).all():
            raise
        return scipy.linalg.svd(W, full_matrices=False, compute_uv=vectors, lapack_driver="gesvd")


def eigh(A: Array) -> tuple[Array, Array]:
    """NumPy's, which a time limit or Ctrl-C need not wait for."""
    return awaited(lambda: np.linalg.eigh(A), _is_long(A))


def _is_long(A: Array) -> bool:
    return A.size * min(A.shape[-2:]) > _LONG_WORK


def spectral_norm(G: Array) -> float:
    if not np.isfinite(gram := _gram(G)).all():
        return math.inf
    return float(np.sqrt(max(awaited(lambda: np.linalg.eigvalsh(gram), _is_long(gram))[-1], 0.0)))


def is_surely_below(G: Array, level: float) -> bool:
    """Whether |G|_2 <= level is proved, for a large G, at a third of `spectral_norm`'s cost.

    Let G be n x m, with n <= m, and A the computed t I - G G'. If Cholesky's algorithm ends with
    positive pivots, A is within gamma(n + 1) tr(A) / (1 - gamma(n + 1)) of a semidefinite matrix
    (Rump, "Verification of positive definiteness", 2006), and tr(A) <= n t. Forming A errs by at
    most gamma(m) |G|_F^2 + u t, and its positive diagonal shows that |G|_F^2 is at most about n t.
    So |G|_2^2 <= t (1 + n gamma(n + m + 4)). The margin here is twice that.
    """
    n, m = sorted(G.shape)
    if n < _LARGE_ORDER or not _TINY < level < 1 / _TINY:
        return False
    A = _gram(G)
    A *= -1
    A.flat[:: n + 1] += level**2 / (1 + 2 * n * gamma(n + m + 4))
    try:
        factor = awaited(lambda: np.linalg.cholesky(A.T), _is_long(A))
    except np.linalg.LinAlgError:
        return False
    return bool(np.all(factor.diagonal() > 0))  # a NaN reaches some pivot


def nuclear_norm(W: Array) -> float:
    """Within the share gamma(W.size + 8) of it, as the SVD's is; sooner if the rank is low.

    For any Q of k columns and any B, W = Q B + E defines E. Q's singular values are within
    skew = |Q'Q - I|_F of 1, so |W|_* is within skew |B|_* + sqrt(min(W.shape)) |E|_F of |B|_*.
    Both are measured, and the rounding of each product is at most gamma(its inner dimension) times
    its factors' Frobenius norms. A hundredth is left for the rounding of that bound itself.
    """
    if not W.any():
        return 0.0
    if min(W.shape) >= _LARGE_ORDER and (Q := range_if_low_rank(W)) is not None:
        B, k = Q.T @ W, Q.shape[1]
        norm, E = float(svd(B, vectors=False).sum()), Q @ B
        E -= W
        length = np.linalg.norm(Q)
        skew = np.linalg.norm(Q.T @ Q - np.eye(k)) + gamma(len(Q)) * length**2
        missed = np.linalg.norm(E) + gamma(k) * length * np.linalg.norm(B)
        error = (skew + gamma(B.size + 8)) * norm + math.sqrt(min(W.shape)) * missed
        if _TINY < norm < 1 / _TINY and error <= 0.99 * gamma(W.size) * norm:
            return norm
    return float(svd(W, vectors=False).sum())


def range_if_low_rank(W: Array) -> Array | None:
    """An orthonormal basis that seems to span W's columns; None if W is large, and needs many.

    It is that of W times a random matrix (Halko, Martinsson and Tropp, 2011). Nothing is proved.
    """
    if (order := min(W.shape)) < _LARGE_ORDER:
        return np.linalg.qr(W)[0]
    rng, Y = np.random.default_rng(0), W[:, :0]
    while (width := min(max(2 * Y.shape[1], 32), order // 3)) > Y.shape[1]:
        Y = np.c_[Y, W @ rng.standard_normal((W.shape[1], width - Y.shape[1]))]
        sizes = np.abs(np.diagonal(np.linalg.qr(Y, "r")))
        if sizes[-4:].max() <= gamma(order) * sizes[0]:
            return np.linalg.qr(Y)[0]
    return None


def _gram(G: Array) -> Array:
    return awaited(lambda: G @ G.T if G.shape[0] <= G.shape[1] else G.T @ G, _is_long(G))


def shrink_singular_values(W: Array, threshold: float) -> Array:
    if W.shape[0] > W.shape[1]:
        return shrink_singular_values(W.T, threshold).T
    gram = W @ W.T
    if np.linalg.norm(gram) > (_GRAM_RANGE * threshold) ** 2:
        U, sigma, Vt = svd(W)
        rank = np.count_nonzero(sigma > threshold)
        return (U[:, :rank] * (sigma[:rank] - threshold)) @ Vt[:rank]
    squares, U = _eigenpairs_above(gram, threshold**2)
    return (U * (1 - threshold / np.sqrt(squares))) @ (U.T @ W)


def _eigenpairs_above(A: Array, level: float) -> tuple[Array, Array]:
    """A few eigenpairs cost a third as much as all of them, and many cost far more."""
    n = len(A)
    if n >= 2 * _ORDER_PER_PAIR and _count_above(A, level) <= n // _ORDER_PER_PAIR:
        values, vectors, found, _, failed = lapack.dsyevr(A, range="V", vl=level, vu=_HUGE)
        if not failed:
            return values[:found], vectors[:, :found]
    values, vectors = eigh(A)
    first = np.searchsorted(values, level, side="right")
    return values[first:], vectors[:, first:]


def _count_above(A: Array, level: float) -> int:
    """By Sylvester's law of inertia. Each 2 x 2 pivot of L D L' has an eigenvalue of each sign."""
    factor, pivots, _ = lapack.dsytrf(A - level * np.eye(len(A)), lwork=64 * len(A))
    single, paired = factor.diagonal()[pivots > 0], pivots < 0
    return int(np.count_nonzero(single > 0) + np.count_nonzero(paired) // 2)


def fraction_cones(shape: tuple[int, int]) -> tuple[int, int]:
    """The order and number of the PSD cones that `matrix_fraction` uses for a matrix."""
    rows, columns = shape
    # An interior-point solver's work grows with the fourth power of each cone's order.
    by_row, whole = rows * (columns + 1) ** 4 / 4, (rows + columns) ** 4 / 4
    small = rows + columns > 16 and by_row < min(whole, _SMALL_CONE_ENTRIES)
    return (columns + 1, rows) if small else (rows + columns, 1)


def matrix_fraction(A: Any, P: Any) -> Any:
    """tr(A inv(P) A') in CVXPY; a small cone for each row where that is cheaper than one."""
    import cvxpy as cp

    if fraction_cones(A.shape)[1] == 1:
        return cp.matrix_frac(A.T, P)
    return cp.sum([cp.matrix_frac(A[j], P) for j in range(A.shape[0])])


def shares(sizes: Array, k: float, floor: float = 0.0) -> Array:
    """The m in [0, 1] with sum at most k that minimises sum sizes^2 / (floor + m)."""
    seen = sizes[sizes > 1e-100 * sizes.max()]
    if len(seen) <= k:
        return np.ones(len(sizes))
    # m = clip(t sizes - floor, 0, 1), whose sum is piecewise linear in t.
    knots = np.sort(np.concatenate([floor / seen, (floor + 1) / seen]))

    def sums(at: Array) -> Array:
        return np.clip(np.outer(at, seen) - floor, 0, 1).sum(axis=1)

    while len(knots) > _FEW_KNOTS:  # a long vector's table of sums would not fit in memory
        middle = len(knots) // 2
        knots = knots[middle:] if sums(knots[middle]) < k else knots[: middle + 1]
    return np.clip(np.interp(k, sums(knots), knots) * sizes - floor, 0, 1)
