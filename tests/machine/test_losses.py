"""`kernel_machine` with each loss, against bare CVXPY and scikit-learn."""

import json

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import xlogy
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import PoissonRegressor
from sklearn.svm import SVR

import mtlopt as mo
from formulations.frmtl import model as bare
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.cli import main
from mtlopt.data.generators import planar_tasks
from tests.machine.cases import assert_brackets, both_kernels, distinct_methods, rbf, solved

RNG = np.random.default_rng(0)
X, TASK = RNG.normal(size=(36, 3)), np.arange(36) % 3
SIGNAL = X[:, 0] * (1 + TASK / 2) + np.sin(2 * X[:, 1]) + RNG.normal(size=36) / 2
TAU = np.array([0.2, 0.5, 0.9])
COUNTS, SIGNS = RNG.poisson(np.exp(SIGNAL)), np.sign(SIGNAL)
# The targets, the options and the definition of each loss.
LOSSES = {
    "squared": (3 + SIGNAL, {}, lambda y, f: cp.square(y - f)),
    "huber": (3 + SIGNAL, {"delta": 0.4}, lambda y, f: cp.huber(y - f, 0.4)),
    "epsilon": (3 + SIGNAL, {"epsilon": 0.3}, lambda y, f: cp.pos(cp.abs(y - f) - 0.3)),
    "quantile": (
        3 + SIGNAL,
        {"tau": TAU},
        lambda y, f: cp.multiply(TAU[TASK], y - f) + cp.pos(f - y),
    ),
    "poisson": (COUNTS, {}, lambda y, f: cp.exp(f) - cp.multiply(y, f) + xlogy(y, y) - y),
    "logistic": (SIGNS, {}, lambda y, f: cp.logistic(-cp.multiply(y, f))),
    "hinge": (SIGNS, {}, lambda y, f: cp.pos(1 - cp.multiply(y, f))),
    "squared_hinge": (SIGNS, {}, lambda y, f: cp.square(cp.pos(1 - cp.multiply(y, f)))),
}
every_loss = pytest.mark.parametrize("loss", LOSSES)
EDGES = [(0, 1, 2.0), (0, 2, 0.5)]
TREE = nx.DiGraph([(u, v, {"weight": a}) for u, v, a in EDGES])
STRUCTURES = [
    (mo.Star(2), lambda W: bare.star_penalty(W, 2)),
    (mo.Tree(TREE, 2), lambda W: bare.tree_penalty(W, 2, 0, EDGES)),
    (mo.Graph(TREE, 2), lambda W: bare.graph_penalty(W, 2, EDGES)),
]


def posed(loss, kernel=None, structure=STRUCTURES[0][0], bias="shared", X=X, C=0.7):
    y, options, _ = LOSSES[loss]
    return F.kernel_machine(mo.Tasks(X, y, TASK), loss, C, kernel, structure, bias, **options)


@every_loss
@both_kernels
@pytest.mark.parametrize("bias", ["penalized", "none", "shared"])
def test_every_method_reaches_the_bare_optimum(loss, kernel, bias):
    turn = list(LOSSES).index(loss) + len(bias)
    (structure, penalty), (y, _, definition) = STRUCTURES[turn % 3], LOSSES[loss]
    features = X if kernel == mo.Linear() else np.linalg.cholesky(rbf(X, X))
    features = np.c_[features, np.full(36, bias == "penalized")]
    W = cp.Variable((features.shape[1], 3))
    f = cp.sum(cp.multiply(features, W.T[TASK]), axis=1) + (bias == "shared") * cp.Variable()
    model = cp.Problem(cp.Minimize(penalty(W) + 0.7 * cp.sum(definition(y, f))))
    optimum, problem = (
        model.solve(solver="CLARABEL", tol_gap_rel=1e-9),
        posed(loss, kernel, structure, bias),
    )
    for method in distinct_methods(problem):
        assert_brackets(solved(problem, method=method), optimum)
    assert problem.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)


@every_loss
def test_a_low_rank_model_is_the_one_that_was_valued(loss):
    data, (_, options, definition) = planar_tasks(300), LOSSES[loss]
    signal = np.sin(data.X[:, 0]) + np.random.default_rng(0).normal(size=1800) / 2
    y = {"poisson": np.round(np.exp(signal))}.get(loss, signal)
    y = np.sign(y) if LOSSES[loss][0] is SIGNS else y
    if loss == "quantile":
        options, definition = {}, lambda y, f: cp.abs(y - f) / 2
    M = 1 + np.eye(3)
    s = solved(
        F.kernel_machine(
            mo.Tasks(data.X, y, data.task), loss, 1, mo.RBF(0.1), M, "shared", **options
        )
    )
    anchors, U = data.X[s["pivots"]], s["coefficients"]
    assert len(anchors) < 200
    penalty = np.vdot(rbf(anchors, anchors, 0.1) @ U, U @ M) / 2
    fit = definition(y, cp.Constant(s.decision_function(data.X, data.task))).value.sum()
    assert s.objective == pytest.approx(penalty + fit, rel=1e-8)


@every_loss
@pytest.mark.parametrize("columns", ["timestamps", "sentinel", "constant"])
def test_raw_columns_certify(loss, columns):
    times = 1.7e9 + 3e7 * np.random.default_rng(1).random(36)
    extra = {
        "timestamps": np.c_[1e3 * times, times + 86_400 * X[::-1, 0]],
        "sentinel": np.r_[999_999_999, X[::-1, 0][1:]],
        "constant": np.full(36, 1.7e9),
    }[columns]
    solved(posed(loss, X=np.c_[X, extra]))


@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon", "quantile"])
@both_kernels
def test_a_shared_bias_absorbs_the_targets_level(loss, kernel):
    y, options = np.round(SIGNAL * 64) / 64, LOSSES[loss][1]
    near, far = (
        F.kernel_machine(mo.Tasks(X, y + level, TASK), loss, 1, kernel, bias="shared", **options)
        for level in (0, 1e8)
    )
    assert_brackets(solved(far), solved(near, 1e-9).objective)
    assert mo.verify(far, np.zeros(36)).verdict == "fail"


@both_kernels
@pytest.mark.parametrize(
    ("loss", "y"),
    [("squared", np.full(36, 7.1)), ("epsilon", 5 + SIGNS / 20), ("poisson", np.full(36, 3))],
)
def test_a_constant_that_fits_exactly_is_optimal(loss, y, kernel):
    solution = solved(F.kernel_machine(mo.Tasks(X, y, TASK), loss, 1, kernel, bias="shared"))
    assert solution.objective < 1e-25
    assert solution.predict(X, TASK) == pytest.approx(y, abs=0.1 * (loss == "epsilon") + 1e-13)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_shared_design_with_gaps_and_weights_equals_its_repeated_rows(form):
    Y, weights = X + SIGNAL[:, None], np.arange(36) % 3
    Y[::5, 1] = np.nan
    rows, task = np.repeat(np.nonzero(Y == Y), weights[np.nonzero(Y == Y)[0]], axis=1)
    shared, stacked = (
        F.kernel_machine(data, "quantile", 1, mo.RBF(0.3), tau=TAU)
        for data in (
            mo.Tasks(form(X), Y, sample_weight=weights),
            mo.Tasks(X[rows], Y[rows, task], task),
        )
    )
    assert_brackets(solved(shared), solved(stacked, 1e-9).objective)


def test_scikit_learn_agrees():
    data, new, one = mo.Tasks(X, 3 + SIGNAL), X[::-1] + 0.2, {"structure": [[1]]}
    ridge = solved(F.kernel_machine(data, C=2, kernel=mo.RBF(0.3), bias="none", **one), 1e-11)
    peer = KernelRidge(alpha=1 / 4, kernel="rbf", gamma=0.3).fit(X, data.y)
    np.testing.assert_allclose(ridge.predict(new), peer.predict(new), atol=1e-5)
    np.testing.assert_allclose(ridge["alpha"], peer.dual_coef_, atol=1e-4)

    problem = F.kernel_machine(data, "epsilon", 2, mo.RBF(0.3), bias="shared", epsilon=0.2, **one)
    peer, alpha = SVR(C=2, gamma=0.3, epsilon=0.2, tol=1e-9).fit(X, data.y), np.zeros(36)
    alpha[peer.support_] = peer.dual_coef_[0]
    np.testing.assert_allclose(solved(problem, 1e-10).predict(new), peer.predict(new), atol=1e-4)
    assert mo.verify(problem, alpha).verdict == "pass"
    assert mo.verify(problem, -alpha).causes == ("negated alpha",)
    alpha[:] = 0
    peer = SVR(C=1, gamma=0.3, epsilon=0.2, tol=1e-9).fit(X, data.y)
    alpha[peer.support_] = peer.dual_coef_[0]
    assert mo.verify(problem, alpha).fitted_weights == pytest.approx({"C": 0.5})

    counts = solved(
        F.kernel_machine(mo.Tasks(X, COUNTS), "poisson", 2, bias="shared", **one), 1e-11
    )
    peer = PoissonRegressor(alpha=1 / 72, tol=1e-10, solver="newton-cholesky").fit(X, COUNTS)
    np.testing.assert_allclose(counts.predict(new), peer.predict(new), rtol=1e-5)


@every_loss
def test_verify_export_and_saving(loss, tmp_path):
    problem = posed(loss, mo.RBF(0.3), STRUCTURES[1][0])
    solution = solved(problem, 1e-9)
    assert mo.verify(problem).verdict == "pass"
    report = mo.verify(problem, solution)
    assert report.verdict == "pass" and report.residuals["alpha"] < 1e-3
    assert mo.verify(problem, 0.8 * solution["alpha"]).verdict == "fail"
    for suffix in ("npz", "mat"):
        mo.save_instance(problem, tmp_path / f"instance.{suffix}")
        assert_brackets(
            solved(mo.load_instance(tmp_path / f"instance.{suffix}")), solution.objective
        )
    solution.save(tmp_path / "model")
    scores, predicted = (
        solution.decision_function(X, TASK),
        mo.load(tmp_path / "model").predict(X, TASK),
    )
    expected = np.sign(scores) if LOSSES[loss][0] is SIGNS else scores
    np.testing.assert_allclose(predicted, np.exp(scores) if loss == "poisson" else expected)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_solver_suite_takes_a_loss(loss):
    def solver(problem):
        return problem.solve(1e-8)["alpha"]

    assert mo.check_solver(solver, "kernel_machine", loss=loss, kernel=mo.RBF(0.5), save=False)


@pytest.mark.parametrize("loss", ["epsilon", "poisson"])
def test_the_regressor_and_the_command_line_pose_the_same_problem(loss, tmp_path, capsys):
    y, options, _ = LOSSES[loss]
    known = solved(posed(loss, mo.RBF(0.3)), 1e-9)
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=TASK)
    settings = {"gamma": 0.3, "lam": 2, "task": "site", "standardize": False, "tol": 1e-9}
    regressor = E.KernelRegressor(0.7, loss=loss, **settings, **options).fit(frame, y)
    np.testing.assert_allclose(regressor.predict(frame), known.predict(X, TASK), rtol=1e-3)
    assert regressor.score(frame, y) > 0.3

    frame.assign(y=y).to_csv(file := tmp_path / "rows.csv", index=False)
    flags = f"--target y --task site --loss {loss} -C 0.7 --kernel rbf --gamma 0.3 --lam 2 --json"
    flags += " --no-standardize --tol 1e-9" + "".join(f" --{k} {v}" for k, v in options.items())
    assert run("solve", "kernel_machine", file, *flags.split(), "-o", tmp_path / "model") == 0
    assert json.loads(capsys.readouterr().out)["objective"] == pytest.approx(known.objective)
    assert run("predict", tmp_path / "model", file, "--json") == 0
    predicted = json.loads(capsys.readouterr().out)["prediction"]
    np.testing.assert_allclose(predicted, known.predict(X, TASK), rtol=1e-3)


def run(*arguments):
    try:
        return main(list(map(str, arguments)))
    except SystemExit as end:
        return end.code


def test_cross_validation_prefers_a_cost_that_fits():
    search = E.KernelRegressorCV(grid={"C": [1e-4, 1]}, cv=3).fit(X, SIGNAL)
    assert search.best_params_["C"] == 1


DATA = mo.Tasks(X, SIGNAL, TASK)
ONE_CLASS = mo.Tasks(X, SIGNS, TASK, sample_weight=SIGNS > 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.kernel_machine(DATA, "absolute"), "unknown loss 'absolute'"),
        (lambda: F.kernel_machine(DATA, epsilon=0.1), "epsilon is for loss='epsilon'"),
        (lambda: F.kernel_machine(DATA, "epsilon", epsilon=-1), "epsilon must be"),
        (lambda: F.kernel_machine(DATA, "huber", delta=0), "delta must be"),
        (lambda: F.kernel_machine(DATA, "quantile", tau=1), "tau must be between"),
        (lambda: F.kernel_machine(DATA, "quantile", tau=[0.1, 0.9]), "each of 3 tasks"),
        (lambda: F.kernel_machine(DATA, "poisson"), "needs counts"),
        (lambda: F.kernel_machine(DATA, "hinge"), "two classes"),
        (lambda: F.kernel_machine(mo.Tasks(X, ["a", "b"] * 18)), "must hold real numbers"),
        (
            lambda: F.kernel_machine(mo.Tasks(X, 0 * COUNTS), "poisson", bias="shared"),
            "no count above zero",
        ),
        (lambda: F.kernel_machine(ONE_CLASS, "logistic", bias="shared"), "one class only"),
        (lambda: posed("poisson").solve(method="dual_cd"), "piecewise linear or quadratic"),
        (lambda: E.KernelRegressor(loss="hinge").fit(X, SIGNS), "unknown loss 'hinge'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("loss", ["squared", "huber", "epsilon", "quantile"])
def test_a_regression_follows_its_targets_level_by_default(loss):
    y = np.sin(X[:, 0])
    low, high = (
        solved(F.kernel_machine(mo.Tasks(X, y + level, TASK), loss, kernel=mo.RBF(0.3)), 1e-9)
        for level in (0, 5000)
    )
    np.testing.assert_allclose(high.predict(X, TASK) - 5000, low.predict(X, TASK), atol=1e-3)
