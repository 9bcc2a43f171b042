"""The proximal alternating direction method of CIP (Wang, Wei and Zhang, 2017).

It is reconstructed from the paper's prose. With the 0/1 mask p, a copy U of W, its multiplier V, a
penalty parameter b and the step tau = 1 / |A|_2^2:

    U = row_shrink(W - V / b, lam / b)
    W = (W - tau diag(p) A'(A diag(p) W - B) + tau (b U + V)) / (1 + tau (b + ridge))
    p = the k features with the least |a_j w_j' - B|^2;   V -= b (W - U)
"""

from dataclasses import dataclass

import numpy as np

from mtlopt.arrays import Array, positive_integer, positive_number
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.functions.norms import row_norms, shrinkage
from mtlopt.subsets.algebra.standardized import Design
from mtlopt.subsets.form import Form


@dataclass(frozen=True)
class Settings:
    """`penalty` is b, by default |A|_2^2. It ends after `steps`, or a relative `change` in W."""

    penalty: float | None = None
    steps: int = 1000
    change: float = 1e-4

    def __post_init__(self) -> None:
        positive_integer(self.steps, "steps")
        positive_number(self.change, "change")
        if self.penalty is not None:
            positive_number(self.penalty, "penalty")


def _obstacle(form: Form) -> str | None:
    return None if form.kind == "regression" else "it solves cip, and not cip_criterion"


def _padm(form: Form, progress: Progress, settings: Settings) -> Steps[Array]:
    """Only the last support is proposed."""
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
        U = W - V / b
        U *= shrinkage(row_norms(U), form.lam / b)[:, None]
        columns = design.columns(support)
        moved = W + tau * (b * U + V)
        moved[support] -= tau * (columns.T @ (columns @ W[support]) - correlations[support])
        moved /= 1 + tau * (b + form.ridge)
        # |a_j w_j' - B|^2, less the constant |B|^2.
        misfits = ((design.squared_norms[:, None] * moved - 2 * correlations) * moved).sum(axis=1)
        support = _cheapest(form, misfits)
        V -= b * (moved - U)
        settled = np.linalg.norm(moved - W) <= settings.change * np.linalg.norm(moved)
        W = moved
        if settled or progress.seconds_left <= 0:
            yield support
            return None
    yield support
    return f"steps={settings.steps}"


def _cheapest(form: Form, costs: Array) -> Array:
    return form.candidates[np.argsort(costs[form.candidates], kind="stable")[: form.k]]


def _squared_spectral_norm(design: Design) -> float:
    from scipy.sparse.linalg import LinearOperator, eigsh

    m = design.shape[0]
    outer = LinearOperator((m, m), lambda v: design.times(design.correlate(v)), dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(m)
    return float(eigsh(outer, k=1, v0=start, return_eigenvectors=False)[0])


PADM = Method("padm", _padm, _obstacle, Settings)
