"""The CIP paper's proximal alternating direction method, reconstructed from its prose."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from mtlopt.arrays import Array, positive_integer, positive_number
from mtlopt.problems.subset.design import Design
from mtlopt.problems.subset.program import Selection, SubsetProgram
from mtlopt.problems.subset.regression import Regression
from mtlopt.solvers.run import Run

_SETTLED = 1e-4


def padm(
    program: SubsetProgram, run: Run, penalty: float | None = None, steps: int = 1000
) -> Iterator[Selection]:
    """Alternate between W, its copy U, and the support. Only the last support is proposed.

    Args:
        program: The problem.
        run: The solve.
        penalty: The augmented Lagrangian's weight on W - U; by default |A|_2^2.
        steps: The most steps to take.
    """
    if not isinstance(program, Regression):
        raise ValueError("method 'padm' solves the regression form, cip, and not cip_criterion")
    steps = positive_integer(steps, "steps")
    if not program.k:
        yield Selection(program.candidates)
        return
    design, correlations = program.design, program.correlations.T
    curvature = _squared_spectral_norm(design)
    b = curvature if penalty is None else positive_number(penalty, "penalty")
    tau = 1 / curvature
    W, V = np.zeros(correlations.shape), np.zeros(correlations.shape)
    support = _cheapest(program, program.single_costs)
    for _ in range(steps):
        U = _shrink_rows(W - V / b, program.lam / b)
        columns = design.columns(support)
        moved = W + tau * (b * U + V)
        moved[support] -= tau * (columns.T @ (columns @ W[support]) - correlations[support])
        moved /= 1 + tau * (b + program.ridge)
        # |a_j w_j' - B|^2, less the constant |B|^2.
        misfits = ((design.squared_norms[:, None] * moved - 2 * correlations) * moved).sum(axis=1)
        support = _cheapest(program, misfits)
        V -= b * (moved - U)
        settled = np.linalg.norm(moved - W) <= _SETTLED * np.linalg.norm(moved)
        W = moved
        if settled or run.seconds_left <= 0:
            break
    else:
        run.give_up(f"steps={steps}")
    yield Selection(support)


def _cheapest(program: Regression, costs: Array) -> Array:
    return program.candidates[np.argsort(costs[program.candidates], kind="stable")[: program.k]]


def _shrink_rows(W: Array, threshold: float) -> Array:
    if not threshold:
        return W
    lengths = np.linalg.norm(W, axis=1, keepdims=True)
    return W * (1 - threshold / np.maximum(lengths, threshold))


def _squared_spectral_norm(design: Design) -> float:
    m = design.shape[0]
    outer = LinearOperator((m, m), lambda v: design.times(design.correlate(v)), dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(m)
    return float(eigsh(outer, k=1, v0=start, return_eigenvectors=False)[0])
