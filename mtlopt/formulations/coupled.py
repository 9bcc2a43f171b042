"""Linear models whose tasks are coupled in time, by a graph or by a tree.

They take `loss`, `intercept` and regularisation weights as the models in `linear` do.
"""

import re
from collections.abc import Sequence
from typing import Any

from mtlopt.arrays import preview
from mtlopt.core.problem import Problem
from mtlopt.data.tasks import Tasks
from mtlopt.errors import advice
from mtlopt.formulations.defaults import penalized
from mtlopt.formulations.losses import LossChoice
from mtlopt.formulations.registry import formulation
from mtlopt.language import penalties
from mtlopt.language.couplings import graph_fused, graph_smooth, tree_smooth, tree_sparse
from mtlopt.language.expressions import Block
from mtlopt.language.penalties import l1, row_sparse

W = Block("W")
_RIDGE = penalties.ridge(W)


@formulation("sum")
def temporal(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    ridge: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha graph_smooth(W, chain) + beta row_sparse(W) + ridge ridge(W)`.

    The temporal group lasso. The chain runs through the tasks in their order, which must be
    known: numbers, dates, an ordered category, columns of Y, or text such as "week 2".
    """
    smooth = graph_smooth(W, _chain(data))
    return penalized(
        data,
        loss,
        intercept,
        parameters,
        alpha=(alpha, smooth),
        beta=(beta, row_sparse(W)),
        ridge=(ridge, _RIDGE),
    )


@formulation("sum")
def fused_temporal(
    data: Tasks,
    alpha: float | None = None,
    beta: float | None = None,
    gamma: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha graph_fused(W, chain) + beta row_sparse(W) + gamma l1(W)`.

    The fused sparse group lasso. The chain runs through the tasks in their order, which must be
    known: numbers, dates, an ordered category, columns of Y, or text such as "week 2".
    """
    fused = graph_fused(W, _chain(data))
    return penalized(
        data,
        loss,
        intercept,
        parameters,
        alpha=(alpha, fused),
        beta=(beta, row_sparse(W)),
        gamma=(gamma, l1(W)),
    )


@formulation("sum")
def graph_regularized(
    data: Tasks,
    graph: Any,
    alpha: float | None = None,
    beta: float = 0.0,
    ridge: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha graph_smooth(W, graph) + beta l1(W) + ridge ridge(W)`."""
    smooth = graph_smooth(W, graph)
    return penalized(
        data,
        loss,
        intercept,
        parameters,
        alpha=(alpha, smooth),
        beta=(beta, l1(W)),
        ridge=(ridge, _RIDGE),
    )


@formulation("sum")
def tree_regularized(
    data: Tasks,
    tree: Any,
    alpha: float | None = None,
    ridge: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha tree_smooth(W, tree) + ridge ridge(W)`: each task is near its parent."""
    smooth = tree_smooth(W, tree)
    return penalized(
        data, loss, intercept, parameters, alpha=(alpha, smooth), ridge=(ridge, _RIDGE)
    )


@formulation("sum")
def tree_guided(
    data: Tasks,
    tree: Any,
    alpha: float | None = None,
    *,
    loss: LossChoice = "squared",
    intercept: bool = False,
    **parameters: Any,
) -> Problem:
    """`loss(W) + alpha tree_sparse(W, tree)`: a subtree's tasks take up a feature together."""
    return penalized(data, loss, intercept, parameters, alpha=(alpha, tree_sparse(W, tree)))


def _chain(data: Tasks) -> Any:
    import networkx as nx

    return nx.path_graph(data.names if data.ordered else _by_their_numbers(data.names))


def _by_their_numbers(names: tuple[Any, ...]) -> Sequence[Any]:
    """Labels that differ in one number alone, or in several that start with a year."""
    if len(names) < 3:  # either order is the same chain
        return names
    pieces = [re.split(r"(\d+)", str(name)) for name in names]
    if len({tuple(each[::2]) for each in pieces}) == 1:
        numbers = [tuple(map(int, each[1::2])) for each in pieces]
        n_varying = sum(len(set(column)) > 1 for column in zip(*numbers, strict=True))
        starts_with_year = all(len(each[1]) == 4 for each in pieces)
        # A sign or a decimal point before a number would change its place.
        is_plain = not re.search(r"(^|\W)-$", pieces[0][0]) and "." not in pieces[0][2:-1:2]
        is_dated = starts_with_year and (is_plain or len(numbers[0]) == 3)
        if len(set(numbers)) == len(names) and (is_dated or (is_plain and n_varying == 1)):
            return [name for _, name in sorted(zip(numbers, names, strict=True))]
    remedy = advice(
        "give the task column as an ordered category, such as "
        "pandas.Categorical(task, in_order, ordered=True)",
        shell="list them with --order",
    )
    raise ValueError(
        f"the tasks {preview(names)} are text, whose order in time is unknown: number them, or "
        f"{remedy}"
    )
