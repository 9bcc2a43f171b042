"""Points in ordinary space or in a kernel's feature space, and their inner products."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_matrix, dense, frozen
from mtlopt.linalg.kernels import Kernel, row_length, squared_norms
from mtlopt.linalg.semidefinite import check_kernel
from mtlopt.linalg.tiles import Panels, threads_for
from mtlopt.threads import mapped, one_blas_thread

_SAMPLED_ROWS = 4096
_MOST_COPIED_BYTES = 1 << 22
_BLOCK_ENTRIES = 1 << 17


class Cloud:
    """Ordinary points, indexed as offsets from an origin inside their hull, so that none cancels.

    Copying a large array takes longer than finding its ball, so a large float64 array in C order
    is read in place, and checksums guard against its changing afterwards.

    Attributes:
        given: The points themselves.
        origin: Where the offsets are measured from.
        norms: The squared length of each offset.
        entries: How many numbers are stored.
        length: The most that any offset stores.
    """

    kernel = None

    def __init__(self, points: Any) -> None:
        self._borrowed = _can_borrow(points)
        self._points: Matrix = points if self._borrowed else as_matrix(points, "points")
        self.given, self.entries = self._points, int(self._points.size)
        with np.errstate(over="ignore", invalid="ignore"), one_blas_thread():
            if sp.issparse(self._points):
                self._points, self.origin = shift_full_columns(self._points)
                self.norms = squared_norms(self._points)
            else:
                self._measure()
        self.length, largest = row_length(self._points), frozen(self.norms).max()
        if not largest < 1e300:
            as_matrix(points, "points")  # names the first entry that is not finite
            raise ValueError("points are so far apart that their distances overflow: rescale them")
        if largest < 1e-290 and abs(self[:]).max() > 0:
            raise ValueError("points are so close that their distances underflow: rescale them")

    def __getitem__(self, rows: Array | slice) -> Matrix:
        return self._points[rows] if sp.issparse(self._points) else self._points[rows] - self.origin

    def __getstate__(self) -> dict[str, Any]:
        self.check_unchanged()
        return vars(self) | {"_borrowed": False}

    def columns(self, rows: Array | slice) -> Callable[[Array], Array]:
        """A function from positions among some points to those columns of their Gram matrix."""
        points = self[rows]
        return lambda indices: (points @ dense(points[indices]).T).T

    def products(self, vector: Array) -> Array:
        """Every offset's inner product with a vector."""
        if sp.issparse(self._points):
            return self._points @ vector
        products = np.empty(len(self.norms))
        with one_blas_thread():
            for block, offsets in self._offsets():
                np.matmul(offsets, vector, out=products[block])
        return products

    def check_unchanged(self) -> None:
        if self._borrowed:
            with one_blas_thread():
                if [self._checksum(block) for block in self._blocks] != self._checksums:
                    raise ValueError(
                        "points has changed since the problem was built, and a large array is "
                        "read in place: build the problem again, or give it points.copy()"
                    )

    def _measure(self) -> None:
        """One pass over memory: each block is shifted, measured and summed while in cache."""
        X = self._points
        sample = X[:: -(-len(X) // _SAMPLED_ROWS)]
        # Averaging differences leaves identical points exactly at the origin.
        self.origin = sample[0] + (sample - sample[0]).mean(axis=0)
        self._blocks = row_blocks(len(X), 8 * X.shape[1])
        self._probe = np.random.default_rng(0).random(X[self._blocks[0]].size) - 0.5
        self.norms, self._checksums = np.empty(len(X)), []
        ones = np.ones(X.shape[1])
        for block, offsets in self._offsets():
            np.matmul(np.square(offsets, out=offsets), ones, out=self.norms[block])
            self._checksums.append(self._checksum(block))

    def _offsets(self) -> Iterator[tuple[slice, Array]]:
        """Each block's offsets in turn, in one scratch array."""
        # Tiled, since broadcasting a short row defeats NumPy's vector loops.
        origins = np.tile(self.origin, (len(self._points[self._blocks[0]]), 1))
        scratch = np.empty_like(origins)
        for block in self._blocks:
            rows = self._points[block]
            yield block, np.subtract(rows, origins[: len(rows)], out=scratch[: len(rows)])

    def _checksum(self, block: slice) -> float:
        entries = self._points[block].ravel()
        return float(entries @ self._probe[: len(entries)])


class KernelCloud:
    """The points phi(x_i), whose squared lengths are `norms`."""

    def __init__(self, points: Any, kernel: Kernel) -> None:
        self.X, self.kernel = as_matrix(points, "points"), kernel
        check_kernel(kernel, self.X)
        self.norms = frozen(kernel.diagonal(self.X))

    @cached_property
    def coincide(self) -> bool:
        """Whether all are one point, which their inner products are too rough to show."""
        if not np.array_equal(dense(self.X[[0]]), dense(self.X[[-1]])):
            return False
        return np.array_equal(dense(self.X.min(axis=0)), dense(self.X.max(axis=0)))

    def anchors(self, rows: Array) -> Matrix:
        return self.kernel.anchors(self.X, rows)

    def columns(self, rows: Array | slice) -> Callable[[Array], Array]:
        """A function from positions among some points to those columns of their Gram matrix."""
        points, numbers = self.X[rows], np.arange(len(self.norms))[rows]
        return lambda indices: self.kernel(points, self.anchors(numbers[indices])).T


def center_products(kernel: Kernel, X: Matrix, anchors: Matrix, weights: Array) -> Array:
    """Each row's inner product with a weighted sum of anchors, a block of rows at a time."""
    # One panel holds them all, so that the values' rounding is that of `kernel(X, anchors)`.
    values = X.shape[0] * len(weights)
    panels = Panels(kernel, anchors, len(weights), values)

    def products(block: slice) -> Array:
        return next(panels(X[block]))[1] @ weights

    blocks = row_blocks(X.shape[0], len(weights))
    return np.concatenate(mapped(products, blocks, threads_for(kernel), values))


def row_blocks(n_rows: int, width: int) -> list[slice]:
    """Runs of rows that fit the cache."""
    step = max(16, _BLOCK_ENTRIES // width)
    return [slice(begin, begin + step) for begin in range(0, n_rows, step)]


def shift_full_columns(X: Matrix) -> tuple[Matrix, Array]:
    """Move sparse rows next to the origin without filling them in; also return the shift.

    A column with a zero in it is already no farther from 0 than it is wide.
    """
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    origin = full * X[[0]].toarray()[0]
    return sp.csr_array((X.data - origin[X.indices], X.indices, X.indptr), shape=X.shape), origin


def _can_borrow(points: Any) -> bool:
    return (
        type(points) is np.ndarray
        and points.dtype == np.float64
        and points.ndim == 2
        and points.flags.c_contiguous
        and points.nbytes > _MOST_COPIED_BYTES
    )
