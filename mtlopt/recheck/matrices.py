"""Products, singular values, definiteness and square roots.

Approximate eigenvectors V are not trusted: what counts is how nearly V'V is the identity and V'SV
is diagonal, and both are measured in balls.
"""

from typing import Any

import numpy as np
from flint import arb, arb_mat

from .arithmetic import MOST_ENTRIES, UNIT, Balls, above, exact, largest, positive, root, total
from .verdicts import Unconfirmed, assume, require, within

MOST_ORDER = 300
_midpoints = np.frompyfunc(arb.mid, 1, 1)


def matrix(x: Any) -> arb_mat:
    """Of floats or balls."""
    return x if isinstance(x, arb_mat) else arb_mat(*x.shape, x.ravel().tolist())


def _array(x: arb_mat) -> Balls:
    return np.fromiter(x.entries(), object).reshape(x.nrows(), x.ncols())


def product(left: Any, right: Any) -> Balls:
    left, right = matrix(left), matrix(right)
    within(left.nrows() * right.ncols(), MOST_ENTRIES, "entries in one array")
    return _array(left * right)


def solved(square: Balls, rhs: Balls, name: str) -> Balls:
    try:
        return _array(matrix(square).solve(matrix(rhs)))
    except ZeroDivisionError:
        raise Unconfirmed(f"{name} is singular") from None


def singular_values(Z: Balls) -> Balls:
    """At least Z's singular values, largest first.

    For any t > 0, a symmetric G is at most the diagonal matrix of the sums |G_ij| t_i / t_j over j.
    """
    Z = Z if len(Z) <= len(Z.T) else Z.T
    within(len(Z), MOST_ORDER, "singular values in one matrix")
    if (Z == 0).all():
        return Z[:, 0]
    share = len(Z) * UNIT / 4
    _, G, skew = _eigenvectors(product(Z, Z.T), share, share**2)
    t = root(above(abs(G.diagonal())) + largest(abs(G)) * share**2)
    return np.sort(above(root(t * product(abs(G), 1 / t[:, None]).ravel() / (1 - skew))))[::-1]


def is_semidefinite(S: Balls) -> bool:
    """Whether a symmetric S is congruent to a diagonally dominant matrix, but for rows of zeros."""
    kept = ~(S == 0).all(axis=1)
    S = S[np.ix_(kept, kept)]
    if not (S.diagonal() > 0).all() or (np.triu(S, 1) == 0).all():
        return bool((S.diagonal() > 0).all())
    scales = _midpoints(1 / root(S.diagonal()))
    G = _eigenvectors(S * scales * scales[:, None], 1 / (2 * len(S)))[1]
    scales = _midpoints(1 / root(G.diagonal()))
    return bool((2 * G.diagonal() * scales > (abs(G) * scales).sum(axis=1)).all())


def require_semidefinite(S: Balls, name: str) -> None:
    """A singular matrix may have lost that property to the rounding of its entries."""
    require(S == S.T, f"{name} is not symmetric")
    if not is_semidefinite(S):
        rounding = np.diag(16 * len(S) * UNIT * S.diagonal())
        require(is_semidefinite(S + rounding), f"{name} is indefinite")
        assume(f"{name} is semidefinite, as it is to within rounding")


def square_root(S: Balls) -> Balls:
    """The symmetric root of the positive part of a symmetric matrix.

    Let Q be the orthogonal matrix nearest V. Then Q D Q' is within 3 skew max|D| of V D V', in the
    Frobenius norm. Taking the positive part increases no distance in it, and the roots of two
    semidefinite matrices have |R - R'|^2 <= sqrt(order) |R^2 - R'^2| (Powers and Stormer, 1970).
    """
    V, G, skew = _eigenvectors(S, 0.0)
    roots = root(positive(values := _midpoints(G.diagonal())))
    distance = _length(S - product(V * values, V.T)) + 3 * skew * largest(abs(values))
    radius = root(root(arb(len(S))) * distance) + 3 * skew * largest(roots)
    return product(V * roots, V.T) + arb(0, 1) * largest(radius)


def _eigenvectors(S: Balls, share: float, floor: float = 2.0**-150) -> tuple[Balls, Balls, arb]:
    """LAPACK's V, refined by Jacobi's rotations; G = V'SV; and the skew |V'V - I|, below 1.

    An entry of G stays if within a `share` of its diagonal's, plus a `floor` of S's largest.
    """
    within(len(S), MOST_ORDER, "eigenvalues in one matrix")
    size, identity = largest(abs(S)), np.eye(len(S))
    V = exact(np.linalg.eigh((S / (size if size > 0 else 1)).astype(float))[1])
    for _ in range(2):  # Newton's steps toward an orthogonal matrix
        V = _midpoints(product(V, 3 * identity - product(V.T, V)) / 2)
    for sweeps_left in reversed(range(10)):
        G = product(V.T, product(S, V))
        scales, H = root(abs(G.diagonal())), _midpoints(G)
        is_large = abs(H) > np.outer(scales, share * scales) + floor * size
        if not (sweeps_left and np.triu(is_large, 1).any()):
            break
        for i, j in np.argwhere(np.triu(is_large, 1)):
            gap = (H[j, j] - H[i, i]).mid()
            angle = (2 * H[i, j].mid() / gap).atan() / 2 if gap != 0 else arb.pi() / 4
            sine, cosine = angle.mid().sin_cos()
            for A in (H, H.T, V.T):
                A[i], A[j] = cosine * A[i] - sine * A[j], sine * A[i] + cosine * A[j]
        V = _midpoints(V)
    require((skew := _length(product(V.T, V) - identity)) < 1, "some eigenvalue cannot be enclosed")
    return V, G, skew


def _length(A: Balls) -> arb:
    return largest(root(total(A * A)))
