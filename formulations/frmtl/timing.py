"""Training time against the number of rows, on the paper's first data set."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import mtlopt as mo
from formulations.frmtl import model
from formulations.reporting import Output
from mtlopt import formulations as F
from mtlopt.arrays import Array
from mtlopt.data.generators import planar_tasks

C, GAMMA, LAM = 1.0, 0.125, 1.0
SIZES = tuple(6 * round(n / 6) for n in np.geomspace(300, 30_000, 9))
CAP_SECONDS, REPEATS, REPEAT_SECONDS, SLOPE_POINTS = 3.0, 3, 0.5, 3
CVM_EPS = {"1e-4": 1e-4, "1e-6": 1e-6}

rmtl = partial(F.rmtl, C=C, kernel=mo.RBF(GAMMA), structure=mo.Star(LAM), bias="shared")
frmtl = partial(F.frmtl, C=C, kernel=mo.RBF(GAMMA), structure=mo.Star(LAM))


class Contender(NamedTuple):
    """`solve(data)` returns a dual point of the problem `pose(data)`."""

    pose: Callable[[mo.Tasks], mo.Problem]
    solve: Callable[[mo.Tasks], Array]


class Point(NamedTuple):
    n_rows: int
    seconds: float
    gap: float


def general_qp(data: mo.Tasks) -> Array:
    """Clarabel's interior-point method on the dense dual."""
    assert data.task is not None
    M = 1 + data.n_tasks / LAM * np.eye(data.n_tasks)
    Q = model.signed_gram(rbf_kernel(data.X, gamma=GAMMA), M, data.y, data.task)
    dual = model.rmtl_dual(Q, data.y, C, shared_bias=True)
    dual.solve(solver="CLARABEL")
    return dual.var_dict["alpha"].value


def libsvm(data: mo.Tasks) -> Array:
    """SMO with LIBSVM's own RBF kernel and cache, so that it needs no N x N matrix.

    A star's kernel is `own` times the RBF within a task, and once the RBF across tasks. One-hot
    task columns of the right length shrink the RBF across tasks by just that factor.
    """
    own = 1 + data.n_tasks / LAM
    tags = np.sqrt(np.log(own) / (2 * GAMMA)) * np.eye(data.n_tasks)[data.task]
    machine = SVC(C=own * C, gamma=GAMMA, cache_size=1024).fit(np.c_[data.X, tags], data.y)
    alpha = np.zeros(data.n_rows)
    alpha[machine.support_] = np.abs(machine.dual_coef_[0]) / own
    return alpha


def ours(pose: Callable[[mo.Tasks], mo.Problem], **options: Any) -> Contender:
    return Contender(pose, lambda data: pose(data).solve(**options)["alpha"])


CONTENDERS = {
    "rMTL, general QP": Contender(rmtl, general_qp),
    "rMTL, SMO": Contender(rmtl, libsvm),
    "rMTL, our default": ours(rmtl),
    **{f"FrMTL-CVM, eps {text}": ours(frmtl, method="cvm", eps=e) for text, e in CVM_EPS.items()},
    "FrMTL, our default": ours(frmtl),
}


def true_gap(problem: mo.Problem, alpha: Array) -> float:
    """How far the dual value of `alpha` is from the optimum, as a share of the optimum."""
    return mo.verify(problem, {"alpha": alpha}).gap


def best_time(solve: Callable[[mo.Tasks], Array], data: mo.Tasks) -> tuple[float, Array]:
    """The least time of a few runs, or the time of one slow run, and the answer."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < REPEAT_SECONDS:
        began = time.perf_counter()
        alpha = solve(data)
        times.append(time.perf_counter() - began)
    return min(times), alpha


def curve(contender: Contender, sizes: Sequence[int]) -> Iterator[Point]:
    """A point for each size, up to the first that takes longer than the cap."""
    contender.solve(planar_tasks())  # Imports and compiling stay off the clock.
    for n_rows in sizes:
        data = planar_tasks(n_rows // 6)
        seconds, alpha = best_time(contender.solve, data)
        yield Point(data.n_rows, seconds, true_gap(contender.pose(data), alpha))
        if seconds > CAP_SECONDS:
            return


def slope(points: Sequence[Point]) -> float:
    """Of log time against log N, over the largest sizes: fixed costs flatten the small ones."""
    if len(points) < 2:
        return np.nan
    n_rows, seconds, _ = zip(*points[-SLOPE_POINTS:], strict=True)
    return np.polyfit(np.log(n_rows), np.log(seconds), 1)[0]


def compare_times(output: Output, sizes: Sequence[int] = SIZES) -> None:
    curves = {name: list(curve(contender, sizes)) for name, contender in CONTENDERS.items()}

    def rows(field: str, style: str) -> Iterator[list[str]]:
        longest = max(curves.values(), key=len)
        for i, point in enumerate(longest):
            cells = [format(getattr(c[i], field), style) if c[i:] else "" for c in curves.values()]
            yield [f"{point.n_rows:,}", *cells]

    slopes = ["Slope", *(f"{slope(points):.2f}" for points in curves.values())]
    output.table("timing", ["N", *curves], [*rows("seconds", ".3f"), slopes])
    output.table("timing-gaps", ["N", *curves], rows("gap", ".1e"))
    with output.figure("timing", (11, 4.8)) as figure:
        draw_curves(figure, curves)


def draw_curves(figure: Figure, curves: Mapping[str, Sequence[Point]]) -> None:
    times, gaps = figure.subplots(1, 2, sharex=True)
    for index, (name, points) in enumerate(curves.items()):
        n_rows, seconds, gap = zip(*points, strict=True)
        style = {"color": f"C{index}", "marker": "o", "ms": 4}
        times.loglog(n_rows, seconds, label=f"{name}: slope {slope(points):.2f}", **style)
        if "CVM" in name:
            gaps.loglog(n_rows, gap, **style)
    times.set(xlabel="rows N", ylabel="seconds", title="Training time")
    gaps.set(xlabel="rows N", ylabel="relative gap", title="The true gap at which CVM stopped")
    for panel in (times, gaps):
        panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3)
