"""Standardising the features."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, dense


@dataclass(frozen=True, eq=False)
class Scaling:
    """The step from x to (x - offset) / scale."""

    offset: Array
    scale: Array

    @classmethod
    def fit(cls, X: Matrix, sample_weight: Array) -> "Scaling":
        """Weighted z-scores, by the population variance.

        Sparse columns are scaled but not centred, so they stay sparse. A constant column is left
        alone, since it may be the model's intercept.
        """
        if not sample_weight.all():
            X, sample_weight = X[sample_weight > 0], sample_weight[sample_weight > 0]
        shares = sample_weight / sample_weight.sum()
        varies = (dense(X.max(axis=0)) > dense(X.min(axis=0))).ravel()
        mean = shares @ X
        if sp.issparse(X):
            variance, offset = _sparse_variance(X, shares, mean), np.zeros_like(mean)
        else:
            variance, offset = shares @ (X - mean) ** 2, np.where(varies, mean, 0.0)
        return cls(offset, np.where(varies & (variance > 0), np.sqrt(variance), 1.0))

    def __call__(self, X: Matrix) -> Matrix:
        if sp.issparse(X) and not self.offset.any():
            return sp.csr_array((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        return (dense(X) - self.offset) / self.scale

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names


def _sparse_variance(X: Matrix, shares: Array, mean: Array) -> Array:
    """From deviations: E[x^2] - mean^2 cancels for a column far from zero."""
    n_rows, n_columns = X.shape
    share = np.repeat(shares, np.diff(X.indptr))
    stored = np.bincount(X.indices, share * (X.data - mean[X.indices]) ** 2, n_columns)
    has_zeros = np.bincount(X.indices, minlength=n_columns) < n_rows
    zeros = has_zeros * np.maximum(1 - np.bincount(X.indices, share, n_columns), 0)
    return stored + zeros * mean**2
