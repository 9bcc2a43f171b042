"""Slips that would otherwise pose another problem without a word."""

import numpy as np
import pandas as pd
import pytest

import mtlopt as mo
from mtlopt import formulations as F

W, Z = mo.Block("W"), mo.Block("Z")
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("pqr"))
Y, TASK = 3 * FRAME["p"], np.tile(["a", "b"], 15)
LOSS = mo.squared_loss(mo.Tasks(FRAME, Y, task=TASK), W)


def test_a_second_loss_on_columns_in_another_order_is_refused():
    def term(order):
        return mo.squared_loss(mo.Tasks(FRAME[order], Y, task=TASK), W)

    assert mo.Problem(LOSS + term(list("pqr"))).solve().status == "optimal"
    with pytest.raises(ValueError, match="are 'r', 'q', 'p', but the features are 'p', 'q', 'r'"):
        mo.Problem(LOSS + term(list("rqp")))


def test_a_candidate_is_held_to_its_labels_and_its_intercept():
    problem = mo.Problem(LOSS + mo.l1(W))
    answer = pd.DataFrame(problem.solve()["W"], list("pqr"), ["a", "b"])
    assert mo.verify(problem, {"W": answer, "intercept": [0, 0]}).verdict == "pass"
    assert mo.verify(problem, pd.DataFrame(answer.to_numpy())).verdict == "pass"
    with pytest.raises(ValueError, match="but the tasks are 'a', 'b'"):
        mo.verify(problem, answer[["b", "a"]])
    with pytest.raises(ValueError, match="has an intercept, but the problem has none"):
        mo.verify(problem, {"W": answer, "intercept": [5, 5]})


def test_a_block_must_be_tied_to_a_loss():
    assert mo.Problem(LOSS + mo.l1(Z) + mo.nuclear(W + Z)).solve().status == "optimal"
    with pytest.raises(ValueError, match=r"nonnegative\(w\) would change nothing"):
        mo.Problem(LOSS + mo.nonnegative(mo.Block("w")))


def test_an_ordered_categorical_orders_the_chain():
    weeks, y = ["base", "week2", "week10"], Y * np.tile([1, 2, 3], 10)
    named = mo.Tasks(FRAME, y, task=pd.Categorical(weeks * 10, weeks, ordered=True))
    numbered = mo.Tasks(FRAME, y, task=[0, 1, 2] * 10)
    assert named.names == tuple(weeks)
    assert F.temporal(named).solve()["W"] == pytest.approx(F.temporal(numbered).solve()["W"])


def test_other_forms_of_data_are_told_what_to_do():
    with pytest.raises(ValueError, match="stack them"):
        mo.Tasks([np.eye(2), np.ones((3, 2))], [np.ones(2), np.ones(3)])
    with pytest.raises(ValueError, match=r"such as frame\['site'\]"):
        mo.Tasks(FRAME.assign(site=TASK), Y, task="site")


def test_a_frame_brings_the_task_column_that_the_file_had(tmp_path):
    table = FRAME.assign(site=TASK, y=Y * np.tile([1, -1], 15))
    table.to_csv(tmp_path / "rows.csv", index=False)
    solution = F.lasso(mo.read(tmp_path / "rows.csv", target="y", task="site"), 1e-6).solve()
    assert solution.predict(table) == pytest.approx(table["y"], rel=1e-3)
