"""`tune` and the cross-validating estimator on School, with two weights and five folds."""

import statistics
import time
from collections.abc import Callable

import numpy as np

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from solvers import pages
from solvers.options import Options
from solvers.studies.school import relative_error, splits

#: It gives the best solution, and the number of solves in folds.
Search = Callable[[mo.Tasks], tuple[mo.Solution, int]]


def _tune(data: mo.Tasks) -> tuple[mo.Solution, int]:
    found = mo.tune(F.low_rank_row_sparse, data, intercept=True, prepare=mo.Tasks.standardized)
    return found.solution, found.table["folds"].sum()


def _estimator(data: mo.Tasks) -> tuple[mo.Solution, int]:
    X = np.column_stack([data.X, np.asarray(data.task)])
    model = E.LowRankRowSparseRegressorCV(task=-1).fit(X, data.y)
    scores = [x for name, x in model.cv_results_.items() if name.startswith("split")]
    return model.solution_, int(np.sum(~np.isnan(scores)))


def run(options: Options) -> None:
    contenders = {"`mo.tune`": _tune, "`LowRankRowSparseRegressorCV`": _estimator}
    means = {name: _measured(options, search) for name, search in contenders.items()}
    ours = means["`mo.tune`"][0]
    rows = [
        [name, pages.figure(seconds), f"{seconds / ours:.1f}", f"{solves:.0f}", f"{error:.4f}"]
        for name, (seconds, solves, error) in means.items()
    ]
    print(*(" | ".join(row) for row in rows), sep="\n")
    pages.write(
        options.output / "tuning.md",
        pages.table(["Search", "Seconds", "Ratio", "Solves in folds", "Test error"], rows),
        f"Measured on {pages.machine()}.",
    )


def _measured(options: Options, search: Search) -> list[float]:
    """The mean over the splits of the median seconds, the number of solves and the test error."""
    results = []
    for training, test in splits(options.sources):
        seconds = []
        for _ in range(1 + options.repeats):  # the first run loads the compiled kernels
            data = mo.Tasks(training.X, training.y, training.task)  # with nothing cached
            began = time.perf_counter()
            solution, solves = search(data)
            seconds.append(time.perf_counter() - began)
        error = relative_error(solution.predict(test.X, test.task), test)
        results.append((statistics.median(seconds[1:]), solves, error))
    return np.mean(results, axis=0).tolist()
