"""Which metric or loss suits a problem, and its value on the samples that a fold holds out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mtlopt import metrics
from mtlopt.arrays import Array, dense, one_of
from mtlopt.core.problem import Problem, program_of, recipe_of
from mtlopt.core.solution import Solution
from mtlopt.data.schema import Schema
from mtlopt.data.tasks import Tasks, altered, class_signs, real_targets
from mtlopt.formulations.losses import loss_kind, named_loss, parameters_of
from mtlopt.language.expressions import Block
from mtlopt.language.loss import Loss, counted_targets, entry_function, is_entrywise
from mtlopt.language.losses import cox_loss, squared_loss
from mtlopt.language.statement import Declaration
from mtlopt.language.terms import varied
from mtlopt.tuning.folds import Split

_NAMES = ("loss", "relative_loss", "mse", "mae", "accuracy", "auc")
_SAMPLED_ROWS = 20


class Score(NamedTuple):
    """`of(solution, data, split)` measures the test rows; times `sign`, higher is better."""

    name: str
    sign: int
    of: Callable[[Solution, Tasks, Split], float]


def losses_of(problem: Problem, data: Tasks) -> list[Loss]:
    """The losses that predict. A kernel machine that classifies by a margin has none."""
    program, recipe = program_of(problem), recipe_of(problem)
    if losses := program.predictors():
        return losses
    if program.family != "machine" or recipe is None:
        raise ValueError(
            "the problem predicts no targets, so there is nothing to cross-validate: "
            "pass predict=loss"
        )
    if program.classes is not None and recipe.arguments.get("loss") != "logistic":
        return []
    own = parameters_of(loss_kind(recipe.arguments["loss"]))
    parameters = {name: x for name, x in recipe.arguments.items() if name in own}
    return [named_loss(recipe.arguments["loss"], data, Block("W"), False, parameters)]


def classifies(losses: list[Loss]) -> bool:
    return all(loss.classifies or loss.link == "softmax" for loss in losses)


def score_for(scoring: str | Callable[..., float] | None, losses: list[Loss], data: Tasks) -> Score:
    """By default the problem's own loss; accuracy for a support vector machine."""
    if callable(scoring):
        return Score("score", 1, partial(_own_score, scoring))
    for loss in losses:
        require_same_rows(loss.data, data)
    by_target = len(losses) == 1 and _is_by_target(losses[0])
    if scoring is None and by_target:
        scoring = "relative_loss"
    if scoring is None:
        is_plain = len(losses) == 1 and type(losses[0]) is squared_loss and _is_plain(losses[0])
        scoring = "mse" if is_plain else "loss" if losses else "accuracy"
    if one_of(scoring, "scoring", _NAMES) == "loss" and losses:
        return Score(scoring, -1, partial(_mean_loss, losses))
    if scoring == "relative_loss" and by_target:
        return Score(scoring, -1, partial(_relative_loss, losses[0], _baselines(losses[0])))
    if scoring in ("accuracy", "auc") and classifies(losses):
        is_softmax = any(loss.link == "softmax" for loss in losses)
        accuracy = _softmax_accuracy if is_softmax else _accuracy
        return Score(scoring, 1, _auc if scoring == "auc" else accuracy)
    if scoring in ("mse", "mae") and not any(loss.classifies for loss in losses) and losses:
        if any(loss.offset is not None for loss in losses):
            raise ValueError(f'scoring={scoring!r} would leave out the offset: use scoring="loss"')
        return Score(scoring, -1, partial(_error, getattr(metrics, scoring)))
    suited = ["loss"] * bool(losses) + (["accuracy", "auc"] if classifies(losses) else [])
    suited += ["relative_loss"] * by_target
    suited += ["mse", "mae"] * (not any(loss.classifies for loss in losses) and bool(losses))
    raise ValueError(f"scoring={scoring!r} does not suit this problem: use one of {suited}")


def on_features(data: Tasks) -> Tasks:
    """The same tasks, with their features as the raw inputs, so that models predict from `X`."""
    schema = Schema(data.names, data.n_features, data.feature_names, shared=data.shared)
    return altered(data, schema=schema)


def _is_plain(loss: Loss) -> bool:
    return loss.offset is None and loss.tasks is None and loss.reduce != "task_mean"


def _is_by_target(loss: Loss) -> bool:
    """Whether it is a regression on several columns of targets, which may differ in their units."""
    is_regression = is_entrywise(type(loss)) and not loss.classifies and loss.link == "identity"
    return is_regression and loss.data.shared and loss.data.n_tasks > 1 and loss.offset is None


def require_same_rows(fitted: Tasks, given: Tasks) -> None:
    """Refuse a problem whose model would be scored on other features or targets than it fits."""
    if given.survey is not None:  # its steps are all that can change them, and a model has those
        return
    sample = slice(None, None, 1 + given.n_rows // _SAMPLED_ROWS)
    steps = fitted.schema.steps[len(given.schema.steps) :]
    expected = given.X[sample]
    for step in steps:
        expected = step(expected)
    if not (
        np.array_equal(fitted.observed, given.observed)
        and np.array_equal(fitted.y[fitted.observed], given.y[given.observed])
        and fitted.n_features == expected.shape[1]
        and np.allclose(dense(fitted.X[sample]), dense(expected))
    ):
        raise ValueError(
            "make_problem changes the rows in a way that its model cannot repeat on held-out ones: "
            "change them before tuning, use data.transformed(step), or pass a function as scoring"
        )


def _response(method: Callable[..., Array], data: Tasks, rows: Array) -> Array:
    labels = None if data.task is None else np.array(data.names, dtype=object)[data.task[rows]]
    return method(data.X[rows], labels)


def _weights(data: Tasks, rows: Array) -> Array:
    """Of each entry of y; 0 where it is missing."""
    return (data.observed[rows].T * data.sample_weight[rows]).T


def _pooled(
    metric: Callable[..., float], y: Array, fit: Solution, data: Tasks, rows: Array
) -> float:
    predicted = _response(fit.predict, data, rows)
    return metric(y[rows].ravel(), predicted.ravel(), _weights(data, rows).ravel())


def _own_score(
    scoring: Callable[..., float], solution: Solution, data: Tasks, split: Split
) -> float:
    return float(scoring(solution, data.take(split[1])))


def _error(metric: Callable[..., float], solution: Solution, data: Tasks, split: Split) -> float:
    return _pooled(metric, real_targets(data), solution, data, split[1])


def _accuracy(solution: Solution, data: Tasks, split: Split) -> float:
    return _pooled(metrics.accuracy, data.y, solution, data, split[1])


def _softmax_accuracy(solution: Solution, data: Tasks, split: Split) -> float:
    _, rows = split
    scores, weights = _response(solution.decision_function, data, rows), _weights(data, rows)
    return metrics.softmax_accuracy(real_targets(data)[rows], scores, weights.sum(axis=1))


def _auc(solution: Solution, data: Tasks, split: Split) -> float:
    """The mean over the tasks that hold both classes."""
    _, rows = split
    scores = _response(solution.decision_function, data, rows)
    y = np.where(data.observed, class_signs(data)[0], np.nan) if data.class_order else data.y

    def area(y: Array, scores: Array, sample_weight: Array) -> float:
        classes = set(y[sample_weight > 0])
        return (
            metrics.auc(y == max(classes), scores, sample_weight) if len(classes) == 2 else np.nan
        )

    task, weights = None if data.task is None else data.task[rows], data.sample_weight[rows]
    areas = metrics.by_task(area, y[rows], scores, task=task, sample_weight=weights)
    return metrics.defined_mean(areas.values())


def _mean_loss(losses: list[Loss], solution: Solution, data: Tasks, split: Split) -> float:
    if not data.sample_weight[split[1]].any():
        return np.nan
    rows = np.union1d(*split) if any(isinstance(x, cox_loss) for x in losses) else split[1]
    scores = np.zeros(data.y.shape)
    scores[rows] = _response(solution.decision_function, data, rows)
    total = sum(_held_out_loss(loss, scores, data, split) for loss in losses)
    return total / sum(loss.weight for loss in losses)


def _held_out_loss(loss: Loss, scores: Array, data: Tasks, split: Split) -> float:
    train, test = split
    if not isinstance(loss, cox_loss):
        return _loss_on(loss, scores, data, test, "mean" if loss.reduce == "sum" else loss.reduce)
    # A row alone in its risk set scores 0 under every model. So the test rows score what they add
    # to the training rows' partial likelihood (Verweij and van Houwelingen).
    both, alone = (_loss_on(loss, scores, data, x, "sum") for x in (np.union1d(*split), train))
    return (both - alone) / float(_weights(data, test).sum())


def _loss_on(loss: Loss, scores: Array, data: Tasks, rows: Array, reduce: str) -> float:
    """The loss, on all samples, with the scores as its offset and weight on `rows` alone.

    So any loss is scored by its own definition, with its own offsets, events and parameters.
    """
    weights = np.zeros(data.n_rows)
    weights[rows] = data.sample_weight[rows]
    schema = replace(data.schema, n_inputs=1, input_names=None, steps=())
    featureless = altered(data, X=np.zeros((data.n_rows, 1)), sample_weight=weights, schema=schema)
    offset = scores if loss.offset is None else scores + loss.offset
    on_rows = varied(
        loss, data=featureless, block=Block("W"), intercept=False, offset=offset, reduce=reduce
    )
    (each,) = Declaration([on_rows]).defined_values({"W": np.zeros((1, data.n_tasks))}).values()
    return each.value


def _relative_loss(
    loss: Loss, baselines: Array, solution: Solution, data: Tasks, split: Split
) -> float:
    """The mean over the targets of their loss, as a share of the loss of predicting their mean."""
    _, rows = split
    losses = _by_target(loss, _response(solution.decision_function, data, rows), rows)
    counts = (baselines > 0) & ~np.isnan(losses)
    return float(np.mean(losses[counts] / baselines[counts])) if counts.any() else np.nan


def _baselines(loss: Loss) -> Array:
    counted, Y = counted_targets(loss)
    weights = counted * loss.data.sample_weight[:, None]
    # Measured from a target, so that a constant column's mean is exact, and its baseline 0.
    first = Y[weights.argmax(axis=0), np.arange(Y.shape[1])]
    totals = weights.sum(axis=0)
    means = first + (weights * (Y - first)).sum(axis=0) / np.where(totals > 0, totals, 1.0)
    return _by_target(loss, np.broadcast_to(means, Y.shape), np.arange(len(Y)))


def _by_target(loss: Loss, scores: Array, rows: Array) -> Array:
    """Each column's mean loss on some rows; NaN where it has none."""
    weights = counted_targets(loss)[0][rows] * loss.data.sample_weight[rows, None]
    T = weights.shape[1]
    means = np.full(T, np.nan)
    for t in np.flatnonzero(weights.any(axis=0)):
        own = np.flatnonzero(weights[:, t])
        shares = weights[own, t] / weights[own, t].sum()
        function, offset = entry_function(loss, rows[own] * T + t, np.full(len(own), t), shares)
        means[t] = function.value(scores[own, t] + offset)
    return means
