"""What a penalty must supply. Users subclass `Penalty` or `Norm`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from mtlopt.arrays import Array, as_floats
from mtlopt.functions.cvxpy_forms import as_form, cp, rescaled
from mtlopt.functions.function import Function
from mtlopt.functions.protocol import ConvexFunction
from mtlopt.functions.squared import Power, cvxpy_power, rounded_power
from mtlopt.functions.user_penalty import UserPenalty
from mtlopt.language.affine_maps import lowered
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.terms import Definition, Term, varied
from mtlopt.language.traversal import shape_of
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.rounding import Rounded, gamma

_METHODS = ("value", "cvxpy", "gradient", "prox", "conjugate", "dual_norm")


class Penalty(Term, ConvexFunction):
    """A closed convex function of a d x T block. Subclass it to add a term.

    With `cvxpy` alone, a term is solved and certified by `method="reference"`. With `value`,
    `conjugate` and either `prox` or `gradient`, it also gets the fast solver. The methods
    describe the function without its weight. The class attributes `degree` and `separable` make it
    quicker, and no bound rests on them. `mtlopt.check_term` tests all of these.
    """

    #: Whether it is a norm of some linear map of its block, so that its powers are convex.
    _is_norm = False

    def value(self, W: Array) -> float:
        """The function at W. By default, from its CVXPY form."""
        expression, constraints = as_form(self.cvxpy(cp.Constant(W)))
        if not constraints and not expression.variables():
            return float(expression.value)
        return float(cp.Problem(cp.Minimize(expression), constraints).solve(solver="CLARABEL"))

    def __pow__(self, power: float) -> Term:
        """`(a * norm) ** q` is a^q times that power of the norm, for any q >= 1."""
        return _raised(self, power) if self._is_norm else super().__pow__(power)

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        argument = lowered(self._matrix(lowering), lowering)
        return [(UserPenalty(self, self._supplied(), argument.shape), argument)]

    def _matrix(self, lowering: Lowering) -> Expression:
        """What it acts on, where a vector or a number counts as a column."""
        is_matrix = len(shape_of(self.block, lowering.layout)) == 2
        return self.block if is_matrix else self.block.reshape(-1, 1)

    def _supplied(self) -> frozenset[str]:
        """The methods that a subclass has written."""
        written = ((name, getattr(type(self), name, None)) for name in _METHODS)
        return frozenset(name for name, method in written if method not in _DEFAULTS)

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        W = self._matrix(lowering)._evaluated(values)
        value = float(self.value(W))
        return Rounded(value, gamma(W.size + 8) * abs(value))

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        formula = self.cvxpy if plain else self._scalable_cvxpy
        return Definition(
            self._matrix(lowering)._evaluated(variables),
            lambda z, unit: rescaled(formula, z, unit, 1 if self._is_norm else self.degree),
        )

    def _scalable_cvxpy(self, W: Any) -> Any:
        """The same function, in whichever form a conic solver takes best."""
        return self.cvxpy(W)


class Norm(Penalty):
    """A penalty that is a norm. Give `dual_norm` in place of `conjugate`."""

    degree = 1
    _is_norm = True

    def conjugate(self, G: Array) -> float:
        return 0.0 if self.dual_norm(G) <= 1 else math.inf


_DEFAULTS = {None, *(getattr(kind, name, None) for kind in (Penalty, Norm) for name in _METHODS)}


class NormPower(Term):
    """What `norm ** q` gives. It keeps a name that the user gave the norm."""

    def __init__(self, norm: Penalty, power: float) -> None:
        self._base, self.degree = norm, power
        super().__init__(norm.block, name=None if norm.name == norm._default_name else norm.name)

    @property
    def norm(self) -> Penalty:
        return varied(self._base, block=self.block, weight=1.0)

    @property
    def _default_name(self) -> str:
        return f"{self.norm._default_name} ** {self.degree:g}"

    def __pow__(self, power: float) -> Term:
        return _raised(self, power)

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        if len(pieces := self.norm._lowered(lowering)) > 1:
            raise ValueError(
                f"{self.norm.name} cannot be squared or raised to a power, since its groups "
                "overlap: see from_cvxpy"
            )
        return [(Power(function, self.degree), argument) for function, argument in pieces]

    def _defined_value(self, values: Mapping[str, Array], lowering: Lowering) -> Rounded:
        return rounded_power(self.norm._defined_value(values, lowering), self.degree)

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        (argument, cost), q = self.norm._definition(variables, lowering, plain), self.degree
        return Definition(
            argument, lambda z, unit: rescaled(lambda Z: cvxpy_power(cost(Z, 1.0), q), z, unit, q)
        )

    def _layout(self) -> Layout:
        return self.norm._layout()

    def _latex(self) -> str:
        factor = "" if self.weight == 1 else rf"{self.weight:g}\,"
        power = "2" if self.degree == 2 else f"{{{self.degree:g}}}"
        return rf"{factor}\left({self.norm._latex()}\right)^{power}"


def _raised(term: Penalty | NormPower, power: Any) -> Term:
    norm, own = (term._base, term.degree) if isinstance(term, NormPower) else (term, 1)
    if not (isinstance(power, Real) and 1 <= (q := own * float(power)) < math.inf):
        raise ValueError(
            f"{term.name} cannot be raised to the power {power!r}: a power of a norm is convex "
            "only if it is a finite number, and at least 1"
        )
    weight = rounded_power(Rounded(term.weight), float(power)).value
    if term.weight and not 0 < weight < math.inf:
        what = "square" if power == 2 else f"power {power}"
        raise ValueError(f"{term.name}'s weight {term.weight:g} has no {what} in float64")
    norm = varied(norm, block=term.block, weight=1.0)
    return weight * (norm if q == 1 else NormPower(norm, q))


class BuiltIn(Penalty):
    """One of our own functions, of the block as it stands. It is its own definition."""

    _function: Function

    def value(self, W: Array) -> float:
        return self._function.value(W)

    def cvxpy(self, W: Any) -> Any:
        cost, constraints = self._function.cvxpy(W)
        return (cost, constraints) if constraints or self._constrains else cost

    def gradient(self, W: Array) -> Array:
        return self._function.gradient(W) if self._function.smooth else super().gradient(W)

    def prox(self, W: Array, step: float) -> Array:
        return self._function.prox(W, step)

    def conjugate(self, G: Array) -> float:
        return self._function.conjugate(G)

    def _fits(self, shape: tuple[int, ...], lowering: Lowering) -> bool:
        """Refuse an argument that it cannot take, and say whether it does anything there."""
        return True

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        argument = lowered(self._matrix(lowering), lowering)
        if not self._fits(argument.shape, lowering):
            return []
        return super()._lowered(lowering) if self._is_altered() else [(self._function, argument)]

    def _supplied(self) -> frozenset[str]:
        has_gradient = self._function.smooth or type(self).gradient is not BuiltIn.gradient
        return super()._supplied() - (set() if has_gradient else {"gradient"})

    def _definition(
        self, variables: Mapping[str, Any], lowering: Lowering, plain: bool
    ) -> Definition:
        if plain or self._is_altered():
            return super()._definition(variables, lowering, plain)
        return Definition(self._matrix(lowering)._evaluated(variables), self._function.cvxpy)

    def _is_altered(self) -> bool:
        """Whether a user's subclass has rewritten any of it."""
        methods = (getattr(type(self), name) for name in super()._supplied())
        return not all(method.__module__.startswith("mtlopt.") for method in methods)


class BuiltInNorm(BuiltIn, Norm):
    def dual_norm(self, G: Array) -> float:
        return self._function.gauge(G)

    conjugate = Norm.conjugate


def base_of(term: Term) -> tuple[Term, float]:
    """The norm that a term is a power of, with the term's weight and name; and the power."""
    if not isinstance(term, NormPower):
        return term, 1.0
    return varied(term.norm, weight=term.weight, name=term.name), term.degree


def checked_order(p: Any, name: str) -> float:
    if isinstance(p, bool) or not (isinstance(p, Real) and float(p) >= 1):
        raise ValueError(f"{name}'s p must be at least 1 for it to be a norm, or np.inf, not {p!r}")
    return float(p)


def checked_weights(weights: Any, name: str) -> Array:
    array = as_floats(weights, name)
    if (array < 0).any():
        raise ValueError(f"{name} must be non-negative, but hold {array.min():g}")
    return array
