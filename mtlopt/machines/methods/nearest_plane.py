"""Coefficients in float64 whose scores are as near as may be to those that were meant.

Where long features cancel, rounding each coefficient by itself moves the scores by many times their
own rounding. So the coarsest is rounded first, and the finer ones make up for it: Babai's nearest
plane (1986), on the least squares of the scores' errors and of the change in the weights.
"""

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.machines.algebra.explicit import Explicit
from mtlopt.machines.form import Machine


def rounded_together(machine: Machine, explicit: Explicit, V: Array, errors: Array) -> Array:
    """New coefficients for all the features, whose scores under V fall short by `errors`."""
    examples, V = machine.examples, V.copy()
    roots = np.sqrt(machine.loss.weights)
    if not machine.loss.smooth:  # near its kink, such a loss is steeper than a square
        roots = roots / np.sqrt(np.abs(errors).max())
    variance = examples.task_kernel.rough_diagonal
    for task, rows in examples.by_task():
        prior = np.diag(1 / explicit.scale / np.sqrt(variance[task]))
        A = np.vstack([roots[rows, None] * explicit.values.high[rows], prior])
        order = np.argsort(np.abs(A).max(axis=0) * np.spacing(np.abs(V[task])))
        rhs = np.r_[roots[rows] * errors[rows], np.zeros(len(order))]
        R = la.qr(np.column_stack([A[:, order], rhs]), mode="r", check_finite=False)[0]
        own, left = V[task, order], R[: len(order), -1]
        for j in reversed(range(len(order))):
            moved = own[j] + left[j] / R[j, j]
            left[:j] -= (moved - own[j]) * R[:j, j]
            own[j] = moved
        V[task, order] = own
    return V
