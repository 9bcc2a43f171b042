"""Folds of Dask's partitions, and their scores, which the workers sum in one pass.

The scores include the data's offset. The AUC counts as tied the samples that share one of 4,096
bins of about equal size in their task, which moves it by at most half the share of such pairs.
"""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import parallel_config
from scipy.special import expit, kl_div

from mtlopt import metrics
from mtlopt.arrays import Array, one_of, positive_integer
from mtlopt.data.batches import Batch
from mtlopt.data.hashed_splits import HashedRows, HashedSplit, hashed_split
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks
from mtlopt.language.loss import Loss, function_of, is_entrywise, is_of_residuals, without_data
from mtlopt.language.losses import squared_loss
from mtlopt.models.linked import LINKS
from mtlopt.path import path
from mtlopt.sums.partitioned.workers import like_y
from mtlopt.tuning.builder import Builder
from mtlopt.tuning.folds import USUAL_FOLDS
from mtlopt.tuning.trials import Point, Scored

#: Each score's sign: times that, higher is better.
SIGNS = dict.fromkeys(("loss", "relative_loss", "mse", "nmse", "mae", "deviance"), -1)
SIGNS |= dict.fromkeys(("r2", "accuracy", "auc"), 1)
_BINS, _MOST_BINS = 4096, 1 << 21
_ERRORS: dict[str, Callable[[Array, Array], Array]] = {
    "mae": lambda y, predicted: np.abs(y - predicted),
    "deviance": lambda y, predicted: 2 * kl_div(y, predicted),
}


def suited_scores(data: Tasks, is_real: bool) -> list[str]:
    """Those that read only predictions: of numbers, or else of classes."""
    assert data.survey is not None
    values = data.survey.targets.distinct()
    errors = ["mse", "nmse", "mae", "r2", *["deviance"] * bool(values[0] >= 0)]
    return errors * is_real + ["accuracy", "auc"] * (len(values) == 2)


def score_name(scoring: Any, losses: Sequence[Loss], data: Tasks) -> str:
    """By default, as in memory."""
    if callable(scoring):
        raise ValueError("a function as scoring needs the rows in memory: on Dask, name a score")
    if not all(loss.data.summarized and loss.data.names == data.names for loss in losses):
        raise ValueError("on Dask, every loss that predicts must be of the data that is split")
    first = losses[0]
    is_alone, is_real = len(losses) == 1, not any(loss.classifies for loss in losses)
    is_by_target = is_alone and is_real and first.link == "identity" and data.schema.shared
    suited = ["relative_loss"] * is_by_target
    is_plain = is_alone and type(first) is squared_loss and first.tasks is None
    suited += ["mse"] * (is_plain and first.reduce != "task_mean")
    suited += ["loss"] * all(is_entrywise(type(loss)) for loss in losses)
    if len({(loss.link, loss.classifies) for loss in losses}) == 1:
        suited += suited_scores(data, is_real)
    if scoring is not None and one_of(scoring, "scoring", SIGNS) not in suited:
        names = list(dict.fromkeys(suited))
        raise ValueError(f"scoring={scoring!r} does not suit this problem: use one of {names}")
    return scoring or suited[0]


@dataclass(frozen=True, eq=False)
class HashedFold:
    builder: Builder
    training: Tasks
    test: HashedRows
    scoring: str
    losses: Sequence[Loss]
    solving: dict[str, Any]

    def __call__(self, points: list[Point], start: Any) -> Scored:
        build = partial(self.builder.problem, self.training)
        fits = path(build, points, start=start, **self.solving)
        scores = held_out_scores(self.scoring, self.losses, fits, self.training, self.test)
        return Scored([SIGNS[self.scoring] * x for x in scores], [x.gap for x in fits], fits[-1])


@contextmanager
def in_turn_on_dask(data: Tasks, n_jobs: int | None) -> Iterator[int | None]:
    """Each pass keeps all of Dask's workers busy, so joblib then runs one job at a time."""
    if data.survey is None:
        yield n_jobs
        return
    with parallel_config("sequential"):
        yield None


def hashed_folds(cv: Any, data: Tasks, groups: Any, seed: int) -> list[HashedSplit]:
    if not isinstance(cv, numbers.Number | None):
        raise ValueError("on Dask, cv must be a number of folds, which come from a hash")
    if (count := positive_integer(USUAL_FOLDS if cv is None else cv, "the number of folds")) < 2:
        raise ValueError("cv must be at least 2 folds")
    return [hashed_split(data, groups, [seed], k / count, (k + 1) / count) for k in range(count)]


def held_out_scores(
    name: str, losses: Sequence[Loss], fits: Sequence[Any], training: Tasks, test: HashedRows
) -> list[float]:
    """Of some solutions, in one pass. They were fitted to `training`, or to steps from it."""
    survey, models = training.survey, [fit.model for fit in fits]
    assert survey is not None
    if any(model.schema.steps != models[0].schema.steps for model in models):
        return [held_out_scores(name, losses, [fit], training, test)[0] for fit in fits]
    T, is_shared = training.n_tasks, training.schema.shared
    tasks = {label: slice(t, t + 1) for t, label in enumerate(training.names)}
    levels = survey.targets.mean
    if name in ("r2", "nmse") and not is_shared:
        levels = np.full(T, survey.targets.total.sum() / survey.targets.weight.sum())
    summed = [_Summed(loss) for loss in losses]
    measures = [
        _Measure(
            name,
            summed,
            {0: slice(0, T)} if is_shared else tasks,
            model.linear_form(),
            _link_of(model),
            levels,
            survey.targets.distinct(),
            _moments(model, training) if name == "auc" else (levels, levels),
        )
        for model in models
    ]
    rows = test.partitions.read_by(steps=models[0].schema.steps)
    sums = rows.reduce(partial(_each, measures), partial(np.sum, axis=0))
    return [each.score(own, is_shared) for each, own in zip(measures, sums, strict=True)]


def _link_of(model: Any) -> str | None:
    first = getattr(model, "links", ["identity"])[0]
    return first if isinstance(first, str) and model.classes is None else None


def _moments(model: Any, training: Tasks) -> tuple[Array, Array]:
    """The mean and the standard deviation of each task's training scores, offsets included."""
    assert training.survey is not None
    X, targets = training.X, training.survey.targets
    for step in model.schema.steps[len(training.schema.steps) :]:  # each is affine
        X = step(X)
    scores = model.scores(X, training.task)
    task, totals = np.asarray(training.task), np.where(targets.weight > 0, targets.weight, 1.0)
    means = np.bincount(task, training.sample_weight * scores, len(totals)) / totals
    squares = np.bincount(task, training.sample_weight * (scores - means[task]) ** 2, len(totals))
    # The offsets' spread is not kept, but the mean of their exponentials tells of it.
    excess = targets.log_exposure - np.log(totals) - targets.offset / totals
    spread = np.sqrt(squares / totals + 2 * np.maximum(excess, 0))
    return means + targets.offset / totals, np.where(spread > 0, spread, 1.0)


class _Summed:
    """A loss without its data, and the tasks that it counts."""

    def __init__(self, loss: Loss) -> None:
        names = loss.data.names
        self.loss = without_data(loss)
        own = names if loss.tasks is None else loss.tasks
        self.counts = np.isin(np.arange(len(names)), positions(np.array(own, object), names))

    def each(self, scores: Array, y: Array, task: Array) -> Array:
        counts = like_y(1.0 * self.counts[task])
        function = function_of(self.loss, like_y(y), like_y(task), counts)
        values = function.each(like_y(scores - y * is_of_residuals(self.loss)))
        return np.where(counts, values, 0.0).T.reshape(y.shape)


def _each(measures: Sequence["_Measure"], batch: Batch) -> Array:
    with np.errstate(all="ignore"):  # a poor model may overflow, and then scores inf
        return np.array([measure(batch) for measure in measures])


@dataclass(frozen=True, eq=False)
class _Measure:
    """One model's sums on a batch, with a column for each task; and its score from their totals.

    Attributes:
        link: From scores to predictions; None for classes.
        levels: By task, the constant prediction that a relative score is measured against.
        values: The distinct targets, if there are two.
        moments: Of each task's scores, which place the AUC's bins.
    """

    name: str
    losses: Sequence[_Summed]
    tasks: dict[Any, slice]
    coefficients: tuple[Array, Array]
    link: str | None
    levels: Array
    values: Array
    moments: tuple[Array, Array]

    def __call__(self, batch: Batch) -> Array:
        y, (W, b), T = batch.y, self.coefficients, len(self.levels)
        scores, task = np.zeros(y.shape), np.zeros(y.shape, np.intp)
        for label, run in batch.runs.items():
            if own := self.tasks.get(label):  # a new one fails the pass's fingerprint
                scores[:, run] = W[:, own].T @ batch.X[:, run] + b[own, None]
                task[:, run] = np.arange(T)[own, None]
        offset = 0.0 if batch.offset is None else batch.offset
        weights = np.broadcast_to(1.0 if batch.weights is None else batch.weights, y.shape)
        if self.name == "auc":
            count, (mean, spread) = min(_BINS, max(_MOST_BINS // T, 64)), self.moments
            shares = expit(1.6 * (scores + offset - mean[task]) / spread[task])  # about normal
            bins = (np.nan_to_num(shares) * (count - 1)).astype(np.intp)
            cells = (bins + count * (y == self.values[1])) * T + task
            return np.bincount(cells.ravel(), weights.ravel(), 2 * count * T).reshape(-1, T)
        terms = [1.0, *(self._terms(scores + offset, y, task) if y.size else ())]
        sums = [np.bincount(task.ravel(), (weights * each).ravel(), T) for each in terms]
        return np.array(sums + [np.zeros(T)] * (1 + max(len(self.losses), 3) - len(sums)))

    def _terms(self, scores: Array, y: Array, task: Array) -> list[Array]:
        if self.name == "loss":
            return [loss.each(scores, y, task) for loss in self.losses]
        if self.name == "relative_loss":
            return [self.losses[0].each(each, y, task) for each in (scores, self.levels[task])]
        predicted = LINKS[self.link or "identity"](scores)
        if self.name == "accuracy":
            midpoint = self.values.mean() if self.link else 0.0
            return [(predicted > midpoint) == (y == self.values[1])]
        if self.name in _ERRORS:
            return [_ERRORS[self.name](y, predicted)]
        return [(y - predicted) ** 2, y - self.levels[task], (y - self.levels[task]) ** 2]

    def score(self, sums: Array, is_shared: bool) -> float:
        with np.errstate(all="ignore"):  # what the held-out rows leave undefined is NaN
            if self.name == "auc":
                is_positive = np.arange(len(sums)) >= len(sums) // 2
                bins = np.arange(len(sums)) % (len(sums) // 2)
                return metrics.defined_mean(metrics.auc(is_positive, bins, own) for own in sums.T)
            if self.name == "loss":
                means = [
                    _mean(x, sums[0], own) for x, own in zip(self.losses, sums[1:], strict=False)
                ]
                return float(np.average(means, weights=[x.loss.weight for x in self.losses]))
            if self.name == "relative_loss":
                return metrics.defined_mean((sums[1] / sums[2])[sums[2] > 0])
            if self.name not in ("r2", "nmse"):
                return float(sums[1].sum() / sums[0].sum())
            weight, error, first, second = sums[:4] if is_shared else sums[:4].sum(1, keepdims=True)
            spread = second - first**2 / weight
            share = metrics.defined_mean((error / spread)[spread > 0])
            return share if self.name == "nmse" else 1 - share


def _mean(summed: _Summed, weights: Array, totals: Array) -> float:
    if not (is_counted := summed.counts & (weights > 0)).any():
        return math.nan
    if summed.loss.reduce == "task_mean":
        return float(np.sum(totals[is_counted] / weights[is_counted]))
    return float(totals[is_counted].sum() / weights[is_counted].sum())
