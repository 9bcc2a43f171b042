"""An expression lowered to linear maps of the form's variables."""

import math

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix, dense
from mtlopt.functions.function import Shape
from mtlopt.language.expressions import (
    Addition,
    Block,
    Constant,
    Elementwise,
    Expression,
    Product,
    Rearranged,
    Total,
)
from mtlopt.language.layout import Lowering
from mtlopt.language.likeness import is_alike
from mtlopt.language.predicting import predictions
from mtlopt.language.rows import full_design
from mtlopt.language.stacking import Stack
from mtlopt.language.traversal import shape_of
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.designs import SharedDesign
from mtlopt.linalg.maps import Explicit, RightProduct


def lowered(expression: Expression, lowering: Lowering) -> Affine:
    """A number becomes a vector of one entry."""
    shape = shape_of(expression, lowering.layout) or (1,)
    if isinstance(expression, Product):
        return _product(expression, shape, lowering)
    parts = [lowered(operand, lowering) for operand in expression._operands]
    match expression:
        case Block():
            lowering.symmetric.update(expression.names * expression._symmetric)
            return lowering.variable(expression.names[0], shape)
        case Constant(value=value):
            return Affine(shape, offset=np.atleast_1d(dense(value)))
        case Addition(
            sign=-1, _operands=(whole, Elementwise(_operands=(Constant() as C, same)))
        ) if (
            is_alike(whole, same) and C.value.ndim and np.isin(dense(C.value), (0, 1)).all()
        ):  # the other entries, whose zeros a prox can then make exact
            return _scaled(spread(parts[0], shape), 1 - dense(C.value))
        case Addition():
            left, right = (spread(part, shape) for part in parts)
            return left + (right if expression.sign > 0 else right.scaled(-1.0))
        case Rearranged():
            positions = expression.positions(shape_of(expression._operands[0], lowering.layout))
            return parts[0].through(Explicit.taking(np.atleast_1d(positions), parts[0].shape))
        case Total():
            return _total(expression, parts[0], shape, lowering)
        case Stack():
            return _stacked(expression.how, parts, shape)
        case predictions():
            design = full_design(expression._data)
            return spread(parts[0], design.source).through(design)
    raise TypeError(f"cannot lower {expression}")


def spread(inner: Affine, shape: Shape) -> Affine:
    """Broadcast to a shape."""
    if inner.shape == (shape := shape or (1,)):
        return inner
    if not inner.names and inner.offset is not None:
        return Affine(shape, offset=np.broadcast_to(inner.offset, shape))
    if len(shape) == 2 and inner.shape == (shape[0], 1):
        return inner.through(RightProduct(np.ones((1, shape[1])), shape[0]))
    positions = np.arange(math.prod(inner.shape)).reshape(inner.shape)
    return inner.through(Explicit.taking(np.broadcast_to(positions, shape), inner.shape))


def _product(product: Expression, shape: Shape, lowering: Lowering) -> Affine:
    """Its constant side may be large and sparse, so it is not lowered itself."""
    left, right = product._operands
    constant, other = (left, right) if isinstance(left, Constant) else (right, left)
    if not isinstance(constant, Constant):
        raise ValueError(f"{product} is a product of blocks, which is not affine")
    inner = lowered(other, lowering)
    if isinstance(product, Elementwise):
        return _scaled(spread(inner, shape), constant.value)
    return _reshaped(_multiplied(inner, constant.value, constant is left), shape)


def _scaled(inner: Affine, factor: Matrix) -> Affine:
    if not factor.ndim:
        return inner.scaled(float(factor))
    diagonal = sp.diags_array(np.broadcast_to(dense(factor), inner.shape).ravel())
    return inner.through(Explicit(diagonal, inner.shape, inner.shape))


def _multiplied(inner: Affine, A: Matrix, on_left: bool) -> Affine:
    """A vector is a row on the left of a product, and a column on its right."""
    if on_left:
        inner = _reshaped(inner, (inner.shape[0], math.prod(inner.shape[1:])))
        return inner.through(SharedDesign(A.reshape(-1, A.shape[-1]), inner.shape[1]))
    inner = _reshaped(inner, (math.prod(inner.shape[:-1]), inner.shape[-1]))
    return inner.through(RightProduct(A.reshape(A.shape[0], -1), inner.shape[0]))


def _total(total: Total, inner: Affine, shape: Shape, lowering: Lowering) -> Affine:
    kept = shape_of(Total(total._operands[0], total.axis, keepdims=True), lowering.layout)
    copies = np.broadcast_to(np.arange(math.prod(kept)).reshape(kept), inner.shape)
    return inner.through(Explicit(Explicit.taking(copies, kept).matrix().T, inner.shape, shape))


def _stacked(how: str, parts: list[Affine], shape: Shape) -> Affine:
    owner = getattr(np, how)([np.full(part.shape, k) for k, part in enumerate(parts)])
    whole = Affine(shape)
    for k, part in enumerate(parts):
        taking = Explicit.taking(np.flatnonzero(owner == k), shape)
        placing = Explicit(taking.matrix().T, part.shape, shape)
        is_constant = not (part.mix or part.routes)
        whole += (
            Affine(shape, offset=placing.forward(part({})))
            if is_constant
            else part.through(placing)
        )
    return whole


def _reshaped(inner: Affine, shape: Shape) -> Affine:
    positions = np.arange(math.prod(shape)).reshape(shape)
    return inner if inner.shape == shape else inner.through(Explicit.taking(positions, inner.shape))
