"""Maxima, bounds and constants. Each branch g_k is a sum of summands and constants:

    minimise  g_0 + the sum over maxima of (the largest of their g_k),  where each bound's g_k <= 0.

Take multipliers l_k >= 0 that sum to 1 over each maximum. Then at every feasible point

    the Lagrangian  g_0 + sum_k l_k g_k  <=  the objective,

and the Lagrangian is a plain sum. So any bound on it is one on the problem.

A slack variable, as t in `loss - t <= 0`, puts an equation on the multipliers that no floats meet.
Then write g_k = h_k + z_k, for an affine z_k and an h_k >= 0, and give each maximum a level u. The
constraints z_k - u <= 0 (for a bound, z_k <= 0) join the sum, and so does the sum of the levels.
Their exact dual y holds true multipliers, as the check finds it. Each h_k has the weight l_k, which
only lowers the sum if l_k <= y_k.
"""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.functions.linear import Linear
from mtlopt.functions.sets import Box
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.maps import Explicit
from mtlopt.linalg.rounding import Rounded, added, gamma, greatest, scaled
from mtlopt.sums.form import Form, Summand

#: A summand's weight is itself a rounded product of a few of the user's numbers.
WEIGHTING = gamma(8)


#: The names of those constraints, and of the levels. No block or term can have the first letter.
AFFINE_PARTS, LEVELS = "\0affine parts", "\0levels"


class _AffineParts(Box):
    def active_bounds(self, z: Array, within: Array) -> None:  # type: ignore[override]
        """A multiplier goes with its whole branch, so z does not say which are zero."""


class Totals(NamedTuple):
    """The objective, each maximum by its name, and each bound's g_k by k."""

    objective: Rounded
    maxima: dict[str, Rounded]
    excesses: dict[int, Rounded]

    @property
    def is_feasible(self) -> bool:
        return all(excess.upper <= 0 for excess in self.excesses.values())


def totals(form: Form, values: Mapping[Summand, Rounded]) -> Totals:
    """From the weighted value of each summand."""
    parts: dict[int | None, list[Rounded]] = {None: list(map(Rounded, form.constants))}
    parts |= {k: list(map(Rounded, branch.constants)) for k, branch in enumerate(form.branches)}
    for summand, value in values.items():
        parts[summand.branch].append(value)
    maxima = {name: greatest(_sum(parts[k]) for k in own) for name, own in form.maxima.items()}
    excesses = {k: _sum(parts[k]) for k in form.bounds}
    return Totals(_sum([*parts[None], *maxima.values()]), maxima, excesses)


def slack_variables(form: Form) -> set[str]:
    """Those that a branch reads, and that are in no terms but linear ones and constraints."""
    held = {name for s in form.summands if s.branch is not None for name in s.argument.names}
    curved = (s for s in form.summands if not (s.function.is_linear or s.function.indicator))
    return held.difference(*(summand.argument.names for summand in curved))


def has_slack_variables(form: Form) -> bool:
    """And whether every h_k is non-negative, as the Lagrangian `with_slacks` requires."""
    held = (s.function for s in form.summands if s.branch is not None)
    return bool(slack_variables(form)) and all(f.is_linear or f.nonnegative for f in held)


def lagrangian(form: Form, multipliers: Array, with_slacks: bool = False) -> Form | None:
    """Without its constant. None unless the multipliers are valid."""
    if multipliers.shape != (len(form.branches),) or not np.all(multipliers >= 0):
        return None
    if not form.branches:
        return form
    summands = [
        s if s.branch is None else _times(s, float(multipliers[s.branch]))
        for s in form.summands
        if s.branch is None
        or (multipliers[s.branch] and not (with_slacks and s.function.is_linear))
    ]
    if not all(sys.float_info.min <= s.weight < math.inf for s in summands):
        return None
    if with_slacks:
        return _with_affine_parts(form, summands)
    is_off = any(math.fsum([-1.0, *multipliers[own]]) for own in form.maxima.values())
    return form.plain(summands) if summands and not is_off else None


def with_constant(form: Form, multipliers: Array, bound: Rounded) -> Rounded:
    """A bound on the Lagrangian's summands, as one on all of it."""
    parts = list(map(Rounded, form.constants))
    for multiplier, branch in zip(multipliers.tolist(), form.branches, strict=True):
        parts += [scaled(multiplier, Rounded(c)) for c in branch.constants]
    return added(bound, _sum(parts)) if parts else bound


def plainest_multipliers(form: Form) -> Array:
    """They pick each maximum's branch of the greatest constant, and ignore the bounds."""
    multipliers = np.zeros(len(form.branches))
    for own in form.maxima.values():
        multipliers[max(own, key=lambda k: math.fsum(form.branches[k].constants))] = 1.0
    return multipliers


def _with_affine_parts(form: Form, summands: list[Summand]) -> Form:
    count, levels = (len(form.branches),), (len(form.maxima),)
    units = sp.eye_array(count[0], format="csc")
    z = Affine(count, offset=np.array([math.fsum(branch.constants) for branch in form.branches]))
    for s in (s for s in form.summands if s.branch is not None and s.function.is_linear):
        shape = s.argument.shape
        slope = np.broadcast_to(s.function.gradient(np.zeros(shape)), shape).reshape(1, -1)
        value = s.argument.through(Explicit(slope, shape, (1,)))
        z += value.through(Explicit(s.weight * units[:, [s.branch]], (1,), count))
    shapes, sizes, last = dict(form.shapes), dict(form.sizes), []
    if form.maxima:
        u = Affine.variable(LEVELS, levels)
        shapes[LEVELS], sizes[LEVELS] = levels, np.ones(())
        members = np.column_stack([units[:, own].sum(axis=1) for own in form.maxima.values()])
        z += u.through(Explicit(-members, levels, count))
        last = [Summand(LEVELS, LEVELS, 1.0, Linear(np.ones(levels)), u)]
    below = _AffineParts(np.full((), -np.inf), np.zeros(()))
    plain = form.plain([*summands, Summand(AFFINE_PARTS, AFFINE_PARTS, 1.0, below, z), *last])
    vars(plain := replace(plain, shapes=shapes))["sizes"] = sizes
    return plain


def _times(summand: Summand, multiplier: float) -> Summand:
    return replace(summand, weight=multiplier * summand.weight, branch=None, roundings=1)


def _sum(parts: Iterable[Rounded]) -> Rounded:
    parts = list(parts)
    return added(*parts, Rounded(0.0, WEIGHTING * sum(abs(part.value) for part in parts)))
