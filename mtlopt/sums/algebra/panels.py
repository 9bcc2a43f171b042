"""Dense designs of the same rows and tasks, side by side: each task's [1 X_1 X_2 ...].

Coefficients have a row for each task, and predictions are ravelled. Centring may have rounded a
design's entries, and the counts of operations allow for that.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.affine import Affine, Route
from mtlopt.linalg.designs import Design, StackedDesign
from mtlopt.linalg.maps import LinearMap, Sized
from mtlopt.linalg.rounding import accurate_dots, accurate_matmul
from mtlopt.sums.algebra.enclosures import enclosed_matrix
from mtlopt.threads import spans

# The rows in one sum, and the entries that stay in the cache.
_RUN, _CACHED = 1024, 1 << 16
# One task's factorisation must end between two looks at the clock.
_WIDEST = 2000
# Within this factor of 1, no column's length has underflowed or overflowed.
_RANGE = 1e80


class _Piece(NamedTuple):
    """Some tasks of about one length, with their values and each design's rows."""

    tasks: Array
    values: Array
    slabs: list[Array]


class Panel:
    """`operations` is the most that a term of a Gram matrix meets."""

    def __init__(self, designs: list[Design]) -> None:
        self._designs, self._first = designs, designs[0]
        self._ends = np.cumsum([design.source[0] for design in designs])
        self.n_tasks, self.width = self._first.source[1], int(self._ends[-1])
        is_shared, n = self._first.task is None, len(self._first.X)
        longest = n if is_shared else int(np.bincount(self._first.row_tasks()).max())
        self.operations = min(longest, _RUN + longest // _RUN + 1) + 4

    def row_tasks(self) -> Array:
        return self._first.row_tasks()

    def forward(self, V: Array) -> Array:
        return np.ravel(sum(design.forward(part) for design, part in self._parts(V)))

    def forward_size(self, V: Array) -> Array:
        return np.ravel(sum(design.forward_size(part).size for design, part in self._parts(V)))

    def adjoint(self, y: Array) -> Array:
        return np.vstack([X.adjoint(y.reshape(X.target)) for X in self._designs]).T

    def adjoint_size(self, size: Array) -> Sized:
        each = [X.adjoint_size(size.reshape(X.target)) for X in self._designs]
        return Sized(np.vstack([own.size for own in each]).T, max(own.operations for own in each))

    def accurate_adjoint(self, y: Array) -> tuple[Array, Array]:
        """With extra precision, and its errors but for what centring lost."""
        if self._first.task is None:
            X = np.hstack([design.X for design in self._designs])
            value, error = accurate_matmul(y.reshape(self._first.target).T, X)
        else:
            value, error = np.zeros((2, self.n_tasks, self.width))
            for tasks, values, slabs in self._pieces(y, slice(0, self.n_tasks)):
                check_time()
                rows = np.concatenate(slabs, axis=2).swapaxes(0, 1)
                value[tasks], error[tasks] = accurate_dots(rows, values.T[:, :, None])
        return value, error

    def is_alike(self, D: Array) -> bool:
        """Whether all tasks have the same rows, of the same weights."""
        D = D.reshape(self._first.target)
        return self._first.task is None and bool(np.all(D[:, :1] == D))

    def grams(self, D: Array, tasks: slice) -> Array:
        """Each of these tasks' Q'Q, where Q is its rows times their entries of D."""
        grams = np.zeros((tasks.stop - tasks.start, self.width, self.width))
        for own, values, slabs in (p for p in self._pieces(D, tasks) if p.values.any()):
            for run in spans(values.shape[1], _RUN):
                check_time()
                Q = np.concatenate([slab[:, run] for slab in slabs], axis=2) * values[:, run, None]
                grams[own - tasks.start] += Q.mT @ Q
        return grams

    def _parts(self, V: Array) -> Iterator[tuple[Design, Array]]:
        return zip(self._designs, np.split(V.T, self._ends[:-1]), strict=True)

    def _pieces(self, values: Array, tasks: slice) -> Iterator[_Piece]:
        def runs(start: int, stop: int, length: int) -> Iterator[slice]:
            step = max(_CACHED // (length * self.width), 1)
            return (slice(k, min(k + step, stop)) for k in range(start, stop, step))

        if not isinstance(self._first, StackedDesign):
            by_task, slabs = (
                values.reshape(self._first.target).T,
                [X.X[None] for X in self._designs],
            )
            for some in runs(tasks.start, tasks.stop, by_task.shape[1]):
                yield _Piece(np.arange(some.start, some.stop), by_task[some], slabs)
            return
        for batches in zip(*(vars(X)["batches"] for X in self._designs), strict=True):
            own, rows = batches[0].tasks, batches[0].rows  # whose padding meets rows of zeros
            start, stop = np.searchsorted(own, [tasks.start, tasks.stop])
            for some in runs(start, stop, rows.shape[1]):
                yield _Piece(own[some], values[rows[some]], [b.slab[some] for b in batches])


def unshaped(argument: Affine) -> Affine:
    """With the same ravelled linear part, less any outer maps that only change its shape."""
    mix, routes = list(argument.mix), list[Route]()
    for route in argument.routes:
        if route.map.selects and _is_identity(route.map.matrix()):
            inner = unshaped(route.inner)
            mix, routes = [*mix, *inner.mix], [*routes, *inner.routes]
        else:
            routes.append(route)
    return Affine(argument.shape, tuple(mix), tuple(routes))


def _is_identity(A: Matrix) -> bool:
    return A.shape[0] == A.shape[1] == A.nnz and bool(np.all(A.diagonal() == 1))


def as_panel(argument: Affine, basis: Mapping[str, Matrix]) -> tuple[Panel, Matrix] | None:
    """A N as a panel times an exact sparse matrix, whose rows go task by task; None if it is not.

    `basis` holds some variables' rows of N.
    """
    argument = unshaped(argument)
    routes = [(A, P) for A, inner in argument.routes if (P := enclosed_matrix(inner, basis))]
    first = next((outer for outer, _ in routes if isinstance(outer, Design)), None)
    if first is None or any(name in basis for name, _ in argument.mix):
        return None
    designs, parts, T = list[Design](), list[Matrix](), first.source[1]
    for outer, (P, error) in sorted(routes, key=lambda route: route[0].per_task):
        if error is not None or (found := _as_design(outer, P, first)) is None:
            return None
        designs, parts = [*designs, found[0]], [*parts, found[1]]
    if (panel := Panel(designs)).width > _WIDEST:
        return None
    order = np.arange(panel.width * T).reshape(-1, T).T.ravel()
    return panel, sp.vstack(parts, format="csr")[order]


def _as_design(outer: LinearMap, P: Matrix, like: Design) -> tuple[Design, Matrix] | None:
    """On just the features that P reaches, and dense. Intercepts are a column of ones."""
    n, T = like.X.shape[0], like.source[1]
    if outer.intercepts:
        labels = np.arange(P.shape[0])
        own = labels[np.arange(T) % len(labels)]
        is_aligned = outer.target == like.target and np.all(
            outer.forward(labels) == like.spread(own)
        )
        return (like.with_rows(np.ones((n, 1))), P[own]) if is_aligned else None
    if not isinstance(outer, Design) or (outer.source[1], outer.target) != (T, like.target):
        return None
    is_used = np.diff(P.indptr).reshape(outer.source).any(axis=1)
    if not np.array_equal(outer.task, like.task) or is_used.sum() > _WIDEST:  # type: ignore[arg-type]
        return None
    X = outer.X if is_used.all() else outer.X[:, np.flatnonzero(is_used)]
    if sp.issparse(X) and n * X.shape[1] > 4 * X.nnz * (T if like.task is None else 1):
        return None
    design = outer if X is outer.X and not sp.issparse(X) else like.with_rows(_dense(X))
    return (design, P[np.repeat(is_used, T)]) if _has_true_lengths(design) else None


def _dense(X: Matrix) -> Array:
    return X.toarray() if sp.issparse(X) else X


def _has_true_lengths(design: Design) -> bool:
    """Whether each column's length within each task is moderate, or that of exact zeros."""
    is_extreme = ~((design.lengths > 1 / _RANGE) & (design.lengths < _RANGE))
    for j in np.flatnonzero(is_extreme.any(axis=1)):
        rows = np.flatnonzero(design.X[:, j])
        if is_extreme[j, 0 * rows if design.task is None else design.task[rows]].any():
            return False
    return True
