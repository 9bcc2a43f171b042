"""Arithmetic on pairs of floats, whose exact sum has twice the digits of one.

A sum or a product of two floats is exactly such a pair (Knuth, 1969; Dekker, 1971). In every pair
here, the low part is at most UNIT times the high one.
"""

from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.rounding import UNIT

#: The most relative error in `product`.
PRODUCT_ROUNDING = 9 * UNIT**2


class Pair(NamedTuple):
    high: Array
    low: Any = 0.0


def two_sum(a: Array, b: Any) -> Pair:
    """a + b, exactly."""
    high = a + b
    share = high - a
    return Pair(high, (a - (high - share)) + (b - share))


def product(a: Pair, b: Pair) -> Pair:
    return two_sum(*_product_terms(a, b))


def dot(a: Pair, b: Pair) -> tuple[Pair, Array]:
    """The sums of a * b along the last axis, and the most by which each pair errs.

    The high parts are added exactly, up a binary tree. At height h the low parts come to at most
    (h + 3) UNIT of the terms' sizes, and are rounded twice.
    """
    high, low = _product_terms(a, b)
    sizes, height = np.abs(high).sum(axis=-1), 0
    while (count := high.shape[-1]) > 1:
        half, rest, height = count // 2, count - count // 2, height + 1
        high[..., :half], lost = two_sum(high[..., :half], high[..., rest:])
        low[..., :half] += lost + low[..., rest:]
        high, low = high[..., :rest], low[..., :rest]
    return two_sum(high[..., 0], low[..., 0]), ((height + 5) * UNIT) ** 2 * sizes


def _product_terms(a: Pair, b: Pair) -> tuple[Array, Array]:
    """The rounded product of the high parts, and the rest but for the product of the low ones."""
    high = a.high * b.high
    a_lead, b_lead = _leading_half(a.high), _leading_half(b.high)
    a_rest, b_rest = a.high - a_lead, b.high - b_lead
    low = a_rest * b_rest - (((high - a_lead * b_lead) - a_rest * b_lead) - a_lead * b_rest)
    for own, other in (a, b), (b, a):
        if np.ndim(own.low):
            low += own.low * other.high
    return high, low


def _leading_half(a: Array) -> Array:
    spread = (2.0**27 + 1) * a
    return spread - (spread - a)
