"""Multi-stage multi-task feature learning (MSMTFL), of Gong, Ye and Zhang."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import nonnegative_number, positive_integer, positive_number
from mtlopt.core.evidence import relative_gap
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution, Status
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.losses import (
    LossChoice,
    loss_kind,
    loss_parameters,
    named_loss,
    parameters_of,
)
from mtlopt.language.expressions import Block
from mtlopt.language.folded import capped
from mtlopt.language.penalties import l1
from mtlopt.sums.nonconvex.stages import Stages


def msmtfl(
    data: Tasks,
    alpha: float,
    cap: float,
    stages: int = 10,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **options: Any,
) -> Solution:
    """Reweight a lasso to lower `loss(W) + alpha sum_j min(|W[j, :]|_1, cap)`.

    Each stage stops penalising the rows that reached `cap` in the stage before, until they no
    longer change. The objective is not convex, so this returns a `Solution` and not a `Problem`:
    its objective is the capped one, its bound is 0, and its status is "unproved" unless a stage
    hit a limit. Each stage's own convex problem is certified.

    Args:
        data: The tasks.
        alpha: The weight of the penalty.
        cap: The l1 norm beyond which a row costs no more.
        stages: The most lasso problems to solve.
        loss: As for `lasso`.
        intercept: Whether each task gets an unpenalised intercept.
        **options: The loss's own parameters, and options for each stage's `Problem.solve`.
    """
    alpha, cap = nonnegative_number(alpha, "alpha"), positive_number(cap, "cap")
    W = Block("W")
    penalty = capped(alpha * l1(W), cap, over="rows")
    names = {*loss_parameters(), *parameters_of(loss_kind(loss))}
    parameters = {name: options.pop(name) for name in names & options.keys()}
    program = Stages([named_loss(loss, data, W, intercept, parameters), penalty])
    point = {"W": np.zeros((data.n_features, data.n_tasks))}
    solved: list[Solution] = []
    # The options are each stage's own, so the stages are taken here and not by `Problem.solve`.
    for _ in range(positive_integer(stages, "stages")):
        stage = Problem(program.stage(point))
        solved.append(last := stage.solve(start=solved[-1] if solved else None, **options))
        was_below, is_below = (np.abs(each).sum(axis=1) < cap for each in (point["W"], last["W"]))
        point = dict(last.values)
        if is_settled := np.array_equal(was_below, is_below):
            break
    evidence = program.judge(point)
    gain = max(last.objective - last.bound, 0.0) if is_settled else math.inf
    return replace(
        last,
        objective=evidence.objective,
        bound=evidence.bound,
        gap=evidence.gap,
        status=Status.LIMIT if any(s.status is Status.LIMIT for s in solved) else Status.UNPROVED,
        reason=f"the capped penalty is not convex; {len(solved)} reweighted stages",
        seconds=sum(s.seconds for s in solved),
        history=(),
        model=program.model(point),
        terms=evidence.terms,
        stationarity=relative_gap(evidence.objective, evidence.objective - gain),
    )
