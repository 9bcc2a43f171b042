"""Regularisation paths."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import mul
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem, program_of
from mtlopt.core.progress_bar import progress_bar
from mtlopt.core.solution import Solution, as_start, memory_of
from mtlopt.data.tasks import Tasks
from mtlopt.language.constraints import box
from mtlopt.language.losses import squared_loss
from mtlopt.language.penalty import Penalty
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Objective, Term, terms_of
from mtlopt.language.traversal import evaluated
from mtlopt.reuse import reusing
from mtlopt.sums.form import Summand

_TIGHT = 1e-10
_ORDER = 3  # solutions to extrapolate from
_LONGEST_STEP = 0.5  # in the weight's logarithm


class SolutionPath(list[Solution]):
    """A list of solutions that remembers the `weights` that they are for."""

    weights: tuple[Any, ...] = ()

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Any:
        """A Matplotlib figure of each feature's size against the weight, or of the "terms"."""
        from mtlopt.summaries.paths import figure

        if len(self) != len(self.weights):
            raise ValueError(f"the path has {len(self)} solutions for {len(self.weights)} weights")
        if not self:
            raise ValueError("the path is empty")
        return figure(*_moving_weight(self.weights), (s.overview() for s in self), kind, ax)


def path(
    make_problem: Callable[[Any], Problem],
    weights: Iterable[Any],
    *,
    progress: bool = False,
    **options: Any,
) -> SolutionPath:
    """Solve `make_problem(weight)` for each weight in turn, every one to its own certificate.

    Each solve starts from the ones before, and problems on one `Tasks` object share its
    factorisations. Go from large weights to small.

    Args:
        make_problem: Builds the problem for one weight.
        weights: What to pass to it.
        progress: Whether to show a bar on the terminal.
        **options: For each `Problem.solve`.
    """
    weights, start = list(weights), options.pop("start", None)
    solutions = SolutionPath()
    solutions.weights = tuple(weights)
    with reusing(), progress_bar("path", len(weights), progress) as line:
        for index, weight in enumerate(line.counting(weights)):
            problem = make_problem(weight)
            if index >= 2 and program_of(problem).family == "sum":
                _, recent = _moving_weight(weights[: index + 1][-_ORDER - 1 :])
                start = _extrapolated(solutions[-_ORDER:], recent)
            start = problem.solve(start=start, **options)
            solutions.append(start)
    return solutions


def _moving_weight(weights: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Of weights by name, the name and the values of the one that changes, if only one does."""
    if all(isinstance(w, Mapping) and w.keys() == weights[0].keys() for w in weights):
        moving = [name for name, x in weights[0].items() if any(w[name] is not x for w in weights)]
        if len(moving) == 1:
            return moving[0], [w[moving[0]] for w in weights]
    return "weight of the path", weights


def _extrapolated(solutions: list[Solution], weights: Sequence[Any]) -> Solution:
    """A guess at the solution for the last weight, by a polynomial in the weights' logarithms."""
    last = solutions[-1]
    if not all(isinstance(weight, numbers.Real) and float(weight) > 0 for weight in weights):
        return last
    *earlier, new = logs = [math.log(weight) for weight in weights]
    steps = [b - a for a, b in pairwise(logs)]
    longest = min(_LONGEST_STEP, 2 * min(map(abs, steps)))
    if not (all(step * steps[0] > 0 for step in steps) and abs(steps[-1]) <= longest):
        return last
    mix = [math.prod((new - b) / (a - b) for b in earlier if b != a) for a in earlier]  # Lagrange's

    def guess(histories: list[Mapping[str, Any]]) -> dict[str, Any]:
        guessed = dict(histories[-1])
        for name, latest in histories[-1].items():
            arrays: list[Any] = [history.get(name, ()) for history in histories]
            if all(
                isinstance(a, np.ndarray) and a.dtype == float and a.shape == latest.shape
                for a in arrays
            ):
                # An entry that was zero on the way has a kink there, which a line follows better.
                line = latest + (latest - arrays[-2]) * (steps[-1] / steps[-2])
                curve = np.where(arrays[0], sum(map(mul, mix, arrays)), line)
                guessed[name] = np.where(latest, curve, 0.0)
        return guessed

    values, memory = guess([s.values for s in solutions]), guess([*map(memory_of, solutions)])
    return as_start(last, values, memory)


def vanishing_weight(rest: Term | Objective, penalty: Penalty) -> float:
    """The least c for which `rest + c * penalty` has a minimum where the penalty is zero.

    Where `rest` is not differentiable at that point, c suffices but may not be the least.

    Args:
        rest: A loss, or a sum of terms.
        penalty: A norm or a group lasso.
    """
    statement = Statement([*terms_of(rest), penalty])
    parts = [s for s in statement.form.summands if s.term == statement.terms[-1].name]
    on_edges = any(outer.differences for part in parts for outer, _ in part.argument.routes)
    if not parts or on_edges or not all(part.function.is_norm for part in parts):
        raise ValueError(f"no weight of {penalty.name} makes its block vanish: it must be a norm")
    shape = parts[0].argument.shape
    penalized = np.any(
        [np.broadcast_to(p.function.dual_radius(np.ones(())), shape) for p in parts], axis=0
    )
    slope = _slope_at_zero(statement, penalized).reshape(shape) * penalized
    if len(parts) == 1:
        return parts[0].function.gauge(slope) / penalty.weight
    return _dual_norm_of_sum(slope, penalty, parts, statement.layout.tasks) / penalty.weight


def _slope_at_zero(statement: Statement, penalized: Array) -> Array:
    """The multiplier of the constraint that holds the penalised entries at zero."""
    (*rest, penalty), form = statement.terms, statement.form
    loss, total = form.summands[0], dict[str, Array]()
    is_alone = len(rest) == len(statement.blocks) == 1 and form.summands[-1].argument.lone
    if is_alone and penalized.all() and (loss.function.squares is not None or not form.centrings):
        zero = {name: np.zeros(shape) for name, shape in form.shapes.items()}
        loss.argument.add_adjoint(-loss.weight * loss.function.gradient(loss.argument(zero)), total)
        return total[statement.blocks[0]]
    limit = np.where(penalized, 0.0, np.inf)
    held = box(penalty.block, -limit, limit, name="the block held at zero")
    return Problem(Objective([*rest, held])).solve(_TIGHT, warn=False).duals[held.name]


def _dual_norm_of_sum(
    G: Array, penalty: Penalty, parts: list[Summand], tasks: tuple[Any, ...]
) -> float:
    """Dinkelbach's iteration for the largest `<G, W> / penalty(W)`, through the penalty's prox."""
    fit = squared_loss(Tasks(sp.eye_array(len(G)), G, names=tasks), penalty.block) / 2
    W, ratio = G, 0.0
    while (size := sum(part.function.value(W) for part in parts)) > 1e-6 * np.linalg.norm(G):
        previous, ratio = ratio, max(ratio, float(np.vdot(G, W)) / size)
        if ratio <= previous * (1 + _TIGHT):
            break
        shrunk = Problem(fit + ratio / penalty.weight * penalty).solve(1e-14, warn=False)
        W = evaluated(penalty.block, shrunk.values)
    return ratio
