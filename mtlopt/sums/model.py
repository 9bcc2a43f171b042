"""What the families of declared terms share: their values, their model and their formula."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import F, P
from mtlopt.core.program import Program
from mtlopt.language.centring import missing_intercept
from mtlopt.language.constraints import constraint
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss, counted_rows, weights_and_intercept
from mtlopt.language.maxima import bound
from mtlopt.language.statement import Declaration, Statement
from mtlopt.language.terms import Objective
from mtlopt.models.base import Model
from mtlopt.models.linear_model import LinearModel
from mtlopt.models.linked import linked
from mtlopt.sums.prediction.ancestors import ancestors_of
from mtlopt.sums.prediction.description import fit_info_of
from mtlopt.sums.prediction.predictors import (
    ambiguity,
    has_one_list_of_tasks,
    joined_model,
    support_of,
    tasks_of,
)


class Declared(Program[F, P]):
    statement: Declaration

    def values(self, point: Mapping[str, Array]) -> dict[str, Array]:
        statement = self.statement
        values = {
            name: point[name].copy() for name in (*statement.blocks, *statement.intercepts.values())
        }
        for loss in (loss for loss in statement.losses if loss.intercept is True):
            W, _ = weights_and_intercept(loss, values, statement.intercepts)
            _impute_intercepts(loss, W, values[statement.intercepts[loss.name]])
        if (support := support_of(statement, values)) is not None:
            values["support"] = support
        return values

    def model(self, values: Mapping[str, Array]) -> Model | None:
        return model_of(self.statement, values, self.formula())

    def predictors(self) -> list[Loss]:
        return self.statement.predictors

    def doubt(self) -> str:
        return self.statement.doubt() if isinstance(self.statement, Statement) else ""

    def layout(self) -> Layout:
        return self.statement.layout

    def ambiguity(self) -> str:
        return ambiguity(self.statement)

    def uncentred(self) -> str | None:
        return missing_intercept(self.statement.losses)

    def formula(self) -> str:
        compared = [term for term in self.statement.terms if isinstance(term, constraint | bound)]
        objective = Objective(term for term in self.statement.terms if term not in compared)
        return " subject to ".join(
            filter(None, [repr(objective) or "0", ", ".join(t.name for t in compared)])
        )

    def latex(self) -> str:
        return self.statement.latex()


def model_of(statement: Declaration, values: Mapping[str, Array], formula: str) -> Model | None:
    if not statement.predictors or ambiguity(statement):
        return None
    if not has_one_list_of_tasks(statement.predictors):
        return joined_model(statement, values)
    scorer, owners = _linear_model(statement, values)
    served = {
        loss: np.array([t for t in tasks_of(loss) if owners[t] is loss], dtype=np.intp)
        for loss in dict.fromkeys(owners)
    }
    scorer = replace(
        scorer,
        ancestors=ancestors_of(scorer, statement, values, served),
        fit_info=fit_info_of(statement, values, served, formula),
    )
    links = tuple(loss.link if loss.classes is None else loss.classes for loss in owners)
    if all(
        loss.link == "identity" and np.all(loss.classes == owners[0].classes) for loss in served
    ):
        return replace(scorer, classes=owners[0].classes)
    return linked(scorer, links)


def _linear_model(
    statement: Declaration, values: Mapping[str, Array]
) -> tuple[LinearModel, list[Loss]]:
    """Each task takes the weights of the first loss that has rows of it; and that loss."""
    losses, names = statement.predictors, statement.intercepts
    first = losses[0]
    (W, b), owners = weights_and_intercept(first, values, names), [first] * first.data.n_tasks
    for loss in reversed(losses if len(losses) > 1 else []):
        own = tasks_of(loss)
        W[:, own], b[own] = (part[..., own] for part in weights_and_intercept(loss, values, names))
        for t in own:
            owners[t] = loss
    return LinearModel(first.data.schema, W, b), owners


def _impute_intercepts(loss: Loss, W: Array, intercept: Array) -> None:
    """Make each task with no rows score, on average over the pooled rows, as the others do.

    The objective does not depend on such a task's intercept. Left at zero, it would put every
    prediction off by the level of the target.
    """
    rows = counted_rows(loss)
    if (
        rows.task is not None
        and not (has_rows := np.bincount(rows.task, minlength=len(intercept)) > 0).all()
    ):
        shares = rows.weights / rows.weights.sum()
        level = shares @ (rows.design.forward(W) + intercept[rows.task])
        by_row = shares if rows.sample is None else np.bincount(rows.sample, shares)
        intercept[~has_rows] = (level - (by_row @ rows.given) @ W)[~has_rows]
