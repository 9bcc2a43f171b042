"""The bound-constrained QP solver, and the Newton steps on scales that rest on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from mtlopt.optimize.quadratic_programs import DenseHessian, Hessian, bounded_minimum
from mtlopt.subsets.feasibility.row_lasso import solve_row_lasso

SEEDS = st.integers(0, 2**32 - 1)


def by_products(H):
    units = np.sqrt(H.diagonal())
    return Hessian((H / units / units[:, None]).astype(np.float32).dot, units, 1e-7, 1000)


@pytest.mark.parametrize(("hessian", "error"), [(DenseHessian, 1e-7), (by_products, 1e-4)])
@settings(max_examples=30, deadline=None, derandomize=True)
@given(SEEDS, st.integers(0, 12))
def test_it_is_bounded_least_squares_in_any_units(hessian, error, seed, unbounded):
    rng = np.random.default_rng(seed)
    A, units = rng.normal(size=(30, 12)), 10.0 ** rng.uniform(-60, 60, 12)
    H = hessian(A.T @ A * np.outer(units, units))
    for y in rng.normal(size=(3, 30)):  # several programs on one Hessian
        floor = np.minimum(rng.normal(size=12) / 5, 0.0)
        floor[:unbounded] = -np.inf
        peer = lsq_linear(A, y, (floor, np.inf), method="bvls")
        x = bounded_minimum(H, A.T @ y * units, floor / units)
        assert x * units == pytest.approx(peer.x, abs=error)
        assert (x == floor / units)[peer.active_mask < 0].all()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(SEEDS, st.integers(1, 40))
def test_a_singular_and_ill_conditioned_program_reaches_its_least_value(seed, m):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(m, 20)) * np.logspace(0, -2, m)[:, None] + rng.normal(size=(m, 1))
    y, floor = rng.normal(size=m), np.minimum(rng.normal(size=20), 0.0)
    x = bounded_minimum(DenseHessian(A.T @ A), A.T @ y, floor)
    peer = lsq_linear(A, y, (floor, np.inf), method="bvls", tol=1e-14)
    assert (x >= floor).all()
    assert np.sum((A @ x - y) ** 2) / 2 <= peer.cost + 1e-5 * (y @ y)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(SEEDS, st.integers(2, 12), st.floats(-3, 0.1))
def test_newton_steps_on_scales_meet_the_row_lassos_kkt_conditions(seed, m, power):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(m, 8)) + rng.normal(size=(m, 1))
    K, b = A.T @ A, A.T @ rng.normal(size=(m, 3))
    lam = 10**power * np.linalg.norm(b, axis=1).max()
    W = solve_row_lasso(K, b, lam)
    C, used = (b - K @ W) / lam, W.any(axis=1)
    assert np.linalg.norm(C, axis=1).max() <= 1 + 1e-8
    assert C[used] == pytest.approx(W[used] / np.linalg.norm(W[used], axis=1)[:, None], abs=1e-8)
