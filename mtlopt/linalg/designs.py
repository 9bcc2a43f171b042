"""The maps from a d x T block, and from intercepts, to a data set's predictions."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix, frozen
from mtlopt.linalg.maps import LinearMap, Shape, Sized
from mtlopt.linalg.rounding import lost_in_sum
from mtlopt.threads import blas_threads, mapped, spans

#: Of a centred X: what is stored, what rounding took from that, and the user's own.
Part = Literal["stored", "lost", "uncentred"]

_PADDING = 1.5
# A sum over many rows goes a run at a time, so that no term meets more additions than this.
_RUN = 4096
_LAST_BITS = 4 * EPSILON
# In multiplications.
_THREADED_PRODUCT = 1 << 25


class Key:
    """An identity with no state, which copying a form therefore leaves alone."""

    __slots__ = ("__weakref__",)


class Design(LinearMap):
    """Each task's predictions, from its own column of W.

    Their sizes come from Cauchy and Schwarz's inequality, which costs no second product with X.

    Attributes:
        task: Each row's task; None where every task has every row.
        lengths: The norm of each column of X within each task; it broadcasts against W.
        key: The same in every copy of this map, so that solvers can share its factorisations.
    """

    per_task = True
    X: Matrix
    task: Array | None
    lengths: Array
    #: If X was centred, and so rounded: the user's own rows, and each task's means, d x T.
    uncentred: tuple[Matrix, Array] | None = None
    #: If tasks share `distinct_rows` but each has only some: the row of each prediction.
    sample: Array | None = None

    @property
    def distinct_rows(self) -> Matrix:
        """X, with a row that several tasks share only once."""
        return self.X

    def _measure(self, squares: Array, longest: int, entries: Matrix = None) -> None:
        """From each column's sums of squares, and the most rows in any of those sums.

        `entries` is a sparse X squared entry by entry, if that is at hand.
        """
        X, self.lengths, self.key = self.distinct_rows, frozen(np.sqrt(squares)), Key()
        self._scales = np.sqrt(squares.sum(axis=1))
        if sp.issparse(X):
            self._adjoint_operations = min(longest, int(np.bincount(X.indices, minlength=1).max()))
            self._forward_operations = int(np.diff(X.indptr).max())
        else:
            self._adjoint_operations = min(longest, _RUN + longest // _RUN + 1)
            self._forward_operations = X.shape[1]
        # A row is measured with each column at unit length, or one large column would swamp it.
        inverse = np.divide(1, self._scales**2, out=np.zeros(len(squares)), where=self._scales > 0)
        if sp.issparse(X):
            rows = (squared(X) if entries is None else entries) @ inverse
        else:
            rows = np.einsum("ij,ij,j->i", X, X, inverse)
        rows = rows if self.sample is None else rows[self.sample]
        self._row_lengths = frozen(np.sqrt(rows).reshape(-1, *[1] * (len(self.target) - 1)))

    def task_sums(self, u: Array) -> Array:
        if self.task is None or self.source[1] == 1:
            return np.atleast_1d(u.sum(axis=0, dtype=float))
        return np.bincount(self.task, u, self.source[1])

    def spread(self, per_task: Array) -> Array:
        """Each task's value at its predictions. It broadcasts against them."""
        return per_task if self.task is None else per_task[self.task]

    def row_tasks(self) -> Array:
        """The task of each ravelled prediction."""
        return (
            np.tile(np.arange(self.source[1]), self.X.shape[0]) if self.task is None else self.task
        )

    def forward_size(self, size: Array) -> Sized:
        used = np.flatnonzero(size.any(axis=1))
        per_task = np.linalg.norm(self._scales[used, None] * size[used], axis=0)
        # One more operation: centring may have rounded X's entries.
        operations = min(self._forward_operations, len(used)) + 1
        return Sized(self._row_lengths * self.spread(per_task), operations)

    def absolute(self, W: Array) -> Array:
        """The predictions of |X|."""
        if self.task is None:
            return abs(self.X) @ W
        if sp.issparse(self.X):
            return abs(self.matrix()) @ W.ravel()
        return np.einsum("ij,ij->i", np.abs(self.X), W.T[self.task])

    def adjoint_size(self, size: Array) -> Sized:
        per_task = np.sqrt(self.task_sums(size**2))
        return Sized(self.lengths * per_task, self._adjoint_operations + 1)

    def column_squares(self, weights: Array) -> Array:
        return self.lengths**2 * weights.mean()

    @cached_property
    def noise(self) -> Array:
        """Where centring has left of a column only its last bits, and they vary. It broadcasts."""
        if self.uncentred is None:
            return np.zeros((1, 1), bool)
        counts = (
            self.X.shape[0]
            if self.task is None
            else np.bincount(self.task, minlength=self.source[1])
        )
        is_tiny = (self.lengths > 0) & (
            self.lengths**2 <= counts * (_LAST_BITS * self.uncentred[1]) ** 2
        )
        if is_tiny.any():
            sums = self.adjoint(np.ones(self.target))
            is_tiny = is_tiny & (sums**2 < 0.999 * counts * self.lengths**2)
        return is_tiny

    def with_rows(self, X: Matrix) -> "Design":
        """The same tasks, with other features in place of these."""
        T = self.source[1]
        return SharedDesign(X, T) if self.task is None else StackedDesign(X, self.task, T)

    def of_tasks(self, tasks: Array) -> tuple["Design", Array]:
        """Of some tasks, in rising order; and where their predictions are among the ravelled."""
        (n, d), T = self.X.shape, self.source[1]
        if len(tasks) == T:
            return self, np.arange(math.prod(self.target))
        if self.task is not None:
            rows = np.flatnonzero(np.isin(self.task, tasks))
            task = np.searchsorted(tasks, self.task[rows])
            return StackedDesign(self.X[rows], task, len(tasks)), rows
        fewer = copy.copy(self)
        fewer.source, fewer.target, fewer.uncentred = (d, len(tasks)), (n, len(tasks)), None
        return fewer, (T * np.arange(n)[:, None] + tasks).ravel()

    def matrix(self, features: Array | slice = slice(None), part: Part = "stored") -> Matrix:
        """The sparse matrix from `W[features].ravel()` to the ravelled predictions."""
        X, T = sp.csr_array(self._columns(features, part)), self.source[1]
        if self.task is None:
            return sp.kron(X, sp.eye_array(T), "csr")
        columns = X.indices.astype(np.intp) * T + np.repeat(self.task, np.diff(X.indptr))
        return sp.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], X.shape[1] * T))

    def factors(self, inner: Matrix, part: Part = "stored") -> tuple[Matrix, Matrix]:
        is_used = np.diff(inner.indptr).reshape(self.source).any(axis=1)
        if is_used.all():
            return self.matrix(part=part), inner
        return self.matrix(np.flatnonzero(is_used), part), inner[np.repeat(is_used, self.source[1])]

    def _columns(self, features: Array | slice, part: Part) -> Matrix:
        if part == "stored":
            return self.X[:, features]
        assert self.uncentred is not None
        X, means = self.uncentred[0][:, features], self.uncentred[1][features].T
        if part == "uncentred":
            return X
        task = np.zeros(X.shape[0], np.intp) if self.task is None else self.task
        if not sp.issparse(X):
            return lost_in_sum(X, -means[task])
        shifts = means[np.repeat(task, np.diff(X.indptr)), X.indices]
        lost = sp.csr_array((lost_in_sum(X.data, -shifts), X.indices, X.indptr), X.shape, copy=True)
        lost.eliminate_zeros()
        return lost

    @property
    def nonzeros(self) -> int:
        return int(self.X.size * math.prod(self.target[1:]))


class SharedDesign(Design):
    """W -> X W."""

    def __init__(self, X: Matrix, n_tasks: int) -> None:
        self.X, self.task = X, None
        self.source, self.target = (X.shape[1], n_tasks), (X.shape[0], n_tasks)
        entries = squared(X) if sp.issparse(X) else None
        squares = np.einsum("ij,ij->j", X, X) if entries is None else entries.sum(axis=0)
        self._measure(squares[:, None], X.shape[0], entries)

    def forward(self, W: Array) -> Array:
        if sp.issparse(self.X):
            return _sparse_product(self.X, W)
        if 8 * len(used := np.flatnonzero(W.any(axis=1))) < len(W):
            return self.X.take(used, axis=1) @ W[used]
        return self.X @ W

    def adjoint(self, u: Array) -> Array:
        if sp.issparse(self.X):
            return _sparse_product(self.X.T, u)
        # BLAS is faster with the thin factor on the left.
        G = u[:_RUN].T @ self.X[:_RUN]
        for start in range(_RUN, len(u), _RUN):
            G += u[start : start + _RUN].T @ self.X[start : start + _RUN]
        return np.ascontiguousarray(G.T)


class Batch(NamedTuple):
    """Tasks of similar size, padded to one length so that LAPACK and BLAS take them together."""

    tasks: Array
    rows: Array  #: tasks x length; padding repeats a row.
    real: Array  #: Which entries of `rows` are not padding.
    slots: Array  #: `rows`, with -1 for padding.
    slab: Any  #: Those rows of a dense X, with zeros as padding.


class StackedDesign(Design):
    """Each row belongs to one task, and the predictions are a vector."""

    task: Array

    def __init__(self, X: Matrix, task: Array, n_tasks: int) -> None:
        self.X, self.task = X, task
        self.source, self.target = (X.shape[1], n_tasks), (X.shape[0],)
        self.counts = np.bincount(task, minlength=n_tasks)
        self.batches = list(self._batches())
        if sp.issparse(X):
            self._sparse = self.matrix() if n_tasks > 1 else X
            entries = squared(self._sparse)
            squares = entries.sum(axis=0).reshape(self.source)
        else:
            squares, entries = np.zeros(self.source), None
            for batch in self.batches:
                squares.T[batch.tasks] = np.einsum("tij,tij->tj", batch.slab, batch.slab)
        self._measure(squares, int(self.counts.max()), entries if n_tasks == 1 else None)

    def forward(self, W: Array) -> Array:
        if not W.any():
            return np.zeros(self.target)
        if sp.issparse(self.X):
            return self._sparse @ W.ravel()
        predictions = np.empty(len(self.task) + 1)  # padding lands in the last
        is_sparse = 8 * len(used := np.flatnonzero(W.any(axis=1))) < len(W)
        for batch in self.batches:
            slab, own = (batch.slab.take(used, 2), W[used]) if is_sparse else (batch.slab, W)
            predictions[batch.slots] = (slab @ own.T[batch.tasks, :, None])[:, :, 0]
        return predictions[:-1]

    def adjoint(self, u: Array) -> Array:
        if sp.issparse(self.X):
            return (self._sparse.T @ u).reshape(self.source)
        G = np.zeros(self.source)
        for batch in self.batches:
            for start in range(0, batch.rows.shape[1], _RUN):
                run = np.s_[:, start : start + _RUN]
                G.T[batch.tasks] += (u[batch.rows[run]][:, None, :] @ batch.slab[run])[:, 0]
        return G

    def _batches(self) -> Iterator[Batch]:
        counts, left = self.counts, self.counts > 0
        order, starts = np.argsort(self.task, kind="stable"), np.cumsum(counts) - counts
        while left.any():
            tasks = np.flatnonzero(left & (_PADDING * counts >= counts[left].max()))
            left[tasks], places = False, np.arange(counts[tasks].max())
            rows = order[starts[tasks, None] + np.minimum(places, counts[tasks, None] - 1)]
            real, slab = places < counts[tasks, None], None
            if isinstance(self.X, np.ndarray) and real.all() and (np.diff(rows.ravel()) == 1).all():
                slab = frozen(self.X[rows[0, 0] : rows[-1, -1] + 1].reshape(*rows.shape, -1))
            elif not sp.issparse(self.X):
                slab = self.X.take(rows, axis=0)
                slab[~real] = 0.0
                frozen(slab)
            yield Batch(tasks, frozen(rows), frozen(real), frozen(np.where(real, rows, -1)), slab)


class Intercepts(LinearMap):
    """From a number for each task of a design, or one for them all, to its predictions."""

    intercepts = True

    def __init__(self, design: Design, source: Shape) -> None:
        self.source, self.target, self._design = source, design.target, design
        self._operations = math.prod(design.target)
        if math.prod(source) > 1:
            self._operations = int(design.task_sums(np.ones(design.target)).max())

    def forward(self, b: Array) -> Array:
        per_task = np.broadcast_to(b.ravel(), self._design.source[1])
        return np.broadcast_to(self._design.spread(per_task), self.target)

    def adjoint(self, u: Array) -> Array:
        sums = self._design.task_sums(u)
        return (sums if math.prod(self.source) > 1 else sums.sum()).reshape(self.source)

    def forward_size(self, size: Array) -> Sized:
        return Sized(self.forward(size))

    def adjoint_size(self, size: Array) -> Sized:
        return Sized(self.adjoint(size), self._operations)

    def column_squares(self, weights: Array) -> Array:
        return self.adjoint(weights)

    def matrix(self) -> Matrix:
        size = math.prod(self.source)
        return sp.eye_array(size, format="csr")[self._design.row_tasks() % size]

    @property
    def nonzeros(self) -> int:
        return math.prod(self.target)


def _sparse_product(X: Matrix, B: Array) -> Array:
    """X B. Each thread takes some columns, so the result is the same on any number of them."""
    if (work := X.nnz * B.shape[1]) < _THREADED_PRODUCT or (threads := blas_threads()) == 1:
        return X @ B
    columns = spans(B.shape[1], -(-B.shape[1] // threads))
    return np.hstack(mapped(lambda own: X @ B[:, own], columns, threads, work))


def squared(X: Matrix) -> Matrix:
    """Entry by entry, of a CSR array."""
    return sp.csr_array((X.data**2, X.indices, X.indptr), X.shape)
