"""Multi-task kernel machines."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.data.tasks import Tasks
from mtlopt.estimators.classifier import TaskClassifier
from mtlopt.estimators.exposure import ExposureOption
from mtlopt.estimators.kernel_parameters import kernel_for, structure_for
from mtlopt.estimators.quantiles import calibrated
from mtlopt.estimators.supervised import TaskEstimator
from mtlopt.formulations.defaults import default_cost, loss_widths
from mtlopt.formulations.losses import (
    LossChoice,
    estimator_loss,
    has_log_link,
    named_loss,
    parameters_in,
)
from mtlopt.formulations.machines import frmtl, kernel_machine, rmtl
from mtlopt.language.expressions import Block
from mtlopt.language.losses import quantile_loss
from mtlopt.tuning.trials import Point

_PUBLIC_VALUES = ("alpha", "support", "rho", "b", "W")


@dataclass(eq=False, repr=False)
class _Machine(TaskEstimator):
    C: float | None = None
    _: KW_ONLY
    kernel: Any = "rbf"
    gamma: float | None = None
    degree: int = 3
    lam: float | None = None
    bias: str = "penalized"

    _formulation: ClassVar[Callable[..., Problem]]
    _path_parameters = ("C", "lam")

    def _problem(self, data: Tasks) -> Problem:
        kernel = kernel_for(data.X, data.sample_weight, self.kernel, self.gamma, self.degree)
        structure = structure_for(self.structure, self.lam, data.n_tasks)
        common = {"kernel": kernel, "structure": structure, "bias": self.bias}
        return type(self)._formulation(data, **common, **self._loss_arguments(data))

    def _loss_arguments(self, data: Tasks) -> dict[str, Any]:
        return {"C": default_cost(data) if self.C is None else self.C}

    def _kept(self, solution: Solution) -> Solution:
        """The solution, with "alpha" and "support" for the samples as they were given."""
        values = {name: x for name, x in solution.values.items() if name in _PUBLIC_VALUES}
        if self._repeats is not None:
            values["alpha"] = values["alpha"][self._repeats.merged_row] * self._repeats.share
            values["support"] = np.flatnonzero(values["alpha"])
        return replace(super()._kept(solution), values=values)


@dataclass(eq=False, repr=False)
class FrMTLClassifier(_Machine, TaskClassifier):
    """A multi-task support vector machine with a squared hinge.

    Solves `formulations.frmtl`. It also takes the parameters of `TaskClassifier`.

    Args:
        C: The weight of the loss; by default 1, with the sample weights scaled to count samples.
        kernel: "rbf", "linear", "poly", a kernel such as `RBF(0.25)`, or a function `k(X, Z)`.
        gamma: For "rbf" and "poly"; by default one over the sum of the features' variances.
        degree: For "poly".
        structure: `Star`, `Tree`, `Graph`, a networkx graph (a tree if directed) or a T x T task
            kernel. By default `Star(T)`, in which the shared and own parts weigh the same.
        lam: How strongly the tasks are coupled, in place of the structure's own `lam`.
        bias: "penalized" or "none".
    """

    _formulation = frmtl

    def _units(self) -> Any:
        # In units of the margin, scores compare between classes and between values of C.
        return np.array([float(solution["rho"]) for solution in self._solutions])


@dataclass(eq=False, repr=False)
class RMTLClassifier(_Machine, TaskClassifier):
    """A multi-task support vector machine with the hinge loss.

    Solves `formulations.rmtl`. It takes the parameters of `FrMTLClassifier`, and `bias="shared"`.
    """

    _formulation = rmtl


@dataclass(eq=False, repr=False, kw_only=True)
class KernelRegressor(_Machine, ExposureOption):
    """Multi-task kernel ridge, support vector, robust, quantile or Poisson regression.

    Solves `formulations.kernel_machine`. It also takes the parameters of `FrMTLClassifier` and
    `TaskRegressor`. Under the epsilon and quantile losses, the default `C` is in the targets' unit.
    A quantile with the default `C` and a bias is then moved by a constant, which five folds find,
    so that it holds its share of new samples. `solution_["b"]` is the bias before that.

    Args:
        loss: "squared", "huber", "epsilon", "quantile", or for counts "poisson", which takes an
            `exposure` in `fit` and `predict`. Or your own subclass of `Loss`, or an instance of it.
        bias: "shared" (one free bias, so the target need not be centred), "penalized" or "none".
        delta: Where Huber's loss turns linear; by default the targets' spread within tasks.
        epsilon: The residual that "epsilon" ignores; by default a tenth of that spread.
        tau: The quantile, or one for each task; 0.5 by default.
        power: Of "tweedie", for amounts that may be zero; 1.5 by default.
        dispersion: Of "negative_binomial", for overdispersed counts; 1 by default.
    """

    loss: LossChoice = "squared"
    bias: str = "shared"
    delta: float | None = None
    epsilon: float | None = None
    tau: Any = None
    power: float | None = None
    dispersion: float | None = None

    _formulation = kernel_machine

    @property
    def _is_free_of_units(self) -> bool:
        is_free = self.C is None or (self.loss in ("squared", "huber") and self.standardize)
        return is_free and isinstance(self.loss, str) and (self.delta, self.epsilon) == (None, None)

    def _standardizes_targets(self) -> bool:
        return super()._standardizes_targets() and not has_log_link(self.loss)

    def _loss_arguments(self, data: Tasks) -> dict[str, Any]:
        loss = estimator_loss(self.loss, classifies=False)
        own = loss_widths(loss, data, parameters_in(self))
        C = self.C
        if C is None:
            C = default_cost(data, named_loss(loss, data, Block("f"), False, own))
        return {"loss": loss, "C": C, **own}

    @property
    def _calibrates(self) -> bool:
        return self.loss == "quantile" and self.C is None and self.bias != "none"

    def _untuned(self) -> Point | None:
        return {"C": None} if self._calibrates else None

    def _solved(
        self, parts: list[Tasks], points: Sequence[Point], tol: float, starts: Any = None
    ) -> list[tuple[Solution, ...]]:
        fits = zip(points, super()._solved(parts, points, tol, starts), strict=True)
        return [(self._at(point)._calibrated(fit, parts[0], tol),) for point, (fit,) in fits]

    def _calibrated(self, solution: Solution, data: Tasks, tol: float) -> Solution:
        if not self._calibrates:
            return solution

        def fit(rows: Tasks) -> Any:
            return self._problem(rows).solve(tol, self.method).model

        tau = quantile_loss(data, Block("f"), 0.5 if self.tau is None else self.tau).tau
        return replace(solution, model=calibrated(solution.model, data, tau, fit))
