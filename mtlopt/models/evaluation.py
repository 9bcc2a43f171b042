"""The metrics that suit a model's kind of target, on some labelled samples."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from mtlopt import metrics
from mtlopt.arrays import Array, Matrix, as_floats, preview
from mtlopt.data.encoding import category_text
from mtlopt.data.schema import task_labels
from mtlopt.models.base import Model
from mtlopt.models.linked import LINKS, LinkedModel
from mtlopt.models.multiclass import MulticlassModel

Metrics = dict[str, float]
#: A name in LINKS, or a task's labels.
Link = str | tuple[Hashable, ...]


class _Group(NamedTuple):
    link: Link
    y: Array
    scores: Array
    #: The quantile that each score is of, under that loss.
    tau: Array | None = None


def measured(
    model: Model,
    X: Matrix,
    y: Array,
    task: Array | None,
    unknown: object,
    exposure: Array | None = None,
) -> tuple[Metrics, dict[Hashable, Metrics]]:
    """Overall, and for each task, on the samples that have a target.

    Overall, every sample counts once. Where the tasks are columns of targets, every target does.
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
    names, index = (model.schema.names, None) if task is None else task_labels(task)
    arrays = [x.reshape(len(y), -1) if task is None else x for x in (y, scores)]
    kinds, groups = set(links.values()), {}
    for t, (targets, own) in metrics.by_task(lambda *x: x, *arrays, task=index).items():
        if (name := names[t]) not in links and len(kinds) > 1:
            raise ValueError(f"the tasks are of different kinds, and that of {name!r} is unknown")
        if (known := targets == targets).any():
            link, tau = links.get(name) or next(iter(kinds)), _quantile(model, name, known.sum())
            groups[name] = _Group(link, targets[known], own[known], tau)
    if not groups:
        raise ValueError("no row has a target")
    used, *parts = zip(*groups.values(), strict=True)
    pooled = _Group(used[0], *(np.concatenate(part) for part in parts if part[0] is not None))
    overall: Metrics = _metrics(pooled) if len(set(used)) == 1 else {"rows": len(pooled.y)}
    by_task = {name: _metrics(group) for name, group in groups.items()}
    if model.schema.shared and len(groups) > 1:
        overall = _over_targets(overall, list(by_task.values()))
    return overall, by_task


def _over_targets(pooled: Metrics, targets: list[Metrics]) -> Metrics:
    """Each measure's mean where it is defined. Pooled, R^2 would reward the targets' levels."""
    means = {name: metrics.defined_mean(each[name] for each in targets) for name in pooled}
    return means | {"rows": pooled["rows"]} | ({"micro_f1": pooled["f1"]} if "f1" in pooled else {})


def _links(model: Model) -> dict[Hashable, Link]:
    own = "identity" if model.classes is None else model.classes
    links = model.links if isinstance(model, LinkedModel) else [own] * len(model.schema.names)
    plain = (link if isinstance(link, str) else tuple(link.tolist()) for link in links)
    return dict(zip(model.schema.names, plain, strict=True))


def _quantile(model: Model, task: Hashable, n_samples: int) -> Array | None:
    """A new task's is known only if all have the same."""
    if model.fit_info is None or (tau := model.fit_info.tau) is None:
        return None
    if not np.ptp(tau):
        return np.full(n_samples, tau[0])
    names = model.schema.names
    return np.full(n_samples, tau[names.index(task)] if task in names else math.nan)


def _metrics(group: _Group) -> Metrics:
    link, y, scores, tau = group
    found: Metrics = {"rows": len(y)}
    if not isinstance(link, str):
        true = _positions(y, link)
        if len(link) > 2:  # then the scores are the positions of the classes predicted
            return found | {"accuracy": metrics.accuracy(true, scores)}
        return found | {
            "accuracy": metrics.accuracy(true > 0, scores > 0),
            "auc": metrics.auc(true > 0, scores),
            "f1": metrics.f1(true > 0, scores > 0),
        }
    y, predicted = as_floats(y, "the target"), LINKS[link](scores)
    found["rmse"] = math.sqrt(metrics.mse(y, predicted))
    found |= {"mae": metrics.mae(y, predicted), "r2": metrics.r2(y, predicted)}
    if link == "exp":
        found["deviance"] = metrics.poisson_deviance(y, predicted)
    if tau is not None:
        found["pinball"] = metrics.pinball(y, predicted, tau)
        found["coverage"] = metrics.mean(y <= predicted)
    return found


def _positions(y: Array, classes: tuple[Hashable, ...]) -> Array:
    position = {category_text(label): k for k, label in enumerate(classes)}
    position |= {str(int(label)): k for k, label in enumerate(classes) if isinstance(label, bool)}
    texts = [category_text(label) for label in y]
    if unknown := [text for text in dict.fromkeys(texts) if text not in position]:
        raise ValueError(
            f"the target holds {preview(unknown)}, but the model's classes are {preview(classes)}"
        )
    return np.array([position[text] for text in texts])


def _of_shares(Y: Array, scores: Array) -> Metrics:
    if Y.ndim != 2:
        raise ValueError("this model's tasks are classes, which are scored together")
    return {
        "rows": len(Y),
        "accuracy": metrics.softmax_accuracy(Y, scores),
        "log_loss": -metrics.mean(np.sum(Y * log_softmax(scores, axis=1), axis=1)),
    }
