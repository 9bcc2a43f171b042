"""Does sharing across tasks help TSK systems? Test errors on School and Parkinsons.

    python -m formulations.tsk.study DATA_FOLDER

Rewrites the results in this folder's README.md, which describes the protocol.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import mtlopt as mo
from formulations.reporting import Output, mean_and_error, require_sets, study_parser
from formulations.tsk.tuning import Candidate, ProblemAtWeight, normalised_error, split, tuned
from mtlopt import formulations as F
from mtlopt.arrays import Array
from mtlopt.data.antecedents import Antecedents

RULES, FUZZIFIER, WIDTHS = 3, 1.2, (1.0, 10.0)
SPLITS, EXTENSION_SPLITS = 5, 30
V, E, W = mo.Block("V"), mo.Block("E"), mo.Block("W")


class DataSet(NamedTuple):
    name: str
    data: mo.Tasks
    standardize: bool
    intercept: bool
    #: Norms' weights, as shares of the weight at which their block vanishes.
    shares: Array
    ridges: Array


def school(folder: Path) -> DataSet:
    stored = mo.read(folder / "school" / "school.mat")
    # Two columns are percentages; as fractions they match the others, which are 0 or 1.
    X = stored.X / np.where(stored.X.max(axis=0) > 1, 100, 1)
    data = mo.Tasks(X, stored.y, task=stored.task)
    return DataSet(
        "School", data, False, False, 0.08 / 2.0 ** np.arange(5), 10 / 3.0 ** np.arange(6)
    )


def parkinsons(folder: Path) -> DataSet:
    file = folder / "parkinsons" / "parkinsons_updrs.data"
    data = mo.read(file, target="total_UPDRS", task="subject#", features=range(-16, 0))
    return DataSet(
        "Parkinsons", data, True, True, 0.8 / 2.0 ** np.arange(6), 1e4 / 4.0 ** np.arange(8)
    )


def features(source: DataSet, rows: mo.Tasks, width: float | None) -> mo.Tasks:
    """Linear features where `width` is None, and otherwise TSK features."""
    rows = rows.standardized() if source.standardize else rows
    if width is None:
        return rows
    return rows.transformed(Antecedents.fit(rows.X, RULES, fuzzifier=FUZZIFIER, width=width))


def ridge_path(
    source: DataSet, width: float | None, rows: mo.Tasks, pooled: bool = False
) -> ProblemAtWeight:
    rows = features(source, mo.Tasks(rows.X, rows.y) if pooled else rows, width)
    loss = mo.squared_loss(rows, W, intercept=source.intercept)
    return lambda weight: mo.Problem(loss + weight * mo.ridge(W))


def norm_path(
    source: DataSet, width: float | None, rows: mo.Tasks, norm: Callable[[mo.Block], mo.Penalty]
) -> ProblemAtWeight:
    loss = mo.squared_loss(features(source, rows, width), W, intercept=source.intercept)
    vanishing = mo.vanishing_weight(loss, norm(W))
    return lambda share: mo.Problem(loss + share * vanishing * norm(W))


def paper_path(
    source: DataSet, width: float | None, rows: mo.Tasks, ratio: float
) -> ProblemAtWeight:
    rows = features(source, rows, width)
    loss = mo.squared_loss(rows, V, intercept=source.intercept)
    vanishing = mo.vanishing_weight(loss, mo.nuclear(V))
    return lambda share: F.low_rank_row_sparse(
        rows, share * vanishing, ratio * share * vanishing, intercept=source.intercept
    )


def candidates(source: DataSet, widths: Sequence[float | None]) -> dict[str, list[Candidate]]:
    """For each method, the paths that it is tuned over."""

    def over(
        path: Callable[..., ProblemAtWeight], weights: Array, *settings: Mapping[str, object]
    ) -> list[Candidate]:
        return [
            Candidate(partial(path, source, width, **setting), weights)
            for width in widths
            for setting in settings or [{}]
        ]

    return {
        "Independent (ridge)": over(ridge_path, source.ridges),
        "Pooled (ridge)": over(ridge_path, source.ridges, {"pooled": True}),
        "Low-rank only": over(norm_path, source.shares, {"norm": mo.nuclear}),
        "Row-sparse only": over(norm_path, source.shares, {"norm": mo.row_sparse}),
        "Both": over(paper_path, source.shares, {"ratio": 0.5}, {"ratio": 0.8}),
    }


def extended_path(rows: mo.Tasks, alpha: float) -> ProblemAtWeight:
    """The paper's objective, extended by a pull of every task towards the mean task."""
    paper = mo.squared_loss(rows, V + E) + alpha * (mo.nuclear(V) + 0.5 * mo.row_sparse(E))
    return lambda pull: mo.Problem(paper + pull * mo.mean_regularized(V + E))


def evaluate(data: mo.Tasks, paths: Sequence[Candidate], n_splits: int) -> tuple[str, mo.Solution]:
    """The table's cell for one method, and its solution on the first split."""
    errors, solutions = [], []
    for seed in range(n_splits):
        train, fold, test = split(data, seed)
        solutions.append(tuned(paths, train, fold))
        errors.append(normalised_error(solutions[-1], test))
    if unproved := [solution for solution in solutions if solution.status != "optimal"]:
        raise RuntimeError(f"a fit was not certified: {unproved[0]}")
    return mean_and_error(errors, 4), solutions[0]


def task_mean_error(train: mo.Tasks, _: Array, test: mo.Tasks) -> float:
    assert train.task is not None
    means = np.bincount(train.task, train.y) / np.bincount(train.task)
    return np.mean((means[test.task] - test.y) ** 2) / test.y.var()


def compare_methods(sources: Iterable[DataSet], output: Output) -> None:
    header = ["Method"]
    cells: dict[str, list[str]] = {}
    for source in sources:
        errors = [task_mean_error(*split(source.data, seed)) for seed in range(SPLITS)]
        cells.setdefault("Each task's mean", []).extend([mean_and_error(errors, 4)] * 2)
        for kind, widths in (("linear", [None]), ("TSK", WIDTHS)):
            header.append(f"{source.name}, {kind}")
            for method, paths in candidates(source, widths).items():
                cell, solution = evaluate(source.data, paths, SPLITS)
                cells.setdefault(method, []).append(cell)
                if (kind, method) == ("TSK", "Both"):
                    with output.figure(source.name.lower(), (10, 4), dpi=110) as figure:
                        draw_blocks(figure, source.name, solution)
    output.table("errors", header, [[name, *row] for name, row in cells.items()])


def compare_extension(source: DataSet, output: Output) -> None:
    pulls = [120, 85, 60, 42, 30]
    methods = {
        "Low-rank + row-sparse": candidates(source, [None])["Both"],
        "The same + `mean_regularized`": [
            Candidate(partial(extended_path, alpha=alpha), pulls) for alpha in (10, 100)
        ],
        "`F.mean_regularized`": [Candidate(lambda rows: partial(F.mean_regularized, rows), pulls)],
    }
    rows = [
        [name, evaluate(source.data, paths, EXTENSION_SPLITS)[0]] for name, paths in methods.items()
    ]
    output.table("extension", ["Linear objective", "School"], rows)


def draw_blocks(figure: Figure, name: str, solution: mo.Solution) -> None:
    low_rank, sparse = solution["V"], solution["E"]
    titles = (
        f"V: rank {np.linalg.matrix_rank(low_rank)}",
        f"E: {sparse.any(axis=1).sum()} of {len(sparse)} rows are non-zero",
    )
    figure.suptitle(f"{name}: the tuned multi-task TSK consequents")
    per_rule = len(sparse) // RULES
    for axes, block, title in zip(figure.subplots(1, 2), (low_rank, sparse), titles, strict=True):
        limit = np.abs(block).max() or 1.0
        image = axes.imshow(
            block, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
        )
        axes.set(title=title, xlabel="task")
        axes.set_yticks(
            per_rule * (np.arange(RULES) + 0.5) - 0.5, [f"rule {k + 1}" for k in range(RULES)]
        )
        for k in range(1, RULES):
            axes.axhline(k * per_rule - 0.5, color="black", linewidth=0.6)
        figure.colorbar(image, label="weight")


def main() -> None:
    parser = study_parser(__doc__, __file__)
    arguments = parser.parse_args()
    require_sets(parser, arguments.data_folder, ["school", "parkinsons"])
    output = Output(arguments.output, "tsk")
    sources = school(arguments.data_folder), parkinsons(arguments.data_folder)
    compare_methods(sources, output)
    compare_extension(sources[0], output)


if __name__ == "__main__":
    main()
