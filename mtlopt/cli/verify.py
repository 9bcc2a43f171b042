"""`mtlopt verify` on the user's data, instance or folder, and `mtlopt export`."""

from importlib.util import find_spec
from pathlib import Path

import typer
from rich.console import Console, Group

from mtlopt.arrays import positive_number
from mtlopt.cli import showcase
from mtlopt.cli.options import (
    AnswerOptions,
    FileOptions,
    ModelOptions,
    SolverOptions,
    TargetOptions,
    given,
    refuse,
)
from mtlopt.cli.output import (
    ExitCode,
    check_output,
    check_outputs,
    print_json,
    print_result,
    working,
)
from mtlopt.cli.request import Request
from mtlopt.cli.solve import described, in_words
from mtlopt.core.problem import Problem
from mtlopt.exchange.instances import SUFFIXES, load_instance, read_candidate, save_instance
from mtlopt.formulations.registry import catalogue
from mtlopt.sums.diagnosis import BEST
from mtlopt.verification.outcomes import Outcome, SuiteReport
from mtlopt.verification.rendering import headline
from mtlopt.verification.report import Report
from mtlopt.verification.suite_files import judge_folder, with_extra
from mtlopt.verification.verdict import verify

DataOptions = tuple[TargetOptions, FileOptions, ModelOptions]


def run(
    subject: str | None,
    file: Path | None,
    options: DataOptions,
    solving: SolverOptions,
    answering: AnswerOptions,
    report_file: Path | None,
    junit: Path | None,
    as_json: bool,
) -> int:
    files = {"report": report_file, "junit": junit}
    if subject is None:
        idle = given(*options, solving, answering).keys() - {"tol", "time_limit"}
        refuse([*idle, *filter(files.get, files)], "verify, without a formulation or an instance,")
        return showcase.run(solving.tol, solving.time_limit, as_json)
    extra = {"intercept": BEST} if answering.best_intercept else {}
    if file is None and Path(subject).is_dir():
        idle = given(*options, solving, answering).keys() - {"tol", "time_limit", "best_intercept"}
        refuse([*sorted(idle), *["report"] * bool(report_file)], "a folder")
        return _run_folder(Path(subject), solving, extra, junit, as_json)
    if report_file and report_file.suffix.lower() not in (".json", ".html"):
        raise ValueError(f"--report must end in .json or .html, not {report_file.name!r}")
    if report_file and report_file.suffix.lower() == ".html" and not find_spec("matplotlib"):
        raise ValueError("an HTML report needs the extra mtlopt[plot]")
    candidate, earlier = answering.candidate, answering.earlier or []
    if candidate is None:
        refuse(given(answering), "verify, without --candidate,")
    _check_junit(junit)
    couplings = options[2].graph, options[2].tree
    check_outputs(files.values(), Path(subject), file, *couplings, candidate, *earlier)
    with working(Path(subject).name):
        problem = _problem(subject, file, options)
        answer = None if candidate is None else with_extra(read_candidate(candidate), extra)
        report = verify(
            problem,
            answer,
            solving.tol,
            earlier=[with_extra(read_candidate(path), extra) for path in earlier],
            claimed=answering.claimed,
            methods=[solving.method] if solving.method else [],
            solver=solving.solver,
            time_limit=solving.time_limit,
            diagnosis_budget=answering.diagnosis_budget,
        )
    _print_verdict_first(report, as_json)
    if report_file:
        report.save(report_file)
    if junit:
        SuiteReport(subject, (Outcome.of(str(candidate or subject), report),)).save_junit(junit)
    return ExitCode[report.verdict.name]


def _print_verdict_first(report: Report, as_json: bool) -> None:
    """The report, whose first lines go out before the diagnosis begins."""
    opening = f'{{\n  "verdict": "{report.verdict}",\n'
    if as_json:
        typer.echo(opening, nl=False)
    else:
        Console().print(headline(report.verdict, repr(report.problem)))
    with working(f"verdict: {report.verdict}"):
        report.diagnosis  # noqa: B018  (worked out here, under the bar)
    if as_json:
        typer.echo(report.to_json().removeprefix(opening))
    else:
        Console().print(Group(*report.__rich__().renderables[1:]))


def _run_folder(
    folder: Path, solving: SolverOptions, extra: dict[str, str], junit: Path | None, as_json: bool
) -> int:
    _check_junit(junit)
    check_output(junit, *(x for x in folder.rglob("*") if x.suffix.lower() in SUFFIXES))
    with working("verifying"):
        report = judge_folder(
            folder, positive_number(solving.tol, "tol"), solving.time_limit, extra
        )
    if as_json:
        print_json(report.to_dict())
    else:
        Console().print(report)
    if junit:
        report.save_junit(junit)
    return ExitCode[report.verdict.name]


def _check_junit(path: Path | None) -> None:
    if path and path.suffix.lower() != ".xml":
        raise ValueError(f"--junit must end in .xml, not {path.name!r}")


def _problem(subject: str, file: Path | None, options: DataOptions) -> Problem:
    if file is not None:
        request = Request(subject, file, *options)
        return request.problem(request.prepared(request.data))
    if subject in catalogue():
        raise ValueError(f"{subject} needs a data file: mtlopt verify {subject} FILE")
    if Path(subject).suffix.lower() not in SUFFIXES:
        raise ValueError(
            f"{subject!r} is neither a formulation nor an instance from 'mtlopt export': to verify "
            "on a data file, give FORMULATION FILE"
        )
    refuse(given(*options), "an instance, which holds its own data and weights,")
    return load_instance(subject)


def export(request: Request, output: Path, as_json: bool) -> int:
    check_output(output, *request.inputs)
    data = request.prepared(request.data)
    problem = request.problem(data)
    save_instance(problem, output)
    summary = described(request, data, problem) | {"instance": str(output)}
    print_result(summary, in_words(summary), as_json)
    return ExitCode.PASS
