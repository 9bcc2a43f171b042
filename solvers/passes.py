"""Measure a logistic problem on Dask: its passes, memory, growth, and cost beside plain reads.

    python -m solvers.passes [--rows 50000000] [--output FOLDER]

It writes generated rows to a temporary Parquet folder (about 165 bytes a row), and solves a tenth
of them and then all of them on two local workers. Peak memory is read from a Unix system.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from scipy.special import expit

import mtlopt as mo
from mtlopt import formulations as F
from solvers import pages
from solvers.out_of_core import local_cluster, peak_megabytes
from solvers.pages import figure

TASKS, FEATURES, PARTITION_ROWS, WORKERS = 100, 20, 250_000, 2
MOST_PASSES, MOST_MEGABYTES, MOST_GROWTH = 12, 1000, 11
#: What the estimate is for.
LARGE_ROWS, LARGE_WORKERS = 10**10, 100


class Run(NamedTuple):
    """`from_dask` and the solve together.

    Attributes:
        model_seconds: The part of `seconds` in which the client solved quadratic models.
        read_seconds: Of one pass that only reads each partition.
    """

    rows: int
    passes: int
    seconds: float
    model_seconds: float
    read_seconds: float
    megabytes: list[float]
    solution: mo.Solution


def write_partition(number: int, rows: int, folder: Path) -> Path:
    """About a fifth of the rows are positive. Half of the features matter, alike in every task."""
    shared, rng = np.random.default_rng(0), np.random.default_rng([1, number])
    W = 0.4 * shared.standard_normal(FEATURES) + 0.2 * shared.standard_normal((TASKS, FEATURES))
    W[:, FEATURES // 2 :], levels = 0.0, shared.normal(-2, 0.5, TASKS)
    X, task = rng.standard_normal((rows, FEATURES)), rng.integers(TASKS, size=rows)
    y = rng.random(rows) < expit(np.einsum("ij,ij->i", X, W[task]) + levels[task])
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, task=task)
    frame.to_parquet(file := folder / f"part.{number}.parquet", use_dictionary=["task"])
    return file


def measured(client: Client, files: Sequence[Path]) -> Run:
    frame = dd.read_parquet([str(file) for file in files])
    began = time.perf_counter()
    rows = sum(dask.compute(*map(dask.delayed(len), frame.to_delayed())))
    read_seconds = time.perf_counter() - began
    began = time.perf_counter()
    data = mo.Tasks.from_dask(frame, target="y", task="task")
    solution = F.multi_task_lasso(data, rows**0.5 / 2, loss="logistic", intercept=True).solve()
    seconds, own = time.perf_counter() - began, solution.history[-1].own_seconds
    assert data.survey is not None
    counts = rows, data.survey.partitions.passes
    times = seconds, own, read_seconds
    return Run(*counts, *times, sorted(client.run(peak_megabytes).values()), solution)


def scheduling_seconds(count: int = 1000) -> float:
    """For each partition of a pass, from a graph of that shape whose tasks do nothing."""
    began = time.perf_counter()
    level = [dask.delayed(abs)(dask.delayed(int)(k)) for k in range(count)]
    while len(level) > 1:
        level = [dask.delayed(sum)(level[k : k + 8]) for k in range(0, len(level), 8)]
    level[0].compute()
    return (time.perf_counter() - began) / count


def report(small: Run, large: Run) -> list[str]:
    header = ["Rows", "Passes", "Seconds", "One read (s)", "Over that many reads"]
    header += ["Workers' peak MB", "Status", "Gap"]
    rows = [
        [
            *(f"{run.rows:,}", str(run.passes), figure(run.seconds), figure(run.read_seconds)),
            figure(run.seconds / (run.passes * run.read_seconds)) + " x",
            ", ".join(map(figure, run.megabytes)),
            *(str(run.solution.status), f"{run.solution.gap:.1e}"),
        ]
        for run in (small, large)
    ]
    growth = large.seconds / small.seconds
    targets = {
        f"at most {MOST_PASSES} passes": large.passes <= MOST_PASSES,
        f"under {MOST_MEGABYTES:,} MB in each worker": max(large.megabytes) < MOST_MEGABYTES,
        f"growth of at most {MOST_GROWTH} x": growth <= MOST_GROWTH,
    }
    verdicts = "; ".join(f"{name}: {'met' if met else 'missed'}" for name, met in targets.items())
    return [
        pages.table(header, rows),
        f"The time grows {figure(growth)} x for ten times the rows. Targets: {verdicts}.",
        f"Measured on {pages.machine()}.",
    ]


def estimate(run: Run, scheduling: float) -> str:
    """The workers share the rows. The scheduler's work is serial, and is added in full."""
    factor = LARGE_ROWS / run.rows
    workers = (run.seconds - run.model_seconds) * factor * WORKERS / LARGE_WORKERS
    scheduler = scheduling * run.passes * LARGE_ROWS / PARTITION_ROWS
    total = workers + scheduler + run.model_seconds
    return (
        f"On two local workers, {run.rows:,} logistic rows of {FEATURES} features and {TASKS} "
        f"tasks took {run.passes} passes and {figure(run.seconds)} s, which is "
        f"{run.seconds / (run.passes * run.read_seconds):.1f} times that many plain reads. From "
        f"those costs, **an estimate** for ten billion rows on a hundred such workers is "
        f"{total / 60:.0f} minutes: {workers / 60:.0f} on the workers, and {scheduler / 60:.0f} "
        "in the scheduler. It assumes as many passes, and storage as fast for each worker."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--output", type=Path, default=pages.RESULTS, metavar="FOLDER")
    given = parser.parse_args(arguments)
    if given.rows < 100 * TASKS * FEATURES:
        parser.error(f"--rows must be at least {100 * TASKS * FEATURES:,}")
    count = 10 * -(-given.rows // (10 * PARTITION_ROWS))
    with tempfile.TemporaryDirectory() as folder:
        # A cluster of its own, so that writing the rows is no part of the workers' peak memory.
        with local_cluster() as cluster, Client(cluster) as client:
            options = {"rows": given.rows // count, "folder": Path(folder)}
            files = client.gather(client.map(write_partition, range(count), **options))
        with local_cluster() as cluster, Client(cluster) as client:
            measured(client, files[:WORKERS])  # every process loads what it needs
            small, large = (measured(client, files[:n]) for n in (count // 10, count))
            scheduling = scheduling_seconds()
    given.output.mkdir(parents=True, exist_ok=True)
    pages.write(given.output / "passes.md", *report(small, large))
    pages.write(given.output / "passes-estimate.md", estimate(large, scheduling))


if __name__ == "__main__":
    main()
