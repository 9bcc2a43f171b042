"""A linear model for each task."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.models.base import Model

_BLOCK_ENTRIES = 1 << 17


@dataclass(frozen=True, eq=False)
class LinearModel(Model):
    """f(x, t) = x . weights[:, t] + intercept[t], on the schema's features."""

    schema: Schema
    weights: Array
    intercept: Array
    classes: Array | None = None

    def scores(self, features: Matrix, task: Array | None) -> Array:
        if task is None:
            return features @ self.weights + self.intercept
        scores = self.intercept[task]
        if sp.issparse(features):
            rows = np.repeat(np.arange(len(task)), np.diff(features.indptr))
            products = features.data * self.weights[features.indices, task[rows]]
            return scores + np.bincount(rows, products, len(task))
        step = max(1, _BLOCK_ENTRIES // features.shape[1])
        for start in range(0, len(task), step):
            block = slice(start, start + step)
            scores[block] += np.einsum("ij,ij->i", features[block], self.weights.T[task[block]])
        return scores
