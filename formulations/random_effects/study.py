"""Do weights that choose themselves predict well? Untuned estimators against standard baselines.

    python -m formulations.random_effects.study DATA_FOLDER [--part PART]

Rewrites the results in this folder's README.md, which describes the protocol.
"""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import f1_score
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
POOLED_RIDGE = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 15)))


def table(data: mo.Tasks) -> Array:
    return np.column_stack([np.asarray(data.task), data.X])


def compared(models: dict[str, Any], data: mo.Tasks, share: float, scoring: str) -> Any:
    masks = (training_rows(data, share, seed) for seed in range(SPLITS))
    splits = [(mask, ~mask) for mask in masks]
    return mo.compare(models, data, splits=splits, scoring=scoring, keep_models=True)


def error(predicted: Array, y: Array) -> float:
    return float(np.mean((predicted - y) ** 2) / y.var())


def errors(sets: list[Grouped], output: Output) -> None:
    """Test MSE over the variance, and the coverage of 90% prediction intervals."""
    models = {
        "pooled": POOLED_RIDGE,
        "random effects": E.MultiTaskRegressor(),
        "low rank": E.LowRankRowSparseRegressor(),
        "TSK": E.TSKRegressor(),
    }
    rows = []
    for name, data, share, slope in sets:
        found = compared(models, data, share, "nmse")
        pairs = [(data.take(train), data.take(test)) for train, test in found.splits]
        began = time.perf_counter()
        mixed = np.mean([error(mixed_model(train, test, slope), test.y) for train, test in pairs])
        seconds = found.seconds["random effects"].mean(), (time.perf_counter() - began) / SPLITS
        print(f"{name}: random effects {seconds[0]:.2f} s, GPBoost {seconds[1]:.2f} s", flush=True)
        fits = zip(found.models["random effects"], pairs, strict=True)
        covered = np.mean([coverage(fit.estimators[0], test) for fit, (_, test) in fits])
        pooled, ours, *others = found.scores.mean()
        cells = [f"{mean:#.3g}" for mean in (pooled, mixed, ours, *others)]
        cells.insert(3, f"{ours / mixed - 1:+.1%}")
        rows.append([f"{name} ({share:.0%})", *cells, f"{covered:.1%}"])
    header = ["Set (training share)", "Pooled ridge", "Mixed model", "Random effects"]
    output.table("errors", [*header, "Against mixed", "Low rank", "TSK", "Coverage"], rows)


def coverage(model: Any, test: mo.Tasks) -> float:
    labels = np.array(test.names)[test.task]
    lower, upper = model.prediction_intervals(np.c_[labels, test.X], 0.9).T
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
            pooled[held] = POOLED_RIDGE.fit(train.X, train.y).predict(test.X)
            ours[held] = model.predict(table(test))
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
    models = {"fixed": E.MultiTaskClassifier(alpha=1), "chosen": E.MultiTaskClassifier()}
    for share in (0.1, 0.3, 0.5):
        scores = compared(models, data, share, "auc").scores
        rows.append([f"{share:.0%}", *(mean_and_error(each, 3) for each in scores.to_numpy().T)])
    output.table("landmine", ["Training share", "`alpha=1`", "Random effects"], rows)


def main() -> None:
    parser = study_parser(__doc__, __file__)
    parts = ("errors", "new-tasks", "labels", "landmine", "estimates", "coverage")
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
    }
    for part in arguments.part or parts:
        runs[part]()


if __name__ == "__main__":
    main()
