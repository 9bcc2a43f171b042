"""predict, select, verify and export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.estimators import CIPSelector
from tests.cli.lines import CLASSES, SCORES


def test_predictions_match_columns_by_name_and_leave_the_input_alone(run, trial):
    run(f"solve trace_norm {SCORES} --alpha 5 --standardize --intercept -o m")
    data = mo.read("trial.csv", "score", "site", ignore="outcome").standardized()
    expected = F.trace_norm(data, 5, intercept=True).solve().predict(trial, trial.site)
    trial[["arm", "age", "site", "dose"]].to_csv("new.csv", sep=";", decimal=",", index=False)
    before = Path("new.csv").read_bytes()
    assert run("predict m new.csv --decimal , -o out.csv") == (0, "", "")
    written = pd.read_csv("out.csv")
    assert list(written.task) == list(trial.site)
    assert_allclose(written.prediction, expected)
    assert Path("new.csv").read_bytes() == before


def test_the_task_is_never_guessed(run, trial):
    run(f"solve trace_norm {SCORES} -o m")
    trial.drop(columns="site").to_csv("bare.csv", index=False)
    trial.assign(site="north").to_csv("north.csv", index=False)
    assert "--as-task" in run("predict m bare.csv").err
    assert "unknown task 'west'" in run("predict m bare.csv --as-task west").err
    named = run("predict m north.csv --json").json
    assert run("predict m bare.csv --as-task north --json").json == named


def test_columns_by_position_range_and_numeric_name(run, trial):
    table = trial[["dose", "age", "score"]].assign(**{"2020": -trial.score})
    table.to_csv("two.csv", index=False)
    outputs = []
    for targets in ("2:4", "-2 --target -1", "score --target name:2020"):
        assert run(f"solve trace_norm two.csv --header --target {targets} -o m").code == 0
        outputs.append(run("predict m two.csv --header --json").json)
    assert outputs[0] == outputs[1] == outputs[2] and list(outputs[0]) == ["score", "2020"]


def test_labels_stay_text_in_a_spreadsheet(run, trial):
    trial.replace({"well": "=1+1", "east": "@east"}).to_csv("trial.csv", index=False)
    run(f"solve frmtl {CLASSES} --standardize -o m")
    run("predict m trial.csv -o out.csv")
    written = pd.read_csv("out.csv")
    assert set(written.prediction) == {"'=1+1", "ill"} and written.task[0] == "'@east"
    assert written.score.min() < 0
    assert set(run("predict m trial.csv --json").json["prediction"]) == {"=1+1", "ill"}


def test_names_stay_text_on_a_terminal(run, trial):
    trial.rename(columns={"dose": "[red]dose\x1b[2J"}).to_csv("trial.csv", index=False)
    assert r"[red]dose\x1b[2J" in run("select trial.csv --target outcome --ignore score -k 1").out


def test_select_is_the_selector_with_its_defaults(run):
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    X = pd.DataFrame(rng.normal(size=(60, 24)) + np.outer(labels, rng.random(24))).add_prefix("g")
    X.assign(label=labels).to_csv("wide.csv", index=False)
    expected = list(X.columns[np.argsort(CIPSelector().fit(X, labels).ranking_)[:20]])
    assert run("select wide.csv --target label -k 20 -o k.csv --json").json["features"] == expected
    assert list(pd.read_csv("k.csv").feature) == expected


@pytest.mark.parametrize(
    "line", [f"trace_norm {SCORES} --alpha 9 --intercept", f"frmtl {CLASSES} -C 0.1"]
)
def test_verify_judges_the_problem_that_solve_solves(run, line):
    report = run(f"verify {line} --standardize --json").json
    objective = run(f"solve {line} --standardize --json").json["objective"]
    assert report["verdict"] == "pass"
    assert report["objective"] == pytest.approx(objective, rel=2e-6)


def test_an_exported_instance_passes_a_right_answer_and_fails_a_wrong_one(run):
    run(f"export trace_norm {SCORES} --alpha 9 -o p.npz")
    W = F.trace_norm(mo.read("trial.csv", "score", "site", ignore="outcome"), 9).solve(1e-9)["W"]
    np.savez("right.npz", W=W)
    np.savez("wrong.npz", W=0.9 * W)
    assert [run(f"verify p.npz --candidate {x}.npz").code for x in ("right", "wrong")] == [0, 1]
