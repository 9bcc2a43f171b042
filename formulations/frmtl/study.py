"""The FrMTL paper's experiments, and task structures on Landmine.

    python -m formulations.frmtl.study DATA_FOLDER [--part accuracy|landmine|timing]

Rewrites the results in this folder's README.md, which describes the protocol.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import mtlopt as mo
from formulations.frmtl.timing import CVM_EPS, compare_times, true_gap
from formulations.reporting import Output, mean_and_error, require_sets, study_parser
from mtlopt import formulations as F
from mtlopt import metrics
from mtlopt.arrays import Array
from mtlopt.data.generators import planar_tasks
from mtlopt.estimators import TaskKFold

#: Where each search starts. `sigma` is the RBF kernel's width.
START = {"C": 1.0, "sigma": 2.0, "lam": 1.0}
SETS, REPEATS, TEST_PER_CLASS = 6, 10, 1000
LANDMINE_SPLITS = 5
TERRAINS = {"first terrain": range(15), "second terrain": range(15, 29)}
# On so few samples, the default's first try at a low rank would take most of the time.
METHOD = "coordinate"

#: A function from the data and the weights to a problem, and those weights' starts.
Machine = tuple[Callable[..., mo.Problem], dict[str, float]]


def machine(formulation: Callable[..., mo.Problem], structure: Any) -> Machine:
    """The structure is a function of lam, or a fixed task kernel."""

    def problem(data: mo.Tasks, C: float, sigma: float, lam: float = 0.0) -> mo.Problem:
        coupling = structure(lam) if callable(structure) else structure
        return formulation(data, C, mo.RBF(0.5 / sigma**2), coupling)

    return problem, {name: x for name, x in START.items() if name != "lam" or callable(structure)}


def accuracy(solution: mo.Solution, rows: mo.Tasks) -> float:
    return 100 * np.mean(solution.predict(rows.X, rows.task) == rows.y)


def planar_trial(number: int, repeat: int) -> tuple[dict[str, float], dict[str, float]]:
    """On one draw of set 1, 2, ...: each method's test accuracy, and the gaps that CVM left."""
    draw = partial(planar_tasks, degrees=5 * number, shift=0.05 * number)
    seed = 2 * (REPEATS * number + repeat)
    train, test = draw(seed=seed), draw(TEST_PER_CLASS, seed=seed + 1)
    machines = {
        "Independent SVMs": machine(F.rmtl, np.eye(3)),
        "rMTL": machine(F.rmtl, mo.Star),
        "FrMTL": machine(F.frmtl, mo.Star),
    }
    tuned = {
        name: mo.tune(make, train, start, cv=3, method=METHOD)
        for name, (make, start) in machines.items()
    }
    fits, gaps = {name: each.solution for name, each in tuned.items()}, {}
    frmtl = machines["FrMTL"][0](train, **tuned["FrMTL"].best)
    for text, eps in CVM_EPS.items():
        name = f"FrMTL-CVM, eps {text}"
        fits[name] = frmtl.solve(method="cvm", eps=eps)
        gaps[name] = true_gap(frmtl, fits[name]["alpha"])
    return {name: accuracy(fit, test) for name, fit in fits.items()}, gaps


def compare_accuracy(output: Output, n_sets: int = SETS, repeats: int = REPEATS) -> None:
    numbers = range(1, n_sets + 1)
    trials = [planar_trial(number, repeat) for number in numbers for repeat in range(repeats)]
    scores, gaps = (by_method(records) for records in zip(*trials, strict=True))
    by_set = {name: values.reshape(n_sets, repeats) for name, values in scores.items()}
    output.table(
        "accuracy",
        ["Method", *(f"Set {number}" for number in numbers)],
        [[name, *(mean_and_error(row, 1) for row in rows)] for name, rows in by_set.items()],
    )
    output.table(
        "gains",
        ["Method", "Accuracy", "Gain", "Worst draw", "Median gap", "Largest gap"],
        [
            [name, *against(scores["Independent SVMs"], values), f"{values.min():.1f}"]
            + [f"{f(gaps[name]):.1e}" if name in gaps else "" for f in (np.median, np.max)]
            for name, values in scores.items()
        ],
    )
    with output.figure("accuracy", (9, 4.2)) as figure:
        draw_accuracy(figure, by_set, np.array(numbers))


def by_method(records: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def against(baseline: Array, values: Array) -> tuple[str, str]:
    """Cells for a method's score, and for its gain over the baseline on the same splits."""
    gain = "" if values is baseline else mean_and_error(values - baseline, 2)
    return mean_and_error(values, 2), gain


def draw_accuracy(figure: Figure, by_set: Mapping[str, Array], numbers: Array) -> None:
    axes = figure.subplots()
    offsets = np.linspace(-0.24, 0.24, len(by_set))
    for offset, (name, rows) in zip(offsets, by_set.items(), strict=True):
        error = rows.std(axis=1, ddof=1) / rows.shape[1] ** 0.5
        axes.errorbar(numbers + offset, rows.mean(axis=1), error, fmt="o", ms=5, label=name)
    axes.set_xticks(numbers, [f"{5 * number}°, {0.05 * number:.2f}" for number in numbers])
    axes.set(xlabel="the second task's rotation, and the third's shift", ylabel="test accuracy (%)")
    axes.grid(alpha=0.3, axis="y")
    figure.legend(loc="outside lower center", ncols=3)


def landmine_machines(terrains: Mapping[str, range]) -> dict[str, Machine]:
    tasks = [task for members in terrains.values() for task in members]
    tree = nx.DiGraph({"all": list(terrains), **{name: list(t) for name, t in terrains.items()}})
    graph = nx.union_all(nx.complete_graph(members) for members in terrains.values())
    structures = {
        "Single-task": np.eye(len(tasks)),
        "Pooled": np.ones((len(tasks), len(tasks))),
        "Star": mo.Star,
        "Two-terrain tree": partial(mo.Tree, tree),
        "Two-terrain graph": partial(mo.Graph, graph),
    }
    return {name: machine(F.frmtl, structure) for name, structure in structures.items()}


def task_aucs(solution: Any, rows: mo.Tasks) -> Array:
    scores = solution.decision_function(rows.X, rows.task)
    areas = metrics.by_task(metrics.auc, rows.y > 0, scores, task=rows.task)
    return 100 * np.array([*areas.values()])


def compare_structures(
    output: Output,
    data: mo.Tasks,
    terrains: Mapping[str, range] = TERRAINS,
    n_splits: int = LANDMINE_SPLITS,
) -> None:
    """Train on each of `n_splits` disjoint parts of the rows, and test on all the others."""
    folds = TaskKFold(n_splits, task=0, random_state=0).split(np.c_[data.task], data.y)
    found = mo.compare(
        landmine_machines(terrains),
        data,
        splits=[(fold, rest) for rest, fold in folds],
        scoring="auc",
        prepare=mo.Tasks.standardized,
        method=METHOD,
        keep_models=True,
    )
    means = {name: 100 * scores.to_numpy() for name, scores in found.scores.items()}
    tests = [data.take(test) for _, test in found.splits]
    by_task = {
        name: np.mean(list(map(task_aucs, fits, tests)), axis=0)
        for name, fits in found.models.items()
    }
    output.table(
        "landmine",
        ["Structure", "Mean AUC", "Gain", *map(str.capitalize, terrains)],
        [
            [name, *against(means["Single-task"], means[name])]
            + [f"{by_task[name][members].mean():.1f}" for members in terrains.values()]
            for name in means
        ],
    )
    with output.figure("landmine", (10, 4.2)) as figure:
        draw_task_gains(figure, by_task, terrains)


def draw_task_gains(
    figure: Figure, by_task: Mapping[str, Array], terrains: Mapping[str, range]
) -> None:
    (_, single), *others = by_task.items()
    widths = [len(members) for members in terrains.values()]
    panels = figure.subplots(1, len(terrains), sharey=True, width_ratios=widths)
    for panel, (terrain, members) in zip(panels, terrains.items(), strict=True):
        for (name, aucs), marker in zip(others, "xso^", strict=True):
            panel.plot(members, (aucs - single)[members], marker, mfc="none", label=name)
        panel.axhline(0, color="black", linewidth=0.6)
        panel.set(title=terrain.capitalize(), xlabel="task", xticks=members)
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="AUC (%) gained over single-task")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def main() -> None:
    parser, parts = study_parser(__doc__, __file__), ("accuracy", "landmine", "timing")
    parser.add_argument("--part", choices=parts, help="run this part alone")
    arguments = parser.parse_args()
    chosen = [arguments.part] if arguments.part else parts
    if "landmine" in chosen:
        require_sets(parser, arguments.data_folder, ["landmine"])
    output = Output(arguments.output, "frmtl")
    with threadpool_limits(1):
        if "accuracy" in chosen:
            compare_accuracy(output)
        if "landmine" in chosen:
            compare_structures(output, mo.read(arguments.data_folder / "landmine/LandmineData.mat"))
    if "timing" in chosen:
        compare_times(output)


if __name__ == "__main__":
    main()
