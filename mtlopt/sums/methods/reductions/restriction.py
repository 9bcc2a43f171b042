"""A sum of terms on some rows of its blocks and some of its samples, and the way back to the whole.

A row that is left out stays at zero. That is optimal if the penalties' subgradients at zero can
cancel the loss's gradient there. A sample that is left out has a dual of zero, which is optimal
past a margin of 1.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.reduction import Reduction
from mtlopt.functions.norms import row_norms
from mtlopt.functions.pieces import taken
from mtlopt.linalg.affine import Affine, Point, Route
from mtlopt.linalg.designs import Design, Intercepts, SharedDesign, StackedDesign
from mtlopt.linalg.least_squares import densified_if_full
from mtlopt.linalg.maps import RightProduct
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit
from mtlopt.sums.methods.reductions import restated
from mtlopt.sums.repair import Proposal

# A row that needs more than this share of its penalties' weights is about to enter.
_NEARLY = 0.9
# After each of these runs of passes, the rows that are cleared are left out.
_SHARING_PASSES = 2, 6, 33
# Seen from so near, any function is positively homogeneous.
_VANISHING = 2.0**-60


class Separation:
    """What a form lets one leave out.

    Attributes:
        by_rows: Whether every penalty is a sum over rows, and each block has one with a kink.
        by_samples: Whether the loss is zero past a margin.
    """

    def __init__(self, form: Form) -> None:
        self.form = form
        self.loss, *self.penalties = sorted(form.summands, key=lambda s: not as_fit(s.argument))
        self.by_rows = self.by_samples = False
        if (fit := as_fit(self.loss.argument)) is None or fit.block.offset is not None:
            return
        self.fit = fit
        self.blocks = form.shapes.keys() - set(fit.intercept.names if fit.intercept else ())
        self._kinked = [s for s in self.penalties if not s.function.smooth]
        self.by_rows = (
            {s.argument.lone for s in self._kinked if not s.function.indicator}
            >= {*fit.block.names}
            and all(form.shapes[name][:-1] == fit.block.shape[:1] for name in self.blocks)
            and all(map(self._is_a_sum_over_rows, self.penalties))
        )
        self.by_samples = self.loss.function.margins(np.zeros(())) is not None and all(
            s.function.nonnegative and not s.function.extended_valued for s in self.penalties
        )

    def _is_a_sum_over_rows(self, penalty: Summand) -> bool:
        """Of functions that are least at zero."""
        function, argument = penalty.function, penalty.argument
        return (
            function.separable in ("entry", "row")
            and function.nonnegative
            and not function.relative_error
            and self.blocks >= set(argument.names)
            and all(node.offset is None for node in argument.nodes())
            and all(m.right is not None and not inner.routes for m, inner in argument.routes)
            and (bool(function.degree) or function.value(np.zeros(argument.shape)) == 0)
        )

    def rows_in_use(self, x: Point) -> Array:
        return np.any([x[name].any(axis=1) for name in self.fit.block.names], axis=0)

    def duals_at_zero(self, loss_dual: Array) -> tuple[dict[str, Array], Array, Array]:
        """The penalties' duals as if every row were zero; and, for each row, what is left of the
        gradient under nearly their whole weights, and the share of it that is left under the whole.
        """
        gradient = self.fit.design.adjoint(loss_dual)
        left = {name: -factor * gradient for name, factor in self.fit.block.mix}
        left |= {name: np.zeros(self.form.shapes[name]) for name in self.blocks - left.keys()}
        kinked = sorted(self._kinked, key=lambda summand: summand.argument.lone is None)
        duals = {summand.name: np.zeros(summand.argument.shape) for summand in kinked}
        lone = [summand for summand in kinked if summand.argument.lone]
        violation = _share_out(lone, duals, left, _NEARLY)  # one pass clears most rows
        size, excess = row_norms(gradient), np.zeros(len(gradient))

        def on_open_rows(
            penalties: list[Summand], passes: int, share: float
        ) -> tuple[Array, Array]:
            # Beside the gradient itself, so that what is only rounding is no violation.
            if not len(rows := np.flatnonzero(violation > 1e-12 * size)):
                return rows, np.zeros(0)
            own, rest = ({name: a[rows] for name, a in each.items()} for each in (duals, left))
            remainder = _share_out(
                [_on_rows(s, rows) for s in penalties] * passes, own, rest, share
            )
            for whole, part in (duals, own), (left, rest):
                for name, values in part.items():
                    whole[name][rows] = values
            return rows, remainder

        if len(kinked) > len({summand.argument.lone for summand in lone}):
            for passes in _SHARING_PASSES:
                rows, remainder = on_open_rows(kinked[::-1], passes, _NEARLY)
                violation[rows] = remainder
        rows, remainder = on_open_rows(lone[::-1], 1, 1.0)
        excess[rows] = remainder / size[rows]
        return duals, violation * (violation > 1e-3 * size), excess


def _share_out(
    penalties: list[Summand], duals: dict[str, Array], left: dict[str, Array], share: float
) -> Array:
    """Move what is `left` of minus the gradient into the duals, and return each row's remainder.

    Each dual in turn takes a projected gradient step, under that share of its weight. By Moreau's
    identity, y - prox(t y, t) / t is the projection on the subdifferential at zero, as t vanishes.
    """
    steps = {summand: 1 / _squared_gain(summand.argument) for summand in set(penalties)}
    for s in penalties:
        y = duals[s.name] + steps[s] * s.argument(left)
        if s.function.degree == 1:
            y -= s.function.prox(y, share * s.weight)
        else:
            y -= s.function.prox(_VANISHING * y, _VANISHING * share * s.weight) / _VANISHING
        s.argument.add_adjoint(duals[s.name] - y, left)
        duals[s.name] = y
    return np.max([row_norms(each) for each in left.values()], axis=0)


class Restriction(Reduction[Form, Proposal]):
    """To some rows, and some positions in the ravelled predictions. None is all of them.

    Attributes:
        violation: Each row's, at the latest proposal that was inverted.
        excess: Then, the greatest share of a left-out row's gradient that no dual cancels.
    """

    def __init__(self, whole: Separation, rows: Array | None, samples: Array | None) -> None:
        super().__init__(whole.form)
        self._whole, self.rows, self.samples = whole, rows, samples
        self.violation, self.excess = np.zeros(whole.fit.block.shape[0]), 0.0

    def accepts(self) -> bool:
        return self.rows is not None or self.samples is not None

    def apply(self) -> Form:
        whole, shapes, penalties = self._whole, dict(self.form.shapes), self._whole.penalties
        if (rows := self.rows) is not None:
            shapes |= {name: (len(rows), shapes[name][1]) for name in whole.blocks}
            penalties = [_on_rows(penalty, rows) for penalty in penalties]
        return restated(self.form, shapes=shapes, summands=(self._loss(), *penalties), targets={})

    def forward(self, point: Point) -> Point:
        x = centred(self.form, point)
        return x if self.rows is None else x | {n: x[n][self.rows] for n in self._whole.blocks}

    def forward_duals(self, duals: Point) -> Point:
        loss, duals = self._whole.loss, dict(duals)
        if self.rows is not None:
            duals |= {name: dual[self.rows] for name, dual in duals.items() if name != loss.name}
        if self.samples is not None:
            duals[loss.name] = duals[loss.name].ravel()[self.samples]
        return duals

    def invert(self, proposal: Proposal) -> Proposal:
        whole, loss, x, duals = self._whole, self._whole.loss, {**proposal.x}, {**proposal.duals}
        if self.samples is not None:
            ravelled = _placed(duals[loss.name], self.samples, math.prod(loss.argument.shape))
            duals[loss.name] = ravelled.reshape(loss.argument.shape)
        if (rows := self.rows) is not None:
            at_zero, self.violation, excess = whole.duals_at_zero(duals[loss.name])
            self.excess = float(np.delete(excess, rows).max(initial=0.0))
            x |= {name: _placed(x[name], rows, len(self.violation)) for name in whole.blocks}
            for s in whole.penalties:
                dual = at_zero[s.name] if s.name in at_zero else np.zeros(s.argument.shape)
                dual[rows], duals[s.name] = duals[s.name], dual
        return Proposal(x, duals)

    def _loss(self) -> Summand:
        loss, fit = self._whole.loss, self._whole.fit
        function, offset, design = loss.function, loss.argument.offset, self._design(fit.design)
        routes = [Route(design, replace(fit.block, shape=design.source))]
        if fit.spread and fit.intercept:
            routes.append(Route(Intercepts(design, fit.spread.source), fit.intercept))
        if self.samples is not None:
            function = function.on_entries(self.samples, loss.argument.shape)
            offset = None if offset is None else taken(offset, loss.argument.shape, self.samples)
        argument = Affine(design.target, routes=tuple(routes), offset=offset)
        return replace(loss, function=function, argument=argument)

    def _design(self, design: Design) -> Design:
        X, task, T = design.X, design.task, design.source[1]
        X = X if self.rows is None else X[:, self.rows]
        if self.samples is not None:
            X = X[self.samples // math.prod(design.target[1:])]
            task = design.row_tasks()[self.samples]
        X = densified_if_full(X) if sp.issparse(X) else np.ascontiguousarray(X)
        return SharedDesign(X, T) if task is None else StackedDesign(X, task, T)


def _on_rows(penalty: Summand, rows: Array) -> Summand:
    def shortened(argument: Affine) -> Affine:
        routes = tuple(
            Route(RightProduct(m.right, len(rows), differences=m.differences), shortened(inner))
            for m, inner in argument.routes
        )
        return replace(argument, shape=(len(rows), argument.shape[1]), routes=routes)

    function = penalty.function.on_rows(rows)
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
