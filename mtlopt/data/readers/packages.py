"""The files of statistical packages: Stata, SPSS, SAS and R. Labelled values are categories."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from mtlopt.arrays import preview
from mtlopt.data.readers.frames import typed_table
from mtlopt.data.readers.options import Layout
from mtlopt.data.readers.streams import on_disk
from mtlopt.data.readers.table import Table, Wanted


def _stata(path: Path, layout: Layout) -> Any:
    return pd.read_stata(path)


def _spss(path: Path, layout: Layout) -> Any:
    import pyreadstat

    return pyreadstat.read_sav(path, apply_value_formats=True, encoding=_encoding(layout))[0]


def _sas(path: Path, layout: Layout) -> Any:
    import pyreadstat

    return pyreadstat.read_sas7bdat(path, encoding=_encoding(layout))[0]


def _sas_transport(path: Path, layout: Layout) -> Any:
    import pyreadstat

    return pyreadstat.read_xport(path, encoding=_encoding(layout))[0]


def _r(path: Path, layout: Layout) -> Any:
    import pyreadr

    frames = pyreadr.read_r(path)
    if layout.sheet in frames:
        return frames[layout.sheet]
    if len(frames) == 1 and layout.sheet is None:
        return frames.popitem()[1]
    raise ValueError(f"it holds the tables [{preview(frames)}]: pass sheet= with one of them")


def _encoding(layout: Layout) -> str | None:
    """None leaves it to the file's own header."""
    return None if layout.encoding == Layout.encoding else layout.encoding


def _reader(package: str, frame_of: Callable[[Path, Layout], Any]) -> Callable[..., Table]:
    def read(path: Path, layout: Layout, wanted: Wanted) -> Table:
        with on_disk(path) as file:
            try:
                frame = frame_of(file, layout)
            except (ImportError, MemoryError, PermissionError):
                raise
            except Exception as error:  # these libraries have no one error for damage
                raise ValueError(f"as a file of {package}, {error}") from None
        return typed_table(frame, path, 1, layout, wanted)

    return read


READERS = {
    "stata": _reader("Stata", _stata),
    "spss": _reader("SPSS", _spss),
    "sas": _reader("SAS", _sas),
    "xpt": _reader("SAS", _sas_transport),
    "r": _reader("R", _r),
}
