"""A user's generator under our driver, and races."""

import itertools
import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 6)) + 3, RNG.normal(size=(40, 3)) + 10
DATA, W = mo.Tasks(X, Y), mo.Block("W")
LASSO = mo.Problem(mo.squared_loss(DATA, W, intercept=True) + 5 * mo.l1(W))


def bare(objective):
    V, b = cp.Variable((6, 3)), cp.Variable((1, 3))
    model = cp.Problem(cp.Minimize(objective(X @ V + np.ones((40, 1)) @ b - Y, V)))
    model.solve("CLARABEL")
    return model.value, {"W": V.value, "intercept": b.value[0]}


def ista(problem, scale=1.0, start=None):
    """With the intercept minimised out, by the arrays alone."""
    A, B = X - X.mean(axis=0), Y - Y.mean(axis=0)
    step, V = 0.5 / np.linalg.norm(A, 2) ** 2, np.zeros((6, 3)) if start is None else start["W"]
    while True:
        U = V - step * 2 * A.T @ (A @ V - B)
        V = np.sign(U) * np.maximum(np.abs(U) - 5 * scale * step, 0)
        yield {"W": V, "intercept": (Y - X @ V).mean(axis=0)}


def test_a_right_algorithm_is_certified_stopped_and_closed():
    closed = []

    def mine(problem):
        try:
            yield from ista(problem)
        finally:
            closed.append(problem)

    solution = LASSO.solve(method=mine)
    optimum, _ = bare(lambda R, V: cp.sum_squares(R) + 5 * cp.sum(cp.abs(V)))
    assert (solution.status, solution.method, closed) == ("optimal", "mine", [LASSO])
    assert {record.method for record in solution.history} == {"mine"}
    assert solution.bound <= optimum * (1 + 1e-8) and solution.objective <= optimum * (1 + 2e-6)
    own = next(itertools.islice(ista(LASSO), solution.history[-1].iteration - 1, None))
    np.testing.assert_allclose(solution["W"], own["W"], atol=1e-12)


def test_a_wrong_algorithm_is_stopped_and_never_lent_our_point():
    solution = LASSO.solve(method=ista, scale=2.0)
    assert solution.status == "unproved" and "has not fallen" in solution.reason
    assert solution.objective > LASSO.solve().objective * 1.001
    assert len(solution.history) < 200 < 1000 < solution.history[-1].iteration


def test_a_kinked_loss_is_certified_though_its_gradient_is_no_dual():
    problem = mo.Problem(mo.quantile_loss(DATA, W, tau=0.5, intercept=True) + mo.ridge(W))
    optimum, best = bare(lambda R, V: cp.sum(cp.abs(R)) / 2 + cp.sum_squares(V))

    def approaching(problem):
        for k in itertools.count():
            yield {name: value + 0.5**k for name, value in best.items()}

    for method in approaching, lambda problem: iter([best]):
        solution = problem.solve(method=method)
        assert solution.status == "optimal" and 'the bound is from "auto"' in solution.reason
        assert solution.objective == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("count", [1, 7, 203])
def test_max_iter_counts_the_users_points(count):
    made = []

    def slow(problem):
        for k in itertools.count(1):
            made.append(k)
            yield {"W": np.full((6, 3), 1 / k), "intercept": np.zeros(3)}

    with pytest.warns(mo.LimitWarning, match="slow stopped"):
        solution = LASSO.solve(method=slow, max_iter=count)
    assert len(made) == count == solution.history[-1].iteration


def test_the_last_point_of_a_finite_generator_is_judged():
    best = dict(LASSO.solve(1e-9).values)
    points = [LASSO.form.zeros()] * 500 + [best]
    solution = LASSO.solve(method=lambda problem: iter(points))
    assert solution.status == "optimal" and solution.history[-1].iteration == 501


def test_a_point_changed_in_place_does_not_spoil_the_best():
    def in_place(problem):
        point = problem.form.zeros()
        for _ in range(3):
            yield point
            point["W"] -= 1

    solution = LASSO.solve(method=in_place)
    assert not solution["W"].any() and solution.objective == pytest.approx(np.sum(Y**2))


def test_a_start_reaches_the_generator():
    solution = LASSO.solve(method=partial(ista, scale=1.0), start=LASSO.solve(1e-10))
    assert (solution.status, solution.method) == ("optimal", "ista")
    assert len(solution.history) <= 2


def test_divergence_is_named():
    points = [LASSO.form.zeros(), {"W": np.full((6, 3), np.nan), "intercept": np.zeros(3)}]
    assert "point 2 is not finite" in LASSO.solve(method=lambda problem: iter(points)).reason


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda problem: problem.form.zeros(), "must yield its points"),
        (lambda problem: iter([np.zeros((6, 3))]), "a dict of arrays by name"),
        (lambda problem: iter([{"W": np.zeros((6, 3))}]), "lacks 'intercept'"),
        (lambda problem: iter([{"w": np.zeros((6, 3))}]), "not 'w'"),
        (lambda problem: iter([{"W": np.zeros((3, 6)), "intercept": Y[0]}]), r"shape \(6, 3\)"),
        (lambda problem: iter([]), "no feasible point"),
        (ista(LASSO), "the generator function itself"),
    ],
)
def test_mistakes_are_named(method, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        LASSO.solve(method=method)


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        (F.rmtl(mo.Tasks(X - 3, Y > 10), 1.0, mo.RBF(0.2)), "alpha"),
        (F.meb(X), "center"),
        (F.cip(X, np.arange(40) % 3, k=2), "support"),
    ],
)
def test_other_families_take_a_generator(problem, name):
    best = problem.solve(1e-10)
    solution = problem.solve(method=lambda problem: iter([{name: best[name]}]))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best.objective, rel=2e-6)
    with pytest.raises(ValueError, match=name):
        problem.solve(method=lambda problem: iter([{"other": X}]))
    assert not hasattr(problem, "form")


def test_a_multiple_of_the_right_alpha_is_not_right():
    separable = F.rmtl(mo.Tasks(X - 3, Y > 10), 1e3, mo.RBF(0.5))
    half = {"alpha": separable.solve(1e-10)["alpha"] / 2}
    solution = separable.solve(method=lambda problem: iter([half]))
    assert solution.status == "unproved" and solution.gap > 0.5


def test_a_poor_point_of_value_zero_is_not_blamed_on_rounding():
    problem = mo.Problem(mo.ridge(V := mo.Block("V", shape=(6, 3))) + mo.inner(np.ones((6, 3)), V))
    solution = problem.solve(method=lambda problem: iter([problem.form.zeros()]))
    assert solution.bound == pytest.approx(-4.5) and "rounding" not in solution.reason


def test_a_race_measures_everyone_from_one_bound():
    entrants = {
        "$mine": ista,
        "wrong": partial(ista, scale=2.0),
        "ours": "auto",
        "SCS": {"method": "reference", "solver": "SCS"},
        "idle": lambda problem: iter([]),
    }
    race = mo.race(LASSO, entrants, time_limit=30)
    optimum, _ = bare(lambda R, V: cp.sum_squares(R) + 5 * cp.sum(cp.abs(V)))
    table = race.table
    assert list(table.index) == list(entrants)
    assert list(table["status"]) == ["optimal", "unproved", "optimal", "optimal", "no point"]
    assert race.bound == pytest.approx(optimum, rel=1e-7)
    assert table["gap"]["wrong"] == pytest.approx(1 - optimum / table["objective"]["wrong"], 1e-4)
    assert all(0 < r.own_seconds < r.seconds for r in race.solutions["$mine"].history)
    assert len(race.curves["ours"]) > len(LASSO.solve().history)
    pytest.importorskip("matplotlib")
    ax = race.plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(entrants)
    assert ax.figure._repr_png_()


def test_a_race_refuses_a_wrong_name_before_anyone_runs():
    with pytest.raises(ValueError, match="fastest"):
        mo.race(LASSO, {"first": pytest.fail, "second": "fastest"})


def test_a_problem_still_pickles_after_its_form_is_read():
    assert LASSO.form.shapes == pickle.loads(pickle.dumps(LASSO)).form.shapes
