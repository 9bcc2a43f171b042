"""One cluster of two processes on the loopback address, which this test starts and ends."""

import json
import os
from contextlib import suppress

import dask
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.cli import main
from tests.partitioned.frames import assert_same_optimum, dd, in_memory, table

distributed = pytest.importorskip("distributed")


def test_a_worker_that_ends_in_mid_solve_changes_nothing(tmp_path, capsys):
    frame, folder, marker = table("logistic"), tmp_path / "rows", tmp_path / "end a worker"
    dd.from_pandas(frame, npartitions=4).to_parquet(folder)

    def read(part):
        """The worker that takes the marker away ends, and loses what it had summed."""
        with suppress(FileNotFoundError):
            marker.unlink()
            os._exit(1)
        return part

    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        dask.config.set(scheduler=client),
    ):
        parts = dd.read_parquet(folder).map_partitions(read, meta=frame[:0])
        data = mo.Tasks.from_dask(parts, "y", "shop")
        problem = F.lasso(data, 2, loss="logistic")
        calm, before = problem.solve(), set(client.run(os.getpid).values())
        upset = problem.solve(callback=lambda record: record.iteration == 2 and marker.touch())
        assert not marker.exists()
        assert len(before - set(client.run(os.getpid).values())) == 1
        address = cluster.scheduler_address
        line = f"--target y --task shop --loss logistic --alpha 2 --scheduler {address}"
        plain = ["--no-standardize", "--no-intercept", "--json"]
        with dask.config.set(scheduler=None):
            tasks = cluster.scheduler.n_tasks
            assert main(["solve", "lasso", str(folder), *line.split(), *plain]) == 0
            assert cluster.scheduler.n_tasks > tasks
    assert (upset.objective, upset.bound) == (calm.objective, calm.bound)
    assert np.array_equal(upset["W"], calm["W"])
    assert_same_optimum(calm, F.lasso(in_memory(frame), 2, loss="logistic").solve())
    assert_same_optimum(*(F.lasso(each, 2).solve() for each in (data, in_memory(frame))))
    assert json.loads(capsys.readouterr().out)["objective"] == pytest.approx(calm.objective)
