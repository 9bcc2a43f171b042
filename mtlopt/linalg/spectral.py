"""Singular values, in NumPy and in CVXPY."""

from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from mtlopt.arrays import Array

# The Gram matrix squares the ratio of the largest singular value to the threshold, and its error.
_GRAM_RANGE = 300.0
_FEW_KNOTS = 200
_ORDER_PER_PAIR = 7
_HUGE = np.finfo(float).max
_SMALL_CONE_ENTRIES = 30_000_000


def svd(W: Array, *, vectors: Any = True) -> Any:
    """The thin SVD, by LAPACK's slower driver if the fast one fails to converge."""
    try:
        return np.linalg.svd(W, full_matrices=False, compute_uv=vectors)
    except np.linalg.LinAlgError:
        return scipy.linalg.svd(W, full_matrices=False, compute_uv=vectors, lapack_driver="gesvd")


def spectral_norm(G: Array) -> float:
    gram = G @ G.T if G.shape[0] <= G.shape[1] else G.T @ G
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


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
    values, vectors = np.linalg.eigh(A)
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
