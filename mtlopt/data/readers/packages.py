"""The files of statistical packages: Stata, SPSS, SAS and R.

Each gives its codes, with NaN for those declared missing, and the labels of the others.
"""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mtlopt.arrays import preview
from mtlopt.data.readers.frames import typed_table
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import on_disk
from mtlopt.data.readers.value_labels import codebook
from mtlopt.errors import option

#: A frame, and by column the label of each code.
_Coded = tuple[Any, dict[str, dict[Any, str]]]
# Above this, the codes of a Stata label stand for the missing values . and .a to .z.
_LAST_STATA_CODE = 2_147_483_620


def _stata(path: Path, layout: Layout) -> _Coded:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame, sets = reader.read(), reader.value_labels()
    used = zip(frame.columns, _stata_label_sets(path, frame.shape[1]), strict=True)
    return frame, {
        name: {code: x for code, x in sets[key].items() if code <= _LAST_STATA_CODE}
        for name, key in used
        if key in sets
    }


def _stata_label_sets(path: Path, n_columns: int) -> list[str]:
    """Each column's set of labels, which pandas does not tell. See Stata's `help dta`."""
    with path.open("rb") as file:
        header = file.read(1024 + 512 * n_columns)
    if tagged := re.match(rb"<stata_dta>.*?<value_label_names>(.*?)</value_l", header, re.DOTALL):
        names, width = tagged[1], len(tagged[1]) // n_columns
    else:  # before Stata 13: a fixed part, then each column's type, name, sort key and format
        version = header[0]
        fixed = 40 + 2 * (version > 102) + 18 * (version > 104) + 49 * (version > 105)
        width = 33 if version > 108 else 9
        format_width = 49 if version > 113 else 12 if version > 104 else 7
        names = header[fixed + n_columns * (1 + width + 2 + format_width) + 2 :]
    encoding = "utf-8" if width > 33 else "latin-1"
    fields = (names[j * width : (j + 1) * width] for j in range(n_columns))
    return [field.partition(b"\0")[0].decode(encoding, "replace") for field in fields]


def _spss(path: Path, layout: Layout) -> _Coded:
    import pyreadstat

    frame, facts = pyreadstat.read_sav(path, encoding=_encoding(layout))
    missing: Any = pyreadstat.read_sav(
        path, metadataonly=True, user_missing=True, encoding=_encoding(layout)
    )[1].missing_ranges
    return frame, {
        name: {
            code: label
            for code, label in labels.items()
            if not any(x["lo"] <= code <= x["hi"] for x in missing.get(name, ()))
        }
        for name, labels in facts.variable_value_labels.items()
    }


def _sas(path: Path, layout: Layout) -> _Coded:
    """SAS keeps its labels in another file, so the codes stand for themselves."""
    import pyreadstat

    return pyreadstat.read_sas7bdat(path, encoding=_encoding(layout))[0], {}


def _sas_transport(path: Path, layout: Layout) -> _Coded:
    import pyreadstat

    return pyreadstat.read_xport(path, encoding=_encoding(layout))[0], {}


def _r(path: Path, layout: Layout) -> _Coded:
    import rdata

    constructors: Any = dict(rdata.conversion.DEFAULT_CLASS_MAP) | _R_CLASSES
    with warnings.catch_warnings():
        # A tibble, for one, is rightly read as the data frame that it also is.
        warnings.filterwarnings("ignore", "Missing constructor|Unknown file type|Wrong extension")
        found = rdata.read_rda(
            path, constructor_dict=constructors, default_encoding=_encoding(layout) or "utf-8"
        )
    objects = found if isinstance(found, dict) else {None: found}
    tables = {name and str(name): x for name, x in objects.items() if isinstance(x, _RTable)}
    if layout.sheet in tables:
        return tables[layout.sheet].coded
    if len(tables) == 1 and layout.sheet is None:
        return tables.popitem()[1].coded
    if not tables:
        raise ValueError("it holds no data frame: save as.data.frame() of it")
    raise ValueError(
        f"it holds the tables [{preview(tables)}]: pass {option('sheet')} with one of them"
    )


class _RTable:
    def __init__(self, columns: dict[str, Any], attributes: Any) -> None:
        labels = {str(name): x.attrs for name, x in columns.items() if isinstance(x, pd.Series)}
        self.coded: _Coded = (
            pd.DataFrame({name: pd.Series(x) for name, x in columns.items()}),
            labels,
        )


def _r_factor(codes: Any, attributes: Any) -> Any:
    """Levels in the order of the alphabet are R's doing, unless the factor is called ordered."""
    levels = list(attributes["levels"])
    is_default = levels in (sorted(levels, key=str), sorted(levels, key=lambda x: str(x).lower()))
    is_ordered = "ordered" in attributes["class"] or not is_default
    values = np.array([None, *levels], dtype=object)[np.ma.filled(codes, 0)]
    return pd.Categorical(values, [str(x) for x in levels if x is not None], ordered=is_ordered)


def _r_labelled(codes: Any, attributes: Any) -> Any:
    """A column that haven brought from one of the other packages."""

    def without_missing(values: Any) -> Any:
        is_missing = values.isin(attributes.get("na_values", ()))
        if "na_range" in attributes:
            is_missing |= values.between(*attributes["na_range"])
        return values.mask(is_missing)

    column, named = without_missing(pd.Series(codes)), attributes.get("labels")
    if named is not None:
        labelled = without_missing(named.to_series()).dropna()
        column.attrs = {code: label for label, code in labelled.items()}
    return column


_R_CLASSES: dict[Any, Any] = {
    "data.frame": _RTable,
    "factor": _r_factor,
    "ordered": _r_factor,
    "haven_labelled": _r_labelled,
    "Date": lambda days, _: pd.to_datetime(pd.Series(days), unit="D"),
    "POSIXct": lambda seconds, _: pd.to_datetime(pd.Series(seconds), unit="s"),
    # bit64 keeps an integer in the bits of a double, and the least one for a missing value.
    "integer64": lambda bits, _: pd.Series(np.ma.masked_equal(bits.view(np.int64), -(2**63))),
}


def _encoding(layout: Layout) -> str | None:
    """None leaves it to the file's own header."""
    return None if layout.encoding == Layout.encoding else layout.encoding


def _reader(package: str, frame_of: Callable[[Path, Layout], _Coded]) -> Callable[..., Table]:
    def read(path: Path, layout: Layout, wanted: Wanted) -> Table:
        with on_disk(path) as file:
            try:
                frame, labels = frame_of(file, layout)
            except (ImportError, MemoryError, PermissionError):
                raise
            except Exception as error:  # these libraries have no one error for damage
                raise ValueError(f"as a file of {package}, {error}") from None
        books = {name: book for name, each in labels.items() if (book := codebook(each))}
        return replace(typed_table(frame, path, 1, layout, wanted), labels=books)

    return read


READERS = {
    "stata": _reader("Stata", _stata),
    "spss": _reader("SPSS", _spss),
    "sas": _reader("SAS", _sas),
    "xpt": _reader("SAS", _sas_transport),
    "r": _reader("R", _r),
}
