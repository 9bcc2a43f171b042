"""Linear terms and quadratic forms."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array, as_floats
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.linear import Linear
from mtlopt.language.convexity import Quadratic
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering, labels_of
from mtlopt.language.penalty import Penalty, Simple
from mtlopt.linalg.affine import Affine


class inner(Simple):
    """The sum of `C * W`, for a constant C of W's shape."""

    symbol = r"\langle C, % \rangle"
    degree = 1

    def __init__(self, C: Any, block: Expression, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.C, self._labels = as_floats(C, f"{self.name}'s C"), labels_of(C)
        self._function = Linear(self.C.reshape(len(np.atleast_1d(self.C)), -1))

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        if self.C.ndim > 2 or self._function.gradient(self.C).shape != shape:
            raise ValueError(
                f"{self.name}'s C has shape {self.C.shape}, but {self.block} has {shape}"
            )
        lowering.layout.require_order(self._labels, f"{self.name}'s C")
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
        self.R = (given + given.T) / 2
        self._sizes, self._operations = np.abs(self.R), int((given != given.T).any())

    def value(self, W: Array) -> float:
        return float(np.vdot(W @ self.R, W))

    def cvxpy(self, W: Any) -> Any:
        import cvxpy as cp

        values, vectors = np.linalg.eigh(self.R)
        return cp.sum_squares(W @ (vectors * np.sqrt(np.maximum(values, 0.0))))

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        argument = self._matrix(lowering)._lowered(lowering)
        if len(self.R) != argument.shape[1]:
            raise ValueError(
                f"{self.name}'s R has shape {self.R.shape}, but {self.block} has {argument.shape}"
            )
        for labels in self._labels:
            lowering.layout.require_order((None, labels), f"{self.name}'s R")
        form = Quadratic(self.R, self._sizes, self._operations)
        return [(form, argument)] if self.R.any() else []

    def _layout(self) -> Layout:
        return Layout(3, tuple(range(len(self.R))))
