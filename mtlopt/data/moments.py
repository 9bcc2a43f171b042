"""Each feature's mean and spread over the pooled rows."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, frozen
from mtlopt.data.scaling import sparse_variance
from mtlopt.data.tasks import Tasks
from mtlopt.threads import serial_if_small

# Below this share of the squared mean, E[x^2] - mean^2 has lost too many digits.
_CANCELS = 1e-6


class Moments(NamedTuple):
    """Weighted by the rows' sample weights. The spread is the population standard deviation."""

    mean: Array
    spread: Array

    @property
    def constant(self) -> Array:
        """Which features vary by no more than the rounding of a mean of millions of rows."""
        return self.spread <= 1e-9 * np.abs(self.mean)


# Every solve on a path asks for them.
_known: WeakKeyDictionary[Tasks, Moments] = WeakKeyDictionary()


def moments_of(data: Tasks) -> Moments:
    if data not in _known:
        with serial_if_small(data.X.size):
            _known[data] = column_moments(data.X, data.sample_weight)
    return _known[data]


def column_moments(X: Matrix, weights: Array) -> Moments:
    shares = weights / weights.sum()
    mean = shares @ X
    with np.errstate(over="ignore", invalid="ignore"):
        if sp.issparse(X):
            variance = shares @ sp.csr_array((X.data**2, X.indices, X.indptr), X.shape) - mean**2
            if len(far := np.flatnonzero(~(variance > _CANCELS * mean**2) & (mean != 0))):
                variance[far] = sparse_variance(X[:, far], shares, mean[far])
        else:
            is_even = np.ptp(shares) == 0
            squares = np.einsum("ij,ij->j", X, X if is_even else X * weights[:, None])
            variance = squares / (len(X) if is_even else weights.sum()) - mean**2
            far = np.flatnonzero(variance <= _CANCELS * mean**2)
            variance[far] = shares @ (X[:, far] - mean[far]) ** 2
    return Moments(frozen(mean), frozen(np.sqrt(np.nan_to_num(variance))))


def column_ranges(X: Matrix) -> tuple[Array, Array]:
    """The least and the greatest entry of each column."""
    if not sp.issparse(X):
        return X.min(axis=0), X.max(axis=0)
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    np.minimum.at(low, X.indices, X.data)
    np.maximum.at(high, X.indices, X.data)
    has_zero = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    low[has_zero], high[has_zero] = np.minimum(low[has_zero], 0), np.maximum(high[has_zero], 0)
    return low, high
