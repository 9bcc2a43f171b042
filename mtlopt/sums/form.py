"""The one form of a sum of terms: min sum_i w_i f_i(A_i x + c_i)."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.sets import Box
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.designs import Design
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import UNIT, accurate_dots, gamma

# A variable may be so many times the size that a constraint on it suggests.
_LOOSE = 100.0


@dataclass(frozen=True, eq=False)
class Summand:
    """w f(A x + c). A term is one or more of these, and `name` tells them apart.

    Attributes:
        branch: The position of the branch that it is added to; None for the objective itself.
        roundings: Of w, if it stands for the exact product of a multiplier and a weight.
    """

    term: str
    name: str
    weight: float
    function: Function
    argument: Affine
    branch: int | None = None
    roundings: int = 0

    @cached_property
    def offset(self) -> Array:
        """c, wherever in the argument its parts lie. It broadcasts."""
        argument = self.argument
        if all(node.offset is None for node in argument.nodes() if node is not argument):
            return np.zeros(()) if argument.offset is None else argument.offset
        return argument({name: np.zeros(n.shape) for n in argument.nodes() for name, _ in n.mix})

    @property
    def is_slack(self) -> Array:
        """The entries in which c points along a direction of recession."""
        return np.where(self.offset > 0, *self.function.recession(self.argument.shape))


class Branch(NamedTuple):
    """One of the sums in the maximum or the bound that is named `term`.

    A bound's last constant is minus its limit, so that the whole must be at most 0.
    """

    term: str
    constants: tuple[float, ...]
    is_bound: bool


class Part(NamedTuple):
    """A summand is one task's entries of this entrywise loss. Only solvers read it."""

    function: Function
    argument: Affine
    task: int


@dataclass(frozen=True, eq=False)
class Centring:
    """The form's intercept is the user's plus `means . block - level`, for each task.

    That change of variables is exact for any means and level, and takes them out of X and y.
    """

    intercept: str
    level: Array
    block: Affine | None = None
    means: Array | None = None

    def shifted(self, intercept: Array, x: Point, sign: int) -> tuple[Array, Array]:
        """The form's intercept from the user's, or with sign -1 the reverse; and its error."""
        factors = [np.ones((2, len(intercept)))]
        values = [np.array([intercept, -sign * self.level])]
        error: Array | float = 0.0
        if self.block is not None and self.means is not None:
            # Piece by piece, since the rounding of their sum would be multiplied by the means.
            for piece in _pieces(self.block):
                value = np.broadcast_to(piece(x), self.means.shape)
                used = np.flatnonzero(value.any(axis=1) & self.means.any(axis=1))
                factors.append(sign * self.means[used])  # the other rows add exact zeros
                values.append(value[used])
                if not piece.lone:
                    size, operations = piece.size({n: Sized(np.abs(x[n])) for n in piece.names})
                    error += gamma(operations) * np.abs(self.means * size).sum(axis=0)
        shifted, rounding = accurate_dots(np.vstack(factors), np.vstack(values))
        return shifted, rounding + error


@dataclass(frozen=True, eq=False)
class Form:
    """Variables, each of its own shape, and the summands on them.

    Attributes:
        hidden: The variables that a term brought for itself, such as a tree's inner nodes.
        symmetric: The variables that some summand holds symmetric. A point's must be exactly so.
        targets: By the name of each loss, the sizes of its centred targets, without any offset.
        constants: What is added to the objective.
        branches: Those of its maxima and bounds, as `proof.branches` defines them.
        parts: By name, the summands that came from `by_task`.
    """

    shapes: dict[str, Shape]
    summands: tuple[Summand, ...]
    centrings: tuple[Centring, ...] = ()
    hidden: frozenset[str] = frozenset()
    targets: Mapping[str, Array] = field(default_factory=dict)
    symmetric: frozenset[str] = frozenset()
    constants: tuple[float, ...] = ()
    branches: tuple[Branch, ...] = ()
    parts: Mapping[str, Part] = field(default_factory=dict)

    @cached_property
    def maxima(self) -> dict[str, list[int]]:
        """The positions of each one's branches."""
        maxima: dict[str, list[int]] = {}
        for k, branch in enumerate(self.branches):
            if not branch.is_bound:
                maxima.setdefault(branch.term, []).append(k)
        return maxima

    @cached_property
    def bounds(self) -> list[int]:
        """The positions of the branches that must be at most 0."""
        return [k for k, branch in enumerate(self.branches) if branch.is_bound]

    def zeros(self) -> dict[str, Array]:
        return {name: np.zeros(shape) for name, shape in self.shapes.items()}

    def centred(self, point: Point) -> tuple[dict[str, Array], dict[str, Sized]]:
        """The user's point in the form's variables, and what bounds the error of each."""
        x, sizes = dict(point), {name: Sized(np.abs(value)) for name, value in point.items()}
        for centring in self.centrings:
            name = centring.intercept
            x[name], error = centring.shifted(point[name], point, 1)
            sizes[name] = Sized(np.maximum(np.abs(x[name]), error / UNIT), 1)
        return x, sizes

    @property
    def nonnegative(self) -> bool:
        return all(summand.function.nonnegative for summand in self.summands)

    @property
    def has_conjugates(self) -> bool:
        missing = (name for s in self.summands for name in s.function.missing_methods)
        return not any("conjugate" in name for name in missing)

    @property
    def has_noise(self) -> bool:
        """Whether some centred column is constant but for its last bits."""
        maps = (outer for summand in self.summands for outer, _ in summand.argument.routes)
        return any(isinstance(outer, Design) and outer.noise.any() for outer in maps)

    @property
    def budget(self) -> Summand | None:
        """The limit on the number of non-zero rows, if there is one."""
        return next((s for s in self.summands if not s.function.convex), None)

    def restricted(self, rows: Array) -> "Form":
        """The convex problem in which the budget's argument may use these rows, and no others."""
        budget = self.budget
        assert budget is not None
        limit = np.zeros((budget.argument.shape[0], 1))
        limit[rows] = np.inf
        held = replace(budget, function=Box(-limit, limit))
        return self.with_summands(held if s is budget else s for s in self.summands)

    def with_summands(self, summands: Iterable[Summand]) -> "Form":
        """Another sum, whose variables keep the sizes that they have in this one."""
        other = replace(self, summands=tuple(summands))
        vars(other)["sizes"] = self.sizes
        return other

    def plain(self, summands: Iterable[Summand]) -> "Form":
        """The same for summands of no branch, and without any constant."""
        other = replace(self, summands=tuple(summands), constants=(), branches=(), parts={})
        vars(other)["sizes"] = self.sizes
        return other

    # No bound rests on what follows.

    @cached_property
    def linear_slopes(self) -> Mapping[str, Array]:
        """The gradient of the linear summands."""
        total = self.zeros()
        for s in (s for s in self.summands if s.function.is_linear):
            slope = np.broadcast_to(s.function.gradient(np.zeros(())), s.argument.shape)
            s.argument.add_adjoint(s.weight * slope, total)
        return total

    @cached_property
    def diagonals(self) -> Mapping[str, Array]:
        """For a variable under a log-determinant, its diagonal if the other entries were zero."""
        found = {}
        for s in (s for s in self.summands if s.function.cone and not s.function.indicator):
            for name, _ in s.argument.mix:
                slopes = np.abs(self.linear_slopes[name])
                for norm in (n for n in self.summands if n.argument.selected == name):
                    if norm.function.degree == 1 and (growth := norm.function.growth) is not None:
                        slopes += norm.weight * np.sqrt(
                            norm.argument.column_squares(growth**2)[name]
                        )
                if (slope := slopes.diagonal()).any():
                    found[name] = s.weight / np.where(slope > 0, slope, slope.max())
        return found

    @cached_property
    def sizes(self) -> Mapping[str, Array]:
        """For each row of each variable, about the size that it may have at a minimiser."""
        sizes = {name: np.minimum(size, self._cap(name)) for name, size in self._uncapped.items()}
        for s in self.summands:
            # Beside a total of 1, a column of rounding noise has no weight of 1e16.
            if (box := s.function.bounds) and s.argument.routes:
                bound = np.minimum(np.abs(s.offset - box[0]), np.abs(s.offset - box[1]))
                for name, own in _explaining(s.argument, np.where(bound < np.inf, bound, 0.0)):
                    most = _LOOSE * np.maximum(own, np.quantile(sizes[name], 0.5, method="lower"))
                    sizes[name] = np.where(own > 0, np.minimum(sizes[name], most), sizes[name])
        return sizes

    @cached_property
    def _uncapped(self) -> Mapping[str, Array]:
        """For each row of each variable, the size at which it alone would explain the data.

        That is |c| / |column of A|. It spreads from the summands with an offset or a unit of their
        own to the variables that only share a summand with those.
        """
        sizes = {name: np.array(np.median(each)) for name, each in self.diagonals.items()}
        while len(sizes) < len(self.shapes):
            found = self._spread(sizes, lambda s: 0.0) or self._spread(sizes, self._offsetting)
            found = found or self._spread(sizes, _distance)
            found = found or self._spread(sizes, lambda s: 1.0)
            sizes |= found or {name: np.ones(()) for name in self.shapes if name not in sizes}
        return sizes

    def take_sizes_from(self, other: "Form") -> None:
        """As far as they ignore the weights, which must be all that differs."""
        vars(self).update(_uncapped=other._uncapped, _values_at_zero=other._values_at_zero)

    def size_of(self, summand: Summand) -> Array:
        """The size of a summand's argument, where the variables have theirs."""
        size = summand.argument.size({name: Sized(size) for name, size in self.sizes.items()}).size
        return np.where(size > 0, size, size.max() or 1.0)

    def _spread(self, known: Point, least: Callable[[Summand], Array | float]) -> dict[str, Array]:
        given = {name: Sized(known.get(name, np.zeros(()))) for name in self.shapes}
        found: dict[str, Array] = {}
        for summand in self.summands:
            argument = summand.argument
            if known.keys() >= set(argument.names):
                continue
            if summand.function.squares is None and summand.offset.any():
                argument = replace(argument.linear, offset=summand.offset * ~summand.is_slack)
            scale = argument.size(given).size + summand.function.natural_scale + least(summand)
            for name, size in _explaining(argument, scale) if scale.any() else ():
                if name not in known and size.any():
                    found[name] = np.maximum(found.get(name, 0.0), size)
        return {name: np.where(u > 0, u, np.median(u[u > 0])) for name, u in found.items()}

    def _offsetting(self, summand: Summand) -> float:
        """Of a linear summand's argument, where it offsets the rest of its branch at zero."""
        if summand.branch is None or not summand.function.is_linear:
            return 0.0
        zero, own = self.zeros(), (s for s in self.summands if s.branch == summand.branch)
        rest = sum(abs(s.weight * s.function.value(s.argument(zero))) for s in own)
        rest += sum(map(abs, self.branches[summand.branch].constants))
        slope = np.abs(summand.function.gradient(summand.argument(zero))).sum()
        return float(rest / (summand.weight * slope)) if rest < np.inf else 0.0

    def _cap(self, name: str) -> Array:
        """No penalty at a minimiser exceeds the whole objective at zero, or its bound's limit."""
        cap = np.full((), np.inf)
        for summand in self.summands:
            growth, degree = summand.function.growth, summand.function.degree
            if summand.argument.lone != name or growth is None or not degree:
                continue
            branch = None if summand.branch is None else self.branches[summand.branch]
            if (
                most := -sum(branch.constants) if branch and branch.is_bound else self._at_zero
            ) > 0:
                weakest = growth.min(axis=-1, keepdims=True) if growth.ndim else growth
                with np.errstate(divide="ignore"):
                    cap = np.minimum(cap, (most / summand.weight / weakest) ** (1 / degree))
        return cap

    @property
    def _at_zero(self) -> float:
        costly = [s for s in self.summands if s.name in self._values_at_zero]
        if not self.nonnegative or any(s.branch in self.bounds for s in costly):
            return np.inf  # under a bound, zero may be infeasible
        return sum(s.weight * self._values_at_zero[s.name] for s in costly)

    @cached_property
    def _values_at_zero(self) -> dict[str, float]:
        """A homogeneous function of no offset is left out, as it adds nothing."""
        zero, summands = self.zeros(), self.summands if self.nonnegative else ()
        costly = (s for s in summands if not (s.function.degree and s.argument.lone))
        return {s.name: s.function.value(s.argument(zero)) for s in costly}


def _distance(summand: Summand) -> Array | float:
    """Of a box from where its argument starts."""
    is_box, offset = summand.function.bounds is not None, summand.offset
    return np.abs(summand.function.project(offset) - offset) if is_box else 0.0


def _explaining(argument: Affine, scale: Array) -> Iterator[tuple[str, Array]]:
    """For each row of each variable, the size at which it alone gives the argument this scale."""
    squares = argument.column_squares()
    for node, (adjoint, _) in argument.backward_sizes(Sized(scale)):
        for name, factor in node.mix:
            above, below = (_by_row(a, node.shape) for a in (adjoint, squares[name]))
            yield name, abs(factor) * np.divide(above, below, out=0 * above, where=below > 0)


def _by_row(array: Array, shape: Shape) -> Array:
    return np.broadcast_to(array, shape).sum(axis=-1, keepdims=True)


def _pieces(block: Affine) -> list[Affine]:
    pieces = [Affine(block.shape, mix=(item,)) for item in block.mix]
    pieces += [Affine(block.shape, routes=(route,)) for route in block.routes]
    return pieces + [Affine(block.shape, offset=block.offset)] * (block.offset is not None)
