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
    worthwhile = min(12 * math.sqrt(n), (30 * n**2 / T) ** (1 / 3))
    most = min(_affordable_rank(program, memory), int(worthwhile))
    if most >= _FIRST_RANK:
        last = yield from _raise_rank(program, run, most, memory, impatient=True)
        dual = last.dual
        del last  # frees the span's kernel values
        run.reason = "a non-linear kernel whose spectrum falls slowly: coordinate descent"
    else:
        dual = starting_dual(program, run)
        run.reason = "a non-linear kernel with no room for a low-rank factor: coordinate descent"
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
    history: list[tuple[int, float]] = []
    for _ in range(_MOST_ROUNDS):
        iterate, missed = yield from _solve_in(span, program, run, weights, dual, memory / 2)
        dual, _, weights = iterate.proposal  # type: ignore[assignment]
        history.append((len(span.pivots), missed))
        if len(span.pivots) >= most or _is_stuck(history):
            break
        if impatient and _forecast(history, run.tol) > most:
            break
        # If every residual were this small, the span would miss a third of the tolerance.
        whole = examples.task_kernel.absolute_form(examples.task_sums(dual))
        enough = run.tol * iterate.objective / whole / 1.5 if whole else 0.0
        enough = min(enough, float(span.residual.max()) / 4)
        rank = min(most, max(_FIRST_RANK, int(_GROWTH * len(span.pivots))))
        wider = Span(examples, _candidates(span, dual, rank, rng), rank, enough, memory / 4)
        span, weights = wider, wider.projected(span, weights)
    return iterate.proposal


def _solve_in(
    span: Span, program: Machine, run: Run, weights: Array, dual: Array, memory: float
) -> Generator[Proposal, None, tuple[Iterate, float]]:
    """Solve as well as the span deserves, and return the share of the objective that it misses."""
    missed = math.inf
    for step, iterate in enumerate(newton_steps(program, span, weights, dual, memory), start=1):
        missed = span.missed_curvature(iterate.proposal.dual) / 2 / (iterate.objective or 1.0)
        promising = iterate.gap + missed <= run.tol
        if promising or step % _STEPS_PER_REPORT == 0 or run.seconds_left <= 0:
            yield iterate.proposal
        if missed > run.tol / 1.1 and iterate.gap <= min(missed, _ROUGH_GAP):
            break
    return iterate, missed


def _candidates(span: Span, dual: Array, rank: int, rng: np.random.Generator) -> Array:
    """The pivots so far, the worst described examples, and a sample of those that weigh most."""
    n, count = len(dual), (_CANDIDATES_PER_PIVOT * rank - len(span.pivots)) // 2
    if n <= 2 * count + len(span.pivots):
        return np.arange(n)
    worst = np.argpartition(span.residual, n - count // 2)[n - count // 2 :]
    share = np.cumsum(np.sqrt(span.residual) * (dual + dual.mean() / 10))
    sampled = np.searchsorted(share, share[-1] * rng.random(3 * count // 2))
    return np.unique(np.concatenate([span.pivots, worst, sampled]))


def _forecast(history: list[tuple[int, float]], tol: float) -> float:
    """The rank at which the missed share would reach `tol`, if it kept its latest decay."""
    if len(history) < 2 or history[-1][1] <= tol:
        return 0.0
    (rank_before, before), (rank, missed) = history[-2:]
    if missed >= before:
        return math.inf
    return rank + (rank - rank_before) * math.log(missed / tol) / math.log(before / missed)


def _is_stuck(history: list[tuple[int, float]]) -> bool:
    """Whether a new round brought neither more pivots nor a much smaller miss."""
    if len(history) < 2:
        return False
    (rank_before, before), (rank, missed) = history[-2:]
    return rank <= rank_before and missed >= before / 2


def _affordable_rank(program: Machine, memory: float) -> int:
    # A quarter of the memory is for the candidates' kernel matrix, and half for Newton's method.
    by_candidates = math.sqrt(memory / 4 / 8) / _CANDIDATES_PER_PIVOT
    by_grams = math.sqrt(memory / 2 / gram_bytes(program.examples.task_kernel, 1)) - 1
    return max(1, min(len(program.examples), int(min(by_candidates, by_grams))))
