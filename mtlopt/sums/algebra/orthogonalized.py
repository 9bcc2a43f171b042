"""Normal equations solved in an orthonormal basis, which does not square the condition number.

With D the diagonal of the weights H, a pivoted QR factorisation gives sqrt(D) A = Q R. Then
B = A inv(R) is well conditioned, and A'H A = R'(B'H B) R (Bjorck, 1996, section 2.2).
"""

import numpy as np
import scipy.linalg

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.cholesky import REGULARIZATION

# A column with less than this share of its length left beside the others is their combination.
_DEPENDENT = 1e-14
_MOST_FLOPS, _MOST_ENTRIES = 1e10, 2e7


def is_affordable(n_rows: int, n_columns: int) -> bool:
    return 4 * n_rows * n_columns**2 <= _MOST_FLOPS and n_rows * n_columns <= _MOST_ENTRIES


class OrthogonalizedEquations:
    """Solves `(A'H A - U U') x = r`, for a dense A and a sparse H. Dependent columns get zeros."""

    def __init__(self, A: Array, H: Matrix, U: Array | None = None) -> None:
        rooted = np.sqrt(np.abs(H.diagonal()))[:, None] * A
        lengths = np.linalg.norm(rooted, axis=0)
        lengths[lengths == 0] = 1.0
        R, order = scipy.linalg.qr(rooted / lengths, mode="r", pivoting=True, check_finite=False)
        self._kept = order[: np.count_nonzero(np.abs(R.diagonal()) > _DEPENDENT)]
        self._R = R[: len(self._kept), : len(self._kept)] * lengths[self._kept]
        B = self._in_basis(A.T).T
        inner = B.T @ (H @ B) + REGULARIZATION * np.eye(len(self._kept))
        if U is not None:
            inner -= (V := self._in_basis(U)) @ V.T
        self._factor = scipy.linalg.lu_factor(inner, check_finite=False)

    def solve(self, r: Array) -> Array:
        v = scipy.linalg.lu_solve(self._factor, self._in_basis(r), 0, True, False)
        x = np.zeros(len(r))
        x[self._kept] = scipy.linalg.solve_triangular(self._R, v, check_finite=False)
        return x

    def _in_basis(self, rows: Array) -> Array:
        return scipy.linalg.solve_triangular(self._R, rows[self._kept], "T", check_finite=False)
