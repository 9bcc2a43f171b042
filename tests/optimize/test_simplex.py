import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtlopt.optimize.simplex import SimplexQP, core_set


def make(H, b, **options):
    return SimplexQP(lambda indices: H[indices], np.diag(H), b, **options)


def true_gap(H, b, weights):
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1, abs=1e-14)
    gradient = 2 * H @ weights - b
    return weights @ gradient - gradient.min()


def definite(n, seed=0):
    Z = np.random.default_rng(seed).standard_normal((n, 5))
    return Z @ Z.T + np.eye(n)


@pytest.mark.parametrize("rank", [1, 3, 30])
def test_minimum_matches_cvxpy(rank):
    rng = np.random.default_rng(rank)
    Z, b = rng.standard_normal((30, rank)), rng.standard_normal(30)
    a = cp.Variable(30, nonneg=True)
    expected = cp.Problem(cp.Minimize(cp.sum_squares(Z.T @ a) - b @ a), [cp.sum(a) == 1]).solve(
        solver="CLARABEL"
    )
    qp = make(Z @ Z.T, b)
    assert qp.solve()
    assert qp.value == pytest.approx(expected, rel=1e-6)


@given(
    st.integers(0, 10**6),
    st.integers(1, 40),
    st.integers(0, 8),
    st.sampled_from([1e-12, 1, 1e12]),
    st.booleans(),
    st.sampled_from([0, 1000, 1 << 20]),
)
def test_degenerate_problems_are_solved_from_any_start(seed, n, rank, unit, warm, cache_bytes):
    rng = np.random.default_rng(seed)
    Z = rng.integers(-2, 3, (n, rank)).astype(float)
    H = unit * Z @ Z.T
    b = np.diag(H) + unit * rng.integers(0, 3, n)
    qp = make(H, b, start=rng.standard_normal(n) if warm else None, cache_bytes=cache_bytes)
    assert qp.solve()
    assert true_gap(H, b, qp.weights) <= 1e-11 * unit
    assert len(qp.support) <= rank + 1


def test_a_start_at_the_minimum_needs_no_step():
    H = definite(80)
    cold = make(H, 0.0)
    assert not cold.solve(max_steps=3)
    assert cold.solve()
    assert make(H, 0.0, start=cold.weights).step() is None


def test_core_set_asks_for_about_one_column_a_point():
    H, asked = definite(300), []

    def columns(indices):
        asked.extend(indices)
        return H[indices]

    qp = SimplexQP(columns, np.diag(H), 0.0)
    sizes = list(core_set(qp))
    assert sizes == list(range(1, len(sizes) + 1))
    assert len(asked) <= 1.2 * len(sizes)
    assert true_gap(H, 0.0, qp.weights) <= 1e-10 * qp.value


def test_core_set_stops_at_the_papers_test():
    H, eps = definite(300), 1e-3
    eta = H.diagonal().max()
    qp, passed = make(H, eta), []
    for _ in core_set(qp, eps):
        q = qp.weights @ H @ qp.weights
        passed.append(2 * (q - (H @ qp.weights).min()) <= (2 * eps + eps**2) * (eta - q))
    assert passed[-1]
    assert not any(passed[:-1])
