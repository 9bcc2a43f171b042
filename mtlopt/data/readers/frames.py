"""The tables that pandas parses: delimited text, Excel workbooks and Parquet."""

import csv
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtlopt.arrays import Array, preview
from mtlopt.data.readers.cells import as_text, typed
from mtlopt.data.readers.header import SAMPLE, column_names
from mtlopt.data.readers.options import Layout
from mtlopt.data.readers.table import Table

# Commas come after semicolons, because a semicolon file may also have decimal commas.
_SEPARATORS = "\t;,| "


class Wanted(NamedTuple):
    """The names that the caller will ask for, and the columns that must stay text."""

    names: Collection[str]
    text: Sequence[Any]

    def text_positions(self, names: Sequence[str]) -> set[int]:
        width = len(names)
        return {
            j
            for j, name in enumerate(names)
            if any(key in self.text for key in (name or f"x{j}", j, j - width))
        }


def read_delimited(path: Path, layout: Layout, wanted: Wanted) -> Table:
    with path.open(encoding=layout.encoding, newline="") as file:
        lines = list(itertools.islice(file, layout.skip_rows, layout.skip_rows + SAMPLE))
    separator = layout.separator or _separator(lines)
    if not (sample := list(_records(lines, separator))):
        raise ValueError("it has no rows of data")
    rows = [cells for _, cells in sample]
    names = column_names(rows, layout, wanted.names)
    _check_widths(sample, layout.skip_rows)
    skipped = layout.skip_rows + sample[0][0] - (names is None)
    names = names or [""] * len(rows[0])
    with path.open(encoding=layout.encoding) as file:
        frame = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(max(map(len, rows))),
            skiprows=skipped,
            dtype=dict.fromkeys(wanted.text_positions(names), object),
            decimal=layout.decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        )
    return _table(frame, names, f"{path.name}, line", skipped + 1, layout, wanted)


def read_workbook(path: Path, layout: Layout, wanted: Wanted) -> Table:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if layout.sheet is None and len(book.sheet_names) > 1:
            raise ValueError(f"it has the sheets {preview(book.sheet_names)}: pass sheet=")
        frame = pd.read_excel(
            book, layout.sheet or 0, header=None, dtype=object, keep_default_na=False
        )
    frame = frame.iloc[layout.skip_rows :]
    top = [[text or "" for text in as_text(row)] for row in frame.iloc[:SAMPLE].to_numpy()]
    if not (filled := [i for i, row in enumerate(top) if any(row)]):
        raise ValueError("it has no rows of data")
    names = column_names([top[i] for i in filled], layout, wanted.names)
    start = filled[0] + (names is not None)
    names = names or [""] * frame.shape[1]
    first_row = layout.skip_rows + start + 1
    return _table(frame.iloc[start:], names, f"{path.name}, row", first_row, layout, wanted)


def read_parquet(path: Path, layout: Layout, wanted: Wanted) -> Table:
    frame = pd.read_parquet(path, engine="pyarrow")
    if named_index := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(named_index)
    names = [str(name) for name in frame.columns]
    nominal = frozenset(map(str, frame.select_dtypes("category").columns))
    wanted = wanted._replace(text=[*wanted.text, *nominal])
    return _table(frame, names, f"{path.name}, row", 0, layout, wanted, nominal=nominal)


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its number from 1."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    for count, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        if any(stripped := [cell.strip() for cell in cells]):
            yield count, stripped


def _separator(lines: list[str]) -> str:
    """The first separator that splits most rows."""
    for separator in _SEPARATORS:
        widths = [len(cells) for _, cells in _records(lines[:20], separator)]
        if 2 * sum(width > 1 for width in widths) > len(widths):
            return separator
    return ","


def _check_widths(sample: list[tuple[int, list[str]]], skipped: int) -> None:
    first_line, first = sample[0]
    for line, cells in sample:
        if any(cells[len(first) :]):
            raise ValueError(
                f"line {skipped + line} has {len(cells)} fields, but line {skipped + first_line} "
                f"has {len(first)}: pass skip_rows= to skip a title, name every column, and quote "
                "values that hold the separator"
            )


def _table(
    frame: Any,
    names: list[str],
    source: str,
    first_line: int,
    layout: Layout,
    wanted: Wanted,
    **facts: Any,
) -> Table:
    """Type the columns. Drop blank rows, and empty columns past the header's last name."""
    cells = [
        series.to_numpy(dtype=None if series.dtype.kind in "biuf" else object)
        for _, series in frame.items()
    ]
    present = [_present(values) for values in cells]
    names = names + [""] * (len(cells) - len(names))
    while any(names) and not names[-1] and not present[len(names) - 1].any():
        names = names[:-1]
    text, filled = wanted.text_positions(names), np.any(present, axis=0)
    return Table.of(
        [name or f"x{j}" for j, name in enumerate(names)],
        [
            as_text(cells[j][filled]) if j in text else typed(cells[j][filled], layout)
            for j in range(len(names))
        ],
        source,
        first_line + np.flatnonzero(filled),
        unnamed=frozenset(f"x{j}" for j, name in enumerate(names) if not name),
        **facts,
    )


def _present(values: Array) -> Array:
    present = pd.notna(values)
    if values.dtype == object:
        present[present] = [bool(str(value).strip()) for value in values[present]]
    return present
