"""An entrywise function of some entries, as a function of the whole array.

If z_k = a_k x_j(k) + c_k with no j repeated, then f(z) has a prox in x: that of f, with the steps
a_k^2 t, on the entries that it reads. So ADMM needs one copy for it, and no linear system.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.reduction import Reduction
from mtlopt.functions.function import Function
from mtlopt.linalg.affine import Affine
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal


class _OfEntries(Function):
    """f(a x[j]). Where a is zero, f's argument is its constant."""

    def __init__(self, summand: Summand, mix: Affine, selection: Affine) -> None:
        function = self._function = summand.function
        self.extended_valued, self.smooth = function.extended_valued, function.smooth
        size = np.ones(mix.shape)
        a = selection({"": size})
        self._reads = a != 0
        self._a = np.where(self._reads, a, 1.0)
        numbers = selection({"": np.arange(size.size).reshape(mix.shape)})
        self._j = np.rint(numbers / self._a).astype(np.intp)
        self._read = self._j[self._reads]
        self._constant = summand.offset * ~self._reads
        self.natural_scale = function.natural_scale / float(np.abs(self._a).mean())
        offset = self._placed(summand.offset / self._a, 0 * size)
        self.argument = replace(mix, offset=offset if offset.any() else None)

    def value(self, x: Array) -> float:
        return self._function.value(self._taken(x))

    def prox(self, x: Array, step: Any) -> Array:
        z = self._function.prox(self._taken(x), float(np.max(step)) * self._a**2)
        return self._placed(z / self._a, x)

    def dual(self, y: Array, weight: float) -> Array:
        """The original summand's."""
        idle = weight * self._function.gradient(self._constant)
        return np.where(self._reads, y.ravel()[self._j] / self._a, idle)

    def _taken(self, x: Array) -> Array:
        return np.where(self._reads, self._a * x.ravel()[self._j], self._constant)

    def _placed(self, entries: Array, rest: Array) -> Array:
        whole = rest.flatten()
        whole[self._read] = entries[self._reads]
        return whole.reshape(rest.shape)


class Selections(Reduction[Form, Proposal]):
    """Only without a design, whose fit would cost far more than the systems that this saves."""

    def accepts(self) -> bool:
        summands = self.form.summands
        routes = (route for s in summands for node in s.argument.nodes() for route in node.routes)
        if self.form.branches or any(outer.per_task for outer, _ in routes):
            return False
        self._functions = {
            s: _OfEntries(s, *found)
            for s in summands
            if s.function.separable == "entry" and s.argument.routes
            if (found := _split(s.argument.linear))
        }
        return bool(self._functions)

    def apply(self) -> Form:
        return self.form.with_summands(
            replace(s, function=f, argument=f.argument) if (f := self._functions.get(s)) else s
            for s in self.form.summands
        )

    def invert(self, proposal: Proposal) -> Proposal:
        own = {s.name: f.dual(proposal.duals[s.name], s.weight) for s, f in self._functions.items()}
        return proposal._replace(duals={**proposal.duals, **own})


def _split(argument: Affine) -> tuple[Affine, Affine] | None:
    """A mix of variables, and the selection from it as a function of a variable named ""."""
    if not argument.routes:
        return (argument, Affine.variable("", argument.shape)) if argument.mix else None
    (outer, inner), *others = argument.routes
    found = _split(inner) if outer.selects and not (others or argument.mix) else None
    return found and (found[0], found[1].through(outer))
