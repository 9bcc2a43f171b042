"""The rounds of the method "factored", and the sums that it takes."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mtlopt.arrays import Array
from mtlopt.clock import OutOfTimeError
from mtlopt.core.method import OUT_OF_TIME, Method, Progress, Steps
from mtlopt.functions.function import Function
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Point
from mtlopt.linalg.factored import is_sampled
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.linear_models import is_large_and_sparse
from mtlopt.sums.methods.low_rank import steps
from mtlopt.sums.methods.low_rank.smooth_part import SharedSquares, SmoothPart, has_shared_squares
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

# The gap aims at a share of `tol`, and the dual stays a share of that aim inside its bound.
_AIM, _MARGIN = 0.7, 0.25
# A round looks for at least so many new vectors, in a Krylov space of about so many.
_WIDTH, _KRYLOV = 12, 192
# A small weight is neared by such factors, or all that is not yet fitted would enter as noise.
_CONTINUATION = 4.0
# The SVD of a block with fewer rows or columns costs little, however long it is.
_THIN = 50


@dataclass(frozen=True)
class Settings(PositiveSettings):
    """The options of "factored".

    Attributes:
        gradients: No round starts after so many.
        patience: It ends after so many rounds in which neither the gap nor the objective falls.
    """

    gradients: int = 20_000
    patience: int = 5


def _terms(form: Form) -> tuple[Summand, list[Summand], list[Summand]]:
    """The loss, the nuclear norms and the rest."""
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    norms = [summand for summand in others if summand.function.is_nuclear_norm]
    return loss, norms, [summand for summand in others if summand not in norms]


def obstacle(form: Form) -> str | None:
    loss, norms, ridges = _terms(form)
    if len(norms) != 1 or not norms[0].argument.lone:
        return "it needs one nuclear norm, of a whole block"
    fit, block = as_fit(loss.argument), norms[0].argument.lone
    if not fit or fit.block.lone != block or len(form.shapes) != 1 + bool(fit.intercept):
        return "there are several blocks, or a map inside the loss"
    if fit.intercept and not fit.intercept.lone:
        return "the intercept is not a variable of its own"
    if not loss.function.smooth:
        return f"{loss.term} is not smooth"
    if type(loss.function).curvature is Function.curvature:
        return f"{loss.term} does not give its curvature"
    for ridge in ridges:
        squares = ridge.function.squares
        if squares is None or np.ptp(squares) or ridge.argument.lone != block:
            return f"{ridge.term} is not a ridge on that block, with one weight"
    return None


def affordable_rank(form: Form) -> float:
    """About the rank up to which it beats ADMM, which takes whole SVDs and factorises X."""
    loss, _, _ = _terms(form)
    fit = as_fit(loss.argument)
    assert fit is not None
    if is_large_and_sparse(form):
        return math.inf
    d, T = fit.block.shape
    if fit.design.task is None:
        return min(d, T) / (3 if has_shared_squares(loss, fit) else 5)
    # A gradient on dense stacked rows costs about as much as ADMM's step, which is the better one.
    return math.sqrt(d * T) / 3 if min(d, T) >= _THIN and is_sampled(fit.design) else 0.0


class _Solve:
    """The iterate, and what is known of G there.

    Attributes:
        Q: The leading right singular vectors of G beside V, as far as they have been found.
        entered: How many vectors the last round added, of the `width` that it looked for.
        a: The weight for the steps, which falls to the true one.
        gap: About the relative duality gap.
    """

    def __init__(self, form: Form, start: Point) -> None:
        self._loss, (self._norm,), self._ridges = loss, _, _ = _terms(form)
        fit = as_fit(loss.argument)
        assert fit is not None
        self._fit, self._constant, self._rng = fit, sum(form.constants), np.random.default_rng(0)
        c = sum(ridge.weight * float(np.max(ridge.function.metric)) for ridge in self._ridges)
        self.f = (SharedSquares if has_shared_squares(loss, fit) else SmoothPart)(loss, fit, c)
        W = start[str(fit.block.lone)]
        b = start[str(fit.intercept.lone)].ravel() if fit.intercept else np.zeros(0)
        # A large start of high rank is worse than none.
        U = spectral.range_if_low_rank(W) if W.any() else None
        U = W[:, :0] if U is None else U
        V, S = np.linalg.qr(W.T @ U)
        U, b = self.f.entering(U, b)
        self.at, self.Q = steps.decomposed(U, S.T, V, b), V[:, :0]
        self.width, self.entered, self.gap, self.a = _WIDTH, 0, 1.0, math.inf
        self.estimate = steps.estimate(self.f, self._norm.weight, self.at, self._start(4))

    def round(self, aim: float) -> None:
        f, weight, at, gap = self.f, self._norm.weight, self.at, max(self.gap, aim)
        if not (is_growing := self.entered == self.width):
            self.a = max(weight, min(self.a, weight * self.estimate.gauge) / _CONTINUATION)
        # While the weight or the rank still changes, it is too soon for many digits.
        if (a := self.a) > weight or self.entered or gap > 0.1:
            at = steps.on_factors(f, a, at, 6 if is_growing else 15, 1e-2)
        else:
            at = steps.on_factors(f, a, at, 80, np.clip((aim / 2 / gap) ** 1.5, 1e-5, 0.03))
        width = max(self.width, len(at.s) // 2) if is_growing else max(_WIDTH, self.entered)
        # A vector that is found late has all of step 1 to do again, so the search is long then.
        is_long = gap <= 0.1 and (self.entered or gap > 1e-4)
        depth = max(_KRYLOV // width, 4) if is_long else 4
        wider, Q = steps.widened(f, a, at, self._start(width), depth)
        entered = len(wider.s) - len(at.s)
        at = steps.on_core(f, a, wider, 2 if entered == width else 8, max(aim / 3, gap**2 / 100))
        self.estimate = value, _, gap = steps.estimate(f, weight, at, Q)
        self.at, self.Q, self.width, self.entered = at, Q, width, entered
        self.gap = gap / size if (size := abs(value + self._constant)) else 0.0

    def _start(self, width: int) -> Array:
        """For a Krylov space. Some of it is random, in case Q has missed a vector."""
        known, T = self.Q[:, : width - 1], len(self.Q)
        return np.c_[known, self._rng.normal(0, T**-0.5, (T, width - len(known.T)))]

    def proposal(self, aim: float) -> Proposal:
        """The dual is a little inside its bound, where the check needs no singular values."""
        fit, at = self._fit, self.at
        L, b, u = self.f.leaving(at.U * at.s, at.V, at.b)
        scale = max(self.estimate.gauge * (1 + _MARGIN * np.clip(self.gap, aim, 1.0)), 1.0)
        x, duals = {str(fit.block.lone): (W := L @ at.V.T)}, {self._loss.name: u / scale}
        if fit.intercept:
            x[str(fit.intercept.lone)] = b.reshape(fit.intercept.shape)
        if self._ridges:  # else the repair gives the norm all the rest
            ridges = {s.name: s.weight / scale * s.function.gradient(W) for s in self._ridges}
            rest = -sum(ridges.values(), fit.design.adjoint(u / scale))
            duals |= ridges | {self._norm.name: rest}
        return Proposal(x, duals)


def _low_rank(
    form: Form, progress: Progress, settings: Settings, gives_up: bool = False
) -> Steps[Proposal]:
    """If it `gives_up` on a high rank it proposes nothing, and leaves a warm start as it was."""
    solve, aim = _Solve(form, centred(form, progress.start)), _AIM * progress.tol
    most_rank = affordable_rank(form) if gives_up else math.inf
    least_gap, least_value, futile, limit = math.inf, math.inf, 0, None
    with serial_if_small(len(solve.at.U) * len(solve.at.V)):
        while not limit and futile < settings.patience:
            try:
                solve.round(aim)
            except OutOfTimeError:
                limit = OUT_OF_TIME
                break
            gap, value = solve.gap, solve.estimate.value
            if gap <= aim or progress.is_traced:
                yield solve.proposal(aim)
            if len(solve.at.s) > most_rank and gap > math.sqrt(aim):
                return "a high rank"
            if solve.f.gradients >= settings.gradients:
                limit = f"{settings.gradients:,} gradients"
            has_fallen = value + 1e-3 * aim * abs(value) < least_value or 0 < gap < 0.9 * least_gap
            futile = 0 if has_fallen else futile + 1
            least_gap, least_value = min(least_gap, gap), min(least_value, value)
            aim /= 4 if gap <= aim else 1  # the check did not agree
    yield solve.proposal(aim)
    return limit


LOW_RANK = Method("factored", _low_rank, obstacle, Settings)
#: For a table, in which another method follows.
WHILE_LOW_RANK = Method("factored", partial(_low_rank, gives_up=True), obstacle, Settings)
