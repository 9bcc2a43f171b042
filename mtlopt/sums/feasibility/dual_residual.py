"""Which duals are to be basic, as `proof.basic_duals` defines it, and their values.

A penalty on a variable itself *absorbs* the residual of an entry if its conjugate is finite on both
sides of zero there: its dual becomes minus all the rest. A penalty on differences along a graph
absorbs it as flows, except for its mean over each component. What is left is free.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.affine import Affine, Point
from mtlopt.sums.algebra.flows import Flows
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.basic_duals import graph_variable, incidence_of

# A penalty this weak beside the loss's gradient, or an edge beside the strongest, would be swamped
# by a residual that is small to the loss. It counts as absent, so that the loss's dual moves.
_NEGLIGIBLE = 1e-6
# A column this much longer than most is one that methods resolve least well, so a penalty must be
# so many times stronger before it counts there.
_LONG, _STRONGER = 100.0, 1e4


class Absorber(NamedTuple):
    """`capacity` is the dual that each entry of the variable can take on; it broadcasts."""

    summand: Summand
    variable: str
    capacity: Array
    flows: Flows | None = None


class Absorbers:
    """Those of a form, the ones that absorb most cheaply first.

    Args:
        earlier: Those of the same sum at other weights.
    """

    def __init__(self, form: Form, earlier: "Absorbers | None" = None) -> None:
        found = {s: _as_absorber(form, s) for s in form.summands}
        self.each = sorted(
            filter(None, found.values()),
            key=lambda a: (not a.summand.function.smooth, -a.capacity.max()),
        )
        self._others = [s for s, absorber in found.items() if not absorber and s.argument.routes]
        names = {absorber.variable for absorber in self.each}
        self._lengths: Point = earlier._lengths if earlier else {}
        if self._lengths.keys() != names:
            squares = [s.argument.column_squares() for s in self._others]
            self._lengths = {name: _column_lengths(squares, name) for name in names}
        with np.errstate(divide="ignore", invalid="ignore"):
            #: Each one's capacity, per unit of the other summands' duals. NaN compares as none.
            self._strengths = [a.capacity / self._lengths[a.variable] for a in self.each]

    def masks(self, duals: Point | None) -> list[Array]:
        """The entries that each one absorbs."""
        size = math.hypot(*(np.linalg.norm(duals[s.name]) for s in self._others)) if duals else 0.0
        return [strength > _NEGLIGIBLE * size for strength in self._strengths]


def _column_lengths(squares: list[dict[str, Array]], variable: str) -> Array:
    total = sum((each.get(variable, 0.0) for each in squares), np.zeros(1))
    length = np.sqrt(np.mean(total, axis=-1, keepdims=True))
    usual = np.median(length[length > 0]) if length.any() else 0.0
    return np.where(length > _LONG * usual, _STRONGER * length, length)


def _as_absorber(form: Form, summand: Summand) -> Absorber | None:
    argument, weight = summand.argument, summand.weight
    if len(argument.mix) == 1 and not argument.routes:
        name: str | None
        name, factor = argument.mix[0]
        radius = summand.function.dual_radius(abs(factor) * form.sizes[name])
        capacity = weight * abs(factor) * radius
        return Absorber(summand, name, capacity) if factor and capacity.any() else None
    if name := argument.selected:
        radius, total = summand.function.dual_radius(form.size_of(summand)), dict[str, Array]()
        radius = np.broadcast_to(weight * np.minimum(radius, 1e300), argument.shape)
        argument.add_adjoint(radius, total)
        return Absorber(summand, name, np.abs(total[name])) if total[name].any() else None
    if (name := graph_variable(argument)) is None:
        return None
    capacity = np.atleast_2d(weight * summand.function.dual_radius(form.sizes[name]))
    if not capacity.any():
        return None
    conductance = np.broadcast_to(capacity.max(axis=0) / capacity.max(), argument.shape[1])
    flows = Flows(incidence_of(argument), conductance * (conductance > _NEGLIGIBLE))
    return Absorber(summand, name, capacity.max(axis=1, keepdims=True), flows)


class Allocation:
    """One way to share out the residual.

    Attributes:
        basic: The witness's masks: of the entries that absorb what rounding leaves of it.
    """

    def __init__(self, form: Form, absorbers: list[Absorber], masks: list[Array]) -> None:
        self._form, self.basic = form, dict[str, Array]()
        self._steps: list[tuple[Absorber, Array]] = []
        for name in form.shapes:
            own = [(a, m) for a, m in zip(absorbers, masks, strict=True) if a.variable == name]
            graphs = [(a.flows.groups.shape[1], k) for k, (a, _) in enumerate(own) if a.flows]
            graph, by_graph = own[min(graphs)[1]] if graphs else (None, np.zeros(1, bool))
            directly = np.zeros(1, bool)
            for absorber, mask in own:
                directly = directly | (mask & (absorber.flows is None))
            # Part of a row would upset the zero sums that the graph needs in it.
            directly = directly & (directly.all(axis=-1, keepdims=True) | ~by_graph)
            left = np.ones(1, bool)
            for absorber, mask in own:
                if absorber.flows is None and (taken := mask & directly & left).any():
                    self._steps.append((absorber, taken))
                    self.basic[absorber.summand.name] = _reading(absorber, taken, form)
                    left = left & ~taken
                elif absorber is graph and (taken := mask & left.all(axis=-1, keepdims=True)).any():
                    self._steps.append((absorber, taken))
            rows = by_graph & left.all(axis=-1, keepdims=True)
            if graph and graph.flows and rows.any():
                self.basic[graph.summand.name] = rows & graph.flows.forest

    @property
    def flowing(self) -> set[str]:
        return {absorber.summand.name for absorber, _ in self._steps if absorber.flows}

    def absorbed(self, duals: Point) -> dict[str, Array]:
        duals, residual = dict(duals), dict[str, Array]()
        for summand in self._form.summands if self._steps else ():
            summand.argument.add_adjoint(duals[summand.name], residual)
        for (summand, name, _, flows), mask in self._steps:
            if flows is None:
                share = residual[name] if mask.all() else residual[name] * mask
                duals[summand.name] = duals[summand.name] - _lifted(summand.argument, name, share)
                continue
            for _ in range(2):  # the second pass refines
                change = -flows(_balanced(residual[name] * mask, flows.groups))
                duals[summand.name] = duals[summand.name] + change
                summand.argument.add_adjoint(change, residual)
        return duals


def _reading(absorber: Absorber, entries: Array, form: Form) -> Array:
    """The entries of its argument that read these of its variable."""
    argument, name = absorber.summand.argument, absorber.variable
    if not argument.routes:
        return entries
    return argument.linear({name: np.broadcast_to(1.0 * entries, form.shapes[name])}) != 0


def _lifted(argument: Affine, name: str, share: Array) -> Array:
    """The y with A'y = share, where A'A is diagonal."""
    if not argument.routes:
        return share / argument.mix[0][1]
    squares = argument.column_squares()[name]
    return argument.linear({name: share / np.where(squares > 0, squares, 1.0)})


def _balanced(G: Array, groups: Matrix) -> Array:
    """G less its mean over the tasks of each group, with zeros for the nodes past the tasks."""
    members = groups[: G.shape[1]]
    means = (members.T @ G.T) / np.maximum(members.sum(axis=0), 1)[:, None]
    return np.pad(G - (members @ means).T, ((0, 0), (0, groups.shape[0] - G.shape[1])))
