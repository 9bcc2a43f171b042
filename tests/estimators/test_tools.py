import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_absolute_error, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from mtlopt import estimators as E
from mtlopt.arrays import dense
from tests.estimators.samples import distance, features, numbered, sites


@settings(max_examples=40)
@given(st.lists(st.integers(1, 15), min_size=1, max_size=5), st.integers(2, 5))
def test_folds_share_out_every_task_and_class(sizes, n_splits):
    task = np.repeat(np.arange(len(sizes) + 1), [*sizes, 6])
    y = np.arange(len(task)) % 3 == 0
    folds = list(E.TaskKFold(n_splits, task=0).split(task[:, None], y))
    tested = np.sort(np.concatenate([test for _, test in folds]))
    assert_array_equal(tested, np.flatnonzero(np.bincount(task)[task] > 1))
    for train, test in folds:
        assert set(task[train]) == set(task)
        assert sorted([*train, *test]) == list(range(len(task)))
    for group in (task, 2 * task + y):
        counts = [np.bincount(group[test], minlength=2 * len(sizes) + 2) for _, test in folds]
        assert np.ptp(counts, axis=0).max() <= 1


def test_a_column_of_classes_is_shared_out_like_a_vector():
    X, y = sites(classes=True)
    folds = E.TaskKFold(3, task="site")
    vector, column = ([list(test) for _, test in folds.split(X, z)] for z in (y, y[:, None]))
    assert column == vector


def test_too_many_folds_are_refused():
    with pytest.raises(ValueError, match="cannot make 5 folds"):
        list(E.TaskKFold().split(np.ones((4, 1))))


def test_the_scaler_leaves_the_task_alone():
    X, _ = sites()
    X.index = X.index[::-1]
    scaled = E.TaskScaler("site").fit_transform(X)
    assert list(scaled) == list(X)
    pd.testing.assert_series_equal(scaled["site"], X["site"])
    assert_allclose(features(scaled), (features(X) - features(X).mean()) / features(X).std(ddof=0))
    mixed = E.TaskScaler(2, MinMaxScaler()).fit_transform(X.to_numpy())
    assert_array_equal(mixed[:, 2], X["site"])
    assert mixed[:, 4].max() == pytest.approx(1)


@pytest.mark.parametrize("transformer", [E.TaskScaler, E.TSKFeatures])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("task", [0, 2, -1, -2])
def test_the_same_position_finds_the_task_afterwards(transformer, container, task):
    X = numbered(sites()[0])
    labels, X = X[:, -1], np.insert(X[:, :-1], task % 6, X[:, -1], axis=1)
    fitted = transformer(task=task).fit(container(X))
    assert_array_equal(dense(fitted.transform(container(X)))[:, task], labels)
    assert fitted.get_feature_names_out()[task] == f"x{task % 6}"


def test_a_pipeline_of_the_parts_is_the_tsk_regressor():
    X, y = sites()
    parts = make_pipeline(
        E.TaskScaler("site"),
        E.TSKFeatures(task="site"),
        E.LowRankRowSparseRegressor(9, 6, task="site", standardize=False, tol=1e-10),
    )
    whole = E.TSKRegressor(9, 6, task="site", tol=1e-10)
    folds = E.TaskKFold(2, task="site")
    predictions = [cross_val_predict(model, X, y, cv=folds) for model in (parts, whole)]
    assert distance(*predictions) < 1e-4


@pytest.mark.parametrize(
    "scoring",
    [
        "roc_auc",
        "neg_log_loss",
        E.make_task_scorer(roc_auc_score, 2, response_method="predict_proba"),
    ],
)
def test_grid_search_takes_any_scorer(scoring):
    X, y = sites(classes=True)
    pipeline = make_pipeline(E.TaskScaler("site"), E.MultiTaskClassifier(task="site"))
    grid = {"multitaskclassifier__alpha": [1e4, 0.1]}
    folds = E.TaskKFold(2, task="site")
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=folds, error_score="raise").fit(X, y)
    assert search.best_index_ == 1
    assert set(search.predict(X)) == {"yes", "no"}


def test_scores_by_task():
    scores = E.task_scores(mean_absolute_error, [1, 2, 3, 4], [1, 0, 4, 0], list("baba"))
    assert scores == {"a": 3.0, "b": 0.5}
    Y = pd.DataFrame({"p": [1.0, np.nan], "q": [2.0, 4.0]})
    assert E.task_scores(mean_absolute_error, Y, np.zeros((2, 2))) == {"p": 1.0, "q": 3.0}
    with pytest.raises(ValueError, match="task is required"):
        E.task_scores(mean_absolute_error, [1], [1])


def test_a_task_scorer_counts_each_task_once():
    X, y = sites()
    X, y = X[25:], y[25:]
    fitted = E.MultiTaskRegressor(task="site").fit(X, y)
    errors = pd.Series(abs(fitted.predict(X) - y), X["site"]).groupby(level=0).mean()
    scorer = E.make_task_scorer(mean_absolute_error, "site", greater_is_better=False)
    assert scorer(fitted, X, y) == pytest.approx(-errors.mean())
