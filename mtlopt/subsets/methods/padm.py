"""The proximal alternating direction method of CIP (Wang, Wei and Zhang, 2017).

It is reconstructed from the paper's prose. With the 0/1 mask p, a copy U of W, its multiplier V, a
penalty b and the step tau = 1 / |A|_2^2:

    U = row_shrink(W - V / b, lam / b)
    W = (W - tau diag(p) A'(A diag(p) W - B) + tau (b U + V)) / (1 + tau (b + ridge))
    p = the k features with the least |a_j w_j' - B|^2;   V -= b (W - U)
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array, positive_integer, positive_number
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.subsets.algebra.standardized import Design
from mtlopt.subsets.check import Searchable
from mtlopt.subsets.form import Form

_SETTLED = 1e-4


@dataclass(frozen=True)
class PadmSettings:
    """`penalty` is b, by default |A|_2^2, and `steps` the most steps to take."""

    penalty: float | None = None
    steps: int = 1000

    def __post_init__(self) -> None:
        positive_integer(self.steps, "steps")
        if self.penalty is not None:
            positive_number(self.penalty, "penalty")


def _obstacle(form: Form) -> str | None:
    return None if form.kind == "regression" else "it solves cip, and not cip_criterion"


def _padm(problem: Searchable, progress: Progress, settings: PadmSettings) -> Steps:
    """Only the last support is proposed."""
    form, limit = problem.form, None
    assert form.kind == "regression"
    if not form.k:
        yield form.candidates
        return None
    design, correlations = form.design, form.correlations.T
    curvature = _squared_spectral_norm(design)
    b, tau = settings.penalty or curvature, 1 / curvature
    W, V = np.zeros(correlations.shape), np.zeros(correlations.shape)
    support = _cheapest(form, form.single_costs)
    for _ in range(settings.steps):
        U = _shrink_rows(W - V / b, form.lam / b)
        columns = design.columns(support)
        moved = W + tau * (b * U + V)
        moved[support] -= tau * (columns.T @ (columns @ W[support]) - correlations[support])
        moved /= 1 + tau * (b + form.ridge)
        # |a_j w_j' - B|^2, less the constant |B|^2.
        misfits = ((design.squared_norms[:, None] * moved - 2 * correlations) * moved).sum(axis=1)
        support = _cheapest(form, misfits)
        V -= b * (moved - U)
        settled = np.linalg.norm(moved - W) <= _SETTLED * np.linalg.norm(moved)
        W = moved
        if settled or progress.seconds_left <= 0:
            break
    else:
        limit = f"steps={settings.steps}"
    yield support
    return limit


def _cheapest(form: Form, costs: Array) -> Array:
    return form.candidates[np.argsort(costs[form.candidates], kind="stable")[: form.k]]


def _shrink_rows(W: Array, threshold: float) -> Array:
    if not threshold:
        return W
    lengths = np.linalg.norm(W, axis=1, keepdims=True)
    return W * (1 - threshold / np.maximum(lengths, threshold))


def _squared_spectral_norm(design: Design) -> float:
    from scipy.sparse.linalg import LinearOperator, eigsh

    m = design.shape[0]
    outer = LinearOperator((m, m), lambda v: design.times(design.correlate(v)), dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(m)
    return float(eigsh(outer, k=1, v0=start, return_eigenvectors=False)[0])


PADM = Method("padm", _padm, _obstacle, PadmSettings)
