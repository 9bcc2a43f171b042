"""The prior that maximises the restricted marginal likelihood.

With w the posterior's mode, and the noise's variance s^2 at its best,

    -2 log likelihood = (n - flat) log(2 loss(w) + w'Q w) + log det H - log det Q + constant

Its derivative in the log of a precision is `energy - determined`, where energy is that precision's
part of w'Q w / s^2. MacKay (1992), and Fellner and Schall after him, set it to zero as if only the
energy changed, and as the precision does:

    precision *= determined / energy

The slopes' log precisions are also drawn to their mean, by a normal prior. For the logistic loss
s = 1, and H is taken at the mode: Laplace's approximation, less the change of H with the mode.

Growth curves fan out from their start, and not from the mean row. So where the tasks' intercepts
clearly go with their slopes in some column, its centre moves to where they no longer do.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks
from mtlopt.effects.observations import Observations
from mtlopt.effects.posteriors import Exact, Posterior, Sampled, posteriors
from mtlopt.effects.prior import Hierarchy, Prior

#: The standard deviation of the slopes' log precisions about their mean.
SPREAD = 2.0
# Precisions stay within these multiples of a task's count, where float64 can still eliminate.
_WEAKEST, _STRONGEST = 1e-9, 1e4
_COUPLINGS = 1e-3, 1e3
# The shared log odds have this precision and nothing has less, so separable classes have a mode.
_VAGUE = 1e-2
# In units of the log likelihood: what an update must promise, and what a sampled one must.
_SETTLED, _SETTLED_ROUGHLY = 1e-3, 1e-2
_ROUGH, _FINE = 3e-2, 1e-3
_MOST_UPDATES, _MOST_SAMPLED_UPDATES, _MOST_NEWTON_STEPS = 100, 30, 50
_LONGEST_STEP, _GROWTH, _MOST_GROWTH = 2.0, 1.5, 8.0
_MOST_PIVOTS = 4
_TRACE = 1e-9


@dataclass(frozen=True, eq=False)
class Fit:
    """A prior, and the posterior's mode w."""

    seen: Observations
    make_posterior: Callable[..., Posterior]
    prior: Prior
    w: Array

    @property
    def noise(self) -> float:
        """s^2."""
        if self.seen.classifies:
            return 1.0
        return 2 * self.objective / max(self.seen.count - self.seen.units.intercept, 1.0)

    @cached_property
    def objective(self) -> float:
        energy = sum(part.sum() for part in self.prior.energies(self.w))
        return self.seen.loss(self._predictions) + energy / 2

    def posterior(self) -> Posterior:
        return self.make_posterior(self.prior, self.seen.curvatures(self._predictions))

    def newton_step(self, posterior: Posterior, accuracy: float = _FINE) -> "Fit":
        seen, gradient = self.seen, self.prior @ self.w
        gradient[: seen.n_tasks] += seen.pulled(seen.slopes(self._predictions))
        step = posterior.solve(gradient, accuracy)
        moved = replace(self, w=self.w - step)
        while seen.classifies and moved.objective > self.objective * (1 + _TRACE):
            moved = replace(self, w=self.w - (step := step / 2))
        return moved

    @cached_property
    def _predictions(self) -> Array:
        return self.seen.predictions(self.w[: self.seen.n_tasks])


def pooled_fit(data: Tasks) -> Fit:
    """Of the squared loss on a star, with one noise and the targets in the unit given."""
    seen = Observations(data, False, True)
    return likeliest(seen, Hierarchy(None, data.names))


def likeliest(seen: Observations, hierarchy: Hierarchy) -> Fit:
    fit = _about_the_centre(seen, hierarchy)
    for _ in range(_MOST_PIVOTS if seen.may_centre and fit.noise else 0):
        if (shift := _pivot(fit)) is None:
            break
        fit = _about_the_centre(fit.seen.shifted(shift), hierarchy)
    return fit


def _pivot(fit: Fit) -> Array | None:
    """A shift of one column: the regression of the intercept's steps on those of its slope.

    That is a step of EM, which adds at least `-count log(1 - r^2) / 2` to the log likelihood.
    """
    if not isinstance(posterior := fit.posterior(), Exact):
        return None
    h, weights = fit.prior.hierarchy, fit.prior.edges[:, -1]
    steps = h.incidence @ fit.w / np.sqrt(fit.noise)
    squares = weights @ (steps**2 + posterior.step_variances())
    products = weights @ (steps * steps[:, -1:] + posterior.step_covariances())
    explained = (products**2 / (squares * squares[-1]))[:-1]
    best, shift = int(np.argmax(explained)), np.zeros(len(explained))
    # Akaike's price for a parameter, and one for picking it among the columns.
    if not explained[best] > -np.expm1(-2 * (1 + np.log(len(shift))) / (h.n_nodes - 1)):
        return None
    shift[best] = products[best] / squares[best]
    return shift


def _about_the_centre(seen: Observations, hierarchy: Hierarchy) -> Fit:
    scales, w = _Scales(seen, hierarchy), np.zeros((hierarchy.n_nodes, seen.width))
    x = scales.start
    fit = Fit(seen, posteriors(seen, hierarchy), scales.prior(x), w)
    growth, last = np.ones(len(x)), np.zeros(len(x))
    for update in range(_MOST_UPDATES):
        posterior, before = fit.posterior(), fit.objective
        fit = fit.newton_step(posterior, _ROUGH)
        if not fit.noise:  # the targets are constant
            return fit
        at_root, in_groups = (energy / fit.noise for energy in fit.prior.energies(fit.w))
        root_count, count = posterior.determined()
        if isinstance(posterior, Sampled):
            count = _with_price_of_choice(count, fit.prior, seen.n_slopes)
        step, promise = scales.update(x, at_root, in_groups, root_count, count)
        if isinstance(posterior, Sampled):
            if promise < _SETTLED_ROUGHLY or update == _MOST_SAMPLED_UPDATES:
                break
        elif promise + seen.classifies * (before - fit.objective) < _SETTLED:
            break
        # The plain update creeps where the data say little. While it keeps its way, go further.
        growth = np.where(step * last > 0, np.minimum(_GROWTH * growth, _MOST_GROWTH), 1.0)
        x, last = scales.clipped(x + (growth * step).clip(-_LONGEST_STEP, _LONGEST_STEP)), step
        fit = replace(fit, prior=scales.prior(x))
    for _ in range(_MOST_NEWTON_STEPS):
        fit, before = fit.newton_step(fit.posterior()), fit.objective
        if before - fit.objective <= _FINE**2 * before:
            break
    return fit


def _with_price_of_choice(count: Array, prior: Prior, n_slopes: int) -> Array:
    """Hundreds of variances, each at its best, would together take the place of the noise.

    Integrating one out costs `log(1 + SPREAD^2 information)`, and its information is about
    `count^2 / (2 edges)`. The mean slope of that cost joins every slope's count.
    """
    edges, own = np.bincount(prior.hierarchy.group)[:, None], count[:, :n_slopes].clip(0)
    known = SPREAD**2 * own**2 / (2 * edges)
    price = np.mean(2 * known / (1 + known) * (1 - own / edges).clip(0), axis=1, keepdims=True)
    is_slope = np.arange(count.shape[1]) < n_slopes
    is_step = np.arange(len(count))[:, None] < prior.hierarchy.n_depths
    return count + price * is_slope * is_step


class _Scales:
    """The log precisions as one vector: the shared slopes', each depth's row, and the coupling."""

    def __init__(self, seen: Observations, hierarchy: Hierarchy) -> None:
        self._seen, self._hierarchy, h = seen, hierarchy, hierarchy
        d, rows = seen.n_slopes, seen.count / seen.n_tasks
        weights = np.exp(h.by_group(np.log(h.edges.weight)) / np.bincount(h.group))
        per_depth = np.ones((h.n_depths, seen.width)) / weights[: h.n_depths, None]
        link = 1.0 if h.links is None else h.n_tasks / (2 * h.links.weight.sum())
        # At the start, the slopes of each depth together explain as much as the noise.
        shares = np.append(np.full(d, float(d)), np.ones(seen.width - d))
        least = _VAGUE if seen.classifies else _WEAKEST * rows
        self._low = _logs(
            least if seen.classifies else least * h.n_tasks, least * per_depth, link * _COUPLINGS[0]
        )
        self._high = _logs(
            _STRONGEST * seen.count, _STRONGEST * rows * per_depth, link * _COUPLINGS[1]
        )
        # On a star, a task's own slope on a column that is constant in it is one more intercept.
        is_own = seen.varies_within | (not h.is_star or h.links is not None)
        self._own, pinned = np.flatnonzero(is_own), 1 + np.flatnonzero(~is_own)
        self._low[pinned] = self._high[pinned]
        self.start = self.clipped(_logs(d, shares * per_depth, link))

    def clipped(self, x: Array) -> Array:
        return x.clip(self._low, self._high)

    def prior(self, x: Array) -> Prior:
        seen, h = self._seen, self._hierarchy
        root = np.full(seen.width, _VAGUE * seen.classifies)
        root[: seen.n_slopes] = np.exp(x[0])
        coupling = 0.0 if h.links is None else float(np.exp(x[-1]))
        return Prior(h, root, np.exp(x[1:-1]).reshape(h.n_depths, -1), coupling)

    def update(
        self, x: Array, root_energy: Array, energy: Array, root_count: Array, count: Array
    ) -> tuple[Array, float]:
        """MacKay's step, and what it promises to add to the log likelihood."""
        d, K = self._seen.n_slopes, self._hierarchy.n_depths
        step, slope = np.zeros(len(x)), np.zeros(len(x))
        step[0] = _log_ratio(root_count[:d].sum(), root_energy[:d].sum())
        slope[0] = np.sum(root_energy[:d] - root_count[:d])
        slope[1:-1] = (energy[:K] - count[:K] + (energy[K:] - count[K:]).sum(axis=0)).ravel()
        if len(energy) > K:
            # The coupling is the links' precision over the star's, and each has its own update.
            star, links = _log_ratio(count.sum(axis=1), energy.sum(axis=1))
            moved = np.clip(x[-1] + np.clip(links - star, -1, 1), self._low[-1], self._high[-1])
            step[-1], slope[-1] = moved - x[-1], np.sum(energy[1] - count[1])
            energy, count = energy[:1] + np.exp(step[-1]) * energy[1:], count[:1] + count[1:]
        step[1:-1] = _log_ratio(count, energy).ravel()
        for k in range(K if len(own := self._own) else 0):
            slopes = 1 + k * self._seen.width + own
            step[slopes] = _drawn_together(x[slopes], energy[k, own], count[k, own])
            slope[slopes] += 2 * (x[slopes] - x[slopes].mean()) / SPREAD**2
        step = self.clipped(x + step.clip(-_LONGEST_STEP, _LONGEST_STEP)) - x
        return step, float(np.abs(slope * step).sum()) / 4


def _log_ratio(count: Any, energy: Any) -> Any:
    return np.log((np.maximum(count, 0) + _TRACE) / (energy + _TRACE))


def _logs(root: float, steps: Array, coupling: float) -> Array:
    return np.log(np.concatenate([[root], steps.ravel(), [coupling]]))


def _drawn_together(x: Array, energy: Array, count: Array) -> Array:
    """The s that minimises `sum(energy e^s - count s) + |x + s - its mean|^2 / SPREAD^2`.

    By Newton's method. The Hessian is a diagonal less a constant matrix.
    """
    pull, s = 2 / SPREAD**2, np.zeros(len(x))
    count = count + max(-count.mean(), 0.0)  # a sampled total may fall below zero
    for _ in range(8):
        curvature = (energy + _TRACE) * np.exp(s)
        gradient = curvature - count - _TRACE + pull * (x + s - (x + s).mean())
        diagonal = curvature + pull
        mean_move = np.sum(gradient / diagonal) / np.sum(curvature / diagonal)
        s -= (move := ((gradient + pull * mean_move) / diagonal).clip(-1, 1))
        if np.abs(move).max() < _ROUGH:
            break
    return s
