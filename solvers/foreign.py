"""Timing a contender that cannot share our process, since it needs other versions of things."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mtlopt.arrays import Array

#: The bench sets this from its options, for its workers to read.
ADELIE = "MTLOPT_BENCH_ADELIE"

_FRAME = """
import sys, time
import numpy as np
globals().update(np.load(sys.argv[1]))
{program}
began = time.perf_counter()
answer = solve()
np.savez(sys.argv[1], seconds=time.perf_counter() - began, answer=answer)
"""


def setting(name: str, what: str) -> str:
    if name not in os.environ:
        raise ModuleNotFoundError(f"pass --{what} to the bench", name=what)
    return os.environ[name]


def timed(python: str, program: str, **given: Any) -> tuple[float, Array]:
    """Run a program that sees the given arrays, and time the `solve()` that it defines."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "arrays.npz", **given)
        command = [python, "-c", _FRAME.format(program=program), str(file)]
        subprocess.run(command, check=True, cwd=folder, env=os.environ | {"PYTHONPATH": ""})
        with np.load(file) as result:
            return float(result["seconds"]), result["answer"]
