"""Default weights, the weights that a problem has, and default grids around them."""

from typing import Any

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.scaling import Scaling
from mtlopt.data.tasks import Tasks, real_targets
from mtlopt.formulations.linear import low_rank_row_sparse
from mtlopt.problem import Problem
from mtlopt.problems.composite.program import Composite

#: Values for some parameters, by name.
Point = dict[str, Any]

_PENALTY_WEIGHTS = ("alpha", "beta", "gamma", "ridge")
_PILOT_TOL, _PILOT_STEPS = 1e-3, 100
_STRENGTHS = np.logspace(1.5, -2, 15)
_BALANCES = (0.5, 1.0, 2.0)
_COSTS = (0.1, 0.3, 1.0, 3.0, 10.0)
_COUPLINGS = (0.1, 1.0, 10.0)


def noise_aware(
    data: Tasks, alpha: float | None = None, beta: float | None = None, **options: Any
) -> Problem:
    """`low_rank_row_sparse`, by default at the alpha that just keeps pure noise out of V.

    That is the expected spectral norm of the loss's gradient, if a pilot fit's residuals were
    independent noise: about the length of its typical row plus that of a column.
    """
    problem = low_rank_row_sparse(data, alpha, beta, **options)
    if alpha is not None or beta is not None or options.get("loss", "squared") != "squared":
        return problem
    pilot: Any = problem.solve(_PILOT_TOL, max_iter=_PILOT_STEPS, warn=False).model
    residuals = data.observed * (real_targets(data) - pilot.scores(data.X, data.task))
    noise = data.sample_weight * (residuals**2).reshape(data.n_rows, -1).sum(axis=1)
    if not noise.any() or not (variances := column_variances(data.X, noise)).any():
        return problem
    # The median, so that a few columns in large units do not set the weight for all the rest.
    row = 2 * np.sqrt(noise.sum() * np.median(variances[variances > 0]))
    level = row * (1 + np.sqrt(data.n_features / data.n_tasks))
    return low_rank_row_sparse(data, float(level), **options)


def column_variances(X: Matrix, weights: Array) -> Array:
    """Each column's weighted variance."""
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    varies = (dense(X.max(axis=0)) > dense(X.min(axis=0))).ravel()
    return varies * Scaling.fit(X, weights).scale ** 2


def weights_of(problem: Problem) -> Point:
    """A named formulation's weights by argument, with those that it chose itself filled in."""
    arguments = problem._recipe.arguments if problem._recipe else {}
    if "C" in arguments:
        structure = arguments["structure"]
        return {"C": arguments["C"]} | ({"lam": structure.lam} if hasattr(structure, "lam") else {})
    if not isinstance(problem._program, Composite):
        return {}
    # A named formulation lists its penalties after the loss, in the order of its arguments.
    names = [name for name in arguments if name in _PENALTY_WEIGHTS]
    penalties = problem._program.structure.terms[1:]
    return {name: term.weight for name, term in zip(names, penalties, strict=False)}


def default_paths(weights: Point, n_tasks: int) -> list[list[Point]]:
    """Multiples of some weights, as paths that each run from strong regularisation to weak."""
    if "C" in weights or "lam" in weights:
        couplings = _multiples(weights, "lam", _COUPLINGS if n_tasks > 1 else (1.0,))
        return [[cost | lam for cost in _multiples(weights, "C", _COSTS)] for lam in couplings]
    balances = _multiples(weights, "beta", _BALANCES) if "alpha" in weights else [{}]
    return [
        [{name: float(s * w) for name, w in (weights | balance).items()} for s in _STRENGTHS]
        for balance in balances
    ]


def _multiples(weights: Point, name: str, factors: tuple[float, ...]) -> list[Point]:
    return [{name: factor * weights[name]} for factor in factors] if weights.get(name) else [{}]
