"""Blocks, and the expressions of them that terms act on. Each means what it does in NumPy.

Here each kind has its text, its shape and its definition, on arrays of NumPy or CVXPY. It is
written again in `affine_maps`, as it is lowered, so that either can catch a mistake in the other.
"""

import numbers
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from mtlopt.arrays import Array, Matrix, as_floats, boolean, dense, positive_integer
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Shape
from mtlopt.language import numpy_functions
from mtlopt.language.comparisons import Comparison
from mtlopt.language.constants import checked_constant, checked_factor
from mtlopt.language.indexing import checked_index, rearranged, rearranged_text, source_positions
from mtlopt.language.layout import Labels, Layout, labels_of
from mtlopt.language.likeness import is_alike
from mtlopt.language.printing import latex_text
from mtlopt.language.shapes import Known, broadcast, is_known, matmul, reduced

_RESERVED = ("intercept", "support")
# How tightly each kind binds, for its brackets.
_SUM, _PRODUCT, _ATOM = range(3)


class Expression:
    """An array of at most two axes that depends on blocks."""

    # So that an array or a DataFrame on the left gives way to the reflected operators.
    __array_ufunc__, __pandas_priority__, __iter__ = None, 5000, None

    _operands: tuple["Expression", ...] = ()
    _binding = _ATOM

    def _of(self, *operands: "Expression") -> None:
        self._operands = operands
        self._shape(None)  # so that a mistake is named as soon as it can be known

    @property
    def names(self) -> tuple[str, ...]:
        """The blocks in it."""
        return tuple(dict.fromkeys(name for part in self._operands for name in part.names))

    @property
    def T(self) -> "Expression":
        return Rearranged(self, "T", None)

    def reshape(self, *shape: Any) -> "Expression":
        """In NumPy's order, row by row."""
        return Rearranged(self, "reshape", tuple(np.ravel(shape).tolist()))

    def sum(self, axis: int | None = None, keepdims: bool = False) -> "Expression":
        return Total(self, axis, boolean(keepdims, "keepdims"))

    def mean(self, axis: int | None = None, keepdims: bool = False) -> "Expression":
        return Mean(self, axis, boolean(keepdims, "keepdims"))

    def latex(self) -> str:
        return self._text(latex=True)

    def _text(self, latex: bool) -> str:
        raise NotImplementedError

    def _bracketed(self, binding: int, latex: bool) -> str:
        return self._text(latex) if self._binding >= binding else f"({self._text(latex)})"

    def _shape(self, layout: Layout | None) -> Known:
        """As much as is known of it, which with a layout is all."""
        raise NotImplementedError

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        """By its definition. The values may be NumPy's, CVXPY's, or other expressions."""
        raise NotImplementedError

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return numpy_functions.applied(function, arguments, options, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return numpy_functions.as_array(self, sys._getframe(1).f_globals.get("__name__", ""))

    def __add__(self, other: Any) -> "Expression":
        return NotImplemented if _is_term(other) else Addition(self, expression_of(other), 1)

    def __radd__(self, other: Any) -> "Expression":
        is_start = isinstance(other, int) and other == 0  # of sum()
        return self if is_start else Addition(expression_of(other), self, 1)

    def __sub__(self, other: Any) -> "Expression":
        return NotImplemented if _is_term(other) else Addition(self, expression_of(other), -1)

    def __rsub__(self, other: Any) -> "Expression":
        return Addition(expression_of(other), self, -1)

    def __neg__(self) -> "Expression":
        return -1 * self

    def __mul__(self, other: Any) -> "Expression":
        return Elementwise(self, other) if isinstance(other, Expression) else self.__rmul__(other)

    def __rmul__(self, other: Any) -> "Expression":
        return Elementwise(expression_of(checked_factor(other)), self)

    def __truediv__(self, other: Any) -> "Expression":
        if isinstance(other, Expression) or not (divisor := as_floats(other, "a divisor")).all():
            raise ValueError(f"{self} can be divided only by constants other than zero")
        return Elementwise(Constant(np.asarray(1 / divisor), labels_of(other)), self)

    def __matmul__(self, other: Any) -> "Expression":
        return MatrixProduct(self, expression_of(other))

    def __rmatmul__(self, other: Any) -> "Expression":
        return MatrixProduct(expression_of(other), self)

    def __getitem__(self, key: Any) -> "Expression":
        keys = key if isinstance(key, tuple) else (key,)
        own = tuple(map(checked_index, keys))
        masks = tuple(labels_of(k) if np.asarray(k).dtype == bool else () for k in keys)
        return Rearranged(self, "index", own, masks)

    def __le__(self, other: Any) -> Comparison:
        return Comparison(self, "<=", expression_of(other, infinite=True))

    def __ge__(self, other: Any) -> Comparison:
        return Comparison(self, ">=", expression_of(other, infinite=True))

    def __eq__(self, other: Any) -> Any:
        return Comparison(self, "==", expression_of(other)) if _is_array(other) else NotImplemented

    def __ne__(self, other: Any) -> bool:
        if not isinstance(other, Expression) and _is_array(other):
            raise TypeError(f"{self} has no values yet, so != makes neither mask nor constraint")
        return not is_alike(self, other)

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return self._text(latex=False)


class Block(Expression):
    """An unknown matrix: by default, with a row for each feature and a column for each task.

    Blocks make expressions as NumPy's arrays do: `V - E`, `2 * W`, `M * W`, `A @ W @ B`, `W.T`,
    `W[:3]`, `W.sum(axis=0)`, `W.mean()`, `W.reshape(m, n)`. Comparing one gives a constraint:
    `W >= 0`. Two blocks of one name are the same block.

    Args:
        name: Its key in a solution.
        shape: Its own shape, of one or two axes.
        shared: Whether it has one column, which broadcasts to every task.
        symmetric: Whether it equals its transpose. It then needs a square `shape`.
    """

    def __init__(
        self, name: str, *, shape: Any = None, shared: bool = False, symmetric: bool = False
    ) -> None:
        if not isinstance(name, str) or not name or name in _RESERVED:
            raise ValueError(f"a block's name must be text other than {_RESERVED}, not {name!r}")
        self._name, self._shared, self._own = name, boolean(shared, "shared"), None
        if shape is not None:
            self._own = tuple(
                positive_integer(n, f"a side of {name}") for n in np.atleast_1d(shape)
            )
            if shared or len(self._own) not in (1, 2):
                raise ValueError(f"block {name!r} takes shared=True, or a shape of one or two axes")
        self._symmetric = boolean(symmetric, "symmetric")
        if symmetric and not (self._own and self._own == self._own[:1] * 2):
            raise ValueError(f"the symmetric block {name!r} needs shape=(d, d), not {shape}")

    @property
    def names(self) -> tuple[str, ...]:
        return (self._name,)

    def _text(self, latex: bool) -> str:
        is_letter = len(self._name) == 1 and self._name.isalpha()
        return self._name if is_letter or not latex else latex_text(self._name)

    def _shape(self, layout: Layout | None) -> Known:
        d, T = layout.of(self._name).shape if layout else (None, None)
        return self._own or (d, 1 if self._shared else T)

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        return values[self._name]


class Constant(Expression):
    """Its labels count once `Matching` has met them with the data's."""

    def __init__(self, value: Matrix, labels: Labels = ()) -> None:
        self.value, self.labels = value, labels if any(labels) else ()

    def _text(self, latex: bool) -> str:
        return f"[{'x'.join(map(str, self.value.shape))}]" if self.value.ndim else f"{self.value:g}"

    def _shape(self, layout: Layout | None) -> Known:
        return self.value.shape

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        return dense(self.value)


class Addition(Expression):
    _binding = _SUM

    def __init__(self, left: Expression, right: Expression, sign: int) -> None:
        self.sign = sign
        self._of(left, right)

    def _text(self, latex: bool) -> str:
        left, right = self._operands
        rest = (
            f"+ {right._text(latex)}" if self.sign > 0 else f"- {right._bracketed(_PRODUCT, latex)}"
        )
        return f"{left._text(latex)} {rest}"

    def _shape(self, layout: Layout | None) -> Known:
        return broadcast(self, *(part._shape(layout) for part in self._operands))

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        left, right = (part._evaluated(values) for part in self._operands)
        return left + right if self.sign > 0 else left - right


class Product(Expression):
    """Affine where one side is a constant. Where neither is, it is solved in convex stages."""

    _binding, _sign = _PRODUCT, "*"

    def __init__(self, left: Expression, right: Expression) -> None:
        self._of(left, right)

    def _text(self, latex: bool) -> str:
        left, right = self._operands
        sign = {"*": r"\circ", "@": r"\,"}[self._sign] if latex else self._sign
        return f"{left._bracketed(_PRODUCT, latex)} {sign} {right._bracketed(_ATOM, latex)}"


class Elementwise(Product):
    def _shape(self, layout: Layout | None) -> Known:
        return broadcast(self, *(part._shape(layout) for part in self._operands))

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        left, right = (part._evaluated(values) for part in self._operands)
        if not (_is_cvxpy(left) or _is_cvxpy(right)):
            return left * right
        return cp.multiply(left, right)


class MatrixProduct(Product):
    _sign = "@"

    def _shape(self, layout: Layout | None) -> Known:
        return matmul(self, *(part._shape(layout) for part in self._operands))

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        left, right = (
            p.value if isinstance(p, Constant) else p._evaluated(values) for p in self._operands
        )
        return left @ right


class Rearranged(Expression):
    """Entries picked or moved: `how` is "T", "reshape" or "index"."""

    def __init__(
        self, operand: Expression, how: str, argument: Any, mask_labels: tuple[Labels, ...] = ()
    ) -> None:
        self.how, self.argument = how, argument
        self.mask_labels = mask_labels if any(map(any, mask_labels)) else ()
        self._of(operand)

    def positions(self, shape: Shape) -> Array:
        """Where each entry of the result is in the ravelled operand."""
        try:
            positions = source_positions(shape, self.how, self.argument)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self} does not fit {self._operands[0]}, of shape {shape}: {error}"
            ) from None
        if positions.ndim > 2:
            raise ValueError(f"{self} has shape {positions.shape}: it needs at most two axes")
        return positions

    def _text(self, latex: bool) -> str:
        operand = self._operands[0]._bracketed(_ATOM, latex)
        return rearranged_text(operand, self.how, self.argument, latex)

    def _shape(self, layout: Layout | None) -> Known:
        shape = self._operands[0]._shape(layout)
        if is_known(shape):
            return self.positions(shape).shape
        return shape[::-1] if shape is not None and self.how == "T" else None

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        value = self._operands[0]._evaluated(values)
        if not _is_cvxpy(value):
            return rearranged(value, self.how, self.argument)
        positions = self.positions(value.shape)
        return value.flatten(order="C")[positions.ravel()].reshape(positions.shape, order="C")


class Total(Expression):
    _method = "sum"

    def __init__(self, operand: Expression, axis: int | None, keepdims: bool) -> None:
        self.axis, self.keepdims = axis, keepdims
        self._of(operand)

    def _text(self, latex: bool) -> str:
        rest = f".{self._method}({'' if self.axis is None else f'axis={self.axis}'})"
        return self._operands[0]._bracketed(_ATOM, latex) + (latex_text(rest) if latex else rest)

    def _shape(self, layout: Layout | None) -> Known:
        shape = self._operands[0]._shape(layout)
        return reduced(self, self._operands[0], shape, self.axis, self.keepdims)

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        method = getattr(self._operands[0]._evaluated(values), self._method)
        return method(axis=self.axis, keepdims=self.keepdims)


class Mean(Total):
    """`Matching` makes a sum of it, once the data has said how many entries there are."""

    _method = "mean"


def expression_of(value: Any, *, infinite: bool = False) -> Expression:
    if isinstance(value, Expression):
        return value
    return Constant(checked_constant(value, infinite=infinite), labels_of(value))


def sum_of_blocks(names: Iterable[str]) -> Expression:
    return reduce(add, map(Block, dict.fromkeys(names)))


def _is_array(value: Any) -> bool:
    return isinstance(value, Expression | numbers.Real | list) or hasattr(value, "shape")


def _is_term(value: Any) -> bool:
    return hasattr(type(value), "_is_of_objective")


def _is_cvxpy(value: Any) -> bool:
    return hasattr(value, "is_dcp")
