"""A user's loss wherever `loss=` is taken."""

import inspect

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import estimators
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.formulations.registry import catalogue
from tests.language.own_terms import expectile, leaky_hinge, tilted_tube, two_kink_hinge

W = mo.Block("W")
NUMBERS, LABELS = (related_tasks(3, 16, 4, classes=c) for c in (False, True))
NEEDS = {"graph": nx.path_graph(3), "tree": nx.DiGraph([("r", t) for t in range(3)]), "k": 2}
TAKERS = {
    name: build
    for name, build in catalogue().items()
    if "loss" in inspect.signature(build).parameters and name != "random_effects"
}


class half_absolute(tilted_tube):
    """The quantile loss at 0.7, since its tube has no width."""

    def __init__(self, data, block, **options):
        super().__init__(data, block, 0.0, **options)


@pytest.mark.parametrize("name", TAKERS)
def test_every_formulation_takes_a_class_and_an_instance(name):
    build = TAKERS[name]
    given = {key: x for key, x in NEEDS.items() if key in inspect.signature(build).parameters}
    elsewhere = expectile(related_tasks(2, 5, 3), mo.Block("other"), level=0.3)
    by_class = build(NUMBERS, loss=expectile, level=0.3, **given).solve()
    by_instance = build(NUMBERS, loss=elsewhere, **given).solve()
    assert by_class.status == by_instance.status == "optimal"
    assert by_class.objective == pytest.approx(by_instance.objective, rel=2e-6)
    assert by_class.objective != pytest.approx(
        build(NUMBERS, loss=expectile, **given).solve().objective, rel=1e-4
    )


@pytest.mark.parametrize("kernel", [mo.Linear(), mo.RBF(0.3)], ids=repr)
@pytest.mark.parametrize("bias", ["shared", "penalized"])
@pytest.mark.parametrize("loss", [expectile, tilted_tube, leaky_hinge, two_kink_hinge])
def test_a_kernel_machine_is_certified_predicts_and_saves(loss, bias, kernel, tmp_path):
    data = LABELS if loss.classifies else NUMBERS
    problem = F.kernel_machine(data, loss, C=2, kernel=kernel, bias=bias)
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-5)
    solution.save(tmp_path / "model.npz")
    predicted = mo.load(tmp_path / "model.npz").predict(data.X, data.task)
    assert np.array_equal(predicted, solution.predict(data.X, data.task))


@pytest.mark.parametrize("seed", range(3))
def test_balancing_a_free_bias_leaves_the_duals_on_their_inner_kinks(seed):
    data = related_tasks(3, 50, 8, classes=True, noise=3.0, seed=seed)
    problem = F.kernel_machine(data, two_kink_hinge, C=0.3, kernel=mo.RBF(0.2), bias="shared")
    assert problem.solve(method="decomposition", max_iter=15).status == "optimal"


class reversed_huber(mo.Loss):
    def value(self, f, y):
        return np.abs(f - y) + np.maximum(np.abs(f - y) - 1, 0) ** 2 / 2

    def cvxpy(self, f, y):
        return cp.abs(f - y) + cp.square(cp.pos(cp.abs(f - y) - 1)) / 2

    def prox(self, f, y, step):
        size = np.abs(f - y)
        return y + np.sign(f - y) * np.minimum(np.maximum(size - step, 0), size / (1 + step))

    def conjugate(self, u, y):
        return u * y + np.maximum(u**2 - 1, 0) / 2


class huber_by_prox(mo.Loss):
    def value(self, f, y):
        return np.where(np.abs(f - y) < 1, (f - y) ** 2, 2 * np.abs(f - y) - 1)

    def prox(self, f, y, step):
        return f - 2 * step * np.clip((f - y) / (1 + 2 * step), -1, 1)

    def conjugate(self, u, y):
        return np.where(np.abs(u) <= 2, u * y + u * u / 4, np.inf)


class with_a_subgradient(leaky_hinge):
    def gradient(self, f, y):
        return np.where(y * f < 1, -y, 0.1 * y)


@pytest.mark.parametrize(
    ("data", "own", "same"),
    [(NUMBERS, huber_by_prox, "huber"), (LABELS, with_a_subgradient, leaky_hinge)],
)
def test_the_prox_shows_whether_a_piecewise_loss_is_smooth(data, own, same):
    found, expected = (F.kernel_machine(data, loss).solve() for loss in (own, same))
    assert found.status == "optimal"
    assert found.objective == pytest.approx(expected.objective, rel=2e-6)


def test_a_machine_whose_loss_is_both_kinked_and_curved_needs_the_reference():
    problem = F.kernel_machine(NUMBERS, reversed_huber)
    with pytest.raises(ValueError, match=r'piecewise linear.*method="reference"'):
        problem.solve()
    assert problem.solve(method="reference").status == "optimal"


@pytest.mark.parametrize("build", [F.lasso, F.kernel_machine])
def test_a_copy_of_a_built_in_loss_gives_its_optimum(build):
    ours, theirs = build(NUMBERS, loss="quantile", tau=0.7), build(NUMBERS, loss=half_absolute)
    assert theirs.solve().objective == pytest.approx(ours.solve().objective, rel=1e-5)
    as_instance = build(NUMBERS, loss=mo.quantile_loss(NUMBERS, W, 0.7))
    assert as_instance.solve().objective == pytest.approx(ours.solve().objective, rel=1e-6)


@pytest.mark.filterwarnings("ignore:.*value of its grid")
@pytest.mark.parametrize(("build", "weight"), [(F.lasso, "alpha"), (F.kernel_machine, "C")])
def test_tuning_scores_by_the_loss_with_its_parameters(build, weight):
    grid, instance = {weight: [0.1, 1.0]}, expectile(NUMBERS, W, 0.3)
    by_class = mo.tune(build, NUMBERS, grid, cv=2, loss=expectile, level=0.3)
    by_instance = mo.tune(build, NUMBERS, grid, cv=2, loss=instance)
    assert by_class.score == pytest.approx(by_instance.score, rel=1e-4)


@pytest.mark.parametrize("kind", [estimators.MultiTaskRegressor, estimators.KernelRegressor])
def test_a_regressor_fits_the_expectile_that_it_is_given(kind):
    X = np.column_stack([NUMBERS.task, NUMBERS.X])
    low, high = (
        kind(task=0, loss=expectile(NUMBERS, W, level)).fit(X, NUMBERS.y).predict(X)
        for level in (0.02, 0.98)
    )
    assert np.mean(low < NUMBERS.y) > 0.7 > 0.3 > np.mean(high < NUMBERS.y)
    searched = getattr(estimators, f"{kind.__name__}CV")(task=0, loss=expectile, cv=2)
    assert searched.fit(X, NUMBERS.y).score(X, NUMBERS.y) > 0.5


def test_a_classifier_takes_a_loss_that_classifies():
    X, y = np.column_stack([LABELS.task, LABELS.X]), np.where(LABELS.y > 0, "yes", "no")
    assert estimators.MultiTaskClassifier(task=0, loss=two_kink_hinge).fit(X, y).score(X, y) > 0.7
    with pytest.raises(ValueError, match="classifies = True, which expectile"):
        estimators.MultiTaskClassifier(task=0, loss=expectile).fit(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.random_effects(NUMBERS, loss=expectile), "no likelihood for expectile"),
        (lambda: F.lasso(NUMBERS, loss=2 * expectile(NUMBERS, W)), "takes no weight"),
        (lambda: F.lasso(NUMBERS, loss=expectile(NUMBERS, W), level=0.1), "already has its level"),
        (lambda: F.lasso(NUMBERS, loss=mo.l1), "unknown loss"),
        (lambda: F.lasso(NUMBERS, loss=expectile, delta=1), "the loss is 'expectile'"),
        (lambda: F.kernel_machine(NUMBERS, mo.residual_norm), "each prediction on its own"),
        (lambda: F.kernel_machine(NUMBERS, expectile(NUMBERS, W, reduce="mean")), "into C"),
        (
            lambda: F.lasso(NUMBERS, loss=expectile(NUMBERS, W, intercept=True), intercept=False),
            "pass intercept=",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("build", [F.lasso, F.kernel_machine])
def test_no_file_holds_a_users_loss(build, tmp_path):
    problem = build(NUMBERS, loss=expectile)
    with pytest.raises(ValueError, match="cannot export expectile"):
        mo.save_instance(problem, tmp_path / "instance.npz")
    with pytest.raises(ValueError, match="your own term"):
        problem.solve().save_certificate(tmp_path / "proof.cert")
