"""scikit-learn estimators in a comparison: ours, which take the task, and others', which do not."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.data.tasks import Tasks
from mtlopt.estimators.task_column import TaskColumnEstimator
from mtlopt.experiments.criteria import Kind, classes_of
from mtlopt.experiments.entrants import Entrant, Fitted, Training
from mtlopt.tuning.dead_blocks import zero_blocks

_MOST_INDEX = np.iinfo(np.int32).max


@dataclass(frozen=True)
class EstimatorEntrant(Entrant):
    estimator: Any

    def kind(self, data: Tasks, training: Training, *, by_predictions: bool) -> Kind:
        if is_classifier(self.estimator):
            return "classes"
        counts = (
            getattr(part, "loss", None) == "poisson" or get_tags(part).target_tags.positive_only
            for part in _parts(self.estimator)
        )
        return "counts" if any(counts) else "real"

    def fit(self, data: Tasks, groups: Array | None, training: Training) -> Fitted:
        data, template = training.prepared(data), clone(self.estimator)
        takes_task = False
        for part in _parts(template):
            own = part.get_params(deep=False)
            if own.get("random_state", 0) is None:
                part.set_params(random_state=training.seed)
            if isinstance(part, TaskColumnEstimator):
                takes_task = True
                part.set_params(task=None if data.shared else 0)
        model = FittedEstimator(data.schema, data.ordered, takes_task, [])
        X, by_sample = model.table(data.X, data.task), (data.sample_weight, groups)
        if takes_task:
            y = pd.DataFrame(data.y, columns=list(data.names)) if data.shared else data.y
            model.estimators.append(_fitted(template, X, y, *by_sample))
        elif not data.shared or _takes_all_columns(template, data):
            model.estimators.append(_fitted(template, X, data.y, *by_sample))
        else:
            model.estimators.extend(_by_column(template, X, data, groups))
        final = _final(model.estimators[0])
        dead = zero_blocks(final.solution_) if hasattr(final, "solution_") and takes_task else ()
        return Fitted(model, dict(getattr(model.estimators[0], "best_params_", {})), dead)


@dataclass(frozen=True, eq=False)
class FittedEstimator:
    """Called as a solution is. `estimators` holds one, or one for each column of targets."""

    schema: Schema
    is_ordered: bool
    takes_task: bool
    estimators: list[Any]

    def predict(self, X: Any, task: Any = None) -> Array:
        table = self._inputs(X, task)
        return self._joined([estimator.predict(table) for estimator in self.estimators])

    def decision_function(self, X: Any, task: Any = None) -> Array:
        table = self._inputs(X, task)
        return self._joined([_decisions(estimator, table) for estimator in self.estimators])

    def table(self, X: Matrix, task: Array | None) -> Any:
        """What the estimator is given: for ours, the task and then the features."""
        if sp.issparse(X) and max(X.nnz, *X.shape) <= _MOST_INDEX:  # as LIBLINEAR and trees need
            X = sp.csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
        if task is None or not self.takes_task:
            return X.copy()  # an estimator may write to it
        names = self.schema.names
        are_numbers = all(type(name) is int and float(name) == name for name in names)
        if are_numbers or sp.issparse(X):
            column = (np.array(names, float)[task] if are_numbers else task)[:, None]
            return sp.hstack([column, X], format="csr") if sp.issparse(X) else np.c_[column, X]
        frame = pd.DataFrame(X, columns=range(1, X.shape[1] + 1))
        frame.insert(0, 0, pd.Categorical.from_codes(task, list(names), ordered=self.is_ordered))
        return frame

    def _inputs(self, X: Any, task: Any) -> Any:
        features = self.schema.features(X)
        index = self.schema.task_index(task, features.shape[0]) if self.takes_task else None
        return self.table(features, index)

    def _joined(self, responses: list[Array]) -> Array:
        return np.column_stack(responses) if self.schema.shared else np.asarray(responses[0])


def _parts(estimator: Any) -> list[Any]:
    """It, and the estimators inside it."""
    inside = estimator.get_params().values()
    return [estimator, *(part for part in inside if isinstance(part, BaseEstimator))]


def _final(fitted: Any) -> Any:
    """What makes the predictions, inside any searches and pipelines."""
    if isinstance(fitted, Pipeline):
        return _final(fitted[-1])
    return _final(fitted.best_estimator_) if hasattr(fitted, "best_estimator_") else fitted


def _takes_all_columns(estimator: Any, data: Tasks) -> bool:
    if not all(get_tags(part).target_tags.single_output for part in _parts(estimator)):
        if not data.observed.all():
            raise ValueError("it fits all the columns of targets at once, but some are missing")
        return True
    is_able = get_tags(estimator).target_tags.multi_output and not is_classifier(estimator)
    return bool(is_able and data.observed.all() and data.n_tasks > 1)


def _by_column(template: Any, X: Matrix, data: Tasks, groups: Array | None) -> list[Any]:
    fitted = []
    for y, known in zip(data.y.T, data.observed.T, strict=True):
        rows = np.flatnonzero(known & (data.sample_weight > 0))
        targets = np.array(y[rows].tolist())
        if is_classifier(template) and len(set(targets)) == 1:
            fitted.append(_OneClass(targets[0], targets[0] == classes_of(data)[-1]))
        else:
            own = data.sample_weight[rows], None if groups is None else groups[rows]
            fitted.append(_fitted(clone(template), X[rows], targets, *own))
    return fitted


def _fitted(estimator: Any, X: Any, y: Any, sample_weight: Array, groups: Array | None) -> Any:
    arguments: dict[str, Any] = {}
    if (sample_weight != 1).any():
        arguments = dict.fromkeys(_routes(estimator, "sample_weight"), sample_weight.copy())
        if not arguments:
            message = "it takes no sample weights, so all samples of positive weight count alike"
            warnings.warn(message, stacklevel=1)
            rows = np.flatnonzero(sample_weight)
            X, y, groups = X[rows], y[rows], None if groups is None else groups[rows]
    if groups is not None:
        arguments |= dict.fromkeys(_routes(estimator, "groups"), groups)
    estimator.fit(X, y.copy(), **arguments)
    return estimator


def _routes(estimator: Any, name: str) -> list[str]:
    """The keywords of `fit` by which an argument reaches the parts that take it."""
    if isinstance(estimator, Pipeline):
        steps = ((step, part) for step, part in estimator.steps if hasattr(part, "fit"))
        return [f"{step}__{route}" for step, part in steps for route in _routes(part, name)]
    if name in inspect.signature(estimator.fit).parameters:
        return [name]
    if not (hasattr(estimator, "refit") and hasattr(estimator, "estimator")):
        return []
    # A search keeps the groups for its splitter, and passes all else on.
    if name == "groups":
        return [name] if "Group" in type(estimator.cv).__name__ else []
    return _routes(estimator.estimator, name)


def _decisions(estimator: Any, X: Any) -> Array:
    """Higher for the later of two classes."""
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X)
    if not hasattr(estimator, "predict_proba"):
        predicted = estimator.predict(X)
        return predicted == estimator.classes_[-1] if is_classifier(estimator) else predicted
    probabilities = estimator.predict_proba(X)
    if isinstance(probabilities, list):  # one for each column of labels
        return np.column_stack([each[:, -1] for each in probabilities])
    return probabilities[:, 1] if np.ndim(estimator.predict(X[:1])) == 1 else probabilities


@dataclass(frozen=True)
class _OneClass:
    """For a column of labels that are all alike, which few classifiers take."""

    label: Any
    is_positive: bool

    def predict(self, X: Matrix) -> Array:
        return np.full(X.shape[0], self.label)

    def decision_function(self, X: Matrix) -> Array:
        return np.full(X.shape[0], np.inf if self.is_positive else -np.inf)
