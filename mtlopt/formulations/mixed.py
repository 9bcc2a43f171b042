"""Mixed models, whose variances REML chooses."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, boolean, one_of
from mtlopt.clock import dropped_when_due, in_time, warn_if_late, within
from mtlopt.core.method import Method, NoSettings, Progress, Steps
from mtlopt.core.problem import Problem
from mtlopt.core.progress_bar import progress_bar
from mtlopt.core.table import Entry
from mtlopt.data.tasks import Tasks
from mtlopt.effects import robust
from mtlopt.effects.as_terms import (
    HINGE_MULTIPLIERS,
    PARAMETERS,
    LossArguments,
    noise_deviations,
    point_of,
    require_room_to_stack,
    scales,
    target_units,
    terms_of,
    w0,
)
from mtlopt.effects.intervals import Intervals, findings, sources, task_noises
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy
from mtlopt.effects.reml import CUT_SHORT, Fit, reml_fit
from mtlopt.effects.responses import Gaussian, Logistic, Poisson, Response
from mtlopt.formulations.losses import by_name_if_any, loss_kind, named_loss
from mtlopt.formulations.mixed_on_dask import reml_fit_on_dask
from mtlopt.formulations.registry import formulation
from mtlopt.language.loss import needs_passes
from mtlopt.language.rows import rows_of
from mtlopt.language.terms import Objective
from mtlopt.models.base import Ancestors, Model
from mtlopt.summaries.overview import Estimates
from mtlopt.sums.methods.auto import auto
from mtlopt.sums.model import Declared
from mtlopt.sums.partitioned.program import PartitionedSum
from mtlopt.sums.prediction.ancestors import with_nodes
from mtlopt.sums.program import Sum
from mtlopt.sums.repair import Proposal

if TYPE_CHECKING:
    import pandas as pd

#: The likelihood by which each loss's precisions are chosen.
LOSSES: dict[str, Response] = {
    **dict.fromkeys(("squared", "huber", "quantile", "epsilon"), Gaussian()),
    **dict.fromkeys(("logistic", "hinge", "squared_hinge"), Logistic()),
    "poisson": Poisson(),
}
#: Those that are their likelihood's own.
WITH_INTERVALS = ("squared", "logistic", "poisson")
_REFINEMENTS = 8


@formulation("sum")
def random_effects(
    data: Tasks,
    structure: Any = None,
    *,
    loss: str = "squared",
    intercept: bool = True,
    offset: Any = None,
    time_limit: float | None = None,
    progress: bool = False,
    **parameters: Any,
) -> "RandomEffects":
    """`loss(w0 + V) + ridge(w0) + ridge(V)`, with each feature's variances by REML.

    Each task is a shared model plus its own Gaussian departure, in the intercept too. Nothing
    needs tuning. The columns of X, and those of a matrix Y, may have any units.

    Args:
        data: The tasks. Summed statistics must include the counts and the column sums.
        structure: None for a star; or a networkx graph, which is a tree if directed; or `Tree` or
            `Graph`, whose `lam` is not read, since the likelihood chooses it.
        loss: "squared"; or "logistic" or "poisson", by the Laplace approximation and IRLS. "huber",
            "quantile" and "epsilon" borrow the precisions of the first, and "hinge" and
            "squared_hinge" those of the second.
        intercept: Whether there is one: a shared `b0` at the mean sample, plus each task's `b`.
        offset: Added to each sample's score, such as the log of a count's exposure. The model
            predicts at an offset of zero: for counts, the rate per unit of exposure.
        time_limit: Seconds for the search for the variances, which then keeps those it has reached.
        progress: Whether to show that search on the terminal.
        **parameters: The loss's own: `tau`; or `delta` or `epsilon`, which by default are 1.345 and
            0.1 standard deviations of the noise.
    """
    if not isinstance(data, Tasks):
        raise ValueError(f"data must be Tasks, not a {type(data).__name__}")
    if not data.supports_intercept:
        raise ValueError(
            "random_effects needs each task's count to estimate the noise: give counts, X_sums "
            "and y_sums to Tasks.from_statistics"
        )
    if not isinstance(loss := by_name_if_any(loss), str):
        raise ValueError(
            f"random_effects has no likelihood for {loss_kind(loss).__name__}: it takes the losses "
            f"{', '.join(LOSSES)} by name. The other formulations take any loss"
        )
    one_of(loss, "loss", LOSSES)
    named_loss(loss, data, w0, False, parameters)  # refuses another loss's parameters
    given = {name: value for name, value in parameters.items() if value is not None}
    checked: Any = loss_kind(loss)(data, w0, offset=offset, **given)
    with progress_bar("random effects", None, progress), within(time_limit):
        hierarchy, has_level = Hierarchy(structure, data.names), boolean(intercept, "intercept")
        fit, arguments = _searched(checked, loss, has_level, hierarchy, given)
        warn_if_late(CUT_SHORT)
        return RandomEffects(data, fit, arguments)


def _searched(
    checked: Any, loss: str, has_level: bool, hierarchy: Hierarchy, given: Mapping[str, Any]
) -> tuple[Fit, LossArguments]:
    """The variances for the loss of that name, and what else it was not `given`."""
    data, response = checked.data, LOSSES[loss]
    if needs_passes(checked):
        if isinstance(response, Gaussian):
            raise ValueError(
                f"random_effects finds the outliers for loss={loss!r} among the rows, but they "
                'stay in Dask\'s partitions: use loss="squared", or another formulation'
            )
        fit = reml_fit_on_dask(data, response, has_level, hierarchy, loss in HINGE_MULTIPLIERS)
        return fit, LossArguments(loss, type(checked), None)
    own_units = data.schema.shared and data.n_tasks > 1 and isinstance(response, Gaussian)
    if own_units and data.shared:
        require_room_to_stack(data)
    seen = Observations(
        data,
        response,
        has_level,
        # The general solvers would fill a sparse design in to centre it.
        centre=loss in WITH_INTERVALS or not sp.issparse(data.X),
        offset=checked.offset,
        own_units=own_units,
    )
    arguments = LossArguments(loss, type(checked), checked.offset)
    if (name := PARAMETERS.get(loss)) is None:
        fit = reml_fit(seen, hierarchy, joint_mode=loss in HINGE_MULTIPLIERS)
        return fit, arguments
    fit, value = robust.without_outliers(seen, hierarchy), getattr(checked, name)
    if loss == "quantile":
        fit, anchor, left_out = robust.for_quantile(fit, value)
        shifts = np.zeros(data.y.shape) + (0.0 if checked.offset is None else checked.offset)
        shifts.flat[rows_of(data).slots] += left_out * target_units(fit)[seen.task_of_each]
        arguments = arguments._replace(offset=shifts, anchor=anchor)
    elif name not in given:
        sizes = noise_deviations(fit)
        typical = np.sqrt(np.average(sizes**2, weights=seen.task_counts))
        value = robust.DEFAULT_THRESHOLDS[name] * (sizes if seen.own_units else float(typical))
    return fit, arguments._replace(parameter=value)


class RandomEffects(Problem):
    """The `Problem` that `random_effects` makes, and the posterior whose mode is its optimum."""

    def __init__(self, data: Tasks, fit: Fit, loss: LossArguments) -> None:
        self._schema, self._fit, self._loss = data.schema, fit, loss.name
        self._objective = Objective(terms_of(data, fit, loss))
        kind = _FromModeOnDask if any(map(needs_passes, self._objective.terms)) else _FromMode
        self._mode: _WithFindings = kind(self._objective, fit, loss.name)
        super().__init__(self._mode)

    @property
    def objective(self) -> Objective:
        """The sum of terms, to extend."""
        return self._objective

    @property
    def noise(self) -> float | None:
        """The standard deviation of the noise over all samples; None for classes and counts."""
        if (each := self.task_noise) is None:
            return None
        return float(np.sqrt(np.average(each**2, weights=self._fit.seen.task_counts)))

    @property
    def task_noise(self) -> Array | None:
        """That of each task, drawn toward the others' as far as the data warrant."""
        return task_noises(self._fit)

    def deviations(self) -> "pd.DataFrame":
        """The chosen standard deviation of each feature's coefficient, and of the intercept.

        The column "shared" is that of `w0`. Then comes "task", or one for each depth of a tree.
        They are per unit of the features that the problem is built on. For the columns of a real
        matrix Y they are in standard deviations of each.
        """
        import pandas as pd

        fit, extra = self._fit, ["intercept"] * self._fit.seen.units.intercept
        precisions = np.vstack([fit.prior.root, fit.prior.steps]) * scales(fit) ** 2
        flat = np.full(precisions.shape, np.inf)
        variances = np.divide(fit.noise, precisions, out=flat, where=precisions > 0)
        if fit.seen.own_units:
            variances[:, fit.seen.n_slopes :] = np.inf
        columns = ["shared", *sources(fit)]
        return pd.DataFrame(np.sqrt(variances.T), [*self._schema.feature_names, *extra], columns)

    def coefficient_intervals(
        self, level: float = 0.9, *, contrasts: bool = False
    ) -> "pd.DataFrame":
        """A row for each task and feature, with "estimate", "lower" and "upper" in raw units.

        For a text column, pass `contrasts=True`. The data fix only the differences between its
        categories, so the interval of one alone, and the intercept's, is wide whatever the data.

        Args:
            level: The probability that an interval holds.
            contrasts: Whether to give each category's difference from its column's first, as in
                "arm=placebo - arm=drug". The intercept is then that of the first categories.
        """
        return self._intervals.of_coefficients(level, contrasts)

    def prediction_intervals(
        self,
        X: Any,
        task: Any = None,
        level: float = 0.9,
        *,
        unknown: str = "error",
        offset: Any = None,
    ) -> Array:
        """Bounds on a new target or count; for classes, on the second one's probability.

        Args:
            X: Raw inputs, as for `Solution.predict`.
            task: One label, or a label for each sample.
            level: The probability that the interval holds.
            unknown: "average" gives a task never seen the shared part, and the tasks' spread.
            offset: That of the new samples; 0 by default.

        Returns:
            The predictions' shape, with a last axis for the lower and the upper bound.
        """
        return self._intervals.of_predictions(X, task, level, unknown, offset)

    def keep_intervals(self) -> "RandomEffects":
        """Have later solutions' models hold intervals even if the fit is very wide; returns itself.

        Others always do. A very wide fit needs 200 more solves for them, so it waits to be asked.
        """
        self._intervals.work_out()
        return self

    @property
    def _intervals(self) -> Intervals:
        if (intervals := self._mode.findings[1]) is None:
            raise ValueError(
                f"intervals need the squared, logistic or Poisson loss, not {self._loss!r}"
            )
        return intervals


def intervals_of(problem: Problem) -> Intervals | None:
    """Those that a solve has worked out, if it had the time."""
    assert isinstance(problem, RandomEffects)
    return vars(problem._mode).get("findings", (None, None))[1]


class _WithFindings(Declared[Any, Any]):
    """A sum whose models also hold what the posterior says."""

    _fit: Fit
    _loss: str

    @cached_property
    def findings(self) -> tuple[Estimates | None, Intervals | None]:
        if self._loss not in WITH_INTERVALS:
            return None, None
        return in_time(findings(self._fit, self.statement.losses[0].data.schema))

    def model(self, values: Mapping[str, Array]) -> Model | None:
        model: Any = super().model(values)
        found, intervals = None, None
        with dropped_when_due():
            found, intervals = self.findings
        if found is None and self._loss in WITH_INTERVALS:
            warn_if_late("left the model without standard errors and intervals")
        return replace(
            model,
            ancestors=self._ancestors(model.ancestors, values),
            estimates=found,
            uncertainty=None if intervals is None else intervals.uncertainty,
        )

    def _ancestors(self, above: Ancestors, values: Mapping[str, Array]) -> Ancestors:
        """The shared part and any tree's inner nodes, for new tasks.

        A new target's unit and level are unknown, so it gets the mean of the others'.
        """
        seen, h = self._fit.seen, self._fit.prior.hierarchy

        def nodes(shared: str, own: str) -> Array:
            if not h.inner_nodes:
                return values[shared]
            steps = [values[f"{own}{k + 1}"] for k in range(h.n_depths)]
            inner = values[shared] + h.below_the_root(steps)[h.n_tasks :].T
            return np.hstack([values[shared], inner])

        W = nodes("w0", "V") * seen.target_units.mean()
        b = np.zeros(W.shape[1])
        if seen.units.intercept:
            b += (
                values["b"].mean() if seen.own_units else nodes("b0", "b")[0]
            ) - seen.units.centre @ W
        linear: Any = above.model
        shared = replace(linear, weights=W[:, :1], intercept=b[:1])
        above = replace(above, model=shared, is_average=False)
        return with_nodes(above, h.inner_nodes, W[:, 1:], b[1:]) if h.inner_nodes else above


class _FromMode(_WithFindings, Sum):
    """A sum with one more method, which proposes the mode that the likelihood's search found."""

    def __init__(self, objective: Objective, fit: Fit, loss: str) -> None:
        super().__init__(objective.terms, vet=False)  # every direction is penalised, or a residual
        self._fit, self._loss = fit, loss

    def known_point(self) -> Mapping[str, Array]:
        return point_of(self._fit, self._loss)

    def methods(self) -> Mapping[str, Method]:
        return {**super().methods(), "posterior_mode": Method("posterior_mode", self._from_mode)}

    def auto(self) -> Method:
        reason = "the search for the variances has already found the optimum"
        return auto(self.form, Entry(self.methods()["posterior_mode"], lambda form: reason))

    def _from_mode(self, form: Any, progress: Progress, settings: NoSettings) -> Steps:
        fit = self._fit
        yield Proposal(point_of(fit, self._loss))
        for _ in range(_REFINEMENTS if self._loss in WITH_INTERVALS else 0):
            fit = fit.newton_step(fit.posterior())
            yield Proposal(point_of(fit, self._loss))
        return None


class _FromModeOnDask(_WithFindings, PartitionedSum):
    def __init__(self, objective: Objective, fit: Fit, loss: str) -> None:
        super().__init__(objective.terms)
        self._fit, self._loss = fit, loss

    def guess(self) -> Mapping[str, Array]:
        return point_of(self._fit, self._loss)
