"""Intercepts for tasks that have no rows."""

from dataclasses import replace

import numpy as np

from mtlopt.data.tasks import Tasks
from mtlopt.models.linear import LinearModel
from mtlopt.problems.solution import Solution


def with_borrowed_intercepts(solution: Solution, data: Tasks) -> Solution:
    """Make each task with no rows score, on average over the pooled rows, as the others do.

    The objective does not depend on such a task's free intercept, so the answer stays as optimal.
    Left at the solver's zero, it would put every prediction off by the level of the target.
    """
    if "intercept" not in solution.values or not isinstance(model := solution.model, LinearModel):
        return solution
    if data.task is None:
        weights = data.observed * data.sample_weight[:, None]
        by_row, by_task = weights.sum(axis=1), weights.sum(axis=0)
    else:
        weights = by_row = data.sample_weight
        by_task = np.bincount(data.task, weights, data.n_tasks)
    if by_task.all():
        return solution
    level = np.average(model.scores(data.X, data.task), weights=weights)
    centre = data.X.T @ by_row / by_row.sum()
    intercept = np.where(by_task > 0, model.intercept, level - centre @ model.weights)
    values = {**solution.values, "intercept": intercept}
    return replace(solution, model=replace(model, intercept=intercept), values=values)
