"""At least the objective of a sum of terms at a point, if that point is feasible.

Each argument z = A x + c is computed with a bound on its error, and each function bounds its own
value over that error. A function with a domain is valued at the witness's anchor, a point of the
domain from which each entry of z may differ by the rounding of its own terms, |A| |x| + |c|. To
first order such a violation gains its multiplier's worth, so that is added. A set that is defined
by singular values must hold exactly, and so must a bound on a sum of terms.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.affine import Point
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, scaled
from mtlopt.sums.algebra.enclosures import accurate_value, own_terms, plain_value
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.branches import totals
from mtlopt.sums.proof.witness import Witness

# In errors of one evaluation: an entry was measured, corrected and rounded, and is measured here.
_EVALUATIONS = 4


class Objective:
    """The value of each summand at the witness's point; inf where it is outside a domain."""

    def __init__(self, form: Form, witness: Witness, is_accurate: bool = False) -> None:
        self._form, self._witness = form, witness
        self._x, self._sizes = form.centred(witness.point)
        self._arguments: dict[Summand, tuple[Array, Array | None]] = {}
        #: Errors of the variables: of centring, and what would remove a constraint's violation.
        self._errors = {n: gamma(k) * size for n, (size, k) in self._sizes.items() if k}
        self.misses: dict[str, Array] = {}
        self.charge = 0.0
        self.values: dict[Summand, Rounded] = {}
        for s in sorted(form.summands, key=lambda s: not s.function.extended_valued):
            if s.argument.lone or s.function.extended_valued or not is_accurate:
                self._arguments[s] = plain_value(s.argument, self._x, self._sizes)
            else:
                z, error = accurate_value(s.argument, self._x, self._errors)
                self._arguments[s] = z, UPWARD * error + gamma(1) * np.abs(z)
            self.values[s] = self._at_anchor(s) if s.function.extended_valued else self._value(s)
        self.totals = totals(form, self.values)
        is_inside = self.totals.is_feasible and all(
            v.value < math.inf for v in self.values.values()
        )
        is_inside &= all(np.array_equal(self._x[n], self._x[n].T) for n in form.symmetric)
        self.total = self.totals.objective if is_inside else Rounded(math.inf)

    def is_exact_fit(self) -> bool:
        """Whether every entry costs nothing, to the rounding of its own term's targets."""
        form = self._form
        if any(form.constants) or any(any(b.constants) for b in form.branches if not b.is_bound):
            return False
        costs = (summand for summand in self.values if summand.branch not in form.bounds)
        costliest = sorted(costs, key=lambda summand: -self.values[summand].value)
        return form.nonnegative and all(map(self._vanishes, costliest))

    def _value(self, summand: Summand) -> Rounded:
        return scaled(summand.weight, summand.function.rounded_value(*self._arguments[summand]))

    def _at_anchor(self, summand: Summand) -> Rounded:
        function, argument = summand.function, summand.argument
        z, error = self._arguments[summand]
        if function.spectral:
            return self._value(summand)
        anchor = self._witness.anchors.get(summand.name, z)
        value = scaled(summand.weight, function.rounded_value(anchor))
        if error is None and np.array_equal(z, anchor):
            return value
        share, terms = own_rounding(summand, self._x)
        if not np.all(np.abs(z - anchor) <= (_EVALUATIONS - 1) * share * terms):
            return Rounded(math.inf)
        violation = np.abs(z - anchor) + share * terms
        active = function.active_bounds(z, violation)
        violation = violation if active is None else violation * active
        self.misses[summand.name] = violation
        for node, (size, _) in argument.backward_sizes(Sized(violation)):
            for name, _ in node.mix:
                move = _EVALUATIONS * share * np.abs(self._x[name]) * (size > 0)
                self._errors[name] = np.maximum(self._errors.get(name, 0.0), move)
        multipliers = np.abs(self._witness.duals.get(summand.name, 0.0))
        self.charge += (gain := float(np.sum(multipliers * violation)))
        return added(value, Rounded(0.0, gain))

    def _vanishes(self, summand: Summand) -> bool:
        function, argument = summand.function, summand.argument
        if function.extended_valued or self.values[summand].upper == 0:
            return self.values[summand].value == 0
        operations = argument.size(self._sizes).operations + 2
        targets = _targets(self._form, summand) + function.natural_scale
        allowed = np.broadcast_to(_EVALUATIONS * gamma(operations) * targets, argument.shape)
        z, error = self._arguments[summand]
        if not function.vanishes_near(z, allowed if error is None else allowed + error):
            return False
        z, error = accurate_value(argument, self._x, {})
        # Twice the precision leaves an error too, which counts against the entry.
        corners = (z + sign * error for sign in (1, -1))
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
