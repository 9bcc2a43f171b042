"""Expressions as weights on the data: their shape, and the predictions that they make."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mtlopt.data.tasks import Tasks, target_shape
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, layout_of_data
from mtlopt.language.printing import latex_text
from mtlopt.language.rows import predicted
from mtlopt.language.shapes import Known
from mtlopt.language.stacking import Stack
from mtlopt.language.traversal import nodes_of, shape_of


class predictions(Expression):
    """`x_i . w_t` for each row i of `data` and its task t, shaped like y. It has no intercept."""

    def __init__(self, data: Tasks, block: Expression) -> None:
        if not isinstance(data, Tasks) or not isinstance(block, Expression):
            raise TypeError(
                "predictions takes a Tasks, and then a Block or an expression of blocks"
            )
        data.require_rows("predictions")
        self._data = data
        self._of(block)

    def _text(self, latex: bool) -> str:
        name = latex_text("predictions") if latex else "predictions"
        return f"{name}({self._operands[0]._text(latex)})"

    def _shape(self, layout: Layout | None) -> Known:
        require_weights(self._operands[0], layout, self._data, self)
        return target_shape(self._data)

    def _evaluated(self, values: Mapping[str, Any]) -> Any:
        W, data = self._operands[0]._evaluated(values), self._data
        if isinstance(W, Expression):
            return predictions(data, W)
        return predicted(data.X, data.task, widened(W, data.n_tasks))


def require_weights(block: Expression, layout: Layout | None, data: Tasks, user: object) -> None:
    """Refuse what is not a weight for each feature and task, or a column of them to share."""
    d, T = data.n_features, data.n_tasks
    if layout is None and any(isinstance(n, Stack) and n.how == "vstack" for n in nodes_of(block)):
        return  # its parts may be sized by other data, which only the whole problem shows
    if (shape := shape_of(block, layout or layout_of_data(data))) not in ((d, T), (d, 1)):
        raise ValueError(
            f"{user} needs a row for each of {d} features and a column for each of {T} tasks, but "
            f"{block} has shape {shape}"
        )


def widened(W: Any, n_columns: int) -> Any:
    return W if W.shape[1] == n_columns else W @ np.ones((1, n_columns))
