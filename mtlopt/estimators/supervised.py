"""What the supervised estimators share. Each of them only adds parameters and a `_problem`.

They are dataclasses, so that a parameter is declared once and inherited.
"""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_pandas, boolean, one_of
from mtlopt.clock import SHARE_OF_SEARCH, in_time, share_of_time, within
from mtlopt.core.problem import Problem, program_of
from mtlopt.core.progress_bar import progress_bar
from mtlopt.core.solution import Solution, without_memory
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import Tasks, altered, checked_weights, with_schema
from mtlopt.errors import InterceptWarning
from mtlopt.estimators.kernel_parameters import tasks_in
from mtlopt.estimators.repeats import Repeats, merged
from mtlopt.estimators.tables import encoded_table, encoding_of, takes_encoding
from mtlopt.estimators.task_column import TaskColumnEstimator
from mtlopt.memory import refusing_if_exhausted, require_predictions
from mtlopt.models.places import is_refused
from mtlopt.path import path
from mtlopt.tuning.trials import Point
from mtlopt.tuning.weights import searchable, weights_of


@dataclass(eq=False, repr=False, kw_only=True)
class TaskEstimator(TaskColumnEstimator):
    """The parameters and attributes of every regressor and classifier.

    Args:
        task: The name or position of X's column of task labels. With None there is one task, or
            one for each column of a 2-D y, where NaN means unobserved.
        task_names: Further tasks, which have no training samples but may be predicted.
        structure: How the tasks relate: a networkx graph (a tree if directed), `Star`, `Tree` or
            `Graph`. By default a star, in which they are all alike.
        unknown: For a task never seen, "error"; or "average", or its neighbours, as in
            `Solution.predict`.
        missing: For a missing value in a DataFrame's features, "mean" (the column's mean, or its
            commonest category) or "error". A missing value in an array is always an error.
        standardize: Whether the problem is built on z-scores. Predictions take raw inputs.
        tol: The relative duality gap at which to stop.
        method: As in `Problem.solve`.
        time_limit: Seconds for the whole of `fit`, with any search for variances or weights.
        progress: Whether `fit` shows its progress on the terminal.

    Attributes:
        solution_: The `Solution`. With three classes or more, a tuple with one for each class,
            whose `save` writes them as one model.
        gap_: Its proven relative duality gap, or the largest of theirs.
        tasks_: The tasks, in the order of the solution's columns.
    """

    task: str | int | None = None
    task_names: Sequence[Any] | None = None
    structure: Any = None
    unknown: Any = "error"
    missing: str = "mean"
    standardize: bool = True
    tol: float = 1e-6
    method: str = "auto"
    time_limit: float | None = None
    progress: bool = False

    #: The parameters that can change along a warm path: `_data` asks only whether they are None.
    _path_parameters: ClassVar[tuple[str, ...]]

    def _problem(self, data: Tasks) -> Problem:
        raise NotImplementedError

    def _targets(self, y: Any) -> Array:
        raise NotImplementedError

    def _subproblems(self, data: Tasks) -> list[Tasks]:
        return [data]

    @property
    def _has_level(self) -> bool:
        """Whether the model has an intercept or a bias, without which nothing may be centred."""
        return True

    def _prepared(self, data: Tasks) -> Tasks:
        if not boolean(self.standardize, "standardize"):
            return data
        scaling = Scaling.fit(data.X, data.sample_weight)
        return data.transformed(replace(scaling, offset=scaling.offset * self._has_level))

    def _declared_tasks(self) -> list[Any]:
        return [*(() if self.task_names is None else self.task_names), *tasks_in(self.structure)]

    def _weights(self, data: Tasks) -> Point:
        """The regularisation weights in use, from which a search starts."""
        return weights_of(self._problem(data))

    def _search(self, data: Tasks) -> tuple[Point, dict[str, float]]:
        """What a search holds fixed, so that its best point is a whole recipe; and its start."""
        return {}, searchable(self._weights(data), data.n_tasks)

    def _untuned(self) -> Point | None:
        """The point of the untuned model, if that is not where a search starts."""
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve the problem. `sample_weight` multiplies each sample's loss."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Self:
        with self._fitting():
            (solutions,) = self._solved(self._data(X, y, sample_weight, **by_row), [{}], self.tol)
            return self._adopt(solutions)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the earlier one whole."""
        before = vars(self).copy()
        try:
            with (
                progress_bar(type(self).__name__, None, self.progress),
                within(self.time_limit),
                refusing_if_exhausted(),
            ):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _at(self, point: Point) -> Self:
        """With other parameters, and all that it has learnt of the data."""
        other = copy.copy(self)
        for name, value in point.items():
            setattr(other, name, value)
        return other

    def _built(self, data: Tasks) -> Problem:
        """The problem. Data is remarked on only once, so this warning replaces `solve`'s."""
        with share_of_time(SHARE_OF_SEARCH):
            problem = self._problem(data)
        if uncentred := program_of(problem).uncentred():
            message = "is far from zero, and the model has no constant: pass fit_intercept=True"
            warnings.warn(f"{uncentred} {message}", InterceptWarning, stacklevel=2)
        return problem

    def _built_at(self, data: Tasks, point: Point) -> Problem:
        return self._at(point)._built(in_time(data))

    def _solved(
        self, parts: list[Tasks], points: Sequence[Point], tol: float, starts: Any = None
    ) -> list[tuple[Solution, ...]]:
        """For each point's parameters in turn, the solution of each problem."""
        paths = []
        for k, (data, start) in enumerate(zip(parts, starts or [None] * len(parts), strict=True)):
            # Up to twice an even share, since the first makes the factorisations for all.
            with share_of_time(2 / (len(parts) - k + 1)):
                paths.append(
                    path(
                        partial(self._built_at, data),
                        points,
                        tol=tol,
                        method=self.method,
                        start=start,
                    )
                )
        return list(zip(*paths, strict=True))

    def _adopt(self, solutions: Sequence[Solution]) -> Self:
        kept: Any = map(self._kept, solutions)
        self._solutions = tuple(
            replace(s, model=replace(s.model, target=self._target)) for s in kept
        )
        self.solution_ = self._together(self._solutions) if solutions[1:] else self._solutions[0]
        self.gap_ = max(solution.gap for solution in solutions)
        return self

    def _together(self, solutions: tuple[Solution, ...]) -> Any:
        return solutions

    def _weighted(self, data: Tasks) -> Tasks:
        return data

    def _merged(self, data: Tasks) -> tuple[Tasks, Repeats | None]:
        return merged(data)

    def _kept(self, solution: Solution) -> Solution:
        return without_memory(solution)

    def _data(
        self, X: Any, y: Any, sample_weight: Any, weight_unit: float | None = None, **by_row: Any
    ) -> list[Tasks]:
        """The prepared tasks of each problem to solve. They share one matrix of features.

        A fold passes the `weight_unit` of all the samples.
        """
        is_refused(self.unknown)
        X, y = as_pandas(X), as_pandas(y)
        fills = one_of(self.missing, "missing", ("mean", "error")) == "mean"
        table, labels = self._parted(X, reset=True)
        self._encoding = None
        if takes_encoding(table):
            weights = checked_weights(sample_weight, len(table))
            self._encoding = encoding_of(table, weights, fill=fills)
        features = self._numbers(table)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if sp.issparse(y):  # before it is made dense, as the predictions will be
            require_predictions(y.shape)
        targets = self._targets(y)
        if targets.ndim == 2:
            names = getattr(y, "columns", None)
        else:
            names = None if labels is None else self._declared_tasks()
        data = Tasks(features, targets, labels, sample_weight=sample_weight, names=names)
        if self._encoding is not None:
            columns = tuple(name for column in self._encoding for name in column.feature_names)
            data = with_schema(data, input_names=columns, encoding=self._encoding)
        elif hasattr(self, "feature_names_in_"):
            data = with_schema(data, input_names=self._without_task(self.feature_names_in_))
        if labels is not None and isinstance(self.task, str):
            data = with_schema(data, task_column=self.task)
        self.tasks_, self._target = data.names, _target_name(y, X) if targets.ndim == 1 else None
        data = altered(data, weight_unit=weight_unit or data.weight_unit)
        data, self._repeats = self._merged(self._weighted(data, **by_row))
        return self._subproblems(self._prepared(in_time(data)))

    def _numbers(self, table: Any) -> Matrix:
        if self._encoding is None or sp.issparse(table):
            return super()._numbers(table)
        return encoded_table(table, self._encoding)

    def _scores(self, X: Any) -> Array:
        features, labels = self._split(X, reset=False)
        model: Any = self.solution_.model
        return model.decision_function(features, labels, self.unknown)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "solution_")


def _target_name(y: Any, X: Any) -> str | None:
    """The column that `mtlopt score` should read, unless a feature has the same name."""
    name = y.columns[0] if hasattr(y, "columns") else getattr(y, "name", None)
    return name if isinstance(name, str) and name not in getattr(X, "columns", ()) else None
