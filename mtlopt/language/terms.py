"""Terms, and the sums and multiples that make an objective of them."""

import copy
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, KeysView, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from mtlopt.arrays import Array, nonnegative_number, positive_number
from mtlopt.functions.cvxpy_forms import CvxpyForm
from mtlopt.functions.function import Function
from mtlopt.language.comparisons import Comparison
from mtlopt.language.expressions import Expression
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


class Term:
    """A function of a block, times a non-negative weight.

    Each is written twice, so that either can catch a mistake in the other: as it is defined, in
    NumPy and in CVXPY; and as it is lowered to the form.
    """

    _is_of_objective = True
    __array_ufunc__ = None  # so that a NumPy number times a term reaches __rmul__

    #: The formula in LaTeX, with % for the block. By default, the class's name.
    symbol: str | None = None
    #: Whether it is a constraint, which no weight changes.
    _constrains = False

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
        weight = self.weight * nonnegative_number(factor, f"{self.name}'s weight")
        return varied(self, weight=weight)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / positive_number(divisor, f"{self.name}'s divisor"))

    def __pow__(self, power: float) -> "Term":
        raise TypeError(
            f"{self.name} cannot be raised to a power: only a penalty that is a norm can be "
            "squared or raised, such as nuclear(W) or a subclass of Norm"
        )

    def __add__(self, other: "Term | Objective") -> "Objective":
        return Objective([self]) + other

    def __le__(self, other: Any) -> Any:
        raise TypeError(
            f"{self.name} is a term, and only affine expressions compare: see from_cvxpy"
        )

    __ge__ = __le__

    def __neg__(self) -> "Objective":
        raise ValueError(f"minus {self.name} is not convex: terms take non-negative weights")

    def __sub__(self, other: "Term | Objective") -> "Objective":
        return Objective([self]) - other

    def __radd__(self, other: int) -> "Objective":
        return Objective([self]).__radd__(other)

    def __repr__(self) -> str:
        return self.name if self.weight == 1 else f"{self.weight:g} * {self.name}"


class Objective:
    """A sum of terms."""

    _is_of_objective, __array_ufunc__ = True, None

    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = tuple(terms)

    def __add__(self, other: "Term | Objective") -> "Objective":
        is_empty_sum = isinstance(other, int) and other == 0
        return self if is_empty_sum else Objective(self.terms + terms_of(other))

    def __sub__(self, other: "Term | Objective") -> "Objective":
        return sum((-term for term in terms_of(other)), self)

    def __radd__(self, other: int) -> "Objective":
        return self if other == 0 else NotImplemented  # the start of sum()

    def __mul__(self, factor: float) -> "Objective":
        return Objective(factor * term for term in self.terms)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return Objective(term / divisor for term in self.terms)

    def __pow__(self, power: float) -> "Objective":
        raise TypeError(f"{self} is a sum, and only a single norm can be squared or raised")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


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
    return varied(term, **own, **inner)


def terms_of(objective: Term | Objective) -> tuple[Term, ...]:
    if isinstance(objective, Comparison):
        raise TypeError(f"{objective} is a constraint: pass it as Problem(objective, [constraint])")
    if not isinstance(objective, Term | Objective):
        raise TypeError(f"an objective is a sum of terms, not a {type(objective).__name__}")
    return (objective,) if isinstance(objective, Term) else objective.terms


def uniquely_named(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms, with repeats of a default name numbered: `l1(W)`, `l1(W)#2`."""
    named: dict[str, Term] = {}
    for term in terms:
        name, count = term.name, 1
        if name in named and name != term._default_name:
            raise ValueError(f"two terms have the name {name!r}")
        while name in named:
            count += 1
            name = f"{term.name}#{count}"
        named[name] = varied(term, name=name)
    return tuple(named.values())
