"""Which data gives each block its rows, where the losses have different features.

Blocks that are added to each other have the same features. Such a group takes those of its losses,
which must agree; failing that, those of its `predictions`; and failing that, those of a block that
shares a term with it.
"""

from collections.abc import Iterator, Mapping, Sequence

from mtlopt.arrays import preview
from mtlopt.language.expressions import (
    Addition,
    Block,
    Elementwise,
    Expression,
    MatrixProduct,
    Total,
)
from mtlopt.language.layout import Layout, layout_of_data
from mtlopt.language.loss import Loss
from mtlopt.language.predicting import predictions
from mtlopt.language.stacking import Stack
from mtlopt.language.terms import Term, names_in
from mtlopt.language.traversal import nodes_of, shape_of

Group = frozenset[str]


def layout_of_terms(terms: Sequence[Term], losses: Mapping[str, Loss]) -> Layout:
    """That of the first data. Where there is none, every block must have a shape of its own.

    `losses` are keyed by what an error should call them.
    """
    nodes = [node for term in terms for each in term._expressions() for node in nodes_of(each)]
    scored = [
        (n._operands[0], layout_of_data(n._data)) for n in nodes if isinstance(n, predictions)
    ]
    layouts = [*(loss._layout() for loss in losses.values()), *(own for _, own in scored)]
    if not layouts:
        widest = max(
            (shape_of(n, None) for n in nodes if isinstance(n, Block)), key=len, default=(1,)
        )
        return Layout(widest[0], tuple(range(widest[-1] if len(widest) > 1 else 1)))
    first = layouts[0]
    if all(own == first for own in layouts):
        return first
    _require_one_order(losses)
    groups = _groups(nodes)
    sized = _sized_by_losses(groups, losses)
    for block, own in scored:
        for name in _aligned(block):
            sized.setdefault(groups[name], own)
    for term in terms:
        near = [groups[name] for name in names_in(term) if name in groups]
        found = {sized[group] for group in near if group in sized}
        if len(found := found or ({term._layout()} if isinstance(term, Loss) else found)) == 1:
            sized = dict.fromkeys(near, found.pop()) | sized
    views = (
        (name, own._replace(tasks=first.tasks))
        for group, own in sized.items()
        if own.n_features != first.n_features or own.features not in (None, first.features)
        for name in sorted(group)
    )
    return first._replace(views=tuple(views))


def _require_one_order(losses: Mapping[str, Loss]) -> None:
    """All blocks without a shape have the same tasks, and the same features come in one order."""
    if not losses:
        return
    (leader, first), *others = ((name, loss._layout()) for name, loss in losses.items())
    for name, own in others:
        blocks = (node for node in nodes_of(losses[name].block) if isinstance(node, Block))
        if own.tasks != first.tasks and any(block._own is None for block in blocks):
            raise ValueError(
                f"{name} and {leader} must have the same tasks, but have ({preview(own.tasks)}) "
                f"and ({preview(first.tasks)})"
            )
        if set(own.features or ()) == set(first.features or ()):
            first.require_order((own.features,), f"the columns of {name}")


def _sized_by_losses(
    groups: Mapping[str, Group], losses: Mapping[str, Loss]
) -> dict[Group, Layout]:
    owners: dict[Group, str] = {}
    for name, loss in losses.items():
        for group in {groups[block] for block in _aligned(loss.block)}:
            first, own = losses[owner := owners.setdefault(group, name)]._layout(), loss._layout()
            if own.n_features != first.n_features:
                tied = " and ".join(sorted(group))
                raise ValueError(
                    f"{name} and {owner} must have the same features and tasks, since {tied} "
                    f"{'are added together' if len(group) > 1 else 'is in both'}, but have "
                    f"{own.n_features} and {first.n_features} features: give each view its own "
                    "block, and tie them through predictions(data, block)"
                )
            first.require_order((own.features,), f"the columns of {name}")
    return {group: losses[owner]._layout() for group, owner in owners.items()}


def _groups(nodes: Sequence[Expression]) -> dict[str, Group]:
    """For each block, those that have the same rows."""
    groups: dict[str, Group] = {}
    for node in nodes:
        joined = frozenset().union(*(groups.get(name, {name}) for name in _aligned(node)))
        groups |= dict.fromkeys(joined, joined)
    return groups


def _aligned(node: Expression) -> Iterator[str]:
    """The blocks whose rows are its rows."""
    match node:
        case Block(_own=None):
            yield node.names[0]
        case Block(_own=(rows, _)) if rows > 1:
            yield node.names[0]
        case Addition() | Elementwise() | Stack(how="hstack"):
            for operand in node._operands:
                yield from _aligned(operand)
        case MatrixProduct() | Total(axis=1 | -1, keepdims=True):
            yield from _aligned(node._operands[0])
