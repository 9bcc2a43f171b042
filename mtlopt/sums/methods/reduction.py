"""A sum of terms on some rows of its blocks and some of its samples, and the way back to the whole.

A row that is left out stays at zero. That is optimal if the penalties' duals can cancel the loss's
slope there. A sample that is left out has a dual of zero, which is optimal past a margin of 1.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.functions.entrywise import Entrywise
from mtlopt.functions.margins import Margin
from mtlopt.functions.norms import NormFunction, row_norms
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.linalg.designs import Design, Intercepts, SharedDesign, StackedDesign
from mtlopt.linalg.least_squares import densified_if_full
from mtlopt.linalg.maps import RightProduct
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.repair import Proposal

# A row whose duals need more than this share of their room is about to enter.
_ROOM = 0.9
_SHARING_PASSES = 40


class Selection(NamedTuple):
    """Rows, and positions in the ravelled predictions. None is all of them."""

    rows: Array | None
    samples: Array | None

    def is_like(self, other: Any) -> bool:
        return all(np.array_equal(a, b) for a, b in zip(self, other, strict=True))  # type: ignore[arg-type]


class Reducible:
    """What a form lets one leave out.

    Attributes:
        by_rows: Whether every penalty is a sum over rows, and a norm holds each block's at zero.
        by_samples: Whether the loss is zero past a margin.
    """

    def __init__(self, form: Form) -> None:
        self.form = form
        self.loss, *self.penalties = sorted(form.summands, key=lambda s: not as_fit(s.argument))
        self.by_rows = self.by_samples = False
        if (fit := as_fit(self.loss.argument)) is None or fit.block.offset is not None:
            return
        self.fit, function = fit, self.loss.function
        self.blocks = form.shapes.keys() - set(fit.intercept.names if fit.intercept else ())
        held = {s.argument.lone for s in self.penalties if s.function.is_norm}
        self.by_rows = (
            held >= set(fit.block.names)
            and all(form.shapes[name][:-1] == fit.block.shape[:1] for name in self.blocks)
            and all(map(self._takes_rows, self.penalties))
        )
        are_costs = all(
            s.function.nonnegative and not s.function.extended_valued for s in self.penalties
        )
        self.by_samples = isinstance(function, Margin) and function.attained and are_costs

    def _takes_rows(self, penalty: Summand) -> bool:
        function, argument = penalty.function, penalty.argument
        return (
            isinstance(function, Entrywise | NormFunction)
            and function.separable in ("entry", "row")
            and bool(function.degree and not function.relative_error)
            and self.blocks >= set(argument.names)
            and all(node.offset is None for node in argument.nodes())
            and all(m.right is not None and not inner.routes for m, inner in argument.routes)
        )

    def margins(self, x: Point) -> Array:
        """Ravelled; infinite where a sample has no weight."""
        function: Any = self.loss.function
        return np.where(
            function.weights > 0, function.signs * self.loss.argument(x), np.inf
        ).ravel()

    def rows_in_use(self, x: Point) -> Array:
        return np.any([x[name].any(axis=1) for name in self.fit.block.names], axis=0)

    def shared_out(self, slope: Array, rows: Array) -> tuple[dict[str, Array], Array]:
        """The norms' duals in some zero rows, given the loss's; and how far each row's fall short.

        Each norm in turn takes a projected gradient step on what is left of their sum.
        """
        pulled = self.fit.design.adjoint(slope)[rows]
        left = {name: -factor * pulled for name, factor in self.fit.block.mix}
        left |= {
            n: np.zeros((len(rows), self.form.shapes[n][1])) for n in self.blocks - left.keys()
        }
        norms = [_in_rows(s, rows) for s in self.penalties if s.function.is_norm]
        norms.sort(key=lambda summand: summand.argument.lone is not None)
        duals = {summand.name: np.zeros(summand.argument.shape) for summand in norms}
        steps = {summand: 1 / _squared_gain(summand.argument) for summand in norms}
        is_shared = len(norms) > len({summand.argument.lone for summand in norms} - {None})
        for _ in range(_SHARING_PASSES if is_shared else 1):
            for s in norms:
                wanted = duals[s.name] + steps[s] * s.argument(left)
                taken = wanted - s.function.prox(wanted, _ROOM * s.weight)
                s.argument.add_adjoint(duals[s.name] - taken, left)
                duals[s.name] = taken
        # Beside the slope itself, so that what is only rounding is no shortfall.
        shortfall = np.max([row_norms(each) for each in left.values()], axis=0)
        return duals, shortfall * (shortfall > 1e-3 * row_norms(pulled))


class Reduced:
    """`form` is the smaller sum, in the whole's own variables: it centres nothing again."""

    def __init__(self, whole: Reducible, selection: Selection) -> None:
        self._whole, (self._rows, self._samples) = whole, selection
        rows, shapes, penalties = self._rows, dict(whole.form.shapes), whole.penalties
        if rows is not None:
            shapes |= {name: (len(rows), shapes[name][1]) for name in whole.blocks}
            penalties = [_in_rows(penalty, rows) for penalty in penalties]
        # A centring of nothing, which only marks the intercept as free.
        centrings = tuple(
            replace(c, level=0 * c.level, block=None, means=None) for c in whole.form.centrings
        )
        self.form = Form(shapes, (self._loss(), *penalties), centrings, whole.form.hidden)

    def _loss(self) -> Summand:
        loss, fit = self._whole.loss, self._whole.fit
        function, offset, design = loss.function, loss.argument.offset, self._design(fit.design)
        routes = [Route(design, replace(fit.block, shape=design.source))]
        if fit.spread and fit.intercept:
            routes.append(Route(Intercepts(design, fit.spread.source), fit.intercept))
        if isinstance(function, Margin) and self._samples is not None:
            signs, weights = map(self._of_samples, (function.signs, function.weights))
            function = replace(function, signs=signs, weights=weights)
            offset = None if offset is None else self._of_samples(offset)
        argument = Affine(design.target, routes=tuple(routes), offset=offset)
        return replace(loss, function=function, argument=argument)

    def _design(self, design: Design) -> Design:
        X, task, T = design.X, design.task, design.source[1]
        X = X if self._rows is None else X[:, self._rows]
        if self._samples is not None:
            X = X[self._samples // math.prod(design.target[1:])]
            task = design.row_tasks()[self._samples]
        X = densified_if_full(X) if sp.issparse(X) else np.ascontiguousarray(X)
        return SharedDesign(X, T) if task is None else StackedDesign(X, task, T)

    def _of_samples(self, array: Array) -> Array:
        return np.broadcast_to(array, self._whole.loss.argument.shape).ravel()[self._samples]

    def restricted(self, proposal: Proposal) -> Proposal:
        whole, x, duals = self._whole, dict(proposal.x), dict(proposal.duals)
        if self._rows is not None:
            x |= {name: x[name][self._rows] for name in whole.blocks & x.keys()}
            duals |= {s.name: duals[s.name][self._rows] for s in whole.penalties}
        if self._samples is not None:
            duals[whole.loss.name] = self._of_samples(duals[whole.loss.name])
        return Proposal(x, duals)

    def lifted(self, proposal: Proposal) -> tuple[Proposal, Array]:
        """With each row's shortfall, which is zero where it was not left out."""
        whole, x, duals = self._whole, dict(proposal.x), dict(proposal.duals)
        loss, shortfall = whole.loss, np.zeros(whole.fit.block.shape[0])
        if self._samples is not None:
            size = math.prod(loss.argument.shape)
            duals[loss.name] = _placed(duals[loss.name], self._samples, size)
            duals[loss.name] = duals[loss.name].reshape(loss.argument.shape)
        if (rows := self._rows) is not None:
            others = np.setdiff1d(np.arange(d := len(shortfall)), rows)
            x |= {name: _placed(x[name], rows, d) for name in whole.blocks}
            duals |= {s.name: _placed(duals[s.name], rows, d) for s in whole.penalties}
            shares, shortfall[others] = whole.shared_out(duals[loss.name], others)
            for name, share in shares.items():
                duals[name][others] = share
        return Proposal(x, duals), shortfall


def _in_rows(penalty: Summand, rows: Array) -> Summand:
    function: Any = penalty.function
    if function.weights.ndim == 2 and len(function.weights) > 1:
        function = replace(function, weights=function.weights[rows])

    def shortened(argument: Affine) -> Affine:
        routes = tuple(
            Route(RightProduct(m.right, len(rows), differences=m.differences), shortened(inner))
            for m, inner in argument.routes
        )
        return replace(argument, shape=(len(rows), argument.shape[1]), routes=routes)

    return replace(penalty, function=function, argument=shortened(penalty.argument))


def _squared_gain(argument: Affine) -> float:
    """At least the square of its map's norm, by Schur's test."""
    gains = [abs(factor) for _, factor in argument.mix]
    for outer, inner in argument.routes:
        sizes = abs(outer.right)  # type: ignore[arg-type]
        largest = sizes.sum(axis=0).max() * sizes.sum(axis=1).max()
        gains.append(math.sqrt(largest * _squared_gain(inner)))
    return sum(gains) ** 2 or 1.0


def _placed(values: Array, places: Array, length: int) -> Array:
    whole = np.zeros((length, *values.shape[1:]))
    whole[places] = values
    return whole
