"""The core vector machine (Tsang, Kwok and Cheung, 2005).

    core set += the point farthest from the centre;   the ball = the core set's exact ball

until every point is within (1 + eps) R of the centre.
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import nonnegative_number
from mtlopt.balls.form import Ball, Proposal
from mtlopt.balls.methods.farthest_points import BallSettings, dual_on, first_weights, support_limit
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.optimize.simplex import core_set


@dataclass(frozen=True)
class CvmSettings(BallSettings):
    """With `eps` at 0, it runs until the gap closes."""

    eps: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        nonnegative_number(self.eps, "eps")


def _iterate(ball: Ball, progress: Progress, settings: CvmSettings) -> Steps[Proposal]:
    (support, weights), start = first_weights(ball, progress, settings), np.zeros(len(ball))
    start[support] = weights
    qp, judged = dual_on(ball, slice(None), start, settings), 0
    for size in core_set(qp, settings.eps):
        if support_limit(qp, settings) or progress.seconds_left <= 0:
            break
        # The check recomputes every column, so it is asked ever more rarely.
        if size >= 1.1 * judged or qp.gap <= -qp.value * progress.tol:
            judged = size
            yield Proposal.from_alpha(qp.weights)
    yield Proposal.from_alpha(qp.weights)
    return support_limit(qp, settings)


def _unless_hard(ball: Ball) -> str | None:
    if ball.C >= 1:
        return None
    return "a soft ball rests on 1 / C points or more, so it has no small core set"


CVM = Method("cvm", _iterate, _unless_hard, CvmSettings)
