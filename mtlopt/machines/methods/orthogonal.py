"""For explicit features that are long or nearly dependent: rotate them apart, and solve there.

With F Q nearly orthogonal, the weights w = Q y have the penalty |y|^2, and the scores (F Q) y
cancel nothing. Where the weights are few, each task gets its own Q_t, and y has the covariance

    S_st = M_st Q_s'Q_t,

which is as well conditioned as M. Otherwise one Q serves all tasks, and M stays as it is.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.method import Progress, Steps
from mtlopt.linalg.kernels import Linear
from mtlopt.machines.algebra.explicit import Explicit
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.dense_steps import DenseMachine, dense_steps
from mtlopt.machines.methods.dual import Dual, MachineSettings, on_own_threads
from mtlopt.machines.methods.nearest_plane import rounded_together
from mtlopt.machines.methods.primal import proposals_of_newton

#: Up to this many weights, a dense factorisation is quicker than Newton's many cheaper steps.
FEW_WEIGHTS = 600
_MOST_WEIGHTS = 2_000
# The dense steps are cheap beside a check, and one more of them makes the support plain.
_MARGIN = 1e-2
_STEPS_PER_REPORT = 20
# A check in twice the precision costs about as much as this many times Newton's usual five steps.
_RARITY = 10


@on_own_threads
def orthogonal(machine: Machine, progress: Progress, settings: MachineSettings) -> Steps:
    """Dense steps and Newton's method, whichever should be the quicker first."""
    if (explicit := machine.explicit) is None:
        return None
    examples, memory = machine.examples, settings.memory_limit
    size = int(np.minimum(np.bincount(examples.task), explicit.size).sum())
    stages = [_with_one_rotation(machine, explicit, progress, memory)]
    is_definite = math.isfinite(examples.task_kernel.inverse_norm)
    if explicit.is_complete and is_definite and size <= min(_MOST_WEIGHTS, math.sqrt(memory / 64)):
        is_first = size <= FEW_WEIGHTS or size == len(examples)
        stages.insert(0 if is_first else 1, _by_dense_steps(machine, explicit, progress))
    for stage in stages:
        with suppress(np.linalg.LinAlgError):
            yield from stage
    return None


def _by_dense_steps(machine: Machine, explicit: Explicit, progress: Progress) -> Iterator[Proposal]:
    examples, M = machine.examples, machine.examples.task_kernel
    tasks, rotations, blocks, size = [], [], [], 0
    for task, rows in examples.by_task(np.arange(len(examples)), len(examples)):
        Q, block = explicit.orthogonalized(rows)
        blocks.append((rows, slice(size, size := size + Q.shape[1]), block))
        tasks.append(task)
        rotations.append(Q)
    every, owner = (
        np.hstack(rotations),
        np.repeat(range(len(tasks)), [Q.shape[1] for Q in rotations]),
    )
    covariance = M.columns(np.array(tasks))[tasks][np.ix_(owner, owner)] * (every.T @ every)
    K = la.solve_triangular(np.linalg.cholesky(covariance), np.eye(size), lower=True)

    def model(y: Array) -> tuple[Array, Array]:
        """U, and the coefficients that stand for M U."""
        U, forces = np.zeros((M.n_tasks, explicit.size)), K.T @ (K @ y)
        for task, Q, (_, columns, _) in zip(tasks, rotations, blocks, strict=True):
            U[task] = Q @ forces[columns]
        W = M @ U
        V = explicit.scale * W
        for task, Q, (_, columns, _) in zip(tasks, rotations, blocks, strict=True):
            # Off the span of a task's own examples, its weights follow the other tasks'.
            rest = W[task] * (Q.shape[1] < explicit.size)
            for _ in range(3):
                rest -= Q @ (rest @ Q)
            V[task] = explicit.coefficients(Q, y[columns, None])[:, 0] + explicit.scale * rest
        return U, V

    problem = DenseMachine(Dual(machine), blocks, K)
    for count, (v, x, sparse, gap) in enumerate(dense_steps(problem), start=1):
        is_close = gap <= _MARGIN * progress.tol
        is_due = progress.seconds_left <= 0 or (count % _STEPS_PER_REPORT == 0 and gap > _MARGIN)
        if is_close or is_due:
            U, V = model(v[:size])
            if is_close and not np.array_equal(sparse, x):
                yield Proposal(sparse, U, coefficients=V)
            yield Proposal(x, U, coefficients=V)
            if is_close:
                meant = problem.scores(v[:size])
                yield from _rounded_better(
                    machine, explicit, Proposal(x, U, coefficients=V), meant, progress
                )


def _rounded_better(
    machine: Machine, explicit: Explicit, witness: Proposal, meant: Array, progress: Progress
) -> Iterator[Proposal]:
    """The same model, if its coefficients' rounding may be what holds the gap open."""
    if (V := witness.coefficients) is None or not explicit.is_complete:
        return
    errors = meant - explicit.scores(V)[0]
    cost = machine.loss.weights @ (errors**2 if machine.loss.smooth else np.abs(errors))
    if cost > _MARGIN * progress.tol * abs(progress.objective):
        yield witness._replace(coefficients=rounded_together(machine, explicit, V, errors))


def _with_one_rotation(
    machine: Machine, explicit: Explicit, progress: Progress, memory: float
) -> Iterator[Proposal]:
    e, (Q, X) = machine.examples, explicit.orthogonalized()
    others = np.setdiff1d(np.arange(explicit.size), explicit.positions)
    if len(others):
        plain = e.X[:, others][e.point]
        X = sp.hstack([sp.csr_array(X), plain], "csr") if sp.issparse(plain) else np.c_[X, plain]
    rows = np.arange(len(e))
    rotated = replace(e, X=X, kernel=Linear(), constant=0.0, point=rows, shared=False)
    linear = replace(machine, examples=rotated)
    steps = proposals_of_newton(linear, 0.0 * rows, progress, memory, _RARITY)
    for x, forces in steps:
        (own, rest), U = (
            np.hsplit(forces[:, :-1], [Q.shape[1]]),
            np.empty((e.n_tasks, explicit.size)),
        )
        U[:, explicit.positions], U[:, others] = own @ Q.T, rest
        V = e.task_kernel @ U
        V[:, explicit.positions] = explicit.coefficients(Q, (e.task_kernel @ own).T).T
        yield Proposal(x, U, coefficients=V)
