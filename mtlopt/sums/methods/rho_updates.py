"""Keeping ADMM's penalty parameters rho in step with the sizes of its duals and its primals.

    rho *= |u| / |z|,   or, once the iterates drift, the root of the same of their changes

The second is the primal weight of Applegate and others' PDLP (2021), halfway on a log scale.

A norm of many differences along a graph needs a rho for each edge. A large one carries news across
a fused cluster in one iteration, and a small one lets an open edge move. Between two quadratics the
best rho is the geometric mean of their curvatures. So beside a quadratic loss, W's rho is at
most the loss's curvature. An edge's norm, with the dual y, has the curvature |y| / |difference|:

    rho of the edge  ~  sqrt(rho of W * |y| / |difference|)
"""

import math

import numpy as np

from mtlopt.arrays import Array
from mtlopt.linalg.maps import Sized
from mtlopt.sums.methods.consensus import Consensus, Copy, Graph
from mtlopt.sums.methods.polishing import MANY_TASKS, fusing_graphs, quadratic_loss
from mtlopt.sums.methods.projections import ThroughRight
from mtlopt.sums.proof.branches import slack_variables

_RANGE = 1e10  # how far a rho may move from its first value
_STALLED = 0.3  # the share of ADMM's residual that an interval leaves
_LEAST_RESIDUAL = 0.1  # of a loss's argument at zero
_IDLE = 1e-12
_BIAS = 1.5  # too large a rho costs fewer iterations than one as much too small
# An edge's rho stays within these multiples of W's, and moves by at most this factor at once.
_EDGE_RANGE, _EDGE_FACTOR = (1e-3, 1e4), 10.0
_EDGE_BIAS, _FIRST_BY_EDGE = 1.3, 5
# From this iteration on, the edges keep their proportions, so that ADMM's convergence is assured.
_SETTLED = 1000


class RhoUpdates:
    """The first rule suits smooth and curved problems, and sets each rho on its own.

    Piecewise linear ones stall under it, drifting along a face. From then on all rho move together.
    """

    def __init__(self, consensus: Consensus, first: int, interval: int) -> None:
        self._consensus, self.due, self._interval = consensus, first, interval
        self._last: tuple[Array, Array, float] | None = None
        self._is_drifting = False
        self._fit = fit = quadratic_loss(consensus)
        self._fusing = (
            fusing_graphs(consensus) if fit and fit.design.source[1] >= MANY_TASKS else []
        )
        if self._fusing:  # a warm start has no rho for each edge
            self.due = min(first, _FIRST_BY_EDGE)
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
        """Change rho, unless it would hardly change, and rescale u in place to keep rho u.

        If it changed, the consensus must be factorised again.
        """
        consensus, last = self._consensus, self._last
        self._is_drifting |= bool(last and self.due >= 80 and length > _STALLED * last[2])
        self.due += min(self.due, max(self._interval, self.due // 10))
        if self._fusing and self.due < _SETTLED:
            self._update_by_edge(z, u)
            return True
        self._is_drifting |= bool(self._fusing)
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
                _rescale(copies, factor, u)
        self._last = z.copy(), u.copy(), length
        return changes

    def _update_by_edge(self, z: Array, u: Array) -> None:
        consensus, fit = self._consensus, self._fit
        assert consensus.loss is not None and fit is not None
        first = consensus.averages[fit.design.source].copies[0]
        diagonal = 2 * consensus.loss.summand.weight * fit.diagonal() / first.metric
        H = math.exp(np.log(diagonal[diagonal > 0]).mean()) if diagonal.any() else math.inf
        for average in consensus.averages.values():
            factor = _ratio(average.copies, 2 * _BIAS * u, z, 30)
            factor = min(factor, H / first.rho) if first in average.copies else factor
            if not 0.6 < factor < 1.6:
                _rescale(average.copies, factor, u)
        for graph in self._fusing:
            _weigh_edges(graph, z, u)


def _rescale(copies: list[Copy], factor: float, u: Array) -> None:
    for copy in copies:
        rho = min(max(copy.rho * factor, copy.first_rho / _RANGE), copy.first_rho * _RANGE)
        u[copy.span] *= copy.rho / rho
        copy.rho = rho


def _weigh_edges(graph: Graph, z: Array, u: Array) -> None:
    (p,), q = graph.p, graph.q
    assert q is not None and isinstance(graph.projection, ThroughRight)
    rows, y = p.metric if graph.follows_rows else np.ones(()), q.rho * q.metric * q.of(u)
    squares, tiny = (y / p.rho) ** 2 / rows, np.finfo(float).tiny
    above = squares.sum(axis=0)
    below = np.sum(rows * graph.projection.output([p.of(z)]) ** 2, axis=0)
    # Where the rows share an edge's rho, it follows those that carry its dual.
    own = p.metric / rows
    level = np.maximum(np.sum(own * squares, axis=0) / np.maximum(above, tiny), own.min())
    with np.errstate(over="ignore"):
        shares = _EDGE_BIAS * (above / level**2 / np.maximum(below, tiny)) ** 0.25
    before = np.atleast_2d(q.rho / p.rho * q.metric / rows)[:1]
    most = _EDGE_FACTOR * (own.max() / own.min()) ** 0.25
    weights = np.clip(level * np.clip(shares, *_EDGE_RANGE), before / most, before * most)
    q.rho, q.metric = p.rho, rows * weights
    q.of(u)[...] = y / (q.rho * q.metric)
    graph.projection.weigh(weights)


def _ratio(copies: list[Copy], dual: Array, primal: Array, most: float) -> float:
    above, below = (math.hypot(*(copy.norm(v) for copy in copies)) for v in (dual, primal))
    is_held = all(copy.summand and copy.summand.branch is not None for copy in copies)
    if is_held and above < _IDLE * below:  # its branch has no multiplier for now, but may get one
        return 0.5
    return min(max(above / below, 1 / most), most) if above and below else 1.0
