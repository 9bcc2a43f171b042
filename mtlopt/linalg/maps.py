"""The one kind of linear map, from an array of one shape to an array of another."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix

Shape = tuple[int, ...]

# Below this many entries, a dense product is quicker than a sparse one.
_SMALL = 1 << 13


class Sized(NamedTuple):
    """What bounds the error of a computed array: it is at most `gamma(operations) * size`.

    Attributes:
        size: At least the sum of the sizes of the terms in each entry. It broadcasts.
        operations: The most that any of those terms meets.
    """

    size: Array
    operations: int = 0


class LinearMap(ABC):
    """A bound rests on the two products and their sizes. The rest is for solvers and repair."""

    source: Shape
    target: Shape

    #: B, if the map is W -> W B.
    right: Matrix | None = None
    #: Whether that B is some rows of a graph's incidence matrix.
    differences = False
    #: Whether each entry of its value comes from one entry of its source, and no two from the same.
    selects = False
    #: Whether it is a `Design`: each task's predictions from its own column.
    per_task = False
    #: Whether it adds one number to all of a task's predictions.
    intercepts = False

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    @abstractmethod
    def forward_size(self, size: Array) -> Sized:
        """At least |A| size, for a size in the shape of the source."""

    @abstractmethod
    def adjoint_size(self, size: Array) -> Sized:
        """At least |A|' size, for a size in the shape of the target."""

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """About the diagonal of A' diag(weights) A."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """The sparse matrix between the ravelled arrays."""

    @property
    @abstractmethod
    def nonzeros(self) -> int:
        """The entries of that matrix."""

    def factors(self, inner: Matrix) -> tuple[Matrix, Matrix]:
        """Two sparse matrices whose product is A `inner`. They may leave out columns of A."""
        return self.matrix(), inner


class Explicit(LinearMap):
    """A sparse matrix on the ravelled array: a selection, a rearrangement, a scaling or a sum."""

    def __init__(self, entries: Matrix, source: Shape, target: Shape) -> None:
        self.source, self.target = source, target
        self._entries = _Factor(entries)
        self.selects = self._entries.is_selection

    @classmethod
    def taking(cls, positions: Array, source: Shape) -> "Explicit":
        """The entries at some ravelled positions, in the shape of those."""
        count = positions.size
        layout = np.ones(count), positions.ravel(), np.arange(count + 1)
        return cls(sp.csr_array(layout, (count, math.prod(source))), source, positions.shape)

    def forward(self, x: Array) -> Array:
        return (self._entries.rows @ x.ravel()).reshape(self.target)

    def adjoint(self, y: Array) -> Array:
        return (self._entries.columns @ y.ravel()).reshape(self.source)

    def forward_size(self, size: Array) -> Sized:
        product = self._entries.row_sizes @ size.ravel()
        return Sized(product.reshape(self.target), self._entries.row_operations)

    def adjoint_size(self, size: Array) -> Sized:
        product = self._entries.column_sizes @ size.ravel()
        return Sized(product.reshape(self.source), self._entries.column_operations)

    def column_squares(self, weights: Array) -> Array:
        return (self._entries.columns**2 @ weights.ravel()).reshape(self.source)

    def matrix(self) -> Matrix:
        return sp.csr_array(self._entries.rows)

    @property
    def nonzeros(self) -> int:
        return self._entries.nonzeros


class RightProduct(LinearMap):
    """W -> W B, which treats every row alike."""

    def __init__(self, B: Matrix, n_rows: int, *, differences: bool = False) -> None:
        self.source, self.target = (n_rows, B.shape[0]), (n_rows, B.shape[1])
        self.right, self.differences, self._B = sp.csr_array(B), differences, _Factor(B)

    def forward(self, x: Array) -> Array:
        return _on_rows(self._B.columns, x)

    def adjoint(self, y: Array) -> Array:
        return _on_rows(self._B.rows, y)

    def forward_size(self, size: Array) -> Sized:
        return Sized(_on_rows(self._B.column_sizes, size), self._B.column_operations)

    def adjoint_size(self, size: Array) -> Sized:
        return Sized(_on_rows(self._B.row_sizes, size), self._B.row_operations)

    def column_squares(self, weights: Array) -> Array:
        return _on_rows(self._B.rows**2, weights)

    def matrix(self) -> Matrix:
        return sp.kron(sp.eye_array(self.source[0]), sp.csr_array(self._B.columns), "csr")

    @property
    def nonzeros(self) -> int:
        return self.source[0] * self._B.nonzeros


class _Factor:
    """A constant matrix as `rows`, its transpose as `columns`, and both without their signs."""

    def __init__(self, matrix: Matrix) -> None:
        rows = sp.csr_array(matrix, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        columns, self.nonzeros = rows.T.tocsr(), rows.nnz
        self.row_operations, self.column_operations = _operations(rows), _operations(columns)
        self.is_selection = all(np.diff(a.indptr).max(initial=0) <= 1 for a in (rows, columns))
        if math.prod(rows.shape) <= max(_SMALL, 4 * rows.nnz):
            rows, columns = rows.toarray(), columns.toarray()
        self.rows, self.columns = rows, columns
        self.row_sizes, self.column_sizes = abs(rows), abs(columns)


def _operations(rows: Matrix) -> int:
    """A product and the additions of its row. Zeros add exactly, and signs multiply exactly."""
    additions = max(int(np.diff(rows.indptr).max(initial=0)) - 1, 0)
    return additions + bool((np.abs(rows.data) != 1).any())


def _on_rows(matrix: Matrix, W: Array) -> Array:
    return (matrix @ W.T).T if sp.issparse(matrix) else W @ matrix.T
