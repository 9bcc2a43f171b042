"""`solve --dask` makes the model that `solve` does in memory."""

import numpy as np
import pandas as pd
import pytest

import mtlopt as mo
from mtlopt.cli import on_dask

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def sales(trial):
    rng = np.random.default_rng(1)
    table = pd.concat([trial] * 5, ignore_index=True).drop(columns="outcome")
    table = table.assign(dose=rng.normal(5, 2, 300), days=rng.integers(0, 4, 300))
    table["sold"] = rng.poisson(table.days * np.exp(0.2 * table.dose - 1))
    table["clicked"] = np.where(rng.logistic(size=300) + table.dose > 5, "yes", "no")
    table["first"] = (table.clicked == "yes") & (table.site != "east")
    dd.from_pandas(table, npartitions=2).to_parquet("sales")
    return table


@pytest.mark.parametrize(
    "line",
    [
        "multi_task_lasso --target clicked --task site --loss logistic",
        "lasso --target sold --task site --loss poisson --exposure days --alpha 2",
        "trace_norm --target first --task site --loss logistic --alpha 2",
        "trace_norm --target score --target sold",
        "temporal --target score --task site --order south,east,north --alpha 9",
        "graph_regularized --target score --task site --graph more.txt",
    ],
)
@pytest.mark.filterwarnings("ignore:the tasks 'west'")
def test_the_model_is_the_one_in_memory(run, sales, tmp_path, line):
    (tmp_path / "more.txt").write_text("east north\nnorth south\nsouth west\n")
    name, options = line.split(" ", 1)
    command = f"solve {name} sales {options} --features dose --features age --features arm --json"
    ours, theirs = run(f"{command} --dask -o a.mtl").json, run(f"{command} -o b.mtl").json
    assert (ours.pop("dask"), ours["status"]) == ("2 partitions", "optimal")
    assert "dask" not in theirs
    models = [mo.load(file) for file in ("a.mtl", "b.mtl")]
    assert len({(x.schema.names, x.target, x.exposure) for x in models}) == 1
    scores = [model.decision_function(sales) for model in models]
    assert np.abs(scores[0] - scores[1]).max() < 0.05 * scores[1].std()


def test_cross_validation(run, sales):
    found = run("solve lasso sales --target score --task site --features dose --dask --cv 2 --json")
    assert found.json["cv"]["folds"] == 2
    assert found.json["data"] == {"tasks": 3, "rows": 300, "features": 1}


def test_a_table_larger_than_memory_goes_to_dask_unasked(run, sales, monkeypatch):
    command = "solve lasso sales --target score --features dose --json"
    monkeypatch.setattr(on_dask, "_SMALL", 0)
    assert "dask" not in run(command).json
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 10_000)
    assert "dask" in run(command).json
    assert "dask" not in run(f"{command} --no-dask").json


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frmtl sales --target clicked --dask", "cannot run on Dask"),
        ("lasso sales --target clicked --loss hinge --dask", "has a kink"),
        ("lasso trial.csv --target score --dask", "Dask reads a Parquet file"),
        ("lasso sales --target scor --dask", "--target names 'scor'"),
        ("lasso sales --target score --dask --separator ';'", "does not take --separator"),
        ("lasso sales --target sold --loss poisson --exposure first --dask", "'first' is 0"),
    ],
)
def test_mistakes_are_named(run, sales, line, message):
    outcome = run(f"solve {line}")
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
