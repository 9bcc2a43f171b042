"""A machine's training examples, and the inner products between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.linalg.kernels import Kernel, Linear
from mtlopt.linalg.rounding import gamma
from mtlopt.linalg.tiles import (
    TILE_COLUMNS,
    TILE_ENTRIES,
    Panels,
    expansion,
    expansion_rounding,
    spans_by_task,
)
from mtlopt.threads import mapped, spans

#: The most additions that a term meets in NumPy's pairwise sum of any array that fits in memory.
PAIRWISE_DEPTH = 64
# About how often a solve asks for a product or a block of one size.
_PRODUCTS_IN_A_SOLVE = 32
_SMALL_TASK = 64


@dataclass(eq=False)
class Examples:
    """Pairs of a row and a task, with the inner products G_ij = M[t_i, t_j] (k_ij + constant).

    Attributes:
        constant: 1 where the bias is penalised like a weight, else 0.
        point: Each example's row of X.
        shared: Whether the tasks share their rows.
    """

    X: Matrix
    kernel: Kernel
    task_kernel: TaskKernel
    constant: float
    point: Array
    task: Array
    shared: bool = False
    threads: int = 1

    def __len__(self) -> int:
        return len(self.point)

    @property
    def n_tasks(self) -> int:
        return self.task_kernel.n_tasks

    @property
    def is_linear(self) -> bool:
        return isinstance(self.kernel, Linear)

    @cached_property
    def is_all_of_X(self) -> bool:
        """Whether the examples are the rows of X, in order."""
        return np.array_equal(self.point, np.arange(self.X.shape[0]))

    @cached_property
    def kernel_diagonal(self) -> Array:
        return self.kernel.diagonal(self.X)[self.point]

    @cached_property
    def diagonal(self) -> Array:
        """G_ii."""
        return self.task_kernel.diagonal[self.task] * (self.kernel_diagonal + self.constant)

    @cached_property
    def rough_diagonal(self) -> Array:
        """At most G_ii, and of its size: for choosing scales."""
        return self.task_kernel.rough_diagonal[self.task] * (self.kernel_diagonal + self.constant)

    def inputs(self, rows: Array) -> Matrix:
        points = self.point[rows]
        return self.X[points] if sp.issparse(self.X) else self.X.take(points, axis=0)

    def anchors(self, rows: Array) -> Matrix:
        return self.kernel.anchors(self.X, self.point[rows])

    def by_task(self) -> list[tuple[int, Array]]:
        """Each task that has examples, with them."""
        order, tasks, starts = self._runs
        groups = np.split(np.arange(len(self))[order], starts[1:])
        return list(zip(tasks.tolist(), groups, strict=True))

    def stacks(self, rows: Array, most: int) -> list[tuple[Array, Array]]:
        return stacks_of(self.task, rows, most)

    def task_sums(self, values: Array) -> Array:
        """Each is summed pairwise."""
        (order, tasks, starts), sums = self._runs, np.zeros(self.n_tasks)
        sums[tasks] = np.add.reduceat(values[order], starts)
        return sums

    def merged(self, coefficients: Array) -> tuple[Array, Matrix]:
        """The rows of X that have a coefficient, and those coefficients with a column a task."""
        used = np.flatnonzero(coefficients)
        points, index = np.unique(self.point[used], return_inverse=True)
        entries = coefficients[used], (index, self.task[used])
        return points, sp.csr_array(entries, shape=(len(points), self.n_tasks))

    def product(self, coefficients: Array, rows: Array | None = None, rough: bool = False) -> Array:
        """G[rows] @ coefficients, a tile at a time. If `rough`, the tiles may be float32."""
        points, merged = self.merged(coefficients)
        anchors, M = self.kernel.anchors(self.X, points), self.task_kernel
        terms = anchors, merged, M, self.threads, _PRODUCTS_IN_A_SOLVE, rough
        point, task = (
            (self.point, self.task) if rows is None else (self.point[rows], self.task[rows])
        )
        if self.shared:
            distinct, index = np.unique(point, return_inverse=True)
            inputs = self.X if len(distinct) == self.X.shape[0] else self.X[distinct]
            scores = expansion(self.kernel, inputs, None, *terms)[index, task]
        else:
            inputs = self.X if rows is None and self.is_all_of_X else self.X[point]
            scores = expansion(self.kernel, inputs, task, *terms)
        return scores + self.constant * (M @ self.task_sums(coefficients))[task]

    def product_rounding(self, coefficients: Array) -> float:
        """The most error in `product`, as a share of the same sum in sqrt(k_ii k_jj) and |M|."""
        anchors = self.kernel.anchors(self.X, np.unique(self.point[coefficients != 0]))
        sums = gamma((self.n_tasks if self.shared else 1) + min(len(self), PAIRWISE_DEPTH))
        return expansion_rounding(self.kernel, self.X, anchors) + self.task_kernel.rounding + sums

    def block(self, rows: Array, columns: Array, out: Array | None = None) -> Array:
        """G[rows, columns]. It is quickest with the rows in order of task."""
        result = np.empty((len(rows), len(columns))) if out is None else out
        width = max(min(len(columns), TILE_COLUMNS), TILE_ENTRIES // max(len(rows), 1))
        values, rough = _PRODUCTS_IN_A_SOLVE * result.size, result.dtype == np.float32
        panels = Panels(self.kernel, self.anchors(columns), width, values, rough)
        column_tasks = self.task[columns]

        def fill(span: slice) -> None:
            tasks, index = np.unique(self.task[rows[span]], return_inverse=True)
            coupling = self.task_kernel.columns(tasks).T.astype(result.dtype)[:, column_tasks]
            for part, tile in panels(self.inputs(rows[span])):
                if self.constant:
                    tile += self.constant
                factor = coupling[:, part] if len(tasks) == 1 else coupling[index, part]
                np.multiply(tile, factor, out=result[span, part])

        pieces = spans_by_task(self.task[rows], (2 if rough else 1) * TILE_ENTRIES // width)
        mapped(fill, pieces, self.threads, result.size)
        return result

    @cached_property
    def _runs(self) -> tuple[Array | slice, Array, Array]:
        """An order by task, the tasks that have examples, and where each begins in it."""
        is_sorted = bool((np.diff(self.task) >= 0).all())
        order = slice(None) if is_sorted else np.argsort(self.task, kind="stable")
        counts = np.bincount(self.task)
        return order, np.flatnonzero(counts), (np.cumsum(counts) - counts)[counts > 0]


def stacks_of(labels: Array, rows: Array, most: int) -> list[tuple[Array, Array]]:
    """Some examples in batches of at most `most`: distinct labels, and a row of examples each.

    Labels with equally few examples share a batch, so that no loop runs over them.
    """
    rows = rows[np.argsort(labels[rows], kind="stable")]
    counts = np.bincount(labels[rows])
    starts, is_small = np.cumsum(counts) - counts, counts <= min(_SMALL_TASK, most)
    stacks = [
        (np.array([label]), rows[None, starts[label] + span.start : starts[label] + span.stop])
        for label in np.flatnonzero(~is_small).tolist()
        for span in spans(int(counts[label]), most)
    ]
    for count in np.flatnonzero(np.bincount(counts[is_small])[1:]) + 1:
        alike = np.flatnonzero(counts == count)
        for span in spans(len(alike), most // int(count)):
            stacks.append((alike[span], rows[starts[alike[span], None] + np.arange(count)]))
    return stacks
