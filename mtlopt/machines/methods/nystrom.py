"""The Nystrom method: Newton's, in the span of a few pivots, whose number grows until it certifies.

    pivots += a pivoted Cholesky factorisation's, among a sample (Fine and Scheinberg, 2001)
    x, U = the machine's solution in their span, by `optimize/primal_newton.py`
    groups = the smallest with which the check should certify the true problem   `remainder.py`

Pivots cost every pass over the examples, and large groups cost the check alone, so the rank is the
one that makes their sum least. On a tree of many tasks, the small subtrees keep their exact kernel
(`blocks.py`), and only the nodes above them lie on the pivots. Time is then linear in the tasks.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array, dense
from mtlopt.clock import OutOfTimeError
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.machines.algebra.features import MOST_KEPT_BYTES
from mtlopt.machines.algebra.nystrom_basis import NystromBasis, StoredBasis
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.form import Blocks, Machine, Proposal
from mtlopt.machines.methods.blocks import STIFF, BlockDual, chosen_split, dominance
from mtlopt.machines.methods.budget import Budget
from mtlopt.machines.methods.common import Dual, MachineSettings, machine_method, starting_dual
from mtlopt.machines.methods.linear_kernel import newton_on
from mtlopt.machines.methods.newton_system import keeps_grams
from mtlopt.machines.methods.pivots import (
    RankSettings,
    affordable_rank,
    greedy_pivots,
    may_suffice,
    more_pivots,
)
from mtlopt.machines.methods.remainder import SMALLEST_GROUP, Remainder
from mtlopt.machines.methods.sampled_system import EXAMPLES_PER_COLUMN, SampledSystem
from mtlopt.optimize.primal_newton import Iterate, NewtonSettings, newton_steps

#: On fewer examples, trying a low rank costs little more than a forecast.
LEAST_FORECAST = 2_000
# From so many, decomposition may never end, so a split's answer is worth having, proved or not.
_LONG_DECOMPOSITION = 50_000
# `may_suffice` allows for many small groups, where a split has few.
_SPLIT_LENIENCE = 30
# About how many passes over a basis a solve costs, with its check: if smooth, and with kinks.
_PASSES, _KINKED_PASSES = 8, 20
# A trial of a basis has at least so many examples, or costs this share of a pass.
_LEAST_TRIAL, _TRIAL_SHARE, _FLOPS_PER_VALUE = 1_000, 0.03, 100
# The share of the tolerance that the forecast may fill.
_MARGIN = 0.7
# A split's basis is coarse, so some is kept for the model's own shape, which is not yet known.
_FIRST_SPLIT_MARGIN = 0.35
# Pivots that have been chosen are dropped only if the charge could be so many times greater.
_CAUTION = 6.0
# A rank so many times the last one's is first approached at their geometric mean.
_LONG_STRIDE = 6
# On fewer examples, a step is hardly cheaper in a narrower span.
_LONG_PASS = 10_000
# The model takes only the pivots that it needs, if they are under this share.
_WORTH_NARROWING = 0.8


@dataclass(frozen=True)
class NystromSettings(RankSettings, NewtonSettings, MachineSettings):
    """The rank's own are in `RankSettings`.

    Attributes:
        gives_up: Whether to end as soon as the spectrum is forecast to need over `max_rank`,
            perhaps with no proposal. It is for a table, in which another method follows.
        max_rounds: The most times that the machine is solved in a wider span.
        steps_per_check: The most Newton steps between two checks, for a convergence plot.
        rough_gap: The relative gap that is enough while the span is too small to certify.
        likely_missed: What a span really misses, as a share of what can be proved.
    """

    gives_up: bool = False
    max_rounds: int = 16
    steps_per_check: int = 40
    rough_gap: float = 1e-2
    likely_missed: float = 1e-2


def _iterate(machine: Machine, progress: Progress, settings: NystromSettings) -> Steps[Proposal]:
    examples, n, is_in_table = machine.examples, len(machine.examples), settings.gives_up
    split = chosen_split(machine, progress.tol, settings, settings.memory_limit / 2)
    upper = examples if split is None else split.upper
    most = min(settings.max_rank, affordable_rank(upper, settings.memory_limit))
    # With a split, the pivots describe only a small part of G, and need fewer digits.
    tol = progress.tol * (1 if split is None else _SPLIT_LENIENCE * dominance(split))
    is_foreseen = n >= LEAST_FORECAST or split is not None
    if split is not None and n >= _LONG_DECOMPOSITION:
        settings = replace(settings, gives_up=False)
    if settings.gives_up and (
        most < settings.first_rank
        or (is_foreseen and not may_suffice(examples, most, tol, settings))
    ):
        return None
    rounds = _Rounds(machine, split, most, progress, settings)
    yield from rounds.run()
    if rounds.is_late:
        return OUT_OF_TIME
    if not is_in_table and rounds.time.allows(n * int(np.count_nonzero(rounds.x))):
        yield Proposal(rounds.x)  # judged on the whole kernel, it may prove more
    limit = "max_rank" if most == settings.max_rank else "memory_limit"
    return f"{limit}, with rank {most}" if most <= rounds.rank < n else None


NYSTROM = machine_method("nystrom", _iterate, NystromSettings)


class _Plan(NamedTuple):
    """Whether the pivots should certify, and how many of them the model needs.

    The bound needs more, since it loses a factor of about the number of groups.
    """

    suffices: bool
    model_rank: int


class _Rounds:
    """Solves in ever wider spans.

    Attributes:
        x, rank: The latest dual point, and the rank that gave it.
        is_late: Whether it stopped because the next step and its check would end too late.
    """

    def __init__(
        self,
        machine: Machine,
        split: Split | None,
        most: int,
        progress: Progress,
        settings: NystromSettings,
    ) -> None:
        self.machine, self.progress, self.settings = machine, progress, settings
        self.time = Budget(machine.examples, split, progress)
        self.x, self.rank, self.is_late = starting_dual(machine, progress), 0, False
        self._split, self._most, self._rng = split, most, np.random.default_rng(0)
        self._examples = machine.examples if split is None else split.upper
        self._passes = _PASSES if machine.loss.smooth else _KINKED_PASSES
        self._is_stiff = split is not None and dominance(split) >= STIFF
        self._dual: BlockDual | None = None
        self._solved: tuple[NystromBasis, Iterate, Array | None] | None = None

    def run(self) -> Generator[Proposal, None, None]:
        with suppress(OutOfTimeError):
            yield from self._widen()
            return
        self.is_late = True
        if self._solved is None:
            yield Proposal(0 * self.x)
        else:
            yield self._proposal(SMALLEST_GROUP)

    def _widen(self) -> Generator[Proposal, None, None]:
        e, settings = self._examples, self.settings
        rank = min(settings.first_rank, self._most)
        self.time.require(rank, passes=4)
        candidates = self._rng.choice(len(e), min(len(e), 4 * rank), replace=False)
        with self.time.until_check(rank):
            self._widest = NystromBasis(e, greedy_pivots(e, candidates, rank))
            basis = self._kept(len(self._widest.pivots))
            self._remainder = Remainder(basis, self._rng)
            if self._split is not None:
                self._dual = BlockDual(self.machine, self._split, self.progress.tol * 1e-4)
        iterate = yield from self._solve_in(basis, settings.rough_gap)
        for count in range(settings.max_rounds):
            with self.time.until_check(self.rank):
                margin = _MARGIN if count or self._split is None else _FIRST_SPLIT_MARGIN
                plan = self._planned(2 * margin * self.progress.tol * iterate.objective, count > 0)
            if plan is None:
                self.progress.workspace["dual"] = self.x
                return
            rank = len(self._widest.pivots)
            if not count and self._is_narrowed(rank) and plan.model_rank < _WORTH_NARROWING * rank:
                rank = max(plan.model_rank, self.rank)
            if rank > _LONG_STRIDE * self.rank:
                between = self._kept(math.isqrt(rank * self.rank))
                yield from self._solve_in(between, self.progress.tol, is_proposed=False)
            basis = self._kept(rank)
            if isinstance(basis, StoredBasis) and rank == len(self._widest.pivots):
                self._remainder.measure(basis)
            if not plan.suffices:
                break
            iterate = yield from self._solve_in(basis, settings.rough_gap)
        yield from self._solve_in(basis, 0.0)

    def _planned(self, allowed: float, has_failed: bool) -> _Plan | None:
        """Add pivots until the check's charge should be within `allowed`. None, to give up."""
        settings, remainder, x = self.settings, self._remainder, self.x
        before, added, sufficed = math.inf, 0, False
        while True:
            rank = len((basis := self._widest).pivots)
            count = max(_LEAST_TRIAL, _TRIAL_SHARE * len(x) / (1 + rank / _FLOPS_PER_VALUE))
            trial = remainder.tried(basis, x, int(count))
            charge, usual = remainder.charge(x), self._usual_group(x, rank)
            is_due = has_failed and not added and self.rank == rank
            suffices = bool(charge.group_size(allowed) <= usual)
            # Where pivots cost only the check, a bare pass earns one more round.
            if suffices and self._is_narrowed(rank) and not sufficed and rank < self._most:
                is_due |= bool(charge.group_size(allowed, _CAUTION) > SMALLEST_GROUP)
            if (sufficed := suffices) and not is_due:
                # With kinks it is costly to start again. In the check alone, pivots are cheap.
                is_spared = not self.machine.loss.smooth or self._is_narrowed(rank)
                caution = _CAUTION**2 if is_spared else _CAUTION
                sizes = charge.group_size(allowed, caution * trial.shares)
                costs = self._passes * np.arange(1, rank + 1) + sizes * np.mean(x != 0) / 2
                costs[: self.rank - 1] = math.inf
                best = int(np.argmin(costs)) if costs.min() < math.inf else rank - 1
                remainder.distances *= math.sqrt(trial.shares[best])
                self._widest = basis.leading(best + 1)
                return _Plan(True, 1 + int(np.sum(trial.wholes > allowed / 2 / _CAUTION)))
            after, enough = charge.at(usual), charge.usable(allowed)
            if (
                settings.gives_up
                and self._most > rank >= self._most * settings.trial_share
                and after > enough > 0
                and before / after < (before / enough) ** (added / (self._most - rank + added))
            ):
                return None
            wanted = min(self._most, settings.next_rank(rank, after, enough))
            self.is_late = wanted > rank and not self.time.has(wanted, self._passes)
            if wanted <= rank or self.is_late:
                return _Plan(False, rank)
            if not len(new := more_pivots(basis, trial, wanted - rank, self._rng)):
                return _Plan(suffices and not has_failed, rank)
            self._widest = NystromBasis(self._examples, np.append(basis.pivots, new), basis)
            before, added = after, len(new)

    def _solve_in(
        self, basis: NystromBasis, rough_gap: float, is_proposed: bool = True
    ) -> Generator[Proposal, None, Iterate]:
        """Solve to the tolerance if the basis can certify it, and else to `rough_gap`."""
        tol, settings, rank = self.progress.tol, self.settings, len(self._widest.pivots)
        for step, iterate in enumerate(self._iterates(basis), start=1):
            z = None if self._dual is None else self._dual.z
            self.x, self.rank, self._solved = iterate.x, len(basis.pivots), (basis, iterate, z)
            if step % settings.steps_per_check == 0 and self.progress.is_traced:
                yield self._proposal(SMALLEST_GROUP)
            if rough_gap and iterate.gap > max(rough_gap, tol):
                continue
            if not is_proposed:
                break
            unit = 2 * (iterate.objective or 1.0)
            # Above stiff blocks the Hessian is near I, so the first gradient shows the solution.
            is_early = step == 1 and iterate.gap < rough_gap and self._is_stiff
            is_early &= rank > settings.first_rank and self._is_streamed(rank)
            if is_early or (iterate.gap <= tol and self._is_streamed(self.rank)):
                self._remainder.extrapolate(iterate.x, iterate.U + is_early * iterate.g)
            usual, charge = self._usual_group(iterate.x, rank), self._remainder.charge(iterate.x)
            largest = self.time.affordable_group(
                self.x, rank, 2 * usual if rough_gap else charge.longest
            )
            if is_early and charge.group_size(_MARGIN * tol * unit) > usual:
                break
            spare, tried = _MARGIN * (tol - iterate.gap), 0.0
            # A Newton step is cheaper than groups that are large only for want of it.
            most = largest if iterate.gap <= tol / 4 else min(largest, 2 * SMALLEST_GROUP)
            while tried < (size := float(charge.group_size(spare * unit))) <= most:
                # The forecast may be low, and groups of a few times the rank are cheap to add.
                tried = max(size, min(float(charge.group_size(spare * unit, _CAUTION)), 3 * rank))
                yield self._proposal(tried)
                forecast = max(charge.at(tried) / unit, spare / 100, EPSILON)
                excess = (self.progress.gap - iterate.gap) / forecast
                self._remainder.correction *= min(max(excess, 1.5), 100)
                charge = self._remainder.charge(iterate.x)
                # It may be the model that lacks pivots.
                if self.rank < rank and self._remainder.correction > _CAUTION:
                    return iterate
            # Steps here spare some in a wider span, but that would undo the resolving of kinks.
            is_worth = self.machine.loss.smooth and len(self.x) >= _LONG_PASS
            likely = settings.likely_missed if is_worth else math.inf
            enough = max(min(likely * (charge.at(largest) / unit or tol), rough_gap), tol / 10)
            if iterate.gap <= enough and charge.group_size(_MARGIN * tol * unit) > largest:
                break
        if not rough_gap:
            yield self._proposal(usual)
        return iterate

    def _iterates(self, basis: NystromBasis) -> Iterator[Iterate]:
        """Newton's, from the last solution. Raises when another and its check would be too late."""
        machine, e, memory = self.machine, self._examples, self.settings.memory_limit / 2
        if self._solved is None:
            start = Iterate(self.x, basis.adjoint(self.x))
        else:
            start = self._solved[1]._replace(U=basis.widened(self._solved[1].U))
        is_long = len(e) > 3 * EXAMPLES_PER_COLUMN * e.n_tasks * basis.size
        is_sampled = is_long and machine.loss.smooth and not isinstance(basis, StoredBasis)
        if self._dual is not None or (
            isinstance(e.task_kernel, TreeKernel) and (is_sampled or not keeps_grams(basis, memory))
        ):
            dual = self._dual or Dual(machine)
            system = SampledSystem(dual, basis, self._remainder.first, memory / 2)
            iterates = newton_steps(dual, system, start, self.settings, smooth=not dual.is_kinked)
        else:
            iterates = newton_on(machine, basis, start, memory, self.settings)
        while True:
            self.time.require(len(basis.pivots), passes=2)
            with self.time.until_check(len(basis.pivots)):
                iterate = next(iterates, None)
            if iterate is None:
                return
            yield iterate

    def _proposal(self, size: float) -> Proposal:
        """The latest solution, with groups of up to that size."""
        assert self._solved is not None
        basis, iterate, z = self._solved
        raw = basis.raw_weights(iterate.U)
        if basis.examples.is_linear:
            on_columns = dense(raw[:, :-1] @ basis.examples.inputs(basis.pivots))
            return Proposal(iterate.x, np.column_stack([on_columns, raw[:, -1]]))
        if not self.is_late:
            raw, basis = self._widest.widened(raw), self._widest
        groups = self._remainder.groups(
            iterate.x, self.time.affordable_group(self.x, len(basis.pivots), size)
        )
        blocks = None if self._split is None or z is None else Blocks(self._split.is_exact, z)
        return Proposal(iterate.x, raw, basis.pivots, groups=groups, blocks=blocks)

    def _kept(self, rank: int) -> NystromBasis:
        """The basis of so many leading pivots, to solve in."""
        with self.time.until_check(self.rank):
            basis = self._widest.leading(rank)
            return basis if self._is_streamed(rank) else StoredBasis(basis)

    def _is_narrowed(self, rank: int) -> bool:
        """Whether the model may use fewer pivots than the bound. A split's needs nearly all."""
        return self._split is None and self._is_streamed(rank)

    def _is_streamed(self, rank: int) -> bool:
        """L is stored if it is small, or if its tasks are: then every step reads it often."""
        n, memory = len(self.x), self.settings.memory_limit / 4
        most = memory if self._examples.n_tasks * rank > n else min(memory, MOST_KEPT_BYTES)
        return 8 * n * rank > most

    def _usual_group(self, x: Array, rank: int) -> float:
        """The size at which the groups cost half as much as the passes."""
        return max(self._passes * rank * len(x) / (int(np.count_nonzero(x)) or 1), SMALLEST_GROUP)
