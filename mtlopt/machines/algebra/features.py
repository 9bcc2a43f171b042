"""Explicit features of the examples: their own columns, or a `NystromBasis`.

Weights have a row for each task and a column for each feature. The last feature is the
examples' `constant`, so the last weight is the penalised bias.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.clock import check_time
from mtlopt.data.moments import column_ranges
from mtlopt.linalg.kernels import row_length
from mtlopt.linalg.rounding import gamma
from mtlopt.linalg.tiles import TILE_ENTRIES
from mtlopt.machines.algebra.examples import PAIRWISE_DEPTH, Examples
from mtlopt.threads import mapped, spans

#: Fresh memory costs about as much as computing its contents again, so only little is kept.
MOST_KEPT_BYTES = 64 << 20
# Up to this share of the examples, it pays to pick out those that have a coefficient.
_FEW_SHARE = 1 / 8

#: Sees each batch's examples and raw columns, and returns the columns to use.
Visit = Callable[[Array, Array], Array]


class Features:
    """The columns of X, read in batches: of one task, or a stack of small ones.

    Attributes:
        score_rounding: The most error in a score, as a share of its terms' sizes.
    """

    def __init__(self, examples: Examples, width: int, memory_limit: float = math.inf) -> None:
        self.examples = examples
        self.size = width + 1
        self.score_rounding = gamma(self.size)
        self._batch_rows = max(2 * TILE_ENTRIES // self.size, 256)
        self._keeps = 8 * len(examples) * width <= min(memory_limit, MOST_KEPT_BYTES)
        self._kept: dict[int, Array] = {}

    @cached_property
    def sum_rounding(self) -> float:
        """The same for a sum over a task's examples, which adds up its batches' own sums."""
        longest = int(np.bincount(self.examples.task).max())
        return gamma(min(longest, self._batch_rows + longest // self._batch_rows + PAIRWISE_DEPTH))

    @cached_property
    def extents(self) -> Array:
        """The largest entry, in size, of each column of X and of the constant."""
        low, high = column_ranges(self.examples.X)
        return np.append(np.maximum(-low, high), self.examples.constant)

    def scores(self, weights: Array) -> Array:
        """Each example's score under its task's weights."""
        return self.products(self.raw_weights(weights), None)[0]

    def adjoint(self, coefficients: Array) -> Array:
        """The adjoint of `scores`: each task's sum of its features times their coefficients."""
        rows = np.flatnonzero(coefficients)
        if len(rows) > _FEW_SHARE * len(coefficients) or sp.issparse(self.examples.X):
            return self.from_raw_sums(self.products(None, coefficients)[1])
        e, sums = self.examples, np.zeros((self.examples.n_tasks, self.size))
        for tasks, stack in e.stacks(rows, self._batch_rows):
            sums[tasks, :-1] += _weighted_sums(coefficients[stack], self.raw_columns(stack.ravel()))
        sums[:, -1] = e.constant * e.task_sums(coefficients)
        return self.from_raw_sums(sums)

    def products(
        self, weights: Array | None, coefficients: Array | None, visit: Visit | None = None
    ) -> tuple[Array, Array]:
        """`scores` and `adjoint` on the raw columns, in one pass."""
        e = self.examples
        scores, sums = self._column_products(weights, coefficients, visit)
        if weights is not None and e.constant:
            scores += weights[:, -1][e.task]
        if coefficients is not None and e.constant:
            sums[:, -1] = e.task_sums(coefficients)
        return scores, sums

    def sizes(self, weights: Array, coefficients: Array) -> tuple[Array, Array]:
        """`products`, with every term in absolute value."""
        return self.products(np.abs(weights), np.abs(coefficients), lambda _, block: abs(block))

    def add_grams(self, grams: Array, rows: Array, weight: Array, sign: int = 1) -> None:
        """Add to each task's matrix the outer products of some examples, times sign and weight."""

        def gram(batch: tuple[Array, Array]) -> Array:
            check_time()
            block = self.weighted_stack(batch[1], weight)
            return block.swapaxes(1, 2) @ block

        most = max(8, MOST_KEPT_BYTES // (32 * self.size**2))
        batches = [
            (tasks[span], stack[span])
            for tasks, stack in self.examples.stacks(rows, self._batch_rows)
            for span in spans(len(tasks), math.isqrt(most))
        ]
        for span in spans(len(batches), max(8, math.isqrt(most))):
            parts = mapped(gram, batches[span], self.examples.threads, 8 * len(rows) * self.size)
            for (tasks, _), part in zip(batches[span], parts, strict=True):
                grams[tasks] += part if sign > 0 else -part

    def weighted_stack(self, stack: Array, weight: Array) -> Array:
        """The features of a table of examples, each times the root of its weight."""
        block = np.empty((stack.size, self.size))
        block[:, :-1], block[:, -1] = self.columns(stack.ravel()), self.examples.constant
        block *= np.sqrt(weight[stack.ravel(), None])
        return block.reshape(*stack.shape, self.size)

    def columns(self, rows: Array) -> Array:
        """Some examples' features, but for the constant."""
        return self._from_raw(self.raw_columns(rows))

    def raw_weights(self, weights: Array) -> Array:
        """The same functions, as weights on the raw columns."""
        return weights

    def from_raw_sums(self, sums: Array) -> Array:
        return sums

    def _column_products(
        self, weights: Array | None, coefficients: Array | None, visit: Visit | None
    ) -> tuple[Array, Array]:
        scores = np.empty(0 if weights is None else len(self.examples))
        sums = np.zeros((self.examples.n_tasks, self.size))

        def multiply(tasks: Array, stack: Array, block: Array) -> Any:
            block = block if visit is None else visit(stack.ravel(), block)
            if weights is not None:
                stacked = block.reshape(*stack.shape, self.size - 1)
                scores[stack] = (stacked @ weights[tasks, :-1, None])[:, :, 0]
            return None if coefficients is None else _weighted_sums(coefficients[stack], block)

        for (tasks, _), part in zip(self._batches, self._each_batch(multiply), strict=True):
            if part is not None:
                sums[tasks, :-1] += part
        return scores, sums

    def raw_columns(self, rows: Array) -> Array:
        e = self.examples
        if e.is_all_of_X and len(rows) and (np.diff(rows) == 1).all():
            return dense(e.X[rows[0] : rows[-1] + 1])  # a view
        return dense(e.inputs(rows))

    def _from_raw(self, block: Array) -> Array:
        return block

    @cached_property
    def _batches(self) -> list[tuple[Array, Array]]:
        return self.examples.stacks(np.arange(len(self.examples)), self._batch_rows)

    def _each_batch(self, work: Callable[[Array, Array, Array], Any]) -> list[Any]:
        def visit(number: int) -> Any:
            check_time()
            tasks, stack = self._batches[number]
            block = self._kept[number] if number in self._kept else self.raw_columns(stack.ravel())
            if self._keeps:
                self._kept[number] = block
            return work(tasks, stack, block)

        entries = len(self.examples) * self.size // (4 if self._kept else 1)
        return mapped(visit, range(len(self._batches)), self.examples.threads, entries)


class SparseFeatures(Features):
    """The columns of a sparse X, with a copy of them for each task."""

    def __init__(self, examples: Examples) -> None:
        super().__init__(examples, examples.X.shape[1])
        X = examples.X if examples.is_all_of_X else examples.X[examples.point]
        n_columns = examples.n_tasks * self.size
        index_type = sp.get_index_dtype((X.indptr,), maxval=n_columns)
        columns = np.repeat((examples.task * self.size).astype(index_type), np.diff(X.indptr))
        columns += X.indices
        self._matrix = sp.csr_array((X.data, columns, X.indptr), shape=(len(examples), n_columns))
        self.score_rounding = gamma(row_length(X) + 1)

    @cached_property
    def sum_rounding(self) -> float:
        return gamma(int(np.bincount(self.examples.task).max()))

    def _column_products(
        self, weights: Array | None, coefficients: Array | None, visit: Visit | None
    ) -> tuple[Array, Array]:
        A = self._matrix
        if visit is not None and A.data.min(initial=0) < 0:  # only `sizes` visits
            A = sp.csr_array((np.abs(A.data), A.indices, A.indptr), shape=A.shape)
        scores = np.empty(0) if weights is None else A @ weights.ravel()
        sums = np.empty(0) if coefficients is None else coefficients @ A
        return scores, sums.reshape(-1, self.size)


def _weighted_sums(coefficients: Array, block: Array) -> Array:
    """For each row of `coefficients`, its own run of the block's rows, combined by it."""
    return (coefficients[:, None] @ block.reshape(*coefficients.shape, block.shape[1]))[:, 0]


def linear_features(examples: Examples) -> Features:
    if sp.issparse(examples.X):
        return SparseFeatures(examples)
    return Features(examples, examples.X.shape[1])
