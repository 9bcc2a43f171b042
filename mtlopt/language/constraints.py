"""Constraints. Add one to an objective like any other term."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mtlopt.arrays import Array, dense, nonnegative_number, positive_integer
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.sets import Box, NuclearBall, RowBudget
from mtlopt.language.affine_maps import lowered
from mtlopt.language.comparisons import Comparison
from mtlopt.language.constants import checked_bound
from mtlopt.language.expressions import Addition, Constant, Expression
from mtlopt.language.layout import Layout, Lowering, labels_of
from mtlopt.language.matching import Matching
from mtlopt.language.penalty import BuiltIn
from mtlopt.language.shapes import broadcast
from mtlopt.language.terms import Definition, Term
from mtlopt.language.traversal import operands_of, shape_of
from mtlopt.linalg.affine import Affine

_LATEX = {"<=": r"\le", ">=": r"\ge", "==": "="}


class Constraint(BuiltIn):
    _constrains = True

    def project(self, W: Array) -> Array:
        """The nearest point that meets it."""
        return self._function.project(W)


class box(Constraint):
    """`lower <= W <= upper`. Each bound is a number, a number for each feature, or d x T."""

    symbol = r"[\,l \le % \le u\,]"

    def __init__(
        self,
        block: Expression,
        lower: Any = -math.inf,
        upper: Any = math.inf,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(block, name=name)
        self._given = self._checked(lower, "lower"), self._checked(upper, "upper")
        self._labels = labels_of(lower), labels_of(upper)
        self._take(*self._given)

    def _take(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = np.broadcast_arrays(lower, upper)
        is_crossed = (lower > upper) & (not any(map(any, self._labels)))  # or not yet in order
        if np.any(is_crossed | np.isposinf(lower) | np.isneginf(upper)):
            raise ValueError(f"{self.name} is empty: lower exceeds upper")
        self._function = Box(self.lower.copy(), self.upper.copy())

    def _matched(self, matching: Matching) -> Term:
        term: Any = super()._matched(matching)
        if any(map(any, self._labels)):
            axes, name = matching.axes(self.block), f"{self.name}'s bounds"
            pairs = zip(self._given, self._labels, strict=True)
            term._labels = (), ()
            term._take(*(matching.array(bound, labels, axes, name) for bound, labels in pairs))
        return term

    def _checked(self, bound: Any, side: str) -> Array:
        if (array := checked_bound(bound, f"{self.name}'s {side}")).ndim > 2:
            raise ValueError(f"{self.name}'s {side} must be a number, vector or matrix")
        return array if array.ndim == 2 else array.reshape(array.size, 1)

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        if any(n not in (1, m) for n, m in zip(self.lower.shape, shape, strict=True)):
            raise ValueError(
                f"{self.name}'s bounds have shape {self.lower.shape}, but the block has {shape}"
            )
        return True

    def _layout(self) -> Layout:
        d, T = self.lower.shape
        columns = [labels[1] for labels in self._labels if labels[1:] and labels[1]]
        return Layout(d if d > 1 else 6, columns[0] if columns else tuple(range(T if T > 1 else 4)))


class constraint(box):
    """A comparison, as a term. One with a constant is a box, which solvers meet exactly."""

    def __init__(self, comparison: Comparison, *, name: str | None = None) -> None:
        left, relation, right = comparison.left, comparison.relation, comparison.right
        self.comparison, self.symbol = (
            comparison,
            rf"[\,{left.latex()} {_LATEX[relation]} {right.latex()}\,]",
        )
        self._bound = dense(right.value) if isinstance(right, Constant) else np.zeros(())
        block = left if isinstance(right, Constant) else left - right
        lower, upper = (
            self._bound if relation in (own, "==") else end
            for own, end in ((">=", -math.inf), ("<=", math.inf))
        )
        super().__init__(block, lower, upper, name=name)

    @property
    def _default_name(self) -> str:
        return repr(self.comparison)

    def _matched(self, matching: Matching) -> Term:
        given = Addition(self.comparison.left, self.comparison.right, -1)
        if (both := matching.resolved(given)) is given:
            return self
        left, right = operands_of(both)
        return constraint(Comparison(left, self.comparison.relation, right), name=self.name)

    def _latex(self) -> str:
        return str(self.symbol)

    def _matrix(self, lowering: Lowering) -> Expression:
        """The constant broadcasts as in NumPy, so it may widen the left side too."""
        own = shape_of(self.block, lowering.layout)
        shape: Any = broadcast(self.comparison, own, self._bound.shape)
        wide = self.block if shape == own else self.block + np.zeros(shape)
        return wide if len(shape) == 2 else wide.reshape(-1, 1)

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        argument = lowered(self._matrix(lowering), lowering)
        is_free = np.isneginf(self.lower).all() and np.isposinf(self.upper).all()
        return [] if is_free else [(self._box(lowering), argument)]

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        return Definition(self._matrix(lowering)._evaluated(variables), self._box(lowering).cvxpy)

    def _box(self, lowering: Lowering) -> Box:
        """Against a matrix, a vector runs along each row, and not down each column as in `box`."""
        is_row = self._bound.ndim == 1 and len(shape_of(self.block, lowering.layout)) == 2
        return Box(
            *(bound.T.copy() if is_row else bound.copy() for bound in (self.lower, self.upper))
        )


class nonnegative(box):
    """Every entry is at least zero."""

    symbol = r"[\,% \ge 0\,]"

    def __init__(self, block: Expression, *, name: str | None = None) -> None:
        super().__init__(block, 0.0, name=name)


class nuclear_ball(Constraint):
    """The sum of singular values is at most `radius`."""

    def __init__(self, block: Expression, radius: float, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.radius = nonnegative_number(radius, "radius")
        self.symbol = rf"[\,\|%\|_* \le {self.radius:g}\,]"
        self._function = NuclearBall(self.radius)


class at_most_rows(Constraint):
    """At most k rows are non-zero. This is not convex: it is solved by branch and bound."""

    def __init__(self, block: Expression, k: int, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.k = positive_integer(k, "k")
        self.symbol = rf"[\,\|%\|_{{2,0}} \le {self.k}\,]"
        self._function = RowBudget(self.k)

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        return self.k < shape[0]

    def _layout(self) -> Layout:
        return Layout(self.k + 3, (0, 1, 2))
