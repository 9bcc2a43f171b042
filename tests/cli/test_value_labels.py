"""Labelled codes mean the same in the files of Stata, SPSS and R."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import mtlopt as mo
from mtlopt.data.readers import read_inputs

MISSING = 97
each_package = pytest.mark.parametrize("suffix", [".dta", ".sav", ".rds"])


def r_object(values, **attributes):
    """A vector or a list in R's ASCII serialisation, as tokens."""
    if all(isinstance(x, str) for x in values):
        kind, body = 16, [t for x in values for t in (0x40009, len(x), x.replace(" ", r"\040"))]
    elif isinstance(values[0], list):
        kind, body = 19, [token for each in values for token in each]
    else:
        kind = 13 if all(isinstance(x, int | None) for x in values) else 14
        body = ["NA" if x is None else x for x in values]
    flags = kind | 0x200 * bool(attributes) | 0x100 * ("class" in attributes)
    pairs = [t for key, x in attributes.items() for t in (0x402, 1, 0x40009, len(key), key, *x)]
    return [flags, len(values), *body, *pairs, *[254] * bool(attributes)]


def r_classed(values, classes, **attributes):
    return r_object(values, **{"class": r_object(classes)}, **attributes)


def write_r(path, columns):
    frame = r_classed(list(columns.values()), ["tbl", "data.frame"], names=r_object(list(columns)))
    Path(path).write_text("\n".join(map(str, ["A", 2, 0x40300, 0x20300, *frame, ""])))
    return path


def written(path, table, **labels):
    """With `MISSING` declared in each package's own way, and labelled "refused"."""
    path, labels = Path(path), {name: x | {MISSING: "refused"} for name, x in labels.items()}
    if path.suffix == ".sav":
        missing = {name: [{"lo": MISSING, "hi": 99}] for name in labels}
        pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges=missing)
    elif path.suffix == ".dta":
        tagged = {x: table[x].astype(object).replace(MISSING, "a") for x in labels}
        pyreadstat.write_dta(
            table.assign(**tagged),
            path,
            variable_value_labels={
                name: {"a" if code == MISSING else code: x for code, x in each.items()}
                for name, each in labels.items()
            },
            missing_user_values={name: ["a"] for name in labels},
        )
    else:
        columns = {name: r_object(table[name].tolist()) for name in table}
        for name, each in labels.items():
            columns[name] = r_classed(
                table[name].tolist(),
                ["haven_labelled_spss", "haven_labelled"],
                labels=r_object(list(each), names=r_object(list(each.values()))),
                na_values=r_object([MISSING]),
            )
        write_r(path, columns)
    return path


@each_package
@pytest.mark.filterwarnings("error::UserWarning")
def test_missing_codes_are_gaps_and_a_scale_with_named_ends_is_numbers(tmp_path, suffix):
    table = pd.DataFrame(
        {
            "age": [31, 45, MISSING, 52, 60],
            "mood": [1, 5, 2, 3, 4],
            "sex": [1, 2, 1, 2, MISSING],
            "y": [0.5, 1.5, 2.5, 3.5, 4.5],
        }
    )
    labels = {"age": {}, "mood": {1: "low", 5: "high"}, "sex": {1: "m", 2: "f"}}
    data = mo.read(written(tmp_path / f"a{suffix}", table, **labels), "y", missing="drop")
    assert data.feature_names == ("age", "mood", "sex=f", "sex=m")
    assert data.X.tolist() == [[31, 1, 0, 1], [45, 5, 1, 0], [52, 3, 1, 0]]
    # These rows happen to hold only labelled moods.
    ends = written(tmp_path / f"b{suffix}", table[:2], **labels)
    assert np.array_equal(read_inputs(ends, data.schema)[0], data.X[:2])
    assert mo.read([ends, tmp_path / f"a{suffix}"], "y", missing="drop").n_features == 4


@each_package
def test_tasks_follow_their_codes(tmp_path, suffix):
    table = pd.DataFrame({"visit": [10, 2, 0, 3], "x": [1.0, 2, 4, 3], "y": [1.0, 2, 3, 4]})
    path = written(tmp_path / f"a{suffix}", table, visit={10: "end", 0: "start", 2: "mid"})
    data = mo.read(path, "y", "visit")
    assert data.ordered and data.names == ("start", "mid", "3", "end")
    assert read_inputs(path, data.schema)[1].tolist() == ["end", "mid", "start", "3"]


@each_package
def test_the_class_of_the_higher_code_is_modelled_and_bounded(run, trial, suffix):
    table = trial[["site", "dose"]].assign(fate=1 * (trial.outcome == "well"))
    table.to_csv("codes.csv", index=False)
    path = written(f"a{suffix}", table, fate={0: "survived", 1: "died"})
    found = {}
    for file in ("codes.csv", path):
        run(f"solve random_effects {file} --target fate --task site --loss logistic -o m.mtl")
        columns = run(f"predict m.mtl {file} --probabilities --interval 0.9 --json").json
        found[file] = columns | run(f"score m.mtl {file} --json").json["overall"]
    for name in ("score", "probability=1", "lower=1", "upper=1", "f1", "auc"):
        assert found[path][name.replace("1", "died") if "=" in name else name] == pytest.approx(
            found["codes.csv"][name]
        )
    assert mo.formulations.rmtl(mo.read(path, "fate", "site")).solve().model.classes[1] == "died"


def test_a_search_takes_the_area_under_the_curve_of_that_class(run, trial):
    table = trial[["site", "dose"]].assign(fate=1 * (trial.outcome == "well"))
    written("a.sav", table, fate={0: "survived", 1: "died"})
    line = "solve rmtl a.sav --target fate --task site --lam 1 --cv 2 --score auc --json"
    assert run(line).json["cv"]["value"] > 0.8


def test_factors_keep_their_levels_order_unless_it_is_the_alphabets(tmp_path):
    columns = {
        "month": r_classed([2, 1, 3, None], ["factor"], levels=r_object(["Jan", "Feb", "Mar"])),
        "sorted": r_classed([1, 2, 3, 1], ["factor"], levels=r_object(["Feb", "Jan", "Mar"])),
        "rank": r_classed([1, 2, 2, 1], ["ordered", "factor"], levels=r_object(["a", "b"])),
        "y": r_classed([1, 2, 1, 2], ["factor"], levels=r_object(["well", "ill"])),
        "day": r_classed([0.0, 1.0, 0.0, 1.0], ["Date"]),
        "x": r_object([1, 2, None, 4]),
    }
    path = write_r(tmp_path / "a.rds", columns)
    data = mo.read(path, "y", "month", features="x", missing="mean")
    assert data.ordered and data.names == ("Jan", "Feb", "Mar")
    assert data.X.ravel().tolist() == [1, 2, 1.5]
    assert mo.logistic_loss(data, mo.Block("W")).classes.tolist() == ["well", "ill"]
    assert not mo.read(path, "y", "sorted", features="x", missing="drop").ordered
    assert mo.read(path, "y", "rank", features="sorted").ordered
    assert "1970-01-02" in mo.read(path, "y", "day", features="sorted").names[1]


def test_a_special_missing_value_of_sas_is_a_gap(tmp_path):
    table = pd.DataFrame({"x": [2.0, 1.0, 3.0], "y": [4.0, 5, 6]})
    pyreadstat.write_xport(table, path := tmp_path / "a.xpt")
    one, dot_a = (struct.pack(">Q", bits << 48) for bits in (0x4110, 0x4100))
    path.write_bytes(path.read_bytes().replace(one, dot_a))
    assert mo.read(path, "y", missing="drop").X.ravel().tolist() == [2, 3]


@pytest.mark.parametrize("code", [-1, 999])
def test_a_labelled_code_that_is_not_declared_missing_is_pointed_out(tmp_path, code):
    table = pd.DataFrame({"children": [0, 1, code, 2], "y": [1.0, 2, 3, 4]})
    path = written(tmp_path / "a.dta", table, children={code: "not asked"})
    with pytest.warns(UserWarning, match=f"{code} for 'not asked'"):
        assert mo.read(path, "y").X.ravel().tolist() == [0, 1, code, 2]


def test_files_that_code_a_column_differently_are_refused(tmp_path):
    table = pd.DataFrame({"sex": [1, 2], "y": [1.0, 2]})
    written(tmp_path / "a.sav", table, sex={1: "m", 2: "f"})
    written(tmp_path / "b.sav", table, sex={1: "f", 2: "m"})
    with pytest.raises(ValueError, match="code them alike"):
        mo.read(tmp_path, "y")
