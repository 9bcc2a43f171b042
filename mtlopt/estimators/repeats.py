"""Solving with repeated samples merged, so that a weight and its repeats give the very same fit."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks, altered


class Repeats(NamedTuple):
    """Each given sample's position among the merged ones, and its share of that one's weight."""

    merged_row: Array
    share: Array


def merged(data: Tasks) -> tuple[Tasks, Repeats | None]:
    """The same objective on the distinct samples, in an order that their values alone decide."""
    if data.task is None:
        return data, None
    X, y, task = data.X, data.y, data.task
    probe = np.random.default_rng(0).standard_normal(data.n_features)
    key = X @ probe if sp.issparse(X) else np.einsum("ij,j->i", X, probe)
    order = np.lexsort((y, key, task))
    this, last = order[1:], order[:-1]
    repeat = (key[this] == key[last]) & (y[this] == y[last]) & (task[this] == task[last])
    repeat[repeat] = (X[this[repeat]] != X[last[repeat]]).sum(axis=1) == 0
    is_first = np.append(True, ~repeat)
    merged_row = np.empty_like(order)
    merged_row[order] = np.cumsum(is_first) - 1
    weights = np.bincount(merged_row, data.sample_weight)
    share = data.sample_weight / np.where(weights > 0, weights, 1.0)[merged_row]
    kept = order[is_first]
    distinct = altered(data, X=X[kept], y=y[kept], task=task[kept], sample_weight=weights)
    return distinct, Repeats(merged_row, share)
