"""Default regularisation weights. Every one that REML does not choose is set here, by one policy.

A weight that the user gives is taken as it is. One left out is in the units of the data, so that
the fit changes in step with the unit of X, of y, and of the sample weights:

    a quadratic penalty   has the curvature of a few samples                 `default_weight`
    a norm                is a share of the weight at which its block is 0   `default_weight`
      in a fitted model   just keeps the noise out, under the squared loss   `noise_aware`
    a kernel machine's C  gives a sample the penalty's curvature             `default_cost`
    its star              weighs the shared and the own parts alike          `default_star`
    delta and epsilon     follow the targets' spread within tasks            `loss_widths`
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, nonnegative_number
from mtlopt.core.problem import Problem, Recipe, program_of, recipe_of, with_recipe
from mtlopt.data.scaling import Scaling, varying
from mtlopt.data.tasks import Tasks, real_targets
from mtlopt.formulations.losses import LossChoice, named_loss
from mtlopt.language.couplings import graph_smooth, mean_regularized, tree_smooth
from mtlopt.language.expressions import Block, sum_of_blocks
from mtlopt.language.layout import layout_of_data
from mtlopt.language.loss import (
    Loss,
    counted_rows,
    counted_targets,
    entry_function,
    function_of,
    is_entrywise,
    needs_passes,
)
from mtlopt.language.losses import LogLinkLoss, squared_loss
from mtlopt.language.penalties import ridge
from mtlopt.language.penalty import Norm, Penalty
from mtlopt.language.rows import rows_of
from mtlopt.language.statement import Statement
from mtlopt.language.structures import Graph, Star, Tree
from mtlopt.language.terms import Objective, Term, varied
from mtlopt.sums.partitioned.losses import PartitionedLoss

_SHARE_OF_VANISHING = 0.03
_PRIOR_ROWS = 5
# The ridge over all tasks, as a share of one task's coupling to the others.
_LIGHT = 0.1
# Where the features can interpolate, the likelihood may find no noise, and the norms would vanish.
# So the noise is taken to be at least this share of the targets' variance within tasks.
_LEAST_NOISE = 1e-3
_PILOT_TOL, _PILOT_STEPS = 1e-3, 100
# A loss's width, in standard deviations of the targets.
_WIDTHS = {"huber": ("delta", 1.0), "epsilon": ("epsilon", 0.1)}
_DEVIATIONS_PER_MAD = 1.4826
# Sums of sample weights that agree this nearly are tied, whatever the weights' unit.
_TIED = 1e-9


def penalized(
    data: Tasks,
    loss: LossChoice,
    intercept: bool,
    parameters: Mapping[str, Any],
    **penalties: tuple[float | None, Penalty],
) -> Problem:
    """A loss on the sum of the penalties' blocks, plus each penalty at its argument's weight."""
    total = sum_of_blocks(name for _, term in penalties.values() for name in term.block.names)
    return weighted_problem(named_loss(loss, data, total, intercept, parameters), **penalties)


def weighted_problem(
    loss: Loss, *others: Term, **penalties: tuple[float | None, Penalty]
) -> Problem:
    """Each keyword is the argument that weighs a penalty. A weight of None gets its default."""
    terms = {
        argument: term
        * (
            default_weight(term, loss, argument)
            if weight is None
            else nonnegative_number(weight, argument)
        )
        for argument, (weight, term) in penalties.items()
    }
    return with_recipe(
        Problem(Objective([loss, *others, *terms.values()])), Recipe("", "sum", {}, terms)
    )


def default_weight(penalty: Penalty, loss: Loss, argument: str = "") -> float:
    """For a quadratic, a few samples' curvature; for a norm, a share of the loss's slope at 0.

    The argument "ridge" is a light one, as strong in all as one task's usual ridge.
    """
    rows, (d, T) = rows_of(loss.data), (loss.data.n_features, loss.data.n_tasks)
    X = rows.X
    squares = X.multiply(X).sum(axis=1) if sp.issparse(X) else np.einsum("ij,ij->i", X, X)
    square = float(np.average(squares, weights=rows.weights.ravel())) or 1.0
    if penalty.degree == 2:
        one_row = square / d * loss.data.weight_unit * relative_curvature(loss)
        return _PRIOR_ROWS * one_row / (T if argument == "ridge" else 1)
    slope = slope_at_zero(loss)
    if not slope.any():  # zero is the answer at any weight, so take one in the features' units
        slope = np.full(slope.shape, math.sqrt(square))
    if isinstance(penalty, Norm):
        return _SHARE_OF_VANISHING * penalty.dual_norm(slope)
    return _SHARE_OF_VANISHING * float(np.abs(slope).max()) / math.sqrt(T)


def default_penalty(data: Tasks, structure: Any) -> Objective:
    """Couples W's columns with one sample's curvature under the squared loss; and a light ridge."""
    W = Block("W")
    if isinstance(structure, Tree):
        coupling: Penalty = tree_smooth(W, structure.tree)
    elif isinstance(structure, Graph):
        coupling = graph_smooth(W, structure.graph)
    elif isinstance(structure, Star):
        coupling = mean_regularized(W)
    else:
        raise ValueError("a linear model's structure is a star, a tree or a graph, not a matrix")
    spread = total_variance(data.X, data.sample_weight)
    return spread * (structure.lam * coupling + _LIGHT / data.n_tasks * ridge(W))


def default_cost(data: Tasks, loss: Loss | None = None) -> float:
    """A kernel machine's C. Only a loss of the residuals has the targets' unit."""
    has_unit = loss is not None and loss.link == "identity"
    return 1 / (data.weight_unit * (relative_curvature(loss) if loss and has_unit else 1.0))


def default_star(n_tasks: int) -> Star:
    """An estimator's, in whose task kernel the shared and the own parts weigh the same."""
    return Star(n_tasks)


def loss_widths(loss: LossChoice, data: Tasks, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, with Huber's `delta` or the insensitive loss's `epsilon` filled in."""
    if (
        not isinstance(loss, str)
        or loss not in _WIDTHS
        or parameters.get(_WIDTHS[loss][0]) is not None
    ):
        return dict(parameters)
    name, share = _WIDTHS[loss]
    return {**parameters, name: share * _robust_spread(data)}


def noise_aware(formulation: Callable[..., Problem], data: Tasks, **arguments: Any) -> Problem:
    """A formulation whose norms on a squared loss keep out noise like a pilot fit's residuals.

    If any weight is given, or for other terms, the formulation's own defaults stand.
    """
    problem = formulation(data, **arguments)
    recipe = recipe_of(problem)
    weights = recipe.weights if recipe else {}
    norms = {name: term for name, term in weights.items() if isinstance(term, Norm)}
    if not norms or len(norms) < len(weights) or any(arguments.get(x) is not None for x in norms):
        return problem
    statement = program_of(problem).statement
    if not isinstance(loss := statement.losses[0], squared_loss):
        return problem
    pilot: Any = problem.solve(_PILOT_TOL, max_iter=_PILOT_STEPS, warn=False).model
    fitted = loss.data
    residuals = data.observed * (real_targets(data) - pilot.scores(fitted.X, fitted.task))
    noise = data.sample_weight * (residuals**2).reshape(data.n_rows, -1).sum(axis=1)
    if not noise.any() or not column_variances(fitted.X, noise).any():
        return problem
    found = noise_weights(norms.values(), data.weight_unit * noise.sum(), fitted, noise)
    return formulation(data, **(arguments | dict(zip(norms, found, strict=True))))


def noise_weights(
    norms: Iterable[Norm], noise: float, data: Tasks, shares: Array | None = None
) -> list[float]:
    """For each norm, the dual norm of the squared loss's gradient on noise alone.

    Args:
        norms: Of d x T blocks.
        noise: The sum over the targets of each one's variance, times its squared sample weight.
        data: The tasks.
        shares: How the noise is shared among the samples; by default, as the sample weights are.
    """
    variances = column_variances(data.X, data.sample_weight if shares is None else shares)
    # The median, so that a few columns in large units do not set the weight for all the rest.
    typical = np.median(variances[variances > 0]) if variances.any() else 1.0
    draw = np.random.default_rng(0).standard_normal((data.n_features, data.n_tasks))
    gradient = 2 * np.sqrt(noise * typical / data.n_tasks) * draw
    return [norm.dual_norm(gradient) for norm in norms]


def noise_floor(variance: float, data: Tasks) -> float:
    """An estimate of the noise's variance, raised so that the norms keep some weight."""
    rows = rows_of(data)
    y = rows.taken(real_targets(data))
    offsets = y - rows.task_means(y)[rows.task_of_each]
    within = float(np.average(offsets**2, weights=np.broadcast_to(rows.weights, y.shape)))
    return max(variance, _LEAST_NOISE * within) or 1.0


def relative_curvature(loss: Loss) -> float:
    """About its curvature on its data, over that of the squared loss.

    A quadratic penalty needs this factor to have the same effect in any units of y.
    """
    if loss.classifies or not is_entrywise(type(loss)) or loss.link not in ("identity", "exp"):
        return 1.0
    if (survey := loss.data.survey) is not None:  # then it is smooth
        targets = survey.targets
        mean = targets.total.sum() / targets.weight.sum()
        return _curvature_at(mean, loss) / 2 if loss.link == "exp" else 1.0
    rows = counted_rows(loss)
    y = rows.taken(counted_targets(loss)[1])
    weights, task = (np.broadcast_to(a, y.shape) for a in (rows.weights, rows.task_of_each))
    if loss.link == "exp":
        return _curvature_at(np.average(y, weights=weights), loss) / 2
    function, offset = entry_function(loss, rows.slots, task, weights)
    if function.smooth:
        return 1.0
    # At a kink, take the square that is as steep where each task predicts its mean.
    means = rows.task_means(y)[task]
    product = float(np.vdot(function.gradient(means + offset), means - y))
    return product / (2 * float(np.sum(weights * (means - y) ** 2))) if product > 0 else 1.0


def _curvature_at(mean: float, loss: Loss) -> float:
    """Under a log link, where a target is this mean and is predicted. A user's is as Poisson's."""
    if not (mean and isinstance(loss, LogLinkLoss)):
        return float(mean) or 2.0
    y = np.array([mean])
    return function_of(loss, y, np.zeros(1, int), np.ones(())).each_curvature(np.log(y)).item()


def slope_at_zero(loss: Loss) -> Array:
    """In the coefficients, at the targets' mean if there is an intercept."""
    if needs_passes(loss):
        return PartitionedLoss(loss, layout_of_data(loss.data)).slope_at_zero()
    form, rows = Statement([varied(loss, block=Block("W"), weight=1.0)]).form, rows_of(loss.data)
    (summand,), total = form.summands, dict[str, Array]()
    u = summand.function.gradient(
        summand.argument({n: np.zeros(s) for n, s in form.shapes.items()})
    )
    if loss.intercept:
        means = rows.task_means(u / rows.weights)
        u = u - rows.weights * (means if rows.task is None else means[rows.task])
    summand.argument.add_adjoint(u, total)
    return total["W"]


def column_variances(X: Matrix, weights: Array) -> Array:
    """Each column's weighted variance."""
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    return varying(X) * Scaling.fit(X, weights).scale ** 2


def total_variance(X: Matrix, weights: Array) -> float:
    return float(column_variances(X, weights).sum()) or 1.0


def _robust_spread(data: Tasks) -> float:
    """From the median absolute deviation within tasks, or across them if no task has any.

    Sums over Dask's partitions give no median, so there it is the standard deviation.
    """
    if data.survey is not None:
        squares = sum(x.residual**2 + np.sum(x.factor[:, -1] ** 2) for x in data.summaries)
        return math.sqrt(squares / data.survey.targets.weight.sum()) or 1.0
    rows = rows_of(data)
    y = rows.taken(real_targets(data))
    y, weights, task = (a.ravel() for a in np.broadcast_arrays(y, rows.weights, rows.task_of_each))
    pooled = np.zeros(len(y), int)
    for group in (np.unique(task, return_inverse=True)[1], pooled):
        deviations = np.abs(y - _medians(y, weights, group)[group])
        # A task's middle sample, or its only one, says nothing of the spread.
        if (tells := deviations > 0).any():
            median = _medians(deviations[tells], weights[tells], pooled[tells])[0]
            return _DEVIATIONS_PER_MAD * float(median)
    return 1.0


def _medians(values: Array, weights: Array, group: Array) -> Array:
    """Each group's weighted median. The groups count from 0."""
    order, totals = np.lexsort((values, group)), np.bincount(group, weights)
    cumulative = np.cumsum((weights / totals[group])[order])
    middles = np.arange(len(totals)) + 0.5
    lower, upper = (order[np.searchsorted(cumulative, middles + x)] for x in (-_TIED, _TIED))
    return (values[lower] + values[upper]) / 2
