"""What a file declares counts: its labels, its levels and their order, and its row numbers."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

import mtlopt as mo
from mtlopt.arrays import dense
from mtlopt.data.readers import read_inputs, read_points
from mtlopt.data.readers.true_targets import read_targets


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


def arff(attributes, rows, relation="r"):
    head = "".join(f"@attribute {line}\n" for line in attributes)
    return f"@relation {relation}\n{head}@data\n" + "\n".join(rows) + "\n"


GENRES = ["jazz {0,1}", "folk {0,1}", "rock {0,1}", "tempo real", "key real"]
SONGS = ["1,0,0,90,2", "0,1,1,120,5", "1,1,0,70,4"]


@pytest.mark.parametrize("marked_by", ["songs.xml", "labels.xml", "meka"])
def test_a_label_is_never_predicted_from_the_other_labels(write, marked_by):
    relation = "'songs: -C 3'" if marked_by == "meka" else "songs"
    path = write("songs-train.arff", arff(GENRES, SONGS, relation))
    write("unrelated.xml", "<not xml")
    if marked_by != "meka":
        labels = "".join(f'<label name="{name}"/>' for name in ("rock", "jazz", "folk"))
        write(marked_by, f"<labels>{labels}</labels>")
    for target in ("folk", ["rock", "jazz"], 0):
        assert mo.read(path, target).feature_names == ("tempo", "key")
    assert mo.read(path, "folk", features=["jazz", "key"]).feature_names == ("jazz", "key")
    assert mo.read(path, "tempo").feature_names == ("jazz", "folk", "rock", "key")


@pytest.mark.parametrize("levels", [("0", "1", "2"), ("7", "3", "5"), ("0.50", "1.0", "2.5")])
@pytest.mark.parametrize("row", ["{},{}", "{{0 {},1 {}}}"], ids=["dense", "sparse"])
def test_declared_numbers_are_categories_even_if_no_row_has_them(write, levels, row):
    attributes = [f"ward {{{','.join(levels)}}}", "y real"]
    data = mo.read(write("a.arff", arff(attributes, [row.format(x, 1) for x in levels[:2]])), "y")
    assert data.feature_names == tuple(f"ward={level}" for level in sorted(levels))
    later = write("b.arff", arff(attributes, [row.format(x, 1) for x in sorted(levels)]))
    assert np.array_equal(dense(read_inputs(later, data.schema)[0]), np.eye(3))
    table = pd.DataFrame({"ward": sorted(map(float, levels))})
    assert np.array_equal(data.schema.features(table), np.eye(3))


def test_declared_numbers_stay_numbers_as_targets_tasks_and_indicators(write):
    attributes = ["on {1,0}", "site {4,10}", "y {1,2,3}"]
    data = mo.read(write("a.arff", arff(attributes, ["1,10,3", "0,4,1"])), "y", "site")
    assert (data.X.tolist(), data.y.tolist(), data.names) == ([[1], [0]], [3, 1], (4, 10))


@pytest.mark.parametrize(
    "rows",
    [
        ["New York, 1", "Oslo,2 % north", "Rio de Janeiro,3,{2}"],
        ["{1 1}", "{0 Oslo,1 2}", "{0 Rio de Janeiro, 1 3}"],
    ],
)
def test_levels_with_bare_blanks(write, rows):
    path = write("a.arff", arff(["city {New York, Oslo, Rio de Janeiro}", "y real"], rows))
    data = mo.read(path, "y")
    assert data.feature_names == ("city=New York", "city=Oslo", "city=Rio de Janeiro")
    assert np.array_equal(dense(data.X), np.eye(3)) and data.y.tolist() == [1, 2, 3]


def test_blanks_part_levels_where_the_rows_say_so(write):
    data = mo.read(write("a.arff", arff(["c {a, b c}", "y real"], ["b 1", "c,2"])), "y")
    assert data.feature_names == ("c=a", "c=b", "c=c")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5,7 1:1\n2 1:1\n", [[0, 1, 1], [1, 0, 0]]),
        ("7 1:1\n5 1:2\n", [[0, 0, 1], [0, 1, 0]]),
        ("2 1 8\n7 0:1\n 0:2\n", [[0, 0, 1], [0, 0, 0]]),
    ],
)
def test_libsvm_labels_go_by_their_numbers(write, text, expected):
    schema = mo.read(write("a.svm", "2,5 1:1\n7 1:2\n")).schema
    assert read_targets(write("b.svm", text), schema, None).tolist() == expected
    with pytest.warns(UserWarning, match="lacks the labels 3"):
        assert read_targets(write("c.svm", "3,5 1:1\n"), schema, None).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("empty", [[0], [1, 2], [4]])
@pytest.mark.parametrize("form", ["plain", "counted", "trimmed"])
def test_a_libsvm_row_with_nothing_in_it_is_a_row(tmp_path, write, empty, form):
    X, Y = np.arange(1.0, 11).reshape(5, 2), np.ones((5, 2), int)
    X[empty] = Y[empty] = 0
    dump_svmlight_file(X, Y, str(tmp_path / "a.svm"), multilabel=True)
    text = "5 2 2\n" * (form != "plain") + (tmp_path / "a.svm").read_text()
    if form == "trimmed":
        text = "\n".join(line.strip() for line in text.split("\n")) + "\n"
    data = mo.read(write("a.svm", text), zero_based=True)
    assert np.array_equal(dense(data.X), X) and np.array_equal(data.y, Y)


ROWS = "x,y\n1,2\n3,5\n"


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_no_task_is_dropped_for_its_files_name(write, suffix):
    tasks = ("_other", "copyright", "license", "readmitted", "~ten")
    for name in tasks:
        folder = write(f"f/{name}{suffix}", ROWS).parent
    for name in (
        "README.txt",
        "COPYING",
        "LICENSE-MIT",
        "_SUCCESS",
        ".DS_Store",
        "._a.csv",
        "~$a.xlsx",
        "license.csv.bak",
    ):
        write(f"f/{name}", "Some words.\n")
    assert mo.read(folder, "y").names == tasks
    write("f/.net.csv", ROWS)
    with pytest.warns(UserWarning, match=r"hidden files '\.net\.csv'"):
        assert mo.read(folder, "y").names == tasks


TABLE = pd.DataFrame({"x": np.sin(np.arange(12)), "y": np.arange(12.0)})


@pytest.mark.parametrize(
    "name",
    ["part-{}.parquet", "{:08}.parquet", 32 * "a" + "-{}.parquet", "part-{:05}-ab12-c000.csv"],
)
def test_numbered_parts_are_one_table_in_order(tmp_path, name):
    for k in range(12):
        part = TABLE[k : k + 1]
        (part.to_csv if "csv" in name else part.to_parquet)(tmp_path / name.format(k), index=False)
    data = mo.read(tmp_path, "y")
    assert data.n_tasks == 1 and data.y.tolist() == list(range(12))


def test_partitions_keep_their_spelling(tmp_path):
    table = TABLE.assign(
        zip=4 * ["007", "7", "7.0 a/b"], year=6 * [2020, 2021], bay=6 * ["1", "01"]
    )
    table.to_parquet(tmp_path / "p", partition_cols=["zip", "year", "bay"])
    data = mo.read(tmp_path / "p", "y", "zip")
    assert data.feature_names == ("x", "year", "bay=01", "bay=1")
    rows = np.argsort(data.y)
    assert [data.names[t] for t in data.task[rows]] == table["zip"].tolist()
    assert data.X[rows, 1].tolist() == table["year"].tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("ID", [1, 2, 3, 4]),
        ("index", [2, 0, 3, 1]),
        ("#", [11, 12, 13, 14]),
        ("Unnamed: 0", [0, 5, 9, 2]),
        ("PassengerId", [892, 7, 40, 41]),
        ("row_number", [1, 2, 3, 4]),
        ("rownames", [1, 2, 4, 5]),
    ],
)
def test_row_numbers_are_left_out_if_their_name_says_so(tmp_path, name, values):
    TABLE[:4].assign(**{name: values}).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.warns(UserWarning, match="numbers the rows"):
        assert mo.read(path, "y").feature_names == ("x",)
    with pytest.warns(UserWarning, match="numbers the rows"):
        assert read_points(path).shape == (4, 2)
    assert mo.read(path, "y", features=["x", name]).X[:, 1].tolist() == values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", [1, 2, 3, 4]),
        ("acid", [1, 2, 3, 4]),
        ("index", [98, 103, 101, 110]),
        ("id", [1, 1, 2, 2]),
    ],
)
def test_other_whole_numbers_are_features(tmp_path, name, values):
    TABLE[:4].assign(**{name: values}).to_csv(path := tmp_path / "a.csv", index=False)
    assert mo.read(path, "y").feature_names == ("x", name)


@pytest.mark.parametrize(
    ("tasks", "mark"),
    [((1, 2), x) for x in (".", "-", "NA", ".a", "None", "missing")]
    + [(("a", "b"), x) for x in (".", "--", "#N/A", "NULL")],
)
def test_a_mark_for_a_missing_task_is_no_task(write, tasks, mark):
    path = write("a.csv", f"site,x,y\n{tasks[0]},1,2\n{mark},2,3\n{tasks[1]},4,1\n")
    with pytest.raises(ValueError, match=r"'site' has a missing value at a\.csv, line 3"):
        mo.read(path, "y", "site")
    data = mo.read(path, "y", "site", missing="drop")
    assert (data.names, data.y.tolist()) == (tasks, [2, 1])
    with pytest.raises(ValueError, match="every row needs its task"):
        read_inputs(path, data.schema)
    assert mark in mo.read(path, "y", "site", categorical="site").names


def test_a_dash_beside_a_plus_is_a_name(write):
    assert mo.read(write("a.csv", "s,x,y\n+,1,2\n-,2,3\n"), "y", "s").names == ("+", "-")


GRADES = pd.Categorical(["mid", "low", "top", "low"], ["low", "mid", "top"], ordered=True)
SURVEY = pd.DataFrame(
    {"grade": GRADES, "town": list("uvuv"), "x": [0, 1.5, np.nan, -2], "y": [1.0, 2, 3, 4]}
)


def saved_by_its_package(path):
    import pyreadstat
    import rdata

    coded = SURVEY.assign(grade=GRADES.codes)
    match path.suffix:
        case ".dta":
            SURVEY.to_stata(path, write_index=False)
        case ".parquet":
            SURVEY.to_parquet(path)
        case ".sav":
            labels = {"grade": dict(enumerate(GRADES.categories))}
            pyreadstat.write_sav(coded, path, variable_value_labels=labels)
        case ".xpt":
            pyreadstat.write_xport(SURVEY.astype({"grade": object}), path)
        case ".rds":
            rdata.write_rds(path, SURVEY.astype({"town": "string[python]"}))
        case ".RData":
            rdata.write_rda(path, {"survey": SURVEY.astype({"town": "string[python]"})})
    return path


@pytest.mark.parametrize("suffix", [".dta", ".parquet", ".sav", ".xpt", ".rds", ".RData"])
def test_the_files_of_statistical_packages(tmp_path, suffix):
    whole = saved_by_its_package(path := tmp_path / f"a{suffix}").read_bytes()
    (packed := tmp_path / f"a{suffix}.gz").write_bytes(gzip.compress(whole))
    for data in (mo.read(file, "y", "grade", missing="drop") for file in (path, packed)):
        assert data.feature_names == ("town=u", "town=v", "x")
        assert data.X[:, 2].tolist() == [0, 1.5, -2] and data.y.tolist() == [1, 2, 4]
        assert [data.names[t] for t in data.task] == ["mid", "low", "low"]
    assert data.ordered == (suffix in (".dta", ".parquet", ".sav"))
    path.write_bytes(whole[:70])
    with pytest.raises(ValueError, match="cannot read"):
        mo.read(path, "y")


def test_an_ordered_column_of_a_file_orders_the_tasks(tmp_path):
    SURVEY.assign(grade=GRADES.rename_categories(["c", "a", "b"])).to_parquet(tmp_path / "a.pq")
    assert mo.read(tmp_path / "a.pq", "y", "grade", ignore="x").names == ("c", "a", "b")


@pytest.mark.parametrize("name", ["a.feather", "a.csv", "a.arff", "a.svm"])
@pytest.mark.parametrize("writer", ["to_feather", "to_stata", "to_parquet"])
def test_a_binary_file_is_not_called_text(tmp_path, name, writer):
    getattr(SURVEY, writer)(path := tmp_path / name)
    for read in (mo.read, mo.read_graph):
        for options in ({}, {"encoding": "latin-1"}):
            with pytest.raises(ValueError, match="it is not text: save it as CSV"):
                read(path, **options)


def test_a_semicolon_in_most_rows_text_does_not_part_them(write):
    data = mo.read(write("a.csv", "kind,y\na;b,1\na;b,2\nc;d,3\n"), "y")
    assert data.feature_names == ("kind=a;b", "kind=c;d")


def test_a_folders_files_are_put_in_the_order_given(write):
    for k, month in enumerate(["Mar", "Apr", "May"]):
        folder = write(f"f/{month}.csv", f"x,y\n1,{k}\n").parent
    data = mo.read(folder, "y", order=["Mar", "Apr", "May"])
    assert data.ordered and data.names == ("Mar", "Apr", "May") and (data.task == data.y).all()


WORDS = st.sampled_from(["oak", "two words", "a,b", "x;y", "Zürich", "森", 'say "a"'])
NUMBERS = st.floats(-1e9, 1e9).map(lambda x: round(x, 4))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, NUMBERS, NUMBERS), min_size=1, max_size=8))
def test_a_table_is_the_same_tasks_in_every_format(tmp_path_factory, rows):
    import pyreadstat
    import rdata

    table, folder = pd.DataFrame(rows, columns=["site", "x", "y"]), tmp_path_factory.mktemp("a")
    table.to_csv(folder / "a.csv", index=False)
    table.to_excel(folder / "a.xlsx", index=False)
    table.to_parquet(folder / "a.parquet")
    table.to_stata(folder / "a.dta", write_index=False, version=118)
    pyreadstat.write_sav(table, folder / "a.sav")
    rdata.write_rds(folder / "a.rds", table.astype({"site": "string[python]"}))
    for file in folder.iterdir():
        data = mo.read(file, "y", "site")
        found = zip(np.array(data.names)[data.task], data.X[:, 0], data.y, strict=True)
        assert list(found) == rows, file.name


@pytest.mark.parametrize("version", [114, 117, 118, 119])
@pytest.mark.parametrize("byteorder", ["<", ">"])
def test_each_stata_column_gets_its_own_labels(tmp_path, version, byteorder):
    frame = pd.DataFrame(
        {"y": [1.5, 2.0, 4.0], "site": [1, 2, 1], "x": [3, 1, 2], "arm": [2, 1, 1]}
    )
    labels = {"arm": {1: "drug", 2: "placebo"}, "site": {1: "north", 2: "south"}}
    options = {"version": version, "byteorder": byteorder, "value_labels": labels}
    frame.to_stata(tmp_path / "a.dta", write_index=False, **options)
    data = mo.read(tmp_path / "a.dta", "y", "site")
    assert data.names == ("north", "south")
    assert data.feature_names == ("x", "arm=drug", "arm=placebo")
