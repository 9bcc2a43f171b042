"""From files to `Tasks`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtlopt.arrays import Array, one_of, preview
from mtlopt.data.arguments import listed
from mtlopt.data.derived import with_encoding
from mtlopt.data.encoding import encoded
from mtlopt.data.readers import columns
from mtlopt.data.readers.cells import MISSING, as_labels, missing_marks
from mtlopt.data.readers.columns import Exposure
from mtlopt.data.readers.files import Files
from mtlopt.data.readers.multi_label import declared_labels, fellow_labels, presence
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.value_labels import categories_among, warn_of_stray_codes, with_labels
from mtlopt.data.readers.variables import Request
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks, altered, with_schema
from mtlopt.errors import option

_SELECTIONS = ("target", "task", "features", "ignore", "categorical")


class _Roles(NamedTuple):
    target: list[str]
    task: list[str]
    features: list[str]
    categorical: list[str]
    exposure: list[str]


class Source(NamedTuple):
    """A file's tasks, the name of its one target, and the exposure of the rows kept."""

    data: Tasks
    target: str | None = None
    exposure: Exposure | None = None


def read(
    source: Any,
    target: Any = None,
    task: Any = None,
    *,
    features: Any = None,
    ignore: Any = (),
    categorical: Any = (),
    missing: str = "error",
    order: Any = None,
    **options: Any,
) -> Tasks:
    """Read tasks from delimited text, ARFF, LIBSVM, Parquet, xlsx, or a statistical package's file.

    Columns are given by name or by position (negative too). Text columns are one-hot encoded, and
    models of the result predict from a DataFrame of the same raw columns.

    Args:
        source: A file, which may be compressed. Or a list or folder of files: each is a task,
            unless `task` is given or they are the parts of one table.
        target: The target column, or several that are each a task. For ARFF, by default the labels
            of the Mulan XML file beside it, or of MEKA's `-C`. For MATLAB and `.npz`, a variable,
            by default `Y`.
        task: The column or variable that holds each row's task; `"qid"` for LIBSVM. A variable
            may instead hold the row at which each task starts.
        features: The feature columns; or a variable, by default `X`. By default, all the other
            columns but row numbers and a multi-label file's other labels.
        ignore: Columns to leave out.
        categorical: Columns to treat as categories even if they look like numbers or ids.
        missing: "error", "drop" (rows with a missing value) or "mean" (fill the features' missing
            values, and drop rows that lack their target or task). With several targets, a missing
            one only removes that row from that task.
        order: The tasks in their order, for a chain such as `temporal`'s. By default, that of an
            ordered column; otherwise they are sorted.
        **options: `format` ("csv", "arff", "mat", "npz", "libsvm", "parquet", "xlsx", "stata",
            "spss", "sas", "xpt", "r"), `separator`, `decimal`, `thousands`, `header` (True or
            False), `skip_rows`, `encoding`, `sheet`, and `zero_based` for LIBSVM.

    Raises:
        ValueError: If a file is malformed or ambiguous. It names the place and the option to use.
    """
    options |= {"target": target, "task": task, "features": features, "ignore": ignore}
    return read_source(source, None, missing, order, categorical=categorical, **options).data


def read_source(
    source: Any, exposure: Any, missing: str = "error", order: Any = None, **options: Any
) -> Source:
    """What `read` gives, with what a saved model needs to find its columns in another file."""
    one_of(missing, "missing", ("error", "drop", "mean"))
    target, task, features, ignore, categorical = (
        listed(options.pop(x, None)) for x in _SELECTIONS
    )
    files, exposure = Files(source, Layout.of(options)), listed(exposure)
    if len(task) > 1:
        raise ValueError(f"task must be one column, not {preview(task)}")
    if not files.tabular:
        if ignore or categorical or exposure or missing != "error":
            idle = "exposure does" if exposure else "ignore, categorical and missing do"
            raise ValueError(f"{idle} not apply to {files.format} files")
        data = _in_order(_from_matrices(files, features, target, task), order)
        return Source(data, next(iter(target), None))
    named = {key for key in (*target, *task, *features, *ignore, *exposure) if isinstance(key, str)}
    table = files.table(Wanted(named, [*task, *categorical]))
    if not target and files.format == "arff":
        target = declared_labels(files.paths[0], table)
        table.columns.update({name: presence(table.values(name)) for name in target})
    elif files.format == "arff" and not features:
        labels = fellow_labels(files.paths[0], table, table.select(target, "target"))
        ignore = list({*table.select(ignore, "ignore"), *(labels & table.columns.keys())})
    roles = _roles(table, target, task, features, ignore, categorical, exposure)
    table = _checked(files, _labelled(table, roles), roles, missing)
    return Source(
        _in_order(_from_table(files, table, roles, missing), order),
        roles.target[0] if len(roles.target) == 1 else None,
        columns.exposure_in(table, roles.exposure[0], files.layout) if exposure else None,
    )


def _in_order(data: Tasks, order: Any) -> Tasks:
    if order is None:
        return data
    if data.shared:
        raise ValueError("order is for a task column or a folder: list the targets in their order")
    names = tuple(as_labels(map(str, listed(order)), data.names).tolist())
    if len(names) != data.n_tasks or set(names) != set(data.names):
        raise ValueError(
            f"order must list each of the tasks {preview(data.names, 12)} once, but is "
            f"{preview(names, 12)}"
        )
    task = positions(np.array(data.names, dtype=object), names)[data.task]
    return altered(with_schema(data, names=names), task=task, ordered=True)


def _from_matrices(files: Files, *selections: Any) -> Tasks:
    features, target, task = (keys[0] if len(keys) == 1 else keys or None for keys in selections)
    rows, file = files.rows(Request(features, target, task, labelled=True))
    labels = files.task_names()[file] if rows.task is None and files.name_tasks else rows.task
    reading = files.conventions() | ({"features": features} if features else {})
    data = Tasks(rows.X, rows.y, labels, names=rows.names)
    return with_schema(data, task_column=task, reading=tuple(reading.items()))


def _roles(table: Table, *selections: list[Any]) -> _Roles:
    arguments = (*_SELECTIONS, "exposure")
    target, task, features, ignore, categorical, exposure = map(table.select, selections, arguments)
    if not target:
        raise ValueError(f"target is required: the columns are {preview(table.columns, 30)}")
    if both := set(target) & set(task) or set(features) & {*target, *task}:
        raise ValueError(f"column {preview(both)} can be only one of target, task and features")
    if both := set(exposure) & {*target, *task}:
        raise ValueError(f"column {preview(both)} can be only one of target, task and exposure")
    if features:
        features = [name for name in features if name not in ignore]
    else:
        taken = {*target, *task, *ignore, *exposure}
        features = columns.without_row_numbers(table, [x for x in table.occupied if x not in taken])
    return _Roles(target, task, features, categorical, exposure)


def _labelled(table: Table, roles: _Roles) -> Table:
    """Several targets are classes only if all of them are."""
    names = [*roles.task, *roles.categorical, *categories_among(table, roles.features)]
    if categories_among(table, roles.target) == roles.target:
        names += roles.target
    table = with_labels(table, names)
    warn_of_stray_codes(table, [*roles.target, *roles.features, *roles.exposure])
    return table


def _checked(files: Files, table: Table, roles: _Roles, missing: str) -> Table:
    """The rows to keep, once no column would be misread."""
    if len(roles.target) > 1 and (roles.task or files.name_tasks):
        raise ValueError(
            "several target columns are each a task, so there can be no task column or further "
            f"files: choose one target of {preview(roles.target)}"
        )
    used = [*roles.target, *roles.task, *roles.features]
    columns.refuse_uncalculated(table, used + roles.exposure)
    for name in (name for name in roles.task if name not in roles.categorical):
        marks = missing_marks(labels := table.columns[name])
        labels[[text in marks for text in labels]] = None
    for name in used:
        if name not in roles.categorical and name not in table.nominal:
            columns.refuse_summary_row(table, name)
            columns.refuse_lookalikes(table, name)
    for name in roles.target:
        _check_target(table, name, roles, files.layout)
    for name in roles.features:
        columns.spell_levels(table, name)
    return _complete_rows(table, roles, missing)


def _from_table(files: Files, table: Table, roles: _Roles, missing: str) -> Tasks:
    encoding = columns.feature_columns(
        table, roles.features, set(roles.categorical), files.layout, fill=missing == "mean"
    )
    X = encoded(encoding, [table.columns[name] for name in roles.features], table.where)
    if len(roles.target) > 1:
        Y = _target_matrix(table, roles.target)
        data = Tasks(X, Y, sample_weight=table.weights, names=roles.target)
    else:
        y = table.values(roles.target[0])
        y = y.astype(str) if y.dtype == object else y
        data = Tasks(X, y, _tasks(files, table, roles), sample_weight=table.weights)
    levels = (x for name in roles.target if name in table.ordered for x in table.nominal[name])
    data = altered(data, class_order=tuple(dict.fromkeys(levels)))
    task_column, reading = next(iter(roles.task), None), tuple(files.conventions().items())
    data = with_schema(data, task_column=task_column, reading=reading)
    if all(column.categories is None and column.fill is None for column in encoding):
        return with_schema(data, input_names=tuple(roles.features))
    filled = [missing == "mean" and table.absent(name) for name in roles.features]
    return with_encoding(data, encoding, filled)


def _check_target(table: Table, name: str, roles: _Roles, layout: Layout) -> None:
    values = table.columns[name]
    if values.dtype != object:
        columns.refuse_infinite(table, name)
        if values.dtype.kind in "iu":
            table.columns[name] = values.astype(np.int64)
    elif name not in roles.categorical and name not in table.nominal:
        columns.refuse_misread_numbers(table, name, layout)
        values[[text is not None and text.lower() in MISSING - {"none"} for text in values]] = None


def _complete_rows(table: Table, roles: _Roles, missing: str) -> Table:
    drop = f"pass {option('missing', 'drop')} to drop such rows" if missing == "error" else None
    fill = f"{option('missing', 'mean')} to impute, or {option('ignore')} to drop the column"
    essential = roles.task + roles.exposure + (roles.target if len(roles.target) == 1 else [])
    dropped = columns.incomplete_rows(table, essential, drop)
    if missing != "mean":
        dropped |= columns.incomplete_rows(table, roles.features, drop and f"{drop}, {fill}")
    if dropped.all():
        raise ValueError(f"every row has a missing value: {option('ignore')} the emptiest columns")
    return table.take(np.flatnonzero(~dropped)) if dropped.any() else table


def _target_matrix(table: Table, names: list[str]) -> Array:
    text = [name for name in names if table.columns[name].dtype == object]
    if 0 < len(text) < len(names):
        raise ValueError(f"target mixes columns of numbers with the text columns {preview(text)}")
    Y = np.column_stack([table.values(name) for name in names])
    if text:
        Y[np.column_stack([table.absent(name) for name in names])] = np.nan
    return Y


def _tasks(files: Files, table: Table, roles: _Roles) -> Any:
    if not roles.task:
        return files.task_names()[table.places[:, 0]] if files.name_tasks else None
    labels = as_labels(texts := table.columns[name := roles.task[0]])
    if name not in table.ordered:
        return labels
    label_of = dict(zip(texts, labels.tolist(), strict=True))
    levels = dict.fromkeys(label_of[x] for x in (*table.nominal[name], *texts) if x in label_of)
    return pd.Categorical(labels, list(levels), ordered=True)
