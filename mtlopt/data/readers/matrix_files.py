"""The variables in files of whole matrices: MATLAB, NumPy and point sets."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.data.binary import matlab_arrays, npz_arrays
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import opened, opened_text
from mtlopt.errors import option


def matlab_variables(path: Path, layout: Layout) -> dict[str, Any]:
    with opened(path) as file:
        return dict(pair for item in matlab_arrays(file).items() for pair in _fields(*item))


def numpy_variables(path: Path, layout: Layout) -> dict[str, Any]:
    with opened(path) as file, zipfile.ZipFile(file) as archive:
        return npz_arrays(archive)


def point_variables(path: Path, layout: Layout) -> dict[str, Any]:
    """A line `n d`, then n points; `//` starts a comment."""
    with opened_text(path, layout.encoding) as file, warnings.catch_warnings(action="ignore"):
        promised = tuple(map(int, next((line for line in file if line.strip()), "").split()))
        points = np.loadtxt(file, comments="//", ndmin=2)
    if points.shape != promised:
        raise ValueError(
            f"its first line promises points of shape {promised}, but it holds {points.shape}. "
            f"If that line is itself a point, pass {option('format', 'csv')}"
        )
    return {"X": points}


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A struct's fields, as `name.field`. Those of an array of structs are cell arrays."""
    if _is_cell_of_structs(value):
        value = np.concatenate([cell.ravel() for cell in value.ravel("F")])
    if not (fields := getattr(getattr(value, "dtype", None), "names", None)):
        yield from [(name, value)] if hasattr(value, "dtype") else []
        return
    for field in fields:
        inner = value[field]
        yield from _fields(f"{name}.{field}", inner.flat[0] if inner.size == 1 else inner)


def _is_cell_of_structs(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != object:
        return False
    kinds = {getattr(cell, "dtype", np.dtype(object)).names for cell in value.flat}
    return len(kinds) == 1 and None not in kinds
