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

_HISTORY_ENTRIES = 50_000_000


def splitting(program: Composite, run: Run, most_sweeps: int) -> Iterator[Proposal]:
    require_proxes(program.structure)
    network = Network(program.structure)
    state, warm = _initial_state(program, network, run)
    memory = 30 if network.size < 1000 else int(np.clip(_HISTORY_ENTRIES // network.size, 3, 10))
    anderson, schedule = Anderson(network.size, memory), _Schedule(run)
    balance = Balance(network, first=40 if warm else 5)
    for sweeps in range(1, most_sweeps + 1):
        near, far = network.sweep(state)
        scale = network.scale
        residual = scale * (far - near)
        length = math.sqrt(residual @ residual)
        if schedule.is_due(sweeps, length):
            run.memory["splitting"] = (
                _signature(network),
                [k.rho for k in network.links],
                state,
                near,
            )
            yield network.proposal(state, near, far)
            schedule.judged(sweeps, length)
            if length <= EPSILON * np.linalg.norm(scale * state):
                run.give_up("the limit of floating-point precision")
                return
        if sweeps == balance.due and (moved := balance.rebalanced(state, near, length)) is not None:
            state = moved
            anderson.reset()
        else:
            state = anderson.next(scale * state, residual, length) / scale
    run.give_up(f"{most_sweeps:,} iterations")


class _Schedule:
    """Judging costs several sweeps. So judge when the residual suggests that the gap has closed."""

    def __init__(self, run: Run) -> None:
        self._run, self._latest, self._promising = run, 8, 0.0
        self._earliest, self._patience = 0, time.perf_counter() + 1.0

    def is_due(self, sweeps: int, length: float) -> bool:
        if sweeps >= self._latest or (length <= self._promising and sweeps >= self._earliest):
            return True
        return time.perf_counter() > min(self._patience, self._run.deadline)

    def judged(self, sweeps: int, length: float) -> None:
        run = self._run
        # A gap falls like the residual or like its square; expect something between.
        self._promising = length * min(run.tol / run.gap, 0.7) ** 0.8 if run.gap else 0.0
        self._earliest, self._latest = sweeps + 2, sweeps + min(sweeps + 20, 200)
        self._patience = time.perf_counter() + 1.0


def _signature(network: Network) -> list[tuple[int, ...]]:
    return [link.shape for link in network.links]


def _initial_state(program: Composite, network: Network, run: Run) -> tuple[Array, bool]:
    """The state, and whether its duals and penalties come from an earlier solve."""
    state = network.embed(program.point(run.start))
    signature, rhos, old_state, old_near = run.memory.get("splitting", (None,) * 4)
    if warm := signature == _signature(network):
        state += old_state - old_near
    else:
        rhos = [first_guess(network.structure, link.summand) for link in network.links]
    for link, rho in zip(network.links, rhos, strict=True):
        link.rho = rho
    network.prepare()
    return state, warm
