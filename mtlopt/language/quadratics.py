"""Linear terms and quadratic forms."""

from typing import Any, Self

import numpy as np

from mtlopt.arrays import Array, as_floats
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.linear import Linear
from mtlopt.language.affine_maps import lowered
from mtlopt.language.convexity import Quadratic
from mtlopt.language.expressions import Constant, Elementwise, Expression, Total
from mtlopt.language.layout import Layout, Lowering, labels_of
from mtlopt.language.matching import Matching
from mtlopt.language.penalty import BuiltIn, Penalty
from mtlopt.language.terms import Scalar, Term, negative_of, varied
from mtlopt.language.traversal import operands_of, shape_of
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Affine


class inner(BuiltIn):
    """The sum of `C * W`, for a constant C of W's shape."""

    symbol = r"\langle C, % \rangle"
    degree = 1
    _is_linear = True
    #: A name that we made, and that may be numbered like a default one.
    _given_name = ""

    def __init__(self, C: Any, block: Expression, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.C, self._labels = as_floats(C, f"{self.name}'s C"), labels_of(C)
        self._function = Linear(_as_matrix(self.C))

    @property
    def _default_name(self) -> str:
        return self._given_name or super()._default_name

    def __neg__(self) -> Self:
        name, function = negative_of(self.name), Linear(_as_matrix(-self.C))
        symbol = self.symbol[1:] if self.symbol[0] == "-" else f"-{self.symbol}"
        changes = {"name": name, "_given_name": name, "symbol": symbol}
        return varied(self, C=-self.C, _function=function, **changes)

    def _matched(self, matching: Matching) -> Term:
        term = super()._matched(matching)
        if not any(self._labels):
            return term
        C = matching.array(self.C, self._labels, matching.axes(self.block), f"{self.name}'s C")
        return varied(term, C=C, _labels=(), _function=Linear(_as_matrix(C)))

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        if self.C.ndim > 2 or self._function.gradient(self.C).shape != shape:
            raise ValueError(
                f"{self.name}'s C has shape {self.C.shape}, but {self.block} has {shape}"
            )
        return bool(self.C.any())

    def _layout(self) -> Layout:
        d, T = self._function.gradient(self.C).shape
        return Layout(d, tuple(range(T)))


class quad_form(Penalty):
    """`tr(W R W')`, for a square R with a row for each column of W.

    R may be indefinite, if a squared loss and the other quadratics of W make the sum convex.
    """

    symbol = r"\mathrm{tr}((%) R (%)^\top)"
    degree = 2

    def __init__(self, block: Expression, R: Any, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        given, self._labels = as_floats(R, f"{self.name}'s R"), labels_of(R)
        if given.ndim != 2 or len(given) != len(given.T):
            raise ValueError(f"{self.name}'s R must be square, but has shape {given.shape}")
        rows, columns = self._labels or (None, None)
        if rows and columns and rows != columns and set(rows) == set(columns):
            given, self._labels = given[:, [columns.index(row) for row in rows]], (rows, rows)
        self.R, self._operations = (given + given.T) / 2, int((given != given.T).any())

    def _matched(self, matching: Matching) -> Term:
        term = super()._matched(matching)
        if not any(self._labels):
            return term
        rows, columns = self._labels
        axes = matching.axes(self.block)[1:] * 2
        R = matching.array(self.R, (rows or columns, columns or rows), axes, f"{self.name}'s R")
        return varied(term, R=R, _labels=())

    def value(self, W: Array) -> float:
        return float(np.vdot(W @ self.R, W))

    def cvxpy(self, W: Any) -> Any:
        values, vectors = spectral.eigh(self.R)
        return cp.sum_squares(W @ (vectors * np.sqrt(np.maximum(values, 0.0))))

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        argument = lowered(self._matrix(lowering), lowering)
        if len(self.R) != argument.shape[1]:
            raise ValueError(
                f"{self.name}'s R has shape {self.R.shape}, but {self.block} has {argument.shape}"
            )
        form = Quadratic(self.R, np.abs(self.R), self._operations)
        return [(form, argument)] if self.R.any() else []

    def _layout(self) -> Layout:
        return Layout(3, tuple(range(len(self.R))))


def as_inner(term: Scalar, matching: Matching) -> Term:
    """A multiple of a whole sum acts on what is summed, where solvers see its structure."""
    term.require_one_number(shape_of(term.block, matching.layout))
    block, factor = matching.resolved(term.block), 1.0
    while isinstance(block, Elementwise | Total):
        first, *others = operands_of(block)
        if isinstance(block, Total):
            block = first
            break
        if not isinstance(first, Constant) or first.value.ndim:
            break
        block, factor = others[0], factor * float(first.value)
    linear = inner(np.full(shape_of(block, matching.layout), factor), block, name=term.name)
    return varied(linear, weight=term.weight, _given_name=term.name, symbol=term.block.latex())


def _as_matrix(C: Array) -> Array:
    return C if C.ndim == 2 else C.reshape(C.size, 1)
