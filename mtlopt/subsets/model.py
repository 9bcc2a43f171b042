"""A choice of features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.models.base import Model
from mtlopt.models.fit_info import FitInfo
from mtlopt.summaries.overview import Bars, Overview


@dataclass(frozen=True, eq=False)
class SelectionModel(Model):
    """Keeps the columns `support` of the schema's features. It predicts nothing."""

    schema: Schema
    support: Array
    classes: Array | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the chosen features."""
        names = self.schema.feature_names
        return tuple(names[j] for j in self.support)

    def transform(self, X: Any) -> Matrix:
        """The chosen features of raw rows."""
        return self.schema.features(X)[:, self.support]

    def own_overview(self) -> Overview:
        names = self.feature_names
        if self.fit_info is not None and self.fit_info.strengths is not None:
            bars = Bars("norm of its row of W", names, self.fit_info.strengths[self.support])
        else:
            bars = Bars("chosen", names, np.ones(len(names)))
        return Overview("a choice of features", chosen=names, bars=bars if names else None)

    def scores(self, features: Matrix, task: Array | None) -> Array:
        raise ValueError(
            "a feature selection predicts nothing: fit a classifier to its transform(X)"
        )


def selection_of(schema: Schema, values: Mapping[str, Array], formula: str) -> SelectionModel:
    strengths = np.linalg.norm(values["W"], axis=1) if "W" in values else None
    return SelectionModel(schema, values["support"], fit_info=FitInfo(formula, strengths=strengths))
