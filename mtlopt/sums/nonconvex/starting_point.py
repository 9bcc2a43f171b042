"""A start for products of blocks. Zero is a stationary point of each, so it will not do.

Each product is fitted as one free block under a slight ridge, and the fit is split between its two
operands. The blocks are the feasible ones that come nearest to those operands.
"""

from collections.abc import Callable, Mapping

import numpy as np

from mtlopt.arrays import Array
from mtlopt.language.expressions import Block, MatrixProduct, Product
from mtlopt.language.layout import Layout
from mtlopt.language.penalties import ridge
from mtlopt.language.staging import Staging, lifted
from mtlopt.language.statement import Statement
from mtlopt.language.terms import Term, names_in
from mtlopt.language.traversal import operands_of, shape_of
from mtlopt.linalg.rounding import added
from mtlopt.sums.partitioned.program import PartitionedSum, convex_sum, with_placeholders
from mtlopt.sums.program import Sum

# The ridge costs this share of the objective at zero, where one row is large enough to explain it.
_SLIGHT = 1e-2
# A part of a factor that the fit leaves at zero starts at this share of the largest.
_SEED = 1e-2
_SCALES = 2.0 ** np.arange(-40, 41)


def first_point(
    staging: Staging, minimiser: Callable[[Sum | PartitionedSum], Mapping[str, Array]]
) -> dict[str, Array]:
    point = {name: np.zeros(shape) for name, shape in staging.shapes.items()}
    if not staging.factors:
        return point
    layout, factors = staging.layout, set(staging.factors)
    terms, products = lifted(staging.unfolded(), layout)
    own = [t for t in lifted(staging.constraints, layout)[0] if names_in(t) <= factors]
    constrained = {name for term in own for name in names_in(term)}
    terms = [term for term in terms if not names_in(term) <= factors]
    ridges = _slight_ridges(with_placeholders(terms, layout), products, layout)
    fit = minimiser(convex_sum([*terms, *ridges], layout))
    point |= {name: fit[name] for name in point if name in fit}
    while products and fit:  # more than once where an operand is itself a product
        nearness = [
            ridge(operand - target)
            for name, product in products.items()
            for operand, target in zip(
                operands_of(product), _split(product, fit[name], layout, constrained), strict=True
            )
        ]
        terms, products = lifted([*nearness, *own], layout)
        fit = minimiser(Sum(terms, layout))
        point |= {name: fit[name] for name in factors if name in fit}
    return _balanced(staging, point)


def _slight_ridges(
    terms: list[Term], products: Mapping[str, Product], layout: Layout
) -> list[Term]:
    """In the problem's own units. They give a minimum where the factors' penalties did."""
    form = Statement(terms, layout).form
    zero = form.zeros()
    costs = np.array([s.weight * s.function.value(s.argument(zero)) for s in form.summands])
    level = float(np.abs(costs[np.isfinite(costs)]).sum()) or 1.0
    ridges: list[Term] = []
    for name in products:
        shape = form.shapes[name]
        scaled = Block(name, shape=shape) / form.sizes[name]
        ridges.append(_SLIGHT * level / np.prod(shape[1:]) * ridge(scaled))
    return ridges


def _split(
    product: Product, fit: Array, layout: Layout, constrained: set[str]
) -> tuple[Array, Array]:
    """Two operands of about equal size, whose product is near the fit."""
    operands = operands_of(product)
    left, right = (shape_of(operand, layout) for operand in operands)
    if isinstance(product, MatrixProduct):
        L, R = _leading_factors(fit.reshape(int(np.prod(left[:-1])), -1), left[-1])
        return L.reshape(left), R.reshape(right)
    # The operand that is broadcast, or else the one that is constrained, gets the magnitudes.
    ranks = [(np.prod(shape_of(s, layout)), constrained.isdisjoint(s.names)) for s in operands]
    first, second = (left, right) if ranks[0] <= ranks[1] else (right, left)
    magnitudes = _seeded(_averaged(fit**2, first) ** 0.25)
    rest = _averaged(fit / magnitudes, second)
    return (magnitudes, rest) if ranks[0] <= ranks[1] else (rest, magnitudes)


def _leading_factors(fit: Array, k: int) -> tuple[Array, Array]:
    U, values, Vt = np.linalg.svd(fit, full_matrices=False)
    signs = np.where(U.sum(axis=0) < 0, -1.0, 1.0)  # so that more survives L >= 0
    U, Vt, spare = (U * signs)[:, :k], (Vt.T * signs).T[:k], max(k - len(values), 0)
    generator = np.random.default_rng(0)
    U = np.hstack([U, generator.random((len(U), spare)) / np.sqrt(len(U))])
    Vt = np.vstack([Vt, generator.random((spare, Vt.shape[1])) / np.sqrt(Vt.shape[1])])
    roots = _seeded(np.sqrt(np.pad(values[:k], (0, spare))))
    return U * roots, roots[:, None] * Vt


def _seeded(sizes: Array) -> Array:
    return np.maximum(sizes, _SEED * sizes.max() or 1.0)


def _averaged(array: Array, shape: tuple[int, ...]) -> Array:
    """Over the axes along which that shape is broadcast."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    return array.mean(axis=tuple(k for k, n in enumerate(padded) if n == 1)).reshape(shape)


def _balanced(staging: Staging, point: dict[str, Array]) -> dict[str, Array]:
    """c L and S / c have one product: take the c that their penalties like best, if one is."""
    if len(staging.turns) != 2:
        return point

    def rescaled(c: float) -> dict[str, Array]:
        up, down = staging.turns
        return {n: x * (c if n in up else 1 / c if n in down else 1) for n, x in point.items()}

    def cost(c: float) -> float:
        return added(*staging.defined_values(rescaled(c), on_factors).values()).value

    on_factors = [term for term in staging.terms if names_in(term) <= set(staging.factors)]
    on_factors = [term for term in on_factors if any(names_in(term) <= t for t in staging.turns)]
    costs = np.array([cost(c) for c in _SCALES])
    best = rescaled(_SCALES[costs.argmin()])
    has_bottom = costs.min() < min(costs[0], costs[-1])
    return best if has_bottom and staging.is_plainly_feasible(best) else point
