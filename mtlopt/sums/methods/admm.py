"""Consensus ADMM (Boyd, Parikh, Chu, Peleato and Eckstein, 2011, section 7), for any convex sum.

Each summand gets its own copy x_i of its argument, and z holds the copies that the variables imply:

    minimise  F(x) + G(z)   subject to  x = z

With the scaled duals u, and each copy's own penalty parameter rho in the norm, an iteration is

    z = argmin G(z) + |z - (x + u)|^2_rho / 2       the consensus: an average, and the data's fit
    u = u + x - z
    x = argmin F(x) + |x - (z - u)|^2_rho / 2       each summand's prox

All of it depends on v = x + u alone, which moves by the residual x - z. That is Douglas-Rachford
splitting (Lions and Mercier, 1979), and Anderson acceleration extrapolates v. `consensus` has F, G
and the two minimisations, and `rho_updates` adapts rho. In "newton_admm" a `newton_model`
stands for the loss. Beside that or any quadratic loss, `polishing` improves the proposals.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON
from mtlopt.core.method import Method, Note, Progress, Steps
from mtlopt.linalg.affine import Point
from mtlopt.optimize.anderson import Anderson
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.consensus import Consensus
from mtlopt.sums.methods.newton_model import has_model
from mtlopt.sums.methods.polishing import Polish
from mtlopt.sums.methods.reductions.branches import JoinedTasks, NormBalls
from mtlopt.sums.methods.reductions.congruence import Congruence
from mtlopt.sums.methods.reductions.selections import Selections
from mtlopt.sums.methods.reductions.slopes import Slopes
from mtlopt.sums.methods.reductions.tiling import Tiling
from mtlopt.sums.methods.reductions.unnesting import Unnesting
from mtlopt.sums.methods.reductions.whitening import Whitening
from mtlopt.sums.methods.requirements import PositiveSettings, needs_proxes
from mtlopt.sums.methods.rho_updates import RhoUpdates
from mtlopt.sums.methods.ridge import forget
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

#: The key, in a solve's workspace, of the latest `warm_start`.
WARM_START = "warm start"
_NEAR_ZERO = 1e-3  # of a variable's usual size
_FIRST_INTERVAL = 5  # of iterations on one model of the loss
_SECONDS_PER_ENTRY = 5e-8  # of the data, in a check
_LARGE = 500_000  # entries of v
_OTHER_UNITS = 4  # powers of ten
# Within so many roundings of v, a residual that is checked this often will fall no further.
_NOISE, _IDLE_CHECKS = 1e3, 10


@dataclass(frozen=True)
class AdmmSettings(PositiveSettings):
    """The options of "admm".

    Attributes:
        iterations: The most in one solve, over all of its turns.
        anderson_depth: How many iterates the acceleration combines. A tiny problem takes three
            times as many, and one of millions of entries fewer.
        rho_interval: Between updates of rho, the iterations double until they are so many.
        check_interval: The most iterations between two checks of the duality gap.
    """

    iterations: int = 100_000
    anderson_depth: int = 10
    rho_interval: int = 100
    check_interval: int = 200


@dataclass(frozen=True)
class NewtonSettings(AdmmSettings):
    """Those of "newton_admm". It makes at most so many `models` of the loss."""

    models: int = 60


def warm_start(memory: Mapping[str, Any], duals: Point) -> dict[str, Any]:
    """A memory for the same terms in other shapes: its rho, and each summand's dual."""
    return {"copies": memory.get("copies", []), "subgradients": duals}


def _iterate(form: Form, progress: Progress, settings: AdmmSettings) -> Steps[Proposal]:
    data = max(summand.argument.nonzeros for summand in form.summands)
    inverses = max(shape[0] * math.prod(shape) for shape in form.shapes.values())
    with serial_if_small(max(data, inverses)):
        key = _State, form, isinstance(settings, NewtonSettings)
        state = progress.kept(key, lambda: _State(form, progress, settings))
        return (yield from state.run(progress, settings.iterations))


class _State:
    """It outlasts a turn, so that a later one resumes."""

    def __init__(self, form: Form, progress: Progress, settings: AdmmSettings) -> None:
        self._form, self._count, self._idle = form, 0, 0
        self._start, self._may_be_zero = centred(form, progress.start), not progress.start
        self._models = settings.models if isinstance(settings, NewtonSettings) else 0
        self._consensus = consensus = Consensus(form, self._start if self._models else None)
        self._model_due, self._model_interval = _FIRST_INTERVAL, _FIRST_INTERVAL
        self._v = consensus.copies_at(self._start)
        self._z, self._u, self._x, self._target = np.empty((4, consensus.size))
        is_warm = progress.gap == math.inf and self._recall(progress.memory)  # if it is the first
        self._rho = RhoUpdates(consensus, 40 if is_warm else 5, settings.rho_interval)
        consensus.factorize()
        size, depth = consensus.size, settings.anderson_depth
        depth = 3 * depth if size < 1000 else min(max(25_000_000 // size, 3), depth)
        self._anderson = Anderson(size, depth)
        self._polish = Polish(consensus) if Polish.suits(consensus) else None
        seconds = _SECONDS_PER_ENTRY * max(s.argument.nonzeros for s in form.summands)
        self._checks = _Checks(progress, is_warm, settings.check_interval, seconds, self._polish)

    def run(self, progress: Progress, iterations: int) -> Steps[Proposal]:
        consensus, v, z, u, x = self._consensus, self._v, self._z, self._u, self._x
        while self._count < iterations and self._idle <= _IDLE_CHECKS:
            self._count += 1
            consensus.z_update(v, out=z)
            np.subtract(v, z, out=u)
            consensus.x_update(np.subtract(z, u, out=self._target), out=x)
            residual = np.subtract(x, z, out=self._target)
            residual *= consensus.sqrt_rho
            length = math.sqrt(residual @ residual)

            is_promising = self._checks.is_promising(progress, self._count, length)
            is_stale = self._is_stale(progress.tol, length, is_promising)
            is_due = self._checks.is_due(progress, self._count) or self._count == iterations
            if is_due or (is_promising and not is_stale):
                yield from self._proposals(progress, length)
                self._checks.made(progress, self._count, length)
            if is_stale and (model := consensus.model):
                if model.steps >= self._models:
                    yield from self._proposals(progress, length)
                    return f"models={self._models}"
                model.step()
            if (self._count == self._rho.due and self._rho.update(z, u, length)) or is_stale:
                consensus.factorize()
                np.add(z, u, out=v)
                self._anderson.reset()
            else:  # v += x - z, extrapolated where the norm is Euclidean
                v *= consensus.sqrt_rho
                self._anderson.advance(v, residual, length)
                v /= consensus.sqrt_rho
        return None if self._idle > _IDLE_CHECKS else f"{iterations:,} iterations"

    def _is_stale(self, tol: float, length: float, is_promising: bool) -> bool:
        """Whether the loss's model needs a Newton step. Each time it does not, we wait longer."""
        if not (model := self._consensus.model):
            return False
        if self._count < self._model_due and not is_promising:
            return False
        is_stale = not model.is_close(tol, length, is_promising)
        # Each step resets the acceleration, which a hard problem needs more and more.
        least = max(_FIRST_INTERVAL, model.steps)
        self._model_interval = least if is_stale else 2 * self._model_interval
        self._model_due = self._count + self._model_interval
        return is_stale

    def _proposals(self, progress: Progress, length: float) -> Iterator[Proposal | Note]:
        consensus = self._consensus
        copies = [(copy.argument.shape, copy.rho, copy.first_rho) for copy in consensus.copies]
        memory = {"copies": copies, "duals": self._u * consensus.sqrt_rho**2, "length": length}
        if self._polish and consensus.size > _LARGE:  # this one is likely to be the last
            self._anderson.release()
        proposal = consensus.proposal(self._z, self._u, self._x)
        proposal = self._polish(proposal, self._z) if self._polish else proposal
        if consensus.model:  # no other problem has its weights, and the check wants the memory
            forget(consensus.model.design)
        progress.workspace[WARM_START] = warm_start(memory, proposal.duals)
        yield Note(memory=memory)
        if self._may_be_zero and self._is_near_zero(proposal.x):
            self._may_be_zero = False
            yield Proposal(self._start)  # only this way is it exactly zero
        yield proposal
        if fitted := consensus.with_fitted_long_rows(proposal.x):
            yield proposal._replace(x=fitted)
        rounding = EPSILON * np.linalg.norm(consensus.sqrt_rho * self._v)
        self._idle += not length > _NOISE * rounding if length > rounding else _IDLE_CHECKS + 1
        if self._idle > _IDLE_CHECKS and progress.bound == 0:
            # Margins of just 1 do not survive the rounding of a distant intercept.
            yield Proposal({name: 2 * value for name, value in proposal.x.items()})

    def _is_near_zero(self, x: Point) -> bool:
        blocks = (name for name, shape in self._form.shapes.items() if len(shape) > 1)
        return all(
            np.all(np.abs(x.get(n, 0.0)) <= _NEAR_ZERO * self._form.sizes[n]) for n in blocks
        )

    def _recall(self, memory: Mapping[str, Any]) -> bool:
        """Take up the rho and the duals of either kind of memory, if it fits this form."""
        copies = self._consensus.copies
        if len(earlier := memory.get("copies", [])) != len(copies):
            return False
        shapes, rhos, first_rhos = zip(*earlier, strict=True)
        # In other units, a memory only misleads.
        ratios = np.divide(first_rhos, [copy.first_rho for copy in copies])
        if not np.all(np.abs(np.log10(ratios)) < _OTHER_UNITS):
            return False
        if (given := memory.get("subgradients")) is None:
            if shapes != tuple(copy.argument.shape for copy in copies):
                return False
        elif any(np.shape(given.get(s.name)) != s.argument.shape for s in self._form.summands):
            return False
        duals = memory["duals"] if given is None else self._consensus.multipliers(given)
        for copy, rho in zip(copies, rhos, strict=True):
            copy.rho = rho
            copy.of(self._v)[...] += copy.of(duals) / (rho * copy.metric)
        return True


class _Checks:
    """A check costs several iterations, so it is due when the residual suggests a closed gap."""

    def __init__(
        self,
        progress: Progress,
        is_warm: bool,
        interval: int,
        seconds: float,
        polish: Polish | None,
    ) -> None:
        """`seconds` is a guess at what one takes."""
        # A neighbouring problem has about the same gap for a given residual as the last one had.
        memory, self._is_cold, self._interval = progress.memory, not progress.start, interval
        gap = memory.get("gap", 0.0) if is_warm and "length" in memory else 0.0
        self._promising = memory["length"] * min(0.7 * progress.tol / gap, 4.0) if gap else 0.0
        self._latest = min(150 if self._is_cold else 40 if self._promising else 8, interval)
        self._earliest, self._asked = 0, 0.0
        self._polish: Polish | None = None
        # The first must also end near the deadline, or it would prove nothing.
        left = progress.seconds_left
        wait = min(max(1.0, 10 * seconds), max(left - seconds, left / 2))
        self._patience = time.perf_counter() + wait
        # Where the iterations never touch the rows, a check of many costs dozens of them.
        self._caution = 0.25 if polish and not polish.is_complete and seconds > 0.1 else 1.0
        if polish and polish.is_complete:  # it knows the gap from the residual alone
            self._polish, self._latest = polish, min(150, interval)

    def is_promising(self, progress: Progress, count: int, length: float) -> bool:
        if self._polish and not self._earliest:
            return self._polish.is_promising(progress.tol, length)
        if self._is_cold and count == 1:  # from zero, the gap is about the residual's share left
            self._promising = 2 * self._caution * progress.tol * length
        return length <= self._promising and count >= self._earliest

    def is_due(self, progress: Progress, count: int) -> bool:
        """Promising or not."""
        self._asked = time.perf_counter()
        if progress.is_traced and count >= 1.25 * (self._earliest - 2):
            return True
        return count >= self._latest or self._asked > min(self._patience, progress.deadline)

    def made(self, progress: Progress, count: int, length: float) -> None:
        tol, gap = self._caution * progress.tol, progress.gap
        # A gap mostly falls like the residual, and sometimes like its square.
        self._promising = length * min(0.6 * tol / gap, 0.5) ** 0.9 if gap else 0.0
        self._earliest, self._latest = count + 2, count + min(count + 20, self._interval)
        # A progress bar wants news every second, unless that would take much of the time.
        now = time.perf_counter()
        self._patience = now + max(1.0, 10 * (now - self._asked))


def _needs_model(form: Form) -> str | None:
    lack = "no loss is a smooth, non-quadratic sum over the predictions, with few enough features"
    return needs_proxes(form) if any(map(has_model, form.summands)) else lack


_PLAIN = Method("admm", _iterate, needs_proxes, AdmmSettings)
ADMM = Congruence.around(Slopes.around(Selections.around(Tiling.around(Unnesting.around(_PLAIN)))))
#: The same iterations, with a `NewtonModel` in place of the loss.
NEWTON_ADMM = replace(ADMM, name="newton_admm", obstacle=_needs_model, settings=NewtonSettings)
#: The same for a form that may have maxima and bounds.
BRANCHED_ADMM = NormBalls.around(JoinedTasks.around(Whitening.around(ADMM)))
