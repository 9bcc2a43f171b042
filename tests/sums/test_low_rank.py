"""The method on two factors, against bare CVXPY, closed forms and ADMM."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.clock import OutOfTimeError
from mtlopt.linalg import spectral
from mtlopt.sums.methods.low_rank import steps

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W = mo.Block("W")
#: The loss, its targets from some scores, and each prediction's loss in CVXPY.
LOSSES = {
    "squared": (mo.squared_loss, lambda s: s + 2, lambda f, y: cp.square(f - y)),
    "logistic": (mo.logistic_loss, np.sign, lambda f, y: cp.logistic(-cp.multiply(y, f))),
}


def completion(d, T, share, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    M = rng.normal(size=(d, rank)) @ rng.normal(size=(rank, T)) + 0.3 * rng.normal(size=(d, T))
    return mo.Tasks(np.eye(d), np.where(rng.random((d, T)) < share, M, np.nan))


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("design", ["dense", "sparse", "dense, missing", "sparse, missing"])
def test_it_agrees_with_cvxpy(design, loss, extras):
    """The extras are intercepts, sample weights and a ridge."""
    rng, (n, d, T), (term, targets, each) = np.random.default_rng(1), (20, 5, 4), LOSSES[loss]
    X = rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < 0.5)
    Y = targets(X @ rng.normal(size=(d, 2)) @ rng.normal(size=(2, T)) + rng.normal(size=(n, T)))
    seen = rng.random((n, T)) < (0.7 if "missing" in design else 1)
    weights = rng.uniform(0.5, 2, n) if extras else np.ones(n)
    given = sp.csr_array(X) if "sparse" in design else X
    data = mo.Tasks(given, np.where(seen, Y, np.nan), sample_weight=weights)
    objective = term(data, W, intercept=extras) + 3 * mo.nuclear(W)
    problem = mo.Problem(objective + mo.ridge(W) / 2 if extras else objective)
    ours = problem.solve(1e-8, "factored")
    assert problem.solve(method="factored", start=ours, gradients=1).status == "optimal"

    V, b = cp.Variable((d, T)), cp.Variable((1, T))
    f = X @ V + extras * np.ones((n, 1)) @ b
    cost = cp.sum(cp.multiply(seen * weights[:, None], each(f, Y))) + 3 * cp.normNuc(V)
    best = cp.Problem(cp.Minimize(cost + extras * cp.sum_squares(V) / 2)).solve("CLARABEL")
    assert (ours.status, ours.method) == ("optimal", "factored")
    assert ours.objective == pytest.approx(best, rel=1e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.integers(1, 30),
    st.integers(1, 30),
    st.floats(0.02, 1.2),
    st.integers(-30, 30),
    st.booleans(),
)
def test_with_every_entry_seen_it_shrinks_the_singular_values(d, T, share, exponent, is_sparse):
    Y = np.random.default_rng(d * T).normal(size=(d, T)) * 10.0**exponent
    sigma = np.linalg.svd(Y, compute_uv=False)
    kept = np.maximum(sigma - share * sigma[0], 0)
    fit = mo.squared_loss(mo.Tasks(sp.eye_array(d) if is_sparse else np.eye(d), Y), W)
    ours = mo.Problem(fit + 2 * share * sigma[0] * mo.nuclear(W)).solve(method="factored")
    best = np.sum((sigma - kept) ** 2) + 2 * share * sigma[0] * kept.sum()
    assert ours.status == "optimal"
    assert ours.objective == pytest.approx(best, rel=1e-6, abs=0)
    assert ours["W"].any() == kept.any()


def test_few_entries_seen_counts_and_a_task_without_any():
    rng = np.random.default_rng(0)
    Y = np.where(rng.random((90, 60)) < 0.02, rng.poisson(5.0, (90, 60)) + 1, np.nan)
    Y[:, 0] = np.nan
    problem = mo.Problem(mo.poisson_loss(mo.Tasks(sp.eye_array(90), Y), W) + 10 * mo.nuclear(W))
    ours, other = problem.solve(method="factored"), problem.solve(1e-3, "admm")
    assert ours.status == "optimal"
    assert other.bound <= ours.objective and ours.bound <= other.objective


def test_a_tiny_weight_recovers_the_matrix_and_its_level():
    rng, level = np.random.default_rng(0), mo.Block("b", shape=(1, 1))
    M = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50))
    data = mo.Tasks(sp.eye_array(60), np.where(rng.random(M.shape) < 0.5, M + 7, np.nan))
    problem = mo.Problem(mo.squared_loss(data, W, intercept=level) + 1e-4 * mo.nuclear(W))
    solution = problem.solve(method="factored", gradients=400)
    assert solution.status == "optimal"
    np.testing.assert_allclose(solution["W"] + solution["b"], M + 7, atol=1e-3)


def test_auto_certifies_a_large_block_in_one_check_and_no_whole_decomposition(monkeypatch):
    orders, svd = [], spectral.svd
    monkeypatch.setattr(spectral, "svd", lambda A, **k: orders.append(min(A.shape)) or svd(A, **k))
    monkeypatch.setattr(spectral, "spectral_norm", None)
    data = completion(220, 200, 0.3)
    solution = mo.formulations.trace_norm(data, 12).solve()
    assert (solution.status, solution.method, len(solution.history)) == ("optimal", "factored", 1)
    assert max(orders) <= 32
    again = mo.formulations.trace_norm(data, 12).solve(1e-5, start=solution, gradients=1)
    assert again.status == "optimal" and again.method == "factored"


def test_auto_hands_a_high_rank_over_and_passes_a_small_block_by():
    Y = np.random.default_rng(0).normal(size=(180, 180))
    solution = mo.formulations.trace_norm(mo.Tasks(np.eye(180), Y), 1).solve()
    assert (solution.status, solution.method) == ("optimal", "admm")
    assert "a large block" in solution.reason
    assert "large" not in mo.formulations.trace_norm(completion(30, 30, 0.5), 3).solve().reason


@pytest.mark.parametrize("rounds", [0, 2])
def test_the_time_limit_leaves_the_last_round(monkeypatch, rounds):
    estimate, left = steps.estimate, list(range(rounds + 1))

    def until_late(*arguments):
        if not left:
            raise OutOfTimeError
        left.pop()
        return estimate(*arguments)

    monkeypatch.setattr(steps, "estimate", until_late)
    data = completion(40, 30, 0.5)
    with pytest.warns(mo.LimitWarning, match="the time limit"):
        solution = mo.formulations.trace_norm(data, 3).solve(method="factored")
    assert solution["W"].any() == bool(rounds)


@pytest.mark.parametrize(
    ("loss", "penalty", "cause"),
    [
        (mo.squared_loss, mo.l1(W), "one nuclear norm"),
        (mo.quantile_loss, mo.nuclear(W), "not smooth"),
        (mo.squared_loss, mo.nuclear(W) + mo.l1(W), "not a ridge"),
        (mo.squared_loss, mo.nuclear(W) + mo.ridge(W, weights=np.arange(1.0, 7)), "one weight"),
    ],
)
def test_it_refuses_other_sums(loss, penalty, cause):
    with pytest.raises(ValueError, match=cause):
        mo.Problem(loss(completion(6, 5, 0.8), W) + penalty).solve(method="factored")


def test_a_factorisation_that_fails_ends_only_its_method(monkeypatch):
    shrink = spectral.shrink_singular_values

    def fail_once(*arguments):
        monkeypatch.setattr(spectral, "shrink_singular_values", shrink)
        raise np.linalg.LinAlgError("SVD did not converge")

    problem = mo.formulations.trace_norm(completion(6, 5, 0.8), 1)
    monkeypatch.setattr(spectral, "shrink_singular_values", fail_once)
    solution = problem.solve()
    assert solution.status == "optimal" and spectral.shrink_singular_values is shrink
    monkeypatch.setattr(spectral, "shrink_singular_values", fail_once)
    with pytest.raises(RuntimeError, match=r"before a factorisation that failed \(SVD did not"):
        problem.solve(method="admm")
