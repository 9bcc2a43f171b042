"""Moving a fitted quantile so that it holds its share of new samples.

A flexible fit passes through many of its samples, and each of those would have been missed half the
time had it been new. So its 0.9 quantile may hold 60% of new samples, though 90% of its own. The
quantile of the held-out residuals is the constant that puts this right.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import check_time, dropped_when_due, in_time, warn_if_late
from mtlopt.data.tasks import Tasks, altered
from mtlopt.estimators.splitters import order_by_values
from mtlopt.estimators.target_scaling import TargetUnits
from mtlopt.tuning.folds import USUAL_FOLDS


def calibrated(model: Any, data: Tasks, tau: Array, fit: Callable[[Tasks], Any]) -> Any:
    """The model with its intercepts moved. `fit` gives the like model of other samples.

    Tasks with the same tau move together, but each column of a matrix y moves alone.
    """
    residuals, tau = np.full(data.y.shape, np.nan), np.broadcast_to(tau, data.n_tasks)
    with dropped_when_due():
        for test, own in _held_out_residuals(data, fit):
            residuals[test] = own
    warn_if_late("left out some of the folds that calibrate the quantile")
    shift = np.zeros(data.n_tasks)
    if data.task is None:
        for t, column in enumerate(residuals.T):
            shift[t] = _quantile(column, data.sample_weight, tau[t])
    else:
        for level in np.unique(tau):
            rows = tau[data.task] == level
            shift[tau == level] = _quantile(residuals[rows], data.sample_weight[rows], level)
    return TargetUnits(shift, np.ones(())).restored(model)


def _held_out_residuals(data: Tasks, fit: Callable[[Tasks], Any]) -> Iterator[tuple[Array, Array]]:
    """Each fold's samples that count, and their residuals; none if no other is left to train on."""
    has_target = ~np.isnan(data.y).reshape(data.n_rows, -1).all(axis=1)
    rows = np.flatnonzero(has_target & (data.sample_weight > 0))
    if len(rows) < 2:
        return
    task = np.zeros(len(rows), int) if data.task is None else data.task[rows]
    rows = rows[order_by_values(data.X[rows], data.y[rows], data.sample_weight[rows], task)]
    for fold in range(min(USUAL_FOLDS, len(rows))):
        test, weights = rows[fold::USUAL_FOLDS], data.sample_weight.copy()
        weights[test] = 0
        check_time()
        model = in_time(fit(altered(data, sample_weight=weights)))
        own = None if data.task is None else data.task[test]
        yield test, data.y[test] - model.scores(data.X[test], own)


def _quantile(values: Array, weights: Array, tau: float) -> float:
    """Of the values that are not NaN, and 0 of none. It is continuous in values and weights."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if not len(order):
        return 0.0
    shares = weights[order] / weights[order].sum()
    return float(np.interp(tau, np.cumsum(shares) - shares / 2, values[order]))
