"""LIBLINEAR, through scikit-learn: on task-augmented features, or for each label on its own.

Linear FrMTL is a squared-hinge SVM with cost C/2, up to a scale that the judge finds.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from mtlopt.arrays import Matrix
from solvers.contenders import Answer, Contender, powers_of_ten
from solvers.instances import Instance, Machine
from solvers.large_instances import Labels


def solve(dual: bool, instance: Machine, tol: float) -> Answer:
    model = LinearSVC(
        C=instance.C / 2, dual=dual, tol=tol, fit_intercept=False, max_iter=10**5, random_state=0
    ).fit(augmented(instance), instance.y)
    parts = model.coef_.reshape(instance.n_tasks + 1, -1)
    weights = parts[0] + np.sqrt(instance.n_tasks / instance.lam) * parts[1:]
    return {"W": weights[:, :-1].T, "b": weights[:, -1]}


def augmented(instance: Machine) -> Matrix:
    """Each row, with a 1 for the bias: once in the shared columns and once in its task's."""
    X = sp.hstack([instance.X, sp.csr_array(np.ones((len(instance.y), 1)))], format="csr")
    width, T = X.shape[1], instance.n_tasks
    shift = np.repeat(width * instance.task.astype(np.int32), np.diff(X.indptr))
    entries = np.sqrt(T / instance.lam) * X.data, X.indices + shift, X.indptr
    return sp.hstack([X, sp.csr_array(entries, shape=(X.shape[0], width * T))], format="csr")


def each_label(instance: Labels, tol: float) -> Answer:
    options = {"tol": tol, "fit_intercept": False, "max_iter": 10**5, "random_state": 0}
    if instance.loss == "hinge":
        model = LinearSVC(loss="hinge", **options)
    else:
        l1_ratio = float(instance.penalty == "l1")
        model = LogisticRegression(solver="liblinear", l1_ratio=l1_ratio, **options)
    return {"W": np.vstack([model.fit(instance.X, y).coef_ for y in instance.y.T]).T}


def accepts(instance: Instance) -> bool:
    return isinstance(instance, Machine) and not instance.gamma and not instance.hinge


DUAL = Contender("LIBLINEAR, dual", partial(solve, True), accepts, powers_of_ten(-1, -9))
PRIMAL = Contender("LIBLINEAR, primal", partial(solve, False), accepts, powers_of_ten(-4, -10))
EACH_LABEL = Contender(
    "LIBLINEAR", each_label, lambda i: isinstance(i, Labels), powers_of_ten(-2, -9)
)
