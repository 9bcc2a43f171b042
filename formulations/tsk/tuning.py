"""Splits, and the choice of a model's settings inside its training rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import mtlopt as mo
from mtlopt.arrays import Array

ProblemAtWeight: TypeAlias = Callable[[float], mo.Problem]

TRAINING_SHARE, FOLDS, TOL = 0.3, 3, 1e-4


class Candidate(NamedTuple):
    """One regularisation path. `prepare(rows)` returns the function from a weight to a problem."""

    prepare: Callable[[mo.Tasks], ProblemAtWeight]
    weights: Sequence[float] | Array


def split(data: mo.Tasks, seed: int) -> tuple[mo.Tasks, Array, mo.Tasks]:
    """The training rows of every task, the fold of each, and the test rows."""
    rng = np.random.default_rng(seed)
    fold = np.full(data.n_rows, -1)
    for t in range(data.n_tasks):
        rows = rng.permutation(np.flatnonzero(data.task == t))
        rows = rows[: round(TRAINING_SHARE * len(rows))]
        fold[rows] = (t + np.arange(len(rows))) % FOLDS
    return data.take(fold >= 0), fold[fold >= 0], data.take(fold < 0)


def squared_errors(solution: mo.Solution, rows: mo.Tasks) -> Array:
    assert solution.model is not None
    pooled = len(solution.model.schema.names) == 1
    task = None if pooled else np.array(rows.names)[rows.task]
    return (solution.predict(rows.X, task) - rows.y) ** 2


def normalised_error(solution: mo.Solution, test: mo.Tasks) -> float:
    """The mean squared error over the variance of all the test targets."""
    return squared_errors(solution, test).mean() / test.y.var()


def tuned(candidates: Sequence[Candidate], train: mo.Tasks, fold: Array) -> mo.Solution:
    """Refit the candidate and weight that cross-validate best. Each fold fits its own features."""
    errors = np.zeros((len(candidates), len(candidates[0].weights)))
    for k in range(FOLDS):
        fitting, held_out = train.take(fold != k), train.take(fold == k)
        for c, (prepare, weights) in enumerate(candidates):
            path = mo.path(prepare(fitting), weights, tol=TOL)
            errors[c] += [squared_errors(solution, held_out).sum() for solution in path]
    c, w = map(int, np.unravel_index(errors.argmin(), errors.shape))
    return candidates[c].prepare(train)(candidates[c].weights[w]).solve(TOL)
