import json
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mtlopt.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """The manual's table, sorted by task, in a fresh working folder with a graph and a tree."""
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 60
    table = pd.DataFrame(
        {
            "site": np.repeat(["east", "north", "south"], n // 3),
            "dose": rng.normal(5, 2, n).round(2),
            "age": rng.integers(20, 70, n),
            "arm": rng.choice(["drug", "placebo"], n),
        }
    )
    table["score"] = (30 + 2 * table.dose + 3 * (table.arm == "drug") + rng.normal(size=n)).round(2)
    table["outcome"] = np.where(table.score > 41, "well", "ill")
    table.to_csv("trial.csv", index=False)
    (tmp_path / "sites.txt").write_text("east north\nnorth south\n")
    (tmp_path / "sites.nwk").write_text("((east,north)near,south)all;")
    return table


@pytest.fixture
def run(trial, capsys, monkeypatch):
    """Run a command line in this process."""
    for name in ("MTLOPT_TRACEBACK", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(line):
        code = main(shlex.split(line))
        return Outcome(code, *capsys.readouterr())

    return run
