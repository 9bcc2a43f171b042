"""How far an answer breaks a constraint, entry by entry.

An entry's miss counts as a share of that entry's own terms, the larger of |A| |x| and |c|. Where
c is 0, as in x >= 0, a solver's near-zeros would then miss by all their size. So only there, each
x_j counts as at least the size that the data suggest for it. These sizes are guesses, and excuse no
miss that changes the objective: `Assessment.against` sees to that.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.affine import Point
from mtlopt.sums.algebra.enclosures import own_terms
from mtlopt.sums.form import Form, Summand
from mtlopt.verification.examiner import Violation

# A short column suggests a huge entry, beside which any miss is negligible. So no entry counts as
# more than this many times the largest in the answer.
_MOST_ABOVE_LARGEST = 1e3
# Projecting a point this far out finds a box's bounds. A cone also holds a point this much longer.
_FAR, _LONGER = 1e100, 2.0**40


def floored_sizes(x: Array, suggested: Array) -> Array:
    """The size that each entry counts as, in a constraint with no constant."""
    largest = max(np.abs(x).max(), suggested.min())
    return np.maximum(np.abs(x), np.minimum(suggested, _MOST_ABOVE_LARGEST * largest))


def beyond_box(x: Array, lower: Array | float, upper: Array | float) -> float:
    """The worst miss among entries that share one unit, as dual weights do."""
    nearest = np.clip(x, lower, upper)
    own = np.where(nearest != 0, np.maximum(np.abs(x), np.abs(nearest)), np.abs(x).max())
    return float(_shares(np.abs(x - nearest), own).max())


def violations(form: Form, constraints: Sequence[Summand], x: Point) -> Iterator[Violation]:
    """Of a sum's constraints, at a point in the form's variables."""
    values = {s: s.argument(x) for s in constraints}
    nearest = {s: s.function.project(z) for s, z in values.items()}
    if not (broken := [s for s in constraints if (values[s] != nearest[s]).any()]):
        return
    zero = {name: np.zeros(value.shape) for name, value in x.items()}
    sizes = {name: np.abs(value) for name, value in x.items()}
    own = {s: own_terms(s.argument.linear, sizes) for s in constraints}
    suggested = {name: form.sizes[name] + zero[name] for name in x}
    constants = {s: _constants(s, values[s], nearest[s], s.argument(zero)) for s in constraints}
    for s, (near, far) in constants.items():
        # No entry is negligible at a size that would matter to a constraint with a constant.
        constant = np.where(near > 0, near, far)
        weights = _shares(1.0 * (constant > 0), np.maximum(own[s], constant)) ** 2
        for name, squares in s.argument.column_squares(weights).items():
            suggested[name] = 1 / np.maximum(1 / suggested[name], np.sqrt(squares))
    counted = {name: floored_sizes(x[name], suggested[name]) for name in x}
    for s in broken:
        miss, constant = np.abs(values[s] - nearest[s]), constants[s][0]
        floored = own_terms(s.argument.linear, counted)
        terms = np.where(constant > 0, np.maximum(own[s], constant), floored)
        shares = _shares(miss, np.maximum(terms, miss))
        worst = np.unravel_index(shares.argmax(), shares.shape)
        text = f"It breaks {s.term} by {miss[worst]:.2g} in one entry"
        yield Violation(float(shares[worst]), f"{text}, a relative {shares[worst]:.2g}.")


def _constants(summand: Summand, z: Array, nearest: Array, offset: Array) -> tuple[Array, Array]:
    """|c| in each entry's nearer bound, and in its other. It is 0 where there is no bound."""
    function = summand.function
    if function.bounds:
        ends = [function.project(np.full(z.shape, end)) for end in (-_FAR, _FAR)]
        lower, upper = (np.where(np.abs(end) < _FAR, np.abs(end - offset), 0.0) for end in ends)
        is_low = nearest - ends[0] <= ends[1] - nearest
        return np.where(is_low, lower, upper), np.where(is_low, upper, lower)
    # A curved set's entries are tied together, so each has the size of them all.
    is_cone = np.allclose(function.project(z * _LONGER), nearest * _LONGER, atol=0)
    size = np.linalg.norm(offset) + np.linalg.norm(nearest) * (not is_cone)
    return np.full(z.shape, size), np.zeros(z.shape)


def _shares(parts: Array, wholes: Array) -> Array:
    return np.divide(parts, wholes, out=np.zeros(parts.shape), where=parts > 0)
