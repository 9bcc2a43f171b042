"""A sum with folded penalties or products of blocks, and the convex sums that stand in for it."""

import copy
from collections.abc import Iterable, Mapping
from typing import TypeGuard

import numpy as np

from mtlopt.arrays import Array
from mtlopt.language.expressions import Block, Expression, Product, expression_of
from mtlopt.language.folded import Folded
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss
from mtlopt.language.statement import Declaration
from mtlopt.language.terms import Term, names_in, rewritten, terms_of, varied
from mtlopt.language.traversal import evaluated, nodes_of, shape_of


def needs_stages(terms: Iterable[Term]) -> bool:
    return any(isinstance(term, Folded) or _products(term) for term in terms)


class Staging(Declaration):
    """The terms, and the turns in which their blocks move.

    Attributes:
        factors: The blocks that are in a product.
        turns: For each stage of a round, the factors that it holds still.
    """

    def __init__(self, terms: Iterable[Term], predict: Loss | None = None) -> None:
        super().__init__(terms, predict=predict)
        nodes = (n for term in self.terms for e in term._expressions() for n in nodes_of(e))
        self._unknowns: dict[str, Block] = {}
        for block in (node for node in nodes if isinstance(node, Block)):
            shape = shape_of(block, self.layout)
            if self.shapes.setdefault(name := block.names[0], shape) != shape:
                raise ValueError(f"block {name!r} has two shapes, {self.shapes[name]} and {shape}")
            self._unknowns[name] = block
        cofactors = _cofactors(product for term in self.terms for product in _products(term))
        self.factors, self.turns = tuple(cofactors), _turns(cofactors)

    @property
    def constraints(self) -> list[Term]:
        return [term for term in self.terms if term._constrains]

    def unfolded(self) -> list[Term]:
        """The terms, with each folded penalty's own norm in its place."""
        return [
            varied(t.weight * t.norm, name=t.name) if isinstance(t, Folded) else t
            for t in self.terms
        ]

    def stage(self, point: Mapping[str, Array], held: frozenset[str]) -> list[Term]:
        """Convex terms in the blocks that are not held.

        Up to a constant, their sum lies above the objective and touches it at the point.
        """
        values = self._unknowns | {name: point[name] for name in held}
        moving = (t for t in self.terms if isinstance(t, Loss) or not names_in(t) <= held)
        tangents = (t._tangent(point) if isinstance(t, Folded) else t for t in moving)
        convex = (term for each in tangents for term in terms_of(each))
        return [rewritten(t, lambda e: expression_of(evaluated(e, values))) for t in convex]

    def is_plainly_feasible(self, point: Mapping[str, Array]) -> bool:
        """Whether the factors meet their constraints with no allowance for rounding."""
        for term in self.constraints:
            if not names_in(term).isdisjoint(self.factors):
                if term._branches:
                    return False
                fixed = rewritten(term, lambda e: expression_of(evaluated(e, point)))
                for function, argument in fixed._lowered(self._lowering):
                    if not np.array_equal(function.project(z := argument({})), z):
                        return False
        return True


def lifted(terms: Iterable[Term], layout: Layout) -> tuple[list[Term], dict[str, Product]]:
    """The terms with a new block in place of each outermost product; and those, by its name."""
    products: dict[str, Product] = {}

    def lift(node: Expression) -> Expression:
        if _is_product(node):
            name, shape = f"({node})", shape_of(node, layout)
            products[name] = node
            return Block(name, shape=shape) if shape else Block(name, shape=1).sum()
        other = copy.copy(node)
        other._operands = tuple(map(lift, node._operands))
        return other

    return [rewritten(term, lift) for term in terms], products


def _is_product(node: Expression) -> TypeGuard[Product]:
    return isinstance(node, Product) and all(side.names for side in node._operands)


def _products(term: Term) -> list[Product]:
    return [node for each in term._expressions() for node in nodes_of(each) if _is_product(node)]


def _cofactors(products: Iterable[Expression]) -> dict[str, set[str]]:
    """For each factor, the blocks that it multiplies."""
    cofactors: dict[str, set[str]] = {}
    for product in products:
        left, right = (side.names for side in product._operands)
        if both := [name for name in left if name in right]:
            raise ValueError(
                f"{product} has {both[0]} on both sides, so holding one side leaves nothing "
                "convex: use two blocks, or ridge or quad_form for a square"
            )
        for own, others in ((right, left), (left, right)):
            for name in own:
                cofactors.setdefault(name, set()).update(others)
    return cofactors


def _turns(cofactors: Mapping[str, set[str]]) -> list[frozenset[str]]:
    """Each turn moves as many factors as it can, first those that have not yet moved."""
    turns, waiting = [], list(cofactors)
    while waiting:
        moving: set[str] = set()
        for name in (*waiting, *cofactors):
            if moving.isdisjoint(cofactors[name]):
                moving.add(name)
        turns.append(frozenset(cofactors.keys() - moving))
        waiting = [name for name in waiting if name not in moving]
    return turns or [frozenset()]
