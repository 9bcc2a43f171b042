"""A primal-dual interior-point method, with Mehrotra's (1992) predictor and corrector.

The KKT conditions are sum_i A_i' y_i = 0, and that each summand's slacks times their multipliers
equal mu. `barriers` linearises the latter to dy_i = H_i A_i dx + shift_i(mu). Then a step is

    factorise the KKT system   K = sum_i A_i' H_i A_i
    affine step                K dx = -sum_i A_i' (y_i + shift_i(0))
    centring                   sigma = (the complementarity after that step / before it)^3
    combined step              K dx = -sum_i A_i' (y_i + shift_i(sigma mu))
    move most of the way to the boundary

Its number of steps hardly depends on the data's units or on kinks, where ADMM crawls. If rounding
stalls it on a small problem, it starts again with QR factorisations, which keep twice the digits.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.functions.pieces import Balls, Piece, SingularValues, Smooth, taken
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.barriers import barrier_of
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths
from mtlopt.sums.methods.consensus import structured
from mtlopt.sums.methods.projections import ravelled_adjoint
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.score_system import ScoreSystem, inner_design
from mtlopt.sums.methods.task_system import DenseSystem, TaskSystem, is_small
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

#: For a step. The matrices then take at most a few hundred megabytes.
MOST_FLOPS = 3e10
_FLOPS_PER_ENTRY = 50
# Within this gap, `patience` steps that leave this share of the complementarity have stalled.
_NEAR, _PROGRESS = 1e-3, 0.5
# How much of the way to the boundary a short step goes, and a full one.
_TO_THE_EDGE = 0.9, 0.99
# Near the end, a step is refined if its error is worth this share of the gap.
# Refining shrinks the error by so much, in at most so many products.
_LEFT_OVER, _REFINING = 0.1, (1e-3, 15)
_REFINEMENTS = 8
_LIGHTER = 0.05  # of the tolerance
STILL = Lengths(0.0, 0.0)
_flops: WeakKeyDictionary[Form, float] = WeakKeyDictionary()


@dataclass(frozen=True)
class InteriorSettings(PositiveSettings):
    """The options of "interior_point".

    Attributes:
        steps: The most Newton steps with one kind of factorisation.
        patience: Near the end, it has stalled unless so many steps halve the complementarity.
        sparsity_effort: It goes this factor past `tol`, for the sake of an answer with exact zeros.
    """

    steps: int = 142
    patience: int = 8
    sparsity_effort: float = 100.0


def obstacle(form: Form) -> str | None:
    if flops(form) <= MOST_FLOPS:
        return None
    for s in (s for s in form.summands if s.function.pieces(s.argument.shape) is None):
        return f"{s.term} is not made of entrywise functions, and l2, max or nuclear norms"
    return "its steps would be too costly"


def flops(form: Form) -> float:
    """Of one step; infinite if it cannot take the form."""
    if form not in _flops:
        pieces = _pieces(form)
        _flops[form] = math.inf if pieces is None else _system(form, pieces).flops(MOST_FLOPS)
    return _flops[form]


def iterate(
    form: Form,
    progress: Progress,
    settings: InteriorSettings,
    kind_of_path: "type[CentralPath] | None" = None,
) -> Steps[Proposal]:
    form = _with_lighter_norms(form, _LIGHTER * progress.tol)
    pieces = _pieces(form) or []
    for kind in (TaskSystem, DenseSystem)[: 1 + is_small(form)]:
        kkt = _system(form, pieces, kind)
        with serial_if_small(kkt.flops(MOST_FLOPS) / _FLOPS_PER_ENTRY):
            limit = yield from _follow(
                (kind_of_path or CentralPath)(form, pieces, kkt), progress, settings
            )
    return limit


def _with_lighter_norms(form: Form, share: float) -> Form:
    """Between a linear term and constraints, a dual that just leaves a norm's ball is hard to bring
    back, since it cannot be scaled. With a little less weight on the norms it ends inside."""
    functions = [summand.function for summand in form.summands]
    if not (any(f.is_linear for f in functions) and any(f.indicator for f in functions)):
        return form
    return form.with_summands(
        replace(s, weight=(1 - share) * s.weight) if s.function.is_norm and s.branch is None else s
        for s in form.summands
    )


def _follow(path: "CentralPath", progress: Progress, settings: InteriorSettings) -> Steps[Proposal]:
    news, past, limit = time.perf_counter() + 1, [math.inf] * settings.patience, None
    for count in range(settings.steps):
        try:
            with np.errstate(all="raise", under="ignore"):
                path.step(refining=past[-1] < math.inf)
        except (FloatingPointError, np.linalg.LinAlgError):  # a slack has drowned in rounding
            break
        if not path.degree and count < _REFINEMENTS:  # squares and equations alone
            continue
        # Once the dual residual is zero, the complementarity is the duality gap.
        gap, value = path.complementarity(), max(abs(path.value()), EPSILON * path.first_value)
        if gap <= EPSILON * value or gap > _PROGRESS * past[-settings.patience]:
            break
        is_due = progress.is_traced or time.perf_counter() > min(news, progress.deadline)
        if is_due or gap <= progress.tol * value:
            yield path.proposal(sparse=True)
            news = time.perf_counter() + 1
        if gap <= progress.tol / settings.sparsity_effort * value:
            yield path.proposal(sparse=False)
        past.append(gap if gap <= _NEAR * value else math.inf)
    else:
        limit = f"{settings.steps} steps"
    yield path.proposal(sparse=True)
    yield path.proposal(sparse=False)
    return limit


def _pieces(form: Form) -> list[tuple[Summand, Piece]] | None:
    found = []
    for summand in form.summands:
        if (own := summand.function.pieces(summand.argument.shape)) is None:
            return None
        found += [(summand, piece) for piece in own if len(piece.positions)]
    return found


def _system(
    form: Form, pieces: list[tuple[Summand, Piece]], kind: type[TaskSystem] = TaskSystem
) -> TaskSystem:
    groups = sum(len(piece.radii) for _, piece in pieces if isinstance(piece, Balls))
    dense = [s for s, p in pieces if isinstance(p, SingularValues | Smooth)]
    system = kind(form, groups, dense)
    if kind is TaskSystem and any(inner_design(summand.argument) for summand in form.summands):
        flops = (other := ScoreSystem(form, groups, dense)).flops(MOST_FLOPS)
        return other if flops < system.flops(flops) else system
    return system


def _usual_size(form: Form, summand: Summand) -> Array:
    """`size_of` lets every feature alone explain the data, and adds them all up."""
    size, route = form.size_of(summand), inner_design(summand.argument)
    if route is None or not summand.function.extended_valued:
        return size
    return np.maximum(size / route.map.source[0], np.abs(summand.offset))


class _Part(NamedTuple):
    summand: Summand
    positions: Array | slice
    barrier: Barrier


class CentralPath:
    def __init__(self, form: Form, pieces: list[tuple[Summand, Piece]], system: TaskSystem) -> None:
        self._form, self._kkt = form, system
        self._x = np.zeros(self._kkt.ends[-1])
        self._linear = {summand: summand.argument.linear for summand in form.summands}
        self._z = self._arguments()
        self.first_value = abs(CentralPath.value(self)) or 1.0  # of every summand alike
        linear = (summand for summand in form.summands if summand.function.is_linear)
        self._linear_cost = ravelled_adjoint(
            form, {s: s.weight * s.function.gradient(self._z[s]) for s in linear}
        )
        mu = max(self.first_value / max(z.size for z in self._z.values()), self._balancing_mu())
        self._parts, self.first_mu = list[_Part](), mu
        for summand, piece in pieces:
            z, positions = self._z[summand], piece.positions
            size = taken(
                summand.function.natural_scale or _usual_size(form, summand), z.shape, positions
            )
            own = barrier_of(
                piece, summand.weight, z.ravel()[positions], size, mu, system.resolution
            )
            self._parts.append(
                _Part(summand, slice(None) if len(size) == z.size else positions, own)
            )
        self.degree = sum(part.barrier.degree for part in self._parts)

    def value(self) -> float:
        """Without the constraints, which may not hold yet."""
        costs = (s for s in self._form.summands if not s.function.extended_valued)
        return sum(s.weight * s.function.value(self._z[s]) for s in costs)

    def complementarity(self, lengths: Lengths = STILL) -> float:
        return sum(part.barrier.complementarity(lengths) for part in self._parts)

    def step(self, *, refining: bool = False) -> None:
        self._factorize_kkt()
        dx, lengths = self._direction(None)  # the affine step
        if now := self.complementarity():
            sigma = min(self.complementarity(lengths) / now, 1.0) ** 3
            dx, lengths = self._direction(sigma * now / self.degree, refining)
        self._move(dx, lengths)

    def weight_of(self, summand: Summand) -> float:
        return summand.weight

    def _move(self, dx: Array, lengths: Lengths) -> None:
        for part in self._parts:
            part.barrier.move(lengths)
        self._x = self._x + lengths.primal * dx
        self._z = self._arguments()

    def _factorize_kkt(self, ridges: dict[Summand, Array] | None = None) -> None:
        for summand, positions, own in self._parts:
            own.linearize(self._z[summand].ravel()[positions])
        diagonals = self._scattered([part.barrier.diagonal for part in self._parts])
        dense = {s: own.dense for s, _, own in self._parts if own.dense is not None}
        low_rank = [self._low_rank(part) for part in self._parts if part.barrier.group is not None]
        self._kkt.factorize(diagonals | (ridges or {}), dense, low_rank)

    def proposal(self, *, sparse: bool) -> Proposal:
        """If `sparse`, an entry is zero where it is small beside its dual's slack."""
        duals, proxes = self._scattered([part.barrier.y for part in self._parts]), {}
        for s in (s for s in duals if sparse and s.function.is_norm and s.argument.selected):
            size = self._form.size_of(s)
            step = size if s.function.separable == "entry" else size.mean(axis=-1, keepdims=True)
            step = (step if s.function.separable in ("entry", "row") else step.min()) / 1e3
            shrunk = s.function.prox(self._z[s] + step / self.weight_of(s) * duals[s], step)
            proxes[s] = shrunk if s.function.spectral else self._z[s] * (shrunk != 0)
        x = structured(self._named(self._x), proxes)
        return Proposal(x, {summand.name: y for summand, y in duals.items()})

    def _balancing_mu(self) -> float:
        """At which the constraints' duals could cancel a linear term. Far less diverges."""
        if not self._linear_cost.any():
            return 0.0
        form, capacity = self._form, np.zeros(len(self._linear_cost))
        for s in (s for s in form.summands if s.function.extended_valued):
            per_mu = np.broadcast_to(1 / _usual_size(form, s), s.argument.shape).ravel()
            capacity += abs(self._kkt.matrix(s)).T @ per_mu
        return float(
            np.max(np.abs(self._linear_cost[capacity > 0]) / capacity[capacity > 0], initial=0.0)
        )

    def _direction(self, mu: float | None, refining: bool = False) -> tuple[Array, Lengths]:
        barriers = [part.barrier for part in self._parts]
        rhs = -self._linear_cost - self._adjoint([own.y + own.shift(mu) for own in barriers])
        dx, changes = self._solution(rhs, mu, refining)
        longest = np.min(
            [own.longest_steps(dz) for own, dz in zip(barriers, changes, strict=True)]
            or [Lengths(math.inf, math.inf)],
            0,
        )
        if self._form.branches or any(own.is_curved for own in barriers):
            longest[:] = min(longest.min(), self._longest_step())
        share = np.interp(longest.min(), (0, 1), _TO_THE_EDGE)
        return dx, Lengths(*np.minimum(share * longest, 1.0))

    def _solution(self, rhs: Array, mu: float | None, refining: bool) -> tuple[Array, list[Array]]:
        """The step in x, and what it changes."""
        dx = self._kkt.solve(rhs)
        changes = self._changes(dx)
        if mu and refining:
            # The factorisation is regularised, and leaves a dual residual that adds to the gap.
            residual = rhs - self._kkt_product(changes)
            if np.abs(residual) @ np.abs(self._x) > _LEFT_OVER * mu * self.degree:
                more = conjugate_gradients(
                    lambda v: self._kkt_product(self._changes(v)),
                    residual,
                    *_REFINING,
                    self._kkt.solve,
                )
                # Added, since changes found afresh would bring new rounding for H to magnify.
                dx, changes = dx + more, list(map(np.add, changes, self._changes(more)))
        return dx, changes

    def _longest_step(self) -> float:
        """Of any further unknowns, which make both steps take one length."""
        return math.inf

    def _kkt_product(self, changes: list[Array]) -> Array:
        """K times a step, from what that step changes."""
        pairs = zip(self._parts, changes, strict=True)
        return self._adjoint([part.barrier.hessian_product(dz) for part, dz in pairs])

    def _changes(self, dx: Array) -> list[Array]:
        named = self._named(dx)
        images = {summand: linear(named).ravel() for summand, linear in self._linear.items()}
        return [images[part.summand][part.positions] for part in self._parts]

    def _low_rank(self, part: _Part) -> Matrix:
        size, own = self._z[part.summand].size, part.barrier
        places = np.arange(size)[part.positions], own.group
        U = sp.csr_array((own.rank_one, places), (size, places[1].max() + 1))  # type: ignore[union-attr]
        return self._kkt.matrix(part.summand).T @ U

    def _scattered(self, by_part: list[Array]) -> dict[Summand, Array]:
        """Summed within each summand, in the shape of its argument."""
        sums = {summand: np.zeros(z.shape) for summand, z in self._z.items()}
        for part, values in zip(self._parts, by_part, strict=True):
            sums[part.summand].ravel()[part.positions] += values
        return sums

    def _adjoint(self, by_part: list[Array]) -> Array:
        return ravelled_adjoint(self._form, self._scattered(by_part))

    def _named(self, flat: Array) -> dict[str, Array]:
        pieces = zip(self._form.shapes.items(), np.split(flat, self._kkt.ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def _arguments(self) -> dict[Summand, Array]:
        x = self._named(self._x)
        return {summand: summand.argument(x) for summand in self._form.summands}


INTERIOR_POINT = Method("interior_point", iterate, obstacle, InteriorSettings)
