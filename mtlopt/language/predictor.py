"""The loss that `predict=` names, checked against the problem whose blocks it reads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mtlopt.arrays import preview
from mtlopt.functions.function import Shape
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.layout import Layout
from mtlopt.language.likeness import is_alike
from mtlopt.language.loss import Loss
from mtlopt.language.terms import Term, names_in, varied
from mtlopt.language.traversal import nodes_of, shape_of


def checked_predictor(predict: Any, blocks: Collection[str], kind: str = "block") -> Loss:
    """Its weight counts for nothing."""
    if not isinstance(predict, Loss):
        raise TypeError(
            "predict= takes one loss, which says what data, blocks and link predict, as in "
            f"predict=squared_loss(data, W), not {predict!r:.60}"
        )
    if unknown := [name for name in names_in(predict) if name not in blocks]:
        raise ValueError(
            f"predict={predict.name} uses {preview(unknown)}, but the problem has no such {kind}: "
            f"its {kind}s are {preview(blocks)}"
        )
    return varied(predict, weight=1.0)


def has_free_intercept(loss: Loss) -> bool:
    return not isinstance(loss.intercept, Expression) and bool(loss.intercept)


def intercept_owner(predict: Loss, losses: Sequence[Loss]) -> Loss:
    """The loss that fits its free intercept: the one with the same coefficients, or itself."""
    owners = [
        loss
        for loss in losses
        if is_alike(*((s.block, s.intercept, s.data.names) for s in (loss, predict)))
    ]
    same = [loss for loss in owners if loss.data is predict.data and loss.tasks == predict.tasks]
    named = [loss for loss in same if loss.name.partition("#")[0] == predict.name]
    if found := next((each for each in (owners, same, named) if len(each) == 1), None):
        return found[0]
    asked = f"predict={predict.name} has intercept={predict.intercept!r}"
    if owners:
        raise ValueError(
            f"{asked}, and {' and '.join(loss.name for loss in owners)} each fit their own: "
            "name them, and pass one of those"
        )
    raise ValueError(
        f"{asked}, but no loss of the problem fits such an intercept beside {predict.block}: leave "
        'it out, or make it a block of the problem, as in intercept=Block("b", shape=(1, T))'
    )


def require_no_lost_intercept(predict: Loss, losses: Sequence[Loss]) -> None:
    """Coefficients that were fitted beside an intercept predict badly without it."""
    same = [loss for loss in losses if is_alike(loss.block, predict.block)]
    if predict.intercept is False and same and all(map(has_free_intercept, same)):
        raise ValueError(
            f"predict={predict.name} has no intercept, but {predict.block} is fitted beside one: "
            f"give it intercept={same[0].intercept!r}"
        )


def require_shapes(
    predict: Loss, needed: Mapping[str, Shape], found: Mapping[str, Shape], *, exactly: bool
) -> None:
    """Unless `exactly`, axes of length 1 do not count: a vector may stand for a shared column."""
    for name, shape in needed.items():
        if len({tuple(n for n in own if exactly or n != 1) for own in (shape, found[name])}) > 1:
            raise ValueError(
                f"predict={predict.name} needs {name} of shape {shape}, for its data's "
                f"{predict.data.n_features} features and {predict.data.n_tasks} tasks, but the "
                f"problem's {name} has shape {found[name]}"
            )


def block_shapes(terms: Sequence[Term], layout: Layout) -> dict[str, Shape]:
    nodes = (node for term in terms for each in term._expressions() for node in nodes_of(each))
    return {node.names[0]: shape_of(node, layout) for node in nodes if isinstance(node, Block)}
