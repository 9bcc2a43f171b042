"""A linear model for each task."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, preview
from mtlopt.data.schema import Schema, positions
from mtlopt.models.base import Model
from mtlopt.summaries.overview import Overview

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

    def linear_form(self) -> tuple[Array, Array]:
        return self.weights, self.intercept

    def own_overview(self) -> Overview:
        from mtlopt.data.antecedents import Antecedents  # loads scipy.spatial

        rules = [len(step.centers) for step in self.schema.steps if isinstance(step, Antecedents)]
        kind = f"a TSK system of {rules[-1]} rules" if rules else "a linear model"
        return Overview(kind, tasks=self.schema.names)

    def rules(self, task: Any = None) -> str:
        """A TSK model's IF-THEN rules in the inputs' own units, for one task or for every task."""
        from mtlopt.models.rules import written_rules  # loads scipy.spatial

        names = self.schema.names
        if np.ndim(task):
            raise ValueError(f"task must be one of the labels {preview(names)}")
        return "\n\n".join(
            f"Task {names[t]}\n{written_rules(self.schema, self.weights[:, t], self.intercept[t])}"
            for t in (range(len(names)) if task is None else positions([task], names))
        )
