"""The user's handle on a problem: it joins the judge to the solvers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array, positive_number
from mtlopt.clock import within
from mtlopt.core import solving
from mtlopt.core.driver import Record
from mtlopt.core.isolation import detached
from mtlopt.core.program import Program
from mtlopt.core.progress_bar import gap_bar
from mtlopt.core.solution import Solution
from mtlopt.core.user_method import Algorithm
from mtlopt.functions.function import Shape
from mtlopt.language.ablation import ablation
from mtlopt.language.comparisons import Comparison, Inequality
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.loss import Loss
from mtlopt.language.maxima import as_constraint
from mtlopt.language.staging import needs_stages
from mtlopt.language.terms import Objective, Term, terms_of
from mtlopt.memory import refusing_if_exhausted
from mtlopt.sums.nonconvex.stages import Stages
from mtlopt.sums.partitioned.program import convex_sum
from mtlopt.sums.program import Sum
from mtlopt.sums.summands import Form, in_user_units

if TYPE_CHECKING:
    import cvxpy as cp


class Recipe(NamedTuple):
    """The call of a named formulation that made a problem, with its defaults filled in.

    Attributes:
        weights: In a sum of terms, the term that each weight multiplies, by the argument's name.
    """

    formulation: str
    family: str
    arguments: Mapping[str, Any]
    weights: Mapping[str, Term]


class Problem:
    """The minimisation of a sum of terms. The named formulations return one too.

    Args:
        objective: A sum of terms.
        constraints: Comparisons such as `W >= 0` or `W.sum(axis=0) == 1`, bounds on sums of terms
            such as `nuclear(W) <= 5`, and constraint terms.
        predict: A loss on the problem's blocks, which need not be in the objective. The problem
            predicts, scores, saves and tunes as that loss would. By default its own losses do.

    Raises:
        InfeasibleError: If the constraints conflict.
        UnboundedError: If there is no minimum. Where only a solve can tell, `solve` raises it.
    """

    @refusing_if_exhausted()
    def __init__(
        self,
        objective: Term | Objective | Expression | Program,
        constraints: Iterable[Any] = (),
        *,
        predict: Loss | None = None,
    ) -> None:
        self._recipe: Recipe | None = None
        self._form: Form | None = None
        self._fixed: dict[str, Shape] = {}
        self._predict = predict
        self._constraints = tuple(
            [constraints]
            if isinstance(constraints, Comparison | Inequality | Term)
            else constraints
        )
        if isinstance(objective, Program):
            self._program: Program = objective
            self._terms = None
        else:
            self._terms = terms_of(objective)
            terms = [*self._terms, *map(as_constraint, self._constraints)]
            self._program = (Stages if needs_stages(terms) else convex_sum)(terms, predict=predict)

    @property
    def objective(self) -> Objective:
        """The sum of terms, to extend: `Problem(p.objective + 3 * l1(W), p.constraints)`."""
        if self._terms is None:
            raise AttributeError("only a sum of terms has an objective to extend: see to_cvxpy()")
        return Objective(self._terms)

    @property
    def constraints(self) -> list[Any]:
        """As they were given."""
        return list(self._constraints)

    @property
    def form(self) -> Form:
        """The weight, function and linear map of each summand, for an algorithm of your own."""
        if not isinstance(self._program, Sum):
            raise AttributeError("only a sum of convex terms has a form of summands")
        if self._form is None:
            self._form = in_user_units(detached(self._program.form))
        return self._form

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_form": None}

    def without(self, *names: str | Block) -> "Problem":
        """An ablation: a new problem with these blocks fixed at 0, and these terms dropped.

        A term, or a constraint, goes by its name in `Solution.terms`, such as "nuclear(V)". A
        solution still holds each fixed block, as zeros.
        """
        if not hasattr(self, "objective"):
            raise ValueError(f"only a sum of terms has blocks and terms to leave out, not: {self}")
        terms = self.objective.terms
        every = [*terms, *map(as_constraint, self._constraints)]
        kept, equalities, zeros, predict = ablation(every, names, self._predict)
        problem = Problem(
            Objective(term for k, term in kept.items() if k < len(terms)),
            [*(term for k, term in kept.items() if k >= len(terms)), *equalities],
            predict=predict,
        )
        problem._fixed = self._fixed | zeros
        if recipe := self._recipe:  # it is the named formulation no more, but its weights tune
            left = {id(terms[k]): term for k, term in kept.items() if k < len(terms)}
            weights = {name: left[id(t)] for name, t in recipe.weights.items() if id(t) in left}
            problem._recipe = recipe._replace(formulation="", weights=weights)
        return problem

    def value(self, values: Solution | Mapping[str, Any]) -> float:
        """The objective at some blocks and intercepts, by name; infinite if they are infeasible."""
        return self._program.value(values.values if isinstance(values, Solution) else values)

    @property
    def methods(self) -> tuple[str, ...]:
        """The methods that apply to this problem, besides "auto"."""
        return solving.applicable(self._program)

    def solve(
        self,
        tol: float = 1e-6,
        method: str | Algorithm = "auto",
        *,
        time_limit: float | None = None,
        max_iter: int | None = None,
        callback: Callable[[Record], object] | None = None,
        start: Solution | Mapping[str, Array] | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Solution:
        """Find a point, and prove how far it is from the optimum.

        Args:
            tol: The relative duality gap at which to stop; in convex stages, the stationarity.
            method: "auto", "reference" (CVXPY), another of `methods`, or your own algorithm: a
                generator function of the problem that yields dicts of arrays by name. It is
                stopped once a point is proved, and is given `start` and `options` as keywords.
            time_limit: Seconds, checked between steps.
            max_iter: The most points to judge. A method may take several steps for each.
            callback: Called with each record of the history; returning True stops the solve.
            start: An earlier solution, or arrays by name, to start from.
            progress: Whether to show a bar on the terminal.
            **options: The method's own, such as `solver="SCS"` for the reference.
        """
        with (
            gap_bar(positive_number(tol, "tol"), callback, bool(progress)) as watched,
            within(time_limit),
            refusing_if_exhausted(),
        ):
            solution = solving.solve(
                self._program,
                tol=tol,
                method=method,
                time_limit=time_limit,
                max_iter=max_iter,
                callback=watched,
                start=start,
                problem=self,
                **options,
            )
        zeros = {name: np.zeros(shape) for name, shape in self._fixed.items()}
        return replace(solution, values={**solution.values, **zeros}) if zeros else solution

    def to_cvxpy(self) -> "cp.Problem":
        """An ordinary CVXPY minimisation in the user's units, with variables named as here."""
        return self._program.to_cvxpy()

    def __repr__(self) -> str:
        return f"minimize {self._program.formula()}"

    def _repr_latex_(self) -> str:
        return rf"$$\min\; {self._program.latex()}$$"


def program_of(problem: Problem) -> Any:
    """What is behind the user's handle, for the rest of the package."""
    return problem._program


def fixed_blocks(problem: Problem) -> frozenset[str]:
    """Those that `without` fixed at 0."""
    return frozenset(problem._fixed)


def recipe_of(problem: Problem) -> Recipe | None:
    return problem._recipe


def with_recipe(problem: Problem, recipe: Recipe) -> Problem:
    problem._recipe = recipe
    return problem


def from_cvxpy(model: "cp.Problem", *, predict: Loss | None = None) -> Problem:
    """Any continuous convex CVXPY minimisation, as a problem with a checked bound.

    The model is copied, with its parameters' present values, and is never changed. A solution's
    values go by variable name, and its `duals` by a constraint's label or as "constraints[i]".
    With `predict`, a loss whose blocks have the variables' names, it predicts, saves and tunes as
    that loss would. A free intercept is the variable named "intercept".

    Attributes such as `nonneg` are constraints, and exponents that CVXPY would round are kept exact
    by power cones. `start` has no effect, and a `time_limit` that passes with no feasible point is
    a `RuntimeError`. An optimum of zero is proved only if every term vanishes. A singular
    quadratic's diagonal is raised by the rounding that makes it definite. Infeasibility rests on
    dependent columns only across a clear gap in rank, and unboundedness never does.

    It refuses an indefinite `quad_form`, `partial_optimize`, `suppfunc`, `FiniteSet`, and atoms
    that CVXPY only approximates, such as `loggamma`, `log_normcdf` and those by quadrature.

    Raises:
        ValueError: If the model is a maximisation, is not DCP, is integer or complex, repeats a
            variable's name, or is too large. Solving may raise `InfeasibleError` or
            `UnboundedError`.
    """
    from mtlopt.conic.program import CvxpyModel

    return Problem(CvxpyModel(model, predict))
