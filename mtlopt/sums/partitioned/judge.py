"""The check of a sum with losses on Dask's partitions. It makes every pass itself.

A point costs one pass, which encloses the objective on the real samples and leaves a `Minorant` of
each such loss. Duals cost none: the sums' check judges them, on the sum with those minorants.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.linalg.affine import Point
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, scaled
from mtlopt.sums.algebra.enclosures import accurate_value
from mtlopt.sums.check import Check
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.partitioned.losses import PartitionedLoss
from mtlopt.sums.partitioned.minorant import Minorant
from mtlopt.sums.partitioned.workers import Box, Sums
from mtlopt.sums.program import Sum
from mtlopt.sums.proof.branches import WEIGHTING
from mtlopt.sums.proof.objective import Objective
from mtlopt.sums.proof.witness import Witness
from mtlopt.sums.repair import Proposal, Repair


class Trial(NamedTuple):
    """A point in the user's variables, to evaluate by a pass.

    Attributes:
        boxes: By the name of each loss.
        previous: Where the step to it began, if these further `lengths` of it are to be tried.
    """

    point: Point
    boxes: Mapping[str, Box]
    previous: Point | None = None
    lengths: tuple[float, ...] = ()


class Duals(NamedTuple):
    """By summand. That of a loss on partitions has an entry for each of its coordinates."""

    duals: Point
    multipliers: Array | None = None  #: Of any maxima and bounds among the other terms.


class Expansion(NamedTuple):
    """What the latest pass found at a point, which was first moved onto the constraints.

    Attributes:
        others: The value of the terms that need no pass.
        sums: By the name of each loss, without its weight; and so are `minorants`.
    """

    point: Point
    objective: float
    others: float
    sums: Mapping[str, Sums]
    minorants: Mapping[str, Minorant]


class Judge:
    """`placeholders` is the sum with `PartitionedLoss.placeholder` for each of `losses`."""

    def __init__(self, placeholders: Sum, losses: Sequence[PartitionedLoss], tol: float) -> None:
        self._sum, self._form, self._tol = placeholders, placeholders.form, tol
        self._losses = {each.loss.name: each for each in losses}
        self._others = self._form.with_summands(
            s for s in self._form.summands if s.name not in self._losses
        )
        self._latest: Expansion | None = None
        self._checker: tuple[Repair, Check] | None = None

    def __call__(self, proposal: Trial | Duals) -> Evidence:
        if isinstance(proposal, Duals):
            return self._bound(proposal)
        witness = self._sum.repair.witness(Proposal(centred(self._form, proposal.point)))
        evidence = self.evaluated(Witness(witness.point, anchors=witness.anchors), proposal)
        return replace(evidence, suspicion=self._sum.repair.suspicion)

    def latest(self) -> Expansion | None:
        """None if the point was not feasible."""
        return detached(self._latest)

    def evaluated(self, witness: Witness, trial: Trial) -> Evidence:
        """Of the witness's point as it is."""
        self._latest = self._checker = None
        if not (point := {name: np.array(x, float) for name, x in witness.point.items()}):
            return Evidence()
        others = Objective(self._others, replace(witness, point=point))
        if not math.isfinite(others.total.upper):
            return Evidence()
        terms: dict[str, float] = defaultdict(float)
        for summand, value in others.values.items():
            terms[summand.term] += value.value
        terms |= {name: each.value for name, each in others.totals.maxima.items()}
        sums, minorants, values = {}, {}, []
        for name, each in self._losses.items():
            sums[name] = each.read(point, trial.boxes.get(name), trial.previous, trial.lengths)
            minorants[name] = self._minorant(each, sums[name], point)
            values.append(scaled(each.loss.weight, sums[name].value))
            terms[name] = values[-1].value
        weighting = Rounded(0.0, WEIGHTING * sum(abs(each.value) for each in values))
        primal = added(others.total, *values, weighting)
        self._latest = Expansion(point, primal.value, others.total.value, sums, minorants)
        if not math.isfinite(primal.upper):
            return Evidence()
        is_nonnegative = all(x.nonnegative for x in sums.values())
        return Evidence(
            primal,
            Check(self._others).floor().dual if is_nonnegative else Rounded(-math.inf),
            point,
            terms=dict(terms),
            misses=others.misses,
            charge=others.charge,
        )

    def _minorant(self, each: PartitionedLoss, sums: Sums, point: Point) -> Minorant:
        (summand,) = (s for s in self._form.summands if s.name == each.loss.name)
        x, sizes = self._form.centred(point)
        errors = {name: gamma(k) * size for name, (size, k) in sizes.items() if k}
        p, error = accurate_value(summand.argument, x, errors)
        scale = each.extremes.natural_scale
        return Minorant.of(sums, each.is_used, each.coordinates.errors, (p, UPWARD * error), scale)

    def _bound(self, proposal: Duals) -> Evidence:
        if self._latest is None:
            return Evidence()
        minorants = self._latest.minorants
        if not all(math.isfinite(each.constant) for each in minorants.values()):
            return Evidence()
        if self._checker is None:
            form = with_functions(self._form, minorants)
            check = Check(form)
            self._checker = Repair(detached(form), check.exact_duals.lent), check
        repair, check = self._checker
        witness = repair.witness(Proposal(centred(self._form, self._latest.point), *proposal))
        found = check(replace(witness, point={}), self._tol)
        # The losses' own duals stay on the workers.
        kept = {name: y for name, y in found.duals.items() if name not in minorants}
        return Evidence(dual=found.dual, duals=kept, aliased=found.aliased)


def with_functions(form: Form, minorants: Mapping[str, Minorant]) -> Form:
    summands = (replace(s, function=minorants.get(s.name, s.function)) for s in form.summands)
    return replace(form, summands=tuple(summands))
