"""What every fitted model can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from mtlopt.arrays import Array, Matrix, as_pandas, preview
from mtlopt.data.schema import Schema
from mtlopt.models.fit_info import FitInfo
from mtlopt.models.lazy import lazy_on_dask
from mtlopt.models.places import is_refused, shares_of
from mtlopt.models.uncertainty import Uncertainty
from mtlopt.summaries.overview import Certificate, Estimates, Overview
from mtlopt.summaries.readable import Readable
from mtlopt.threads import spans

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_ENTRIES = 1 << 20
NO_PROBABILITIES = "this model has no probabilities: they need the logistic or the multinomial loss"


@dataclass(frozen=True, eq=False)
class Ancestors:
    """What lies above the tasks, and so can predict a new one.

    Attributes:
        model: On the same features, with a task for each ancestor.
        names: For each of those, its name as a tree's inner node, or None.
        shared: The position of the one that all tasks share.
        is_average: Whether that is only the tasks' average, the problem having no shared part.
    """

    model: "Model"
    names: tuple[Any, ...] = (None,)
    shared: int = 0
    is_average: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Extras:
    """What any model may carry, beside what it predicts from."""

    ancestors: Ancestors | None = None
    fit_info: FitInfo | None = None
    certificate: Certificate | None = None
    estimates: Estimates | None = None
    uncertainty: Uncertainty | None = None
    #: The column that held the targets, where the command line or an estimator had its name.
    target: str | None = None
    #: The column by which counts were divided. The model predicts rates, for an exposure of 1.
    exposure: str | None = None


class Model(Extras, Readable, ABC):
    """A frozen dataclass of arrays and plain values that predicts from raw inputs."""

    schema: Schema
    #: The user's two labels, negative first; None where the scores are the predictions.
    classes: Array | None

    @abstractmethod
    def scores(self, features: Matrix, task: Array | None) -> Array:
        """Each sample's score under its task, or a column for every task where `task` is None."""

    @lazy_on_dask
    def decision_function(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Real-valued scores. `task` is one label, or a label for each sample.

        A DataFrame that has the task column of the training file needs no `task`. `unknown` is as
        for `Solution.predict`.
        """
        if (placed := self.placed(X, task, unknown)) is None:
            return self.scores(*self.inputs(X, task))
        return self.blended(*placed)

    @lazy_on_dask
    def predict(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """Targets, or the user's own class labels."""
        scores = self.decision_function(X, task, unknown)
        return scores if self.classes is None else self.classes[(scores > 0).astype(int)]

    @lazy_on_dask
    def predict_proba(self, X: Any, task: Any = None, unknown: Any = "error") -> Array:
        """A logistic model's probabilities, with a last axis for the `classes`."""
        if self.classes is None or self.losses != ("logistic_loss",):
            raise ValueError(NO_PROBABILITIES)
        scores = self.decision_function(X, task, unknown)
        return expit(np.stack([-scores, scores], axis=-1))

    def prediction_intervals(
        self,
        X: Any,
        task: Any = None,
        level: float = 0.9,
        *,
        unknown: str = "error",
        offset: Any = None,
    ) -> Array:
        """Of a model from `random_effects`, as that problem's own method gives them."""
        if self.uncertainty is None and self.estimates is not None:
            raise ValueError(
                "this model holds no intervals, because it is very wide: fit it again in Python, "
                "with problem.keep_intervals().solve()"
            )
        if self.uncertainty is None:
            raise ValueError(
                "this model holds no intervals. If an earlier release saved it from random_effects "
                "with the squared, logistic or Poisson loss, fit it again; other models have none"
            )
        return self.uncertainty.of_predictions(self.schema, X, task, level, unknown, offset)

    @property
    def losses(self) -> tuple[str, ...]:
        """The names of the losses that it was fitted by, where it knows them."""
        return self.fit_info.losses if self.fit_info else ()

    def coefficients(self, part: Any = None) -> "pd.DataFrame":
        """Features x tasks, by name and in raw units; as for `Solution.coefficients`."""
        return self.named_weights(part)

    def named_weights(self, part: Any = None) -> "pd.DataFrame":
        from mtlopt.models.coefficients import table

        if (linear := self.linear_form()) is None:
            raise ValueError(
                f"only a linear model has coefficients, and this is {self.overview().kind}"
            )
        if part is None:
            return table(self.schema, *linear)
        if str(part) not in (parts := dict((self.fit_info or FitInfo()).parts)):
            listing = preview(parts) or "none"
            raise ValueError(f"the weights have no part {str(part)!r}: they have {listing}")
        return table(self.schema, parts[str(part)], None)

    def linear_form(self) -> tuple[Array, Array] | None:
        """The coefficients and intercepts on the schema's features, if the model is linear."""
        return None

    def own_overview(self) -> Overview:
        """What only this kind of model knows of its overview."""
        return Overview("a model", tasks=self.schema.names)

    def overview(self) -> Overview:
        own, fit_info, facts = self.own_overview(), self.fit_info or FitInfo(), {}
        if self.classes is not None and own.tasks:
            facts["classes"] = ", ".join(map(str, self.classes))
        if len(own.tasks) > 1 and self.ancestors and not self.ancestors.is_average:
            facts["new tasks"] = "predicted from the shared part, on request"
        overview = replace(
            own,
            facts=facts | dict(own.facts),
            features=self.schema.feature_names,
            idle=fit_info.idle,
            formula=fit_info.formula,
            certificate=self.certificate,
            estimates=self.estimates,
        )
        linear = self.linear_form()
        return overview if linear is None else fit_info.with_weights(overview, linear[0])

    def inputs(self, X: Any, task: Any) -> tuple[Matrix, Array | None]:
        """The features of raw samples, and the position of each sample's task."""
        features = self.schema.features(X := as_pandas(X))
        return features, self.schema.task_index(self.schema.labels(X, task), features.shape[0])

    def placed(self, X: Any, task: Any, unknown: Any) -> tuple[Matrix, Matrix] | None:
        """The features, and each sample's shares of tasks and ancestors; None if none is new."""
        if is_refused(unknown) or (task := self.schema.labels(X, task)) is None:
            return None
        features, T = self.schema.features(X), len(self.schema.names)
        above = self.ancestors or Ancestors(self)
        nodes = (*self.schema.names, *above.names)
        return features, shares_of(task, features.shape[0], nodes, T + above.shared, unknown)

    def blended(self, features: Matrix, shares: Matrix) -> Array:
        """Each sample's scores under the tasks and ancestors, added up in those shares."""
        entries, T = shares.tocoo(), len(self.schema.names)
        rows, nodes, scores = entries.row, entries.col.astype(np.intp), np.zeros(entries.nnz)
        if (own := nodes < T).any():
            scores[own] = self.scores(features[rows[own]], nodes[own])
        if not own.all():
            scores[~own] = self._scores_above(features[rows[~own]], nodes[~own] - T)
        return np.bincount(rows, entries.data * scores, features.shape[0])

    def _scores_above(self, features: Matrix, ancestor: Array) -> Array:
        if self.ancestors is not None:
            return self.ancestors.model.scores(features, ancestor)
        blocks = spans(features.shape[0], max(1, _BLOCK_ENTRIES // len(self.schema.names)))
        return np.concatenate([self.scores(features[b], None).mean(axis=1) for b in blocks])
