"""Standardising the features."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix, dense

# A sum of k shares misses 1 by about sqrt(k) roundings, so these cover totals of 60,000 terms, and
# of 16 in single precision, which has too few digits to spare more.
_DOUBLE_NOISE = 256 * EPSILON
_SINGLE_NOISE = 4 * float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Scaling:
    """The step from x to (x - offset) / scale."""

    offset: Array
    scale: Array

    @classmethod
    def fit(cls, X: Matrix, sample_weight: Array, ranges: Array | None = None) -> "Scaling":
        """Weighted z-scores, by the population variance.

        Sparse columns are scaled but not centred, so they stay sparse. A column that is constant
        up to rounding is left alone, since it may be the model's intercept. Where X only stands
        in for the rows, `ranges` has their least and their greatest entries.
        """
        if not sample_weight.all():
            X, sample_weight = X[sample_weight > 0], sample_weight[sample_weight > 0]
        shares = sample_weight / sample_weight.sum()
        varies = varying(X if ranges is None else ranges)
        mean = shares @ X
        if sp.issparse(X):
            variance, offset = sparse_variance(X, shares, mean), np.zeros_like(mean)
        else:
            variance, offset = shares @ (X - mean) ** 2, np.where(varies, mean, 0.0)
        return cls(offset, np.where(varies & (variance > 0), np.sqrt(variance), 1.0))

    def __call__(self, X: Matrix) -> Matrix:
        if sp.issparse(X) and not self.offset.any():
            return sp.csr_array((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        return (dense(X) - self.offset) / self.scale

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names


def varying(X: Matrix) -> Array:
    """Which columns vary by more than the rounding of their own entries."""
    low, high = dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()
    spread, size = high - low, np.maximum(np.abs(low), np.abs(high))
    varies = spread > _DOUBLE_NOISE * size
    for j in np.flatnonzero(varies & (spread <= _SINGLE_NOISE * size) & (size < 2**23)):
        column = dense(X[:, [j]])
        was_single = (column == column.astype(np.float32)).all() and (column % 1).any()
        varies[j] = not was_single
    return varies


def sparse_variance(X: Matrix, shares: Array, mean: Array) -> Array:
    """From deviations: E[x^2] - mean^2 cancels for a column far from zero."""
    n_rows, n_columns = X.shape
    share = np.repeat(shares, np.diff(X.indptr))
    stored = np.bincount(X.indices, share * (X.data - mean[X.indices]) ** 2, n_columns)
    has_zeros = np.bincount(X.indices, minlength=n_columns) < n_rows
    zeros = has_zeros * np.maximum(1 - np.bincount(X.indices, share, n_columns), 0)
    return stored + zeros * mean**2
