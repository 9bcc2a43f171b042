"""A formulation's penalties on the tasks' departures from the model that they share.

Random effects give the shared coefficients `w0` and intercept `b0`, the ridge that shrinks the
intercepts to `b0`, and the noise that the norms must keep out. As a variable, `w0` would take the
solver many times longer.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.clock import SHARE_OF_SEARCH, share_of_time
from mtlopt.core.problem import Problem, program_of, recipe_of
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import Tasks, altered, of_partitions, with_schema
from mtlopt.effects.reml import Fit, pooled_fit
from mtlopt.formulations.defaults import (
    column_variances,
    default_weight,
    noise_floor,
    noise_weights,
    weighted_problem,
)
from mtlopt.formulations.losses import loss_kind, named_loss, parameters_of
from mtlopt.formulations.mixed import random_effects
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.layout import layout_of_data
from mtlopt.language.loss import Loss, entry_function
from mtlopt.language.losses import residual_norm, squared_loss
from mtlopt.language.penalties import l1, nuclear, ridge, row_sparse
from mtlopt.language.penalty import Norm, Penalty
from mtlopt.language.rows import rows_of
from mtlopt.language.terms import varied
from mtlopt.sums.partitioned.losses import PartitionedLoss

_ROUGH_TOL = 1e-4
_SUPPORT_TOL = 1e-6


class SharedPart(NamedTuple):
    """What random effects say of a loss.

    Attributes:
        w0: The coefficients that each task is expected to have, d x T.
        b0: Likewise its score at the sample `origin`, 1 x T.
        level_precision: The weight of the ridge on the departures from `b0`; None if there is no
            intercept.
        slope_precision: That of one ridge on all the departures from `w0`, which spreads scores
            alike.
        noise: As `noise_weights` takes it.
        is_sparse: Whether `w0` is meant to drop features.
    """

    w0: Array
    b0: Array
    origin: Array
    level_precision: float | None
    slope_precision: float
    noise: float
    is_sparse: bool = False


def with_shared_part(
    data: Tasks, structure: Any, intercept: bool, alpha: float | None, beta: float | None
) -> Problem:
    """`squared_loss(V + E) + nuclear(V - w0) + row_sparse(E) + ridge(b - b0)`."""
    V, E = Block("V"), Block("E")
    paper = weighted_problem(
        squared_loss(data, V + E), alpha=(1, nuclear(V)), beta=(1, row_sparse(E))
    )
    return around(_of_squares(data, structure, intercept), paper, {"alpha": alpha, "beta": beta})


def around(shared: SharedPart, problem: Problem, given: Mapping[str, Any]) -> Problem:
    """A named sum with its first block less `w0` in each penalty, and shrunk intercepts.

    Unless its weight is given, a norm keeps out the noise, and a quadratic shrinks at least as
    much as random effects do.
    """
    recipe, loss = recipe_of(problem), program_of(problem).statement.losses[0]
    assert recipe is not None
    first, penalties = loss.block.names[:1], dict[str, Any]()
    boost = max(1.0, shared.slope_precision / default_weight(ridge(loss.block), loss))
    if shared.is_sparse:
        # Then the blocks are the departures themselves, whose zeros a solver finds exactly.
        name = loss.name.replace("(", "(w0 + ", 1)
        loss, first = varied(loss, block=shared.w0 + loss.block, name=name), ()
    for argument, term in recipe.weights.items():
        weight, term = term.weight, varied(term, weight=1.0)
        if term.block.names == first:
            name = term.name.replace(f"({first[0]}", f"({first[0]} - w0", 1)
            term = varied(term, block=term.block - shared.w0, name=name)
        if given.get(argument) is not None:
            weight = given[argument]
        elif isinstance(term, Penalty) and term.degree == 2:
            # A penalty that spares a subspace has only eta times the curvature within it.
            weight *= boost / min(1.0, getattr(term, "eta", 1.0))
        elif weight and isinstance(term, Norm):
            weight = noise_weights([term], shared.noise, loss.data)[0]
        elif weight:  # a sum of norms that has no dual norm, and so had that of l1
            weight = noise_weights([l1(term.block)], shared.noise, loss.data)[0]
        penalties[argument] = weight, term
    if shared.level_precision is None:
        return weighted_problem(loss, **penalties)
    b = Block("b", shape=(1, loss.data.n_tasks))
    level: Expression = b - shared.origin[None] @ loss.block if shared.origin.any() else b
    levels = shared.level_precision * ridge(b - shared.b0, name="ridge(b - b0)")
    return weighted_problem(varied(loss, intercept=level), levels, **penalties)


def shared_part(loss: Loss, *, sparse: bool) -> SharedPart:
    """With `sparse`, on only those features that a lasso of the pooled samples keeps."""
    data, intercept = loss.data, loss.intercept is not False
    find: Callable[[Tasks], SharedPart]
    if isinstance(loss, squared_loss | residual_norm):
        find = partial(_of_squares, structure=None, intercept=intercept)
    else:
        find = partial(_of_other_loss, like=loss)
    shared = find(data)._replace(is_sparse=sparse)
    if sparse and not (kept := _pooled_support(loss, shared.noise)).all():
        fewer = find(_with_only(data, kept))
        shared = shared._replace(
            w0=fewer.w0 * kept[:, None],
            b0=fewer.b0,
            level_precision=fewer.level_precision,
            noise=fewer.noise,
        )
    if not isinstance(loss, residual_norm):
        return shared
    # The norm of a task's residuals r has the slope of their squares, divided by 2 |r|.
    factor = 1 / (2 * np.sqrt(shared.noise / data.weight_unit / data.n_tasks))
    level_precision = shared.level_precision and shared.level_precision * factor
    return shared._replace(
        level_precision=level_precision,
        slope_precision=shared.slope_precision * factor,
        noise=shared.noise * factor**2,
    )


def _with_only(data: Tasks, kept: Array) -> Tasks:
    """With zeros for the other features."""
    if data.survey is not None:
        return data.transformed(Scaling(np.zeros(len(kept)), np.where(kept, 1.0, np.inf)))
    return altered(data, X=data.X @ sp.diags_array(1.0 * kept))


def _of_squares(data: Tasks, structure: Any, intercept: bool) -> SharedPart:
    fit = pooled_fit(data, structure, intercept)
    seen, (d, T) = fit.seen, (data.n_features, data.n_tasks)
    centres, noise = _expected_from_the_rest(fit)[:T], noise_floor(fit.noise, data)
    w0, level_precision = (centres[:, :d] / seen.units.scale).T, None
    # These intercepts are at zero, where the slopes' spread adds to their own.
    origin = seen.units(np.zeros((1, d)))[0]
    if intercept:
        spread = (fit.noise or noise) * origin**2 @ fit.prior.new_task_variances()
        level_precision = noise / (spread * seen.gain)
    b0 = (centres @ origin + seen.level)[None]
    variances = (fit.noise or noise) * fit.prior.new_task_variances()[:d] / seen.units.scale**2
    slope_precision = _one_precision(data, variances * seen.gain / noise)
    return SharedPart(
        w0, b0, np.zeros(d), level_precision, slope_precision, noise * seen.count / seen.gain**2
    )


def _one_precision(data: Tasks, variances: Array) -> float:
    """From the reciprocal of a ridge's weight on each feature."""
    sizes = column_variances(data.X, data.sample_weight)
    return float(sizes.sum() / (sizes @ variances)) if sizes @ variances else 0.0


def _expected_from_the_rest(fit: Fit) -> Array:
    """Each node's prior mean, given the others: the shared model, its parent or its neighbours."""
    return fit.w - fit.prior @ fit.w / fit.prior.diagonal


def _of_other_loss(data: Tasks, like: Loss) -> SharedPart:
    """From the optimum of random effects. The noise is the spread of the loss's slope."""
    has_level, T = like.intercept is not False, data.n_tasks
    with share_of_time(SHARE_OF_SEARCH):
        problem = random_effects(data, loss=_name(like), intercept=has_level, **_parameters(like))
    model: Any = problem.solve(_ROUGH_TOL, warn=False).model
    common = model.ancestors.model
    if data.survey is None:
        rows = rows_of(data)
        function, offset = entry_function(like, rows.slots, rows.task_of_each, rows.weights)
        slopes = function.gradient(rows.taken(model.scores(data.X, data.task)) + offset)
        squares = float(np.sum(slopes**2))
    else:
        loss = PartitionedLoss(varied(like, data=data), layout_of_data(data))
        squares = loss.squared_slopes(*model.linear_form())
    origin = np.asarray(data.sample_weight @ data.X) / data.sample_weight.sum()
    w0, b0 = common.linear_form()
    terms = {term.name: term for term in program_of(problem).statement.terms}
    level_precision = terms["ridge(b)"].weight if has_level else None
    slope_precision = _one_precision(data, 1 / terms["ridge(V)"].weights)
    noise = squares / 4
    return SharedPart(
        np.tile(w0, T),
        np.tile(origin @ w0 + b0, (1, T)),
        origin,
        level_precision,
        slope_precision,
        noise,
    )


def _pooled_support(loss: Loss, noise: float) -> Array:
    data, W = loss.data, Block("W")
    if data.survey is None:
        pooled = altered(with_schema(data, names=(0,)), task=np.zeros(data.n_rows, np.intp))
    else:
        pooled = of_partitions(Tasks, data.survey.partitions.read_by(is_pooled=True), [0])
    fit = named_loss(_name(loss), pooled, W, loss.intercept is not False, _parameters(loss))
    # The largest of d slopes of pure noise is about sqrt(2 log d) of their standard deviations.
    deviations = 2 * np.sqrt(noise * column_variances(data.X, data.sample_weight))
    problem = Problem(fit + l1(W, np.sqrt(2 * np.log(max(data.n_features, 2))) * deviations))
    sizes = np.abs(problem.solve(_ROUGH_TOL, warn=False)["W"][:, 0])
    return sizes > _SUPPORT_TOL * sizes.max()


def _name(loss: Loss) -> str:
    return (
        "squared" if isinstance(loss, residual_norm) else type(loss).__name__.removesuffix("_loss")
    )


def _parameters(loss: Loss) -> dict[str, Any]:
    return {name: getattr(loss, name) for name in parameters_of(loss_kind(_name(loss)))}
