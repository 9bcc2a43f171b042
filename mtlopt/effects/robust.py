"""Priors for the Huber, epsilon and quantile losses, which have no likelihood of their own.

They borrow the squared loss's, on targets whose outliers have been drawn in. A loss whose expected
curvature is h, and whose slope has the variance v, tells as much as a likelihood when it is
multiplied by h / v. Both are taken under Gaussian noise.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import erf, erfcx, ndtri

from mtlopt.arrays import Array
from mtlopt.effects.likelihood import Fit, likeliest, searched
from mtlopt.effects.noise import Noise
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy

#: In standard deviations of the noise. Huber's is 95% efficient under Gaussian noise.
DEFAULT_THRESHOLDS = {"delta": 1.345, "epsilon": 0.1}
_OUTLYING, _MOST_ROUNDS, _SETTLED = 4.0, 8, 0.8
_DEVIATIONS_PER_MEDIAN = 1.4826


def without_outliers(seen: Observations, hierarchy: Hierarchy) -> Fit:
    """The likeliest fit to targets that are drawn in to a few robust deviations from it."""
    fit = likeliest(seen, hierarchy)
    for _ in range(_MOST_ROUNDS if fit.noise else 0):
        sizes = deviations(fit)[seen.task_of_each]
        residuals = (seen.y - fit.scores) / sizes
        middle = _quantile(seen, residuals, 0.5)
        distances = np.abs(residuals - middle)
        reach = _OUTLYING * _DEVIATIONS_PER_MEDIAN * _quantile(seen, distances, 0.5)
        y = fit.scores + sizes * residuals.clip(middle - reach, middle + reach)
        squares = [seen.mean((each - fit.scores) ** 2) for each in (y, fit.seen.y)]
        if not reach or squares[0] > _SETTLED * squares[1]:
            break
        fit = likeliest(seen.with_targets(y), hierarchy)
    return fit


def deviations(fit: Fit) -> Array:
    """Of each task's noise; 1 if the fit is exact."""
    return np.sqrt(fit.task_noise.variances) if fit.noise else np.ones(fit.seen.n_tasks)


def for_quantile(fit: Fit, tau: Array) -> Fit:
    """A quantile is the mean plus a multiple of the noise, which may vary with tasks and columns.

    So the variances of that second part are added. They come from the rows' influence on the
    residuals' quantile, whose mean given the row is that part (Firpo, Fortin and Lemieux, 2009).
    """
    if not fit.noise:
        return fit
    seen, task, sizes = fit.seen, fit.seen.task_of_each, deviations(fit)
    tau = np.broadcast_to(tau, sizes.shape)
    residuals, sparsity = (seen.y - fit.scores) / sizes[task], sizes / _density(tau)
    edge = _quantile(seen, residuals, tau)
    influence = (sizes * edge)[task] + sparsity[task] * (tau[task] - (residuals < edge[task]))
    noise = Noise(tau * (1 - tau) * sparsity**2, fit.task_noise.freedoms)
    part = searched(seen.with_targets(influence).with_noise(noise), fit.prior.hierarchy)

    def joined(first: Array, second: Array) -> Array:
        with np.errstate(divide="ignore"):  # a flat prior stays flat
            return 1 / (1 / first + part.noise / fit.noise / second)

    root, steps = joined(fit.prior.root, part.prior.root), joined(fit.prior.steps, part.prior.steps)
    return replace(fit, prior=replace(fit.prior, root=root, steps=steps), w=fit.w + part.w)


def multipliers(loss: str, sizes: Array, parameter: Any) -> Array:
    """h / v in each task, from the deviations of their noise, and tau, delta or epsilon."""
    if loss == "quantile":
        return _density(parameter) / (sizes * parameter * (1 - parameter))
    threshold = parameter / (sizes * np.sqrt(2))
    if loss == "epsilon":
        return np.sqrt(2 / np.pi) / (sizes * erfcx(threshold))
    # Huber's bends only on this share of the residuals, and v is near (sizes h)^2.
    return 1 / (2 * sizes**2 * erf(threshold))


def _density(tau: Any) -> Array:
    """The standard normal's, at its quantile."""
    return np.exp(-(ndtri(tau) ** 2) / 2) / np.sqrt(2 * np.pi)


def _quantile(seen: Observations, values: Array, tau: Any) -> Any:
    weights = np.broadcast_to(seen.counts, values.shape).ravel()
    return np.quantile(values.ravel(), tau, weights=weights, method="inverted_cdf")
