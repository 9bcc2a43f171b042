"""`mtlopt predict`."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from mtlopt.arrays import Array, Matrix, preview
from mtlopt.cli.new_tasks import unknown_of
from mtlopt.cli.options import FileOptions, NewTaskOptions, RowOptions
from mtlopt.cli.output import ExitCode, check_output, text_file, write_csv
from mtlopt.cli.reading import name_or_position, reader_arguments
from mtlopt.data.arguments import listed
from mtlopt.data.readers.cells import as_labels
from mtlopt.data.readers.inputs import inputs_and_options
from mtlopt.data.readers.true_targets import read_exposure
from mtlopt.models.base import Model
from mtlopt.models.linked import LinkedModel
from mtlopt.models.multiclass import MulticlassModel
from mtlopt.models.storage import load


class Rows(NamedTuple):
    """What a file gives a model. `options` are those under which it could be read."""

    X: Matrix
    task: Array | None
    exposure: Array | None
    options: dict[str, Any]


def run(
    model_file: Path,
    file: Path,
    reading: FileOptions,
    new_tasks: NewTaskOptions,
    placing: RowOptions,
    probabilities: bool,
    level: float | None,
    output: Path | None,
    as_json: bool,
) -> int:
    check_output(output, model_file, file, new_tasks.graph, new_tasks.tree)
    model = load(model_file)
    rows = rows_for(model, file, reading, placing)
    unknown = unknown_of(new_tasks, model, rows.task)
    if model.exposure and rows.exposure is None:
        warnings.warn(
            f"{file} lacks the exposure {model.exposure!r}, so these are rates per unit of it: "
            "name another column with --exposure",
            stacklevel=1,
        )
    results = _predictions(model, rows, unknown)
    if probabilities:
        results |= _probabilities(model, rows, unknown)
    if level is not None:
        results |= _intervals(model, rows, unknown, level)
    columns, write = _columns(model, rows.task, results), _write_json if as_json else write_csv
    if output is None:
        write(columns, sys.stdout)
    else:
        with text_file(output) as out:
            write(columns, out)
    return ExitCode.PASS


def rows_for(
    model: Model, file: Path, reading: FileOptions, placing: RowOptions, target: Any = None
) -> Rows:
    """`target` is a column to pass over, where the others can only be matched by their order."""
    if placing.as_task is not None and reading.task is not None:
        raise ValueError("give --task or --as-task, not both")
    if placing.exposure and not (isinstance(model, LinkedModel) and model.predicts_counts):
        raise ValueError("--exposure is for a model of counts, which this is not")
    schema, arguments = model.schema, reader_arguments(reading)
    column = name_or_position(placing.exposure) if placing.exposure else model.exposure
    spare = [*listed(target), *listed(column)]
    X, task, options = inputs_and_options(file, schema, spare, **arguments)
    exposure = None if column is None else read_exposure(file, schema, column, **options)
    if placing.exposure and exposure is None:
        raise ValueError(f"{file} has no column {column!r} for --exposure")
    if placing.as_task is not None:
        task = np.repeat(as_labels([placing.as_task], schema.names), X.shape[0])
    if task is None and len(schema.names) > 1 and not schema.shared:
        raise ValueError(
            f"{file} does not say which task each row is of: name a column with --task, or one of "
            f"{preview(schema.names)} with --as-task"
        )
    return Rows(X, task, exposure and exposure.values, options)


def _predictions(model: Model, rows: Rows, unknown: Any) -> dict[str, Array]:
    if model.classes is None:
        predicted = model.predict(rows.X, rows.task, unknown)
        return {
            "prediction": predicted if rows.exposure is None else (predicted.T * rows.exposure).T
        }
    scores = model.decision_function(rows.X, rows.task, unknown)
    if isinstance(model, MulticlassModel):
        best, scores = scores.argmax(axis=-1), scores.max(axis=-1)
    else:
        best = 1 * (scores > 0)
    labels = {"prediction": _plain(model.classes)[best]}
    return labels | ({"score": scores} if scores.ndim == 1 else {})


def _probabilities(model: Model, rows: Rows, unknown: Any) -> dict[str, Array]:
    chances = model.predict_proba(rows.X, rows.task, unknown)
    if model.classes is None:  # a softmax over the tasks, which its predictions are already
        return {}
    labels = _plain(model.classes).tolist()
    if chances.ndim == 3 and len(labels) == 2:
        return {f"probability={labels[1]}": chances[..., 1]}
    return {f"probability={label}": chances[..., k] for k, label in enumerate(labels)}


def _intervals(model: Model, rows: Rows, unknown: Any, level: float) -> dict[str, Array]:
    if not isinstance(unknown, str):
        raise ValueError("--interval places a new task only by --unknown average")
    exposure = np.ones(rows.X.shape[0]) if rows.exposure is None else rows.exposure
    offset = np.log(np.where(exposure > 0, exposure, 1.0))
    bounds = model.prediction_intervals(rows.X, rows.task, level, unknown=unknown, offset=offset)
    bounds[exposure == 0] = 0
    of = "" if model.classes is None else f"={_plain(model.classes)[1]}"
    return {f"lower{of}": bounds[..., 0], f"upper{of}": bounds[..., 1]}


def _columns(model: Model, task: Array | None, results: dict[str, Array]) -> list[Any]:
    """Pairs of a name and a list. Several targets each get a column for every result."""
    if results["prediction"].ndim == 1:
        named = ({} if task is None else {"task": task}) | results
        return [(name, values.tolist()) for name, values in named.items()]
    columns = [
        (target if name == "prediction" else f"{target} {name}", values[:, t].tolist())
        for t, target in enumerate(model.schema.names)
        for name, values in results.items()
    ]
    if len(dict(columns)) < len(columns):
        raise ValueError("two columns of the output would share a name: use --as-task for each")
    return columns


def _plain(classes: Array) -> Array:
    """Classes such as 0.0 and 1.0 as the integers that the file held."""
    whole = classes.dtype.kind == "f" and all(x.is_integer() and abs(x) < 2**53 for x in classes)
    return classes.astype(int) if whole else classes


def _write_json(columns: list[Any], file: TextIO) -> None:
    named = {str(name): values for name, values in columns}
    print(json.dumps(named, allow_nan=False, default=str), file=file)
