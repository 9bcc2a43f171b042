"""The sum whose dual bounds one part of a row budget's supports.

Rows that none of its supports has are held at zero. And Fenchel's inequality needs no convexity, so
a ridge on the budget's own block may be replaced by itself on the part's supports, and infinity off
them. Its conjugate is then the most that any one support can give:

    the sum of |y_j|^2 / (4 a_j) over the rows inside, and over the `slots` largest free ones.

That is the dual of the perspective relaxation (Frangioni and Gentile, 2006).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.partition import Node
from mtlopt.functions.residuals import Square
from mtlopt.linalg.rounding import Rounded, total
from mtlopt.sums.form import Form, Summand


@dataclass(frozen=True, eq=False)
class _SquareOnSupports(Square):
    """Only its conjugate differs from a ridge's, so it serves for lower bounds alone."""

    node: Node

    def rounded_conjugate(self, y: Array) -> Rounded:
        inside, free, slots = self.node
        costs = np.sum(y * self.per_weight(y), axis=1) / 4
        if not np.isfinite(costs).all():
            return Rounded(math.inf)
        # No term is negative, so each support's sum has the same relative error.
        largest = np.sort(costs[free])[len(free) - slots :]
        return total(np.append(costs[inside], largest), y.shape[1] + 3)


def budgets_ridge(form: Form) -> Summand | None:
    """The first plain ridge on the very block whose rows are counted."""
    assert form.budget is not None
    name = form.budget.argument.lone
    ridges = (s for s in form.summands if type(s.function) is Square and s.branch is None)
    return next((s for s in ridges if name and s.argument.lone == name), None)


def on_part(form: Form, node: Node) -> Form:
    restricted = form.restricted(node.allowed)
    if (ridge := budgets_ridge(form)) is None or len(ridge.argument.shape) != 2:
        return restricted
    bounding = replace(ridge, function=_SquareOnSupports(node, weights=ridge.function.metric))
    return restricted.with_summands(bounding if s is ridge else s for s in restricted.summands)
