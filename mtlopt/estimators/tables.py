"""A DataFrame's text, categories and missing values, encoded as `mtlopt.read` encodes a file's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mtlopt.arrays import Array, Matrix
from mtlopt.data.encoding import Column, encoded
from mtlopt.data.readers import columns
from mtlopt.data.readers.cells import as_text, typed
from mtlopt.data.readers.raw_table import Table
from mtlopt.data.readers.read_options import Layout
from mtlopt.errors import OptionError


def takes_encoding(table: Any) -> bool:
    """Whether it is a dense DataFrame whose columns can go by name."""
    return (
        isinstance(table, pd.DataFrame)
        and 0 < table.shape[1] == len(set(map(str, table.columns)))
        and not any(isinstance(kind, pd.SparseDtype) or kind.kind == "c" for kind in table.dtypes)
    )


def encoding_of(frame: Any, sample_weight: Array, *, fill: bool) -> tuple[Column, ...]:
    """With `fill`, a missing value takes its column's mean or commonest category, now or later."""
    names, series = list(map(str, frame.columns)), [column for _, column in frame.items()]
    declared = {
        name: column.cat.categories
        for name, column in zip(names, series, strict=True)
        if isinstance(column.dtype, pd.CategoricalDtype)
    }
    cells = [_cells(column, name in declared) for name, column in zip(names, series, strict=True)]
    table = Table.of(names, cells, "row", np.arange(len(frame)), weights=sample_weight)
    try:
        for name in (name for name in names if name not in declared):
            columns.refuse_lookalikes(table, name)
        found = columns.feature_columns(table, names, declared, Layout(), fill=fill)
    except OptionError as error:
        advice = ": correct or drop the column, or give it the dtype 'category' if it is one"
        raise ValueError(error.cause + advice) from None
    return tuple(
        Column(column.name, _sorted_texts(declared[column.name]), column.fill)
        if column.name in declared
        else column
        for column in found
    )


def encoded_table(table: Any, encoding: Sequence[Column]) -> Matrix:
    """The features of a DataFrame or array that has the encoding's columns, in its order."""
    series = [column for _, column in pd.DataFrame(table).items()]
    is_text = [column.categories is not None for column in encoding]
    return encoded(encoding, list(map(_cells, series, is_text)))


def with_categories(table: Any, encoding: Sequence[Column] | None) -> Any:
    """The table with its text declared as categories, so that any few samples know them all."""
    texts = {column.name: column.categories for column in encoding or () if column.categories}
    if texts:
        table = table.copy()
        for label in (label for label in table.columns if str(label) in texts):
            table[label] = pd.Categorical(_cells(table[label], True), texts[str(label)])
    return table


def _cells(column: Any, is_text: bool) -> Array:
    if is_text:
        return as_text(column.to_numpy(object))
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return typed(column.to_numpy(object))


def _sorted_texts(categories: Any) -> tuple[str, ...]:
    return tuple(sorted(set(as_text(categories)) - {None}))
