"""Cross-validation along warm paths, spread over joblib's workers."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from mtlopt.arrays import Array
from mtlopt.estimators.weights import Point

#: The gap to which the folds are solved by default. Scores settle long before the last digits.
FOLD_TOL = 1e-4

#: From a path, the training rows and the test rows, to each point's test score and gap.
ScorePath = Callable[[list[Point], Array, Array], list[tuple[float, float]]]


def search(
    score_path: ScorePath,
    paths: Sequence[list[Point]],
    folds: Sequence[tuple[Array, Array]],
    n_jobs: int | None = None,
    track: Callable[[list[Any]], Iterable[Any]] = iter,
) -> dict[str, Any]:
    """Score every point on every fold, as a table like `GridSearchCV.cv_results_`.

    A job is one path on one fold, so the results do not depend on how the jobs are spread.
    `track` sees the jobs as they are handed out.
    """
    jobs = track(list(product(folds, paths)))
    done = Parallel(n_jobs)(delayed(score_path)(points, *fold) for fold, points in jobs)
    scores, gaps = np.concatenate(done).T.reshape(2, len(folds), -1)
    defined = ~np.isnan(scores).all(axis=1)
    if not defined.any():
        raise ValueError("the score is undefined on every fold: use fewer folds, or another score")
    return {
        "params": [point for points in paths for point in points],
        **{f"split{k}_test_score": row for k, row in enumerate(scores)},
        "mean_test_score": scores[defined].mean(axis=0),
        "std_test_score": scores[defined].std(axis=0),
        "max_gap": gaps.max(axis=0),
    }


def best_of(results: dict[str, Any]) -> tuple[Point, float]:
    """The point with the highest mean score, and that score. The earliest wins a tie."""
    best = np.nanargmax(results["mean_test_score"])
    return results["params"][best], float(results["mean_test_score"][best])
