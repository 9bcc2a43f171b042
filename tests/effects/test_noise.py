"""Each task's noise, each target's unit, and the quantiles that follow from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import mtlopt as mo
from mtlopt import formulations as F


def tasks(seed, n_tasks, n_rows, d=2, spread=0.3):
    """Training rows and then 1,000 more: X, the tasks, the true means and standard noise."""
    rng, n = np.random.default_rng(seed), n_tasks * n_rows + 1000
    X, task = rng.normal(size=(n, d)), np.arange(n) % n_tasks
    slopes = (rng.normal(size=d) + spread * rng.normal(size=(n_tasks, d))) / np.sqrt(d)
    mean = np.sum(X * slopes[task], axis=1) + rng.normal(size=n_tasks)[task]
    return X, task, mean, rng.normal(size=n)


def posed(X, y, task, **options):
    return F.random_effects(mo.Tasks(X[:-1000], y[:-1000], task[:-1000]), **options)


def test_each_task_is_covered_at_its_own_noise():
    X, task, mean, noise = tasks(0, 8, 100)
    sizes = np.geomspace(0.02, 20, 8)
    problem = posed(X, mean + sizes[task] * noise, task)
    assert_allclose(problem.task_noise, sizes, rtol=0.25)
    lower, upper = problem.prediction_intervals(X, task).T
    chance = norm.cdf(upper, mean, sizes[task]) - norm.cdf(lower, mean, sizes[task])
    assert_allclose(np.bincount(task, chance) / np.bincount(task), 0.9, atol=0.07)
    solution = problem.solve(1e-9)
    assert solution.status == "optimal"
    assert_allclose(solution.predict(X, task), (lower + upper) / 2, atol=1e-4)


def test_tasks_of_equal_noise_share_one_estimate():
    X, task, mean, noise = tasks(1, 40, 6)
    assert np.ptp(posed(X, mean + noise, task).task_noise) == 0


def test_a_very_noisy_task_costs_the_others_nothing():
    X, task, mean, noise = tasks(2, 15, 12)
    errors = [
        np.std((posed(X, y, task).solve().predict(X, task) - mean)[task > 0])
        for y in (mean + noise, mean + noise * np.where(task, 1, 100))
    ]
    assert errors[1] < 1.15 * errors[0]


@pytest.mark.parametrize(("n_tasks", "n_rows", "d"), [(12, 8, 30), (5, 15, 50)])
def test_intervals_cover_where_the_features_outnumber_a_tasks_rows(n_tasks, n_rows, d):
    shares = []
    for seed in range(8):
        X, task, mean, noise = tasks(seed, n_tasks, n_rows, d)
        problem = posed(X, mean + noise, task)
        lower, upper = problem.prediction_intervals(X[-1000:], task[-1000:]).T
        shares.append(np.mean(norm.cdf(upper - mean[-1000:]) - norm.cdf(lower - mean[-1000:])))
    assert 0.85 < np.mean(shares) < 0.95


@pytest.mark.parametrize("size", [1e3, 1e9])
def test_levels_that_dwarf_the_noise_hide_no_slope(size):
    X, task, mean, noise = tasks(3, 12, 15)
    levels = size * np.random.default_rng(3).normal(size=12)[task]
    problem = posed(X, levels + mean + noise, task)
    assert problem.noise == pytest.approx(1, abs=0.15)
    assert np.std(problem.solve().predict(X, task) - levels - mean) < 0.45


def test_tasks_of_one_row_are_pooled():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(300, 3))
    y = X @ [1, -2, 0.5] + 3 * rng.normal(size=300)
    problem, A = F.random_effects(mo.Tasks(X, y, range(300))), np.c_[X, np.ones(300)]
    fitted = A @ np.linalg.lstsq(A, y)[0]
    assert problem.noise == pytest.approx(np.sqrt(np.sum((y - fitted) ** 2) / 296), rel=0.01)
    assert np.std(problem.solve().predict(X, range(300)) - fitted) < 0.15


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "epsilon"])
def test_each_column_of_y_has_its_own_unit_and_origin(loss):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(41, 3))
    Y = X @ rng.normal(1, 0.5, (3, 4)) + 0.5 * rng.normal(size=(41, 4))
    Y[:6, 1] = np.nan
    unit, origin = np.array([1e-3, 1, 50, 1e3]), np.array([0, -40, 1e3, 7])
    plain, moved = (
        F.random_effects(mo.Tasks(X, each), loss=loss) for each in (Y, unit * Y + origin)
    )
    solutions = plain.solve(1e-9), moved.solve(1e-9)
    assert_allclose((solutions[1].predict(X) - origin) / unit, solutions[0].predict(X), atol=2e-3)
    assert_allclose(moved.task_noise / unit, plain.task_noise, rtol=1e-6)
    if loss == "squared":
        bounds = (moved.prediction_intervals(X) - origin[:, None]) / unit[:, None]
        assert_allclose(bounds, plain.prediction_intervals(X), atol=1e-6)


@pytest.mark.parametrize(("n_tasks", "n_rows", "d"), [(80, 4, 2), (12, 12, 8)])
def test_the_band_between_two_quantiles_holds_its_share_of_new_rows(n_tasks, n_rows, d):
    shares = []
    for seed in range(3):
        X, task, mean, noise = tasks(seed, n_tasks, n_rows, d)
        ends = [posed(X, mean + noise, task, loss="quantile", tau=t).solve() for t in (0.1, 0.9)]
        assert all(end.status == "optimal" for end in ends)
        lower, upper = (end.predict(X[-1000:], task[-1000:]) - mean[-1000:] for end in ends)
        shares.append(np.mean(norm.cdf(upper) - norm.cdf(lower)))
    assert np.mean(shares) == pytest.approx(0.8, abs=0.05)


def test_a_quantile_has_its_own_slope_where_the_noise_grows_with_a_column():
    rng, task = np.random.default_rng(6), np.arange(1500) % 10
    x = rng.uniform(0, 4, 1500)
    y = x + rng.normal(size=10)[task] + (0.2 + x) * rng.normal(size=1500)
    solution = F.random_effects(mo.Tasks(x[:, None], y, task), loss="quantile", tau=0.9).solve()
    slopes = [np.diff(solution.predict([[0.0], [1.0]], t))[0] for t in range(10)]
    assert np.mean(slopes) == pytest.approx(1 + norm.ppf(0.9), abs=0.2)
