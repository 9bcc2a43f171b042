"""How a cross-validating estimator scores a fold. Higher is better."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing

from mtlopt import metrics
from mtlopt.arrays import EPSILON, Array, dense
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks, checked_weights
from mtlopt.estimators.class_weights import class_weighted
from mtlopt.estimators.task_column import task_column
from mtlopt.formulations.losses import has_log_link, named_loss, parameters_in
from mtlopt.language.expressions import Block
from mtlopt.language.loss import function_of
from mtlopt.language.losses import quantile_loss


def fold_score(
    estimator: Any, scoring: Any, X: Any, y: Any, weights: Array | None, exposure: Array | None
) -> float:
    """By default the loss that the predictions are meant to minimise, or else `score`."""
    loss = getattr(estimator, "loss", "squared")
    if scoring is None and hasattr(estimator, "predict_proba"):
        return -_log_loss(estimator, X, dense(y), weights)
    if scoring is None and loss != "squared" and not is_classifier(estimator):
        return -_regression_loss(estimator, X, dense(y), weights, exposure)
    if exposure is not None:  # a scorer sees rates, each weighing as much as its exposure
        estimator = estimator._at({"_has_exposure": False})
        y = (dense(y).T / np.where(exposure > 0, exposure, 1.0)).T
        weights = exposure if weights is None else exposure * weights
    scorer = check_scoring(estimator, scoring)
    try:
        return scorer(estimator, X, y, **({} if weights is None else {"sample_weight": weights}))
    except ValueError:
        is_of_classes = is_classifier(estimator) and np.ndim(y) == 1
        if not is_of_classes or not len(absent := np.setdiff1d(estimator.classes_, y)):
            raise
    # Scores of probabilities need every class in y, so each absent one gets a weightless sample.
    rows = np.append(np.arange(len(y)), np.zeros(len(absent), int))
    padded = np.append(checked_weights(weights, len(y)), np.zeros(len(absent)))
    return scorer(estimator, _safe_indexing(X, rows), np.append(y, absent), sample_weight=padded)


def _log_loss(estimator: Any, X: Any, y: Array, weights: Array | None) -> float:
    """With the estimator's class weights. A class that training lacked has almost no chance."""
    chances = estimator.predict_proba(X)
    if y.size == len(y):
        y = y.ravel()
        own = (chances * (y[:, None] == estimator.classes_)).sum(axis=1)
    else:
        own = np.maximum(chances, 1 - chances)
        own = np.where(y == estimator.predict(X), own, np.minimum(chances, 1 - chances))
    rows = Tasks(np.zeros((len(y), 1)), y, sample_weight=weights)
    each = -np.log(np.maximum(own.T[rows.observed.T], EPSILON))
    class_weight = estimator.class_weight
    if hasattr(class_weight, "items"):
        class_weight = {label: w for label, w in class_weight.items() if (y == label).any()}
    rows = class_weighted(rows, class_weight).stacked()
    losses = metrics.by_task(metrics.mean, each, task=rows.task, sample_weight=rows.sample_weight)
    return metrics.defined_mean(losses.values())


def _regression_loss(
    estimator: Any, X: Any, y: Array, weights: Array | None, exposure: Array | None
) -> float:
    """A user's own loss, a deviance, the pinball loss, or else the absolute error."""
    predicted = estimator.predict(X, exposure).reshape(len(y), -1)
    y = y.reshape(predicted.shape).astype(float)
    metric: Callable[..., float] = metrics.mae
    arrays = [y, predicted]
    if estimator.loss == "poisson":
        metric = metrics.poisson_deviance
    elif not isinstance(estimator.loss, str) or has_log_link(estimator.loss):
        metric, arrays = metrics.mean, [_own_loss(estimator, predicted, y)]
    elif y.shape[1] > 1:  # so that each target counts alike
        spread = np.ma.masked_invalid(y).std(axis=0).filled(0.0)
        varies = spread > EPSILON * np.nanmax(np.abs(y), 0, initial=0)
        arrays = [x / np.where(varies, spread, np.nan) for x in arrays]
    if estimator.loss == "quantile":
        metric = metrics.pinball
        arrays.append(np.broadcast_to(_quantiles(estimator, X, y), y.shape))
    losses = metrics.by_task(metric, *arrays, task=None, sample_weight=weights)
    return metrics.defined_mean(losses.values())


def _own_loss(estimator: Any, predicted: Array, y: Array) -> Array:
    rows = Tasks(np.zeros((len(y), 1)), y)
    loss = named_loss(estimator.loss, rows, Block("f"), False, parameters_in(estimator))
    scores = {"exp": np.log, "logistic": logit}.get(loss.link, np.asarray)(predicted)
    if not isinstance(estimator.loss, str):
        return np.where(np.isnan(y), np.nan, loss.value(scores, y))
    halves = function_of(loss, np.nan_to_num(y), np.zeros((1, 1), int), np.ones(())).each(scores)
    return np.where(np.isnan(y), np.nan, 2 * halves)


def _quantiles(estimator: Any, X: Any, y: Array) -> Array:
    """Each target's tau, which the loss itself matches to the tasks."""
    task = task_column(X, estimator.task)
    rows = Tasks(np.zeros((len(y), 1)), np.zeros(y.shape), task, names=estimator.tasks_)
    tau = quantile_loss(rows, Block("W"), 0.5 if estimator.tau is None else estimator.tau).tau
    return tau if task is None or not tau.ndim else tau[positions(task, estimator.tasks_), None]
