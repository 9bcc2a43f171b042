"""Rows without targets: those to predict for, and point sets."""

from functools import partial
from typing import Any

from mtlopt.arrays import Array, Matrix, preview
from mtlopt.data.arguments import listed
from mtlopt.data.encoding import Column, encoded
from mtlopt.data.readers import columns
from mtlopt.data.readers.cells import (
    as_labels,
    as_text,
    first_word,
    missing_marks,
    typed,
)
from mtlopt.data.readers.files import Files
from mtlopt.data.readers.raw_table import Table, Wanted
from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.remembered import as_in_training
from mtlopt.data.readers.value_labels import categories_among, with_labels
from mtlopt.data.readers.variables import Request
from mtlopt.data.schema import Schema
from mtlopt.errors import option


def read_inputs(
    source: Any,
    schema: Schema,
    task: Any = None,
    *,
    features: Any = None,
    ignore: Any = (),
    **options: Any,
) -> tuple[Matrix, Array | None]:
    """Read the `X` and `task` to hand to a model's `predict`. Other columns are passed over.

    Args:
        source: A file, or a list or folder of files that are named after their tasks.
        schema: The model's `schema`. Columns are matched to it by name where both have names.
        task: The column of task labels; by default the one that the model was trained with.
        features: For MATLAB and `.npz`, the variable that holds the rows.
        ignore: Columns to leave out where they can only be matched by order.
        **options: As for `read`; by default those with which the training file was read.

    Returns:
        The inputs, and each row's task or None if the files give none.
    """
    options |= {} if features is None else {"features": features}
    return inputs_and_options(source, schema, (), task, ignore, **options)[:2]


def inputs_and_options(
    source: Any, schema: Schema, spare: Any, task: Any = None, ignore: Any = (), **options: Any
) -> tuple[Matrix, Array | None, dict[str, Any]]:
    """What `read_inputs` gives, and the options under which the files were read.

    `spare` are columns to ignore if the files have them, such as a target.
    """
    read = partial(_inputs, source, schema, task, (listed(ignore), spare))
    return as_in_training(schema, options, lambda tried: (*read(**tried), tried))


def _inputs(
    source: Any, schema: Schema, task: Any, left_out: Any, features: Any = None, **options: Any
) -> tuple[Matrix, Array | None]:
    files = Files(source, Layout.of(options))
    if files.tabular:
        X, labels, file = _from_table(files, schema, task, *left_out)
    else:
        width = None if files.format == "libsvm" else schema.n_inputs
        rows, file = files.rows(Request(features, task=task or schema.task_column, width=width))
        X, labels = rows.X, rows.task
        if files.format == "libsvm":  # columns that training never saw were zero throughout it
            X.resize(X.shape[0], schema.n_inputs)
    if labels is None and len(schema.names) > 1 and not schema.shared:
        named = files.task_names(schema.names)
        if files.name_tasks or named[0] in schema.names:
            labels = named[file]
    return X, labels


def read_points(source: Any, *, features: Any = None, ignore: Any = (), **options: Any) -> Matrix:
    """Read a point a row, from any format of `read` or from a file whose first line is `n d`.

    Args:
        source: A file, or a list or folder of files to stack.
        features: The coordinate columns, by default all; or a variable, by default `X`.
        ignore: Columns to leave out.
        **options: As for `read`.
    """
    return points_and_schema(source, features=features, ignore=ignore, **options)[0]


def points_and_schema(
    source: Any, *, features: Any = None, ignore: Any = (), **options: Any
) -> tuple[Matrix, Schema]:
    """What `read_points` reads, and what a model needs to read other files alike."""
    files = Files(source, Layout.of(options))
    if not files.tabular:
        X = files.rows(Request(features))[0].X
        reading = files.conventions() | ({"features": features} if features else {})
        return X, Schema((0,), X.shape[1], reading=tuple(reading.items()))
    features, ignore = listed(features), listed(ignore)
    table = files.table(Wanted([key for key in features + ignore if isinstance(key, str)], ()))
    ignored = set(table.select(ignore, "ignore"))
    names = [x for x in table.select(features, "features") or table.occupied if x not in ignored]
    names = names if features else columns.without_row_numbers(table, names)
    columns.refuse_uncalculated(table, names)
    table = with_labels(table, categories_among(table, names))
    values = [_numbers(table, name, files.layout) for name in names]
    encoding = columns.feature_columns(table, names, (), files.layout, fill=False)
    header, reading = tuple(names) if table.headed else None, files.conventions()
    schema = Schema((0,), len(names), header, reading=tuple(reading.items()))
    return encoded(encoding, values, table.where), schema


def _from_table(
    files: Files, schema: Schema, task: Any, ignore: list[Any], spare: list[Any]
) -> tuple[Matrix, Array | None, Array]:
    encoding = schema.encoding or tuple(map(Column, schema.names_after(0)))
    text = [column.name for column in encoding if column.categories is not None]
    task_column = schema.task_column if task is None else task
    table = files.table(Wanted({column.name for column in encoding}, [task_column, *text]))
    known = task is not None or task_column in table.columns
    task_names = table.select(task_column, "task") if known else []
    present = (key for key in spare if key in table.columns or not isinstance(key, str))
    taken = {*task_names, *table.select(ignore, "ignore"), *table.select(present, "target")}
    names = _matched(table, encoding, schema, taken)
    columns.refuse_uncalculated(table, names + task_names)
    nominal = [name for name, column in zip(names, encoding, strict=True) if column.categories]
    table = with_labels(table, nominal + task_names)
    values = [
        _numbers(table, name, files.layout) if column.categories is None else table.values(name)
        for name, column in zip(names, encoding, strict=True)
    ]
    for name in task_names:
        marks = missing_marks(texts := as_text(table.values(name))) - set(map(str, schema.names))
        texts[[text in marks for text in texts]] = None
        table.columns[name] = texts
    columns.incomplete_rows(table, task_names, "every row needs its task")
    labels = as_labels(table.values(task_names[0]), schema.names) if known else None
    return encoded(encoding, values, table.where), labels, table.places[:, 0]


def _matched(
    table: Table, encoding: tuple[Column, ...], schema: Schema, taken: set[str]
) -> list[str]:
    """The table's column for each of the model's: by name, or in order if one side has no names."""
    wanted = [column.name for column in encoding]
    free = [name for name in table.occupied if name not in taken]
    if not (table.headed and schema.input_names) and len(free) == len(wanted):
        return free
    if schema.input_names is None:
        raise ValueError(
            f"the model has {len(wanted)} unnamed inputs, but the file has {len(free)} columns: "
            f"pass {option('ignore')} with the others"
        )
    if lacking := [name for name in wanted if name not in table.columns]:
        raise ValueError(
            f"the file lacks the columns {preview(lacking)}: it has {preview(table.columns)}"
        )
    return wanted


def _numbers(table: Table, name: str, layout: Layout) -> Any:
    values = table.columns[name]
    if values.dtype == object and (values := typed(values, layout)).dtype == object:
        word = first_word(values, layout)
        raise ValueError(
            f"column {name!r} must hold numbers, but has {word!r} at "
            f"{table.where(int((values == word).argmax()))}: correct it, or see "
            f"{option('decimal')}, {option('thousands')} and {option('ignore')}"
        )
    return values
