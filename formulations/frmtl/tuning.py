"""Folds, and the choice of C, the RBF width and lam inside the training rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import mtlopt as mo
from mtlopt.arrays import Array
from mtlopt.estimators import TaskKFold

#: The values to try for each field of a `Setting`.
Grid: TypeAlias = Mapping[str, Sequence[float] | Array]

FOLDS, PASSES, TOL = 3, 2, 1e-3


class Setting(NamedTuple):
    C: float = 1.0
    sigma: float = 2.0
    lam: float = 1.0


class Machine(NamedTuple):
    """A formulation with a task structure: a function of lam, or a fixed task kernel."""

    formulation: Callable[..., mo.Problem]
    structure: Any

    def problem(self, rows: mo.Tasks, setting: Setting) -> mo.Problem:
        structure = self.structure(setting.lam) if callable(self.structure) else self.structure
        return self.formulation(rows, setting.C, mo.RBF(0.5 / setting.sigma**2), structure)


def folds(data: mo.Tasks, count: int, seed: int = 0) -> Iterator[tuple[mo.Tasks, mo.Tasks]]:
    """Pairs of the other rows and one fold, which has its share of every task and class."""
    assert data.task is not None
    splitter = TaskKFold(count, task=0, random_state=seed)
    for rest, fold in splitter.split(data.task[:, None], data.y):
        yield data.take(rest), data.take(fold)


def coordinate_search(score: Callable[[Setting], float], grid: Grid) -> Setting:
    """Move one field of the setting at a time to its best value. A tie leaves it where it is."""
    score, best = cache(score), Setting()
    for field in [*grid] * PASSES:
        best = max([best, *(best._replace(**{field: value}) for value in grid[field])], key=score)
    return best


def tuned_problem(
    machine: Machine,
    train: mo.Tasks,
    grid: Grid,
    measure: Callable[[mo.Solution, mo.Tasks], float],
    prepare: Callable[[mo.Tasks], mo.Tasks] = lambda rows: rows,
) -> mo.Problem:
    """The problem on all training rows, at the setting whose `measure` cross-validates best.

    `prepare` fits any scaling, anew in each fold.
    """
    splits = [(prepare(fitting), held_out) for fitting, held_out in folds(train, FOLDS)]

    def held_out_score(setting: Setting) -> float:
        # On so few rows, the default's first try at a low rank would take most of the time.
        fits = ((machine.problem(a, setting).solve(TOL, "coordinate"), b) for a, b in splits)
        return float(np.mean([measure(solution, held_out) for solution, held_out in fits]))

    if not callable(machine.structure):
        grid = {field: values for field, values in grid.items() if field != "lam"}
    return machine.problem(prepare(train), coordinate_search(held_out_score, grid))


def certified(problem: mo.Problem) -> mo.Solution:
    solution = problem.solve()
    if solution.status != "optimal":
        raise RuntimeError(f"a fit was not certified: {solution}")
    return solution
