"""Leaving out what is too far away to matter, such as 1e20 for "no bound".

No method keeps its digits beside such a number. So a bound that far off goes, and an offset that
takes a loss that far to its flat side is shortened. Their duals are zero. If a linear term drives
the iterates that far, the method starts again on the problem as it was given.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Reduction
from mtlopt.functions.sets import Box
from mtlopt.linalg.maps import Sized
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal

# In multiples of an entry's usual size: what is too far, and what is far enough to be flat.
_TOO_FAR, _FLAT = 1e7, 30.0


class _TooFarError(Exception):
    pass


class DistantBounds(Reduction[Form, Proposal]):
    def accepts(self) -> bool:
        self._found = {s: found for s in self.form.summands if (found := _nearer(self.form, s))}
        return bool(self._found)

    def apply(self) -> Form:
        summands = tuple(self._found.get(s, (s,))[0] for s in self.form.summands)
        return replace(self.form, summands=summands)

    def invert(self, proposal: Proposal) -> Proposal:
        form, duals = self.form, dict(proposal.duals)
        for summand, (_, is_idle) in self._found.items():
            if summand.name in duals:
                duals[summand.name] = duals[summand.name] * ~is_idle
        own = ((x, form.sizes[name]) for name, x in proposal.x.items() if name in form.sizes)
        if not form.nonnegative and not all(np.all(np.abs(x) < _TOO_FAR * size) for x, size in own):
            raise _TooFarError
        return proposal._replace(duals=duals)

    def run(self, method: Method, progress: Progress, settings: object) -> Steps[Proposal]:
        with suppress(_TooFarError):
            return (yield from super().run(method, progress, settings))
        return (yield from method.iterate(self.form, progress, settings))


def _nearer(form: Form, summand: Summand) -> tuple[Summand, Array] | None:
    """The summand to solve with, and the entries whose duals are zero; None if it is the same."""
    function, argument, offset = summand.function, summand.argument.linear, summand.offset
    bounds, scale = function.bounds, function.natural_scale
    if bounds is None and not np.abs(offset).max() > _TOO_FAR * scale > 0:
        return None
    size = argument.size({name: Sized(size) for name, size in form.sizes.items()}).size
    size = np.broadcast_to(size + scale, argument.shape)
    if bounds is not None:
        below, above = (
            np.isfinite(slack) & (slack > _TOO_FAR * size)
            for slack in (offset - bounds[0], bounds[1] - offset)
        )
        if not (below | above).any():
            return None
        lower = np.where(below, -np.inf, bounds[0])
        upper = np.where(above, np.inf, bounds[1])
        is_idle = np.isinf(lower) & np.isinf(upper)
        function, offset = Box(lower, upper), offset * ~is_idle
    else:
        is_idle = summand.is_slack & (np.abs(offset) > _TOO_FAR * size)
        if not is_idle.any():
            return None
        offset = np.where(is_idle, np.copysign(_FLAT * size, offset), offset)
    argument = replace(argument, offset=offset) if offset.any() else argument
    return replace(summand, function=function, argument=argument), is_idle
