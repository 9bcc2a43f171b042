"""Summaries of scores with a row for each split and a column for each model."""

import math

import numpy as np
from scipy.special import stdtr

from mtlopt.arrays import Array


def standard_error(scores: Array) -> Array:
    """Of each column's mean, over the choice of splits. One split leaves it undefined."""
    if len(scores) < 2:
        return np.full(scores.shape[1:], np.nan)
    return np.asarray(scores.std(axis=0, ddof=1) / math.sqrt(len(scores)))


def corrected_p_value(differences: Array, test_to_training: float) -> float:
    """The two-sided corrected resampled t-test of Nadeau and Bengio (2003).

    Splits of one data set overlap, so the J differences between two models' scores are correlated,
    and a plain paired t-test finds too many winners. With s^2 their sample variance,

        t = mean / sqrt((1 / J + n_test / n_train) s^2),  on J - 1 degrees of freedom.
    """
    if (count := len(differences)) < 2:
        return math.nan
    mean = differences.mean()
    variance = (1 / count + test_to_training) * differences.var(ddof=1)
    if variance == 0:
        return float(mean == 0)
    return float(2 * stdtr(count - 1, -abs(mean) / math.sqrt(variance)))
