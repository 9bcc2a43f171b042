"""Linear models that share features or a subspace.

Each takes `loss` ("huber" for `huber_loss`), that loss's own parameters, and `intercept`.
A regularisation weight left as None gets a default in the units of the data.
"""

from typing import Any

from mtlopt.arrays import nonnegative_number
from mtlopt.core.problem import Problem
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.defaults import default_weight, penalized, weighted_problem
from mtlopt.formulations.losses import LossChoice, named_loss
from mtlopt.formulations.registry import formulation
from mtlopt.language import couplings, penalties
from mtlopt.language.expressions import Block
from mtlopt.language.losses import residual_norm
from mtlopt.language.penalties import column_sparse, l1, nuclear, row_max, row_sparse

W, V, E = Block("W"), Block("V"), Block("E")


@formulation("sum")
def low_rank_row_sparse(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(V + E) + alpha nuclear(V) + beta row_sparse(E)`, of Zhao et al. (2021).

    Both blocks are in use only if `1 / sqrt(d) < beta / alpha < 1`. A missing weight is set so
    that the ratio is the middle of that range, `d ** -0.25`.
    """
    fit, ratio = named_loss(loss, data, V + E, intercept, parameters), data.n_features**-0.25
    if alpha is None:
        alpha = (
            default_weight(nuclear(V), fit)
            if beta is None
            else nonnegative_number(beta, "beta") / ratio
        )
    beta = ratio * nonnegative_number(alpha, "alpha") if beta is None else beta
    return weighted_problem(fit, alpha=(alpha, nuclear(V)), beta=(beta, row_sparse(E)))


@formulation("sum")
def multi_task_lasso(
    data: Tasks,
    alpha: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha row_sparse(W)`: all tasks use the same few features."""
    return penalized(data, loss, intercept, parameters, alpha=(alpha, row_sparse(W)))


@formulation("sum")
def lasso(
    data: Tasks,
    alpha: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha l1(W)`: each task on its own."""
    return penalized(data, loss, intercept, parameters, alpha=(alpha, l1(W)))


@formulation("sum")
def trace_norm(
    data: Tasks,
    alpha: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha nuclear(W)`: the tasks lie in a small subspace."""
    return penalized(data, loss, intercept, parameters, alpha=(alpha, nuclear(W)))


@formulation("sum")
def dirty_model(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(V + E) + alpha row_max(V) + beta l1(E)`: shared features, plus each task's own."""
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, row_max(V)), beta=(beta, l1(E))
    )


@formulation("sum")
def robust_feature_learning(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(V + E) + alpha row_sparse(V) + beta column_sparse(E)`: E marks outlier tasks."""
    return penalized(
        data,
        loss,
        intercept,
        parameters,
        alpha=(alpha, row_sparse(V)),
        beta=(beta, column_sparse(E)),
    )


@formulation("sum")
def robust_low_rank(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(V + E) + alpha nuclear(V) + beta column_sparse(E)`: E marks outlier tasks."""
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, nuclear(V)), beta=(beta, column_sparse(E))
    )


@formulation("sum")
def sparse_low_rank(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(V + E) + alpha nuclear(V) + beta l1(E)`."""
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, nuclear(V)), beta=(beta, l1(E))
    )


@formulation("sum")
def mean_regularized(
    data: Tasks,
    alpha: float | None = None,
    ridge: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha mean_regularized(W) + ridge ridge(W)`: every task is near the mean task."""
    spread = couplings.mean_regularized(W)
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, spread), ridge=(ridge, penalties.ridge(W))
    )


@formulation("sum")
def clustered(
    data: Tasks,
    alpha: float | None = None,
    k: int = 2,
    eta: float = 0.1,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha clustered(W, k, eta)`: convex clustered multi-task learning (CMTL)."""
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, penalties.clustered(W, k, eta))
    )


@formulation("sum")
def shared_subspace(
    data: Tasks,
    alpha: float | None = None,
    k: int = 2,
    eta: float = 0.1,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha shared_subspace(W, k, eta)`: convex alternating structure optimisation."""
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, penalties.shared_subspace(W, k, eta))
    )


@formulation("sum")
def calibrated(
    data: Tasks, alpha: float | None = None, ridge: float = 0.0, *, intercept: bool = False
) -> Problem:
    """`residual_norm(W) + alpha row_sparse(W) + ridge ridge(W)`: for tasks of unequal noise."""
    fit = residual_norm(data, W, intercept=intercept)
    return weighted_problem(fit, alpha=(alpha, row_sparse(W)), ridge=(ridge, penalties.ridge(W)))
