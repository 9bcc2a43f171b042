"""The FrMTL paper's experiments, and task structures on Landmine.

    python -m formulations.frmtl.study DATA_FOLDER [--part accuracy|landmine|timing]

Rewrites the results in this folder's README.md, which describes the protocol.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import mtlopt as mo
from formulations.frmtl.timing import CVM_EPS, compare_times, true_gap
from formulations.frmtl.tuning import Machine, certified, folds, tuned_problem
from formulations.reporting import Output, mean_and_error, require_sets, study_parser
from mtlopt import formulations as F
from mtlopt.arrays import Array
from mtlopt.data.generators import planar_tasks
from mtlopt.estimators import task_scores

DECADES = 10.0 ** np.arange(-2, 3)
PAPER_GRID = {"sigma": 2.0 ** np.arange(-2, 6), "C": DECADES, "lam": DECADES}
SETS, REPEATS, TEST_PER_CLASS = 6, 10, 1000
PLANAR_MACHINES = {
    "Independent SVMs": Machine(F.rmtl, np.eye(3)),
    "rMTL": Machine(F.rmtl, mo.Star),
    "FrMTL": Machine(F.frmtl, mo.Star),
}

# A star pulls by lam / T, so 29 tasks need a larger lam than three do.
LANDMINE_GRID = {"lam": 10.0 ** np.arange(-2, 4), "sigma": 2.0 ** np.arange(5), "C": DECADES}
LANDMINE_SPLITS = 5
TERRAINS = {"first terrain": range(15), "second terrain": range(15, 29)}


def accuracy(solution: mo.Solution, rows: mo.Tasks) -> float:
    return 100 * np.mean(solution.predict(rows.X, rows.task) == rows.y)


def planar_trial(number: int, repeat: int) -> tuple[dict[str, float], dict[str, float]]:
    """On one draw of set 1, 2, ...: each method's test accuracy, and the gaps that CVM left."""
    draw = partial(planar_tasks, degrees=5 * number, shift=0.05 * number)
    seed = 2 * (REPEATS * number + repeat)
    train, test = draw(seed=seed), draw(TEST_PER_CLASS, seed=seed + 1)
    problems = {
        name: tuned_problem(machine, train, PAPER_GRID, accuracy)
        for name, machine in PLANAR_MACHINES.items()
    }
    fits, gaps = {name: certified(problem) for name, problem in problems.items()}, {}
    for text, eps in CVM_EPS.items():
        name = f"FrMTL-CVM, eps {text}"
        fits[name] = problems["FrMTL"].solve(method="cvm", eps=eps)
        gaps[name] = true_gap(problems["FrMTL"], fits[name]["alpha"])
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
    return {name: Machine(F.frmtl, structure) for name, structure in structures.items()}


def auc(labels: Array, scores: Array) -> float:
    """`roc_auc_score`, whose checks of its input would take longer than all the fitting."""
    return (1 + np.sign(scores[labels > 0, None] - scores[labels <= 0]).mean()) / 2


def task_aucs(solution: mo.Solution, rows: mo.Tasks) -> Array:
    scores = solution.decision_function(rows.X, rows.task)
    return 100 * np.array([*task_scores(auc, rows.y, scores, rows.task).values()])


def mean_auc(solution: mo.Solution, rows: mo.Tasks) -> float:
    return task_aucs(solution, rows).mean()


def compare_structures(
    output: Output,
    data: mo.Tasks,
    terrains: Mapping[str, range] = TERRAINS,
    n_splits: int = LANDMINE_SPLITS,
) -> None:
    """Train on each of `n_splits` disjoint parts of the rows, and test on all the others."""
    aucs = defaultdict(list)
    for test, train in folds(data, n_splits):
        for name, machine in landmine_machines(terrains).items():
            problem = tuned_problem(machine, train, LANDMINE_GRID, mean_auc, mo.Tasks.standardized)
            aucs[name].append(task_aucs(certified(problem), test))
    means = {name: np.mean(splits, axis=1) for name, splits in aucs.items()}
    by_task = {name: np.mean(splits, axis=0) for name, splits in aucs.items()}
    output.table(
        "landmine",
        ["Structure", "Mean AUC", "Gain", *map(str.capitalize, terrains)],
        [
            [name, *against(means["Single-task"], means[name])]
            + [f"{by_task[name][members].mean():.1f}" for members in terrains.values()]
            for name in aucs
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
