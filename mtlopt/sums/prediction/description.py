"""What the model of a sum of terms remembers of it."""

from collections.abc import Mapping

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.moments import moments_of
from mtlopt.language.loss import Loss, counted_rows, ranks_only
from mtlopt.language.penalties import column_sparse
from mtlopt.language.sharing import addends
from mtlopt.language.statement import Declaration
from mtlopt.language.traversal import evaluated
from mtlopt.models.fit_info import FitInfo

_MOST_PROBED_ROWS = 100


def fit_info_of(
    statement: Declaration, values: Mapping[str, Array], served: Mapping[Loss, Array], formula: str
) -> FitInfo:
    """`served` has the tasks that each loss fits."""
    first = statement.predictors[0]
    data, parts = first.data, {}
    d, T = data.schema.n_features, data.n_tasks  # X may have a further column, of ones
    is_one_expression = all(loss.block == first.block for loss in served)
    if is_one_expression and len(each := addends(first.block)) > 1:
        parts = {repr(part): evaluated(part, values) for part in each if part.names}
    shapes = (data.n_features, 1), (data.n_features, T)
    parts = {name: part[:d] for name, part in parts.items() if part.shape in shapes}
    by_task = (repr(term.block) for term in statement.terms if isinstance(term, column_sparse))
    means, spreads = moments_of(data)
    return FitInfo(
        formula,
        tuple(dict.fromkeys(type(loss).__name__ for loss in served)),
        means[:d],
        spreads[:d],
        tuple(parts.items()),
        next((name for name in by_task if name in parts), None),
        tuple(sorted(set(range(T)).difference(*(tasks.tolist() for tasks in served.values())))),
        unit=min(map(_unit, served)),
        tau=_quantiles(served, T),
    )


def _quantiles(served: Mapping[Loss, Array], n_tasks: int) -> Array | None:
    tau = np.zeros(n_tasks)
    for k, (loss, tasks) in enumerate(served.items()):
        if loss.quantile_level is None:
            return None
        own = tasks if k else slice(None)  # the first loss also has the tasks with no rows
        tau[own] = np.broadcast_to(loss.quantile_level, n_tasks)[own]
    return tau


def _unit(loss: Loss) -> float:
    """Scores are in the units of y, unless they pass through a link or only rank the rows."""
    if loss.classifies or loss.link != "identity" or ranks_only(loss):
        return 1.0
    slots = counted_rows(loss).slots
    probed = loss.data.y.ravel()[slots[:: -(-len(slots) // _MOST_PROBED_ROWS)]].astype(float)
    return float(np.median(np.abs(probed - np.median(probed, axis=0))))
