"""Dual coordinate descent on a linear model (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

It visits the samples in a random order, and keeps the weights w = sum_i x_i phi_i up to date:

    x_i = clip(x_i - (<w, phi_i> + ridge_i x_i - target_i) / (G_ii + ridge_i))

So a pass costs O(nnz). Samples that rest firmly on a bound are left out until the next check
(shrinking). `DualQP` has the dual, and `coordinate_steps.linear_sweep` is the pass.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, frozen
from mtlopt.core.method import Progress
from mtlopt.linalg.couplings import TaskKernel
from mtlopt.optimize.dual_qp import DualQP


@dataclass(frozen=True)
class DualCdSettings:
    """Passes are counted as whole ones, over all samples.

    Attributes:
        passes_per_check: The most between two checks. An estimate of the gap may ask sooner.
    """

    max_passes: int = 10_000
    max_checks: int = 1_000
    passes_per_check: int = 20


class Samples(Protocol):
    """phi_i is (X[point[i]], constant) in the task task[i], and tasks have the Gram matrix M."""

    X: Matrix
    point: Array
    task: Array
    task_kernel: TaskKernel
    constant: float

    @property
    def diagonal(self) -> Array:
        """G_ii."""


def dual_cd_points(
    dual: DualQP,
    samples: Samples,
    start: tuple[Array, Array],
    rho: float,
    progress: Progress,
    settings: DualCdSettings,
) -> Generator[Array, None, str]:
    """Each x that is worth a check; then the name of the limit that ended it.

    `start` is x and each task's sum of x_i phi_i. A positive `rho` is the penalty parameter of the
    constraint sum(x) = 0.
    """
    from mtlopt.optimize.coordinate_steps import linear_sweep  # loads Numba

    (x, sums), X = start, sp.csr_array(samples.X)
    reads, writes = samples.task_kernel.factors()
    extent = X.indptr[samples.point], X.indptr[samples.point + 1]
    table = np.column_stack(
        [
            x,
            dual.target,
            dual.ridge,
            dual.lower,
            dual.upper,
            samples.diagonal,
            samples.task,
            *extent,
        ]
    )
    links = [(A.indptr.astype(np.intp), A.indices.astype(np.intp), A.data) for A in (reads, writes)]
    data = table, frozen(X.indices), frozen(X.data), *links, samples.constant, float(dual.width)
    state, balance, x = writes.T @ sums, np.array([0.0, x.sum(), rho]), table[:, 0]

    rng, every = np.random.default_rng(0), np.arange(len(x))
    rows, slack, tol = every, np.inf, progress.tol
    passes, checked_at, checks = 0.0, 0.0, 0
    while passes < settings.max_passes and checks < settings.max_checks:
        rows, is_whole = rng.permutation(rows), len(rows) == len(x)
        passes += max(len(rows) / len(x), 0.02)
        kept, gap, slack = linear_sweep(rows, *data, state, balance, slack)
        rows = rows[:kept]
        is_close = gap <= tol * (dual.target @ x - (dual.width and dual.width * abs(x).sum())) / 2
        is_due = passes - checked_at >= settings.passes_per_check or progress.seconds_left <= 0
        if is_close or is_due:
            yield x
            rows, slack, checked_at, checks = every, np.inf, passes, checks + 1
            tol /= 2 if is_close and is_whole else 1
    yield x
    limit = "max_checks" if checks >= settings.max_checks else "max_passes"
    return f"{limit}={getattr(settings, limit)}"
