"""The method of multipliers with Newton steps, for small problems on which splitting drifts.

Nearly separable classes under a hinge loss make long, almost flat valleys. A fixed-point iteration
crawls along them, while a line search crosses them at once. The Hessian is taken by differences,
so a term needs nothing but its prox.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq

from mtlopt.arrays import Array
from mtlopt.problems.composite.program import Composite
from mtlopt.problems.composite.structure import Proposal, Structure, Summand
from mtlopt.solvers.composite.balance import first_guess
from mtlopt.solvers.composite.proxes import prox_of, structured_blocks
from mtlopt.solvers.run import Run

_ROUNDS, _NEWTON_STEPS = 25, 40
_STIFFENING, _STIFFEST, _SOFTEST = 4.0, 1e4, 1e-6


def multipliers(program: Composite, run: Run) -> Iterator[Proposal]:
    lagrangian = _Lagrangian(program.structure)
    x = lagrangian.packed(program.point(run.start))
    for _ in range(_ROUNDS):
        gradient = lagrangian.gradient(x)
        enough = 1e-4 * np.linalg.norm(gradient)
        for _ in range(_NEWTON_STEPS):
            if np.linalg.norm(gradient) <= enough or run.seconds_left <= 0:
                break
            x = _line_search(lagrangian, x, _newton_direction(lagrangian, x, gradient))
            gradient = lagrangian.gradient(x)
        yield lagrangian.updated(x)


class _Lagrangian:
    """The sum of the summands' Moreau envelopes, each shifted by its multiplier.

    Its argument holds the blocks and the intercepts, each in its own typical unit.
    """

    def __init__(self, structure: Structure) -> None:
        self.structure, self.stiffness = structure, 1.0
        summands: list[Summand] = [*structure.losses, *structure.parts]
        self._rho = {summand: first_guess(structure, summand) for summand in summands}
        self._multipliers: dict[Summand, Array | float] = dict.fromkeys(summands, 0.0)
        self._with_intercept = [loss for loss in structure.losses if loss.intercept]

    def packed(self, point: Proposal) -> Array:
        intercepts = (point.intercepts[loss] / loss.unit for loss in self._with_intercept)
        return np.concatenate([point.blocks.ravel() / self.structure.unit, *intercepts])

    def _evaluated(self, x: Array) -> tuple[Proposal, dict[Summand, Array]]:
        """The point with its new multipliers, and each summand's prox."""
        structure, size = self.structure, math.prod(self.structure.shape)
        blocks = structure.unit * x[:size].reshape(structure.shape)
        rows = x[size:].reshape(-1, structure.shape[2])
        point = Proposal(
            blocks,
            {loss: loss.unit * b for loss, b in zip(self._with_intercept, rows, strict=True)},
        )
        proxes = {}
        for summand, multiplier in self._multipliers.items():
            rho = self.stiffness * self._rho[summand]
            shifted = structure.argument(summand, point) + multiplier / rho
            proxes[summand] = prox_of(summand)(shifted, structure.weight(summand) / rho)
            point.duals[summand] = rho * (shifted - proxes[summand])
        return point, proxes

    def gradient(self, x: Array) -> Array:
        duals = self._evaluated(x)[0].duals
        intercepts = (
            loss.unit * loss.design.task_sums(duals[loss]) for loss in self._with_intercept
        )
        return np.concatenate(
            [self.structure.unit * self.structure.pull(duals).ravel(), *intercepts]
        )

    def updated(self, x: Array) -> Proposal:
        point, proxes = self._evaluated(x)
        self._multipliers.update(point.duals)
        # Stiffer penalties converge faster, until they drown the multipliers' digits.
        dual = math.hypot(*(np.linalg.norm(y) / self._rho[s] for s, y in point.duals.items()))
        primal = math.hypot(*map(np.linalg.norm, proxes.values())) or dual or 1.0
        self.stiffness = max(min(_STIFFENING * self.stiffness, _STIFFEST * dual / primal), _SOFTEST)
        return Proposal(
            structured_blocks(self.structure, point.blocks, proxes), point.intercepts, point.duals
        )


def _newton_direction(lagrangian: _Lagrangian, x: Array, gradient: Array) -> Array:
    h = 1e-9 * max(1.0, 1e-2 * float(np.abs(x).max()))
    hessian = np.array([lagrangian.gradient(x + h * e) - gradient for e in np.eye(len(x))]) / h
    values, vectors = np.linalg.eigh(hessian + hessian.T)
    curvatures = np.maximum(
        np.abs(values) / 2, max(1e-9 * values[-1], 1e-6 * float(np.linalg.norm(gradient)))
    )
    return -vectors @ (gradient @ vectors / curvatures)


def _line_search(lagrangian: _Lagrangian, x: Array, direction: Array) -> Array:
    def slope(t: float) -> float:
        return float(lagrangian.gradient(x + t * direction) @ direction)

    low, high, flat = 0.0, 1.0, 1e-3 * slope(0.0)
    if not flat < 0:
        return x
    while slope(high) < flat and high < 1e6:
        low, high = high, 4 * high
    return (
        x
        + (brentq(slope, low, high, rtol=1e-6, disp=False) if slope(high) > -flat else high)
        * direction
    )
