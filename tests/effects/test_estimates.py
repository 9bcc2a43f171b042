"""What random effects tell their user, before and after saving."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import mtlopt as mo
from mtlopt import formulations as F


def clinics(seed=0, n_tasks=25, n_rows=16):
    """A table, its tasks, the true scores and standard noise."""
    rng, task = np.random.default_rng(seed), np.arange(n_tasks * n_rows) % n_tasks
    X = pd.DataFrame({"dose": rng.normal(50, 10, len(task)), "age": rng.normal(size=len(task))})
    slopes, levels = rng.normal([[0.5], [-4]], [[0.3], [0.6]], (2, n_tasks))[:, task]
    return (
        X,
        task,
        np.asarray(0.1 * X["dose"] + slopes * X["age"] + levels),
        rng.normal(size=len(X)),
    )


def test_shared_effects_and_their_errors_are_generalised_least_squares():
    X, task, mean, noise = clinics()
    summary = F.random_effects(mo.Tasks(X, mean + noise, task)).solve().summary()
    problem = F.random_effects(mo.Tasks(X, mean + noise, task))
    Z = np.c_[X - problem._fit.seen.units.centre, np.ones(len(X))]
    departures = (task[:, None] == task) * (Z * problem.deviations()["task"].to_numpy() ** 2 @ Z.T)
    C, A = departures + summary.noise_variances[0] * np.eye(len(X)), np.c_[X, np.ones(len(X))]
    covariance = np.linalg.inv(A.T @ np.linalg.solve(C, A))
    expected = covariance @ A.T @ np.linalg.solve(C, mean + noise), covariance.diagonal() ** 0.5
    table = pd.DataFrame(summary.shared_effects).T
    assert list(table.index) == ["dose", "age", "intercept"]
    assert_allclose(table.to_numpy().T, expected, rtol=0.02)
    assert summary.variances["task"]["age"] == pytest.approx(0.09, rel=0.6)
    text = repr(summary)
    assert f"{table.loc['dose', 'standard_error']:.4g}" in text and "noise variance" in text
    assert json.loads(json.dumps(summary.to_dict()))["variances"] == summary.variances


def test_one_strong_effect_among_many_nulls_is_shared_and_no_departure():
    for seed in range(4):
        rng, task = np.random.default_rng(seed), np.arange(160) % 4
        X = rng.normal(size=(160, 25))
        solution = F.random_effects(mo.Tasks(X, 1.5 * X[:, 3] + rng.normal(size=160), task)).solve()
        assert solution.summary().shared_effects["x3"]["estimate"] == pytest.approx(1.5, abs=0.25)
        assert solution.summary().variances["task"]["x3"] < 0.1


@pytest.mark.parametrize(("loss", "shift"), [("squared", -9), ("squared", 1e4), ("poisson", 5)])
def test_a_task_whose_level_is_far_from_the_rest_is_named(loss, shift):
    X, task, mean, noise = clinics(1)
    names = np.array([f"clinic {t}" for t in task])
    for far, expected in ((0, []), (shift, ["clinic 11"])):
        f = mean + far * (task == 11)
        y = f + noise if loss == "squared" else np.random.default_rng(1).poisson(np.exp(f))
        summary = F.random_effects(mo.Tasks(X, y, names), loss=loss).solve().summary()
        assert summary.outliers == expected


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_estimates_and_intervals_survive_saving(loss, tmp_path):
    X, task, f, noise = clinics(2)
    rng = np.random.default_rng(2)
    y = {"squared": f + noise, "logistic": rng.random(len(f)) < expit(f)}.get(loss)
    problem = F.random_effects(
        mo.Tasks(X, rng.poisson(np.exp(f)) if y is None else y, task), loss=loss
    )
    solution = problem.solve()
    solution.save(tmp_path / "model.mtl")
    loaded = mo.load(tmp_path / "model.mtl")
    assert loaded.summary().to_dict() == solution.summary().to_dict()
    new = task + 20
    expected = problem.prediction_intervals(X, new, 0.8, unknown="average")
    assert_allclose(loaded.prediction_intervals(X, new, 0.8, unknown="average"), expected)


def test_a_model_saved_without_intervals_says_to_fit_it_again():
    old = mo.load(Path(__file__).parents[1] / "data" / "fixtures" / "effects.v1.mtl")
    with pytest.raises(ValueError, match=r"earlier release.*fit it again"):
        old.prediction_intervals(np.zeros((1, 4)))
