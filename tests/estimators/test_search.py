import os

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.metrics import log_loss, make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

import mtlopt as mo
from mtlopt import estimators as E
from tests.estimators.samples import features, sites

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond that edge")

W = mo.Block("W")
FOLDS = E.TaskKFold(2, task="site")


@pytest.mark.parametrize(
    ("name", "grid", "scoring"),
    [
        ("LowRankRowSparseRegressor", {"alpha": [30, 3], "beta": [20, 2]}, None),
        ("TSKRegressor", {"alpha": [30, 3], "rules": [1, 2]}, "neg_mean_absolute_error"),
        ("MultiTaskRegressor", {"penalty": [mo.l1(W), 9 * mo.nuclear(W)]}, None),
        ("MultiTaskClassifier", [{"alpha": [1, 0.1]}, {"standardize": [False]}], "neg_log_loss"),
        ("FrMTLClassifier", {"C": [0.1, 10], "gamma": [0.05, 1], "lam": [1]}, "roc_auc"),
        ("RMTLClassifier", {"C": [0.1, 10]}, "roc_auc"),
    ],
)
def test_warm_paths_score_as_cold_fits_do(name, grid, scoring):
    X, y = sites(classes="Classifier" in name)
    options = {"task": "site", "tol": 1e-9}
    warm = getattr(E, f"{name}CV")(grid=grid, cv=2, scoring=scoring, cv_tol=1e-9, **options)
    cold = GridSearchCV(getattr(E, name)(**options), grid, scoring=scoring, cv=FOLDS).fit(X, y)
    ours = warm.fit(X, y).cv_results_
    order = [ours["params"].index(point) for point in cold.cv_results_["params"]]
    assert_allclose(ours["mean_test_score"][order], cold.cv_results_["mean_test_score"], rtol=1e-3)
    assert warm.best_params_ == cold.best_params_
    assert warm.solution_.objective == pytest.approx(cold.best_estimator_.solution_.objective)
    assert ours["max_gap"].max() <= 1e-9
    assert warm.get_params()["grid"] is grid


def test_each_point_of_a_path_starts_from_the_last(monkeypatch):
    starts, solve = [], mo.Problem.solve

    def recorded(problem, *args, **options):
        starts.append(options["start"] is not None)
        return solve(problem, *args, **options)

    monkeypatch.setattr(mo.Problem, "solve", recorded)
    E.LowRankRowSparseRegressorCV(grid={"alpha": [9, 3, 1]}, cv=2, task="site").fit(*sites())
    assert starts == [False, True, True, False, True, True, False]


def test_the_default_search_recovers_from_a_poor_weight():
    X, y = sites()
    options = {"penalty": 900 * mo.row_sparse(W), "task": "site"}
    assert E.MultiTaskRegressor(**options).fit(X, y).score(X, y) < 0.5
    assert E.MultiTaskRegressorCV(cv=2, **options).fit(X, y).best_score_ > 0.95


def test_a_fold_that_lacks_a_task_borrows_from_the_others():
    X, y = sites()
    fitted = E.MultiTaskRegressorCV(grid={"alpha": [1]}, cv=KFold(4), task="site").fit(X, y)
    assert np.isfinite(fitted.best_score_)


def test_a_misspelt_grid_parameter_is_named():
    with pytest.raises(ValueError, match="unknown grid parameter 'alfa'"):
        E.MultiTaskRegressorCV(grid={"alfa": [1]}, task="site").fit(*sites())


def searches(n_jobs):
    """Our own search and scikit-learn's, on a declared penalty, which must reach the workers."""
    options = {"penalty": mo.nuclear(W) + mo.l1(W), "task": "site"}
    grid = {"alpha": [10, 1, 0.1]}
    return [
        E.MultiTaskRegressorCV(grid=grid, cv=3, n_jobs=n_jobs, **options),
        GridSearchCV(E.MultiTaskRegressor(**options), grid, cv=FOLDS, n_jobs=n_jobs),
    ]


def assert_same_as_serial():
    X, y = sites()
    for serial, spread in zip(searches(1), searches(2), strict=True):
        scores = [search.fit(X, y).cv_results_["mean_test_score"] for search in (serial, spread)]
        assert_allclose(*scores, rtol=1e-12)
        assert_array_equal(serial.predict(X), spread.predict(X))
    data = mo.Tasks(features(X), y, X["site"]).standardized()
    searched = [
        mo.tune(mo.formulations.trace_norm, data, cv=2, n_jobs=n, intercept=True).table
        for n in (1, 2)
    ]
    assert_allclose(*searched, rtol=1e-9)
    where = clone(searches(2)[0]).set_params(scoring=lambda *_: os.getpid()).fit(X, y)
    return {where.cv_results_[f"split{k}_test_score"][0] for k in range(3)}


def test_worker_processes_give_the_same_results():
    assert os.getpid() not in assert_same_as_serial()


def test_a_dask_cluster_gives_the_same_results():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client, joblib.parallel_config("dask"):
        assert assert_same_as_serial() <= set(client.run(os.getpid).values())


@pytest.mark.parametrize(
    "name", ["MultiTaskRegressor", "LowRankRowSparseRegressor", "TSKRegressor"]
)
def test_the_untuned_model_is_a_candidate_and_each_point_is_a_whole_recipe(name):
    X, y = sites(n_rows=12)
    X, Y = features(X)[["a", "b"]], np.column_stack([y, 1e3 * (y + X["a"])])
    folds, plain = list(KFold(2).split(X)), getattr(E, name)
    search = getattr(E, f"{name}CV")(cv=iter(folds), cv_tol=1e-8, tol=1e-8).fit(X, Y)
    points, scores = (search.cv_results_[key] for key in ("params", "mean_test_score"))
    assert set(points[0].values()) == {None} and search.best_score_ == scores.max()
    for point, score in zip(points[:2], scores, strict=False):
        assert cross_val_score(plain(**point), X, Y, cv=folds).mean() == pytest.approx(
            score, abs=2e-3
        )
    with pytest.raises(ValueError, match="only once"):
        search.fit(X, Y)


def test_probabilities_quantiles_and_counts_are_tuned_by_their_own_loss():
    X, y = sites()
    pinball = make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False)
    labels, counts = np.column_stack([y > 0, y > 2]), np.round(np.abs(y))

    def by_label(model, X, Y):
        return -log_loss(Y.ravel(), model.predict_proba(X).ravel())

    for search, scoring, table, target in [
        (E.MultiTaskClassifierCV(task="site"), "neg_log_loss", X, np.digitize(y, [-1, 1])),
        (E.MultiTaskClassifierCV(), by_label, features(X), labels),
        (E.MultiTaskRegressorCV(task="site", loss="quantile", tau=0.9), pinball, X, y),
        (
            E.MultiTaskRegressorCV(task="site", loss="poisson"),
            "neg_mean_poisson_deviance",
            X,
            counts,
        ),
    ]:
        default = search.set_params(grid={"alpha": [1]}, cv=2).fit(table, target).best_score_
        assert search.set_params(scoring=scoring).fit(table, target).best_score_ == pytest.approx(
            default
        )


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "neg_brier_score"])
def test_a_class_may_be_absent_from_a_test_fold(scoring):
    X, y = sites(classes=True, n_rows=10)
    y = np.where(np.arange(40) % 20 == 0, "odd", y)
    search = E.MultiTaskClassifierCV(task="site", grid={"alpha": [1]}, cv=None, scoring=scoring)
    assert -np.log(3) < search.fit(X, y).best_score_ < 0
    assert np.isfinite([search.cv_results_[f"split{k}_test_score"] for k in range(5)]).all()


def test_the_default_folds_depend_on_neither_the_tasks_names_nor_the_targets_unit():
    X, y = sites()
    renamed = X.assign(site=X["site"].replace({"east": "zz"}))
    search = E.MultiTaskRegressorCV(task="site", grid={"alpha": [1]}, cv=3)
    score = search.fit(X, np.round(y)).best_score_
    assert search.fit(renamed, np.round(y) / 7).best_score_ == pytest.approx(score)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_default_folds_follow_rows_that_tie_in_their_features(form):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((60, 2)) < [0.3, 0.6], rng.integers(3, size=60)]) * 1.0
    y, rows = rng.random(60) < 0.2 + X[:, 0] / 2, rng.permutation(60)
    search = E.FrMTLClassifierCV(task=-1, cv=2, scoring="roc_auc", cv_tol=1e-9, tol=1e-9)
    expected = search.fit(X, y).cv_results_["split0_test_score"][0]
    found = search.fit(form(X[rows]), y[rows]).cv_results_["split0_test_score"][0]
    assert found == pytest.approx(expected)


def test_each_tasks_quantile_is_scored_by_its_label():
    X, y = sites()
    tau = pd.Series({"west": 0.9, "east": 0.1, "south": 0.5, "north": 0.7})
    search = E.MultiTaskRegressorCV(task="site", loss="quantile", grid={"alpha": [1]}, cv=2)
    scores = [search.set_params(tau=t).fit(X, y).best_score_ for t in (tau, [0.1, 0.7, 0.5, 0.9])]
    assert scores[0] == pytest.approx(scores[1])
