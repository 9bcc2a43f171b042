"""First guesses at the ADMM's penalty parameters rho, which scale the duals against the primals."""

import math
from functools import cached_property

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Shape
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.least_squares import power_of_two
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import is_on_right, private_variables

# Columns whose lengths differ by less than this factor are not worth equilibrating.
_UNEVEN = 16.0
# In a plain mean of their squares, a few long columns would set the penalty for all the rest.
_OUTLYING = 100.0


class Scales:
    """A rho for each summand and for each shape of variable, and weights within each.

    Attributes:
        rows: A weight for each feature, where the columns differ in length and every summand allows
            its rows their own steps; else None.
    """

    def __init__(self, form: Form, multipliers: Array | None = None) -> None:
        """`multipliers` are guesses, for a form with branches."""
        self._form = form
        zero = {name: np.zeros(shape) for name, shape in form.shapes.items()}
        #: The summands that say how large things are: the losses.
        self._curvatures = {
            s: _curvature(s, s.argument(zero)) for s in form.summands if _fits_data(s)
        }
        for s in self._curvatures:
            if multipliers is not None and s.branch is not None:
                self._curvatures[s] *= multipliers[s.branch]
        #: About the diagonal of their Hessian, in each row of each variable.
        self.diagonal: dict[str, Array] = {}
        for summand, curvature in self._curvatures.items():
            for name, squares in summand.argument.column_squares(summand.function.metric).items():
                by_row = curvature * squares.mean(axis=-1, keepdims=True)
                self.diagonal[name] = self.diagonal.get(name, 0.0) + by_row
        self.rows = self._equilibration()

    def metric(self, shape: Shape) -> Array:
        """The weights of a variable's entries."""
        fits = self.rows is not None and shape[:-1] == self.rows.shape[:1]
        return self.rows if fits and self.rows is not None else np.ones(())

    @cached_property
    def long_rows(self) -> dict[str, Array]:
        """The rows of each variable whose columns are far longer than most, and not weighted so."""
        long = {
            name: diagonal > _OUTLYING**2 * np.median(diagonal[diagonal > 0])
            for name, diagonal in self.diagonal.items()
            if self.rows is None and diagonal.any()
        }
        return {name: rows for name, rows in long.items() if rows.any()}

    def rho(self, shape: Shape) -> float:
        """For a copy of variables of this shape: a tenth of the losses' curvature in them."""
        names = [name for name, own in self._form.shapes.items() if own == shape]
        known = [
            self.diagonal[name] / self.metric(shape) for name in names if name in self.diagonal
        ]
        if known and len(seen := (every := np.concatenate(known, axis=None))[every > 0]):
            return 0.1 * min(every.mean(), _OUTLYING * np.median(seen))
        # Variables that no loss sees: what they could cost at their own size, over its square.
        sizes = np.mean([np.mean(self._form.sizes[n] ** 2 * self.metric(shape)) for n in names])
        cost = sum(c * np.mean(self._form.size_of(s) ** 2) for s, c in self._curvatures.items())
        if not cost and self._form.symmetric:  # whose linear terms take the place of a loss
            cost = max(
                np.max(np.abs(self._form.linear_slopes[n]) * self._form.sizes[n]) for n in names
            )
        return float((cost or 1.0) / sizes)

    @staticmethod
    def of_mix(mix: Affine, rho: float) -> float:
        """For a copy of a mix of variables. One in other units must not outweigh their own."""
        gain = max((factor**2 for _, factor in mix.mix), default=0.0) or 1.0
        return rho / (1.0 if 1 / _UNEVEN <= gain <= _UNEVEN else gain)

    def of_argument(self, summand: Summand) -> tuple[float, Array]:
        """rho and the weights for a summand's whole argument."""
        argument = summand.argument
        if summand in self._curvatures:
            metric = summand.function.metric if argument.routes else self.metric(argument.shape)
            return self._curvatures[summand], metric
        is_by_row = _keeps_rows(summand) and not _joins_rows_of_product(summand)
        metric = self.metric(argument.shape) if is_by_row else np.ones(())
        if not argument.routes:
            return self.rho(argument.shape), metric
        # For an entry of the argument, the rho that a copy has for a pair of the entries in it.
        private, gain = private_variables(self._form), 0.0
        for name, squares in argument.column_squares(metric).items():
            shape = self._form.shapes[name]
            per_rho = np.broadcast_to(squares / self.metric(shape), shape).sum() / self.rho(shape)
            gain += 0.0 if name in private else per_rho
        return 2 * math.prod(argument.shape) / (gain or 1.0), metric

    def _equilibration(self) -> Array | None:
        by_row = [diagonal for diagonal in self.diagonal.values() if diagonal.shape[0] > 1]
        if not by_row or not len(seen := by_row[0][by_row[0] > 0]):
            return None
        if seen.max() < _UNEVEN**2 * seen.min():
            return None
        for summand in self._form.summands:
            takes_rows = summand.function.separable in ("entry", "row")
            if (
                summand.argument.shape[:-1] == by_row[0].shape[:1]
                and _keeps_rows(summand)
                and not (takes_rows or _joins_rows_of_product(summand))
            ):
                return None
        return power_of_two(np.where(by_row[0] > 0, by_row[0] / np.median(seen), 0.5))


def _fits_data(summand: Summand) -> bool:
    argument = summand.argument
    has_scale = summand.function.natural_scale or any(
        node.offset is not None for node in argument.nodes()
    )
    return bool(has_scale) and not summand.function.extended_valued


def _keeps_rows(summand: Summand) -> bool:
    """Whether each row of its argument comes from the same row of the variables."""
    return all(
        outer.right is not None for node in summand.argument.nodes() for outer, _ in node.routes
    )


def _joins_rows_of_product(summand: Summand) -> bool:
    """Then its rows share one step, and each weight of W's rows has its own system."""
    argument = summand.argument
    return (
        summand.function.separable == "column" and bool(argument.routes) and is_on_right(argument)
    )


def _curvature(summand: Summand, at_zero: Array) -> float:
    """Its mean value at zero, over the square of its argument's size."""
    function = summand.function
    mean = abs(function.value(at_zero)) / np.broadcast_to(function.metric, at_zero.shape).sum()
    squared_size = max(float(np.mean(at_zero**2)), function.natural_scale**2)
    return summand.weight * (mean / squared_size if mean and squared_size else 1.0)
