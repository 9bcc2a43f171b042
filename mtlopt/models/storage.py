"""The file format of saved models: a zip of NumPy arrays and one JSON manifest, never a pickle."""

import dataclasses
import datetime
import functools
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.atomic import replacing
from mtlopt.balls.model import EuclideanBallModel, KernelBallModel
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.binary import DAMAGE, check_growth, check_indices, npy_array
from mtlopt.data.encoding import Column
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import Schema
from mtlopt.linalg.couplings import DenseKernel, GraphKernel, TreeKernel
from mtlopt.linalg.kernels import RBF, Custom, Linear, Polynomial, Precomputed
from mtlopt.machines.model import KernelModel, PolynomialModel, SplitKernelModel
from mtlopt.models.base import Ancestors, Extras, Model
from mtlopt.models.fit_info import FitInfo
from mtlopt.models.linear_model import LinearModel
from mtlopt.models.linked import LinkedModel
from mtlopt.models.multiclass import MulticlassModel
from mtlopt.models.path_sum import PathSumModel
from mtlopt.models.uncertainty import Uncertainty
from mtlopt.models.validation import CHECKS, check_extras
from mtlopt.subsets.model import SelectionModel
from mtlopt.summaries.overview import Certificate, Estimates

FORMAT = "mtlopt-model"
VERSION = 2
_MANIFEST = "manifest.json"
#: Each array with its name in the archive, by its id, so that one held twice is written once.
_Members = dict[int, tuple[str, Array]]

#: All that a file may hold. These names, and the classes' field names, are part of the format.
_TYPES: dict[str, type] = {
    "schema": Schema,
    "column": Column,
    "step.scaling": Scaling,
    "step.tsk": Antecedents,
    "kernel.linear": Linear,
    "kernel.rbf": RBF,
    "kernel.polynomial": Polynomial,
    "kernel.precomputed": Precomputed,
    "tasks.dense": DenseKernel,
    "tasks.tree": TreeKernel,
    "tasks.graph": GraphKernel,
    "model.linear": LinearModel,
    "model.kernel": KernelModel,
    "model.split_kernel": SplitKernelModel,
    "model.polynomial": PolynomialModel,
    "model.path_sum": PathSumModel,
    "model.linked": LinkedModel,
    "model.multiclass": MulticlassModel,
    "model.ball": EuclideanBallModel,
    "model.kernel_ball": KernelBallModel,
    "model.selection": SelectionModel,
    "ancestors": Ancestors,
    "makeup": FitInfo,
    "certificate": Certificate,
    "estimates": Estimates,
    "uncertainty": Uncertainty,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
#: A model's optional fields, by the keys under which they stand beside its "fields".
_EXTRAS = {
    "makeup" if field.name == "fit_info" else field.name: field.name
    for field in dataclasses.fields(Extras)
}
#: Where a field that version 1 lacks does not take its default.
_IMPLIED_BY_VERSION_1 = {"schema": {"takes_dates": False}}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model to exactly `path`. If that fails, any file already there is left whole."""
    if not isinstance(model, Model):
        raise ValueError(f"model must be a solution's model, not a {type(model).__name__}")
    arrays: _Members = {}
    manifest = {"format": FORMAT, "version": VERSION, "model": _packed(model, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # A ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `Solution.save` wrote. It predicts from raw inputs, as the solution did.

    Raises:
        ValueError: If the file is damaged, is not a model, or is of a newer format.
    """
    with Path(path).open("rb") as file:
        zipped = file.read(2) == b"PK"
        try:
            if not zipped:
                raise _Refusal("it is not a saved mtlopt model")
            with zipfile.ZipFile(file) as archive:
                size = Path(path).stat().st_size
                check_growth(archive, size)
                # Reading a member whole checks its CRC. Reading it once bounds the memory.
                array = functools.cache(lambda name: npy_array(archive.read(name)))
                model = _unpacked(_manifest(archive)["model"], array, size)
            if not isinstance(model, Model):
                raise _Refusal("it holds no model")
        except _Refusal as refusal:
            raise ValueError(f"cannot load {path}: {refusal}") from None
        except MemoryError:
            raise ValueError(f"cannot load {path}: it needs more memory than there is") from None
        except DAMAGE as error:
            raise ValueError(f"cannot load {path}: it is truncated or damaged ({error})") from None
    return model


class _Refusal(Exception):
    """The file is whole, but not one for us."""


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _Refusal("it is not a saved mtlopt model")
    if manifest["version"] > VERSION:
        raise _Refusal(
            f"its format is version {manifest['version']}, newer than this mtlopt's {VERSION}: "
            "upgrade mtlopt"
        )
    return manifest


def _packed(value: Any, arrays: _Members) -> Any:
    """The JSON form of a value. Its arrays are set aside in `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if (label := _packed_label(value)) is not None:
        return {name: _packed(parts, arrays) for name, parts in label.items()}
    if isinstance(value, tuple):
        return [_packed(item, arrays) for item in value]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _packed(tuple(value), arrays)}
    if isinstance(value, np.ndarray):
        return {"array": arrays.setdefault(id(value), (f"{len(arrays)}.npy", value))[0]}
    if sp.issparse(value):
        rows = value if value.format == "csr" else sp.csr_array(value)
        layout = "csc" if value.format == "csc" else "csr"
        parts = _packed((rows.data, rows.indices, rows.indptr), arrays)
        return {"csr": parts, "shape": _packed(rows.shape, arrays), "as": layout}
    if type(value) in _NAMES:
        fields = {
            f.name: _packed(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        extras = {key: extra for key, name in _EXTRAS.items() if (extra := fields.pop(name, None))}
        return {"type": _NAMES[type(value)], "fields": fields} | extras
    if isinstance(value, Custom):
        raise ValueError(
            "cannot save a model whose kernel is a Python function, since a saved model holds no "
            "code: use a built-in kernel, or Precomputed()"
        )
    raise ValueError(
        f"cannot save a model that holds a {type(value).__name__}: only built-in steps and "
        "kernels, and labels that are numbers, text, times or intervals, can be saved"
    )


def _packed_label(value: Any) -> dict[str, Any] | None:
    """A task that is a time, or a bin from `pandas.cut`. pandas is not imported to tell."""
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"duration": (value.days, value.seconds, value.microseconds)}
    kind = type(value).__name__ if type(value).__module__.startswith("pandas") else None
    if kind == "Period":
        return {"period": (value.ordinal, value.freqstr)}
    return {"interval": (value.left, value.right, value.closed)} if kind == "Interval" else None


def _unpacked(node: Any, array: Callable[[str], Array], file_size: int) -> Any:
    unpacked = functools.partial(_unpacked, array=array, file_size=file_size)
    match node:
        case list():
            return tuple(map(unpacked, node))
        case {"float": text}:
            return float(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"duration": list(parts)}:
            return datetime.timedelta(*parts)
        case {"period": [ordinal, frequency]}:
            import pandas as pd

            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"interval": [left, right, closed]}:
            import pandas as pd

            return pd.Interval(unpacked(left), unpacked(right), closed)
        case {"objects": list(items)}:
            return np.fromiter(unpacked(items), dtype=object)
        case {"array": name}:
            return array(name)
        case {"csr": [data, indices, indptr], "shape": [m, n], "as": "csr" | "csc" as layout}:
            # By columns, each costs memory even if empty. They are tasks, which the file names.
            if layout == "csc" and n > file_size:
                raise ValueError(f"a sparse matrix declares {n} columns")
            rows = sp.csr_array(unpacked([data, indices, indptr]), shape=(m, n))
            check_indices(rows)
            return rows.asformat(layout)
        case {"type": name, "fields": dict(fields)} if name in _TYPES:
            extras = {name: node[key] for key, name in _EXTRAS.items() if key in node}
            fields = _IMPLIED_BY_VERSION_1.get(name, {}) | fields | extras
            record = _TYPES[name](**{key: unpacked(item) for key, item in fields.items()})
            if name in CHECKS:
                CHECKS[name](record)
            if isinstance(record, Model):
                check_extras(record)
            return record
        case {"type": name} if name not in _TYPES:
            raise _Refusal(f"it holds a {name!r}, which this mtlopt does not know: upgrade mtlopt")
        case dict():
            raise ValueError(f"an entry has the keys {list(node)}")
    return node
