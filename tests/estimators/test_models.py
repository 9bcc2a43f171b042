import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, Ridge
from sklearn.svm import SVC

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from tests.estimators.samples import distance, features, numbered, sites

V, W = mo.Block("V"), mo.Block("W")
REGRESSORS = [
    E.LowRankRowSparseRegressor(),
    E.TSKRegressor(),
    E.MultiTaskRegressor(5 * mo.nuclear(V) + 2 * mo.l1(W)),
]
CLASSIFIERS = [E.FrMTLClassifier(), E.RMTLClassifier(kernel="linear"), E.MultiTaskClassifier()]


@pytest.mark.parametrize("estimator", REGRESSORS + CLASSIFIERS, ids=lambda e: type(e).__name__)
def test_a_frame_an_array_and_a_pickle_agree(estimator):
    X, y = sites(classes=estimator in CLASSIFIERS)
    before = X.copy()
    named = clone(estimator).set_params(task="site").fit(X, y)
    placed = clone(estimator).set_params(task=-1).fit(numbered(X), y)
    assert named.tasks_ == ("east", "north", "south", "west")
    assert named.gap_ == named.solution_.gap <= 1e-6
    assert named.score(X, y) > 0.85
    assert placed.solution_.objective == pytest.approx(named.solution_.objective, rel=2e-6)
    assert_array_equal(pickle.loads(pickle.dumps(named)).predict(X), named.predict(X))
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("estimator", [REGRESSORS[0], *CLASSIFIERS[1:]], ids=str)
def test_sparse_input_gives_the_dense_optimum(estimator):
    X, y = sites(classes=estimator in CLASSIFIERS)
    X = numbered(X) * [1, 0.1, 1, 1, 0.01, 1]
    estimator = clone(estimator).set_params(task=5, standardize=False)
    objective = estimator.fit(X, y).solution_.objective
    assert estimator.fit(sp.csc_array(X), y).solution_.objective == pytest.approx(objective, 1e-4)
    assert estimator.predict(sp.coo_array(X)).shape == y.shape


def test_the_regressors_solve_their_formulations():
    X, y = sites()
    data = mo.Tasks(features(X), y, X["site"]).standardized()
    for estimator, problem in [
        (E.LowRankRowSparseRegressor(9, 6), F.low_rank_row_sparse(data, 9, 6, intercept=True)),
        (E.TSKRegressor(9, 6, rules=2, fuzzifier=2), F.tsk(data, 2, 9, 6, intercept=True)),
    ]:
        solution = estimator.set_params(task="site").fit(X, y).solution_
        assert solution.objective == pytest.approx(problem.solve().objective, rel=2e-6)
    assert "IF   a is about" in solution.rules("east")


def test_ridge_with_its_coefficients_in_raw_units():
    X, y = sites()
    ours = E.MultiTaskRegressor(mo.ridge(W), alpha=3, task="site").fit(X, y)
    scale = features(X).std(ddof=0)
    for t, site in enumerate(ours.tasks_):
        rows = (X["site"] == site).to_numpy()
        peer = Ridge(3).fit(features(X)[rows] / scale, y[rows])
        assert_allclose(ours.coef_[t], peer.coef_ / scale, rtol=1e-6)
        assert ours.intercept_[t] == pytest.approx(peer.intercept_)


def test_a_matrix_of_targets_is_a_shared_design():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 6))
    Y = pd.DataFrame(X[:, :2] @ rng.standard_normal((2, 3)) + 1, columns=list("pqr"))
    ours = E.MultiTaskRegressor(8 * mo.row_sparse(W), standardize=False, tol=1e-12).fit(X, Y)
    assert ours.tasks_ == ("p", "q", "r")
    assert distance(ours.coef_, MultiTaskLasso(0.1, tol=1e-12).fit(X, Y).coef_) < 1e-6
    Y.iloc[::3, 0] = np.nan
    assert ours.fit(X, Y).score(X, Y) > 0.8


def test_logistic_probabilities_match_scikit_learn():
    X, y = sites(classes=True)
    X = (features(X) - features(X).mean()) / features(X).std()
    ours = E.MultiTaskClassifier(mo.ridge(W) / 2, fit_intercept=True, standardize=False, tol=1e-12)
    peer = LogisticRegression(tol=1e-10).fit(X, y)
    assert distance(ours.fit(X, y).predict_proba(X), peer.predict_proba(X)) < 1e-5
    assert not hasattr(ours.set_params(loss="hinge"), "predict_proba")


def test_rmtl_on_one_task_is_libsvm():
    X, y = sites(classes=True)
    X = features(X)[["a", "d"]]
    ours = E.RMTLClassifier(2, gamma=0.5, structure=[[1.0]], bias="shared", standardize=False)
    peer = SVC(C=2, gamma=0.5, tol=1e-9).fit(X, y)
    ours.set_params(tol=1e-10).fit(X, y)
    assert distance(ours.decision_function(X), peer.decision_function(X)) < 1e-3


@pytest.mark.parametrize("kind", [F.frmtl, F.rmtl])
def test_alpha_belongs_to_the_rows_as_given_even_if_they_repeat(kind):
    X, y = sites(classes=True, n_rows=12)
    rows = np.random.default_rng(0).integers(len(y), size=70)
    X, y = X.iloc[rows], y[rows]
    estimator = E.FrMTLClassifier if kind is F.frmtl else E.RMTLClassifier
    solution = estimator(gamma=0.2, lam=2, task="site").fit(X, y).solution_
    data = mo.Tasks(features(X), y, X["site"]).standardized()
    assert mo.verify(kind(data, 1, mo.RBF(0.2), mo.Star(2)), {"alpha": solution["alpha"]})
    assert_array_equal(solution.support, np.flatnonzero(solution["alpha"]))


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda e: type(e).__name__)
def test_three_classes_where_a_task_lacks_one(estimator):
    X, y = load_wine(return_X_y=True, as_frame=True)
    X["cellar"] = np.where(y == 2, 0, np.arange(len(y)) // 2 % 2)
    y = np.array(["red", "white", "rose"])[y]
    fitted = clone(estimator).set_params(task="cellar").fit(X[::2], y[::2])
    assert fitted.score(X[1::2], y[1::2]) > 0.9
    assert fitted.decision_function(X).shape == (len(y), 3)
    assert fitted.gap_ == max(solution.gap for solution in fitted.solution_) <= 1e-6


def test_a_task_with_no_rows_is_predicted_from_its_neighbours():
    X, y = sites(classes=True)
    graph = nx.Graph([("east", "new"), ("north", "south"), ("south", "west")])
    fitted = E.FrMTLClassifier(task="site", structure=graph, lam=5).fit(X, y)
    assert_array_equal(fitted.predict(X.assign(site="new")), fitted.predict(X.assign(site="east")))


@pytest.mark.parametrize("standardize", [True, False])
def test_a_task_with_no_rows_gets_the_level_of_the_others(standardize):
    X, y = sites()
    y = y + 100 * y.std()
    options = {"task_names": ["new"], "standardize": standardize, "alpha": 1}
    model = E.MultiTaskRegressor(task="site", **options).fit(X, y)
    assert model.predict(X.assign(site="new")).mean() == pytest.approx(y.mean())


def test_an_unobserved_column_of_targets_gets_the_level_of_the_others():
    X, y = sites()
    Y = np.column_stack([y + 50, y + 70, y * np.nan])
    predicted = E.MultiTaskRegressor(alpha=1).fit(features(X), Y).predict(features(X))
    assert_allclose(predicted.mean(axis=0), y.mean() + np.array([50, 70, 60]))


def test_a_penalized_intercept_survives_saving(tmp_path):
    X, y = sites(classes=True)
    fitted = E.MultiTaskClassifier(task="site").fit(X, y)
    fitted.solution_.save(tmp_path / "model")
    scores = mo.load(tmp_path / "model").decision_function(X, X["site"])
    assert_allclose(scores, fitted.decision_function(X))
    assert_allclose(scores[0], fitted.coef_[0] @ features(X).iloc[0] + fitted.intercept_[0])
    assert_array_equal(fitted.intercept_.shape, (4,))


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("place", None, "'place' is not among X's columns"),
        (6, None, "out of range"),
        (1.0, None, "name or position"),
        (None, lambda X: X.to_numpy(), "numbers outside the task column"),
        ("site", numbered, "X is no DataFrame"),
        ("site", lambda X: X.assign(site=X["site"].where(X.index != 7)), "missing at row 7"),
        (-1, lambda X: numbered(X) / 7, "has a scaler touched"),
    ],
)
def test_a_bad_task_column_is_named(task, change, message):
    X, y = sites()
    with pytest.raises(ValueError, match=message):
        E.MultiTaskRegressor(task=task).fit(change(X) if change else X, y)


def test_an_unknown_task_is_never_pooled():
    X, y = sites()
    with pytest.raises(ValueError, match="unknown task 'mars'"):
        E.MultiTaskRegressor(task="site").fit(X, y).predict(X.assign(site="mars"))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (E.MultiTaskClassifier("l1"), "penalty must be a sum of terms"),
        (E.MultiTaskClassifier(loss="squared"), "unknown loss"),
        (E.MultiTaskClassifier(fit_intercept="yes"), "fit_intercept must be"),
        (E.FrMTLClassifier(kernel="sigmoid"), "unknown kernel"),
        (E.FrMTLClassifier(kernel=mo.Precomputed()), "precomputed"),
        (E.FrMTLClassifier(structure=np.eye(4), lam=2), "structure is a matrix"),
    ],
)
def test_bad_parameters_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.set_params(task="site").fit(*sites(classes=True))


def test_the_ball_flags_other_digits():
    X, y = load_digits(return_X_y=True)
    detector = E.BallNoveltyDetector().fit(X[y == 3][::2])
    assert np.mean(detector.predict(X[y == 3][1::2]) == 1) > 0.8
    assert np.mean(detector.predict(X[y != 3]) == -1) > 0.9


def test_without_contamination_the_threshold_is_the_surface():
    corners = [[0, 0], [2, 0], [0, 2], [2, 2]]
    detector = E.BallNoveltyDetector("linear", contamination=0).fit(corners)
    assert detector.solution_.radius == pytest.approx(2**0.5)
    assert detector.predict([*corners, [1, 2.41], [1, 2.42]]).tolist() == [1, 1, 1, 1, 1, -1]
