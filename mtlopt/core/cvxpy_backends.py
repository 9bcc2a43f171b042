"""The CVXPY back end of every reference method."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from mtlopt.core.method import OUT_OF_TIME, Note, P, Progress, Steps
from mtlopt.waiting import LONG_ENTRIES, awaited

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class ReferenceSettings:
    """`solver` forces "CLARABEL", "SCS" or "OSQP"."""

    solver: str | None = None


def conic_steps(
    model: "cp.Problem", solver: str, progress: Progress, read: Callable[[], P]
) -> Steps[P]:
    """Solve ever more tightly, and propose `read()` whenever the variables hold a new point.

    The solver's status is not consulted: the point is judged like any other.
    """
    import cvxpy as cp

    yield Note(f"CVXPY with {solver}")
    for attempt, tightening in enumerate((1e-3, 1e-5, 1e-7)):
        accuracy = max(min(progress.tol, 1e-4) * tightening, 1e-14)
        try:
            solve_once(model, solver, _options(solver, accuracy, attempt, progress.seconds_left))
        except cp.SolverError:
            continue
        if all(variable.value is not None for variable in model.variables()):
            yield read()
        if progress.seconds_left <= 0:
            return OUT_OF_TIME
    return None


def solve_once(model: "cp.Problem", solver: str, options: dict[str, Any]) -> None:
    """`model.solve`, except that Ctrl-C is raised: CVXPY reports it as a solver's failure."""
    data, chain, inverse = model.get_problem_data(solver, solver_opts=options)
    solve = partial(chain.solve_via_data, model, data, warm_start=False, solver_opts=options)
    result = awaited(solve, solver == "CLARABEL" and data["A"].nnz > LONG_ENTRIES)
    if _was_interrupted(solver, result):
        raise KeyboardInterrupt
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        model.unpack_results(result, chain, inverse)


def _was_interrupted(solver: str, result: Any) -> bool:
    """These three trap the signal themselves. Clarabel leaves it to Python."""
    if solver == "SCS":
        return "interrupt" in result["info"]["status"]
    if solver == "OSQP":
        return "interrupt" in result.info.status
    return solver == "SCIP" and "interrupt" in result["scip_status"]


def _options(solver: str, accuracy: float, attempt: int, seconds: float) -> dict[str, Any]:
    options: dict[str, Any]
    if solver == "CLARABEL":
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        # Shorter steps get it past most stalls on exponential and PSD cones.
        options.update(max_iter=300, max_step_fraction=(0.99, 0.9, 0.7)[attempt])
        options.update(accept_unknown=True)
    else:
        options = dict.fromkeys(("eps_abs", "eps_rel"), accuracy)
        options["max_iters" if solver == "SCS" else "max_iter"] = 100_000
    if math.isfinite(seconds):
        options["time_limit_secs" if solver == "SCS" else "time_limit"] = max(seconds, 1e-3)
    return options
