"""The core vector machine (Tsang, Kwok and Cheung, 2005; for FrMTL, Shi et al., 2017).

    core set += the point farthest from the centre;   the ball = the core set's exact ball

until every point is within (1 + eps) R of the centre. FrMTL is the centre-constrained ball with
the kernel H = Q + I / C and the offsets eta - diag(H).
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import nonnegative_number
from mtlopt.balls.form import Ball, Proposal
from mtlopt.balls.methods.farthest_points import BallSettings, crowding, dual_on, first_weights
from mtlopt.core.method import Progress, Steps
from mtlopt.optimize.simplex import core_set


@dataclass(frozen=True)
class BallCvmSettings(BallSettings):
    """With `eps` at 0, it runs until the gap closes."""

    eps: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        nonnegative_number(self.eps, "eps")


def ball_cvm(ball: Ball, progress: Progress, settings: BallCvmSettings) -> Steps:
    (support, weights), start = first_weights(ball, progress), np.zeros(len(ball))
    start[support] = weights
    qp, judged = dual_on(ball, slice(None), start, settings), 0
    for size in core_set(qp, settings.eps):
        if crowding(qp) or progress.seconds_left <= 0:
            break
        # The check recomputes every column, so it is asked ever more rarely.
        if size >= 1.1 * judged or qp.gap <= -qp.value * progress.tol:
            judged = size
            yield Proposal.from_alpha(qp.weights)
    yield Proposal.from_alpha(qp.weights)
    return crowding(qp)
