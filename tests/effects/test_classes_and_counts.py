"""Logistic and Poisson random effects, against Laplace's likelihood written out, and the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm, poisson

import mtlopt as mo
from mtlopt import formulations as F


def laplace_estimates(x, y, offset, loss):
    """The slope, intercept and deviation of a random-intercept model, with a task in each row."""

    def moments(f):
        """The log partition function, and its two derivatives."""
        if loss == "poisson":
            return (np.exp(f),) * 3
        return np.logaddexp(0, f), expit(f), expit(f) * expit(-f)

    def deviance(p):
        fixed, precision, u = p[0] * x + p[1] + offset, np.exp(-2 * p[2]), np.zeros(len(x))
        for _ in range(40):
            partition, mean, curvature = moments(f := fixed + u[:, None])
            H = curvature.sum(axis=1) + precision
            u -= (((mean - y).sum(axis=1) + precision * u) / H).clip(-1, 1)
        return 2 * np.sum(partition - y * f) + precision * u @ u + np.log(H / precision).sum()

    slope, intercept, log_deviation = minimize(deviance, np.zeros(3), method="L-BFGS-B").x
    return slope, intercept, np.exp(log_deviation)


@pytest.mark.parametrize(("loss", "deviation"), [("logistic", 2.0), ("poisson", 1.2)])
def test_small_tasks_get_the_estimates_of_laplaces_likelihood(loss, deviation):
    rng = np.random.default_rng(3)
    x, offset = rng.normal(size=(500, 4)), rng.uniform(-1, 1, (500, 4))
    f = 0.9 * x - 1 + deviation * rng.normal(size=(500, 1)) + offset
    y = 1.0 * (rng.poisson(np.exp(f)) if loss == "poisson" else rng.random(f.shape) < expit(f))
    data = mo.Tasks(x.reshape(-1, 1), y.ravel(), np.arange(2000) // 4)
    problem = F.random_effects(data, loss=loss, offset=offset.ravel())
    solution = problem.solve(1e-9)
    summary = solution.summary()
    ours = [effect["estimate"] for effect in summary.shared_effects.values()]
    ours.append(summary.variances["task"]["intercept"] ** 0.5)
    assert_allclose(ours, laplace_estimates(x, y, offset, loss), rtol=0.03)
    assert solution.status == "optimal"


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_the_sum_has_laplaces_estimates_for_its_optimum(loss):
    rng, task = np.random.default_rng(0), np.arange(120) // 4
    X = rng.normal(3, 2, size=(120, 2))
    y = rng.poisson(np.exp(0.3 * X[:, 0] - 1 + rng.normal(size=30)[task]))
    problem = F.random_effects(mo.Tasks(X, y if loss == "poisson" else y > 0, task), loss=loss)
    table = problem.coefficient_intervals()["estimate"].to_numpy().reshape(30, 3)
    reference = problem.solve(method="reference")
    scores = np.sum(X * table[task, :2], axis=1) + table[task, 2]
    assert_allclose(reference.decision_function(X, task), scores, atol=2e-3)


@pytest.mark.parametrize(("n_tasks", "signal", "level"), [(3, 6, 0), (12, 6, 0), (60, 1, -5)])
def test_nearly_separable_classes_and_rare_events_keep_the_variances_in_hand(
    n_tasks, signal, level
):
    for seed in range(3):
        rng, n = np.random.default_rng(seed), 20 * n_tasks
        X, task = rng.normal(size=(n + 2000, 5)), np.arange(n + 2000) % n_tasks
        slopes = rng.normal(signal, 2, (n_tasks, 5)) / np.sqrt(5)
        f = np.sum(X * slopes[task], axis=1) + rng.normal(level, 1, n_tasks)[task]
        y = rng.random(len(f)) < expit(f)
        problem = F.random_effects(mo.Tasks(X[:n], y[:n], task[:n]), loss="logistic")
        assert np.linalg.norm(problem.deviations()["task"]) < 2 * np.hypot(2, 1)
        ours = problem.solve().decision_function(X[n:], task[n:])
        losses = [np.logaddexp(0, (1 - 2 * y[n:]) * each).mean() for each in (ours, f[n:])]
        assert losses[0] < losses[1] + 0.2


def counts(seed, n_tasks=30, n_rows=12):
    """X, the tasks, the exposures and the true rates."""
    rng, task = np.random.default_rng(seed), np.arange(n_tasks * n_rows) % n_tasks
    X, exposure = rng.normal(size=(len(task), 2)), rng.uniform(0.5, 8, len(task))
    return X, task, exposure, np.exp(0.4 * X[:, 0] + rng.normal(0, 0.7, n_tasks)[task])


def test_an_exposures_unit_changes_only_the_rate():
    X, task, exposure, rates = counts(0)
    data = mo.Tasks(X, np.random.default_rng(0).poisson(rates * exposure), task)
    years, seconds = (
        F.random_effects(data, loss="poisson", offset=np.log(unit * exposure)).solve(1e-10)
        for unit in (1, 3e7)
    )
    assert_allclose(3e7 * seconds.predict(X, task), years.predict(X, task), rtol=1e-5)
    assert np.std(np.log(years.predict(X, task) / rates)) < 0.2


def test_a_task_that_saw_no_event_is_given_a_low_rate_but_not_none():
    X, task, _, rates = counts(1)
    y = np.random.default_rng(1).poisson(rates) * (task != 4)
    solution = F.random_effects(mo.Tasks(X, y, task), loss="poisson").solve()
    typical = solution.predict(np.zeros((30, 2)), range(30))
    assert solution.status == "optimal"
    assert typical.argmin() == 4 and 0.05 < typical[4] < 0.4


def test_intervals_of_counts_hold_their_share_and_widen_for_overdispersion():
    X, task, exposure, rates = counts(2, n_rows=30)
    rng, means, offset = np.random.default_rng(2), 3 * rates * exposure, np.log(exposure)
    plain = F.random_effects(mo.Tasks(X, rng.poisson(means), task), loss="poisson", offset=offset)
    lower, upper = plain.prediction_intervals(X, task, offset=offset).T
    chance = poisson.cdf(upper, means) - poisson.cdf(lower - 1, means)
    assert chance.mean() == pytest.approx(0.9, abs=0.015)
    assert plain.solve().summary().dispersion == 1
    y, new = rng.poisson(rng.gamma(means / 3, 3, (2, len(means))))  # 4 times Poisson's variance
    spread = F.random_effects(mo.Tasks(X, y, task), loss="poisson", offset=offset)
    lower, upper = spread.prediction_intervals(X, task, offset=offset).T
    assert np.mean((lower <= new) & (new <= upper)) == pytest.approx(0.9, abs=0.035)
    assert spread.solve().summary().dispersion == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(("mean", "variance"), [(0.0, 0.01), (2.0, 0.3), (5.0, 1.0), (-1.0, 2.0)])
def test_a_counts_distribution_is_near_the_mixture_by_quadrature(mean, variance):
    from mtlopt.models.uncertainty import _count_cdf

    k, nodes = np.arange(0.0, 2000)[:, None], norm.ppf((np.arange(2000) + 0.5) / 2000)
    exact = poisson.cdf(k[::7], np.exp(mean + np.sqrt(variance) * nodes)).mean(axis=1)
    assert_allclose(_count_cdf(k[::7, 0], mean, variance), exact, atol=0.01)
