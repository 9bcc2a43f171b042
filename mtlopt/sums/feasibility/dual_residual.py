"""How penalties take up the residual of a dual point, and which directions none of them reaches.

A penalty on a variable itself *reaches* an entry if its conjugate is finite on both sides of zero
there. Its dual can then take on any small residual in that entry. A penalty on differences along a
graph takes it on as flows, except for its mean over each component. What is left is free.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.affine import Affine, Point
from mtlopt.sums.algebra.flows import Flows
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.absorption import graph_variable, incidence_of

# A penalty this weak beside a column's pull, or an edge beside the strongest, would be swamped by a
# residual that is small to the loss. It is better counted as absent, so that the loss moves
# instead.
_NEGLIGIBLE = 1e-6
# A column this much longer than most is one that methods resolve least well, so a penalty must be
# so many times stronger before it counts there.
_LONG, _WARY = 100.0, 1e4


class Absorber(NamedTuple):
    """`capacity` is the dual that each entry of the variable can take on; it broadcasts."""

    summand: Summand
    variable: str
    capacity: Array
    flows: Flows | None = None


class Absorbers:
    """Those of a form, the ones that absorb most cheaply first."""

    def __init__(self, form: Form) -> None:
        found = {s: _as_absorber(form, s) for s in form.summands}
        self.each = sorted(
            filter(None, found.values()),
            key=lambda a: (not a.summand.function.smooth, -a.capacity.max()),
        )
        self._pulling = [s for s, absorber in found.items() if not absorber and s.argument.routes]
        squares = [s.argument.column_squares() for s in self._pulling]
        #: Each one's capacity, per unit of the pulling summands' duals.
        self._strengths = []
        for absorber in self.each:
            total = sum((each.get(absorber.variable, 0.0) for each in squares), np.zeros(1))
            length = np.sqrt(np.mean(total, axis=-1, keepdims=True))
            usual = np.median(length[length > 0]) if length.any() else 0.0
            length = np.where(length > _LONG * usual, _WARY * length, length)
            with np.errstate(divide="ignore", invalid="ignore"):
                self._strengths.append(np.nan_to_num(absorber.capacity / length, posinf=np.inf))

    def masks(self, duals: Point | None) -> list[Array]:
        """The entries that each one reaches."""
        pull = math.hypot(*(np.linalg.norm(duals[s.name]) for s in self._pulling)) if duals else 0.0
        return [strength > _NEGLIGIBLE * pull for strength in self._strengths]


def _as_absorber(form: Form, summand: Summand) -> Absorber | None:
    argument, weight = summand.argument, summand.weight
    if len(argument.mix) == 1 and not argument.routes:
        name: str | None
        name, factor = argument.mix[0]
        capacity = (
            weight * abs(factor) * summand.function.dual_radius(abs(factor) * form.sizes[name])
        )
        return Absorber(summand, name, capacity) if factor and capacity.any() else None
    if name := argument.selected:
        reach, total = summand.function.dual_radius(form.size_of(summand)), dict[str, Array]()
        argument.add_adjoint(
            np.broadcast_to(weight * np.minimum(reach, 1e300), argument.shape), total
        )
        return Absorber(summand, name, np.abs(total[name])) if total[name].any() else None
    if (name := graph_variable(argument)) is None:
        return None
    capacity = np.atleast_2d(weight * summand.function.dual_radius(form.sizes[name]))
    if not capacity.any():
        return None
    conductance = np.broadcast_to(capacity.max(axis=0) / capacity.max(), argument.shape[1])
    flows = Flows(incidence_of(argument), conductance * (conductance > _NEGLIGIBLE))
    return Absorber(summand, name, capacity.max(axis=1, keepdims=True), flows)


class Sharing:
    """One way to share out the residual.

    Attributes:
        absorbs: The witness's masks: of the entries that take on what rounding leaves of it.
    """

    def __init__(self, form: Form, absorbers: list[Absorber], masks: list[Array]) -> None:
        self._form, self.absorbs = form, dict[str, Array]()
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
                    self.absorbs[absorber.summand.name] = _reading(absorber, taken, form)
                    left = left & ~taken
                elif absorber is graph and (taken := mask & left.all(axis=-1, keepdims=True)).any():
                    self._steps.append((absorber, taken))
            if (
                graph
                and graph.flows
                and (rows := by_graph & left.all(axis=-1, keepdims=True)).any()
            ):
                self.absorbs[graph.summand.name] = rows & graph.flows.forest

    @property
    def flowing(self) -> set[str]:
        return {absorber.summand.name for absorber, _ in self._steps if absorber.flows}

    def absorbed(self, duals: Point) -> dict[str, Array]:
        duals, excess = dict(duals), dict[str, Array]()
        for summand in self._form.summands if self._steps else ():
            summand.argument.add_adjoint(duals[summand.name], excess)
        for (summand, name, _, flows), mask in self._steps:
            if flows is None:
                share = excess[name] if mask.all() else excess[name] * mask
                duals[summand.name] = duals[summand.name] - _lifted(summand.argument, name, share)
                continue
            for _ in range(2):  # the second pass refines
                change = -flows(_balanced(excess[name] * mask, flows.groups))
                duals[summand.name] = duals[summand.name] + change
                summand.argument.add_adjoint(change, excess)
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
