"""`mtlopt score`, `mtlopt show`, and the warning of a missing intercept."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mtlopt as mo
from tests.cli.lines import CLASSES, SCORES
from tests.data.test_storage import FIXTURES, MODELS
from tests.results import samples

FIT = f"solve dirty_model {SCORES} --standardize --intercept -o m.mtl"


def test_a_regressions_scores_are_scikit_learns(run, trial):
    run(FIT)
    trial.loc[3, "score"] = np.nan
    trial.to_csv("test.csv", index=False)
    printed, rows = run("score m.mtl test.csv --json").json, trial.dropna()
    for found, own in ((printed["overall"], rows), (printed["tasks"]["east"], rows[:19])):
        pair = own.score, mo.load("m.mtl").predict(own)
        assert found == pytest.approx(
            {
                "rows": len(own),
                "rmse": metrics.root_mean_squared_error(*pair),
                "mae": metrics.mean_absolute_error(*pair),
                "r2": metrics.r2_score(*pair),
            }
        )
    lines = run("score m.mtl test.csv").out.splitlines()
    assert [line.split()[0] for line in lines] == ["task", "east", "north", "south", "(all)"]


def test_classes_and_new_tasks(run, trial):
    run(f"solve frmtl {CLASSES} --standardize -C 0.01 -o m.mtl")
    (rows := trial.replace("south", "west")).to_csv("test.csv", index=False)
    scores, is_well = (
        mo.load("m.mtl").decision_function(rows, unknown="average"),
        rows.outcome == "well",
    )
    assert run("score m.mtl test.csv --unknown average --json").json["overall"] == pytest.approx(
        {
            "rows": 60,
            "accuracy": metrics.accuracy_score(is_well, scores > 0),
            "auc": metrics.roc_auc_score(is_well, scores),
            "f1": metrics.f1_score(is_well, scores > 0),
        }
    )
    assert "the model's classes are 'ill', 'well'" in run("score m.mtl trial.csv --target arm").err


def test_several_targets_are_matched_by_name(run, trial):
    run("solve lasso trial.csv --target score --target age --features dose --intercept -o m.mtl")
    expected = metrics.r2_score(trial.age, mo.load("m.mtl").predict(trial, "age"))
    for options in ("", "--target age --target score"):
        printed = run(f"score m.mtl trial.csv {options} --json").json
        assert printed["tasks"]["age"]["r2"] == pytest.approx(expected)


def test_arrays_and_balls(run, trial):
    np.savez("d.npz", X=trial[["dose", "age"]], Y=trial.score)
    run("solve lasso d.npz --intercept --alpha 0 -o m.mtl")
    expected = np.corrcoef(trial.score, mo.load("m.mtl").predict(trial[["dose", "age"]]))[0, 1] ** 2
    assert run("score m.mtl d.npz --json").json["overall"]["r2"] == pytest.approx(expected)
    run("solve meb d.npz -o b.mtl")
    assert run("score b.mtl d.npz --json").json["overall"] == {"rows": 60, "inside": 1}


def test_links(run):
    rows = samples.X.assign(site=samples.TASK, n=samples.COUNTS)
    rows[["0", "1", "2"]] = samples.SHARES
    rows.to_csv("rows.csv", index=False)
    for name in ("poisson", "multinomial", "cox"):
        samples.solved(name).save(name)
    counts = samples.solved("poisson").predict(rows, rows.site)
    printed = run("score poisson rows.csv --task site --target n --json").json["overall"]
    assert printed["deviance"] == pytest.approx(metrics.mean_poisson_deviance(rows.n, counts))
    shares = samples.solved("multinomial").predict(rows)
    printed = run("score multinomial rows.csv --json").json["overall"]
    assert printed["log_loss"] == pytest.approx(metrics.log_loss(samples.SHARES, shares))
    assert "risks and not times" in run("score cox rows.csv --task site --target n").err
    assert "pass --target" in run("score poisson rows.csv --task site").err


def test_show_prints_and_writes_what_python_gives(run, trial):
    trial.rename(columns={"age": "=age"}).to_csv("trial.csv", index=False)
    objective = run(f"{FIT} --json").json["objective"]
    model = mo.load("m.mtl")
    assert run("show m.mtl --coefficients w.csv --plot w.png") == (0, f"{model.summary()}\n", "")
    table = pd.read_csv("w.csv", index_col=0)
    assert table.index.tolist() == ["dose", "'=age", "arm=drug", "arm=placebo", "intercept"]
    assert np.allclose(table, model.coefficients())
    assert Path("w.png").read_bytes().startswith(b"\x89PNG")
    assert sum(run("show m.mtl --json").json["terms"].values()) == pytest.approx(objective)
    for options in (
        "--plot w.bmp",
        "--kind graph",
        "--plot x.png --kind pie",
        "--coefficients m.mtl",
    ):
        assert run(f"show m.mtl {options}").code == 2
    assert not Path("x.png").exists()


@pytest.mark.parametrize("name", MODELS)
def test_show_opens_the_first_files(run, name):
    printed = run(f"show {FIXTURES / name}.v1.mtl --json").json
    assert printed["tasks"] == ([] if "ball" in name or name == "selection" else ["u", "v", "w"])


def test_solve_warns_once_of_a_missing_intercept(run):
    line = f"solve trace_norm {SCORES} --standardize --no-intercept"
    warning = (
        "warning: the target is far from zero, and the model has no constant: pass --intercept\n"
    )
    assert run(f"{line} --cv 2").err == warning
    assert run(f"{line} --intercept").err == ""


def test_the_overall_score_weighs_each_target_alike(run):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(60, 1)), rng.normal(size=(60, 2))
    Y = x + noise * [0.1, 3]
    np.savez("real.npz", X=x, Y=Y * [1e3, 1] + [1e5, 0])
    run("solve lasso real.npz --intercept --alpha 0 -o m.mtl")
    each = [np.corrcoef(x[:, 0], y)[0, 1] ** 2 for y in Y.T]
    assert run("score m.mtl real.npz --json").json["overall"]["r2"] == pytest.approx(np.mean(each))

    np.savez("labels.npz", X=x, Y=(labels := 1 * (Y > [1, 0])))
    run("solve lasso labels.npz --loss logistic --intercept --alpha 0.1 -o m.mtl")
    printed, model = run("score m.mtl labels.npz --json").json["overall"], mo.load("m.mtl")
    assert printed["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, model.decision_function(x))
    )
    for key, average in ("f1", "macro"), ("micro_f1", "micro"):
        expected = metrics.f1_score(labels, model.predict(x), average=average)
        assert printed[key] == pytest.approx(expected)
