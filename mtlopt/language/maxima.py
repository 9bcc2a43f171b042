"""The largest of several sums of terms, and a bound on a sum.

Neither holds a maximum of its own, since max(a, b) + c = max(a + c, b + c).
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from mtlopt.arrays import Array
from mtlopt.errors import InfeasibleError
from mtlopt.language.comparisons import Comparison, Inequality
from mtlopt.language.constraints import constraint
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.loss import Loss
from mtlopt.language.penalty import BuiltIn
from mtlopt.language.staging import needs_stages
from mtlopt.language.terms import Term, leaves_of, terms_of
from mtlopt.linalg.rounding import Rounded, added, greatest, scaled

_MOST_BRANCHES = 10_000
_MOST_SHOWN = 3


class Branched(Term):
    """A term that holds sums of others. Its block is the first of theirs."""

    def __init__(self, sums: Iterable[Iterable[Term]], name: str) -> None:
        self._branches = tuple(branch for terms in sums for branch in _distributed(terms, name))
        if not (leaves := [term for branch in self._branches for term in branch]):
            raise ValueError(f"{name} holds no term")
        for term in leaves:
            if term._constrains:
                raise ValueError(
                    f"{name} holds the constraint {term.name}: list it on its own, as in "
                    "Problem(objective, [constraint])"
                )
            if needs_stages([term]):
                raise ValueError(f"{name} needs convex terms, and {term.name} is not convex")
        super().__init__(leaves[0].block, name=name)

    @property
    def sums(self) -> tuple[tuple[Term, ...], ...]:
        """The terms of each."""
        return self._branches

    @property
    def _default_name(self) -> str:
        return self.name

    def _expressions(self) -> tuple[Expression, ...]:
        return tuple(each for term in leaves_of([self]) for each in term._expressions())

    def _layout(self) -> Layout:
        return leaves_of([self])[0]._layout()

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        return greatest(
            added(
                *(scaled(t.weight, t._defined_value(values, lowering)) for t in terms if t.weight)
            )
            for terms in self._branches
        )

    def _latex_of_branches(self) -> str:
        each = [" + ".join(term._latex() for term in terms) for terms in self._branches]
        listed = _listed(each, r"\dots")
        return listed if len(each) == 1 else rf"\max\left({listed}\right)"


class maximum(Branched):
    """The largest of some sums of convex terms, such as `maximum(*loss.by_task())`.

    A solution's `duals` have a weight for each sum, and these add up to 1.
    """

    def __init__(self, *sums: Any, name: str | None = None) -> None:
        if len(sums) == 1 and isinstance(sums[0], Iterable) and not isinstance(sums[0], Expression):
            sums = tuple(sums[0])
        each = [terms_of(one, numbers=True) for one in sums]
        listed = _listed([" + ".join(map(repr, terms)) for terms in each], "...")
        super().__init__(each, name or f"maximum({listed})")

    def _latex(self) -> str:
        return ("" if self.weight == 1 else rf"{self.weight:g}\,") + self._latex_of_branches()


class bound(Branched):
    """What `terms <= limit` becomes among a problem's constraints."""

    _constrains = True

    def __init__(self, sums: Iterable[Iterable[Term]], limit: float, name: str) -> None:
        super().__init__(sums, name)
        if not limit > -math.inf:
            raise InfeasibleError(f"no point meets {name}")
        self.limit = limit

    def _latex(self) -> str:
        return rf"[\,{self._latex_of_branches()} \le {self.limit:g}\,]"


def as_constraint(given: Any) -> Term:
    if isinstance(given, Inequality):
        return bound([given.left.terms], given.limit, repr(given))
    if isinstance(given, Comparison):
        return constraint(given)
    if not isinstance(given, Term):
        raise TypeError(
            f"a constraint is a comparison such as W >= 0, not a {type(given).__name__}"
        )
    if isinstance(given, Loss | BuiltIn | maximum) and not given._constrains:
        raise ValueError(
            f"{given.name} is no constraint: add it to the objective, or bound it with <="
        )
    return given


def _distributed(terms: Iterable[Term], name: str) -> list[tuple[Term, ...]]:
    """Sums with no maximum in them, of which this sum is the largest."""
    choices = [
        [tuple(term.weight * each for each in branch) for branch in term._branches]
        if isinstance(term, maximum)
        else [(term,)]
        for term in terms
    ]
    if (count := math.prod(map(len, choices))) > _MOST_BRANCHES:
        raise ValueError(
            f"{name} adds up maxima in {count:,} ways, and the limit is {_MOST_BRANCHES:,}: bound "
            "each by a block of its own, as in maximum(...) - t <= 0"
        )
    return [sum(chosen, ()) for chosen in itertools.product(*choices)]


def _listed(items: list[str], dots: str) -> str:
    return ", ".join(items if len(items) <= _MOST_SHOWN else [items[0], dots, items[-1]])
