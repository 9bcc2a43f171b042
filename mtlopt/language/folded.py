"""Folded concave penalties: a concave, rising function p of the size s of each piece of a norm.

p lies below its tangent, so p(s0) + p'(s0) (s - s0) is a weighted norm that lies above the penalty
and touches it at s0. That is the local linear approximation of Zou and Li (2008).

Of singular values such a weighted sum is not convex. There p(s) = a s - h(s) for a convex h, and
the sum of h over them is convex too. So the nuclear norm less that sum's tangent plane lies above
the penalty and touches it: a step of the difference-of-convex algorithm.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array, one_of, positive_number
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.lp_norms import lp_norms
from mtlopt.functions.norms import ColumnNorms, RowMaxima, row_norms
from mtlopt.functions.residuals import Absolute
from mtlopt.language.expressions import Expression
from mtlopt.language.groups import group_sparse
from mtlopt.language.layout import Lowering
from mtlopt.language.penalties import column_sparse, l1, nuclear, row_max, row_sparse
from mtlopt.language.penalty import BuiltIn
from mtlopt.language.printing import latex_text
from mtlopt.language.quadratics import inner
from mtlopt.language.terms import Objective, Term, varied
from mtlopt.language.traversal import evaluated
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.rounding import Rounded, total


class _Pieces(NamedTuple):
    """The size of each piece of a matrix, and the norm that is their weighted sum."""

    sizes: Any
    function: Any


_PIECES: dict[tuple[type, str], _Pieces] = {
    (l1, "entries"): _Pieces(np.abs, Absolute),
    (l1, "rows"): _Pieces(lambda Z: np.abs(Z).sum(axis=1, keepdims=True), Absolute),
    (row_sparse, "rows"): _Pieces(None, None),  # the term itself knows its p
    (row_max, "rows"): _Pieces(lambda Z: np.abs(Z).max(axis=1, keepdims=True), RowMaxima),
    (column_sparse, "columns"): _Pieces(lambda Z: row_norms(Z.T)[None], ColumnNorms),
    (group_sparse, "groups"): _Pieces(None, None),  # the term itself knows its groups
    (nuclear, "singular values"): _Pieces(lambda Z: spectral.svd(Z, vectors=False)[None], None),
}


class _Reweighted(BuiltIn):
    degree = 1

    def __init__(self, block: Expression, function: Function, name: str) -> None:
        super().__init__(block, name=name)
        self._function = function

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        return bool(np.any(self._function.growth))


class Folded(Term):
    """The sum of p(s) over a norm's pieces, where p'(0) is the norm's weight on that piece."""

    def __init__(self, norm: Term, over: str | None, name: str | None) -> None:
        if not (ways := [way for kind, way in _PIECES if kind is type(norm)]):
            raise TypeError(
                f"{type(self).__name__} takes a multiple of l1, row_sparse, row_max, "
                f"column_sparse, group_sparse or nuclear, such as 2 * l1(W), not {norm!r}"
            )
        self.norm: Any = norm
        self.over = ways[0] if over is None else one_of(over, f"over, for {norm.name},", ways)
        super().__init__(norm.block, name=name)

    @property
    def _default_name(self) -> str:
        return f"{type(self).__name__}({self.norm.name})"

    def _cost(self, s: Array, a: Array) -> Array:
        raise NotImplementedError

    def _slope(self, s: Array, a: Array) -> Array:
        raise NotImplementedError

    def _sizes_and_weights(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        Z, norm = np.atleast_1d(evaluated(self.block, values)), self.norm
        Z, a = Z.reshape(len(Z), -1), norm.weight * getattr(norm, "weights", np.ones(()))
        if self.over == "groups":
            return np.array([np.linalg.norm(Z[group]) for group in norm.groups]), a
        sizes = _PIECES[type(norm), self.over].sizes
        return sizes(Z) if sizes else lp_norms(Z, norm.p), a.reshape(-1, 1)

    def _tangent(self, values: Mapping[str, Array]) -> Term | Objective:
        """Up to a constant, what is convex, lies above this term and touches it at these values."""
        sizes, a = self._sizes_and_weights(values)
        slopes = self._slope(sizes, a)
        if self.over == "groups":
            return varied(self.norm, weights=slopes, weight=self.weight, name=self.name)
        if self.over == "singular values":
            Z = np.atleast_1d(evaluated(self.block, values))
            U, _, Vt = spectral.svd(Z.reshape(len(Z), -1))
            plane = inner((U * (slopes - a)) @ Vt, self.block, name=f"the tangent of {self.name}")
            return self.weight * (varied(self.norm, block=self.block, name=self.name) + plane)
        function = (_PIECES[type(self.norm), self.over].function or self.norm._weighted)(
            weights=slopes
        )
        return self.weight * _Reweighted(self.block, function, self.name)

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        sizes, a = self._sizes_and_weights(values)
        longest = np.size(evaluated(self.block, values))  # bounds the additions in one size
        return total(self._cost(sizes, a), longest + 8)

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        raise ValueError(f"{self.name} is not convex: only Problem takes it")

    def _latex(self) -> str:
        factor = "" if self.weight == 1 else rf"{self.weight:g}\,"
        return f"{factor}{latex_text(type(self).__name__)}({self.norm._latex()})"

    def __repr__(self) -> str:
        is_default = self.name == self._default_name
        text = f"{type(self).__name__}({self.norm!r})" if is_default else self.name
        return text if self.weight == 1 else f"{self.weight:g} * {text}"


class mcp(Folded):
    """Zhang's minimax concave penalty: `a s - s^2 / (2 gamma)` up to `s = gamma a`, and then flat.

    Args:
        norm: `a` times `l1`, `row_sparse`, `row_max`, `column_sparse`, `group_sparse` or
            `nuclear`. The size of each entry, row, column, group or singular value is an s.
        gamma: Any positive number. The larger, the nearer the norm itself.
        over: On `l1`, "rows" takes each row's l1 norm as s.
        name: The term's name.
    """

    def __init__(
        self, norm: Term, gamma: float = 3.0, *, over: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(norm, over, name)
        self.gamma = positive_number(gamma, "gamma")

    def _cost(self, s: Array, a: Array) -> Array:
        s = np.minimum(s, self.gamma * a)
        return s * (a - s / (2 * self.gamma))

    def _slope(self, s: Array, a: Array) -> Array:
        return np.maximum(a - s / self.gamma, 0.0)


class scad(Folded):
    """Fan and Li's SCAD: its slope is `a` up to `s = a`, and falls evenly to 0 at `s = gamma a`.

    `gamma` must exceed 2. The other arguments are those of `mcp`.
    """

    def __init__(
        self, norm: Term, gamma: float = 3.7, *, over: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(norm, over, name)
        self.gamma = positive_number(gamma, "gamma")
        if self.gamma <= 2:
            raise ValueError(f"scad's gamma must exceed 2, but is {self.gamma:g}")

    def _cost(self, s: Array, a: Array) -> Array:
        s = np.minimum(s, self.gamma * a)
        return a * s - np.maximum(s - a, 0.0) ** 2 / (2 * (self.gamma - 1))

    def _slope(self, s: Array, a: Array) -> Array:
        return np.clip((self.gamma * a - s) / (self.gamma - 1), 0.0, a)


class capped(Folded):
    """`a min(s, cap)`. The other arguments are those of `mcp`."""

    def __init__(
        self, norm: Term, cap: float, *, over: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(norm, over, name)
        self.cap = positive_number(cap, "cap")

    def _cost(self, s: Array, a: Array) -> Array:
        return a * np.minimum(s, self.cap)

    def _slope(self, s: Array, a: Array) -> Array:
        return a * (s < self.cap)
