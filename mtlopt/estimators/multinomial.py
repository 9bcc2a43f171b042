"""One softmax over K classes in each of T tasks, under any penalty that couples the tasks.

A block is dK x T: a column for each task, and row jK + k for feature j of class k. So a penalty
sees the classes as more features. `W.T.reshape((T d, K))` lists each task's d x K coefficients in
turn, and with every sample's features moved to its task's d columns, the loss is
`multinomial_loss`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import preview
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks
from mtlopt.errors import UnboundedError
from mtlopt.language.expressions import Block, Expression, sum_of_blocks
from mtlopt.language.layout import Layout
from mtlopt.language.losses import multinomial_loss
from mtlopt.language.staging import needs_stages
from mtlopt.language.terms import Objective, Term, terms_of, varied
from mtlopt.models.fit_info import FitInfo
from mtlopt.models.linear_model import LinearModel
from mtlopt.sums.program import Sum

_FREE = "intercepts"


def softmax_problem(data: Tasks, penalty: Term | Objective, has_intercepts: bool) -> Problem:
    """The softmax loss on the sum of the penalty's blocks, plus the penalty."""
    if needs_stages(terms_of(penalty)):
        raise ValueError(f"a softmax needs a convex sum of terms as penalty, not {penalty!r:.60}")
    classes, index = distinct(data.y, "y")
    d, T, K = data.n_features, data.n_tasks, len(classes)
    blocks = sum_of_blocks(name for term in terms_of(penalty) for name in term.block.names)
    weights: Expression = blocks.T.reshape((T * d, K))
    task: Any = data.task
    entries = sp.coo_array(data.X)
    places = entries.row, task[entries.row] * d + entries.col
    X = data.X if T == 1 else sp.csr_array((entries.data, places), (data.n_rows, T * d))
    if has_intercepts:  # they are T further features, which no penalty sees
        _require_every_class(data, index, classes)
        X = sp.hstack([sp.csr_array(X), sp.eye_array(T, format="csr")[task]], format="csr")
        slots = sp.eye_array(T * d + T, format="csc")
        weights = slots[:, : T * d] @ weights + slots[:, T * d :] @ Block(_FREE, shape=(T, K))
    lifted = Tasks(X, np.eye(K)[index], sample_weight=data.sample_weight)
    # The loss would size a block by its own data, so it gets the coefficients only once it is made.
    loss = varied(multinomial_loss(lifted, Block("W")), block=weights, name="multinomial_loss")
    return Problem(Sum([loss, *terms_of(penalty)], Layout(d * K, data.names)))


def _require_every_class(data: Tasks, index: Any, classes: Sequence[Any]) -> None:
    totals = np.zeros((data.n_tasks, len(classes)))
    np.add.at(totals, (data.task, index), data.sample_weight)  # type: ignore[arg-type]
    if len(lacking := np.argwhere(totals == 0)):
        t, k = lacking[0]
        raise UnboundedError(
            f"task {data.names[t]!r} has no row of class {preview([classes[k]])}, so its free "
            'intercepts have no best value: pass fit_intercept="penalized"'
        )


def solutions_by_class(solution: Solution, schema: Any, has_intercepts: bool) -> list[Solution]:
    """The one solution, seen from each class: its d x T share of each block, and its scores."""
    model: Any = solution.model
    lifted, T = model.scorer.weights, len(schema.names)
    d, K = len(lifted) // T - has_intercepts, lifted.shape[1]
    weights = lifted[: T * d].reshape(T, d, K)
    intercepts = lifted[T * d :] if has_intercepts else np.zeros((T, K))
    blocks = {n: x for n, x in solution.values.items() if n not in ("support", _FREE)}
    classes, fit_info = np.array([0, 1]), FitInfo(losses=("multinomial_loss",))
    return [
        replace(
            solution,
            values={name: block[k::K] for name, block in blocks.items()}
            | {"support": np.flatnonzero(weights[..., k].any(axis=0))}
            | ({"intercept": intercepts[:, k]} if has_intercepts else {}),
            model=LinearModel(
                schema, weights[..., k].T, intercepts[:, k], classes, fit_info=fit_info
            ),
        )
        for k in range(K)
    ]
