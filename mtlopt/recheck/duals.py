"""From float duals to exact ones, which meet sum_i A_i' y_i + g = 0.

No floats meet those equations. So the witness names a basis, as the simplex method would: for each
equation, one entry of the duals. Those entries are computed afresh, as balls that hold the
exact solution. Every other entry is exact already.
"""

import bisect
import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from flint import arb

from .archive import Spec, balls, indices
from .arithmetic import MOST_ENTRIES, UNIT, ZERO, Balls, largest, total
from .maps import Affine
from .matrices import solved
from .verdicts import assume, expect, require, within

MOST_BLOCK = 2_000
Equations = dict[int, dict[int, arb]]


def exact_duals(arguments: list[Affine], duals: list[Balls], g: Balls, basis: Spec) -> list[Balls]:
    """They may miss the equations of variables that a null vector fixes at 0."""
    starts = [0, *itertools.accumulate(argument.size for argument in arguments)]
    residual, y = g.copy(), np.concatenate(duals)
    for argument, dual in zip(arguments, duals, strict=True):
        argument.add_adjoint(dual, residual)
    entries = indices(basis["entries"], len(y), distinct=True).tolist()
    chosen = indices(basis["equations"], len(g), distinct=True).tolist()
    equations, terms = defaultdict[int, dict[int, arb]](dict), 0
    for entry in entries:
        which = bisect.bisect(starts, entry) - 1
        for j, value in arguments[which].row(entry - starts[which]):
            within(terms := terms + 1, MOST_ENTRIES, "terms in its basis")
            equations[j][entry] = equations[j].get(entry, ZERO) + value
    fixed = _fixed(basis["null_vectors"], len(g))
    for j in set(range(len(g))).difference(chosen, fixed):
        is_met = residual[j] == 0 and all(value == 0 for value in equations[j].values())
        require(is_met, "its duals do not sum to zero")
    system, pivots = {j: equations[j] for j in chosen}, list(zip(entries, chosen, strict=True))
    for entry, change in _solution(system, -residual, pivots, basis["blocks"].tolist()).items():
        y[entry] += change
    duals = np.split(y, starts[1:-1])
    for vector in basis["null_vectors"]:
        _require_null(arguments, duals, g, vector)
    return duals


def _solution(equations: Equations, rhs: Balls, pivots: list, blocks: list) -> dict[int, arb]:
    """Gaussian elimination on the first pivots. The rest must then form independent blocks."""
    first, fill = len(pivots) - sum(blocks), 0
    expect(min(blocks, default=1) > 0 <= first, "the blocks of its basis have impossible sizes")
    within(max(blocks, default=0), MOST_BLOCK, "equations in one dense block")
    users, eliminated, changes = defaultdict(set), [], dict[int, arb]()
    for j, equation in equations.items():
        for entry in equation:
            users[entry].add(j)
    for entry, j in pivots[:first]:
        equation = equations.pop(j)
        require((pivot := equation.pop(entry, ZERO)) != 0, "the basis of its duals is singular")
        eliminated.append((entry, j, pivot, equation))
        for k in filter(equations.__contains__, users.pop(entry)):
            within(fill := fill + len(equation), MOST_ENTRIES, "terms in its basis")
            factor = equations[k].pop(entry) / pivot
            rhs[k] -= factor * rhs[j]
            for other, value in equation.items():
                equations[k][other] = equations[k].get(other, ZERO) - factor * value
                users[other].add(k)
    for start, stop in itertools.pairwise(itertools.accumulate(blocks, initial=first)):
        entries, chosen = zip(*pivots[start:stop], strict=True)
        square = np.array([[equations[j].pop(entry, ZERO) for entry in entries] for j in chosen])
        is_independent = all(value == 0 for j in chosen for value in equations[j].values())
        require(is_independent, "the blocks of its basis are not independent")
        solution = solved(square, rhs[list(chosen), None], "the basis of its duals")
        changes.update(zip(entries, solution.ravel(), strict=True))
    for entry, j, pivot, equation in reversed(eliminated):
        changes[entry] = (rhs[j] - sum(v * changes[e] for e, v in equation.items())) / pivot
    return changes


def _fixed(vectors: list[Spec], size: int) -> dict[int, int]:
    """If the vectors are triangular, some sum of them moves any x to 0 at every fixed place."""
    rank = {int(indices(vector["fixes"], size)): i for i, vector in enumerate(vectors)}
    for i, vector in enumerate(vectors):
        places = indices(vector["places"], size, distinct=True)[vector["values"] != 0].tolist()
        first = min((rank[j] for j in places if j in rank), default=None)
        require(first == i, "its null vectors are not independent")
    return rank


def _require_null(arguments: list[Affine], duals: list[Balls], g: Balls, vector: Spec) -> None:
    """Check a null vector n that fixes column j, on the rows whose dual is not zero.

    It needs |A n| <= 16 u |A| |n| entry by entry, and |A n| <= sqrt(u) |A_j n_j| in length. If A n
    is exactly zero, the dropped equation follows from the others, and nothing is assumed.
    A rotated row may miss by 256 u times the greatest |A| |n| among such rows.
    """
    rows: dict[Any, tuple[arb, arb, arb]] = defaultdict(lambda: (ZERO, ZERO, ZERO))

    def add(row: tuple, term: arb, is_own: bool) -> None:
        image, size, own = rows[row]
        rows[row] = image + term, size + abs(term), own + term if is_own else own

    for j, n in zip(vector["places"].tolist(), balls(vector["values"]), strict=True):
        add((False, "g"), g[j] * n, is_own := j == vector["fixes"])
        for A, y in zip(arguments, duals, strict=True):
            for i, a in ((i, a) for i, a in A.column(j) if not y[i].is_zero()):
                add((A.is_rotated, A, i), a * n, is_own)
    image, size, own = (np.fromiter(each, object) for each in zip(*rows.values(), strict=True))
    is_rotated, name = np.array([row[0] for row in rows]), ascii(vector["name"])[1:-1]
    allowed = UNIT * (16 * size + 256 * largest([ZERO, *size[is_rotated]]) * is_rotated)
    require(abs(image) <= allowed, f"{name} does not depend on the other columns")
    require(total(image * image) <= UNIT * total(own * own), f"{name} is idle in its null vector")
    if not (image == 0).all():
        assume(f"{name} is fixed at 0, as it depends on other columns to within rounding")
