"""Terms as users write them: nothing but what the manual asks for."""

import cvxpy as cp
import numpy as np

import mtlopt as mo


class two_kink_hinge(mo.Loss):
    """The hinge, and three times as steep on the wrong side."""

    classifies = True

    def value(self, f, y):
        return np.maximum(1 - y * f, 0) + 2 * np.maximum(-y * f, 0)

    def cvxpy(self, f, y):
        return cp.pos(1 - cp.multiply(y, f)) + 2 * cp.pos(-cp.multiply(y, f))

    def prox(self, f, y, step):
        return f + y * (np.clip(1 - y * f, 0, step) + np.clip(-y * f - step, 0, 2 * step))

    def conjugate(self, u, y):
        return np.where((u * y >= -3) & (u * y <= 0), np.maximum(u * y, -1), np.inf)


class leaky_hinge(mo.Loss):
    classifies = True

    def value(self, f, y):
        return np.maximum(1 - y * f, 0.1 * (y * f - 1))

    def cvxpy(self, f, y):
        return cp.maximum(1 - cp.multiply(y, f), 0.1 * (cp.multiply(y, f) - 1))

    def prox(self, f, y, step):
        return f + y * np.clip(1 - y * f, -0.1 * step, step)

    def conjugate(self, u, y):
        return np.where((u * y >= -1) & (u * y <= 0.1), u * y, np.inf)


class tilted_tube(mo.Loss):
    def __init__(self, data, block, width=0.1, **options):
        super().__init__(data, block, **options)
        self.over, self.under = width, 2 * width

    def value(self, f, y):
        return 0.3 * np.maximum(f - y - self.over, 0) + 0.7 * np.maximum(y - f - self.under, 0)

    def cvxpy(self, f, y):
        return 0.3 * cp.pos(f - y - self.over) + 0.7 * cp.pos(y - f - self.under)

    def prox(self, f, y, step):
        down = np.clip(f - y - self.over, 0, 0.3 * step)
        return f - down + np.clip(y - f - self.under, 0, 0.7 * step)

    def conjugate(self, u, y):
        inside = u * y + np.maximum(self.over * u, -self.under * u)
        return np.where((u >= -0.7) & (u <= 0.3), inside, np.inf)


class expectile(mo.Loss):
    def __init__(self, data, block, level=0.8, **options):
        super().__init__(data, block, **options)
        self.above, self.below = level, 1 - level

    def value(self, f, y):
        return np.where(y > f, self.above, self.below) * (f - y) ** 2

    def cvxpy(self, f, y):
        return self.above * cp.square(cp.pos(y - f)) + self.below * cp.square(cp.pos(f - y))

    def gradient(self, f, y):
        return 2 * np.where(y > f, self.above, self.below) * (f - y)

    def conjugate(self, u, y):
        return u * y + u**2 / (4 * np.where(u < 0, self.above, self.below))


class relative_error(mo.Loss):
    """Its slopes differ with the target, so it is no function of f - y."""

    def value(self, f, y):
        return np.abs(f - y) / (1 + y**2)

    def cvxpy(self, f, y):
        return cp.abs(f - y) / (1 + y**2)

    def prox(self, f, y, step):
        return f - np.clip(f - y, -step / (1 + y**2), step / (1 + y**2))

    def conjugate(self, u, y):
        return np.where(np.abs(u) <= 1 / (1 + y**2), u * y, np.inf)


class weighted_rows(mo.Norm):
    """Its prox takes the whole matrix and one step only."""

    separable = "row"

    def __init__(self, block, factors=1.0):
        super().__init__(block)
        self.factors = factors

    def value(self, W):
        return np.sum(self.factors * np.linalg.norm(W, axis=1))

    def cvxpy(self, W):
        return cp.sum(cp.multiply(self.factors, cp.norm(W, 2, axis=1)))

    def prox(self, W, step):
        norms = np.linalg.norm(W, axis=1)
        return W * np.fmax(1 - float(step) * self.factors / norms, 0)[:, None]

    def dual_norm(self, G):
        return np.max(np.linalg.norm(G, axis=1) / self.factors)


class weighted_maxima(weighted_rows):
    def value(self, W):
        return np.sum(self.factors * np.abs(W).max(axis=1))

    def cvxpy(self, W):
        return cp.sum(cp.multiply(self.factors, cp.max(cp.abs(W), axis=1)))

    def prox(self, W, step):
        sums = np.cumsum(-np.sort(-np.abs(W), axis=1), axis=1)
        levels = (sums - np.reshape(float(step) * self.factors, (-1, 1))) / np.arange(
            1, W.shape[1] + 1
        )
        level = levels.max(axis=1, keepdims=True, initial=0)
        return np.clip(W, -level, level)

    def dual_norm(self, G):
        return np.max(np.abs(G).sum(axis=1) / self.factors)


class frobenius(mo.Norm):
    def value(self, W):
        return np.linalg.norm(W)

    dual_norm = value

    def cvxpy(self, W):
        return cp.norm(W, "fro")

    def prox(self, W, step):
        return W * (1 - step / max(np.linalg.norm(W), step))
