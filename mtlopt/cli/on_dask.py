"""`mtlopt solve` on Parquet that is read a partition at a time, here or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.arrays import preview
from mtlopt.cli.fitting import Fit
from mtlopt.cli.options import refuse
from mtlopt.cli.reading import name_or_position
from mtlopt.data.arguments import listed
from mtlopt.data.partitions import dask_frame
from mtlopt.data.readers.folders import parquet_parts
from mtlopt.data.readers.training import Source
from mtlopt.data.tasks import Tasks, with_names
from mtlopt.estimators.target_scaling import TargetUnits
from mtlopt.formulations.registry import family_of
from mtlopt.models.base import Model

# A solve in memory holds about so many float64 copies of the table.
_COPIES = 8
# A table of fewer bytes than this fits anywhere.
_SMALL = 1 << 27
_OFFSET, _WEIGHT = "(log exposure)", "(is exposed)"


def exceeds_memory(file: Path) -> bool:
    """Whether it is one Parquet table that is too large to solve in memory, by its footers."""
    is_one_file = file.suffix in (".parquet", ".pq") and file.is_file()
    try:
        from pyarrow.parquet import read_metadata

        footers = map(read_metadata, parquet_parts(file) if file.is_dir() else [file] * is_one_file)
        if (size := sum(8 * each.num_rows * each.num_columns for each in footers)) < _SMALL:
            return False
        from distributed.system import MEMORY_LIMIT
    except (ImportError, OSError, ValueError):  # the reader will say what is wrong
        return False
    return _COPIES * size > MEMORY_LIMIT


@contextmanager
def connected(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError(f"--scheduler needs an extra: install mtlopt[dask] ({error})") from None
    try:
        client = Client(scheduler)
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield


class DaskFit(Fit):
    """It makes the model that `Fit` would, but that Huber's loss gets no shared part."""

    @cached_property
    def source(self) -> Source:
        if family_of(self._formulation) != "sum" or self.name == "tsk":
            raise ValueError(
                f"{self.name} needs all its rows in memory at once, so it cannot run on Dask: use "
                "a linear formulation such as mean_regularized, or pass --no-dask"
            )
        targets = self._named("target")
        return Source(self._tasks(self._frame), targets[0] if len(targets) == 1 else None)

    @cached_property
    def data(self) -> Tasks:
        if (units := self._target_units) is None:
            return self.rows
        scales = np.where(units.scale, units.scale, np.inf)
        each = zip(self.rows.names, units.offset, scales, strict=True)
        frame = self._frame
        return self._tasks(frame.assign(**{x: (frame[x] - a) / b for x, a, b in each}))

    def model(self, fitted: Any, data: Tasks) -> Model:
        return replace(super().model(fitted, data), exposure=next(iter(self._exposure), None))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"dask": f"{self._frame.npartitions:,} partitions"}

    @cached_property
    def _file(self) -> Any:
        given = self._columns
        usable = {"target", "task", "features", "ignore", "categorical", "order", "missing"}
        refuse(sorted(given.keys() - usable - {"format"}), "Parquet on Dask")
        if given.get("missing", "error") not in ("error", "drop"):
            raise ValueError("on Dask, --missing is error or drop")
        if not self.file.exists():
            raise FileNotFoundError(f"{self.file} does not exist")
        is_table = self.file.suffix in (".parquet", ".pq") or given.get("format") == "parquet"
        if self.file.is_dir():
            is_table = bool(parquet_parts(self.file)) or (
                "task" in given and any(self.file.glob("*.parquet"))
            )
        if not is_table:
            raise ValueError(
                f"Dask reads a Parquet file, or a folder of the parts of one table, and "
                f"{self.file} is neither"
            )
        frame = dask_frame(self.file.resolve())  # the workers have their own working folder
        is_column = frame.index.name not in (None, "__null_dask_index__", *frame.columns)
        return frame.reset_index() if is_column else frame

    def _named(self, option: str) -> list[str]:
        return [self._label(each, option) for each in listed(self._columns.get(option))]

    def _label(self, column: str | int, option: str) -> str:
        columns = list(self._file.columns)
        if isinstance(column, int) and -len(columns) <= column < len(columns):
            return columns[column]
        if column not in columns:
            raise ValueError(f"--{option} names {column!r}, not one of {preview(columns, 30)}")
        return str(column)

    @cached_property
    def _exposure(self) -> list[str]:
        return [self._label(name_or_position(x), "exposure") for x in listed(self._exposure_column)]

    @cached_property
    def _frame(self) -> Any:
        """Only the columns in use."""
        if not (targets := self._named("target")):
            raise ValueError(
                f"--target is required: the columns are {preview(self._file.columns, 30)}"
            )
        roles = [*targets, *self._named("task"), *self._exposure]
        features = self._named("features") or list(self._file.columns)
        frame = self._file[
            [x for x in features if x not in (*roles, *self._named("ignore"))] + roles
        ]
        frame = frame.dropna() if self._columns.get("missing") == "drop" else frame
        if not self._exposure:
            return frame
        (name,), meta = self._exposure, frame._meta.assign(**{_OFFSET: 0.0, _WEIGHT: 0.0})
        return frame.map_partitions(_exposed, name, targets, meta=meta).drop(columns=name)

    def _tasks(self, frame: Any) -> Tasks:
        data = Tasks.from_dask(
            frame,
            self._named("target"),
            next(iter(self._named("task")), None),
            categorical=[x for x in self._named("categorical") if x in frame.columns],
            sample_weight=_WEIGHT if self._exposure else None,
            offset=_OFFSET if self._exposure else None,
        )
        if (order := self._columns.get("order")) is None:
            return data
        by_text = {str(name): name for name in data.names}
        if sorted(order) != sorted(by_text):
            raise ValueError(f"--order must list each of the tasks {preview(data.names)} once")
        return with_names(data, [by_text[text] for text in order], ordered=True)

    def _require_suitable_target(self, data: Tasks) -> None:
        """The loss does that itself."""

    def _fitted_units(self) -> TargetUnits:
        summaries = self.rows.summaries
        means = np.array([np.asarray(each.mean)[-1] for each in summaries])
        offset = means * self._has_level
        variances = [(x.residual**2 + np.sum(x.factor[:, -1] ** 2)) / x.count for x in summaries]
        return TargetUnits(offset, np.sqrt(variances + (means - offset) ** 2))

    @property
    def _has_task_column(self) -> bool:
        is_robust = self.loss == "huber"  # its random effects need the rows
        return self.data.n_tasks > 1 and not (
            self.data.schema.shared or self._exposure or is_robust
        )

    def _lacks_an_outcome(self) -> bool:
        assert self.data.survey is not None
        targets = self.data.survey.targets
        is_lone = targets.least == targets.greatest if self.classifies else targets.greatest == 0
        return bool(np.any(is_lone & (targets.weight > 0)))


def _exposed(frame: Any, name: str, targets: list[str]) -> Any:
    """A row that was never exposed says nothing."""
    exposure = frame[name].to_numpy(float, na_value=np.nan)
    has_counts = (frame[targets] > 0).any(axis=1).to_numpy(bool)
    if (is_bad := ~np.isfinite(exposure) | (exposure < 0) | ((exposure == 0) & has_counts)).any():
        raise ValueError(
            f"the exposure {name!r} is {exposure[is_bad][0]:g} in some row, but it must be above "
            "0, or 0 where the count is: correct that row, or delete it"
        )
    logs = np.log(np.where(exposure > 0, exposure, 1.0))
    return frame.assign(**{_OFFSET: logs, _WEIGHT: 1.0 * (exposure > 0)})
