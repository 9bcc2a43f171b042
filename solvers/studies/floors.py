"""How far our times are from what the machine's arithmetic and memory allow."""

import re
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.sums.methods.projections import as_fit
from solvers import pages
from solvers.cases import CASES
from solvers.instances import Ball, Instance, Machine, WeightPath
from solvers.options import Options
from solvers.pages import figure

_SYNTHETIC = r"fused|logistic|(l21|path)-0.*|rmtl-planar|frmtl-1m|ball-10"
_PUBLIC = r"school|tsk|l21-faces.*|path-faces|path-school|hinge-.*"
# After so many seconds of runs, one more would not change the median much.
_ENOUGH = 5.0


class Job(NamedTuple):
    """`overhead` is the seconds to build the problem and check an answer, with no solving."""

    flops: float
    n_bytes: float
    seconds: float
    overhead: float | None = None


def run(options: Options) -> None:
    sources = options.sources
    speed = gemm_speed(200 if sources.quick else 2000)
    bandwidth = read_bandwidth(10**6 if sources.quick else 10**9)
    names, rows = _SYNTHETIC if sources.folder == Path() else f"{_SYNTHETIC}|{_PUBLIC}", []
    for case in CASES:
        if re.fullmatch(names, case.name):
            job = _job(case.instance.builder(sources)(), options.repeats)
            floor = max(job.flops / speed, job.n_bytes / bandwidth)
            cells = job.flops / 1e9, job.n_bytes / 1e6, floor, job.overhead, job.seconds
            rows.append(
                [
                    case.title.partition(", against")[0],
                    *map(figure, cells),
                    figure(job.seconds / floor),
                ]
            )
            print(" | ".join(rows[-1]), flush=True)
    header = "Gflop", "MB", "Floor (s)", "Build and check (s)", "mtlopt (s)", "Over the floor"
    pages.write(
        options.output / "floors.md",
        f"This machine multiplies float64 matrices at {figure(speed / 1e9)} Gflop/s, and reads "
        f"memory at {figure(bandwidth / 1e9)} GB/s.",
        pages.table(["Problem", *header], rows),
        f"Measured on {pages.machine()}.",
    )


def gemm_speed(order: int) -> float:
    """Flops a second."""
    matrix, product = np.ones((order, order)), np.empty((order, order))
    other = matrix.copy()
    times = timeit.repeat(lambda: np.matmul(matrix, other, out=product), number=1, repeat=5)
    return 2 * order**3 / min(times)


def read_bandwidth(n_bytes: int) -> float:
    """Bytes a second, read by all of BLAS's threads."""
    vector = np.ones(n_bytes // 8)
    return vector.nbytes / min(timeit.repeat(lambda: vector @ vector, number=1, repeat=5))


def _job(instance: Instance, repeats: int) -> Job:
    if not isinstance(instance, Ball | Machine):
        return _sums(instance, repeats)
    seconds, solution = _timed(lambda: instance.problem().solve(), repeats)
    if isinstance(instance, Ball):
        return Job(3 * instance.points.size, instance.points.nbytes, seconds)
    rank = len(solution.support)
    if "pivots" in solution.values:  # the bound may take more of them than the model needs
        rank = int(solution["coefficients"].any(axis=1).sum())
    return Job((len(instance.y) + len(solution.support)) * rank**2, instance.X.nbytes, seconds)


def _sums(instance: Instance, repeats: int) -> Job:
    def problems() -> list[mo.Problem]:
        if not isinstance(instance, WeightPath):
            return [instance.problem()]
        data = instance.base.data()
        return [instance.base.scaled(data, factor) for factor in instance.factors]

    def solved() -> list[mo.Solution]:
        if not isinstance(instance, WeightPath):
            return [instance.problem().solve()]
        data = instance.base.data()
        return mo.path(lambda factor: instance.base.scaled(data, factor), instance.factors)

    def checked() -> list[Any]:
        programs: list[Any] = [program_of(problem) for problem in problems()]
        for program, solution in zip(programs, solutions, strict=True):
            program.judge_values(solution.values)
        return programs

    seconds, solutions = _timed(solved, repeats)
    overhead, programs = _timed(checked, repeats)
    fit = as_fit(programs[0].form.summands[0].argument)
    assert fit is not None
    (n, d), T, count = fit.design.X.shape, fit.design.source[1], len(solutions)
    if fit.design.task is not None:
        flops = n * d**2 + count * (T * d**3 / 3 + 4 * n * d)
    else:
        sides = (sorted((n, len(solution.support))) for solution in solutions)
        flops = sum(4 * n * d * T + short**2 * (long + short / 3) for short, long in sides)
    return Job(flops, 8 * n * d * (1 + count), seconds, overhead)


def _timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time and the last result. A first run warms up, unless it is the only one."""
    times: list[float] = []
    while len(times) <= repeats and sum(times) < _ENOUGH:
        began = timeit.default_timer()
        result = work()
        times.append(timeit.default_timer() - began)
    return statistics.median(times[1:] or times), result
