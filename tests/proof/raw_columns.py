"""Columns as users have them before any preparation, for the machines, balls and selections."""

import numpy as np


def raw_polynomial(rng, X):
    year = rng.integers(1950, 2021, len(X)).astype(float)
    return year[:, None] ** np.arange(1, X.shape[1] + 1)


def near_twins(rng, X):
    if rng.random() < 0.4:  # when a message was sent and received, in milliseconds
        sent = np.round(1.7e12 + rng.uniform(0, 3e10, len(X)))
        return np.c_[X[:, :-2], sent, sent + np.round(5 * np.exp(X[:, 0]).clip(max=100))]
    return np.c_[X[:, :-1], X[:, 0] + 10.0 ** rng.integers(-15, -3) * X[:, -1]]


def rounding_noise(rng, X):
    """What is left of a constant, or of zero, after some arithmetic."""
    z = rng.normal(size=len(X))
    return np.c_[X[:, :-1], ((z + 0.1) - z) - rng.choice([0, 0.1])]


def mixed_units(rng, X):
    return X * 10.0 ** rng.integers(-9, 10, X.shape[1])


def huge_offsets(rng, X):
    return X + rng.choice([0, 2000, 101_325, 1.7e9], X.shape[1])


def measurements(rng, X):
    """Such as an age, a ratio, a year and a price."""
    mean, spread = np.array([(45, 10), (0, 1), (2000, 20), (2000, 300), (3e5, 1e5)]).T
    chosen = rng.integers(len(mean), size=X.shape[1])
    return mean[chosen] + spread[chosen] * X


KINDS = raw_polynomial, near_twins, rounding_noise, mixed_units, huge_offsets, measurements


def raw_columns(rng, X):
    """In place of two or more columns of about unit size."""
    return KINDS[rng.integers(len(KINDS))](rng, X)
