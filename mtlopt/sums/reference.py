"""The CVXPY models of a sum of terms: one for users to extend, and one to solve and judge.

Both are written from the terms' definitions, so every point that the reference proposes is
independent of the lowering. Only its duals may come from a model of the form, since a fused term's
definition has none for its edges, and duals are merely proposed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.cvxpy_backends import conic_steps
from mtlopt.core.cvxpy_limits import ModelSize, pick_solver
from mtlopt.core.method import OUT_OF_TIME, Progress, Steps
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Definition
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import power_of_two
from mtlopt.sums.feasibility.bounds import magnitudes
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal

if TYPE_CHECKING:
    import cvxpy as cp

_ENTRIES_PER_UNKNOWN = 30  # in the cones and links of a penalty, with their fill-in
# Sizes that differ by less than this factor are left to the solver's own equilibration.
_UNEVEN = 30.0

#: Weighted CVXPY expressions, each with its branch.
Costs = list[tuple[int | None, Any]]


def obstacle(form: Form) -> str | None:
    lacking = (summand.term for summand in form.summands if not summand.function.has_cvxpy)
    return next((f"{name} has no CVXPY form: give it a `cvxpy` method" for name in lacking), None)


def model_size(form: Form) -> ModelSize:
    nonzeros = sum(
        s.argument.nonzeros if s.argument.routes else _ENTRIES_PER_UNKNOWN * s.argument.nonzeros
        for s in form.summands
    )
    cones = tuple(cone for s in form.summands for cone in s.function.psd_cones(s.argument.shape))
    return ModelSize(nonzeros, cones, quadratic=not cones)


def plain_model(statement: Statement) -> "cp.Problem":
    import cvxpy as cp

    variables = {name: cp.Variable(shape, name=name) for name, shape in _visible(statement.form)}
    if statement.merged:
        return _plain_form(statement.form, variables)
    costs, constraints = list[Any](), list[Any]()
    branches = {summand.term: summand.branch for summand in statement.form.summands}
    for term, weight in statement.active():
        argument, cost = statement.definition(term, variables, plain=True)
        value, needs = cost(argument, 1.0)
        costs, constraints = [*costs, (branches[term.name], weight * value)], constraints + needs
    return _assembled(statement.form, costs, constraints)


def _assembled(form: Form, costs: Costs, constraints: list[Any]) -> "cp.Problem":
    import cvxpy as cp

    objective, sums = _sums(form, costs)
    objective += sum(cp.max(cp.hstack([sums[k] for k in own])) for own in form.maxima.values())
    constraints = constraints + [sums[k] <= 0 for k in form.bounds]
    return cp.Problem(cp.Minimize(objective + math.fsum(form.constants)), constraints)


def _sums(form: Form, costs: Costs) -> tuple[Any, list[Any]]:
    """Of the objective's own summands; and of each branch, with its constants."""
    import cvxpy as cp

    own: dict[int | None, list[Any]] = {None: []}
    own |= {k: [math.fsum(branch.constants)] for k, branch in enumerate(form.branches)}
    for branch, cost in costs:
        own[branch].append(cost)
    objective, *sums = (sum(each, cp.Constant(0.0)) for each in own.values())
    return objective, sums


def _plain_form(form: Form, variables: Mapping[str, Any]) -> "cp.Problem":
    """Where the terms are convex only together, CVXPY cannot take them as they are defined."""
    import cvxpy as cp

    x = {name: cp.Variable(form.shapes[name]) for name in form.hidden} | dict(variables)
    for c in form.centrings:
        x[c.intercept] = x[c.intercept] - c.level
        if c.means is not None and c.block is not None:
            x[c.intercept] = x[c.intercept] + cp.multiply(c.means, _mapped(c.block, x)).sum(axis=0)
    parts = [(s, *s.function.cvxpy(_mapped(s.argument, x))) for s in form.summands]
    constraints = [constraint for _, _, needs in parts for constraint in needs]
    return _assembled(form, [(s.branch, s.weight * cost) for s, cost, _ in parts], constraints)


def reference(
    statement: Statement, form: Form, progress: Progress, solver: str | None
) -> Steps[Proposal]:
    """`form` is the statement's own, or that with a row budget held to some rows."""
    size = model_size(form)
    pick_solver(size, solver)
    zero = form.zeros()
    free = (s for s in form.summands if not s.function.extended_valued and s.argument.routes)
    # The first round's scales are guesses from the data; the second's come from its answer.
    objective = sum(abs(s.weight * s.function.value(s.argument(zero))) for s in free) or 1.0
    objective = magnitudes(form)[None] if form.branches else objective
    factor = max(shape[0] for _, shape in _visible(form)) ** -0.5
    root = math.sqrt(max(math.prod(summand.argument.shape) for summand in form.summands))
    lacks_duals = any(not (_is_its_term(s) or s.function.smooth) for s in form.summands)
    for _ in range(2):
        point = None
        for source in [None] if statement.merged else (statement, None)[: 1 + lacks_duals]:
            model = _Scaled(source, form, factor, objective / root)
            chosen = pick_solver(replace(size, quadratic=model.problem.is_qp()), solver)
            for step in conic_steps(model.problem, chosen, progress, model.proposal):
                if not isinstance(step, Proposal):
                    yield step
                    continue
                point = step.x if source or point is None else point
                yield step._replace(x=point)
                if not form.has_conjugates:
                    return None
                if source and lacks_duals:
                    break
            if progress.seconds_left <= 0:
                return OUT_OF_TIME
        if point is not None:
            shares = [np.mean((point[name] / form.sizes[name]) ** 2) for name in statement.blocks]
            factor = max(math.sqrt(np.mean(shares)), 1e-3 * factor)
        objective = abs(progress.objective) if 0 < abs(progress.objective) < math.inf else objective
    return None


class _Scaled:
    """The problem with each variable and argument in its own unit, and the objective over `scale`.

    Each term acts on its own copy of its argument. The multiplier of that link is its dual. Without
    a statement, it is a model of the form.
    """

    def __init__(
        self, statement: Statement | None, form: Form, factor: float, scale: float
    ) -> None:
        import cvxpy as cp

        self._units = {
            name: _unit(form.sizes[name] * (factor if len(shape) > 1 else 1.0))
            for name, shape in form.shapes.items()
        }
        shapes = _visible(form) if statement else form.shapes.items()
        self._variables = {name: cp.Variable(shape) for name, shape in shapes}
        x = {name: cp.multiply(self._units[name], Z) for name, Z in self._variables.items()}
        self._links, costs, constraints = {}, list[Any](), list[Any]()
        for summand, (argument, cost) in _definitions(statement, form, x):
            unit, copy = self._argument_unit(summand), cp.Variable(argument.shape)
            link = cp.multiply(1 / unit, argument) - copy == 0
            value, needs = cost(copy, unit)
            costs.append((summand.branch, summand.weight * value))
            constraints += [link, *needs]
            if statement is None or _is_its_term(summand):
                self._links[summand.name] = link, scale / unit
        objective, sums = _sums(form, costs)
        # A maximum is the least t above its branches, so that each of those has a multiplier.
        levels, sizes = (
            {name: cp.Variable() for name in form.maxima},
            magnitudes(form) if sums else {},
        )
        self._branches = [
            (total / unit <= levels.get(branch.term, 0.0), scale / unit)
            for k, (total, branch) in enumerate(zip(sums, form.branches, strict=True))
            for unit in [abs(branch.constants[-1]) or sizes[k] if branch.is_bound else scale]
        ]
        constraints += [constraint for constraint, _ in self._branches]
        self.problem = cp.Problem(
            cp.Minimize(objective / scale + sum(levels.values())), constraints
        )

    def proposal(self) -> Proposal:
        x = {
            name: np.zeros(Z.shape) if Z.value is None else self._units[name] * Z.value
            for name, Z in self._variables.items()
        }
        links = self._links.items()
        duals = {n: unit * np.reshape(link.dual_value, link.shape) for n, (link, unit) in links}
        return Proposal(
            x, duals, np.array([unit * np.sum(c.dual_value) for c, unit in self._branches])
        )

    def _argument_unit(self, summand: Summand) -> Any:
        argument = summand.argument
        if (
            any(outer.per_task for outer, _ in argument.routes)
            and not summand.function.extended_valued
        ):
            offset = 0.0 if argument.offset is None else math.sqrt(np.mean(argument.offset**2))
            if own := max(offset, summand.function.natural_scale):
                return own
        size = argument.size({name: Sized(np.asarray(u)) for name, u in self._units.items()}).size
        by_row = size.mean(axis=-1, keepdims=True) if size.ndim else size
        is_one_unit = summand.function.degree is None and argument.routes
        return (float(size.mean()) or 1.0) if is_one_unit else _unit(by_row)


def _definitions(
    statement: Statement | None, form: Form, x: Mapping[str, Any]
) -> Iterator[tuple[Summand, Definition]]:
    """Each term with the first of its summands; or, without a statement, each summand."""
    if statement is None:
        yield from (
            (s, Definition(_mapped(s.argument, x), s.function.cvxpy)) for s in form.summands
        )
        return
    first = {summand.term: summand for summand in reversed(form.summands)}
    budget = statement.form.budget
    for term, _ in statement.active():
        summand, definition = first[term.name], statement.definition(term, x, plain=False)
        is_held = budget is not None and term.name == budget.term
        yield summand, definition._replace(cost=summand.function.cvxpy) if is_held else definition


def _mapped(argument: Affine, x: Mapping[str, Any]) -> Any:
    terms = [factor * x[name] for name, factor in argument.mix]
    for outer, inner in argument.routes:
        flat = outer.matrix() @ _mapped(inner, x).flatten(order="C")
        terms.append(flat.reshape(outer.target, order="C"))
    return sum(terms, 0.0 if argument.offset is None else argument.offset)


def _is_its_term(summand: Summand) -> bool:
    """Whether it is a whole term, on the term's own argument."""
    on_edges = any(outer.differences for outer, _ in summand.argument.routes)
    return summand.name == summand.term and not on_edges


def _visible(form: Form) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, shape) for name, shape in form.shapes.items() if name not in form.hidden]


def _unit(sizes: Array) -> Any:
    """One number for sizes that are alike, and else a power of two for each."""
    if sizes.max() <= _UNEVEN * sizes.min():
        return math.sqrt(np.mean(sizes**2)) or 1.0
    return power_of_two(np.where(sizes > 0, sizes, sizes.max()))
