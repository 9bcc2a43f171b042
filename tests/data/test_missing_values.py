"""Every spelling of a gap means the same, wherever arrays come in."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt.arrays import boolean, dense
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.scaling import varying

X = np.arange(6.0).reshape(3, 2)
HIDDEN = [False, True, False]
#: The numbers 1, a gap and 3.
NUMBERS = {
    "nan": [1, np.nan, 3],
    "none": [1, None, 3],
    "mask": np.ma.array([1, -999, 3], mask=HIDDEN),
    "masked items": list(np.ma.array([1.0, -999, 3], mask=HIDDEN)),
    "na": [1, pd.NA, 3],
    "nullable": pd.Series([1, None, 3], dtype="Int64"),
    "arrow": pd.Series([1, None, 3], dtype="float64[pyarrow]"),
    "category": pd.Categorical([1, None, 3]),
    "duration": np.array([1, "NaT", 3], dtype="m8[s]"),
    "date": np.array([1000, "NaT", 3000], dtype="M8[ms]"),
    "nat": [1, pd.NaT, 3],
}
WORDS = {
    "nan in text": ["a", np.nan, "b"],
    "masked text": np.ma.array(["a", "-", "b"], mask=HIDDEN),
    "string": pd.Series(["a", None, "b"], dtype="string"),
    "numpy string": np.array(["a", None, "b"], dtype=np.dtypes.StringDType(na_object=None)),
    "zoned date": pd.Series(pd.to_datetime(["2020", None, "2021"], utc=True)),
}


@pytest.mark.parametrize("spelling", NUMBERS)
def test_a_gap_among_numbers_is_nan(spelling):
    assert np.array_equal(dense(NUMBERS[spelling]), [1, np.nan, 3], equal_nan=True)
    with pytest.raises(ValueError, match="sample_weight contains NaN at row 1"):
        mo.Tasks(X, [1, 2, 3], sample_weight=NUMBERS[spelling])


@pytest.mark.parametrize("spelling", NUMBERS | WORDS)
def test_a_gap_is_no_task_and_no_target(spelling):
    values = (NUMBERS | WORDS)[spelling]
    with pytest.raises(ValueError, match="task is missing at row 1"):
        mo.Tasks(X, [1, 2, 3], values)
    with pytest.raises(ValueError, match=r"^y .* at row 1"):
        mo.Tasks(X, values)


@pytest.mark.parametrize(
    "table",
    [
        np.ma.masked_equal([[1, 4], [-1, 5], [3, 6]], -1),
        list(np.ma.masked_equal([[1, 4], [-1, 5], [3, 6]], -1)),
        pd.DataFrame({"a": [1, None, 3], "b": [4, 5, 6]}).convert_dtypes(),
        pd.DataFrame({"a": [1, None, 3], "b": [4, 5, 6]}).apply(pd.to_timedelta, unit="s"),
    ],
)
def test_a_gap_in_a_matrix_is_an_unobserved_target_but_a_bad_feature(table):
    assert np.array_equal(mo.Tasks(X, table).y, [[1, 4], [np.nan, 5], [3, 6]], equal_nan=True)
    with pytest.raises(ValueError, match="X contains NaN at row 1, column 0"):
        mo.Tasks(table, [1, 2, 3])


def test_the_word_nan_is_a_name_and_inputs_are_left_alone():
    assert mo.Tasks(X, [1, 2, 3], ["nan", "NA", "nan"]).names == ("NA", "nan")
    labels = np.array([["a", None]] * 3, dtype=object)
    assert mo.Tasks(X, labels).observed.tolist() == [[True, False]] * 3
    assert labels[0, 1] is None


def test_names_pick_a_frames_columns_if_they_are_its_own():
    Y = pd.DataFrame(X, columns=["a", "b"])
    assert mo.Tasks(X, Y, names=["b", "a"]).y.tolist() == X[:, ::-1].tolist()
    assert mo.Tasks(X, Y, names=["u", "v"]).y.tolist() == X.tolist()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_rounding_is_not_variation(form, unit):
    rng = np.random.default_rng(0)
    total = rng.dirichlet(np.ones(50), 40).cumsum(axis=1)[:, -1]
    columns = unit * np.column_stack([total, 1e12 + rng.normal(size=40), rng.normal(size=40)])
    assert np.ptp(columns[:, 0]) > 0
    assert varying(form(columns)).tolist() == [False, True, True]
    assert mo.Tasks(form(columns), total).standardized().schema.steps[0].scale[0] == 1
    assert Antecedents.fit(columns, 2).columns.tolist() == [1, 2]


def test_single_precision_rounds_more_but_counts_do_not_round():
    shares = np.random.default_rng(0).dirichlet(np.ones(4), 40).astype(np.float32)
    columns = np.column_stack([shares.sum(axis=1), 8_000_000 + np.arange(40) % 2])
    assert np.ptp(columns[:, 0]) > 0
    assert varying(columns).tolist() == [False, True]


def test_a_switch_is_true_or_false():
    assert [boolean(x, "on") for x in (True, np.False_, 1, 0.0)] == [True, False, True, False]
    for value in ("no", "", None, 2, [True], np.nan):
        with pytest.raises(ValueError, match="on must be True or False"):
            boolean(value, "on")


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_bare_na_is_a_gap_only_among_quoted_text(tmp_path, separator):
    rows = ['"land"|"x"|code|"y"', '"NA"|1|NA|1', "NA|2|EU|2", '"a,\nb"|3|EU|3', '"NA"|4|NA|4']
    (path := tmp_path / "r.txt").write_text("\n".join(rows).replace("|", separator))
    with pytest.raises(ValueError, match=r"'land' has a missing value at r\.txt, line 3"):
        mo.read(path, "y")
    data = mo.read(path, "y", "land", missing="drop")
    assert (data.names, data.y.tolist()) == (("NA", "a,\nb"), [1, 3, 4])
    assert data.feature_names == ("x", "code=EU", "code=NA")
