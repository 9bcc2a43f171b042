"""`mtlopt score`."""

from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mtlopt.cli.new_tasks import unknown_of
from mtlopt.cli.options import FileOptions, NewTaskOptions, RowOptions, TargetOptions
from mtlopt.cli.output import ExitCode, print_json
from mtlopt.cli.predict import rows_for
from mtlopt.cli.reading import reader_arguments
from mtlopt.data.readers.true_targets import read_targets
from mtlopt.models.evaluation import Metrics, measured
from mtlopt.models.storage import load
from mtlopt.printing import visible


def run(
    model_file: Path,
    file: Path,
    target: list[str] | None,
    reading: FileOptions,
    new_tasks: NewTaskOptions,
    placing: RowOptions,
    as_json: bool,
) -> int:
    model = load(model_file)
    arguments = reader_arguments(reading, TargetOptions(target))
    named = arguments.get("target", model.target)
    X, task, exposure, options = rows_for(model, file, reading, placing, named)
    if model.exposure and exposure is None:
        raise ValueError(f"{file} lacks the exposure {model.exposure!r}: name it with --exposure")
    overall: Metrics
    by_task: dict[Any, Metrics] = {}
    if model.own_overview().tasks:
        options["labelled"] = model.classes is not None and model.classes.dtype.kind in "OU"
        y = read_targets(file, model.schema, named, arguments.get("task"), **options)
        unknown = unknown_of(new_tasks, model, task)
        overall, by_task = measured(model, X, y, task, unknown, exposure)
    else:
        overall = {"rows": X.shape[0], "inside": float(np.mean(model.predict(X) > 0))}
    if as_json:
        print_json({"overall": overall, "tasks": {str(t): x for t, x in by_task.items()}})
    else:
        _print_table(overall, by_task if len(by_task) > 1 else {})
    return ExitCode.PASS


def _print_table(overall: Metrics, by_task: dict[Any, Metrics]) -> None:
    names = list(dict.fromkeys(name for x in (overall, *by_task.values()) for name in x))
    table = Table(box=None, pad_edge=False)
    table.add_column("task", overflow="fold")
    for name in names:
        table.add_column(name, justify="right", no_wrap=True)
    for task, metrics in (*by_task.items(), ("(all)", overall)):
        table.add_row(Text(visible(task)), *(_cell(metrics.get(name)) for name in names))
    Console().print(table)


def _cell(value: float | None) -> str:
    if value is None or np.isnan(value):
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:#.4g}".rstrip(".")
