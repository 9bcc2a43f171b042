"""Does sharing across tasks help TSK systems? Test errors on School and Parkinsons.

    python -m formulations.tsk.study DATA_FOLDER [--part errors|extension]

Rewrites the results in this folder's README.md, which describes the protocol.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import mtlopt as mo
from formulations.reporting import Output, all_scores, mean_and_error, require_sets, study_parser
from mtlopt import formulations as F
from mtlopt.data.antecedents import Antecedents

RULES, FUZZIFIER, WIDTH = 3, 1.2, 10.0
SPLITS, EXTENSION_SPLITS = 5, 10
V, E = mo.Block("V"), mo.Block("E")
compare = partial(mo.compare, test_size=0.7, scoring="nmse", tol=1e-4)


class DataSet(NamedTuple):
    name: str
    data: mo.Tasks
    intercept: bool


def school(folder: Path) -> DataSet:
    stored = mo.read(folder / "school" / "school.mat")
    # Two columns are percentages; as fractions they match the others, which are 0 or 1.
    X = stored.X / np.where(stored.X.max(axis=0) > 1, 100, 1)
    return DataSet("School", mo.Tasks(X, stored.y, task=stored.task), intercept=False)


def parkinsons(folder: Path) -> DataSet:
    file = folder / "parkinsons" / "parkinsons_updrs.data"
    data = mo.read(file, target="total_UPDRS", task="subject#", features=range(-16, 0))
    return DataSet("Parkinsons", data.standardized(), intercept=True)


def with_rules(data: mo.Tasks) -> mo.Tasks:
    return data.transformed(Antecedents.fit(data.X, RULES, fuzzifier=FUZZIFIER, width=WIDTH))


def ablations(intercept: bool) -> dict[str, Any]:
    both = partial(F.low_rank_row_sparse, intercept=intercept)
    return {
        "Low-rank only": lambda data, alpha=None: both(data, alpha=alpha).without("E"),
        "Row-sparse only": lambda data, beta=None: both(data, beta=beta).without("V"),
        "Both": both,
    }


def extended(data: mo.Tasks, alpha: float, gamma: float) -> mo.Problem:
    """The paper's objective, with every task shrunk towards the mean task."""
    paper = F.low_rank_row_sparse(data, alpha, alpha / 2).objective
    return mo.Problem(paper + gamma * mo.mean_regularized(V + E))


def compare_methods(sources: list[DataSet], output: Output, repeats: int = SPLITS) -> None:
    header, cells = ["Method"], defaultdict(list)
    for name, data, intercept in sources:
        for kind, prepare in (("linear", None), ("TSK", with_rules)):
            found = compare(ablations(intercept), data, repeats, prepare=prepare, keep_models=True)
            header.append(f"{name}, {kind}")
            for method, scores in all_scores(found).items():
                cells[method].append(mean_and_error(scores, 4))
            cells["Dead blocks of both"].append(found.table["dead_blocks"]["Both"] or "none")
        with output.figure(name.lower(), (10, 4), dpi=110) as figure:
            draw_blocks(figure, name, found.models["Both"][0])
    output.table("errors", header, [[method, *row] for method, row in cells.items()])


def compare_extension(data: mo.Tasks, output: Output, repeats: int = EXTENSION_SPLITS) -> None:
    paper = "Low-rank + row-sparse"
    models = {
        paper: F.low_rank_row_sparse,
        "The same + `mean_regularized`": (extended, {"alpha": 30.0, "gamma": 60.0}),
        "`F.mean_regularized`": F.mean_regularized,
    }
    found = compare(models, data, repeats)
    rows = [
        [name, mean_and_error(scores, 4), f"{found.p_value(name, paper):.2g}" * (name != paper)]
        for name, scores in found.scores.items()
    ]
    output.table("extension", ["Linear objective", "School", "p against the first"], rows)


def draw_blocks(figure: Figure, name: str, solution: Any) -> None:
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
    parser.add_argument("--part", choices=("errors", "extension"), help="run this part alone")
    arguments = parser.parse_args()
    require_sets(parser, arguments.data_folder, ["school", "parkinsons"])
    output = Output(arguments.output, "tsk")
    sources = [school(arguments.data_folder), parkinsons(arguments.data_folder)]
    if arguments.part != "extension":
        compare_methods(sources, output)
    if arguments.part != "errors":
        compare_extension(sources[0].data, output)


if __name__ == "__main__":
    main()
