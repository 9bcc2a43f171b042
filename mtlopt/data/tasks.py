"""The data of a multi-task problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import (
    Array,
    Matrix,
    as_floats,
    as_matrix,
    as_pandas,
    column_names,
    frozen,
    frozen_matrix,
    preview,
)
from mtlopt.data.arguments import (
    checked_targets,
    is_ordered,
    listed,
    refuse_other_forms,
    stacked_tasks,
    target_names,
)
from mtlopt.data.encoding import in_order
from mtlopt.data.filling import Filled
from mtlopt.data.partitions import Partitions, partitions_of, refuse_respellings
from mtlopt.data.sample_weights import weight_unit
from mtlopt.data.scaling import Scaling
from mtlopt.data.schema import Schema, Step, distinct
from mtlopt.data.statistics import Summary, summaries_of_sums
from mtlopt.data.steps import FunctionStep, Ones
from mtlopt.data.survey import Survey, surveyed
from mtlopt.memory import COPIES, require_predictions

_ARRAYS = ("X", "y", "sparse_y", "task", "sample_weight", "observed")


class Tasks:
    """Rows of features and targets, for one or more tasks. It holds read-only copies of them.

    `Tasks(X, y, task=labels)` stacks the rows of tasks of any sizes. `Tasks(X, Y)` shares one
    design among the columns of Y, where a missing value means unobserved. A missing value is NaN,
    None, NaT, pandas' NA or a masked entry; anywhere else it is an error that names its row.

    Args:
        X: The features: dense, sparse, or a table of pandas, Polars or pyarrow. Dates and
            durations count in seconds, dates from 1970.
        y: A target or class label for each row, or a matrix with a column for each task. In
            a sparse matrix, what is not stored is 0.
        task: Each row's task label, an integer or text. Without it, a vector y is one task. An
            ordered categorical column keeps its order; other labels are sorted.
        sample_weight: A non-negative multiplier of each row's loss.
        names: With `task`, further tasks that have no rows. With a matrix y, its columns' names;
            a DataFrame that has them in another order is matched by name.

    Attributes:
        X: The features as float64, dense or CSR, in the order given.
        sparse_y: The targets as CSR, if they were given as a sparse matrix; else None.
        task: Each row's position in `names`, and not its label; None for a shared design.
        sample_weight: Each row's weight.
        ordered: Whether the order of `names` is the user's: that of Y's columns, of an ordered
            column, or of numbers or dates. False for text that was sorted by the alphabet.
    """

    X: Matrix
    sparse_y: Matrix | None = None
    task: Array | None
    sample_weight: Array
    schema: Schema
    ordered: bool
    #: The sample weight that counts as one row. Folds keep that of the whole.
    weight_unit: float
    #: What each task's stand-in rows were made from, in the order of `names`; () for real rows.
    summaries: tuple[Summary, ...] = ()
    #: Where the real rows are, and what one pass found of them, if they are Dask's partitions.
    survey: Survey | None = None
    #: The order that a file declares for the classes in y; () where they are to be sorted.
    class_order: tuple[str, ...] = ()
    #: Where missing values were filled in, if any were.
    filled: Filled | None = None
    #: True where the rows only stand in for summed statistics, which fix the squared loss alone.
    summarized = False
    #: False for statistics without column sums, which say nothing of an intercept.
    supports_intercept = True

    def __init__(
        self,
        X: Any,
        y: Any,
        task: Any = None,
        *,
        sample_weight: Any = None,
        names: Sequence[Any] | None = None,
    ) -> None:
        refuse_other_forms(X, task)
        X, y, task = map(as_pandas, (X, y, task))
        matrix = as_matrix(X, "X")
        n_rows, n_inputs = matrix.shape
        y = y if names is None else in_order(y, names)
        targets = checked_targets(y, n_rows, stacked=task is not None)
        weights = checked_weights(sample_weight, n_rows)
        index = None
        if shared := targets.ndim == 2:
            labels = target_names(getattr(y, "columns", None) if names is None else names, targets)
        else:
            labels, index = stacked_tasks(task, names, n_rows)
        is_alphabetical = len(labels) > 1 and isinstance(labels[0], str | bytes)
        self.__setstate__(
            {
                "X": matrix,
                "y": targets,
                "task": index,
                "sample_weight": weights,
                "weight_unit": weight_unit(weights),
                "schema": Schema(labels, n_inputs, column_names(X), shared=shared),
                "ordered": shared or is_ordered(task) or not is_alphabetical,
            }
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The one way in, for copies and unpickling too. Solvers cache what they work out."""
        if sp.issparse(state.get("y")):
            state = {**state, "sparse_y": state["y"]}
            del state["y"]
        arrays = (name for name in _ARRAYS if state.get(name) is not None)
        vars(self).update(state | {name: frozen_matrix(state[name]) for name in arrays})

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "schema":
            return self.__setstate__({name: value})
        raise AttributeError(f"Tasks cannot be changed: make new Tasks with that {name}")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Tasks cannot be changed: make new Tasks without that {name}")

    @classmethod
    def from_statistics(
        cls,
        XtX: Any,
        Xty: Any,
        yty: Any,
        *,
        counts: Any = None,
        X_sums: Any = None,
        y_sums: Any = None,
        names: Sequence[Any] | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """Tasks for the squared loss, from sums over each task's rows.

        Args:
            XtX: Each task's X'X, with shape (T, d, d).
            Xty: Each task's X'y, with shape (T, d).
            yty: Each task's y'y.
            counts: Each task's number of rows. With `X_sums` and `y_sums`, it allows intercepts.
            X_sums: Each task's column sums, with shape (T, d).
            y_sums: Each task's sum of targets.
            names: The tasks' labels, in the order given; by default 0, 1, ...
            feature_names: The columns' names, by which a DataFrame is matched for prediction.
        """
        summaries = summaries_of_sums(XtX, Xty, yty, counts, X_sums, y_sums)
        labels = list(range(len(summaries)) if names is None else names)
        if not len(labels) == len(set(labels)) == len(summaries):
            raise ValueError(f"names must be {len(summaries)} distinct labels, one for each task")
        return cls._from_summaries(dict(zip(labels, summaries, strict=True)), feature_names)

    @classmethod
    def from_dask(
        cls,
        source: Any,
        target: str | Sequence[str],
        task: str | None = None,
        *,
        ignore: Any = (),
        categorical: Any = (),
        sample_weight: str | None = None,
        offset: str | None = None,
    ) -> Self:
        """Tasks whose rows stay in Dask's partitions, and so need not fit in memory.

        It makes one pass, which is all that the squared loss needs. Any other smooth loss reads the
        rows again at each Newton step, so they must not change.

        Args:
            source: A Dask DataFrame, or a Parquet file or folder. Dask's current scheduler runs it.
            target: The name of the target column; or several names, which are then the tasks.
            task: The name of the column of task labels. Without it there is one task.
            ignore: Names of columns to leave out. All others are features, and text is one-hot.
            categorical: Columns to treat as categories even if they look like numbers.
            sample_weight: The name of a column of non-negative multipliers of each row's loss.
            offset: The name of a column that every loss adds to its predictions, such as the log
                of a count's exposure. Models predict at an offset of zero.
        """
        rows = partitions_of(source, target, task, ignore, categorical, sample_weight, offset)
        data = of_partitions(cls, rows)
        if task not in listed(categorical):
            refuse_respellings(str(task), data.names * (task is not None))
        return data

    @classmethod
    def _from_summaries(cls, summaries: Mapping[Any, Summary], feature_names: Any) -> Self:
        blocks, weights = zip(*(summary.stand_ins() for summary in summaries.values()), strict=True)
        if not len(rows := np.vstack(blocks)):
            raise ValueError("the statistics are all zero")
        labels = np.array(list(summaries), dtype=object)
        task = np.repeat(labels, [len(block) for block in blocks])
        weight = np.concatenate(weights)
        data = cls(rows[:, :-1], rows[:, -1], task, sample_weight=weight, names=list(labels))
        has_means = any(summary.mean is not None for summary in summaries.values())
        each = tuple(summaries[name] for name in data.names)
        data = altered(
            data, summarized=True, summaries=each, supports_intercept=has_means, weight_unit=1.0
        )
        if feature_names is not None:
            columns = tuple(map(str, feature_names))
            if not len(columns) == len(set(columns)) == data.n_features:
                raise ValueError(f"feature_names must be {data.n_features} distinct names")
            data = with_schema(data, input_names=columns)
        return data

    @property
    def names(self) -> tuple[Any, ...]:
        """The tasks, in the order of W's columns: the labels in order, or the columns of Y."""
        return self.schema.names

    @property
    def n_tasks(self) -> int:
        return len(self.names)

    @property
    def n_features(self) -> int:
        return int(self.X.shape[1])

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.schema.feature_names

    @property
    def shared(self) -> bool:
        """Whether all tasks share one design."""
        return self.task is None

    @cached_property
    def y(self) -> Array:
        """The targets or labels, in the order given. Sparse ones are made dense on first use."""
        assert self.sparse_y is not None
        require_predictions(self.sparse_y.shape)  # whatever reads them goes on to a solve
        return frozen(self.sparse_y.toarray())

    @cached_property
    def observed(self) -> Array:
        """Which entries of y are known."""
        return frozen(np.asarray(self.y == self.y, dtype=bool))

    def transformed(self, step: Step | Callable[[Matrix], Any]) -> Self:
        """The same tasks on mapped features. Models of them still predict from raw inputs.

        `step` may be any function of a matrix that maps each row by itself, such as `np.tanh`.
        """
        if self.survey is not None and isinstance(step, Scaling | Ones):
            # The workers take these steps as they read, and a pass sums what they give.
            rows = self.survey.partitions
            rows = rows.read_by(steps=(*rows.reader.steps, step))
            data = of_partitions(type(self), rows, self.names)
            return altered(data, weight_unit=self.weight_unit, ordered=self.ordered)
        self.require_rows("transforming the features")
        fitted: Any = step
        if hasattr(step, "output_names"):
            X = as_matrix(step(self.X), "the transformed X")
        else:
            fitted, X = FunctionStep.fit(step, self.X)
        schema = replace(self.schema, steps=(*self.schema.steps, fitted))
        filled = self.filled and replace(self.filled, steps=(*self.filled.steps, fitted))
        return altered(self, X=X, schema=schema, filled=filled)

    def standardized(self) -> Self:
        """The same tasks on z-scores of the pooled rows. Models still predict from raw inputs.

        Constant columns are left alone. Sparse columns are scaled but not centred.
        """
        if self.survey is not None:
            return self.transformed(Scaling.fit(self.X, self.sample_weight, self.survey.ranges))
        self.require_rows("standardized")
        return self.transformed(Scaling.fit(self.X, self.sample_weight))

    def require_rows(self, purpose: str) -> None:
        """Refuse data whose rows only stand in for statistics."""
        if self.summarized:
            where = ": the rows stay in Dask's partitions" * (self.survey is not None)
            raise ValueError(
                f"{purpose} needs the rows, but data holds only their statistics{where}"
            )

    def take(self, rows: Any) -> Self:
        """Some of the rows, by index or mask. Every task stays declared."""
        self.require_rows("take")
        if not len(rows := np.arange(self.n_rows)[rows]):
            raise ValueError("rows is empty")
        y = self.y if self.sparse_y is None else self.sparse_y
        return self._rows(rows, y[rows], None if self.task is None else self.task[rows])

    def stacked(self) -> Self:
        """The same data with one row for each observed target, task after task."""
        if self.task is not None:
            return self
        task, rows = np.nonzero(self.observed.T)
        return self._rows(rows, self.y[rows, task], task)

    def _rows(self, rows: Any, y: Matrix, task: Array | None) -> Self:
        weights, filled = self.sample_weight[rows], self.filled and self.filled.take(rows)
        return altered(self, X=self.X[rows], y=y, task=task, sample_weight=weights, filled=filled)

    def __repr__(self) -> str:
        layout = "shared" if self.shared else "stand-in" if self.summarized else "stacked"
        return (
            f"Tasks({self.n_tasks} tasks, {self.n_rows} {layout} rows, {self.n_features} features)"
        )


AnyTasks = TypeVar("AnyTasks", bound=Tasks)


def altered(data: AnyTasks, **attributes: Any) -> AnyTasks:
    """The same tasks with some attributes replaced. Arrays are frozen, not checked or copied."""
    stale = ["observed", "filled"] if "X" in attributes else ["observed"]
    stale += ["survey"] * (not attributes.keys().isdisjoint(_ARRAYS))
    stale += ["y", "sparse_y"] * ("y" in attributes)
    other = object.__new__(type(data))
    vars(other).update({name: x for name, x in vars(data).items() if name not in stale})
    other.__setstate__(attributes)
    return other


def with_schema(data: AnyTasks, **fields: Any) -> AnyTasks:
    """The same tasks with some fields of their schema replaced."""
    return altered(data, schema=replace(data.schema, **fields))


def of_partitions(kind: type[AnyTasks], rows: Partitions, names: Sequence[Any] = ()) -> AnyTasks:
    """One pass. Given `names`, those are the tasks, in that order."""
    return _of_survey(kind, surveyed(rows, names), rows.has_ordered_tasks)


def with_names(data: AnyTasks, names: Sequence[Any], *, ordered: bool) -> AnyTasks:
    """Of Dask's partitions: with the tasks in that order, among which further ones have no rows."""
    assert data.survey is not None
    return _of_survey(type(data), data.survey.of_tasks(names), ordered)


def _of_survey(kind: type[AnyTasks], survey: Survey, ordered: bool) -> AnyTasks:
    schema = survey.schema
    data = kind._from_summaries(dict(enumerate(survey.summaries)), None)
    is_alphabetical = len(survey.names) > 1 and isinstance(survey.names[0], str | bytes)
    ordered |= schema.shared or not is_alphabetical
    return altered(
        data, schema=schema, survey=survey, weight_unit=survey.weight_unit, ordered=ordered
    )


def target_shape(data: Tasks) -> tuple[int, ...]:
    """That of y, which stays sparse if it is."""
    return (data.y if data.sparse_y is None else data.sparse_y).shape


def require_room(data: Tasks, copies: int = COPIES, share: float = 1.0) -> float:
    """Refuse to fit that share of the tasks if memory is short; else the predictions' bytes."""
    if data.shared and data.sparse_y is None:
        share *= np.count_nonzero(data.observed) / data.y.size
    return require_predictions(target_shape(data), copies, share)


def real_targets(data: Tasks) -> Array:
    """The targets as numbers, 0 where unobserved."""
    return np.nan_to_num(as_floats(data.y, "y, for a regression loss,", allow_nan=True))


def class_signs(data: Tasks) -> tuple[Array, Array]:
    """The labels as -1 and +1 in their order (0 where unobserved), and the two classes."""
    classes, index = distinct(data.y[data.observed], "y")
    if len(classes) != 2:
        raise ValueError(f"y must hold two classes, but holds {len(classes)}: {preview(classes)}")
    if [label for label in data.class_order if label in classes] == [classes[1], classes[0]]:
        classes, index = classes[::-1], 1 - index
    signs = np.zeros(data.y.shape)
    signs[data.observed] = 2.0 * index - 1.0
    return signs, np.array(classes)


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    """A non-negative weight for each row; ones by default."""
    if sample_weight is None:
        return frozen(np.ones(n_rows))
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return frozen(weights)
