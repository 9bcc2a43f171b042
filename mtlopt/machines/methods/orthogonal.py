"""For explicit features that are long or nearly dependent: rotate them apart, and solve there.

With F Q nearly orthogonal, the weights w = Q y have the penalty |y|^2, and the scores (F Q) y
cancel nothing. Where the weights are few, each task gets its own Q_t, and y has the covariance

    S_st = M_st Q_s'Q_t,

which is as well conditioned as M: `interior_point` and `qr_newton` (`dense_qr.py`) solve that.
Otherwise one Q serves all tasks, M stays as it is, and `rotated_newton` is `newton_cg` on F Q.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.method import Progress, Steps
from mtlopt.linalg.kernels import Linear
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import Dual, machine_method
from mtlopt.machines.methods.dense_qr import DenseMachine, DenseSettings, dense_steps
from mtlopt.machines.methods.linear_kernel import NewtonCgSettings, newton_from
from mtlopt.machines.methods.nearest_plane import rounded_together

_MOST_DENSE_WEIGHTS = 2_000


@dataclass(frozen=True)
class RotatedSettings(NewtonCgSettings):
    """A check in twice the precision is costly, so it asks for a tenth as many."""

    steps_per_check: int = 50
    check_margin: float = 1.0


def dense_size(machine: Machine) -> int:
    """The number of weights, with each task's in the span of its own examples."""
    size = 0 if machine.explicit is None else machine.explicit.size
    return int(np.minimum(np.bincount(machine.examples.task), size).sum())


def _dense(machine: Machine, progress: Progress, settings: DenseSettings) -> Steps[Proposal]:
    fits = 64 * dense_size(machine) ** 2 <= settings.memory_limit
    with suppress(np.linalg.LinAlgError):
        yield from _with_own_rotations(machine, progress, settings) if fits else ()
    if progress.objective == math.inf:
        yield Proposal(np.zeros(len(machine.examples)))
    return None if fits else "memory_limit"


def _with_own_rotations(
    machine: Machine, progress: Progress, settings: DenseSettings
) -> Iterator[Proposal]:
    examples, M, explicit = machine.examples, machine.examples.task_kernel, machine.explicit
    assert explicit is not None
    tasks, rotations, blocks, size = [], [], [], 0
    for task, rows in examples.by_task():
        Q, block = explicit.orthogonalized(rows)
        blocks.append((rows, slice(size, size := size + Q.shape[1]), block))
        tasks.append(task)
        rotations.append(Q)
    every = np.hstack(rotations)
    owner = np.repeat(range(len(tasks)), [Q.shape[1] for Q in rotations])
    covariance = M.columns(np.array(tasks))[tasks][np.ix_(owner, owner)] * (every.T @ every)
    K = la.solve_triangular(np.linalg.cholesky(covariance), np.eye(size), lower=True)

    def model(y: Array) -> tuple[Array, Array]:
        """U, and the coefficients that stand for M U."""
        U, rotated = np.zeros((M.n_tasks, explicit.size)), K.T @ (K @ y)
        for task, Q, (_, columns, _) in zip(tasks, rotations, blocks, strict=True):
            U[task] = Q @ rotated[columns]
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
    margin, loss = settings.check_margin, machine.loss
    for count, (v, x, sparse, gap) in enumerate(dense_steps(problem, settings), start=1):
        is_close = gap <= margin * progress.tol
        is_due = count % settings.steps_per_check == 0 and gap > margin
        if not (is_close or is_due or progress.seconds_left <= 0 or count == settings.max_steps):
            continue
        U, V = model(v[:size])
        if is_close and not np.array_equal(sparse, x):
            yield Proposal(sparse, U, coefficients=V)
        yield Proposal(x, U, coefficients=V)
        if is_close:  # the coefficients' own rounding may be what holds the gap open
            errors = problem.scores(v[:size]) - explicit.scores(V)[0]
            cost = loss.weights @ (errors**2 if loss.smooth else np.abs(errors))
            if cost > margin * progress.tol * abs(progress.objective):
                yield Proposal(x, U, coefficients=rounded_together(machine, explicit, V, errors))


def _with_one_rotation(
    machine: Machine, progress: Progress, settings: RotatedSettings
) -> Steps[Proposal]:
    explicit = machine.explicit
    assert explicit is not None
    e, (Q, X) = machine.examples, explicit.orthogonalized()
    others = np.setdiff1d(np.arange(explicit.size), explicit.positions)
    if len(others):
        plain = e.X[:, others][e.point]
        X = sp.hstack([sp.csr_array(X), plain], "csr") if sp.issparse(plain) else np.c_[X, plain]
    rows = np.arange(len(e))
    rotated = replace(e, X=X, kernel=Linear(), constant=0.0, point=rows, shared=False)
    for iterate in newton_from(0.0 * rows, replace(machine, examples=rotated), progress, settings):
        own, rest = np.hsplit(iterate.U[:, :-1], [Q.shape[1]])
        U = np.empty((e.n_tasks, explicit.size))
        U[:, explicit.positions], U[:, others] = own @ Q.T, rest
        V = e.task_kernel @ U
        V[:, explicit.positions] = explicit.coefficients(Q, (e.task_kernel @ own).T).T
        yield Proposal(iterate.x, U, coefficients=V)
    return None


def _unless_explicit(machine: Machine) -> str | None:
    if machine.explicit is not None:
        return None
    return "it needs a polynomial kernel of few monomials, or a linear one on few or long columns"


def _unless_dense(is_quadratic: bool, machine: Machine) -> str | None:
    if (machine.loss.conjugate_pieces is not None) != is_quadratic:
        return f"it needs a loss that is {'not ' * (not is_quadratic)}piecewise linear or quadratic"
    if (explicit := machine.explicit) is None:
        return _unless_explicit(machine)
    if not explicit.is_complete or dense_size(machine) > _MOST_DENSE_WEIGHTS:
        return f"it takes at most {_MOST_DENSE_WEIGHTS:,} weights, on dense features"
    is_definite = math.isfinite(machine.examples.task_kernel.inverse_norm)
    return None if is_definite else "it needs a task kernel that is positive definite"


INTERIOR_POINT = machine_method(
    "interior_point", _dense, DenseSettings, partial(_unless_dense, True)
)
QR_NEWTON = machine_method("qr_newton", _dense, DenseSettings, partial(_unless_dense, False))
ROTATED_NEWTON = machine_method(
    "rotated_newton", _with_one_rotation, RotatedSettings, _unless_explicit
)
