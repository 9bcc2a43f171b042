"""Methods for a linear kernel, which work on the weights themselves.

Dual coordinate descent (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008) visits the examples in
a random order, and keeps the weights w = sum_i x_i phi_i up to date:

    x_i = clip(x_i - (<w, phi_i> + ridge_i x_i - target_i) / (G_ii + ridge_i))
"""

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, frozen
from mtlopt.core.method import Note, Progress, Steps
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.dual import Dual, MachineSettings, on_own_threads, starting_dual
from mtlopt.machines.methods.orthogonal import orthogonal
from mtlopt.machines.methods.primal import proposals_of_newton

_MOST_PASSES = 300  # counted in whole passes over the examples
_PASSES_PER_REPORT = 20
_MOST_REPORTS = 40


@on_own_threads
def newton(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    """Newton's method on the primal: direct where the weights are few, else matrix-free."""
    return _newton_from(starting_dual(machine, progress), machine, progress, settings.memory_limit)


@on_own_threads
def dual_cd(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    """O(nnz) a pass. Newton's method takes over if it is slow."""
    from mtlopt.optimize.coordinate_steps import linear_sweep

    e, dual, x = machine.examples, Dual(machine), starting_dual(machine, progress)
    X, (reads, writes) = sp.csr_array(e.X), e.task_kernel.factors()
    state = np.zeros((writes.shape[1], machine.features.size))
    if x.any():
        state += writes.T @ machine.features.gather(x)
    balance = np.array([0.0, x.sum(), dual.pull])
    extent = X.indptr[e.point], X.indptr[e.point + 1]
    table = np.column_stack(
        [x, dual.target, dual.ridge, dual.lower, dual.upper, e.diagonal, e.task, *extent]
    )
    links = [(A.indptr.astype(np.intp), A.indices.astype(np.intp), A.data) for A in (reads, writes)]
    problem = table, frozen(X.indices), frozen(X.data), *links, e.constant, float(dual.width)

    rng, every = np.random.default_rng(0), np.arange(len(e))
    rows, passes, reported, slack, wanted = every, 0.0, -np.inf, np.inf, progress.tol
    reports = 0
    while passes < _MOST_PASSES and reports < _MOST_REPORTS:
        rows, whole = rng.permutation(rows), len(rows) == len(e)
        passes += max(len(rows) / len(e), 0.02)
        kept, gap, slack = linear_sweep(rows, *problem, state, balance, slack)
        rows, x = rows[:kept], table[:, 0]
        close = gap <= wanted * (dual.target @ x - (dual.width and dual.width * abs(x).sum())) / 2
        overdue = passes - max(reported, 0) >= _PASSES_PER_REPORT or progress.seconds_left <= 0
        if close or overdue:
            yield Proposal(x)
            reported, reports = passes, reports + 1
            if close and whole:
                wanted /= 2
            rows, slack = every, np.inf
    yield Proposal(x)
    yield Note(f"{progress.reason}; then Newton's method, as coordinate descent was slow")
    return (yield from _newton_from(x.copy(), machine, progress, settings.memory_limit))


def _newton_from(x: Array, machine: Machine, progress: Progress, memory: float) -> Steps:
    for dual, weights in proposals_of_newton(machine, x, progress, memory):
        yield Proposal(dual, weights)
    yield Note(f"{progress.reason}; then on orthogonalised features, as Newton's method stalled")
    return (yield from orthogonal(machine, progress, MachineSettings(memory)))
