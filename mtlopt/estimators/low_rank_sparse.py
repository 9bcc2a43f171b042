"""Low-rank plus row-sparse regression, on the inputs or on fuzzy rules."""

from dataclasses import KW_ONLY, dataclass

from mtlopt.arrays import boolean
from mtlopt.clock import share_of_time, warn_if_late
from mtlopt.core.problem import Problem
from mtlopt.data.antecedents import densified
from mtlopt.data.tasks import Tasks, altered
from mtlopt.estimators.linear_attributes import LinearCoefficients
from mtlopt.estimators.regressor import TaskRegressor
from mtlopt.estimators.shared_part import with_shared_part
from mtlopt.estimators.transformers import FuzzyRules
from mtlopt.formulations.defaults import noise_aware
from mtlopt.formulations.shared_features import low_rank_row_sparse
from mtlopt.tuning.trials import Point
from mtlopt.tuning.weights import weights_of


@dataclass(eq=False, repr=False)
class _LowRankRowSparse(TaskRegressor):
    alpha: float | None = None
    beta: float | None = None
    _: KW_ONLY
    fit_intercept: bool | None = None

    _path_parameters = ("alpha", "beta")

    @property
    def _chooses_weights(self) -> bool:
        return self.alpha is None and self.beta is None

    @property
    def _is_free_of_units(self) -> bool:
        return self._chooses_weights

    @property
    def _intercept(self) -> bool:
        return self.fit_intercept is None or boolean(self.fit_intercept, "fit_intercept")

    def _problem(self, data: Tasks) -> Problem:
        if self._chooses_weights and data.n_tasks > 1:
            return self._with_shared_part(data)
        return self._at_given_weights(data)

    def _with_shared_part(self, data: Tasks) -> Problem:
        return with_shared_part(data, self.structure, self._intercept, self.alpha, self.beta)

    def _at_given_weights(self, data: Tasks) -> Problem:
        if self.structure is not None:
            return self._with_shared_part(data)
        weights = {"alpha": self.alpha, "beta": self.beta}
        return noise_aware(low_rank_row_sparse, data, intercept=self._intercept, **weights)

    def _weights(self, data: Tasks) -> Point:
        return weights_of(self._at_given_weights(data))

    def _untuned(self) -> Point | None:
        return {"alpha": None, "beta": None} if self._chooses_weights else None


class LowRankRowSparseRegressor(LinearCoefficients, _LowRankRowSparse):
    """Linear tasks whose coefficients are a low-rank matrix plus a row-sparse one.

    With several tasks, by default it is `V - w0` that has low rank, and the intercepts are shrunk
    toward a shared one. That shared model and every weight come from
    `formulations.random_effects`; under a `structure`, a task's `w0` is its parent, or the mean of
    its neighbours. Given `alpha` or `beta`, and no `structure`, it solves
    `formulations.low_rank_row_sparse`. It also takes the parameters of `TaskRegressor`.

    Args:
        alpha: The weight of the nuclear norm; if neither weight is given, both are set from the
            noise in a pilot fit.
        beta: The weight of the sum of row norms.
        fit_intercept: Whether each task has an intercept; by default it has.
    """

    @property
    def _has_level(self) -> bool:
        return self._intercept


@dataclass(eq=False, repr=False)
class TSKRegressor(_LowRankRowSparse, FuzzyRules):
    """Fuzzy rules that all tasks share, with low-rank plus row-sparse consequents.

    It is `LowRankRowSparseRegressor` on `TSKFeatures`, and takes the parameters of both.
    `solution_.rules(task)` writes the rules out. The default `fuzzifier` is low enough to keep the
    rules well apart. Beside a given `alpha` or `beta` it is that of `TSKFeatures`.
    """

    def _prepared(self, data: Tasks) -> Tasks:
        # The rules' features are dense anyway, so sparse inputs are centred as dense ones are.
        data = super()._prepared(altered(data, X=densified(data.X, self.rules)))
        with share_of_time(1 / 3):
            rules, self._fuzzifier = self._rules(data.X, data.sample_weight, self._chooses_weights)
            warn_if_late("ended the clustering of the rules")
        return data.transformed(rules)

    def _search(self, data: Tasks) -> tuple[Point, dict[str, float]]:
        fixed, starts = super()._search(data)
        return fixed | {"fuzzifier": self._fuzzifier}, starts
