"""Delimited text: finding the separator and the header, and R's row names and bare NA."""

import csv
import io
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mtlopt.data.readers.cells import number
from mtlopt.data.readers.frames import table_of
from mtlopt.data.readers.header import SAMPLE, column_names
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.separators import QUOTED, marking_quotes, separator_of
from mtlopt.data.readers.streams import opened_text, text_of
from mtlopt.errors import option

# Before version 3.1, pandas' default parser can miss a number's last digit.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_NUMBERS = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}

#: The first rows that are not blank, each with its number from 1.
_Sample = list[tuple[int, list[str]]]


def read_delimited(path: Path, layout: Layout, wanted: Wanted) -> Table:
    with opened_text(path, layout.encoding, newline="") as file:
        lines = list(itertools.islice(file, layout.skip_rows, layout.skip_rows + SAMPLE))
    separator = layout.separator or separator_of(lines)
    if not (sample := list(_records(lines, separator))):
        raise ValueError("it has no rows of data")
    rows = [cells for _, cells in sample]
    start = int(layout.header is not False and _has_row_names(lines, rows, separator))
    names = rows[0] if start else column_names(rows, layout, wanted.names)
    _check_widths(sample[start:], layout.skip_rows)
    skipped = layout.skip_rows + sample[0][0] - (names is None)
    names = names or [""] * len(rows[0])
    parse = partial(
        pd.read_csv,
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(max(map(len, rows))),
        skiprows=skipped,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    text = dict.fromkeys((start + j for j in wanted.text_positions(names)), object)
    with opened_text(path, layout.encoding) as file:
        frame = parse(file, dtype=text, decimal=layout.decimal, **_EXACT_NUMBERS)
    suspects = [j for j in frame if frame[j].dtype.kind == "O" and (frame[j] == "NA").any()]
    if suspects and any('"' in line for line in lines):
        marked = marking_quotes(text_of(path, layout.encoding), separator.replace(" ", " \t"))
        _blank_bare_na(frame, parse(io.StringIO(marked), dtype=object), suspects)
    return table_of(frame.iloc[:, start:], names, f"{path.name}, line", skipped + 1, layout, wanted)


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    for count, cells in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
        if any(stripped := [cell.strip() for cell in cells]):
            yield count, stripped


def _blank_bare_na(frame: Any, marked: Any, columns: list[int]) -> None:
    """R quotes all text, so among quoted values a bare NA is missing, and a quoted one a name."""
    for j in columns:
        if set(marked[j].dropna().str.strip()) - {""} == {"NA", QUOTED}:
            frame[j] = frame[j].mask(marked[j] == "NA")


def _has_row_names(lines: list[str], rows: list[list[str]], separator: str) -> bool:
    """Whether each row starts with a name that has no heading, as R's `write.table` writes them.

    Decimal commas, or blanks in names, also leave the header short. So the names must be quoted,
    or be words before a tab, or be rising row numbers before anything but a comma.
    """
    header, *body = rows
    if {len(row) for row in body} != {len(header) + 1} or not any(row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    if len(set(names)) < len(names) or not all(header):
        return False
    numbers = [int(name) for name in names if name.isdecimal()]
    are_quoted = all(line.startswith('"') for line in lines[:2])
    are_words = separator == "\t" and all(number(name) is None for name in names)
    are_rising = separator != "," and len(numbers) == len(names) and sorted(numbers) == numbers
    is_header = len(header) > 1 and (are_quoted or all(number(cell) is None for cell in header))
    return is_header and (are_quoted or are_words or are_rising)


def _check_widths(sample: _Sample, skipped: int) -> None:
    first_line, first = sample[0]
    for line, cells in sample:
        if any(cells[len(first) :]):
            raise ValueError(
                f"line {skipped + line} has {len(cells)} fields, but line {skipped + first_line} "
                f"has {len(first)}: pass {option('skip_rows')} to skip a title, name every column, "
                "and quote values that hold the separator"
            )
