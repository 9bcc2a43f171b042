"""Weighted least squares with a sparse or dense matrix, whose columns may be dependent."""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.blocks import gram
from mtlopt.linalg.cholesky import REGULARIZATION
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.linalg.graphs import SymmetricFactor
from mtlopt.linalg.rounding import power_of_two

_CLOSE, _STEPS = 1e-4, 6


class FactoredGram:
    """Solves with a semidefinite matrix, whose columns have about these squared lengths.

    They are brought to about unit length by powers of two, so their units do not matter.
    """

    def __init__(self, H: Matrix, squares: Array) -> None:
        H = densified_if_full(H) if sp.issparse(H) else H
        self._scale = (squares > 0) / power_of_two(np.sqrt(np.abs(squares)))
        identity = sp.eye_array(H.shape[0], format="csr") if sp.issparse(H) else np.eye(len(H))
        H = scaled(H, self._scale, self._scale) + REGULARIZATION * identity
        self._factor = (
            SymmetricFactor(H) if sp.issparse(H) else scipy.linalg.lu_factor(H, True, False)
        )

    def solve(self, r: Array) -> Array:
        """For a vector or each column. It is rough along directions that M nearly annuls."""
        scale = self._scale if r.ndim == 1 else self._scale[:, None]
        return scale * self._by_factor(scale * r)

    @cached_property
    def least_eigenvalue(self) -> float:
        """An estimate by inverse iteration, for the columns at unit length that are not zero."""
        vector = (self._scale > 0) * np.sin(np.arange(1.0, len(self._scale) + 1) ** 2)
        for _ in range(2 * vector.any()):
            vector = self._by_factor(vector / np.linalg.norm(vector))
        return 1 / float(np.linalg.norm(vector) or 1.0)

    def _by_factor(self, r: Array) -> Array:
        if isinstance(self._factor, tuple):
            return scipy.linalg.lu_solve(self._factor, r, 0, True, False)
        return self._factor.solve(r)


class NormalEquations(FactoredGram):
    """Solves `M' diag(weights) M x = r`, where the weights may also be a sparse matrix."""

    def __init__(self, M: Matrix, weights: Matrix) -> None:
        self._M, self._transposed, self._weights = M, M.T, weights
        H = M.T @ (weights @ M) if sp.issparse(weights) else gram(scaled(M, np.sqrt(weights), None))
        super().__init__(H, H.diagonal())

    def polished(self, r: Array) -> Array:
        """Then by conjugate gradients on M itself, which has the digits that squaring loses."""

        def product(x: Array) -> Array:
            image, weights = self._M @ x, self._weights
            return self._transposed @ (weights @ image if sp.issparse(weights) else weights * image)

        def miss(x: Array) -> float:
            return float(np.linalg.norm(self._scale * (r - product(x))))

        rough = self.solve(r)
        if (left := miss(rough)) <= _CLOSE * np.linalg.norm(self._scale * r):
            return rough
        fine = rough + conjugate_gradients(product, r - product(rough), _CLOSE, _STEPS, self.solve)
        # Where M is singular and r is mostly rounding, they chase the part that nothing cancels.
        return fine if miss(fine) < left / 2 else rough


def scaled(M: Matrix, rows: Array, columns: Array | None) -> Matrix:
    """diag(rows) M diag(columns)."""
    if not sp.issparse(M):
        return rows[:, None] * (M if columns is None else M * columns)
    M = M.tocsr()
    data = np.repeat(rows, np.diff(M.indptr)) * M.data
    data = data if columns is None else data * columns[M.indices]
    return sp.csr_array((data, M.indices.copy(), M.indptr.copy()), M.shape)


def densified_if_full(M: Matrix) -> Matrix:
    """A sparse matrix as an array, where that takes little more memory and is much faster."""
    return M.toarray() if 4 * M.nnz >= M.shape[0] * M.shape[1] else sp.csr_array(M)
