"""What a proof adds to Clarabel's own time, on CVXPY models with a large semidefinite cone."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

import mtlopt as mo
from solvers import pages
from solvers.options import Options
from solvers.pages import figure
from solvers.studies.objectives import minimize

_HEADER = "Model", "Clarabel (s)", "from_cvxpy (s)", "Ratio", "Status"


def models(order: int) -> dict[str, Callable[[], cp.Problem]]:
    """Each has a cone of about this order, and is built afresh, since CVXPY caches its work."""
    rng, d, T, n = np.random.default_rng(0), order - order // 3, order // 3, order // 2
    X = rng.normal(size=(2 * d, d))
    Y = X @ rng.normal(size=(d, 2)) @ rng.normal(size=(2, T)) / 4 + rng.normal(size=(2 * d, T))
    S, B = np.cov(rng.normal(size=(n, 3 * n))), rng.normal(size=(20, order, order))
    W, A, x = cp.Variable((d, T)), cp.Variable((n, n), symmetric=True), cp.Variable(19)
    pencil = B[0] + sum(x[k] * each for k, each in enumerate(B[1:]))
    costs = {
        "normNuc": lambda: cp.sum_squares(X @ W - Y) + d * cp.normNuc(W),
        "sigma_max": lambda: cp.sum_squares(X @ W - Y) + 3 * d * cp.sigma_max(W),
        "log_det": lambda: cp.trace(S @ A) - cp.log_det(A) + 0.05 * cp.sum(cp.abs(A)),
        "lambda_max": lambda: cp.lambda_max(pencil + pencil.T) + 0.1 * cp.sum_squares(x),
    }
    return {name: _afresh(cost) for name, cost in costs.items()}


def _afresh(cost: Callable[[], Any]) -> Callable[[], cp.Problem]:
    return lambda: minimize(cost())


def run(options: Options) -> None:
    order, rows = 12 if options.sources.quick else 48, []
    for name, model in models(order).items():
        bare, proved = [], []
        for _ in range(options.repeats):
            began = time.perf_counter()
            model().solve("CLARABEL")
            bare.append((middle := time.perf_counter()) - began)
            status = mo.from_cvxpy(model()).solve().status
            proved.append(time.perf_counter() - middle)
        theirs, ours = map(statistics.median, (bare, proved))
        rows.append([f"`{name}`", *map(figure, (theirs, ours, ours / theirs)), str(status)])
    pages.write(
        options.output / "semidefinite.md",
        pages.table(_HEADER, rows),
        f"Each has a cone of order {order}, and both times include CVXPY's own. The target is a "
        f"ratio of at most 2. Measured on {pages.machine()}.",
    )
