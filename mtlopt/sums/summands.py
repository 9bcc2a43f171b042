"""A sum of terms as its parts, for whoever writes an algorithm: min sum_i w_i f_i(A_i x).

The check's form is w f(B x' + c), where an intercept in x' is measured from the means. Here x is in
the user's units and A is linear. With x' = T x + t,

    A = B T,    f_i(z) = f(z + B t + c).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.functions.function import Function, Shape
from mtlopt.linalg.affine import Affine
from mtlopt.sums import form as checked
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.methods.reductions.branches import NormBalls


class ShiftedFunction:
    """A closed convex function f of one array. A constraint is 0 on its set, and inf outside."""

    def __init__(self, function: Function, shift: Array) -> None:
        self._function, self._shift = function, shift

    @property
    def smooth(self) -> bool:
        """Whether it has a gradient everywhere."""
        return self._function.smooth

    def value(self, z: Array) -> float:
        """f(z), without the summand's weight."""
        return self._function.value(self._moved(z))

    def prox(self, z: Array, step: float) -> Array:
        """The minimiser of step f(v) + |v - z|^2 / 2."""
        return self._function.prox(self._moved(z), step) - self._shift

    def gradient(self, z: Array) -> Array:
        """Of a smooth function."""
        if not self.smooth:
            raise ValueError("this function is not smooth, so it has no gradient: use its prox")
        return self._function.gradient(self._moved(z))

    def _moved(self, z: Array) -> Array:
        return _shaped(z, self._shift.shape, "z") + self._shift


class Map:
    """A linear map A, from the variables by name to one array."""

    def __init__(self, form: checked.Form, linear: Affine) -> None:
        self._linear = linear
        self._centrings = [
            (each.intercept, each.means, each.block.linear)
            for each in form.centrings
            if each.intercept in linear.names and each.means is not None and each.block is not None
        ]
        self._shapes = {name: form.shapes[name] for name in linear.names}

    @property
    def names(self) -> tuple[str, ...]:
        """The variables that it reads."""
        return self._linear.names

    @property
    def shape(self) -> Shape:
        """That of A x."""
        return self._linear.shape

    def forward(self, x: Mapping[str, Any]) -> Array:
        """A x."""
        if lacking := [name for name in self.names if name not in x]:
            raise ValueError(f"this map reads {preview(self.names)}, but x lacks {lacking[0]!r}")
        point = {name: _shaped(x[name], shape, name) for name, shape in self._shapes.items()}
        for intercept, means, block in self._centrings:
            point[intercept] = point[intercept] + (means * block(point)).sum(axis=0)
        return np.array(self._linear(point))

    def adjoint(self, y: Array) -> dict[str, Array]:
        """A'y, for each variable that it reads."""
        total: dict[str, Array] = {}
        self._linear.add_adjoint(_shaped(y, self.shape, "y"), total)
        for intercept, means, block in self._centrings:
            block.add_adjoint(means * total[intercept], total)
        return {name: np.array(value) for name, value in total.items()}


@dataclass(frozen=True)
class Summand:
    """`weight * function.value(map.forward(x))`.

    Attributes:
        name: That of its term, with an index if the term has several summands.
    """

    name: str
    weight: float
    function: ShiftedFunction
    map: Map


@dataclass(frozen=True)
class Branch:
    """The sum of some summands and a constant."""

    summands: tuple[Summand, ...]
    constant: float


@dataclass(frozen=True)
class Form:
    """The summands of an objective and its constraints, in the order written. It iterates on them.

    A bound on one norm is a summand, whose prox is the projection on its ball.

    Attributes:
        shapes: Of the blocks, the intercepts and any variables of a term's own, by name.
        constant: What is added to the objective.
        maxima: By name, the branches of each maximum. The largest is added to the objective.
        bounds: By name, the branches of each other bound. Each must be at most 0.
    """

    summands: tuple[Summand, ...]
    shapes: Mapping[str, Shape]
    constant: float
    maxima: Mapping[str, tuple[Branch, ...]]
    bounds: Mapping[str, tuple[Branch, ...]]

    def __iter__(self) -> Iterator[Summand]:
        return iter(self.summands)

    def zeros(self) -> dict[str, Array]:
        """A point to start from."""
        return {name: np.zeros(shape) for name, shape in self.shapes.items()}


def in_user_units(form: checked.Form) -> Form:
    origin = centred(form, {name: np.zeros(shape) for name, shape in form.shapes.items()})
    form = balls.apply() if (balls := NormBalls(form)).accepts() else form
    by_branch: dict[int | None, list[Summand]] = defaultdict(list)
    for s in form.summands:
        f = ShiftedFunction(s.function, np.broadcast_to(s.argument(origin), s.argument.shape))
        by_branch[s.branch].append(Summand(s.name, s.weight, f, Map(form, s.argument.linear)))
    maxima, bounds = dict[str, tuple[Branch, ...]](), dict[str, tuple[Branch, ...]]()
    for k, (name, constants, is_bound) in enumerate(form.branches):
        own = bounds if is_bound else maxima
        own[name] = (*own.get(name, ()), Branch(tuple(by_branch[k]), math.fsum(constants)))
    return Form(
        tuple(by_branch[None]),
        MappingProxyType(dict(form.shapes)),
        math.fsum(form.constants),
        MappingProxyType(maxima),
        MappingProxyType(bounds),
    )


def _shaped(value: Any, shape: Shape, name: str) -> Array:
    array = np.asarray(value, dtype=float)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but has {array.shape}")
    return array
