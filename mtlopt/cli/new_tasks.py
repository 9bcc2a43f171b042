"""From the options on new tasks to `predict`'s argument `unknown`."""

from typing import Any

from mtlopt.arrays import Array, preview
from mtlopt.cli.options import NewTaskOptions, given
from mtlopt.cli.reading import task_graph
from mtlopt.data.readers.cells import as_labels
from mtlopt.data.schema import refuse_lookalikes
from mtlopt.errors import flag
from mtlopt.models.base import Model


def unknown_of(options: NewTaskOptions, model: Model, task: Array | None) -> Any:
    if len(chosen := given(options)) > 1:
        raise ValueError(f"give only one of {', '.join(map(flag, chosen))}")
    names = model.schema.names
    inner = [name for name in model.ancestors.names if name is not None] if model.ancestors else []
    new = {} if task is None else dict.fromkeys(task.tolist())
    for name in names:
        new.pop(name, None)
    refuse_lookalikes(new, names)
    if options.near:
        return dict.fromkeys(new, as_labels(options.near, [*names, *inner]).tolist())
    if options.graph or options.tree:
        return task_graph(options.graph, options.tree, [*names, *new])
    if new and not chosen:
        raise ValueError(
            f"unknown task {preview(new)}: the tasks are {preview(names)}; to predict a new one, "
            "pass --unknown average, or place it with --near, --tree or --graph"
        )
    return options.unknown or "error"
