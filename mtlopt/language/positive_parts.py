"""Terms that charge an expression's entries for being positive."""

import numpy as np

from mtlopt.functions.margins import Softplus
from mtlopt.functions.residuals import Quantile
from mtlopt.language.penalty import BuiltIn


class positive_part(BuiltIn):
    """The sum of `max(0, e)` over the entries e of an expression. Of `1 - margins`, the hinge."""

    symbol = r"\sum \max(0, %)"
    degree = 1
    _function = Quantile(0.0)


class softplus(BuiltIn):
    """The sum of `log(1 + exp(e))` over the entries e. Of `-margins`, the logistic loss."""

    symbol = r"\sum \log(1 + \exp(%))"
    _function = Softplus(np.array(-1.0))
