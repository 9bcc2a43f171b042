"""Functions of some entries of an array, as one function of the whole array.

If z_k = a_k x_j(k) + c_k with no j repeated, then f(z) has a prox in x: that of f, with the steps
a_k^2 t, on the entries that it reads. So has a sum of such functions that share no entry. ADMM then
needs one copy for them all, and no linear system.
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

# Beside a design the fit costs more than a few selections do, and they keep the rows' own steps.
_WORTH_JOINING = 3


class _Selected:
    """A summand w f(a x[j] + c), where x is `mix`. An entry with a = 0 is constant."""

    def __init__(self, summand: Summand, mix: Affine, selection: Affine) -> None:
        self.summand, self.mix, ones = summand, mix, np.ones(mix.shape)
        a = selection({"": ones})
        self._reads, self._a = a != 0, np.where(a != 0, a, 1.0)
        numbers = selection({"": np.arange(ones.size).reshape(mix.shape)})
        self._j = np.rint(numbers / self._a).astype(np.intp)
        self._constant, squares = summand.offset * ~self._reads, self._a**2
        #: The places in x that it reads, and the c / a there.
        self.places, self.offsets = self._j[self._reads], (summand.offset / self._a)[self._reads]
        self.natural_scale = summand.function.natural_scale / float(np.abs(self._a).mean())
        is_uniform = self._reads.all() and not np.ptp(squares)
        self._steps = summand.weight * (squares.flat[0] if is_uniform else squares)
        self.has_prox = is_uniform or summand.function.separable == "entry"

    def argument(self, shifted: Array) -> Array:
        return np.where(self._reads, self._a * shifted.ravel()[self._j], self._constant)

    def prox(self, shifted: Array, step: float) -> Array:
        """At its places."""
        z = self.summand.function.prox(self.argument(shifted), step * self._steps)
        return (z / self._a)[self._reads]

    def dual(self, y: Array) -> Array:
        idle = 0.0 if self._reads.all() else self.summand.function.gradient(self._constant)
        return np.where(self._reads, y.ravel()[self._j] / self._a, self.summand.weight * idle)


class _Joined(Function):
    def __init__(self, parts: list[_Selected]) -> None:
        self._parts, functions = parts, [part.summand.function for part in parts]
        self.extended_valued = any(function.extended_valued for function in functions)
        self.smooth = all(function.smooth for function in functions)
        self.natural_scale = max(part.natural_scale for part in parts)

    def value(self, z: Array) -> float:
        return sum(p.summand.weight * p.summand.function.value(p.argument(z)) for p in self._parts)

    def prox(self, z: Array, step: Any) -> Array:
        x = z.flatten()
        for part in self._parts:
            x[part.places] = part.prox(z, float(np.max(step)))
        return x.reshape(z.shape)


class Selections(Reduction[Form, Proposal]):
    """Each group takes the name of its first summand."""

    def accepts(self) -> bool:
        form, groups = self.form, list[list[_Selected]]()
        routes = (r for s in form.summands for node in s.argument.nodes() for r in node.routes)
        least = _WORTH_JOINING if any(outer.per_task for outer, _ in routes) else 1
        mapped = (s for s in form.summands if s.argument.routes and not form.branches)
        found = [(s, *split) for s in mapped if (split := _split(s.argument.linear))]
        for part in (_Selected(*each) for each in found if len(found) >= least):
            if part.has_prox:
                if (group := next((g for g in groups if _may_join(part, g)), None)) is None:
                    groups.append(group := [])
                group.append(part)
        self._groups = [group for group in groups if len(group) >= least]
        return bool(self._groups)

    def apply(self) -> Form:
        taken = {part.summand for group in self._groups for part in group}
        kept = [summand for summand in self.form.summands if summand not in taken]
        return self.form.with_summands([*kept, *map(_joined, self._groups)])

    def invert(self, proposal: Proposal) -> Proposal:
        duals = dict(proposal.duals)
        for group in self._groups:
            if (y := duals.get(group[0].summand.name)) is not None:
                duals |= {part.summand.name: part.dual(y) for part in group}
        return proposal._replace(duals=duals)


def _split(argument: Affine) -> tuple[Affine, Affine] | None:
    """A mix of variables, and the selection from it as a function of a variable named ""."""
    if not argument.routes:
        return (argument, Affine.variable("", argument.shape)) if argument.mix else None
    (outer, inner), *others = argument.routes
    found = _split(inner) if outer.selects and not (others or argument.mix) else None
    return found and (found[0], found[1].through(outer))


def _may_join(part: _Selected, group: list[_Selected]) -> bool:
    """A constraint stays apart from a cost, whose value is to set the penalty parameter."""
    first, functions = group[0], (part.summand.function, group[0].summand.function)
    if part.mix.mix != first.mix.mix or len({f.extended_valued for f in functions}) > 1:
        return False
    return not np.isin(part.places, np.concatenate([other.places for other in group])).any()


def _joined(group: list[_Selected]) -> Summand:
    offset = np.zeros(group[0].mix.shape)
    for part in group:
        offset.ravel()[part.places] = part.offsets
    argument = replace(group[0].mix, offset=offset if offset.any() else None)
    return replace(group[0].summand, weight=1.0, function=_Joined(group), argument=argument)
