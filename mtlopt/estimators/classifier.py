"""What the classifiers share: two classes, several, or a matrix of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mtlopt.arrays import Array, dense, preview
from mtlopt.core.solution import Solution
from mtlopt.data.schema import distinct
from mtlopt.data.tasks import Tasks, altered, checked_weights
from mtlopt.estimators.class_weights import ClassSolutions, class_weighted
from mtlopt.estimators.scorers import aligned
from mtlopt.estimators.supervised import TaskEstimator


@dataclass(eq=False, repr=False, kw_only=True)
class TaskClassifier(ClassifierMixin, TaskEstimator):
    """Two classes; more, each against the rest; or a matrix of two-class labels.

    Args:
        class_weight: A multiplier of each class's losses, by its label; or "balanced", which gives
            the classes equal totals: over all samples, or within each label of a matrix.
    """

    class_weight: Any = None

    def _targets(self, y: Any) -> Array:
        labels = dense(y)
        if labels.ndim != 2 or labels.shape[1] == 1:
            labels = column_or_1d(labels, warn=True)
        known = labels if labels.ndim == 1 else labels[labels == labels]
        self._labels = np.array(distinct(known, "y")[0], dtype=labels.dtype)
        check_classification_targets(known)
        if len(self._labels) < 2:
            raise ValueError(f"y has one class, {preview(self._labels)}: it needs at least two")
        # For a label matrix, scikit-learn's tools expect the columns' positions.
        self.classes_ = self._labels if labels.ndim == 1 else np.arange(labels.shape[1])
        if labels.ndim == 2 and len(self._labels) > 2:
            raise ValueError(f"y, as a matrix, must hold two classes, not {preview(self._labels)}")
        return labels

    def _subproblems(self, data: Tasks) -> list[Tasks]:
        if len(self._labels) == 2:
            return [data]
        return [altered(data, y=(data.y == label).astype(int)) for label in self._labels]

    def _weighted(self, data: Tasks) -> Tasks:
        return class_weighted(data, self.class_weight)

    def _together(self, solutions: tuple[Solution, ...]) -> Any:
        return ClassSolutions.of(solutions, self._labels, self._units())

    def _units(self) -> Array:
        """What each solution's scores are divided by, so that they compare."""
        return np.ones(len(self._solutions))

    def _scores(self, X: Any) -> Array:
        scores = super()._scores(X)
        return scores if len(self._solutions) > 1 else scores / self._units()

    def decision_function(self, X: Any) -> Array:
        """Scores, positive for the second class; or a column for each class, or for each label."""
        return self._scores(X)

    def predict(self, X: Any) -> Array:
        """Each sample's class under its task; for a label matrix, a column for each label."""
        scores = self._scores(X)
        return self._labels[scores.argmax(axis=1) if len(self._labels) > 2 else 1 * (scores > 0)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. In a label matrix, a sample is right if all its observed labels are."""
        predicted = self.predict(X)
        labels, weights = (
            aligned(y, predicted, self),
            checked_weights(sample_weight, len(predicted)),
        )
        if predicted.ndim == 2 and labels.shape == predicted.shape:
            labels = np.where(labels == labels, labels, predicted)
            return float(np.average((labels == predicted).all(axis=1), weights=weights))
        return float(accuracy_score(labels, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.task is None
        return tags
