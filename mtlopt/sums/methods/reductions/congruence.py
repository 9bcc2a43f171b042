"""A precision matrix in the units of its own variables: A = D B D, for a diagonal D.

That keeps B semidefinite, and moves log det by a constant. It takes a covariance to about the
correlations, so that one penalty parameter suits every entry.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.reduction import Reduction
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.linalg.maps import Explicit
from mtlopt.linalg.rounding import power_of_two
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal

# Diagonal entries that differ by less than this factor are not worth it.
_UNEVEN = 8.0


class Congruence(Reduction[Form, Proposal]):
    """For a form whose variables are all symmetric, and of one order."""

    def accepts(self) -> bool:
        form = self.form
        is_alike = form.symmetric == form.shapes.keys() and len(set(form.shapes.values())) == 1
        if not (is_alike and form.diagonals) or form.branches:
            return False
        diagonal = np.exp(np.mean(np.log(list(form.diagonals.values())), axis=0))
        roots = power_of_two(np.sqrt(diagonal / np.median(diagonal))) / 2
        self._units = np.outer(roots, roots)
        return bool(diagonal.max() > _UNEVEN * diagonal.min())

    def apply(self) -> Form:
        shape = self._units.shape
        self._scaling = Explicit(sp.diags_array(self._units.ravel()), shape, shape)
        return replace(self.form, summands=tuple(map(self._restated, self.form.summands)))

    def forward(self, point: Point) -> Point:
        shape = self._units.shape
        return {name: x / self._units for name, x in point.items() if np.shape(x) == shape}

    def invert(self, proposal: Proposal) -> Proposal:
        duals: dict[str, Array] = dict(proposal.duals)
        for s in filter(_is_invariant, self.form.summands):
            duals |= {s.name: duals[s.name] / self._units} if s.name in duals else {}
        return Proposal({name: x * self._units for name, x in proposal.x.items()}, duals)

    def _restated(self, s: Summand) -> Summand:
        if not _is_invariant(s):
            return replace(s, argument=self._substituted(s.argument))
        offset = s.argument.offset
        return replace(
            s, argument=replace(s.argument, offset=None if offset is None else offset / self._units)
        )

    def _substituted(self, argument: Affine) -> Affine:
        routes = [Route(outer, self._substituted(inner)) for outer, inner in argument.routes]
        own = [Route(self._scaling, Affine(argument.shape, argument.mix))] if argument.mix else []
        return replace(argument, mix=(), routes=(*own, *routes))


def _is_invariant(summand: Summand) -> bool:
    return summand.function.cone is not None and not summand.argument.routes
