"""Terms as a user writes them, to time against the nearest built-in ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import mtlopt as mo
from mtlopt.arrays import Array
from solvers.instances import Supervised


class two_kink_hinge(mo.Loss):
    """The hinge, and three times as steep on the wrong side."""

    classifies = True

    def value(self, f: Array, y: Array) -> Array:
        return np.maximum(1 - y * f, 0) + 2 * np.maximum(-y * f, 0)

    def prox(self, f: Array, y: Array, step: Array) -> Array:
        return f + y * (np.clip(1 - y * f, 0, step) + np.clip(-y * f - step, 0, 2 * step))

    def conjugate(self, u: Array, y: Array) -> Array:
        return np.where((u * y >= -3) & (u * y <= 0), np.maximum(u * y, -1), np.inf)


class largest_in_rows(mo.Norm):
    separable = "row"

    def value(self, W: Array) -> float:
        return float(np.abs(W).max(axis=1).sum())

    def prox(self, W: Array, step: Any) -> Array:
        sums = np.cumsum(-np.sort(-np.abs(W), axis=1), axis=1)
        levels = (sums - step) / np.arange(1, W.shape[1] + 1)
        level = levels.max(axis=1, keepdims=True, initial=0)
        return np.clip(W, -level, level)

    def dual_norm(self, G: Array) -> float:
        return float(np.abs(G).sum(axis=1).max())


@dataclass(frozen=True)
class KinkedLoss(Supervised):
    is_own: bool

    def problem(self) -> mo.Problem:
        W, loss = mo.Block("W"), two_kink_hinge if self.is_own else mo.hinge_loss
        return mo.Problem(loss(self.data(), W, intercept=True) + mo.row_sparse(W))


@dataclass(frozen=True)
class RowMaxima(Supervised):
    alpha: float
    is_own: bool

    def problem(self) -> mo.Problem:
        W, norm = mo.Block("W"), largest_in_rows if self.is_own else mo.row_max
        return mo.Problem(mo.squared_loss(self.data(), W) + self.alpha * norm(W))
