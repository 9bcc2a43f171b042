"""Quadratic forms as sums of squares, with those that are convex only together lowered together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array, dense
from mtlopt.functions.function import Function
from mtlopt.functions.residuals import Refactored
from mtlopt.language.curvature import has_curvature_in, is_same, least_curvature, less_ridge
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.maps import RightProduct
from mtlopt.linalg.quadratic_roots import NEGLIGIBLE, root_of
from mtlopt.sums.form import Summand

# The loss keeps this share of its least curvature, without which its new targets would be infinite.
_KEPT = 1e-4
_REASON = (
    "is nearly singular, and its last bits decide how it curves: add a ridge on the same "
    "block, or write it as ridge(W @ L) for a factor L"
)


@dataclass(frozen=True, eq=False)
class Quadratic(Function):
    """tr(z R z'), until `convexified` has factored it.

    Attributes:
        sizes: With `operations`, what bounds the error of R, as in `Sized`.
    """

    R: Array
    sizes: Array
    operations: int = 0


def convexified(summands: Sequence[Summand]) -> tuple[tuple[Summand, ...], set[str]]:
    """The same sum with every function convex, and the terms that were lowered together.

    An R that is indefinite, or too nearly so to prove otherwise, is added to the other quadratics
    that treat every row of its block alike. What is still missing, mu I, comes from a squared loss,
    since |X w - y|^2 - mu |w|^2 is again a sum of squares while mu is below X'X's least eigenvalue.
    """
    summands, merged = list(summands), set[str]()
    forms = {s: s.function for s in summands if isinstance(s.function, Quadratic)}
    alone = {s: _factored(s, form) for s, form in forms.items() if _least(form.R) >= 0}
    for form in forms:
        if form in summands and _relative_error(alone.get(form)) > NEGLIGIBLE:
            changed = _together(form, summands)
            worst = max(_relative_error(new) for new in changed.values() if new)
            if form not in alone or worst < _relative_error(alone[form]):
                summands = [new for s in summands if (new := changed.get(s, s))]
                merged |= {summand.term for summand in changed}
    return tuple(alone.get(s, s) for s in summands), merged


def _together(form: Summand, summands: list[Summand]) -> dict[Summand, Summand | None]:
    """What takes the place of the form, of the quadratics that join it, and of any loss."""
    alike = {s: each for s in summands if (each := _as_right(s, form.argument))}
    R = np.sum([s.weight * each.R for s, each in alike.items()], axis=0)
    sizes = np.sum([s.weight * each.sizes for s, each in alike.items()], axis=0)
    operations = max(each.operations for each in alike.values()) + len(alike)
    changed: dict[Summand, Summand | None] = dict.fromkeys(alike)
    whole = replace(form, weight=1.0)
    if not (needed := max(-_least(R), 0.0)):
        changed[form] = _factored(whole, Quadratic(R, sizes, operations))
        if _relative_error(changed[form]) <= NEGLIGIBLE:
            return changed
    loss = next(
        (s for s in summands if s not in alike and has_curvature_in(s, form.argument)), None
    )
    has = loss.weight * least_curvature(loss) if loss else 0.0
    if needed > (1 - _KEPT) * has:
        own = form.weight * alike[form].R
        raise ValueError(_refusal(form, R - own, own, (1 - _KEPT) * has))
    if loss is None or not has:
        return changed
    # The form also gets a tenth of what is left over, so that neither of the two is singular.
    mu = (needed + min((has - needed) / 10, sizes.max())) / loss.weight
    shift = loss.weight * mu * np.eye(len(R))
    shifted = _factored(whole, Quadratic(R + shift, sizes + shift, operations + 1))
    return changed | {form: shifted, loss: less_ridge(loss, mu)}


def _factored(summand: Summand, form: Quadratic) -> Summand:
    L, weights, misfit, differences = root_of(form.R, form.sizes, form.operations)
    function = Refactored(
        *misfit, original=form.R, reason=f"the R of {summand.term} {_REASON}", weights=weights
    )
    product = RightProduct(L, summand.argument.shape[0], differences=differences)
    return replace(summand, function=function, argument=summand.argument.through(product))


def _relative_error(summand: Summand | None) -> float:
    return summand.function.relative_error if summand else math.inf


def _least(R: Any) -> float:
    """The least eigenvalue; 0 if it is within rounding of that."""
    values = np.linalg.eigvalsh(R)
    return float(values[0]) if abs(values[0]) > 4 * len(R) * EPSILON * np.abs(values).max() else 0.0


def _as_right(summand: Summand, block: Affine) -> Quadratic | None:
    """Its R, if the summand is exactly tr(block R block')."""
    function, argument = summand.function, summand.argument
    if isinstance(function, Quadratic):
        return function if is_same(argument, block) else None
    if (
        function.squares is None
        or function.relative_error
        or function.squares.shape[:-1] not in ((), (1,))
    ):
        return None
    if is_same(argument, block):
        R = np.eye(block.shape[1]) * function.squares
        return Quadratic(R, R)
    if len(argument.routes) == 1 and not argument.mix and argument.offset is None:
        outer, own = argument.routes[0]
        if outer.right is not None and is_same(own, block):
            B = dense(outer.right)
            R, sizes = (A * function.squares @ A.T for A in (B, np.abs(B)))
            return Quadratic((R + R.T) / 2, sizes, int(np.count_nonzero(B, axis=1).max()) + 2)
    return None


def _refusal(form: Summand, rest: Any, own: Array, curvature: float) -> str:
    low, high, floor = 0.0, 1.0, rest + curvature * np.eye(len(own))
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _least(floor + middle * own) >= 0 else (low, middle)
    largest = 0.0 if low < 1e-9 else low * form.weight * (1 - _KEPT)
    return (
        f"{form.term} makes the sum non-convex: its R has the eigenvalue "
        f"{_least(own) / form.weight:.3g}, and the other quadratics make up for that only up to a "
        f"weight of {largest:.5g}, not {form.weight:g}. Lower it, or add a ridge"
    )
