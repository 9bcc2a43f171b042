"""Do weights that choose themselves predict well? Untuned estimators against standard baselines.

    python -m formulations.random_effects.study DATA_FOLDER [--part PART]

Rewrites the results in this folder's README.md, which describes the protocol.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtlopt as mo
from formulations.random_effects import simulated
from formulations.random_effects.grouped import (
    Grouped,
    design_sets,
    guard_sets,
    mixed_model,
    training_rows,
)
from formulations.reporting import Output, mean_and_error, require_sets, study_parser
from mtlopt import estimators as E
from mtlopt.arrays import Array

SPLITS, LABEL_SPLITS, TASK_FOLDS = 5, 3, 5
LABEL_SETS = ("emotions", "medical", "enron")


def table(data: mo.Tasks) -> Array:
    return np.column_stack([np.asarray(data.task), data.X])


def splits(data: mo.Tasks, share: float) -> list[tuple[mo.Tasks, mo.Tasks]]:
    masks = (training_rows(data, share, seed) for seed in range(SPLITS))
    return [(data.take(mask), data.take(~mask)) for mask in masks]


def error(predicted: Array, y: Array) -> float:
    return float(np.mean((predicted - y) ** 2) / y.var())


def pooled_ridge(train: mo.Tasks, test: mo.Tasks) -> Array:
    model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 15)))
    return np.asarray(model.fit(train.X, train.y).predict(test.X))


def untuned(kind: Any, **options: Any) -> Callable[[mo.Tasks, mo.Tasks], Array]:
    return lambda train, test: (
        kind(task=0, **options).fit(table(train), train.y).predict(table(test))
    )


def errors(sets: list[Grouped], output: Output) -> None:
    """Test MSE over the variance, and the coverage of 90% prediction intervals."""
    rows = []
    for source in sets:
        pairs = splits(source.data, source.training_share)
        methods: list[Callable[[mo.Tasks, mo.Tasks], Array]] = [
            pooled_ridge,
            partial(mixed_model, slope=source.slope),
            untuned(E.MultiTaskRegressor),
            untuned(E.LowRankRowSparseRegressor),
            untuned(E.TSKRegressor),
        ]
        means = [np.mean([error(fit(*pair), pair[1].y) for pair in pairs]) for fit in methods]
        covered = np.mean([coverage(*pair) for pair in pairs])
        cells = [f"{mean:#.3g}" for mean in means]
        cells.insert(3, f"{means[2] / means[1] - 1:+.1%}")
        rows.append([f"{source.name} ({source.training_share:.0%})", *cells, f"{covered:.1%}"])
    header = ["Set (training share)", "Pooled ridge", "Mixed model", "Random effects"]
    output.table("errors", [*header, "Against mixed", "Low rank", "TSK", "Coverage"], rows)


def coverage(train: mo.Tasks, test: mo.Tasks) -> float:
    model = E.MultiTaskRegressor(task=0).fit(table(train), train.y)
    lower, upper = model.prediction_intervals(table(test), 0.9).T
    return float(np.mean((lower <= test.y) & (test.y <= upper)))


def new_tasks(sets: list[Grouped], output: Output) -> None:
    """Each fifth of the tasks is held out whole, in turn."""
    rows = []
    for source in sets:
        data = source.data
        fold = (np.random.default_rng(0).permutation(data.n_tasks) % TASK_FOLDS)[data.task]
        pooled, ours, bounds = (
            np.empty(data.n_rows),
            np.empty(data.n_rows),
            np.empty((data.n_rows, 2)),
        )
        for held in (fold == k for k in range(TASK_FOLDS)):
            train, test = data.take(~held), data.take(held)
            model = E.MultiTaskRegressor(task=0, unknown="average").fit(table(train), train.y)
            pooled[held], ours[held] = pooled_ridge(train, test), model.predict(table(test))
            bounds[held] = model.prediction_intervals(table(test), 0.9)
        theirs, mine = error(pooled, data.y), error(ours, data.y)
        covered = np.mean((bounds[:, 0] <= data.y) & (data.y <= bounds[:, 1]))
        cells = f"{theirs:#.3g}", f"{mine:#.3g}", f"{mine / theirs - 1:+.1%}", f"{covered:.1%}"
        rows.append([source.name, *cells])
    header = ["Set", "Pooled ridge", "Random effects", "Against pooled", "Coverage"]
    output.table("new-tasks", header, rows)


def labels(folder: Path, output: Output) -> None:
    """Micro-F1, trained on two thirds of the rows."""
    rows = []
    for name in LABEL_SETS:
        data = mo.read(folder / name / f"{name}.arff")
        X, Y, scores = data.X, data.y.astype(int), []
        for seed in range(LABEL_SPLITS):
            train = np.random.default_rng(seed).permutation(len(Y)) < 2 * len(Y) // 3
            rest = OneVsRestClassifier(LogisticRegression(max_iter=2000))
            scaler = StandardScaler(with_mean=isinstance(X, np.ndarray))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Label not")  # a label with no positive row
                scores.append(
                    [
                        f1_score(
                            Y[~train],
                            model.fit(X[train], Y[train]).predict(X[~train]),
                            average="micro",
                        )
                        for model in (rest, make_pipeline(scaler, rest), E.MultiTaskClassifier())
                    ]
                )
        rows.append([name, *(mean_and_error(column, 3) for column in np.transpose(scores))])
    header = ["Set", "One against the rest", "The same on z-scores", "Random effects"]
    output.table("labels", header, rows)


def landmine(folder: Path, output: Output) -> None:
    """The mean AUC over the tasks. `alpha=1` poses a fixed penalty."""
    data, rows = mo.read(folder / "landmine" / "LandmineData.mat"), []

    def auc(train: mo.Tasks, test: mo.Tasks, **options: Any) -> float:
        model = E.MultiTaskClassifier(task=0, **options).fit(table(train), train.y)
        scores = model.decision_function(table(test))
        return float(
            np.mean(list(E.task_scores(roc_auc_score, test.y, scores, test.task).values()))
        )

    for share in (0.1, 0.3, 0.5):
        scores = [(auc(*pair, alpha=1), auc(*pair)) for pair in splits(data, share)]
        rows.append([f"{share:.0%}", *(mean_and_error(each, 3) for each in np.transpose(scores))])
    output.table("landmine", ["Training share", "`alpha=1`", "Random effects"], rows)


def seconds(sets: list[Grouped]) -> None:
    """Printed only: the median time to fit and predict."""
    for source in sets:
        pairs = splits(source.data, source.training_share)
        for name, fit in (
            ("random effects", untuned(E.MultiTaskRegressor)),
            ("GPBoost", partial(mixed_model, slope=source.slope)),
        ):
            times = []
            for pair in pairs:
                began = time.perf_counter()
                fit(*pair)
                times.append(time.perf_counter() - began)
            print(f"{source.name}, {name}: {np.median(times):.2f} s", flush=True)


def main() -> None:
    parser = study_parser(__doc__, __file__)
    parts = ("errors", "new-tasks", "labels", "landmine", "estimates", "coverage", "seconds")
    parser.add_argument("--part", choices=parts, action="append", help="default: all")
    arguments = parser.parse_args()
    folder, output = arguments.data_folder, Output(arguments.output, "random-effects")
    require_sets(parser, folder, ["school", "parkinsons", "landmine", *LABEL_SETS])
    sets = design_sets(folder) + guard_sets()
    runs: dict[str, Callable[[], None]] = {
        "errors": lambda: errors(sets, output),
        "new-tasks": lambda: new_tasks(sets, output),
        "labels": lambda: labels(folder, output),
        "landmine": lambda: landmine(folder, output),
        "estimates": lambda: simulated.against_gpboost(output),
        "coverage": lambda: simulated.coverage(output),
        "seconds": lambda: seconds(sets),
    }
    for part in arguments.part or parts:
        runs[part]()


if __name__ == "__main__":
    main()
