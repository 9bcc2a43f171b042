"""Files for solvers in other languages: an instance goes out, and an answer comes back."""

import json
import math
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from mtlopt.atomic import checked_suffix, replacing
from mtlopt.core.problem import Problem
from mtlopt.data.binary import (
    DAMAGE,
    MOST_GROWTH,
    check_growth,
    check_indices,
    matlab_arrays,
    npy_array,
    npz_arrays,
)
from mtlopt.errors import advice
from mtlopt.exchange.flatten import flatten, rebuild
from mtlopt.exchange.packing import under

VERSION = 2
SUFFIXES = (".npz", ".mat", ".json")
ANSWER_SUFFIXES = (*SUFFIXES, ".npy")
_VERSION_KEY = "mtlopt_instance"
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_SPARSE = re.compile(r"(data\d+_)?X|points|Phi|constant\d+")  # any other matrix is made dense
_MOST_UNUSED_TASKS = 100_000


def save_instance(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Write a problem's data and weights as plain arrays, in a `.npz`, `.mat` or `.json` file.

    Args:
        problem: From a named formulation, or a convex sum of built-in terms.
        path: The file. If writing fails, any file already there is left whole.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not a {type(problem).__name__}")
    suffix = checked_suffix(path, "path", *SUFFIXES)
    flat = {_VERSION_KEY: VERSION, "formula": repr(problem), **flatten(problem)}
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npz":
            np.savez_compressed(file, **_without_sparse(flat))
        elif suffix == ".json":
            plain = {key: _for_json(value) for key, value in _without_sparse(flat).items()}
            file.write(json.dumps(plain, allow_nan=False).encode() + b"\n")
        else:
            scipy.io.savemat(file, {k: _for_matlab(v) for k, v in flat.items()}, oned_as="column")


def load_instance(path: str | os.PathLike[str]) -> Problem:
    """The problem that `save_instance` wrote. Its tasks and classes are numbered, not named."""
    suffix, flat = checked_suffix(path, "path", *SUFFIXES), _contents(path)
    if not _is_marked(flat):
        writer = advice("mtlopt.save_instance", shell="'mtlopt export'")
        raise ValueError(f"{path} is not an instance: write one with {writer}")
    try:
        if suffix == ".json":
            flat = {key: _from_json(value) for key, value in flat.items()}
        if (version := np.squeeze(flat[_VERSION_KEY]).item()) > VERSION:
            raise ValueError(f"its format is version {version:g}: upgrade mtlopt")
        _check_sizes(flat := _with_sparse(flat))
        return rebuild(flat)
    except KeyError as key:
        raise ValueError(f"cannot load {path}: it lacks {key}") from None
    except (MemoryError, *DAMAGE) as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def is_instance(path: str | os.PathLike[str]) -> bool:
    """Whether a sound file was written by `save_instance`."""
    return _is_marked(_contents(path))


def read_candidate(path: str | os.PathLike[str]) -> Any:
    """An answer for `verify`: arrays by name from `.npz`, `.mat` or `.json`, or one from `.npy`."""
    checked_suffix(path, "path", *ANSWER_SUFFIXES)
    if (candidate := _contents(path)) is None:
        raise ValueError(f"{path} holds no answer")
    return candidate


def _is_marked(contents: Any) -> bool:
    return isinstance(contents, dict) and _VERSION_KEY in contents


def _contents(path: str | os.PathLike[str]) -> Any:
    with Path(path).open("rb") as file:
        try:
            match Path(path).suffix.lower():
                case ".json":
                    return json.load(file)
                case ".mat":
                    return matlab_arrays(file, MOST_GROWTH)
                case ".npy":
                    return npy_array(file.read())
                case _:
                    with zipfile.ZipFile(file) as archive:
                        check_growth(archive, Path(path).stat().st_size)
                        return npz_arrays(archive)
        except (MemoryError, *DAMAGE) as error:
            cause = f"it is damaged or of another kind ({error})"
            raise ValueError(f"cannot read {path}: {cause}") from None


def _check_sizes(flat: Mapping[str, Any]) -> None:
    """Refuse sizes that the data contradict, or that would fill the memory.

    Tasks without rows, and columns without entries, take no space in a file but do in a problem.
    """
    prefixes = (key.removesuffix("n_tasks") for key in flat if key.endswith("n_tasks"))
    n_tasks = max((_task_count(under(prefix, flat)) for prefix in prefixes), default=1)
    for name, value in flat.items():
        if sp.issparse(value):
            stays = _SPARSE.fullmatch(name)
            unused = max(value.shape) - value.nnz if stays else math.prod(value.shape)
        else:
            unused = 0 if value.size else max(value.shape)
        if 8 * unused * n_tasks > MOST_GROWTH:
            raise ValueError(f"{name} declares the shape {value.shape}, far more than it holds")


def _task_count(flat: Mapping[str, Any]) -> int:
    if flat["n_tasks"].shape not in ((), (1, 1)):
        raise ValueError("n_tasks must be one number")
    count = float(flat["n_tasks"].item())
    if "Y" in flat:
        if flat["Y"].shape[1:] != (count,):
            raise ValueError(f"n_tasks is {count:g}, but Y has shape {flat['Y'].shape}")
        return int(count)
    task = np.ravel(flat["task"])
    if not (count.is_integer() and ((task >= 0) & (task < count)).all()):
        raise ValueError(f"n_tasks is {count:g}, but task runs from {task.min()} to {task.max()}")
    if count > len(task) + np.size(flat.get("edges", ())) + _MOST_UNUSED_TASKS:
        raise ValueError(f"n_tasks is {count:g}, far more than its {len(task)} rows use")
    return int(count)


def _for_matlab(value: Any) -> Any:
    """MATLAB rounds whatever meets an integer, so every number is a double."""
    return value if isinstance(value, str) or sp.issparse(value) else np.asarray(value, dtype=float)


def _for_json(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they are spelt as R and Octave read them."""
    array = np.asarray(value)
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    spelt = array.astype(object)
    spelt[np.isnan(array)], spelt[array == np.inf], spelt[array == -np.inf] = None, "Inf", "-Inf"
    return spelt.tolist()


def _from_json(value: Any) -> Any:
    array = np.array(value)
    is_text = isinstance(value, str) and value not in ("Inf", "-Inf")
    return array if is_text or array.dtype.kind in "biuf" else np.array(value, dtype=float)


def _without_sparse(flat: Mapping[str, Any]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for key, value in flat.items():
        if sp.issparse(value):
            arrays |= {f"{key}_{part}": getattr(value, part) for part in _SPARSE_PARTS}
        else:
            arrays[key] = value
    return arrays


def _with_sparse(arrays: dict[str, Any]) -> dict[str, Any]:
    for key in [key.removesuffix("_indptr") for key in arrays if key.endswith("_indptr")]:
        *parts, shape = (arrays[f"{key}_{part}"] for part in _SPARSE_PARTS)
        arrays[key] = sp.csr_array(tuple(parts), shape=tuple(shape))
        check_indices(arrays[key])
    return arrays
