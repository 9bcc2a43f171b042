"""Z-scored columns, which stay sparse and know how far they are from the exact ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix, dense, frozen
from mtlopt.linalg.rounding import UNIT, gamma

# If every entry is within this share of one number, the column is that constant and its rounding.
_CONSTANT = 16 * UNIT


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix A. Where `matrix` is sparse (CSC), A is it less `offset` in every row.

    Each column is within `error`, in length, of the one that exact arithmetic would give.
    `resolution` is about the least that computing with them can tell apart. It only says where
    to look for a dependence, which `dependence.py` then checks.
    """

    matrix: Matrix
    offset: Array | None = None
    error: float = 0.0
    resolution: float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @cached_property
    def squared_norms(self) -> Array:
        """Within 5 gamma(m + 4) of themselves: a sparse column's three terms are 2, 2 and 1."""
        if self.offset is None:
            return frozen(np.einsum("ij,ij->j", self.matrix, self.matrix))
        squares = self.matrix.power(2).sum(axis=0) - 2 * self.offset * self.matrix.sum(axis=0)
        return frozen(squares + self.shape[0] * self.offset**2)

    @cached_property
    def longest(self) -> float:
        """No column is longer, computed or exact."""
        squared = self.squared_norms.max() * (1 + 5 * gamma(self.shape[0] + 5))
        return float(np.sqrt(squared)) + self.error

    def product_error(self, operations: int) -> float:
        """The error of a column times a unit vector, where a term meets so many operations."""
        # A column with an offset is at most half full, so its stored entries are at most sqrt(2)
        # times as long as it is, and its offsets no longer.
        return self.error + 2.5 * gamma(operations + 2) * self.longest

    def columns(self, features: Array) -> Array:
        """A dense copy of some columns."""
        if self.offset is None:
            return self.matrix.take(features, axis=1)
        return self.matrix[:, features].toarray() - self.offset[features]

    def restricted(self, features: Array) -> "Design":
        """Some columns, as sparse as they were. It is not a copy if they are all, in order."""
        if np.array_equal(features, np.arange(self.shape[1])):
            return self
        if self.offset is None:
            return replace(self, matrix=self.columns(features))
        return replace(self, matrix=self.matrix[:, features], offset=self.offset[features])

    def rows(self, rows: slice = slice(None)) -> Array:
        """Some rows, dense."""
        return self.matrix[rows] if self.offset is None else dense(self.matrix[rows]) - self.offset

    def times(self, W: Array) -> Array:
        """A @ W."""
        product = self.matrix @ W
        return product if self.offset is None else product - self.offset @ W

    def correlate(self, vectors: Array) -> Array:
        """vectors' @ A: a column for each feature."""
        product = vectors.T @ self.matrix
        if self.offset is None:
            return product
        return product - np.multiply.outer(vectors.sum(axis=0), self.offset)


def unit_columns(X: Matrix) -> Design:
    """X z-scored and divided by sqrt(n): centred columns of length 1, or 0 where constant."""
    low, high = dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()
    # Powers of two rescale exactly, and keep squares from overflowing.
    shrink = np.ldexp(1.0, np.minimum(-np.frexp(np.maximum(high, -low))[1], 1000))
    centred, drift = _centre_sparse(X, shrink) if sp.issparse(X) else _centre_dense(X, shrink)
    lengths, n = np.sqrt(np.maximum(centred.squared_norms, 0)), X.shape[0]
    low, high = shrink * low, shrink * high
    varies = high - low > _CONSTANT * np.abs(high + low)
    scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=varies)
    # Centring errs by gamma(n + 3) times the length of what it last averaged, which beside the
    # result is at most 1 + sqrt(n) drift / length, or sqrt(2) for a sparse column. Normalising can
    # double that, and adds half the error of a squared norm, and a few roundings.
    error = gamma(n + 8) * (2 * (1.5 + n**0.5 * float((drift * scale).max())) + 3)
    # The last bit of an entry, and what a sum over n rows typically adds.
    resolution = EPSILON * (2 + n**0.5 / 16)
    if centred.offset is None:
        matrix = frozen(np.multiply(centred.matrix, scale, out=centred.matrix))
        return Design(matrix, None, error, resolution)
    matrix = sp.csc_array(centred.matrix * scale)
    matrix.sum_duplicates()  # SciPy would otherwise sort it in place, when it is lent read-only.
    for array in matrix.data, matrix.indices, matrix.indptr:
        frozen(array)
    return Design(matrix, frozen(centred.offset * scale), error, resolution)


def _centre_dense(X: Array, shrink: Array) -> tuple[Design, Array]:
    """A second pass removes the drift: the rounding error of a large mean."""
    centred = X * shrink
    centred -= centred.mean(axis=0)
    drift = centred.mean(axis=0)
    centred -= drift
    return Design(centred), np.abs(drift)


def _centre_sparse(X: Matrix, shrink: Array) -> tuple[Design, Array]:
    # Only a mostly full column can have a mean that dwarfs its spread, so that a later
    # subtraction would cancel. Centring those now at most doubles their storage.
    matrix = sp.csc_array(X * shrink)
    is_full = np.diff(matrix.indptr) > X.shape[0] / 2
    full, thin = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    drift = np.zeros(X.shape[1])
    centred, drift[full] = _centre_dense(matrix[:, full].toarray(), np.ones(len(full)))
    joined = sp.hstack([sp.csc_array(centred.matrix), matrix[:, thin]], format="csc")
    matrix = joined[:, np.argsort(np.concatenate([full, thin]))]
    return Design(matrix, np.where(is_full, 0, matrix.sum(axis=0) / X.shape[0])), drift
