"""Excel workbooks, as they look on the screen: a merged cell holds its value throughout."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from mtlopt.arrays import preview
from mtlopt.data.readers.cells import UNCALCULATED, as_text
from mtlopt.data.readers.frames import table_of
from mtlopt.data.readers.header import SAMPLE, column_names
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import opened
from mtlopt.errors import option


def read_workbook(path: Path, layout: Layout, wanted: Wanted) -> Table:
    from openpyxl import load_workbook

    with opened(path) as file:
        content = io.BytesIO(file.read())
    book = load_workbook(content, data_only=True, keep_links=False)
    sheet = _chosen(book.worksheets, layout.sheet)
    for row, column in _uncalculated(content, sheet):
        sheet.cell(row, column, UNCALCULATED)
    frame = pd.read_excel(
        book, sheet.title, engine="openpyxl", header=None, dtype=object, keep_default_na=False
    )
    cells = frame.to_numpy(copy=True)
    sample = cells[layout.skip_rows :][:SAMPLE]
    top = [[text or "" for text in as_text(row)] for row in sample]
    if not (filled := [i for i, row in enumerate(top) if any(row)]):
        raise ValueError("it has no rows of data")
    names = column_names([top[i] for i in filled], layout, wanted.names)
    start = layout.skip_rows + filled[0] + (names is not None)
    for span in sheet.merged_cells.ranges:
        if span.min_row > start:
            block = cells[span.min_row - 1 : span.max_row, span.min_col - 1 : span.max_col]
            block[:] = block[:1, :1]
    body, names = pd.DataFrame(cells[start:], dtype=object), names or [""] * cells.shape[1]
    return table_of(body, names, f"{path.name}, row", start + 1, layout, wanted)


def _chosen(sheets: list[Any], wanted: str | int | None) -> Any:
    titles = [sheet.title for sheet in sheets]
    if wanted is None and len(sheets) > 1:
        raise ValueError(f"it has the sheets {preview(titles)}: pass {option('sheet')}")
    if wanted in titles:
        return sheets[titles.index(wanted)]
    if isinstance(wanted, str) or not -len(sheets) <= (wanted or 0) < len(sheets):
        raise ValueError(f"it has no sheet {wanted!r}: it has {preview(titles)}")
    return sheets[wanted or 0]


def _uncalculated(content: io.BytesIO, values: Any) -> list[tuple[int, int]]:
    """The row and column of each formula that a program wrote and no spreadsheet has worked out."""
    from openpyxl import load_workbook

    formulas = load_workbook(content, read_only=True, keep_links=False)[values.title]
    formulas.reset_dimensions()
    cells = [values.cell(x.row, x.column) for row in formulas for x in row if x.data_type == "f"]
    with zipfile.ZipFile(content) as archive:
        settings = b"".join(archive.read(x) for x in archive.namelist() if x == "xl/workbook.xml")
    # XlsxWriter stores 0 for every result, and asks for them to be worked out on opening.
    if re.search(rb'fullCalcOnLoad="(1|true)"', settings) and all(x.value == 0 for x in cells):
        return [(x.row, x.column) for x in cells]
    # A result of "" is empty too, but is marked as text.
    return [(x.row, x.column) for x in cells if x.value is None and x.data_type == "n"]
