"""Every measure of predictions against targets, and how one is taken task by task.

Tuning, the estimators and `mtlopt score` only choose among these. A metric takes arrays with an
entry for each sample, as scikit-learn's do. It is NaN where the samples leave it undefined.
"""

import math
from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import TypeVar

import numpy as np
from scipy.special import kl_div

from mtlopt.arrays import Array

Value = TypeVar("Value")


def mean(each: Array, sample_weight: Array | None = None) -> float:
    """A sample of weight 0 is left out, even if its entry is not finite."""
    weights = np.ones(len(each)) if sample_weight is None else sample_weight
    counts = weights > 0
    return float(np.average(each[counts], weights=weights[counts])) if counts.any() else math.nan


def mse(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    return mean((y - predicted) ** 2, sample_weight)


def mae(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    return mean(np.abs(y - predicted), sample_weight)


def r2(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    """One less the squared error, as a share of that of the targets' own mean."""
    counted = y if sample_weight is None else y[sample_weight > 0]
    if not len(counted) or not np.ptp(counted):
        return math.nan
    baseline = np.full(len(y), mean(y, sample_weight))
    return 1 - mse(y, predicted, sample_weight) / mse(y, baseline, sample_weight)


def poisson_deviance(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    return 2 * mean(kl_div(y, predicted), sample_weight)


def pinball(y: Array, predicted: Array, tau: Array, sample_weight: Array | None = None) -> float:
    return mean((y - predicted) * (tau - (y < predicted)), sample_weight)


def accuracy(y: Array, predicted: Array, sample_weight: Array | None = None) -> float:
    return mean(y == predicted, sample_weight)


def softmax_accuracy(Y: Array, scores: Array, sample_weight: Array | None = None) -> float:
    """The share of each sample that is in its class of highest score. Classes are columns."""
    return mean(Y[np.arange(len(Y)), scores.argmax(axis=1)], sample_weight)


def auc(is_positive: Array, scores: Array, sample_weight: Array | None = None) -> float:
    """The Mann-Whitney statistic: how often a positive outscores a negative, ties counting half."""
    weights = 1.0 if sample_weight is None else sample_weight
    rank = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(rank, weights * x) for x in (is_positive, ~is_positive))
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else math.nan


def f1(is_positive: Array, is_called: Array) -> float:
    total = int(is_positive.sum() + is_called.sum())
    return 2 * int((is_positive & is_called).sum()) / total if total else math.nan


def by_task(
    metric: Callable[..., Value],
    *arrays: Array,
    task: Array | None,
    sample_weight: Array | None = None,
) -> dict[int, Value]:
    """A metric of each task's entries of the arrays, by its position. One with none is left out.

    Args:
        metric: It is passed `sample_weight` only if there is one.
        *arrays: The targets first.
        task: Each sample's task, by position. With None each column is a task, and the entries at
            which the targets are missing are left out.
        sample_weight: For each sample.
    """
    groups: list[tuple[Array, int | EllipsisType]]
    if task is None:
        groups = [(np.flatnonzero(y == y), t) for t, y in enumerate(arrays[0].T)]
    else:
        ends = np.cumsum(np.bincount(task))[:-1]
        groups = [(samples, ...) for samples in np.split(np.argsort(task, kind="stable"), ends)]
    found = {}
    for t, (samples, column) in enumerate(groups):
        weights = {} if sample_weight is None else {"sample_weight": sample_weight[samples]}
        if len(samples) and all(each.any() for each in weights.values()):
            found[t] = metric(*(array[samples, column] for array in arrays), **weights)
    return found


def defined_mean(values: Iterable[float]) -> float:
    """The mean of those that are not NaN: of tasks, say, each of which then counts alike."""
    defined = [value for value in values if not math.isnan(value)]
    return float(np.mean(defined)) if defined else math.nan
