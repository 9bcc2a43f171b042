import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.data.readers import read_inputs, read_points

CLEAN = "site,dose,colour,y\nb,1.5,red,10\na,2.25,green,20\nb,1000.5,red,30\n"
CLEAN_X = [[1.5, 0, 1], [2.25, 1, 0], [1000.5, 0, 1]]
FRAME = pd.DataFrame(
    {
        "site": list("bab"),
        "dose": [1.5, 2.25, 1000.5],
        "colour": ["red", "green", "red"],
        "y": [10, 20, 30],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def file(tmp_path):
    def write(text, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def assert_clean(data):
    assert data.X.tolist() == CLEAN_X
    assert data.y.tolist() == [10, 20, 30]
    assert (data.names, data.task.tolist()) == (("a", "b"), [1, 0, 1])
    assert data.feature_names == ("dose", "colour=green", "colour=red")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "  "), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n,,,\n"), {}),
        ("Trial 7\n\n" + CLEAN, {"skip_rows": 1}),
        (GERMAN, {"decimal": ","}),
        (GERMAN.replace("1000", "1.000"), {"decimal": ",", "thousands": "."}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_spellings_of_one_table_agree(file, text, options):
    assert_clean(mo.read(file(text), "y", "site", **options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Trial 7\n" + CLEAN, "skip_rows="),
        ("Trial 7,,,\n" + CLEAN, "skip_rows="),
        (GERMAN, r"'1,5' at data.csv, line 2.*decimal="),
        (CLEAN.replace("2.25", "oops"), r"'dose' looks numeric.*'oops' at data.csv, line 3"),
        (CLEAN.replace("20", "oops"), r"'y' looks numeric.*line 3"),
        (CLEAN.replace("5,", "5%,"), "'1.5%'"),
        (CLEAN.replace("2.25", "inf"), "infinite value at data.csv, line 3"),
        (
            CLEAN.replace("\na,2.25", "\n\na,NA"),
            r"'dose' has a missing value at data.csv, line 4.*missing=",
        ),
        (CLEAN.replace("\na,", "\n,"), "'site' has a missing value"),
        (CLEAN.replace(",20", ""), "'y' has a missing value"),
        (CLEAN.replace(",20", ",20,7"), "line 3 has 5 fields"),
        (CLEAN + "b,1,red,1\n" * 300 + "b,1,5,red,1\n", "line 305"),
        (CLEAN.replace("colour", "dose"), "several columns are called 'dose'"),
        (CLEAN + "Total,1004.25,red,60\n", "'Total' at data.csv, line 5"),
        (CLEAN.replace("red,30", "Red.,30"), "'red' at data.csv, line 2 and 'Red.' at .* line 4"),
        (CLEAN.replace("\nb,1000", "\nB,1000"), "'site' has 'b' .* and 'B'"),
        (FRAME.to_csv(), r"no name in the header.*ignore=\['x0'\]"),
        (CLEAN.replace("y\n", "z\n"), "target names the column 'y'"),
        (CLEAN.replace("red", "röd").encode("cp1252"), "encoding="),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no rows"),
    ],
)
def test_faults_are_named(file, text, message):
    with pytest.raises(ValueError, match=message):
        mo.read(file(text), "y", "site")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "target is required"),
        ({"target": 4}, "target names the column 4"),
        ({"target": "y", "task": -1}, "only one of"),
        ({"target": ["y", "dose"], "task": 0}, "several target columns"),
        ({"target": ["y", "colour"]}, "mixes"),
        ({"target": "y", "ignore": [0, 1, 2]}, "no feature columns"),
        ({"target": "y", "sep": ";"}, "unknown option 'sep'"),
        ({"target": "y", "header": 0}, "header must be True or False"),
        ({"target": "y", "missing": "zero"}, "unknown missing"),
    ],
)
def test_bad_arguments_are_named(file, arguments, message):
    with pytest.raises(ValueError, match=message):
        mo.read(file(CLEAN), **arguments)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_binary_tables(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    (FRAME.to_excel if suffix == "xlsx" else FRAME.to_parquet)(path, index=False)
    assert_clean(mo.read(path, -1, 0))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="cannot read"):
        mo.read(path, -1, 0)


@settings(max_examples=25)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_numbers_survive_exactly(tmp_path_factory, values, separator):
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    pd.DataFrame({"x": values, "y": values}).to_csv(path, sep=separator, index=False)
    assert mo.read(path, "y").X[:, 0].tolist() == values


def test_empty_columns_do_not_shift_positions(file):
    data = mo.read(file(",a,,y,t,\n,1,,2,7,\n,3,,4,8,\n"), target=3, task=-1)
    assert (data.X.tolist(), data.y.tolist(), data.names) == ([[1], [3]], [2, 4], (7, 8))
    with pytest.raises(ValueError, match="'x2' is empty"):
        mo.read(file("1,5,\n3,4,\n"), target=-1)


def test_an_id_column_never_becomes_categories_silently(file):
    path = file("id,x,y\n" + "".join(f"p{i},{i},1\n" for i in range(300)))
    with pytest.raises(ValueError, match=r"300 different texts.*ignore=\['id'\]"):
        mo.read(path, "y")
    assert mo.read(path, "y", ignore="id").n_features == 1
    assert mo.read(path, "y", categorical="id").n_features == 301


def test_a_missing_header_is_noticed_and_a_doubtful_one_refused(file):
    assert mo.read(file("1,0.5,g\n2,0.25,b\n3,1,g\n"), -1).y.tolist() == ["g", "b", "g"]
    assert mo.read(file("low,big,g\nlow,small,b\nhigh,big,g\n"), -1).n_rows == 3
    for doubtful in ("0,1,2\n5,3,1\n", "400,450,label\n5,3,g\n"):
        with pytest.raises(ValueError, match="header=True or header=False"):
            mo.read(file(doubtful), -1)
        assert mo.read(file(doubtful), -1, header=True).n_rows == 1


@pytest.mark.parametrize(
    ("labels", "names"),
    [(("10", "2.0"), (2, 10)), (("NA", "EU"), ("EU", "NA")), (("01", "1"), ("01", "1"))],
)
def test_task_labels(file, labels, names):
    assert mo.read(file("t,x,y\n{},1,2\n{},3,4\n".format(*labels)), "y", "t").names == names


def test_a_gap_in_one_of_several_targets_only_leaves_that_task(file):
    data = mo.read(file("x,b,a\n1,?,2\n2,3,4\n"), ["b", "a"])
    assert (data.names, data.observed.tolist()) == (("b", "a"), [[False, True], [True, True]])


def test_gaps_are_dropped_or_filled_on_request(file):
    path = file("x,c,y\n1,u,1\n,u,2\n5,,3\n3,v,4\n9,v,\n")
    assert mo.read(path, "y", missing="drop").y.tolist() == [1, 4]
    data = mo.read(path, "y", missing="mean")
    assert data.X.tolist() == [[1, 1, 0], [3, 1, 0], [5, 1, 0], [3, 0, 1]]
    assert np.array_equal(data.schema.features(pd.read_csv(path)[:4]), data.X)


def test_a_file_a_task_matches_columns_by_name(file, tmp_path):
    file("x,c,y\n1,u,2\n", "10.csv")
    file("y,x,c\n4,3,v\n", "9.csv")
    file("about", "README.txt")
    data = mo.read(tmp_path, "y")
    assert (data.names, data.task.tolist()) == ((9, 10), [1, 0])
    assert data.X.tolist() == [[1, 1, 0], [3, 0, 1]]
    assert read_inputs(tmp_path / "10.csv", data.schema)[1].tolist() == [10]
    with pytest.raises(ValueError, match="differ in the columns 'c'"):
        mo.read([tmp_path / "9.csv", file("x,y\n1,2\n")], "y")


def test_the_encoding_is_kept_for_raw_rows(file):
    schema = mo.read(file(CLEAN), "y", "site").schema
    assert schema.features(FRAME[["colour", "y", "dose"]]).tolist() == CLEAN_X
    assert schema.features([[2.25, "green"]]).tolist() == CLEAN_X[1:2]
    assert schema.features(CLEAN_X).tolist() == CLEAN_X
    with pytest.raises(ValueError, match="unknown category 'blue' at row 0"):
        schema.features(FRAME.assign(colour="blue"))
    with pytest.raises(ValueError, match="lacks the columns 'dose'"):
        schema.features(FRAME[["colour"]])


def test_rows_to_predict_need_no_target(file):
    schema = mo.read(file(CLEAN.replace("\nb", "\n7")), "y", "site").schema
    X, task = read_inputs(file("colour,site,dose\nred,7,4\n"), schema)
    assert (X.tolist(), task.tolist()) == ([[4, 0, 1]], ["7"])
    with pytest.raises(ValueError, match=r"unknown category 'blue' at data\.csv, line 2"):
        read_inputs(file("colour,site,dose\nblue,7,4\n"), schema)
    with pytest.raises(ValueError, match="'dose' must hold numbers, but has 'x'"):
        read_inputs(file("colour,site,dose\nred,7,x\n"), schema)


def test_point_sets(file):
    for text, name in [
        ("a,b\n1,5\n3,4\n", "p.csv"),
        ("1,5\n3,4\n", "p.csv"),
        ("2 2\n1 5 \n3 4\n// end\n", "p.data"),
    ]:
        assert read_points(file(text, name)).tolist() == [[1, 5], [3, 4]]
    with pytest.raises(ValueError, match=r"promises points of shape \(3, 2\)"):
        read_points(file("3 2\n1 5\n3 4\n", "p.data"))
