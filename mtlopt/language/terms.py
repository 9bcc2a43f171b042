"""Terms, and the sums and multiples that make an objective of them."""

import copy
import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Iterable, KeysView, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mtlopt.arrays import Array, nonnegative_number, positive_number
from mtlopt.functions.cvxpy_forms import CvxpyForm
from mtlopt.functions.function import Function
from mtlopt.language.comparisons import Comparison, Inequality
from mtlopt.language.expressions import Constant, Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.matching import Matching
from mtlopt.language.printing import latex_text
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.rounding import Rounded

_BUILT_IN: dict[str, type["Term"]] = {}


class Definition(NamedTuple):
    """A term in CVXPY, as it is defined.

    Attributes:
        argument: What it acts on.
        cost: (z, unit) -> its cost and constraints where that argument is unit z.
    """

    argument: Any
    cost: Callable[[Any, Any], CvxpyForm]


class _Arithmetic:
    """What a term and a sum of terms have in common."""

    _is_of_objective = True
    __array_ufunc__ = None  # so that a NumPy number times a term reaches __rmul__

    def __add__(self, other: Any) -> "Objective":
        return Objective(terms_of(self) + _addends(other))

    def __radd__(self, other: Any) -> "Objective":
        return Objective(_addends(other) + terms_of(self))

    def __sub__(self, other: Any) -> "Objective":
        return self + -Objective(_addends(other))

    def __rsub__(self, other: Any) -> "Objective":
        return other + -Objective(terms_of(self))

    def __le__(self, limit: Any) -> Inequality:
        return Inequality(Objective(terms_of(self)), _limit(self, "<=", limit))

    def __ge__(self, limit: Any) -> Inequality:
        limit = _limit(self, ">=", limit)
        if curved := [term.name for term in terms_of(self) if not term._is_linear]:
            raise ValueError(
                f"{self} >= {limit:g} is not convex, since {curved[0]} is not linear: only an "
                "upper bound, with <=, is"
            )
        return -Objective(terms_of(self)) <= -limit


class Term(_Arithmetic):
    """A function of a block, times a non-negative weight.

    Each is written twice, so that either can catch a mistake in the other: as it is defined, in
    NumPy and in CVXPY; and as it is lowered to the form.
    """

    #: The formula in LaTeX, with % for the block. By default, the class's name.
    symbol: str | None = None
    #: Whether it is a constraint, which no weight changes.
    _constrains = False
    #: Whether its negative is convex too.
    _is_linear = False
    #: The sums that it holds, if it is a maximum or a bound.
    _branches: tuple[tuple["Term", ...], ...] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("mtlopt.") and cls.__name__[0].islower():
            _BUILT_IN[cls.__name__] = cls

    def __init__(self, block: Expression, *, name: str | None = None) -> None:
        if not isinstance(block, Expression):
            raise TypeError(
                f"{type(self).__name__} acts on a Block or an expression of Blocks, "
                f"not on a {type(block).__name__}"
            )
        self.block = block
        self.weight = 1.0
        self.name = name or self._default_name

    @property
    def _default_name(self) -> str:
        return f"{type(self).__name__}({self.block})"

    def _expressions(self) -> tuple[Expression, ...]:
        return (self.block,)

    def _matched(self, matching: Matching) -> "Term":
        """The same, with its labelled arrays in the order of the data."""
        changes: dict[str, Any] = {}
        for key, part in vars(self).items():
            if isinstance(part, Expression):
                changes[key] = matching.resolved(part)
            elif isinstance(part, Term):
                changes[key] = part._matched(matching)
        return varied(self, **changes)

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        """Functions of affine arguments that add up to it, without its weight."""
        raise NotImplementedError

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        raise NotImplementedError

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        """`plain` asks for the user's own variables and formula, whatever a solver would prefer."""
        raise NotImplementedError

    def _layout(self) -> Layout:
        """A small layout that suits this term, to test it on."""
        return Layout(6, (0, 1, 2, 3))

    def _latex(self) -> str:
        symbol = self.symbol or latex_text(type(self).__name__) + "(%)"
        factor = "" if self.weight == 1 else rf"{self.weight:g}\,"
        return factor + symbol.replace("%", self.block.latex())

    def __mul__(self, factor: float) -> Self:
        if self._is_linear and isinstance(factor, Real) and factor < 0:
            return -self * -factor
        weight = self.weight * nonnegative_number(factor, f"{self.name}'s weight")
        return varied(self, weight=weight)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Self:
        if self._is_linear and isinstance(divisor, Real) and divisor < 0:
            return -self / -divisor
        return self * (1 / positive_number(divisor, f"{self.name}'s divisor"))

    def __pow__(self, power: float) -> "Term":
        raise TypeError(
            f"{self.name} cannot be raised to a power: only a penalty that is a norm can be "
            "squared or raised, such as nuclear(W) or a subclass of Norm"
        )

    def __neg__(self) -> Self:
        raise ValueError(f"minus {self.name} is not convex: terms take non-negative weights")

    def __repr__(self) -> str:
        return self.name if self.weight == 1 else f"{self.weight:g} * {self.name}"


class Scalar(Term):
    """An expression of one number, such as `xi.sum()`. With the data, it becomes an `inner`."""

    _is_linear = True

    def __init__(self, block: Expression) -> None:
        super().__init__(block)
        self.require_one_number(block._shape(None) or ())

    def require_one_number(self, shape: Iterable[int | None]) -> None:
        if any(side != 1 for side in shape):
            raise TypeError(
                f"an objective is a sum of terms and numbers, but {self.block} has several "
                "entries: take its sum(), or give it to a term such as l1"
            )

    @property
    def _default_name(self) -> str:
        return getattr(self, "name", repr(self.block))  # no user names it

    def __neg__(self) -> Self:
        return varied(self, block=-self.block, name=negative_of(self.name))


class Offset(Term):
    """A number that is added to an objective."""

    _is_linear = True

    def __init__(self, value: float) -> None:
        if not math.isfinite(value):
            raise ValueError(f"a constant in an objective must be finite, not {value}")
        self.value = float(value)
        super().__init__(Constant(np.array(self.value)))

    @property
    def _default_name(self) -> str:
        return f"{self.value:g}"

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        return []

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        return Rounded(self.value)

    def _latex(self) -> str:
        return self._default_name

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.value * factor)

    __rmul__ = __mul__

    def __neg__(self) -> Self:
        return self * -1


class Objective(_Arithmetic):
    """A sum of terms."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = tuple(terms)

    def __neg__(self) -> "Objective":
        return Objective(-term for term in self.terms)

    def __mul__(self, factor: float) -> "Objective":
        return Objective(factor * term for term in self.terms)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return Objective(term / divisor for term in self.terms)

    def __pow__(self, power: float) -> "Objective":
        raise TypeError(f"{self} is a sum, and only a single norm can be squared or raised")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms)).replace("+ -", "- ")


AnyTerm = TypeVar("AnyTerm", bound=Term)


@functools.cache
def built_in() -> Mapping[str, type[Term]]:
    """The terms that the files of this folder define, by the name that users call them."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    return dict(sorted(_BUILT_IN.items()))


def varied(term: AnyTerm, **attributes: Any) -> AnyTerm:
    """A copy of a term with some attributes replaced. Nothing is checked."""
    other = copy.copy(term)
    vars(other).update(attributes)
    return other


def names_in(term: Term) -> KeysView[str]:
    """Its blocks, and those of a loss's intercept, as an ordered set."""
    return dict.fromkeys(name for each in term._expressions() for name in each.names).keys()


def rewritten(term: AnyTerm, rewrite: Callable[[Expression], Expression]) -> AnyTerm:
    """With each of its expressions replaced, in the terms that it holds too."""
    parts = vars(term).items()
    own = {key: rewrite(part) for key, part in parts if isinstance(part, Expression)}
    inner = {key: rewritten(part, rewrite) for key, part in parts if isinstance(part, Term)}
    return with_leaves(varied(term, **own, **inner), lambda leaf: rewritten(leaf, rewrite))


def with_leaves(term: AnyTerm, change: Callable[[Term], Term]) -> AnyTerm:
    """A maximum or a bound, with each term in it changed. Any other term is as it was."""
    branches = tuple(tuple(map(change, terms)) for terms in term._branches)
    return varied(term, _branches=branches) if branches else term


def weighted_branches(term: Term) -> list[list[Term]]:
    """Its sums, with its own weight taken inside."""
    factor = 1.0 if term._constrains else term.weight
    return [[varied(factor * t, name=t.name) for t in terms] for terms in term._branches]


def leaves_of(terms: Iterable[Term]) -> list[Term]:
    """The terms, with those in each maximum and bound in its place."""
    return [leaf for term in terms for own in weighted_branches(term) or [[term]] for leaf in own]


def negative_of(name: str) -> str:
    return f"-({name})" if " + " in name or " - " in name or name[0] == "-" else f"-{name}"


def terms_of(objective: Any, numbers: bool = False) -> tuple[Term, ...]:
    """An expression of one number is a term; and with `numbers`, so is a number."""
    if isinstance(objective, Comparison | Inequality):
        raise TypeError(f"{objective} is a constraint: pass it as Problem(objective, [constraint])")
    if isinstance(objective, Expression):
        return (Scalar(objective),)
    if numbers and _is_number(objective):
        return (Offset(objective),)
    if not isinstance(objective, Term | Objective):
        raise TypeError(f"an objective is a sum of terms, not a {type(objective).__name__}")
    return (objective,) if isinstance(objective, Term) else objective.terms


def uniquely_named(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms, with repeats of a default name numbered: `l1(W)`, `l1(W)#2`.

    Within maxima and bounds, a name of the user's own is numbered too.
    """
    taken: set[str] = set()

    def numbered(term: Term) -> Term:
        name, count = term.name, 1
        while name in taken:
            count += 1
            name = f"{term.name}#{count}"
        taken.add(name)
        return varied(term, name=name)

    named = []
    for term in terms:
        if term.name in taken and term.name != term._default_name:
            raise ValueError(f"two terms have the name {term.name!r}")
        named.append(numbered(term))
    return tuple(with_leaves(term, numbered) for term in named)


def _addends(other: Any) -> tuple[Term, ...]:
    """None for 0, which is also the start of sum()."""
    return () if _is_number(other) and other == 0 else terms_of(other, numbers=True)


def _is_number(value: Any) -> bool:
    number = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(number, Real) and not isinstance(number, bool)


def _limit(left: object, relation: str, limit: Any) -> float:
    if isinstance(limit, Expression | _Arithmetic):
        raise TypeError(
            f"{left} can be bounded only by a number, not by {limit}: move what is linear to the "
            "left, as in loss - t <= 0"
        )
    if not _is_number(limit) or math.isnan(limit):
        raise TypeError(f"{left} is one number, so {relation} needs a number too, not {limit!r}")
    return float(limit)
