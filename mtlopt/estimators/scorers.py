"""scikit-learn's metrics and scorers, task by task."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length
from sklearn.utils.metadata_routing import MetadataRequest

from mtlopt import metrics
from mtlopt.arrays import Array, as_floats, as_pandas, boolean, dense, one_of, preview
from mtlopt.data.encoding import in_order
from mtlopt.data.schema import distinct, task_labels
from mtlopt.estimators.task_column import task_column


def task_scores(
    metric: Callable[..., float],
    y_true: Any,
    y_pred: Any,
    task: Any = None,
    *,
    sample_weight: Any = None,
) -> dict[Any, float]:
    """Each task's value of a metric, by the task's name.

    Args:
        metric: A function of `(y_true, y_pred)`, such as `sklearn.metrics.r2_score`.
        y_true: The targets.
        y_pred: Predictions or scores, as the metric needs.
        task: Each sample's task label. Without it, each column of `y_true` is a task, and its NaN
            entries are left out.
        sample_weight: Passed on to the metric, if given. A task with no weight is left out.
    """
    y_true, y_pred, task = map(as_pandas, (y_true, y_pred, task))
    check_consistent_length(y_true, y_pred, task, sample_weight)
    true, predicted = dense(y_true), dense(in_order(y_pred, getattr(y_true, "columns", ())))
    weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
    if task is not None:
        names, task = task_labels(task)
    elif true.ndim == 2 and true.shape == predicted.shape:
        names = tuple(getattr(y_true, "columns", range(true.shape[1])))
    else:
        raise ValueError(
            "task is required, unless y_true and y_pred both have a column for each task: their "
            f"shapes are {true.shape} and {predicted.shape}"
        )
    scores = metrics.by_task(metric, true, predicted, task=task, sample_weight=weights)
    return {names[t]: float(score) for t, score in scores.items()}


def make_task_scorer(
    metric: Callable[..., float],
    task: str | int | None = None,
    *,
    response_method: str = "predict",
    greater_is_better: bool = True,
) -> Callable[..., float]:
    """A `scoring=` that averages a metric over the tasks, leaving out those where it is NaN.

    Under metadata routing it takes `sample_weight`, and passes an `exposure` on to `predict`.

    Args:
        metric: A function of `(y_true, y_pred)`.
        task: The name or position of X's column of task labels; None for a 2-D y.
        response_method: "predict", "decision_function" or "predict_proba".
        greater_is_better: False for a loss, which is then negated.
    """
    one_of(response_method, "response_method", ("predict", "decision_function", "predict_proba"))
    sign = 1 if boolean(greater_is_better, "greater_is_better") else -1
    return _TaskScorer(metric, task, response_method, sign)


def aligned(y: Any, predicted: Array, estimator: Any) -> Array:
    """True targets laid out as an estimator's predictions are, with columns matched by name."""
    tasks = getattr(estimator[-1] if hasattr(estimator, "steps") else estimator, "tasks_", ())
    columns = list(getattr(y := as_pandas(y), "columns", ()))
    are_named = all(names != list(range(len(names))) for names in (columns, list(tasks)))
    if len(columns) > 1 and are_named and set(columns) != set(tasks):
        raise ValueError(f"y has the columns {preview(columns)}, not the tasks {preview(tasks)}")
    targets = dense(in_order(y, tasks))
    is_one_column = targets.size == predicted.size == len(predicted)
    return targets.reshape(predicted.shape) if is_one_column else targets


@dataclass(eq=False)
class _TaskScorer:
    metric: Callable[..., float]
    task: str | int | None
    response_method: str
    sign: int
    weights_request: bool | str | None = True

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None
    ) -> float:
        by_row = {} if exposure is None else {"exposure": exposure}
        response = getattr(estimator, self.response_method)(X, **by_row)
        if self.response_method == "predict_proba" and np.ndim(y) == 1 and response.shape[1] == 2:
            response = response[:, 1]
        y, task = aligned(y, np.asarray(response), estimator), task_column(X, self.task)
        metric = self._told_the_classes(estimator, y)
        scores = task_scores(metric, y, response, task, sample_weight=sample_weight)
        return self.sign * metrics.defined_mean(scores.values())

    def _told_the_classes(self, estimator: Any, y: Array) -> Callable[..., float]:
        """A small task may lack a class, and a metric of scores must know their columns."""
        if self.response_method == "predict" or not hasattr(estimator, "classes_"):
            return self.metric
        labels = inspect.signature(self.metric).parameters.get("labels")
        if labels is None or labels.default is not None:
            return self.metric
        classes = estimator.classes_ if y.ndim == 1 else distinct(y[y == y], "y")[0]
        return partial(self.metric, labels=classes)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """As for scikit-learn's scorers. Unlike them, it asks for the weights by default."""
        self.weights_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="make_task_scorer")
        request.score.add_request(param="sample_weight", alias=self.weights_request)
        request.score.add_request(param="exposure", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """What a search asks of each of several scorers, when routing is off."""
        return True
