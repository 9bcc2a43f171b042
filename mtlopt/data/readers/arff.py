"""ARFF files, dense or sparse, with Mulan's XML list of labels."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import arff
import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, dense, preview
from mtlopt.data.readers.cells import as_text, number, typed
from mtlopt.data.readers.frames import Wanted
from mtlopt.data.readers.options import Layout
from mtlopt.data.readers.table import Table

_ATTRIBUTE = re.compile(
    r"""\s*@attribute\s+(?:(['"])((?:\\.|(?!\1)[^\\])*)\1|([^\s{]+))\s*(.*\S)\s*""", re.IGNORECASE
)
_TYPES = {"integer": "numeric", "real": "numeric", "date": "string"}
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}
_PRESENCE = {"no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}


def read_arff(path: Path, layout: Layout, wanted: Wanted) -> Table:
    names: list[str] = []
    lines = list(_with_plain_attributes(path.read_text(layout.encoding).splitlines(), names))
    start = next((i for i, line in enumerate(lines) if line.lower().startswith("@data")), None)
    if start is None:
        raise ValueError("it has no @data line, so it is not ARFF")
    rows = [i for i in range(start + 1, len(lines)) if lines[i] and lines[i][0] != "%"]
    sparse = bool(rows) and all(lines[i][0] == "{" for i in rows)
    try:
        content = arff.load(
            lines, encode_nominal=True, return_type=arff.LOD if sparse else arff.DENSE
        )
    except arff.ArffException as error:
        raise ValueError(f"it is not valid ARFF: {error}") from None
    kinds = [kind for _, kind in content["attributes"]]
    stored = (
        _sparse_columns(content["data"], kinds) if sparse else zip(*content["data"], strict=True)
    )
    text = wanted.text_positions(names)
    columns = [
        _decoded(*pair, j in text) for j, pair in enumerate(zip(stored, kinds, strict=False))
    ]
    nominal = frozenset(
        name for name, kind in zip(names, kinds, strict=True) if kind not in ("NUMERIC", "STRING")
    )
    return Table.of(names, columns, f"{path.name}, line", np.array(rows) + 1, nominal=nominal)


def mulan_labels(path: Path, table: Table) -> list[str]:
    """The labels that an XML file beside `path` lists, in the order of the table's columns."""
    found = {}
    for xml in sorted(path.parent.glob("*.xml")):
        try:
            elements = ElementTree.parse(xml).iterfind(".//{*}label")
        except ElementTree.ParseError as error:
            raise ValueError(f"cannot read {xml}: {error}. Mend it, or pass target=") from None
        labels = frozenset(element.get("name") for element in elements)
        if labels and labels <= table.columns.keys():
            found[xml.name] = labels
    if len(set(found.values())) > 1:
        raise ValueError(f"{preview(found)} list different labels for {path.name}: pass target=")
    return [name for labels in set(found.values()) for name in table.columns if name in labels]


def presence(values: Array) -> Array:
    """A Mulan label as 0 and 1, whatever order its YES and NO were declared in."""
    if values.dtype == object and all(x is None or x.lower() in _PRESENCE for x in values):
        return np.array([np.nan if x is None else _PRESENCE[x.lower()] for x in values])
    return values


def _with_plain_attributes(lines: Iterable[str], names: list[str]) -> Iterator[str]:
    """Collect the names here: liac-arff keeps their escapes, truncates integers and lacks dates."""
    for line in lines:
        if match := _ATTRIBUTE.fullmatch(line):
            quoted = re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), match[2] or "")
            names.append(match[3] or quoted)
            yield f"@attribute a{len(names)} {_TYPES.get(match[4].split()[0].lower(), match[4])}"
        else:
            yield "@relation r" if line.strip().lower().startswith("@relation") else line.strip()


def _sparse_columns(rows: list[dict[int, Any]], kinds: list[Any]) -> Iterator[Any]:
    entries: list[dict[int, Any]] = [{} for _ in kinds]
    for i, row in enumerate(rows):
        for j, value in row.items():
            entries[j][i] = value
    for column, kind in zip(entries, kinds, strict=True):
        if kind == "STRING" or None in column.values():
            yield [column.get(i, None if kind == "STRING" else 0) for i in range(len(rows))]
        else:
            stored = (list(column.values()), list(column), [0, len(column)])
            yield sp.csc_array(stored, shape=(len(rows), 1), dtype=float)


def _decoded(stored: Any, kind: Any, keep_text: bool) -> Any:
    """A column's values. A nominal one arrives as positions; a sparse row omits position 0."""
    if kind == "STRING":
        return as_text(stored) if keep_text else typed(np.array(stored, dtype=object))
    values = stored if sp.issparse(stored) else np.array(stored, dtype=float)
    if kind != "NUMERIC" and [number(level) for level in kind] != list(range(len(kind))):
        levels = np.array([*kind, None], dtype=object)
        positions = np.nan_to_num(dense(values).ravel(), nan=len(kind)).astype(int)
        numeric = not keep_text and all(number(level) is not None for level in kind)
        return (typed(levels) if numeric else levels)[positions]
    return as_text(dense(values).ravel()) if keep_text else values
