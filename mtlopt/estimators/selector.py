"""CIP as a scikit-learn feature selector."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mtlopt.arrays import Array, as_pandas, dense, positive_integer
from mtlopt.data.encoding import in_order
from mtlopt.estimators.task_column import as_features
from mtlopt.formulations.selection import cip, cip_ranking


@dataclass(eq=False, repr=False)
class CIPSelector(SelectorMixin, BaseEstimator):
    """Selects the k features that together best preserve the relations between classes.

    `y` is a class for each sample, or a 0/1 matrix with a column for each label. X needs no
    scaling.

    Args:
        k: The most features to keep. Constant ones are never kept, and `lam` may drop more.
        lam: The weight of the rows' norms, as in `cip`.
        ridge: The weight of the squared norm. A larger one tolerates more redundancy.
        space: "sample", or the paper's "class", which sees class means only.
        similarity: A positive semidefinite matrix over the classes.
        tol: The relative duality gap at which to stop.
        budget: The work allowed for proving the choice optimal; see the "search" method.
        time_limit: Seconds for the solve.
        progress: Whether `fit` shows its progress on the terminal.

    Attributes:
        ranking_: Each feature's rank, from 1 for the best. The kept features rank first.
        solution_: The `Solution` of `cip`.
        gap_: How far, at most, the choice's objective is from the best one's, relatively.
    """

    k: int = 20
    _: KW_ONLY
    lam: float = 0.0
    ridge: float = 1.0
    space: str = "sample"
    similarity: Any = None
    tol: float = 1e-6
    budget: float | None = None
    time_limit: float | None = None
    progress: bool = False

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the features."""
        # The formulation gets the original X, whose column names it keeps.
        as_features(X := as_pandas(X))
        y = None if y is None else dense(y)
        validate_data(self, X, y, accept_sparse="csr", multi_output=True, ensure_min_samples=2)
        self._columns = tuple(getattr(X, "columns", ()))
        k = positive_integer(self.k, "k")
        problem = cip(X, y, k, self.lam, self.ridge, self.space, self.similarity)
        self.solution_ = problem.solve(
            self.tol, budget=self.budget, time_limit=self.time_limit, progress=self.progress
        )
        self.gap_ = self.solution_.gap
        self.ranking_ = np.argsort(cip_ranking(problem, self.solution_.support)) + 1
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns. Those of a table are found by name."""
        check_is_fitted(self)
        return super().transform(in_order(X, self._columns))

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.solution_.support)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
