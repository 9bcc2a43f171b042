"""`mtlopt compare`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer

from mtlopt.arrays import Array, preview
from mtlopt.atomic import replacing
from mtlopt.cli.catalogue import formulation_named, options_of
from mtlopt.cli.fitting import Fit
from mtlopt.cli.options import (
    ComparisonOptions,
    FileOptions,
    ModelOptions,
    TargetOptions,
    given,
    refuse,
)
from mtlopt.cli.output import ExitCode, check_outputs, print_json, working, write_csv
from mtlopt.cli.show import check_picture, write_picture
from mtlopt.cli.tuning import open_weights
from mtlopt.core.problem import Problem
from mtlopt.data.readers.training import Source
from mtlopt.data.tasks import Tasks
from mtlopt.experiments.compare import compare
from mtlopt.experiments.criteria import Kind
from mtlopt.experiments.entrants import Entrant, Fitted, Training
from mtlopt.experiments.result import ModelComparison
from mtlopt.tuning.dead_blocks import dead_blocks
from mtlopt.tuning.tune import ROUGH_TOL, tune

USUAL = ("random_effects", "mean_regularized", "multi_task_lasso", "trace_norm")


@dataclass(frozen=True)
class _Formulation(Entrant):
    """What `mtlopt solve --cv` would fit, if the file held the training part alone."""

    name: str
    file: Path
    targets: TargetOptions
    reading: FileOptions
    model: ModelOptions

    def request(self, data: Tasks | None = None) -> Fit:
        arguments = self.name, self.file, self.targets, self.reading, self.model
        request = Fit(*arguments, exposure=None, z_scores=None, shares=None)
        if data is not None:
            request.source = Source(data)
        return request

    def kind(self, data: Tasks, training: Training, *, by_predictions: bool) -> Kind:
        request = self.request(data)
        request.rows  # noqa: B018  (refuses targets that do not suit it)
        if request.loss == "multinomial":
            return "shares"
        return (
            "classes" if request.classifies else "counts" if request.loss == "poisson" else "real"
        )

    def fit(self, data: Tasks, groups: Array | None, training: Training) -> Fitted:
        request = self.request(data)
        problem, best = request.problem(prepared := request.prepared(request.data)), {}
        if starts := open_weights(request, problem):

            def build(fold: Tasks, **weights: float) -> Problem:
                return request.problem(fold, weights)

            best = tune(
                build,
                request.data,
                starts,
                training.cv,
                scoring=training.criterion and training.criterion.utility,
                prepare=request.prepared,
                random_state=training.seed,
                **{**training.solving, "tol": ROUGH_TOL},
            ).best
            problem = request.problem(prepared, best)
        solution = problem.solve(**training.solving)
        return Fitted(request.model(solution.model, prepared), best, dead_blocks(problem, solution))


def run(
    file: Path,
    names: list[str] | None,
    targets: TargetOptions,
    reading: FileOptions,
    model: ModelOptions,
    options: ComparisonOptions,
    output: Path | None,
    as_json: bool,
) -> int:
    check_outputs((output, options.plot, options.latex), file, model.graph, model.tree)
    if options.plot:
        check_picture(options.plot)
    if options.jobs == 0:
        raise ValueError("--jobs must be a number of processes, or -1 for all, not 0")
    entrants = {
        name: _Formulation(name, file, targets, reading, own)
        for name, own in _options_of_each(names or USUAL, model).items()
    }
    requests = [entrant.request() for entrant in entrants.values()]
    if idle := [request.name for request in requests if not request.has_tasks]:
        raise ValueError(f"{preview(idle)} predicts no targets, so there is nothing to compare")
    with working(file.name):
        found = compare(
            entrants,
            requests[0].source.data,
            options.repeats,
            options.test_size,
            scoring=options.score,
            cv=options.cv,
            random_state=options.seed,
            time_limit=options.time_limit,
            n_jobs=options.jobs,
        )
    # First, so that a file that cannot be written does not cost the results.
    if as_json:
        print_json(_described(found))
    else:
        typer.echo(repr(found))
    if output:
        columns = found.table.rename_axis("model").reset_index().to_dict("list")
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as out:
            write_csv(list(columns.items()), out)
    if options.latex:
        with replacing(options.latex) as scratch:
            scratch.write_text(found.to_latex(baselines=True), encoding="utf-8")
    if options.plot:
        write_picture(found.plot(), options.plot)
    return ExitCode.PASS


def _options_of_each(names: Any, model: ModelOptions) -> dict[str, ModelOptions]:
    """An option goes to the formulations that take it, and at least one must."""
    formulations = [formulation_named(name) for name in names]
    taken = {each.__name__: options_of(each) for each in formulations}
    if len(taken) < len(formulations):
        raise ValueError("a formulation is named twice")
    unused = [x for x in given(model) if not any(x in own for own in taken.values())]
    refuse(unused, f"a comparison of {', '.join(taken)}")
    return {
        name: replace(model, **{x: None for x in given(model) if x not in own})
        for name, own in taken.items()
    }


def _described(found: ModelComparison) -> dict[str, Any]:
    rows = found.table.to_dict("index")
    for name, row in rows.items():
        row["dead_blocks"] = found.dead_blocks.get(name, {})
        row |= {"scores": found.scores[name].tolist(), "weights": found.best[name]}
    return {
        "score": found.scoring,
        "greater_is_better": found.greater_is_better,
        "models": rows,
        "baselines": found.baselines.to_dict("list"),
    }
