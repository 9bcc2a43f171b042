"""The verdict comes before the diagnosis, which has a budget."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.cli.app import main
from mtlopt.data.generators import related_tasks
from mtlopt.sums.diagnosis import SumExaminer

DATA = related_tasks(n_tasks=3, n_rows=20, n_features=5)
PROBLEM = F.multi_task_lasso(DATA, 5)
RAN_OUT = "ran out of its budget"


@pytest.fixture(scope="module")
def doubled():
    return F.multi_task_lasso(DATA, 10).solve(1e-12)["W"]


@pytest.fixture
def interrupted(monkeypatch):
    def rivals(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SumExaminer, "rivals", rivals)
    return monkeypatch


def test_the_verdict_needs_no_diagnosis_and_an_interrupted_one_can_be_read_again(
    doubled, interrupted
):
    W = doubled.copy()
    report = mo.verify(PROBLEM, W)
    assert (report.verdict, bool(report)) == ("fail", False)
    assert report.objective == pytest.approx(PROBLEM.value({"W": W}))
    with pytest.raises(KeyboardInterrupt):
        print(report.diagnosis)
    interrupted.undo()
    W[:] = 0  # the answer was copied
    assert report.fitted_weights == pytest.approx({"row_sparse(W)": 2}, rel=1e-4)
    assert RAN_OUT not in report.diagnosis


def test_a_report_is_stored_and_copied_with_its_diagnosis(doubled):
    for copy in (lambda r: pickle.loads(pickle.dumps(r)), lambda r: dataclasses.replace(r, tol=1)):
        assert copy(mo.verify(PROBLEM, doubled)).causes == ("weight of row_sparse(W)",)


def test_a_large_problem_gets_the_first_guesses_and_says_so(doubled, monkeypatch):
    monkeypatch.setattr(SumExaminer, "size", lambda *_: 1e8)
    report = mo.verify(PROBLEM, doubled)
    assert report.causes == ("weight of row_sparse(W)",)
    assert RAN_OUT in report.diagnosis
    assert "raise diagnosis_budget" in report.diagnosis
    assert RAN_OUT not in mo.verify(PROBLEM, doubled, diagnosis_budget=100).diagnosis


@pytest.mark.parametrize("option", [{"diagnosis_budget": 0}, {"time_limit": 1e-9}])
def test_with_no_budget_no_cause_is_named(doubled, option):
    report = mo.verify(PROBLEM, 10 * doubled, **option)
    assert (report.verdict, report.causes, report.hints) == ("fail", (), ())
    assert f"raise {next(iter(option))}" in report.diagnosis


@pytest.mark.parametrize("budget", [-1, np.nan, "much"])
def test_a_bad_budget_is_refused(doubled, budget):
    with pytest.raises(ValueError, match="diagnosis_budget"):
        mo.verify(PROBLEM, doubled, diagnosis_budget=budget)


def test_the_command_prints_the_verdict_before_it_diagnoses(doubled, interrupted, tmp_path, capsys):
    mo.save_instance(PROBLEM, instance := tmp_path / "p.npz")
    np.save(answer := tmp_path / "W.npy", doubled)
    command = ["verify", str(instance), "--candidate", str(answer)]
    assert main(command) == 130
    assert capsys.readouterr().out.startswith("FAIL")
    interrupted.undo()
    assert main([*command, "--json", "--diagnosis-budget", "0"]) == 1
    assert "raise --diagnosis-budget" in json.loads(capsys.readouterr().out)["diagnosis"]
