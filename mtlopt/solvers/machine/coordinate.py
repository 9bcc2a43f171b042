"""Coordinate descent on the dual, through working sets whose Gram matrix fits in memory."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg as la

from mtlopt.arrays import Array
from mtlopt.problems.machine.program import Machine, Proposal
from mtlopt.solvers.machine.options import MEMORY_LIMIT, checked_memory, starting_dual
from mtlopt.solvers.run import Run

_FIRST_SET = 1_024
_MOST_ROUNDS_WITHOUT_GAIN = 30
_SWEEPS_PER_BURST = 40
_MOST_BURSTS = 8
_MOST_FACE_SIZE = 3_000
# Single precision halves a step's memory traffic, and exact gradients correct it each round.
_SINGLE_PRECISION = {"least_examples": 2_000, "most_stiffness": 1e3}


def coordinate(
    program: Machine, run: Run, memory_limit: float = MEMORY_LIMIT
) -> Iterator[Proposal]:
    """Solve for the free examples and the worst violators, recompute the gradient, and repeat."""
    yield from descend(program, run, starting_dual(program, run), checked_memory(memory_limit))


def descend(program: Machine, run: Run, dual: Array, memory: float) -> Iterator[Proposal]:
    e = program.examples
    working = _WorkingSet(program, memory)
    best, patience = -np.inf, 0
    while patience < _MOST_ROUNDS_WITHOUT_GAIN:
        scores = np.zeros(len(e))
        if dual.any():
            feasible = program.feasible(dual)
            scores = program.implied_scores(feasible) * (dual.sum() if program.squared else 1)
            yield Proposal(dual)
            dual = dual if program.squared else feasible
        x = e.sign * dual
        gradient = scores + program.ridge * x - e.sign * e.target
        value = float(e.target @ dual - x @ gradient) / 2
        best, patience = (value, 0) if value > best else (best, patience + 1)
        working.improve(x, gradient, run)
        dual = np.abs(x)
        if not dual.any():
            break
    yield Proposal(dual)


class _WorkingSet:
    """The QP in x = y a over some examples, which keeps its matrix while they hardly change."""

    def __init__(self, program: Machine, memory: float) -> None:
        self.program, e = program, program.examples
        self.examples = e
        self.lower = np.where(e.sign > 0, 0, -program.upper)
        self.upper = np.where(e.sign > 0, program.upper, 0)
        single = (
            len(e) >= _SINGLE_PRECISION["least_examples"]
            and (e.cost * e.diagonal).max() <= _SINGLE_PRECISION["most_stiffness"]
        )
        dtype = np.dtype(np.float32 if single else np.float64)
        self.capacity = min(len(e), math.isqrt(int(memory) // dtype.itemsize))
        self.memory = memory
        # Pages cost nothing until they are written, and every round reuses them.
        self.store = np.empty(self.capacity**2, dtype)
        self.rows, self.gram = np.empty(0, dtype=np.intp), self.store[:0].reshape(0, 0)
        self.bias = 0.0
        self.pull = float(e.diagonal.mean() or 1 / e.cost.mean()) / 4 if program.free_bias else 0.0
        self.rng = np.random.default_rng(0)

    def improve(self, x: Array, gradient: Array, run: Run) -> None:
        """Move x, in place, toward the minimum over a well-chosen set."""
        from mtlopt.solvers.machine.sweeps import gram_sweeps

        slope = gradient + self.bias
        # How far each example is from its condition; negative if it rests on a bound.
        urge = np.maximum(
            np.where(x > self.lower, slope, -np.inf), np.where(x < self.upper, -slope, -np.inf)
        )
        self._choose(urge, free=(x > self.lower) & (x < self.upper))
        rows = self.rows
        tolerance = self._tolerance(urge, run)
        part, part_gradient = x[rows], gradient[rows]
        bounds, ridge = (self.lower[rows], self.upper[rows]), self.program.ridge[rows]
        balance = np.array([self.bias, x.sum(), self.pull])
        for _ in range(_MOST_BURSTS):
            order, steps = self.rng.permutation(len(rows)), _SWEEPS_PER_BURST * len(rows)
            problem = part, part_gradient, bounds, ridge, balance
            left = gram_sweeps(self.gram, order, *problem, tolerance, steps)
            if left <= tolerance or run.seconds_left <= 0:
                break
            _face_steps(
                self.gram, *problem, min(_MOST_FACE_SIZE, math.isqrt(int(self.memory) // 16))
            )
        x[rows], self.bias = part, float(balance[0])

    def _choose(self, urge: Array, free: Array) -> None:
        n_free, wanted = np.count_nonzero(free), free | (urge > 0)
        missing = wanted.copy()
        missing[self.rows] = False
        if len(self.rows) and not missing.any():
            return
        needed = np.count_nonzero(wanted)
        size = min(max(_FIRST_SET, min(2 * n_free, needed + needed // 8)), self.capacity)
        if n_free < size:
            urge = np.where(free, np.inf, urge)
        rows = np.argpartition(-urge, size - 1)[:size]
        self.rows = rows[np.lexsort((rows, self.examples.task[rows]))]
        self.gram = self.store[: size**2].reshape(size, size)
        self.examples.block(self.rows, self.rows, out=self.gram)

    def _tolerance(self, urge: Array, run: Run) -> float:
        """There is no use in solving much better inside the set than things stand outside it."""
        worst = max(float(urge.max()), 0.0)
        outside = np.delete(urge, self.rows).max(initial=0.0)
        enough = worst * 0.3 * (run.tol / run.gap) ** (0.5 if self.program.squared else 1)
        return max(min(max(enough, outside / 10), worst / 3), worst * 1e-4)


def _face_steps(
    gram: Array,
    x: Array,
    gradient: Array,
    bounds: tuple[Array, Array],
    ridge: Array,
    balance: Array,
    largest: int,
) -> None:
    """Newton steps over the free coordinates, which mend what ill conditioning makes slow."""
    lower, upper = bounds
    for _ in range(30):
        free = np.flatnonzero((x > lower) & (x < upper))
        if not 0 < len(free) <= largest:
            return
        bias, total, pull = balance
        hessian = gram[np.ix_(free, free)].astype(float) + pull
        hessian[np.diag_indices(len(free))] += ridge[free]
        damping = 16 * np.finfo(gram.dtype).eps * hessian.diagonal().max() * math.sqrt(len(free))
        slope = gradient[free] + bias + pull * total
        try:
            factor = la.cho_factor(hessian + damping * np.eye(len(free)), overwrite_a=True)
        except la.LinAlgError:
            return
        newton = -la.cho_solve(factor, slope)
        with np.errstate(divide="ignore", invalid="ignore"):
            room = (np.where(newton > 0, upper[free], lower[free]) - x[free]) / newton
        first = min(float(room[newton != 0].min(initial=1.0)), 1.0)
        # Search along the projected path, from its first corner to the full step.
        lengths = np.geomspace(max(first * (1 + 1e-12), 1e-300), 1, 12)
        points = np.clip(x[free] + lengths[:, None] * newton, lower[free], upper[free])
        changes = points - x[free]
        best = np.argmin(changes @ slope + np.einsum("ij,ij->i", changes @ hessian, changes) / 2)
        x[free] = points[best]
        for row, change in zip(free, changes[best], strict=True):
            gradient += change * gram[row]
        gradient[free] += ridge[free] * changes[best]
        balance[1] += changes[best].sum()
        if first >= 1 or len(free) > 500:
            return
