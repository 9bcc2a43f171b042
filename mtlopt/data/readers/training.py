"""From files to `Tasks`."""

from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array, one_of, preview
from mtlopt.data.encoding import encoded
from mtlopt.data.readers import columns
from mtlopt.data.readers.cells import GAPS, as_labels, integer
from mtlopt.data.readers.files import Files
from mtlopt.data.readers.labels import declared_labels, presence
from mtlopt.data.readers.options import Layout, listed
from mtlopt.data.readers.table import Table, Wanted
from mtlopt.data.readers.variables import Request
from mtlopt.data.tasks import Tasks, with_encoding, with_schema

_DROP_ADVICE = "pass missing='drop' to drop such rows"
_FEATURE_ADVICE = f"{_DROP_ADVICE}, missing='mean' to fill the gaps, or ignore= to drop the column"


class _Roles(NamedTuple):
    target: list[str]
    task: list[str]
    features: list[str]
    categorical: list[str]


def read(
    source: Any,
    target: Any = None,
    task: Any = None,
    *,
    features: Any = None,
    ignore: Any = (),
    categorical: Any = (),
    missing: str = "error",
    **options: Any,
) -> Tasks:
    """Read tasks from CSV, TSV, ARFF, MATLAB, LIBSVM, `.npz`, Parquet or xlsx files.

    Columns are given by name or by position (negative too). Text columns are one-hot encoded, and
    models of the result predict from a DataFrame of the same raw columns.

    Args:
        source: A file, which may be compressed. Or a list or folder of files: each is a task,
            unless `task` is given or they are the parts of one Parquet table.
        target: The target column, or several that are each a task. For ARFF, by default the labels
            of the Mulan XML file beside it, or of MEKA's `-C`. For MATLAB and `.npz`, a variable,
            by default `Y`.
        task: The column or variable that holds each row's task; `"qid"` for LIBSVM. A variable
            may instead hold the row at which each task starts.
        features: The feature columns, by default all the others; or a variable, by default `X`.
        ignore: Columns to leave out.
        categorical: Columns to treat as categories even if they look like numbers or ids.
        missing: "error", "drop" (rows with a gap) or "mean" (fill the features' gaps, and drop
            rows that lack their target or task). With several targets, a missing one only
            removes that row from that task.
        **options: `format` ("csv", "arff", "mat", "npz", "libsvm", "parquet", "xlsx"),
            `separator`, `decimal`, `thousands`, `header` (True or False), `skip_rows`,
            `encoding`, `sheet`, and `zero_based` for LIBSVM.

    Raises:
        ValueError: If a file is malformed or ambiguous. It names the place and the option to use.
    """
    one_of(missing, "missing", ("error", "drop", "mean"))
    files = Files(source, Layout.of(options))
    target, task, features, ignore, categorical = map(
        listed, (target, task, features, ignore, categorical)
    )
    if len(task) > 1:
        raise ValueError(f"task must be one column, not {preview(task)}")
    if not files.tabular:
        if ignore or categorical or missing != "error":
            raise ValueError(
                f"ignore, categorical and missing do not apply to {files.format} files"
            )
        return _from_matrices(files, features, target, task)
    named = {key for key in (*target, *task, *features, *ignore) if isinstance(key, str)}
    table = files.table(Wanted(named, [*task, *categorical]))
    if not target and files.format == "arff":
        target = declared_labels(files.paths[0], table)
        table.columns.update({name: presence(table.values(name)) for name in target})
    roles = _roles(table, target, task, features, ignore, categorical)
    return _from_table(files, table, roles, missing)


def _from_matrices(files: Files, *selections: Any) -> Tasks:
    features, target, task = (keys[0] if len(keys) == 1 else keys or None for keys in selections)
    rows, file = files.rows(Request(features, target, task, labelled=True))
    by_file = rows.task is None and len(files.paths) > 1
    labels = files.task_names()[file] if by_file else rows.task
    return with_schema(Tasks(rows.X, rows.y, labels, names=rows.names), task_column=task)


def _roles(table: Table, *selections: list[Any]) -> _Roles:
    arguments = ("target", "task", "features", "ignore", "categorical")
    target, task, features, ignore, categorical = map(table.select, selections, arguments)
    if not target:
        raise ValueError(f"target is required: the columns are {preview(table.columns, 30)}")
    if both := set(target) & set(task) or set(features) & {*target, *task}:
        raise ValueError(f"column {preview(both)} can be only one of target, task and features")
    taken = {*target, *task, *ignore}
    features = [name for name in features or table.occupied if name not in taken]
    return _Roles(target, task, features, categorical)


def _from_table(files: Files, table: Table, roles: _Roles, missing: str) -> Tasks:
    if len(roles.target) > 1 and (roles.task or len(files.paths) > 1):
        raise ValueError(
            "several target columns are each a task, so there can be no task column or further "
            f"files: choose one target of {preview(roles.target)}"
        )
    for name in (*roles.target, *roles.task, *roles.features):
        if name not in roles.categorical and name not in table.nominal:
            columns.refuse_summary_row(table, name)
            columns.refuse_lookalikes(table, name)
    for name in roles.target:
        _check_target(table, name, roles, files.layout)
    table = _complete_rows(table, roles, missing)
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
    data = with_schema(data, task_column=roles.task[0] if roles.task else None)
    if all(column.categories is None and column.fill is None for column in encoding):
        return with_schema(data, input_names=tuple(roles.features))
    filled = [missing == "mean" and table.gaps(name) for name in roles.features]
    return with_encoding(data, encoding, filled)


def _check_target(table: Table, name: str, roles: _Roles, layout: Layout) -> None:
    values = table.columns[name]
    if values.dtype != object:
        columns.refuse_infinite(table, name)
        if values.dtype.kind in "iu":
            table.columns[name] = values.astype(np.int64)
    elif name not in roles.categorical and name not in table.nominal:
        columns.refuse_misread_numbers(table, name, layout)
        values[[text is not None and text.lower() in GAPS - {"none"} for text in values]] = None


def _complete_rows(table: Table, roles: _Roles, missing: str) -> Table:
    for name in roles.task:  # "NA" may name a task, but not among numbered ones
        labels = table.columns[name]
        words = {text for text in set(labels) - {None} if integer(text) is None}
        if words < set(labels) - {None} and all(word.lower() in GAPS for word in words):
            labels[[text in words for text in labels]] = None
    strict = missing == "error"
    essential = roles.task + (roles.target if len(roles.target) == 1 else [])
    dropped = columns.gaps_in(table, essential, _DROP_ADVICE if strict else None)
    if missing != "mean":
        dropped |= columns.gaps_in(table, roles.features, _FEATURE_ADVICE if strict else None)
    if dropped.all():
        raise ValueError("every row has a missing value: ignore= the emptiest columns")
    return table.take(np.flatnonzero(~dropped)) if dropped.any() else table


def _target_matrix(table: Table, names: list[str]) -> Array:
    text = [name for name in names if table.columns[name].dtype == object]
    if 0 < len(text) < len(names):
        raise ValueError(f"target mixes columns of numbers with the text columns {preview(text)}")
    Y = np.column_stack([table.values(name) for name in names])
    if text:
        Y[np.column_stack([table.gaps(name) for name in names])] = np.nan
    return Y


def _tasks(files: Files, table: Table, roles: _Roles) -> Array | None:
    if roles.task:
        return as_labels(table.columns[roles.task[0]])
    return files.task_names()[table.places[:, 0]] if len(files.paths) > 1 else None
