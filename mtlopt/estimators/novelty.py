"""Novelty detection by an enclosing ball."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags

from mtlopt.arrays import Array, boolean, column_names, nonnegative_number
from mtlopt.data.scaling import Scaling
from mtlopt.estimators.kernel_parameters import kernel_for
from mtlopt.estimators.task_column import as_features, fitted_table, training_table
from mtlopt.formulations.balls import meb

# A classifier's narrower kernel would put nearly half the points on the surface.
_GAMMA_SCALE = 0.1


@dataclass(eq=False, repr=False)
class BallNoveltyDetector(OutlierMixin, BaseEstimator):
    """Calls a point novel if it is far from the centre of the training points' smallest ball.

    Solves `formulations.meb`. Without `C`, the ball encloses every training point, so train on
    clean data.

    Args:
        kernel: "rbf", "linear", "poly", a kernel such as `RBF(0.25)`, or a function `k(X, Z)`.
        gamma: For "rbf" and "poly"; by default 0.1 over the sum of the features' variances.
        degree: For "poly".
        C: The cost of leaving a training point outside. At most 1 / C are, so C = 1 / (nu N)
            gives the nu of a one-class SVM.
        contamination: The least share of training points to call novel, starting with all those
            on the surface or beyond it. With 0, only points outside the ball are novel.
        standardize: Whether the ball is of z-scores. By default it is where `gamma` is chosen for
            you: not for a linear kernel, a `gamma` or a kernel object, which are in X's units.
        tol: The relative duality gap at which to stop.
        time_limit: Seconds for the solve.
        progress: Whether `fit` shows its progress on the terminal.

    Attributes:
        offset_: The threshold on `score_samples`.
        solution_: The `Solution`, with the ball's `radius` and `support`. It predicts as the
            detector does, and so does the file that it saves.
        gap_: Its proven relative duality gap.
    """

    kernel: Any = "rbf"
    _: KW_ONLY
    gamma: float | None = None
    degree: int = 3
    C: float | None = None
    contamination: float = 0.01
    standardize: bool | None = None
    tol: float = 1e-6
    time_limit: float | None = None
    progress: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the ball."""
        if nonnegative_number(self.contamination, "contamination") > 0.5:
            raise ValueError(f"contamination must be at most 0.5, not {self.contamination}")
        raw = as_features(table := training_table(self, X))
        weights = np.ones(raw.shape[0])
        steps = (Scaling.fit(raw, weights),) if self._standardizes else ()
        points = steps[0](raw) if steps else raw
        kernel = kernel_for(points, weights, self.kernel, self.gamma, self.degree, _GAMMA_SCALE)
        solution = meb(points, kernel, self.C).solve(
            self.tol, time_limit=self.time_limit, progress=self.progress
        )
        self.gap_, self._thickness = solution.gap, 2 * self.tol * solution.objective
        # The threshold keeps clear of the surface and of the quantile, where training points lie.
        self.offset_, threshold = 0.0, -self._thickness
        if self.contamination:
            quantile = float(np.quantile(solution.decision_function(points), self.contamination))
            self.offset_ = threshold = max(quantile - self._thickness, self._thickness)
        ball: Any = solution.model
        schema = replace(ball.schema, input_names=column_names(table), steps=steps)
        self.solution_ = replace(solution, model=replace(ball, schema=schema, threshold=threshold))
        return self

    @property
    def _standardizes(self) -> bool:
        if self.standardize is None:
            return isinstance(self.kernel, str) and self.kernel != "linear" and self.gamma is None
        return boolean(self.standardize, "standardize")

    def score_samples(self, X: Any) -> Array:
        """The squared radius less each point's squared distance from the centre."""
        points = as_features(fitted_table(self, X))
        model: Any = self.solution_.model
        scores = replace(model, threshold=0.0).decision_function(points)
        # Points on the surface tie exactly, so that rounding never decides between them.
        return np.where(np.abs(scores) <= self._thickness, 0.0, scores)

    def decision_function(self, X: Any) -> Array:
        """Scores that are negative for novel points."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for a novel point, else +1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
