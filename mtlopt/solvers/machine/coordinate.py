"""Coordinate descent on the dual, through working sets whose Gram matrix fits in memory."""

from collections.abc import Iterator

import numpy as np

from mtlopt.arrays import Array
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.options import MEMORY_LIMIT, checked_memory, starting_dual
from mtlopt.solvers.run import Run

_MOST_ROUNDS_WITHOUT_GAIN = 30


def coordinate(
    program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT
) -> Iterator[Proposal]:
    """Solve for the free examples and the worst violators, recompute the gradient, and repeat."""
    yield from descend(program, run, starting_dual(program, run), checked_memory(memory_limit))


def descend(program: Machine, run: Run, dual: Array, memory: float) -> Iterator[Proposal]:
    from mtlopt.solvers.machine.working_set import WorkingSet  # loads Numba

    e = program.examples
    working = WorkingSet(program, memory)
    best, patience = -np.inf, 0
    while patience < _MOST_ROUNDS_WITHOUT_GAIN:
        scores = np.zeros(len(e))
        if dual.any():
            feasible = program.feasible(dual)
            scores = program.implied_scores(feasible) * (dual.sum() if program.squared else 1)
            yield Proposal(dual)
            dual = dual if program.squared else feasible
        x = e.sign * dual
        gradient = scores + program.ridge * x - e.sign * e.target
        value = float(e.target @ dual - x @ gradient) / 2
        best, patience = (value, 0) if value > best else (best, patience + 1)
        working.improve(x, gradient, run.tol * max(value, 0.0), run)
        dual = np.abs(x)
        if not dual.any():
            break
    yield Proposal(dual)
