"""The commands, their help, and the one place where errors become exit codes.

Each command imports its work when it runs, so that help needs none of NumPy.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mtlopt.cli.options import (
    AnswerOptions,
    ComparisonOptions,
    DataFile,
    FileOptions,
    FormulationName,
    Json,
    ModelFile,
    ModelOptions,
    NewTaskOptions,
    RowOptions,
    SolverOptions,
    TargetOptions,
    grouped,
)
from mtlopt.cli.output import ExitCode, complain, redirect_as_utf8
from mtlopt.errors import at_shell

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(f"mtlopt {line}" for line in lines)])


def _command(*examples: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda command: app.command(epilog=_examples(*examples))(grouped(command))


def _output(text: str) -> Any:
    return typer.Option("-o", "--output", help=text)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"mtlopt {version('mtlopt')}")
        raise typer.Exit


@app.callback(
    epilog=_examples(
        "verify",
        "solve trace_norm data.csv --target score --task site -o model.mtl",
        "predict model.mtl new.csv",
    )
)
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Multi-task learning objectives: a CVXPY model, a fast solver and a proven duality gap."""


@_command(
    "solve low_rank_row_sparse school.mat -o m.mtl",
    "solve tsk data.csv --target y --task site --cv 5",
    "solve random_effects data.csv --target n --task site --loss poisson --exposure years",
    "solve frmtl data.csv --target y --task site --tree sites.nwk",
)
def solve(
    formulation: FormulationName,
    file: DataFile,
    targets: TargetOptions,
    reading: FileOptions,
    model: ModelOptions,
    solving: SolverOptions,
    output: Annotated[Path | None, _output("Where to save the model.")] = None,
    cv: Annotated[
        int | None, typer.Option(metavar="FOLDS", help="Cross-validate the weights not given.")
    ] = None,
    score: Annotated[
        str | None, typer.Option(help="For --cv on classes: loss, accuracy or auc.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="Processes for --cv; -1 for all.")] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="COL", help="For counts: the time or size behind each.")
    ] = None,
    standardize_targets: Annotated[
        bool | None,
        typer.Option(help="Z-score several targets; by default, if no weight is given."),
    ] = None,
    shared_part: Annotated[
        bool | None,
        typer.Option(
            help="Penalise departures from a shared model; by default, if no weight is given."
        ),
    ] = None,
    dask: Annotated[
        bool | None,
        typer.Option(help="Read Parquet a partition at a time; by default, if memory is short."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Do that on this Dask cluster.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Solve a formulation on your data, and prove the duality gap.

    It standardises, and fits an intercept. Regularisation weights that you leave out are chosen
    from the data.
    """
    from mtlopt.cli import fitting, on_dask, solve, tuning

    search = tuning.Search.of(cv, score, jobs)
    request = formulation, file, targets, reading, model
    if scheduler is not None and dask is False:
        raise ValueError("--scheduler is Dask's, so it does not go with --no-dask")
    if dask is None:
        dask = scheduler is not None or on_dask.exceeds_memory(file)
    kind = on_dask.DaskFit if dask else fitting.Fit
    fit = kind(*request, exposure=exposure, z_scores=standardize_targets, shares=shared_part)
    with on_dask.connected(scheduler):
        return solve.run(fit, solving, search, output, as_json)


@_command(
    "compare school.mat --test-size 0.7",
    "compare data.csv trace_norm dirty_model --target y --task site -o table.csv --plot scores.png",
    "compare data.csv lasso frmtl --target y --task site --loss logistic --latex table.tex",
)
def compare(
    file: DataFile,
    targets: TargetOptions,
    reading: FileOptions,
    model: ModelOptions,
    options: ComparisonOptions,
    formulations: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FORMULATION]...", help="By default, four common linear ones."),
    ] = None,
    output: Annotated[Path | None, _output("Where to write the table as CSV.")] = None,
    as_json: Json = False,
) -> int:
    """Test formulations on repeated splits, beside a pooled and an independent baseline.

    Each is fitted as by solve, and tuned inside each training part. A model option goes to all the
    formulations that take it.
    """
    from mtlopt.cli import compare

    return compare.run(file, formulations, targets, reading, model, options, output, as_json)


@_command(
    "predict model.mtl new.csv -o predictions.csv",
    "predict model.mtl new.csv --as-task 7",
    "predict model.mtl new.csv --probabilities --interval 0.9",
    "predict model.mtl new.csv --unknown average",
)
def predict(
    model: ModelFile,
    file: DataFile,
    reading: FileOptions,
    new_tasks: NewTaskOptions,
    rows: RowOptions,
    output: Annotated[Path | None, _output("Where to write; by default, print.")] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add the probability of each class.")
    ] = False,
    interval: Annotated[
        float | None, typer.Option(metavar="LEVEL", help="Add random effects' bounds, as at 0.9.")
    ] = None,
    as_json: Json = False,
) -> int:
    """Predict from a saved model, as CSV with a line for each row."""
    from mtlopt.cli import predict

    return predict.run(
        model, file, reading, new_tasks, rows, probabilities, interval, output, as_json
    )


@_command("score model.mtl test.csv", "score model.mtl new.csv --target y --unknown average")
def score(
    model: ModelFile,
    file: DataFile,
    reading: FileOptions,
    new_tasks: NewTaskOptions,
    rows: RowOptions,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="The true targets; by default, as in training."),
    ] = None,
    as_json: Json = False,
) -> int:
    """Measure a saved model's predictions against a file's targets, for each task and for all."""
    from mtlopt.cli import score

    return score.run(model, file, target, reading, new_tasks, rows, as_json)


@_command(
    "show model.mtl",
    "show model.mtl --coefficients weights.csv --plot weights.png",
    "show model.mtl --plot tasks.svg --kind similarity",
)
def show(
    model: ModelFile,
    coefficients: Annotated[
        Path | None, typer.Option(help="Write the weights in raw units, as CSV.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Write a figure: .png, .svg or .pdf.")] = None,
    kind: Annotated[str | None, typer.Option(help="weights, similarity, graph or terms.")] = None,
    part: Annotated[str | None, typer.Option(help="One addend of the weights, such as V.")] = None,
    as_json: Json = False,
) -> int:
    """Summarise a saved model: its terms, rank, shared features, outlying tasks and clusters."""
    from mtlopt.cli import show

    return show.run(model, coefficients, plot, kind, part, as_json)


@_command("select genes.mat -k 20", "select data.csv --target label -k 5 -o chosen.csv")
def select(
    file: DataFile,
    targets: TargetOptions,
    reading: FileOptions,
    solving: SolverOptions,
    k: Annotated[int, typer.Option("-k", help="The most features to choose.")] = 20,
    space: Annotated[str, typer.Option(help="sample, or the paper's class.")] = "sample",
    ridge: Annotated[float, typer.Option(help="More tolerates more redundancy.")] = 1.0,
    lam: Annotated[float, typer.Option(help="The weight of the rows' norms.")] = 0.0,
    output: Annotated[Path | None, _output("Where to write the choice as CSV.")] = None,
    as_json: Json = False,
) -> int:
    """Choose the k features that best preserve the classes' relations (CIP)."""
    from mtlopt.cli import request, select

    model = ModelOptions(k=k, space=space, ridge=ridge, lam=lam)
    return select.run(
        request.Request("cip", file, targets, reading, model), solving, output, as_json
    )


@_command(
    "verify",
    "verify trace_norm data.csv --target y --task site --alpha 10",
    "verify instance.mat --candidate answer.mat --report report.html",
    "verify suite --junit results.xml",
)
def verify(
    targets: TargetOptions,
    reading: FileOptions,
    model: ModelOptions,
    solving: SolverOptions,
    answering: AnswerOptions,
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="[FORMULATION|INSTANCE|FOLDER]", help="A name, an instance or a suite."
        ),
    ] = None,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The formulation's data.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Save the report: .json or .html.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Save JUnit XML, for CI.")] = None,
    as_json: Json = False,
) -> int:
    """Check the fast solvers against CVXPY, or judge your own solver's answer.

    With no arguments, it checks every paper's objective on built-in data.

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 internal error.
    """
    from mtlopt.cli import verify

    options = targets, reading, model
    return verify.run(subject, file, options, solving, answering, report, junit, as_json)


@_command("recheck fit.cert")
def recheck(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From save_certificate.")],
    as_json: Json = False,
) -> int:
    """Confirm a certificate in ball arithmetic, and print the optimum's enclosure.

    Exit codes: 0 confirmed, 1 not confirmed, 2 damaged or too large, 4 internal error.
    """
    from mtlopt.cli import recheck

    return recheck.run(file, as_json)


@_command("suite multi_task_lasso -o suite", "suite trace_norm -o suite --format json --shared")
def suite(
    formulation: FormulationName,
    output: Annotated[Path, _output("A new or empty folder.")],
    model: ModelOptions,
    kind: Annotated[str, typer.Option("--format", help="mat, npz or json.")] = "mat",
    seed: Annotated[int, typer.Option(help="Fixes the instances.")] = 0,
    shared: Annotated[bool, typer.Option("--shared", help="One design for all tasks.")] = False,
    structure: Annotated[str | None, typer.Option(help="For kernels: star, tree or graph.")] = None,
    as_json: Json = False,
) -> int:
    """Write awkward instances, to test a solver in any language.

    Save the answers in the folder's 'answers', and judge them with 'mtlopt verify FOLDER'.
    """
    from mtlopt.cli import suite

    return suite.run(formulation, output, kind, seed, shared, structure, model, as_json)


@_command("export low_rank_row_sparse school.mat --alpha 280 --beta 140 -o p.mat")
def export(
    formulation: FormulationName,
    file: DataFile,
    output: Annotated[Path, _output("The instance to write: .mat, .npz or .json.")],
    targets: TargetOptions,
    reading: FileOptions,
    model: ModelOptions,
    as_json: Json = False,
) -> int:
    """Write a problem as arrays, for a solver in another language."""
    from mtlopt.cli import request, verify

    return verify.export(
        request.Request(formulation, file, targets, reading, model), output, as_json
    )


@_command("formulations")
def formulations(as_json: Json = False) -> int:
    """List the formulations, and the options that each takes."""
    from mtlopt.cli import catalogue

    return catalogue.run(as_json)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    code = _run(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    if arguments is None and getattr(sys.modules.get("mtlopt.waiting"), "under_way", None):
        # Python would wait for a factorisation that a time limit or Ctrl-C has left behind.
        sys.stdout.flush()
        os._exit(code)
    return code


def _run(words: list[str]) -> int:
    redirect_as_utf8()
    before = at_shell.set(True)
    try:
        with warnings.catch_warnings():
            once = functools.cache(lambda text: complain("warning", text))
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            return int(app(words, prog_name="mtlopt", standalone_mode=False))
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except Exception as error:
        if os.environ.get("MTLOPT_TRACEBACK"):
            raise
        code, message = _explained(error)
        complain("error", message)
        return code
    finally:
        at_shell.reset(before)


def _explained(error: Exception) -> tuple[ExitCode, str]:
    # Typer's usage errors have no public base class in every version that we support.
    if hasattr(error, "format_message"):
        return ExitCode.BAD_INPUT, f"{error.format_message()} (see --help)"
    if isinstance(error, OSError) and error.filename:
        return ExitCode.BAD_INPUT, f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | ImportError):
        return ExitCode.BAD_INPUT, str(error)
    return ExitCode.CRASH, f"{type(error).__name__}: {error} (set MTLOPT_TRACEBACK=1 for details)"
