"""A primal-dual interior-point method, with Mehrotra's (1992) predictor and corrector.

Each summand's dual y_i answers a change of its argument by dy_i = H_i A_i dx + shift_i(mu), as
`barriers` works out. A step solves sum_i A_i' (y_i + dy_i) = 0 twice with one factorisation:

    (sum_i A_i' H_i A_i) dx = -sum_i A_i' (y_i + shift_i(mu))

first for mu = 0, and then for mu times the cube of the share that this first step would leave.
Its number of steps hardly depends on the data's units or on kinks, where splitting crawls.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.core.method import Progress
from mtlopt.functions.pieces import Balls, Piece, SingularValues, Smooth, taken
from mtlopt.linalg.conjugate_gradients import conjugate_gradients
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.barriers import barrier_of
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths
from mtlopt.sums.methods.dense_system import DenseSystem
from mtlopt.sums.methods.network import structured
from mtlopt.sums.methods.projections import ravelled_adjoint
from mtlopt.sums.methods.task_system import TaskSystem
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

#: For a step. The matrices then take at most a few hundred megabytes.
MOST_FLOPS = 3e10
_FLOPS_PER_ENTRY = 50
_MOST_STEPS = 150
# Within this gap, so many steps that leave this share of the products have stalled.
_NEAR, _PATIENCE, _PROGRESS = 1e-3, 8, 0.5
# How far past the tolerance to go, for the sake of an answer with exact zeros.
_SPARSITY_EFFORT = 100.0
# How much of the way to the boundary a short step goes, and a full one.
_TO_THE_EDGE = 0.9, 0.99
# Near the end, a step is refined if its error is worth this share of the gap.
# Refining shrinks the error by so much, in at most so many products.
_LEFT_OVER, _REFINING = 0.1, (1e-3, 15)
_REFINEMENTS = 8
_STILL = Lengths(0.0, 0.0)


def obstacle(form: Form) -> str | None:
    for summand in form.summands:
        if summand.function.pieces(summand.argument.shape) is None:
            return (
                f"{summand.term} is not made of entrywise functions, and l2, max or nuclear norms"
            )
    return "its steps would be too costly" if flops(form) > MOST_FLOPS else None


def flops(form: Form) -> float:
    """Of one step; infinite if it cannot take the form."""
    pieces = _pieces(form)
    return math.inf if pieces is None else _system(form, pieces).flops(MOST_FLOPS)


def interior_point(form: Form, progress: Progress, by_qr: bool = False) -> Iterator[Proposal]:
    """It ends when rounding stalls its steps. `by_qr` is slower, and keeps twice the digits."""
    pieces = _pieces(form) or []
    system = _system(form, pieces, DenseSystem if by_qr else TaskSystem)
    with serial_if_small(system.flops(MOST_FLOPS) / _FLOPS_PER_ENTRY):
        yield from _followed(_CentralPath(form, pieces, system), progress)


def _followed(path: "_CentralPath", progress: Progress) -> Iterator[Proposal]:
    news, past = time.perf_counter() + 1, [math.inf] * _PATIENCE
    while len(past) < _MOST_STEPS:
        try:
            with np.errstate(all="raise", under="ignore"):
                path.step(refining=past[-1] < math.inf)
        except (FloatingPointError, np.linalg.LinAlgError):  # a slack has drowned in rounding
            break
        if not path.degree and len(past) < _PATIENCE + _REFINEMENTS:  # squares and equations alone
            past.append(math.inf)
            continue
        # Once the duals sum to zero, the products add up to the gap.
        products, value = path.products(), max(abs(path.value()), EPSILON * path.first_value)
        if products <= EPSILON * value or products > _PROGRESS * past[-_PATIENCE]:
            break
        if products <= progress.tol * value or time.perf_counter() > min(news, progress.deadline):
            yield path.proposal(sparse=True)
            news = time.perf_counter() + 1
        if products <= progress.tol / _SPARSITY_EFFORT * value:
            yield path.proposal(sparse=False)
        past.append(products if products <= _NEAR * value else math.inf)
    yield path.proposal(sparse=True)
    yield path.proposal(sparse=False)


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
    return kind(form, groups, [s for s, p in pieces if isinstance(p, SingularValues | Smooth)])


class _Part(NamedTuple):
    summand: Summand
    positions: Array | slice
    barrier: Barrier


class _CentralPath:
    def __init__(self, form: Form, pieces: list[tuple[Summand, Piece]], system: TaskSystem) -> None:
        self._form, self._system = form, system
        self._x = np.zeros(self._system.ends[-1])
        self._linear = {summand: summand.argument.linear for summand in form.summands}
        self._z = self._arguments()
        self.first_value = abs(self.value()) or 1.0
        linear = (summand for summand in form.summands if summand.function.is_linear)
        self._slope = ravelled_adjoint(
            form, {s: s.weight * s.function.gradient(self._z[s]) for s in linear}
        )
        mu = max(self.first_value / max(z.size for z in self._z.values()), self._balancing_mu())
        self._parts = []
        for summand, piece in pieces:
            z, positions = self._z[summand], piece.positions
            size = taken(
                summand.function.natural_scale or form.size_of(summand), z.shape, positions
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

    def products(self, lengths: Lengths = _STILL) -> float:
        return sum(part.barrier.products(lengths) for part in self._parts)

    def step(self, *, refining: bool = False) -> None:
        for summand, positions, own in self._parts:
            own.linearize(self._z[summand].ravel()[positions])
        diagonals = self._scattered([part.barrier.diagonal for part in self._parts])
        bent = (part for part in self._parts if part.barrier.group is not None)
        dense = {s: own.dense for s, _, own in self._parts if own.dense is not None}
        self._system.factorize(diagonals, dense, [self._bends(part) for part in bent])
        dx, lengths = self._direction(None)
        if products := self.products():
            share = min(self.products(lengths) / products, 1.0)
            dx, lengths = self._direction(share**3 * products / self.degree, refining)
        for part in self._parts:
            part.barrier.move(lengths)
        self._x = self._x + lengths.primal * dx
        self._z = self._arguments()

    def proposal(self, *, sparse: bool) -> Proposal:
        """If `sparse`, an entry is zero where it is small beside the room that its dual has."""
        duals, proxes = self._scattered([part.barrier.y for part in self._parts]), {}
        for s in (s for s in duals if sparse and s.function.is_norm and s.argument.selected):
            size = self._form.size_of(s)
            step = size if s.function.separable == "entry" else size.mean(axis=-1, keepdims=True)
            step = (step if s.function.separable in ("entry", "row") else step.min()) / 1e3
            near = s.function.prox(self._z[s] + step / s.weight * duals[s], step)
            proxes[s] = near if s.function.spectral else self._z[s] * (near != 0)
        x = structured(self._named(self._x), proxes)
        return Proposal(x, {summand.name: y for summand, y in duals.items()})

    def _balancing_mu(self) -> float:
        """At which the constraints' duals could cancel a linear term. Far less diverges."""
        if not self._slope.any():
            return 0.0
        form, reach = self._form, np.zeros(len(self._slope))
        for s in (s for s in form.summands if s.function.extended_valued):
            per_mu = np.broadcast_to(1 / form.size_of(s), s.argument.shape).ravel()
            reach += abs(self._system.matrix(s)).T @ per_mu
        return float(np.max(np.abs(self._slope[reach > 0]) / reach[reach > 0], initial=0.0))

    def _direction(self, mu: float | None, refining: bool = False) -> tuple[Array, Lengths]:
        barriers = [part.barrier for part in self._parts]
        side = -self._slope - self._pulled([own.y + own.shift(mu) for own in barriers])
        dx = self._system.solve(side)
        changes = self._changes(dx)
        if mu and refining:
            # The factorisation is regularised, and what that leaves of the sum goes into the gap.
            left = side - self._answer(changes)
            if np.abs(left) @ np.abs(self._x) > _LEFT_OVER * mu * self.degree:
                more = conjugate_gradients(
                    lambda v: self._answer(self._changes(v)), left, *_REFINING, self._system.solve
                )
                # Added, since changes found afresh would bring new rounding for H to magnify.
                dx, changes = dx + more, list(map(np.add, changes, self._changes(more)))
        longest = np.min([own.follow(dz) for own, dz in zip(barriers, changes, strict=True)], 0)
        if any(own.is_curved for own in barriers):
            longest[:] = longest.min()
        share = np.interp(longest.min(), (0, 1), _TO_THE_EDGE)
        return dx, Lengths(*np.minimum(share * longest, 1.0))

    def _answer(self, changes: list[Array]) -> Array:
        """The system's matrix times a step, from what that step changes."""
        pairs = zip(self._parts, changes, strict=True)
        return self._pulled([part.barrier.curved(dz) for part, dz in pairs])

    def _changes(self, dx: Array) -> list[Array]:
        named = self._named(dx)
        images = {summand: linear(named).ravel() for summand, linear in self._linear.items()}
        return [images[part.summand][part.positions] for part in self._parts]

    def _bends(self, part: _Part) -> Matrix:
        size, own = self._z[part.summand].size, part.barrier
        places = np.arange(size)[part.positions], own.group
        U = sp.csr_array((own.bend, places), (size, places[1].max() + 1))  # type: ignore[union-attr]
        return self._system.matrix(part.summand).T @ U

    def _scattered(self, by_part: list[Array]) -> dict[Summand, Array]:
        """Summed within each summand, in the shape of its argument."""
        sums = {summand: np.zeros(z.shape) for summand, z in self._z.items()}
        for part, values in zip(self._parts, by_part, strict=True):
            sums[part.summand].ravel()[part.positions] += values
        return sums

    def _pulled(self, by_part: list[Array]) -> Array:
        return ravelled_adjoint(self._form, self._scattered(by_part))

    def _named(self, flat: Array) -> dict[str, Array]:
        pieces = zip(self._form.shapes.items(), np.split(flat, self._system.ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def _arguments(self) -> dict[Summand, Array]:
        x = self._named(self._x)
        return {summand: summand.argument(x) for summand in self._form.summands}
