"""Sums that know their own rounding error.

The model is Higham's (Accuracy and Stability of Numerical Algorithms, 2002, chapter 3): each
operation is exact but for a factor 1 + e with |e| <= UNIT. So a sum of products in which each term
meets at most k operations, in any order, is off by at most `gamma(k)` times the sum of their sizes.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix

UNIT = EPSILON / 2
#: An error bound is itself a rounded sum of sizes. This factor covers that, up to 2^32 operations.
UPWARD = 1 + 2.0**-20
#: The checks' one convention: n is a null vector of A if |A n| <= DEPENDENT |A| |n|, entrywise.
DEPENDENT = 16 * UNIT


class Rounded(NamedTuple):
    """A computed number. The exact one is within `error` of it."""

    value: float
    error: float = 0.0

    @property
    def upper(self) -> float:
        return _sum_upward(self.value, self.error)

    @property
    def lower(self) -> float:
        return 0.0 - _sum_upward(-self.value, self.error)


def _sum_upward(a: float, b: float) -> float:
    a, b = float(a), float(b)
    rounded = a + b
    return math.nextafter(rounded, math.inf) if rounded - a < b or rounded - b < a else rounded


def gamma(operations: Any) -> Any:
    """The most relative error that so many operations in a row can leave."""
    return operations * UNIT / (1 - operations * UNIT)


def power_of_two(sizes: Array) -> Array:
    """The next one above each size, and 1 for zero. Dividing by it is exact."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


def total(terms: Array, operations: int = 1) -> Rounded:
    """The sum of some terms, each of which took `operations` to compute."""
    # NumPy sums a whole array pairwise, down to runs of 128 that it splits eight ways: 16 additions
    # in a run, 3 to join the eight, 7 for a ragged end, and one for each halving.
    additions = min(terms.size, 26 + terms.size.bit_length())
    flat = terms.ravel()
    return Rounded(float(flat.sum()), gamma(operations + additions) * float(np.abs(flat).sum()))


def added(*numbers: Rounded) -> Rounded:
    """The sum of a few rounded numbers."""
    if not all(math.isfinite(number.value) for number in numbers):
        return Rounded(sum(number.value for number in numbers))
    value = math.fsum(number.value for number in numbers)
    return Rounded(value, sum(number.error for number in numbers) + UNIT * abs(value))


def greatest(numbers: Iterable[Rounded]) -> Rounded:
    """The largest of a few. One that is surely below another adds nothing to its error."""
    numbers = list(numbers)
    value = float(np.max([number.value for number in numbers]))
    return Rounded(value, float(np.max([n.error for n in numbers if not n.upper < value])))


def scaled(factor: float, number: Rounded) -> Rounded:
    value = factor * number.value
    error = UNIT * abs(value) if math.isfinite(value) else 0.0
    return Rounded(value, abs(factor) * number.error + error)


def lost_in_sum(a: Array, b: Array) -> Array:
    """The exact a + b less the rounded one (Knuth's TwoSum)."""
    rounded = a + b
    from_b = rounded - a
    return (a - (rounded - from_b)) + (b - from_b)


def accurate_dots(A: Array, B: Array) -> tuple[Array, Array]:
    """The sums of A * B down each column as if in twice the precision, and their errors.

    Each product is split exactly into two floats. The leading parts are cut at a
    common power of two, above which they add exactly (Rump, Ogita and Oishi, 2008).
    """
    products, lost = _two_product(A, B)
    cut = power_of_two(2 * len(products) * np.abs(products).max(axis=0))
    leading = (cut + products) - cut
    trailing = (products - leading) + lost
    sums = leading.sum(axis=0) + trailing.sum(axis=0)
    return sums, UNIT * np.abs(sums) + gamma(len(products) + 1) * np.abs(trailing).sum(axis=0)


def accurate_product(A: Matrix, x: Array) -> tuple[Array, Array]:
    """A @ x for a CSR matrix, and its errors, in the way of `accurate_dots`."""
    counts = np.diff(A.indptr)
    rows = np.repeat(np.arange(len(counts)), counts)

    def by_row(terms: Array) -> Array:
        return np.bincount(rows, terms, len(counts)).astype(float)

    products, lost = _two_product(A.data, x[A.indices])
    cut = power_of_two(4 * by_row(np.abs(products)))[rows]
    leading = (cut + products) - cut
    trailing = (products - leading) + lost
    sums = by_row(leading) + by_row(trailing)
    error = gamma(counts + 1) * by_row(np.abs(trailing))
    if (is_pair := counts <= 2).any():  # of exact products, whose plain sum is rounded only once
        is_pair &= by_row(np.abs(lost)) == 0
        sums, error = np.where(is_pair, by_row(products), sums), error * ~is_pair
    return sums, UNIT * np.abs(sums) * ~(is_pair & (counts <= 1)) + error


def accurate_matmul(A: Matrix, B: Matrix) -> tuple[Matrix, Matrix]:
    """A @ B with about twenty more bits, and its errors. Both are dense, or both sparse.

    The leading bits of A's rows and of B's columns multiply and add exactly, so only the products
    with their small remainders are rounded (Ozaki, Ogita, Oishi and Rump, 2012).
    """
    terms = int(np.diff(sp.csr_array(A).indptr).max(initial=1)) if sp.issparse(A) else A.shape[1]
    bits = (52 - terms.bit_length()) // 2
    # Powers of two even out A's columns, or one long column would take all the leading bits.
    exponents = np.frexp(_largest_in_rows(A.T))[1]
    A, B = A * np.ldexp(1.0, -exponents), B * np.ldexp(1.0, exponents)[:, None]
    A_high, B_high = _leading_bits(A, bits), _leading_bits(B.T, bits).T
    A_low, B_low = A - A_high, B - B_high
    product = A_high @ B_high + (A_high @ B_low + A_low @ B)
    rest = abs(A_high) @ abs(B_low) + abs(A_low) @ abs(B)
    return product, UNIT * abs(product) + gamma(terms + 3) * rest


def _largest_in_rows(A: Matrix) -> Array:
    if not min(A.shape):
        return np.zeros(A.shape[0])
    return abs(A).max(axis=1).toarray().ravel() if sp.issparse(A) else np.abs(A).max(axis=1)


def _leading_bits(A: Matrix, bits: int) -> Matrix:
    """Each row, rounded to whole multiples of its largest entry's power of two over 2^bits."""
    step = np.ldexp(1.0, np.frexp(_largest_in_rows(A))[1] - bits)
    if not sp.issparse(A):
        return np.rint(A / step[:, None]) * step[:, None]
    A = sp.csr_array(A)
    step = np.repeat(step, np.diff(A.indptr))
    return sp.csr_array((np.rint(A.data / step) * step, A.indices, A.indptr), A.shape)


def _two_product(A: Array, B: Array) -> tuple[Array, Array]:
    """The rounded A * B, and the exact one less that (Dekker, 1971)."""
    (a, a_low), (b, b_low), products = _halves(A), _halves(B), A * B
    return products, a_low * b_low - (((products - a * b) - a_low * b) - a * b_low)


def _halves(A: Array) -> tuple[Array, Array]:
    """Two floats of 26 bits each that add up to A."""
    spread = (2.0**27 + 1) * A
    high = spread - (spread - A)
    return high, A - high
