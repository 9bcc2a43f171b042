"""Guesses at what a solver of a sum of terms solved instead. The diagnosis tests each."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from mtlopt.core.solution import Solution
from mtlopt.language.constraints import box
from mtlopt.sums.feasibility.points import uncentred
from mtlopt.sums.hints import conventions, lookalikes
from mtlopt.sums.hints.stationarity import (
    block_of,
    is_linearly_held,
    losses_of,
    penalties_of,
    point_of,
    stationary_multiples,
)
from mtlopt.sums.program import Sum
from mtlopt.verification.examiner import Answer, Rival

#: A multiple nearer to 1 than this is within the error of its fit.
NOTICEABLE = 2e-3
# An unfinished answer's fit falls this near to a usual multiple about one time in a thousand.
_EXACTLY = 5e-4
_MOST_SHORTENING = 0.3
_BESIDE = 1.5
_NEAREST = 2

Multiples = Mapping[str, float]


class Guesses:
    """For one answer. `values` holds every variable, also where the answer left some to us."""

    def __init__(self, program: Sum, answer: Answer, values: Answer) -> None:
        self.program, self.answer, self.values = program, answer, values
        self.blocks = program.statement.blocks
        self._is_split = self.blocks[0] in answer

    def single(self) -> Iterator[Rival]:
        """One mistake, and perhaps a constant of its own that is fitted to the answer."""
        yield from self._reweighted()
        for rival, name in lookalikes.of(self.program, self.answer, self.values):
            yield self._refitted(rival, name) if name else rival
        yield from self.outside()

    def outside(self) -> Iterator[Rival]:
        """Those that could suit an answer outside the constraints, which no weight or term does."""
        yield from lookalikes.unconstrained(self.program, self.answer)
        yield from conventions.of(self.program, self.answer)
        yield from self._transposed()

    def compound(self) -> Iterator[Rival]:
        """The usual weights where none can be fitted; then a convention, with other weights."""
        if is_linearly_held(self.program):
            return  # nothing can be fitted there, and every pair is too many to try
        # Weights are fitted by scaling rows, which breaks the ties that a map's penalty makes.
        is_mapped = any(part.argument.lone is None for part in penalties_of(self.program))
        if is_mapped and self._is_smooth() and all(self.values[n].any() for n in self.blocks):
            yield from self._with_usual_weights()
        for convention in conventions.of(self.program, self.answer):
            yield from (_both(convention, rival) for rival in self._under(convention)._reweighted())

    def usual(self) -> Iterator[Rival]:
        """Only those with no fitted constant, since an unfinished answer nearly fits some."""
        yield from self._usually_weighted(every_kind=True)
        yield from (rival for rival, _ in lookalikes.of(self.program, self.answer, self.values))
        yield from lookalikes.unconstrained(self.program, self.answer)
        for convention in conventions.of(self.program, self.answer):
            yield convention
            for rival in self._under(convention)._usually_weighted(every_kind=False):
                yield _both(convention, rival)
        yield from self._transposed()

    def _under(self, convention: Rival[Sum]) -> "Guesses":
        answer = convention.answer
        # Where only the sum is known, the weights are fitted to the loss's slope: any split serves.
        is_sum = "W" in answer and self.blocks[0] not in answer
        even = dict.fromkeys(self.blocks, answer["W"] / len(self.blocks)) if is_sum else {}
        return Guesses(convention.program, answer, {**self.values, **even, **answer})

    def _transposed(self) -> Iterator[Rival]:
        if all(a.ndim == 1 or len(a) == len(a.T) > 1 for a in self.answer.values()):
            flipped = {name: array.T for name, array in self.answer.items()}
            yield Rival("transposed", "once it is transposed", self.program, flipped)

    def _fitted(self, program: Sum) -> dict[str, float] | None:
        if is_linearly_held(program):
            return None
        x = point_of(program, self.values)
        return stationary_multiples(program, x, split_is_known=self._is_split)

    def _is_smooth(self) -> bool:
        """At a kink, or against a linear constraint, the gradient does not tell the weights."""
        is_smooth = all(loss.function.smooth for loss in losses_of(self.program))
        return is_smooth and not is_linearly_held(self.program)

    def _reweighted(self) -> Iterator[Rival]:
        if self._is_split and not all(self.values[name].any() for name in self.blocks):
            return
        if not self._is_smooth():
            yield from self._with_usual_weights()
        elif (multiples := self._fitted(self.program)) and _changed(multiples):
            cause = conventions.usual_cause(self.program, multiples, NOTICEABLE)
            is_usual = conventions.usual_cause(self.program, multiples, _EXACTLY) is not None
            for rival in _weighted(self.program, self.answer, multiples, cause):
                yield rival._replace(is_fitted=not is_usual)

    def _with_usual_weights(self) -> Iterator[Rival]:
        for usual in conventions.usual_weights(self.program):
            yield from _weighted(self.program, self.answer, *usual)

    def _usually_weighted(self, *, every_kind: bool) -> Iterator[Rival]:
        """Of the multiples that scale all weights alike, 2 and those nearest to the fitted ones."""
        alike = list(conventions.usual_multiples(self.program))
        if self._is_smooth() and (fitted := self._fitted(self.program)) and any(fitted.values()):
            level = float(np.mean([math.log(c) for c in fitted.values() if c]))
            alike = [2.0, *sorted(alike, key=lambda c: abs(math.log(c) - level))[:_NEAREST]]
        elif not every_kind:
            alike = [2.0]
        for multiples, cause in conventions.usual_weights(self.program):
            distinct = set(multiples.values())
            if distinct <= set(alike) if len(distinct) == 1 else every_kind:
                yield from _weighted(self.program, self.answer, multiples, cause)

    def _refitted(self, rival: Rival[Sum], name: str) -> Rival:
        """A look-alike may have a constant of its own, such as the 1/2 before a square."""
        program, multiple = rival.program, (self._fitted(rival.program) or {}).get(name, 1.0)
        if multiple >= NOTICEABLE and _changed({name: multiple}):
            with suppress(ValueError):  # a lighter ridge may leave the sum non-convex
                return rival._replace(
                    text=f"{rival.text}, its weight x {_shown(multiple)}",
                    program=lookalikes.rescaled(program, {name: multiple}),
                    is_fitted=conventions.usual_cause(program, {name: multiple}, _EXACTLY) is None,
                )
        return rival


def shortened(program: Sum, values: Answer, best: Solution) -> Iterator[Rival]:
    """A decoy. With one row or singular value to a weight, blocks of any length fit some."""
    x = point_of(program, values)
    for name in program.statement.blocks:
        error = _MOST_SHORTENING
        if best[name].shape == x[name].shape and x[name].any():
            error = float(np.linalg.norm(x[name] - best[name]) / np.linalg.norm(x[name]))
        x[name] = (1 - min(error, _MOST_SHORTENING)) * x[name]
    if (multiples := stationary_multiples(program, x)) is not None:
        yield from _weighted(program, uncentred(program.form, x), multiples)


def beside(program: Sum, answer: Answer) -> Iterator[Rival]:
    """A decoy. In a corner of the constraints, one answer is optimal for a range of problems."""
    if names := lookalikes.penalty_names(program):
        for factor in (_BESIDE, 1 / _BESIDE):
            yield from _weighted(program, answer, dict.fromkeys(names, factor))


def with_its_zeros(program: Sum, values: Answer) -> Iterator[Rival]:
    """A decoy. If the only fault is in the zeros, any mistake that favours those would fit."""
    free = {name: np.where(values[name], np.inf, 0.0) for name in program.statement.blocks}
    sparse = {name: bound for name, bound in free.items() if not bound.all()}
    if held := [box(block_of(program, n), -f, f, name=f"zeros of {n}") for n, f in sparse.items()]:
        with suppress(ValueError):  # the zeros may contradict a constraint
            yield Rival("", "", Sum([*program.statement.terms, *held], program.layout()), values)


def _weighted(
    program: Sum, answer: Answer, multiples: Multiples, usual: str | None = None
) -> Iterator[Rival]:
    changed = _changed(multiples)
    text = "for " + " and ".join(f"{name} x {_shown(multiples[name])}" for name in changed)
    text += f" (the usual cause is {usual})" if usual else ""
    with suppress(ValueError):  # those weights may leave it non-convex, or without a minimum
        other = lookalikes.rescaled(program, multiples)
        yield Rival("weight of " + " and ".join(changed), text, other, answer, multiples)


def _both(first: Rival, second: Rival) -> Rival:
    return second._replace(cause=first.cause, text=f"{first.text}, {second.text}", n_mistakes=2)


def _changed(multiples: Multiples) -> list[str]:
    return [name for name, multiple in multiples.items() if abs(multiple - 1) > NOTICEABLE]


def _shown(multiple: float) -> str:
    return f"{multiple:.3g}" if 0 < multiple < 0.1 else f"{multiple:.3f}"
