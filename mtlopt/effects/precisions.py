"""The prior's log precisions: their range, their start, and one update of them.

The derivative of -2 log likelihood in the log of a precision is `energy - determined`, where energy
is that precision's part of w'Q w / s^2. MacKay (1992), and Fellner and Schall after him, set it to
zero as if only the energy changed, and as the precision does:

    precision *= determined / energy

The slopes' log precisions are also drawn to their mean, by a normal prior.
"""

from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.effects.observations import Observations
from mtlopt.effects.prior import Hierarchy, Prior
from mtlopt.effects.responses import Poisson

#: The standard deviation of log precisions about their mean: the steps', and the shared slopes'.
#: Under one precision for all of those, a strong one among many nulls would pass for departures.
SPREAD, SHARED_SPREAD = 2.0, 1.5
#: The shared slopes' mean log deviation has a prior that rises with this slope (Chung and others,
#: 2013). At the REML estimate that deviation is often zero, and then so are their standard errors.
BOUNDARY_AVOIDANCE = 0.5
LONGEST_STEP = 2.0
# Precisions stay within these multiples of a task's information, where float64 can still eliminate.
# An intercept's may be less, since any sample determines it.
_WEAKEST, _WEAKEST_INTERCEPT, _STRONGEST = 1e-9, 1e-30, 1e4
_AS_GOOD_AS_FREE = 1e-6
# The share of a slope's steps that the data determine.
_WELL_MEASURED = 0.5
_COUPLINGS = 1e-3, 1e3
# Shared log odds or log rates have this precision and nothing has less, so there is always a mode.
_VAGUE = 1e-2
_SETTLED_STEP, _TRACE = 3e-2, 1e-9


class Precisions:
    """The log precisions as one vector: the shared slopes', each depth's row, and the coupling."""

    def __init__(self, seen: Observations, hierarchy: Hierarchy) -> None:
        self._seen, self._hierarchy, h = seen, hierarchy, hierarchy
        d, rows = seen.n_slopes, seen.count / seen.n_tasks
        weights = np.exp(h.by_group(np.log(h.edges.weight)) / np.bincount(h.group))
        per_depth = np.ones((h.n_depths, seen.width)) / weights[: h.n_depths, None]
        link = 1.0 if h.links is None else h.n_tasks / (2 * h.links.weight.sum())
        # At the start, the slopes of each depth together explain as much as the noise.
        shares = np.append(np.full(d, float(d)), np.ones(seen.width - d))
        if isinstance(seen.response, Poisson):
            rows, shares = rows * max(seen.mean(seen.y), seen.variance), shares * seen.variance
        self._vague = 0.0 if seen.is_gaussian else _VAGUE * seen.variance
        least = np.full(seen.width, self._vague or _WEAKEST * rows)
        shared = least[0] * (h.n_tasks if seen.is_gaussian else 1)
        most = np.full((h.n_depths, seen.width), _STRONGEST * rows)
        if seen.is_gaussian and seen.units.intercept:
            least[d] = _WEAKEST_INTERCEPT * rows
            shares[d] = _noise_over_levels(seen)
        # On a star, a task's own slope on a column that is constant in it is one more intercept.
        is_own = seen.varies_within | (not h.is_star or h.links is not None)
        is_held = _is_like_noise(seen, h)[:, None] | ~np.append(is_own, True)[: seen.width]
        least = np.where(is_held, most, least)
        if seen.own_units and seen.units.intercept:
            least[:, d] = most[:, d] = _AS_GOOD_AS_FREE * rows
        self._own = np.flatnonzero(is_own)
        self._low = _logs(np.full(d, shared), least * per_depth, link * _COUPLINGS[0])
        strongest = np.full(d, _STRONGEST * h.n_tasks * rows)
        self._high = _logs(strongest, most * per_depth, link * _COUPLINGS[1])
        self.start = self.clipped(_logs(shares[:d], shares * per_depth, link))
        self._is_flat = False

    @property
    def flat_root(self) -> Array:
        """The weakest precisions of the shared part."""
        return self.prior(self._low).root

    def flatten(self, x: Array, count: Array) -> Array:
        """Make the shared slopes' prior flat from here on, and return x with it so.

        A slope's variance that the data measure well is then chosen by the likelihood alone, since
        sharp nulls would draw it down, and a standard error with it. The others stay as in x: with
        the samples that the shared slopes use up, they would take the place of the noise.
        """
        d, h = self._seen.n_slopes, self._hierarchy
        shares = count[: h.n_depths] / np.bincount(h.group)[: h.n_depths, None]
        is_held = (shares < _WELL_MEASURED) & (np.arange(self._seen.width) < d)
        held = d + np.flatnonzero(is_held)
        self._low[held] = self._high[held] = x[held]
        self._high[:d], self._is_flat = self._low[:d], True
        return self.clipped(x)

    def clipped(self, x: Array) -> Array:
        return x.clip(self._low, self._high)

    def prior(self, x: Array) -> Prior:
        seen, h = self._seen, self._hierarchy
        root = np.full(seen.width, self._vague)
        root[: seen.n_slopes] = np.exp(x[: seen.n_slopes])
        coupling = 0.0 if h.links is None else float(np.exp(x[-1]))
        return Prior(h, root, np.exp(x[seen.n_slopes : -1]).reshape(h.n_depths, -1), coupling)

    def of(self, prior: Prior) -> Array:
        shared = prior.root[: self._seen.n_slopes]
        return self.clipped(_logs(shared, prior.steps, prior.coupling or 1))

    def variance_dfs(self, root_count: Array, count: Array) -> tuple[float, Array]:
        """The degrees of freedom that choosing the precisions uses: the root's, and each step's."""
        d, h, each = self._seen.n_slopes, self._hierarchy, np.zeros(count.shape)
        for k, n_edges in enumerate(np.bincount(h.group)[: h.n_depths] if len(self._own) else ()):
            each[k, self._own] = _variance_df(count[k, self._own], n_edges, SPREAD)
        return 0.0 if self._is_flat else d * _variance_df(root_count[:d], 1, SHARED_SPREAD), each

    def update(
        self, x: Array, root_energy: Array, energy: Array, root_count: Array, count: Array
    ) -> tuple[Array, float]:
        """MacKay's step, and what it promises to add to the log likelihood."""
        d, K = self._seen.n_slopes, self._hierarchy.n_depths
        step, slope = np.zeros(len(x)), np.zeros(len(x))
        root_energy = root_energy[:d] + BOUNDARY_AVOIDANCE / d
        step[:d] = _shrunk_step(x[:d], root_energy, root_count[:d], SHARED_SPREAD)
        slope[:d] = root_energy - root_count[:d] + 2 * (x[:d] - x[:d].mean()) / SHARED_SPREAD**2
        slope[d:-1] = (energy[:K] - count[:K] + (energy[K:] - count[K:]).sum(axis=0)).ravel()
        if len(energy) > K:
            # The coupling is the links' precision over the star's, and each has its own update.
            star, links = _log_ratio(count.sum(axis=1), energy.sum(axis=1))
            moved = np.clip(x[-1] + np.clip(links - star, -1, 1), self._low[-1], self._high[-1])
            step[-1], slope[-1] = moved - x[-1], np.sum(energy[1] - count[1])
            energy, count = energy[:1] + np.exp(step[-1]) * energy[1:], count[:1] + count[1:]
        step[d:-1] = _log_ratio(count, energy).ravel()
        for k in range(K if len(own := self._own) and not self._is_flat else 0):
            slopes = d + k * self._seen.width + own
            step[slopes] = _shrunk_step(x[slopes], energy[k, own], count[k, own], SPREAD)
            slope[slopes] += 2 * (x[slopes] - x[slopes].mean()) / SPREAD**2
        step = self.clipped(x + step.clip(-LONGEST_STEP, LONGEST_STEP)) - x
        return step, float(np.abs(slope * step).sum()) / 4


def _variance_df(count: Array, n_edges: int, spread: float) -> float:
    """Many variances, each at its best, would together take the place of the noise.

    Integrating one out costs `log(1 + spread^2 information)`, and its information is about
    `count^2 / (2 edges)`. This is the mean derivative of that cost. Their mean is not integrated.
    """
    own = count.clip(0, n_edges)
    known = spread**2 * own**2 / (2 * n_edges)
    return float(np.mean(2 * known / (1 + known) * (1 - own / n_edges))) * (1 - 1 / len(count))


def _noise_over_levels(seen: Observations) -> float:
    """The variance within tasks over that between them, up to 1.

    From a start at 1, levels that dwarf the noise would pass for noise, and hide every slope.
    """
    means, variances = seen.moments()
    within, between = seen.task_counts @ variances, seen.task_counts @ means**2
    return float(within / between) if 0 < within < between else 1.0


def _is_like_noise(seen: Observations, h: Hierarchy) -> Array:
    """For each depth, whether each step affects one sample, so that nothing tells it from noise.

    Counts are the exception, since their mean fixes their noise; and so are the tasks of a graph.
    """
    if isinstance(seen.response, Poisson) or h.links is not None:
        return np.zeros(h.n_depths, bool)
    rows = seen.task_sums(np.ones(()))
    return np.array([((paths != 0) @ rows).max() <= 1 for paths in h.paths])


def _log_ratio(count: Any, energy: Any) -> Any:
    return np.log((np.maximum(count, 0) + _TRACE) / (energy + _TRACE))


def _logs(root: Array, steps: Array, coupling: float) -> Array:
    return np.log(np.concatenate([root, steps.ravel(), [coupling]]))


def _shrunk_step(x: Array, energy: Array, count: Array, spread: float) -> Array:
    """The s that minimises `sum(energy e^s - count s) + |x + s - its mean|^2 / spread^2`.

    By Newton's method. The Hessian is a diagonal less a constant matrix.
    """
    precision, s = 2 / spread**2, np.zeros(len(x))
    count = count + max(-count.mean(), 0.0)  # a sampled total may fall below zero
    for _ in range(8):
        curvature = (energy + _TRACE) * np.exp(s)
        gradient = curvature - count - _TRACE + precision * (x + s - (x + s).mean())
        diagonal = curvature + precision
        mean_move = np.sum(gradient / diagonal) / np.sum(curvature / diagonal)
        s -= (move := ((gradient + precision * mean_move) / diagonal).clip(-1, 1))
        if np.abs(move).max() < _SETTLED_STEP:
            break
    return s
