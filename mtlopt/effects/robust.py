"""Priors for the Huber, epsilon and quantile losses, which have no likelihood of their own.

They borrow the squared loss's, on targets whose outliers have been drawn in. A loss whose expected
curvature is h, and whose slope has the variance v, tells as much as a likelihood when it is
multiplied by h / v. Both are taken under Gaussian noise.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erf, erfcx, ndtri

from mtlopt.arrays import Array
from mtlopt.clock import check_time, dropped_when_due, in_time
from mtlopt.effects.noise import Noise
from mtlopt.effects.observations import Observations
from mtlopt.effects.posteriors import Sampled
from mtlopt.effects.prior import Hierarchy
from mtlopt.effects.reml import Fit, reml_fit, reml_search

#: In standard deviations of the noise. Huber's is 95% efficient under Gaussian noise.
DEFAULT_THRESHOLDS = {"delta": 1.345, "epsilon": 0.1}
_OUTLYING, _MOST_ROUNDS, _SETTLED = 4.0, 8, 0.8
_DEVIATIONS_PER_MEDIAN = 1.4826
_MOST_LEVERAGE = 0.99
# A far quantile's influence rests on a few samples, and each needless freedom draws it inward.
_CAUTION = 2.0


def without_outliers(seen: Observations, hierarchy: Hierarchy) -> Fit:
    """The REML fit to targets that are drawn in to a few robust deviations from it."""
    fit = reml_fit(seen, hierarchy)
    with dropped_when_due():
        for _ in range(_MOST_ROUNDS if fit.noise else 0):
            check_time()
            sizes = deviations(fit)[seen.task_of_each]
            residuals = (seen.y - fit.scores) / sizes
            middle = _quantile(seen, residuals, 0.5)
            distances = np.abs(residuals - middle)
            cutoff = _OUTLYING * _DEVIATIONS_PER_MEDIAN * _quantile(seen, distances, 0.5)
            y = fit.scores + sizes * residuals.clip(middle - cutoff, middle + cutoff)
            squares = [seen.mean((each - fit.scores) ** 2) for each in (y, fit.seen.y)]
            if not cutoff or squares[0] > _SETTLED * squares[1]:
                break
            fit = in_time(reml_fit(seen.with_targets(y), hierarchy))
    return fit


def deviations(fit: Fit) -> Array:
    """Of each task's noise; 1 if the fit is exact."""
    return np.sqrt(fit.task_noise.variances) if fit.noise else np.ones(fit.seen.n_tasks)


class Anchored(NamedTuple):
    """A quantile's first estimate, and what its loss and penalties are measured from.

    Attributes:
        fit: With the variances of the whole quantile.
        anchor: Its `w` is the penalties' centre, and its prior their weights.
        offset: For each entry, what leaving it out would add to its fitted mean.
    """

    fit: Fit
    anchor: Fit
    offset: Array


def for_quantile(fit: Fit, tau: Array) -> Anchored:
    """A quantile is the mean, plus a multiple of the task's noise, plus a rest.

    A few samples say little of a far quantile, but much of the mean. So only the rest is left to
    the quantile loss. It sees the mean's leave-one-out residuals, which are as large as a new
    sample's. The rest's variances come from the samples' influence on those residuals' quantile,
    whose mean given the sample is the rest (Firpo, Fortin and Lemieux, 2009).
    """
    seen, task, sizes = fit.seen, fit.seen.task_of_each, deviations(fit)
    if not fit.noise:
        return Anchored(fit, fit, np.zeros(seen.y.shape))
    tau, leverages = np.broadcast_to(tau, sizes.shape), np.zeros(seen.y.shape)
    with dropped_when_due():
        leverages = _leverages(fit)
    offset = (fit.scores - seen.y) * leverages / (1 - leverages)
    residuals, sparsity = (seen.y - fit.scores - offset) / sizes[task], sizes / _density(tau)
    edge = _quantile(seen, residuals, tau)
    influence = sparsity[task] * (tau[task] - (residuals <= edge[task]))
    centre = fit.w.copy()
    if seen.units.intercept:
        centre[:, -1] += np.append(sizes * edge, [np.mean(sizes * edge)] * (len(centre) - len(tau)))
    else:
        influence += (sizes * edge)[task]
    noise = Noise(tau * (1 - tau) * sparsity**2, fit.task_noise.freedoms)
    influences = seen.with_targets(influence).with_noise(noise)
    rest = reml_search(influences, fit.prior.hierarchy, caution=_CAUTION)
    prior = rest.prior.times(fit.noise / rest.noise)
    with np.errstate(divide="ignore"):  # a flat prior stays flat
        root = 1 / (1 / fit.prior.root + 1 / prior.root)
    whole = replace(fit.prior, root=root, steps=1 / (1 / fit.prior.steps + 1 / prior.steps))
    # A sample's quantile may be any point of an interval. A prior worth one sample picks one.
    unique = np.where(prior.root > 0, prior.root, fit.noise / rest.noise)
    anchor = replace(fit, prior=replace(prior, root=unique), w=centre)
    return Anchored(replace(fit, prior=whole, w=centre + rest.w), anchor, offset)


def _leverages(fit: Fit) -> Array:
    """Of one of the samples that each entry stands for. Sampled ones are too rough but as means."""
    seen, posterior = fit.seen, fit.posterior()
    each = posterior.leverages() / np.maximum(seen.counts, 1)
    if isinstance(posterior, Sampled):
        each = seen.task_means(each)[seen.task_of_each]
    return each.clip(0, _MOST_LEVERAGE)


def multipliers(loss: str, sizes: Array, parameter: Any) -> Array:
    """h / v in each task, from the deviations of their noise, and tau, delta or epsilon."""
    if loss == "quantile":
        return _density(parameter) / (sizes * parameter * (1 - parameter))
    threshold = parameter / (sizes * np.sqrt(2))
    if loss == "epsilon":
        return np.sqrt(2 / np.pi) / (sizes * erfcx(threshold))
    # Huber's has curvature only on this share of the residuals, and v is near (sizes h)^2.
    return 1 / (2 * sizes**2 * erf(threshold))


def _density(tau: Any) -> Array:
    """The standard normal's, at its quantile."""
    return np.exp(-(ndtri(tau) ** 2) / 2) / np.sqrt(2 * np.pi)


def _quantile(seen: Observations, values: Array, tau: Any) -> Any:
    weights = np.broadcast_to(seen.counts, values.shape).ravel()
    return np.quantile(values.ravel(), tau, weights=weights, method="inverted_cdf")
