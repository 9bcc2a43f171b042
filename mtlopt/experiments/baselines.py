"""What sharing must beat: one model for all tasks, and one for each task alone.

Both are ridge-penalised linear, logistic or Poisson models with an intercept, on z-scores unless
the user prepares the features. The ridge is tuned for the model's own loss, and the independent
tasks have its weight in common.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem
from mtlopt.data.tasks import Tasks, altered
from mtlopt.experiments.criteria import Kind, Predictor, classes_of
from mtlopt.experiments.entrants import Entrant, Fitted, ObjectiveEntrant, Training
from mtlopt.language.expressions import Block
from mtlopt.language.losses import logistic_loss, poisson_loss, squared_loss
from mtlopt.language.penalties import ridge

#: In samples' worth: where the search for the slopes' ridge starts, and the intercepts' fixed one.
_START, _ON_INTERCEPTS = 10.0, 0.01


@dataclass(frozen=True)
class Baseline(Entrant):
    target: Kind
    is_pooled: bool

    def kind(self, data: Tasks, training: Training, *, by_predictions: bool) -> Kind:
        return self.target

    def fit(self, data: Tasks, groups: Array | None, training: Training) -> Fitted:
        own = replace(
            training,
            criterion=None,
            solving={**training.solving, "method": "auto"},
            prepare=training.prepare or Tasks.standardized,
        )
        entrant = ObjectiveEntrant(self._problem, {"weight": _START * data.weight_unit})
        if self.target != "classes" or len(classes := classes_of(data)) == 2:
            return entrant.fit(data, groups, own)
        each = (altered(data, y=np.where(data.observed, data.y == c, np.nan)) for c in classes)
        models = [entrant.fit(one, groups, own).model for one in each]
        return Fitted(_OneVsRest(np.array(classes), models))

    def _problem(self, data: Tasks, weight: float) -> Problem:
        W = Block("W", shared=self.is_pooled)
        # Columns of targets keep their own levels even when pooled, since they may differ in kind.
        has_one_level = self.is_pooled and not (data.shared or data.schema.shared)
        if self.target in ("real", "shares"):
            intercept = "shared" if has_one_level else True
            return Problem(squared_loss(data, W, intercept=intercept) + weight * ridge(W))
        # A free intercept has no best value in a task of one class, or with no count above 0.
        b = Block("b", shape=(1, 1 if has_one_level else data.n_tasks))
        loss = (logistic_loss if self.target == "classes" else poisson_loss)(data, W, intercept=b)
        return Problem(loss + weight * ridge(W) + _ON_INTERCEPTS * data.weight_unit * ridge(b))


def baselines(target: Kind) -> dict[str, Entrant]:
    return {"pooled": Baseline(target, True), "independent": Baseline(target, False)}


@dataclass(frozen=True, eq=False)
class _OneVsRest:
    classes: Array
    models: list[Predictor]

    def decision_function(self, X: Any, task: Any = None) -> Array:
        return np.stack([model.decision_function(X, task) for model in self.models], axis=-1)

    def predict(self, X: Any, task: Any = None) -> Array:
        return self.classes[self.decision_function(X, task).argmax(axis=-1)]
