"""A workbook is read as it looks on the screen."""

import zipfile

import pytest
from openpyxl import Workbook

import mtlopt as mo
from mtlopt.data.readers import read_inputs

FORMULAS = [["x", "y", "z"], [1, 2, "=A2+B2"], [3, 5, "=A3+B3"]]


def workbook(path, rows, merged=(), results=()):
    """`results` are the attributes and the value that a spreadsheet stores for each formula."""
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = members["xl/worksheets/sheet1.xml"].decode()
    for row, (attributes, value) in enumerate(results, 2):
        start = sheet.index(f'<c r="C{row}"')
        cell = f'<c r="C{row}" {attributes}><f>A{row}+B{row}</f><v>{value}</v>'
        sheet = sheet[:start] + cell + sheet[sheet.index("</c>", start) :]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"xl/worksheets/sheet1.xml": sheet}).items():
            archive.writestr(name, content)
    return path


def test_merged_cells_hold_their_value_throughout(tmp_path):
    rows = [
        ["Trial of 2024"],
        ["site", "a", "b", "y"],
        ["n", 1, 2, 3],
        [None, 4, None, 5],
        ["s", 6, 7, 8],
        [None, None, 9, 1],
    ]
    path = workbook(tmp_path / "a.xlsx", rows, ["A1:D1", "A3:A4", "B4:C4", "A5:A6", "B5:B6"])
    with pytest.raises(ValueError, match="looks like a title"):
        mo.read(path, "y", "site")
    data = mo.read(path, "y", "site", skip_rows=1)
    assert data.X.tolist() == [[1, 2], [4, 4], [6, 7], [6, 9]]
    assert data.task.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "results", [(), [("", 0), ("", 0)], [("", 3)]], ids=["none", "zeros", "one"]
)
def test_a_formula_without_a_result_is_refused_where_it_is_used(tmp_path, results):
    path = workbook(tmp_path / "a.xlsx", FORMULAS, results=results)
    for roles in (
        {"target": ["y", "z"]},
        {"target": "y", "missing": "mean"},
        {"target": "y", "task": "z"},
    ):
        with pytest.raises(ValueError, match="'z' has a formula that was never calculated"):
            mo.read(path, **roles)
    data = mo.read(path, "y", ignore="z")
    assert read_inputs(path, data.schema)[0].tolist() == [[1], [3]]


def test_a_calculated_formula_is_its_result_even_if_that_is_empty(tmp_path):
    path = workbook(tmp_path / "a.xlsx", FORMULAS, results=[("", 3), ('t="str"', "")])
    data = mo.read(path, ["y", "z"])
    assert data.y[0].tolist() == [2, 3] and data.observed[1].tolist() == [True, False]
