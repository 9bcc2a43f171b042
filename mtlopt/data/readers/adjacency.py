"""Adjacency matrices in delimited text, with or without the nodes' names."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mtlopt.arrays import EPSILON, preview
from mtlopt.data.readers.cells import number
from mtlopt.data.readers.edges import Entry, Line
from mtlopt.errors import OptionError, option


class Adjacency(NamedTuple):
    """A square table of weights as text, its rows in the order of its columns."""

    names: list[str] | None
    rows: list[list[str]]


def adjacency_matrix(lines: list[Line], *, declared: bool) -> Adjacency | None:
    """The lines' matrix. Unless one is `declared`, None if they may be an edge list."""
    rows = [line.cells for line in lines]
    if len(rows) > 2 and len(rows[0]) > 3:  # drop the separators that end every line
        width = max(j for row in rows for j, cell in enumerate(row) if cell or not j) + 1
        rows = [row[:width] for row in rows]
    matrix = None if any(line.weight for line in lines) else _square(rows)
    if matrix is None and (declared or (not rows[0][0] and len(rows[0]) > 2)):
        raise ValueError(
            f"as a matrix, its columns {preview(rows[0][1:])} must be its rows, "
            f"{preview(row[0] for row in rows[1:])}, and hold numbers such as 0.5; as an edge "
            "list, its header must name source and target"
        )
    if declared or matrix is None or max(map(len, rows)) > 3:
        return matrix
    # Up to three columns could also be an edge list, but hardly one with a word for a weight, or
    # one that repeats its edge as the first two rows of a symmetric matrix would.
    names, size = matrix.names or [], len(matrix.rows)
    diagonal = {number(matrix.rows[i][i]) for i in range(size)}
    is_symmetric = matrix.rows == [list(column) for column in zip(*matrix.rows, strict=True)]
    has_words = bool(names) and number(names[-1]) is None
    has_row_names = len(rows[-1]) > size
    if not rows[0][0] or (has_words and has_row_names and size == 2):
        return matrix
    if diagonal in ({0}, {1}) and (
        (size == 3 and (is_symmetric or has_words)) or (size == 2 and is_symmetric and has_words)
    ):
        return matrix
    if size == 3 and diagonal == {0} and not names:
        raise OptionError(
            "it could be an edge list or a matrix: add the header source,target,weight or the "
            "nodes' names",
            f", or pass {option('format', 'edges')} or {option('format', 'matrix')}",
        )
    return None


def matrix_entries(matrix: Adjacency, tasks: Sequence[Any], *, directed: bool) -> Iterator[Entry]:
    """An edge from row to column for each entry off the diagonal that is not 0."""
    names = matrix.names or [str(i) for i in range(len(matrix.rows))]
    if matrix.names is None and not set(map(str, tasks)) <= set(names):
        raise ValueError(
            f"its rows have no names, so they are the nodes 0 to {len(names) - 1}, but the tasks "
            f"are {preview(tasks)}: add a first line of names"
        )
    yield from (("a node", [name], "") for name in names)
    for i, row in enumerate(matrix.rows):
        for j, cell in enumerate(row):
            if i == j or not (weight := number(cell)):
                continue
            if not directed and i > j and (mirror := number(matrix.rows[j][i])):
                # A computed similarity, such as a correlation, is symmetric to a rounding or two.
                if math.isclose(weight, mirror, rel_tol=4 * EPSILON):
                    continue
                raise ValueError(
                    f"it is not symmetric: {names[i]!r} and {names[j]!r} have the weights "
                    f"{mirror} and {weight}"
                )
            yield f"the entry for {names[i]!r} and {names[j]!r}", [names[i], names[j]], cell


def _square(rows: list[list[str]]) -> Adjacency | None:
    header, *body = rows
    size, widths = len(body), {len(row) for row in body}
    names, is_corner = header[-size:], number(header[0]) is None
    # Names on both sides, with or without a corner cell.
    if widths == {size + 1} and (len(header) == size or (len(header) == size + 1 and is_corner)):
        by_name = {row[0]: row[1:] for row in body}
        if by_name.keys() == set(names) and len(by_name) == size and all(names):
            return _numeric(names, [by_name[name] for name in names])
    if widths == {size} == {len(header)} and len(set(header)) == size and all(header):
        return _numeric(header, body)
    if widths == {len(rows)} == {len(header)} and all(map(all, rows)):
        return _numeric(None, rows)
    return None


def _numeric(names: list[str] | None, rows: list[list[str]]) -> Adjacency | None:
    """An empty cell is 0, as in a triangle. The diagonal may hold any mark."""
    cells = {x for i, row in enumerate(rows) for j, x in enumerate(row) if i != j or not names}
    return Adjacency(names, rows) if all(number(x) is not None for x in cells - {""}) else None
