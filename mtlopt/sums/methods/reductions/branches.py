"""Restatements of maxima and bounds: a ball for a bound on one norm, and one loss for its tasks."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.reduction import Reduction
from mtlopt.functions.norm_balls import ball_of
from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal


class NormBalls(Reduction[Form, Proposal]):
    """w N(z) <= c becomes a set. Its dual y gives the multiplier, N*(y) / w."""

    def accepts(self) -> bool:
        form = self.form
        counts = Counter(summand.branch for summand in form.summands)
        self._norms = {
            k: s
            for s in form.summands
            if (k := s.branch) is not None and form.branches[k].is_bound and counts[k] == 1
            if s.function.is_norm and not s.function.missing_methods
        }
        self._kept = [k for k in range(len(form.branches)) if k not in self._norms]
        return bool(self._norms)

    def apply(self) -> Form:
        form, place = self.form, {k: i for i, k in enumerate(self._kept)}

        def restated(s: Summand) -> Summand:
            if s.branch is None or s.branch in place:
                return s if s.branch is None else replace(s, branch=place[s.branch])
            radius = -math.fsum(form.branches[s.branch].constants) / s.weight
            return replace(s, weight=1.0, function=ball_of(s.function, radius), branch=None)

        branches = tuple(form.branches[k] for k in self._kept)
        balls = replace(form, summands=tuple(map(restated, form.summands)), branches=branches)
        vars(balls)["sizes"] = form.sizes
        return balls

    def invert(self, proposal: Proposal) -> Proposal:
        multipliers = np.zeros(len(self.form.branches))
        if proposal.multipliers is not None:
            multipliers[self._kept] = proposal.multipliers
        for k, s in self._norms.items():
            if (y := proposal.duals.get(s.name)) is not None:
                multipliers[k] = s.function.gauge(s.function.admissible(y)) / s.weight
        return proposal._replace(multipliers=multipliers)


@dataclass(frozen=True, eq=False)
class TaskSummands(Summand):
    """An entrywise loss, each of whose tasks is in a branch of its own, under its own weight.

    Attributes:
        tasks: Each entry's, numbered among those that have entries.
    """

    tasks: Array = field(kw_only=True)
    branches: Array = field(kw_only=True)
    factors: Array = field(kw_only=True)


class JoinedTasks(Reduction[Form, Proposal]):
    """One product with X and one prox then serve every task of a loss's `by_task`."""

    def accepts(self) -> bool:
        form, groups, seen = self.form, defaultdict(list), Counter[tuple[int, int]]()
        for s in (s for s in form.summands if s.name in form.parts and s.branch is not None):
            whole, task = id(form.parts[s.name].argument), form.parts[s.name].task
            groups[whole, seen[whole, task]].append(s)
            seen[whole, task] += 1
        self._groups = {j: parts for parts in groups.values() if (j := self._joined(parts))}
        return bool(self._groups)

    def _joined(self, parts: list[Summand]) -> TaskSummands | None:
        parts.sort(key=lambda s: self.form.parts[s.name].task)
        first, (function, argument, _) = parts[0], self.form.parts[parts[0].name]
        design = cast(Design, argument.routes[0].map)
        present, tasks = np.unique(design.row_tasks(), return_inverse=True)
        if len(parts) < len(present):
            return None
        factors = np.array([summand.weight for summand in parts])
        return TaskSummands(
            *(first.term, first.name, float(factors.mean()), function, argument, first.branch),
            tasks=tasks.reshape(argument.shape),
            branches=np.array([summand.branch for summand in parts]),
            factors=factors / factors.mean(),
        )

    def apply(self) -> Form:
        gone = {summand for parts in self._groups.values() for summand in parts}
        others = (summand for summand in self.form.summands if summand not in gone)
        return self.form.with_summands([*self._groups, *others])

    def invert(self, proposal: Proposal) -> Proposal:
        duals = dict(proposal.duals)
        for joined, parts in self._groups.items():
            if (y := duals.pop(joined.name, None)) is not None:
                duals |= {s.name: y[joined.tasks == t] for t, s in enumerate(parts)}
        return proposal._replace(duals=duals)
