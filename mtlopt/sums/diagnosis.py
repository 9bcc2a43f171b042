"""Answers to a sum of terms: its blocks, or only their sum."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.errors import InfeasibleError, NoPointFound, advice, option
from mtlopt.language.constraints import box
from mtlopt.language.layout import labels_of
from mtlopt.language.loss import Loss
from mtlopt.language.terms import Term
from mtlopt.language.traversal import evaluated, is_sum_of
from mtlopt.linalg.affine import Point
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import Rounded, scaled
from mtlopt.sums.algebra.enclosures import plain_value
from mtlopt.sums.feasibility.bounds import magnitudes
from mtlopt.sums.hints import conventions
from mtlopt.sums.hints.guesses import NOTICEABLE, Guesses, beside, shortened, with_its_zeros
from mtlopt.sums.hints.stationarity import (
    block_of,
    block_residuals,
    is_linearly_held,
    losses_of,
    penalties_of,
    point_of,
    stationary_multiples,
    value_at,
)
from mtlopt.sums.program import Sum
from mtlopt.sums.proof.branches import Totals, totals
from mtlopt.sums.proof.witness import Witness
from mtlopt.verification.candidates import named, numbers, picked
from mtlopt.verification.examiner import (
    READS_OF_A_VARIABLE,
    Answer,
    Assessment,
    Examiner,
    Rival,
    Violation,
)
from mtlopt.verification.violations import floored_sizes, violations

_SUM = "W"
#: In place of an intercept, it asks for the best one.
BEST = "best"
_MOST_SPLIT_STEPS = 60
_NO_SPLIT = "No split of W meets the constraints."
# No mistake in the problem costs this many times the loss at zero.
_DIVERGED = 1e3
# An answer that breaks a constraint by this much is not nearly optimal under it.
_FAR_OUT = 1e-2


class SumExaminer(Examiner[Sum]):
    def __init__(self, program: Sum, time_limit: float | None = None) -> None:
        super().__init__(program, time_limit)
        self.statement, self.blocks = program.statement, program.statement.blocks
        self._constraints = program.repair.feasibility.constraints

    def read(self, candidate: Any) -> Answer:
        statement, shapes = self.statement, self.form.shapes
        intercepts = {name: shapes[name] for name in statement.intercepts.values()}
        choices = [{name: shapes[name] for name in self.blocks} | intercepts]
        is_total = [is_sum_of(loss.block, self.blocks) for loss in statement.losses]
        if _SUM not in self.blocks and is_total and all(is_total):
            choices.append({_SUM: statement.layout.shape} | intercepts)
        bare = next(iter(choices[-1]))
        is_short = isinstance(candidate, tuple) and len(candidate) < len(choices[0])
        given = named(candidate, list(choices[-is_short]), bare)
        if asked := {name for name in intercepts if _asks_for_best(given.get(name))}:
            choices = [{n: shape for n, shape in c.items() if n not in asked} for c in choices]
        elif "intercept" in intercepts.keys() - given and given.keys() & {_SUM, *self.blocks}:
            raise ValueError(
                f"candidate must hold intercept of shape {shapes['intercept']}: if the solver "
                "gives none, ask for the best one with "
                + advice(f'{{"intercept": "{BEST}"}}', shell="--best-intercept")
            )
        answer = picked(given, *choices)
        for name, array in answer.items():
            if name not in intercepts and array.shape != statement.layout.shape:
                continue
            labels = (None,) * (name in intercepts) + labels_of(given[name])
            statement.layout.require_order(labels, f"candidate's {name}")
        stray = 0 if "intercept" in {*answer, *asked} else given.get("intercept", 0)
        if _asks_for_best(stray) or numbers(stray, "intercept").any():
            raise ValueError(
                "candidate has an intercept, but the problem has none: "
                f"build it with {option('intercept', True)}"
            )
        if len(self.blocks) == 1 and self._is_sum(answer):
            answer[self.blocks[0]] = answer.pop(_SUM)
        return answer

    def assess(self, answer: Answer, tol: float) -> Assessment:
        if self._is_sum(answer):
            return self._assess_sum(answer, tol)
        if self._lacks_intercept(answer):
            return self._assess_with_best_intercept(answer, tol)
        x, evidence = point_of(self.program, answer), self.program.judge_values(answer)
        # The repair stands another point in for one that it cannot make feasible.
        is_own = self.program.repair.feasibility.nearest(x) is not None
        own = Assessment(
            evidence.objective,
            evidence.bound,
            self.program.values(evidence.point) if evidence.point else {},
            (*violations(self.form, self._constraints, x), *self._broken_bounds(x)),
            doubt=2 * evidence.primal.error if is_own else math.inf,
            exact_fit=evidence.exact_fit and is_own,
        )
        return own.with_own_value(self._value_as_given(x, x)) if own.violations else own

    def audit(self, values: Answer, tol: float) -> str | None:
        # The point has been repaired already, and its duals would cost more than its value.
        evidence = self.program.check(
            Witness({n: values[n] for n in self.form.shapes if n in values})
        )
        if not evidence.point:
            evidence = self.program.judge_values(values)
        if not evidence.point:
            return None
        solved = self.program.terms(evidence)
        for name, defined in self.statement.defined_values(evidence.point).items():
            if name in self.statement.merged:
                continue
            lowered = solved[name]
            # Anything less could not change a verdict.
            allowed = defined.error + evidence.primal.error + tol / 10 * abs(evidence.objective)
            if abs(defined.value - lowered) > allowed:
                return (
                    f"By its definition {name} is {defined.value:.9g} here, but it was solved as "
                    f"if it were {lowered:.9g}: the term is wrong."
                )
        return None

    def size(self, answer: Answer) -> float:
        tasks = [loss.data for loss in self.statement.losses]
        entries = sum(map(math.prod, self.form.shapes.values())) + sum(t.y.size for t in tasks)
        return READS_OF_A_VARIABLE * entries + sum(data.X.size for data in tasks)

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        if not self.statement.is_plain:
            return {}
        return block_residuals(self.program, point_of(self.program, own.values), best)

    def rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        if guesses := self._guesses(answer, own):
            yield from guesses.outside() if own.infeasibility > _FAR_OUT else guesses.single()

    def compound_rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        return guesses.compound() if (guesses := self._guesses(answer, own)) else iter(())

    def suspects(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        if guesses := self._guesses(answer, own):
            yield from guesses.outside() if own.infeasibility > _FAR_OUT else guesses.usual()

    def unused(self, given: Mapping[str, Any], answer: Answer) -> dict[str, Any]:
        used = {*answer, *self.statement.intercepts.values()}
        used |= set() if self.blocks[0] in given else {_SUM}
        return {name: value for name, value in given.items() if name not in used}

    def implications(self, own: Assessment, unused: Answer) -> Iterator[tuple[str, Array, Array]]:
        if _SUM in unused and own.values and self.statement.losses:
            block = self.statement.losses[0].block
            words = f"Its {_SUM}, which was not judged, differs from {block}"
            yield words, unused[_SUM], evaluated(block, own.values)

    def term_values(self, answer: Answer, own: Assessment) -> dict[str, float]:
        defined = self.statement.defined_values({**own.values, **answer})
        return {name: rounded.value for name, rounded in defined.items()}

    def usual_factors(self) -> list[float]:
        return [1 / c for c in reversed(conventions.usual_multiples(self.program))]

    def remarks(self, own: Assessment, best: Solution) -> list[str]:
        return ["It is far worse than all zeros, as if it diverged."] * self._has_diverged(own)

    def dismisses(self, answer: Answer, within: float) -> bool:
        """Splitting a sum takes a solve, but the loss's slope shows the weights without one."""
        is_smooth = all(loss.function.smooth for loss in losses_of(self.program))
        if not (self._is_sum(answer) and is_smooth) or self._lacks_intercept(answer):
            return False
        x = point_of(self.program, {**answer, self.blocks[0]: answer[_SUM]})
        multiples = stationary_multiples(self.program, x, split_is_known=False) or {}
        # A slope's error goes as the root of the gap. The factor allows for poor conditioning.
        return any(abs(c - 1) > min(100 * math.sqrt(within), 0.75) for c in multiples.values())

    def doubts(
        self, answer: Answer, own: Assessment, hint: Solution, within: float, margin: float
    ) -> bool:
        program, x = self.program, point_of(self.program, own.values)
        sizes = [np.linalg.norm(x[name]) for name in self.blocks]
        if self._is_sum(answer) and min(sizes) <= NOTICEABLE * max(sizes):
            return True  # a block of zeros suits many penalties
        value = value_at(program, x)
        # Near the trivial point, a small relative gap says nothing about the answer.
        trivial = value_at(program, x | {n: 0 * x[n] for n in self.blocks})
        if value > (1 - margin * within) * trivial:
            return True
        if any(hint[name].shape != x[name].shape for name in self.blocks):
            return False
        # Between two feasible points, convex constraints hold.
        steps = (0.3, 0.03) if self._constraints else (0.3, 0.03, -0.03)
        moves = ({n: x[n] + t * (hint[n] - x[n]) for n in self.blocks} for t in steps)
        return program.form.budget is None and any(
            value_at(program, x | moved) < value - within * abs(value) for moved in moves
        )

    def decoys(self, rival: Rival, own: Assessment, best: Solution) -> Iterator[Rival]:
        if rival.is_fitted and rival.weights:
            fit = SumExaminer(rival.program, self.time_limit).assess(rival.answer, NOTICEABLE)
            yield from shortened(rival.program, fit.values, best)
        if is_linearly_held(self.program) and own.infeasibility < NOTICEABLE:
            yield from beside(rival.program, rival.answer)
        # Another penalty shows in just its pattern of zeros, so there they do count as evidence.
        kinds = [list(map(type, p.statement.terms)) for p in (self.program, rival.program)]
        if kinds[0] == kinds[1]:
            yield from with_its_zeros(self.program, own.values)

    def _guesses(self, answer: Answer, own: Assessment) -> Guesses | None:
        values = {**own.values, **answer}
        if not self.statement.is_plain:
            return None  # each guess varies the terms of a plain sum
        if not own.values or not any(values[name].any() for name in self.blocks):
            return None  # zero is optimal for any problem whose weights are large enough
        return None if self._has_diverged(own) else Guesses(self.program, answer, values)

    def _has_diverged(self, own: Assessment) -> bool:
        at_zero = value_at(self.program, point_of(self.program, {}), losses_of(self.program))
        is_free = self.statement.is_plain and not self._constraints
        return is_free and own.objective > _DIVERGED * at_zero > 0

    def _is_sum(self, answer: Answer) -> bool:
        return self.blocks[0] not in answer

    def _lacks_intercept(self, answer: Answer) -> bool:
        return not all(name in answer for name in self.statement.intercepts.values())

    def _broken_bounds(self, x: Point) -> Iterator[Violation]:
        """Each by a share of its limit; or if that is 0, of the usual size of its terms."""
        for k, excess in self._totals(x, x).excesses.items() if self.form.bounds else ():
            if not excess.upper <= 0:
                name, constants, _ = self.form.branches[k]
                miss = max(excess.value, excess.error)
                share = miss / max(abs(constants[-1]) or magnitudes(self.form)[k], miss)
                yield Violation(share, f"It breaks {name} by {miss:.2g}, a relative {share:.2g}.")

    def _value_as_given(self, x: Point, in_losses: Point) -> Rounded:
        return self._totals(x, in_losses).objective

    def _totals(self, x: Point, in_losses: Point) -> Totals:
        """With the constraints ignored. The losses are valued at a point of their own."""
        names = {term.name for term in self.statement.leaves if isinstance(term, Loss)}
        values, losses = {}, [s for s in self.form.summands if s.term in names]
        for s in (s for s in self.form.summands if not s.function.indicator):
            point = in_losses if s in losses else x
            sizes = {name: Sized(np.abs(value), 1) for name, value in point.items()}
            z, error = plain_value(s.argument, point, sizes)
            z, error = (s.function.project(z), None) if s.function.extended_valued else (z, error)
            values[s] = scaled(s.weight, s.function.rounded_value(z, error))
        return totals(self.form, values)

    def _assess_sum(self, answer: Answer, tol: float) -> Assessment:
        """Split the sum at the least cost. What the split leaves unproved is no fault of it."""
        W = answer[_SUM]
        even = self.assess({**answer, **dict.fromkeys(self.blocks, W / len(self.blocks))}, tol)
        saving = self._saving_at_most(even)
        if not even.violations and saving <= tol / 100 * even.objective:
            return replace(even, doubt=even.doubt + saving)
        sizes = floored_sizes(W, self.form.sizes[self.blocks[0]])
        for share in (0.0, tol / 100, tol):
            try:
                lower, upper = W - share * sizes, W + share * sizes
                held = box(self.statement.losses[0].block, lower, upper, name="the given sum")
                split = self._solved([*self.statement.terms, held], tol)
                break
            except InfeasibleError:
                lost = Assessment(violations=(Violation(1.0, _NO_SPLIT),))
            except NoPointFound:  # no split was found, and no ray shows that there is none
                lost = Assessment(doubt=math.inf)
        else:
            return lost
        own = self.assess({**split.values, **answer}, tol)
        doubt = min(split.objective - split.bound, self._saving_at_most(own))
        if share:  # the split is of another W, so the losses are valued at the given one
            whole = point_of(self.program, {**answer, self.blocks[0]: W})
            given = self._value_as_given(point_of(self.program, own.values), whole)
            own = own.with_own_value(given)
        return replace(own, doubt=own.doubt + doubt)

    def _assess_with_best_intercept(self, answer: Answer, tol: float) -> Assessment:
        blocks = {name: block_of(self.program, name) for name in self.blocks}
        held = [box(blocks[n], answer[n], answer[n], name=f"the given {n}") for n in blocks]
        try:
            terms = self.statement.losses if self.statement.is_plain else self.statement.terms
            fit = self._solved([*terms, *held], tol)
        except (NoPointFound, InfeasibleError):
            return Assessment(doubt=math.inf)
        own = self.assess({**fit.values, **answer}, tol)
        return replace(own, doubt=own.doubt + fit.objective - fit.bound)

    def _solved(self, terms: list[Term], tol: float) -> Solution:
        problem, method = Problem(Sum(terms, self.statement.layout)), self.best_method()
        solution = problem.solve(
            tol / 100, method, max_iter=_MOST_SPLIT_STEPS, time_limit=self.time_limit, warn=False
        )
        if solution.objective == math.inf:  # its values only stand in for a point
            raise NoPointFound(solution.reason)
        return solution

    def best_method(self) -> str:
        is_incomplete = any(s.function.missing_methods for s in self.form.summands)
        return "reference" if is_incomplete else "auto"

    def _saving_at_most(self, own: Assessment) -> float:
        """No split changes the losses, or takes a penalty below zero."""
        if not (self.form.nonnegative and own.values):
            return math.inf
        x = point_of(self.program, own.values)
        return value_at(self.program, x, penalties_of(self.program))


def _asks_for_best(value: Any) -> bool:
    """Files give text back inside an array."""
    text = np.ravel(value) if isinstance(value, str | np.ndarray) else np.empty(0)
    return text.dtype.kind == "U" and text.tolist() == [BEST]
