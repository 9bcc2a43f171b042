"""The labels that a statistical package gives to a column's codes."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.data.readers.cells import as_text, number
from mtlopt.data.readers.raw_table import Table


def codebook(labels: Mapping[Any, str]) -> dict[str, str]:
    """By each code's text, in the order of the codes. Codes that share a label stay apart."""
    codes = sorted(labels)
    texts = as_text(labels[code] for code in codes)
    uses = Counter(texts)
    return {
        code: text if uses[text] == 1 else f"{text} ({code})"
        for code, text in zip(as_text(codes), texts, strict=True)
        if code and text
    }


def categories_among(table: Table, names: Iterable[str]) -> list[str]:
    """The columns whose every value has a label. One that is labelled in part is a measurement."""
    return [
        name
        for name in names
        if name in table.labels and {*as_text(table.values(name))} <= {*table.labels[name], None}
    ]


def with_labels(table: Table, names: Collection[str]) -> Table:
    """These columns as levels in the order of their codes. A code with no label is its own."""
    columns, nominal = dict(table.columns), dict(table.nominal)
    for name in (named := table.labels.keys() & names):
        labels, codes = table.labels[name], as_text(table.values(name))
        columns[name] = as_text(labels.get(code, code) for code in codes)
        levels = sorted({*labels, *codes} - {None}, key=_place)
        nominal[name] = tuple(labels.get(code, code) for code in levels)
    return replace(table, columns=columns, nominal=nominal, ordered=table.ordered | named)


def warn_of_stray_codes(table: Table, names: Iterable[str]) -> None:
    """Of a labelled value far outside a measurement's others, as 999 for "refused" would be."""
    for name in (x for x in names if x in table.labels and table.columns[x].dtype != object):
        values = np.unique(table.values(name)[~table.absent(name)])
        labels = [table.labels[name].get(code) for code in as_text(values)]
        plain = values[[label is None for label in labels]]
        for value, label in zip(values, labels, strict=True):
            if label and len(plain) and _is_stray(value, plain):
                warnings.warn(
                    f"column {name!r} is read as numbers, among them {value:g} for {label!r}: if "
                    "that is no measurement, declare it missing in the file",
                    stacklevel=2,
                )


def _is_stray(value: float, plain: Any) -> bool:
    """The labelled ends of a scale lie next to its other values."""
    margin = 2 * np.diff(plain).max(initial=1.0)
    return bool(value < -0.5 < plain[0] or not plain[0] - margin <= value <= plain[-1] + margin)


def _place(code: str) -> tuple[float, str]:
    value = number(code)
    return (np.inf if value is None else value, code)
