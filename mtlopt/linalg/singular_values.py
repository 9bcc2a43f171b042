"""A proven lower bound on a matrix's least singular value.

For any C and any shift, Q'Q = shift I + C C' + E defines E. Since C C' is semidefinite, the least
eigenvalue of Q'Q is at least shift - |E|. A Cholesky factor of Q'Q - shift I makes E small (Rump,
"Verification of positive definiteness", 2006), and E is measured, so no factorisation is trusted.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg import blocks
from mtlopt.linalg.cholesky import sparse_ldl
from mtlopt.linalg.least_squares import densified_if_full
from mtlopt.linalg.rounding import UNIT, accurate_matmul, gamma

# Below this order, a dense factorisation is the quicker.
_SMALL_ORDER = 150


def least_singular_value(Q: Matrix) -> float:
    """At most |Q x| / |x| for every x; 0 if nothing more is proved.

    It resolves values down to about 1e-6 of the largest, so scale or precondition the columns.
    """
    if not Q.shape[1]:
        return math.inf
    Q = densified_if_full(Q) if sp.issparse(Q) else Q
    return math.sqrt(least_eigenvalue(blocks.gram(Q), _product_error(Q.T))) * (1 - 4 * UNIT)


def least_eigenvalue(gram: Matrix, error: float) -> float:
    """At most that of any matrix within `error` of this symmetric one, in norm; or else 0."""
    if sp.issparse(gram) and (gram.shape[0] < _SMALL_ORDER or 4 * gram.nnz > gram.shape[0] ** 2):
        gram = gram.toarray()
    if not (math.isfinite(error) and gram.diagonal().min() > 0):
        return 0.0
    return max(_least_eigenvalue(gram, error) - error, 0.0)


def semidefinite_shift(S: Matrix) -> float:
    """A shift, 0 if it can be, with which a sparse symmetric matrix is proved semidefinite.

    It is infinite unless the matrix, whose diagonal is about 1, is semidefinite but for rounding.
    """
    order = S.shape[0]
    S = S.toarray() if order < _SMALL_ORDER or 4 * S.nnz > order**2 else S
    identity = sp.eye_array(order, format="csr") if sp.issparse(S) else np.eye(order)
    noise = UNIT * float(abs(S).sum(axis=1).max())
    for multiple in (-64.0, *4.0 ** np.arange(1, 4 + order.bit_length())):
        if (C := _cholesky(S + multiple * noise * identity)) is not None:
            product, error = accurate_matmul(C, C.T)
            E = S - product  # the shift need only lift its Gershgorin discs
            radii = (abs(E) + error).sum(axis=1) * (1 + gamma(order + 8))
            return max(float((radii - 2 * np.maximum(E.diagonal(), 0.0)).max()), 0.0)
    return math.inf


def _least_eigenvalue(gram: Matrix, floor: float) -> float:
    """A lower bound. None below `floor` is looked for."""
    order, diagonal = gram.shape[0], gram.diagonal()
    discs = (2 * diagonal - abs(gram).sum(axis=1) * (1 + gamma(order + 4))).min()  # Gershgorin's
    if discs >= diagonal.min() / 4:
        return float(discs)
    identity = sp.eye_array(order, format="csr") if sp.issparse(gram) else np.eye(order)
    for shift in _shifts(gram, floor):
        shifted = gram - shift * identity
        if (C := _cholesky(shifted)) is not None:
            left = abs(shifted - C @ C.T)
            missed = math.sqrt(left.sum(axis=0).max() * left.sum(axis=1).max())
            missed += _product_error(C) + UNIT * diagonal.max()
            return shift - missed * (1 + gamma(order + 8))
    return 0.0


def _shifts(gram: Matrix, floor: float) -> Iterator[float]:
    if sp.issparse(gram):  # whose estimate takes a factorisation too, which a good guess saves
        yield gram.diagonal().min() / 256
    shift = _estimate(gram) / 2
    while shift > floor:
        yield shift
        shift /= 8


def _product_error(C: Matrix) -> float:
    """At least the norm of the rounding in C C', by the row sums of |C| |C|'."""
    if sp.issparse(C):
        C = C.tocsr()
        counts, sizes = np.diff(C.indptr), np.abs(C.data)
        products = sizes * np.bincount(C.indices, sizes)[C.indices]
        terms = counts.max()
        sums = np.bincount(np.repeat(np.arange(len(counts)), counts), products, 1)
    else:
        terms, sums = C.shape[1], np.abs(C) @ np.abs(C).sum(axis=0)
    return float(gamma(terms + 1) * sums.max() * (1 + gamma(sum(C.shape))))


def _estimate(gram: Matrix) -> float:
    """About the least eigenvalue."""
    if not sp.issparse(gram):
        return float(np.linalg.eigvalsh(gram)[0])
    if (factor := _factorized(gram)) is None:
        return 0.0
    vector: Array = np.random.default_rng(0).standard_normal(gram.shape[0])
    for _ in range(6):
        vector = factor.solve(vector / np.linalg.norm(vector))
    return float(1 / np.linalg.norm(vector))


def _cholesky(matrix: Matrix) -> Matrix | None:
    """Some C with C C' near the matrix, if that seems to be positive definite."""
    if not sp.issparse(matrix):
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
    if (factor := _factorized(matrix)) is None or not (pivots := factor.U.diagonal()).min() > 0:
        return None
    return sp.csr_array(factor.L @ sp.diags_array(np.sqrt(pivots)))[factor.perm_c]


def _factorized(matrix: Matrix) -> Matrix | None:
    try:
        return sparse_ldl(matrix)
    except RuntimeError:  # a pivot was exactly zero
        return None
