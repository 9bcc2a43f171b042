"""The three steps of a round, and the estimate of the duality gap that follows them."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg import spectral
from mtlopt.linalg.factored import leading_singular_vectors, orthonormal
from mtlopt.optimize.lbfgs import Evaluated, descends, lbfgs
from mtlopt.optimize.line_search import backtrack
from mtlopt.sums.methods.low_rank.smooth_part import SmoothPart

_HALVINGS = 40
# The columns and the steps of the block Lanczos method that estimates |G|_2.
_LANCZOS_WIDTH, _LANCZOS_STEPS = 4, 8


class Iterate(NamedTuple):
    """W = U diag(s) V', for orthonormal U and V; and the intercepts."""

    U: Array
    s: Array
    V: Array
    b: Array


class Estimate(NamedTuple):
    """The objective, |G|_2 / a from below, and the absolute gap that the two would prove."""

    value: float
    gauge: float
    gap: float


def decomposed(U: Array, S: Array, V: Array, b: Array) -> Iterate:
    """U S V', without the singular values that are only rounding."""
    P, s, Qt = spectral.svd(S)
    kept = s > 100 * EPSILON * s.max(initial=0.0)
    return Iterate(U @ P[:, kept], s[kept], V @ Qt[kept].T, b)


def on_factors(f: SmoothPart, a: float, at: Iterate, steps: int, shrink: float) -> Iterate:
    """Step 1, until the decrement has shrunk so much. The Hessian's diagonal preconditions it."""
    d, T, rank = len(at.U), len(at.V), len(at.s)

    def parts(x: Array) -> tuple[Array, Array, Array]:
        L, R, b = np.split(x, [d * rank, (d + T) * rank])
        return L.reshape(d, rank), R.reshape(T, rank), b

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is too long
    def evaluate(x: Array) -> Evaluated:
        L, R, b = parts(x)
        value, G, in_b = f(L, R, b)
        value += a * (np.vdot(L, L) + np.vdot(R, R)) / 2
        return Evaluated(x, value, np.concatenate([G @ R + a * L, G.T @ L + a * R, in_b], None))

    by_row, by_task, by_intercept = f.diagonals(*at)
    diagonal = np.concatenate([by_row * at.s + a, by_task * at.s + a, by_intercept], None)
    x, largest = np.concatenate([at.U * np.sqrt(at.s), at.V * np.sqrt(at.s), at.b], None), 0.0
    for latest, decrement in islice(lbfgs(evaluate, x, lambda g: g / diagonal), steps + 1):
        x, largest = latest, max(largest, decrement)
        if decrement <= shrink * largest:
            break
    L, R, b = parts(x)
    (U, L), (V, R) = np.linalg.qr(L), np.linalg.qr(R)
    return decomposed(U, L @ R.T, V, b)


def widened(
    f: SmoothPart, a: float, at: Iterate, start: Array, depth: int
) -> tuple[Iterate, Array]:
    """Step 2, with zeros for the new singular values; and the right vectors that come next."""
    G = f(at.U * at.s, at.V, at.b).G
    sigma, Q = leading_singular_vectors(G, start, depth, at.U, at.V)
    Q, others = np.hsplit(Q, [np.count_nonzero(sigma > a)])
    P = -(G @ Q)
    P = (P - at.U @ (at.U.T @ P)) / sigma[sigma > a]
    return Iterate(np.c_[at.U, P], np.pad(at.s, (0, len(Q.T))), np.c_[at.V, Q], at.b), others


class _Core(NamedTuple):
    """S and b, the objective there, and the gradients of f."""

    S: Array
    b: Array
    value: float
    in_S: Array
    in_b: Array


@np.errstate(over="ignore", invalid="ignore")
def on_core(f: SmoothPart, a: float, at: Iterate, steps: int, enough: float) -> Iterate:
    """Step 3, until S is stationary within that share of a.

    The steps' lengths are those of Barzilai and Borwein (1988), halved until they descend.
    """
    U, V, (_, by_task, h_b) = at.U, at.V, f.diagonals(*at)
    h_S = float(np.vdot(by_task, V**2)) / max(len(at.s), 1) or 1.0

    def evaluate(S: Array, b: Array, norm: float) -> _Core:
        value, G, in_b = f(U @ S, V, b)
        return _Core(S, b, value + a * norm, U.T @ (G @ V), in_b)

    def trial(share: float) -> tuple[_Core, float, float] | None:
        t = share * length
        P, s, Qt = spectral.svd(old.S - t / h_S * old.in_S)
        s = np.maximum(s - t / h_S * a, 0.0)
        new = evaluate((P * s) @ Qt, old.b - t / h_b * old.in_b, s.sum())
        square = h_S * np.sum((new.S - old.S) ** 2) + h_b @ (new.b - old.b) ** 2
        return (new, t, square) if descends(old.value, new.value, -square / t) else None

    old, length = evaluate(np.diag(at.s), at.b, at.s.sum()), 1.0
    for _ in range(steps):
        if (found := backtrack(trial, bool, _HALVINGS)) is None:
            break
        new, t, square = found
        move, change = new.S - old.S, new.in_S - old.in_S
        curvature = np.vdot(move, change) + (new.b - old.b) @ (new.in_b - old.in_b)
        old = new
        if not curvature > 0 or np.linalg.norm(change - h_S / t * move) <= enough * a:
            break
        length = square / curvature
    return decomposed(U, old.S, V, old.b)


def estimate(f: SmoothPart, a: float, at: Iterate, Q: Array) -> Estimate:
    """Near the optimum many of G's singular values are near a, and Lanczos needs a good start.

    That is the best in the span of V and of Q, the right vectors that come next.
    """
    value, G, _ = f(at.U * at.s, at.V, at.b, as_dual=True)
    value += f.constant + a * at.s.sum()
    GB = G @ (B := np.c_[at.V, orthonormal(Q, at.V)])
    start = B @ np.linalg.eigh(GB.T @ GB)[1][:, -_LANCZOS_WIDTH:]
    sigma, _ = leading_singular_vectors(G, start, _LANCZOS_STEPS, at.U[:, :0], at.V[:, :0])
    scale = max(gauge := sigma.max(initial=0.0) / a, 1.0)
    # With the dual divided by that: the norm's part of the gap, and the loss's, of second order.
    by_norm = at.s @ (a + np.einsum("jk,jk->k", at.U, GB[:, : len(at.s)]) / scale)
    return Estimate(value, gauge, by_norm + (1 - 1 / scale) ** 2 * abs(value))
