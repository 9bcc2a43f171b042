"""Which mark parts the cells of delimited text: of a table, an edge list or a matrix."""

import re
from collections.abc import Sequence

# Commas come after semicolons, because a semicolon file may also have decimal commas.
_MARKS = "\t;,|"
_SNIFFED_LINES = 20
QUOTED = "\x01"


def separator_of(lines: Sequence[str], *, ragged: bool = False) -> str:
    """Of the marks that most lines have outside quotes, the first that splits all lines alike.

    Args:
        lines: Each with its line break.
        ragged: Whether any line may hold one cell alone, as a graph's may. Then the commonest mark
            counts however rare it is, and with no mark the cells are parted by blanks.
    """
    outside = re.split(r"[\r\n]", marking_quotes("".join(lines), f"{_MARKS} "))
    rows = [row for row in outside if row.strip(f"{_MARKS} ")][: None if ragged else _SNIFFED_LINES]
    counts = {mark: [row.count(mark) for row in rows] for mark in _MARKS}
    having = {mark: sum(map(bool, each)) for mark, each in counts.items()}
    enough = max(1, *having.values()) if ragged else len(rows) // 2 + 1
    if usual := [mark for mark in _MARKS if having[mark] >= enough]:
        return next((mark for mark in usual if len(set(counts[mark])) == 1), usual[0])
    return " " if ragged or sum(len(row.split()) > 1 for row in rows) >= enough else ","


def marking_quotes(text: str, separators: str) -> str:
    """The text with `QUOTED` in place of each quoted field, even one that its end cuts short."""
    field = rf'(?<![^{re.escape(separators)}\r\n])( ?)"(?:[^"]++|"")*+(?:"|\Z)'
    return re.sub(field, rf"\1{QUOTED}", text)
