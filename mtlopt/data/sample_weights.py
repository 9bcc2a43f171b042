"""How many rows some sample weights stand for, which a default fit must know."""

import numpy as np

from mtlopt.arrays import Array

# The share of the rows that must count once. A few light rows were only weighted down.
_ONES = 0.05
# The mean count up to which weights may be counts. From twice this they are not.
_MEAN_COUNT = 6.0
# The mean distance from whole numbers at which they are not: half that of arbitrary numbers.
_MISFIT = 0.125


def weight_unit(weights: Array, repeats: Array | None = None) -> float:
    """The weight that counts as one row: that of the lightest rows for counts, else the mean.

    Counts of repeated rows and survey weights can be the same numbers. Taking the second for the
    first overstates the sample and overfits, so only small counts are taken as such: the sample
    grows at most sixfold. Between the two readings the unit moves continuously.

    Args:
        weights: Not negative, nor all zero.
        repeats: How many rows have each weight; one by default.
    """
    rows = np.ones(len(weights)) if repeats is None else repeats
    kept = (weights > 0) & (rows > 0)
    order = np.argsort(weights[kept])
    weights, rows = weights[kept][order], rows[kept][order]
    mean = float(np.average(weights, weights=rows))
    # The slack keeps a share of exactly that from falling either way by rounding.
    one = float(weights[np.searchsorted(np.cumsum(rows), (_ONES - 1e-9) * rows.sum())])
    if mean >= 2 * _MEAN_COUNT * one:
        return mean
    counts = weights / one
    misfit = np.average(np.abs(counts - counts.round()), weights=rows)
    are_whole = max(0.0, 1 - misfit / _MISFIT)
    are_small = min(1.0, 2 - mean / one / _MEAN_COUNT)
    belief = are_whole * are_small
    return float(one**belief * mean ** (1 - belief))
