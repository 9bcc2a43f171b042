"""Low-rank plus row-sparse weights, around the model that the tasks share."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks
from mtlopt.effects.likelihood import Fit, pooled_fit
from mtlopt.formulations.defaults import noise_floor, noise_weights, posed
from mtlopt.language.expressions import Block
from mtlopt.language.losses import squared_loss
from mtlopt.language.penalties import nuclear, ridge, row_sparse
from mtlopt.problem import Problem


def with_shared_part(
    data: Tasks, structure: Any, intercept: bool, alpha: float | None, beta: float | None
) -> Problem:
    """`squared_loss(V + E) + nuclear(V - w0) + row_sparse(E) + ridge(b - b0)`, with intercepts b.

    Random effects give the shared `w0` and `b0`, the ridge's weight, and the noise that the norms
    must keep out. As a variable, `w0` would take the solver many times longer.
    """
    fit = pooled_fit(data, structure, intercept)
    seen, (d, T) = fit.seen, (data.n_features, data.n_tasks)
    centres, noise = _expected_from_the_rest(fit)[:T], noise_floor(fit.noise, data)
    V, E, b = Block("V"), Block("E"), Block("b", shape=(1, T))
    w0 = (centres[:, :d] / seen.units.scale).T
    low_rank, sparse = nuclear(V - w0, name="nuclear(V - w0)"), row_sparse(E)
    defaults = noise_weights([low_rank, sparse], noise * seen.count / seen.gain**2, data)
    penalties: dict[str, Any] = {
        "alpha": (defaults[0] if alpha is None else alpha, low_rank),
        "beta": (defaults[1] if beta is None else beta, sparse),
    }
    if not intercept:
        return posed(squared_loss(data, V + E), **penalties)
    # These intercepts are at the origin, where the slopes' spread adds to their own.
    origin = seen.units(np.zeros((1, d)))[0]
    spread = (fit.noise or noise) * origin**2 @ fit.prior.new_task_variances()
    levels = ridge(b - (centres @ origin + seen.level)[None], name="ridge(b - b0)")
    loss = squared_loss(data, V + E, intercept=b)
    return posed(loss, noise / (spread * seen.gain) * levels, **penalties)


def _expected_from_the_rest(fit: Fit) -> Array:
    """Each node's prior mean, given the others: the shared model, its parent or its neighbours."""
    return fit.w - fit.prior @ fit.w / fit.prior.diagonal
