"""Factorisations of positive definite matrices.

Dense systems become products: with K = L L', K^-1 b = F'(F b) for F = L^-1. Only the factorisation
is SciPy's, so all later work stays in NumPy's pool of threads.
"""

from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dlauum, dpotrf, dtrtri
from scipy.sparse.linalg import SuperLU, splu

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.threads import both_blas_pools, one_blas_thread, spans
from mtlopt.waiting import OnItsThread

# Forming a matrix leaves errors of some hundred roundings. This share of its diagonal keeps it
# definite past them.
REGULARIZATION = 1e-13
# Below this order, waking a second pool of threads costs more than it saves.
_THREADED_ORDER = 1000
# From this order, a sparse factor that fills in could hold up a time limit, or Ctrl-C.
_LONG_ORDER = 2000
# Up to the first order, calling LAPACK for each matrix costs more than its arithmetic. Up to the
# second, it uses no threads.
_TINY_ORDER, _SMALL_ORDER = 16, 32
# So many entries stay in the processor's cache.
_CACHED = 1 << 17


def sparse_ldl(matrix: Matrix, ordering: str = "MMD_AT_PLUS_A") -> SuperLU:
    """L D L' with no pivoting, so D is the diagonal of its U. A zero pivot is a RuntimeError."""
    # SuperLU's relaxed supernodes can pad a factor to several times its size.
    own = sp.csc_array(matrix, copy=True)
    factorize = partial(splu, own, ordering, 0.0, relax=1, options={"SymmetricMode": True})
    may_fill = own.shape[0] >= _LONG_ORDER and own.nnz > 3 * own.shape[0]  # a forest's does not
    return OnItsThread(factorize) if may_fill else factorize()


def inverse_factors(matrices: Array) -> Array:
    """F for a semidefinite matrix, or for each of a stack. Units do not matter to it."""
    if (factors := _at_once(matrices)) is not None:
        return factors
    factors = np.empty(matrices.shape)
    with _threads_for(matrices):
        for index in np.ndindex(matrices.shape[:-2]):
            factors[index] = _upper_inverse(matrices[index]).T
    return factors


def inverses(matrices: Array, diagonals: Array) -> Array:
    """The inverse of each semidefinite matrix of a stack, plus a positive diagonal."""
    result = matrices.copy()
    diagonal = np.einsum("tii->ti", result)
    diagonal += np.maximum(diagonals, REGULARIZATION * diagonal)
    for run in spans(len(result), _CACHED // max(result.shape[-1] ** 2, 1)):
        if (factors := _at_once(result[run])) is not None:
            np.matmul(factors.mT, factors, out=result[run])
            continue
        with _threads_for(matrices):
            for matrix in result[run]:
                upper = dlauum(_upper_inverse(matrix), overwrite_c=True)[0]
                np.add(upper, upper.T, out=matrix)
        diagonal[run] /= 2
    return result


def _at_once(matrices: Array) -> Array | None:
    """F for many small matrices; None for others, or if one is indefinite."""
    n = matrices.shape[-1]
    if matrices.ndim != 3 or n > _SMALL_ORDER or len(matrices) < 2 * min(n, _TINY_ORDER):
        return None
    check_time()
    try:
        L = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return None
    if n > _TINY_ORDER:
        for factor in L.mT:
            dtrtri(factor, overwrite_c=True)
        return L
    # With the stack as the innermost axis, each operation runs along long rows.
    L, factors = np.ascontiguousarray(L.transpose(1, 2, 0)), np.zeros((n, n, len(L)))
    np.einsum("iit->it", factors)[...] = reciprocals = 1 / np.einsum("iit->it", L)
    L *= -reciprocals[:, None]
    for i in range(1, n):
        np.einsum("kt,kjt->jt", L[i, :i], factors[:i, :i], out=factors[i, :i])
    return np.ascontiguousarray(factors.transpose(2, 0, 1))


def _upper_inverse(matrix: Array) -> Array:
    """F'."""
    return dtrtri(definite_factor(matrix, matrix.diagonal()), overwrite_c=True)[0]


def definite_factor(matrix: Array, sizes: Array) -> Array:
    """L'. Where rounding has made the matrix indefinite, its diagonal grows by a share of these."""
    check_time()
    factor, failed = dpotrf(matrix.T)
    share = REGULARIZATION
    while failed:
        if share > 1:
            raise np.linalg.LinAlgError("the matrix is not positive semidefinite")
        factor, failed = dpotrf(matrix + np.diag(np.where(sizes, share * sizes, 1.0)))
        share *= 100
    check_time()
    return factor


def _threads_for(matrices: Array) -> AbstractContextManager[None]:
    return one_blas_thread() if matrices.shape[-1] < _THREADED_ORDER else both_blas_pools()
