"""Undoing nested maps, so that each step of splitting can use one map's structure.

f(A(B(x))) becomes f(A(z)) with the constraint B(x) - z = 0, wherever the matrix of A B would be
large.
"""

import math
from dataclasses import replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.sets import Box
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal

# With no more entries than this for each of its rows and columns, a matrix is cheap as it stands.
_SPARSE = 4


class Unnested:
    """`form` has the new variables and constraints after the old."""

    def __init__(self, form: Form) -> None:
        self._shapes, self._inner = dict(form.shapes), dict[str, Affine]()
        waiting, summands = list(form.summands), list[Summand]()
        while waiting:
            summand = waiting.pop(0)
            sides = math.prod(summand.argument.shape) + sum(
                math.prod(self._shapes[n]) for n in summand.argument.names
            )
            if summand.argument.nonzeros > _SPARSE * sides:
                routes = tuple(self._plain(route, waiting) for route in summand.argument.routes)
                summand = replace(summand, argument=replace(summand.argument, routes=routes))
            summands.append(summand)
        self.form = (
            replace(form, shapes=self._shapes, summands=tuple(summands)) if self._inner else form
        )

    def extended(self, x: Point) -> dict[str, Array]:
        return {**x, **{name: inner(x) for name, inner in self._inner.items()}}

    def restricted(self, proposal: Proposal) -> Proposal:
        """Without the new variables, which the given form does not have."""
        return proposal._replace(x={n: v for n, v in proposal.x.items() if n not in self._inner})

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
