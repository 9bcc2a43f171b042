"""Douglas-Rachford splitting with Anderson acceleration, for any convex sum of terms."""

import math
import time
from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.problems.composite.program import Composite
from mtlopt.problems.composite.structure import Proposal
from mtlopt.solvers.composite.anderson import Anderson
from mtlopt.solvers.composite.network import Link, Network
from mtlopt.solvers.composite.suitability import require_proxes
from mtlopt.solvers.run import Run

MOST_SWEEPS = 100_000
_HISTORY_ENTRIES = 50_000_000


def splitting(program: Composite, run: Run) -> Iterator[Proposal]:
    require_proxes(program.structure)
    network = Network(program.structure)
    state, warm = _initial_state(program, network, run)
    memory = 30 if network.size < 1000 else int(np.clip(_HISTORY_ENTRIES // network.size, 3, 10))
    anderson, schedule = Anderson(network.size, memory), _Schedule(run)
    rebalance_at = 40 if warm else 5
    scale = _metric(network)
    for sweeps in range(1, MOST_SWEEPS + 1):
        near, far = network.sweep(state)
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
        if sweeps == rebalance_at:
            rebalance_at += min(rebalance_at, 2000)
            if (rebalanced := _rebalanced(network, state, near, far)) is not None:
                state, scale = rebalanced, _metric(network)
                anderson.reset()
                continue
        state = anderson.next(scale * state, residual, length) / scale
    run.give_up(f"{MOST_SWEEPS:,} iterations")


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
        rhos = _initial_rhos(network)
    for link, rho in zip(network.links, rhos, strict=True):
        link.rho = rho
    network.prepare()
    return state, warm


def _initial_rhos(network: Network) -> list[float]:
    """The loss's curvature, as seen from each link."""

    def curvature(loss: object) -> float:
        return (
            loss.weight
            * (loss.value(0 * loss.y) / loss.design.task_weights.sum() or 1.0)
            / loss.unit**2
        )

    loss = network.loss
    d, T = loss.design.shape
    on_blocks = (
        0.1
        * curvature(loss)
        * loss.design.task_weights.sum()
        / T
        * loss.design.typical_row_norm**2
        / d
    )
    return [
        curvature(link.summand) if hasattr(link.summand, "design") else on_blocks
        for link in network.links
    ]


def _metric(network: Network) -> Array:
    scale = np.empty(network.size)
    for link in network.links:
        link.of(scale)[...] = np.sqrt(link.rho * link.metric)
    return scale


def _rebalanced(network: Network, state: Array, near: Array, far: Array) -> Array | None:
    """Set each rho to |dual| / |primal|. Return the same point's new state, if any rho moved far."""
    offset = state - near
    groups: list[list[Link]] = [network.copies, *([link] for link in network.outputs)]
    factors = []
    for links in groups:
        dual = math.hypot(*(link.norm(offset) for link in links))
        primal = math.hypot(*(link.norm(near) for link in links))
        factors.append(float(np.clip(dual / primal, 0.03, 30)) if dual and primal else 1.0)
    if all(0.6 < factor < 1.6 for factor in factors):
        return None
    for links, factor in zip(groups, factors, strict=True):
        for link in links:
            link.rho *= factor
            offset[link.span] /= factor
    network.prepare()
    return near + offset
