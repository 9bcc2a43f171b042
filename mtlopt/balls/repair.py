"""Weights for a ball, made feasible."""

import math

import numpy as np

from mtlopt.balls.form import Ball, Proposal


def repair(ball: Ball, proposal: Proposal) -> Proposal:
    """Scale the positive weights to sum to 1, with the heaviest held at C."""
    kept = (proposal.weights > 0) & (proposal.weights < math.inf)
    support, weights = proposal.support[kept], proposal.weights[kept]
    if not len(weights):
        return Proposal(support, weights, proposal.center)
    weights = weights / weights.max()
    if weights.sum() * ball.C >= 1:
        return Proposal(support, np.minimum(weights / weights.sum(), ball.C), proposal.center)
    # With the k heaviest at C, the rest share 1 - k C. Any k gives too little, but for the best.
    rest = np.cumsum(np.sort(weights))[::-1]
    factor = ((1 - ball.C * np.arange(len(rest))) / rest).max()
    return Proposal(support, np.minimum(factor * weights, ball.C), proposal.center)
