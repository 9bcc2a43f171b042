"""From a table's raw columns to numbers: one-hot text, and filled missing values."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_floats, as_pandas, dense, is_missing, preview

_MOST_DENSE_CATEGORIES = 1000


@dataclass(frozen=True, eq=False)
class Column:
    """How one raw column becomes features.

    Attributes:
        name: Its name in the table.
        categories: For text, the values that each get a 0/1 feature. None for numbers.
        fill: What stands in for a missing value: a number or a category. None refuses one.
    """

    name: str
    categories: tuple[str, ...] | None = None
    fill: float | str | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.categories is None:
            return (self.name,)
        return tuple(f"{self.name}={category}" for category in self.categories)

    def encode(self, values: Any, where: Callable[[int], str]) -> Matrix:
        """The column's features. `where` names a row for an error message."""
        if self.categories is not None:
            return self._one_hot(self.categories, values, where)
        if sp.issparse(values):
            return values
        numbers = as_floats(values, f"column {self.name!r}", allow_nan=True)
        if (absent := np.isnan(numbers)).any():
            if self.fill is None:
                raise self._missing(where(int(absent.argmax())))
            numbers[absent] = self.fill
        return numbers[:, None]

    def _one_hot(
        self, categories: tuple[str, ...], values: Any, where: Callable[[int], str]
    ) -> Matrix:
        # A table's number 1.5 is the level that a file spelt 1.50.
        position: dict[Any, int] = {_as_number(text): j for j, text in enumerate(categories)}
        position = position if len(position) == len(categories) else {}
        position |= {category: j for j, category in enumerate(categories)}
        texts = [category_text(value) or self.fill for value in values]
        codes = np.array([position.get(text, -1) for text in texts])
        if codes[row := int(codes.argmin())] < 0:
            if texts[row] is None:
                raise self._missing(where(row))
            raise ValueError(
                f"column {self.name!r} has the unknown category {texts[row]!r} at {where(row)}: "
                f"the model knows {preview(categories)}"
            )
        entries = (np.ones(len(codes)), (np.arange(len(codes)), codes))
        return sp.csc_array(entries, shape=(len(codes), len(categories)))

    def _missing(self, place: str) -> ValueError:
        return ValueError(f"column {self.name!r} has a missing value at {place}: drop or impute it")


def encoded(
    columns: Sequence[Column], values: Sequence[Any], where: Callable[[int], str] = "row {}".format
) -> Matrix:
    """The columns' features side by side; sparse if a column is, or if categories are many."""
    blocks: Iterator[Matrix] = (
        column.encode(entries, where) for column, entries in zip(columns, values, strict=True)
    )
    n_categories = sum(len(column.categories or ()) for column in columns)
    if n_categories > _MOST_DENSE_CATEGORIES or any(map(sp.issparse, values)):
        return sp.hstack([sp.csc_array(block) for block in blocks]).tocsr()
    return np.hstack([block.toarray() if sp.issparse(block) else block for block in blocks])


def category_text(value: Any) -> str | None:
    """A category as text, so that 3, 3.0 and "3" are one. None where it is missing."""
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip() or None


def _as_number(text: str) -> str | None:
    return category_text(float(text)) if re.fullmatch(r"-?\d+\.\d*", text) else text


def raw_columns(X: Any, names: Sequence[str]) -> list[Array]:
    """The named columns of a DataFrame, or the columns of an array in that order."""
    if hasattr(X := as_pandas(X), "columns"):
        return [np.asarray(X[column]) for column in matching_columns(X, names)]
    is_numeric = type(X) is np.ndarray and X.dtype.kind in "iuf"
    rows = dense(X) if is_numeric or np.ma.isMaskedArray(X) else np.asarray(X, dtype=object)
    if rows.ndim != 2 or rows.shape[1] != len(names):
        raise ValueError(f"X has shape {rows.shape}, but needs the columns {preview(names)}")
    return list(rows.T)


def matching_columns(frame: Any, names: Sequence[str]) -> list[Any]:
    """A DataFrame's own labels for these column names."""
    present = {str(column).strip(): column for column in frame.columns}
    present.update({str(column): column for column in frame.columns})
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"X lacks the columns {preview(missing)}")
    return [present[name] for name in names]


def in_order(Y: Any, names: Sequence[Any]) -> Any:
    """A DataFrame whose columns are `names` in any order, in that order. Anything else as it is."""
    columns = list(getattr(Y := as_pandas(Y), "columns", ()))
    is_permutation = len(columns) == len(names) and set(columns) == set(names)
    return Y[list(names)] if is_permutation and columns != list(names) else Y
