"""Untuned estimators on real data, trained on a third of the rows, against plain baselines."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from mtlopt import estimators as E

REGRESSORS = [E.LowRankRowSparseRegressor, E.TSKRegressor, E.MultiTaskRegressor]


def thirds(data):
    X = np.column_stack([data.task, data.X])
    test, train = next(E.TaskKFold(3, task=0).split(X, data.y))
    return X[train], data.y[train], X[test], data.y[test]


def test_school_beats_a_tuned_ridge_for_each_task(data_folder):
    X, y, X_test, y_test = thirds(mo.read(data_folder / "school/school.mat"))
    alone = np.empty(len(y_test))
    for t in np.unique(X[:, 0]):
        ridge = RidgeCV(np.logspace(-1, 3, 9)).fit(X[X[:, 0] == t, 1:], y[X[:, 0] == t])
        alone[X_test[:, 0] == t] = ridge.predict(X_test[X_test[:, 0] == t, 1:])
    baseline = np.mean((alone - y_test) ** 2) / y_test.var()
    for regressor in REGRESSORS:
        assert 1 - regressor(task=0).fit(X, y).score(X_test, y_test) < min(baseline - 0.03, 0.67)


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_parkinsons_beats_each_patients_mean(data_folder, regressor):
    file = data_folder / "parkinsons/parkinsons_updrs.data"
    X, y, X_test, y_test = thirds(mo.read(file, "total_UPDRS", "subject#", ignore="motor_UPDRS"))
    task = X[:, 0].astype(int)
    means = (np.bincount(task, y) / np.bincount(task))[X_test[:, 0].astype(int)]
    predicted = regressor(task=0).fit(X, y).predict(X_test)
    assert np.mean((predicted - y_test) ** 2) < 0.5 * np.mean((means - y_test) ** 2)


@pytest.mark.parametrize("classifier", [E.FrMTLClassifier, E.MultiTaskClassifier])
def test_landmine_beats_a_pooled_model(data_folder, classifier):
    X, y, X_test, y_test = thirds(mo.read(data_folder / "landmine/LandmineData.mat"))
    pooled = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:, 1:], y)
    scores = E.task_scores(
        roc_auc_score, y_test, pooled.decision_function(X_test[:, 1:]), X_test[:, 0]
    )
    auc = E.make_task_scorer(roc_auc_score, 0, response_method="decision_function")
    assert auc(classifier(task=0).fit(X, y), X_test, y_test) > np.mean(list(scores.values()))
