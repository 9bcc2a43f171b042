"""A Nystrom basis: the span of a few pivots in a kernel's space, as explicit features."""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.linalg.kernels import Linear
from mtlopt.linalg.rounding import gamma
from mtlopt.linalg.tiles import Panels
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.features import MOST_KEPT_BYTES, Features
from mtlopt.threads import spans

# About how often a solve reads the columns of a basis that is too large to store.
_PASSES = 12
_FACTORED_AT_ONCE = 500


class NystromBasis(Features):
    """The columns of L in K = L L' + R, with L = K[:, pivots] B' and inv(B'B) = K[pivots, pivots].

    The raw columns are K[:, pivots]. L and R guide the methods. The check reads only the kernel's
    own values, and takes from B no more than a suggestion.

    Attributes:
        pivots: Some of the examples.
        gram: Their kernel matrix, whose diagonal is `lengths` squared.
        rounding: About that of its factorisation, as a share of the diagonal.
        jitter: The share by which that diagonal is raised before it is factorised, so that pivots
            that are nearly dependent do not magnify its rounding.
        expected_values: About how many kernel values a solve in this basis will ask for.
    """

    def __init__(
        self, examples: Examples, pivots: Array, known: "NystromBasis | None" = None
    ) -> None:
        """The pivots of a basis that is `known` begin with these, or these begin with them."""
        rank = len(pivots)
        super().__init__(examples, rank, memory_limit=0)
        self.pivots, anchors = pivots, examples.anchors(pivots)
        entries = len(examples) * rank
        self.expected_values = entries * (1 if 8 * entries <= MOST_KEPT_BYTES else _PASSES)
        self._panels = self.panels(pivots)
        self.kernel_rounding = examples.kernel.rounding(examples.X, anchors)
        self.rounding = self.kernel_rounding + gamma(4 * math.sqrt(rank) + 4)
        # The check charges each group for its combination's rounding, so many need shorter ones.
        factor = min(max(math.sqrt(len(examples)) / 10, 1), 100)
        self.jitter = factor * (self.rounding + examples.task_kernel.rounding)
        self.lengths = np.sqrt(np.abs(examples.kernel_diagonal[pivots]))
        self.gram: Array = np.empty((rank, rank))
        self.inverse: Array = np.zeros((rank, rank))
        if old := 0 if known is None else min(len(known.pivots), rank):
            assert known is not None
            self.gram[:old, :old] = known.gram[:old, :old]
            self.inverse[:old, :old] = known.inverse[:old, :old]
        for span in spans(rank - old, _FACTORED_AT_ONCE):
            self._factorise(old + span.start, old + span.stop)

    def _factorise(self, old: int, end: int) -> None:
        """Add the pivots from `old` to `end` to `gram` and to B, by their Schur complement."""
        check_time()
        self.gram[old:end] = values = self.raw_columns(self.pivots[old:end])
        self.gram[:old, old:end] = values[:, :old].T
        columns, raised = _times_triangle(values[:, :old], self.inverse), values[:, old:end]
        raised = raised + np.diag(self.jitter * raised.diagonal()) - columns @ columns.T
        # From the first pivot that fails, if any does, the columns are zero.
        while len(raised) and (failed := (cholesky := la.lapack.dpotrf(raised, lower=True))[1]):
            raised = raised[: failed - 1, : failed - 1]
        if len(raised):
            new, corner = (
                slice(old, old + len(raised)),
                la.lapack.dtrtri(cholesky[0], lower=True)[0],
            )
            self.inverse[new, new] = corner
            self.inverse[new, :old] = -corner @ (columns[: len(raised)] @ self.inverse[:old, :old])

    def leading(self, count: int) -> "NystromBasis":
        """The basis of the first so many pivots."""
        if count == len(self.pivots):
            return self
        return NystromBasis(self.examples, self.pivots[:count], self)

    def panels(self, rows: Array) -> Panels:
        """The kernel against some examples, in one panel."""
        e = self.examples
        return Panels(e.kernel, e.anchors(rows), len(rows), self.expected_values)

    def residual(self) -> Array:
        """The diagonal of R, which costs N r^2."""
        residual = self.examples.kernel_diagonal.copy()

        def subtract(rows: Array, block: Array) -> Array:
            columns = self._from_raw(block)
            residual[rows] -= np.einsum("ij,ij->i", columns, columns)
            return block

        self.products(None, None, subtract)
        # A negative entry can only be rounding, and shows its size.
        return np.abs(residual)

    def scores(self, weights: Array) -> Array:
        used = np.flatnonzero(weights[:, :-1].any(axis=0))
        if len(used) and (count := int(used[-1]) + 1) < len(self.pivots) / 2:  # a warm start
            return self.leading(count).scores(weights[:, [*range(count), -1]])
        return super().scores(weights)

    def raw_weights(self, weights: Array) -> Array:
        return np.column_stack([weights[:, :-1] @ self.inverse, weights[:, -1]])

    def from_raw_sums(self, sums: Array) -> Array:
        return np.column_stack([self._from_raw(sums[:, :-1]), sums[:, -1]])

    def widened(self, weights: Array) -> Array:
        """The same functions, from their weights in a basis of this one's leading pivots."""
        wide = np.zeros((len(weights), self.size))
        wide[:, : weights.shape[1] - 1], wide[:, -1] = weights[:, :-1], weights[:, -1]
        return wide

    def raw_columns(self, rows: Array) -> Matrix:
        tiles = [tile for _, tile in self._panels(self.examples.inputs(rows))]
        return tiles[0] if tiles else np.zeros((len(rows), 0))

    def _from_raw(self, block: Array) -> Array:
        return _times_triangle(block, self.inverse)


def _times_triangle(block: Array, lower: Array) -> Array:
    """block @ lower.T, for as much of that triangle as the block is wide."""
    columns, rank = np.empty(block.shape), block.shape[1]
    # Four panels skip most zeros of the triangle, and unlike SciPy's trmm release the GIL.
    for part in spans(rank, max(48, -(-rank // 4))):
        np.matmul(block[:, : part.stop], lower[part, : part.stop].T, columns[:, part])
    return columns


class StoredBasis(NystromBasis):
    """A basis that computes L once, and keeps it."""

    def __init__(self, basis: NystromBasis) -> None:
        super().__init__(examples := basis.examples, pivots := basis.pivots, basis)
        self._L = np.empty((len(examples), len(pivots)))

        def store(_: Array, stack: Array, block: Array) -> None:
            self._L[stack.ravel()] = self._from_raw(block)

        self._each_batch(store)
        self._explicit = Features(
            replace(
                examples, X=self._L, kernel=Linear(), point=np.arange(len(examples)), shared=False
            ),
            len(pivots),
        )

    def residual(self) -> Array:
        return np.abs(self.examples.kernel_diagonal - np.einsum("ij,ij->i", self._L, self._L))

    def scores(self, weights: Array) -> Array:
        return self._explicit.scores(weights)

    def adjoint(self, coefficients: Array) -> Array:
        e = self.examples
        if e.n_tasks * len(rows := np.flatnonzero(coefficients != 0)) > len(e):
            return self._explicit.adjoint(coefficients)
        spread = (e.task[rows] == np.arange(e.n_tasks)[:, None]) * coefficients[rows]
        return np.column_stack([spread @ self._L[rows], e.constant * spread.sum(axis=1)])

    def columns(self, rows: Array) -> Array:
        return self._L[rows]
