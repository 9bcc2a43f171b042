"""Losses with only a value and a gradient; and the Tweedie and negative binomial losses."""

import numpy as np
import pandas as pd
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.cli.app import main
from mtlopt.estimators import KernelRegressorCV, MultiTaskRegressor, MultiTaskRegressorCV
from mtlopt.functions.counts import NegativeBinomial, Tweedie
from mtlopt.recheck.archive import balls
from mtlopt.recheck.losses import entrywise
from tests.proof import sweep
from tests.proof.sweep_raw_sums import WithLosses

RNG, W = np.random.default_rng(0), mo.Block("W")
X, TASK = RNG.normal(size=(90, 4)), np.arange(90) % 3
SCORES = X @ [0.8, -0.5, 0, 0] + 0.2 * TASK * X[:, 2]
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(SCORES))).astype(float)
AMOUNTS = COUNTS * RNG.gamma(3, 1, 90)
NOISY = SCORES + RNG.standard_t(2, 90)


def loss_of(value, gradient, **members):
    methods = {"value": lambda _, f, y: value(f, y), "gradient": lambda _, f, y: gradient(f, y)}
    return type("mine", (mo.Loss,), methods | members)


def huber(f, y):
    return np.where(abs(f - y) <= 1, (f - y) ** 2, 2 * abs(f - y) - 1)


def tweedie(f, y):
    return 2 * (y * np.exp(-f / 2) + np.exp(f / 2)) - 4 * np.sqrt(y)


TWINS = {
    "squared": (loss_of(lambda f, y: (f - y) ** 2, lambda f, y: 2 * (f - y)), 1e4 * NOISY),
    "huber": (loss_of(huber, lambda f, y: 2 * np.clip(f - y, -1, 1)), NOISY),
    "logistic": (
        loss_of(
            lambda f, y: np.log(1 + np.exp(-y * f)),
            lambda f, y: -y * expit(-y * f),
            classifies=True,
        ),
        NOISY > 0,
    ),
    "squared_hinge": (
        loss_of(
            lambda f, y: np.maximum(1 - y * f, 0) ** 2,
            lambda f, y: -2 * y * np.maximum(1 - y * f, 0),
            classifies=True,
        ),
        NOISY > 0,
    ),
    "tweedie": (
        loss_of(tweedie, lambda f, y: np.exp(f / 2) - y * np.exp(-f / 2), link="exp"),
        AMOUNTS,
    ),
}
BUILDS = {
    "rows": lambda data, loss: F.multi_task_lasso(data, 2.0, loss=loss, intercept=True),
    "rank": lambda data, loss: F.trace_norm(data, 2.0, loss=loss, intercept=True),
    "linear": lambda data, loss: F.kernel_machine(data, loss, kernel=mo.Linear(), bias="shared"),
    "rbf": lambda data, loss: F.kernel_machine(data, loss, kernel=mo.RBF(0.3)),
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", TWINS)
def test_a_value_and_a_gradient_prove_what_the_built_in_loss_does(name, build):
    mine, y = TWINS[name]
    data = mo.Tasks(X, y, TASK, sample_weight=np.arange(90) % 4)
    ours, theirs = BUILDS[build](data, mine).solve(1e-8), BUILDS[build](data, name).solve(1e-10)
    assert ours.status == "optimal" and ours.method != "reference"
    assert ours.bound <= theirs.objective and theirs.bound <= ours.objective


@pytest.mark.parametrize(
    ("value", "gradient"),
    [
        (lambda f, y: (f - y) ** 2, lambda f, y: f - y),
        (lambda f, y: (f - y) ** 2, lambda f, y: 2 * (y - f)),
        (lambda f, y: (f - y) ** 2, lambda f, y: 2.02 * (f - y)),
        (lambda f, y: (f - y) ** 2, lambda f, y: 2 * (f - y) + 0.02),
        (lambda f, y: np.log1p((f - y) ** 2), lambda f, y: 2 * (f - y) / (1 + (f - y) ** 2)),
        (lambda f, y: (f - y) ** 2 + np.cos(3 * f), lambda f, y: 2 * (f - y) - 3 * np.sin(3 * f)),
    ],
)
def test_values_that_contradict_the_gradient_are_refused(value, gradient):
    with pytest.raises(ValueError, match="gradient is wrong, or the loss is not convex"):
        F.lasso(mo.Tasks(X, NOISY, TASK), 1.0, loss=loss_of(value, gradient)).solve()


@pytest.mark.parametrize("error", [1e-3, 1e-4, 1e-5, 1e-7])
def test_a_slightly_wrong_gradient_gives_no_false_bound(error):
    data = mo.Tasks(X, NOISY, TASK)
    mine = loss_of(lambda f, y: (f - y) ** 2, lambda f, y: 2 * (f - y) + error * (1 + X[:, 0]))
    found = mo.Problem(mine(data, W) + mo.ridge(W)).solve(1e-12)
    assert found.bound <= mo.Problem(mo.squared_loss(data, W) + mo.ridge(W)).solve().objective


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from([0.0, 1e-9, 0.3, 1.0, 7.0, 1e12]),
    st.sampled_from([1 + 1e-9, 1.1, 1.5, 1.9, 2 - 1e-9]),
    st.sampled_from([1e-6, 1.0, 1e9]),
    st.floats(-30, 30),
    st.sampled_from([1e-7, 1.0]),
)
def test_rounding_is_covered(y, power, size, t, nearness):
    z = np.array([np.log(y or 1) + t * nearness])
    with ctx.workprec(300):
        a, b, n, r, f = arb(power) - 1, 2 - arb(power), arb(y), arb(size), arb(z[0])
        least, entropy = (n**b / (a * b), n * n.log()) if y else (0, 0)
        amount = n * (-a * f).exp() / a + (b * f).exp() / b - least
        count = (n + r) * ((f.exp() + r) / (n + r)).log() - n * f + entropy
        kinds = Tweedie(np.array([y]), power), NegativeBinomial(np.array([y]), size)
        for function, exact in zip(kinds, (amount, count), strict=True):
            value = function.rounded_value(z)
            assert value.lower - 1e-60 <= exact <= value.upper + 1e-60
            # At the slope, Fenchel's inequality is an equation but for the slope's own rounding.
            u = np.clip(function.gradient(z), *function.slopes)
            conjugate, gain = function.rounded_conjugate(u), arb(u[0]) * f - exact
            assert gain <= conjugate.upper + 1e-60
            assert conjugate.upper <= gain + 1e-11 * (abs(u[0]) * (1 + abs(f)) + exact + y**0.5 + y)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_tweedie_agrees_with_scikit_learn(power, unit):
    y, ridge = unit * AMOUNTS, unit ** (2 - power)
    peer = TweedieRegressor(
        power=power, alpha=2 * ridge / 90, tol=1e-8 * ridge, solver="newton-cholesky"
    )
    loss = mo.tweedie_loss(mo.Tasks(X, y[:, None]), W, power, intercept=True)
    solution = mo.Problem(loss + ridge * mo.ridge(W)).solve(1e-11)
    means = solution.predict(X)[:, 0]
    assert solution.status == "optimal"
    assert means == pytest.approx(peer.fit(X, y).predict(X), rel=1e-4)
    deviance = 90 * mean_tweedie_deviance(y, means, power=power)
    assert solution.terms[loss.name] == pytest.approx(deviance / 2)


@pytest.mark.parametrize("dispersion", [1e-4, 0.5, 20])
def test_the_negative_binomial_maximises_its_likelihood(dispersion):
    def likelihood(means):
        return stats.nbinom.logpmf(COUNTS, 1 / dispersion, 1 / (1 + dispersion * means)).sum()

    peer = minimize(lambda w: likelihood(COUNTS) - likelihood(np.exp(X @ w)), np.zeros(4))
    loss = mo.negative_binomial_loss(mo.Tasks(X, COUNTS[:, None]), W, dispersion)
    solution = mo.Problem(loss).solve(1e-10)
    assert solution.status == "optimal" and solution.objective == pytest.approx(peer.fun)
    assert solution.predict(X)[:, 0] == pytest.approx(np.exp(X @ peer.x), rel=1e-2)


OWN = [("tweedie", {"power": 1.3}), ("negative_binomial", {"dispersion": 0.4})]


@pytest.mark.parametrize("build", [F.multi_task_lasso, F.kernel_machine])
@pytest.mark.parametrize(("loss", "own"), OWN)
def test_they_are_rechecked_exported_and_saved(loss, own, build, tmp_path):
    problem = build(mo.Tasks(X, COUNTS, TASK), loss=loss, **own)
    solution = problem.solve()
    solution.save_certificate(tmp_path / "c.cert")
    assert mo.recheck(tmp_path / "c.cert").gap == pytest.approx(solution.gap, abs=1e-9)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(solution.objective, rel=2e-6)
    mo.save_instance(problem, tmp_path / "p.json")
    assert mo.load_instance(tmp_path / "p.json").solve().objective == solution.objective
    solution.save(tmp_path / "m.mtl")
    means = np.exp(solution.decision_function(X, TASK))
    assert mo.load(tmp_path / "m.mtl").predict(X, TASK) == pytest.approx(means)


@pytest.mark.parametrize(("loss", "own"), OWN)
def test_the_estimators_and_the_command_take_them(loss, own, tmp_path, capsys):
    table, [(name, value)] = pd.DataFrame(X).add_prefix("x").assign(site=TASK), own.items()
    for kind in (MultiTaskRegressor, MultiTaskRegressorCV, KernelRegressorCV):
        means = kind(loss=loss, task="site", **own).fit(table, COUNTS).predict(table)
        assert np.corrcoef(np.log(means), SCORES)[0, 1] > 0.7
    table.assign(y=COUNTS).to_csv(path := tmp_path / "t.csv", index=False)
    options = f"--target y --task site --loss {loss} --{name} {value} --cv 2"
    assert main(["solve", "multi_task_lasso", str(path), *options.split()]) == 0
    assert f"{loss}_loss" in capsys.readouterr().out


@pytest.mark.parametrize(("kind", "own"), [("tweedie", "power"), ("negative_binomial", "r")])
def test_the_second_checker_refuses_what_is_outside_their_domains(kind, own):
    spec = {"kind": kind, "weights": np.ones(2), "counts": np.array([0.0, 3.0]), own: 1.5}
    function = entrywise(spec, (2,))
    ours = (Tweedie if kind == "tweedie" else NegativeBinomial)(spec["counts"], 1.5)
    assert float(function.conjugate(balls(u := np.array([0.5, -2.0])))) == pytest.approx(
        ours.conjugate(u)
    )
    with pytest.raises(ValueError, match="outside the domain"):
        function.conjugate(balls(np.array([-1e-300, 0.0])))
    with pytest.raises(ValueError, match="it holds a"):
        entrywise(spec | {own: -2.0}, (2,))


@pytest.mark.parametrize("unit", [1, 1e4])
@pytest.mark.parametrize(("loss", "own"), OWN)
def test_the_default_estimator_keeps_the_level_beside_a_task_of_zeros(loss, own, unit):
    table = pd.DataFrame(X).add_prefix("x").assign(site=np.where(np.arange(90) < 2, 3, TASK))
    y = unit * (COUNTS + 1) * (table.site < 3)
    means = MultiTaskRegressor(loss=loss, task="site", **own).fit(table, y).predict(table)
    assert means.mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_users_loss_makes_no_false_claim_on_raw_columns(monkeypatch):
    monkeypatch.setitem(sweep.FAMILIES, "chords", WithLosses("pseudo_huber"))
    assert sweep.sweep("chords", range(8))["proved"] == 8


def test_check_term_passes_them():
    data = mo.Tasks(X[:12], COUNTS[:12], TASK[:12])
    for kind in (mo.tweedie_loss, mo.negative_binomial_loss):
        assert {"value", "gradient", "prox", "conjugate"} <= set(mo.check_term(kind(data, W)))
    assert {"gradient", "conjugate"} <= set(mo.check_term(TWINS["tweedie"][0](data, W)))


@pytest.mark.parametrize(
    ("kind", "y", "options", "message"),
    [
        (mo.tweedie_loss, AMOUNTS, {"power": 2}, "strictly between 1"),
        (mo.tweedie_loss, -AMOUNTS, {}, "needs targets of 0 or more"),
        (mo.tweedie_loss, AMOUNTS * (TASK > 0), {"intercept": True}, "task 0 has no target above"),
        (mo.negative_binomial_loss, COUNTS, {"dispersion": 0}, "dispersion must be"),
    ],
)
def test_mistakes_are_named(kind, y, options, message):
    with pytest.raises(ValueError, match=message):
        mo.Problem(kind(mo.Tasks(X, y, TASK), W, **options) + mo.ridge(W))
