"""The losses. Each sums over the rows, with no 1/2 and no 1/n, and takes `Loss`'s options."""

from typing import Any, ClassVar

import numpy as np

from mtlopt.arrays import Array, as_floats, nonnegative_number, one_of, positive_number
from mtlopt.data.tasks import Tasks
from mtlopt.functions.counts import NegativeBinomial, Poisson, Tweedie
from mtlopt.functions.cox import Cox
from mtlopt.functions.function import Function
from mtlopt.functions.groups import ResidualNorms
from mtlopt.functions.margins import Hinge, Logistic, Margin, SquaredHinge
from mtlopt.functions.residuals import Huber, Insensitive, Quantile, Square
from mtlopt.functions.softmax import Softmax
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import labels_of
from mtlopt.language.loss import Entries, Loss
from mtlopt.language.loss_options import by_task
from mtlopt.language.summarized import summarized_norms, summarized_squares

# Shares that were saved in single precision sum to 1 this nearly.
_SUMS_TO_ONE = 1e-6


class squared_loss(Loss):
    """The sum of squared residuals, with no 1/2 and no 1/n.

    Every loss takes `data`, a block, and the keywords of `Loss`.
    """

    symbol = r"\sum_t \|y_t - X_t (%)_t\|^2"
    _of_one = "(y_i - f(x_i))^2", "(y_i - f(x_i))^2"
    _of_residuals = _takes_statistics = True

    def _function(self, entries: Entries) -> Function:
        if self.data.summarized:
            return summarized_squares(self.data, entries, self.intercept is not False)
        return Square(weights=entries.weights * entries.factors)


class huber_loss(Loss):
    """`r^2` for each residual up to `|r| = delta`, and `2 delta |r| - delta^2` beyond."""

    symbol = r"\sum_i \mathrm{huber}(y_i - x_i^\top (%)_{t_i})"
    _of_one = "huber(y_i - f(x_i))", r"\mathrm{huber}(y_i - f(x_i))"
    _of_residuals = True

    def __init__(self, data: Tasks, block: Expression, delta: float = 1.0, **options: Any) -> None:
        super().__init__(data, block, **options)
        self.delta = positive_number(delta, "delta")

    def _function(self, entries: Entries) -> Function:
        return Huber(self.delta, weights=entries.weights * entries.factors)


class quantile_loss(Loss):
    """The sum of `max(tau r, (tau - 1) r)`, for r = y - f. `tau` may differ by task."""

    symbol = r"\sum_i \rho_\tau(y_i - x_i^\top (%)_{t_i})"
    _of_one = "pinball(y_i - f(x_i))", r"\rho_\tau(y_i - f(x_i))"
    _of_residuals = _has_kink = True

    def __init__(self, data: Tasks, block: Expression, tau: Any = 0.5, **options: Any) -> None:
        super().__init__(data, block, **options)
        self.tau = as_floats(tau, "tau")
        if self.tau.shape not in ((), (data.n_tasks,)) or not np.all(
            (self.tau > 0) & (self.tau < 1)
        ):
            raise ValueError(
                f"tau must be between 0 and 1: one number, or one for each of {data.n_tasks} tasks"
            )
        self.tau = self.quantile_level = by_task(self.tau, labels_of(tau), data, "tau")

    def _function(self, entries: Entries) -> Function:
        tau = self.tau[entries.task] if self.tau.ndim else self.tau
        return Quantile(tau, weights=entries.weights * entries.factors)


class epsilon_loss(Loss):
    """The sum of `max(0, |r| - epsilon)`."""

    symbol = r"\sum_i (|y_i - x_i^\top (%)_{t_i}| - \epsilon)_+"
    _of_one = "max(0, |y_i - f(x_i)| - epsilon)", r"\max(0,\, |y_i - f(x_i)| - \varepsilon)"
    _of_residuals = _has_kink = True

    def __init__(
        self, data: Tasks, block: Expression, epsilon: float = 0.1, **options: Any
    ) -> None:
        super().__init__(data, block, **options)
        self.epsilon = nonnegative_number(epsilon, "epsilon")

    def _function(self, entries: Entries) -> Function:
        return Insensitive(self.epsilon, weights=entries.weights * entries.factors)


class residual_norm(Loss):
    """The sum over tasks of the residuals' l2 norm, which calibrates for each task's noise.

    With `over="rows"`, on a shared design, it is the sum over rows, which resists outlying ones.
    """

    symbol = r"\sum_t \|y_t - X_t (%)_t\|_2"
    _entrywise = False
    _of_residuals = True

    def __init__(
        self, data: Tasks, block: Expression, *, over: str = "tasks", **options: Any
    ) -> None:
        self.over = one_of(over, "over", ("tasks", "rows"))
        self._by_row, self._takes_statistics = over == "rows", over == "tasks"
        super().__init__(data, block, **options)
        if self._by_row:
            self.symbol = r"\sum_i \|y_{i:} - x_i^\top (%)\|_2"
            _require_shared(self, 'over="rows"')

    def _function(self, entries: Entries) -> Function:
        if self.data.summarized:
            return summarized_norms(self.data, entries, self.intercept is not False)
        if not self._by_row:
            return ResidualNorms(entries.task, entries.weights * entries.factors**2)
        return ResidualNorms(
            entries.slots // self.data.n_tasks, (entries.weights * entries.factors) ** 2
        )


class LogLinkLoss(Loss):
    """Half a deviance of targets that are never negative. It predicts their mean, `exp(f)`."""

    link = "exp"
    _needs = "counts"

    def _targets(self) -> Array:
        if (y := super()._targets()).min() < 0:
            raise ValueError(f"{self.name} needs {self._needs}, but y holds {y.min():g}")
        return y


class poisson_loss(LogLinkLoss):
    """The sum of `exp(f) - y f + y log y - y`: half the deviance. It predicts `exp(f)`."""

    symbol = r"\sum_i \mathrm{poisson}(y_i, x_i^\top (%)_{t_i})"
    _of_one = (
        "(exp(f(x_i)) - y_i f(x_i) + y_i log y_i - y_i)",
        r"(e^{f(x_i)} - y_i f(x_i) + y_i \log y_i - y_i)",
    )

    def _function(self, entries: Entries) -> Function:
        return Poisson(entries.y, weights=entries.weights * entries.factors)


class tweedie_loss(LogLinkLoss):
    """Half the Tweedie deviance, for amounts that may be zero. It predicts the mean `exp(f)`.

    The variance is in proportion to the mean to the `power`, which is strictly between 1 and 2.
    """

    symbol = r"\sum_i \mathrm{tweedie}(y_i, x_i^\top (%)_{t_i})"
    _needs = "targets of 0 or more"

    def __init__(self, data: Tasks, block: Expression, power: float = 1.5, **options: Any) -> None:
        super().__init__(data, block, **options)
        self.power = positive_number(power, "power")
        if not 1 < self.power < 2:
            raise ValueError(f"power must be strictly between 1 (Poisson's) and 2, not {power:g}")

    def _function(self, entries: Entries) -> Function:
        return Tweedie(entries.y, self.power, weights=entries.weights * entries.factors)


class negative_binomial_loss(LogLinkLoss):
    """Half the negative binomial deviance, for overdispersed counts. It predicts `mu = exp(f)`.

    The variance is `mu + dispersion * mu^2`. The dispersion is given, and is not estimated.
    """

    symbol = r"\sum_i \mathrm{negbin}(y_i, x_i^\top (%)_{t_i})"

    def __init__(
        self, data: Tasks, block: Expression, dispersion: float = 1.0, **options: Any
    ) -> None:
        super().__init__(data, block, **options)
        self.dispersion = positive_number(dispersion, "dispersion")

    def _function(self, entries: Entries) -> Function:
        weights = entries.weights * entries.factors
        return NegativeBinomial(entries.y, 1 / self.dispersion, weights=weights)


class multinomial_loss(Loss):
    """The sum over rows of `logsumexp(f) - y . f`. It predicts each class's probability.

    The data is `Tasks(X, Y)`, with a column for each class, and each row of Y summing to 1.
    """

    symbol = r"\sum_i \mathrm{multinomial}(y_{i:}, x_i^\top (%))"
    _entrywise = False
    link = "softmax"
    _by_row = True

    def _targets(self) -> Array:
        _require_shared(self, "a column of 0 and 1 for each class")
        Y = super()._targets() * self._counts()
        if len(
            bad := np.flatnonzero((np.abs(Y.sum(axis=1) - 1) > _SUMS_TO_ONE) | (Y < 0).any(axis=1))
        ):
            raise ValueError(
                f"{self.name} needs rows of Y that are shares of 1, and row {bad[0]} is not"
            )
        if len(set(map(bytes, self._counts()))) > 1:
            raise ValueError(
                f"{self.name} needs every class's share in every row, but Y has missing values"
            )
        return Y

    def _function(self, entries: Entries) -> Function:
        weights = entries.weights * entries.factors
        if entries.y.ndim == 1 or weights.shape[1] > 1:
            raise ValueError(
                f"{self.name} takes every column of Y: leave out tasks=, or those columns"
            )
        return Softmax(entries.y, weights)


class cox_loss(Loss):
    """Cox's partial likelihood in each task, with Breslow's ties. y is the time.

    Over the events i, it sums `log(sum of exp(f_k) over the task's rows with y_k >= y_i) - f_i`.
    `event` is shaped like y, and is false where a row is censored; by default, none is.
    """

    symbol = r"\sum_t \mathrm{cox}(X_t (%)_t)"
    _entrywise = False
    _ranks_only = True

    def __init__(self, data: Tasks, block: Expression, event: Any = None, **options: Any) -> None:
        super().__init__(data, block, **options)
        given = np.ones(data.y.shape) if event is None else as_floats(event, "event")
        if given.shape != data.y.shape or not np.isin(given, (0, 1)).all():
            raise ValueError(
                f"event must be true or false for each entry of y, of shape {data.y.shape}"
            )
        self.event = by_task(given, labels_of(event)[1:], data, "event") > 0
        if not np.any((self.event & self._counts()).T * data.sample_weight):
            raise ValueError(f"{self.name} has no event: every row is censored")

    def _function(self, entries: Entries) -> Function:
        shaped = (
            np.broadcast_to(a, entries.y.shape)
            for a in (entries.weights, entries.task, entries.factors)
        )
        return Cox(entries.y, self.event.ravel()[entries.slots], *shaped)


class MarginLoss(Loss):
    """A loss of the margins `y f`."""

    classifies = True
    _kind: ClassVar[type[Margin]]

    def _function(self, entries: Entries) -> Function:
        return self._kind(entries.y, weights=entries.weights * entries.factors)


class hinge_loss(MarginLoss):
    """The sum of `max(0, 1 - y f)`."""

    symbol = r"\sum_i (1 - y_i x_i^\top (%)_{t_i})_+"
    _of_one = "max(0, 1 - y_i f(x_i))", r"\max(0,\, 1 - y_i f(x_i))"
    _kind = Hinge
    _has_kink = True


class squared_hinge_loss(MarginLoss):
    """The sum of `max(0, 1 - y f)^2`."""

    symbol = r"\sum_i (1 - y_i x_i^\top (%)_{t_i})_+^2"
    _of_one = "max(0, 1 - y_i f(x_i))^2", r"\max(0,\, 1 - y_i f(x_i))^2"
    _kind = SquaredHinge


class logistic_loss(MarginLoss):
    """The sum of `log(1 + exp(-y f))`."""

    symbol = r"\sum_i \log(1 + e^{-y_i x_i^\top (%)_{t_i}})"
    _of_one = "log(1 + exp(-y_i f(x_i)))", r"\log(1 + e^{-y_i f(x_i)})"
    _kind = Logistic


def _require_shared(loss: Loss, need: str) -> None:
    if not loss.data.shared:
        raise ValueError(f"{loss.name} needs a shared design, Tasks(X, Y), for {need}")
