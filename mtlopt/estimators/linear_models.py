"""Linear estimators: random effects, or any declared penalty."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mtlopt.arrays import Array, boolean, nonnegative_number
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.data.steps import Ones
from mtlopt.data.tasks import Tasks
from mtlopt.effects.intervals import Intervals
from mtlopt.estimators.classifier import TaskClassifier
from mtlopt.estimators.exposure import ExposureOption
from mtlopt.estimators.kernel_parameters import linear_structure
from mtlopt.estimators.linear_attributes import LinearCoefficients
from mtlopt.estimators.multinomial import softmax_problem, solutions_by_class
from mtlopt.estimators.penalized_intercepts import without_ones
from mtlopt.estimators.repeats import Repeats
from mtlopt.formulations.defaults import default_penalty, loss_widths, relative_curvature
from mtlopt.formulations.losses import (
    LossChoice,
    estimator_loss,
    has_log_link,
    named_loss,
    parameters_in,
)
from mtlopt.formulations.mixed import LOSSES, intervals_of, random_effects
from mtlopt.language.expressions import Block
from mtlopt.language.terms import Objective, Term, terms_of
from mtlopt.language.traversal import nodes_of
from mtlopt.tuning.trials import Point


@dataclass(eq=False, repr=False)
class _Declared(LinearCoefficients):
    penalty: Term | Objective | None = None
    _: KW_ONLY
    alpha: float | None = None
    loss: LossChoice
    fit_intercept: bool | str | None = None

    #: What `fit_intercept=None` means beside a penalty or an alpha.
    _usual_intercept: ClassVar[bool | str]
    _path_parameters = ("alpha", "penalty")
    _mean_exposure = 1.0

    @property
    def _loss_name(self) -> LossChoice:
        return self.loss

    @property
    def _chooses_weights(self) -> bool:
        return self.penalty is None and self.alpha is None

    @property
    def _is_random_effects(self) -> bool:
        return self._chooses_weights and self._loss_name in LOSSES

    @property
    def _intercept(self) -> bool | str:
        usual = self._usual_intercept
        if self._chooses_weights and not self._is_random_effects and has_log_link(self._loss_name):
            usual = "penalized"  # a free one has no best value in a task whose targets are all 0
        given = usual if self.fit_intercept is None else self.fit_intercept
        if given not in (True, False, "penalized"):
            raise ValueError(f"fit_intercept must be True, False or 'penalized', not {given!r}")
        if isinstance(given, str):
            return given
        # A default model has its own kind of intercept, which asking for one does not change.
        kind = usual if self._chooses_weights else True
        return boolean(given, "fit_intercept") and kind

    @property
    def _has_level(self) -> bool:
        return bool(self._intercept)

    def _problem(self, data: Tasks) -> Problem:
        loss = estimator_loss(self._loss_name, classifies=isinstance(self, TaskClassifier))
        parameters = self._loss_parameters()
        if self._is_random_effects:
            options: dict[str, Any] = {
                "loss": str(loss),
                "intercept": self._has_level,
                **parameters,
            }
            return random_effects(data, self.structure, **options)
        penalty = self._penalty(data)
        nodes = (node for term in terms_of(penalty) for node in nodes_of(term.block))
        total = reduce(add, {str(x): x for x in nodes if isinstance(x, Block)}.values())
        parameters = loss_widths(loss, data, parameters)
        fit = named_loss(loss, data, total, self._intercept is True, parameters)
        unit = relative_curvature(fit) * self._mean_exposure if self.penalty is None else 1.0
        return Problem(fit + unit * penalty)

    def _penalty(self, data: Tasks) -> Term | Objective:
        """Times alpha."""
        alpha = nonnegative_number(self._weights(data)["alpha"], "alpha")
        if self.penalty is None:
            return alpha * default_penalty(data, linear_structure(self.structure))
        if not isinstance(self.penalty, Term | Objective):
            raise ValueError(
                "penalty must be a sum of terms, such as 10 * row_sparse(Block('W')), "
                f"not {self.penalty!r:.60}"
            )
        if self.structure is not None:
            raise ValueError(
                "structure and penalty both say how the tasks relate: leave out structure, and add "
                "graph_smooth or tree_smooth to the penalty"
            )
        return alpha * self.penalty

    def _loss_parameters(self) -> dict[str, Any]:
        return {}

    def _weights(self, data: Tasks) -> Point:
        default = data.weight_unit if self.penalty is None else 1.0
        return {"alpha": default if self.alpha is None else self.alpha}

    def _search(self, data: Tasks) -> tuple[Point, dict[str, float]]:
        fixed, starts = super()._search(data)
        if self._at(starts)._intercept != self._intercept:
            fixed["fit_intercept"] = self._intercept
        return fixed, starts

    def _untuned(self) -> Point | None:
        return {"alpha": None} if self._is_random_effects else None

    def _prepared(self, data: Tasks) -> Tasks:
        data = super()._prepared(data)
        return data.transformed(Ones()) if self._has_ones else data

    @property
    def _has_ones(self) -> bool:
        return self._intercept == "penalized" and not self._is_random_effects

    def _kept(self, solution: Solution) -> Solution:
        kept = super()._kept(solution)
        return replace(kept, model=without_ones(kept.model)) if self._has_ones else kept


@dataclass(eq=False, repr=False, kw_only=True)
class MultiTaskRegressor(_Declared, ExposureOption):
    """Linear regression for each task: by default random effects, which need no tuning.

    It solves `formulations.random_effects`. Given `penalty` or `alpha`, it solves
    `loss + alpha * penalty` instead. It also takes the parameters of `TaskRegressor`.

    Args:
        penalty: A sum of penalties and constraints. The loss acts on the sum of their blocks.
            Left out beside an `alpha`, it couples the tasks along `structure`, in proportion to
            the features' total variance, with a light ridge.
        alpha: A multiplier of the whole penalty; 1 if left out.
        loss: "squared", "huber", "epsilon", "quantile", or for counts "poisson", which takes an
            `exposure` in `fit` and `predict`. Or your own subclass of `Loss`, or an instance of it,
            which always takes a penalty.
        fit_intercept: Whether each task has one; by default it has. Random effects shrink the
            intercepts toward a shared one. Beside a penalty they are free, unless this is
            "penalized", which adds a last feature of ones that the penalty sees.
        delta: Where Huber's loss turns linear; by default in step with the noise, or beside a
            penalty with the targets' spread.
        epsilon: The residual that "epsilon" ignores; by default in step with the same.
        tau: The quantile, or one for each task; 0.5 by default.
        power: Of "tweedie", for amounts that may be zero; 1.5 by default.
        dispersion: Of "negative_binomial", for overdispersed counts; 1 by default.
    """

    loss: LossChoice = "squared"
    delta: float | None = None
    epsilon: float | None = None
    tau: Any = None
    power: float | None = None
    dispersion: float | None = None

    _usual_intercept = True

    @property
    def _is_free_of_units(self) -> bool:
        if not isinstance(self.loss, str):  # a user's loss may have widths of its own
            return False
        in_units = (self.penalty, self.delta, self.epsilon)
        return all(x is None for x in in_units) and (self.alpha is None or self.standardize)

    def _standardizes_targets(self) -> bool:
        is_left_to_us = not self._is_random_effects and not has_log_link(self.loss)
        return super()._standardizes_targets() and is_left_to_us

    def _loss_parameters(self) -> dict[str, Any]:
        offset = {} if self._offset is None else {"offset": self._offset}
        return parameters_in(self) | offset

    def _weighted(self, data: Tasks, exposure: Any = None) -> Tasks:
        self._offset = None
        if exposure is None or not self._is_random_effects:
            return super()._weighted(data, exposure)
        # The likelihood counts the samples by their weights, so these cannot take in the exposure.
        data, exposure = self._exposed(data, exposure)
        self._offset = np.log(exposure)
        return data

    def _merged(self, data: Tasks) -> tuple[Tasks, Repeats | None]:
        return super()._merged(data) if self._offset is None else (data, None)

    def prediction_intervals(self, X: Any, level: float = 0.9, exposure: Any = None) -> Array:
        """Bounds on new targets: the shape of `predict`, and a last axis for lower and upper."""
        intervals, (features, labels) = self._fitted_intervals(), self._split(X, reset=False)
        if exposure is None:
            self._refuse_to_drop_exposure()
            return intervals.of_predictions(features, labels, level, self.unknown)
        exposure = self._checked_exposure(exposure, features.shape[0])
        offset = np.log(np.where(exposure > 0, exposure, 1.0))
        bounds = intervals.of_predictions(features, labels, level, self.unknown, offset)
        return (bounds.T * (exposure > 0)).T

    def coefficient_intervals(self, level: float = 0.9, *, contrasts: bool = False) -> pd.DataFrame:
        """A row for each task and feature, with "estimate", "lower" and "upper" in raw units.

        The arguments are as for the `coefficient_intervals` of `formulations.random_effects`. For a
        text column, pass `contrasts=True`.
        """
        return self._fitted_intervals().of_coefficients(level, contrasts)

    def _fitted_intervals(self) -> Intervals:
        check_is_fitted(self)
        if self._intervals is None:
            raise ValueError(
                "intervals need random effects under the squared or the Poisson loss: leave out "
                "penalty and alpha" + ", and raise time_limit" * (self.time_limit is not None)
            )
        return self._intervals

    def _solved(
        self, parts: list[Tasks], points: Sequence[Point], tol: float, starts: Any = None
    ) -> list[tuple[Solution, ...]]:
        self._intervals: Intervals | None = None
        if any(points) or not self._is_random_effects or self.loss not in ("squared", "poisson"):
            return super()._solved(parts, points, tol, starts)
        problem = self._built(parts[0])
        solution = problem.solve(tol, self.method)
        self._intervals = intervals_of(problem)
        return [(solution,)] * len(points)


@dataclass(eq=False, repr=False, kw_only=True)
class MultiTaskClassifier(_Declared, TaskClassifier):
    """A linear classifier for each task: by default random effects, or under any penalty.

    It takes the parameters of `MultiTaskRegressor` but the loss's own, with two changes.

    Args:
        loss: "logistic", "hinge" or "squared_hinge", each class against the rest; or
            "multinomial", one softmax over the classes, which always takes a penalty. Or your
            own `Loss` that classifies.
        fit_intercept: Left out beside a penalty or an alpha, it is "penalized", so that a task
            that lacks a class still trains. So it is in the default softmax, even if True.
    """

    loss: LossChoice = "logistic"

    _usual_intercept = "penalized"

    @property
    def _loss_name(self) -> LossChoice:
        """Over two classes, a softmax is the logistic."""
        return "logistic" if self.loss == "multinomial" and len(self._labels) == 2 else self.loss

    def _subproblems(self, data: Tasks) -> list[Tasks]:
        self._schema = data.schema
        return [data] if self._loss_name == "multinomial" else super()._subproblems(data)

    def _problem(self, data: Tasks) -> Problem:
        if self._loss_name != "multinomial":
            return super()._problem(data)
        return softmax_problem(data, self._penalty(data), self._intercept is True)

    def _adopt(self, solutions: Sequence[Solution]) -> Self:
        if self._loss_name == "multinomial":
            solutions = solutions_by_class(solutions[0], self._schema, self._intercept is True)
        return super()._adopt(solutions)

    @available_if(lambda self: self.loss in ("logistic", "multinomial"))
    def predict_proba(self, X: Any) -> Array:
        """A column for each class; for a label matrix, the chance of each label."""
        scores = self._scores(X)
        if len(self._solutions) > 1:
            return softmax(scores if self.loss == "multinomial" else log_expit(scores), axis=1)
        return expit(scores if scores.ndim == 2 else np.column_stack([-scores, scores]))
