"""Seeded synthetic problems."""

import numpy as np

from mtlopt.data.tasks import Tasks


def planar_tasks(
    per_class: int = 50, *, degrees: float = 5.0, shift: float = 0.05, seed: int = 0
) -> Tasks:
    """The FrMTL paper's three tasks: Gaussian classes at (0, 0) and (2.5, 0), `6 * per_class` rows.

    The second task is rotated by `degrees`. The third is shifted by `shift` and has variance 1.1.
    """
    rng = np.random.default_rng(seed)
    y = np.tile(np.repeat([-1, 1], per_class), 3)
    task = np.repeat(np.arange(3), 2 * per_class)
    X = rng.standard_normal((len(y), 2))
    X[task == 2] *= np.sqrt(1.1)
    X[y == 1, 0] += 2.5
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    X[task == 1] = X[task == 1] @ np.array([[cos, sin], [-sin, cos]])
    X[task == 2] += shift
    return Tasks(X, y, task=task)


def related_tasks(
    n_tasks: int = 5,
    n_rows: int = 40,
    n_features: int = 10,
    *,
    rank: int = 2,
    active_rows: int = 2,
    noise: float = 0.5,
    classes: bool = False,
    seed: int = 0,
) -> Tasks:
    """Linear tasks of `n_rows` rows each, whose weights are low-rank plus row-sparse."""
    rng = np.random.default_rng(seed)
    W = rng.standard_normal((n_features, rank)) @ rng.standard_normal((rank, n_tasks))
    rows = rng.permutation(n_features)[:active_rows]
    W[rows] += 3 * rng.standard_normal((len(rows), n_tasks))
    X = rng.standard_normal((n_tasks, n_rows, n_features))
    y = np.einsum("tij,jt->ti", X, W).ravel() + noise * rng.standard_normal(n_tasks * n_rows)
    task = np.repeat(np.arange(n_tasks), n_rows)
    return Tasks(X.reshape(-1, n_features), np.where(y > 0, 1, -1) if classes else y, task=task)
