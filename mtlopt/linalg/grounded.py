"""The inverse M of A = diag(g) + a Laplacian, for g > 0, with a proved error in every entry.

Eliminating a node s, whose pivot is d = g_s + sum_r w_sr, leaves a matrix of the same kind:

    w_qr += w_qs w_sr / d,    g_r += g_s w_sr / d.

Nothing is subtracted (Grassmann, Taksar and Heyman), so each new weight is exact but for a few
roundings, however the weights are scaled. By the matrix-forest theorem, an entry of M is a ratio
of two sums of products, and a product has at most one factor for each node r: g_r, or an edge at r.
So if those are off by k_r roundings, every entry of M is off by at most 2 sum_r k_r of them.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.rounding import UNIT, UPWARD, accurate_matmul, gamma

# What is left is inverted densely once it is this small, or this full.
_FEW_NODES = 256
_FULL = 0.1
_PANEL = 32
# Up to this size, a dense inverse is worth the eight products that measure its error.
_MOST_MEASURED = 1024


class _Round(NamedTuple):
    """Nodes with no edge among them, eliminated at once. `shares` is w_sr / d_s, for r `kept`."""

    gone: Array
    kept: Array
    pivots: Array
    shares: Matrix


class GroundedInverse:
    """For g = 1 and these symmetric weights, which have no diagonal.

    Attributes:
        roundings: `self @ B` is within gamma(roundings) M |B| of M B.
    """

    def __init__(self, weights: Matrix) -> None:
        W, ground = sp.csr_array(weights), np.ones(weights.shape[0])
        self._rounds: list[_Round] = []
        self.roundings = 0.0
        while len(ground) > _FEW_NODES and W.nnz < _FULL * len(ground) ** 2:
            W, ground = self._eliminate(W, ground)
        order = np.argsort(np.diff(W.indptr), kind="stable")
        core, roundings = _dense_inverse(W.toarray()[np.ix_(order, order)], ground[order])
        self._core = core[np.ix_(np.argsort(order), np.argsort(order))]
        self.roundings += roundings + len(ground)

    def __matmul__(self, B: Array) -> Array:
        own = []
        for gone, kept, pivots, shares in self._rounds:
            own.append((B[gone].T / pivots).T)
            B = B[kept] + shares.T @ B[gone]
        solution = self._core @ B
        for gone, kept, _, shares in reversed(self._rounds):
            whole = np.empty((len(gone) + len(kept), *B.shape[1:]))
            whole[kept], whole[gone] = solution, own.pop() + shares @ solution
            solution = whole
        return solution

    def _eliminate(self, W: Matrix, ground: Array) -> tuple[Matrix, Array]:
        is_gone = _independent(W)
        gone, kept = np.flatnonzero(is_gone), np.flatnonzero(~is_gone)
        edges = W[gone][:, kept]
        degrees, entries = np.diff(edges.indptr), edges.data.tolist()
        rows = zip(ground[gone].tolist(), pairwise(edges.indptr.tolist()), strict=True)
        pivots = np.array([math.fsum([g, *entries[a:b]]) for g, (a, b) in rows])
        shares = edges.copy()
        shares.data /= np.repeat(pivots, degrees)
        self._rounds.append(_Round(gone, kept, pivots, shares))
        # A new weight takes a pivot, a division, a product, and a sum over eliminated neighbours.
        # So does a term of a solve, once on the way down and once on the way back.
        counts = np.bincount(edges.indices)
        self.roundings += 2 * (3 * np.count_nonzero(counts) + edges.nnz)
        self.roundings += 6 + int(counts.max(initial=0) + degrees.max())
        upper = sp.triu(W[kept][:, kept] + shares.T @ edges, 1)
        return sp.csr_array(upper + upper.T), ground[kept] + shares.T @ ground[gone]


def _independent(W: Matrix) -> Array:
    """A mask of nodes of low degree, no two of them neighbours. They cause little fill."""
    degrees = np.diff(W.indptr)
    is_taken, is_barred = np.zeros((2, len(degrees)), bool)
    low = np.flatnonzero(degrees <= max(1.25 * np.quantile(degrees, 0.1), 2))
    for node in low[np.argsort(degrees[low], kind="stable")].tolist():
        if not is_barred[node]:
            is_taken[node] = True
            is_barred[W.indices[W.indptr[node] : W.indptr[node + 1]]] = True
    return is_taken


def _dense_inverse(W: Array, ground: Array) -> tuple[Array, float]:
    """The inverse, and how many roundings each entry is within."""
    if not (n := len(ground)):
        return W, 0.0
    # Only what is right of the diagonal is read. The last column holds g.
    rows, shares, pivots = np.column_stack([W, ground]), np.zeros((n, n)), np.empty(n)
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        for s in range(start, end):
            pivots[s] = math.fsum(rows[s, s + 1 :].tolist())
            shares[s, s + 1 :] = rows[s, s + 1 : n] / pivots[s]
            rows[s + 1 : end, s + 1 :] += np.outer(shares[s, s + 1 : end], rows[s, s + 1 :])
        rows[end:, end:] += shares[start:end, end:].T @ rows[start:end, end:]
    paths = la.solve_triangular(-shares, np.eye(n), unit_diagonal=True, check_finite=False)
    inverse = (paths / pivots) @ paths.T
    # Each share costs its neighbour four roundings in the panel and at most two after it, which
    # count twice. Each of the two `paths` has one addition for a share, and three roundings a step.
    roundings = 14.0 * int(np.count_nonzero(shares)) + 7 * n + 3
    if n <= _MOST_MEASURED:
        roundings = min(roundings, _measured(W, ground, inverse, gamma(2 * roundings)) / UNIT)
    return inverse, roundings


@np.errstate(all="ignore")
def _measured(W: Array, ground: Array, X: Array, known: float) -> float:
    """The greatest |M - X| / M, from M - X = M (I - A X), given that |M - X| <= `known` X."""
    terms = np.column_stack([W, ground]).tolist()
    high = [math.fsum(row) for row in terms]
    low = np.array([math.fsum([*row, -d]) for row, d in zip(terms, high, strict=True)])
    product, radius = accurate_matmul(np.diag(high) - W, X)
    leading, trailing = np.eye(len(X)) - product, low[:, None] * X
    residual = leading - trailing
    radius += gamma(3) * (np.abs(leading) + np.abs(trailing))
    radius = (1 + known) * radius + (known + gamma(len(X))) * np.abs(residual)
    error = np.abs(X @ residual) + X @ radius
    # Where X is 0, the two nodes are not connected, and M is 0 too.
    share = UPWARD * float(np.max(error / X, where=X > 0, initial=0.0)) / (1 - known)
    return share if share >= 0 else math.inf
