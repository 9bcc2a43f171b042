"""R's glmnet, whose loss is ours over n. It is timed inside R."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from solvers.contenders import Contender, Timed, powers_of_ten
from solvers.instances import GeneralizedLasso, Instance, WeightPath

if not shutil.which("Rscript") or subprocess.call(
    ["Rscript", "-e", "quit(status = !nzchar(system.file(package = 'glmnet')))"]
):
    raise ModuleNotFoundError("install R and its package glmnet", name="glmnet")

# Left alone, glmnet ends a path once the deviance levels off. Its first call loads code.
_PROGRAM = """
given <- commandArgs(trailingOnly = TRUE)
numbers <- function(file) readBin(file, "double", file.size(file) / 8)
y <- numbers("y"); X <- matrix(numbers("X"), nrow = length(y)); weights <- numbers("weights")
glmnet::glmnet.control(fdev = 0, devmax = 1)
fitted <- function(lambda) glmnet::glmnet(
  X, y, family = given[1], lambda = lambda, standardize = FALSE, thresh = as.numeric(given[2]))
invisible(fitted(weights[1]))
seconds <- system.time(fit <- fitted(weights))[["elapsed"]]
writeBin(c(seconds, as.matrix(coef(fit))), "answer")
"""


def solve(path: WeightPath, tol: float) -> Timed:
    base = path.base
    assert isinstance(base, GeneralizedLasso)
    arrays = {"X": base.X.T, "y": base.y, "weights": path.factors * base.alpha / len(base.y)}
    family = "binomial" if base.loss == "logistic" else "poisson"
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.ascontiguousarray(array, dtype=float).tofile(Path(folder, name))
        Path(folder, "path.R").write_text(_PROGRAM, encoding="utf-8")
        subprocess.run(["Rscript", "path.R", family, str(tol)], check=True, cwd=folder)
        answer = np.fromfile(Path(folder, "answer"))
    points = answer[1:].reshape(len(path.factors), -1, 1)
    return Timed(answer[0], [{"intercept": point[:1], "W": point[1:]} for point in points])


def accepts(instance: Instance) -> bool:
    return isinstance(instance, WeightPath) and isinstance(instance.base, GeneralizedLasso)


PATH = Contender("glmnet", solve, accepts, powers_of_ten(-7, -14))
