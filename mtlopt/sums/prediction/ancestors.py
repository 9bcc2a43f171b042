"""What lies above the tasks of a sum of terms: its shared part, and its tree's inner nodes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.moments import moments_of
from mtlopt.language.couplings import OnTree, tree_smooth
from mtlopt.language.expressions import Expression
from mtlopt.language.graphs import task_tree
from mtlopt.language.loss import Loss, weights_and_intercept
from mtlopt.language.sharing import own_blocks
from mtlopt.language.statement import Declaration
from mtlopt.models.ancestry import average_of, bare_schema, inner_values, node_names
from mtlopt.models.base import Ancestors
from mtlopt.models.linear_model import LinearModel

# An edge of weight 0 would leave a node undecided. With this share of the least weight it follows
# its other neighbours, if it has any.
_FAINT = 1e-9


def ancestors_of(
    model: LinearModel,
    statement: Declaration,
    values: Mapping[str, Array],
    served: Mapping[Loss, Array],
) -> Ancestors:
    """`served` has the tasks that each loss fits. A task with no rows counts in no average."""
    shares = np.zeros(len(model.intercept))
    shares[np.concatenate(list(served.values()))] = 1
    shares /= shares.sum()
    W, b, is_average = model.weights.copy(), model.intercept.copy(), True
    for loss, tasks in served.items():
        if (shared := _shared_part(loss, statement, values)) is not None:
            W[:, tasks], b[tasks], is_average = shared[0][:, tasks], shared[1][tasks], False
    above = replace(
        average_of(replace(model, weights=W, intercept=b), shares), is_average=is_average
    )
    trees = [term for term in statement.terms if isinstance(term, OnTree)]
    above = _with_inner_nodes(above, model, trees[0]) if trees else above
    return above if len(W) == model.schema.n_features else _without_ones(above)


def _shared_part(
    loss: Loss, statement: Declaration, values: Mapping[str, Array]
) -> tuple[Array, Array] | None:
    """A loss's weights and intercepts without the tasks' own departures, if it has any."""
    layout, intercept = statement.layout, loss.intercept
    of_intercept = own_blocks(intercept, layout) if isinstance(intercept, Expression) else set()
    if not (own := own_blocks(loss.block, layout) | of_intercept):
        return None
    zeros = {name: np.zeros_like(values[name]) for name in own}
    W, b = weights_and_intercept(loss, {**values, **zeros}, statement.intercepts)
    if intercept is not False and not of_intercept and np.ptp(b):
        # A task's own intercept offsets its own slopes. The mean row must keep its score.
        whole, _ = weights_and_intercept(loss, values, statement.intercepts)
        b += moments_of(loss.data).mean @ (whole - W)
    return W, b


def _without_ones(above: Ancestors) -> Ancestors:
    """An estimator's penalised intercept is a last feature of ones, which no raw row has."""
    nodes: Any = above.model
    W, b = nodes.weights[:-1], nodes.intercept + nodes.weights[-1]
    return replace(above, model=LinearModel(bare_schema(len(b), len(W)), W, b))


def _with_inner_nodes(above: Ancestors, model: LinearModel, term: OnTree) -> Ancestors:
    tree, T = task_tree(term.tree, model.schema.names), len(model.intercept)
    # Only in tree_smooth do the weights say how near a node is to its parent.
    weight = tree.weight if isinstance(term, tree_smooth) else np.ones(len(tree.weight))
    weight = np.where(weight > 0, weight, _FAINT * weight[weight > 0].min())
    inner = inner_values(
        tree.parent, weight, np.vstack([model.weights, model.intercept]), tied=False
    )
    return with_nodes(above, tree.nodes[T:], inner[:-1], inner[-1])


def with_nodes(above: Ancestors, nodes: Iterable[Any], W: Array, b: Array) -> Ancestors:
    """The shared part, and then a tree's inner nodes with these weights and intercepts."""
    shared = above.model
    assert isinstance(shared, LinearModel)
    model = LinearModel(
        bare_schema(1 + len(b), len(W)),
        np.hstack([shared.weights, W]),
        np.append(shared.intercept, b),
    )
    return replace(above, model=model, names=(None, *node_names(nodes)))
