"""An exact dual point for least squares on some columns of A, near the computed residual theta.

If the exact columns have a least singular value sigma > 0, then theta is within |A'theta| / sigma
of a point that is exactly orthogonal to them. No size of a minimiser enters that.

Dependent columns have no such sigma. Then either the labels alone give an exactly orthogonal point,
or sigma is that of some independent columns, and the caller must account for the rest.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import gamma
from mtlopt.subsets.algebra.dependence import Source
from mtlopt.subsets.algebra.factors import length
from mtlopt.subsets.algebra.standardized import Design

_MOST_WORK = 2e9
# A column this near the span of others, as a share of its length, may be dependent to rounding.
_NEARLY_DEPENDENT = 5e-13
# A smaller coefficient is taken for rounding. Neither figure can make a bound false.
_INVOLVED = 1e-9


class Orthogonal(NamedTuple):
    """Within `radius` of `theta` is a point that is exactly orthogonal to all columns but `rest`.

    Attributes:
        rest: Positions among the given features.
        correlations: At least the length of each one's product with that point.
        are_aliased: Whether all of them depend on the others, as `Source` defines it.
    """

    theta: Array
    radius: float
    rest: Array = np.zeros(0, np.intp)
    correlations: Array = np.zeros(0)
    are_aliased: bool = False


def orthogonal_point(
    design: Design, source: Source, features: Array, B: Array, is_free: bool
) -> Orthogonal:
    """Near B's residual; 0 if there is no better one. Only free columns are ever aliased."""
    m, f, nothing = design.shape[0], len(features), Orthogonal(np.zeros(B.shape), 0.0)
    if m * f * min(m, f) > _MOST_WORK:
        return nothing
    A = design.columns(features)
    square = np.transpose(np.linalg.qr(A.T, mode="r")) if f > 2 * m else A
    U, sigmas, _ = np.linalg.svd(square, full_matrices=False)
    shortest = math.sqrt(design.squared_norms[features].min(initial=1.0))
    least = max(design.resolution * math.sqrt(f), _NEARLY_DEPENDENT * shortest)
    if (rank := int(np.count_nonzero(sigmas > least))) == f:
        return _near_residual(design, A, U, sigmas, B)
    if (N := source.orthogonal) is not None and rank + N.shape[1] >= m:
        shares = np.linalg.lstsq(N, B)[0]
        return Orthogonal(N @ shares, gamma(N.shape[1] + 2) * length(np.abs(N) @ np.abs(shares)))
    if length(_residual(U[:, :rank], B)) <= design.product_error(m) * length(B):
        return nothing
    # Of two equal columns, the earlier one is kept. Shortening them can only lower sigma.
    shortened = A * (1 - 1e-6 * features / design.shape[1])
    Q, R, order = la.qr(shortened, mode="economic", pivoting=True, check_finite=False)
    kept, rest, R_kept = order[:rank], order[rank:], R[:rank, :rank]
    theta, radius, *_ = _near_residual(design, A[:, kept], Q[:, :rank], la.svdvals(R_kept), B, f)
    if not radius < length(theta):
        return nothing
    if not is_free:
        error = design.product_error(sum(B.shape) + 4) * length(theta) + design.longest * radius
        return Orthogonal(theta, radius, rest, np.linalg.norm(A[:, rest].T @ theta, axis=1) + error)
    involved = np.abs(la.solve_triangular(R_kept, R[:rank, rank:])) > _INVOLVED
    if _all_depend(source, features[rest], features[kept], involved):
        return Orthogonal(theta, radius, rest, are_aliased=True)
    return _near_residual(design, A, U, sigmas, B) if f <= m else nothing


def _near_residual(
    design: Design, A: Array, U: Array, sigmas: Array, B: Array, width: int = 0
) -> Orthogonal:
    """U and `sigmas` are A's, from a factorisation of `width` columns if that is more."""
    (m, f), theta = A.shape, _residual(U, B)
    # By Weyl's theorem, sigma moves no further than A does. Each column has its own error, and
    # that of the reflections: three sets of at most min(m, f), of length at most max(m, f).
    error = design.product_error(3 * m * max(f, width))
    sigma = sigmas.min(initial=math.inf) - math.sqrt(f) * error
    correlation = length(A.T @ theta) + math.sqrt(f) * design.product_error(m) * length(theta)
    return Orthogonal(theta, float(correlation / sigma) if sigma > 0 else math.inf)


def _residual(U: Array, B: Array) -> Array:
    for _ in range(2):  # The second pass removes the rounding error of the first.
        B = B - U @ (U.T @ B)
    return B


def _all_depend(source: Source, columns: Array, others: Array, involved: Array) -> bool:
    """`involved` has a row for each of the others, and suggests those that a column needs."""
    labels = 0 if source.indicator is None else source.indicator.shape[1]
    if source.X.shape[0] * len(columns) * (len(others) + labels + 1) > _MOST_WORK:
        return False
    patterns, index = np.unique(involved.T, axis=0, return_inverse=True)
    return all(
        source.depend(np.sort(columns[index.ravel() == i]), np.sort(others[pattern])).all()
        for i, pattern in enumerate(patterns)
    )
