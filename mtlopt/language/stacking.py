"""Expressions and constants side by side, or one above another."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mtlopt.functions.cvxpy_forms import cp
from mtlopt.language.expressions import Expression, expression_of
from mtlopt.language.layout import Layout
from mtlopt.language.shapes import Known, shown


def hstack(parts: Iterable[Any]) -> Expression:
    """As `np.hstack`: matrices side by side, or vectors and numbers end to end."""
    return Stack("hstack", parts)


def vstack(parts: Iterable[Any]) -> Expression:
    """As `np.vstack`: matrices one above another, where a vector counts as a row."""
    return Stack("vstack", parts)


class Stack(Expression):
    """`how` is "hstack" or "vstack"."""

    def __init__(self, how: str, parts: Iterable[Any]) -> None:
        if not isinstance(parts, Iterable) or hasattr(parts, "shape"):
            raise TypeError(f"{how} takes a list, as in {how}([V, E])")
        self.how, operands = how, tuple(map(expression_of, parts))
        if not any(operand.names for operand in operands):
            raise ValueError(f"{how} needs a block among its parts: for arrays, use np.{how}")
        self._of(*operands)

    def _text(self, latex: bool) -> str:
        parts = [operand._text(latex) for operand in self._operands]
        if not latex:
            return f"{self.how}([{', '.join(parts)}])"
        between = " & " if self.how == "hstack" else r" \\ "
        return rf"\begin{{bmatrix}} {between.join(parts)} \end{{bmatrix}}"

    def _shape(self, layout: Layout | None) -> Known:
        given = [operand._shape(layout) for operand in self._operands]
        least = 1 if self.how == "hstack" else 2
        shapes = [(1,) * (least - len(shape)) + shape for shape in given if shape is not None]
        axis = -1 if self.how == "hstack" else 0
        across = {shape[-1 - axis] for shape in shapes if len(shape) == 2} - {None}
        if len(across) > 1 or len(set(map(len, shapes))) > 1:
            raise ValueError(
                f"in {self}, the shapes {', '.join(map(shown, given))} do not fit: they need as "
                f"many {'axes and rows' if axis else 'columns'} each"
            )
        if len(shapes) < len(given):
            return None
        lengths = [shape[axis] for shape in shapes]
        along = None if None in lengths else sum(filter(None, lengths))
        sides = (along, next(iter(across), None))[: len(shapes[0])]
        return sides[::-1] if axis else sides

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        parts = [operand._evaluated(values) for operand in self._operands]
        if any(isinstance(part, Expression) for part in parts):
            return Stack(self.how, parts)
        if not any(hasattr(part, "is_dcp") for part in parts):
            return getattr(np, self.how)(parts)
        least = 1 if self.how == "hstack" else 2
        padded = (cp.reshape(p, (1,) * (least - p.ndim) + p.shape, order="C") for p in parts)
        return getattr(cp, self.how)(list(padded))
