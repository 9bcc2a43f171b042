"""Expressions resolved against the data: labelled constants in its order, and means as sums.

A block's rows carry the features' labels and its columns the tasks', and each operation passes them
on. Where a pandas object meets such an axis, it is matched by label. Elsewhere it counts by
position, unless the same labels have been seen in another order, which is refused.
"""

import copy
from functools import lru_cache
from typing import Any

import numpy as np

from mtlopt.arrays import Array, Matrix, preview
from mtlopt.language.expressions import (
    Block,
    Constant,
    Expression,
    MatrixProduct,
    Mean,
    Rearranged,
    Total,
)
from mtlopt.language.layout import Labels, Layout, layout_of_data
from mtlopt.language.predicting import predictions
from mtlopt.language.stacking import Stack
from mtlopt.language.traversal import nodes_of, shape_of

Axis = tuple[str, ...] | None


class Matching:
    """It remembers the orders of labels that one problem has shown."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        others = (_features(view) for _, view in layout.views)
        self._data_axes = _features(layout), _text(layout.tasks), *others
        self._orders = {frozenset(axis): axis for axis in self._data_axes if not _counts(axis)}

    @property
    def tasks(self) -> Axis:
        return self._data_axes[1]

    def resolved(self, expression: Expression) -> Expression:
        """The same, in plain arrays and with nothing made of an empty part."""
        return self._resolved(expression)[0] if _needs_resolving(expression, self) else expression

    def axes(self, expression: Expression) -> Labels:
        """The labels of a term's argument, where a vector or a number counts as a column."""
        return (*self._resolved(expression)[1], None, None)[:2]

    def array(self, value: Matrix, labels: Labels, axes: Labels, name: str) -> Matrix:
        """`value` with its labelled axes in the order of `axes`, from the first axis on."""
        for k, (given, own) in enumerate(zip(labels, axes, strict=False)):
            # One column of a table may serve for all, unless its label picks out one of them.
            if given and len(given) == 1 and value.size > 1 and given[0] not in (own or ()):
                continue
            if (order := self._order(given, own, name)) is not None:
                value = np.take(value, order, axis=k)
        return value

    def _order(self, given: Axis, own: Axis, name: str) -> list[int] | None:
        if given is None or given == own:
            return None
        if own is not None and len(set(given)) == len(given) == len(own) and set(own) == set(given):
            position = {label: k for k, label in enumerate(given)}
            return [position[label] for label in own]
        is_of_data = any(set(given) == set(axis) for axis in self._data_axes if not _counts(axis))
        if own is not None and len(own) > 1 and (is_of_data or not _counts(own)):
            raise ValueError(
                f"the labels of {name} are {preview(given)}, but it meets {preview(own)}: give it "
                "those labels, or pass a plain array to count by position"
            )
        if (known := self._orders.setdefault(frozenset(given), given)) != given:
            raise ValueError(
                f"the labels of {name} are {preview(given)}, but elsewhere they are "
                f"{preview(known)}: put them in that order, or pass a plain array"
            )
        return None

    def _resolved(self, node: Expression) -> tuple[Expression, Labels]:
        shape = shape_of(node, self.layout)
        unlabelled = (None,) * len(shape)
        if isinstance(node, Constant):
            return Constant(node.value), unlabelled
        if isinstance(node, Block):
            features, tasks = _features(self.layout.of(node.names[0])), self.tasks
            return node, unlabelled if node._own else (features, None if node._shared else tasks)
        shapes = [shape_of(operand, self.layout) for operand in node._operands]
        if isinstance(node, Stack) and 0 not in shape:
            return self._stacked(node, shapes, shape)
        if 0 not in shape and any(0 in each for each in shapes):  # a sum of nothing
            if isinstance(node, Mean):
                raise ValueError(f"{node} is the mean of no entries")
            return _plus_nothing(Constant(np.zeros(shape)), node), unlabelled
        parts, labels = map(list, zip(*map(self._resolved, node._operands), strict=True))
        if isinstance(node, Rearranged):
            return self._rearranged(node, parts[0], labels[0], shapes[0])
        if isinstance(node, Total):
            return _totalled(node, parts[0], labels[0], shapes[0])
        if isinstance(node, Stack):  # of no entries
            own: Labels = unlabelled
        elif isinstance(node, predictions):
            own = (None, self._of_predictions(node, labels[0]))[: len(shape)]
        elif isinstance(node, MatrixProduct):
            own = self._multiplied(node, parts, labels)
        else:
            own = _broadcast(labels, shape)
            for k, side in enumerate(node._operands):
                if isinstance(side, Constant):
                    parts[k] = self._constant(side, own[len(own) - side.value.ndim :], node)
        other = copy.copy(node)
        other._operands = tuple(parts)
        return other, own

    def _stacked(
        self, node: Stack, shapes: list[tuple[int, ...]], shape: tuple[int, ...]
    ) -> tuple[Expression, Labels]:
        """The parts share the labels across the stack, and none run along it."""
        kept = [part for part, own in zip(node._operands, shapes, strict=True) if 0 not in own]
        parts, labels = map(list, zip(*map(self._resolved, kept), strict=True))
        across = [(each[0], None) if node.how == "hstack" else each[-1:] for each in labels if each]
        own = _broadcast(across, (shape[0], 0) if node.how == "hstack" else (0, shape[1]))
        own = own if len(shape) == 2 else (None,)
        for k, part in enumerate(kept):
            if isinstance(part, Constant):
                parts[k] = self._constant(part, own[len(own) - part.value.ndim :], node)
        other = copy.copy(node)
        other._operands = tuple(parts)
        return other if set(other.names) == set(node.names) else _plus_nothing(other, node), own

    def _of_predictions(self, node: predictions, met: Labels) -> Axis:
        """Their tasks. Rows of other data are never reordered, so they must be in order."""
        layout = layout_of_data(node._data)
        for given, own in zip((layout.features, _text(layout.tasks)), met, strict=True):
            if own in self._data_axes and given and given != own and set(given) == set(own):
                raise ValueError(
                    f"the data in {node} has {preview(given)}, but its block has {preview(own)}: "
                    "put them in that order"
                )
        return _text(layout.tasks)

    def _constant(self, constant: Constant, axes: Labels, user: Expression) -> Constant:
        name = f"the constant in {user}"
        return Constant(self.array(constant.value, constant.labels, axes, name))

    def _multiplied(self, node: Expression, parts: list[Any], labels: list[Any]) -> Labels:
        """A constant's other axis takes the data's order too, if it has the data's labels."""
        met = labels[1][0], labels[0][-1]
        for k, side in enumerate(node._operands):
            if isinstance(side, Constant) and side.labels:
                free = side.labels[1:] if k else side.labels[:-1]
                free = tuple(
                    next((own for own in self._data_axes if set(own) == set(given or ())), given)
                    for given in free
                )
                labels[k] = (met[k], *free) if k else (*free, met[k])
                parts[k] = self._constant(side, labels[k], node)
        return (*labels[0][:-1], *labels[1][1:])

    def _rearranged(
        self, node: Rearranged, operand: Expression, labels: Labels, shape: tuple[int, ...]
    ) -> tuple[Expression, Labels]:
        argument = node.argument
        if node.mask_labels:
            widths = [_width(key) for key in argument]
            widths = [
                len(shape) - sum(widths) if key is ... else w
                for key, w in zip(argument, widths, strict=True)
            ]
            starts = np.cumsum([0, *widths])
            argument = tuple(
                self.array(key, own, labels[start:], f"the mask in {node}")
                for key, own, start in zip(argument, node.mask_labels, starts, strict=False)
            )
        other = Rearranged(operand, node.how, argument)
        return other, _carried(other.positions(shape), labels, shape)


def _needs_resolving(expression: Expression, matching: Matching) -> bool:
    return any(
        isinstance(node, Mean | predictions)
        or (isinstance(node, Constant) and node.labels)
        or (isinstance(node, Rearranged) and node.mask_labels)
        or 0 in shape_of(node, matching.layout)
        for node in nodes_of(expression)
    )


def _plus_nothing(expression: Expression, source: Expression) -> Expression:
    """It names every block of the source, so that each stays a variable."""
    blocks = (each.sum() for each in nodes_of(source) if isinstance(each, Block))
    return sum((total - total for total in blocks), expression)


def _width(key: Any) -> int:
    """How many axes an index takes up."""
    if key is None or key is ...:
        return 0
    return key.ndim if isinstance(key, np.ndarray) and key.dtype == bool else 1


def _broadcast(labels: list[Labels], shape: tuple[int, ...]) -> Labels:
    """Two sides that differ, as in W[:, 1:] - W[:, :-1], leave an axis with no labels."""
    padded = [(None,) * (len(shape) - len(each)) + each for each in labels]
    found = [
        {a for a in axes if a and len(a) == n} for n, *axes in zip(shape, *padded, strict=True)
    ]
    return tuple(axes.pop() if len(axes) == 1 else None for axes in found)


def _totalled(
    node: Total, operand: Expression, labels: Labels, shape: tuple[int, ...]
) -> tuple[Expression, Labels]:
    gone = range(len(shape)) if node.axis is None else [node.axis % len(shape)]
    own = (None if k in gone else a for k, a in enumerate(labels) if node.keepdims or k not in gone)
    total = Total(operand, node.axis, node.keepdims)
    count = np.prod([shape[k] for k in gone])
    return total / count if isinstance(node, Mean) else total, tuple(own)


def _carried(positions: Array, labels: Labels, shape: tuple[int, ...]) -> Labels:
    """An axis of the result has the labels of the one axis of the operand that changes along it."""
    carried: list[Axis] = [None] * positions.ndim
    indices = np.unravel_index(positions, shape) if positions.size and shape else ()
    for k in range(positions.ndim):
        moving = [j for j, index in enumerate(indices) if np.diff(index, axis=k).any()]
        if len(moving) == 1 and (own := labels[moving[0]]):
            lines = np.moveaxis(indices[moving[0]], k, -1).reshape(-1, positions.shape[k])
            carried[k] = tuple(own[i] for i in lines[0]) if (lines == lines[0]).all() else None
    return tuple(carried)


def _features(layout: Layout) -> tuple[str, ...]:
    return layout.features or _counting(layout.n_features)


def _text(labels: Any) -> tuple[str, ...]:
    return tuple(map(str, labels))


@lru_cache(maxsize=4)  # or wide data would spend more on this than on a solve
def _counting(n: int) -> tuple[str, ...]:
    return _text(range(n))


def _counts(axis: tuple[str, ...]) -> bool:
    """Whether the labels are only positions, as where the data named nothing."""
    return axis[:1] in ((), ("0",)) and axis == _counting(len(axis))
