"""Terms that charge an expression's entries for being positive."""

from mtlopt.functions.residuals import Quantile
from mtlopt.language.penalty import BuiltIn


class positive_part(BuiltIn):
    """The sum of `max(0, e)` over the entries e of an expression. Of `1 - margins`, the hinge."""

    symbol = r"\sum \max(0, %)"
    degree = 1
    _function = Quantile(0.0)
