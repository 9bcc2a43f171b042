"""Undoing nested maps, so that each step of ADMM can use one map's structure.

f(A(B(x))) becomes f(A(z)) with the constraint B(x) - z = 0, wherever the matrix of A B would be
large.
"""

import math
from dataclasses import replace

import numpy as np

from mtlopt.core.reduction import Reduction
from mtlopt.functions.sets import Box
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.reductions import restated
from mtlopt.sums.repair import Proposal

# With no more entries than this for each of its rows and columns, a matrix is cheap as it stands.
_SPARSE = 4


class Unnesting(Reduction[Form, Proposal]):
    """The new variables and constraints come after the old."""

    def accepts(self) -> bool:
        form = self.form
        self._shapes, self._inner = dict(form.shapes), dict[str, Affine]()
        waiting, summands = list(form.summands), list[Summand]()
        while waiting:
            summand = waiting.pop(0)
            dimensions = math.prod(summand.argument.shape) + sum(
                math.prod(self._shapes[n]) for n in summand.argument.names
            )
            if summand.argument.nonzeros > _SPARSE * dimensions:
                routes = tuple(self._plain(route, waiting) for route in summand.argument.routes)
                summand = replace(summand, argument=replace(summand.argument, routes=routes))
            summands.append(summand)
        self._summands = tuple(summands)
        return bool(self._inner)

    def apply(self) -> Form:
        return restated(self.form, shapes=self._shapes, summands=self._summands)

    def forward(self, point: Point) -> Point:
        x = centred(self.form, point)
        return x | {name: inner(x) for name, inner in self._inner.items()}

    def invert(self, proposal: Proposal) -> Proposal:
        x, duals = (
            {n: a for n, a in each.items() if n not in self._inner} for each in proposal[:2]
        )
        return proposal._replace(x=x, duals=duals)

    def _plain(self, route: Route, waiting: list[Summand]) -> Route:
        if not route.inner.routes:
            return route
        name, zero = f"inner value {len(self._inner)}", np.zeros(())
        self._shapes[name], self._inner[name] = route.inner.shape, route.inner
        variable = Affine.variable(name, route.inner.shape)
        waiting.append(
            Summand(name, name, 1.0, Box(zero, zero), route.inner + variable.scaled(-1.0))
        )
        return Route(route.map, variable)
