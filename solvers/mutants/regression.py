"""Solvers for sums of terms. Each keyword's default is correct; other values plant a fault."""

from collections.abc import Callable

import numpy as np

from mtlopt.arrays import Array

Prox = Callable[[Array, float], Array]


def shrink_rows(E: Array, threshold: float) -> Array:
    norms = np.linalg.norm(E, axis=1, keepdims=True)
    return E * (1 - threshold / np.maximum(norms, threshold))


def shrink_rows_unguarded(E: Array, threshold: float) -> Array:
    norms = np.linalg.norm(E, axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return E / norms * np.maximum(norms - threshold, 0)


def shrink_columns(E: Array, threshold: float) -> Array:
    return shrink_rows(E.T, threshold).T


def shrink_entries(E: Array, threshold: float) -> Array:
    return np.sign(E) * np.maximum(np.abs(E) - threshold, 0)


def shrink_spectrum(V: Array, threshold: float, rank: int | None = None) -> Array:
    U, s, Vt = np.linalg.svd(V, full_matrices=False)
    return (U[:, :rank] * np.maximum(s[:rank] - threshold, 0)) @ Vt[:rank]


def moments(
    Xs: list[Array], ys: list[Array], task_weight: Callable[[int], float] = lambda n_rows: 1.0
) -> tuple[Array, Array]:
    """The loss's Hessian for each task, and its negative gradient at zero."""
    weights = [2 * task_weight(len(y)) for y in ys]
    H = np.array([c * X.T @ X for c, X in zip(weights, Xs, strict=True)])
    return H, np.array([c * X.T @ y for c, X, y in zip(weights, Xs, ys, strict=True)]).T


def each_task(matrices: Array, W: Array) -> Array:
    return (matrices @ W.T[:, :, None])[:, :, 0].T


def admm(
    H: Array, pull: Array, proxes: list[Prox], steps: int = 20_000, absolute: float = 0.0
) -> Array:
    """Minimise a quadratic of the sum of some blocks, plus a penalty on each."""
    n, identity = len(proxes), np.eye(H.shape[1])
    rho = 0.3 * np.trace(H.mean(axis=0)) / len(identity)
    inverse, unit = np.linalg.inv(rho * identity + n * H), np.linalg.norm(pull) / rho
    Z, U = np.zeros((2, n, *pull.shape))
    for _ in range(steps):
        center = Z - U
        X = center + each_task(inverse, pull - each_task(H, center.sum(axis=0)))
        X, previous = 1.6 * X - 0.6 * Z + U, Z
        Z = np.array([prox(x, 1 / rho) for prox, x in zip(proxes, X, strict=True)])
        change = np.linalg.norm(X - Z - U) + np.linalg.norm(Z - previous)
        U = X - Z
        if change <= max(1e-9 * unit, absolute):
            break
    return Z


def low_rank_row_sparse(
    Xs: list[Array],
    ys: list[Array],
    alpha: float,
    beta: float,
    *,
    factors: tuple[float, float] = (1, 1),
    shrink: Prox = shrink_rows,
    keep: int | None = None,
    task_weight: Callable[[int], float] = lambda n_rows: 1.0,
    drop_last: bool = False,
    summed: bool = False,
    steps: int = 20_000,
    absolute: float = 0.0,
) -> Array | dict[str, Array]:
    if drop_last:
        Xs, ys = [*Xs[:-1], Xs[-1][:-1]], [*ys[:-1], ys[-1][:-1]]
    proxes = [
        lambda V, step: shrink_spectrum(V, factors[0] * alpha * step, keep),
        lambda E, step: shrink(E, factors[1] * beta * step),
    ]
    V, E = admm(*moments(Xs, ys, task_weight), proxes, steps, absolute)
    return V + E if summed else {"V": V, "E": E}


def augmented_lagrangian(
    Xs: list[Array], ys: list[Array], alpha: float, beta: float, *, growth: float = 1.0
) -> tuple[Array, Array]:
    """The paper's three-block scheme, which stops when W = V + E and nothing moves."""
    H, pull = moments(Xs, ys)
    identity = np.eye(H.shape[1])
    mu = 0.3 * np.trace(H.mean(axis=0)) / len(identity)
    V, E, Y = np.zeros((3, *pull.shape))
    unit = np.linalg.norm(pull) / mu
    for _ in range(20_000):
        W = each_task(np.linalg.inv(mu * identity + H), pull + mu * (V + E) - Y)
        previous = np.array([V, E])
        V = shrink_spectrum(W - E + Y / mu, alpha / mu)
        E = shrink_rows(W - V + Y / mu, beta / mu)
        Y, mu = Y + mu * (W - V - E), growth * mu
        if np.linalg.norm(W - V - E) + np.linalg.norm(previous - [V, E]) <= 1e-8 * unit:
            break
    return V, E


def multi_task_lasso(
    Xs: list[Array], ys: list[Array], alpha: float, *, shrink: Prox = shrink_rows
) -> Array:
    return admm(*moments(Xs, ys), [lambda W, step: shrink(W, alpha * step)], steps=3000)[0]


def graph_regularized(
    Xs: list[Array],
    ys: list[Array],
    edges: Array,
    alpha: float,
    ridge: float,
    *,
    second_end: float = -1.0,
    weighted: bool = True,
) -> Array:
    """The normal equations, with an unknown for each task and feature."""
    H, pull = moments(Xs, ys)
    (d, T), incidence = pull.shape, np.zeros((len(Xs), len(edges)))
    for e, (s, t, weight) in enumerate(edges):
        incidence[[int(s), int(t)], e] = np.array([1, second_end]) * weight ** (weighted / 2)
    system = 2 * np.kron(alpha * incidence @ incidence.T + ridge * np.eye(T), np.eye(d))
    for t in range(T):
        system[t * d : (t + 1) * d, t * d : (t + 1) * d] += H[t]
    return np.linalg.solve(system, pull.T.ravel()).reshape(T, d).T
