"""A box around a witness's duals that holds an exact dual: one with r = sum_i A_i' y_i = 0.

Three corrections make one, and their radii add up.

1. A linear term's dual is its weight times its slope, to one rounding. It must not move again.
2. `correction` moves any dual within those radii, so that N'r = 0 in the free directions N.
3. `_residuals` bounds |r| over the box so far, and `basic_duals` cancels any such r.

Step 2 also makes the sums over a function's groups zero, so step 3 must not move such a dual.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.clock import check_time
from mtlopt.core.evidence import Coordinate
from mtlopt.core.isolation import detached
from mtlopt.linalg.affine import Point, summed, times
from mtlopt.linalg.maps import Sized
from mtlopt.linalg.rounding import UNIT, UPWARD, Rounded, added, gamma, total
from mtlopt.sums.form import Form
from mtlopt.sums.proof.aliasing import NullResiduals, spares_intercepts
from mtlopt.sums.proof.basic_duals import BasicDuals
from mtlopt.sums.proof.correction import Columns
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.task_correction import task_sensitivity
from mtlopt.sums.proof.witness import Witness

T = TypeVar("T")


class Enclosure(NamedTuple):
    """It holds an exact dual. A summand with no radius does not move.

    Attributes:
        linear: The sum of <c, y> over that box.
        aliased: The columns that the convention fixed at 0.
        fixed: Those, and the ones whose dependence is exact.
    """

    duals: Point
    radii: Point
    linear: Rounded
    aliased: tuple[Coordinate, ...] = ()
    fixed: tuple[Coordinate, ...] = ()


class ExactDuals:
    """It keeps what depends on the parts of a witness that seldom change."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._cache: dict[str, tuple[Any, Any]] = {}

    def structure(self, basic: Point) -> tuple[BasicDuals, FreeDirections]:
        def build() -> tuple[BasicDuals, FreeDirections]:
            basic_duals = BasicDuals(self._form, basic)
            return basic_duals, FreeDirections(self._form, basic_duals.free)

        return self._cached("structure", list(basic.items()), build)

    def take_over(self, earlier: "ExactDuals") -> None:
        """From a form that differs as `reweighting` allows. Nothing kept may depend on a weight."""
        self._cache = dict(earlier._cache)

    def lent(self, basic: Point) -> FreeDirections:
        """A copy of the free directions, which spares a repair from finding them again."""
        return detached(self.structure({name: np.array(m, bool) for name, m in basic.items()})[1])

    def enclosure(self, witness: Witness, is_accurate: bool = False) -> Enclosure | None:
        """For a witness that nobody else can change; None if it proves none."""
        form, duals, radii = self._form, dict(witness.duals), dict[str, Array]()
        basic_duals, free = self.structure(witness.basic)
        for s in (s for s in form.summands if s.function.is_linear):
            slope = np.broadcast_to(s.function.gradient(duals[s.name]), s.argument.shape)
            duals[s.name] = s.weight * slope
            radii[s.name] = (UNIT * (s.weight != 1) + gamma(s.roundings)) * np.abs(duals[s.name])
            if s.name in witness.basic or np.any(witness.widths.get(s.name, 0.0)):
                return None
        aliased: tuple[Coordinate, ...] = ()
        if free.shapes:
            if (found := self._free_radii(free, witness, duals, radii, is_accurate)) is None:
                return None
            radii, aliased = _sum(radii, found[0]), found[1]
        residuals, linear = _residuals(form, duals, radii, bool(witness.basic))
        check_time()
        last = basic_duals.radii(residuals)
        if any(s.name in last and s.function.groups is not None for s in form.summands):
            return None
        linear = added(linear, Rounded(0.0, UPWARD * _offsets_within(form, last)))
        radii = {name: UPWARD * radius for name, radius in _sum(radii, last).items()}
        fixed = free.entries(witness.aliasing.fixed) if witness.aliasing and free.shapes else ()
        return Enclosure(duals, radii, linear, aliased, fixed)

    def _free_radii(
        self, free: FreeDirections, witness: Witness, duals: Point, radii: Point, is_accurate: bool
    ) -> tuple[Point, tuple[Coordinate, ...]] | None:
        """Step 2, and what it takes as fixed at 0. A row outside the support is no part of M'y."""
        y, widths = free.joined(duals), free.joined(witness.widths)
        support = (y != 0) | (widths > 0)
        radius = free.joined(radii) if radii else None
        if (aliased := self._aliased(free, witness, support)) is None:
            return None
        is_open = np.ones(free.count, bool)
        if witness.aliasing is not None:
            is_open[witness.aliasing.fixed] = False
        if (tasks := free.by_task) and witness.preconditioner is None:
            if not (kept := tasks.meets(support) & is_open).any():
                return {}, aliased
            key = [tasks, widths, kept]
            found = self._cached("tasks", key, lambda: task_sensitivity(tasks, widths, kept))
            if found is not None:
                return free.split(found.radii(tasks.residual(y, radius, is_accurate))), aliased
        kept = free.columns.meets(support) & is_open
        if not kept.any():
            return {}, aliased
        columns, R = free.columns, witness.preconditioner
        if R is not None and R.shape == (free.count, free.count):
            mask = sp.diags_array(kept.astype(float))
            columns = self._cached(
                "columns",
                [free, kept, R],
                lambda: Columns(*free.times(sp.csr_array(mask @ R @ mask))),
            )
        sensitivity = self._cached(
            "sensitivity", [columns, kept, widths], lambda: columns.sensitivity(widths, kept)
        )
        if sensitivity is None:
            return None
        check_time()
        residual = columns.residual(y, radius, is_accurate)
        return free.split(columns.radii(sensitivity, residual)), aliased

    def _aliased(
        self, free: FreeDirections, witness: Witness, support: Array
    ) -> tuple[Coordinate, ...] | None:
        """None if the convention rejects a null vector."""
        aliasing, form = witness.aliasing, self._form
        if aliasing is None:
            return ()
        if aliasing.vectors.shape[0] != free.count:
            return None

        def build() -> NullResiduals:
            # A vector that is zero in its own column is refused, so no other columns are read.
            read = free.only(np.diff(aliasing.vectors.indptr) > 0) if free.is_large else free
            return NullResiduals(read.uncentred(form), aliasing, free.is_rotated)

        residuals = self._cached("residuals", [free, *aliasing], build)
        if not (residuals.hold(support) & spares_intercepts(aliasing, free.n_constants)).all():
            return None
        # An exact dependence among some of the rows needs no convention, and fixes nothing.
        is_named = residuals.hold(np.ones(len(support), bool)) | ~residuals.are_exact(support)
        return free.entries(aliasing.fixed[is_named & ~free.shifts_rows(aliasing.vectors)])

    def _cached(self, name: str, key: list[Any], build: Callable[[], T]) -> T:
        if name not in self._cache or not _is_same(self._cache[name][0], key):
            self._cache[name] = key, build()
        return self._cache[name][1]


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if sp.issparse(first):
        return _is_same(_parts(first), _parts(second))
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


def _parts(matrix: Matrix) -> list[Any]:
    return [matrix.shape, matrix.indptr, matrix.indices, matrix.data]


def _sum(first: Point, second: Point) -> dict[str, Array]:
    return {**first, **{n: first[n] + a if n in first else a for n, a in second.items()}}


def _residuals(
    form: Form, duals: Point, radii: Point, are_needed: bool
) -> tuple[dict[str, Array], Rounded]:
    """At least |sum A'y| for each variable, and the sum of <c, y>, over a box of duals."""
    sums: dict[str, Any] = dict.fromkeys(form.shapes, 0.0)
    moved, terms, linear = dict(sums), {name: list[Sized]() for name in form.shapes}, []
    for summand in form.summands:
        argument, y = summand.argument, duals[summand.name]
        if not (are_needed or any(node.offset is not None for node in argument.nodes())):
            continue
        sizes = argument.backward_sizes(Sized(np.abs(y)))
        for (node, share), (_, sized) in zip(argument.backward(y), sizes, strict=True):
            check_time()
            for name, factor in node.mix:
                sums[name] = sums[name] + (share if factor == 1 else factor * share)
                terms[name].append(times(factor, sized))
            if node.offset is not None:  # which is itself a rounded difference
                error = gamma(sized.operations) * np.sum(np.abs(node.offset) * sized.size)
                linear += [total(node.offset * share, 2), Rounded(0.0, UPWARD * float(error))]
        if summand.name in radii and are_needed:
            for node, (size, _) in argument.backward_sizes(Sized(radii[summand.name])):
                for name, factor in node.mix:
                    moved[name] = moved[name] + abs(factor) * size
    linear.append(Rounded(0.0, UPWARD * _offsets_within(form, radii)))
    residuals = {
        name: np.broadcast_to(np.abs(sums[name]) + gamma(count) * size + moved[name], shape)
        for name, shape in form.shapes.items()
        for size, count in [summed(terms[name])]
    }
    return residuals, added(*linear)


def _offsets_within(form: Form, radii: Point) -> float:
    """The most that the sum of <c, y> moves within these radii."""
    return sum(
        float(np.sum(np.abs(node.offset) * size))
        for s in form.summands
        if s.name in radii and any(node.offset is not None for node in s.argument.nodes())
        for node, (size, _) in s.argument.backward_sizes(Sized(radii[s.name]))
        if node.offset is not None
    )
