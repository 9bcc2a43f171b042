"""Each sample as an affine combination of its task's stand-in rows: barycentric coordinates.

A task's k distinct stand-ins span the same affine set as its samples, under the convention on
dependent columns in `language/summarized.py`. So a sample's prediction is q . p, where p holds the
stand-ins' predictions, and the task's loss is a function of p alone. The stand-ins have the
samples' mean and covariance, so the q are white: |q|^2 is 1 on average, in any units.

Let S have the rows [1, x - origin] of the stand-ins, on the independent columns, and let a be that
of a sample. Then q = S^-T a. A worker takes fl(P'a) for it, where P is about the inverse of S. As
a = S'q, that is within (|S P - I| + gamma | |S| |P| |) |q| of q.

Where columns are nearly dependent, that is too much. Then P'a is taken with twenty more bits, and
multiplied by G, about the inverse of P'S'. That is within |G P'S' - I| |q| of q, but for its own
rounding, which the worker measures.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.statistics import Summary
from mtlopt.data.tasks import Tasks
from mtlopt.language.summarized import independent_columns
from mtlopt.linalg.rounding import UNIT, UPWARD, accurate_matmul, gamma, lost_in_sum

# The relative error of the coordinates from which more bits are worth their time.
_NOTICEABLE = 1e-8


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Arrays have the tasks along their first axis, and are padded with zeros to the greatest k.

    Attributes:
        is_used: Which of the padded coordinates there are.
        rows: The stand-ins, k x d.
        fitted: Their targets, which are the predictions of the task's own least squares fit.
        maps: P', k x (1 + d), with zeros at the dependent columns.
        corrections: G, for the tasks that need it.
        errors: The computed q is within this share of its own length from the exact one; or inf.
        aliased: The features that some task takes as dependent, other than those all zero in it.
    """

    is_used: Array
    rows: Array
    fitted: Array
    origins: Array
    maps: Array
    corrections: dict[int, Array]
    errors: Array
    aliased: tuple[int, ...]

    @property
    def ranks(self) -> Array:
        return self.is_used.sum(axis=1)

    def of(self, task: int, rows: Array) -> Array:
        """Those of some rows in a task's affine set."""
        P = self.maps[task, self.is_used[task]]
        if task in self.corrections:
            return refined(P, self.corrections[task], rows.T, self.origins[task])[0].T
        return P[:, 0] + (rows - self.origins[task]) @ P[:, 1:].T


def refined(P: Array, G: Array, X: Array, origin: Array) -> tuple[Array, Array]:
    """G P [1, x - origin] for each column x of X, and the length of each one's rounding error."""
    A = np.vstack([np.ones(X.shape[1]), X - origin[:, None]])
    lost = lost_in_sum(X, -origin[:, None])
    product, error = accurate_matmul(P, A)
    product = product + P[:, 1:] @ lost
    error += UNIT * np.abs(product) + gamma(len(A)) * (np.abs(P[:, 1:]) @ np.abs(lost))
    error = np.abs(G) @ (error + gamma(len(G)) * np.abs(product))
    return G @ product, UPWARD * np.linalg.norm(error, axis=0)


# Every solve on a path asks for them.
_known: WeakKeyDictionary[Tasks, Coordinates] = WeakKeyDictionary()


def coordinates_of(data: Tasks) -> Coordinates:
    if data not in _known:
        _known[data] = _found(data.summaries, data.n_features)
    return _known[data]


def _found(summaries: tuple[Summary, ...], d: int) -> Coordinates:
    T, ranks = len(summaries), np.array([summary.rank for summary in summaries])
    rows, maps = np.zeros((2, T, ranks.max(), 1 + d))
    origins, errors, aliased = np.zeros((T, d)), np.zeros(T), set[int]()
    corrections = {}
    for t in np.flatnonzero(ranks).tolist():
        summary, k = summaries[t], ranks[t]
        assert summary.triangle is not None
        rows[t, :k] = summary.stand_ins()[0].reshape(2, k, 1 + d).mean(axis=0)
        origins[t] = summary.triangle.origin[:d]
        basis, dependent = independent_columns(summary)
        S = np.column_stack([np.ones(k), rows[t, :k, :d] - origins[t]])[:, basis]
        P, error = _inverse(S, d)
        maps[t][:k, basis] = P.T
        if not error <= _NOTICEABLE:
            corrections[t], error = _correction(maps[t, :k], rows[t, :k, :d].T, origins[t])
        errors[t] = error / (1 - error) if error < 0.5 and dependent is not None else np.inf
        aliased.update(dependent or ())
    is_used = np.arange(ranks.max()) < ranks[:, None]
    found = origins, maps, corrections, errors, tuple(sorted(aliased))
    return Coordinates(is_used, rows[:, :, :d], rows[:, :, d], *found)


def _inverse(S: Array, d: int) -> tuple[Array, float]:
    """P, and the error of the coordinates that it gives."""
    lengths = np.linalg.norm(S, axis=0)
    lengths[lengths == 0] = 1.0
    P = np.linalg.pinv(S / lengths, rcond=UNIT**2) / lengths[:, None]
    # S and a are rounded differences, and S P and P'a are rounded products.
    rounding = gamma(2 * d + 6) * np.linalg.norm(np.abs(S) @ np.abs(P))
    return P, UPWARD * float(np.linalg.norm(S @ P - np.eye(len(S))) + rounding)


def _correction(P: Array, X: Array, origin: Array) -> tuple[Array, float]:
    """G, and at least |G P'S' - I|: the stand-ins' own coordinates are the unit vectors."""
    identity = np.eye(len(P))
    G = np.linalg.pinv(refined(P, identity, X, origin)[0])
    found, errors = refined(P, G, X, origin)
    return G, UPWARD * float(np.linalg.norm(found - identity) + np.linalg.norm(errors))
