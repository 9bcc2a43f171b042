"""What a fit tells its user: the shared effects, the variances, and intervals."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.schema import Schema
from mtlopt.effects.posteriors import Exact, Posterior
from mtlopt.effects.reml import Fit, unshrunk
from mtlopt.models.uncertainty import Uncertainty, raw_coefficients
from mtlopt.summaries.findings import far_values
from mtlopt.summaries.overview import Estimates

if TYPE_CHECKING:
    import pandas as pd

# In the sampled form each standard error is a solve, so only the strongest effects get one.
_MOST_SAMPLED_ERRORS = 10
# There, too, a flat prior on more slopes than this would cost many times the fit itself.
_MOST_SAMPLED_SLOPES = 500
# The data do not determine an effect if more of its variance than this is the vague prior's.
_MOST_FROM_PRIOR = 0.1
_LEAST_INFORMATION = 1e-8

Fitted = tuple[Fit, Posterior]


def findings(fit: Fit, schema: Schema) -> tuple[Estimates, "Intervals"]:
    """Predictions' intervals are the fit's own. What is said of effects is the mixed model's."""
    seen, posterior, mixed = fit.seen, fit.posterior(), None
    is_cheap = isinstance(posterior, Exact) or seen.n_slopes <= _MOST_SAMPLED_SLOPES
    if not fit.noise:  # the targets are constant
        mixed = fit, posterior
    elif is_cheap and min(seen.count, len(seen.y)) > seen.width:
        flat = unshrunk(fit, posterior)
        mixed = None if _separates(flat) else (flat, flat.posterior())
    return _estimates(fit, mixed, schema), Intervals(fit, posterior, mixed, schema)


def _separates(fit: Fit) -> bool:
    """Whether the classes are fitted so well that only the vague prior keeps the slopes finite."""
    energy, deviance = fit.prior.energies(fit.w)[0].sum(), 2 * fit.seen.loss(fit.scores)
    return fit.seen.response.name == "logistic" and bool(energy > _MOST_FROM_PRIOR * deviance)


class Intervals:
    """In the exact form it keeps none of the data. In the sampled form it does until first used."""

    def __init__(
        self, fit: Fit, posterior: Posterior, mixed: Fitted | None, schema: Schema
    ) -> None:
        self._schema = schema
        self._mixed: Uncertainty | None = None
        self._shifts = np.zeros((len(_nodes(fit)), 1, 1))
        if mixed is not None:
            self._shifts = (mixed[0].w - fit.w)[_nodes(fit), :, None]
            self._mixed = _uncertainty(*mixed) if isinstance(posterior, Exact) else None
        self._source: Any = fit, posterior
        self.uncertainty: Uncertainty | None = None
        if isinstance(posterior, Exact):
            self.work_out()

    def work_out(self) -> Uncertainty:
        if self.uncertainty is None:
            self.uncertainty, self._source = _uncertainty(*self._source), None
        return self.uncertainty

    def of_predictions(
        self, X: Any, task: Any, level: float, unknown: Any, offset: Any = None
    ) -> Array:
        return self.work_out().of_predictions(self._schema, X, task, level, unknown, offset)

    def of_coefficients(self, level: float, contrasts: bool) -> "pd.DataFrame":
        """About the fit's coefficients, by their mean squared error under the mixed model."""
        own = self.work_out()
        spread = self._mixed or own
        shifts = np.broadcast_to(self._shifts, (*spread.factors.shape[:2], 1))
        factors = np.concatenate([spread.factors, shifts], axis=2, dtype=spread.factors.dtype)
        return replace(own, factors=factors).of_coefficients(self._schema, level, contrasts)


def _nodes(fit: Fit) -> Array:
    """The tasks, then the root."""
    return np.append(np.arange(fit.seen.n_tasks), fit.prior.hierarchy.root)


def _widened(fit: Fit, posterior: Posterior) -> Fit:
    """With each variance nearer its posterior mean, which unlike its mode is never zero.

    At a mode of zero that is the mean of a half-normal of the variance's standard error. The
    information in its log is `count^2 / (2 edges)`, and the slopes' variances move together.
    """
    prior, d, K = fit.prior, fit.seen.n_slopes, fit.prior.hierarchy.n_depths
    edges = np.bincount(prior.hierarchy.group)[:K, None]
    information = posterior.determined()[1][:K] ** 2 / (2 * edges)
    information[:, :d] = information[:, :d].sum(axis=1, keepdims=True)
    factors = np.sqrt(1 + 2 / np.pi / information.clip(_LEAST_INFORMATION))
    return replace(fit, prior=replace(prior, steps=prior.steps / factors))


def _uncertainty(fit: Fit, posterior: Posterior) -> Uncertainty:
    if fit.seen.response.name == "logistic" and isinstance(posterior, Exact):
        # A probability's interval has no noise that takes up a variance that was missed.
        fit = _widened(fit, posterior)
        posterior = fit.posterior()
    seen, T, (variances, freedoms) = fit.seen, fit.seen.n_tasks, fit.task_noise
    nodes, levels = _nodes(fit), np.zeros(T) + seen.level
    noises = variances * seen.target_units**2 * (seen.response.name != "logistic")
    # A task never seen has the pooled noise, which all the samples tell of.
    pooled = np.average(noises, weights=seen.task_counts)
    return Uncertainty(
        seen.response.name,
        seen.units.centre,
        seen.units.scale,
        fit.w[nodes],
        posterior.factors(nodes) * float(np.sqrt(fit.noise)),
        np.append(levels, levels.mean()),
        np.append(seen.target_units, seen.target_units.mean()),
        fit.noise * fit.prior.new_task_variances(),
        np.append(noises, pooled),
        np.append(freedoms, freedoms.max()),
    )


def _estimates(fit: Fit, mixed: Fitted | None, schema: Schema) -> Estimates:
    """An effect that the mixed model does not determine is the fit's own, and has no error."""
    seen, units, root = fit.seen, fit.seen.units, fit.prior.hierarchy.root
    names, rows = raw_coefficients(schema, units.centre, units.scale, units.intercept, True)
    if seen.own_units and units.intercept:  # each target's is free
        names, rows = names[:-1], rows[:-1]
    has_intercept = units.intercept and not seen.own_units
    source, posterior = mixed or (fit, None)
    shared, errors = rows @ source.w[root], np.full(len(names), np.nan)
    if posterior is not None:
        information = seen.gram_diagonals(seen.curvatures(source.scores)).sum(axis=0)
        strengths = np.abs(shared) / np.sqrt(rows**2 @ (1 / information.clip(_LEAST_INFORMATION)))
        if has_intercept:
            strengths[-1] = np.inf
        order = np.argsort(-strengths, kind="stable")
        worked = order if isinstance(posterior, Exact) else order[:_MOST_SAMPLED_ERRORS]
        errors[worked] = _errors(source, posterior, rows[worked])
        undetermined = worked[np.isnan(errors[worked])]
        shared[undetermined] = rows[undetermined] @ fit.w[root]
    if has_intercept:
        shared[-1] += seen.level
    return Estimates(
        tuple(names),
        shared,
        errors,
        sources(fit),
        np.sqrt(source.noise * rows**2 @ (1 / source.prior.steps.T)).T,
        task_noises(fit),
        float(fit.noise) if seen.response.name == "poisson" else None,
        seen.own_units,
        tuple(_outliers(fit).tolist()),
    )


def _errors(fit: Fit, posterior: Posterior, rows: Matrix) -> Array:
    """With x = H^-1 c, the variance c'x is x'H x, of which x'Q_0 x comes from the root's prior."""
    x = posterior.shared_covariances(rows)
    variances = np.sum(dense(rows) * x, axis=1)
    is_determined = x**2 @ fit.prior.root <= _MOST_FROM_PRIOR * variances
    return np.sqrt(np.where(is_determined, fit.noise * variances, np.nan))


def sources(fit: Fit) -> tuple[str, ...]:
    """A name for each row of the prior's steps."""
    depths = fit.prior.hierarchy.n_depths
    return tuple(f"depth {k + 1}" for k in range(depths)) if depths > 1 else ("task",)


def task_noises(fit: Fit) -> Array | None:
    """Standard deviations, in each target's unit."""
    seen = fit.seen
    return np.sqrt(fit.task_noise.variances) * seen.target_units if seen.is_gaussian else None


def _outliers(fit: Fit) -> Array:
    """The tasks that are far from the rest in some coefficient, for how well it is known."""
    seen, T = fit.seen, fit.seen.n_tasks
    precisions = seen.gram_diagonals(seen.curvatures(fit.scores)) + fit.prior.diagonal[:T]
    tasks = np.flatnonzero(seen.task_counts * seen.target_units)
    kept = np.ix_(tasks, np.arange(seen.n_slopes if seen.own_units else seen.width))
    return tasks[far_values(fit.w[kept].T, fit.noise / precisions[kept].T)]
