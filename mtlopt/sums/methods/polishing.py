"""Proposals whose duality gap is about the square of ADMM's residual, beside a quadratic loss.

ADMM's own miss by the residual itself, in two ways. Tasks that an edge's prox has fused still
differ a little, and a norm charges for that in full. So each fused cluster takes its mean. And the
duals do not sum to zero, so the repair pushes a norm's dual out of its ball and must shrink them
all. A quadratic loss takes on that sum at second order: its dual becomes its gradient at

    argmin  loss(w) + <the other terms' A'y, w>.

A few proximal steps, much longer than ADMM's, find that. They leave a flat direction unbalanced.
"""

import copy
import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.affine import Point
from mtlopt.sums.methods.consensus import Consensus, Graph
from mtlopt.sums.methods.newton_model import NewtonModel
from mtlopt.sums.methods.projections import ThroughDesign, ThroughRight
from mtlopt.sums.repair import Proposal

#: With fewer, ADMM's iterations are too cheap to be worth saving.
MANY_TASKS = 64
_LONGER, _PROXIMAL_STEPS = 100.0, 3
# The gap is 10 to 300 times the square of the residual.
_SHARE_OF_GAP = 3e-3


def quadratic_loss(consensus: Consensus) -> ThroughDesign | None:
    """The fit of the z-update, if it is a sum of squares or a model."""
    loss = consensus.loss
    if loss is None or loss.q is not None or consensus.form.branches:
        return None
    return loss.projection if isinstance(loss.projection, ThroughDesign) else None


def fusing_graphs(consensus: Consensus) -> list[Graph]:
    """The norms, edge by edge, of one variable's differences."""
    return [
        graph
        for graph in consensus.others
        if (function := graph.summand.function).is_norm
        and function.separable in ("entry", "column")
        and isinstance(graph.projection, ThroughRight)
        and not (argument := graph.summand.argument).mix
        and [outer.differences and bool(inner.lone) for outer, inner in argument.routes] == [True]
    ]


class Polish:
    """For a consensus that it `suits`.

    Attributes:
        is_complete: Whether the loss can balance any duals. It cannot where a task has too few
            rows, nor quite on its linear pieces. Then the gap still falls like the residual.
    """

    def __init__(self, consensus: Consensus) -> None:
        loss, fit = consensus.loss, quadratic_loss(consensus)
        assert loss is not None and fit is not None
        self._consensus, self._loss, self._fit, self._objective = consensus, loss, fit, math.inf
        self._others = [s for s in consensus.form.summands if s is not loss.summand]
        design, function = fit.design, loss.summand.function
        is_tall = design.task is None or np.all(
            np.bincount(design.task, minlength=design.source[1]) > design.source[0]
        )
        has_pieces = consensus.model is not None and getattr(function, "segments", None)
        self._is_smooth = all(summand.function.smooth for summand in self._others)
        self.is_complete = self._is_smooth or bool(is_tall and not has_pieces)
        # A mean would undo a prox's exact rank, and might leave a set.
        may_merge = not any(s.function.spectral or s.function.extended_valued for s in self._others)
        self._fusing = fusing_graphs(consensus) if may_merge else []

    @staticmethod
    def suits(consensus: Consensus) -> bool:
        if (fit := quadratic_loss(consensus)) is None or not all(p.lone for p in fit.inputs):
            return False
        (d, T), predictions = fit.design.source, math.prod(fit.design.target)
        return (consensus.model is not None or T >= MANY_TASKS) and predictions >= d * T

    def is_promising(self, tol: float, residual: float) -> bool:
        """Whether the gap may be closed. The objective is found again only when it would be."""
        if not residual**2 <= _SHARE_OF_GAP * tol * self._objective:
            return False
        x, finite = self._consensus.variables(), self._consensus.form.summands
        finite = tuple(s for s in finite if not s.function.extended_valued)
        self._objective = abs(sum(s.weight * s.function.value(s.argument(x)) for s in finite))
        return residual**2 <= _SHARE_OF_GAP * tol * self._objective < math.inf

    def __call__(self, proposal: Proposal, z: Array) -> Proposal:
        x, duals = dict(proposal.x), dict(proposal.duals)
        for graph in self._fusing:
            assert graph.q is not None
            ((outer, inner),) = graph.summand.argument.routes
            name = str(inner.lone)
            x[name] = merged(x[name], outer.right, graph.q.of(z) == 0)
        if self._fusing:
            x |= self._fit.refitted(x)
        if not self._is_smooth:
            duals[self._loss.summand.name] = self._balancing(duals)
        return proposal._replace(x=x, duals=duals)

    def _balancing(self, duals: Point) -> Array:
        slopes, loss, fit = self._consensus.form.zeros(), self._loss.summand, copy.copy(self._fit)
        for summand in self._others:
            summand.argument.add_adjoint(duals[summand.name], slopes)
        precisions = [precision / _LONGER for precision in self._consensus.precisions]
        fit.prepare([precision / (2 * loss.weight) for precision in precisions])
        moves = [slopes[str(p.lone)] / c for p, c in zip(fit.inputs, precisions, strict=True)]
        w = self._loss.latest
        for _ in range(_PROXIMAL_STEPS):
            w = fit([each - move for each, move in zip(w, moves, strict=True)], None)
        if isinstance(fit, NewtonModel):
            return fit.dual()
        return loss.weight * loss.function.gradient(fit.output(w))


def merged(W: Array, incidence: Matrix, is_fused: Array) -> Array:
    """Each row's mean over each cluster that its fused edges join; zero if half of that is zero."""
    edges, T = sp.csc_array(incidence), W.shape[1]
    if (is_fused == is_fused[:1]).all():
        is_fused = is_fused[:1]
    rows, chosen = np.nonzero(is_fused & (np.diff(edges.indptr) == 2))
    ends = [(rows * T + edges.indices[edges.indptr[chosen] + k]).astype(np.int32) for k in (0, 1)]
    links = sp.coo_array((np.ones(len(rows)), ends), (len(is_fused) * T,) * 2)
    count, labels = connected_components(links, directed=False)
    if len(is_fused) == 1:
        labels = np.add.outer(count * np.arange(len(W)), labels).ravel()
    sizes, zeros = np.bincount(labels), np.bincount(labels, W.ravel() == 0)
    means = np.where(2 * zeros < sizes, np.bincount(labels, W.ravel()) / sizes, 0.0)
    return means[labels].reshape(W.shape)
