"""REML: the prior that maximises the restricted marginal likelihood.

With w the posterior's mode, and the noise's variance s^2 at its best,

    -2 log likelihood = (n - flat) log(2 loss(w) + w'Q w) + log det H - log det Q + constant

Where s^2 is known, as for classes and counts, the first term is `(2 loss(w) + w'Q w) / s^2`.

For those two, H depends on w, and this is the Laplace approximation, at the mode that
penalised IRLS finds (`newton_step`). The joint mode would bias the shared part w0 toward zero on
small tasks. So w0 is chosen with the prior, and the other nodes u are at their mode given w0. Let g
be the gradient of `log det H_uu / 2` in w, and b = H_uu^-1 g_u. As u follows w0 and the prior, that
determinant adds

    g_0 - H_0u b    to the gradient in w0: the `tilt`, a linear term in the objective
    -2 b'Q_g w      to the energy of each part Q_g of Q

Both fade where the scores' posterior is too wide for the approximation: see `_laplace_damping`.

Growth curves fan out from their start, and not from the mean sample. So where the tasks' intercepts
clearly go with their slopes in some column, its centre moves to where they no longer do.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import check_time, dropped_when_due, in_time, seconds_left, warn_if_late
from mtlopt.core.progress_bar import Line, progress_bar
from mtlopt.data.tasks import Tasks
from mtlopt.effects.noise import Noise, dispersion, moderated
from mtlopt.effects.observations import Observations
from mtlopt.effects.posteriors import Exact, Posterior, Posteriors, Sampled
from mtlopt.effects.precisions import LONGEST_STEP, Precisions
from mtlopt.effects.prior import Hierarchy, Prior
from mtlopt.effects.responses import Gaussian, Logistic, Poisson
from mtlopt.optimize.line_search import backtrack

# In units of the log likelihood: what an update must promise, and what a sampled one must.
_SETTLED, _SETTLED_ROUGHLY = 1e-3, 1e-2
_ROUGH, _FINE = 3e-2, 1e-3
_MOST_UPDATES, _MOST_SAMPLED_UPDATES, _MOST_NEWTON_STEPS, _MOST_HALVINGS = 100, 30, 50, 60
_GROWTH, _MOST_GROWTH = 1.5, 8.0
_MOST_PIVOTS, _MOST_NOISE_ROUNDS = 4, 6
# The root mean square change in the tasks' log variances that is worth another round.
_SETTLED_NOISE = 0.03
# Fewer samples than this may share one target by chance.
_LEAST_CONSTANT_ROWS = 5
# The least variance of a task while the prior is chosen, over the median.
_QUIET = 0.1
# The variance of logistic noise, and how quickly the correction fades as the scores' passes it.
_WIDE, _STEEPNESS = np.pi**2 / 3, 6
_HELD, _TRACE = 1e30, 1e-9
#: A search that is due keeps the prior that it has reached, with which the problem is well posed.
CUT_SHORT = "ended the search for the variances, so they may not be the likeliest"


@dataclass(frozen=True, eq=False)
class Fit:
    """A prior, and the mode w of the posterior times `exp(-tilt'w0)`.

    Attributes:
        determined: The effective degrees of freedom that the coefficients use up.
        variance_df: Those that choosing the variances uses up.
        flat_slopes: Those of the shared slopes, if their prior is flat; else None.
    """

    seen: Observations
    make_posterior: Callable[..., Posterior]
    prior: Prior
    w: Array
    tilt: Array | None = None
    determined: float = 0.0
    variance_df: float = 0.0
    flat_slopes: float | None = None

    @property
    def noise(self) -> float:
        """s^2."""
        if self.seen.noise is not None or not self.seen.is_gaussian:
            return self.seen.variance
        return 2 * self.objective / self._freedom

    @property
    def task_noise(self) -> Noise:
        T, n = self.seen.n_tasks, self.seen.count
        # Where the coefficients leave no residuals, their size tells of the predictions' spread.
        left = max(n - self.determined - self.variance_df, n / 4, 1.0)
        freedom = left if self.seen.is_gaussian else np.inf
        return self.seen.noise or Noise(np.full(T, self.noise), np.full(T, freedom))

    @cached_property
    def objective(self) -> float:
        """Without the tilt."""
        energy = sum(part.sum() for part in self.prior.energies(self.w))
        return self.seen.loss(self.scores) + energy / 2

    @cached_property
    def scores(self) -> Array:
        return self.seen.scores(self.w[: self.seen.n_tasks])

    def posterior(self) -> Posterior:
        check_time()
        return self.make_posterior(self.seen, self.prior, self.seen.curvatures(self.scores))

    def newton_step(self, posterior: Posterior, accuracy: float = _FINE) -> "Fit":
        """One step of penalised IRLS, halved until the objective falls."""
        seen, gradient = self.seen, self.prior @ self.w
        gradient[: seen.n_tasks] += seen.adjoint(seen.slopes(self.scores))
        if self.tilt is not None:
            gradient[self.prior.hierarchy.root] += self.tilt
        step = posterior.solve(gradient, accuracy)
        found = backtrack(
            lambda length: replace(self, w=self.w - length * step),
            lambda moved: seen.is_gaussian or self.fall_to(moved) >= -_TRACE * self.objective,
            _MOST_HALVINGS,
        )
        return found or self

    def fall_to(self, other: "Fit") -> float:
        """In the objective, with the tilt."""
        move = (self.w - other.w)[self.prior.hierarchy.root]
        return self.objective - other.objective + (0 if self.tilt is None else self.tilt @ move)

    @property
    def _freedom(self) -> float:
        flat = np.count_nonzero(self.seen.task_counts) if self.seen.own_units else 1
        n = self.seen.count - self.seen.units.intercept * int(flat) - (self.flat_slopes or 0)
        return max(n - self.variance_df, n / 2, 1.0)


def pooled_fit(data: Tasks, structure: Any = None, intercept: bool = True) -> Fit:
    """Of the squared loss, with one noise and the targets in the unit given."""
    seen = Observations(data, Gaussian(), intercept)
    fit = centred_fit(seen, Hierarchy(structure, data.names), joint_mode=False)
    warn_if_late(CUT_SHORT)
    return fit


def reml_fit(seen: Observations, hierarchy: Hierarchy, joint_mode: bool = False) -> Fit:
    """With `joint_mode`, H's dependence on the mode is left out, and there is no tilt."""
    if isinstance(seen.response, Poisson) and (seen.y != seen.y.round()).any():
        # They are amounts in some unit, which must not decide where the search starts.
        spread = seen.mean(seen.y**2) / seen.mean(seen.y)
        seen = seen.with_noise(Noise(np.full(seen.n_tasks, spread), np.full(seen.n_tasks, np.inf)))
    fit = centred_fit(seen, hierarchy, joint_mode)
    with dropped_when_due():
        for _ in range(_MOST_NOISE_ROUNDS if fit.noise else 0):
            if (noise := _noise_of(fit)) is None:
                break
            change = np.log(noise.variances / fit.task_noise.variances)
            if (
                fit.seen.noise
                and np.average(change**2, weights=seen.task_counts) < _SETTLED_NOISE**2
            ):
                break
            fit = in_time(_under(noise, fit, joint_mode))
    return fit


def unshrunk(fit: Fit, posterior: Posterior) -> Fit:
    """The classical mixed model, in which the shared slopes have a flat prior.

    Shrinking them predicts better. But the posterior at a chosen variance near zero takes the slope
    for known, and its effect passes to the departures, or to a correlated column. So the exact form
    chooses the variances again. The centre and any tasks' own noises are kept.
    """
    seen, hierarchy = fit.seen, fit.prior.hierarchy
    flat = replace(fit, flat_slopes=0.0)
    if isinstance(posterior, Exact):
        if seen.noise is not None:
            return _under(seen.noise, flat, joint_mode=False)
        return reml_search(seen, hierarchy, start=flat)
    prior = replace(fit.prior, root=Precisions(seen, hierarchy).flat_root)
    flat = _at_mode(replace(flat, prior=prior, flat_slopes=seen.n_slopes))
    # What the data say least of hardly shows in a rough solve's residual.
    return flat.newton_step(flat.posterior(), _FINE**2)


def _under(noise: Noise, fit: Fit, joint_mode: bool) -> Fit:
    """While the prior is chosen no task is very quiet, or an exact fit would choose for all."""
    seen, hierarchy = fit.seen, fit.prior.hierarchy
    floor = _QUIET * np.median(noise.variances[seen.task_counts > 0])
    floored = seen.with_noise(noise._replace(variances=noise.variances.clip(floor)))
    fit = reml_search(floored, hierarchy, joint_mode, fit)
    if noise.variances.min() >= floor:
        return fit
    seen = seen.with_noise(noise)
    return _at_mode(replace(fit, seen=seen, prior=fit.prior.times(seen.variance / fit.noise)))


def _noise_of(fit: Fit) -> Noise | None:
    """What the residuals call for, or None if the fit's own noise serves."""
    seen, T = fit.seen, fit.seen.n_tasks
    if not (seen.is_gaussian or isinstance(seen.response, Poisson)):
        return None
    freedoms = seen.counts - fit.posterior().leverages()
    if not seen.is_gaussian:
        counts = np.broadcast_to(seen.counts, seen.y.shape)
        ratio = dispersion(seen.y, np.exp(fit.scores), counts, freedoms)
        return None if ratio == fit.noise else Noise(np.full(T, ratio), np.full(T, np.inf))
    squares = seen.task_sums(seen.counts * (seen.y - fit.scores) ** 2)
    freedoms = seen.task_sums(freedoms).clip(0, seen.task_counts)
    freedoms *= max(1 - fit.variance_df / (freedoms.sum() or 1.0), 1 / 4)
    is_constant = (seen.moments()[1] == 0) & (seen.task_counts >= _LEAST_CONSTANT_ROWS)
    if (noise := moderated(squares, freedoms, is_constant)) is not None:
        return noise
    # Slopes past the weakest precision's range leave in the energy what then passes for noise.
    R, d = squares.sum(), freedoms.sum()
    if d >= seen.count / 4 and 0 < R < 0.8 * d * fit.noise:
        return Noise(np.full(T, R / d), np.full(T, max(d, 1.0)))
    return None


def centred_fit(seen: Observations, hierarchy: Hierarchy, joint_mode: bool) -> Fit:
    """The REML prior and the columns' centre, with any known noise as it is."""
    fit = reml_search(seen, hierarchy, joint_mode)
    with dropped_when_due():
        for _ in range(_MOST_PIVOTS if seen.may_centre and fit.noise else 0):
            if (shift := _pivot(fit)) is None:
                break
            fit = in_time(reml_search(fit.seen.shifted(shift), hierarchy, joint_mode))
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
    # Akaike's penalty for a parameter, and one for picking it among the columns.
    if not explained[best] > -np.expm1(-2 * (1 + np.log(len(shift))) / (h.n_nodes - 1)):
        return None
    shift[best] = products[best] / squares[best]
    return shift


def reml_search(
    seen: Observations,
    hierarchy: Hierarchy,
    joint_mode: bool = False,
    start: Fit | None = None,
    caution: float = 1.0,
) -> Fit:
    """The REML prior, with the observations' centre and any known noise as they are.

    `caution` multiplies the determinants, so that a variance needs more evidence.
    """
    precisions = Precisions(seen, hierarchy)
    if start is None:
        x, w = precisions.start, np.zeros((hierarchy.n_nodes, seen.width))
        fit = Fit(seen, Posteriors(seen, hierarchy), precisions.prior(x), w)
    else:
        x = precisions.of(
            start.prior.times(1 if seen is start.seen else seen.variance / start.noise)
        )
        fit = replace(start, seen=seen, prior=precisions.prior(x))
        if start.flat_slopes is not None:
            x = precisions.flatten(x, fit.posterior().determined()[1])
            fit = replace(fit, prior=precisions.prior(x))
    with progress_bar("choosing the variances") as line, dropped_when_due():
        for later in _updates(fit, precisions, x, joint_mode, caution, line):
            fit = later
    fit = _at_mode(fit) if fit.noise else fit
    return fit if fit.w.any() or seconds_left() > 0 else _at_pooled_odds(fit)


def _at_pooled_odds(fit: Fit) -> Fit:
    """For a search with no time for a step. Other responses' zero is already their pooled mean."""
    seen, w = fit.seen, np.zeros(fit.w.shape)
    if not (isinstance(seen.response, Logistic) and seen.units.intercept):
        return fit
    events = seen.count * seen.mean(seen.y > 0)
    w[:, -1] = np.log((events + 0.5) / (seen.count - events + 0.5))
    return replace(fit, w=w)


def _updates(
    fit: Fit, precisions: Precisions, x: Array, joint_mode: bool, caution: float, line: Line
) -> Iterator[Fit]:
    """The fit as it moves: Newton steps alternate with updates of the log precisions x."""
    seen, hierarchy, is_flat = fit.seen, fit.prior.hierarchy, fit.flat_slopes is not None
    check_time()
    # The joint mode's bias tells only where many tasks determine each shared coefficient.
    is_laplace = not (seen.is_gaussian or joint_mode) and seen.n_tasks > seen.width
    given_root = Posteriors(seen, hierarchy) if is_laplace else None
    growth, last = np.ones(len(x)), np.zeros(len(x))
    for update in line.counting(range(_MOST_UPDATES)):
        posterior = fit.posterior()
        if given_root is not None:
            tilt, b = _determinant_slopes(fit, given_root, _laplace_damping(fit, posterior))
            fit = replace(fit, tilt=tilt)
        before = fit
        fit = fit.newton_step(posterior, _ROUGH)
        yield fit
        if not fit.noise:  # the targets are constant
            return
        root_count, count = posterior.determined()
        root_df, variance_df = precisions.variance_dfs(root_count, count)
        determined = root_count.sum() + count.sum()
        if isinstance(posterior, Sampled) and not seen.is_gaussian:
            count, variance_df = count + variance_df, 0 * variance_df  # there is no noise to pay it
        fit = replace(fit, determined=determined, variance_df=root_df + variance_df.sum())
        if is_flat:
            fit = replace(fit, flat_slopes=root_count[: seen.n_slopes].sum())
        yield fit
        root_count, count = caution * root_count, caution * count
        at_root, in_groups = (energy / fit.noise for energy in fit.prior.energies(fit.w))
        if is_laplace:  # each sign goes to the term that it keeps positive
            added = -2 * fit.prior.products(b, fit.w)
            in_groups, count = in_groups + added.clip(0), count - added.clip(max=0)
        step, promise = precisions.update(x, at_root, in_groups, root_count, count)
        if isinstance(posterior, Sampled):
            if promise < _SETTLED_ROUGHLY or update == _MOST_SAMPLED_UPDATES:
                break
        elif promise + (not seen.is_gaussian) * before.fall_to(fit) / fit.noise < _SETTLED:
            break
        # The plain update creeps where the data say little. While it keeps its way, go further.
        growth = np.where(step * last > 0, np.minimum(_GROWTH * growth, _MOST_GROWTH), 1.0)
        x, last = precisions.clipped(x + (growth * step).clip(-LONGEST_STEP, LONGEST_STEP)), step
        fit = replace(fit, prior=precisions.prior(x))
    yield fit


def _at_mode(fit: Fit) -> Fit:
    with dropped_when_due():
        for _ in range(_MOST_NEWTON_STEPS):
            fit, before = fit.newton_step(fit.posterior()), fit
            if before.fall_to(fit) <= _FINE**2 * before.objective:
                break
    return fit


def _laplace_damping(fit: Fit, posterior: Posterior) -> float:
    """From 1 down to 0, as the scores' posterior grows too wide for one curvature to describe it.

    There the determinant at the mode is far too small, and following it sends the coefficients and
    variances off toward infinity: on rare events, and on classes that are nearly separable.
    """
    curvatures = fit.seen.curvatures(fit.scores)
    variances = posterior.leverages() / curvatures.clip(_TRACE * curvatures.mean())
    return 1 / (1 + max(fit.noise * fit.seen.mean(variances) / _WIDE, 0.0) ** _STEEPNESS)


def _determinant_slopes(
    fit: Fit, make_posterior: Callable[..., Posterior], damping: float
) -> tuple[Array, Array]:
    """The tilt, and b. A root held by an immense precision leaves the inverse of H_uu."""
    seen, T, curvatures = fit.seen, fit.seen.n_tasks, fit.seen.curvatures(fit.scores)
    held = make_posterior(seen, replace(fit.prior, root=np.full(seen.width, _HELD)), curvatures)
    of_rows = damping * held.leverages() * seen.response.log_curvature_slope(fit.scores) / 2
    g = np.zeros(fit.w.shape)
    g[:T] = seen.adjoint(of_rows)
    b = held.solve(g, _FINE)
    # Summed over the nodes, the steps' parts of H b cancel.
    tilt = seen.adjoint(of_rows - curvatures * seen.predictions(b[:T])).sum(axis=0)
    return fit.noise * tilt, b
