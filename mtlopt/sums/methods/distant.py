"""Leaving out what is too far away to matter, such as 1e20 for "no bound".

No method keeps its digits beside such a number. So a bound that far off goes, and an offset that
takes a loss that far to its flat side is shortened. Their duals are zero. If a linear term drives
the iterates that far, the method starts again on the problem as it was given.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Method, Progress, Steps, translated
from mtlopt.functions.sets import Box
from mtlopt.linalg.maps import Sized
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal

# In multiples of an entry's usual size: what is too far, and what is far enough to be flat.
_TOO_FAR, _FLAT = 1e7, 30.0


def without_distant(method: Method) -> Method:
    def iterate(form: Form, progress: Progress, settings: Any) -> Steps:
        if found := {s: near for s in form.summands if (near := _nearer(form, s))}:
            inner = replace(form, summands=tuple(found.get(s, (s,))[0] for s in form.summands))
            steps = method.iterate(inner, progress, settings)
            with suppress(_TooFarError):
                return (yield from translated(steps, partial(_with_zeros, form, found)))
        return (yield from method.iterate(form, progress, settings))

    return replace(method, iterate=iterate)


class _TooFarError(Exception):
    pass


def _with_zeros(
    form: Form, found: dict[Summand, tuple[Summand, Array]], step: Proposal
) -> Proposal:
    duals = dict(step.duals)
    for summand, (_, is_idle) in found.items():
        if summand.name in duals:
            duals[summand.name] = duals[summand.name] * ~is_idle
    own = ((x, form.sizes[name]) for name, x in step.x.items() if name in form.sizes)
    if not form.nonnegative and not all(np.all(np.abs(x) < _TOO_FAR * size) for x, size in own):
        raise _TooFarError
    return step._replace(duals=duals)


def _nearer(form: Form, summand: Summand) -> tuple[Summand, Array] | None:
    """The summand to solve with, and the entries whose duals are zero; None if it is the same."""
    function, argument, offset = summand.function, summand.argument.linear, summand.offset
    if (
        not isinstance(function, Box)
        and not np.abs(offset).max() > _TOO_FAR * function.natural_scale > 0
    ):
        return None
    size = argument.size({name: Sized(size) for name, size in form.sizes.items()}).size
    size = np.broadcast_to(size + function.natural_scale, argument.shape)
    if isinstance(function, Box):
        below, above = (
            np.isfinite(slack) & (slack > _TOO_FAR * size)
            for slack in (offset - function.lower, function.upper - offset)
        )
        if not (below | above).any():
            return None
        lower = np.where(below, -np.inf, function.lower)
        upper = np.where(above, np.inf, function.upper)
        is_idle = np.isinf(lower) & np.isinf(upper)
        function, offset = Box(lower, upper), offset * ~is_idle
    else:
        is_idle = summand.is_slack & (np.abs(offset) > _TOO_FAR * size)
        if not is_idle.any():
            return None
        offset = np.where(is_idle, np.copysign(_FLAT * size, offset), offset)
    argument = replace(argument, offset=offset) if offset.any() else argument
    return replace(summand, function=function, argument=argument), is_idle
