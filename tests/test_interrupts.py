"""Ctrl-C ends a reference solve, although the solvers trap the signal themselves."""

import signal
import subprocess
import sys
import time

import pytest

# Each solve would run for minutes, and says when the solver itself has the problem.
PROGRAM = """
import signal, sys
import numpy as np
from cvxpy.reductions.solvers.solving_chain import SolvingChain
import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core import cvxpy_backends as conic

def announced(*arguments, solve=SolvingChain.solve_via_data, **options):
    print("solving", flush=True)
    return solve(*arguments, **options)

signal.signal(signal.SIGINT, signal.default_int_handler)
SolvingChain.solve_via_data = announced
rng, solver = np.random.default_rng(0), sys.argv[1]
X, y = rng.normal(size=(60, 40)), np.arange(60) % 3
if solver == "SCIP":
    problem = F.cip(X, y, k=15, space="sample")
else:
    steps = "max_iters" if solver == "SCS" else "max_iter"
    conic._options = lambda *_: {"eps_abs": 1e-300, "eps_rel": 0, steps: 10**9}
    problem = F.lasso(mo.Tasks(X, y), 1)
try:
    problem.solve(method="reference", solver=solver)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("solver", ["SCS", "OSQP", "SCIP"])
def test_ctrl_c_ends_a_reference_solve(solver):
    command = [sys.executable, "-c", PROGRAM, solver]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "solving\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def test_a_program_that_still_holds_a_large_factor_exits_cleanly():
    program = """
import scipy.sparse as sp
from mtlopt.linalg.cholesky import sparse_ldl
bands = sp.diags_array([-1.0, -1, 5, -1, -1], offsets=range(-2, 3), shape=(6000, 6000))
factor = sparse_ldl(bands)
print("done")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
