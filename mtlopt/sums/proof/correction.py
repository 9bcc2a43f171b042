"""How far a dual y is from one with B'y* = 0, where B is known to within an error.

The witness gives a diagonal D >= 0 of widths. Let t >= |B'y|, Q = D B, and let s > 0 be at most the
least singular value of Q. Then the least-norm correction gives B'y* = 0:

    y* = y - D Q (Q'Q)^-1 B'y,        |y*_i - y_i|  <=  D_i (t / s) min(1, |Q_i| / s),

since |Q (Q'Q)^-1| <= 1 / s and |(Q'Q)^-1| <= 1 / s^2. The norm of Q's error is taken off s (Weyl's
inequality). Scaling D or B's columns changes no y*, so Q's columns get unit length. Columns that
share no row, directly or through others, are separate systems, each with its own t.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.blocks import components
from mtlopt.linalg.rounding import accurate_product, gamma, power_of_two
from mtlopt.linalg.singular_values import least_singular_value

_TINY = np.finfo(float).tiny
#: A sum of squares below this may have lost its terms to underflow.
LEAST_SQUARES = _TINY**0.75


class Sensitivity(NamedTuple):
    """Each entry of a dual moves by at most `rows` times its component's |B'y| in these scales."""

    scales: Array
    rows: Array


class Columns:
    """B, scaled by powers of two, which is within `error` of the exact one.

    Attributes:
        scales: What each column was multiplied by.
        component: Of each column, where two that share a row are in one.
    """

    def __init__(self, matrix: Matrix, error: Matrix | None) -> None:
        n, k = matrix.shape
        for each in (matrix,) if error is None else (matrix, error):
            each.sum_duplicates()  # or SciPy would later sort the indices that copies share
        self.scales = 1 / power_of_two(np.bincount(matrix.indices, np.abs(matrix.data), k))
        self.matrix = _with(matrix, matrix.data * self.scales[matrix.indices])
        if error is not None:
            error = _with(error, error.data * self.scales[error.indices])
        self._error = error
        self._transposed = sp.csr_array(self.matrix.T)
        sizes = abs(self.matrix) if self._error is None else abs(self.matrix) + self._error
        self._sizes = abs(self._transposed) if self._error is None else sp.csr_array(sizes.T)
        self._squares = _with(self._transposed, self._transposed.data**2)
        # A long sum goes in runs, so that no term meets more than twice the root of its length.
        starts, run = self._transposed.indptr, math.isqrt(n) + 1
        cuts = np.union1d(starts, np.arange(0, starts[-1], run))
        self._runs = sp.csr_array(
            (self._transposed.data, self._transposed.indices, cuts), (len(cuts) - 1, n)
        )
        self._run_column = np.searchsorted(starts, cuts[:-1], side="right") - 1
        lengths = np.diff(starts)
        self._rounding = gamma(np.minimum(lengths, run + lengths // run + 2))
        counts = np.diff(sizes.indptr)
        self.is_orthogonal = bool(counts.max() <= 1)
        self.component, self.row_component = components(sizes)

    def meets(self, rows: Array) -> Array:
        """Which columns may be non-zero in some of these rows."""
        return self._sizes @ rows > 0

    def squared_lengths(self, weights: Array) -> Array:
        return self._squares @ weights

    def magnitudes(self, y: Array) -> Array:
        """|B|' |y|."""
        return self._sizes @ np.abs(y)

    def adjoint(self, y: Array) -> Array:
        """B'y."""
        return np.bincount(self._run_column, self._runs @ y, len(self.scales))

    def residual(self, y: Array, radius: Array | None, is_accurate: bool) -> Array:
        """At least |B'y| in each column, for every dual within `radius` of y."""
        if is_accurate:
            value, error = accurate_product(self._transposed, y)
        else:
            value, error = self.adjoint(y), self._rounding * self.magnitudes(y)
        if self._error is not None:
            error += self._error.T @ np.abs(y)
        return np.abs(value) + error + (0.0 if radius is None else self.magnitudes(radius))

    def sensitivity(self, D: Array, kept: Array) -> Sensitivity | None:
        """D_i / s min(1, |Q_i| / s), for the kept columns; None unless some s > 0 is proved."""
        D = D / (D.max() or 1.0)
        squares = self.squared_lengths(D**2)
        if not np.all(squares[kept] > LEAST_SQUARES):
            return None
        scales = np.divide(1, np.sqrt(squares), out=np.zeros(len(kept)), where=kept)
        s = 1 - gamma(len(D) + 8)  # of orthogonal columns, which the scales make of unit length
        if not self.is_orthogonal:
            by_row = np.repeat(D, np.diff(self.matrix.indptr))
            Q = _with(self.matrix, by_row * self.matrix.data * scales[self.matrix.indices])
            s = least_singular_value(Q if kept.all() else Q[:, kept])
            s -= gamma(2) * math.sqrt(np.bincount(self.component).max())
        lengths = np.sqrt(self._squares.T @ scales**2)
        if self._error is not None:
            errors = (_with(self._error, self._error.data**2).T @ D**2) * scales**2
            s -= math.sqrt(np.bincount(self.component, errors).max())
            lengths += self._error @ scales
        if not s > 0:
            return None
        return Sensitivity(scales, D / s * np.minimum(D * lengths / s, 1.0))

    def radii(self, sensitivity: Sensitivity, residual: Array) -> Array:
        """At least |y* - y|."""
        scaled, count = residual * sensitivity.scales, len(residual) + 1
        # The sum of sizes is the better bound where squares underflow.
        norms = np.sqrt(np.bincount(self.component, scaled**2 + _TINY, count))
        norms = np.minimum(norms, np.bincount(self.component, scaled, count))
        return sensitivity.rows * norms[self.row_component]


def _with(matrix: Matrix, data: Array) -> Matrix:
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
