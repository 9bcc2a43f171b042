"""The suite as a folder: from Python as a stranger, and by the manual's drivers in Octave and R."""

import json
import re
import shlex
import shutil
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.cli import main
from mtlopt.data.generators import related_tasks

MANUAL = (Path(__file__).parents[2] / "docs" / "verifying.md").read_text(encoding="utf-8")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), " ".join("".join(capsys.readouterr()).split()))


def answer_all(folder="answers", factor=1.0):
    """Ridge regression, from the JSON alone."""
    Path("suite", folder).mkdir(exist_ok=True)
    for file in Path("suite").glob("??-*.json"):
        p = {key: np.array(value) for key, value in json.loads(file.read_text()).items()}
        rows = [(p["X"][p["task"] == t], p["y"][p["task"] == t]) for t in range(p["n_tasks"])]
        ridge = factor * p["ridge"] * np.eye(p["X"].shape[1])
        W = np.column_stack([np.linalg.solve(X.T @ X + ridge, X.T @ y) for X, y in rows])
        Path("suite", folder, file.name).write_text(json.dumps({"W": W.tolist()}))
    return sorted(Path("suite", folder).iterdir())


@pytest.fixture
def answers(run):
    assert run("suite mean_regularized -o suite --format json --alpha 0")[0] == 0
    return answer_all()


def test_each_kind_of_outcome_reaches_the_exit_code_and_the_xml(run, answers):
    Path("suite/notes.json").write_text("[1]")
    answers[0].write_text('{"skip": "too <small> \\u0001"}')
    assert run("verify suite")[0] == 0
    answers[1].unlink()
    answers[2].write_text("{")
    answers[3].write_text('{"W": [1]}')
    code, out = run("verify suite --json --junit suite/results.xml")
    assert (code, [o["verdict"] for o in json.loads(out)["outcomes"]].count("fail")) == (1, 3)
    suite = ET.parse("suite/results.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["13", "3", "1"]
    messages = [failure.get("message") for failure in suite.iter("failure")]
    for message, part in zip(messages, ["there is no answers/", "damaged", "shape"], strict=True):
        assert part in message
    assert next(suite.iter("skipped")).get("message").startswith("too <small>")


def test_skipping_everything_is_no_pass(run, answers):
    for answer in answers:
        answer.write_text('{"skip": "no"}')
    assert run("verify suite")[0] == 3


def test_earlier_answers_give_a_trend(run, answers):
    answer_all("earlier", 2)
    answer_all("answers", 2)
    report = json.loads(run("verify suite --json")[1])
    assert (report["trend"], report["causes"]) == ("stalled", ["weight of ridge(W)"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("suite lasso -o suite", "new or empty folder"),
        ("verify suite", "holds no answer"),
        ("verify suite/answers", "holds no instance"),
        ("verify suite --claimed 1", "a folder does not take --claimed"),
        ("verify suite --junit suite/x.mat", "must end in .xml"),
        ("suite lasso -o new --format csv", "--format"),
        ("suite lasso -o new --loss nothing", "loss"),
        ("suite meb -o new --shared", "sums of terms"),
        ("suite lasso -o new --standardize", "makes its own data"),
    ],
)
def test_a_wrong_call_is_refused_and_writes_nothing(run, line, message):
    run("suite meb -o suite")
    code, out = run(line)
    assert (code, message in out, Path("new").exists()) == (2, True, False), out


@pytest.mark.parametrize(
    "options", ["frmtl --kernel rbf --structure tree --format npz", "cip --format json", "tsk"]
)
def test_other_families_go_round(run, options):
    assert run(f"suite {options} -o suite")[0] == 0
    for file in Path("suite").glob("*.*"):
        np.savez(f"suite/answers/{file.stem}", **mo.load_instance(file).solve(1e-8).values)
    assert run("verify suite")[0] == 0


def test_the_flags_for_one_answer(run):
    problem = F.lasso(related_tasks(), 20, intercept=True)
    mo.save_instance(problem, "p.json")
    solution = problem.solve(1e-10)
    np.save("tight.npy", solution["W"])
    np.save("loose.npy", solution["W"] / 2)
    line = "verify p.json --candidate tight.npy"
    assert "the best one with --best-intercept" in run(line)[1]
    line += " --best-intercept --earlier loose.npy --json --claimed"
    code, out = run(f"{line} {solution.objective}")
    assert (code, json.loads(out)["trend"]) == (0, "converging")
    code, out = run(f"{line} {solution.objective / 2} --junit r.xml")
    assert (code, "factor of 1/2" in Path("r.xml").read_text()) == (1, True)


def follow(run, heading, driver, edit=lambda code: code):
    """Type one section of the manual, and return what its last command gives."""
    section = MANUAL.split(f"## {heading}\n")[1].split("\n## ")[0]
    console, code = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    write, solve, judge = (line.removeprefix("mtlopt ") for line in console.splitlines())
    Path(driver).write_text(edit(code))
    assert run(write)[0] == 0
    subprocess.run(solve.split(), check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return run(judge)


def has_r():
    check = ["Rscript", "-e", "find.package(c('glmnet', 'jsonlite'))"]
    return shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode


@pytest.mark.skipif(not shutil.which("octave"), reason="no Octave")
@pytest.mark.parametrize(
    ("edit", "code", "message"),
    [
        (lambda code: code, 0, "All 13 instances"),
        (lambda code: code.replace(", '-v7'", "").replace("3000", "1"), 1, "save with -v7"),
    ],
)
def test_the_octave_driver(run, edit, code, message):
    result = follow(run, "Octave and MATLAB", "driver.m", edit)
    assert (result[0], message in result[1]) == (code, True), result


@pytest.mark.parametrize(
    ("cut", "code", "message"),
    [("", 0, "1 more"), ("standardize = FALSE,", 1, "standardised columns")],
)
def test_the_r_driver(run, cut, code, message):
    if not has_r():
        pytest.skip("no R with glmnet and jsonlite")
    result = follow(run, "R", "driver.R", lambda code: code.replace(cut, ""))
    assert (result[0], message in result[1]) == (code, True), result
