"""`mtlopt verify` with no arguments: every paper's objective, solved both ways."""

from collections import Counter
from importlib import import_module
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mtlopt import formulations as F
from mtlopt.cli.output import ExitCode, print_json, working
from mtlopt.core.problem import Problem
from mtlopt.data.generators import planar_tasks, related_tasks
from mtlopt.data.tasks import Tasks
from mtlopt.language.structures import Star, Tree
from mtlopt.linalg.kernels import RBF
from mtlopt.verification.rendering import COLOURS
from mtlopt.verification.report import Report, Verdict, worst_of
from mtlopt.verification.verdict import verify


class Case(NamedTuple):
    name: str
    data: str
    problem: Problem


def cases() -> list[Case]:
    """Problems on scikit-learn's bundled data and on generated data, small enough for CVXPY."""
    import networkx as nx
    from sklearn.datasets import load_diabetes, load_digits, load_wine

    X, y = load_diabetes(return_X_y=True, scaled=False)
    age_and_sex = 2 * np.digitize(X[:, 0], [45, 55]) + (X[:, 1] == 2)
    diabetes = Tasks(X[:, 2:], y - y.mean(), age_and_sex).standardized()
    pixels, digit = load_digits(return_X_y=True)
    pairs = Tasks(pixels[:300] / 16, digit[:300] % 2, digit[:300] // 2)
    chemistry, cultivar = load_wine(return_X_y=True)
    wine = Tasks(chemistry, cultivar).standardized().X
    tree = Tree(nx.DiGraph([("all", "near"), ("near", 0), ("near", 1), ("all", 2)]), 3)
    planar, related, rbf = planar_tasks(), related_tasks(8, 40, 12), RBF(0.05)
    return [
        Case("low_rank_row_sparse", "diabetes", F.low_rank_row_sparse(diabetes, 1000, 800)),
        Case("tsk", "diabetes", F.tsk(diabetes, 2, 600, 400)),
        Case("frmtl", "planar", F.frmtl(planar, 1, RBF(0.25), Star(1))),
        Case("rmtl", "digits", F.rmtl(pairs, 1, rbf, Star(5), bias="shared")),
        Case("meb", "digits", F.meb(pixels[:300])),
        Case("ccmeb", "wine", F.ccmeb(wine, cultivar / 4, rbf)),
        Case("cip, class space", "wine", F.cip(wine, cultivar, 4, space="class")),
        Case("cip, sample space", "wine", F.cip(wine, cultivar, 4, ridge=1, space="sample")),
        Case("cip, k=None", "digits", F.cip(pixels, digit, None, lam=0.02)),
        Case("cip_criterion", "wine", F.cip_criterion(wine, cultivar, 4)),
        Case("frmtl on a tree", "planar", F.frmtl(planar, 1, structure=tree)),
        Case("graph_regularized", "linear", F.graph_regularized(related, nx.cycle_graph(8), 5, 20)),
    ]


def run(tol: float, time_limit: float | None, as_json: bool) -> int:
    # Loaded now, so that the first rows' times are not those of imports.
    for module in ("cvxpy", "numba"):
        import_module(module)
    with working("solving both ways", len(every := cases())) as line:
        results = [
            (case, verify(case.problem, tol=tol, time_limit=time_limit))
            for case in line.counting(every)
        ]
    counts = Counter(report.verdict for _, report in results)
    worst = worst_of(counts)
    if as_json:
        rows = [{"name": c.name, "data": c.data} | report.to_dict() for c, report in results]
        print_json({"verdict": worst, "cases": rows})
    else:
        _print(results, f"{counts[Verdict.PASS]} of {len(results)} pass at a gap of {tol:g}.")
    return ExitCode[worst.name]


def _print(results: list[tuple[Case, Report]], tally: str) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    for title in ("\nproblem", "\ndata"):
        table.add_column(title, overflow="fold")
    for title in ("objective\nfast", "objective\nreference", "proven\ngap", "fast\ns", "ref.\ns"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("\nverdict", justify="right", no_wrap=True)
    for case, report in results:
        both = [report.solutions.get(name) for name in ("fast", "reference")]
        table.add_row(
            case.name,
            case.data,
            *(f"{s.objective:.7g}" if s else "-" for s in both),
            f"{report.gap:.0e}" if report.gap else "0",
            *(f"{s.seconds:.2f}" if s else "-" for s in both),
            Text(
                "unclear" if report.verdict is Verdict.INCONCLUSIVE else report.verdict,
                COLOURS[report.verdict],
            ),
        )
    console = Console(markup=False, highlight=False)
    console.print(table)
    for case, report in results:
        if not report:
            console.print(f"{case.name} ({report.verdict}): {report.diagnosis}")
    console.print(
        f"\n{tally} A first run's fast times include compiling.\n"
        "The reference is CVXPY; for k features, enumeration and any installed SCIP."
    )
