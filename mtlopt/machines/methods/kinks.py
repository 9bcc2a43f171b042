"""A piecewise-linear loss of many kinks, as the sum of a pinball loss at each.

An example gets a copy for each kink. Its x is the sum of the copies', which fill up in order.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.core.reduction import Reduction
from mtlopt.functions.residuals import Quantile
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.methods.common import starting_dual
from mtlopt.optimize.dual_qp import dual_box


class OneKinkEach(Reduction[Machine, Proposal]):
    """The methods' dual has one kink for each example, or two at the ends of a flat tube."""

    def accepts(self) -> bool:
        loss = self.form.loss
        if loss.missing_methods:
            raise ValueError(
                f"no fast method can take a loss with no {' and no '.join(loss.missing_methods)}: "
                "add what it lacks"
            )
        if loss.smooth or loss.conjugate_pieces is not None:
            return False
        if (kinks := loss.linear_segments()) is None:
            raise ValueError(
                "a kernel machine's fast methods need a loss that has a gradient or is piecewise "
                'linear: give it a `gradient` if it is smooth, or use method="reference"'
            )
        self._origin, self._least, self._most, self._kinks = kinks
        return True

    def apply(self) -> Machine:
        machine, origin, jumps = self.form, self._origin, self._most - self._least
        tau = (np.clip(0.0, self._least, self._most) - self._least) / jumps
        examples = machine.examples
        return replace(
            machine,
            examples=replace(examples, point=examples.point[origin], task=examples.task[origin]),
            loss=Quantile(tau, weights=machine.loss.weights[origin] * jumps),
            offset=machine.offset[origin] - self._kinks,
            signs=machine.signs[origin],
            slot=machine.slot[origin],
        )

    def copies(self, x: Array) -> Array:
        weights, least, most = self.form.loss.weights[self._origin], self._least, self._most
        slope, (lower, upper) = -x[self._origin] / weights, self._box
        # A copy that is full but for rounding, or a probed slope's error, would
        # count as a gross KKT violation.
        rounding = 1e-10 * np.maximum(-least.min(), most.max())
        inside = weights * (np.clip(0.0, least, most) - slope)
        return np.select(
            [slope <= least + rounding, slope >= most - rounding], [upper, lower], inside
        )

    @cached_property
    def _box(self) -> tuple[Array, Array]:
        return dual_box(self.apply().loss)

    def invert(self, proposal: Proposal) -> Proposal:
        origin, n = self._origin, len(self.form.examples)
        pivots = None if proposal.pivots is None else origin[proposal.pivots]
        groups = None
        if proposal.groups is not None:
            np.maximum.at(groups := np.zeros(n, np.intp), origin, proposal.groups)
        if (blocks := proposal.blocks) is not None:
            blocks = blocks._replace(coefficients=np.bincount(origin, blocks.coefficients, n))
        x = np.bincount(origin, proposal.dual, n)
        return proposal._replace(dual=x, low=None, pivots=pivots, groups=groups, blocks=blocks)

    def products(self, products: Mapping[str, Array]) -> Mapping[str, Array]:
        return products and {
            "dual": self.copies(products["dual"]),
            "scores": products["scores"][self._origin],
        }

    def run(
        self, method: Method[Machine, Proposal], progress: Progress, settings: object
    ) -> Steps[Proposal]:
        progress.workspace["dual"] = self.copies(starting_dual(self.form, progress))
        return super().run(method, cast(Progress, _OfCopies(progress, self)), settings)


class _OfCopies:
    """A live view of the progress, with the check's products for the copies, and no start."""

    def __init__(self, progress: Progress, reduction: OneKinkEach) -> None:
        self._progress, self._reduction, self.start = progress, reduction, dict[str, Array]()

    def __getattr__(self, name: str) -> object:
        value = getattr(self._progress, name)
        return self._reduction.products(value) if name == "products" else value
