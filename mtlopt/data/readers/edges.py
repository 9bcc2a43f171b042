"""Edge lists and adjacency lists, as networkx, Gephi and spreadsheets write them."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mtlopt.arrays import preview
from mtlopt.data.readers.cells import integer, number
from mtlopt.data.readers.separators import separator_of

#: A place in the file, one node or the two of an edge, and the edge's weight as text.
Entry = tuple[str, Sequence[str], str]

_HEADERS = (
    ("source", "target"),
    ("from", "to"),
    ("parent", "child"),
    ("node1", "node2"),
    ("task1", "task2"),
)
# The words in a column's name that make it a length, or a description, and so no weight.
_LENGTHS = re.compile(r"\b(dist|distance|len|length|cost)s?\b|distance|length")
_IDS = re.compile(r"\b(edge)?ids?\b")
_DESCRIPTIONS = ("", "type", "kind", "label", "name", "key", "timeset")
_HEADINGS = re.compile(
    r"(source|target|from|to|src|dst|dest|destination|origin|parent|child|node|vertex|id|label"
    r"|weight)([ _.]?(id|name|node|task))?"
)
_ATTRIBUTES = re.compile(r"\{(?:\}|'[^'{]*': .*\})\s*$")
_WEIGHT_ATTRIBUTE = re.compile(r"[{ ]'weight': (?:np\.\w+\()?([^,})]+)")


class Line(NamedTuple):
    """A line that is neither blank nor a comment."""

    number: int
    cells: list[str]
    text: str
    #: The weight in networkx's `{'weight': 2}`; "1" if the braces hold none; None without them.
    weight: str | None


def split_lines(text: str) -> list[Line]:
    """The lines' cells, parted by the mark that most lines have, or else by blanks."""
    bodies, weights = {}, {}
    for count, line in enumerate(text.splitlines(), 1):
        if line.strip(" \t,;") and not line.lstrip().startswith("#"):
            line = line if '"' in line else line.partition(" # ")[0]
            if (brace := line.find("{")) > 0 and _ATTRIBUTES.match(line, brace):
                weight = _WEIGHT_ATTRIBUTE.search(line, brace)
                line, weights[count] = line[:brace], weight[1] if weight else "1"
            bodies[count] = line
    for count, line in bodies.items():
        if re.search(r'(^|[\t;,| ])"', re.sub(r'"[^"]*"', "", line)):
            raise ValueError(f"line {count} has an unmatched quote, or a name with a line break")
    separator = separator_of([f"{line}\n" for line in bodies.values()], ragged=True)
    lines = [Line(n, _cells(line, separator), line, weights.get(n)) for n, line in bodies.items()]
    if separator in " \t" and has_header(lines) and _has_row_numbers(lines):
        lines[0].cells.insert(0, "")
    return lines


def has_header(lines: list[Line]) -> bool:
    """Whether the first line names the columns of an edge list."""
    return bool(lines) and _ends(lines[0].cells) is not None


def edge_entries(lines: list[Line], tasks: Sequence[Any]) -> Iterator[Entry]:
    """Each line's two nodes and weight, or its one node."""
    first, second, weight, width = 0, 1, None, 3
    if lines and (ends := _ends(lines[0].cells)):
        header, *lines = lines
        (first, second), width = ends, max(3, len(header.cells))
        weight = _weight_column(header.cells, ends, lines)
    else:
        _refuse_unknown_header(lines, tasks)
        weight = 2 if any(any(line.cells[2:3]) for line in lines) else None
    for count, cells, text, attribute in lines:
        padded = cells + [""] * (width - len(cells))
        nodes = [node for node in (padded[first], padded[second]) if node]
        given = attribute or (cells[weight] if weight is not None and weight < len(cells) else "1")
        # Among other separators, a lone name with a space is more likely a title or an edge.
        lone = len(nodes) == 1 and (" " in nodes[0] or (weight is not None and padded[weight]))
        is_odd = any(cells[2 if attribute else width :]) or (attribute and len(nodes) < 2)
        if not padded[first] or is_odd or (lone and not text.startswith('"')):
            raise ValueError(
                f"line {count} must hold two nodes and perhaps a weight, but is {text!r:.80}: "
                "start any other line with #, or call a header's columns source and target"
            )
        yield f"line {count}", nodes, given


def is_adjacency_list(text: str) -> bool:
    """Whether networkx's `write_adjlist` has signed the text."""
    return bool(re.match(r"#.*\n# GMT ", text))


def adjacency_list_entries(lines: list[Line]) -> Iterator[Entry]:
    """A line holds a node, then all its neighbours or children."""
    for count, (node, *others), _, attribute in lines:
        if attribute or not node:
            raise ValueError(f"line {count} must hold a node, then its neighbours")
        yield f"line {count}", [node], ""
        yield from ((f"line {count}", [node, other], "1") for other in others if other)


def _cells(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, None) or [""]]


def _has_row_numbers(lines: list[Line]) -> bool:
    """Whether rows start with a quoted number that has no heading, as R's `write.table` gives."""
    header, *rows = lines
    width = len(header.cells) + 1
    return all(len(row.cells) == width and re.match(r'"\d+"', row.text) for row in rows)


def _ends(header: list[str]) -> tuple[int, int] | None:
    """The columns of an edge's two nodes, if these cells are a header."""
    names = [cell.lower() for cell in header]
    for first, second in _HEADERS:
        if first in names and second in names:
            return names.index(first), names.index(second)
    return (0, 1) if names[2:] == ["weight"] else None


def _weight_column(header: list[str], ends: tuple[int, int], lines: list[Line]) -> int | None:
    """The column called weight; or else a third and last one, unless its name says otherwise."""
    width = max(3, len(header))
    # In words, so that edgeId and edge_id are ids, and grid is not.
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip() for name in header]
    names += [""] * (width - len(names))
    values: dict[int, list[str]] = defaultdict(list)
    for line in lines:
        for j, cell in enumerate(line.cells[:width]):
            if cell and j not in ends:
                values[j].append(cell)
    if named := [j for j in values if names[j] == "weight"]:
        return named[0]
    numeric = [j for j in values if any(re.match(r"[-+.]*\d", cell) for cell in values[j])]
    candidates = [j for j in numeric if not _IDS.search(names[j])]
    if list(values) == [2] and not _LENGTHS.search(names[2]):
        return 2 if candidates or not names[2] else None
    if doubtful := [header[j] for j in candidates if names[j] not in _DESCRIPTIONS]:
        raise ValueError(
            f"it has numbers in the columns {preview(doubtful)}, but none called weight. A larger "
            "weight couples more, unlike a distance: name a column weight, or delete these"
        )
    return None


def _refuse_unknown_header(lines: list[Line], tasks: Sequence[Any]) -> None:
    """Two names that the rest of the file never uses, and that are unlike its nodes."""
    if len(lines) < 2 or len(pair := lines[0].cells[:2]) < 2 or not all(pair):
        return
    others = {cell for line in lines[1:] for cell in line.cells[:2] if cell}
    known = set(map(str, tasks))
    if set(pair) & (others | known) or any(number(name) is not None for name in pair):
        return
    first, second = (name.lower() for name in pair)
    stem = first[:-1]
    is_numbered = second[:-1] == stem != "" and first[-1] + second[-1] in ("12", "ab", "ij")
    if (
        known & others
        or all(integer(name) is not None for name in others)
        or all(_HEADINGS.fullmatch(name) for name in (first, second))
        or (is_numbered and not any(name.lower().startswith(stem) for name in others))
    ):
        raise ValueError(
            f"line {lines[0].number}, {preview(pair)}, could be a header or an edge: call a "
            "header's columns source and target, or move an edge further down"
        )
