"""Solving without the columns that are constant but for their last bits, as a total of shares is.

Beside an intercept the check takes such a column as dependent. A method would fit its rounding,
with a coefficient whose intercept no float can hold.
"""

from dataclasses import replace

import scipy.sparse as sp

from mtlopt.core.reduction import Reduction
from mtlopt.linalg.affine import Route
from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal


class ConstantColumns(Reduction[Form, Proposal]):
    def accepts(self) -> bool:
        return self.form.has_noise

    def apply(self) -> Form:
        return replace(self.form, summands=tuple(map(_cleaned, self.form.summands)))


def _cleaned(summand: Summand) -> Summand:
    routes = tuple(
        Route(_zeroed(outer), inner) if isinstance(outer, Design) else Route(outer, inner)
        for outer, inner in summand.argument.routes
    )
    return replace(summand, argument=replace(summand.argument, routes=routes))


def _zeroed(design: Design) -> Design:
    if not design.noise.any():
        return design
    X = design.X * ~(design.noise[:, 0] if design.task is None else design.noise.T[design.task])
    return design.with_rows(sp.csr_array(X) if sp.issparse(X) else X)
