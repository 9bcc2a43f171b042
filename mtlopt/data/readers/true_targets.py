"""The true targets of rows that a model is scored on."""

import math
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, preview
from mtlopt.data.arguments import listed
from mtlopt.data.readers.cells import MISSING
from mtlopt.data.readers.columns import Exposure, exposure_in, refuse_uncalculated
from mtlopt.data.readers.files import Files
from mtlopt.data.readers.multi_label import presence
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.value_labels import with_labels
from mtlopt.data.readers.variables import Request, Rows
from mtlopt.data.schema import Schema
from mtlopt.errors import option
from mtlopt.memory import require_bytes


def read_targets(
    source: Any,
    schema: Schema,
    target: Any,
    task: Any = None,
    features: Any = None,
    *,
    labelled: bool = False,
    **options: Any,
) -> Array:
    """A target for each row that `read_inputs` gives; or a column for each of a model's tasks.

    A missing value is NaN. Where the tasks share a design, their columns are found by the tasks'
    names. With `labelled`, a statistical package's codes are given as their labels.
    """
    files, targets = Files(source, Layout.of(options)), listed(target)
    if not files.tabular:
        request = Request(features, next(iter(targets), None), task or schema.task_column, True)
        rows = files.rows(request)[0]
        if rows.y is not None and sp.issparse(rows.y):
            cause = f"its {rows.y.shape[0]:,} x {rows.y.shape[1]:,} targets are scored dense"
            require_bytes(3 * 8 * math.prod(rows.y.shape), cause, "Score fewer rows at a time")
            rows = rows._replace(y=rows.y.toarray())
        are_labels = files.format == "libsvm" and schema.shared
        return _labels_by_number(rows, schema.names) if are_labels else np.asarray(rows.y)
    tasks = [str(name) for name in schema.names]
    if not (targets := targets or tasks * schema.shared):
        raise ValueError(f"the model does not know its target's column: pass {option('target')}")
    table = _table(files, schema, targets)
    refuse_uncalculated(table, names := table.select(targets, "target"))
    table = with_labels(table, names if labelled else ())
    if not schema.shared and len(names) == 1:
        return _values(table, names[0])
    if not schema.shared or len(names) != len(tasks):
        wanted_count = len(tasks) if schema.shared else 1
        raise ValueError(f"target names {len(names)} columns, but the model has {wanted_count}")
    if set(names) == set(tasks):
        names = tasks
    elif set(names) & set(tasks):
        raise ValueError(f"target names {preview(names)}, but the model has {preview(tasks)}")
    is_labels = files.format == "arff" and target is None
    columns = [_values(table, name) for name in names]
    return np.column_stack([presence(column) for column in columns] if is_labels else columns)


def read_exposure(source: Any, schema: Schema, column: Any, **options: Any) -> Exposure | None:
    """The exposure of each row that `read_inputs` gives; None if the files lack that column."""
    options.pop("features", None)
    if not (files := Files(source, Layout.of(options))).tabular:
        return None
    table = _table(files, schema, [column])
    if isinstance(column, str) and column not in table.columns:
        return None
    return exposure_in(table, table.select(column, "exposure")[0], files.layout)


def _table(files: Files, schema: Schema, keys: list[Any]) -> Table:
    wanted = {*schema.names_after(0), *(column.name for column in schema.encoding or ())}
    return files.table(Wanted(wanted | {key for key in keys if isinstance(key, str)}, ()))


def _labels_by_number(rows: Rows, tasks: tuple[Any, ...]) -> Array:
    """A 0/1 column for each of a model's labels, whichever of them the file happens to use."""
    if not all(isinstance(task, int) for task in tasks):
        raise ValueError(f"the file numbers its labels, but the model's are {preview(tasks)}")
    y = np.asarray(rows.y)
    if rows.names is None:  # each row has just one label
        on = {number: y == number for number in np.unique(y).tolist()}
    else:
        on = dict(zip(rows.names, y.reshape(len(y), -1).T, strict=True))
    if unknown := [number for number, column in on.items() if number not in tasks and column.any()]:
        if on.keys().isdisjoint(tasks):
            raise ValueError(f"the labels are {preview(on)}, but the model's are {preview(tasks)}")
        warnings.warn(
            f"the model lacks the labels {preview(unknown)}: they go unscored", stacklevel=2
        )
    return np.column_stack([on.get(task, np.zeros(len(y))) for task in tasks]).astype(np.int64)


def _values(table: Table, name: str) -> Array:
    values = table.values(name).copy()
    if values.dtype == object:
        values[[text is None or text.lower() in MISSING - {"none"} for text in values]] = np.nan
    return values
