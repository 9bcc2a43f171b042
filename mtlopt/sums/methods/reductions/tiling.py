"""A column that all tasks share, as a matrix whose columns are held equal.

With w 1' = U, the loss's argument X (V + w 1') is X (V + U), which ADMM fits in one step. A
function f of w becomes one of U, and its prox is f's at the mean column with a T-th of the step.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.reduction import Reduction
from mtlopt.functions.function import Function
from mtlopt.functions.residuals import Square
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.reductions import restated
from mtlopt.sums.repair import Proposal


@dataclass(frozen=True, eq=False)
class _OfEqualColumns(Function):
    """By default it only holds them equal."""

    function: Function = field(default_factory=lambda: Square(weights=np.zeros(())))

    extended_valued = True

    @property
    def separable(self) -> Any:  # type: ignore[override]
        return "row" if self.function.separable in ("entry", "row") else None

    def value(self, z: Array) -> float:
        return self.function.value(z[:, :1])

    def prox(self, z: Array, step: Any) -> Array:
        column = self.function.prox(z.mean(axis=1, keepdims=True), step / z.shape[1])
        return np.broadcast_to(column, z.shape)


class Tiling(Reduction[Form, Proposal]):
    """A matrix for each column that is only ever repeated, or penalised as it is."""

    def accepts(self) -> bool:
        self._widths = {name: T for name in self.form.shapes if (T := _repeats(self.form, name))}
        return bool(self._widths)

    def apply(self) -> Form:
        form = self.form
        shapes = form.shapes | {n: (form.shapes[n][0], T) for n, T in self._widths.items()}
        variables = {name: Affine.variable(name, shapes[name]) for name in self._widths}
        summands = [
            replace(s, function=_OfEqualColumns(s.function), argument=variables[s.argument.lone])
            if s.argument.lone in variables
            else replace(s, argument=_substituted(s.argument, variables))
            for s in form.summands
        ]
        held = {summand.argument.lone for summand in summands}
        summands += [
            Summand(n, n, 1.0, _OfEqualColumns(), U) for n, U in variables.items() if n not in held
        ]
        return restated(form, shapes=shapes, summands=tuple(summands))

    def forward(self, point: Point) -> Point:
        x = centred(self.form, point)
        return x | {name: np.tile(x[name], T) for name, T in self._widths.items()}

    def invert(self, proposal: Proposal) -> Proposal:
        x, duals = {**proposal.x, **{n: proposal.x[n][:, :1] for n in self._widths}}, {}
        for s in (s for s in self.form.summands if s.name in proposal.duals):
            y = proposal.duals[s.name]
            duals[s.name] = y.sum(axis=1, keepdims=True) if s.argument.lone in self._widths else y
        return proposal._replace(x=x, duals=duals)


def _repeats(form: Form, name: str) -> int:
    """How many times the variable is repeated, if it has no other use within a map; else 0."""
    widths = set()
    for node in (node for s in form.summands if not s.argument.lone for node in s.argument.nodes()):
        if name in dict(node.mix) and not node.lone:
            return 0
        for outer, inner in node.routes:
            if inner.lone == name:
                B = outer.right
                is_repeat = B is not None and B.shape[0] == 1 and (B.toarray() == 1).all()
                widths.add(outer.target[1] if is_repeat else 0)
    return widths.pop() if len(widths) == 1 else 0


def _substituted(argument: Affine, variables: dict[str, Affine]) -> Affine:
    result = replace(argument, routes=())
    for outer, inner in argument.routes:
        if inner.lone in variables:
            result += variables[inner.lone]
        else:
            result += Affine(argument.shape, routes=(Route(outer, _substituted(inner, variables)),))
    return result
