"""Douglas-Rachford splitting (Lions and Mercier, 1979), for any convex sum of terms.

    near = prox_near(state);   far = prox_far(2 near - state);   state += far - near

`network` says what the two sides are, `balance` sets the metric of their proxes, and Anderson's
method accelerates the iteration.
"""

import math
import time
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Note, Progress
from mtlopt.linalg.affine import Point
from mtlopt.optimize.anderson import Anderson
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods.balance import Balance
from mtlopt.sums.methods.network import Network
from mtlopt.sums.methods.tiling import Tiled
from mtlopt.sums.methods.unnesting import Unnested
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

_HISTORY_ENTRIES = 25_000_000
_NEAR_ZERO = 1e-3  # of a variable's usual size
_OTHER_UNITS = 4  # powers of ten
# Within so many roundings of the state, a residual that is judged this often will fall no further.
_NOISE, _IDLE_JUDGINGS = 1e3, 10


def resumable(memory: Mapping[str, Any], duals: Point) -> dict[str, Any]:
    """A memory for the same terms in other shapes: its penalties, and each summand's dual."""
    return {"links": memory.get("links", []), "subgradients": duals}


class Splitting:
    """Once it has run, it has its `latest` proposal, and the `memory` that goes with that."""

    def __init__(self, form: Form, progress: Progress) -> None:
        self._progress, self._sweeps, self._start = progress, 0, centred(form, progress.start)
        self._form = form

    def run(self, most_sweeps: int) -> Generator[Any, None, bool]:
        """Go on to this many sweeps in all. Returns False if the iteration stopped moving."""
        data = max(summand.argument.nonzeros for summand in self._form.summands)
        inverses = max(shape[0] * math.prod(shape) for shape in self._form.shapes.values())
        with serial_if_small(max(data, inverses)):
            return (yield from self._run(most_sweeps))

    def _run(self, most_sweeps: int) -> Generator[Any, None, bool]:
        if not self._sweeps:
            self._may_be_zero = not self._progress.start
            self._set_up(is_cold=self._may_be_zero)
        network, state = self._network, self._state
        schedule, balance = self._schedule, self._balance
        residual, idle = np.empty(network.size), 0
        for self._sweeps in range(self._sweeps + 1, most_sweeps + 1):  # noqa: B020
            near, far = network.sweep(state)
            np.subtract(far, near, out=residual)
            residual *= network.scale
            length = math.sqrt(residual @ residual)
            if schedule.is_due(self._sweeps, length):
                self.memory = self._memory(state - near, length)
                yield Note(memory=self.memory)
                whole = network.proposal(state)
                self.latest = proposal = self._restricted(whole)
                if self._may_be_zero and self._is_near_zero(proposal.x):
                    self._may_be_zero = False
                    yield Proposal(self._start)  # only this way is it exactly zero
                yield proposal
                if self._swamping:
                    yield self._restricted(self._with_fitted_rows(whole))
                schedule.judged(self._sweeps, length)
                floor = EPSILON * np.linalg.norm(network.scale * state)
                idle += not length > _NOISE * floor
                if not length > floor or idle > _IDLE_JUDGINGS:
                    if self._progress.bound == 0:
                        # Margins of just 1 do not survive the rounding of a distant intercept.
                        yield Proposal({name: 2 * value for name, value in proposal.x.items()})
                    return False
            if self._sweeps == balance.due and balance.rebalance(state, near, length):
                self._anderson.reset()
            else:
                state *= network.scale
                self._anderson.advance(state, residual, length)
                state /= network.scale
        return True

    def _is_near_zero(self, x: Point) -> bool:
        blocks = (name for name, shape in self._form.shapes.items() if len(shape) > 1)
        return all(
            np.all(np.abs(x.get(n, 0.0)) <= _NEAR_ZERO * self._form.sizes[n]) for n in blocks
        )

    def _set_up(self, *, is_cold: bool) -> None:
        self._tiled = tiled = Tiled(self._form)
        self._unnested = unnested = Unnested(tiled.form)
        self._network = network = Network(unnested.form)
        self._state = network.embed(unnested.extended(tiled.extended(self._start)))
        self._swamping = network.scales.swamping()
        is_warm = self._progress.gap == math.inf and self._resume()  # not after another method
        self._balance = Balance(network, first=40 if is_warm else 5)
        network.prepare()
        depth = 30 if network.size < 1000 else int(np.clip(_HISTORY_ENTRIES // network.size, 3, 10))
        self._anderson = Anderson(network.size, depth)
        self._schedule = _Schedule(self._progress, is_cold=is_cold, is_warm=is_warm)

    def _resume(self) -> bool:
        """Take up the penalties and duals of either kind of memory, if it fits this form."""
        network, memory = self._network, self._progress.memory
        if len(earlier := memory.get("links", [])) != len(network.links):
            return False
        shapes, rhos, guesses = zip(*earlier, strict=True)
        # In other units, a memory only misleads.
        ratios = np.divide(guesses, [link.guess for link in network.links])
        if not np.all(np.abs(np.log10(ratios)) < _OTHER_UNITS):
            return False
        if (given := memory.get("subgradients")) is None:
            if shapes != tuple(link.argument.shape for link in network.links):
                return False
        elif any(np.shape(given.get(s.name)) != s.argument.shape for s in network.form.summands):
            return False
        duals = memory["duals"] if given is None else network.carried(given)
        for link, rho in zip(network.links, rhos, strict=True):
            link.rho = rho
            link.of(self._state)[...] += link.of(duals) / (rho * link.metric)
        return True

    def _restricted(self, proposal: Proposal) -> Proposal:
        return self._tiled.restricted(self._unnested.restricted(proposal))

    def _with_fitted_rows(self, proposal: Proposal) -> Proposal:
        """A long column magnifies a prox's error. Its weights are better as the loss has them."""
        x = dict(proposal.x)
        for shape, group in self._network.groups.items():
            for name, fitted in zip(group.names, group.values.reshape(-1, *shape), strict=True):
                if name in self._swamping and name in x:
                    x[name] = np.where(self._swamping[name], fitted, x[name])
        return proposal._replace(x=x)

    def _memory(self, offset: Array, length: float) -> dict[str, Any]:
        """The penalties and the duals, for a warm start."""
        links = [(link.argument.shape, link.rho, link.guess) for link in self._network.links]
        return {"links": links, "duals": offset * self._network.scale**2, "length": length}


class _Schedule:
    """Judging costs several sweeps. So judge when the residual suggests that the gap has closed."""

    def __init__(self, progress: Progress, *, is_cold: bool, is_warm: bool) -> None:
        # A neighbouring problem has about the same gap for a given residual as the last one had.
        gap = progress.memory.get("gap", 0.0) if is_warm and "length" in progress.memory else 0.0
        self._promising = (
            progress.memory["length"] * min(0.7 * progress.tol / gap, 4.0) if gap else 0.0
        )
        self._progress, self._is_cold = progress, is_cold
        self._latest = 150 if is_cold else 40 if self._promising else 8
        self._earliest, self._patience = 0, time.perf_counter() + 1.0
        self._asked = 0.0

    def is_due(self, sweeps: int, length: float) -> bool:
        self._asked = time.perf_counter()
        if self._is_cold and sweeps == 1:  # from zero, the gap is about the residual's share left
            self._promising = 2 * self._progress.tol * length
        if sweeps >= self._latest or (length <= self._promising and sweeps >= self._earliest):
            return True
        return self._asked > min(self._patience, self._progress.deadline)

    def judged(self, sweeps: int, length: float) -> None:
        tol, gap = self._progress.tol, self._progress.gap
        # A gap mostly falls like the residual, and sometimes like its square.
        self._promising = length * min(0.6 * tol / gap, 0.5) ** 0.9 if gap else 0.0
        self._earliest, self._latest = sweeps + 2, sweeps + min(sweeps + 20, 200)
        # A progress bar wants news every second, unless that would take much of the time.
        now = time.perf_counter()
        self._patience = now + max(1.0, 10 * (now - self._asked))
