"""Seeded random problems with maxima, bounds, linear terms and constants, and their twins."""

import cvxpy as cp
import numpy as np

import mtlopt as mo
from tests.sums.random_problems import PENALTIES, Twins, add_loss, random_penalty

COSTS = [kind for kind in PENALTIES if kind not in ("nonnegative", "box", "nuclear_ball")]
NORMS = ["l1", "row_sparse", "column_sparse", "row_max", "nuclear"]
SHAPES = ["sum", "worst", "worst and sum", "bounded loss", "bounded tasks", "cvar", "slacks"]


def random_sum(seed):
    rng = np.random.default_rng([22, seed])
    d, T = int(rng.integers(1, 8)), int(rng.integers(1, 6))
    block, W, twins = mo.Block("W"), cp.Variable((d, T)), Twins()
    if rng.random() < 0.2:
        shared = cp.Variable((d, 1))
        _add(twins, mo.ridge(mo.Block("w", shared=True)), cp.sum_squares(shared))
        loss, tasks = add_loss(Twins(), rng, block + mo.Block("w", shared=True), W + shared)
    else:
        loss, tasks = add_loss(Twins(), rng, block, W)

    def penalty(kinds=COSTS):
        weight = float(10 ** rng.uniform(-1, 0.5))
        term, cost = random_penalty(rng.choice(kinds), rng, block, W, twins.constraints)
        return weight * term, weight * cost

    _add_loss_as(rng.choice(SHAPES), twins, rng, loss, tasks)
    _add(twins, *penalty(["ridge", *NORMS]))
    for _ in range(rng.choice(3, p=[0.3, 0.5, 0.2])):
        parts = [penalty(NORMS)] if rng.random() < 0.5 else [penalty() for _ in range(2)]
        terms, costs = zip(*parts, strict=True)
        if len(parts) > 1 and rng.random() < 0.3:
            _add(twins, mo.maximum(*terms, 0.1), cp.maximum(*costs, 0.1))
        else:
            _bound(twins, sum(terms), sum(costs), float(10 ** rng.uniform(-0.5, 1)))
    if rng.random() < 0.2:
        twins.comparisons.append(block >= -0.3)
        twins.constraints.append(W >= -0.3)
    if rng.random() < 0.25:
        C, c = rng.normal(size=(d, T)), float(rng.normal(0, 5))
        cost = cp.sum_squares(W) - cp.sum(cp.multiply(C, W)) + c
        _add(twins, mo.ridge(block) - mo.inner(C, block) + c, cost)
    return twins


def _add(twins, term, cost):
    twins.terms.append(term)
    twins.costs.append(cost)


def _bound(twins, term, cost, limit):
    twins.comparisons.append(term <= limit)
    twins.constraints.append(cost <= limit)


def _add_loss_as(shape, twins, rng, loss, tasks):
    """`tasks` has the twin's cost of each task with samples."""
    parts, worst, share = loss.by_task(), cp.max(cp.hstack(tasks)), rng.uniform(0.7, 1.05)
    for variable in worst.variables():
        variable.value = np.zeros(variable.shape)
    at_zero = np.array([float(cost.value) for cost in tasks])
    if shape in ("sum", "worst and sum"):
        _add(twins, loss, sum(tasks))
    if shape in ("worst", "worst and sum"):
        _add(twins, 1.5 * mo.maximum(*parts), 1.5 * worst)
    if shape == "bounded loss":
        _bound(twins, loss, sum(tasks), share * at_zero.sum())
    if shape == "bounded tasks":
        _bound(twins, mo.maximum(*parts), worst, share * at_zero.max())
    if shape == "cvar":
        level, t, k = mo.Block("level", shape=1), cp.Variable(), 0.3 + 0.6 * len(parts)
        excess = sum(mo.maximum(part - level, 0) for part in parts)
        _add(twins, level + excess / k, t + sum(cp.pos(cost - t) for cost in tasks) / k)
    if shape == "slacks":
        xi, slacks = mo.Block("xi", shape=len(parts)), cp.Variable(len(parts), nonneg=True)
        _add(twins, 0.7 * xi.sum(), 0.7 * cp.sum(slacks))
        twins.comparisons.append(xi >= 0)
        for t, (part, cost) in enumerate(zip(parts, tasks, strict=True)):
            _bound(twins, part - xi[t], cost - slacks[t], share * np.median(at_zero))
