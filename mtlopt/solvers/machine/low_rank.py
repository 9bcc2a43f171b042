"""Newton's method in the span of a few pivots, whose number grows until the true gap closes."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.machine.features import Span
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.coordinate import descend
from mtlopt.solvers.machine.newton_system import gram_bytes
from mtlopt.solvers.machine.options import MEMORY_LIMIT, checked_memory, starting_dual
from mtlopt.solvers.machine.primal import Iterate, newton_steps
from mtlopt.solvers.run import Run

_FIRST_RANK = 48
_GROWTH = 2.5
_CANDIDATES_PER_PIVOT = 3
_MOST_ROUNDS = 16
_TRIAL_SHARE = 1 / 6
_STEPS_PER_REPORT = 10
# While the span is too small to certify, Newton's method need only find the rough shape.
_ROUGH_GAP = 1e-2


def low_rank(program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT) -> Iterator[Proposal]:
    """Raise the rank as far as memory allows."""
    memory = checked_memory(memory_limit)
    affordable = _affordable_rank(program, memory)
    last = yield from _raise_rank(program, run, affordable, memory, impatient=False)
    yield Proposal(last.dual)
    if last.features is not None and affordable < last.features.size <= len(program.examples):
        run.give_up(f"memory_limit, with rank {affordable}")


def adaptive(program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT) -> Iterator[Proposal]:
    """Raise the rank while the spectrum falls fast enough, then turn to coordinate descent."""
    memory, n, T = checked_memory(memory_limit), len(program.examples), program.examples.n_tasks
    # A Newton step costs about n r^2 + 3 T r^3, and coordinate descent some hundreds of n^2.
    worthwhile = min(12 * math.sqrt(n), (30 * n**2 / T) ** (1 / 3), 4 * n / T)
    most = min(_affordable_rank(program, memory), int(worthwhile))
    if most >= _FIRST_RANK:
        last = yield from _raise_rank(program, run, most, memory, impatient=True)
        dual = last.dual
        del last  # frees the span's kernel values
        run.reason = "a non-linear kernel whose spectrum falls slowly: coordinate descent"
    else:
        dual = starting_dual(program, run)
        run.reason = "too few rows or too little memory for a low-rank factor: coordinate descent"
    yield from descend(program, run, dual, memory)


def _raise_rank(
    program: Machine, run: Run, most: int, memory: float, *, impatient: bool
) -> Generator[Proposal, None, Proposal]:
    examples, rng = program.examples, np.random.default_rng(0)
    dual = starting_dual(program, run)
    rank = min(_FIRST_RANK, most)
    candidates = rng.choice(len(examples), min(len(examples), 4 * rank), replace=False)
    span = Span(examples, candidates, rank, 0.0, memory / 4)
    weights = np.zeros((examples.n_tasks, span.size))
    if dual.any():
        weights = span.gather(examples.sign * dual)
    iterate = yield from _solve_in(span, program, run, weights, dual, memory / 2)
    solved = span
    for _ in range(_MOST_ROUNDS):
        dual, rank = iterate.dual, len(span.pivots)
        if rank >= most:
            break
        allowed = 2 * run.tol * iterate.objective
        wider = _widened(span, dual, allowed, most, memory / 4, rng)
        before, after = span.missed_curvature(dual), wider.missed_curvature(dual)
        added = len(wider.pivots) - rank
        if added <= 0 and after >= before / 2:
            break
        # Early ranks say little of the tail, so a forecast counts only once they cost something.
        forecast = impatient and len(wider.pivots) >= most * _TRIAL_SHARE and after > allowed > 0
        if forecast and before / after < (before / allowed) ** (added / (most - rank)):
            return iterate.proposal
        span = wider
        if after <= allowed or run.seconds_left <= 0:
            weights = span.projected(solved, iterate.weights)
            iterate = yield from _solve_in(span, program, run, weights, dual, memory / 2)
            solved = span
    weights = span.projected(solved, iterate.weights)
    iterate = yield from _solve_in(span, program, run, weights, iterate.dual, memory / 2, 0.0)
    return iterate.proposal


def _solve_in(
    span: Span,
    program: Machine,
    run: Run,
    weights: Array,
    dual: Array,
    memory: float,
    rough_gap: float = _ROUGH_GAP,
) -> Generator[Proposal, None, Iterate]:
    """Solve to the tolerance if the span can certify it, and else to `rough_gap`."""
    for step, iterate in enumerate(newton_steps(program, span, weights, dual, memory), start=1):
        missed = span.missed_curvature(iterate.dual) / 2 / (iterate.objective or 1.0)
        hopeless = missed >= run.tol and iterate.gap <= max(min(missed, rough_gap), run.tol / 10)
        due = step % _STEPS_PER_REPORT == 0 or run.seconds_left <= 0
        if iterate.gap + missed <= run.tol or due or (hopeless and not rough_gap):
            yield iterate.proposal
        if hopeless:
            break
    return iterate


def _widened(
    span: Span, dual: Array, allowed: float, most: int, memory: float, rng: np.random.Generator
) -> Span:
    """A span with more pivots, but no more than it takes to miss under `allowed` of a'Qa."""
    examples, n = span.examples, len(dual)
    rank = min(most, max(_FIRST_RANK, int(_GROWTH * len(span.pivots))))
    whole = examples.task_kernel.absolute_form(examples.task_sums(dual))
    enough = min(allowed / whole if whole else 0.0, float(span.residual.max()) / 4)
    fresh = _CANDIDATES_PER_PIVOT * rank - len(span.pivots)
    if n <= _CANDIDATES_PER_PIVOT * rank:
        return Span(examples, np.arange(n), rank, enough, memory)
    # The pivots so far, the worst described examples, and a sample of those that weigh most.
    cut = n - max(fresh // 4, 1)
    worst = np.argpartition(span.residual, cut)[cut:]
    share = np.cumsum(np.sqrt(span.residual) * (dual + dual.mean() / 10))
    sampled = np.searchsorted(share, share[-1] * rng.random(fresh - len(worst)))
    candidates = np.unique(np.concatenate([span.pivots, worst, sampled]))
    return Span(examples, candidates, rank, enough, memory)


def _affordable_rank(program: Machine, memory: float) -> int:
    # A quarter of the memory is for the candidates' kernel matrix, and half for Newton's method.
    by_candidates = math.sqrt(memory / 4 / 8) / _CANDIDATES_PER_PIVOT
    by_grams = math.sqrt(memory / 2 / gram_bytes(program.examples.task_kernel, 1)) - 1
    return max(1, min(len(program.examples), int(min(by_candidates, by_grams))))
