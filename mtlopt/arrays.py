"""Array types, and the checks that turn users' arguments into them."""

import datetime
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a float64 ndarray or a CSR array

EPSILON = float(np.finfo(np.float64).eps)
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def frozen(array: Array) -> Array:
    """Make one of our own arrays read-only, so that what is cached from it stays true."""
    array.flags.writeable = False
    return array


class _FrozenRows(sp.csr_array):
    """A CSR array whose parts cannot be replaced. Its copies, slices and products are free."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("data", "indices", "indptr", "_shape") and "is_frozen" in vars(self):
            raise ValueError("this matrix is read-only: change a copy")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return sp.csr_array, ((self.data, self.indices, self.indptr), self.shape)


def frozen_matrix(matrix: Matrix) -> Matrix:
    """As `frozen`, for an array of ours that may be sparse."""
    if not sp.issparse(matrix):
        return frozen(matrix)
    if "is_frozen" in vars(matrix):
        return matrix
    rows = _FrozenRows(matrix)
    if not rows.has_canonical_format:  # SciPy would sort it in place, when it next needs to
        rows = rows.copy()
        rows.sum_duplicates()
    for part in (rows.data, rows.indices, rows.indptr):
        frozen(part)
    rows.is_frozen = True
    return rows


def as_pandas(value: Any) -> Any:
    """A table or column of Polars, pyarrow or the like as pandas's. Anything else as it is."""
    if hasattr(value, "dictionary_decode"):  # pyarrow's categories, outside any table
        return value.to_pandas()
    if not hasattr(value, "__arrow_c_stream__") or hasattr(value, "iloc"):
        return value
    import narwhals as nw
    import pandas as pd

    def series(column: Any) -> Any:
        if nw.is_ordered_categorical(column):
            if not isinstance(column.dtype, nw.Enum):  # pyarrow's own dictionary
                return column.to_native().to_pandas()
            return pd.Series(pd.Categorical(column.to_list(), column.dtype.categories, True))
        if column.dtype == nw.Categorical:
            return pd.Series(pd.Categorical(column.to_list()))
        return pd.Series(column.to_numpy())

    table = nw.from_native(value, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.Series):
        return series(table).rename(table.name or None)
    if not isinstance(table, nw.DataFrame):
        table = nw.from_arrow(value, backend="pyarrow")
    return pd.DataFrame({column.name: series(column) for column in table.iter_columns()})


def column_names(table: Any) -> tuple[str, ...] | None:
    """The header of any library's table, as text. None for an array."""
    table = as_pandas(table)
    return tuple(map(str, table.columns)) if hasattr(table, "columns") else None


def dense(value: Any) -> Array:
    """Anything array-like as a plain array, with NaN for each missing value. It may not be a copy.

    A missing value is a masked entry, None, NaN, NaT or pandas' NA. Numbers with missing values
    become floats, and text with missing values becomes objects.
    """
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if sp.issparse(value := as_pandas(value)):
        return value.toarray()
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        return dense([dense(item).tolist() for item in value])
    array = np.asarray(value)
    # NumPy spells a NaN in a list of text as the word "nan".
    is_text_list = array.dtype.kind in "US" and isinstance(value, list | tuple)
    cells = np.asarray(value, dtype=object) if is_text_list or array.dtype.kind == "T" else array
    absent = np.ma.getmask(value) if np.ma.isMaskedArray(value) else np.False_
    if cells.dtype.kind in "mM":
        absent = absent | np.isnat(cells)
    elif cells.dtype.kind == "O":
        absent = absent | np.fromiter(map(is_missing, cells.flat), bool).reshape(cells.shape)
    if absent.any():
        cells = _in_seconds(cells) if cells.dtype.kind in "mM" else cells
        filler = cells.astype(float if cells.dtype.kind in "biuf" else object)
        return _narrowed(np.where(absent, np.nan, filler))
    return _narrowed(array) if hasattr(value, "dtypes") else array


def is_missing(value: Any) -> bool:
    """Whether one entry is missing."""
    # pandas' NA is recognised by name, so that pandas need not be imported.
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return True
    differs = value != value
    return differs is True or differs is np.True_


def as_floats(value: Any, name: str, *, allow_nan: bool = False) -> Array:
    """A finite float64 copy of `value`, in C order. Dates and durations are in seconds."""
    value = as_pandas(value)
    try:
        given = _in_seconds(dense(value))
        if given.dtype.kind == "c":
            raise TypeError("it is complex")
        array = np.array(given, dtype=np.float64, order="C")
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {_text_in(value) or error}") from None
    if not np.isfinite(array).all():
        bad = np.argwhere(np.atleast_1d(np.isinf(array) if allow_nan else ~np.isfinite(array)))
        if len(bad):
            raise _not_finite(name, np.atleast_1d(array)[tuple(bad[0])], bad[0])
    return array


def as_matrix(value: Any, name: str) -> Matrix:
    """A finite, non-empty float64 copy of a table of rows. Sparse input stays sparse, as CSR."""
    if sp.issparse(value) and value.dtype.kind != "c":
        matrix = sp.csr_array(value, dtype=np.float64, copy=True)
        matrix.sum_duplicates()
        if not np.isfinite(matrix.data).all():
            entries = matrix.tocoo()
            first = np.argmin(np.isfinite(entries.data))
            raise _not_finite(name, entries.data[first], (entries.row[first], entries.col[first]))
    else:
        matrix = frozen(as_floats(value, name))
    if 0 in matrix.shape:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be 2-D, a row per sample, but has shape {matrix.shape}")
    return matrix


def nonnegative_number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite, non-negative number, not {value!r}")
    return float(value)


def positive_number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite, positive number, not {value!r}")
    return float(value)


def positive_integer(value: Any, name: str) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def boolean(value: Any, name: str) -> bool:
    """A switch. It may be 0 or 1 too, but not a word, since `bool("no")` is true."""
    if not isinstance(value, np.bool_ | numbers.Real) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(value: Any, name: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
    return str(value)


def preview(items: Iterable[Any], most: int = 8) -> str:
    """A short listing for an error message."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    return ", ".join(shown[:most]) + (f", ... ({len(shown)} in all)" if len(shown) > most else "")


def holds_times(value: Any) -> bool:
    """Whether any entry is a date or a duration."""
    cells = np.asarray(as_pandas(value))
    is_objects = cells.dtype == object
    return cells.dtype.kind in "mM" or (
        is_objects and any(isinstance(x, _TIMES) for x in cells.flat)
    )


def _in_seconds(cells: Array) -> Array:
    """With each duration in seconds, and each date in seconds from 1970 in UTC, from any unit."""
    if cells.dtype.kind in "mM":
        durations = cells - np.datetime64(0, "s") if cells.dtype.kind == "M" else cells
        return durations / np.timedelta64(1, "s")
    return np.frompyfunc(_seconds, 1, 1)(cells) if holds_times(cells) else cells


def _seconds(cell: Any) -> Any:
    if not isinstance(cell, _TIMES):
        return cell
    if isinstance(cell, datetime.datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return _in_seconds(np.asarray(np.datetime64(cell) if isinstance(cell, datetime.date) else cell))


def _narrowed(array: Array) -> Array:
    """Objects that are all numbers, as pandas' nullable columns give, in a numeric type."""
    if array.dtype == object and all(isinstance(x, numbers.Real | np.bool_) for x in array.flat):
        return np.array(array.tolist()).reshape(array.shape)
    return array


def _text_in(frame: Any) -> str | None:
    """Which of a DataFrame's columns hold words, and what to do about them."""
    names = []
    for name in getattr(frame, "columns", ()):
        try:
            _in_seconds(dense(frame[name])).astype(complex)
        except (OverflowError, TypeError, ValueError):
            names.append(name)
    advice = "drop them, or encode them, as pandas.get_dummies, mtlopt.read and the estimators do"
    return f"the columns {preview(names)} do not: {advice}" if names else None


def _not_finite(name: str, entry: float, position: Iterable[int]) -> ValueError:
    where = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), position, strict=False))
    what = "NaN" if np.isnan(entry) else "an infinite value"
    return ValueError(f"{name} contains {what} at {where}: drop or impute it")
