"""A Nystrom basis: the span of a few pivots in a kernel's space, as explicit features."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.kernels import Linear
from mtlopt.linalg.rounding import gamma
from mtlopt.linalg.tiles import Panels
from mtlopt.machines.algebra.examples import PAIRWISE_DEPTH, Examples
from mtlopt.machines.algebra.features import MOST_KEPT_BYTES, Features
from mtlopt.threads import Result, mapped, spans

# About how often a solve reads the columns of a basis that is too large to store.
_PASSES = 12
_LEAST_GROUP, _MOST_GROUP = 128, 512


class NystromBasis(Features):
    """The columns of L in K = L L' + R, with L = K[:, pivots] B' and inv(B'B) = K[pivots, pivots].

    The raw columns are K[:, pivots]. L and R guide the methods. The check reads only the kernel's
    own values, and takes from B no more than a suggestion.

    Attributes:
        pivots: Some of the examples.
        gram: Their kernel matrix, whose diagonal is `lengths` squared.
        jitter: The share by which that diagonal is raised before it is factorised, so that pivots
            that are nearly dependent do not magnify its rounding.
        group_size: The most examples in one of the `groups`.
    """

    def __init__(self, examples: Examples, pivots: Array) -> None:
        rank = len(pivots)
        super().__init__(examples, rank, memory_limit=0)
        self.pivots, anchors = pivots, examples.anchors(pivots)
        entries = len(examples) * rank
        self._values = entries * (1 if 8 * entries <= MOST_KEPT_BYTES else _PASSES)
        self._panels = Panels(examples.kernel, anchors, rank, self._values)
        self.kernel_rounding = examples.kernel.rounding(examples.X, anchors)
        self.jitter = self.kernel_rounding + gamma(4 * math.sqrt(rank) + 4)
        self.gram = self.raw_columns(pivots)
        self.lengths = np.sqrt(np.abs(examples.kernel_diagonal[pivots]))
        self.group_size = min(max(rank, _LEAST_GROUP), _MOST_GROUP)
        raised = self.gram + np.diag(self.jitter * self.gram.diagonal())
        # From the first pivot that fails, if any does, the columns are zero.
        while len(raised) and (failed := (cholesky := la.lapack.dpotrf(raised, lower=True))[1]):
            raised = raised[: failed - 1, : failed - 1]
        self.inverse, sound = np.zeros((rank, rank)), slice(len(raised))
        if len(raised):
            self.inverse[sound, sound] = la.lapack.dtrtri(cholesky[0], lower=True)[0]
        #: The diagonal of R, once it is measured.
        self.residual: Array | None = None
        #: What stands for the roots of that diagonal until then, if anything does.
        self.forecast: Array | None = None

    @cached_property
    def groups(self) -> list[tuple[Array, Array]]:
        """Every example once, as `Examples.stacks` gives them: a row of a stack is a group.

        Signs cancel within a group, so the examples are shuffled in case they came by class.
        """
        e = self.examples
        return e.stacks(np.random.default_rng(0).permutation(len(e)), self.group_size)

    def each_stack(self, visit: Callable[[tuple[Array, Array]], Result]) -> list[Result]:
        """The results of a visit to each stack of `groups`."""
        e = self.examples
        return mapped(visit, self.groups, e.threads, len(e) * len(self.pivots))

    def squared_lengths(self, stack: Array, x: Array) -> tuple[Array, float]:
        """x'K x for each group, and its error as a share of (sum_i |x_i| sqrt(K_ii))^2."""
        e, (group, place) = self.examples, np.nonzero(x)
        if not len(rows := stack[group, place]):
            return np.zeros(len(stack)), 0.0
        inputs, anchors = e.inputs(rows), e.anchors(rows)
        ((_, block),) = Panels(e.kernel, anchors, len(rows), self._values)(inputs)
        spread = np.zeros((len(stack), len(rows)))
        spread[group, np.arange(len(rows))] = x[group, place]
        share = e.kernel.rounding(inputs, anchors) + gamma(len(rows) + PAIRWISE_DEPTH)
        return np.sum((spread @ block) * spread, axis=1), share

    def measure(self) -> Array:
        """`residual`, which costs N r^2 the first time."""
        if self.residual is None:
            residual = self.examples.kernel_diagonal.copy()

            def subtract(rows: Array, block: Array) -> Array:
                columns = self._from_raw(block)
                residual[rows] -= np.einsum("ij,ij->i", columns, columns)
                return block

            self.products(None, None, subtract)
            # A negative entry can only be rounding, and shows its size.
            self.residual = np.abs(residual)
        return self.residual

    def remainder(self, dual: Array) -> float:
        """About the most of dual' G dual that L does not see: |R_ij| <= sqrt(R_ii R_jj)."""
        e = self.examples
        distances = self.forecast
        if distances is None or self.residual is not None:
            distances = np.sqrt(self.measure() + self.jitter * np.abs(e.kernel_diagonal))
        return e.task_kernel.absolute_form(e.task_sums(np.abs(dual) * distances))

    def raw_weights(self, weights: Array) -> Array:
        return np.column_stack([weights[:, :-1] @ self.inverse, weights[:, -1]])

    def from_raw_sums(self, sums: Array) -> Array:
        return np.column_stack([self._from_raw(sums[:, :-1]), sums[:, -1]])

    def projected(self, other: "NystromBasis", weights: Array) -> Array:
        """The nearest functions in this span to those that `weights` give in another."""
        values = other.raw_weights(weights)[:, :-1] @ other.raw_columns(self.pivots).T
        return np.column_stack([self._from_raw(values), weights[:, -1]])

    def raw_columns(self, rows: Array) -> Matrix:
        tiles = [tile for _, tile in self._panels(self.examples.inputs(rows))]
        return tiles[0] if tiles else np.zeros((len(rows), 0))

    def _from_raw(self, block: Array) -> Array:
        columns, rank = np.empty(block.shape), len(self.pivots)
        # Four panels skip most zeros of the triangle, and unlike SciPy's trmm release the GIL.
        for part in spans(rank, max(48, -(-rank // 4))):
            np.matmul(block[:, : part.stop], self.inverse[part, : part.stop].T, columns[:, part])
        return columns


class StoredBasis(NystromBasis):
    """A basis that computes L once, and keeps it."""

    def __init__(self, examples: Examples, pivots: Array) -> None:
        super().__init__(examples, pivots)
        self._L = np.empty((len(examples), len(pivots)))

        def store(_: Array, stack: Array, block: Array) -> None:
            self._L[stack.ravel()] = self._from_raw(block)

        self._each_batch(store)
        self.residual = np.abs(examples.kernel_diagonal - np.einsum("ij,ij->i", self._L, self._L))
        self._explicit = Features(
            replace(
                examples, X=self._L, kernel=Linear(), point=np.arange(len(examples)), shared=False
            ),
            len(pivots),
        )

    def scores(self, weights: Array) -> Array:
        return self._explicit.scores(weights)

    def adjoint(self, coefficients: Array) -> Array:
        return self._explicit.adjoint(coefficients)

    def columns(self, rows: Array) -> Array:
        return self._L[rows]


def nystrom_basis(examples: Examples, pivots: Array, memory_limit: float) -> NystromBasis:
    """It is stored if it is small, or if its tasks are: then every Newton step reads it often."""
    n, rank = len(examples), len(pivots)
    most = memory_limit if examples.n_tasks * rank > n else min(memory_limit, MOST_KEPT_BYTES)
    fits = 8 * n * rank <= most
    return (StoredBasis if fits else NystromBasis)(examples, pivots)
