"""The Nystrom method: Newton's, in the span of a few pivots, whose number grows until it certifies.

    pivots = a pivoted Cholesky factorisation's, among some candidates (Fine and Scheinberg, 2001)
    x, U = the machine's solution in their span, by `optimize/primal_newton.py`
    candidates = the pivots, and the examples that add most to what the span misses of x'G x

The check bounds that remainder (`proof/groups.py`), so the gap is that of the true problem.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import dense
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.machines.algebra.nystrom_basis import NystromBasis, nystrom_basis
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import MachineSettings, machine_method, starting_dual
from mtlopt.machines.methods.linear_kernel import newton_on
from mtlopt.machines.methods.newton_system import gram_bytes
from mtlopt.machines.methods.pivots import (
    CANDIDATES_PER_PIVOT,
    RankSettings,
    forecast_distances,
    greedy_pivots,
    may_suffice,
    more_pivots,
)
from mtlopt.optimize.primal_newton import Iterate, NewtonSettings
from mtlopt.optimize.time_forecast import TimeForecast

#: On fewer examples, trying a low rank costs little more than a forecast.
LEAST_FORECAST = 2_000
# What a pass does with vectors costs about as much as so many kernel values an example.
_VALUES_PER_EXAMPLE = 16


@dataclass(frozen=True)
class NystromSettings(RankSettings, NewtonSettings, MachineSettings):
    """The rank's own are in `RankSettings`.

    Attributes:
        gives_up: Whether to end as soon as the spectrum is forecast to need over `max_rank`,
            perhaps with no proposal. It is for a table, in which another method follows.
        max_rounds: The most times that the rank is raised.
        steps_per_check: The most Newton steps between two checks.
        rough_gap: The relative gap that is enough while the span is too small to certify.
        likely_missed: What a span really misses, as a share of what can be proved.
    """

    gives_up: bool = False
    max_rounds: int = 16
    steps_per_check: int = 40
    rough_gap: float = 1e-2
    likely_missed: float = 1e-2


def _iterate(machine: Machine, progress: Progress, settings: NystromSettings) -> Steps[Proposal]:
    examples, n = machine.examples, len(machine.examples)
    most = min(settings.max_rank, _affordable_rank(machine, settings.memory_limit))
    if settings.gives_up and (
        most < settings.first_rank
        or (n >= LEAST_FORECAST and not may_suffice(examples, most, progress.tol, settings))
    ):
        return None
    rounds = _Rounds(machine, progress, settings)
    yield from rounds.run(most)
    if rounds.is_late:
        return OUT_OF_TIME
    if not settings.gives_up and rounds.time.allows(n * int(np.count_nonzero(rounds.x))):
        yield Proposal(rounds.x)  # judged on the whole kernel, it may prove more
    limit = "max_rank" if most == settings.max_rank else "memory_limit"
    return f"{limit}, with rank {most}" if most <= rounds.rank < n else None


NYSTROM = machine_method("nystrom", _iterate, NystromSettings)


class _Rounds:
    """Solves in ever wider spans.

    Attributes:
        x, rank: The latest dual point, and the rank that gave it.
        is_late: Whether it stopped because the next step and its check would end too late.
    """

    def __init__(self, machine: Machine, progress: Progress, settings: NystromSettings) -> None:
        self.machine, self.progress, self.settings = machine, progress, settings
        self.time = TimeForecast(machine.examples.kernel, machine.examples.X, progress)
        self.x, self.rank, self.is_late = starting_dual(machine, progress), 0, False
        self._solved: tuple[NystromBasis, Iterate] | None = None

    def run(self, most: int) -> Generator[Proposal, None, None]:
        e, settings, rng = self.machine.examples, self.settings, np.random.default_rng(0)
        rank, memory = min(settings.first_rank, most), settings.memory_limit / 4
        if not self._has_time(rank, passes=4):
            yield Proposal(0 * self.x)
            return
        candidates = rng.choice(len(e), min(len(e), 4 * rank), replace=False)
        basis = nystrom_basis(e, greedy_pivots(e, candidates, rank, 0.0), memory)
        iterate = yield from self._solve_in(basis, settings.rough_gap)
        for _ in range(settings.max_rounds):
            rank, allowed = len(basis.pivots), 2 * self.progress.tol * iterate.objective
            before = basis.remainder(self.x)
            next_rank = min(most, settings.next_rank(rank, before, allowed))
            if self.is_late:
                return
            if rank >= most or not self._has_time(next_rank, passes=8):
                break
            pivots = more_pivots(basis, np.abs(self.x), allowed, next_rank, rng)
            wider = nystrom_basis(e, pivots, memory)
            if wider.residual is None:  # the last basis need never be measured
                wider.forecast = forecast_distances(wider, basis, np.abs(self.x), rng)
            after, added = wider.remainder(self.x), len(pivots) - rank
            if added <= 0 and after >= before / 2:
                break
            if (
                settings.gives_up
                and len(pivots) >= most * settings.trial_share
                and after > allowed > 0
                and before / after < (before / allowed) ** (added / (most - rank))
            ):
                self.progress.workspace["dual"] = self.x  # a start that is not worth a check
                return
            basis = wider
            if after <= allowed:
                iterate = yield from self._solve_in(basis, settings.rough_gap)
            elif not self.machine.loss.smooth:
                # Kinks take many steps to resolve, and these are cheaper in a narrow span.
                gap = settings.likely_missed * after / 2 / (iterate.objective or 1.0)
                iterate = yield from self._solve_in(basis, min(gap, settings.rough_gap))
        was_late = self.is_late
        yield from self._solve_in(basis, 0.0)
        self.is_late |= was_late

    def _solve_in(
        self, basis: NystromBasis, rough_gap: float
    ) -> Generator[Proposal, None, Iterate]:
        """Solve to the tolerance if the basis can certify it, and else to `rough_gap`."""
        tol, settings, self.rank = self.progress.tol, self.settings, len(basis.pivots)
        if self._solved is None:
            start = Iterate(self.x, basis.adjoint(self.x))
        else:
            narrower, last = self._solved
            start = last._replace(U=basis.projected(narrower, last.U))
        iterates = newton_on(self.machine, basis, start, settings.memory_limit / 2, settings)
        for step, iterate in enumerate(iterates, start=1):
            missed = basis.remainder(iterate.x) / 2 / (iterate.objective or 1.0)
            is_hopeless = missed >= tol and iterate.gap <= max(min(missed, rough_gap), tol / 10)
            is_due = not self._has_time(self.rank, 4) or step % settings.steps_per_check == 0
            if iterate.gap + missed <= tol or is_due or (is_hopeless and not rough_gap):
                yield _proposal(basis, iterate)
            if is_hopeless or self.is_late:
                break
        self.x, self._solved = iterate.x, (basis, iterate)
        return iterate

    def _has_time(self, rank: int, passes: int) -> bool:
        """For so many passes over the columns, half as many products with them, and a solve."""
        n, T = len(self.x), self.machine.examples.n_tasks
        values = passes * n * (rank + _VALUES_PER_EXAMPLE)
        flops = (passes * n / 2 + 3 * min(T * rank, 4 * n)) * rank**2
        self.is_late = self.progress.seconds_left <= 0 or not self.time.allows(values, flops)
        return not self.is_late


def _proposal(basis: NystromBasis, iterate: Iterate) -> Proposal:
    raw = basis.raw_weights(iterate.U)
    if not basis.examples.is_linear:
        return Proposal(iterate.x, raw, basis.pivots)
    on_columns = dense(raw[:, :-1] @ basis.examples.inputs(basis.pivots))
    return Proposal(iterate.x, np.column_stack([on_columns, raw[:, -1]]))


def _affordable_rank(machine: Machine, memory: float) -> int:
    # A quarter of the memory is for the candidates' kernel matrix, and half for Newton's method.
    by_candidates = math.sqrt(memory / 4 / 8) / CANDIDATES_PER_PIVOT
    M = machine.examples.task_kernel
    by_grams = math.sqrt(memory / 2 / gram_bytes(M, 1)) - 1
    # With many tasks, it holds a few copies of the weights instead.
    by_weights = memory / 2 / (32 * M.n_tasks) if M.n_tasks > by_grams else 0
    return max(1, min(len(machine.examples), int(min(by_candidates, max(by_grams, by_weights)))))
