"""Summarising a Dask DataFrame a partition at a time."""

import os
from collections import defaultdict
from typing import Any

import numpy as np

from mtlopt.arrays import preview
from mtlopt.data.schema import task_labels
from mtlopt.data.statistics import Summary
from mtlopt.data.triangles import Triangle

_FAN_IN = 8


def summarize(
    source: Any, target: str, task: str | None, ignore: Any
) -> tuple[dict[Any, Summary], list[Any]]:
    """Each task's summary, and the feature columns."""
    try:
        import dask
        import dask.dataframe as dd
    except ImportError as error:
        raise ImportError(f"from_dask needs an extra: install mtlopt[dask] ({error})") from None

    if isinstance(source, str | os.PathLike):
        source = dd.read_parquet(source)
    if not isinstance(source, dd.DataFrame):
        raise ValueError(
            f"source must be a Dask DataFrame or a Parquet path, not a {type(source).__name__}"
        )
    features = _feature_columns(source, target, task, ignore)
    numeric = [*features, target]
    partitions = source[numeric if task is None else [*numeric, task]].to_delayed()
    parts = [dask.delayed(_of_partition)(p, numeric, task, k) for k, p in enumerate(partitions)]
    while len(parts) > 1:
        parts = [
            dask.delayed(_merged)(parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)
        ]
    if not (triangles := parts[0].compute()):
        raise ValueError("source has no rows")
    return {name: Summary.of_triangle(each) for name, each in triangles.items()}, features


def _feature_columns(frame: Any, target: str, task: str | None, ignore: Any) -> list[Any]:
    columns = list(frame.columns)
    ignore = [ignore] if isinstance(ignore, str) else list(ignore)
    roles = {"target": [target], "task": [] if task is None else [task], "ignore": ignore}
    for argument, names in roles.items():
        if unknown := [name for name in names if name not in columns]:
            raise ValueError(f"{argument} names {preview(unknown)}, not one of {preview(columns)}")
    if target == task:
        raise ValueError(f"column {target!r} cannot be both target and task")
    if not (features := [name for name in columns if name not in (target, task, *ignore)]):
        raise ValueError("no feature columns are left")
    if text := [name for name in (*features, target) if frame.dtypes[name].kind not in "biuf"]:
        raise ValueError(f"the columns {preview(text)} are not numeric: encode or ignore= them")
    return features


def _of_partition(frame: Any, numeric: list[Any], task: Any, k: int) -> dict[Any, Triangle]:
    rows = frame[numeric].to_numpy(dtype=np.float64, na_value=np.nan)
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(
            f"column {numeric[column]!r} is missing or infinite at row {row} of partition {k}: "
            "drop or impute it"
        )
    if task is None:
        return {0: Triangle.of_rows(rows)} if len(rows) else {}
    codes, labels = frame[task].factorize()
    if (codes < 0).any():
        raise ValueError(f"task is missing at row {codes.argmin()} of partition {k}")
    names, index = task_labels(np.asarray(labels))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return {names[t]: Triangle.of_rows(rows[own]) for t, own in zip(index, groups, strict=False)}


def _merged(parts: list[dict[Any, Triangle]]) -> dict[Any, Triangle]:
    by_task = defaultdict(list)
    for part in parts:
        for name, triangle in part.items():
            by_task[name].append(triangle)
    return {name: Triangle.merged(triangles) for name, triangles in by_task.items()}
