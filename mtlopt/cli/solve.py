"""`mtlopt solve`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mtlopt.cli.fitting import Fit
from mtlopt.cli.options import SolverOptions, given
from mtlopt.cli.output import ExitCode, check_output, print_result, working
from mtlopt.cli.request import Request
from mtlopt.cli.tuning import Search
from mtlopt.clock import SHARE_OF_SEARCH, share_of_time, within
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution, Status
from mtlopt.data.tasks import Tasks
from mtlopt.estimators.quantiles import calibrated
from mtlopt.models.storage import save
from mtlopt.subsets.model import SelectionModel
from mtlopt.tuning.weights import weights_of


def run(
    request: Fit,
    solving: SolverOptions,
    search: Search | None,
    output: Path | None,
    as_json: bool,
) -> int:
    check_output(output, *request.inputs)
    with working(request.name), ExitStack() as stack:
        rows = request.data
        stack.enter_context(within(solving.time_limit))  # which leaves out reading the file
        data, searched = request.prepared(rows), None
        with share_of_time(SHARE_OF_SEARCH):
            problem = request.problem(data)
            if search:
                weights, searched = search.run(request, problem)
                problem = request.problem(data, weights)
        solution = solved(problem, solving)
        fitted = solution.model
        if request.calibrates and not search:
            fitted = _calibrated(request, data, problem, solving, fitted)
    model = request.model(fitted, data)
    if output:
        save(model, output)
    summary = described(request, data, problem) | request.settings() | outcome(solution)
    summary |= {"cv": searched, "model": output and str(output)}
    if "radius" in solution.values:
        summary["radius"] = solution.radius
    if isinstance(model, SelectionModel):
        summary["chosen"] = list(model.feature_names)
    print_result(summary, in_words(summary), as_json)
    return exit_code(solution)


def solved(problem: Problem, solving: SolverOptions) -> Solution:
    method: dict[str, Any] = {"method": "reference"} if solving.solver else {}
    return problem.solve(**(method | given(solving)))


def _calibrated(
    request: Fit, data: Tasks, problem: Problem, solving: SolverOptions, model: Any
) -> Any:
    def fit(rows: Tasks) -> Any:
        return solved(request.problem(rows, weights_of(problem)), solving).model

    return calibrated(model, data, model.fit_info.tau, fit)


def exit_code(solution: Solution) -> ExitCode:
    return ExitCode.INCONCLUSIVE if solution.status is Status.LIMIT else ExitCode.PASS


def described(request: Request, data: Tasks, problem: Problem) -> dict[str, Any]:
    sizes = {"rows": (data.survey or data).n_rows, "features": data.n_features}
    return {
        "formulation": request.name,
        "problem": repr(problem),
        "data": ({"tasks": data.n_tasks} if request.has_tasks else {}) | sizes,
        "weights": weights_of(problem),
    }


def outcome(solution: Solution) -> dict[str, Any]:
    names = ("status", "objective", "bound", "gap", "method", "reason", "seconds")
    return {name: getattr(solution, name) for name in names}


_WORDS: dict[str, Any] = {
    "data": lambda sizes: ", ".join(f"{name} {count:,}" for name, count in sizes.items()),
    "weights": lambda weights: ", ".join(f"{name} {w:.6g}" for name, w in weights.items()),
    "chosen": ", ".join,
    "standardized": " and ".join,
    "intercept": lambda kind: {True: "yes", False: "no"}.get(kind, kind),
    "shared_part": lambda _: "the penalties act on departures from it",
    "delta": "{:.6g}".format,
    "epsilon": "{:.6g}".format,
    "objective": "{:.10g}".format,
    "bound": "{:.10g}".format,
    "radius": "{:.10g}".format,
    "gap": "{:.1e}".format,
    "seconds": "{:.3f}".format,
    "cv": "{0[score]} {0[value]:.5g} over {0[folds]} folds, best of {0[tried]}".format,
}


def in_words(summary: dict[str, Any]) -> dict[str, str]:
    shown = {name: value for name, value in summary.items() if value is not None and value != {}}
    return {name: _WORDS.get(name, str)(value) for name, value in shown.items()}
