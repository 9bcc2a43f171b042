"""Folds that keep every task."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state

from mtlopt.arrays import Array, Matrix
from mtlopt.data.scaling import Scaling, varying
from mtlopt.data.schema import task_labels
from mtlopt.estimators.task_column import as_table, task_column
from mtlopt.tuning.folds import task_folds


@dataclass(eq=False, repr=False)
class TaskKFold(BaseCrossValidator):
    """K folds that each hold an equal share of every task, and of every class within a task.

    Every task is in every training set, so the sample of a one-sample task is never tested. In a
    label matrix, each sample is shared out by its rarest label.

    Args:
        n_splits: The number of folds.
        task: The name or position of X's column of task labels; None for one task.
        random_state: Fixes the shuffle.
    """

    # Under metadata routing, a splitter that does not ask for the groups is silently given none.
    __metadata_request__split: ClassVar = {"groups": True}

    n_splits: int = 5
    _: KW_ONLY
    task: str | int | None = None
    random_state: Any = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training and test samples. Those of a group stay together."""
        check_consistent_length(X, y)
        rng = check_random_state(self.random_state)
        yield from task_folds(task_positions(X, self.task), y, self.n_splits, rng, groups)


def task_positions(X: Any, task: str | int | None) -> Array:
    """Each sample's task, counted from 0."""
    labels = task_column(X, task)
    return np.zeros(as_table(X).shape[0], int) if labels is None else task_labels(labels)[1]


def order_by_values(X: Matrix, y: Array, weights: Array | None, task: Array) -> Array:
    """An order of the samples that ignores their own, the columns', units and the tasks' names."""
    ranks = pd.DataFrame(y).assign(weight=weights).rank().fillna(0).to_numpy(float)
    features, targets = _row_keys(X), _row_keys(ranks)
    tasks = np.bincount(task, np.sin(features + 2 * targets))
    return np.lexsort((tasks[task], targets, features))


def _row_keys(X: Matrix) -> Array:
    """Each sample's sum of sin(z) over its z-scores, which hardly any other sample shares."""
    shares = np.full(X.shape[0], 1 / X.shape[0])
    mean, slope = shares @ X, varying(X) / Scaling.fit(X, shares).scale
    if not sp.issparse(X):
        return np.sin((X - mean) * slope).sum(axis=1)
    at_zero, j = np.sin(-mean * slope), X.indices
    changes = np.sin((X.data - mean[j]) * slope[j]) - at_zero[j]
    return at_zero.sum() + sp.csr_array((changes, j, X.indptr), X.shape).sum(axis=1)
