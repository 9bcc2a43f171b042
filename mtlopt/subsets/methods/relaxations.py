"""Dual points for a node, from its relaxation: each feature is chosen by a share in [0, 1].

The regression's is the perspective relaxation (Frangioni and Gentile, 2006), where a row's ridge
costs ridge |w_j|^2 / (2 z_j), and the free shares z sum to the node's slots:

    z = the best shares for the rows' lengths
    W = argmin |AW - B|^2 + sum_j (ridge / z_j + lam / length_j) |w_j|^2;   length_j = |w_j|

The criterion's takes the steps of Frank and Wolfe (1956) on |S - sum_j z_j a_j a_j'|^2.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.partition import Node
from mtlopt.subsets.form import Criterion, Form, Regression
from mtlopt.subsets.repair import OVERHEAD

_MOST_STEPS = 40
# IRLS is multiplicative, so a row at exactly zero could never come back.
_LEAST_LENGTH = 1e-3
# Keeps the reweighted system invertible where the penalties all but vanish.
_MOST_VARIANCE = 1e11
# Rows keep growing or shrinking for many steps, so going this much further halves their number.
_OVER_RELAXATION = 0.8


class Relaxed(NamedTuple):
    """A step towards a relaxation's optimum.

    Attributes:
        residual: The dual point.
        value: An upper bound on the relaxation's optimum, and so on what any dual point proves.
        scores: Each feature's share, or the length of its row.
    """

    residual: Array
    value: float
    scores: Array


def relax(form: Form, node: Node, scores: Array | None) -> Iterator[Relaxed]:
    """Steps on a node's relaxation, warm-started from the scores of its parent."""
    if form.kind == "regression":
        return itertools.islice(_perspective(form, node, scores), _MOST_STEPS)
    return itertools.islice(_frank_wolfe(form, node, scores), _MOST_STEPS)


def step_work(form: Form, node: Node) -> float:
    """An estimate of the work in one step and its bound."""
    f = len(node.inside) + len(node.free)
    if form.kind == "regression":
        m, c = form.dual_shape
        order = min(m, f)
        return 3 * OVERHEAD + m * f * (order + 20) + order**3 + 4 * m * form.n_features * c
    c = len(form.similarity)
    return 2 * OVERHEAD + f * c * (6 * c + 100)


def _perspective(form: Regression, node: Node, scores: Array | None) -> Iterator[Relaxed]:
    """The perspective relaxation, by IRLS: the shares and a weighted ridge fit, in turn."""
    allowed, n_inside = node.allowed, len(node.inside)
    A, B = form.design.restricted(allowed).rows(), form.targets.matrix
    norms = form.design.squared_norms[allowed]
    if scores is None:
        lengths = np.full(len(allowed), np.sqrt(np.sum(B**2) / norms.sum()))
    else:
        lengths = scores[allowed]
    least, fit = _LEAST_LENGTH, _weighted_ridge(A, B)
    while lengths.any():
        lengths = np.maximum(lengths, least * lengths.max())
        shares = np.concatenate([np.ones(n_inside), _shares(lengths[n_inside:], node.slots)])
        ridges = np.maximum(form.ridge / shares + form.lam / lengths, norms / _MOST_VARIANCE)
        W, residual = fit(ridges)
        previous, lengths = lengths, np.sqrt(np.einsum("jc,jc->j", W, W))
        smooth = np.vdot(residual, residual) + form.ridge * (lengths @ (lengths / shares))
        scores = np.zeros(form.n_features)
        scores[allowed] = lengths
        yield Relaxed(residual, smooth / 2 + form.lam * lengths.sum(), scores)
        if not (form.ridge or form.lam):
            return
        least /= 2
        lengths = lengths * np.minimum(np.maximum(lengths / previous, 1 / 3), 3) ** _OVER_RELAXATION


def _weighted_ridge(A: Array, B: Array) -> Callable[[Array], tuple[Array, Array]]:
    """From ridges to the minimiser of |AW - B|^2 + sum_j ridges_j |w_j|^2, and its residual."""
    m, f = A.shape
    if f <= m:
        gram, b = A.T @ A, A.T @ B
        return lambda ridges: (W := np.linalg.solve(gram + np.diag(ridges), b), B - A @ W)
    scratch = np.empty_like(A)

    def through_the_rows(ridges: Array) -> tuple[Array, Array]:
        scaled = np.multiply(A, ridges**-0.5, out=scratch)
        residual = np.linalg.solve(scaled @ scaled.T + np.eye(m), B)
        return (residual.T @ A / ridges).T, residual

    return through_the_rows


def _shares(lengths: Array, slots: int) -> Array:
    """The z in (0, 1] summing to `slots` with the least sum of lengths^2 / z."""
    tail_sums = np.sort(lengths).cumsum()[::-1][:slots]
    return np.minimum(lengths / (tail_sums / np.arange(slots, 0, -1)).min(), 1)


def _frank_wolfe(form: Criterion, node: Node, scores: Array | None) -> Iterator[Relaxed]:
    """The box relaxation, by moving towards the best support of the linearised objective."""
    A = form.design.matrix[:, node.free]
    left = form.residual(node.inside)
    lengths = np.ones(A.shape[1]) if scores is None else scores[node.free] + 1e-6
    shares = _shares(lengths, node.slots)
    residual = left - (A * shares) @ A.T
    while True:
        best = np.argsort(-(A * (residual @ A)).sum(axis=0))[: node.slots]
        direction = left - A[:, best] @ A[:, best].T - residual
        curvature = np.sum(direction**2)
        step = np.clip(-np.sum(residual * direction) / curvature, 0, 1) if curvature else 0.0
        residual = residual + step * direction
        shares *= 1 - step
        shares[best] += step
        scores = np.zeros(form.n_features)
        scores[node.free] = shares
        yield Relaxed(residual, float(np.sum(residual**2)), scores)
