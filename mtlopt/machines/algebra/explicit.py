"""Explicit features whose products cancel, held dense and multiplied in twice the precision."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from mtlopt.arrays import Array, dense
from mtlopt.linalg.kernels import Polynomial
from mtlopt.linalg.rounding import UNIT, accurate_matmul, gamma
from mtlopt.machines.algebra.compensated import PRODUCT_ROUNDING, Pair, dot
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.monomials import count_monomials, monomial_pairs, monomials_of
from mtlopt.threads import spans

#: The most numbers that are held, and the most operations in orthogonalising them.
MOST_ENTRIES, MOST_WORK = 1 << 24, 2e10
_BLOCK_ENTRIES = 1 << 15


@dataclass(frozen=True, eq=False)
class Explicit:
    """Some columns of X, or a polynomial kernel's monomials; the last is the examples' constant.

    A feature is a column of `values` times its `scale`. A *weight* multiplies a feature, and a
    *coefficient* a column of `values`. Both have a row for each task.

    Attributes:
        values: A row for each example, within the share `rounding` of the exact ones.
        positions: The places of these features among all `size` of them.
        exponents: Those of the monomials; None for a linear kernel.
        is_plain: Whether it multiplies in float64 after all, which is quicker and errs more.
    """

    examples: Examples
    values: Pair
    scale: Array
    positions: Array
    size: int
    rounding: float = 0.0
    exponents: Array | None = None
    is_plain: bool = False

    @classmethod
    def of_columns(cls, examples: Examples, columns: Array) -> Self:
        d = examples.X.shape[1]
        values = _with_column(dense(examples.X[:, columns])[examples.point], examples.constant)
        return cls(examples, Pair(values), np.ones(len(columns) + 1), np.append(columns, d), d + 1)

    @classmethod
    def of_monomials(cls, examples: Examples) -> Self | None:
        """None unless the kernel is a polynomial of few terms, all within float64's range."""
        if not count_explicit_monomials(examples):
            return None
        kernel, used = examples.kernel, _used_columns(examples)
        assert isinstance(kernel, Polynomial)
        powers, scale = monomials_of(kernel, len(used))
        with np.errstate(all="ignore"):
            high, low = monomial_pairs(dense(examples.X[:, used])[examples.point], powers)
        sizes = np.abs(high).max(axis=0)
        if not (
            np.isfinite(scale).all() and np.all((sizes == 0) | (sizes > 1e-125) & (sizes < 1e125))
        ):
            return None
        exponents = np.zeros((len(powers), examples.X.shape[1]), dtype=powers.dtype)
        exponents[:, used] = powers
        values, size = (
            Pair(_with_column(high, examples.constant), _with_column(low, 0)),
            len(scale) + 1,
        )
        rounding = kernel.degree * PRODUCT_ROUNDING
        return cls(
            examples, values, np.append(scale, 1), np.arange(size), size, rounding, exponents
        )

    @property
    def is_complete(self) -> bool:
        return len(self.positions) == self.size

    @cached_property
    def plain(self) -> Self:
        high = Pair(self.values.high)
        return replace(self, values=high, rounding=self.rounding + 2 * UNIT, is_plain=True)

    @cached_property
    def stacks(self) -> list[tuple[Array, Array]]:
        """Whole tasks, in batches of equally many examples."""
        return self.examples.stacks(np.arange(len(self.examples)), len(self.examples))

    def scores(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """Each example's score, the most by which it errs, and the sum of its terms' sizes."""
        scores, errors, sizes = np.empty((3, len(self.examples)))
        for rows in spans(len(scores), max(_BLOCK_ENTRIES // len(self.scale), 1)):
            own, block = coefficients[self.examples.task[rows]], self._block(rows)
            scores[rows], errors[rows], sizes[rows] = self._dot(block, Pair(own))
        return scores, errors + UNIT * np.abs(scores) + self.rounding * sizes, sizes

    def sums(self, x: Pair) -> tuple[Array, Array, Array]:
        """For each task, x times its features; their errors; and the sums of their terms' sizes."""
        sums, errors, sizes = np.zeros((3, self.examples.n_tasks, len(self.scale)))
        for tasks, stack in self.stacks:
            own = Pair(x.high[stack], x.low[stack])
            for part in spans(len(self.scale), max(_BLOCK_ENTRIES // stack.size, 1)):
                block = self._block((stack, part))
                block = Pair(*(np.moveaxis(a, 2, 0) if np.ndim(a) else a for a in block))
                for table, values in zip((sums, errors, sizes), self._dot(block, own), strict=True):
                    table[tasks, part] = values.T
        # The pair is rounded to one float, and so is its product with a rounded scale.
        errors += 5 * UNIT * np.abs(sums) + self.rounding * sizes
        return self.scale * sums, self.scale * errors, self.scale * sizes

    def orthogonalized(self, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Orthonormal weights Q that span some examples' features F, and F Q.

        The columns of F Q are nearly orthogonal, however dependent those of F are (Stewart's QLP
        factorisation, 1999). A rotation leaves the penalty as it was. No proof reads these.
        """
        high, low = self._block(rows)
        R, pivots = la.qr(high * self.scale, mode="r", pivoting=True, check_finite=False)
        R = R[: min(R.shape)]
        order = np.argsort(-np.abs(R).max(axis=0), kind="stable")  # so that short ones keep digits
        Q = np.empty(R.T.shape)
        Q[pivots[order]] = np.linalg.qr(R.T[order])[0]
        basis = self.scale[:, None] * Q
        return Q, accurate_matmul(high, basis)[0] + (low @ basis if np.ndim(low) else 0)

    def coefficients(self, Q: Array, rotated: Array) -> Array:
        """Those that give the scores (F Q) @ rotated, rounded only once."""
        return accurate_matmul(self.scale[:, None] * Q, rotated)[0]

    def _dot(self, a: Pair, b: Pair) -> tuple[Array, Array, Array]:
        """Sums along the last axis; their errors before a last rounding; and their terms' sizes."""
        terms = a.high * b.high
        sizes = np.abs(terms).sum(axis=-1)
        if self.is_plain:
            return terms.sum(axis=-1), gamma(2 * terms.shape[-1] + 4) * sizes, sizes
        (sums, _), errors = dot(a, b)
        return sums, errors, sizes

    def _block(self, index: Any) -> Pair:
        return Pair(*(part[index] if np.ndim(part) else part for part in self.values))


def count_explicit_monomials(examples: Examples) -> int:
    """How many a polynomial kernel has on these examples; 0 if too many, or for another kernel."""
    if not isinstance(examples.kernel, Polynomial):
        return 0
    n, d = len(examples), examples.X.shape[1]
    p = count_monomials(examples.kernel, len(_used_columns(examples)))
    is_small = max(n, d, examples.n_tasks) * p <= MOST_ENTRIES and n * p * min(n, p) <= MOST_WORK
    return p if is_small and p * examples.kernel.degree <= MOST_ENTRIES // 16 else 0


def _used_columns(examples: Examples) -> Array:
    """A column of zeros is in no monomial that matters. One column is always kept."""
    X = examples.X
    used = np.unique(X.indices) if sp.issparse(X) else np.flatnonzero(X.any(axis=0))
    return used if len(used) else np.arange(1)


def _with_column(block: Array, value: float) -> Array:
    return np.column_stack([block, np.full(len(block), value)])
