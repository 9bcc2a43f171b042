"""A polynomial kernel's explicit features. By the multinomial theorem,

(gamma x . z + coef0)^p = sum_m c_m x^m z^m,    c_m = p! gamma^|m| coef0^(p - |m|) / (m! (p - |m|)!)
"""

import itertools
import math
from fractions import Fraction

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.kernels import Polynomial
from mtlopt.machines.algebra.compensated import Pair, product


def count_monomials(kernel: Polynomial, n_columns: int) -> int:
    return math.comb(n_columns + bool(kernel.coef0) + kernel.degree - 1, kernel.degree)


def monomials_of(kernel: Polynomial, n_columns: int) -> tuple[Array, Array]:
    """The exponents m, a row for each, and sqrt(c_m) within two roundings; NaN out of range."""
    factors = range(n_columns + bool(kernel.coef0))  # the last stands for coef0
    choices = np.array(list(itertools.combinations_with_replacement(factors, kernel.degree)))
    table = np.zeros((len(choices), n_columns + 1), dtype=np.int16)
    for factor in choices.T:
        table[np.arange(len(table)), factor] += 1
    # c_m depends only on |m| and on the greatest `degree` exponents, in any order.
    shapes = np.column_stack([np.sort(table[:, :-1])[:, -kernel.degree :], table[:, -1]])
    distinct, index = np.unique(shapes, axis=0, return_inverse=True)
    roots = np.array([_root_of_coefficient(kernel, shape) for shape in distinct.tolist()])
    return table[:, :-1], roots[index.ravel()]


def _root_of_coefficient(kernel: Polynomial, exponents: list[int]) -> float:
    ways = math.factorial(kernel.degree) // math.prod(map(math.factorial, exponents))
    c = (
        ways
        * Fraction(kernel.gamma) ** sum(exponents[:-1])
        * Fraction(kernel.coef0) ** exponents[-1]
    )
    return math.sqrt(c) if 1e-250 < c < 1e250 else math.nan


def monomial_values(X: Array, exponents: Array) -> Array:
    """x^m, with a row for each row of X."""
    values = np.ones((len(X), len(exponents)))
    for column, powers in zip(X.T, exponents.T, strict=True):
        used = np.flatnonzero(powers)
        values[:, used] *= column[:, None] ** powers[used]
    return values


def monomial_pairs(X: Array, exponents: Array) -> Pair:
    """The same in twice the precision, each from at most |m| products."""
    high, low = np.ones((len(exponents), len(X))), np.zeros((len(exponents), len(X)))
    for column, powers in zip(X.T, exponents.T, strict=True):
        for power in range(int(powers.max())):
            used = np.flatnonzero(powers > power)
            high[used], low[used] = product(Pair(high[used], low[used]), Pair(column))
    return Pair(high.T, low.T)
