"""How far the two biggest problems are from what the machine's arithmetic and memory allow."""

import statistics
import timeit

import numpy as np

from solvers import pages
from solvers.instances import Ball, Machine
from solvers.options import Options
from solvers.pages import figure


def run(options: Options) -> None:
    sources = options.sources
    speed = gemm_speed(200 if sources.quick else 2000)
    bandwidth = read_bandwidth(10**6 if sources.quick else 10**9)
    # A smaller solve loads what the timed one needs.
    sources.planar(30_000).problem().solve()
    jobs = [_frmtl(sources.planar(1_000_000)), _ball(sources.cloud(1_000_000, 10), options.repeats)]
    rows = []
    for title, flops, n_bytes, seconds in jobs:
        floor = max(flops / speed, n_bytes / bandwidth)
        cells = flops / 1e9, n_bytes / 1e6, floor, seconds, seconds / floor
        rows.append([title, *map(figure, cells)])
    pages.write(
        options.output / "floors.md",
        f"This machine multiplies float64 matrices at {figure(speed / 1e9)} Gflop/s, and reads "
        f"memory at {figure(bandwidth / 1e9)} GB/s.",
        pages.table(["Problem", "Gflop", "MB", "Floor (s)", "mtlopt (s)", "Over the floor"], rows),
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


def _frmtl(instance: Machine) -> tuple[str, float, float, float]:
    began = timeit.default_timer()
    solution = instance.problem().solve()
    seconds = timeit.default_timer() - began
    n = len(instance.y)
    rank = len(solution.values.get("pivots", solution.support))
    title = f"FrMTL, N = {n:,}, r = {rank}, gap {solution.gap:.1e}"
    return title, (n + len(solution.support)) * rank**2, instance.X.nbytes, seconds


def _ball(instance: Ball, repeats: int) -> tuple[str, float, float, float]:
    times = timeit.repeat(lambda: instance.problem().solve(), number=1, repeat=repeats + 1)
    n, d = instance.points.shape
    return f"Ball, {n:,} x {d}", 3 * n * d, instance.points.nbytes, statistics.median(times[1:])
