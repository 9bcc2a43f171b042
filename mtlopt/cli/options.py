"""Options that several commands share. Nothing heavy is imported, so that help is quick."""

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from mtlopt.errors import flag


def _in_panel(panel: str) -> Callable[..., Any]:
    def option(text: str, *flags: str, metavar: str | None = None) -> Any:
        return typer.Option(
            *flags, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
        )

    return option


_columns, _file, _model, _solver = map(_in_panel, ("Columns", "File layout", "Model", "Solver"))
_answer, _new = _in_panel("Answer"), _in_panel("New tasks")
_comparison = _in_panel("Comparison")

Columns = list[str] | None
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A data file, or a folder with a file for each task.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by solve.")]
FormulationName = Annotated[
    str, typer.Argument(metavar="FORMULATION", help="A name from 'mtlopt formulations'.")
]


@dataclass(frozen=True)
class FileOptions:
    """What every reader takes."""

    task: Annotated[str | None, _columns("The column of task labels.", metavar="COL")] = None
    features: Annotated[Columns, _columns("Use only these. Repeatable.", metavar="COL")] = None
    ignore: Annotated[Columns, _columns("Leave this out. Repeatable.", metavar="COL")] = None
    format: Annotated[str | None, _file("Such as csv or libsvm; by default, as found.")] = None
    separator: Annotated[str | None, _file("Between cells; \\t for a tab.")] = None
    decimal: Annotated[str | None, _file("The decimal mark.")] = None
    thousands: Annotated[str | None, _file("The mark between thousands.")] = None
    header: Annotated[bool | None, _file("Whether the first row holds names.")] = None
    skip_rows: Annotated[int | None, _file("Lines above the table.")] = None
    encoding: Annotated[str | None, _file("Such as cp1252; UTF-8 by default.")] = None
    sheet: Annotated[str | None, _file("A workbook's sheet, or an R file's table.")] = None
    zero_based: Annotated[bool | None, _file("Whether LIBSVM indices start at 0.")] = None


@dataclass(frozen=True)
class NewTaskOptions:
    """How a saved model predicts a task that it never saw."""

    unknown: Annotated[str | None, _new("error (default), or average: the shared part.")] = None
    near: Annotated[
        list[str] | None, _new("A neighbour of every new task. Repeatable.", metavar="NAME")
    ] = None
    graph: Annotated[Path | None, _new("A task graph that holds the new tasks.")] = None
    tree: Annotated[Path | None, _new("A task tree that holds the new tasks.")] = None


@dataclass(frozen=True)
class RowOptions:
    """What a saved model must know of each row, beside its features."""

    as_task: Annotated[str | None, _columns("Every row is of this task.", metavar="NAME")] = None
    exposure: Annotated[
        str | None, _columns("Multiplies a rate; by default, as in training.", metavar="COL")
    ] = None


@dataclass(frozen=True)
class TargetOptions:
    """What reading data with targets adds."""

    target: Annotated[
        Columns,
        _columns("The target, by name or position. Several are a task each.", metavar="COL"),
    ] = None
    categorical: Annotated[Columns, _columns("Take as categories.", metavar="COL")] = None
    missing: Annotated[str | None, _columns("error (default), drop or mean.")] = None
    order: Annotated[str | None, _columns("The tasks in order, as Jan,Feb,Mar.")] = None


@dataclass(frozen=True)
class ModelOptions:
    """A formulation's arguments. Each formulation takes only some."""

    standardize: Annotated[bool | None, _model("Z-score the features, as solve does.")] = None
    intercept: Annotated[bool | None, _model("Give each task an intercept, as solve does.")] = None
    alpha: Annotated[float | None, _model("The first penalty's weight.")] = None
    beta: Annotated[float | None, _model("The second penalty's weight.")] = None
    gamma: Annotated[float | None, _model("The kernel's gamma, or a third weight.")] = None
    ridge: Annotated[float | None, _model("The ridge's weight.")] = None
    loss: Annotated[str | None, _model("Such as huber, quantile, poisson or logistic.")] = None
    delta: Annotated[float | None, _model("Where the huber loss turns linear.")] = None
    epsilon: Annotated[float | None, _model("The residual that the epsilon loss ignores.")] = None
    tau: Annotated[float | None, _model("The quantile loss's level.")] = None
    power: Annotated[float | None, _model("The tweedie loss's, between 1 and 2.")] = None
    dispersion: Annotated[float | None, _model("The negative_binomial loss's.")] = None
    C: Annotated[
        float | None, _model("A kernel machine's or a ball's loss weight.", "-C", "--C")
    ] = None
    lam: Annotated[float | None, _model("Task coupling; for cip, row sparsity.")] = None
    kernel: Annotated[str | None, _model("linear (default), rbf or poly.")] = None
    degree: Annotated[int | None, _model("For the poly kernel.")] = None
    bias: Annotated[str | None, _model("penalized, none or (but for frmtl) shared.")] = None
    graph: Annotated[Path | None, _model("A task graph: edge list, matrix or GraphML.")] = None
    tree: Annotated[Path | None, _model("A task tree: Newick, NEXUS, or as for --graph.")] = None
    rules: Annotated[int | None, _model("The number of fuzzy rules.")] = None
    fuzzifier: Annotated[float | None, _model("For fuzzy c-means; above 1.")] = None
    width: Annotated[float | None, _model("Scales the rules' variances.")] = None
    k: Annotated[int | None, _model("Features (cip; 0: no limit) or clusters.", "-k")] = None
    eta: Annotated[float | None, _model("For clustered and shared_subspace.")] = None
    space: Annotated[str | None, _model("For cip: class or sample.")] = None


@dataclass(frozen=True)
class SolverOptions:
    """How far to solve, and by what."""

    tol: Annotated[float, _solver("The duality gap to prove; 1e-6 by default.")] = 1e-6
    method: Annotated[str | None, _solver("A method by name, such as reference or cvm.")] = None
    solver: Annotated[str | None, _solver("For the reference: CLARABEL, SCS or OSQP.")] = None
    time_limit: Annotated[
        float | None, _solver("Seconds for the whole fit; in verify, for each solve.")
    ] = None


@dataclass(frozen=True)
class AnswerOptions:
    """What another solver produced."""

    candidate: Annotated[
        Path | None, _answer("Your solver's arrays: .mat, .npz or .json.", metavar="ANSWER")
    ] = None
    earlier: Annotated[
        list[Path] | None,
        _answer("Its answer when stopped sooner. Repeatable, oldest first.", metavar="ANSWER"),
    ] = None
    claimed: Annotated[float | None, _answer("The objective that it reports.")] = None
    best_intercept: Annotated[
        bool, _answer("It gives no intercept: use the best one.", "--best-intercept")
    ] = False
    diagnosis_budget: Annotated[
        float, _answer("A multiple of the work allowed for seeking a cause; 0 for none.")
    ] = 1.0


@dataclass(frozen=True)
class ComparisonOptions:
    """How models are split, tuned, scored and shown."""

    repeats: Annotated[int, _comparison("The number of splits; 10 by default.")] = 10
    test_size: Annotated[float, _comparison("Each task's share to test on; 0.3 by default.")] = 0.3
    cv: Annotated[int, _comparison("Folds to tune on; 3 by default.", metavar="FOLDS")] = 3
    score: Annotated[str | None, _comparison("mse, nmse, mae, r2, deviance, auc, accuracy.")] = None
    seed: Annotated[int, _comparison("Fixes the splits.")] = 0
    jobs: Annotated[int | None, _comparison("Processes; -1 for all.")] = None
    time_limit: Annotated[float | None, _comparison("Seconds for each solve.")] = None
    plot: Annotated[Path | None, _comparison("Write a figure: .png, .svg or .pdf.")] = None
    latex: Annotated[Path | None, _comparison("Write the table as LaTeX.")] = None


def given(*groups: Any) -> dict[str, Any]:
    """The options that differ from their defaults."""
    return {
        field.name: value
        for group in groups
        for field in fields(group)
        if (value := getattr(group, field.name)) is not field.default
    }


def refuse(names: Collection[str], subject: str, advice: str = "") -> None:
    """An option that would have no effect is an error, since the user expects one."""
    if names:
        raise ValueError(f"{subject} does not take {', '.join(map(flag, names))}{advice}")


def refuse_idle_for_kernel(kernel: str, options: Collection[str]) -> None:
    idle = {"linear": {"gamma", "degree"}, "rbf": {"degree"}}.get(kernel, set())
    refuse(sorted(idle.intersection(options)), f"--kernel {kernel}")


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the fields of each parameter that is a dataclass, and gather them again."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    flat = [p for name, p in parameters.items() if name not in groups]
    flat += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        return command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(gathered)["__signature__"] = signature
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered
