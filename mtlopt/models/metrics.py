"""How well a model predicts some labelled rows. A measure that they leave undefined is NaN."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kl_div, log_softmax
from scipy.stats import rankdata

from mtlopt.arrays import Array, Matrix, as_floats, preview
from mtlopt.data.encoding import category_text
from mtlopt.data.schema import task_labels
from mtlopt.models.base import Model
from mtlopt.models.linked import LINKS, LinkedModel
from mtlopt.models.multiclass import MulticlassModel

Metrics = dict[str, float]
#: A name in LINKS, or a task's labels.
Link = str | tuple[Any, ...]


class _Group(NamedTuple):
    link: Link
    y: Array
    scores: Array
    #: The quantile that each score is of, under that loss.
    tau: Array | None = None


def measured(
    model: Model, X: Matrix, y: Array, task: Array | None, unknown: Any, exposure: Any = None
) -> tuple[Metrics, dict[Any, Metrics]]:
    """Overall, and for each task, on the rows that have a target.

    Overall, every row counts once. Where the tasks are columns of targets, every target does.
    """
    if "cox_loss" in model.losses:
        raise ValueError("a Cox model predicts risks and not times, so its errors mean nothing")
    scores, links = model.decision_function(X, task, unknown), _links(model)
    if isinstance(model, MulticlassModel):
        scores = scores.argmax(axis=-1)
    if exposure is not None:
        with np.errstate(divide="ignore"):
            scores = (scores.T + np.log(exposure)).T
    if y.size != scores.size or len(y) != len(scores):
        raise ValueError(f"the targets have shape {y.shape}, but the predictions {scores.shape}")
    y = y.reshape(scores.shape)
    if "softmax" in links.values():
        return _of_shares(as_floats(y, "the target"), scores), {}
    kinds, groups, quantiles = set(links.values()), {}, _quantiles(model)
    for name, targets, own in _by_task(model, y, scores, task):
        if name not in links and len(kinds) > 1:
            raise ValueError(f"the tasks are of different kinds, and that of {name!r} is unknown")
        if (known := targets == targets).any():
            link = links.get(name) or next(iter(kinds))
            tau = np.full(known.sum(), quantiles[name]) if quantiles is not None else None
            groups[name] = _Group(link, targets[known], own[known], tau)
    if not groups:
        raise ValueError("no row has a target")
    used, targets_of_each, scores_of_each, taus = zip(*groups.values(), strict=True)
    pooled = _Group(used[0], np.concatenate(targets_of_each), np.concatenate(scores_of_each))
    pooled = pooled if quantiles is None else pooled._replace(tau=np.concatenate(taus))
    overall: Metrics = _metrics(pooled) if len(set(used)) == 1 else {"rows": len(pooled.y)}
    by_task = {name: _metrics(group) for name, group in groups.items()}
    if model.schema.shared and len(groups) > 1:
        overall = _over_targets(overall, list(by_task.values()))
    return overall, by_task


def _over_targets(pooled: Metrics, targets: list[Metrics]) -> Metrics:
    """Each measure's mean where it is defined. Pooled, R^2 would reward the targets' levels."""
    means = {"rows": pooled["rows"]}
    for name in (name for name in pooled if name != "rows"):
        defined = [each[name] for each in targets if not math.isnan(each[name])]
        means[name] = float(np.mean(defined)) if defined else math.nan
    return means | ({"micro_f1": pooled["f1"]} if "f1" in pooled else {})


def _links(model: Model) -> dict[Any, Link]:
    own = "identity" if model.classes is None else model.classes
    links = model.links if isinstance(model, LinkedModel) else [own] * len(model.schema.names)
    plain = (link if isinstance(link, str) else tuple(link.tolist()) for link in links)
    return dict(zip(model.schema.names, plain, strict=True))


def _quantiles(model: Model) -> dict[Any, float] | None:
    """By task. A new task's is known only if all have the same."""
    if model.fit_info is None or (tau := model.fit_info.tau) is None:
        return None
    common = math.nan if np.ptp(tau) else float(tau[0])
    return defaultdict(lambda: common, zip(model.schema.names, tau.tolist(), strict=True))


def _by_task(
    model: Model, y: Array, scores: Array, task: Array | None
) -> Iterator[tuple[Any, Array, Array]]:
    if task is None:
        columns = (array.reshape(len(y), -1).T for array in (y, scores))
        return zip(model.schema.names, *columns, strict=True)
    names, index = task_labels(task)
    rows = np.split(np.argsort(index, kind="stable"), np.cumsum(np.bincount(index))[:-1])
    return ((name, y[own], scores[own]) for name, own in zip(names, rows, strict=True))


def _metrics(group: _Group) -> Metrics:
    if not isinstance(group.link, str):
        true = _positions(group.y, group.link)
        if len(group.link) > 2:  # then the scores are the positions of the classes predicted
            return {"rows": len(true), "accuracy": float(np.mean(true == group.scores))}
        return _of_classes(true > 0, group.scores)
    y, predicted = as_floats(group.y, "the target"), LINKS[group.link](group.scores)
    squared = float(np.mean((y - predicted) ** 2))
    metrics = {
        "rows": len(y),
        "rmse": math.sqrt(squared),
        "mae": float(np.mean(np.abs(y - predicted))),
        "r2": 1 - squared / float(y.var()) if np.ptp(y) else math.nan,
    }
    if group.link == "exp":
        metrics["deviance"] = 2 * float(np.mean(kl_div(y, predicted)))
    if group.tau is not None:
        metrics["pinball"] = float(np.mean((y - predicted) * (group.tau - (y < predicted))))
        metrics["coverage"] = float(np.mean(y <= predicted))
    return metrics


def _positions(y: Array, classes: tuple[Any, ...]) -> Array:
    side = {category_text(label): k for k, label in enumerate(classes)}
    side |= {str(int(label)): k for k, label in enumerate(classes) if isinstance(label, bool)}
    texts = [category_text(label) for label in y]
    if strangers := [text for text in dict.fromkeys(texts) if text not in side]:
        raise ValueError(
            f"the target holds {preview(strangers)}, but the model's classes are {preview(classes)}"
        )
    return np.array([side[text] for text in texts])


def _of_classes(is_positive: Array, scores: Array) -> Metrics:
    """The AUC is the Mann-Whitney statistic. F1 is that of the second class."""
    called, n, positives = scores > 0, len(scores), int(is_positive.sum())
    wins = float(rankdata(scores)[is_positive].sum()) - positives * (positives + 1) / 2
    pairs, claims = positives * (n - positives), positives + int(called.sum())
    return {
        "rows": n,
        "accuracy": float(np.mean(called == is_positive)),
        "auc": wins / pairs if pairs else math.nan,
        "f1": 2 * int((called & is_positive).sum()) / claims if claims else math.nan,
    }


def _of_shares(Y: Array, scores: Array) -> Metrics:
    if Y.ndim != 2:
        raise ValueError("this model's tasks are classes, which are scored together")
    return {
        "rows": len(Y),
        "accuracy": float(np.mean(Y[np.arange(len(Y)), scores.argmax(axis=1)])),
        "log_loss": -float(np.mean(np.sum(Y * log_softmax(scores, axis=1), axis=1))),
    }
