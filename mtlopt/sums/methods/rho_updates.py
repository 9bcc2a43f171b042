"""Keeping ADMM's penalty parameters rho in step with the sizes of its duals and its primals.

    rho *= |u| / |z|,   or, once the iterates drift, the root of the same of their changes

The second is the primal weight of Applegate and others' PDLP (2021), halfway on a log scale.
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.maps import Sized
from mtlopt.sums.methods.consensus import Consensus, Copy
from mtlopt.sums.proof.branches import slack_variables

_RANGE = 1e10  # how far a rho may move from its first value
_STALLED = 0.3  # the share of ADMM's residual that an interval leaves
_LEAST_RESIDUAL = 0.1  # of a loss's argument at zero
_IDLE = 1e-12
_BIAS = 1.5  # too large a rho costs fewer iterations than one as much too small


class RhoUpdates:
    """The first rule suits smooth and curved problems, and sets each rho on its own.

    Piecewise linear ones stall under it, drifting along a face. From then on all rho move together.
    """

    def __init__(self, consensus: Consensus, first: int, interval: int) -> None:
        self._consensus, self.due, self._interval = consensus, first, interval
        self._last: tuple[Array, Array, float] | None = None
        self._is_drifting = False
        # At a kink a residual can vanish, and a rho that followed it would cost the fit its digits.
        zero = {name: np.zeros(shape) for name, shape in consensus.form.shapes.items()}
        self._least = np.zeros(consensus.size)
        for copy in consensus.outputs:
            if copy.summand is not None and not copy.summand.function.smooth:
                copy.of(self._least)[...] = _LEAST_RESIDUAL * np.abs(copy.argument(zero))
        # A slack variable may rest at zero, which says nothing of how far it has to move.
        form = consensus.form
        slacks = slack_variables(form) if form.branches else set()
        for copy in (copy for copy in consensus.copies if slacks.issuperset(copy.argument.names)):
            size = copy.argument.size({name: Sized(form.sizes[name]) for name in slacks}).size
            copy.of(self._least)[...] = _LEAST_RESIDUAL * size

    def update(self, z: Array, u: Array, length: float) -> bool:
        """Change rho, unless it would hardly change, and rescale u in place to keep rho u."""
        consensus, last = self._consensus, self._last
        self._is_drifting |= bool(last and self.due >= 80 and length > _STALLED * last[2])
        self.due += min(self.due, max(self._interval, self.due // 10))
        if last and self._is_drifting:
            groups = [consensus.copies]
            factors = [math.sqrt(_ratio(consensus.copies, u - last[1], z - last[0], 100))]
        else:
            groups = [average.copies for average in consensus.averages.values()]
            groups += [[copy] for copy in consensus.outputs]
            sizes = np.maximum(np.abs(z), self._least)
            factors = [_ratio(copies, _BIAS * u, sizes, 30) for copies in groups]
        if changes := not all(0.6 < factor < 1.6 for factor in factors):
            for copies, factor in zip(groups, factors, strict=True):
                for copy in copies:
                    first = copy.first_rho
                    rho = min(max(copy.rho * factor, first / _RANGE), first * _RANGE)
                    u[copy.span] *= copy.rho / rho
                    copy.rho = rho
            consensus.factorize()
        self._last = z.copy(), u.copy(), length
        return changes


def _ratio(copies: list[Copy], dual: Array, primal: Array, most: float) -> float:
    above, below = (math.hypot(*(copy.norm(v) for copy in copies)) for v in (dual, primal))
    is_held = all(copy.summand and copy.summand.branch is not None for copy in copies)
    if is_held and above < _IDLE * below:  # its branch has no multiplier for now, but may get one
        return 0.5
    return min(max(above / below, 1 / most), most) if above and below else 1.0
