import json

import numpy as np
import pandas as pd
import pytest

import mtlopt as mo
from mtlopt.cli import main
from mtlopt.data.generators import related_tasks
from mtlopt.experiments.splits import repeated_splits

COLUMNS = ["--target", "y", "--task", "site"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = related_tasks(3, 24, 3)
    table = pd.DataFrame(data.X).add_prefix("x").assign(y=data.y + 9, site=data.task)
    table.to_csv("data.csv", index=False)
    return table


def test_it_scores_what_solve_fits_and_writes_its_files(table, tmp_path, capsys):
    outputs = ["-o", "t.csv", "--plot", "p.svg", "--latex", "t.tex", "--json"]
    words = ["compare", "data.csv", "dirty_model", "lasso", *COLUMNS, "--alpha", "2"]
    assert main([*words, "--repeats", "2", "--cv", "2", *outputs]) == 0
    models = json.loads(capsys.readouterr().out)["models"]
    assert list(models["dirty_model"]["weights"][0]) == ["beta"]

    train, test = repeated_splits(mo.read("data.csv", "y", "site"), "real", 2, 0.3, 0)[0]
    table.iloc[train].to_csv("train.csv", index=False)
    assert main(["solve", "lasso", "train.csv", *COLUMNS, "--alpha", "2", "-o", "m.mtl"]) == 0
    errors = mo.load("m.mtl").predict(table.iloc[test]) - table["y"].iloc[test]
    assert models["lasso"]["scores"][0] == pytest.approx(np.mean(errors**2))
    written = pd.read_csv("t.csv", index_col="model")["mean"]
    assert written.to_dict() == pytest.approx({name: x["mean"] for name, x in models.items()})
    assert r"dirty\_model &" in (tmp_path / "t.tex").read_text()
    assert "pooled baseline" in (tmp_path / "p.svg").read_text()


def test_classes_are_scored_by_auc(table, capsys):
    table.assign(y=np.where(table["y"] > 9, "yes", "no")).to_csv("data.csv", index=False)
    words = ["compare", "data.csv", "random_effects", *COLUMNS, "--loss", "logistic"]
    assert main([*words, "--repeats", "1"]) == 0
    assert "Test auc on 1 split" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lasso", "--beta", "1"], "does not take --beta"),
        (["lasso", "lasso"], "named twice"),
        (["meb"], "predicts no targets"),
        (["frmtl"], "model 'frmtl' failed"),
        (["-o", "data.csv"], "it is also an input"),
        (["--plot", "p.txt"], "a plot is one of"),
    ],
)
def test_mistakes_are_named_and_leave_no_file(table, tmp_path, capsys, words, message):
    assert main(["compare", "data.csv", *COLUMNS, *words]) == 2
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["data.csv"]
