"""A model of three classes or more."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_expit, softmax

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.models.base import NO_PROBABILITIES, Model
from mtlopt.models.lazy import lazy_on_dask
from mtlopt.summaries.overview import Overview

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class MulticlassModel(Model):
    """Class k scores `scorers[k] / units[k]`, and the highest score wins.

    Scores have a last axis with an entry for each class.
    """

    schema: Schema
    scorers: tuple[Model, ...]
    units: Array
    classes: Array

    def scores(self, features: Matrix, task: Array | None) -> Array:
        return self._side_by_side([scorer.scores(features, task) for scorer in self.scorers])

    @lazy_on_dask
    def decision_function(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        return self._side_by_side([s.decision_function(X, task, unknown) for s in self.scorers])

    @lazy_on_dask
    def predict(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        return self.classes[self.decision_function(X, task, unknown).argmax(axis=-1)]

    @lazy_on_dask
    def predict_proba(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Of a softmax; or of each class against the rest, scaled to sum to 1."""
        if (losses := self.scorers[0].losses) not in (("logistic_loss",), ("multinomial_loss",)):
            raise ValueError(NO_PROBABILITIES)
        scores = self.decision_function(X, task, unknown)
        return softmax(log_expit(scores) if losses == ("logistic_loss",) else scores, axis=-1)

    def named_weights(self, part: Any = None) -> "pd.DataFrame":
        """The columns are indexed by class, and then by task."""
        import pandas as pd

        pairs = zip(self.scorers, self.units, strict=True)
        tables = [scorer.named_weights(part) / unit for scorer, unit in pairs]
        # A class whose intercepts are all zero has no row for them.
        return pd.concat(tables, axis=1, keys=self.classes.tolist(), names=["class"]).fillna(0.0)

    def own_overview(self) -> Overview:
        each = self.scorers[0].own_overview()
        return Overview(f"{each.kind} for each of {len(self.classes)} classes", tasks=each.tasks)

    def _side_by_side(self, scores: list[Array]) -> Array:
        return np.stack(scores, axis=-1) / self.units
