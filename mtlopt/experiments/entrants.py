"""What a comparison asks of a model, and how an objective provides it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution, Status, without_memory
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import Tasks
from mtlopt.experiments.criteria import Criterion, Kind, Predictor
from mtlopt.language.losses import cox_loss
from mtlopt.tuning.builder import Builder
from mtlopt.tuning.dead_blocks import dead_blocks
from mtlopt.tuning.scores import classifies, losses_of, require_same_rows
from mtlopt.tuning.trials import Point
from mtlopt.tuning.tune import tune
from mtlopt.tuning.weights import grids_and_starts, paths_through

Preparation = Callable[[Tasks], Tasks]


@dataclass(frozen=True)
class Training:
    """How every model is fitted to a training part. The attributes are as `tune` takes them.

    Attributes:
        criterion: What weights are tuned for; with None, each problem's own loss.
        rescaled: The scaling that the data came with, which saw the test samples too.
    """

    criterion: Criterion | None
    cv: Any
    seed: int
    solving: Mapping[str, Any]
    prepare: Preparation | None = None
    rescaled: Scaling | None = None

    def prepared(self, data: Tasks) -> Tasks:
        if self.rescaled is not None:
            # z-scores of z-scores are those of the raw columns, so the earlier fit leaves no trace.
            scaling = Scaling.fit(data.X, data.sample_weight)
            offset = scaling.offset * self.rescaled.offset.any()
            data = data.transformed(replace(scaling, offset=offset))
        return data if self.prepare is None else self.prepare(data)


@dataclass(frozen=True)
class Fitted:
    """A model of one training part, with the weights that were chosen and its dead blocks."""

    model: Predictor
    best: Point = field(default_factory=dict)
    dead_blocks: tuple[str, ...] = ()


class Entrant(ABC):
    """One of the models compared. It is never changed, and sees training samples only."""

    @abstractmethod
    def kind(self, data: Tasks, training: Training, *, by_predictions: bool) -> Kind:
        """What it takes the targets for. It refuses now to be scored `by_predictions` if unfit."""

    @abstractmethod
    def fit(self, data: Tasks, groups: Array | None, training: Training) -> Fitted: ...


@dataclass(frozen=True)
class ObjectiveEntrant(Entrant):
    """A function and its weights, as `tune` takes them. With none to tune, it is solved once."""

    make_problem: Callable[..., Problem]
    weights: Mapping[str, Any] | None = None

    def kind(self, data: Tasks, training: Training, *, by_predictions: bool) -> Kind:
        prepared = training.prepared(data)
        losses = losses_of(self._first_problem(prepared), prepared)
        for loss in losses if by_predictions else ():
            require_same_rows(loss.data, data)
            if isinstance(loss, cox_loss) or loss.offset is not None:
                cause = "predicts risks" if isinstance(loss, cox_loss) else "has an offset"
                raise ValueError(
                    f"{loss.name} {cause}, so its predictions are not of the targets: pass a "
                    "function as scoring"
                )
        links = {loss.link for loss in losses}
        if classifies(losses):
            return "shares" if "softmax" in links else "classes"
        return "counts" if links == {"exp"} else "real"

    def fit(self, data: Tasks, groups: Array | None, training: Training) -> Fitted:
        if not (weights := self.weights):
            problem = self._first_problem(prepared := training.prepared(data))
            if weights is None:
                weights = Builder(self.make_problem).free_weights(problem, prepared.n_tasks)
            if not weights:
                solution = problem.solve(**training.solving)
                return Fitted(_checked(solution), {}, dead_blocks(problem, solution))
        found = tune(
            self.make_problem,
            data,
            weights,
            training.cv,
            scoring=(own := training.criterion) and (own.name if data.survey else own.utility),
            groups=groups,
            prepare=training.prepared,
            random_state=training.seed,
            **training.solving,
        )
        return Fitted(_checked(found.solution), found.best, found.dead_blocks)

    def _first_problem(self, data: Tasks) -> Problem:
        if not self.weights:
            return Builder(self.make_problem).untuned(data, 'pass (function, {"a": 1.0})')
        grids, starts = grids_and_starts(self.weights)
        return Builder(self.make_problem).problem(data, paths_through(grids)[0][0] | starts)


def _checked(solution: Solution) -> Solution:
    """A limit has warned already, and convex stages prove no gap."""
    if solution.status is Status.UNPROVED and solution.stationarity is None:
        warnings.warn(f"the chosen model is unproved, with gap {solution.gap:.1e}", stacklevel=1)
    return without_memory(solution)
