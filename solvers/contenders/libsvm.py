"""LIBSVM, through scikit-learn, on the multi-task Gram matrix: rMTL with a shared bias."""

import numpy as np
from sklearn.svm import SVC

from mtlopt.arrays import Array
from solvers.contenders import Answer, Contender
from solvers.instances import Instance, Machine

_BLOCK_ROWS = 64


def solve(instance: Machine, tol: float) -> Answer:
    model = SVC(C=instance.C, kernel="precomputed", tol=tol).fit(gram(instance), instance.y)
    alpha = np.zeros(len(instance.y))
    alpha[model.support_] = np.abs(model.dual_coef_[0])
    return {"alpha": alpha}


def gram(instance: Machine) -> Array:
    """Built in place and in blocks, so that the peer pays for no temporaries."""
    X, task, gamma = instance.X, instance.task, instance.gamma
    norms, ones = (X**2).sum(axis=1), np.ones(len(X))
    left, right = np.c_[X, norms, ones], gamma * np.c_[2 * X, -ones, -norms].T
    coupling = instance.task_kernel()[:, task]
    matrix = np.empty((len(X), len(X)))
    for begin in range(0, len(X), _BLOCK_ROWS):
        rows = slice(begin, begin + _BLOCK_ROWS)
        block = np.matmul(left[rows], right, out=matrix[rows])
        for row, t in zip(block, task[rows], strict=True):
            np.exp(row, out=row)
            row *= coupling[t]
    return matrix


def accepts(instance: Instance) -> bool:
    return isinstance(instance, Machine) and instance.hinge and instance.gamma > 0


SVM = Contender("LIBSVM", solve, accepts, [1e-5])
