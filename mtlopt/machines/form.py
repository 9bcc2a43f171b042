"""A kernel machine, and what its methods propose.

    min Omega(w) + loss(f + b + offset),    f_i = <w, phi_i>,    <phi_i, phi_j> = G_ij

An *example* is one observed label: a row of X in a task. Omega is half the squared norm in the
space of the phi_i, and G_ij = M[t_i, t_j] (k(X_i, X_j) + constant) for the task kernel M. The
constant is 1 if each task has a penalised bias, and otherwise 0.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.explicit import MOST_ENTRIES, MOST_WORK, Explicit
from mtlopt.machines.algebra.features import Features, linear_features

#: A column that is this ill conditioned magnifies the noise in a method's dual point.
ILL_CONDITIONED = 1e10
# In data of up to this many entries, every column is worth twice the precision.
_FEW_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class Machine:
    """The loss has a weight for each example: C times its sample weight.

    Attributes:
        offset: Minus the target, for a loss of the residual; otherwise 0.
        free_bias: Whether b is one unpenalised number for all tasks. Otherwise it is 0.
        learns_margin: Whether it is FrMTL.
        signs: The user's alpha is x times these: the labels, or ones in a regression.
        slot: Each example's position in the flattened array of `shape` that holds that alpha.
    """

    examples: Examples
    loss: Entrywise
    offset: Array
    signs: Array
    slot: Array
    shape: tuple[int, ...]
    free_bias: bool = False
    learns_margin: bool = False

    @cached_property
    def level(self) -> float:
        """Where a free bias is measured from, so that a target far from zero cancels nothing."""
        return -float(np.median(self.offset)) if self.free_bias and self.offset.any() else 0.0

    @cached_property
    def centered(self) -> Array:
        """The offset, for a bias that is measured from `level`."""
        return self.offset + self.level

    @cached_property
    def unit(self) -> float:
        """The size of the scores that the data call for."""
        return max(self.loss.natural_scale, float(np.abs(self.centered).max()))

    @cached_property
    def features(self) -> Features:
        """A linear kernel's own features."""
        return linear_features(self.examples)

    @cached_property
    def curvature_ratio(self) -> float:
        """About how much more the loss curves than the penalty does, along a feature of size 1."""
        loss = float(self.loss.weights.sum()) / (1.0 if self.loss.smooth else self.unit or 1.0)
        return loss * float(self.examples.task_kernel.rough_diagonal.max())

    @cached_property
    def conditioning(self) -> Array:
        """That ratio for each column. It shows where digits are needed; no bound reads it."""
        return self.features.extents**2 * self.curvature_ratio

    @cached_property
    def explicit(self) -> Explicit | None:
        """The features that may be multiplied in twice the precision, if there are any."""
        e, (n, d) = self.examples, (len(self.examples), self.examples.X.shape[1])
        if not e.is_linear:
            return Explicit.of_monomials(e)
        if max(n, e.n_tasks) * d <= _FEW_ENTRIES:
            return Explicit.of_columns(e, np.arange(d))
        most = min(MOST_ENTRIES // max(n, e.n_tasks), math.isqrt(int(MOST_WORK / n)))
        worst = np.argsort(-self.conditioning[:-1])[:most]
        worst = np.sort(worst[self.conditioning[worst] > ILL_CONDITIONED])
        return Explicit.of_columns(e, worst) if len(worst) else None

    def in_user_order(self, values: Array) -> Array:
        """An array shaped like y, with 0 for the labels that are no example."""
        result = np.zeros(self.shape)
        result.ravel()[self.slot] = values
        return result

    def alpha(self, dual: Array) -> Array:
        """x as the user sees it. FrMTL's sums to 1."""
        mass = np.abs(dual).sum() if self.learns_margin else 1.0
        return self.in_user_order(self.signs * dual / (mass or 1.0) + 0.0)


class Blocks(NamedTuple):
    """The part of a model that lies in the exact nodes of a `Split`.

    Attributes:
        is_exact: Marks those nodes.
        coefficients: z, for the scores B z.
        bias: The tasks' penalised biases, where the model has them rounded in its own way.
    """

    is_exact: Array
    coefficients: Array
    bias: Array | None = None


class Proposal(NamedTuple):
    """A dual point, and perhaps a model of its own. Without one, it is the one that x implies.

    Attributes:
        dual: x.
        weights: U, with a row for each task and the penalised bias last. The tasks' weights are
            M U, so their penalty is <U, M U> / 2, which needs no inverse.
        pivots: The examples whose kernel functions U combines; None for explicit features.
        low: Further digits of x, for explicit features.
        coefficients: For those too, M U with more of its digits, as `Explicit` has coefficients.
        groups: With pivots, a label for each example: see `proof/groups.py`.
        blocks: With pivots, a further part of the model. U's rows are then the split's hubs.
    """

    dual: Array
    weights: Array | None = None
    pivots: Array | None = None
    low: Array | None = None
    coefficients: Array | None = None
    groups: Array | None = None
    blocks: Blocks | None = None
