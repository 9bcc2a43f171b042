"""Separate tasks on one sparse X: proximal Newton, missing targets, threads and pauses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import mtlopt as mo
from mtlopt import threads
from mtlopt.clock import OutOfTimeError, check_time
from mtlopt.language import rows
from mtlopt.linalg import designs
from mtlopt.linalg.masked import MaskedDesign
from mtlopt.sums.methods import lasso_models, proximal_newton, task_batches

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W = mo.Block("W")
N, D, T = 40, 12, 10  # a full batch, and part of one
RNG = np.random.default_rng(0)
X = sp.hstack([sp.random_array((N, D - 1), density=0.4, rng=RNG), 3 + RNG.random((N, 1))], "csr")
Y = X[:, :-1] @ RNG.normal(size=(D - 1, T)) + 0.3 * RNG.normal(size=(N, T))
SIGNS, COUNTS = np.where(np.median(Y, axis=0) < Y, 1.0, -1.0), np.round(np.exp(Y.clip(max=3)))
SEEN, SAMPLE_WEIGHTS = RNG.random((N, T)) > 0.25, RNG.uniform(0.2, 2, N) * (np.arange(N) > 1)
FEATURE_WEIGHTS = np.r_[0, RNG.uniform(0.5, 2, D - 1)]

LOSSES = {
    "logistic": (mo.logistic_loss, SIGNS, lambda f: cp.logistic(-cp.multiply(SIGNS, f))),
    "squared": (mo.squared_loss, Y, lambda f: cp.square(f - Y)),
    "huber": (mo.huber_loss, Y, lambda f: cp.huber(f - Y)),
    "squared hinge": (
        mo.squared_hinge_loss,
        SIGNS,
        lambda f: cp.square(cp.pos(1 - cp.multiply(SIGNS, f))),
    ),
    "poisson": (
        mo.poisson_loss,
        COUNTS,
        lambda f: cp.exp(f) - cp.multiply(COUNTS, f - np.log(COUNTS.clip(1)) + 1),
    ),
}
PENALTIES = {
    "l1": (0.3 * mo.l1(W), lambda V: 0.3 * cp.sum(cp.abs(V))),
    "net": (0.3 * mo.l1(W) + mo.ridge(W), lambda V: 0.3 * cp.sum(cp.abs(V)) + cp.sum_squares(V)),
    "ridge": (mo.ridge(W), cp.sum_squares),
    "one free": (mo.l1(W, weights=FEATURE_WEIGHTS), lambda V: cp.sum(FEATURE_WEIGHTS @ cp.abs(V))),
    "rows": (mo.row_sparse(W), lambda V: cp.sum(cp.norm(V, axis=1))),
}


@pytest.fixture
def always_shared(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_STACKED", 0)


@pytest.mark.parametrize(
    ("method", "loss", "penalty", "intercept", "layout"),
    [
        ("proximal_newton", "logistic", "l1", False, "whole"),
        ("proximal_newton", "logistic", "net", True, "masked"),
        ("proximal_newton", "squared", "one free", True, "whole"),
        ("proximal_newton", "squared hinge", "l1", True, "stacked"),
        ("proximal_newton", "poisson", "l1", True, "masked"),
        ("proximal_newton", "huber", "one free", False, "masked"),
        ("newton_cg", "logistic", "ridge", True, "masked"),
        ("dual_coordinate_descent", "squared hinge", "ridge", False, "masked"),
        ("proximal_newton", "logistic", "l1", "shared", "masked"),
        ("proximal_newton", "squared", "one free", "shared", "whole"),
        ("newton_cg", "poisson", "ridge", "shared", "stacked"),
        ("dual_coordinate_descent", "squared hinge", "ridge", "shared", "whole"),
        ("coordinate_descent", "huber", "rows", True, "masked"),
        ("admm", "squared", "rows", True, "masked"),
        ("direct", "squared", "ridge", True, "masked"),
    ],
)
def test_each_method_agrees_with_cvxpy(monkeypatch, method, loss, penalty, intercept, layout):
    monkeypatch.setattr(rows, "_MOST_STACKED", 0 if layout == "masked" else np.inf)
    (make, y, each), (term, by_cvxpy) = LOSSES[loss], PENALTIES[penalty]
    seen = SEEN | (layout == "whole")
    V, b = cp.Variable((D, T)), cp.Variable((1, 1 if intercept == "shared" else T))
    losses = each(X @ V + bool(intercept) * np.ones((N, 1)) @ b)
    fit = cp.sum(cp.multiply(seen * SAMPLE_WEIGHTS[:, None], losses))
    optimum = cp.Problem(cp.Minimize(2 * fit + by_cvxpy(V))).solve("CLARABEL")

    data = mo.Tasks(X, np.where(seen, y, np.nan), sample_weight=SAMPLE_WEIGHTS)
    solution = mo.Problem(2 * make(data, W, intercept=intercept) + term).solve(1e-7, method)
    assert isinstance(rows.rows_of(data).design, MaskedDesign) == (layout == "masked")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=3e-7)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1e-30, 1.0, 1e30]))
def test_a_masked_design_is_the_stacked_one(seed, unit):
    rng = np.random.default_rng(seed)
    A = unit * sp.random_array((9, 5), density=0.5, format="csr", rng=rng)
    task, sample = np.nonzero((rng.random((4, 9)) < 0.6) | np.eye(4, 9, dtype=bool))
    masked = MaskedDesign(designs.SharedDesign(A, 4), sample, task)
    stacked, some = designs.StackedDesign(A[sample], task, 4), np.array([1, 3])
    for ours, theirs in (masked, stacked), (masked.of_tasks(some)[0], stacked.of_tasks(some)[0]):
        V, u = rng.normal(size=theirs.source), rng.normal(size=theirs.target)
        np.testing.assert_allclose(ours.forward(V), theirs.forward(V), atol=1e-14 * unit)
        np.testing.assert_allclose(ours.adjoint(u), theirs.adjoint(u), atol=1e-14 * unit)
        np.testing.assert_allclose(ours.lengths, theirs.lengths)
        assert (ours.matrix() != theirs.matrix()).nnz == 0
        M = abs(theirs.matrix())
        assert np.all(M @ abs(V).ravel() <= (1 + 1e-12) * ours.forward_size(abs(V)).size)
        assert np.all(M.T @ abs(u) <= (1 + 1e-12) * ours.adjoint_size(abs(u)).size.ravel())
        assert ours.adjoint_size(abs(u)).operations > np.bincount(M.indices, minlength=1).max()
        assert ours.forward_size(abs(V)).operations > np.diff(M.indptr).max()


@pytest.fixture(scope="module")
def documents():
    rng = np.random.default_rng(2)
    X = sp.random_array((700, 600), density=0.02, format="csr", rng=rng)
    scores = X @ rng.normal(size=(600, 9)) + rng.logistic(size=(700, 9))
    return X, 1.0 * (scores > np.quantile(scores, np.linspace(0.5, 0.95, 9)))


@pytest.mark.parametrize(
    ("penalty", "method"),
    [
        (mo.l1(W) / 2, "proximal_newton"),
        (mo.ridge(W), "newton_cg"),
        (2 * mo.row_sparse(W), "coordinate_descent"),
    ],
)
def test_missing_labels_copy_no_rows(documents, always_shared, monkeypatch, penalty, method):
    monkeypatch.delattr("mtlopt.linalg.masked.stacked_rows")
    monkeypatch.delattr(rows, "stacked_rows")
    monkeypatch.setattr("mtlopt.sums.methods.quadratic_models._MANY_NONZEROS", 0)
    X, Y = documents
    Y = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    problem = mo.Problem(mo.logistic_loss(mo.Tasks(X, Y), W, intercept=True) + penalty)
    solution = problem.solve()
    assert (solution.status, solution.method) == ("optimal", method)
    assert problem.solve(1e-9, start=solution).status == "optimal"


@pytest.mark.parametrize("penalty", [mo.l1(W) / 2, mo.ridge(W)])
def test_threads_and_pauses_leave_the_answer_alone(documents, monkeypatch, penalty):
    problem = mo.Problem(mo.logistic_loss(mo.Tasks(*documents), W) + penalty)
    plain = problem.solve()
    for name in ("_NEWS", "_CHECKS_BETWEEN"):
        monkeypatch.setattr(task_batches, name, 0)
    paused = problem.solve()
    assert paused.status == "optimal" and len(paused.history) > 5
    assert paused.objective == pytest.approx(plain.objective, rel=1e-6)
    monkeypatch.undo()
    monkeypatch.setattr(threads, "_THREADED_ENTRIES", 0)
    monkeypatch.setattr(task_batches, "_THREADED_NONZEROS", 0)
    pools = []

    def noted(count, **options):
        pools.append(count)
        return ThreadPoolExecutor(count, **options)

    monkeypatch.setattr(threads, "ThreadPoolExecutor", noted)
    with threadpool_limits(2):
        threaded = problem.solve()
    assert pools[0] == 2 and "newton" in threaded.method
    assert threaded.status == "optimal"
    assert threaded.objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.filterwarnings("ignore::mtlopt.LimitWarning")
@pytest.mark.parametrize(
    ("method", "penalty"),
    [("proximal_newton", mo.l1), ("newton_cg", mo.ridge), ("dual_coordinate_descent", mo.ridge)],
)
def test_a_solve_cut_short_has_a_model_for_every_task(documents, monkeypatch, method, penalty):
    X, Y = documents
    steps = []  # each takes a second
    monkeypatch.setattr(task_batches, "check_time", partial(steps.append, None))
    monkeypatch.setattr(task_batches, "time", SimpleNamespace(perf_counter=steps.__len__))
    monkeypatch.setattr(task_batches, "_NEWS", 12)
    fit = mo.squared_hinge_loss(mo.Tasks(X, Y), W)
    solution = mo.Problem(fit + 1e-3 * penalty(W)).solve(1e-10, method, max_iter=1)
    assert solution.status == "limit"
    assert (np.maximum(1 - (2 * Y - 1) * (X @ solution["W"]), 0) ** 2).mean(axis=0).max() < 0.8


@pytest.mark.parametrize("count", [3, 40])
def test_batches_share_a_time_limit_and_few_are_held(monkeypatch, count):
    spent, held = np.zeros(count), set()
    monkeypatch.setattr(task_batches, "time", SimpleNamespace(perf_counter=spent.sum))

    def endless(batch):
        held.add(batch)
        try:
            while True:
                assert len(held) <= task_batches._MOST_KEPT
                spent[batch] += 1
                yield lambda: None
        finally:
            held.remove(batch)

    turns = [task_batches._Turns(partial(endless, batch)) for batch in range(count)]
    task_batches._go_round(turns, np.inf, 50 * count, 1, 0)
    assert spent.sum() == 50 * count and np.ptp(spent) <= 2


@pytest.mark.parametrize(
    ("slow", "intercept", "ridge", "known"),
    [(np.inf, True, 0, 1), (1, True, 0, 1), (1, False, 1e-4, 0.8), (1, "shared", 0, 1)],
)
def test_a_squared_hinge_closes_at_a_small_weight(monkeypatch, slow, intercept, ridge, known):
    monkeypatch.setattr(proximal_newton, "_SLOW", slow)
    rng = np.random.default_rng(1)
    A = sp.csr_array(1.0 * (rng.random((80, 120)) < 3 / np.arange(5, 125)))
    signs, seen = np.where(rng.random((80, 2)) < 0.3, 1.0, -1.0), rng.random((80, 2)) < known
    V, b = cp.Variable((120, 2)), cp.Variable((1, 1 if intercept == "shared" else 2))
    margins = cp.multiply(signs, A @ V + bool(intercept) * np.ones((80, 1)) @ b)
    fit = cp.sum_squares(cp.multiply(seen, cp.pos(1 - margins)))
    by_cvxpy = cp.Problem(cp.Minimize(100 * fit + cp.sum(cp.abs(V)) + ridge * cp.sum_squares(V)))

    loss = mo.squared_hinge_loss(mo.Tasks(A, np.where(seen, signs, np.nan)), W, intercept=intercept)
    penalty = mo.l1(W) + ridge * mo.ridge(W) if ridge else mo.l1(W)
    solution = mo.Problem(100 * loss + penalty).solve(method="proximal_newton", max_steps=45)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(by_cvxpy.solve("CLARABEL"), rel=1e-6)


def test_conjugate_gradients_finish_what_passes_are_slow_at(monkeypatch):
    rng = np.random.default_rng(3)
    A = sp.csr_array(rng.normal(size=(60, 1)) + 0.01 * rng.normal(size=(60, 8)))
    data = mo.Tasks(A, A @ rng.normal(size=(8, 2)))
    problem = mo.Problem(mo.squared_loss(data, W) + 1e-5 * mo.l1(W))
    assert problem.solve(method="proximal_newton", max_steps=15).status == "optimal"
    monkeypatch.setattr(lasso_models, "_RUN", 10**9)
    with pytest.warns(mo.LimitWarning, match="max_steps=15"):
        problem.solve(method="proximal_newton", max_steps=15)


@pytest.mark.parametrize(
    ("features", "term", "cause"),
    [(X, mo.row_sparse(W), "couples the tasks"), (X.toarray(), mo.l1(W), "X is dense")],
)
def test_what_it_cannot_take_is_named(features, term, cause):
    problem = mo.Problem(mo.squared_loss(mo.Tasks(features, Y), W) + term)
    with pytest.raises(ValueError, match=cause):
        problem.solve(method="proximal_newton")


def test_an_error_on_one_thread_stops_the_others():
    has_begun, was_stopped = threading.Event(), []

    def work(item):
        if item == 0:
            has_begun.wait(10)
            raise KeyboardInterrupt
        has_begun.set()
        try:
            for _ in range(1000):
                check_time()
                threading.Event().wait(0.01)
        except OutOfTimeError:
            was_stopped.append(item)

    with pytest.raises(KeyboardInterrupt):
        threads.mapped(work, [0, 1], 2, 10**9)
    assert was_stopped == [1]


def test_a_sparse_product_is_the_same_on_threads(monkeypatch):
    monkeypatch.setattr(threads, "_THREADED_ENTRIES", 0)
    monkeypatch.setattr(designs, "_THREADED_PRODUCT", 0)
    design, V = designs.SharedDesign(X, T), np.random.default_rng(0).normal(size=(D, T))
    with threadpool_limits(3):
        assert np.array_equal(design.forward(V), X @ V)
        assert np.array_equal(design.adjoint(Y), X.T @ Y)


@pytest.mark.parametrize("most_stacked", [0, np.inf])
@pytest.mark.parametrize("method", ["proximal_newton", "newton_cg", "dual_coordinate_descent"])
def test_a_task_with_no_labels_ends_at_zero(monkeypatch, method, most_stacked):
    monkeypatch.setattr(rows, "_MOST_STACKED", most_stacked)
    data = mo.Tasks(X[:, :-1], np.where(np.arange(T) < 8, SIGNS, np.nan))
    problem = mo.Problem(mo.squared_hinge_loss(data, W, intercept=True) + mo.ridge(W))
    start = {"W": np.ones((D - 1, T)), "intercept": np.zeros(T)}
    solution = problem.solve(method=method, start=start)
    assert solution.status == "optimal"
    assert solution["W"].any(axis=0).tolist() == [True] * 8 + [False] * 2


def test_a_dense_identity_is_not_copied_for_each_known_target():
    known = np.random.default_rng(0).random((400, 400)) < 0.1
    data = mo.Tasks(np.eye(400), np.where(known, 2.0, np.nan))
    solution = mo.Problem(mo.squared_loss(data, W) + mo.ridge(W)).solve()
    assert rows.rows_of(data).X.nnz == known.sum()
    assert solution.objective == pytest.approx(2 * known.sum(), rel=1e-6)
