"""What all losses share: the predictions `f_i = x_i . w_t + b_t + offset_i`, and their weighing."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix, as_floats, one_of, preview
from mtlopt.data.schema import positions
from mtlopt.data.tasks import Tasks, altered, class_signs, require_room
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.function import Function
from mtlopt.functions.smooth_user_loss import user_loss
from mtlopt.language.affine_maps import lowered, spread
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering, layout_of_data
from mtlopt.language.likeness import is_alike
from mtlopt.language.loss_options import checked_intercept, checked_offset, checked_tasks
from mtlopt.language.predicting import require_weights, widened
from mtlopt.language.printing import latex_text
from mtlopt.language.rows import Rows, predicted, rows_of
from mtlopt.language.terms import Definition, Term, varied
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.designs import Intercepts
from mtlopt.linalg.rounding import Rounded, accurate_dots, accurate_product, gamma
from mtlopt.memory import COPIES, COPIES_UNLESS_SQUARED
from mtlopt.sums.form import Centring

_METHODS = ("value", "cvxpy", "gradient", "prox", "conjugate", "curvature", "kinks")


class Entries(NamedTuple):
    """What a loss knows of each prediction. The arrays broadcast against the predictions.

    Attributes:
        factors: What `reduce` multiplies its task's loss by.
        slots: Its position in the ravelled y.
    """

    y: Array
    weights: Array
    factors: Array
    task: Array
    slots: Array


class Loss(Term):
    """A sum over rows of a convex function of the prediction f and the target y.

    Subclass it to add a loss. Each method works entry by entry, on arrays of one shape, and knows
    nothing of weights. With `value` and `gradient`, or with `value`, `prox` and `conjugate`, it
    gets the fast solvers and a proven duality gap; `cvxpy` gives it the reference. `curvature` and
    `kinks` are hints for the solvers, on which no bound rests. `mtlopt.check_term` tests them all.

    Args:
        data: The tasks.
        block: The weights: a block or an expression, d x T or d x 1.
        intercept: True for a free one in each task, "shared" for a free one in common, or an
            expression of shape 1 x T, which other terms may penalise.
        offset: Numbers to add to the predictions, shaped like y.
        reduce: "mean" divides the sum by that of its sample weights, and "task_mean" each task's
            share by its own.
        tasks: The labels of the tasks to count; by default, all.
        name: The term's name.
    """

    #: Whether y holds two labels, which its methods then see as -1 and +1 in their order.
    classifies: ClassVar[bool] = False
    #: How `predict` turns f into a prediction: "identity", "exp" or "logistic".
    link: ClassVar[str] = "identity"
    #: The quantile of y that it fits, if any: one number, or one for each task. Scores use it.
    quantile_level: Any = None
    #: The user's two labels, negative first, for a loss that classifies.
    classes: Array | None = None
    #: Whether it is a function of f - y alone, so that an intercept takes up the level of y.
    _of_residuals: ClassVar[bool] = False
    #: Whether it only ranks each task's rows, and so ignores the level of their predictions.
    _ranks_only: ClassVar[bool] = False
    #: Whether stand-ins for the rows give it the same value as the rows do.
    _takes_statistics = False
    #: Whether it is one loss for each row of a shared design, and not one for each target.
    _by_row = False
    #: Whether it is a sum over the predictions, each on its own.
    _entrywise: ClassVar[bool] = True
    #: For a built-in loss, whether its slope jumps somewhere.
    _has_kink: ClassVar[bool] = False
    #: One prediction's loss, as plain text and in LaTeX.
    _of_one: ClassVar[tuple[str, str] | None] = None
    #: If it came from `by_task`, the position of its task.
    _task: int | None = None

    def __init__(
        self,
        data: Tasks,
        block: Expression,
        *,
        intercept: Any = False,
        offset: Any = None,
        reduce: str = "sum",
        tasks: Iterable[Any] | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(data, Tasks):
            raise TypeError(f"data must be a Tasks, not a {type(data).__name__}")
        super().__init__(block, name=name)
        one_of(self.link, f"{self.name}'s link", ("identity", "exp", "logistic", "softmax"))
        require_weights(block, None, data, self.name)
        self.data, self.intercept = data, checked_intercept(intercept, data)
        self.reduce = one_of(reduce, "reduce", ("sum", "mean", "task_mean"))
        if data.survey is not None:
            self._require_partitions_suit(offset)
        self.offset = None if offset is None else checked_offset(offset, data)
        self.tasks = None if tasks is None else checked_tasks(tasks, data)
        is_served = needs_passes(self) or (self._takes_statistics and offset is None)
        if data.summarized and not is_served:
            raise ValueError(f"{self.name} needs rows, but data holds only summed statistics")
        if not data.supports_intercept and (self.intercept is not False or reduce != "sum"):
            raise ValueError(
                "an intercept or a mean needs each task's count and sums, which data lacks"
            )
        if type(self)._function is not Loss._function and (own := self._supplied()):
            raise TypeError(f"{self.name} rewrites a built-in loss's {min(own)}: subclass Loss")
        require_room_for(self)
        self._y = self._targets()

    def by_task(self) -> list[Self]:
        """A term for each task with samples. They add up to the loss, and share its intercept."""
        self.data.require_rows("by_task")
        if self._by_row:
            raise ValueError(f"{self.name} couples a sample's targets, so no task has its own loss")
        if self._task is not None:
            return [self]
        return [task_part(self, t) for t in counted_rows(self).by_task]

    @property
    def _default_name(self) -> str:
        task = "" if self._task is None else f"[task {self.data.names[self._task]}]"
        return super()._default_name + task

    def _latex(self) -> str:
        if self._task is None:
            return super()._latex()
        return (
            rf"\left[{super()._latex()}\right]_{{{latex_text(str(self.data.names[self._task]))}}}"
        )

    def value(self, f: Array, y: Array) -> Array:
        """The loss of each prediction. By default, from its CVXPY form."""
        if type(self).cvxpy is Loss.cvxpy:
            raise NotImplementedError(f"{self.name} has no value: give it a `value` method")
        return self.cvxpy(cp.Constant(f), y).value

    def cvxpy(self, f: Any, y: Array) -> Any:
        """The same, of a CVXPY expression."""
        raise NotImplementedError(f"{self.name} has no CVXPY form: give it a `cvxpy` method")

    def gradient(self, f: Array, y: Array) -> Array:
        """The derivative in f, for a differentiable loss."""
        raise NotImplementedError(f"{self.name} has no gradient")

    def prox(self, f: Array, y: Array, step: Array) -> Array:
        """The v that minimises `step * value(v, y) + (v - f)^2 / 2`."""
        raise NotImplementedError(f"{self.name} has no prox")

    def conjugate(self, u: Array, y: Array) -> Array:
        """The largest `u f - value(f, y)` over f; infinite where there is none."""
        raise NotImplementedError(f"{self.name} has no conjugate")

    def curvature(self, f: Array, y: Array) -> Array:
        """The second derivative in f. By default, the solvers take differences of `gradient`."""
        raise NotImplementedError(f"{self.name} has no curvature")

    def kinks(self, y: Array) -> Sequence[Any]:
        """The distinct f at which a piecewise linear or quadratic loss changes its formula.

        For the hinge it is `[y]`. By default, the solvers probe `prox` or `gradient` for them.
        """
        raise NotImplementedError(f"{self.name} has no kinks")

    def _supplied(self) -> frozenset[str]:
        """The methods that a subclass has written."""
        own = {name: getattr(self, name) for name in _METHODS}
        inherited = {name: getattr(Loss, name).__get__(self) for name in _METHODS}
        return frozenset(
            name for name in own if callable(own[name]) and own[name] != inherited[name]
        )

    def _function(self, entries: Entries) -> Function:
        """Of the predictions, or of the residuals."""
        is_in_units = self.link == "identity" and not self.classifies
        scale = math.sqrt(np.mean(entries.y**2)) if is_in_units else 1.0
        weights = entries.weights * entries.factors
        return user_loss(self, self._supplied(), entries.y, scale or 1.0, weights)

    def _targets(self) -> Array:
        """y as numbers, with something harmless where it does not count.

        Of Dask's partitions it is only the least few distinct targets, as the workers read them.
        """
        if self.data.survey is not None and needs_passes(self):
            tasks = None if self.tasks is None else positions(self.tasks, self.data.names)
            values = self.data.survey.targets.distinct(tasks)
            if self.classifies:
                self.classes = self.data.survey.two_classes(values)
            return values
        data, counts = self.data, self._counts()
        y = np.ones(data.y.shape)
        if self.classifies:
            y[counts], self.classes = class_signs(altered(data, y=data.y[counts]))
        else:
            y[counts] = as_floats(data.y[counts], f"y, for {self.name},")
        return y

    def _require_partitions_suit(self, offset: Any) -> None:
        assert self.data.survey is not None
        if offset is not None:
            raise ValueError("on Dask an offset is a column: name it in from_dask(..., offset=)")
        if (classes := self.data.survey.partitions.reader.classes) and not self.classifies:
            raise ValueError(f"{self.name} needs numbers, but the target holds {preview(classes)}")
        if not (self._entrywise or self._takes_statistics):
            raise ValueError(
                f"{self.name} needs rows in memory: it does not take each prediction on its own, "
                "and so cannot be summed a partition at a time"
            )
        is_own = type(self)._function is Loss._function
        if self._has_kink or (is_own and "gradient" not in self._supplied()):
            lack = "has no `gradient`, so it may have a kink" if is_own else "has a kink"
            raise ValueError(
                f"{self.name} needs rows in memory: it {lack}, where its dual is no function of "
                "the prediction and would have to be kept for every row. On Dask, use a smooth "
                "loss, such as the squared hinge or Huber's"
            )

    def _counts(self) -> Array:
        """Which targets it has, whatever their weights."""
        data = self.data
        if self._task is not None:
            return data.observed & (_task_of_each(data) == self._task)
        if self.tasks is None:
            return data.observed
        return data.observed & np.isin(_task_of_each(data), positions(self.tasks, data.names))

    def _expressions(self) -> tuple[Expression, ...]:
        return (
            (self.block, self.intercept)
            if isinstance(self.intercept, Expression)
            else (self.block,)
        )

    def _layout(self) -> Layout:
        return layout_of_data(self.data)

    def _entries(self, weights: Array, task: Array, slots: Array) -> Entries:
        factors = np.ones(())
        if self.reduce == "mean" and self._task is not None:
            rows = counted_rows(whole_of(self))
            factors = whole_of(self)._entries(rows.weights, rows.task_of_each, rows.slots).factors
        elif self.reduce != "sum":
            sums = _sums_by(*(np.broadcast_to(a, slots.shape).ravel() for a in (task, weights)))
            whole = math.fsum(self.data.sample_weight if self._by_row else sums)
            own = sums[task] if self.reduce == "task_mean" and not self._by_row else np.array(whole)
            factors = 1 / np.where(own > 0, own, 1.0)
            factors = factors.max() if np.ptp(factors) == 0 else factors
        return Entries(self._y.ravel()[slots], weights, factors, task, slots)

    def _shift(self, rows: Rows, level: Any = 0.0) -> Array | None:
        """What is added to the products: the offset, less any targets measured from their level."""
        parts = [] if self.offset is None else [rows.taken(self.offset)]
        parts += [
            np.broadcast_to(level, rows.slots.shape),
            -rows.taken(self._y),
        ] * self._of_residuals
        if len(parts) < 3:
            return sum(parts[1:], parts[0]) if parts else None
        stack = np.reshape(parts, (3, -1))
        return accurate_dots(stack, np.ones(stack.shape))[0].reshape(rows.slots.shape)

    def _level(self, rows: Rows, values: Array | None) -> Array:
        """What a free intercept takes up of these: each task's mean, or the mean of those."""
        level = np.zeros(self.data.n_tasks)
        if isinstance(self.intercept, Expression) or not self.intercept:
            return level
        if values is not None and self._of_residuals:
            level = rows.task_means(values)
            # A second pass makes a constant's level exact, so that nothing is left to fit.
            level += rows.task_means(values - level[rows.task_of_each])
        if self.intercept is True:
            return level
        return level[np.unique(rows.design.row_tasks())].mean(keepdims=True)

    def _require_in_memory(self) -> None:
        if not self._takes_statistics:
            self.data.require_rows(f"this use of {self.name}")

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        self._require_in_memory()
        rows, data = counted_rows(self), self.data
        require_weights(self.block, lowering.layout, data, self.name)
        is_centred = self.intercept is True or self._ranks_only
        design, means = rows.centred if is_centred else (rows.design, None)
        block = spread(lowered(self.block, lowering), design.source)
        argument, level = block.through(design), np.zeros(1)
        if isinstance(self.intercept, Expression):
            intercept = lowered(self.intercept, lowering)
        elif self.intercept:
            name = lowering.intercepts.get(self.name, "intercept")
            if not (known := [each for each in lowering.centrings if each.intercept == name]):
                whole = counted_rows(whole_of(self))
                level = -self._level(whole, self._shift(whole))
                known = [Centring(name, level, block, means if self.intercept is True else None)]
                lowering.centrings += known
            level = known[0].level
            intercept = lowering.variable(name, level.shape)
        if self.intercept is not False:
            argument += intercept.through(Intercepts(design, intercept.shape))
        shift = self._shift(rows, _for_each(rows, level, data))
        y = rows.taken(self._y) * self._of_residuals
        lowering.targets[self.name] = np.abs(y - _for_each(rows, self._level(rows, y), data))
        function = self._function(self._entries(rows.weights, rows.task_of_each, rows.slots))
        return [(function, argument + Affine(argument.shape, offset=shift))]

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        self._require_in_memory()
        data, task = self.data, _task_of_each(self.data)
        W, b = weights_and_intercept(self, values, lowering.intercepts)
        parts = [
            b[task],
            0.0 if self.offset is None else self.offset,
            -self._y * self._of_residuals,
        ]
        used = np.flatnonzero(W.any(axis=1))
        X, W = (data.X[:, used], W[used]) if 0 < 2 * len(used) < len(W) else (data.X, W)
        z: Any = sum(parts, predicted(X, data.task, W))
        size = sum(map(np.abs, parts), predicted(abs(X), data.task, np.abs(W)))
        weights = (self._counts().T * data.sample_weight).T
        weights = weights[:, :1] if data.shared and (weights == weights[:, :1]).all() else weights
        function = self._function(self._entries(weights, task, np.arange(z.size).reshape(z.shape)))
        return function.rounded_value(z * (weights > 0), gamma(data.n_features + 4) * size)

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        self._require_in_memory()
        rows, name, T = counted_rows(self), lowering.intercepts.get(self.name), self.data.n_tasks
        X, task, level = rows.X, np.broadcast_to(rows.task_of_each, rows.slots.shape), np.zeros(T)
        for centring in () if plain else lowering.centrings:
            if centring.intercept == name:  # then the variable is the form's intercept
                level = np.broadcast_to(centring.level, T)
                X = X if centring.means is None else _shifted(X, rows.task, centring.means)
        f = predicted(X, rows.task, widened(self.block._evaluated(variables), T))
        if self.intercept is not False:
            b = variables[name] if name else self.intercept._evaluated(variables)
            f = f + b.flatten(order="C")[task.ravel() % b.size].reshape(task.shape, order="C")
        if self._of_residuals:
            f = f - (rows.taken(self._y) - level[task])
        f = f if self.offset is None else f + rows.taken(self.offset)
        entries = self._entries(rows.weights, rows.task_of_each, rows.slots)
        return Definition(f, self._function(entries).cvxpy)


def require_room_for(loss: Loss) -> float:
    """Refuse a loss whose predictions cannot fit in memory; else their bytes."""
    share = 1.0 if loss.tasks is None else len(loss.tasks) / loss.data.n_tasks
    copies = COPIES if loss._takes_statistics else COPIES_UNLESS_SQUARED
    return require_room(loss.data, copies, share)


def counted_rows(loss: Loss) -> Rows:
    rows = rows_of(
        loss.data, None if loss.tasks is None else tuple(positions(loss.tasks, loss.data.names))
    )
    return rows if loss._task is None else rows.by_task[loss._task]


def task_part(loss: Any, task: int) -> Any:
    """One of `by_task`, by the position of its task."""
    if not isinstance(loss, Loss) or loss._by_row or task not in counted_rows(loss).by_task:
        raise ValueError(f"{loss.name} has no samples of a task at position {task!r}")
    return varied(loss, _task=task, name=f"{loss.name}[task {loss.data.names[task]}]")


def task_of(term: Term) -> int | None:
    """The position of its task, if it came from `by_task`."""
    return term._task if isinstance(term, Loss) else None


def whole_of(loss: Loss) -> Loss:
    """The loss that it is one task's part of; or itself."""
    return loss if loss._task is None else varied(loss, _task=None)


def are_one_loss(first: Loss, second: Loss) -> bool:
    """Whether they differ at most in their weights, their names, and the task of a part."""
    alike = (varied(each, _task=None, name="", weight=1.0) for each in (first, second))
    return first.data is second.data and is_alike(*alike)


def counted_targets(loss: Loss) -> tuple[Array, Array]:
    """Which targets it has, and y as the numbers that it sees there."""
    return loss._counts(), loss._y


def is_entrywise(kind: type[Loss]) -> bool:
    return kind._entrywise


def ranks_only(loss: Loss) -> bool:
    return loss._ranks_only


def entry_function(
    loss: Loss, slots: Array, task: Array, weights: Array
) -> tuple[Entrywise, Array]:
    """An entrywise loss on some of its targets: a function, and what to add to the predictions."""
    y = loss._y.ravel()[slots]
    function = loss._function(Entries(y, weights, np.ones(()), task, slots))
    assert isinstance(function, Entrywise)
    return function, -y if loss._of_residuals else np.zeros(y.shape)


def needs_passes(term: Term) -> bool:
    """Whether it is a loss on Dask's partitions that their statistics do not determine."""
    return isinstance(term, Loss) and term.data.survey is not None and not term._takes_statistics


def is_of_residuals(loss: Loss) -> bool:
    return loss._of_residuals


def without_data(loss: Loss) -> Loss:
    """All that `function_of` needs, to send to Dask's workers."""
    data = altered(Tasks(np.zeros((1, 1)), np.zeros(1)), schema=loss.data.schema)
    return varied(loss, data=data, block=None, intercept=False)


def function_of(loss: Loss, y: Array, task: Array, weights: Array) -> Entrywise:
    """An entrywise loss on other targets than its data's, such as those that a worker reads."""
    if loss.classifies:
        y = 2.0 * (y == loss._y[1]) - 1
    else:  # those of tasks that it does not count may be of another kind
        y = y if weights.all() else np.where(weights > 0, y, loss._y.flat[0])
    function = loss._function(Entries(y, weights, np.ones(()), task, np.zeros((), np.intp)))
    assert isinstance(function, Entrywise)
    return function


def entry_formula(loss: Loss) -> tuple[str, str]:
    name = type(loss).__name__
    return loss._of_one or (f"{name}(y_i, f(x_i))", f"{latex_text(name)}(y_i, f(x_i))")


def weights_and_intercept(
    loss: Loss, values: Mapping[str, Array], names: Mapping[str, str]
) -> tuple[Array, Array]:
    """A loss's model at the user's point: d x T, and a number for each task."""
    b: Any
    b, T = 0.0, loss.data.n_tasks
    if loss.intercept is not False:
        is_free = not isinstance(loss.intercept, Expression)
        b = values[names[loss.name]] if is_free else loss.intercept._evaluated(values)
    return np.array(widened(loss.block._evaluated(values), T)), np.zeros(T) + np.ravel(b)


def _task_of_each(data: Tasks) -> Array:
    return np.arange(data.n_tasks)[None] if data.task is None else data.task


def _for_each(rows: Rows, level: Array, data: Tasks) -> Array:
    return np.broadcast_to(level, data.n_tasks)[rows.task_of_each]


def _sums_by(group: Array, weights: Array) -> Array:
    """Each with one rounding, since the objective is divided by it."""
    if (weights == 1).all():
        return np.bincount(group).astype(float)
    members = sp.csr_array((weights, (group, np.arange(len(group)))))
    return accurate_product(members, np.ones(len(group)))[0]


def _shifted(X: Matrix, task: Array | None, means: Any) -> Matrix:
    shifts = sp.csr_array(means.T) if sp.issparse(X) else means.T
    return X - shifts[np.zeros(X.shape[0], np.intp) if task is None else task]
