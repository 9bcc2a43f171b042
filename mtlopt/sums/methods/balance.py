"""Keeping splitting's penalties rho in step with the sizes of the duals and the primals.

    rho *= |dual| / (rho |primal|),   or, once the iterates drift, the same of their changes

The second is the primal weight of Applegate and others' PDLP (2021), halfway on a log scale.
"""

import math
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.sums.methods.network import Link, Network

_RANGE = 1e10  # how far a rho may move from its first guess
_LONGEST_INTERVAL = 100
_STALLED = 0.3
_LEAST_RESIDUAL = 0.1  # of its size at zero
_LEAN = 1.5  # too stiff a rho costs fewer sweeps than one as much too soft


class _Snapshot(NamedTuple):
    primal: Array
    dual: Array  # over rho
    length: float


class Balance:
    """Resets each rho to about |dual| / |primal| at growing intervals.

    That suits smooth and curved problems. Piecewise linear ones stall under it, drifting along a
    face. From then on all rho move together, toward the ratio of the distances travelled.
    """

    def __init__(self, network: Network, first: int) -> None:
        self.network, self.due = network, first
        self._last: _Snapshot | None = None
        self._drifting = False
        # At a kink a residual can vanish, and a rho that followed it would cost the fit its digits.
        zero = {name: np.zeros(shape) for name, shape in network.form.shapes.items()}
        self._least = np.zeros(network.size)
        for link in network.outputs:
            if link.summand is not None and not link.summand.function.smooth:
                link.of(self._least)[...] = _LEAST_RESIDUAL * np.abs(link.argument(zero))

    def rebalance(self, state: Array, near: Array, length: float) -> bool:
        """Restate the same point under new penalties, unless they would hardly change."""
        network, now, last = self.network, _Snapshot(near.copy(), state - near, length), self._last
        self._drifting |= bool(last and self.due >= 80 and length > _STALLED * last.length)
        self._last, self.due = now, self.due + min(self.due, max(_LONGEST_INTERVAL, self.due // 10))
        if last and self._drifting:
            groups = [network.links]
            factors = [
                math.sqrt(_ratio(network.links, now.dual - last.dual, near - last.primal, 100))
            ]
        else:
            groups = [group.links for group in network.groups.values()]
            groups += [[link] for link in network.outputs]
            sizes = np.maximum(np.abs(near), self._least)
            factors = [_ratio(links, _LEAN * now.dual, sizes, 30) for links in groups]
        if all(0.6 < factor < 1.6 for factor in factors):
            return False
        for links, factor in zip(groups, factors, strict=True):
            for link in links:
                rho = min(max(link.rho * factor, link.guess / _RANGE), link.guess * _RANGE)
                now.dual[link.span] *= link.rho / rho
                link.rho = rho
        network.prepare()
        state[:] = near + now.dual
        return True


def _ratio(links: list[Link], dual: Array, primal: Array, most: float) -> float:
    above, below = (math.hypot(*(link.norm(v) for link in links)) for v in (dual, primal))
    return min(max(above / below, 1 / most), most) if above and below else 1.0
