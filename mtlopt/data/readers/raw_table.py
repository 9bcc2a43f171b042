"""Named columns that remember where each row came from."""

import numbers
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, preview
from mtlopt.data.arguments import listed
from mtlopt.data.readers.cells import as_text
from mtlopt.errors import option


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


@dataclass(frozen=True, eq=False)
class Table:
    """The contents of one or more files.

    Attributes:
        columns: By name: numbers with NaN for missing values, text with None, or a sparse n x 1
            array.
        sources: For each file, how a message names a place in it, such as "a.csv, line".
        places: For each row, its file's position and its line in that file.
        unnamed: The columns whose names we made up.
        nominal: The columns that the file itself declares to be categories, with their levels.
        ordered: Those of them whose levels are declared to have an order.
        labels: For the columns of codes, the label of each code that has one.
        weights: Each row's weight, where the file gives any.
        title: What the file calls the table.
    """

    columns: dict[str, Any]
    sources: tuple[str, ...]
    places: Array
    unnamed: frozenset[str] = frozenset()
    nominal: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ordered: frozenset[str] = frozenset()
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    weights: Array | None = None
    title: str = ""

    @classmethod
    def of(
        cls, names: Sequence[str], columns: Sequence[Any], source: str, lines: Array, **facts: Any
    ) -> "Table":
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"several columns are called {preview(repeated)}: rename them")
        if not len(lines):
            raise ValueError("it has no rows of data")
        places = np.column_stack([np.zeros_like(lines), lines])
        return cls(dict(zip(names, columns, strict=True)), (source,), places, **facts)

    @property
    def headed(self) -> bool:
        return len(self.unnamed) < len(self.columns)

    @property
    def occupied(self) -> list[str]:
        """The columns that have a name or a value. The others only count towards positions."""
        return [x for x in self.columns if x not in self.unnamed or not self.absent(x).all()]

    @property
    def sample_weight(self) -> Array:
        return np.ones(len(self.places)) if self.weights is None else self.weights

    def where(self, row: int) -> str:
        file, line = self.places[row]
        return f"{self.sources[file]} {line}"

    def select(self, selection: Any, argument: str) -> list[str]:
        return selected(list(self.columns), selection, argument)

    def values(self, name: str) -> Array:
        column = self.columns[name]
        return (column.toarray() if sp.issparse(column) else column).ravel()

    def absent(self, name: str) -> Array:
        values = self.values(name)
        return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)

    def take(self, rows: Array) -> "Table":
        columns = {name: values[rows] for name, values in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=columns, places=self.places[rows], weights=weights)


def selected(names: list[str], selection: Any, argument: str) -> list[str]:
    """The names of columns given by name or position."""
    known, found = set(names), []
    for column in listed(selection):
        if isinstance(column, str) and column in known:
            found.append(column)
        elif _is_position(column) and -len(names) <= column < len(names):
            found.append(names[column])
        else:
            raise ValueError(
                f"{argument} names the column {column!r}, but the {len(names)} columns are "
                f"{preview(names, 12)}. If those are not the header's names, see "
                f"{option('separator')}, {option('skip_rows')} and {option('header')}"
            )
    if len(set(found)) < len(found):
        raise ValueError(f"{argument} names a column twice: {preview(found)}")
    return found


def joined(tables: Sequence[Table], files: Sequence[str]) -> Table:
    """Several files' rows, one after another. Their columns are matched by name."""
    first = tables[0]
    if len(tables) == 1:
        return first
    for table, file in zip(tables, files, strict=True):
        if odd := sorted(table.columns.keys() ^ first.columns.keys()):
            raise ValueError(f"{files[0]} and {file} differ in the columns {preview(odd)}")
    is_weighted = any(table.weights is not None for table in tables)
    levels = {name: [x for t in tables for x in t.nominal.get(name, ())] for name in first.nominal}
    return replace(
        first,
        labels=_common_labels(tables, files),
        nominal={name: tuple(dict.fromkeys(declared)) for name, declared in levels.items()},
        weights=np.concatenate([t.sample_weight for t in tables]) if is_weighted else None,
        columns={name: _end_to_end(tables, name) for name in first.columns},
        sources=tuple(table.sources[0] for table in tables),
        places=np.vstack([table.places + np.array([k, 0]) for k, table in enumerate(tables)]),
    )


def _common_labels(tables: Sequence[Table], files: Sequence[str]) -> dict[str, dict[str, str]]:
    common: dict[str, dict[str, str]] = {}
    for table, file in zip(tables, files, strict=True):
        for name, labels in table.labels.items():
            for code, label in labels.items():
                if (earlier := common.setdefault(name, {}).setdefault(code, label)) != label:
                    raise ValueError(
                        f"in column {name!r}, {code} is {label!r} in {file} but {earlier!r} in an "
                        "earlier file: code them alike"
                    )
    return common


def _end_to_end(tables: Sequence[Table], name: str) -> Any:
    if all(sp.issparse(table.columns[name]) for table in tables):
        return sp.vstack([table.columns[name] for table in tables], format="csc")
    values = np.concatenate([table.values(name) for table in tables])
    return as_text(values) if values.dtype == object else values


def _is_position(column: Any) -> bool:
    return isinstance(column, numbers.Integral) and not isinstance(column, bool)
