"""CIP feature selection in bare NumPy and CVXPY, to read or to copy.

After Wang, Wei and Zhang, Journal of Computer Research and Development, 2017. The objectives are
reconstructed from the paper's prose; the ridge, the sample space and the similarity are our own.
"""

from itertools import combinations
from typing import TypeAlias

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def class_similarity(C: Floats) -> Floats:
    """exp(-D / (2 mean D)), where D holds the squared distances between the columns of C."""
    D = ((C[:, :, None] - C[:, None, :]) ** 2).sum(axis=0)
    return np.exp(-D / (2 * D[~np.eye(len(D), dtype=bool)].mean()))


def matrices(X: Floats, C: Floats, space: str = "class") -> tuple[Floats, Floats]:
    """A and B, from features X (none constant) and a 0/1 label matrix C. B'B = S in class space."""
    n = len(X)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    eigenvalues, vectors = np.linalg.eigh(class_similarity(C))
    Gamma = vectors @ np.diag(np.sqrt(eigenvalues.clip(0))) @ vectors.T
    if space == "class":
        return C.T @ Z / n, Gamma
    return Z / np.sqrt(n), (C - C.mean(axis=0)) @ Gamma / np.sqrt(n)


def convex_regression(A: Floats, B: Floats, lam: float, ridge: float) -> cp.Problem:
    """The regression with no limit on the number of features."""
    W = cp.Variable((A.shape[1], B.shape[1]), name="W")
    penalty = lam * cp.sum(cp.norm(W, 2, axis=1)) + ridge / 2 * cp.sum_squares(W)
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ W - B) / 2 + penalty))


def regression(A: Floats, B: Floats, k: int, lam: float, ridge: float) -> cp.Problem:
    """The regression on at most k features, for ridge > 0. It needs a solver such as SCIP.

    A row costs |w|^2 / chosen, the perspective of its ridge. A big-M bound in its place would let
    rows leak through the solver's integrality tolerance.
    """
    d = A.shape[1]
    W = cp.Variable((d, B.shape[1]), name="W")
    chosen = cp.Variable(d, boolean=True, name="chosen")
    squares = cp.Variable(d)
    penalty = lam * cp.sum(cp.norm(W, 2, axis=1)) + ridge / 2 * cp.sum(squares)
    constraints = [cp.quad_over_lin(W[j], chosen[j]) <= squares[j] for j in range(d)]
    constraints.append(cp.sum(chosen) <= k)
    return cp.Problem(cp.Minimize(cp.sum_squares(A @ W - B) / 2 + penalty), constraints)


def criterion(X: Floats, C: Floats, k: int) -> cp.Problem:
    """The paper's first equation: |S - sum_j chosen_j a_j a_j'|^2 with k features chosen."""
    A, _ = matrices(X, C)
    chosen = cp.Variable(A.shape[1], boolean=True, name="chosen")
    residual = class_similarity(C) - A @ cp.diag(chosen) @ A.T
    return cp.Problem(cp.Minimize(cp.sum_squares(residual)), [cp.sum(chosen) == k])


def enumerate_regression(
    A: Floats, B: Floats, k: int, lam: float, ridge: float
) -> tuple[float, tuple[int, ...]]:
    """The least value of the regression, and its support, by solving it on every support."""
    return min(
        (convex_regression(A[:, list(J)], B, lam, ridge).solve(solver="CLARABEL"), J)
        for J in combinations(range(A.shape[1]), k)
    )
