"""At least the objective of a sum of terms at a point, if that point is feasible.

An entry of a constraint may miss by the rounding of its own terms, |A| |x| + |c|. To first order
such a miss gains its multiplier's worth, so that is added. A curved set must hold exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, scaled
from mtlopt.sums.algebra.enclosures import accurate_value, own_terms
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.witness import Witness

# In errors of one evaluation: an entry was measured, corrected and rounded, and is measured here.
_EVALUATIONS = 4
#: A summand's weight is itself a rounded product of a few of the user's numbers.
WEIGHTING = gamma(8)


class Argument(NamedTuple):
    """A computed z. The exact one is within `slip`, which is None if they are equal."""

    z: Array
    slip: Array | None


class Objective:
    """The value of each summand at the witness's point; inf where it is outside a domain."""

    def __init__(self, form: Form, witness: Witness, is_accurate: bool = False) -> None:
        self._form, self._witness = form, witness
        self._x, self._sizes = form.centred(witness.point)
        self._arguments: dict[Summand, Argument] = {}
        #: Errors of the variables: of centring, and those that would mend a constraint's miss.
        self._errors = {n: gamma(k) * size for n, (size, k) in self._sizes.items() if k}
        self.misses: dict[str, Array] = {}
        self.charge = 0.0
        self.values: dict[Summand, Rounded] = {}
        for s in sorted(form.summands, key=lambda s: not s.function.extended_valued):
            is_plain = s.argument.lone or s.function.extended_valued or not is_accurate
            self._arguments[s] = self._plain(s.argument) if is_plain else self._accurate(s.argument)
            self.values[s] = self._confined(s) if s.function.extended_valued else self._value(s)
        weighting = WEIGHTING * sum(abs(each.value) for each in self.values.values())
        self.total = added(*self.values.values(), Rounded(0.0, weighting))

    def is_exact_fit(self) -> bool:
        """Whether every entry costs nothing, to the rounding of its own term's targets."""
        costliest = sorted(self.values, key=lambda summand: -self.values[summand].value)
        return self._form.nonnegative and all(map(self._vanishes, costliest))

    def _plain(self, argument: Affine) -> Argument:
        z, (size, operations) = argument(self._x), argument.size(self._sizes)
        # One more operation, since a function looks for its steepest slope at z +- slip, rounded.
        return Argument(
            z, np.broadcast_to(gamma(operations + 1) * size, z.shape) if operations else None
        )

    def _accurate(self, argument: Affine) -> Argument:
        z, slip = accurate_value(argument, self._x, self._errors)
        return Argument(z, UPWARD * slip + gamma(1) * np.abs(z))

    def _value(self, summand: Summand) -> Rounded:
        return scaled(summand.weight, summand.function.rounded_value(*self._arguments[summand]))

    def _confined(self, summand: Summand) -> Rounded:
        function, argument, (z, slip) = summand.function, summand.argument, self._arguments[summand]
        if function.spectral:
            return self._value(summand)
        anchor = self._witness.anchors.get(summand.name, z)
        value = scaled(summand.weight, function.rounded_value(anchor))
        if slip is None and np.array_equal(z, anchor):
            return value
        share, terms = own_rounding(summand, self._x)
        if not np.all(np.abs(z - anchor) <= (_EVALUATIONS - 1) * share * terms):
            return Rounded(math.inf)
        miss = np.abs(z - anchor) + share * terms
        at_edge = function.active_bounds(z, miss)
        miss = self.misses[summand.name] = miss if at_edge is None else miss * at_edge
        for node, (size, _) in argument.backward_sizes(Sized(miss)):
            for name, _ in node.mix:
                mending = _EVALUATIONS * share * np.abs(self._x[name]) * (size > 0)
                self._errors[name] = np.maximum(self._errors.get(name, 0.0), mending)
        multipliers = np.abs(self._witness.duals.get(summand.name, 0.0))
        self.charge += (gain := float(np.sum(multipliers * miss)))
        return added(value, Rounded(0.0, gain))

    def _vanishes(self, summand: Summand) -> bool:
        function, argument = summand.function, summand.argument
        if function.extended_valued or self.values[summand].upper == 0:
            return self.values[summand].value == 0
        operations = argument.size(self._sizes).operations + 2
        allowed = (
            _EVALUATIONS
            * gamma(operations)
            * (_targets(self._form, summand) + function.natural_scale)
        )
        allowed, (z, slip) = np.broadcast_to(allowed, argument.shape), self._arguments[summand]
        if not function.vanishes_near(z, allowed if slip is None else allowed + slip):
            return False
        z, slip = accurate_value(argument, self._x, {})
        # Twice the precision leaves an error too, which counts against the entry.
        corners = (z + sign * slip for sign in (1, -1))
        return all(function.vanishes_near(corner, allowed) for corner in corners)


def own_rounding(constraint: Summand, x: Point) -> tuple[float, Array]:
    """The relative error of one evaluation of its argument, and the terms |A| |x| + |c|."""
    argument, sizes = constraint.argument, {n: np.abs(x[n]) for n in constraint.argument.names}
    operations = argument.size({name: Sized(size) for name, size in sizes.items()}).operations + 2
    if constraint.function.bounds is None:  # a projection takes one for each row and column
        operations += sum(argument.shape)
    return gamma(operations), own_terms(argument, sizes)


def _targets(form: Form, summand: Summand) -> Array:
    """Each entry's own, plus the median one's, as a target of 0 is fitted by terms that cancel."""
    sizes = form.targets.get(summand.name, np.abs(summand.offset))
    return sizes + (np.median(sizes[sizes > 0]) if sizes.any() else 0.0)
