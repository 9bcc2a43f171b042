"""A design matrix that can be centred without being made dense."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix, dense

# A spread this small beside a column's entries is rounding error in a constant.
_CONSTANT = 4 * EPSILON


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix A. Where `matrix` is sparse (CSC), A is it less `offset` in every row."""

    matrix: Matrix
    offset: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @cached_property
    def squared_norms(self) -> Array:
        if self.offset is None:
            return np.einsum("ij,ij->j", self.matrix, self.matrix)
        squares = self.matrix.power(2).sum(axis=0) - 2 * self.offset * self.matrix.sum(axis=0)
        return squares + self.shape[0] * self.offset**2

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
            return Design(self.columns(features))
        return Design(self.matrix[:, features], self.offset[features])

    def rows(self, rows: slice = slice(None)) -> Array:
        """Some rows, dense."""
        return self.matrix[rows] if self.offset is None else dense(self.matrix[rows]) - self.offset

    def times(self, weights: Array) -> Array:
        """A @ weights."""
        product = self.matrix @ weights
        return product if self.offset is None else product - self.offset @ weights

    def correlate(self, vectors: Array) -> Array:
        """vectors' @ A: a column for each feature."""
        product = vectors.T @ self.matrix
        if self.offset is None:
            return product
        return product - np.multiply.outer(vectors.sum(axis=0), self.offset)


def unit_columns(X: Matrix) -> Design:
    """X z-scored and divided by sqrt(n): centred columns of length 1, or 0 where constant."""
    magnitude = np.maximum(dense(X.max(axis=0)), -dense(X.min(axis=0))).ravel()
    # Powers of two rescale exactly, and keep squares from overflowing.
    shrink = np.ldexp(1.0, np.minimum(-np.frexp(magnitude)[1], 1000))
    centred = _centre_sparse(X, shrink) if sp.issparse(X) else _centre_dense(X, shrink)
    lengths = np.sqrt(np.maximum(centred.squared_norms, 0))
    varies = lengths > _CONSTANT * np.sqrt(X.shape[0])
    scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=varies)
    if centred.offset is None:
        return Design(np.multiply(centred.matrix, scale, out=centred.matrix))
    return Design(sp.csc_array(centred.matrix * scale), centred.offset * scale)


def _centre_dense(X: Array, shrink: Array) -> Design:
    centred = X * shrink
    for _ in range(2):  # The second pass removes the rounding error of a large mean.
        centred -= centred.mean(axis=0)
    return Design(centred)


def _centre_sparse(X: Matrix, shrink: Array) -> Design:
    # Only a mostly full column can have a mean that dwarfs its spread, so that a later
    # subtraction would cancel. Centring those now at most doubles their storage.
    matrix = sp.csc_array(X * shrink)
    is_full = np.diff(matrix.indptr) > X.shape[0] / 2
    full, thin = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    centred = _centre_dense(matrix[:, full].toarray(), np.ones(len(full))).matrix
    joined = sp.hstack([sp.csc_array(centred), matrix[:, thin]], format="csc")
    matrix = joined[:, np.argsort(np.concatenate([full, thin]))]
    return Design(matrix, np.where(is_full, 0, matrix.sum(axis=0) / X.shape[0]))
