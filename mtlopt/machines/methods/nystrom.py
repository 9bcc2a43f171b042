"""Newton's method in the span of a few pivots, whose number grows until the true gap closes.

pivots = a pivoted Cholesky factorisation's, among some candidates (Fine and Scheinberg, 2001)
x, U = the machine's solution in their span
candidates = the pivots, and the examples that add most to what the span misses of x'G x
"""

import math
from collections.abc import Generator

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.core.method import OUT_OF_TIME, Note, Progress, Steps
from mtlopt.machines.algebra.nystrom_basis import NystromBasis, nystrom_basis
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.decomposition import descend
from mtlopt.machines.methods.dual import MachineSettings, on_own_threads, starting_dual
from mtlopt.machines.methods.newton_system import gram_bytes
from mtlopt.machines.methods.pivots import (
    CANDIDATES_PER_PIVOT,
    FIRST_RANK,
    GROWTH,
    TRIAL_SHARE,
    forecast_distances,
    greedy_pivots,
    may_suffice,
    more_pivots,
)
from mtlopt.machines.methods.primal import Iterate, newton_steps
from mtlopt.optimize.time_forecast import Pace

_LEAST_GROWTH = 1.2
_MOST_ROUNDS = 16
# On fewer examples, trying a low rank costs little more than a forecast.
_LEAST_FORECAST = 2_000
_STEPS_PER_REPORT = 40
# What a pass does with vectors costs about as much as so many kernel values an example.
_VALUES_PER_EXAMPLE = 16
# While the span is too small to certify, Newton's method need only find the rough shape.
_ROUGH_GAP = 1e-2
# What a span really misses is a small share of what can be proved.
_LIKELY_MISSED = 1e-2


@on_own_threads
def low_rank(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    """Raise the rank as far as memory allows."""
    most = _affordable_rank(machine, settings.memory_limit)
    climb = _Climb(machine, progress, most, settings.memory_limit)
    yield from climb.run(impatient=False)
    if climb.is_late:
        return OUT_OF_TIME
    if climb.pace.allows(len(climb.dual) * int(np.count_nonzero(climb.dual))):
        yield Proposal(climb.dual)
    return f"memory_limit, with rank {most}" if most <= climb.rank < len(machine.examples) else None


@on_own_threads
def adaptive(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    """Raise the rank while the spectrum falls fast enough, then turn to coordinate descent."""
    memory, n, T = settings.memory_limit, len(machine.examples), machine.examples.n_tasks
    # A Newton step costs about n r^2 + 3 T r^3, and coordinate descent some hundreds of n^2.
    worthwhile = min(12 * math.sqrt(n), (30 * n**2 / T) ** (1 / 3), 4 * n / T)
    if n >= _LEAST_FORECAST:  # without the tasks' Gram matrices, a step costs several n r^2
        worthwhile = max(worthwhile, 3 * math.sqrt(n))
    most = min(_affordable_rank(machine, memory), int(worthwhile))
    dual = starting_dual(machine, progress)
    if most < FIRST_RANK:
        yield Note("too few rows or too little memory for a low-rank factor: coordinate descent")
    else:
        if n < _LEAST_FORECAST or may_suffice(machine.examples, most, progress.tol):
            climb = _Climb(machine, progress, most, memory)
            yield from climb.run(impatient=True)
            if climb.is_late:
                return OUT_OF_TIME
            dual = climb.dual
        yield Note("a non-linear kernel whose spectrum falls slowly: coordinate descent")
    return (yield from descend(machine, progress, dual, memory))


class _Climb:
    """Solves in ever wider spans, of rank `most` at most.

    Attributes:
        dual, rank: The latest dual point, and the rank that gave it.
        is_late: Whether it stopped because the next step and its check would end too late.
    """

    def __init__(self, machine: Machine, progress: Progress, most: int, memory: float) -> None:
        self.machine, self.progress, self.most, self.memory = machine, progress, most, memory
        self.pace, self.is_late = Pace(machine.examples.kernel, machine.examples.X, progress), False
        self.dual, self.rank = starting_dual(machine, progress), 0
        self._solved: tuple[NystromBasis, Iterate] | None = None

    def run(self, *, impatient: bool) -> Generator[Proposal, None, None]:
        """If `impatient`, give up once the spectrum is forecast to fall too slowly."""
        examples, most, rng = self.machine.examples, self.most, np.random.default_rng(0)
        rank = min(FIRST_RANK, most)
        if not self._has_time(rank, passes=4):
            yield Proposal(0 * self.dual)
            return
        candidates = rng.choice(len(examples), min(len(examples), 4 * rank), replace=False)
        span = nystrom_basis(
            examples, greedy_pivots(examples, candidates, rank, 0.0), self.memory / 4
        )
        iterate = yield from self._solve_in(span, _ROUGH_GAP)
        for _ in range(_MOST_ROUNDS):
            rank, allowed = len(span.pivots), 2 * self.progress.tol * iterate.objective
            before = span.missed_curvature(self.dual)
            widest = min(most, max(FIRST_RANK, int(GROWTH * rank)))
            next_rank = min(widest, max(FIRST_RANK, int(_growth(before, allowed) * rank)))
            if self.is_late:
                return
            if rank >= most or not self._has_time(next_rank, passes=8):
                break
            pivots = more_pivots(span, np.abs(self.dual), allowed, next_rank, rng)
            wider = nystrom_basis(examples, pivots, self.memory / 4)
            if wider.residual is None:  # the last span need never be measured
                wider.forecast = forecast_distances(wider, span, np.abs(self.dual), rng)
            after, added = wider.missed_curvature(self.dual), len(pivots) - rank
            if added <= 0 and after >= before / 2:
                break
            # Early ranks say little of the tail, so a forecast counts only once they are costly.
            forecast = impatient and len(pivots) >= most * TRIAL_SHARE and after > allowed > 0
            if forecast and before / after < (before / allowed) ** (added / (most - rank)):
                return
            span = wider
            if after <= allowed:
                iterate = yield from self._solve_in(span, _ROUGH_GAP)
            elif not self.machine.loss.smooth:
                # Kinks take many steps to resolve, and these are cheaper in a narrow span.
                sharp_gap = min(_LIKELY_MISSED * after / 2 / (iterate.objective or 1.0), _ROUGH_GAP)
                iterate = yield from self._solve_in(span, sharp_gap)
        was_late = self.is_late
        yield from self._solve_in(span, 0.0)
        self.is_late |= was_late

    def _solve_in(self, span: NystromBasis, rough_gap: float) -> Generator[Proposal, None, Iterate]:
        """Solve to the tolerance if the span can certify it, and else to `rough_gap`."""
        tol, self.rank = self.progress.tol, len(span.pivots)
        earlier = self._solved and self._solved[1]
        start = self._weights_in(span), self.dual, self.memory / 2, earlier
        for step, iterate in enumerate(newton_steps(self.machine, span, *start), start=1):
            missed = span.missed_curvature(iterate.dual) / 2 / (iterate.objective or 1.0)
            hopeless = missed >= tol and iterate.gap <= max(min(missed, rough_gap), tol / 10)
            due = not self._has_time(self.rank, passes=4) or step % _STEPS_PER_REPORT == 0
            if iterate.gap + missed <= tol or due or (hopeless and not rough_gap):
                yield _witness(span, iterate.dual, iterate.weights)
            if hopeless or self.is_late:
                break
        self.dual, self._solved = iterate.dual, (span, iterate)
        return iterate

    def _weights_in(self, span: NystromBasis) -> Array:
        if self._solved is None:
            return span.gather(self.dual)
        return span.projected(self._solved[0], self._solved[1].weights)

    def _has_time(self, rank: int, passes: int) -> bool:
        """For so many passes over the columns, half as many products with them, and a solve."""
        n, T = len(self.dual), self.machine.examples.n_tasks
        values, flops = (
            passes * n * (rank + _VALUES_PER_EXAMPLE),
            (passes * n / 2 + 3 * min(T * rank, 4 * n)) * rank**2,
        )
        self.is_late = self.progress.seconds_left <= 0 or not self.pace.allows(values, flops)
        return not self.is_late


def _growth(missed: float, allowed: float) -> float:
    """The most to multiply the rank by. A span that only just fails needs few more pivots."""
    digits = math.log10(max(missed / allowed, 1)) if allowed > 0 else math.inf
    return min(_LEAST_GROWTH + digits / 2, GROWTH)


def _witness(span: NystromBasis, dual: Array, weights: Array) -> Proposal:
    raw = span.raw_weights(weights)
    if not span.examples.is_linear:
        return Proposal(dual, raw, span.pivots)
    on_columns = dense(raw[:, :-1] @ span.examples.inputs(span.pivots))
    return Proposal(dual, np.column_stack([on_columns, raw[:, -1]]))


def _affordable_rank(machine: Machine, memory: float) -> int:
    # A quarter of the memory is for the candidates' kernel matrix, and half for Newton's method.
    by_candidates = math.sqrt(memory / 4 / 8) / CANDIDATES_PER_PIVOT
    M = machine.examples.task_kernel
    by_grams = math.sqrt(memory / 2 / gram_bytes(M, 1)) - 1
    # With many tasks, it holds a few copies of the weights instead.
    by_weights = memory / 2 / (32 * M.n_tasks) if M.n_tasks > by_grams else 0
    return max(1, min(len(machine.examples), int(min(by_candidates, max(by_grams, by_weights)))))
