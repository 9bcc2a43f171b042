"""Mixed models, whose weights the marginal likelihood chooses."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, boolean, one_of
from mtlopt.data.tasks import Tasks, altered
from mtlopt.effects import robust
from mtlopt.effects.intervals import Intervals, estimates, sources, task_noises
from mtlopt.effects.likelihood import Fit, likeliest
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy
from mtlopt.effects.responses import Gaussian, Logistic, Poisson, Response
from mtlopt.families.sharing import with_nodes
from mtlopt.families.sums import Sum
from mtlopt.formulations.catalogue import formulation
from mtlopt.formulations.losses import loss_kind, named_loss
from mtlopt.language.couplings import graph_smooth
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.penalties import ridge
from mtlopt.language.rows import rows_of
from mtlopt.language.terms import Objective, Term
from mtlopt.models.base import Ancestors, Model
from mtlopt.models.uncertainty import Uncertainty
from mtlopt.problem import Problem
from mtlopt.repair.sums import Proposal
from mtlopt.solvers.method import Choice, Method, NoSettings, Note, Progress, Steps
from mtlopt.summaries.portrait import Estimates

if TYPE_CHECKING:
    import pandas as pd

w0, b0 = Block("w0", shared=True), Block("b0", shape=(1, 1))

#: The likelihood by which each loss's weights are chosen.
LOSSES: dict[str, Response] = {
    **dict.fromkeys(("squared", "huber", "quantile", "epsilon"), Gaussian()),
    **dict.fromkeys(("logistic", "hinge", "squared_hinge"), Logistic()),
    "poisson": Poisson(),
}
#: Those that are their likelihood's own.
WITH_INTERVALS = ("squared", "logistic", "poisson")
# A margin of 1 stands for log odds of 2. So scaled, these multiples are near the logistic loss.
_MARGIN, _HINGE_MULTIPLIERS = 0.5, {"hinge": 0.5, "squared_hinge": 0.125}
_PARAMETERS = {"huber": "delta", "epsilon": "epsilon", "quantile": "tau"}
_REFINEMENTS = 8


@formulation("sum")
def random_effects(
    data: Tasks,
    structure: Any = None,
    *,
    loss: str = "squared",
    intercept: bool = True,
    offset: Any = None,
    **parameters: Any,
) -> "RandomEffects":
    """`loss(w0 + V) + ridge(w0) + ridge(V)`, with each feature's weights by marginal likelihood.

    Each task is a shared model plus its own Gaussian departure, in the intercept too. Nothing
    needs tuning. The columns of X, and those of a matrix Y, may have any units.

    Args:
        data: The tasks. Summed statistics must include the counts and the column sums.
        structure: None for a star; or a networkx graph, which is a tree if directed; or `Tree` or
            `Graph`, whose `lam` is not read, since the likelihood chooses it.
        loss: "squared"; or "logistic" or "poisson", by Laplace's approximation. "huber", "quantile"
            and "epsilon" borrow the weights of the first, and "hinge" and "squared_hinge" those of
            the second.
        intercept: Whether there is one: a shared `b0` at the mean row, plus each task's `b`.
        offset: Added to each row's score, such as the log of a count's exposure. The model
            predicts at an offset of zero: for counts, the rate per unit of exposure.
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
    response = LOSSES[one_of(loss, "loss", LOSSES)]
    named_loss(loss, data, w0, False, parameters)  # refuses another loss's parameters
    given = {name: value for name, value in parameters.items() if value is not None}
    checked: Any = loss_kind(loss)(data, w0, offset=offset, **given)
    hierarchy = Hierarchy(structure, data.names)
    seen = Observations(
        data,
        response,
        boolean(intercept, "intercept"),
        # The general solvers would fill a sparse design in to centre it.
        centre=loss in WITH_INTERVALS or not sp.issparse(data.X),
        offset=checked.offset,
        own_units=data.schema.shared and data.n_tasks > 1 and isinstance(response, Gaussian),
    )
    if (name := _PARAMETERS.get(loss)) is None:
        fit = likeliest(seen, hierarchy, joint_mode=loss in _HINGE_MULTIPLIERS)
        return RandomEffects(data, fit, _Loss(loss, checked.offset))
    fit, value = robust.without_outliers(seen, hierarchy), getattr(checked, name)
    if loss == "quantile":
        fit = robust.for_quantile(fit, value)
    elif parameters.get(name) is None:
        sizes = _noise_deviations(fit)
        typical = np.sqrt(np.average(sizes**2, weights=seen.task_counts))
        value = robust.DEFAULT_THRESHOLDS[name] * (sizes if seen.own_units else float(typical))
    return RandomEffects(data, fit, _Loss(loss, checked.offset, value))


class _Loss(NamedTuple):
    """`parameter` is tau, delta or epsilon: one number, or one for each task."""

    name: str
    offset: Array | None
    parameter: Any = None


class RandomEffects(Problem):
    """The `Problem` that `random_effects` poses, and the posterior whose mode is its optimum."""

    def __init__(self, data: Tasks, fit: Fit, loss: _Loss) -> None:
        self._schema, self._fit, self._loss = data.schema, fit, loss.name
        self._objective = Objective(_terms(data, fit, loss))
        self._mode = _FromMode(self._objective, fit, loss.name)
        super().__init__(self._mode)

    @property
    def objective(self) -> Objective:
        """The sum of terms, to extend."""
        return self._objective

    @property
    def noise(self) -> float | None:
        """The standard deviation of the noise over all rows; None for classes and counts."""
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
        They are per unit of the features that the problem is posed on. For the columns of a real
        matrix Y they are in standard deviations of each.
        """
        import pandas as pd

        fit, extra = self._fit, ["intercept"] * self._fit.seen.units.intercept
        precisions = np.vstack([fit.prior.root, fit.prior.steps]) * _scales(fit) ** 2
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
            task: One label, or a label for each row.
            level: The probability that the interval holds.
            unknown: "average" gives a task never seen the shared part, and the tasks' spread.
            offset: That of the new rows; 0 by default.

        Returns:
            The predictions' shape, with a last axis for the lower and the upper bound.
        """
        return self._intervals.of_predictions(X, task, level, unknown, offset)

    def uncertainty(self) -> Uncertainty:
        """What a saved model needs for intervals. Its own has it, unless the problem is wide."""
        return self._intervals.uncertainty

    @property
    def _intervals(self) -> Intervals:
        if (intervals := self._mode.findings[1]) is None:
            raise ValueError(
                f"intervals need the squared, logistic or Poisson loss, not {self._loss!r}"
            )
        return intervals


def intervals_of(problem: Problem) -> Intervals:
    assert isinstance(problem, RandomEffects)
    return problem._intervals


def _scales(fit: Fit) -> Array:
    """Of each column of the fit's weights."""
    return np.append(fit.seen.units.scale, np.ones(int(fit.seen.units.intercept)))


def _target_units(fit: Fit) -> Array:
    """With 1 for a constant target, whose loss is zero at any weight."""
    return np.where(fit.seen.target_units > 0, fit.seen.target_units, 1.0)


def _noise_deviations(fit: Fit) -> Array:
    return robust.deviations(fit) * _target_units(fit)


def _multipliers(fit: Fit, loss: _Loss) -> Array:
    """By task, the multiple of the loss that stands beside `w'Q w / 2`."""
    seen = fit.seen
    if loss.name in _PARAMETERS:
        each = (fit.noise or 1.0) * robust.multipliers(
            loss.name, _noise_deviations(fit), loss.parameter
        )
    elif seen.is_gaussian:
        each = seen.precisions / (2 * _target_units(fit) ** 2)
    else:
        each = np.full(seen.n_tasks, _HINGE_MULTIPLIERS.get(loss.name, 1.0))
    return seen.gain * each


def _terms(data: Tasks, fit: Fit, loss: _Loss) -> list[Term]:
    seen, prior, d = fit.seen, fit.prior, data.n_features
    units, h, multipliers = seen.units, prior.hierarchy, _multipliers(fit, loss)
    typical = multipliers[0] if not np.ptp(multipliers) else np.exp(np.log(multipliers).mean())
    per_precision = _scales(fit) ** 2 / (2 * typical)
    has_levels = units.intercept and not seen.own_units
    penalties = _shared_penalties(fit, per_precision)
    slopes: list[Expression] = [w0]
    levels: list[Expression] = [b0]
    for k, weights in enumerate(per_precision * prior.steps):
        paths = h.paths[k]
        V = Block("V") if h.is_star else Block(f"V{k + 1}", shape=(d, paths.shape[0]))
        b = Block("b" if h.is_star else f"b{k + 1}", shape=(1, paths.shape[0]))
        slopes.append(V if h.is_star else V @ paths)
        levels.append(b if h.is_star else b @ paths)
        penalties.append(ridge(V, weights[:d]))
        penalties += [weights[d] * ridge(b)] if has_levels else []
        if prior.coupling:
            in_units = np.sqrt(weights[:d, None]) * V
            penalties.append(
                prior.coupling * graph_smooth(in_units, h.graph, name="graph_smooth(V)")
            )
            if has_levels:
                penalties.append(prior.coupling * weights[d] * graph_smooth(b, h.graph))
    W = reduce(add, slopes)
    level: Any = reduce(add, levels)
    if seen.own_units:
        W, level = W * seen.target_units[None], Block("b", shape=(1, h.n_tasks))
    if units.centre.any():
        level = level - units.centre[None] @ W
    losses = _losses(data, W, level if units.intercept else False, loss, multipliers / typical)
    return [*losses, *penalties]


def _shared_penalties(fit: Fit, per_precision: Array) -> list[Term]:
    """A ridge on w0 and b0. With a tilt, one whose slope at the mode is the prior's plus that.

    Adding the tilt to the prior's own ridge would take a constant that dwarfs the objective.
    """
    seen, d, precisions = fit.seen, fit.seen.n_slopes, fit.prior.root
    if fit.tilt is None:
        weights = per_precision * precisions
        return [ridge(w0, weights[:d]), *(weight * ridge(b0) for weight in weights[d:] if weight)]
    mode = fit.w[fit.prior.hierarchy.root]
    stiffness = _stiffness(fit)
    centre = (mode - (precisions * mode + fit.tilt) / stiffness) / _scales(fit)
    weights = per_precision * stiffness
    terms: list[Term] = [ridge(w0 - centre[:d, None], weights[:d], name="ridge(w0)")]
    if seen.units.intercept:
        terms.append(weights[d] * ridge(b0 - (centre[d] + seen.level), name="ridge(b0)"))
    return terms


def _stiffness(fit: Fit) -> Array:
    """The prior's precision of each shared weight, plus the data's if all tasks were one."""
    return fit.prior.root + fit.seen.gram_diagonals(fit.seen.curvatures(fit.scores)).sum(axis=0)


def _losses(data: Tasks, W: Expression, level: Any, loss: _Loss, multipliers: Array) -> list[Term]:
    """With each task's multiplier in its rows' weights; or a term each, if thresholds differ."""
    name, offset, parameter = loss
    pose = partial(loss_kind(name), block=W, intercept=level)
    if name != "quantile" and np.ndim(parameter):
        return [
            multipliers[t]
            * pose(
                data,
                offset=offset,
                tasks=[task],
                name=f"{name}_loss({task!r})",
                **{_PARAMETERS[name]: parameter[t]},
            )
            for t, task in enumerate(data.names)
            if t in rows_of(data).task_of_each
        ]
    if np.ptp(multipliers):
        if data.shared and offset is not None:
            offset = offset.T[data.observed.T]
        data = data.stacked()
        data = altered(data, sample_weight=data.sample_weight * multipliers[data.task])
    own = {} if parameter is None else {_PARAMETERS[name]: parameter}
    return [pose(data, offset=offset, **own)]


def _point(fit: Fit, loss: str) -> dict[str, Array]:
    """The fit's weights as the blocks of `_terms`."""
    seen, h, d = fit.seen, fit.prior.hierarchy, fit.seen.n_slopes
    shrink = _MARGIN if loss in _HINGE_MULTIPLIERS else 1.0
    w = shrink * fit.w / _scales(fit)
    steps, point = h.incidence @ w, {"w0": w[h.root, :d, None]}
    for k in range(h.n_depths):
        suffix, own = "" if h.is_star else k + 1, steps[h.group == k].T
        point |= {f"V{suffix}": own[:d]} | ({} if seen.own_units else {f"b{suffix}": own[d:]})
    if seen.own_units:
        point["b"] = seen.level + seen.target_units * w[: h.n_tasks, d:].T
    else:
        point["b0"] = w[h.root, d:, None] + seen.level
    return {name: np.ascontiguousarray(value) for name, value in point.items() if value.size}


class _FromMode(Sum):
    """A sum with one more method, which proposes the mode that the likelihood's search found."""

    def __init__(self, objective: Objective, fit: Fit, loss: str) -> None:
        super().__init__(objective.terms, vet=False)  # every direction is penalised, or a residual
        self._fit, self._loss = fit, loss

    def methods(self) -> Mapping[str, Method]:
        return {**super().methods(), "posterior_mode": Method(self._from_mode)}

    def choose(self) -> Choice:
        return Choice(
            "posterior_mode", "the search for the variances has already found the optimum"
        )

    @cached_property
    def findings(self) -> tuple[Estimates | None, Intervals | None]:
        if self._loss not in WITH_INTERVALS:
            return None, None
        given = self._fit, self._fit.posterior(), self.statement.losses[0].data.schema
        return estimates(*given), Intervals(*given)

    def model(self, values: Mapping[str, Array]) -> Model | None:
        model: Any = super().model(values)
        found, intervals = self.findings
        is_cheap = intervals is not None and intervals.is_cheap
        return replace(
            model,
            ancestors=self._ancestors(model.ancestors, values),
            estimates=found,
            uncertainty=intervals.uncertainty if intervals and is_cheap else None,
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

    def _from_mode(self, form: Any, progress: Progress, settings: NoSettings) -> Steps:
        fit = self._fit
        yield Proposal(_point(fit, self._loss))
        for _ in range(_REFINEMENTS if self._loss in WITH_INTERVALS else 0):
            fit = fit.newton_step(fit.posterior())
            yield Proposal(_point(fit, self._loss))
        successor = super().choose().method
        yield Note(f"{successor} started from the posterior's mode")
        return (yield from self.methods()[successor].iterate(form, progress, settings))
