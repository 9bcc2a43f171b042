"""Finding the files, telling their format, and opening them."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, preview
from mtlopt.data.readers import (
    arff,
    delimited,
    folders,
    libsvm,
    matrix_files,
    packages,
    parquet,
    workbooks,
)
from mtlopt.data.readers.cells import as_labels
from mtlopt.data.readers.multi_label import label_files
from mtlopt.data.readers.raw_table import Table, Wanted, joined
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import inner_name, opened_text, reading
from mtlopt.data.readers.variables import Request, Rows, rows_of, stacked_rows

_TABLES = {
    "csv": delimited.read_delimited,
    "xlsx": workbooks.read_workbook,
    "parquet": parquet.read_parquet,
    "arff": arff.read_arff,
    **packages.READERS,
}
_MATRICES = {
    "mat": matrix_files.matlab_variables,
    "npz": matrix_files.numpy_variables,
    "libsvm": libsvm.libsvm_variables,
    "points": matrix_files.point_variables,
}
_SUFFIXES = {
    f".{suffix}": name
    for name, suffixes in {
        "csv": "csv tsv",
        "xlsx": "xlsx xlsm",
        "parquet": "parquet pq",
        "arff": "arff",
        "stata": "dta",
        "spss": "sav zsav",
        "sas": "sas7bdat",
        "xpt": "xpt",
        "r": "rds rda rdata",
        "mat": "mat",
        "npz": "npz",
        "libsvm": "libsvm svm",
        "points": "points",
    }.items()
    for suffix in suffixes.split()
}
_ENTRY = r"(qid|\d+):[^\s,;:]+"
# How each format's first two lines begin, once comments and blank lines are gone.
_OPENINGS = {
    "arff": r"(?i)@(relation|attribute)\s",
    "libsvm": (
        r"(\d+( +\d+ +\d+)?\n)?"  # three counts, or a row of zeros
        rf"([^\s,;]+|\d+(,\d+)+|{_ENTRY})([ \t]+(qid|\d+):\S+)+([ \t]*#.*)?(\n|$)"
        rf"|\d+ +\d+ +\d+\n(\d+(,\d+)*|{_ENTRY})(\n|$)"
    ),
    "points": r"\d+ +\d+(\n|$)",
}


class Files:
    """One file, a list of files or a folder of them, all of one format."""

    def __init__(self, source: Any, layout: Layout) -> None:
        self.layout = layout
        self.paths = _paths(source)
        formats = {layout.format or _format(path, layout) for path in self.paths}
        if len(formats) > 1:
            raise ValueError(f"the files mix the formats {preview(sorted(formats))}: list one kind")
        self.format = formats.pop()

    @property
    def tabular(self) -> bool:
        return self.format in _TABLES

    @property
    def name_tasks(self) -> bool:
        """Whether each file is a task, where no column says otherwise."""
        return len(self.paths) > 1 and not folders.are_parts(self.paths)

    def conventions(self) -> dict[str, Any]:
        """The options that were given, and those that the files' own first lines imply."""
        is_counted = self.format == "libsvm" and libsvm.is_counted(self.paths[0], self.layout)
        return self.layout.changes() | ({"zero_based": True} if is_counted else {})

    def task_names(self, known: tuple[Any, ...] = ()) -> Array:
        """A task for each file, named by the file."""
        stems = [inner_name(path).stem for path in self.paths]
        if len(set(stems)) < len(stems):
            raise ValueError(f"each file names a task, but these names repeat: {preview(stems)}")
        return as_labels(stems, known)

    def table(self, wanted: Wanted) -> Table:
        tables = []
        for path in self.paths:
            with reading(path):
                tables.append(_TABLES[self.format](path, self.layout, wanted))
        return joined(tables, [path.name for path in self.paths])

    def rows(self, request: Request) -> tuple[Rows, Array]:
        """The files' matrices stacked, and each row's file."""
        parts = []
        for path in self.paths:
            with reading(path):
                variables = _MATRICES[self.format](path, self.layout)
                parts.append(rows_of(variables, request))
        file = np.repeat(np.arange(len(parts)), [part.X.shape[0] for part in parts])
        return parts[0] if len(parts) == 1 else self._joined(parts), file

    def _joined(self, parts: list[Rows]) -> Rows:
        if any(part.names for part in parts):
            raise ValueError("these files hold several tasks each: read one at a time")
        if len({part.task is None for part in parts}) > 1:
            raise ValueError("only some of these files say which task each row is of")
        if self.format == "libsvm":  # a file ends at its last non-zero column
            width = max(part.X.shape[1] for part in parts)
            for part in parts:
                part.X.resize(part.X.shape[0], width)
        X = stacked_rows([part.X for part in parts], [path.name for path in self.paths])
        return Rows(
            X, _chained([part.y for part in parts]), _chained([part.task for part in parts])
        )


def files_behind(source: Path) -> list[Path]:
    """Every file that reading a source may open: a folder's, and lists of labels beside it."""
    files = [*source.iterdir(), *source.glob("*=*/**/*")] if source.is_dir() else [source]
    listings = label_files(source if source.is_dir() else source.parent)
    return [file for file in files + listings if file.is_file()]


def _chained(arrays: list[Any]) -> Any:
    if any(map(sp.issparse, arrays)):
        return sp.vstack([sp.csr_array(each) for each in arrays], format="csr")
    return None if arrays[0] is None else np.concatenate(arrays)


def _paths(source: Any) -> list[Path]:
    if not isinstance(source, str | os.PathLike):
        given = list(source) if isinstance(source, list | tuple | Iterator) else []
        if not given or not all(isinstance(path, str | os.PathLike) for path in given):
            raise ValueError("source must be a file, a folder or a non-empty list of files")
        paths = [Path(path).expanduser() for path in given]
    elif (path := Path(source).expanduser()).is_dir():
        if folders.parquet_parts(path):
            return [path]
        if not (paths := folders.data_files(path, _SUFFIXES)):
            raise ValueError(f"the folder {path} holds no data files")
        paths = folders.in_numeric_order(paths) if folders.are_parts(paths) else paths
    else:
        paths = [path]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"there is no file {path}")
    return paths


def _format(path: Path, layout: Layout) -> str:
    """By suffix; for any other suffix, by the first lines."""
    if path.is_dir():
        return "parquet"
    with reading(path):
        if known := _SUFFIXES.get(inner_name(path).suffix.lower()):
            return known
        with opened_text(path, layout.encoding, errors="replace") as file:
            lines = (line.strip() for line in file if line.strip()[:1] not in ("", "#", "%"))
            opening = "\n".join(itertools.islice(lines, 2))
    return next((name for name, start in _OPENINGS.items() if re.match(start, opening)), "csv")
