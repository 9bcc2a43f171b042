"""The interior-point method, with a multiplier l_k and a slack s_k for each branch g_k:

    g_k(x) + s_k = t  for a maximum, whose l_k have a fixed sum;  g_k(x) + s_k = 0  for a bound;
    l_k s_k = n_k mu.

A branch's barriers keep their own duals u at a multiplier of 1, and aim at mu / l_k. So the sum's
duals are l_k u, and G_k = sum A'u stands for the gradient of g_k. It is only that to within the n_k
products of those barriers, so the slack counts as n_k of them too. Eliminating s and t leaves

    K dx + G'dl = rhs,    dl = P (G dx + r),

where P is diag(l / s), less a rank-one part for each maximum. With P = L L', that is solved by the
Schur complement I + L'G inv(K) G'L, which has a row for each branch.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

from mtlopt.arrays import Array
from mtlopt.core.method import Method
from mtlopt.core.reduction import Reduction
from mtlopt.functions.pieces import Piece
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods import interior_point
from mtlopt.sums.methods.barriers.barrier import Barrier, Lengths, reciprocal
from mtlopt.sums.methods.interior_point import STILL, CentralPath, InteriorSettings
from mtlopt.sums.methods.joint_prox import first_multipliers
from mtlopt.sums.methods.projections import ravelled_adjoint
from mtlopt.sums.methods.task_system import TaskSystem
from mtlopt.sums.repair import Proposal

_REFINEMENTS = 2
# The share of G'P G that stands in for K in a slack variable. Refinement takes it out again.
_BORROWED = 1e-6
# A multiplier is on its way to zero if a step would take this share of it.
_VANISHING = 0.7


class _Multiplied(Barrier):
    """A barrier times the multiplier of its branch."""

    is_curved = True

    def __init__(self, own: Barrier, path: "BranchedPath", branch: int) -> None:
        self.own, self._path, self._branch = own, path, branch
        self.group, self.degree = own.group, own.degree

    @property
    def _factor(self) -> float:
        return float(self._path.multipliers[self._branch])

    @property
    def y(self) -> Array:  # type: ignore[override]
        return self._factor * self.own.y

    def linearize(self, z: Array) -> None:
        own, factor = self.own, self._factor
        own.linearize(z)
        self.diagonal = factor * own.diagonal
        self.dense = None if own.dense is None else factor * own.dense
        if own.group is not None:
            self.rank_one = math.sqrt(factor) * own.rank_one

    def hessian_product(self, dz: Array) -> Array:
        return self._factor * self.own.hessian_product(dz)

    def shift(self, mu: float | None) -> Array:
        return self._factor * self.own.shift(mu and mu / self._factor)

    def longest_steps(self, dz: Array) -> Lengths:
        primal, dual = self.own.longest_steps(dz)
        return Lengths(primal, reciprocal(1 / dual - self._growth))

    def complementarity(self, lengths: Lengths) -> float:
        moved = self._factor + lengths.dual * self._path.d_multipliers[self._branch]
        return moved * self.own.complementarity(self._own(lengths))

    def move(self, lengths: Lengths) -> None:
        self.own.move(self._own(lengths))

    @property
    def _growth(self) -> float:
        """dl / l; or 0 where u is a gradient that must keep up with z, or l is vanishing."""
        growth = float(self._path.d_multipliers[self._branch]) / self._factor
        return 0.0 if self.own.is_curved or growth < -_VANISHING else growth

    def _own(self, lengths: Lengths) -> Lengths:
        """u moves so far that l u moves in a straight line, which keeps the duals' sum at zero."""
        return Lengths(lengths.primal, lengths.dual / (1 + lengths.dual * self._growth))


class BranchedPath(CentralPath):
    """Its form is scaled so that every multiplier starts at 1."""

    def __init__(self, form: Form, pieces: list[tuple[Summand, Piece]], system: TaskSystem) -> None:
        count = len(form.branches)
        self._constants = np.array([math.fsum(branch.constants) for branch in form.branches])
        self._members = [[s for s in form.summands if s.branch == k] for k in range(count)]
        self.multipliers, self.d_multipliers, self._d_slacks = np.ones(count), *np.zeros((2, count))
        super().__init__(form, pieces, system)
        self._counts = np.ones(count)
        for i, (summand, _, own) in enumerate(self._parts):
            if summand.branch is not None:
                self._parts[i] = self._parts[i]._replace(
                    barrier=_Multiplied(own, self, summand.branch)
                )
                self._counts[summand.branch] += own.degree
        self.degree += self._counts.sum()
        self._now = self._values()
        self._slacks = self._counts * self.first_mu + np.abs(self._excess(self._now))

    def value(self) -> float:
        form, values = self._form, self._now
        costs = (s for s in form.summands if s.branch is None and not s.function.extended_valued)
        largest = (len(own) * values[own].max() for own in form.maxima.values())
        return sum(s.weight * s.function.value(self._z[s]) for s in costs) + sum(largest)

    def complementarity(self, lengths: Lengths = STILL) -> float:
        """With what the branches' equations still miss by."""
        multipliers = self.multipliers + lengths.dual * self.d_multipliers
        slacks = self._slacks + lengths.primal * self._d_slacks
        missed = np.abs(self._excess(self._now + self._slacks, self.multipliers))
        own = multipliers @ slacks + (1 - lengths.primal) * self.multipliers @ missed
        return super().complementarity(lengths) + float(own)

    def proposal(self, *, sparse: bool) -> Proposal:
        return super().proposal(sparse=sparse)._replace(multipliers=self.multipliers)

    def weight_of(self, summand: Summand) -> float:
        return summand.weight * (
            1.0 if summand.branch is None else self.multipliers[summand.branch]
        )

    def _values(self) -> Array:
        z = self._z
        sums = (sum(s.weight * s.function.value(z[s]) for s in own) for own in self._members)
        return self._constants + np.fromiter(sums, float)

    def _excess(self, values: Array, shares: Array | None = None) -> Array:
        """Over each maximum's level: its largest value, or their mean under some shares."""
        excess = values.copy()
        for own in self._form.maxima.values():
            excess[own] -= (
                values[own].max() if shares is None else np.average(values[own], None, shares[own])
            )
        return excess

    def _factorize_kkt(self, ridges: dict[Summand, Array] | None = None) -> None:
        form, ratios = self._form, self.multipliers / self._slacks
        self._L = np.diag(roots := np.sqrt(ratios))
        for own in form.maxima.values():
            self._L[np.ix_(own, own)] -= np.outer(ratios[own], roots[own]) / ratios[own].sum()
        linear = {
            s: s.weight * s.function.gradient(z) for s, z in self._z.items() if s.function.is_linear
        }
        # K is zero in a slack variable, so it borrows a little of what G'P G has there.
        P = _BORROWED * np.sum(self._L**2, axis=1)
        held = (s for s, slope in linear.items() if s.branch is not None and slope.size == 1)
        super()._factorize_kkt(ridges := {s: P[s.branch] * linear[s] ** 2 for s in held})
        self._is_inexact = bool(ridges)
        u = self._scattered([getattr(p.barrier, "own", p.barrier).y for p in self._parts])
        self._linear_cost = ravelled_adjoint(
            form, {s: y * self.weight_of(s) / s.weight for s, y in linear.items()}
        )
        u |= linear
        self._G = np.array(
            [ravelled_adjoint(form, {s: u[s] for s in own}) for own in self._members]
        )
        self._U = self._G.T @ self._L
        self._solved = np.column_stack([self._kkt.solve(column) for column in self._U.T])
        self._schur = scipy.linalg.lu_factor(
            np.eye(len(ratios)) + self._U.T @ self._solved, check_finite=False
        )

    def _solution(self, rhs: Array, mu: float | None, refining: bool) -> tuple[Array, list[Array]]:
        multipliers, slacks = self.multipliers, self._slacks
        wanted = np.zeros(len(slacks))
        if mu is not None:
            wanted = self._counts * mu - self.d_multipliers * self._d_slacks
        r = self._L.T @ self._excess(self._now + wanted / multipliers, multipliers / slacks)
        dx, q = np.zeros(len(rhs)), np.zeros(len(r))
        left, right = rhs, r
        for count in range(1 + _REFINEMENTS * (refining or self._is_inexact)):
            if count:
                left = rhs - self._kkt_product(self._changes(dx)) - self._U @ q
                right = r + self._U.T @ dx - q
            free = self._kkt.solve(left)
            more = scipy.linalg.lu_solve(self._schur, right + self._U.T @ free, check_finite=False)
            dx, q = dx + free - self._solved @ more, q + more
        self.d_multipliers = self._L @ q
        self._d_slacks = (wanted - slacks * (multipliers + self.d_multipliers)) / multipliers
        return dx, self._changes(dx)

    def _longest_step(self) -> float:
        falls = np.append(self.d_multipliers / self.multipliers, self._d_slacks / self._slacks)
        return reciprocal(-falls.min())

    def _move(self, dx: Array, lengths: Lengths) -> None:
        super()._move(dx, lengths)
        self._now = self._values()
        self.multipliers = self.multipliers + lengths.dual * self.d_multipliers
        self._slacks = self._slacks + lengths.primal * self._d_slacks


class _UnitMultipliers(Reduction[Form, Proposal]):
    """Each branch times a first guess at its multiplier."""

    def accepts(self) -> bool:
        self._factors = first_multipliers(self.form)[0]
        return True

    def apply(self) -> Form:
        form, factors = self.form, self._factors.tolist()
        summands = tuple(
            s if s.branch is None else replace(s, weight=factors[s.branch] * s.weight)
            for s in form.summands
        )
        branches = tuple(
            branch._replace(constants=(factor * math.fsum(branch.constants),))
            for branch, factor in zip(form.branches, factors, strict=True)
        )
        vars(scaled := replace(form, summands=summands, branches=branches))["sizes"] = form.sizes
        return scaled

    def invert(self, proposal: Proposal) -> Proposal:
        return proposal._replace(multipliers=self._factors * proposal.multipliers)


_ITERATE = partial(interior_point.iterate, kind_of_path=BranchedPath)
BRANCHED_INTERIOR_POINT: Method[Form, Proposal] = _UnitMultipliers.around(
    Method("interior_point", _ITERATE, interior_point.obstacle, InteriorSettings)
)
