"""Tables of pandas, Polars and pyarrow mean the same, as do dates in any unit."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mtlopt as mo
from mtlopt import formulations as F

COLUMNS = {"dose": [1.0, 4, 2, 8, 5, 7], "age": [3, 1, 4, 1, 5, 9]}
SITES = ["n", "s", "n", "s", "n", "s"]
y = 2 * np.array(COLUMNS["dose"]) - COLUMNS["age"]
TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def fitted(data):
    return mo.Problem(mo.squared_loss(data, mo.Block("W"), intercept=True)).solve()


@pytest.mark.parametrize("table", [*TABLES.values(), pa.record_batch])
def test_columns_go_by_name(table):
    solution = fitted(data := mo.Tasks(table(COLUMNS), y, SITES))
    assert data.feature_names == ("dose", "age")
    shuffled = table({"age": COLUMNS["age"], "note": SITES, "dose": COLUMNS["dose"]})
    assert solution.predict(shuffled, SITES) == pytest.approx(y)
    with pytest.raises(ValueError, match="lacks the columns 'dose'"):
        solution.predict(table({"age": [1], "mass": [2]}), "n")
    with pytest.raises(ValueError, match="the columns 'note' do not"):
        mo.Tasks(shuffled, y)


@pytest.mark.parametrize("table", TABLES.values())
def test_targets_tasks_and_weights_may_be_any_librarys(table):
    Y = table({"u": [1, None, 3, 4, 5, 6], "a": [True, False, None, True, True, False]})
    data = mo.Tasks(table(COLUMNS), Y)
    assert data.names == ("u", "a") and data.observed.sum(axis=0).tolist() == [5, 5]
    rest = table({"y": y, "site": SITES, "w": [1, 2, 3, 4, 5, 6]})
    data = mo.Tasks(table(COLUMNS), rest["y"], rest["site"], sample_weight=rest["w"])
    assert (data.names, data.y.tolist(), data.sample_weight[-1]) == (("n", "s"), list(y), 6)
    assert fitted(data).predict(table(COLUMNS), rest["site"]) == pytest.approx(y)


@pytest.mark.parametrize("table", TABLES.values())
def test_a_files_model_finds_text_and_tasks_in_any_table(tmp_path, table):
    columns = COLUMNS | {"site": SITES, "kind": list("aaaabb")}
    pd.DataFrame(columns | {"y": y}).to_csv(tmp_path / "a.csv", index=False)
    solution = fitted(mo.read(tmp_path / "a.csv", "y", "site"))
    assert solution.predict(table(columns)) == pytest.approx(y)


LEVELS, GRADES = ["low", "mid", "high"], ["high", "low", "mid", "low", "high", "mid"]


@pytest.mark.parametrize(
    "task",
    [
        pd.Categorical(GRADES, LEVELS, ordered=True),
        pl.Series(GRADES, dtype=pl.Enum(LEVELS)),
        pa.chunked_array([pa.array(pd.Categorical(GRADES, LEVELS, ordered=True))]),
    ],
)
def test_an_ordered_task_column_keeps_its_order(task):
    data = mo.Tasks(pd.DataFrame(COLUMNS), y, task)
    assert data.names == tuple(LEVELS) and data.task.tolist() == [2, 0, 1, 0, 2, 1]
    assert data.ordered and data.take([0, 1]).standardized().ordered


def test_only_the_alphabets_order_means_nothing():
    X = pd.DataFrame(COLUMNS)
    assert not mo.Tasks(X, y, GRADES).ordered
    assert not mo.Tasks(X, y, pl.Series(GRADES, dtype=pl.Categorical)).ordered
    assert mo.Tasks(X, y, COLUMNS["age"]).ordered and mo.Tasks(X, X).stacked().ordered


DAYS = pd.Series(pd.date_range("2021-03-01", periods=6))
SPELLINGS = {
    **{unit: DAYS.astype(f"datetime64[{unit}]") for unit in ("s", "ms", "us", "ns")},
    "days": DAYS.to_numpy().astype("M8[D]"),
    "objects": DAYS.dt.date,
    "polars": pl.Series(DAYS.dt.date.tolist()),
    "arrow": pa.chunked_array([DAYS.dt.date.tolist()]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_is_one_number_and_one_task_in_any_unit(spelling):
    days = SPELLINGS[spelling]
    table = TABLES.get(spelling, pd.DataFrame)
    seconds = 1614556800 + 86400 * np.arange(6)
    for others in ({}, COLUMNS):
        assert mo.Tasks(table({"day": days} | others), y).X[:, 0].tolist() == seconds.tolist()
    solution = fitted(mo.Tasks(np.zeros((6, 1)), y, SPELLINGS["ns"]))
    assert solution.predict(np.zeros((6, 1)), days) == pytest.approx(y)


def test_zones_and_durations_count_in_seconds():
    zoned = DAYS.dt.tz_localize("UTC").dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9)))
    X = pd.DataFrame({"day": DAYS, "zoned": zoned, "since": (DAYS - DAYS[0]).astype("m8[ms]")})
    assert mo.Tasks(X, y).X[1].tolist() == [1614643200, 1614643200, 86400]


@pytest.mark.parametrize("table", TABLES.values())
def test_balls_and_selections_name_their_columns(table):
    labels = table({"north": [1, 0] * 3, "south": [0, 1] * 3})
    ball = F.meb(table(COLUMNS)).solve()
    choice = F.cip(table(COLUMNS), labels, 1, space="sample").solve()
    assert ball.model.schema.input_names == choice.model.schema.input_names == ("dose", "age")
    assert choice.model.schema.names == ("north", "south")


def test_a_bare_ordered_dictionary_keeps_its_order():
    task = pa.DictionaryArray.from_arrays([0, 1] * 3, ["s", "n"], ordered=True)
    assert mo.Tasks(pa.table(COLUMNS), y, task).names == ("s", "n")
