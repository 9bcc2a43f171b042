"""Douglas-Rachford splitting with Anderson acceleration, for any convex sum of terms."""

import math
import time
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.problems.composite.program import Composite
from mtlopt.problems.composite.structure import Proposal
from mtlopt.solvers.composite.anderson import Anderson
from mtlopt.solvers.composite.balance import Balance, first_guess
from mtlopt.solvers.composite.network import Network
from mtlopt.solvers.composite.suitability import require_proxes
from mtlopt.solvers.run import Run

_HISTORY_ENTRIES = 25_000_000


def splitting(program: Composite, run: Run, most_sweeps: int) -> Iterator[Proposal]:
    require_proxes(program.structure)
    network = Network(program.structure)
    state, warm = _initial_state(program, network, run)
    memory = 30 if network.size < 1000 else int(np.clip(_HISTORY_ENTRIES // network.size, 3, 10))
    anderson, schedule = Anderson(network.size, memory), _Schedule(run, warm)
    balance = Balance(network, first=40 if warm else 5)
    residual = np.empty(network.size)
    for sweeps in range(1, most_sweeps + 1):
        near, far = network.sweep(state)
        scale = network.scale
        np.subtract(far, near, out=residual)
        residual *= scale
        length = math.sqrt(residual @ residual)
        if schedule.is_due(sweeps, length):
            _remember(network, state - near, run)
            try:
                yield network.proposal(state)
            finally:  # the last proposal is judged too, and then this generator is closed
                run.memory["judged"] = length, run.gap
            schedule.judged(sweeps, length)
            if length <= EPSILON * np.linalg.norm(scale * state):
                run.give_up("the limit of floating-point precision")
                return
        if sweeps == balance.due and (moved := balance.rebalanced(state, near, length)) is not None:
            state = moved
            anderson.reset()
        else:
            state *= scale
            anderson.advance(state, residual, length)
            state /= scale
    run.give_up(f"{most_sweeps:,} iterations")


class _Schedule:
    """Judging costs several sweeps. So judge when the residual suggests that the gap has closed."""

    def __init__(self, run: Run, warm: bool) -> None:
        # A neighbouring problem has about the same gap for a given residual as the last one had.
        length, gap = run.memory.get("judged", (0.0, 0.0)) if warm else (0.0, 0.0)
        self._promising = length * min(0.7 * run.tol / gap, 4.0) if gap else 0.0
        self._run, self._latest = run, 40 if self._promising else 8
        self._earliest, self._patience = 0, time.perf_counter() + 1.0
        self._asked = 0.0

    def is_due(self, sweeps: int, length: float) -> bool:
        self._asked = time.perf_counter()
        if sweeps >= self._latest or (length <= self._promising and sweeps >= self._earliest):
            return True
        return self._asked > min(self._patience, self._run.deadline)

    def judged(self, sweeps: int, length: float) -> None:
        run = self._run
        # A gap falls like the residual or like its square; expect something between.
        self._promising = length * min(run.tol / run.gap, 0.7) ** 0.8 if run.gap else 0.0
        self._earliest, self._latest = sweeps + 2, sweeps + min(sweeps + 20, 200)
        # A progress bar wants news every second, unless that would take much of the time.
        now = time.perf_counter()
        self._patience = now + max(1.0, 10 * (now - self._asked))


def _remember(network: Network, offset: Array, run: Run) -> None:
    """Leave the penalties and the duals for a warm start."""
    for link in network.links:
        offset[link.span] *= link.rho
    run.memory.update(links=[(link.shape, link.rho) for link in network.links], duals=offset)


def _initial_state(program: Composite, network: Network, run: Run) -> tuple[Array, bool]:
    """The state, and whether its duals and penalties come from an earlier solve."""
    state, earlier = network.embed(program.point(run.start)), run.memory.get("links", [])
    warm = [shape for shape, _ in earlier] == [link.shape for link in network.links]
    for index, link in enumerate(network.links):
        link.rho = earlier[index][1] if warm else first_guess(network.structure, link.summand)
        if warm:
            state[link.span] += run.memory["duals"][link.span] / link.rho
    network.prepare()
    return state, warm
