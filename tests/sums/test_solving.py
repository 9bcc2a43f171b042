"""The methods, their choice, and the ways that solvers in this field go wrong."""

import gc
import itertools
import weakref

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, Ridge

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.sums.methods import ridge

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")

W = mo.Block("W")
DATA = related_tasks(4, 20, 6)
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((30, 8)) + 1, RNG.standard_normal((30, 3)) + 2


def certified(objective, **options):
    problem = objective if isinstance(objective, mo.Problem) else mo.Problem(objective)
    solution = problem.solve(**options)
    assert solution.status == "optimal"
    return solution


def restated(X=DATA.X, y=DATA.y, **options):
    return mo.Tasks(X, y, task=DATA.task, **options)


@pytest.mark.parametrize(
    "method", ["working_set", "coordinate_descent", "projected_newton", "admm", "splitting"]
)
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_agrees_with_multi_task_lasso(method, layout):
    peer = MultiTaskLasso(alpha=0.2, tol=1e-12).fit(X, Y)
    problem = F.multi_task_lasso(mo.Tasks(layout(X), Y), 2 * len(X) * 0.2, intercept=True)
    solution = certified(problem, tol=1e-12, method=method)
    assert solution["W"] == pytest.approx(peer.coef_.T, abs=1e-6)
    assert solution.predict(X) == pytest.approx(peer.predict(X), abs=1e-5)
    assert list(solution.support) == list(np.flatnonzero(peer.coef_.any(axis=0)))


@pytest.mark.parametrize("rows", [30, 5])
def test_agrees_with_ridge(rows):
    weights = np.linspace(1, 2, rows)
    data = mo.Tasks(X[:rows], Y[:rows], sample_weight=weights)
    solution = certified(mo.squared_loss(data, W, intercept=True) + 2 * mo.ridge(W))
    peer = Ridge(alpha=2).fit(X[:rows], Y[:rows], weights)
    assert solution.method == "direct"
    assert solution["W"] == pytest.approx(peer.coef_.T)
    assert solution["intercept"] == pytest.approx(peer.intercept_)


def test_agrees_with_logistic_regression_and_predicts_the_users_labels():
    labels = np.where(Y[:, 0] + X[:, 0] > 3, "yes", "no")
    loss = mo.logistic_loss(mo.Tasks(X, labels), W, intercept=True)
    solution = certified(3 * loss + mo.ridge(W) / 2, tol=1e-12)
    peer = LogisticRegression(C=3, tol=1e-12).fit(X, labels)
    assert solution["W"] == pytest.approx(peer.coef_.T, abs=1e-5)
    assert list(solution.predict(X)) == list(peer.predict(X))


@pytest.mark.parametrize(
    ("penalty", "method", "reason"),
    [
        (mo.ridge(W) + mo.mean_regularized(W), "direct", "quadratic"),
        (mo.ridge(W) + mo.l1(W) + mo.row_sparse(W), "coordinate_descent", "separable"),
        (mo.nuclear(W) + mo.l1(W), "admm", "nuclear(W)"),
        (mo.ridge(W) + mo.at_most_rows(W, 2), "branch_and_bound", "not convex"),
    ],
)
def test_the_choice_of_method_is_recorded(penalty, method, reason):
    solution = certified(mo.squared_loss(DATA, W) + penalty)
    assert solution.method == method
    assert reason in solution.reason


@pytest.mark.parametrize("solver", ["SCS", "OSQP", "clarabel"])
def test_any_solver_can_be_forced_and_solving_twice_keeps_no_state(solver):
    problem = F.lasso(DATA, 5)
    problem.solve(method="reference", solver=solver, tol=0.5)
    solution = certified(problem, method="reference", solver=solver)
    assert solver.upper() in solution.reason
    assert solution.objective == pytest.approx(problem.solve().objective, rel=1e-6)


def test_the_reference_takes_a_tall_nuclear_norm_row_by_row():
    problem = F.trace_norm(related_tasks(3, 30, 40), 20)
    reference = certified(problem, method="reference")
    assert "CLARABEL" in reference.reason
    assert reference.objective == pytest.approx(problem.solve().objective, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "unknown method 'newton'"),
        ({"method": "direct"}, r"nuclear\(W\) is not"),
        ({"method": "working_set"}, r"nuclear\(W\) is not"),
        ({"method": "reference", "solver": "OSQP"}, "quadratic programs only"),
        ({"method": "reference", "solver": "CLARABEL"}, "too big for CLARABEL.*order 300.*SCS"),
        ({"mu": 1}, "no option 'mu'"),
        ({"tol": 0}, "tol must be"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        F.trace_norm(related_tasks(150, 2, 150), 1).solve(**options)


@pytest.mark.parametrize(
    "limit", [{"max_iter": 1}, {"time_limit": 1e-9}, {"callback": lambda r: True}]
)
def test_a_limit_warns_and_returns_a_true_gap(limit):
    problem = F.low_rank_row_sparse(DATA, 20, 12)
    with pytest.warns(mo.LimitWarning):
        stopped = problem.solve(method="splitting", **limit)
    assert stopped.status == "limit"
    assert stopped.bound < problem.solve().objective < stopped.objective


def test_growing_mu_freezes_alm_and_the_gap_says_so():
    with pytest.warns(mo.LimitWarning):
        frozen = F.low_rank_row_sparse(DATA, 20, 12).solve(method="alm", mu=1, growth=3)
    assert frozen.gap > 1e-4


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.trace_norm, F.calibrated])
def test_tiny_units_give_the_same_support_and_a_scaled_answer(make):
    weight = 3.0 if make is F.calibrated else 150.0
    small = make(restated(y=1e-6 * DATA.y), weight * (1 if make is F.calibrated else 1e-6))
    usual, tiny = certified(make(DATA, weight), tol=1e-10), certified(small, tol=1e-10)
    assert list(tiny.support) == list(usual.support)
    assert 1e6 * tiny["W"] == pytest.approx(usual["W"], abs=1e-4)


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.low_rank_row_sparse])
def test_noiseless_wide_data_with_a_tiny_penalty_has_a_gap_relative_to_the_objective(make):
    data = related_tasks(3, 10, 20, noise=0)
    solution = certified(make(data, 1e-4))
    assert (
        solution.objective - solution.bound <= 1e-6 * solution.objective < 1e-10 * data.y @ data.y
    )


@pytest.mark.parametrize(
    "penalty", [0 * mo.nuclear(W), mo.l1(W, np.zeros(8))], ids=["term", "features"]
)
def test_zero_weights_give_least_squares(penalty):
    solution = certified(mo.squared_loss(mo.Tasks(X, Y), W) + penalty)
    assert solution["W"] == pytest.approx(np.linalg.lstsq(X, Y)[0])


def test_an_unpenalised_feature_is_fitted_while_the_rest_vanish():
    solution = certified(mo.squared_loss(mo.Tasks(X, Y), W) + 1e6 * mo.row_sparse(W, np.arange(8)))
    assert list(solution.support) == [0]
    assert solution["W"][:1] == pytest.approx(np.linalg.lstsq(X[:, :1], Y)[0], rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "splitting", "alm"])
def test_zero_targets_give_zero(method):
    solution = certified(F.multi_task_lasso(restated(y=0 * DATA.y), 1), method=method)
    assert solution.objective == 0
    assert not solution["W"].any()


def test_an_exact_fit_is_optimal():
    truth = np.tile(np.arange(8.0)[:, None], 3)
    loss = mo.squared_loss(mo.Tasks(X, X @ truth), W)
    for coupling in (mo.mean_regularized(W), mo.graph_fused(W, nx.path_graph(3))):
        assert certified(loss + coupling)["W"] == pytest.approx(truth, abs=1e-8)


@pytest.mark.parametrize("loss", [mo.squared_loss, mo.huber_loss, mo.residual_norm])
def test_integer_sample_weights_are_repeated_rows(loss):
    counts = np.arange(DATA.n_rows) % 3
    fits = [
        loss(data, W, intercept=True)
        for data in (
            restated(sample_weight=counts),
            DATA.take(np.repeat(np.arange(DATA.n_rows), counts)),
        )
    ]
    largest = [mo.vanishing_weight(fit, mo.row_sparse(W)) for fit in fits]
    optima = [certified(fit + largest[0] / 4 * mo.row_sparse(W)).objective for fit in fits]
    assert largest[0] == pytest.approx(largest[1], rel=1e-4)
    assert optima[0] == pytest.approx(optima[1], rel=1e-6)


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.low_rank_row_sparse])
@pytest.mark.parametrize("shape", [(4, 20, 6), (2, 9, 3)])
def test_a_warm_start_from_other_data_reaches_the_cold_optimum(make, shape):
    earlier = make(related_tasks(*shape, seed=5), 3).solve()
    warm = certified(make(DATA, 20), start=earlier)
    assert warm.objective == pytest.approx(make(DATA, 20).solve().objective, rel=1e-6)


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.trace_norm])
@pytest.mark.parametrize("n_features", [5, 60])
def test_sparse_data_with_an_intercept_matches_dense_and_is_not_modified(make, n_features):
    sparse = sp.random_array((DATA.n_rows, n_features), density=0.2, rng=0, format="csr")
    before = sparse.copy()
    optima = [
        certified(make(restated(x), 8, intercept=True)).objective
        for x in (sparse, sparse.toarray())
    ]
    assert optima[0] == pytest.approx(optima[1], rel=1e-6)
    assert (sparse != before).nnz == 0


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.trace_norm])
def test_wide_sparse_data_is_never_densified(make):
    tracemalloc = pytest.importorskip("tracemalloc")
    sparse = sp.random_array((600, 20_000), density=1e-3, rng=0, format="csr")
    data = mo.Tasks(sparse, RNG.standard_normal(600), task=np.arange(600) % 2)
    small = mo.Tasks(sparse[:40, :3000], data.y[:40], task=data.task[:40])
    make(small, 1, intercept=True).solve()  # the same code, since compiling it allocates too
    tracemalloc.start()
    certified(make(data, 3, intercept=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 600 * 20_000 / 3


def test_the_matrix_free_step_matches_the_factorised_one(monkeypatch):
    expected = certified(F.trace_norm(restated(), 20, intercept=True)).objective
    monkeypatch.setattr(ridge, "_LARGEST_ORDER", 0)
    assert certified(F.trace_norm(restated(), 20, intercept=True)).objective == pytest.approx(
        expected
    )


@pytest.mark.parametrize("make", [F.multi_task_lasso, F.low_rank_row_sparse, F.mean_regularized])
@pytest.mark.parametrize(
    "data",
    [
        mo.Tasks(X, Y[:, 0], task=np.arange(30) > 0),
        mo.Tasks(X, Y[:, 0]),
        mo.Tasks(X[:, :1], Y),
        mo.Tasks(np.column_stack([X, X[:, 0], np.ones(30), np.zeros(30)]), Y),
        restated(np.column_stack([DATA.X, DATA.task])),
    ],
    ids=["one-row task", "one task", "one feature", "duplicate and constant", "constant in a task"],
)
def test_degenerate_shapes_are_certified(make, data):
    problem = make(data, 2, intercept=True)
    assert certified(problem).objective == pytest.approx(
        problem.to_cvxpy().solve("CLARABEL"), rel=2e-6
    )


def test_a_task_of_one_class_trains_unless_no_minimum_exists():
    data = restated(y=np.where(DATA.task == 2, 1, np.sign(DATA.y)))
    assert certified(F.mean_regularized(data, 1, 0.1, loss="logistic"))["W"][:, 2].any()
    certified(F.multi_task_lasso(data, 1, loss="hinge", intercept=True))
    with pytest.raises(ValueError, match="no minimum: task 2 has one class"):
        F.multi_task_lasso(data, 1, loss="logistic", intercept=True)


def test_separable_classes_have_no_minimum_unless_something_stops_the_weights():
    loss = mo.logistic_loss(mo.Tasks(X[:, :1] - 1, X[:, 0] < 1), W)
    with pytest.raises(ValueError, match="no minimum: the classes can be separated"):
        mo.Problem(loss)
    assert certified(loss + mo.nonnegative(W)).objective == pytest.approx(30 * np.log(2))


@pytest.mark.parametrize(
    "other", [mo.box(W, upper=0.5), mo.nuclear_ball(W, 4.8), mo.at_most_rows(W, 2)], ids=repr
)
def test_conflicting_constraints_are_named(other):
    with pytest.raises(ValueError, match="conflict"):
        mo.Problem(mo.squared_loss(DATA, W) + mo.box(W, 1, name="floor") + other).solve()


def test_stacked_norms_leave_exact_zeros_and_exact_rank():
    solution = certified(mo.squared_loss(DATA, W) + 80 * mo.nuclear(W) + 60 * mo.row_sparse(W))
    assert np.linalg.matrix_rank(solution["W"]) < len(solution.support) < 6


@pytest.mark.parametrize("method", ["auto", "reference"])
def test_a_row_budget_matches_enumeration(method):
    def refit(support):
        return np.sum((Y - X[:, support] @ np.linalg.lstsq(X[:, support], Y)[0]) ** 2)

    best = min(map(list, itertools.combinations(range(8), 2)), key=refit)
    solution = certified(mo.squared_loss(mo.Tasks(X, Y), W) + mo.at_most_rows(W, 2), method=method)
    assert list(solution.support) == best
    assert solution.objective == pytest.approx(refit(best), rel=1e-6)


def test_an_unfinished_search_claims_no_more_than_it_proved():
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + mo.at_most_rows(W, 3))
    early, finished = problem.solve(nodes=2), certified(problem)
    assert early.status == "unproved"
    assert early.bound < finished.objective <= early.objective * (1 + 1e-6)
    assert len(early.support) <= 3


def test_a_solve_frees_its_data_without_waiting_for_the_cycle_collector():
    gc.disable()
    try:
        data = related_tasks()
        alive = weakref.ref(data)
        F.low_rank_row_sparse(data).solve()
        del data
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("held", [lambda W: [], lambda W: [W.sum() == 1, mo.l1(W) <= 3]])
def test_a_dropped_problem_frees_its_data_without_the_collector(held):
    rng, block = np.random.default_rng(0), mo.Block("W")
    gc.disable()
    try:
        data = mo.Tasks(rng.normal(size=(300, 60)), rng.normal(size=(300, 8)))
        rows = weakref.ref(data.X)
        mo.Problem(mo.squared_loss(data, block), held(block)).solve(max_iter=2, warn=False)
        del data
        assert rows() is None
    finally:
        gc.enable()
