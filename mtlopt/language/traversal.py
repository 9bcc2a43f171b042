"""What is read off a whole expression: its shape, its value and its nodes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mtlopt.functions.function import Shape
from mtlopt.language.expressions import Addition, Block, Expression
from mtlopt.language.layout import Layout
from mtlopt.language.shapes import is_known


def shape_of(expression: Expression, layout: Layout | None) -> Shape:
    shape = expression._shape(layout)
    if not is_known(shape):
        raise ValueError(
            f"the shape of {expression} comes from data, and the objective has none: add a loss, "
            "or give each Block its shape="
        )
    return shape


def nodes_of(expression: Expression) -> Iterator[Expression]:
    yield expression
    for operand in expression._operands:
        yield from nodes_of(operand)


def operands_of(expression: Expression) -> tuple[Expression, ...]:
    return expression._operands


def is_sum_of(expression: Expression, names: Iterable[str]) -> bool:
    """Whether it is these blocks added up, each of the usual shape, and nothing more."""
    nodes = list(nodes_of(expression))
    blocks = [n._name for n in nodes if isinstance(n, Block) and not (n._own or n._shared)]
    sums = [node for node in nodes if isinstance(node, Addition) and node.sign > 0]
    return len(blocks) + len(sums) == len(nodes) and sorted(blocks) == sorted(names)


def evaluated(expression: Expression, values: Mapping[str, Any]) -> Any:
    """Its value at some arrays; or, if some values are expressions, the expression of those."""
    return expression._evaluated(values)
