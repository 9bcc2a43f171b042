"""Finding a point inside the bounds on sums of terms, or proving that there is none.

Phase I (Boyd and Vandenberghe, Convex Optimization, section 11.4) minimises the largest excess
under the other constraints. That is a problem of this same family, so the one check judges it. A
point below 0 is inside, and a bound above 0 proves that no point is.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mtlopt.clock import due, seconds_left
from mtlopt.core.driver import drive
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import Progress
from mtlopt.errors import InfeasibleError
from mtlopt.linalg.rounding import power_of_two
from mtlopt.sums.check import Check
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Branch, Form
from mtlopt.sums.methods.auto import auto
from mtlopt.sums.methods.requirements import needs_proxes
from mtlopt.sums.repair import Repair

_TOL, _MOST_CHECKS = 1e-7, 60
# An excess of this share of its limit, below zero, is far enough inside.
_DEEP = 0.25
# From so many non-zeros, phase I may take a second or more.
_LARGE = 300_000


def find_inside(repair: Repair, must_be_quick: bool = False) -> bool:
    """Give the repair a point that meets the bounds, or a suspicion; or refuse the problem.

    False if that is left undone: the work is due, or `must_be_quick` and needs a large solve.
    """
    form, bounds, start = repair.form, repair.bounds, repair.feasibility.fallback
    if not form.bounds or start is None:
        return True
    start = repair.hidden.completed(start)
    excesses = bounds.excesses(start)
    limits = np.abs([math.fsum(form.branches[k].constants) for k in form.bounds])
    bounds.inside = start if excesses.max() <= 0 else None
    if np.all(excesses < -_DEEP * limits) or needs_proxes(form):
        return True
    size = sum(s.argument.nonzeros for s in _restricted(form, form.bounds).summands)
    if must_be_quick and size >= _LARGE:
        return False
    units = np.where(limits > 0, limits, np.nan_to_num(np.abs(excesses), posinf=0.0))
    found = _least_excess(form, form.bounds, power_of_two(units))
    if found.bound > 0:
        raise InfeasibleError(_conflict(form, found, excesses))
    point = {**start, **centred(_restricted(form, form.bounds), found.point)} if found.point else {}
    if point and bounds.excesses(point).max() <= 0:
        bounds.inside = point
    if bounds.inside is not None and _has_interior(form, bounds.excesses(bounds.inside)):
        return True
    if seconds_left() <= 0:
        return False
    names = _listed(form, form.bounds)
    if found.exact_fit or found.objective - found.bound <= _TOL:
        raise ValueError(
            f"no point can be proved to meet {names} strictly: it can at best hold with equality. "
            "Raise the limit a little, or state the equations, as in predictions(data, W) == y"
        )
    if bounds.inside is None:
        repair.suspicion = f"it seems that no point meets {names}, but no multipliers prove it"
    return True


def _has_interior(form: Form, excesses: np.ndarray) -> bool:
    """Whether each bound has slack, or is on terms that are flat at their least, as a hinge is."""
    tight = [k for k, excess in zip(form.bounds, excesses, strict=True) if excess >= 0]
    return all(
        s.function.nonnegative and np.logical_or(*s.function.recession(s.argument.shape)).all()
        for s in form.summands
        if s.branch in tight
    )


def _conflict(form: Form, proof: Evidence, excesses: np.ndarray) -> str:
    """It names one bound if that cannot hold even without the others."""
    weights = proof.duals.get("", np.ones(len(form.bounds)))[: len(form.bounds)]
    used = [k for k, share in zip(form.bounds, weights, strict=True) if share > 1e-6]
    sets = dict.fromkeys(s.term for s in form.summands if s.function.indicator)
    beside = f" under {', '.join(sets)}" * bool(sets)
    for name in dict.fromkeys(form.branches[k].term for k in used):
        own = [k for k in form.bounds if form.branches[k].term == name]
        least = _least_excess(form, own, np.ones(len(own)), with_limit=False)
        if least.bound > -form.branches[own[0]].constants[-1]:
            can = "can be no less than" if least.gap > 1e-6 else "has the least value"
            value = least.bound if least.gap > 1e-6 else least.objective
            limit = -form.branches[own[0]].constants[-1]
            digits = 6 if f"{value:.6g}" != f"{limit:.6g}" else 12
            return f"no point meets {name}: its left side {can} {value:.{digits}g}{beside}"
    return f"the bounds {_listed(form, used)} conflict{beside}: no point meets them all"


def _least_excess(
    form: Form, chosen: Sequence[int], units: np.ndarray, with_limit: bool = True
) -> Evidence:
    """The least of the largest g_k / unit. With the limits, it stops once the sign is plain."""
    whole, place = _restricted(form, chosen), {k: i for i, k in enumerate(chosen)}
    ends = slice(None if with_limit else -1)
    branches = [
        Branch("", tuple(c / unit for c in form.branches[k].constants[ends]), is_bound=False)
        for k, unit in zip(chosen, units.tolist(), strict=True)
    ]
    held = [s for s in whole.summands if s.branch in place]
    if with_limit and not all(s.function.nonnegative and s.function.attained for s in held):
        branches.append(Branch("", (-2 * _DEEP,), is_bound=False))  # so that there is a minimum
    is_one = len(branches) == 1 or not whole.summands
    summands = [
        replace(s, weight=s.weight / units[i], branch=None if is_one else i)
        if (i := place.get(-1 if s.branch is None else s.branch)) is not None
        else s
        for s in whole.summands
    ]
    constants = max((branch.constants for branch in branches), key=math.fsum) * is_one
    problem = replace(
        whole, summands=tuple(summands), branches=() if is_one else tuple(branches), parts={}
    )
    problem = replace(problem, constants=constants)
    if not summands:
        return Check(problem).floor()
    check, method = Check(problem), auto(problem)
    repair = Repair(detached(problem), check.exact_duals.lent)
    repair.find_any()
    return drive(
        lambda progress: method.run(detached(problem), progress),
        lambda proposal: check(repair.witness(proposal, fixes_aliased=True), _TOL),
        Progress(_TOL, due()),
        max_iter=_MOST_CHECKS,
        callback=lambda known: bool(
            with_limit and (known.objective < -_DEEP / 2 or known.bound > 0)
        ),
    ).best


def _restricted(form: Form, chosen: Sequence[int]) -> Form:
    """Those bounds' summands and the other constraints, on just the variables that they read."""
    summands = tuple(s for s in form.summands if s.branch in chosen or s.function.indicator)
    names = {name for summand in summands for name in summand.argument.names}
    return replace(
        form,
        shapes={name: shape for name, shape in form.shapes.items() if name in names},
        summands=summands,
        centrings=tuple(each for each in form.centrings if each.intercept in names),
        hidden=form.hidden & names,
    )


def _listed(form: Form, chosen: Sequence[int]) -> str:
    return " and ".join(dict.fromkeys(form.branches[k].term for k in chosen))
