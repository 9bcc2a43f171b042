"""Products with a block that is held as two thin factors, W = L R'. No bound rests on them."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.designs import Design
from mtlopt.threads import spans

# BLAS forms about so many entries of L R' in the time that it takes to gather the rows for one.
_ENTRIES_PER_GATHER = 40
_CACHED_ENTRIES = 1 << 16
# An array with so many entries for each non-zero is quicker to multiply as a sparse one.
_SPARSE = 20


@dataclass(frozen=True)
class Product:
    """A B + C, never formed."""

    A: Matrix
    B: Matrix
    C: "Matrix | Product | None" = None

    def __matmul__(self, V: Array) -> Array:
        product = self.A @ (self.B @ V)
        return product if self.C is None else product + self.C @ V

    @property
    def T(self) -> "Product":
        return Product(self.B.T, self.A.T, None if self.C is None else self.C.T)


class FactoredDesign:
    """A design's two products, at a cost that grows with the rank where they can."""

    def __init__(self, design: Design) -> None:
        self._design = design

    def forward(self, L: Array, R: Array) -> Array:
        design = self._design
        return design.X @ L @ R.T if design.task is None else design.forward(L @ R.T)

    def adjoint(self, u: Array) -> Matrix | Product:
        design = self._design
        return Product(design.X.T, u) if design.task is None else design.adjoint(u)

    def diagonals(self, h: Array, L: Array, R: Array) -> tuple[Array, Array]:
        """About those of J' diag(h) J, for the Jacobian J of the predictions in L, and in R."""
        design = self._design
        means = design.task_sums(h) / np.maximum(design.task_sums(np.ones(h.shape)), 1)
        if design.task is None:
            return design.lengths**2 * (means @ R**2), h.T @ (design.X @ L) ** 2
        by_task = sp.csr_array((h, (design.task, np.arange(len(h)))), (len(R), len(h)))
        return design.lengths**2 * means @ R**2, by_task @ (design.X @ L) ** 2


class _Sampled(FactoredDesign):
    """Stacked sparse rows read only some entries of W, and the adjoint is zero in the others.

    Those are kept in the order of their tasks, as the rows usually are.
    """

    def __init__(self, design: Design) -> None:
        X, (d, T) = sp.csr_array(design.X), design.source
        places = np.repeat(design.row_tasks().astype(np.intp) * d, np.diff(X.indptr)) + X.indices
        self._read, columns = np.unique(places, return_inverse=True)
        self._A = sp.csr_array((X.data, columns, X.indptr), (X.shape[0], len(self._read)))
        self._transposed, (self._tasks, self._rows) = self._A.T, np.divmod(self._read, d)
        self._starts, self._shape = np.searchsorted(self._tasks, np.arange(T + 1)), (d, T)

    def forward(self, L: Array, R: Array) -> Array:
        entries, (d, T) = np.empty(len(self._read)), self._shape
        if d * T > _ENTRIES_PER_GATHER * len(entries):
            for own in spans(len(entries), _CACHED_ENTRIES // max(L.shape[1], 1)):
                pairs = L.take(self._rows[own], axis=0), R.take(self._tasks[own], axis=0)
                np.einsum("ik,ik->i", *pairs, out=entries[own])
        else:
            for tasks in spans(T, max(_CACHED_ENTRIES // d, 2 * L.shape[1])):
                own = slice(self._starts[tasks.start], self._starts[tasks.stop])
                entries[own] = (R[tasks] @ L.T).take(self._read[own] - tasks.start * d)
        return self._A @ entries

    def adjoint(self, u: Array) -> Matrix:
        return self._placed(self._transposed @ u)

    def diagonals(self, h: Array, L: Array, R: Array) -> tuple[Array, Array]:
        squares = self._placed(self._transposed.power(2) @ h)
        return squares @ R**2, squares.T @ L**2

    def _placed(self, entries: Array) -> Matrix:
        return sp.csc_array((entries, self._rows, self._starts), self._shape)


def is_sampled(design: Design) -> bool:
    """Whether its rows are stacked, and sparse at least in fact, as a dense identity's are."""
    X = design.distinct_rows
    return design.task is not None and (sp.issparse(X) or _SPARSE * np.count_nonzero(X) < X.size)


def factored(design: Design) -> FactoredDesign:
    return _Sampled(design) if is_sampled(design) else FactoredDesign(design)


def orthonormal(A: Array, to: Array) -> Array:
    """A basis for what the columns of A add to the orthonormal ones of `to`, beyond rounding."""
    for _ in range(2):  # the second pass removes the errors of the first
        floor = 1e4 * EPSILON * np.einsum("ij,ij->j", A, A).max(initial=0.0)
        A = A - to @ (to.T @ A)
        squares, axes = np.linalg.eigh(A.T @ A)
        A = A @ (axes[:, squares > floor] / np.sqrt(squares[squares > floor]))
    return A


def leading_singular_vectors(
    G: Matrix | Product, start: Array, depth: int, U: Array, V: Array
) -> tuple[Array, Array]:
    """The largest singular values of (I - U U') G (I - V V'), from below, and their right vectors.

    They are the best in the block Krylov space of `start` (Golub, Luk and Overton, 1981), and at
    most as many as its columns. U and V are orthonormal.
    """
    basis, images, block, transposed = V, U[:, :0], start, G.T
    for step in range(depth):
        check_time()
        if step:
            block = transposed @ images[:, images.shape[1] - block.shape[1] :]
        block = orthonormal(block, basis)
        image = G @ block
        basis, images = np.hstack([basis, block]), np.hstack([images, image - U @ (U.T @ image)])
    squares, axes = np.linalg.eigh(images.T @ images)
    leading = np.arange(len(squares))[::-1][: start.shape[1]]
    return np.sqrt(np.maximum(squares[leading], 0.0)), basis[:, V.shape[1] :] @ axes[:, leading]
