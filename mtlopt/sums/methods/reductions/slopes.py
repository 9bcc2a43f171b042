"""Linear summands, as one for each variable: <c, A x> is <A'c, x>, whose prox needs no system."""

from mtlopt.core.reduction import Reduction
from mtlopt.functions.linear import Linear
from mtlopt.linalg.affine import Affine
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal


class Slopes(Reduction[Form, Proposal]):
    """For symmetric blocks, whose data are in such terms. A linear summand's dual is known."""

    def accepts(self) -> bool:
        form = self.form
        is_mapped = any(s.function.is_linear and s.argument.routes for s in form.summands)
        return is_mapped and bool(form.symmetric) and not form.branches

    def apply(self) -> Form:
        linear = [
            Summand(f"slope of {n}", f"slope of {n}", 1.0, Linear(c), Affine.variable(n, c.shape))
            for n, c in self.form.linear_slopes.items()
            if c.any()
        ]
        kept = [summand for summand in self.form.summands if not summand.function.is_linear]
        return self.form.with_summands(kept + linear)
