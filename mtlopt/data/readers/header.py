"""Whether a table's first row names its columns."""

from collections.abc import Collection, Sequence

import numpy as np

from mtlopt.arrays import preview
from mtlopt.data.readers.cells import MISSING, number
from mtlopt.data.readers.read_options import Layout
from mtlopt.errors import option

#: How many rows are looked at.
SAMPLE = 200


def column_names(
    rows: Sequence[Sequence[str]], layout: Layout, expected: Collection[str]
) -> list[str] | None:
    """The header's names, "" where it has none; or None if the first row is data.

    Args:
        rows: The first rows that are not blank, as stripped text.
        layout: Settles the question if its `header` is given.
        expected: Names that the caller is going to ask for.
    """
    first = list(rows[0])
    if layout.header is False:
        return None
    widest = max(sum(map(bool, row)) for row in rows)
    if widest > 2 and sum(map(bool, first)) == 1:
        raise ValueError(
            f"its first row, {''.join(first)!r}, looks like a title or a comment: pass "
            f"{option('skip_rows')} with the number of lines above the table"
        )
    if layout.header or _is_header(rows, layout, expected):
        return first
    return None


def _is_header(rows: Sequence[Sequence[str]], layout: Layout, expected: Collection[str]) -> bool:
    first, *below = rows
    numbers = [value for cell in first if (value := _any_number(cell, layout)) is not None]
    if any(cell in expected for cell in first):
        return True
    # A row of data has no word that its column never repeats, and does not count 0, 1, 2, ...
    lone_words = [
        cell
        for j, cell in enumerate(first)
        if cell.lower() not in MISSING
        and _any_number(cell, layout) is None
        and not any(cell in row[j : j + 1] for row in below)
    ]
    if not numbers:
        return 2 * len(lone_words) >= sum(map(bool, first))
    counts = len(numbers) > 2 and (np.diff(numbers) == 1).all()
    if lone_words or counts:
        raise ValueError(
            f"its first row, {preview(first)}, could be names or data: pass "
            f"{option('header', True)} or {option('header', False)}, or {option('skip_rows')} if "
            "the table starts lower"
        )
    return False


def _any_number(cell: str, layout: Layout) -> float | None:
    value = number(cell, layout)
    return number(cell.replace(",", ".")) if value is None else value
