"""The quick nuclear and spectral norms of large matrices, whose singular values are known exactly.

Hadamard's matrix of order 256, over 16, is orthogonal. With whole numbers below 2^44 for singular
values, every product and sum that forms the matrices here is exact.
"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from mtlopt.functions.norms import Nuclear
from mtlopt.linalg import spectral

ORDER, TOP = 256, 2**34


def with_singular_values(values, seed, is_tall):
    rng, H = np.random.default_rng(seed), hadamard(ORDER) / 16
    U, V = (H[rng.permutation(ORDER)][:, : len(values)] for _ in range(2))
    W = np.pad((U * values) @ V.T, ((0, 0), (0, 30)))
    return W.T if is_tall else W


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 120), st.booleans(), st.sampled_from([-500, -60, 0, 60, 470]), st.booleans())
def test_the_nuclear_norm_is_within_its_error(rank, has_tail, exponent, is_tall):
    values = np.full(ORDER, float(has_tail))  # a tail that is tiny, and yet past the error
    values[:rank] = np.random.default_rng(rank).integers(1, TOP, rank)
    norm = Nuclear().rounded_value(np.ldexp(with_singular_values(values, rank, is_tall), exponent))
    assert norm.lower <= math.ldexp(values.sum(), exponent) <= norm.upper


def test_a_basis_that_is_wrong_cannot_change_the_nuclear_norm(monkeypatch):
    W = with_singular_values(np.array([TOP, 64.0]), 0, False)
    U = np.linalg.svd(W)[0]
    for wrong in U[:, :1], U[:, :2] * (1 + 1e-9), U[:, [0, 1, 1]]:
        monkeypatch.setattr(spectral, "range_if_low_rank", lambda W, Q=wrong: Q)
        norm = Nuclear().rounded_value(W)
        assert norm.lower <= TOP + 64 <= norm.upper


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, ORDER), st.booleans())
def test_a_dual_is_surely_inside_only_if_it_is(ties, is_tall):
    values = 1.0 * np.random.default_rng(ties).integers(1, TOP, ORDER)
    values[:ties] = TOP
    y, inside = with_singular_values(values, ties, is_tall) / TOP, Nuclear().is_surely_inside
    assert not spectral.is_surely_below(y, math.nextafter(1, 0))
    assert inside(y * (1 - 1e-9), np.zeros(()))
    # Along the leading singular vectors, whose entries are 1 / 16, that radius adds 2e-9.
    assert not inside(y * (1 - 1e-9), np.array(2e-9 / ORDER))


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e200])
def test_garbage_is_never_inside(bad):
    y = np.zeros((ORDER, ORDER))
    y[-1, 3] = bad
    with np.errstate(all="ignore"):
        assert not Nuclear().is_surely_inside(y, np.zeros(()))
        assert Nuclear().gauge(y) == math.inf
