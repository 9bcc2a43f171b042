"""The one score by which all the models of a comparison are tuned and tested.

It reads only predictions, since the models' own losses differ.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from mtlopt import metrics
from mtlopt.arrays import Array
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks, real_targets
from mtlopt.errors import advice
from mtlopt.tuning.folds import Split

#: What a model takes the targets for. Under "shares" the columns of y are one sample's classes.
Kind = Literal["real", "counts", "classes", "shares"]

#: The default is the AUC only if some task has so many of each class, to tune on.
_LEAST_FOR_AUC = 4


class Predictor(Protocol):
    """A solution, or a fitted estimator that is called as one."""

    def predict(self, X: Any, task: Any = None) -> Array: ...

    def decision_function(self, X: Any, task: Any = None) -> Array: ...


class Criterion(NamedTuple):
    """`measure(model, held_out)` times `sign` is higher for a better model."""

    name: str
    sign: int
    measure: Callable[[Predictor, Tasks], float]

    def utility(self, model: Predictor, held_out: Tasks) -> float:
        return self.sign * self.measure(model, held_out)


def common_kind(kinds: Collection[Kind], scoring: Any) -> Kind:
    """Real-valued models may compete on two classes or on counts, so any other kind prevails."""
    if scoring in ("accuracy", "auc") and "shares" not in kinds:
        return "classes"
    order: tuple[Kind, ...] = ("shares", "classes", "counts")
    return next((kind for kind in order if kind in kinds), "real")


def classes_of(data: Tasks) -> tuple[Any, ...]:
    if data.survey is not None:  # as the workers read them, and no more than three
        return tuple(data.survey.targets.distinct())
    return distinct(data.y[data.observed], "y")[0]


def criterion_for(
    scoring: Any, kinds: Collection[Kind], data: Tasks, splits: Sequence[Split]
) -> Criterion:
    if callable(scoring):
        return Criterion("score", 1, scoring)
    suited = _suited(common_kind(kinds, scoring), data)
    if scoring is None:
        scoring = next(name for name in suited if _is_a_default(name, kinds, data, splits))
    if not isinstance(scoring, str) or scoring not in suited:
        names = ", ".join(suited) + advice(", or a function (model, held_out)", shell="")
        raise ValueError(f"the score {scoring!r:.60} does not suit these models: use {names}")
    return Criterion(scoring, *suited[scoring])


def _suited(kind: Kind, data: Tasks) -> dict[str, tuple[int, Callable[..., float]]]:
    """The sign and the measure of each score, in the order of preference."""
    if kind == "shares":
        return {"accuracy": (1, _softmax_accuracy)}
    if kind == "classes":
        if len(classes := classes_of(data)) != 2:
            return {"accuracy": (1, _accuracy)}
        is_numeric = data.y.dtype.kind in "biuf"
        accuracy = partial(_thresholded_accuracy, np.mean(classes)) if is_numeric else _accuracy
        return {"auc": (1, partial(_auc, classes[1])), "accuracy": (1, accuracy)}
    counts = {"deviance": (-1, partial(_pooled, metrics.poisson_deviance))}
    return (counts if np.min(real_targets(data)) >= 0 else {}) | {
        "mse": (-1, partial(_pooled, metrics.mse)),
        "nmse": (-1, _normalized_mse),
        "mae": (-1, partial(_pooled, metrics.mae)),
        "r2": (1, _r2),
    }


def _is_a_default(name: str, kinds: Collection[Kind], data: Tasks, splits: Sequence[Split]) -> bool:
    if name == "deviance":  # any other model may predict a negative count
        return set(kinds) == {"counts"}
    if name == "mse":  # columns of targets may differ in their units
        return not data.shared or data.n_tasks == 1
    return name != "auc" or all(
        _rarer_class(data, train) >= _LEAST_FOR_AUC and _rarer_class(data, test)
        for train, test in splits
    )


def _rarer_class(data: Tasks, rows: Array) -> int:
    """Its number of samples, in the task that has the most."""
    part, positive = data.take(rows), classes_of(data)[1]

    def count(y: Array, sample_weight: Array) -> int:
        return int(np.bincount(y[sample_weight > 0] == positive, minlength=2).min())

    counts = metrics.by_task(count, part.y, task=part.task, sample_weight=part.sample_weight)
    return max(counts.values(), default=0)


def _response(method: Callable[..., Array], data: Tasks) -> Array:
    labels = None if data.task is None else np.array(data.names, dtype=object)[data.task]
    return method(data.X, labels)


def _over_entries(metric: Callable[..., float], y: Array, predicted: Array, data: Tasks) -> float:
    weights = (data.observed.T * data.sample_weight).T
    return metric(y.ravel(), predicted.ravel(), weights.ravel())


def _pooled(metric: Callable[..., float], model: Predictor, data: Tasks) -> float:
    return _over_entries(metric, real_targets(data), _response(model.predict, data), data)


def _r2(model: Predictor, data: Tasks) -> float:
    """Over all samples; or for columns of targets, its mean over the columns."""
    if not data.shared:
        return _pooled(metrics.r2, model, data)
    arrays = data.y.astype(float), _response(model.predict, data)
    each = metrics.by_task(metrics.r2, *arrays, task=None, sample_weight=data.sample_weight)
    return metrics.defined_mean(each.values())


def _normalized_mse(model: Predictor, data: Tasks) -> float:
    return 1 - _r2(model, data)


def _accuracy(model: Predictor, data: Tasks) -> float:
    return _over_entries(metrics.accuracy, data.y, _response(model.predict, data), data)


def _thresholded_accuracy(midpoint: float, model: Predictor, data: Tasks) -> float:
    """A real prediction stands for the nearer of the two labels."""
    called = _response(model.predict, data) > midpoint
    return _over_entries(metrics.accuracy, data.y > midpoint, called, data)


def _softmax_accuracy(model: Predictor, data: Tasks) -> float:
    scores = _response(model.decision_function, data)
    return metrics.softmax_accuracy(real_targets(data), scores, data.sample_weight)


def _auc(positive: Any, model: Predictor, data: Tasks) -> float:
    """The mean over the tasks that hold both classes."""

    def area(y: Array, scores: Array, sample_weight: Array) -> float:
        return metrics.auc(y == positive, scores, sample_weight)

    scores = _response(model.decision_function, data)
    areas = metrics.by_task(area, data.y, scores, task=data.task, sample_weight=data.sample_weight)
    return metrics.defined_mean(areas.values())
