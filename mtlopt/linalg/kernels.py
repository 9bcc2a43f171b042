"""Kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import (
    Array,
    Matrix,
    as_floats,
    dense,
    nonnegative_number,
    positive_integer,
    positive_number,
)
from mtlopt.linalg.distances import Exponents
from mtlopt.linalg.rounding import gamma as roundoff

# Expanding gamma |x - z|^2 into products loses about this factor of the precision.
_MOST_CANCELLATION = 1e3
# Below this exponent, a value is less than the rounding of 1.
_NEGLIGIBLE_EXPONENT = -40.0
_MOST_DENSIFIED_COLUMNS = 64
_SUBTRACTED_AT_ONCE = 1 << 20
_DIAGONAL_BLOCK = 128
# Past this, a base of 2 overflows.
_MOST_DEGREE = 1_000


class Kernel(ABC):
    """A positive semidefinite function of two rows."""

    @abstractmethod
    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        """A new dense block, with a row for each row of X and a column for each anchor in Z."""

    @abstractmethod
    def diagonal(self, X: Matrix) -> Array:
        """k(x, x) for every training row."""

    def rounding(self, X: Matrix, Z: Matrix) -> float:
        """The most error in the diagonal or in `self(X, Z)`, as a share of sqrt(k(x, x) k(z, z)).

        By default, that of an inner product. For a user's function, that is an assumption.
        """
        return roundoff(row_length(X) + 8)

    def anchors(self, X: Matrix, rows: Array) -> Matrix:
        """What stands for some training rows as the second argument of a call."""
        return X[rows]

    def gram(self, X: Matrix) -> Array:
        """The whole matrix of the training rows."""
        return self(X, self.anchors(X, np.arange(X.shape[0])))


@dataclass(frozen=True)
class Linear(Kernel):
    """k(x, z) = x . z."""

    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        return dense(X @ Z.T)

    def diagonal(self, X: Matrix) -> Array:
        return squared_norms(X)


@dataclass(frozen=True)
class RBF(Kernel):
    """k(x, z) = exp(-gamma |x - z|^2)."""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", positive_number(self.gamma, "gamma"))

    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        if _stay_sparse(X, Z):
            block = self._sparse_exponents(sp.csr_array(X), sp.csr_array(Z))
        else:
            block = self._dense_exponents(dense(X), dense(Z))
        return np.exp(block, out=block)

    def diagonal(self, X: Matrix) -> Array:
        return np.ones(X.shape[0])

    def rounding(self, X: Matrix, Z: Matrix) -> float:
        if _stay_sparse(X, Z):
            thick = self._thick_columns(Z)
            thin = self.gamma * squared_norms(Z[:, ~thick] if thick.any() else Z).max(initial=0)
            spread = self._spread(dense(Z[:, thick])) + min(thin, _MOST_CANCELLATION)
            length = 2 * max(row_length(X), row_length(Z))
        else:
            spread, length = self._spread(dense(Z)), Z.shape[1]
        # With t^2 = gamma |x - z|^2, the exponent's terms add up to at most (2 sqrt(spread) + t)^2.
        # Their error is multiplied by exp(-t^2), and t exp(-t^2 / 2) < 0.61.
        # The exponential adds the error that `exponential.py` derives, or NumPy's smaller one.
        return roundoff(2 * length + 6) * (2 * spread**0.5 + 0.61) ** 2 + roundoff(8)

    def exponents(self, Z: Matrix) -> Exponents | None:
        """The logarithms of its values against Z, where one product gives them accurately."""
        if _stay_sparse(Z, Z):
            return None
        exponents = Exponents(self.gamma, dense(Z))
        return exponents if exponents.spread <= _MOST_CANCELLATION else None

    def _spread(self, Z: Array) -> float:
        """The most gamma |z - mean|^2; or 0, where it is so large that nothing is expanded."""
        spread = self.gamma * squared_norms(Z - Z.sum(axis=0) / max(len(Z), 1)).max(initial=0)
        return float(spread) if spread <= 2 * _MOST_CANCELLATION else 0.0

    def _dense_exponents(self, X: Array, Z: Array) -> Array:
        if (exponents := self.exponents(Z)) is not None:
            return exponents.left(X) @ exponents.right
        from scipy.spatial.distance import cdist

        return -self.gamma * cdist(X, Z, "sqeuclidean")

    def _sparse_exponents(self, X: Matrix, Z: Matrix) -> Array:
        if not (thick := self._thick_columns(Z)).any():
            return self._thin_exponents(X, Z)
        block = self._dense_exponents(dense(X[:, thick]), dense(Z[:, thick]))
        return block + self._thin_exponents(X[:, ~thick], Z[:, ~thick])

    def _thick_columns(self, Z: Matrix) -> Array:
        """Those that are mostly large, so that centring them mends much and fills in little."""
        large = Z.indices[self.gamma * Z.data**2 > 1]
        return 2 * np.bincount(large, minlength=Z.shape[1]) > Z.shape[0]

    def _thin_exponents(self, X: Matrix, Z: Matrix) -> Array:
        left, right = self.gamma * squared_norms(X)[:, None], self.gamma * squared_norms(Z)
        block = (X @ Z.T).toarray()
        block *= 2 * self.gamma
        block -= left
        block -= right
        # Long rows that may be close together are subtracted pair by pair.
        if len(long := np.flatnonzero(right > _MOST_CANCELLATION)):
            length = row_length(X) + row_length(Z)
            error = roundoff(2 * length + 6) * (left + right[long])
            i, j = np.nonzero(block[:, long] + error > _NEGLIGIBLE_EXPONENT)
            for part in np.array_split(
                np.arange(len(i)), 1 + len(i) * length // _SUBTRACTED_AT_ONCE
            ):
                rows, columns = i[part], long[j[part]]
                block[rows, columns] = -self.gamma * squared_norms(X[rows] - Z[columns])
        return np.minimum(block, 0, out=block)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """k(x, z) = (gamma x . z + coef0)^degree, for a degree of at most 1,000."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", positive_integer(self.degree, "degree"))
        if self.degree > _MOST_DEGREE:
            raise ValueError(f"degree must be at most {_MOST_DEGREE:,}, not {self.degree:,}")
        object.__setattr__(self, "gamma", positive_number(self.gamma, "gamma"))
        object.__setattr__(self, "coef0", nonnegative_number(self.coef0, "coef0"))

    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        return self._of_products(dense(X @ Z.T))

    def diagonal(self, X: Matrix) -> Array:
        return self._of_products(squared_norms(X))

    def rounding(self, X: Matrix, Z: Matrix) -> float:
        return roundoff(self.degree * (row_length(X) + 3))

    def _of_products(self, products: Array) -> Array:
        base = self.gamma * products + self.coef0
        power = base.copy()
        # Squaring is many times faster than pow(), and its roundings count as degree - 1 at most.
        for bit in f"{self.degree:b}"[1:]:
            power *= power
            if bit == "1":
                power *= base
        return power


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X holds the kernel's values: a column for each training row, also when predicting."""

    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        return dense(X[:, Z[:, 0]])

    def diagonal(self, X: Matrix) -> Array:
        return np.array(X.diagonal())

    def rounding(self, X: Matrix, Z: Matrix) -> float:
        return roundoff(8)  # the entries stand for those of a matrix that is exactly semidefinite

    def anchors(self, X: Matrix, rows: Array) -> Matrix:
        return np.arange(X.shape[0])[rows, None]


@dataclass(frozen=True)
class Custom(Kernel):
    """A user's function k(X, Z), which returns the block for two tables of rows."""

    function: Callable[[Matrix, Matrix], Any]

    def __call__(self, X: Matrix, Z: Matrix) -> Array:
        shape = X.shape[0], Z.shape[0]
        if 0 in shape:
            return np.zeros(shape)
        block = as_floats(self.function(X, Z), "the block that kernel returned")
        if block.shape != shape:
            raise ValueError(f"kernel(X, Z) must return shape {shape}, but returned {block.shape}")
        return block

    def diagonal(self, X: Matrix) -> Array:
        blocks = (X[i : i + _DIAGONAL_BLOCK] for i in range(0, X.shape[0], _DIAGONAL_BLOCK))
        return np.concatenate([self(rows, rows).diagonal() for rows in blocks])


def as_kernel(value: Any) -> Kernel:
    """The kernel that an argument means. None is the linear one."""
    if value is None:
        return Linear()
    if isinstance(value, Kernel):
        return value
    if callable(value) and not isinstance(value, type):
        return Custom(value)
    raise ValueError(
        "kernel must be Linear(), RBF(gamma), Polynomial(degree), Precomputed() or a function "
        f"k(X, Z), not {value!r:.60}"
    )


def _stay_sparse(X: Matrix, Z: Matrix) -> bool:
    return sp.issparse(X) and sp.issparse(Z) and Z.shape[1] > _MOST_DENSIFIED_COLUMNS


def row_length(X: Matrix) -> int:
    """The most entries that any row stores."""
    return int(np.diff(sp.csr_array(X).indptr).max(initial=0)) if sp.issparse(X) else X.shape[1]


def squared_norms(X: Matrix) -> Array:
    """The squared length of each row."""
    if sp.issparse(X) and X.format == "csr" and X.has_canonical_format:
        # `power` would copy the indices, which takes longer than all the rest.
        return sp.csr_array((X.data**2, X.indices, X.indptr), X.shape) @ np.ones(X.shape[1])
    if sp.issparse(X):
        return np.asarray(X.power(2).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)
