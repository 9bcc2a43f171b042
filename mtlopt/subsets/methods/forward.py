"""Forward selection, and the ranking of all features that it gives.

Each step adds the feature of largest gain. For the regression, with K = A'A + ridge I and the
correlations c_j = a_j'B, that is |c_j|^2 / (2 p_j), and choosing i is a step of Cholesky's method:

    l_j = (K_ij - sum of earlier l_i l_j) / sqrt(p_i);   c_j -= l_j c_i / sqrt(p_i);   p_j -= l_j^2

from p_j = K_jj. This is orthogonal least squares (Chen, Billings and Luo, 1989). For the criterion,
choosing i takes 2 (a_i'a_j)^2 off the gain of j.
"""

import itertools
import math
import time
from collections.abc import Generator, Iterator
from typing import TypeAlias

import numpy as np

from mtlopt.arrays import Array
from mtlopt.subsets.form import Criterion, Form, Regression

_RANKED_IN_TURN = 300
_MOST_FACTOR_ENTRIES = 20_000_000

#: Yields how much each feature, if added next, would lower the objective; is sent the one added.
Gains: TypeAlias = Generator[Array, int, None]


def stabilised_ridge(form: Regression) -> float:
    """The ridge, raised until Gram matrices can be inverted. It guides moves, never a bound."""
    return max(form.ridge, 1e-9 * float(form.design.squared_norms.max())) or 1.0


def _regression_gains(form: Regression, steps: int) -> Gains:
    """A Cholesky factor of A'A + ridge I, a row at a time. It ignores lam."""
    design, ridge, factor = form.design, stabilised_ridge(form), np.empty((steps, form.n_features))
    pivots, correlations = design.squared_norms + ridge, form.correlations.copy()
    for size in itertools.count():
        i = yield np.einsum("cj,cj->j", correlations, correlations) / (2 * pivots)
        row, root = design.correlate(design.columns(np.array([i])))[0], np.sqrt(pivots[i])
        factor[size] = row = (row - factor[:size, i] @ factor[:size]) / root
        correlations -= np.outer(correlations[:, i] / root, row)
        pivots = np.maximum(pivots - row**2, ridge)


def _criterion_gains(form: Criterion) -> Gains:
    A, gains = form.design.matrix, -form.single_costs
    while True:
        i = yield gains
        gains = gains - 2 * (A[:, i] @ A) ** 2


def forward_selection(form: Form, deadline: float = math.inf) -> Array:
    """k features, each the best one to add to those before it; past the deadline, to those then."""
    return np.fromiter(_greedy(form, [form.candidates], form.k, deadline), np.intp, form.k)


def ranking(form: Form, support: Array) -> Array:
    """All features: the support, then the rest, each in forward-selection order.

    Forward selection of everything would be quadratic in the number of features. So after
    `_RANKED_IN_TURN` of the rest, the others follow by their gain at that point.
    """
    chosen = np.intersect1d(support, form.candidates)
    rest = np.setdiff1d(form.candidates, chosen)
    depth = min(len(rest), _RANKED_IN_TURN, _MOST_FACTOR_ENTRIES // form.n_features)
    useless = np.setdiff1d(np.arange(form.n_features), form.candidates)
    order = _greedy(form, [chosen, rest], len(chosen) + depth, math.inf)
    return np.append(np.fromiter(order, np.intp), useless)


def _greedy(form: Form, pools: list[Array], steps: int, deadline: float) -> Iterator[int]:
    """Each pool in turn, greedily for so many steps in all, and then by the gains at that point."""
    update = _regression_gains(form, steps) if form.kind == "regression" else _criterion_gains(form)
    gains = next(update)
    for pool in pools:
        while len(pool) and steps and time.perf_counter() < deadline:
            yield (best := pool[np.argmax(gains[pool])])
            gains, pool, steps = update.send(best), pool[pool != best], steps - 1
        yield from pool[np.argsort(-gains[pool], kind="stable")].tolist()
