"""A choice of features."""

from dataclasses import dataclass
from typing import Any

from mtlopt.arrays import Array, Matrix
from mtlopt.data.schema import Schema
from mtlopt.models.base import Model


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

    def scores(self, features: Matrix, task: Array | None) -> Array:
        raise ValueError(
            "a feature selection predicts nothing: fit a classifier to its transform(X)"
        )
