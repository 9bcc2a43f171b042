"""The part of an expression that every task shares."""

from collections.abc import Iterator

from mtlopt.language.expressions import Addition, Expression
from mtlopt.language.layout import Layout
from mtlopt.language.traversal import operands_of, shape_of


def own_blocks(expression: Expression, layout: Layout) -> set[str]:
    """The blocks that give each task its own departure from a shared column, as V in `w0 + V`.

    With them at zero, what is left is the shared part. There are none in `w0 * V` or in `V + E`.
    """
    dropped = list(_departures(expression, layout))
    return {name for part in dropped for name in part.names} - set(_kept(expression, dropped))


def _departures(expression: Expression, layout: Layout) -> Iterator[Expression]:
    parts = addends(expression)
    if len(parts) == 1:
        for operand in operands_of(expression):
            yield from _departures(operand, layout)
        return
    inner = [list(_departures(part, layout)) for part in parts]
    widths = [(1, *shape_of(part, layout))[-1] for part in parts]
    has_shared = any(inner) or any(p.names and w == 1 for p, w in zip(parts, widths, strict=True))
    for part, width, within in zip(parts, widths, inner, strict=True):
        is_own = has_shared and not within and 1 < width == len(layout.tasks)
        yield from [part] if is_own else within


def addends(expression: Expression) -> list[Expression]:
    if not isinstance(expression, Addition):
        return [expression]
    return [part for operand in operands_of(expression) for part in addends(operand)]


def _kept(expression: Expression, dropped: list[Expression]) -> Iterator[str]:
    if not any(expression is part for part in dropped):
        operands = operands_of(expression)
        yield from () if operands else expression.names
        for operand in operands:
            yield from _kept(operand, dropped)
