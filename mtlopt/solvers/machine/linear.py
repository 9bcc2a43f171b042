"""Methods for a linear kernel, which work on the weights themselves."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.options import MEMORY_LIMIT, balance_pull, checked_memory, starting_dual
from mtlopt.solvers.machine.primal import newton_steps
from mtlopt.solvers.run import Run

_MOST_PASSES = 300  # counted in whole passes over the examples
_PASSES_PER_REPORT = 20


def newton(program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT) -> Iterator[Proposal]:
    """Newton's method on the primal: direct where the weights are few, else matrix-free."""
    _require_linear(program, "newton")
    yield from _newton_from(starting_dual(program, run), program, run, checked_memory(memory_limit))


def dual_cd(program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT) -> Iterator[Proposal]:
    """Dual coordinate descent at O(nnz) a pass. Newton's method takes over if it is slow."""
    from mtlopt.solvers.machine.sweeps import linear_sweep

    _require_linear(program, "dual_cd")
    memory, e = checked_memory(memory_limit), program.examples
    X, (reads, writes) = sp.csr_array(e.X), e.task_kernel.factors()
    dual = starting_dual(program, run)
    state = np.zeros((writes.shape[1], program.features.size))
    if dual.any():
        state += writes.T @ program.features.gather(e.sign * dual)
    balance = np.array([0.0, e.sign @ dual, balance_pull(program)])
    extent = X.indptr[e.point], X.indptr[e.point + 1]
    table = np.column_stack(
        [dual, e.sign, e.target, program.ridge, program.upper, e.diagonal, e.task, *extent]
    )
    arrays = [
        (A.indptr.astype(np.intp), A.indices.astype(np.intp), A.data) for A in (reads, writes)
    ]

    rng, every = np.random.default_rng(0), np.arange(len(e))
    rows, passes, reported, slack, wanted = every, 0.0, -np.inf, np.inf, run.tol
    while passes < _MOST_PASSES:
        rows, whole = rng.permutation(rows), len(rows) == len(e)
        passes += max(len(rows) / len(e), 0.02)
        kept, gap, slack = linear_sweep(
            rows, table, X.indices, X.data, *arrays, e.constant, state, balance, slack
        )
        rows, dual = rows[:kept], table[:, 0]
        close = gap <= wanted * (e.target @ dual) / 2
        overdue = passes - max(reported, 0) >= _PASSES_PER_REPORT or run.seconds_left <= 0
        if close or overdue:
            yield Proposal(dual.copy())
            reported = passes
            if close and whole:
                wanted /= 2
            rows, slack = every, np.inf
    yield Proposal(dual.copy())
    run.reason += "; then Newton's method, as coordinate descent was slow"
    yield from _newton_from(dual, program, run, memory)


def _newton_from(dual: Array, program: Machine, run: Run, memory: float) -> Iterator[Proposal]:
    features, e = program.features, program.examples
    # Sparse or wide rows make a product with the data cheaper than one with the Gram matrices.
    stored = e.X.nnz / e.X.shape[0] if sp.issparse(e.X) else features.size
    if features.size > 300 and e.n_tasks * features.size**2 > 20 * len(e) * stored:
        memory = 0
    weights = features.gather(e.sign * dual)
    for iterate in newton_steps(program, features, weights, dual, memory):
        yield iterate.proposal


def _require_linear(program: Machine, method: str) -> None:
    if not program.is_linear:
        raise ValueError(
            f"method {method!r} needs the linear kernel: use 'adaptive', 'low_rank' or 'coordinate'"
        )
