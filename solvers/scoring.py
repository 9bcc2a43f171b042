"""Scoring any contender's answer by the problem's own judge."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

import mtlopt as mo
from mtlopt.arrays import Array
from mtlopt.core.evidence import relative_gap
from mtlopt.core.problem import program_of
from mtlopt.machines.form import Proposal
from solvers.contenders import TOL, Answer, Score
from solvers.instances import Instance

_MOST_SECONDS = 30


class Referee:
    """Holds peers to a tight bound of ours, so that they need prove nothing themselves."""

    def __init__(self, build: Callable[[], Instance]) -> None:
        self._build = build

    def score(self, answer: Answer) -> Score:
        if isinstance(answer, Score):
            return answer
        if isinstance(answer, list):
            scores = map(_score_of_point, self._path, answer)
            return max(scores, key=lambda score: score.gap)
        program: Any = program_of(self._problem)
        if "alpha" in answer:
            # A dual solver is judged by its dual value, against the best known model.
            objective = self._best.objective
            bound = program.judge(Proposal(program.read_alpha(answer["alpha"]))).bound
            return Score(bound, relative_gap(objective, bound))
        objective = _objective(program, answer)
        return Score(objective, relative_gap(objective, self._best.bound))

    @cached_property
    def _path(self) -> list[tuple[mo.Problem, float]]:
        """Each of a path's problems, with a tight bound."""
        path: Any = self._build()
        data = path.base.data()
        problems = {factor: path.base.scaled(data, factor) for factor in path.factors}
        bounds = (s.bound for s in mo.path(problems.__getitem__, problems, tol=TOL / 100))
        return list(zip(problems.values(), bounds, strict=True))

    @cached_property
    def _problem(self) -> mo.Problem:
        return self._build().problem()

    @cached_property
    def _best(self) -> mo.Solution:
        with warnings.catch_warnings(action="ignore", category=mo.LimitWarning):
            return self._problem.solve(TOL / 100, time_limit=_MOST_SECONDS)


def _score_of_point(known: tuple[mo.Problem, float], values: Mapping[str, Array]) -> Score:
    objective = known[0].value(values)
    return Score(objective, relative_gap(objective, known[1]))


def _objective(program: Any, answer: Mapping[str, Array]) -> float:
    if program.family == "ball":
        return program.about(answer["center"]).objective
    if program.family == "subset":
        return program.refitted_objective(answer["support"])
    if program.family == "machine":
        weights = np.column_stack([answer["W"].T, answer["b"]])
        U = np.linalg.solve(program.form.examples.task_kernel.matrix, weights)
        return program.judge(Proposal(program.form.signs, U)).objective
    return program.judge_values(answer).objective
