"""Finding the files, telling their format, and opening them."""

import csv
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.data.readers import arff, frames, matrices
from mtlopt.data.readers.cells import as_labels
from mtlopt.data.readers.matrices import Rows
from mtlopt.data.readers.options import Layout
from mtlopt.data.readers.table import Table, joined

_TABLES = {
    "csv": frames.read_delimited,
    "xlsx": frames.read_workbook,
    "parquet": frames.read_parquet,
    "arff": arff.read_arff,
}
_MATRICES = {
    "mat": matrices.matlab_variables,
    "npz": matrices.numpy_variables,
    "libsvm": matrices.libsvm_variables,
    "points": matrices.point_variables,
}
_SUFFIXES = {f".{name}": name for name in (*_TABLES, *_MATRICES)} | {
    ".tsv": "csv",
    ".pq": "parquet",
    ".svm": "libsvm",
}
_FIRST_LINES = {"libsvm": r"[^\s,;]+(\s+(qid|\d+):\S+)+(\s*#.*)?", "points": r"\d+ +\d+"}
_NOT_DATA = re.compile(r"[._~].*|(readme|license|copyright).*|.*\.(xml|md|names)", re.IGNORECASE)


class Files:
    """One file, a list of files or a folder of them, all of one format."""

    def __init__(self, source: Any, layout: Layout) -> None:
        self.layout = layout
        self.paths = _paths(source)
        formats = {layout.format or _format(path) for path in self.paths}
        if len(formats) > 1:
            raise ValueError(f"the files mix the formats {preview(sorted(formats))}: list one kind")
        self.format = formats.pop()

    @property
    def tabular(self) -> bool:
        return self.format in _TABLES

    def task_names(self, known: tuple[Any, ...] = ()) -> Array:
        """A task for each file, named by the file."""
        stems = [path.stem for path in self.paths]
        if len(set(stems)) < len(stems):
            raise ValueError(f"each file names a task, but these names repeat: {preview(stems)}")
        return as_labels(stems, known)

    def table(self, wanted: frames.Wanted) -> Table:
        tables = []
        for path in self.paths:
            with reading(path):
                tables.append(_TABLES[self.format](path, self.layout, wanted))
        return joined(tables, [path.name for path in self.paths])

    def rows(self, features: Any, target: Any, task: Any, *, labelled: bool) -> tuple[Rows, Array]:
        """The files' matrices stacked, and each row's file."""
        parts = []
        for path in self.paths:
            with reading(path):
                variables = _MATRICES[self.format](path, self.layout)
                parts.append(matrices.rows_of(variables, features, target, task, labelled=labelled))
        file = np.repeat(np.arange(len(parts)), [part.X.shape[0] for part in parts])
        return parts[0] if len(parts) == 1 else self._joined(parts), file

    def _joined(self, parts: list[Rows]) -> Rows:
        if any(part.names for part in parts):
            raise ValueError("files of cell arrays hold several tasks each: read one at a time")
        if self.format == "libsvm":  # a file ends at its last non-zero column
            width = max(part.X.shape[1] for part in parts)
            for part in parts:
                part.X.resize(part.X.shape[0], width)
        X = matrices.stacked_rows([part.X for part in parts], [path.name for path in self.paths])
        return Rows(
            X, _chained([part.y for part in parts]), _chained([part.task for part in parts])
        )


def _chained(arrays: list[Any]) -> Array | None:
    return None if arrays[0] is None else np.concatenate(arrays)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a parser's complaint into a ValueError that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"cannot read {path} as text ({error}): pass encoding=, such as 'cp1252' or 'utf-16', "
            "or format= if it is not text"
        ) from None
    except ImportError as error:
        extra = "xlsx" if "openpyxl" in str(error) else "parquet"
        raise ImportError(f"reading {path} needs the extra mtlopt[{extra}] ({error})") from None
    except (ValueError, LookupError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {str(error).strip()}") from None


def _paths(source: Any) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        given = list(source) if isinstance(source, list | tuple | Iterator) else []
        if not given or not all(isinstance(path, str | os.PathLike) for path in given):
            raise ValueError("source must be a file, a folder or a non-empty list of files")
        paths = [Path(path).expanduser() for path in given]
    elif (path := Path(source).expanduser()).is_dir():
        paths = sorted(p for p in path.iterdir() if p.is_file() and not _NOT_DATA.fullmatch(p.name))
        if not paths:
            raise ValueError(f"the folder {path} holds no data files")
    else:
        paths = [path]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
    return paths


def _format(path: Path) -> str:
    """By suffix; for any other suffix, by the first line."""
    if known := _SUFFIXES.get(path.suffix.lower()):
        return known
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = next((line.strip() for line in file if line.strip()[:1] not in ("", "#")), "")
    return next((name for name, line in _FIRST_LINES.items() if re.fullmatch(line, first)), "csv")
