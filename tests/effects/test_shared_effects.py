"""Shared effects are a mixed model's, however far the fit shrinks them to predict."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import linregress
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.effects import posteriors


def patients(n_tasks, n_rows, n_nulls=12, seed=0):
    """Time, age and correlated nulls; the tasks; and scores. The two effects are weak but real."""
    rng, task = np.random.default_rng(seed), np.repeat(np.arange(n_tasks), n_rows)
    time, (age, slopes, levels) = rng.normal(size=len(task)), rng.normal(size=(3, n_tasks))
    nulls = rng.normal(size=(len(task), n_nulls)) + rng.normal(size=(len(task), 1))
    slopes, levels = slopes - slopes.mean() + 0.4, levels + 0.4 * age
    return np.c_[time, age[task], nulls], task, slopes[task] * time + levels[task], rng


def effects(problem):
    """The estimates, and their standard errors."""
    return pd.DataFrame(problem.solve().summary().shared_effects, dtype=float).to_numpy()


def restricted_likelihood(X, y, task):
    """A random intercept and first slope, from each task's whole covariance matrix."""
    A, Z = np.c_[X, np.ones(len(y)), y], np.c_[X[:, 0] - X[:, 0].mean(), np.ones(len(y))]
    A, Z = (M.reshape(task.max() + 1, -1, M.shape[1]) for M in (A, Z))

    def fitted(logs):
        C = Z * np.exp(logs[:2]) @ Z.mT + np.exp(logs[2]) * np.eye(Z.shape[1])
        S = (A.mT @ np.linalg.solve(C, A)).sum(axis=0)
        covariance = np.linalg.inv(S[:-1, :-1])
        shared = covariance @ S[:-1, -1]
        logdets = np.linalg.slogdet(C)[1].sum() - np.linalg.slogdet(covariance)[1]
        return logdets + S[-1, -1] - shared @ S[:-1, -1], shared, covariance.diagonal() ** 0.5

    logs = minimize(lambda logs: fitted(logs)[0], np.array([0.0, 0.0, -4.0])).x
    return *fitted(logs)[1:], np.exp(logs)


@pytest.mark.parametrize("is_sampled", [False, True])
def test_weak_effects_among_sharp_nulls_are_those_of_restricted_likelihood(is_sampled, monkeypatch):
    X, task, f, rng = patients(30, 20)
    y = f + 0.03 * rng.normal(size=len(f))
    if is_sampled:
        monkeypatch.setattr(posteriors, "_MOST_ENTRIES", 0)
    problem = F.random_effects(mo.Tasks(X, y, task))
    (found, errors), (shared, expected, variances) = (
        effects(problem),
        restricted_likelihood(X, y, task),
    )
    assert (np.abs(found - shared) < 0.3 * expected).all()
    # The sampled form keeps the fit's variances, which hold the effects that it shrank.
    assert_allclose(errors[:2], expected[:2], rtol=0.25 if is_sampled else 0.02)
    if not is_sampled:
        assert_allclose(errors, expected, rtol=0.15)  # the nulls have random slopes too
        departures = problem.solve().summary().variances["task"]
        assert_allclose([departures["x0"], departures["intercept"]], variances[:2], rtol=0.08)
    age = problem.coefficient_intervals().loc[0].loc["x1"]
    assert age["lower"] < shared[1] < age["upper"]


def test_sharp_nulls_do_not_draw_down_the_error_of_a_slope_that_few_tasks_differ_in():
    X, task, f, rng = patients(6, 60)
    y = f + 0.03 * rng.normal(size=len(f))
    error = effects(F.random_effects(mo.Tasks(X, y, task)))[1, 0]
    assert error == pytest.approx(restricted_likelihood(X, y, task)[1][0], rel=0.05)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_on_large_tasks_they_are_a_regression_of_the_tasks_own_fits(loss):
    X, task, f, rng = patients(20, 500, n_nulls=8)
    if loss == "logistic":
        y, alone = rng.random(len(f)) < expit(f), LogisticRegression(C=1e6)
    else:
        y, alone = (
            rng.poisson(np.exp(3 + f / 2)),
            PoissonRegressor(alpha=0, solver="newton-cholesky"),
        )
    slopes, levels = np.empty((2, 20))
    for t in range(20):
        alone.fit(X[task == t, :1], y[task == t])
        slopes[t], levels[t] = alone.coef_.item(), np.ravel(alone.intercept_)[0]
    between = linregress(X[::500, 1], levels)
    expected = np.array([slopes.std(ddof=1) / np.sqrt(20), between.stderr])
    found, errors = effects(F.random_effects(mo.Tasks(X, y, task), loss=loss))[:, :2]
    assert (np.abs(found - [slopes.mean(), between.slope]) < 0.15 * expected).all()
    assert_allclose(errors, expected, rtol=0.1)


def test_on_tasks_of_one_row_they_are_least_squares_however_correlated_the_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1)) + 0.05 * rng.normal(size=(60, 20))
    A, y = np.c_[X, np.ones(60)], X[:, 0] - X[:, 1] + rng.normal(size=60)
    shared, squares, *_ = np.linalg.lstsq(A, y)
    expected = np.sqrt(squares / (60 - 21) * np.linalg.inv(A.T @ A).diagonal())
    found, errors = effects(F.random_effects(mo.Tasks(X, y, np.arange(60))))
    assert (np.abs(found - shared) < 0.01 * expected).all()
    assert_allclose(errors, expected, rtol=0.01)


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_an_effect_that_the_data_do_not_determine_has_no_error(loss, is_sampled, monkeypatch):
    X, task, f, rng = patients(20, 20, n_nulls=2)
    draws = {"logistic": rng.random(400) < expit(f), "poisson": rng.poisson(np.exp(f / 2))}
    y = draws.get(loss, rng.normal(f))
    if is_sampled:
        monkeypatch.setattr(posteriors, "_MOST_ENTRIES", 0)
    X = np.c_[X, 3 * X[:, 3], np.zeros(400)]
    found, errors = effects(F.random_effects(mo.Tasks(X, y, task), loss=loss))
    assert np.isfinite(found).all()
    assert np.flatnonzero(np.isnan(errors)).tolist() == [3, 4, 5]


def test_with_more_features_than_rows_no_effect_has_an_error():
    X, task, f, rng = patients(4, 5, n_nulls=25)
    found, errors = effects(F.random_effects(mo.Tasks(X, rng.normal(f), task)))
    assert np.isfinite(found).all() and np.isnan(errors).all()


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4, 1e-6])
def test_a_task_level_effect_is_never_a_confident_zero_beside_tiny_noise(noise):
    X, task, _, rng = patients(30, 10, n_nulls=6)
    levels = 0.4 * X[::10, 1] + rng.normal(size=30)
    y, between = rng.normal(levels[task], noise), linregress(X[::10, 1], levels)
    found, error = effects(F.random_effects(mo.Tasks(X, y, task)))[:, 1]
    if noise >= 1e-3 or not np.isnan(error):
        assert (found, error) == pytest.approx((between.slope, between.stderr), rel=0.05)


def test_slopes_that_together_separate_the_classes_stay_shrunk_and_have_no_error():
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(100, 40)), rng.normal(0, 0.5, 40)
    data = mo.Tasks(X, rng.logistic(X @ slopes) > 0, np.arange(100) % 10)
    found, errors = effects(F.random_effects(data, loss="logistic"))
    assert np.isnan(errors).all()
    assert np.linalg.norm(found[:40] - slopes) < np.linalg.norm(slopes)
