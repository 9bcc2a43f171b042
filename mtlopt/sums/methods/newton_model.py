"""A smooth loss f of each task's predictions, as the sum of squares that matches it at some z_k.

    f(z) ~ |z - z_k + g / h|^2_h / 2 + constant,     for the slopes g and the curvatures h at z_k

ADMM takes a sum of squares through each task's d x d matrix X'h X, so its iterations never touch
the rows. Now and then z_k moves toward the latest z, and ADMM goes on from where it was. That is
proximal Newton (Lee, Sun and Saunders, 2014), with inexact steps.

At the model's minimiser z_k + D, the other terms rise by no more than -<g, D> - |D|^2_h. So the
objective falls for as long as  <f'(z_k + t D) - g, D>  <  |D|^2_h,  a test that needs the loss
alone. Each task finds its own t, so that a few hard ones do not hold up the rest.
"""

import math

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.clock import check_time
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.affine import Point
from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import ThroughDesign, as_fit

# A step may pass the least point on its line by this factor. Near the end it then has length 1.
_OVERSHOOT = 1.5
_MOST_HALVINGS = 60
_SHARE_OF_GAP, _SHARE_OF_RESIDUAL = 0.1, 0.03
_MOST_ENTRIES = 50_000_000
# Where a few matrices X'h X cost less than a prox of every prediction in every iteration. A sparse
# task's matrix has an overhead of about so many rows.
_MANY_PREDICTIONS, _FEW_FEATURES, _SPARSE_OVERHEAD = 5000, 150, 200
# A piecewise quadratic loss has a quick prox, and needs more models.
_MORE_PREDICTIONS, _FEWER_FEATURES = 50_000, 40


def has_model(summand: Summand) -> bool:
    function, fit = summand.function, as_fit(summand.argument)
    is_curved = function.smooth and function.squares is None and not function.is_linear
    if not (fit and is_curved and isinstance(function, Entrywise) and summand.branch is None):
        return False
    d, T = fit.design.source
    return not function.extended_valued and T * d**2 <= _MOST_ENTRIES


def is_worth_a_model(summand: Summand) -> bool:
    if (count := math.prod(summand.argument.shape)) < _MANY_PREDICTIONS or not has_model(summand):
        return False
    design = summand.argument.routes[0].map
    assert isinstance(design, Design)
    d, T = design.source
    least = _SPARSE_OVERHEAD if sp.issparse(design.X) else d if design.task is None else 0
    if getattr(summand.function, "segments", None):
        return d <= _FEWER_FEATURES and count >= max(least * T, _MORE_PREDICTIONS)
    return d <= _FEW_FEATURES and count >= least * T


class NewtonModel(ThroughDesign):
    """`output` is z - z_k + g / h, and the weights are h / 2.

    Attributes:
        steps: How many times it has been made.
    """

    def __init__(self, form: Form, summand: Summand, start: Point) -> None:
        fit, function = as_fit(summand.argument), summand.function
        assert fit is not None and isinstance(function, Entrywise)
        super().__init__(form, summand, fit, np.ones(()))
        self._function, self._own_offset, self.steps = function, self.offset, 0
        self._loss_weight = summand.weight
        self._prepared: list[Array] = []
        z = summand.argument(start)
        if function.has_prox and not any(start[name].any() for name in summand.argument.names):
            z = function.each_prox(z, 1.0)  # nearer the data, as a count's logarithm is
        self._expand(z, function.gradient(z))

    def prepare(self, precisions: list[Array]) -> None:
        if self._prepared and all(map(np.array_equal, precisions, self._prepared)):
            return
        super().prepare(precisions)
        self._prepared = precisions
        self._precision = 2 * self._loss_weight * precisions[0] if precisions else np.inf

    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]:
        self._latest = super().__call__(sources, target)
        return self._latest

    def dual(self) -> Array:
        """The model's gradient, which balances the other terms' duals; else the loss's own."""
        z = self._argument()
        return self._loss_weight * self._inside(self._slopes(z), self._function.gradient(z))

    @np.errstate(over="ignore", invalid="ignore")  # a step may overshoot, to inf
    def is_close(self, tol: float, residual: float, is_final: bool) -> bool:
        """Whether it adds little to the duality gap, and `dual` little to ADMM's residual.

        Before a final proposal that is judged by `tol`, and until then by the residual too.
        """
        z, function = self._argument(), self._function
        modelled, true = self._slopes(z), function.gradient(z)
        curvatures = np.maximum(2 * self._weights, function.curvature(z))
        gap = np.sum((modelled - true) ** 2 / (2 * curvatures + (curvatures == 0)))
        hidden = 0.0 if is_final else residual**2 / self._loss_weight
        if not gap <= _SHARE_OF_GAP * max(tol * function.value(z), hidden) < np.inf:
            return False
        if not (left := self._inside(modelled, true) - modelled).any():
            return True
        unbalanced = self._loss_weight * self.design.adjoint(left)
        most = residual * (_SHARE_OF_RESIDUAL if is_final else 1.0)
        return bool(np.sum(unbalanced**2 / self._precision) <= most**2)

    @np.errstate(over="ignore", invalid="ignore")
    def step(self) -> None:
        """Move z_k toward the latest point. Call `prepare` next."""
        design, step = self.design, self._argument() - self._z
        most = _OVERSHOOT * design.task_sums(2 * self._weights * step**2)
        lengths = np.ones(len(most))
        for _ in range(_MOST_HALVINGS):
            check_time()
            g = self._function.gradient(z := self._z + design.spread(lengths) * step)
            if (is_short := design.task_sums((g - self._g) * step) <= most).all():
                break
            lengths[~is_short] /= 2
        self._expand(z, g)

    def _expand(self, z: Array, g: Array) -> None:
        h = np.broadcast_to(self._function.curvature(z), z.shape)
        self._z, self._g, self._weights, self.steps = z, g, h / 2, self.steps + 1
        self._prepared = []
        self.offset = self._own_offset - z + g / (h + (h == 0))

    def _argument(self) -> Array:
        return self._fitted(self._latest) + self._own_offset

    def _slopes(self, z: Array) -> Array:
        return self._g + 2 * self._weights * (z - self._z)

    def _inside(self, modelled: Array, true: Array) -> Array:
        least, most = self._function.slopes
        u = self._function.per_weight(modelled)
        return np.where((least < u) & (u < most), modelled, true)
