"""`mtlopt select`."""

from pathlib import Path

from mtlopt.arrays import positive_integer
from mtlopt.cli.options import SolverOptions
from mtlopt.cli.output import (
    check_output,
    print_result,
    text_file,
    working,
    write_csv,
)
from mtlopt.cli.request import Request
from mtlopt.cli.solve import exit_code, in_words, outcome, solved
from mtlopt.formulations.selection import cip_ranking


def run(request: Request, solving: SolverOptions, output: Path | None, as_json: bool) -> int:
    positive_integer(request.options["k"], "-k")
    check_output(output, *request.inputs)
    with working("selecting"):
        problem = request.problem(request.data)
        solution = solved(problem, solving)
        indices = cip_ranking(problem, solution.support)[: len(solution.support)].tolist()
    every_name = request.data.feature_names
    names = [every_name[j] for j in indices]
    if output:
        columns = [("rank", range(1, len(names) + 1)), ("index", indices), ("feature", names)]
        with text_file(output) as file:
            write_csv(columns, file)
    chosen = {"features": ", ".join(names), "indices": " ".join(map(str, indices))}
    print_result(
        {"features": names, "indices": indices} | outcome(solution),
        chosen | in_words(outcome(solution)),
        as_json,
    )
    return exit_code(solution)
