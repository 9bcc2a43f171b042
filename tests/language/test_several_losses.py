"""The order of a sum never decides what it predicts."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import mtlopt as mo

RNG = np.random.default_rng(0)
X, TASK = RNG.normal(size=(40, 2)), np.tile(["a", "b"], 20)
SLOPES = {"a": np.array([1.0, -2.0]), "b": np.array([3.0, 0.5])}
Y = np.where(TASK == "a", X @ SLOPES["a"], X @ SLOPES["b"]) + 0.01 * RNG.normal(size=40)
DATA, W, V = mo.Tasks(X, Y, TASK), mo.Block("W"), mo.Block("V")


def solutions(*losses):
    return [mo.Problem(sum(order)).solve() for order in permutations(losses)]


def own_rows(name, **options):
    return mo.Tasks(X[name == TASK], Y[name == TASK], TASK[name == TASK], **options)


@pytest.mark.parametrize(
    "other",
    [
        mo.squared_loss(DATA, V, name="two"),
        mo.squared_loss(DATA, V, tasks=["b"], name="two"),
        mo.squared_loss(DATA, W, intercept=True, name="two"),
        mo.squared_loss(DATA, W * [1, 3], name="two"),
        mo.logistic_loss(mo.Tasks(X, Y > 0, TASK), W * [1, 2], name="two"),
        mo.squared_loss(DATA.standardized(), W * [1, 2], name="two"),
    ],
)
def test_two_losses_that_differ_on_a_task_are_both_named(other, tmp_path):
    for solution in solutions(mo.squared_loss(DATA, W * [1, 2], name="one"), other):
        assert solution.status == "optimal" and list(solution.support) == [0, 1]
        for use in (
            lambda s: s.predict(X, TASK),
            lambda s: s.decision_function(X, TASK),
            lambda s: s.coefficients(),
            lambda s: s.save(tmp_path / "m.mtl"),
        ):
            with pytest.raises(ValueError, match=r"one and two|two and one"):
                use(solution)


@pytest.mark.parametrize(
    "losses",
    [
        (mo.squared_loss(DATA, W), mo.huber_loss(DATA, W)),
        (mo.squared_loss(DATA, W, tasks=["a"]), mo.huber_loss(DATA, V, tasks=["b"])),
        (
            mo.squared_loss(own_rows("a", names=["b"]), W),
            mo.squared_loss(own_rows("b", names=["a"]), V),
        ),
        (
            mo.squared_loss(own_rows("a"), mo.Block("u", shape=(2, 1))),
            mo.squared_loss(own_rows("b"), mo.Block("v", shape=(2, 1)), intercept=True),
        ),
    ],
)
def test_losses_that_agree_or_have_their_own_tasks_predict(losses, tmp_path):
    for solution in solutions(*losses):
        solution.save(tmp_path / "m.mtl")
        for model in (solution, mo.load(tmp_path / "m.mtl")):
            assert model.predict(X, TASK) == pytest.approx(Y, abs=0.05)


def test_a_solution_matches_the_labels_in_an_expression():
    data = mo.Tasks(pd.DataFrame(X, columns=["p", "q"]), Y, TASK)
    solution = mo.Problem(mo.squared_loss(data, W)).solve()
    truth = pd.DataFrame(SLOPES, ["p", "q"]).iloc[::-1, ::-1]
    assert solution[W - truth] == pytest.approx(np.zeros((2, 2)), abs=0.02)


def test_tuning_names_both_losses():
    def problem(data, tie):
        return mo.Problem(mo.squared_loss(data, W) + mo.huber_loss(data, V) + tie * mo.ridge(W - V))

    with pytest.raises(ValueError, match=r"squared_loss\(W\) and huber_loss\(V\) both fit"):
        mo.tune(problem, DATA, {"tie": [1, 2]}, cv=2)
