from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.arrays import dense
from mtlopt.data.readers.arff import read_arff
from mtlopt.data.readers.raw_table import Wanted
from mtlopt.data.readers.read_options import Layout

HEADER = "@relation r\n@attribute x real\n@attribute c {lo,hi}\n@attribute y integer\n@data\n"
LABELLED = (
    "@relation {}\n@attribute a {{0,1}}\n@attribute b {{0,1}}\n@attribute c {{0,1}}\n@data\n1,0,1\n"
)
XML = "<labels><label name='{}'/><label name='{}'/></labels>"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "set-train.arff"


def quoted(text):
    """As Weka writes a value."""
    for character, code in zip("\\'\"%\n\r\t", "\\'\"%nrt", strict=True):
        text = text.replace(character, f"\\{code}")
    return f"'{text}'"


@st.composite
def tables(draw):
    words = st.text(st.characters(codec="utf-8"), max_size=4).map("w{}".format)
    levels = draw(st.lists(words, min_size=1, max_size=3, unique=True))
    numbers = st.floats(allow_nan=False, allow_infinity=False)
    row = st.tuples(st.none() | numbers, st.none() | st.sampled_from(levels), st.floats(0, 9))
    return draw(words), levels, draw(st.lists(row, min_size=1, max_size=4))


@settings(max_examples=100)
@given(
    tables(),
    st.sampled_from([",", "\t", " ", " , "]),
    st.sampled_from(["", " % it's {a}"]),
    st.booleans(),
)
def test_round_trip(tmp_path_factory, table, separator, comment, sparse):
    name, levels, rows = table
    lines = ["@RELATION r", f"@attribute\t{quoted(name)}\tNUMERIC"]
    lines += [f"@attribute c {{{separator.join(map(quoted, levels))}}}", "@data"]
    for x, level, weight in rows:
        cells = ["?" if x is None else repr(x), "?" if level is None else quoted(level)]
        stored = [
            f"{j} {cell}" for j, cell in enumerate(cells) if (x, level)[j] not in (0, levels[0])
        ]
        values = f"{{{separator.join(stored)}}}" if sparse else separator.join(cells)
        lines.append(f"{values}{separator}{{{weight}}}")
    path = tmp_path_factory.mktemp("arff") / "a.arff"
    path.write_bytes(f"{comment}\n".join([*lines, ""]).encode())
    read = read_arff(path, Layout(), Wanted((), ()))
    xs, categories, weights = zip(*rows, strict=True)
    assert np.array_equal(read.values(name), np.array(xs, dtype=float), equal_nan=True)
    assert (tuple(read.values("c")), tuple(read.sample_weight)) == (categories, weights)


@settings(max_examples=150)
@given(st.integers(0, len(HEADER)), st.text("01lohi?,{}'\"%\\ \t\n@", max_size=12))
def test_any_text_gives_data_or_a_value_error(tmp_path_factory, position, noise):
    path = tmp_path_factory.mktemp("arff") / "a.arff"
    path.write_text(HEADER[:position] + noise + HEADER[position:] + "1,lo,2\n")
    with suppress(ValueError):
        assert np.isfinite(dense(mo.read(path, -1).X)).all()


@pytest.mark.parametrize(
    "rows", ["1,lo,2%note\n0,hi,3% it's\n", "1,lo,2,,\n,,,\n{1 hi,2 3}\n", '1 "lo" 2\n\t0\thi\t3\n']
)
def test_dialects(path, rows):
    path.write_text(HEADER + rows)
    data = mo.read(path, "y")
    assert (dense(data.X).tolist(), data.y.tolist()) == ([[1, 0, 1], [0, 1, 0]], [2, 3])


def test_a_percent_sign_in_a_declared_value_and_an_empty_field(path):
    path.write_text(HEADER.replace("lo,hi", "5%,9%") + "1,5%,2\n,9%,3\n")
    data = mo.read(path, "y", missing="mean")
    assert (data.feature_names, data.X[:, 0].tolist()) == (("x", "c=5%", "c=9%"), [1, 1])


def test_weights_count_as_repeats_and_follow_their_rows(path):
    path.write_text(HEADER + "1,lo,2,{3}\n2,hi,?,{9}\n5,hi,3\n?,?,4\n0,hi,1,{0}\n")
    data = mo.read(path, "y", missing="mean")
    assert (data.sample_weight.tolist(), data.X[2].tolist()) == ([3, 1, 1, 0], [2, 0, 1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,lo", "2 values for 3"),
        ("1,lo,2,3", "4 values for 3"),
        ("1,mid,2", "'c' is 'mid', which is not one of 'lo', 'hi'"),
        ("x,lo,2", "not a number"),
        ("1,'lo,2", "stray"),
        ("1,lo,2,{-1}", "its weight"),
        ("{3 1}", "not a new index"),
        ("{0 1,0 2}", "not a new index"),
        ("{0}", "pairs"),
    ],
)
def test_a_bad_row_is_named(path, row, message):
    path.write_text(f"{HEADER}1,lo,2\n{row}\n")
    with pytest.raises(ValueError, match=f"line 7 .*{message}"):
        mo.read(path, "y")


@pytest.mark.parametrize(
    ("options", "names"), [("-C 2", ("a", "b")), ("-x 9 -C -2 -R", ("b", "c"))]
)
def test_mekas_labels(path, options, names):
    path.write_text(LABELLED.format(f"'set: {options}'"))
    assert mo.read(path).names == names
    path.write_text(LABELLED.format("'set-weka.filters.Remove -C 2'"))
    with pytest.raises(ValueError, match="target is required"):
        mo.read(path)


@pytest.mark.parametrize("name", ["set.xml", "labels.xml"])
def test_a_misspelt_label_is_no_reason_to_use_another_file(path, name):
    path.write_text(LABELLED.format("'set: -C 2'"))
    path.with_name("other.xml").write_text(XML.format("a", "b"))
    path.with_name(name).write_text(XML.format("b", "see"))
    with pytest.raises(ValueError, match=f"{name} lists the labels 'see'"):
        mo.read(path)
    path.with_name("set-train.xml").write_text(XML.format("c", "b"))
    assert mo.read(path).names == ("b", "c")
