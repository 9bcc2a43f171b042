"""The move Rw with w the shortest solution of MRw = r, where R is as in `dikin`.

A semidefinite cone of order n gives R a dense block of n^4 / 4 entries, on which a sparse
factorisation is slow. So `by_schur_complement` never forms it. With B the rest of MR, it splits the
equations into those, d, that a large cone enters and the others, o. With Q the projection on the
null space of B_o, and H = RR' for those cones,

    w_0 = B_o^+ r_o,    (M_d H M_d' + B_d Q B_d') y = r_d - B_d w_0,    w = w_0 + Q B_d' y,

and the large cones move by H M_d' y. The matrix is dense, and goes to LAPACK's Cholesky.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve
from scipy.sparse.linalg import splu

from mtlopt.arrays import EPSILON, Array, Matrix, dense
from mtlopt.conic.feasibility.dikin import Congruence
from mtlopt.linalg.cholesky import definite_factor, sparse_ldl

Solver = Callable[[Array], Array]
# The most entries of right-hand sides that are solved for at once.
_MOST_ENTRIES = 4_000_000


def by_sparse_factors(M: Matrix, R: Matrix, pivoting: bool) -> Solver:
    shortest = _shortest_solutions(M @ R, pivoting)
    return lambda r: R @ shortest(r)


def by_schur_complement(M: Matrix, R: Matrix, large: list[Congruence]) -> Solver:
    """R lacks the columns of the large cones."""
    columns = [sp.csr_array(M[:, cone.entries]) for cone in large]
    is_dense = sum(np.diff(part.indptr) for part in columns) > 0
    columns, B = [part[is_dense] for part in columns], sp.csr_array(M @ R)
    B_d, B_o = B[is_dense], B[~is_dense]
    shortest = _shortest_solutions(B_o, pivoting=True)
    S, overlap = _gram(B_d), sp.csc_array(B_o @ B_d.T)
    for cone, part in zip(large, columns, strict=True):
        S += cone.gram(part)
    sizes, coupled = S.diagonal().copy(), np.flatnonzero(np.diff(overlap.indptr))
    for some in np.array_split(coupled, 1 + len(coupled) * sum(B.shape) // _MOST_ENTRIES):
        S[np.ix_(coupled, some)] -= B_d[coupled] @ shortest(overlap[:, some].toarray())
    S[np.diag_indices(len(S))] += 16 * EPSILON * sizes + (sizes == 0)
    factor = definite_factor(S, sizes)

    def move(r: Array) -> Array:
        w = shortest(r[~is_dense])
        y = cho_solve((factor, False), r[is_dense] - B_d @ w, check_finite=False)
        change = R @ (w + B_d.T @ y - shortest(overlap @ y))
        for cone, part in zip(large, columns, strict=True):
            change[cone.entries] += cone.move(part.T @ y)
        return change

    return move


def _gram(B: Matrix) -> Array:
    """BB'. Its long columns are multiplied densely."""
    is_long = 10 * np.bincount(B.indices, minlength=B.shape[1]) > B.shape[0]
    long, short = B[:, is_long].toarray(), B[:, ~is_long]
    return long @ long.T + dense(short @ short.T)


def _shortest_solutions(B: Matrix, pivoting: bool) -> Solver:
    """Solves Bw = r through [[eI, B'], [B, -eI]], which ignores singular values below e.

    Without pivoting the factors stay sparse, but e^2 must stand out from rounding.
    """
    norms = np.sqrt(B.power(2).sum(axis=1))
    scale = 1 / np.where(norms > 0, norms, np.inf)
    B, (m, n) = sp.diags_array(scale) @ B, B.shape
    e = 1e-14 if pivoting else 1e-7
    K = sp.block_array([[e * sp.eye_array(n), B.T], [B, -e * sp.eye_array(m)]], format="csc")
    if pivoting:  # a dense row that is taken early fills the factors, so it is made to look small
        shrink = np.where(np.diff(K.indptr) > 10 * np.sqrt(m + n), EPSILON, 1.0)
        factors = splu(sp.csc_array(sp.diags_array(shrink) @ K))
    else:
        shrink = np.ones(m + n)
        factors = sparse_ldl(K)

    def shortest(r: Array) -> Array:
        sides = np.concatenate([np.zeros((n, *r.shape[1:])), (r.T * (shrink[n:] * scale)).T])
        return factors.solve(sides)[:n]

    return shortest
