"""Moving a point onto the constraints, or finding duals that suggest that they conflict.

Constraints on plain sums of variables are projected on in turn. With a map inside any of them, it
is Newton's method on the sum of squared distances (Han, 1980): take the least step that, to first
order, removes every violation and keeps every active bound active. Only that method finds a
conflict, since it alone works in each variable's own units.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, lsmr

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import OutOfTimeError, check_time, due, until
from mtlopt.functions.semidefinite import symmetric_part
from mtlopt.linalg.affine import Point
from mtlopt.linalg.least_squares import NormalEquations, scaled
from mtlopt.linalg.maps import Shape, Sized
from mtlopt.optimize.line_search import backtrack
from mtlopt.sums.algebra.enclosures import plain_value
from mtlopt.sums.feasibility.points import HiddenNodes, flattened, uncentred, unflattened
from mtlopt.sums.feasibility.slacks import Slacks
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.proof.objective import Objective, own_rounding
from mtlopt.sums.proof.witness import Witness

_STATIONARY = 1e-9
_CANCELLED = 1e-4
# An entry this small beside the way that the point has come may be the error of the steps.
_NEGLIGIBLE = 1e-12
_SWEEPS_A_NEWTON_STEP = 10
# From so many rows, with no more than so many at a variable, a step is found by a factorisation.
_MANY_ROWS, _SPARSE = 50, 12

BySummand = dict[Summand, Array]
Roots = dict[Summand, Callable[[Array], Array]]


class Feasibility:
    """Until a point is found, `on_conflict` gets any least violation, and its duals.

    Attributes:
        suspicion: Why there may be no feasible point, or no minimum, though no ray proves it.
            It is what `on_conflict` returns.
    """

    def __init__(
        self, form: Form, on_conflict: Callable[[Point, Point], str] | None = None
    ) -> None:
        self.form, self._on_conflict = form, on_conflict
        self.suspicion = ""
        # Boxes go last, so that they hold exactly.
        sets = (summand for summand in form.summands if summand.function.extended_valued)
        self.constraints = sorted(sets, key=lambda s: s.function.bounds is not None)
        self._plain = [summand for summand in self.constraints if not summand.argument.routes]
        self._units = [_Units(self.constraints, form.sizes, form.shapes)]
        if self.constraints:
            # Sizes that the data suggest may differ by more than a step can resolve.
            ones = dict.fromkeys(form.shapes, np.ones(()))
            self._units.append(_Units(self.constraints, ones, form.shapes))
        self._slacks = Slacks(form, self.constraints)
        #: Any feasible point, to stand in for one that cannot be repaired.
        self.fallback: Point | None = None

    @cached_property
    def hidden(self) -> HiddenNodes:
        return HiddenNodes(self.form)

    def find_any(self) -> None:
        self.fallback = self.nearest(self.form.zeros(), 3000)

    def settled(self, given: Point) -> Point | None:
        """On every constraint but the bounds on sums, and with its hidden variables."""
        x = self.repaired(self.hidden.completed(given))
        if x and self.constraints and self.fallback is None:
            self.fallback, self.suspicion = x, ""
        return self.hidden.completed(x) if x and self.constraints else x

    def valued(self, x: Point, is_accurate: bool) -> Objective:
        witness = Witness(uncentred(self.form, x), anchors=self.anchors(x))
        with np.errstate(all="ignore"):
            return Objective(self.form, witness, is_accurate)

    def repaired(self, given: Point) -> Point | None:
        if self.fallback is None:
            return self.nearest(given)
        with suppress(OutOfTimeError), until(due()):
            return self.nearest(given) or self.fallback
        return self.fallback

    def nearest(self, given: Point, sweeps: int = 300) -> Point | None:
        """A point near the given one at which each entry holds to its own rounding; or None."""
        if not self.constraints:
            return given
        x, steps = self._symmetrised(given), sweeps // _SWEEPS_A_NEWTON_STEP
        if len(self._plain) == len(self.constraints):
            found = self._in_turn(x, sweeps)
            if found and self.form.symmetric and not self._holds(found := self._symmetrised(found)):
                found = None
        else:
            for summand in self._plain:
                _project(summand, x)
            if self._slacks.are_any and self._holds(moved := self._slacks.moved(x)):
                return moved
            # First with its zeros left alone, since they are the answer's structure.
            nonzero = {name: value != 0 for name, value in x.items()}
            found = self._by_newton(x, self._units[0], nonzero, 8 * any(map(np.any, x.values())))
        for units in self._units:
            found = found or self._by_newton(x, units, None, steps)
        return found

    def anchors(self, x: Point) -> dict[str, Array]:
        return {s.name: s.function.project(s.argument(x)) for s in self.constraints}

    def _in_turn(self, x: dict[str, Array], sweeps: int) -> Point | None:
        for _ in range(sweeps):
            check_time()
            before = dict(x)
            violated = {summand: _project(summand, x) for summand in self.constraints}
            is_exact = len(violated) == 1 and self.constraints[0].argument.lone
            if is_exact or not any(v.any() for v in violated.values()) or self._holds(x):
                return x
            # Projections return to their start if the sets conflict, or the units are far apart.
            if _norm({n: x[n] - before[n] for n in x}) < _STATIONARY * _norm(violated):
                break
        return None

    def _by_newton(
        self, given: Point, units: "_Units", movable: Point | None, steps: int
    ) -> Point | None:
        x, sizes = (
            dict(given),
            {n: units.sizes[n] * np.ones(s) for n, s in self.form.shapes.items()},
        )
        moving = sizes if movable is None else {n: u * movable[n] for n, u in sizes.items()}
        may_refute = movable is None and self.form.budget is None and self.fallback is None
        for _ in range(steps):
            if found := self._finished(x, given, sizes):
                return found
            within = {s: np.multiply(*own_rounding(s, x)) for s in self.constraints}
            violated = _violations(x, within)
            roots = {s: _curvature_root(s, x, violated[s], within[s]) for s in violated}
            exact = (
                None if self.fallback is None else units.factorized_step(violated, roots, moving)
            )
            step, left = exact or units.least_step(violated, roots, moving)
            distance = units.distance(violated)
            if may_refute and units.distance(left) > _STATIONARY**0.5 * distance:
                self._suggest(x, units, {s: roots[s](part) for s, part in left.items()})
            x, closer = _closer(x, step, within, units, distance)
            if not closer < (1 - _STATIONARY**1.5) * distance:
                if may_refute:  # a curved set's duals converge slowly, and are best at a stall
                    self._suggest(x, units, violated)
                break
        return self._finished(x, given, sizes)

    def _finished(self, x: Point, start: Point, sizes: Point) -> Point | None:
        """The point if it is feasible, or else with its tiniest entries made 0, as some must be."""
        way = max(float(np.max(np.abs(x[name] - start[name]) / sizes[name])) for name in x)
        swept = {n: a * (np.abs(a) > _NEGLIGIBLE * way * sizes[n]) for n, a in x.items()}
        for attempt in (dict(x), swept)[: 1 + bool(way)]:
            for summand in (s for s in self._plain if s.argument.lone):
                _project(summand, attempt)
            if self._holds(attempt := self._symmetrised(attempt)):
                return attempt
        return None

    def _symmetrised(self, x: Point) -> dict[str, Array]:
        return {**x, **{name: symmetric_part(x[name]) for name in self.form.symmetric}}

    def _holds(self, x: Point) -> bool:
        for summand in self.constraints:
            function, argument = summand.function, summand.argument
            if function.spectral:
                sizes = {name: Sized(np.abs(x[name])) for name in argument.names}
                if function.rounded_value(*plain_value(argument, x, sizes)).value == math.inf:
                    return False
            elif (v := np.abs((z := argument(x)) - function.project(z))).any():
                share, terms = own_rounding(summand, x)
                if not np.all(v <= 2 * share * terms):
                    return False
        return True

    def _suggest(self, x: Point, units: "_Units", violated: BySummand) -> None:
        ray = {s: s.function.admissible(v / units.scales[s] ** 2) for s, v in violated.items()}
        if self._on_conflict and (largest := max(np.abs(y).max() for y in ray.values())):
            ray = {summand: y / largest for summand, y in ray.items()}
            if units.cancels(ray):
                self.suspicion = self._on_conflict(x, {s.name: y for s, y in ray.items()})


class _Units:
    """Sizes for the variables, and the scales that follow for each constraint."""

    def __init__(
        self, constraints: list[Summand], sizes: Point, shapes: Mapping[str, Shape]
    ) -> None:
        self._shapes = shapes
        self.sizes, self.scales = sizes, dict[Summand, Array]()
        for summand in constraints:
            size = summand.argument.linear.size({n: Sized(size) for n, size in sizes.items()}).size
            size = np.where(size > 0, size, size.max() or 1.0)
            # A projection is nearest under a weight for each entry only if the set is a box.
            is_box = summand.function.bounds is not None
            self.scales[summand] = size if is_box else np.sqrt(np.mean(size**2))

    def distance(self, violated: BySummand) -> float:
        return _norm({summand: v / self.scales[summand] for summand, v in violated.items()})

    def factorized_step(
        self, violated: BySummand, roots: Roots, units: Point
    ) -> tuple[Point, BySummand] | None:
        """`least_step` for many sparse rows, on whose long chains LSMR crawls; None if it fails."""
        if self._matrix is None:
            return None
        check_time()
        rows = flattened({s: roots[s](1 / self.scales[s] + 0 * v) for s, v in violated.items()})
        J = scaled(self._matrix, rows, columns := flattened(units))
        left = wanted = flattened({s: v / self.scales[s] for s, v in violated.items()})
        equations, flat = NormalEquations(J.T.tocsr(), np.ones(len(columns))), 0 * columns
        for _ in range(3):  # the later passes refine
            flat += J.T @ equations.solve(left)
            left = wanted - J @ flat
        if not np.linalg.norm(left) <= _CANCELLED * np.linalg.norm(wanted):
            return None
        parts = unflattened(left, violated).items()
        return unflattened(columns * flat, units), {s: v * self.scales[s] for s, v in parts}

    @cached_property
    def _matrix(self) -> Matrix | None:
        """Of all the constraints, if they are linear and their rows' Gram matrix is sparse."""
        count = sum(math.prod(s.argument.shape) for s in self.scales if s.argument.routes)
        if count < _MANY_ROWS or any(s.function.bounds is None for s in self.scales):
            return None
        size = sum(map(math.prod, self._shapes.values()))
        if sum(s.argument.nonzeros for s in self.scales) > _SPARSE * size:
            return None
        ends, identity = (
            np.cumsum([*map(math.prod, self._shapes.values())]),
            sp.eye_array(size, format="csr"),
        )
        basis = {
            n: identity[end - math.prod(s) : end]
            for (n, s), end in zip(self._shapes.items(), ends, strict=True)
        }
        A = sp.vstack([s.argument.matrix(basis, size) for s in self.scales], format="csr")
        return A if np.sum(np.bincount(A.indices) ** 2.0) <= _SPARSE * A.nnz else None

    def least_step(
        self, violated: BySummand, roots: Roots, units: Point
    ) -> tuple[Point, BySummand]:
        """The step, and the violations that it leaves. It needs only products."""
        linear = {summand: summand.argument.linear for summand in violated}

        def forward(flat: Array) -> Array:
            check_time()
            step = {name: units[name] * part for name, part in unflattened(flat, units).items()}
            return flattened({s: roots[s](A(step) / self.scales[s]) for s, A in linear.items()})

        def adjoint(flat: Array) -> Array:
            total = {name: np.zeros(unit.shape) for name, unit in units.items()}
            for summand, part in unflattened(flat, violated).items():
                linear[summand].add_adjoint(roots[summand](part) / self.scales[summand], total)
            return flattened({name: units[name] * total[name] for name in units})

        wanted = flattened({s: v / self.scales[s] for s, v in violated.items()})
        shape = len(wanted), len(flattened(units))
        operator = LinearOperator(shape, forward, adjoint, dtype=float)
        length = self.distance(violated) or 1.0  # some of LSMR's tests are absolute
        flat = length * lsmr(operator, wanted / length, 0.0, 1e-13, 1e-9, 1e12, maxiter=2000)[0]
        step = {name: units[name] * part for name, part in unflattened(flat, units).items()}
        left = unflattened(wanted - forward(flat), violated)
        return step, {summand: part * self.scales[summand] for summand, part in left.items()}

    def cancels(self, ray: BySummand) -> bool:
        """Whether the constraints' adjoints add up to little, as where they are least violated."""
        net, gross = dict[str, Array](), dict[str, Array]()
        for summand, y in ray.items():
            summand.argument.add_adjoint(y, net)
            for name, squares in summand.argument.column_squares(y**2).items():
                gross[name] = gross.get(name, 0.0) + np.sqrt(squares)
        left, whole = (_norm({n: self.sizes[n] * a[n] for n in a}) for a in (net, gross))
        return left <= _CANCELLED * whole


def _closer(
    x: dict[str, Array], step: Point, within: BySummand, units: "_Units", distance: float
) -> tuple[dict[str, Array], float]:
    """A point along -step that is nearer to the constraints, or else x; and its distance."""

    def trial(length: float) -> tuple[dict[str, Array], float]:
        moved = {name: value - length * step[name] for name, value in x.items()}
        return moved, units.distance(_violations(moved, within))

    return backtrack(trial, lambda found: found[1] < distance, 30) or (x, distance)


def _violations(x: Point, within: BySummand) -> BySummand:
    """Those beyond their rounding, which would drown out any on a smaller scale."""
    violated = {s: (z := s.argument(x)) - s.function.project(z) for s in within}
    boxes = (summand for summand in within if summand.function.bounds is not None)
    return violated | {s: violated[s] * (np.abs(violated[s]) > within[s]) for s in boxes}


def _project(summand: Summand, x: dict[str, Array]) -> Array:
    """Replace x's entries by the nearest that meet one constraint, and return its violation."""
    z, mix = summand.argument(x), summand.argument.mix
    v = z - (nearest := summand.function.project(z))
    if summand.argument.lone:
        x[summand.argument.lone] = nearest
    elif squares := sum(factor**2 for _, factor in mix):
        x.update({name: x[name] - factor / squares * v for name, factor in mix})
    return v


def _curvature_root(
    summand: Summand, x: Point, v: Array, within: Array
) -> Callable[[Array], Array]:
    """The root of the squared distance's curvature: 1 on a box's edges, or along another's normal.

    Across that normal it is a ball's, without which a step slides far along a curved set.
    """
    z = summand.argument(x)
    if (edges := summand.function.active_bounds(z, within)) is not None:
        return lambda change: change * edges
    length = float(np.linalg.norm(v)) or math.inf
    normal, across = v / length, (1 + np.linalg.norm(z - v) / length) ** -0.5 * v.any()
    return lambda change: across * change + (1 - across) * normal * np.vdot(normal, change)


def _norm(arrays: Mapping[Any, Array]) -> float:
    return math.hypot(*(scipy.linalg.norm(a.ravel(), check_finite=False) for a in arrays.values()))
