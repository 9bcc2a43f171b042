"""How a target depends on its score f: its negative log likelihood, and derivatives in f."""

from typing import Protocol

import numpy as np
from scipy.special import expit, xlogy

from mtlopt.arrays import Array


class Response(Protocol):
    name: str

    def loss(self, f: Array, y: Array) -> Array: ...

    def slope(self, f: Array, y: Array) -> Array: ...

    def curvature(self, f: Array) -> Array: ...

    def log_curvature_slope(self, f: Array) -> Array: ...


class Gaussian:
    name = "gaussian"

    def loss(self, f: Array, y: Array) -> Array:
        return (f - y) ** 2 / 2

    def slope(self, f: Array, y: Array) -> Array:
        return f - y

    def curvature(self, f: Array) -> Array:
        return np.ones(())

    def log_curvature_slope(self, f: Array) -> Array:
        return np.zeros(())


class Logistic:
    """y is -1 or +1."""

    name = "logistic"

    def loss(self, f: Array, y: Array) -> Array:
        return np.logaddexp(0, -y * f)

    def slope(self, f: Array, y: Array) -> Array:
        return -y * expit(-y * f)

    def curvature(self, f: Array) -> Array:
        return expit(f) * expit(-f)

    def log_curvature_slope(self, f: Array) -> Array:
        return -np.tanh(f / 2)


class Poisson:
    """The loss is half the deviance."""

    name = "poisson"

    def loss(self, f: Array, y: Array) -> Array:
        return np.exp(f) - y * f + xlogy(y, y) - y

    def slope(self, f: Array, y: Array) -> Array:
        return np.exp(f) - y

    def curvature(self, f: Array) -> Array:
        return np.exp(f)

    def log_curvature_slope(self, f: Array) -> Array:
        return np.ones(())
