"""Products with a kernel matrix, a tile at a time, on as many threads as BLAS may use."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.linalg.kernels import RBF, Custom, Kernel
from mtlopt.linalg.rounding import gamma
from mtlopt.threads import blas_threads, mapped, spans

#: A tile of this many entries stays in a core's cache.
TILE_ENTRIES = 1 << 17
#: Not 512: rows that lie 4,096 bytes apart evict each other from the cache.
TILE_COLUMNS = 496
# So many values repay the loading of Numba, whose exponential is five times as fast as NumPy's.
_COMPILED_VALUES = 1 << 27
# With exponents whose terms are under this, float32 keeps about five digits of a value.
_SINGLE_SPREAD = 30.0
_SINGLE_RANGE = 1e30
# A task with this many rows gets tiles of its own, which then meet one column of weights.
_ROWS_OF_OWN_TILE = 48
_MOST_TASKS_BY_PRODUCT = 8
_MOST_TABLE_ENTRIES = 1 << 22


class Panels:
    """k(X, anchors) for any X, with what concerns the anchors alone done once.

    Args:
        width: The most anchors in a panel.
        values: About how many values the whole job will ask for.
        rough: Whether tiles may be float32. No proof may read those. It loads Numba.
    """

    def __init__(
        self, kernel: Kernel, anchors: Matrix, width: int, values: float, rough: bool = False
    ) -> None:
        self._kernel, self.parts = kernel, spans(anchors.shape[0], width)
        self._exponents = kernel.exponents(anchors) if isinstance(kernel, RBF) else None
        self._exp: Callable[[Array], Array] = lambda tile: np.exp(tile, out=tile)
        self._singles: list[Array] = []
        if self._exponents is None:
            self._panels = [anchors[part] for part in self.parts]
            return
        self._panels = [np.ascontiguousarray(self._exponents.right[:, part]) for part in self.parts]
        if rough and self._exponents.usual_spread <= _SINGLE_SPREAD:
            self._singles = [panel.astype(np.float32) for panel in self._panels]
        if rough or values >= _COMPILED_VALUES:
            from mtlopt.linalg.exponential import exponentiate

            self._exp = exponentiate

    def __call__(self, X: Matrix) -> Iterator[tuple[slice, Array]]:
        """Each panel's place among the anchors, and a new tile."""
        if self._exponents is None:
            tiles = (self._kernel(X, panel) for panel in self._panels)
        else:
            left, panels = self._exponents.left(dense(X)), self._panels
            if self._singles and -left[:, 0].min(initial=0) < _SINGLE_RANGE:
                left, panels = left.astype(np.float32), self._singles
            tiles = (self._exp(left @ panel) for panel in panels)
        return zip(self.parts, tiles, strict=True)


def threads_for(kernel: Kernel) -> int:
    """The user's limit on BLAS threads, or 1 for a function that may not be thread-safe."""
    return 1 if isinstance(kernel, Custom) else blas_threads()


def expansion_rounding(kernel: Kernel, X: Matrix, anchors: Matrix) -> float:
    """The relative error of `expansion`'s kernel values, and of its sums over the anchors."""
    # The values come from all the anchors at once or, where those lie far apart, from each panel.
    panels = spans(anchors.shape[0], TILE_COLUMNS)
    parts = [*panels, slice(None)] if len(panels) > 1 else panels
    values = max((kernel.rounding(X, anchors[part]) for part in parts), default=0.0)
    return values + gamma(min(anchors.shape[0], TILE_COLUMNS) + len(panels))


def expansion(
    kernel: Kernel,
    X: Matrix,
    task: Array | None,
    anchors: Matrix,
    coefficients: Matrix,
    task_kernel: TaskKernel,
    threads: int,
    repeats: float = 1,
    rough: bool = False,
) -> Array:
    """The entry (i, task[i]) of k(X, anchors) @ coefficients @ M; all of it if `task` is None.

    `repeats` is how many such products the caller expects to need, and `rough` is as in `Panels`.
    """
    n_rows, (n_anchors, n_tasks) = X.shape[0], coefficients.shape
    # What a piece does before its tiles holds the GIL, so few tasks' weights are all made now.
    table = None
    if max(n_anchors, n_tasks) * n_tasks <= 2 * TILE_ENTRIES:
        table = np.asfortranarray(coefficients @ task_kernel.columns(np.arange(n_tasks)))
    elif n_anchors < min(n_rows, n_tasks) and (
        not sp.issparse(coefficients) or n_anchors * n_tasks <= _MOST_TABLE_ENTRIES
    ):  # M meets a column for each anchor, and not one for each task
        table = (task_kernel @ dense(coefficients).T).T
    panels = Panels(kernel, anchors, TILE_COLUMNS, repeats * n_rows * n_anchors, rough)
    order = np.arange(n_rows) if task is None else np.argsort(task, kind="stable")
    scores = np.zeros((n_rows, n_tasks) if task is None else n_rows)

    def fill(span: slice) -> None:
        rows = order[span]
        if task is None:
            tasks = np.arange(n_tasks)
        else:
            tasks = task[rows[:1]] if task[rows[0]] == task[rows[-1]] else np.unique(task[rows])
        weights = coefficients @ task_kernel.columns(tasks) if table is None else table[:, tasks]
        unit = (np.abs(weights).max(initial=0) or 1.0) if rough else 1.0
        weights = weights / unit if rough else weights
        own = None if task is None else np.searchsorted(tasks, task[rows])
        total = np.zeros((len(rows), n_tasks) if own is None else len(rows))
        for part, tile in panels(X[rows]):
            factor = weights[part].astype(tile.dtype) if rough else weights[part]
            if own is None:
                total += tile @ factor
            elif len(tasks) == 1:
                total += tile @ factor[:, 0]
            elif len(tasks) <= _MOST_TASKS_BY_PRODUCT:
                total += (tile @ factor)[np.arange(len(rows)), own]
            else:
                total += np.einsum("ij,ij->i", tile, factor.T[own])
        scores[rows] = unit * total

    width = max(min(max(n_anchors, n_tasks), TILE_COLUMNS), 1)
    height = (2 if rough else 1) * TILE_ENTRIES // width
    pieces = spans(n_rows, height) if task is None else spans_by_task(task[order], height)
    mapped(fill, pieces, threads, n_rows * n_anchors)
    return scores


def sparse_expansion(
    kernel: Kernel, X: Matrix, task: Array | None, anchors: Matrix, coefficients: Matrix
) -> Array:
    """The same with no M, where each task has coefficients on a few anchors: only those are met."""
    (n_rows, n_tasks), columns = (X.shape[0], coefficients.shape[1]), sp.csc_array(coefficients)
    counts, threads = np.diff(columns.indptr), threads_for(kernel)
    scores = np.zeros((n_rows, n_tasks) if task is None else n_rows)
    values = n_rows * (anchors.shape[0] if task is None else TILE_COLUMNS)

    def add(piece: tuple[Array, Array]) -> None:
        rows, tasks = piece
        weights = columns[:, tasks]
        used, place = np.unique(weights.indices, return_inverse=True)
        weights = sp.csr_array((weights.data, place, weights.indptr), (len(tasks), len(used)))
        for _, tile in Panels(kernel, anchors[used], len(used), values)(X[rows]):
            products = (weights @ tile.T).T
            if task is None:
                scores[np.ix_(rows, tasks)] = products
            else:
                scores[rows] = products[np.arange(len(rows)), np.searchsorted(tasks, task[rows])]

    # A piece is some tasks that have about a tile's width of coefficients, and some of their rows.
    order = np.arange(n_rows) if task is None else np.argsort(task, kind="stable")
    wanted, ends = np.arange(n_tasks), order
    if task is not None:
        wanted, lengths = np.unique(task, return_counts=True)
        ends = np.append(0, np.cumsum(lengths))
    cuts = np.flatnonzero(np.diff(np.cumsum(counts[wanted]) // TILE_COLUMNS, prepend=-1, append=-1))
    pieces = []
    for first, last in pairwise(cuts):
        rows = order if task is None else order[ends[first] : ends[last]]
        pieces += [(rows[span], wanted[first:last]) for span in spans(len(rows), TILE_COLUMNS)]
    mapped(add, pieces, threads, values)
    return scores


def spans_by_task(task: Array, most: int) -> list[slice]:
    """Like `spans`, but cut at both ends of every long run of one task."""
    ends = np.concatenate([[0], np.flatnonzero(np.diff(task)) + 1, [len(task)]])
    long = np.flatnonzero(np.diff(ends) >= _ROWS_OF_OWN_TILE)
    cuts = np.unique(np.concatenate([ends[[0, -1]], ends[long], ends[long + 1]])).tolist()
    return [
        slice(begin + span.start, begin + span.stop)
        for begin, end in pairwise(cuts)
        for span in spans(end - begin, most)
    ]
