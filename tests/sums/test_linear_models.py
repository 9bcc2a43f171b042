"""The methods that the sums share with the linear machines, against bare CVXPY."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W = mo.Block("W")
N, D, T = 40, 12, 3
RNG = np.random.default_rng(0)
X = sp.random_array((N, D), density=0.4, format="csr", rng=RNG)
Y = X @ RNG.normal(size=(D, T)) + 0.3 * RNG.normal(size=(N, T))
SIGNS, COUNTS = np.where(np.median(Y) < Y, 1.0, -1.0), np.round(np.exp(Y))
TAU, WEIGHTS = np.array([0.2, 0.5, 0.9]), RNG.uniform(0.5, 3, D)

#: The loss, its targets and options, and each prediction's loss in CVXPY.
LOSSES = {
    "hinge": (mo.hinge_loss, SIGNS, {}, lambda f: cp.pos(1 - cp.multiply(SIGNS, f))),
    "quantile": (
        mo.quantile_loss,
        Y,
        {"tau": TAU},
        lambda f: cp.pos(f - Y) + cp.multiply(TAU[None], Y - f),
    ),
    "epsilon": (mo.epsilon_loss, Y, {"epsilon": 0.2}, lambda f: cp.pos(cp.abs(f - Y) - 0.2)),
    "squared": (mo.squared_loss, Y, {}, lambda f: cp.square(f - Y)),
    "logistic": (mo.logistic_loss, SIGNS, {}, lambda f: cp.logistic(-cp.multiply(SIGNS, f))),
}
PENALTIES = {
    "ridge": (0.3 * mo.ridge(W), lambda V: 0.3 * cp.sum_squares(V)),
    "weighted": (
        mo.ridge(W, weights=WEIGHTS),
        lambda V: cp.sum(WEIGHTS @ cp.square(V)),
    ),
    "graph": (
        mo.ridge(W) + 2 * mo.graph_smooth(W, nx.path_graph(T)),
        lambda V: cp.sum_squares(V) + 2 * cp.sum_squares(V[:, 1:] - V[:, :-1]),
    ),
    "mean": (
        mo.ridge(W) + 2 * mo.mean_regularized(W),
        lambda V: cp.sum_squares(V) + 2 * cp.sum_squares(V @ (np.eye(T) - 1 / T)),
    ),
}


@pytest.mark.parametrize(
    ("loss", "penalty", "intercept", "missing"),
    [
        ("hinge", "ridge", False, False),
        ("hinge", "weighted", True, True),
        ("hinge", "mean", False, True),
        ("quantile", "ridge", True, False),
        ("quantile", "graph", False, False),
        ("epsilon", "weighted", True, False),
        ("squared", "mean", True, False),
        ("squared", "ridge", True, True),
        ("logistic", "weighted", True, False),
        ("logistic", "graph", True, True),
        ("logistic", "ridge", False, True),
    ],
)
def test_each_method_agrees_with_cvxpy(loss, penalty, intercept, missing):
    (make, y, options, each), (term, by_cvxpy) = LOSSES[loss], PENALTIES[penalty]
    seen = np.random.default_rng(1).random((N, T)) >= 0.2 * missing
    V, b = cp.Variable((D, T)), cp.Variable((1, T))
    f = X @ V + intercept * np.ones((N, 1)) @ b
    optimum = cp.Problem(cp.Minimize(2 * cp.sum(each(f)[seen]) + by_cvxpy(V))).solve("CLARABEL")

    data = mo.Tasks(X, np.where(seen, y, np.nan))
    problem = mo.Problem(2 * make(data, W, intercept=intercept, **options) + term)
    is_dual = loss != "logistic" and not (intercept and penalty in ("graph", "mean"))
    assert ("dual_coordinate_descent" in problem.methods) == is_dual
    for method in ("newton_cg", "dual_coordinate_descent")[: 1 + is_dual]:
        solution = problem.solve(1e-7, method, **({"batch": 2} if method == "newton_cg" else {}))
        assert solution.status == "optimal", method
        assert solution.objective == pytest.approx(optimum, rel=3e-7)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (mo.ridge(W) + mo.l1(W), "is not a ridge"),
        (mo.ridge(W, weights=np.arange(D)), "no ridge"),
        (mo.ridge(W, weights=WEIGHTS) + mo.mean_regularized(W), "weights of their own"),
    ],
)
def test_what_they_cannot_take_is_named(term, cause):
    with pytest.raises(ValueError, match=cause):
        mo.Problem(mo.squared_loss(mo.Tasks(X, Y), W) + term).solve(method="newton_cg")


@pytest.fixture(scope="module")
def documents():
    rng = np.random.default_rng(2)
    X = sp.random_array((600, 900), density=0.02, format="csr", rng=rng)
    scores = X @ rng.normal(size=(900, 5)) + rng.logistic(size=(600, 5))
    return mo.Tasks(X, scores > np.quantile(scores, [0.5, 0.6, 0.9, 0.95, 0.99]))


@pytest.mark.parametrize(
    ("loss", "method"),
    [(mo.hinge_loss, "dual_coordinate_descent"), (mo.logistic_loss, "newton_cg")],
)
def test_auto_takes_them_on_a_large_sparse_design(documents, loss, method):
    problem = mo.Problem(loss(documents, W, intercept=True) + mo.ridge(W))
    solution = problem.solve()
    assert (solution.status, solution.method) == ("optimal", method)
    assert problem.solve(1e-9, start=solution).status == "optimal"


@pytest.mark.parametrize(
    ("method", "limit"),
    [
        ("newton_cg", "max_steps"),
        ("newton_cg", "max_products"),
        ("dual_coordinate_descent", "max_passes"),
    ],
)
def test_a_limit_is_reported_with_a_true_bound(documents, method, limit):
    problem = mo.Problem(mo.hinge_loss(documents, W) + mo.ridge(W))
    with pytest.warns(mo.LimitWarning, match=f"{limit}=2"):
        rough = problem.solve(method=method, **{limit: 2})
    assert rough.bound <= problem.solve().objective <= rough.objective
