"""A sum of terms less some of them, or with some blocks fixed at 0.

A fixed block is substituted out, so that what is left gets the solver that it would get if it had
been written so. Where that would lose something (a non-zero constant, a violated constraint, or
a loss's every coefficient), the block stays, under an equality constraint.
"""

import copy
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from mtlopt.arrays import preview
from mtlopt.functions.function import Shape
from mtlopt.language.comparisons import Comparison
from mtlopt.language.constraints import constraint
from mtlopt.language.expressions import (
    Addition,
    Block,
    Constant,
    Expression,
    Product,
    Rearranged,
    Total,
)
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.loss import Loss
from mtlopt.language.predicting import predictions
from mtlopt.language.staging import names_in
from mtlopt.language.statement import Declaration
from mtlopt.language.terms import Term, varied
from mtlopt.language.traversal import nodes_of, shape_of


class Ablation(NamedTuple):
    """What is left of a sum.

    Attributes:
        kept: The terms that are left, by their position among those given.
        equalities: For the fixed blocks that could not be substituted out.
        zeros: The shape of every fixed block, by its name.
    """

    kept: dict[int, Term]
    equalities: list[Comparison]
    zeros: dict[str, Shape]
    predict: Loss | None


def ablation(
    terms: Sequence[Term], names: Collection[Any], predict: Loss | None = None
) -> Ablation:
    """A name is a block's, or else a term's as in `Solution.terms`."""
    names = [name.names[0] if isinstance(name, Block) else name for name in names]
    declared = Declaration(terms, predict=predict)
    term_names = [term.name for term in declared.terms]
    if not names or (unknown := [n for n in names if n not in (*declared.blocks, *term_names)]):
        fault = f"nothing is named {preview(unknown)}" if names else "name a block or a term"
        raise ValueError(
            f"{fault}: the blocks are {', '.join(map(repr, declared.blocks))}, and the terms are "
            f"{', '.join(map(repr, term_names))}"
        )
    dropped = set(names) - set(declared.blocks)
    kept = {k: term for k, term in enumerate(terms) if term_names[k] not in dropped}
    if declared.losses and not predict and dropped >= {loss.name for loss in declared.losses}:
        raise ValueError(f"without {preview(sorted(dropped))} the problem has no loss left")
    # Labelled constants must meet the data before the blocks that carry its labels are gone.
    matched = {
        k: varied(declared.terms[k], name=term.name) if names_in(term) & set(names) else term
        for k, term in kept.items()
    }
    if predict is not None:  # it loses its fixed blocks as a term does
        matched[len(terms)] = varied(declared.predictors[0], name=predict.name)
    blocks = {
        node.names[0]: node
        for term in terms
        for expression in term._expressions()
        for node in nodes_of(expression)
        if isinstance(node, Block) and node.names[0] in names
    }
    equalities = []
    for block in blocks.values():
        if (reduced := _substituted_out(block, matched, declared)) is None:
            equalities.append(block == 0)
        else:
            matched = reduced
    zeros = {name: shape_of(block, declared.layout) for name, block in blocks.items()}
    predict = cast(Loss | None, matched.pop(len(terms), None))
    return Ablation(matched, equalities, zeros, predict)


def _substituted_out(
    block: Block, terms: dict[int, Term], declared: Declaration
) -> dict[int, Term] | None:
    """The terms with 0 for the block, less those that vanish. None if that is not the same sum."""
    (name,), reduced = block.names, {}
    for k, term in terms.items():
        if names_in(term) == {name} and not isinstance(term, Loss):
            if not _vanishes(term, {name: np.zeros(shape_of(block, declared.layout))}, declared):
                return None
            continue
        reduced[k] = term = _term_at_zero(term, name, declared.layout)
        if name in names_in(term) or (isinstance(term, Loss) and not term.block.names):
            return None
    left = {k: term for k, term in reduced.items() if names_in(term)}
    return left if left and len(left) == len(reduced) else None


def _vanishes(term: Term, zero: dict[str, Any], declared: Declaration) -> bool:
    if term._branches:
        return False
    if not term._constrains:
        return not any(each.value for each in declared.defined_values(zero, [term]).values())
    pieces = term._lowered(lowering := Lowering(declared.layout))
    point = {name: np.zeros(shape) for name, shape in lowering.shapes.items()}
    return all(function.value(argument(point)) == 0 for function, argument in pieces)


def _term_at_zero(term: Term, name: str, layout: Layout) -> Term:
    if name not in names_in(term) or term._branches:
        return term
    own_name = None if term.name == term._default_name else term.name
    if isinstance(term, constraint):
        left, right = (
            _of_shape(_at_zero(side, name, layout), side, layout)
            for side in (term.comparison.left, term.comparison.right)
        )
        return constraint(Comparison(left, term.comparison.relation, right), name=own_name)
    changes: dict[str, Any] = {}
    for key, part in vars(term).items():
        if isinstance(part, Term):
            changes[key] = _term_at_zero(part, name, layout)
        elif isinstance(part, Expression):
            changes[key] = _of_shape(rest := _at_zero(part, name, layout), part, layout)
            if isinstance(term, Loss) and rest is None and key == "intercept":
                changes[key] = False
            elif isinstance(term, Loss) and rest is not None and _broadcasts(rest, part, layout):
                changes[key] = rest
    other = varied(term, **changes)
    return varied(other, name=own_name or other._default_name)


def _broadcasts(rest: Expression, whole: Expression, layout: Layout) -> bool:
    """Whether it is one column of the whole, which a loss gives to every task by itself."""
    return shape_of(rest, layout) == (*shape_of(whole, layout)[:1], 1)


def _at_zero(node: Expression, name: str, layout: Layout) -> Expression | None:
    """With 0 for the block, and up to broadcasting. None stands for zero."""
    if name not in node.names:
        return node
    if isinstance(node, Block):
        return None
    parts = [_at_zero(operand, name, layout) for operand in node._operands]
    if any(part is None for part in parts):
        if isinstance(node, Product | Rearranged | Total | predictions):
            return None
        if isinstance(node, Addition):
            left, right = parts
            return left if right is None else right if node.sign > 0 else -right
    other = copy.copy(node)
    other._operands = tuple(
        _of_shape(part, operand, layout)
        for part, operand in zip(parts, node._operands, strict=True)
    )
    return other


def _of_shape(rest: Expression | None, whole: Expression, layout: Layout) -> Expression:
    shape = shape_of(whole, layout)
    if rest is None:
        return Constant(np.zeros(shape))
    return rest if shape_of(rest, layout) == shape else rest + np.zeros(shape)
