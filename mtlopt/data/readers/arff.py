"""ARFF, as Weka reads it: dense or sparse rows, each perhaps with a weight in braces.

Commas and blanks both part values, and `%` starts a comment anywhere outside quotes. Three things
that Weka refuses and other tools write are taken too: an empty field is a missing value, a `%` that
touches a word, as in `30%`, is part of it wherever the row is valid so, and between commas a level
may hold unquoted blanks.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import dense, preview
from mtlopt.data.readers.cells import as_text, number, typed
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import opened_text

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
# A token is a comment, a quoted value, a word, or one mark. A lone quote is one never closed.
_TOKEN = re.compile(rf"""%.*|{_QUOTED}|[^\0- ,{{}}'"%][^\0- ,{{}}'"]*|[^\0- ]""")
_WEKA_TOKEN = re.compile(rf"""%.*|{_QUOTED}|[^\0- ,{{}}'"%]+|[^\0- ]""")
_NEEDS_TOKENS = re.compile(r"""[\0- {}'"%]""")
_ATTRIBUTE = re.compile(rf"""@attribute\s+({_QUOTED}|[^\s{{'"][^\s{{]*+)\s*(.+)""", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-7]{1,3}|.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_MARKS = frozenset("{}'\"")


class _Attribute(NamedTuple):
    name: str
    #: From a value's text to what is stored: a number, a level's position, or the text itself.
    parse: Callable[[str], Any]
    levels: list[str] | None = None


#: A value or None for each attribute; or, for a sparse row, some of them by position.
_Row = list[Any] | dict[int, Any]


def read_arff(path: Path, layout: Layout, wanted: Wanted) -> Table:
    try:
        relation, attributes, parsed = _parsed(path, layout, blanks_part_levels=False)
    except ValueError as error:
        try:
            relation, attributes, parsed = _parsed(path, layout, blanks_part_levels=True)
        except ValueError:
            raise error from None
    if not parsed:
        raise ValueError("it has no rows of data")
    rows, weights = zip(*parsed.values(), strict=True)
    names = [attribute.name for attribute in attributes]
    text = wanted.text_positions(names)
    pairs = enumerate(zip(_columns(rows, attributes), attributes, strict=True))
    return Table.of(
        names,
        [_decoded(stored, attribute, j in text) for j, (stored, attribute) in pairs],
        f"{path.name}, line",
        np.array(list(parsed)),
        nominal={each.name: tuple(each.levels) for each in attributes if each.levels is not None},
        weights=np.array(weights) if set(weights) != {1} else None,
        title=relation,
    )


def _parsed(
    path: Path, layout: Layout, *, blanks_part_levels: bool
) -> tuple[str, list[_Attribute], dict[int, tuple[_Row, float]]]:
    """`{a, b c}` declares two levels or, for Weka, three. Only the rows can tell which."""
    with opened_text(path, layout.encoding) as file:
        stripped = ((count, line.strip()) for count, line in enumerate(file, 1))
        lines = ((count, line) for count, line in stripped if line.strip(", \t")[:1] not in "%")
        relation, attributes = _header(lines, blanks_part_levels)
        return relation, attributes, {count: _row(count, line, attributes) for count, line in lines}


def _header(
    lines: Iterator[tuple[int, str]], blanks_part_levels: bool
) -> tuple[str, list[_Attribute]]:
    """The relation's name and the attributes. `lines` is left at the first row."""
    relation, attributes = "", list[_Attribute]()
    for count, line in itertools.dropwhile(lambda numbered: numbered[1][0] != "@", lines):
        keyword = re.split(r"""[\s,%'"]""", line.lower(), maxsplit=1)[0]
        rest = line[len(keyword) :].strip()
        try:
            if keyword == "@relation":
                relation = rest
            elif match := _ATTRIBUTE.fullmatch(line):
                attributes.append(_attribute(_unquoted(match[1]), match[2], blanks_part_levels))
            elif keyword == "@data" and attributes and rest.lstrip(",")[:1] in "%":
                return relation, attributes
            else:
                raise ValueError("expected @attribute with a name and a type, or then @data alone")
        except ValueError as error:
            raise ValueError(f"line {count} is not valid ARFF: {error}") from None
    raise ValueError("it has no @data line, so it is not ARFF")


def _attribute(name: str, declaration: str, blanks_part_levels: bool) -> _Attribute:
    if declaration.startswith("{"):
        tokens = _tokens(declaration[1:], _TOKEN)
        inside = tokens[: tokens.index("}")] if "}" in tokens else ["{"]
        if _MARKS.intersection(inside):
            raise ValueError(f"the values of {name!r} lack a closing brace or quote")
        inside = inside if blanks_part_levels or "," not in inside else _phrases(inside)
        levels = [_unquoted(token) for token in inside if token != ","]
        return _Attribute(name, {level: j for j, level in enumerate(levels)}.__getitem__, levels)
    match re.split(r"[\s,%]", declaration.lower(), maxsplit=1)[0]:
        case "numeric" | "real" | "integer":
            return _Attribute(name, float)
        case "string" | "date":
            return _Attribute(name, str)
        case "relational":
            raise ValueError(f"{name!r} is relational, but a row must be flat")
    raise ValueError(
        f"{name!r} has the unknown type {declaration!r:.40} (quote a name that holds a blank)"
    )


def _tokens(text: str, pattern: re.Pattern[str]) -> list[str]:
    tokens = pattern.findall(text)
    return tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens


def _phrases(tokens: list[str]) -> list[str]:
    """With the bare words between two commas as one value. A sparse row's indices stay apart."""
    joined: list[str] = []
    least = 2 if tokens[:1] == ["{"] else 1
    run = 0
    for token in tokens:
        run = 0 if token[0] in ",{}'\"" else run + 1
        if run > least:
            joined[-1] += f" {token}"
        else:
            joined.append(token)
    return joined


def _unquoted(token: str) -> str:
    return _ESCAPE.sub(_escaped, token[1:-1]) if token[0] in "'\"" else token


def _escaped(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)


def _row(count: int, line: str, attributes: list[_Attribute]) -> tuple[_Row, float]:
    """A line's values and its weight."""
    try:
        if not _NEEDS_TOKENS.search(line):
            return _dense_row(line.split(","), attributes), 1.0
        tokens = _tokens(line, _TOKEN)
        with suppress(ValueError):
            return _weighted_row(tokens, attributes)
        if any(" " in level for attribute in attributes for level in attribute.levels or ()):
            with suppress(ValueError):
                return _weighted_row(_phrases(tokens), attributes)
        return _weighted_row(_tokens(line, _WEKA_TOKEN), attributes)
    except ValueError as error:
        raise ValueError(f"line {count} is not valid ARFF: {error}") from None


def _weighted_row(tokens: list[str], attributes: list[_Attribute]) -> tuple[_Row, float]:
    words, weight = [token for token in tokens if token != ","], 1.0
    if len(words) > 3 and (words[-3], words[-1]) == ("{", "}"):
        if (given := number(words[-2])) is None or not 0 <= given < math.inf:
            raise ValueError(f"its weight, {words[-2]!r}, is not a non-negative number")
        words, weight = words[:-3], given
        tokens = tokens[: len(tokens) - tokens[::-1].index("{") - 1]
    is_sparse = words[:1] == ["{"] and words[-1] == "}"
    if _MARKS.intersection(words[1:-1] if is_sparse else words):
        raise ValueError("it has a stray brace or quote")
    if is_sparse:
        return _sparse_row(words[1:-1], attributes), weight
    fields = [""]
    for token in tokens:
        if token == "," or fields[-1]:
            fields.append("")
        if token != ",":
            fields[-1] = token
    return _dense_row(fields, attributes), weight


def _dense_row(fields: list[str], attributes: list[_Attribute]) -> _Row:
    while len(fields) > len(attributes) and not fields[-1]:
        fields.pop()
    if len(fields) != len(attributes):
        raise ValueError(f"it has {len(fields)} values for {len(attributes)} attributes")
    return list(map(_value, fields, attributes))


def _sparse_row(words: list[str], attributes: list[_Attribute]) -> _Row:
    if len(words) % 2:
        raise ValueError("a sparse row must hold pairs of an index and a value")
    row = {}
    for index, token in zip(words[::2], words[1::2], strict=True):
        if not index.isdecimal() or (j := int(index)) >= len(attributes) or j in row:
            raise ValueError(f"{index!r} is not a new index from 0 to {len(attributes) - 1}")
        row[j] = _value(token, attributes[j])
    return row


def _value(token: str, attribute: _Attribute) -> Any:
    if token in ("?", ""):
        return None
    try:
        return attribute.parse(_unquoted(token))
    except (KeyError, ValueError):
        allowed = "a number" if attribute.levels is None else f"one of {preview(attribute.levels)}"
        raise ValueError(
            f"{attribute.name!r} is {_unquoted(token)!r:.60}, which is not {allowed} (write ? "
            "for a missing value)"
        ) from None


def _columns(rows: tuple[_Row, ...], attributes: list[_Attribute]) -> Iterator[Any]:
    """Each attribute's stored values, which stay sparse if some row is and none is missing."""
    if all(isinstance(row, list) for row in rows):
        yield from zip(*rows, strict=True)
        return
    entries: list[dict[int, Any]] = [{} for _ in attributes]
    for i, row in enumerate(rows):
        for j, value in row.items() if isinstance(row, dict) else enumerate(row):
            entries[j][i] = value
    for column, attribute in zip(entries, attributes, strict=True):
        omitted = None if attribute.parse is str else 0
        if omitted is None or any(x is None or x != x for x in column.values()):
            yield [column.get(i, omitted) for i in range(len(rows))]
        else:
            stored = (list(column.values()), list(column), [0, len(column)])
            yield sp.csc_array(stored, shape=(len(rows), 1), dtype=float)


def _decoded(stored: Any, attribute: _Attribute, keep_text: bool) -> Any:
    """A column's values. A nominal one arrives as positions; a sparse row omits position 0."""
    if attribute.parse is str:
        return as_text(stored) if keep_text else typed(np.array(stored, dtype=object))
    values = stored if sp.issparse(stored) else np.array(stored, dtype=float)
    declared = attribute.levels or []
    if [number(x) for x in declared] != list(range(len(declared))) or (keep_text and declared):
        levels = np.array([*declared, None], dtype=object)
        positions = np.nan_to_num(dense(values).ravel(), nan=len(declared)).astype(int)
        numbers = {number(level) for level in declared}
        numeric = not keep_text and None not in numbers and len(numbers) == len(set(declared))
        return (typed(levels) if numeric else levels)[positions]
    return as_text(dense(values).ravel()) if keep_text else values
