"""The preconditioner with which `proof.linear_systems` shows that Mv + c = 0 has an exact solution.

The widths keep the box inside the cone. R is the identity but in the columns of M' that nearly
depend on others: small pivots of the Gram matrix's LDL' find those, and Gram-Schmidt in twice the
precision replaces each by its residual, or shows that it is a null vector.
"""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.conic.proof.linear_systems import (
    LEAST_SHARE,
    MOST_GRAM_ENTRIES,
    Combinations,
    Preconditioner,
    are_dependent,
    gram_entries,
    no_combinations,
    products,
    singleton_pivots,
)
from mtlopt.linalg.cholesky import REGULARIZATION, sparse_ldl
from mtlopt.linalg.rounding import DEPENDENT

# A width is at most this share of its entry's scale. That is far above the residual, which is
# rounding, and near enough to an interior point's margins for Q to be well conditioned.
_WIDEST = 1e-8
# The shift of a singular P is many roundings, and takes wider moves of every entry to cancel.
_WIDEST_IF_SHIFTED = 1e-5
# An entry in more equations than this makes Q'Q dense, so it stays put if the others can do.
_MOST_EQUATIONS = 500
# With columns of unit length: the pivot and the eigenvalue of Q'Q below which one is combined.
_WEAK_PIVOT, _WEAK_EIGENVALUE = 1e-6, 1e-9
_MOST_DENSE_ENTRIES = 20_000_000
_MOST_ROUNDS = 8
_MOST_DENOMINATOR = 10**6
# A null vector's entry below this share of its largest is taken to be zero.
_NEGLIGIBLE = 1e-11


def scales(M: Matrix, c: Array, v: Array) -> Array:
    """For each entry of v, the most that it could be without dominating any of its equations."""
    entries = abs(M).tocoo()
    terms = entries @ np.abs(v) + np.abs(c)
    least = np.full(len(v), np.inf)
    np.minimum.at(least, entries.col, terms[entries.row] / entries.data)
    return np.where(least < np.inf, least, 0.0)


def widths_for(M: Matrix, c: Array, v: Array, margins: Array, is_shifted: bool = False) -> Array:
    """`margins` says how far each entry can go before it leaves its cone."""
    counts = np.maximum(np.bincount(M.indices, minlength=len(v)), 1)
    share = _WIDEST_IF_SHIFTED / np.sqrt(counts) if is_shifted else _WIDEST
    return np.minimum(margins, share * scales(M, c, v))


def diagonal_preconditioner(
    M: Matrix, c: Array, v: Array, margins: Array, is_shifted: bool = False
) -> Preconditioner:
    """Enough where the equations are far from dependent."""
    widths, none = widths_for(M, c, v, margins, is_shifted), no_combinations(len(c))
    sizes, is_short = abs(M), np.bincount(M.indices, minlength=len(v)) <= _MOST_EQUATIONS
    is_needed = sizes.T @ (sizes @ (is_short * widths) == 0) > 0
    return Preconditioner((is_short | is_needed | is_shifted) * widths, none, none)


def combinations(T: Matrix, weights: Array) -> tuple[Combinations, Combinations]:
    """The columns of T that depend on others, and combinations in place of those that nearly do.

    What is left, with its rows weighted, is well conditioned. It heeds `check_time`.
    """
    count, weighted = T.shape[1], sp.csr_array(sp.diags_array(weights) @ T)
    # A column with a large entry alone in its row is far from the span of the others.
    norms = np.sqrt(weighted.power(2).sum(axis=0)) * (singleton_pivots(weighted) == 0)
    scale = 1 / np.where(norms > 0, norms, np.inf)
    Q = sp.csc_array(weighted @ sp.diags_array(scale))
    aliased = combined = no_combinations(count)
    if gram_entries(Q[:, norms > 0]) > MOST_GRAM_ENTRIES:
        return aliased, combined
    is_weak = _weak_columns(Q, norms > 0)
    for _ in range(2):
        if not 0 < is_weak.sum() * max(T.shape) <= _MOST_DENSE_ENTRIES:
            break
        null, combined = _orthogonalised(T, weights, Q, scale, is_weak)
        if not null.equations.size:
            return no_combinations(count), combined
        is_null = are_dependent(T, null)
        aliased = Combinations(null.equations[is_null], null.vectors[:, is_null])
        combined = Combinations(
            np.append(combined.equations, null.equations[~is_null]),
            sp.hstack([combined.vectors, null.vectors[:, ~is_null]], format="csc"),
        )
        shares = abs(T).max(axis=0).toarray().reshape(-1, 1) * null.vectors.toarray()
        own = np.abs(shares[null.equations].diagonal())
        if (own >= LEAST_SHARE * np.abs(shares).max(axis=0)).all():
            break
        # Drop the columns that count most in the null vectors instead.
        is_weak[null.equations] = False
        is_weak[scipy.linalg.qr(shares.T, mode="r", pivoting=True)[1][: len(own)]] = True
    return aliased, combined


def in_whole_numbers(null: Combinations) -> Combinations:
    """Null vectors rounded to ratios of small whole numbers, which may then cancel exactly."""
    vectors = sp.csc_array(null.vectors, copy=True)
    for start, end in pairwise(vectors.indptr):
        part = vectors.data[start:end]
        shares = np.nan_to_num(part / np.abs(part).max(initial=0.0))
        ratios = [Fraction(share).limit_denominator(_MOST_DENOMINATOR) for share in shares]
        if (common := math.lcm(*(ratio.denominator for ratio in ratios))) < 2**53:
            part[:] = [float(ratio * common) for ratio in ratios]
    return Combinations(null.equations, vectors)


def preconditioned(T: Matrix, aliased: Combinations, combined: Combinations) -> Matrix:
    """T R, with each entry rounded once: the columns that stay, and then the combinations."""
    plain = np.setdiff1d(np.arange(T.shape[1]), np.append(aliased.equations, combined.equations))
    more = [products(T, combined.vectors)[0]] if combined.equations.size else []
    return sp.hstack([T[:, plain], *more], format="csr")


def _factor(Q: Matrix) -> SuperLU:
    check_time()
    Q = sp.csr_array(Q)
    Q = Q[np.diff(Q.indptr) > 0]
    Q = Q.toarray() if 4 * Q.nnz > Q.shape[0] * Q.shape[1] else Q
    return sparse_ldl(Q.T @ Q + REGULARIZATION * sp.eye_array(Q.shape[1]))


def _weak_columns(Q: Matrix, is_used: Array) -> Array:
    """Columns without which the others are well conditioned."""
    is_strong = is_used.copy()
    for _ in range(_MOST_ROUNDS):
        if not (columns := np.flatnonzero(is_strong)).size:
            break
        factor = _factor(Q[:, columns])
        is_strong[columns] = factor.U.diagonal()[factor.perm_c] > _WEAK_PIVOT
        if is_strong[columns].all():  # pivots can hide a small eigenvalue from all but this
            start = factor.solve(np.random.default_rng(0).standard_normal(len(columns)))
            weakest = factor.solve(start / np.linalg.norm(start))
            if np.linalg.norm(weakest) < 1 / _WEAK_EIGENVALUE:
                break
            is_strong[columns[np.abs(weakest).argmax()]] = False
    return is_used & ~is_strong


def _orthogonalised(
    T: Matrix, weights: Array, Q: Matrix, scale: Array, is_weak: Array
) -> tuple[Combinations, Combinations]:
    """Gram-Schmidt on the weak columns: those of which only rounding is left, and the others."""
    weak, strong = np.flatnonzero(is_weak), np.flatnonzero(~is_weak & (scale > 0))
    basis, factor = Q[:, strong], _factor(Q[:, strong])

    def image(N: Array) -> Array:
        check_time()
        return weights[:, None] * products(T, sp.csc_array(N))[0].toarray()

    def fitted(Y: Array) -> Array:
        check_time()
        N = np.zeros((len(scale), Y.shape[1]))
        N[strong] = scale[strong, None] * factor.solve(basis.T @ Y)
        return N

    def in_unit_columns(N: Array) -> Array:
        return np.abs(N) / np.where(scale > 0, scale, 1.0)[:, None]

    N = np.zeros((len(scale), len(weak)))
    N[weak, range(len(weak))] = scale[weak]
    for _ in range(3):
        N -= fitted(weights[:, None] * (T @ N))
    N /= np.linalg.norm(abs(Q) @ in_unit_columns(N), axis=0)
    # What rounding N has left in the span of the strong columns is no sign of independence.
    Y = image(N)
    Y -= basis @ factor.solve(basis.T @ Y)
    U, R, order = scipy.linalg.qr(Y, mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(R.diagonal()) > DEPENDENT / 4)
    lead, rest = np.split(order, [rank])
    C = scipy.linalg.solve_triangular(R[:rank, :rank], N[:, lead].T, trans="T").T
    if rank:
        C -= fitted(image(C))
    null = N[:, rest]
    for _ in range(2 if rank and rest.size else 0):
        null -= C @ (U[:, :rank].T @ image(null))
    if rest.size:
        null -= fitted(image(null))
    null[in_unit_columns(null) < _NEGLIGIBLE * in_unit_columns(null).max(axis=0)] = 0.0
    return Combinations(weak[rest], sp.csc_array(null)), Combinations(weak[lead], sp.csc_array(C))
