"""The methods that the study compares, behind one interface."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

import mtlopt as mo
from formulations.cip import baselines
from mtlopt import formulations as F
from mtlopt.arrays import Array
from mtlopt.formulations.selection import cip_ranking

Setting: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Selector:
    """`rank(Z, C, count, **setting)` gives `count` features, best first.

    Attributes:
        settings: The grid to tune over. Where nothing is tuned, its middle is used.
        sized: Whether it solves a problem of its own for each number of features, `k`.
    """

    rank: Callable[..., Array]
    settings: tuple[Setting, ...] = ({},)
    sized: bool = False

    @property
    def untuned(self) -> Setting:
        return self.settings[len(self.settings) // 2]

    def choose(self, Z: Array, C: Array, sizes: Sequence[int], setting: Setting) -> list[Array]:
        """A support of each size."""
        if self.sized:
            return [self.rank(Z, C, k, k=k, **setting) for k in sizes]
        order = self.rank(Z, C, max(sizes), **setting)
        return [order[:k] for k in sizes]

    def order(self, Z: Array, C: Array, k: int) -> Array:
        """All features, best first, when k are wanted."""
        return self.rank(Z, C, Z.shape[1], **self.untuned, **({"k": k} if self.sized else {}))


def _cip(
    Z: Array,
    C: Array,
    count: int,
    k: int,
    space: str,
    ridge: float,
    method: str = "auto",
    strength: float = 0.0,
) -> Array:
    """`strength` is lam, as a share of the largest class profile's length."""
    lam = strength * np.linalg.norm(C.T @ Z / len(Z), axis=0).max()
    with warnings.catch_warnings():
        # Both are findings of the study: two classes in class space, and PADM's step limit.
        warnings.filterwarnings("ignore", "with two classes")
        warnings.simplefilter("ignore", mo.LimitWarning)
        problem = F.cip(Z, C, k, lam, ridge, space)
        support = problem.solve(method=method).support
    return support if len(support) == count else cip_ranking(problem, support)[:count]


def _strengths(*values: float) -> tuple[Setting, ...]:
    return tuple({"strength": value} for value in values)


PADM, CLASS_SPACE, SAMPLE_SPACE = "CIP, PADM", "CIP, class space", "CIP, sample space"

SELECTORS = {
    PADM: Selector(
        partial(_cip, space="class", ridge=0, method="padm"), _strengths(0, 0.03, 0.2), sized=True
    ),
    CLASS_SPACE: Selector(partial(_cip, space="class", ridge=0.1), sized=True),
    SAMPLE_SPACE: Selector(partial(_cip, space="sample", ridge=1), sized=True),
    "Fisher score": Selector(baselines.fisher),
    "Laplacian score": Selector(baselines.laplacian),
    "SPEC": Selector(baselines.spec),
    "SPFS": Selector(baselines.spfs),
    "mRMR": Selector(baselines.mrmr),
    "ReliefF": Selector(baselines.relieff),
    "MSMTFL": Selector(baselines.msmtfl, _strengths(0.05, 0.15, 0.4)),
}
MULTI_LABEL = (PADM, CLASS_SPACE, SAMPLE_SPACE, "SPEC", "SPFS")
