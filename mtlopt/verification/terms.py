"""Testing a term's descriptions of itself against its CVXPY form."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.function import Function
from mtlopt.functions.protocol import SUMMED_AXES
from mtlopt.functions.user_loss import UserLoss
from mtlopt.language.penalty import Penalty
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Offset, Term, leaves_of, weighted_branches
from mtlopt.sums.feasibility.points import HiddenNodes, centred
from mtlopt.sums.form import Summand

_AGAINST_CVXPY = 1e-6
_AGAINST_ITSELF = 1e-7
_SCALES = (1.0, 1e-6, 1e6)
_MOST_PIECES = 24


@dataclass
class _Subject:
    """One function of a term, on arrays of about the size `unit`. Its prox goes by `metric`."""

    name: str
    function: Function
    shape: tuple[int, ...]
    unit: float
    metric: Array
    degree: float | None

    @classmethod
    def of(cls, summand: Summand, term: Term) -> "_Subject":
        argument, function = summand.argument, summand.function
        unit = 1.0 if argument.offset is None else math.sqrt(np.mean(argument.offset**2)) or 1.0
        is_loss = any(outer.per_task for outer, _ in argument.routes) and function.metric.all()
        metric = function.metric if is_loss else np.ones(())
        degree = function.degree or (term.degree if isinstance(term, Penalty) else None)
        return cls(summand.term, function, argument.shape, unit, metric, degree)

    def prox(self, z: Array, step: float) -> Array:
        return self.function.prox(z, step / self.metric)

    def squared(self, z: Array) -> float:
        return float(np.sum(self.metric * z * z))


def check_term(term: Term, shape: tuple[int, int] | None = None, *, seed: int = 0) -> list[str]:
    """Test a term at random points, and return the names of the checks that it passed.

    Its value and prox are compared with CVXPY solves of any CVXPY form. Its gradient and conjugate
    must then agree with those, also in units 1e-6 and 1e6 times as large, and so must each trait
    that it declares: `degree`, `separable`, `prox_of_square`, `curvature` and `kinks`. Last, what
    the solvers see of it must add up to its definition.

    Args:
        term: A penalty, constraint or loss. Its weight is ignored.
        shape: The features and tasks to test a penalty on; by default, a small non-square shape.
        seed: For the random points.

    Raises:
        AssertionError: Naming the first check that failed, with the two values.
    """
    if not isinstance(term, Term):
        raise TypeError(f"check_term takes one term, not a {type(term).__name__}")
    if weighted_branches(term):  # a maximum is right if what it holds is
        held = (each for each in leaves_of([term]) if not isinstance(each, Offset))
        return list(dict.fromkeys(c for each in held for c in check_term(each, shape, seed=seed)))
    rng, statement = np.random.default_rng(seed), Statement.of_one(term, shape)
    if (budget := statement.form.budget) is not None:
        return _check_row_budget(budget, rng)
    passed: list[str] = []
    for subject in (_Subject.of(summand, term) for summand in statement.form.summands):
        for size in (0.3, 1.0, 4.0) if subject.function.has_cvxpy else ():
            passed += _against_cvxpy(subject, size, rng)
        for scale in _SCALES:
            passed += _against_itself(subject, scale, rng)
        passed += _declared_traits(term, subject, rng)
    return list(dict.fromkeys([*passed, *_against_definition(statement, rng)]))


def _against_definition(statement: Statement, rng: np.random.Generator) -> Iterator[str]:
    """The functions that the solvers see must add up to the term's own value and CVXPY form."""
    import cvxpy as cp

    (term,), form = statement.terms, statement.form
    values = {n: rng.standard_normal(s) for n, s in form.shapes.items() if n not in form.hidden}
    values |= {name: values[name] @ values[name].T for name in form.symmetric}
    x = HiddenNodes(form).completed(centred(form, values))
    for defined in statement.defined_values(values).values():
        if math.isfinite(defined.value) and form.summands:
            lowered = sum(s.function.value(s.argument(x)) for s in form.summands)
            _require(
                term.name,
                "value as solved",
                lowered,
                defined.value,
                "its definition",
                _AGAINST_CVXPY,
            )
            if not all(s.function.has_cvxpy for s in form.summands):
                return
            variables = {name: cp.Variable(value.shape) for name, value in values.items()}
            argument, formula = statement.definition(term, variables, plain=True)
            cost, constraints = formula(argument, 1.0)
            expected = _least(cost, constraints + [variables[n] == v for n, v in values.items()])
            _require(term.name, "value", defined.value, expected, "its CVXPY form", _AGAINST_CVXPY)
            yield "value"


def _against_cvxpy(subject: _Subject, size: float, rng: np.random.Generator) -> Iterator[str]:
    import cvxpy as cp

    name, function = subject.name, subject.function
    point, Z = size * subject.unit * rng.standard_normal(subject.shape), cp.Variable(subject.shape)
    cost, constraints = function.cvxpy(Z)
    if not cp.Problem(cp.Minimize(cost), constraints).is_dcp():
        raise AssertionError(f"{name}: its CVXPY form is not convex by CVXPY's rules")
    expected = _least(cost, [*constraints, point == Z])
    _require(name, "value", function.value(point), expected, "its CVXPY form", _AGAINST_CVXPY)
    yield "value"
    if function.has_prox:
        step = _step(subject, point)
        distance = cp.sum_squares(cp.multiply(np.sqrt(subject.metric), Z - point)) / 2
        expected = _least(step * cost + distance, constraints)
        ours = _inside(function, subject.prox(point.copy(), step))
        found = step * function.value(ours) + subject.squared(ours - point) / 2
        floor = 1e-2 * subject.squared(point)
        _require(name, "prox objective", found, expected, "a CVXPY solve", _AGAINST_CVXPY, floor)
        yield "prox"


def _inside(function: Function, z: Array) -> Array:
    """A prox's result, moved into the function's domain if only rounding keeps it out."""
    nearest = function.project(z)
    return nearest if np.linalg.norm(nearest - z) <= _AGAINST_ITSELF**2 * np.linalg.norm(z) else z


def _against_itself(subject: _Subject, scale: float, rng: np.random.Generator) -> Iterator[str]:
    name, function, degree = subject.name, subject.function, subject.degree
    point = scale * subject.unit * rng.standard_normal(subject.shape)
    where = "" if scale == 1 else f" at scale {scale:g}"
    if degree is not None:
        expected = scale**degree * function.value(point / scale)
        _require(
            name, "value" + where, function.value(point), expected, "its degree", _AGAINST_ITSELF
        )
        yield "scaling"
    if function.smooth and math.isfinite(value := function.value(point)):
        move = 1e-5 * max(scale, degree is None) * subject.unit * rng.standard_normal(subject.shape)
        change = (function.value(point + move) - function.value(point - move)) / 2
        slope = function.gradient(point)
        floor = float(np.linalg.norm(slope) * np.linalg.norm(move)) + 1e-9 * abs(value)
        if degree is not None or scale >= 1:
            found = float(np.vdot(slope, move))
            _require(name, "gradient" + where, found, change, "a difference of values", 1e-5, floor)
        yield "gradient"
    if not function.has_conjugate:
        return
    if function.smooth and math.isfinite(function.value(point)):
        _check_fenchel(subject, point, function.gradient(point), point, where)
        yield "conjugate"
    if function.has_prox:
        step, given = _step(subject, point), point.copy()
        z = subject.prox(given, step)
        if not np.array_equal(given, point):
            raise AssertionError(f"{name}: its prox modifies its argument")
        _check_fenchel(
            subject, _inside(function, z), subject.metric * (point - z) / step, point, where
        )
        yield "conjugate"


def _declared_traits(term: Term, subject: _Subject, rng: np.random.Generator) -> Iterator[str]:
    name, function = subject.name, subject.function
    point, other = subject.unit * rng.standard_normal((2, *subject.shape))
    if isinstance(term, Penalty) and (separable := term.separable or function.separable):
        _check_separable(subject, separable, point, other)
        yield "separable"
    if function.is_norm and function.has_prox:
        step = _step(subject, point) / (function.value(point) or 1.0)
        if (found := function.prox_of_square(point, step)) is not None:
            # The square's subgradients are twice the norm times the norm's own.
            expected = function.prox(point, 2 * step * function.value(found))
            _require_near(name, "prox_of_square", found, expected, "its prox", _AGAINST_ITSELF)
            yield "prox_of_square"
    if not isinstance(function, UserLoss):
        return
    if "curvature" in function.supplied:
        move = 1e-6 * function.natural_scale
        expected = np.subtract(*map(function.each_slope, (point + move, point - move))) / (2 * move)
        found = function.source.curvature(point, function.y)
        _require_near(name, "curvature", found, expected, "a difference of gradients", 1e-4)
        yield "curvature"
    if "kinks" in function.supplied and not function.missing_methods:
        if not function.has_segments(function.declared_segments()):
            raise AssertionError(f"{name}: it is not linear or quadratic between its kinks")
        yield "kinks"


def _check_separable(subject: _Subject, separable: str, a: Array, b: Array) -> None:
    """Exchanging some pieces between two points must keep the sum of their values."""
    name, function = subject.name, subject.function
    if separable not in tuple(SUMMED_AXES):
        raise AssertionError(f"{name}: separable is {separable!r}, and none of {[*SUMMED_AXES]}")
    pieces = np.arange(a.size).reshape(a.shape).min(axis=SUMMED_AXES[separable], keepdims=True)
    a, b, labels = function.project(a), function.project(b), np.unique(pieces)
    for some in (pieces == label for label in labels[:: max(len(labels) // _MOST_PIECES, 1)]):
        found = function.value(np.where(some, a, b)) + function.value(np.where(some, b, a))
        expected, source = function.value(a) + function.value(b), f'separable = "{separable}"'
        _require(name, f"sum after exchanging one {separable}", found, expected, source, 1e-9, 1e-9)


def _require_near(
    name: str, what: str, found: Any, expected: Array, source: str, tol: float
) -> None:
    found, worst = np.broadcast_to(found, expected.shape), np.abs(found - expected).argmax()
    _require(name, what, found.flat[worst], expected.flat[worst], source, tol, abs(expected).max())


def _check_fenchel(subject: _Subject, z: Array, g: Array, point: Array, where: str) -> None:
    """A subgradient g at z must meet `f(z) + f*(g) = <g, z>`. `point` sets the scale."""
    name, function = subject.name, subject.function
    value, product = function.value(z), float(np.vdot(g, z))
    floor = abs(value) + float(np.linalg.norm(g) * np.linalg.norm(point))
    # A subgradient lies on the edge of the domain, where rounding must not push it out.
    inside = function.zero_sum(function.admissible((1 - 1e-8) * g))
    found = function.conjugate(inside if np.allclose(inside, g, 0, 2e-8 * np.abs(g).max()) else g)
    _require(
        name,
        "conjugate" + where,
        found,
        product - value,
        "its subgradient",
        10 * _AGAINST_ITSELF,
        floor,
    )
    # Further out, Fenchel's inequality at the same z catches a domain that is too wide.
    if function.conjugate(1.001 * g) < 1.001 * product - value - _AGAINST_ITSELF * floor:
        raise AssertionError(f"{name}: its conjugate or dual norm is too small{where}")


def _step(subject: _Subject, point: Array) -> float:
    """A step at which the prox neither ignores the term nor flattens the point."""
    value = subject.function.value(point)
    change = abs(value - subject.function.value(point / 2)) if math.isfinite(value) else 0.0
    return 0.2 * subject.squared(point) / change if 0 < change < math.inf else 1.0


def _least(cost: Any, constraints: list[Any]) -> float:
    import cvxpy as cp

    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        return float(cp.Problem(cp.Minimize(cost), constraints).solve("CLARABEL", **tight))


def _require(
    name: str, what: str, found: float, expected: float, source: str, tol: float, floor: float = 0.0
) -> None:
    if (
        found != expected
        and not abs(found - expected) <= tol * max(abs(expected), floor) < math.inf
    ):
        raise AssertionError(
            f"{name}: its {what} is {found:.9g}, but {source} gives {expected:.9g}"
        )


def _check_row_budget(budget: Summand, rng: np.random.Generator) -> list[str]:
    """It has no convex form; its projection must lose exactly the smallest rows."""
    point = rng.standard_normal(budget.argument.shape)
    nearest = budget.function.project(point)
    lost = np.sort(np.sum(point**2, axis=1))[: -np.count_nonzero(nearest.any(axis=1))].sum()
    if budget.function.value(nearest) or not math.isclose(np.sum((nearest - point) ** 2), lost):
        raise AssertionError(f"{budget.term}: its prox is not the nearest point")
    return ["prox"]
