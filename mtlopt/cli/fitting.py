"""What `mtlopt solve` adds to a paper's objective, so that it is a sound model of a raw file."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.cli.options import refuse
from mtlopt.cli.request import Request
from mtlopt.core.problem import Problem, program_of
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.readers.columns import Exposure
from mtlopt.data.scaling import Scaling
from mtlopt.data.steps import Ones
from mtlopt.data.tasks import Tasks, altered, checked_weights, real_targets
from mtlopt.estimators.penalized_intercepts import without_ones
from mtlopt.estimators.shared_part import SharedPart, around, shared_part
from mtlopt.estimators.target_scaling import TargetUnits
from mtlopt.formulations.defaults import default_cost, loss_widths
from mtlopt.formulations.fuzzy import fitted_rules
from mtlopt.formulations.losses import has_log_link, loss_kind, loss_parameters, named_loss
from mtlopt.formulations.mixed import LOSSES
from mtlopt.language.expressions import Block
from mtlopt.language.terms import varied
from mtlopt.models.base import Model
from mtlopt.tuning.trials import Point

_WEIGHTS = frozenset({"alpha", "beta", "gamma", "ridge", "C"})
#: These are named for dropping features, so what their tasks share must drop features too.
_SELECTING = frozenset(
    {"multi_task_lasso", "dirty_model", "robust_feature_learning", "calibrated"}
    | {"temporal", "fused_temporal", "tree_guided"}
)


class Fit(Request):
    """A request whose options left out suit the data, as an estimator's do."""

    def __init__(
        self, *request: Any, exposure: str | None, z_scores: bool | None, shares: bool | None
    ) -> None:
        super().__init__(*request)
        self._exposure_column, self._z_scores = exposure, z_scores
        self._shares = shares
        self._shared_parts: list[tuple[Tasks, SharedPart]] = []
        if exposure is not None and self.loss != "poisson":
            raise ValueError("--exposure goes with --loss poisson")

    @cached_property
    def data(self) -> Tasks:
        """With the targets as they are fitted: as z-scores, or as rates."""
        data = self.rows
        if self._target_units is not None:
            return self._target_units.standardized(data)
        if (exposure := self.source.exposure) is None:
            return data
        weights = data.sample_weight * _exposed_rows(data, exposure)
        if "offset" in self._arguments:
            return altered(data, sample_weight=checked_weights(weights, data.n_rows))
        # A rate that weighs as much as its exposure has the very same deviance as the count.
        weights = checked_weights(weights * exposure.divisor, data.n_rows)
        return altered(data, y=(data.y.T / exposure.divisor).T, sample_weight=weights)

    def settings(self) -> dict[str, Any]:
        """What the printed regularisation weights and objective are of."""
        scaled = ["features"] * self._standardizes + ["targets"] * bool(self._target_units)
        shares = {"shared_part": True, "intercept": self._has_level and "shrunk"}
        return (
            {"standardized": scaled or None}
            | self._chosen
            | (shares if self._has_shared_part else {})
        )

    @property
    def calibrates(self) -> bool:
        """Whether it is a kernel quantile whose level is left to held-out rows."""
        is_quantile = self.name == "kernel_machine" and self.loss == "quantile"
        return is_quantile and self._is_untuned and self._has_level

    def prepared(self, data: Tasks) -> Tasks:
        if self._standardizes:
            ranges = None if data.survey is None else data.survey.ranges
            scaling = Scaling.fit(data.X, data.sample_weight, ranges)
            # Centring would force a model with no constant through the mean row.
            centres = self._has_level or "standardize" in self.options
            data = data.transformed(replace(scaling, offset=scaling.offset * centres))
        data = self._with_rules(data)
        return data.transformed(Ones()) if self._penalizes_intercepts else data

    def problem(self, data: Tasks, weights: Point | None = None) -> Problem:
        chosen = self._chosen | (weights or {})
        if self._penalizes_intercepts or (self._has_shared_part and self._has_level):
            chosen["intercept"] = "shared"
        if "offset" in self._arguments and (exposure := self.source.exposure):
            chosen["offset"] = np.log(exposure.divisor)
        if "C" in self._arguments and self.has_tasks and "C" not in self.options | chosen:
            own = _loss_options(self.options | chosen)
            loss = named_loss(self.loss, data, Block("f"), False, own) if self.loss else None
            chosen["C"] = default_cost(data, loss)
            if loss and self._couples_by_likelihood and "lam" not in chosen:
                shared = shared_part(varied(loss, intercept="shared"), sparse=False)
                chosen["lam"] = data.n_tasks * max(1.0, 2 * chosen["C"] * shared.slope_precision)
        if not self._has_shared_part:
            return super().problem(data, chosen)
        options = self.options | chosen
        paper = self._formulation(data, **self._filled_arguments(data, options))
        return around(self._shared_part(data, paper), paper, options)

    def model(self, fitted: Any, data: Tasks) -> Model:
        """A solution's model, from the file's raw columns to its raw targets."""
        if not self.has_tasks:
            schema = replace(data.schema, names=fitted.schema.names, shared=fitted.schema.shared)
            return replace(fitted, schema=schema, target=self.source.target)
        if self._penalizes_intercepts:
            fitted = without_ones(fitted)
        if self._target_units is not None:
            fitted = self._target_units.restored(fitted)
        exposure = self.source.exposure
        return replace(fitted, target=self.source.target, exposure=exposure and exposure.name)

    def _shared_part(self, data: Tasks, paper: Problem) -> SharedPart:
        """Found once for each fold, however many weights a search tries."""
        for known, shared in self._shared_parts:
            if known is data:
                return shared
        loss = program_of(paper).statement.losses[0]
        shared = shared_part(loss, sparse=self.name in _SELECTING)
        self._shared_parts.append((data, shared))
        return shared

    def _antecedents(self, data: Tasks, rules: int, fuzzifier: Any, **options: Any) -> Antecedents:
        return fitted_rules(data.X, rules, fuzzifier, self._is_untuned, seed=0, **options)[0]

    @property
    def _is_untuned(self) -> bool:
        """A kernel's gamma weighs nothing."""
        weights = _WEIGHTS - ({"gamma"} if "kernel" in self._arguments else set())
        return weights.isdisjoint(self.options)

    @property
    def _standardizes(self) -> bool:
        """A ball's radius and a selection are of the columns as given, unless we choose a gamma."""
        is_ours = self.options.get("kernel", "linear") != "linear" and "gamma" not in self.options
        return self.options.get("standardize", self.has_tasks or (self.name == "meb" and is_ours))

    @property
    def _has_level(self) -> bool:
        return self.options.get("intercept", True) and self.options.get("bias") != "none"

    @cached_property
    def _chosen(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {}
        if "intercept" in self._arguments:
            chosen["intercept"] = "penalized" if self._penalizes_intercepts else self._has_level
        if self.loss and self._is_untuned and self.name != "random_effects":
            chosen |= loss_widths(self.loss, self.data, _loss_options(self.options))
        return chosen

    @cached_property
    def _target_units(self) -> TargetUnits | None:
        """Random effects give each target its own unit themselves."""
        data, kind = self.rows, loss_kind(self.loss or "squared")
        are_real = self.has_tasks and not self.classifies and kind.link == "identity"
        if not (
            are_real and data.schema.shared and data.n_tasks > 1 and self.name != "random_effects"
        ):
            idle = ["standardize_targets"] if self._z_scores else []
            refuse(idle, f"{self.name}, on these targets,")
            return None
        if (wanted := self._z_scores) is None:
            has_widths = not self.options.keys().isdisjoint({"delta", "epsilon"})
            wanted = self._standardizes and self._is_untuned and not has_widths
        return self._fitted_units() if wanted else None

    def _fitted_units(self) -> TargetUnits:
        return TargetUnits.fit(self.rows, centre=self._has_level)

    @property
    def _has_task_column(self) -> bool:
        """Rates are left out, since a likelihood needs sample weights that count samples."""
        return not (self.data.shared or self.data.n_tasks == 1 or self.source.exposure)

    @property
    def _couples_by_likelihood(self) -> bool:
        """A linear machine on a star is a shared model with a ridge of `lam / 2CT` around it."""
        is_plain_star = self.options.keys().isdisjoint({"lam", "graph", "tree"})
        return self.options["kernel"] == "linear" and is_plain_star and self._has_task_column

    @cached_property
    def _has_shared_part(self) -> bool:
        """`lasso` is named for fitting each task on its own."""
        is_sum = "intercept" in self._arguments and self.name not in ("random_effects", "lasso")
        has_likelihood = (self.loss or "squared") in LOSSES  # by which the part is chosen
        if not (is_sum and has_likelihood and self._has_task_column):
            case = "on these rows" if has_likelihood else "under this loss"
            refuse(["shared_part"] if self._shares else [], f"{self.name}, {case},")
            return False
        return self._is_untuned if self._shares is None else self._shares

    @cached_property
    def _penalizes_intercepts(self) -> bool:
        """A free intercept has no best value in a task of one class, or with no count above 0."""
        is_free = "intercept" in self._arguments and self.name != "random_effects"
        is_free = is_free and not self._has_shared_part
        if not (is_free and self._has_level and (self.classifies or has_log_link(self.loss))):
            return False
        return self._lacks_an_outcome()

    def _lacks_an_outcome(self) -> bool:
        rows: Any = self.data.stacked()
        is_first = rows.y == rows.y[0] if self.classifies else real_targets(rows) == 0
        firsts, others = (
            np.bincount(rows.task, rows.sample_weight * kind) > 0 for kind in (is_first, ~is_first)
        )
        lacks = firsts != others if self.classifies else firsts & ~others
        return self.loss != "multinomial" and bool(lacks.any())


def _loss_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in loss_parameters() if name in options}


def _exposed_rows(data: Tasks, exposure: Exposure) -> Any:
    """A row that was never exposed says nothing."""
    has_counts = (real_targets(data) > 0).reshape(data.n_rows, -1).any(axis=1)
    exposure.refuse(has_counts & (exposure.values == 0), "its count is not")
    return exposure.values > 0
