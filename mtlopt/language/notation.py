"""An expression as nested lists that JSON can hold, and back: `["-", ["block", "V"], ...]`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix, dense
from mtlopt.data.tasks import Tasks
from mtlopt.language.expressions import (
    Addition,
    Block,
    Constant,
    Elementwise,
    Expression,
    MatrixProduct,
    Product,
    Rearranged,
    Total,
    expression_of,
)
from mtlopt.language.layout import Layout
from mtlopt.language.predicting import predictions
from mtlopt.language.stacking import Stack
from mtlopt.language.traversal import shape_of


def written(
    expression: Expression, key_of: Callable[[Matrix | Tasks], Any], layout: Layout
) -> list[Any]:
    """`key_of` stores an array or a data set, and gives what it is then known by."""
    parts = [written(operand, key_of, layout) for operand in expression._operands]
    match expression:
        case Block(_own=tuple(shape)):
            return ["block", *expression.names, shape, *["symmetric"] * expression._symmetric]
        case Block() if layout.of(expression._name) is not layout:  # of other data than the first
            return ["block", *expression.names, shape_of(expression, layout)]
        case Block():
            return ["block", *expression.names, *["shared"] * expression._shared]
        case Constant(value=value):
            return ["constant", key_of(value), value.shape]
        case Addition():
            return ["+" if expression.sign > 0 else "-", *parts]
        case Product():
            return [expression._sign, *parts]
        case Rearranged(how="T"):
            return ["T", *parts]
        case Rearranged(how="reshape" | "index" as how):
            return [how, *parts, [_written_key(key) for key in expression.argument]]
        case Total(_method="sum"):
            return ["sum", *parts, _written_key(expression.axis), expression.keepdims]
        case Stack():
            return [expression.how, *parts]
        case predictions():
            return ["predictions", *parts, key_of(expression._data)]
    raise ValueError(f"cannot write out {expression}")


class Reader:
    """The inverse of `written`. It refuses a part of over `most` entries before building on it."""

    def __init__(self, stored: Callable[[Any], Any], layout: Layout | None, most: int) -> None:
        self._stored, self._layout, self._most = stored, layout, most

    def read(self, tree: Any, *, infinite: bool = False, sparse: bool = False) -> Expression:
        """A constant may be `infinite` as a bound, and stays `sparse` in a matrix product."""
        expression = self._built(tree, infinite)
        if not (sparse and isinstance(expression, Constant)):
            self._require_room(self.shape_of(expression))
        return expression

    def shape_of(self, expression: Expression) -> tuple[int, ...]:
        return shape_of(expression, self._layout)

    def _built(self, tree: Any, infinite: bool) -> Expression:
        match tree:
            case ["block", str(name)]:
                return Block(name)
            case ["block", str(name), "shared"]:
                return Block(name, shared=True)
            case ["block", str(name), list(shape)]:
                return Block(name, shape=shape)
            case ["block", str(name), list(shape), "symmetric"]:
                return Block(name, shape=shape, symmetric=True)
            case ["constant", str(key), list(shape)]:
                value = self._stored(key)
                value = value if sp.issparse(value) else dense(value).reshape(shape).astype(float)
                return expression_of(value, infinite=infinite)
            case ["+" | "-" as sign, left, right]:
                return Addition(self.read(left), self.read(right), 1 if sign == "+" else -1)
            case ["*", left, right]:
                return Elementwise(self.read(left), self.read(right))
            case ["@", left, right]:
                return MatrixProduct(self.read(left, sparse=True), self.read(right, sparse=True))
            case ["T", operand]:
                return self.read(operand).T
            case ["reshape", operand, list(shape)]:
                return self.read(operand).reshape(shape)
            case ["index", operand, list(keys)]:
                return self._indexed(self.read(operand), tuple(map(_read_key, keys)))
            case ["sum", operand, int() | None as axis, keepdims]:
                return self.read(operand).sum(axis, keepdims)
            case ["hstack" | "vstack" as how, *parts]:
                return Stack(how, map(self.read, parts))
            case ["predictions", operand, int(key)]:
                return predictions(self._stored(key), self.read(operand))
        raise ValueError(f"{tree!r:.60} is no expression")

    def _indexed(self, operand: Expression, keys: tuple[Any, ...]) -> Expression:
        """Two short lists of indices can broadcast to a huge array."""
        lists = [key for key in keys if isinstance(key, np.ndarray) and key.dtype != bool]
        self._require_room(np.broadcast_shapes(*(key.shape for key in lists)))
        return operand[keys]

    def _require_room(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > self._most:
            raise ValueError(f"an expression has the shape {shape}, over {self._most:,} entries")


def _written_key(key: Any) -> Any:
    if isinstance(key, slice):
        return {side: _written_key(getattr(key, side)) for side in ("start", "stop", "step")}
    return "..." if key is Ellipsis else np.asarray(key).tolist()


def _read_key(key: Any) -> Any:
    if isinstance(key, dict):
        return slice(key["start"], key["stop"], key["step"])
    return Ellipsis if key == "..." else np.array(key) if isinstance(key, list) else key
