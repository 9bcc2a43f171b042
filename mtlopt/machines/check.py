"""The check of a kernel machine (`form.py`): an upper and a lower bound on its optimum.

The upper bound is the objective of the proposed model. `proof/products.py` encloses that model's
scores and penalty, and x'G x, in whichever representation the proposal has.

By Fenchel's inequality, any x (that sums to zero, if the bias b is free) proves

    -x'G x / 2 - loss*(-x) - <x, offset>.

That x is an exact point near the one proposed. Each entry is a pair of floats, since large features
magnify the last bit of one. With a free bias, one entry is defined as minus the sum of the rest.
The check takes the worst value over the box that holds x, so no size of a minimiser enters it.

FrMTL is min Omega(w) - rho + rho^2 loss(f / rho) for the squared hinge, whose conjugate is
r / 2 - |x|_1, with r = sum x_i^2 / (2 weight_i). The best multiple of x proves
-(x'G x + r) / (2 |x|_1^2).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.evidence import Evidence
from mtlopt.functions.entrywise import Entrywise
from mtlopt.linalg.rounding import UNIT, Rounded, added, gamma, scaled, total
from mtlopt.machines.algebra.compensated import Pair, two_sum
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.form import Blocks, Machine, Proposal
from mtlopt.machines.proof.products import (
    Products,
    implied,
    on_columns,
    on_explicit,
    on_pivots,
    with_blocks,
)

# Rounding that leaves under this share of the tolerance is not worth reducing.
_NEGLIGIBLE = 1e-2
_USUAL_GROUP = 256
_CANCELLATION = (
    "the model is a small difference of large terms: lower C, or centre and scale the features"
)


class Witness(NamedTuple):
    """All that a bound rests on. The exact x is `dual` + `low`.

    Attributes:
        balancing: With a free bias, the example whose x is instead minus the sum of the others.
    """

    dual: Array
    low: Array
    balancing: int | None = None


class Scalars(NamedTuple):
    """The use to make of a model: times `scale`, plus the free `bias`, with FrMTL's `rho`."""

    scale: float = 1.0
    bias: float = 0.0
    rho: float = 1.0


#: Chooses them from a model's scores, their errors and its penalty. It is not trusted.
Chooser = Callable[[Array, Array, float], Scalars]


class Check:
    """The products are `on_pivots` for a Nystrom model, and `implied` for a kernel's x alone.

    Explicit features go `on_columns` or `on_explicit`: first in float64, and again in twice the
    precision where that rounding would matter beside `tol`.
    """

    def __init__(self, machine: Machine, tol: float = 0.0) -> None:
        self._machine, self._tol = machine, tol

    @np.errstate(all="ignore")  # what overflows proves nothing
    def __call__(self, proposal: Proposal, choose: Chooser) -> Evidence:
        machine, examples = self._machine, self._machine.examples
        dual, U, low, V = (
            None if array is None else np.array(array, float)
            for array in (proposal.dual, proposal.weights, proposal.low, proposal.coefficients)
        )
        if dual is None or not _is_sound(dual, len(examples)) or not _is_sound(low, len(examples)):
            return Evidence()
        x = Pair(dual, np.zeros(len(dual)))
        if not examples.is_linear and U is not None and proposal.pivots is not None:
            return self._judged(x, self._on_pivots(dual, U, proposal), choose)
        if not examples.is_linear and (U is None or machine.explicit is None):
            return self._judged(x, implied(examples, dual), choose)
        # For a linear kernel, the explicit features are a copy, which is seldom needed.
        explicit = None if examples.is_linear and V is None and low is None else machine.explicit
        size = machine.features.size if explicit is None else explicit.size
        if not all(_is_sound(A, examples.n_tasks, size) for A in (U, V)):
            return Evidence()
        if explicit is None or low is None:
            if explicit is None or not explicit.is_complete:
                products = on_columns(machine.features, dual, U)
            else:
                products = on_explicit(explicit.plain, None, x, U, V)
            plain = self._judged(x, products, choose)
            is_enough = plain.rounding <= _NEGLIGIBLE * max(self._tol, min(plain.gap, 1.0))
            if (is_enough and plain.point) or (explicit := machine.explicit) is None:
                return plain
        x = two_sum(dual, x.low if low is None else low)
        others = None if explicit.is_complete else machine.features
        evidence = self._judged(x, on_explicit(explicit, others, x, U, V), choose)
        if evidence.dual.value < 0 and not machine.learns_margin:
            # x = 0 does better, so it is not rounding that holds this one back.
            return replace(evidence, dual=Rounded(evidence.bound))
        return evidence

    def _on_pivots(self, dual: Array, U: Array, proposal: Proposal) -> Products | None:
        examples, pivots = self._machine.examples, np.array(proposal.pivots, np.intp).ravel()
        # Any labels make groups. Without them, runs of examples do.
        if (labels := proposal.groups) is None:
            labels = np.arange(len(dual)) // _USUAL_GROUP
        groups, split = np.array(labels, np.intp) % len(dual), None
        if (blocks := proposal.blocks) is not None:
            bias = None if blocks.bias is None else examples.constant * np.array(blocks.bias, float)
            z = np.array(blocks.coefficients, float)
            blocks = Blocks(np.array(blocks.is_exact, bool), z, bias)
            is_sound = _is_sound(z, len(dual)) and _is_sound(bias, examples.n_tasks)
            if not is_sound or not Split.is_valid(examples, blocks.is_exact):
                return None
            examples = (split := Split(examples, blocks.is_exact)).upper
        is_example = (pivots >= 0) & (pivots < len(dual))
        is_sound = _is_sound(U, examples.n_tasks, len(pivots) + 1) and groups.shape == dual.shape
        if not is_sound or not is_example.all():
            return None
        products = on_pivots(NystromBasis(examples, pivots), dual, U, groups)
        if split is None or blocks is None:
            return products
        return with_blocks(products, U, split, dual, blocks)

    def _judged(self, x: Pair, products: Products | None, choose: Chooser) -> Evidence:
        machine = self._machine
        if products is None or not np.isfinite(products.scores + products.radius).all():
            return Evidence()
        chosen = choose(products.scores.copy(), products.radius.copy(), products.penalty.value)
        scale, bias, rho = map(float, chosen)
        bias, rho = bias if machine.free_bias else 0.0, rho if machine.learns_margin else 1.0
        scalars, scores = Scalars(scale, bias, rho), products.scores
        if not (np.isfinite(scalars).all() and scalars.rho > 0):
            return Evidence()
        if products.rescaled is not None:
            products, scalars = products.rescaled(scale), scalars._replace(scale=1.0)
        primal, exact_fit = _primal(machine, products, scalars)
        if not math.isfinite(primal.upper):
            primal = Rounded(math.inf)
        point = {name: scalars.scale * array for name, array in products.model.items()}
        point |= {"b": point["b"] + scalars.bias, "dual": x.high, **products.fixed}
        if machine.learns_margin:
            point["rho"] = np.array(rho)
        bound, balancing = _dual(machine, x, products.squared_norm)
        if not math.isfinite(bound.lower):
            bound = Rounded(-math.inf)
        duals, read = {"alpha": machine.alpha(x.high)}, Witness(*x, balancing)
        shared = {"dual": x.high.copy(), "scores": scores}
        return Evidence(primal, bound, point, duals, exact_fit, _CANCELLATION, shared, witness=read)


def _is_sound(array: Array | None, *shape: int) -> bool:
    return array is None or (array.shape == shape and bool(np.isfinite(array).all()))


def _primal(machine: Machine, products: Products, scalars: Scalars) -> tuple[Rounded, bool]:
    """The model's value, and whether it is a constant that fits exactly."""
    ratio, shift = scalars.scale / scalars.rho, scalars.bias + machine.offset
    z = ratio * products.scores + shift
    radius = abs(ratio) * products.radius + gamma(2) * (np.abs(z) + np.abs(shift))
    if machine.free_bias and machine.examples.constant:
        radius += UNIT * abs(scalars.bias)
    loss = machine.loss.rounded_value(z, radius)
    penalty = scaled(scalars.scale, scaled(scalars.scale, products.penalty))
    if machine.learns_margin:
        return added(
            penalty, scaled(scalars.rho, scaled(scalars.rho, loss)), Rounded(-scalars.rho)
        ), False
    is_constant = scalars.scale == 0 or not any(array.any() for array in products.model.values())
    return added(penalty, loss), is_constant and loss.lower <= 0 and _fits(machine.loss, shift)


def _fits(loss: Entrywise, z: Array) -> bool:
    """Whether every entry's loss is least within the rounding of that entry alone."""
    error = gamma(4) * (np.abs(z) + loss.natural_scale)
    is_least = (loss.each_slope(z - error) <= 0) & (loss.each_slope(z + error) >= 0)
    return loss.nonnegative and bool(is_least.all())


def _dual(machine: Machine, x: Pair, squared_norm: Rounded) -> tuple[Rounded, int | None]:
    """What the exact dual point proves, and the example that balances it."""
    dual, balancing = x.high, None
    # Each exact entry lies between its `near` and its `far`.
    near = far = dual
    if x.low.any():
        far = np.where(x.low != 0, np.nextafter(dual, np.copysign(np.inf, x.low)), dual)
    if machine.free_bias:
        if not np.abs(dual).sum() < math.inf:
            return Rounded(-math.inf), None
        excess = math.fsum([*dual[dual != 0].tolist(), *x.low[x.low != 0].tolist()])
        # The largest entry of that sign gives the excess up, which moves it toward 0.
        sign = math.copysign(1.0, excess)
        j = balancing = int(np.argmax(sign * dual))
        if excess:
            near, far = near.copy(), far.copy()
            near[j] = max(near[j], far[j], key=lambda end: sign * end)
            far[j] = dual[j] - excess - sign * gamma(4) * (abs(dual[j]) + abs(excess))
            squared_norm = _moved(machine.examples, squared_norm, j, (1 + 2 * UNIT) * abs(excess))
    conjugate = _greatest_conjugate(machine.loss, -near, -far)
    if not math.isfinite(conjugate.value):
        return Rounded(-math.inf), balancing
    if machine.learns_margin:
        ridge = total(dual**2 / (2 * machine.loss.weights), 5)
        quadratic, mass = added(squared_norm, ridge), total(np.abs(dual), 2)
        if not mass.lower > 0 or not ridge.value > np.finfo(float).tiny / UNIT:
            return Rounded(-math.inf), None
        value = quadratic.value / (2 * mass.value**2)
        return Rounded(-value, (1 + gamma(6)) * quadratic.upper / (2 * mass.lower**2) - value), None
    # The exact x sums to zero wherever the offset is centred.
    linear = total(dual * machine.centered, 2)
    moved = total((np.abs(near - dual) + np.abs(far - dual)) * np.abs(machine.centered), 4).upper
    cost = added(scaled(0.5, squared_norm), conjugate, linear, Rounded(0.0, moved))
    # The domain's ends are rounded, but (1 - e) x is within them, and proves 1 - e times as much.
    return Rounded(-cost.value, cost.error + gamma(4) * abs(cost.value)), balancing


def _moved(examples: Examples, squared_norm: Rounded, j: int, distance: float) -> Rounded:
    """x'G x once x_j has moved so far, by the triangle inequality."""
    M, own = examples.task_kernel, np.zeros(examples.n_tasks)
    own[examples.task[j]] = distance
    # Twice the computed G_jj is more than the exact one.
    square = 2 * M.absolute_form(own) * (abs(examples.kernel_diagonal[j]) + examples.constant)
    return added(
        squared_norm, Rounded(0.0, square + 2 * math.sqrt(square * abs(squared_norm.upper)))
    )


def _greatest_conjugate(loss: Entrywise, first: Array, second: Array) -> Rounded:
    """Over the box with these corners. Each entry's conjugate is convex, so greatest at an end."""
    one = loss.rounded_conjugate(first)
    if not math.isfinite(one.value) or np.array_equal(first, second):
        return one
    if not math.isfinite((other := loss.rounded_conjugate(second)).value):
        return other
    values = [loss.each_conjugate(loss.per_weight(end)) for end in (first, second)]
    worst = loss.rounded_conjugate(np.where(values[0] >= values[1], first, second))
    return Rounded(worst.value, worst.error + one.error + other.error)
