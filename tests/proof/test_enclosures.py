"""The error bounds that the checks rest on, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlopt.arrays import dense
from mtlopt.linalg.blocks import gram
from mtlopt.linalg.rounding import accurate_matmul
from mtlopt.linalg.singular_values import least_singular_value

rational = np.vectorize(Fraction, otypes=[object])


@settings(max_examples=25)
@given(seed=st.integers(0, 1000), kind=st.sampled_from([np.array, sp.csr_array]))
def test_a_product_that_cancels_is_enclosed_tightly(seed, kind):
    rng = np.random.default_rng(seed)
    A = (2000 + rng.uniform(-30, 30, (9, 1))) ** np.arange(5) * 10.0 ** rng.integers(-9, 9, 5)
    B = np.linalg.inv(np.linalg.qr(A, mode="r"))
    product, error = map(dense, accurate_matmul(kind(A), kind(B)))
    assert np.all(abs(rational(A) @ rational(B) - rational(product)) <= rational(error))
    assert error.max() < 1e-20 * (np.abs(A) @ np.abs(B)).max() + 1e-15


@pytest.mark.parametrize("least", [0.9, 1e-2, 1e-5])
@pytest.mark.parametrize("blocks", [1, 60])
def test_the_least_singular_value_is_bounded_from_below_and_closely(least, blocks):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.normal(size=(n, 4)))[0] for n in (7, 4))
    block = U * [1, 1, 1, least] @ V
    Q = sp.block_diag([block] * blocks, format="csr")[:, rng.permutation(4 * blocks)]
    assert least / 5 < least_singular_value(sp.csr_array(Q)) < least


@pytest.mark.parametrize("blocks", [1, 60])
def test_dependent_columns_have_no_positive_bound(blocks):
    for seed in range(10):
        A = np.random.default_rng(seed).integers(-9, 9, (8, 3)).astype(float)
        Q = sp.block_diag([np.c_[A, A @ [1, -2, 3]]] * blocks, format="csr")
        assert least_singular_value(sp.csr_array(Q)) == 0


def test_a_gram_matrix_by_blocks_is_the_plain_one():
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=(3000, 70)), np.zeros((5, 2)), rng.normal(size=(2000, 60))]
    M = sp.block_diag(parts).toarray()[rng.permutation(5005)][:, rng.permutation(132)]
    assert gram(sp.csr_array(M)).toarray() == pytest.approx(M.T @ M, abs=1e-10)
