"""What a sum with several losses predicts. The order of its terms never decides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.language.likeness import is_alike
from mtlopt.language.loss import Loss, counted_rows, weights_and_intercept
from mtlopt.language.statement import Declaration
from mtlopt.models.base import Model
from mtlopt.models.linear_model import LinearModel
from mtlopt.models.linked import linked


def ambiguity(statement: Declaration) -> str:
    """Why its losses make no one model; empty if they do."""
    for first, second in combinations(statement.predictors, 2):
        both = f"{first.name} and {second.name}"
        if not _have_same_inputs(first, second):
            cause = f"{both} have other features, or scale them differently"
        elif not _predict_alike(first, second) and (common := _common_tasks(first, second)):
            cause = f"{both} both fit the tasks {preview(common)}, and predict differently"
        else:
            continue
        return f"{cause}, so there is no one model: say which predicts, by Problem(predict=loss)"
    return ""


def has_one_list_of_tasks(losses: Sequence[Loss]) -> bool:
    return all(loss.data.names == losses[0].data.names for loss in losses)


def joined_model(statement: Declaration, values: Mapping[str, Array]) -> Model:
    """Of losses whose data sets list different tasks: each task, from the loss that fits it."""
    columns: dict[Any, tuple[Array, float, Any]] = {}
    for loss in statement.predictors:
        W, b = weights_and_intercept(loss, values, statement.intercepts)
        link = loss.link if loss.classes is None else loss.classes
        columns |= {loss.data.names[t]: (W[:, t], b[t], link) for t in tasks_of(loss)}
    weights, intercepts, links = zip(*columns.values(), strict=True)
    schemas = [loss.data.schema for loss in statement.predictors]
    schema = replace(schemas[0], names=tuple(columns), shared=all(s.shared for s in schemas))
    model = LinearModel(schema, np.column_stack(weights), np.array(intercepts))
    is_plain = all(isinstance(link, str) and link == "identity" for link in links)
    return model if is_plain else linked(model, links)


def support_of(statement: Declaration, values: Mapping[str, Array]) -> Array | None:
    """The features that any loss uses; None where the losses have no features in common."""
    if len({loss.data.n_features for loss in statement.predictors}) != 1:
        return None
    used = []
    for loss in statement.predictors:
        W, _ = weights_and_intercept(loss, values, statement.intercepts)
        used.append(W[:, tasks_of(loss)] if len(statement.predictors) > 1 else W)
    return np.flatnonzero(np.hstack(used).any(axis=1))


def tasks_of(loss: Loss) -> Array:
    """Those of which it has rows."""
    return np.flatnonzero(np.bincount(counted_rows(loss).task_of_each.ravel()))


def _common_tasks(first: Loss, second: Loss) -> list[Any]:
    others = {second.data.names[t] for t in tasks_of(second)}
    return [name for t in tasks_of(first) if (name := first.data.names[t]) in others]


def _have_same_inputs(first: Loss, second: Loss) -> bool:
    a, b = first.data.schema, second.data.schema
    is_named_alike = not (a.input_names and b.input_names) or a.input_names == b.input_names
    return is_named_alike and is_alike(
        *((s.n_inputs, s.steps, s.encoding if a.encoding and b.encoding else None) for s in (a, b))
    )


def _predict_alike(first: Loss, second: Loss) -> bool:
    """A free intercept is each loss's own."""
    if isinstance(first.intercept, bool | str) and first.intercept:
        return False
    return is_alike(
        *((s.block, s.intercept, s.link, s.classes, s.data.names) for s in (first, second))
    )
