"""Transformers that pass the task column through untouched."""

from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import TransformerMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from mtlopt.arrays import Array, Matrix, as_matrix, dense
from mtlopt.data.antecedents import Antecedents
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import checked_weights
from mtlopt.estimators.task_column import TaskColumnEstimator, fitted_table
from mtlopt.formulations.fuzzy import fitted_rules


class _AroundTask(TransformerMixin, TaskColumnEstimator):
    """Maps the features, and puts the task column where the same `task` finds it again."""

    def _mapped(self, features: Matrix) -> Matrix:
        raise NotImplementedError

    def _mapped_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return names

    def transform(self, X: Any) -> Any:
        """The mapped features and the task column. A table stays one of its library."""
        features, labels = self._split(X, reset=False)
        mapped = self._mapped(features)
        if labels is None:
            return mapped
        table, place = fitted_table(self, X), self._place(mapped.shape[1])
        if hasattr(table, "iloc"):
            names = list(self.get_feature_names_out())
            task = names.pop(place)
            frame = type(table)(dense(mapped), index=table.index, columns=names)
            frame.insert(place, task, table.iloc[:, self._position].array)
            return frame if hasattr(X, "iloc") else _in_library_of(X, frame, task)
        if sp.issparse(mapped):
            return sp.hstack([mapped[:, :place], labels[:, None], mapped[:, place:]], format="csr")
        kind = np.float64 if labels.dtype.kind in "biuf" else object
        return np.insert(mapped.astype(kind, copy=False), place, labels, axis=1)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output's columns."""
        check_is_fitted(self)
        inputs = _check_feature_names_in(self, input_features)
        names = list(self._mapped_names(self._without_task(inputs)))
        if self._position is not None:
            names.insert(self._place(len(names)), inputs[self._position])
        return np.array(names, dtype=object)

    def _place(self, width: int) -> Any:
        return self._position if isinstance(self.task, str | None) else self.task % (width + 1)


def _in_library_of(X: Any, frame: Any, task: str) -> Any:
    given = nw.from_native(X, eager_only=True)
    backend = nw.get_native_namespace(given)
    # The task column is kept and not rebuilt, which would make a Polars Enum unordered.
    mapped = [nw.new_series(x, frame[x].to_numpy(), backend=backend) for x in frame if x != task]
    return given.select(task).with_columns(mapped).select(list(frame)).to_native()


@dataclass(eq=False, repr=False)
class TaskScaler(_AroundTask):
    """Scales the features over the pooled samples, and leaves the task column alone.

    Args:
        task: The name or position of X's column of task labels.
        scaler: Any scikit-learn transformer that keeps the columns, an imputer too. By default a
            `StandardScaler`, which does not centre sparse input.

    Attributes:
        scaler_: The fitted scaler.
    """

    task: str | int | None = None
    scaler: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the scaler to the features."""
        features, _ = self._split(X, reset=True)
        default = StandardScaler(with_mean=not sp.issparse(features))
        scaler = default if self.scaler is None else clone(self.scaler)
        weights = {}
        if sample_weight is not None:
            weights["sample_weight"] = checked_weights(sample_weight, features.shape[0])
        self.scaler_ = scaler.set_output(transform="default").fit(features, **weights)
        return self

    def _mapped(self, features: Matrix) -> Matrix:
        return self.scaler_.transform(features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        scaler = StandardScaler() if self.scaler is None else self.scaler
        # A pipeline's own tags do not say whether its first step takes missing values.
        first = scaler.steps[0][1] if hasattr(scaler, "steps") else scaler
        tags.input_tags.allow_nan = get_tags(first).input_tags.allow_nan
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class FuzzyRules:
    """The parameters of a TSK system's antecedents."""

    rules: int = 3
    fuzzifier: float | None = None
    width: float = 1.0
    random_state: int = 0

    def _rules(
        self, X: Matrix, sample_weight: Array, is_untuned: bool = False
    ) -> tuple[Antecedents, float]:
        """The antecedents, and the fuzzifier that gave them."""
        if X.shape[0] == 1 and self.rules != 1:
            raise ValueError(f"rules is {self.rules}, but X has only 1 sample")
        order = _columns_by_shape(X, sample_weight)
        options = {"width": self.width, "seed": self.random_state, "sample_weight": sample_weight}
        found, fuzzifier = fitted_rules(
            X[:, order], self.rules, self.fuzzifier, is_untuned, **options
        )
        back = np.argsort(columns := order[found.columns])
        rules = Antecedents(columns[back], found.centers[:, back], found.variances[:, back])
        return rules, fuzzifier


def _columns_by_shape(X: Matrix, sample_weight: Array) -> Array:
    """An order of the columns that their values alone decide. The clustering's start follows it."""
    Z = Scaling.fit(X, sample_weight)(X)
    Z = sp.csr_array(Z) if sp.issparse(Z) else Z
    moments = [sample_weight @ Z**power / sample_weight.sum() for power in (3, 4)]
    return np.lexsort(np.round(moments, 6))


@dataclass(eq=False, repr=False, kw_only=True)
class TSKFeatures(_AroundTask, FuzzyRules):
    """Maps x to `[g_1 (1, x), ..., g_K (1, x)]`, where g_k is fuzzy rule k's strength.

    The clustering is on z-scores, so the strengths depend on no column's unit.

    Args:
        task: The name or position of X's column of task labels, which is passed through.
        rules: The number of rules, found by fuzzy c-means on the pooled samples.
        fuzzifier: Above 1. Nearer 1 the clusters are crisper. By default it is 2, or lower if
            the rules would merge.
        width: A multiplier of each rule's variances.
        random_state: Fixes the start of the clustering.

    Attributes:
        antecedents_: The rules' `centers` and `variances`.
    """

    task: str | int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the rules."""
        features = as_matrix(self._split(X, reset=True)[0], "X")
        weights = checked_weights(sample_weight, features.shape[0])
        scaling = Scaling.fit(features, weights)
        found, _ = self._rules(scaling(features), weights)
        offset, scale = scaling.offset[found.columns], scaling.scale[found.columns]
        centers, variances = offset + scale * found.centers, scale**2 * found.variances
        self.antecedents_ = Antecedents(found.columns, centers, variances)
        return self

    def _mapped(self, features: Matrix) -> Matrix:
        return self.antecedents_(features)

    def _mapped_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self.antecedents_.output_names(names)
