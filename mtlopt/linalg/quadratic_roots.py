"""A semidefinite R as a weighted sum of squares: z R z' = sum(weights * (z L)^2), and how nearly.

Where R is singular, its last bits decide whether it is convex at all. A vector n counts as null if
|R n| <= 16 u |R| |n| and |L'n| <= 16 u |L'| |n|, entry by entry. Both sides are then taken to
vanish along it, and are compared on the other coordinates.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.linalg.misfits import Misfit, covering, excess_over, misfit_of
from mtlopt.linalg.rounding import (
    DEPENDENT,
    UNIT,
    accurate_dots,
    accurate_matmul,
    gamma,
    power_of_two,
)

#: A relative misfit that is far below any usual `tol`, so that no better root is looked for.
NEGLIGIBLE = 1e-10
# With more edges than this for each row, a triangular factor is the cheaper to multiply by.
_FEW_EDGES = 8


class Root(NamedTuple):
    """`differences` says whether L is some rows of a graph's incidence matrix."""

    L: Matrix
    weights: Array
    misfit: Misfit
    differences: bool = False


def root_of(R: Array, sizes: Array, operations: int) -> Root:
    """R's entries took so many operations, on terms whose sizes add up to `sizes`."""
    edges = _by_edges(R, sizes, operations)
    if edges and edges.misfit.relative < NEGLIGIBLE and edges.L.shape[1] <= _FEW_EDGES * len(R):
        return edges
    factor = _by_cholesky(R, sizes, operations)
    is_worse = edges and factor.misfit.relative > max(NEGLIGIBLE, edges.misfit.relative)
    return edges if edges and is_worse else factor


def _by_edges(R: Array, sizes: Array, operations: int) -> Root | None:
    """A diagonally dominant R is exactly sum |R_ij| (z_i +- z_j)^2 + sum slack_i z_i^2."""
    terms = -np.abs(R)
    np.fill_diagonal(terms, R.diagonal())
    slack, error = accurate_dots(terms, np.ones(R.shape))
    totals = sizes.sum(axis=0)
    # In a Laplacian's component the slack is R times a vector of ones, which is null.
    _, component = connected_components(sp.csr_array(R != 0), directed=False)
    is_balanced = (np.abs(slack) + error <= DEPENDENT * totals) & (terms == R).all(axis=0)
    is_null = ~np.isin(component, component[~is_balanced])
    slack, error = (np.where(is_null, 0.0, a) for a in (slack, error + gamma(operations) * totals))
    first, second = np.nonzero(np.triu(R, 1))
    if (slack < error).any() or (operations and sizes[R == 0].any()):
        return None
    own, count = np.flatnonzero(slack), len(first)
    weights = np.concatenate([np.abs(R[first, second]), slack[own]])
    errors = np.concatenate([gamma(operations) * sizes[first, second], error[own]])
    if not len(weights):
        return None
    entries = np.concatenate([np.ones(count), np.sign(R[first, second]), np.ones(len(own))])
    places = np.concatenate([first, second, own]), np.r_[:count, : len(weights)]
    L = sp.csr_array((entries, places), (len(R), len(weights)))
    misfit = Misfit(2 * float(np.max(errors / weights)) + UNIT)
    return Root(L, weights[None], misfit, bool((terms == R).all()))


def _by_cholesky(R: Array, sizes: Array, operations: int) -> Root:
    unit = power_of_two(np.sqrt(sizes.diagonal()))
    R, sizes = R / unit / unit[:, None], sizes / unit / unit[:, None]
    factor, order, rank, _ = la.lapack.dpstrf(R, tol=4 * len(R) * EPSILON, lower=True)
    basis, rest = order[:rank] - 1, order[rank:] - 1
    lower, L = np.tril(factor[:rank, :rank]), np.zeros((len(R), max(rank, 1)))
    null = _null_vectors(R, lower, basis, rest)
    L[basis, :rank] = lower
    L[rest, :rank] = -accurate_matmul(null[basis].T, lower)[0]

    block = np.ix_(basis, basis)
    excess, errors = excess_over(lower.T, R[block])
    own = covering(gamma(operations) * sizes[block], np.sqrt(R.diagonal()[basis]))
    misfit = misfit_of(lower.T, excess, np.hypot(errors, own), np.zeros(rank))
    if not (_is_null(R, sizes, null) and _is_null(L.T, np.abs(L.T), null)):
        misfit = Misfit(math.inf)
    return Root(unit[:, None] * L, np.ones(()), misfit)


def _null_vectors(R: Array, lower: Array, basis: Array, rest: Array) -> Array:
    """One for each coordinate outside the basis, at which it is 1."""
    null = np.eye(len(R))[:, rest]
    for step in range(3 if len(basis) and len(rest) else 0):
        residual = accurate_matmul(R, null)[0]
        if step:  # what no vector removes is spread over all the rows
            residual -= null @ np.linalg.solve(null.T @ null, null.T @ residual)
        null[basis] -= la.cho_solve((lower, True), residual[basis])
    null[np.abs(null) < UNIT] = 0.0
    return null


def _is_null(A: Array, sizes: Array, null: Array) -> bool:
    residual, errors = accurate_matmul(A, null)
    return bool(np.all(np.abs(residual) + errors <= DEPENDENT * (sizes @ np.abs(null))))
