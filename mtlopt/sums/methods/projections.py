"""The least-squares step through a summand's linear map, by whichever structure the map has:

    argmin  sum_k c_k |p_k - source_k|^2  +  |A(p, q) + offset - target|^2_M

Each input p_k is a mix of the form's variables. The q are variables that only this summand has,
such as an intercept, and they are simply set to their best.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.linalg.affine import Affine, Point
from mtlopt.linalg.designs import Design
from mtlopt.linalg.graphs import SymmetricFactor
from mtlopt.linalg.least_squares import NormalEquations
from mtlopt.linalg.maps import LinearMap
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.ridge import ridge_move

# Past this ratio of the two weights, the system would be singular in floating point.
_MOST_CONDITION = 1e13
_MOST_DENSE_GAIN = 1 << 14
_MOST_KEPT_UP = 8


class Fit(NamedTuple):
    """An argument of the shape `design(block) + spread(intercept) + offset`."""

    design: Design
    block: Affine
    spread: LinearMap | None = None
    intercept: Affine | None = None


def as_fit(argument: Affine) -> Fit | None:
    if argument.mix or not argument.routes or any(inner.routes for _, inner in argument.routes):
        return None
    (design, block), *others = argument.routes
    if not design.per_task or len(others) > 1 or not all(outer.intercepts for outer, _ in others):
        return None
    return Fit(design, block, *others[0]) if others else Fit(design, block)  # type: ignore[arg-type]


def private_variables(form: Form) -> set[str]:
    return {*form.hidden, *(centring.intercept for centring in form.centrings)}


class Projection(ABC):
    """A target of None is zero, and may be faster.

    Attributes:
        private: The latest values of the q.
    """

    def __init__(self, form: Form, summand: Summand, parts: list[Affine], metric: Array) -> None:
        self.argument, self.metric, private = summand.argument, metric, private_variables(form)
        self._parts = [part.linear for part in parts]
        self.inputs = [part for part in self._parts if part.lone not in private]
        self.private = {str(p.lone): np.zeros(p.shape) for p in parts if p.lone in private}
        self.offset = self.argument(
            {name: np.zeros(form.shapes[name]) for name in self.argument.names}
        )

    @abstractmethod
    def prepare(self, precisions: list[Array]) -> None:
        """Take a c for each input, which broadcasts against it."""

    @abstractmethod
    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]: ...

    @abstractmethod
    def output(self, inputs: list[Array]) -> Array:
        """The summand's argument, for the inputs that the last call returned."""

    def _every(self, inputs: list[Any], private: Any) -> list[Any]:
        """One item for each part: the inputs' in turn, and `private(name)` for the others."""
        given = iter(inputs)
        return [private(p.lone) if p.lone in self.private else next(given) for p in self._parts]

    def _recorded(self, values: list[Array]) -> list[Array]:
        """Keep the private parts' values, and return the others'."""
        pairs = list(zip(self._parts, values, strict=True))
        self.private = {str(p.lone): value for p, value in pairs if p.lone in self.private}
        return [value for part, value in pairs if part.lone not in self.private]


def is_on_right(argument: Affine) -> bool:
    return all(outer.right is not None and not inner.routes for outer, inner in argument.routes)


def projection(form: Form, summand: Summand, metric: Array) -> Projection:
    argument = summand.argument
    if (fit := as_fit(argument)) and (
        fit.design.task is not None or metric.shape[1:] in ((), (1,))
    ):
        return ThroughDesign(form, summand, fit, metric)
    if is_on_right(argument) and metric.shape[:1] in ((), (1,)):
        return ThroughRight(form, summand, metric)
    if argument.selected and argument.selected not in private_variables(form):
        return ThroughSelection(form, summand, metric)
    return ThroughMatrix(form, summand, metric)


class ThroughDesign(Projection):
    """A ridge regression. For a unit of intercept, W falls by `response`, and X W by its image."""

    def __init__(self, form: Form, summand: Summand, fit: Fit, metric: Array) -> None:
        super().__init__(form, summand, [p for p in (fit.block, fit.intercept) if p], metric)
        self.design, self._spread = fit.design, fit.spread
        rows = fit.design.target[:1] + (1,) * (fit.design.task is None)
        self._weights = np.broadcast_to(metric, rows)
        #: Some weights, and their predictions if known. Moving from there loses fewer digits.
        self._W = np.zeros(fit.block.shape)
        self._f: Array | None = np.zeros(fit.design.target)
        #: For a sum of squares: such weights, the answer when the source is at them, and the
        #: weighted sums of the targets that each intercept meets.
        self._anchor: tuple[Array, Array, Array | None] | None = None
        self._sweeps = 0

    def prepare(self, precisions: list[Array]) -> None:
        design, weights = self.design, self._weights
        c, *others = self._every(precisions, lambda _: np.zeros(()))
        self._move, self._anchor = ridge_move(design, weights, c), None
        if self._spread is not None:
            ones = np.ones(design.target)
            self._kappa, self._sums = others[0], design.adjoint(weights * ones)
            self._response = self._move(ones, np.zeros(design.source)).S
            self._response_image = design.forward(self._response)
            counts = self._spread.adjoint(weights * ones)
            left = self._spread.adjoint(weights * (1 - self._response_image))
            self._curvature = np.maximum(left, EPSILON * counts) + self._kappa + (counts == 0)

    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]:
        W0, *others = self._every(sources, self.private.get)
        if target is None:
            source, answer, totals = self._anchor = self._anchor or self._anchored()
            W, self._f = answer + self._move(None, W0 - source).S, None
        else:
            before, totals = self._predictions(), self._totals(wanted := target - self.offset)
            change, image = self._move(wanted - before, W0 - self._W)
            W, self._sweeps = self._W + change, self._sweeps + 1
            # Predictions that are kept up in this way drift, so they are found afresh now and then.
            self._f = before + image if image is not None and self._sweeps % _MOST_KEPT_UP else None
        values = [W]
        if self._spread is not None and totals is not None:
            fitted = np.einsum("jt,jt->t", self._sums, W)
            left = totals - (fitted if totals.size > 1 else fitted.sum()).reshape(totals.shape)
            b = (left + self._kappa * others[0]) / self._curvature
            values = [W - self._response * b.ravel(), b]
            if self._f is not None:
                self._f -= self._response_image * self._spread.forward(b)
        self._W = values[0]
        return self._recorded(values)

    def output(self, inputs: list[Array]) -> Array:
        # Anchoring afresh at these predictions is a step of iterative refinement.
        self._anchor = None
        return self._fitted(inputs) + self.offset

    def refitted(self, x: Point) -> dict[str, Array]:
        """The best free intercept, if there is one, for a sum of squares at other weights."""
        for name in self.private if self._spread is not None else ():
            assert self._spread is not None
            z = self.argument.linear(x) + self.offset
            sums, counts = (self._spread.adjoint(self._weights * a) for a in (z, np.ones(z.shape)))
            return {name: x[name] - sums / (counts + (counts == 0))}
        return {}

    def diagonal(self) -> Array:
        """About that of X'M X, as a column: the mean over the tasks."""
        design, ones = self.design, np.ones(self.design.target)
        means = design.task_sums(self._weights * ones) / np.maximum(design.task_sums(ones), 1)
        return np.mean(design.lengths**2 * means, axis=1, keepdims=True)

    def _predictions(self) -> Array:
        if self._f is None:
            self._f = self.design.forward(self._W)
        return self._f

    def _fitted(self, inputs: list[Array]) -> Array:
        f, (_, *others) = self._predictions(), self._every(inputs, self.private.get)
        return f if self._spread is None else f + self._spread.forward(others[0])

    def _totals(self, wanted: Array) -> Array | None:
        return None if self._spread is None else self._spread.adjoint(self._weights * wanted)

    def _anchored(self) -> tuple[Array, Array, Array | None]:
        move = self._move(-self.offset - self._predictions(), np.zeros(self._W.shape)).S
        return self._W, self._W + move, self._totals(-self.offset)


class ThroughRight(Projection):
    """With the parts side by side as P, the map is P B. Rows of one c share a small system."""

    def __init__(self, form: Form, summand: Summand, metric: Array) -> None:
        argument = summand.argument
        parts, self._maps = [inner for _, inner in argument.routes], [m for m, _ in argument.routes]
        matrices = [outer.right for outer in self._maps]
        if argument.mix:
            parts, matrices = (
                [*parts, Affine(argument.shape, argument.mix)],
                [*matrices, sp.eye_array(argument.shape[1])],
            )
        super().__init__(form, summand, parts, metric)
        self._B = sp.vstack(matrices, format="csr")
        self._ends = np.cumsum([part.shape[1] for part in parts])[:-1]
        self.weigh(metric)

    def weigh(self, metric: Array) -> None:
        """Take another weight for each column of B. Call `prepare` next."""
        self._weighted = sp.csr_array(self._B * np.broadcast_to(metric, (1, self._B.shape[1])))
        self._laplacian = self._weighted @ self._B.T

    def prepare(self, precisions: list[Array]) -> None:
        levels = np.column_stack(np.broadcast_arrays(*self._every(precisions, lambda _: 0.0)))
        if len(levels) > 1:
            levels, self._level = np.unique(levels, return_inverse=True, axis=0)
        self._gains = [self._gain(each) for each in levels]

    def _gain(self, each: Array) -> Callable[[Array], Array]:
        """From some rows' misfits to their moves, under a c for each part."""
        c = np.repeat(each, [part.shape[1] for part in self._parts])
        degree, weighted = self._laplacian.diagonal(), self._weighted
        c = np.where(degree > 0, np.maximum(c, degree / _MOST_CONDITION), 1.0)
        factor = SymmetricFactor(self._laplacian + sp.diags_array(c))
        if math.prod(weighted.shape) > _MOST_DENSE_GAIN:
            return lambda left: factor.solve(weighted @ left.T).T
        gain = factor.solve(weighted.toarray()).T
        return lambda left: left @ gain

    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]:
        values, left = self._every(sources, self.private.get), self.output(sources)
        left = left if target is None else left - target
        if len(self._gains) == 1:
            moves = self._gains[0](left)
        else:
            moves = np.empty((len(left), self._B.shape[0]))
            for level, gain in enumerate(self._gains):
                rows = self._level.ravel() == level
                moves[rows] = gain(left[rows])
        if len(values) == 1:
            return [values[0] - moves]
        return self._recorded(
            [v - m for v, m in zip(values, np.split(moves, self._ends, 1), strict=True)]
        )

    def output(self, inputs: list[Array]) -> Array:
        values = self._every(inputs, self.private.get)
        mapped = (outer.forward(value) for outer, value in zip(self._maps, values, strict=False))
        return sum((*mapped, *values[len(self._maps) :]), self.offset)


class ThroughSelection(Projection):
    """A map that only picks, moves and scales one variable's entries, so that A'A is diagonal."""

    def __init__(self, form: Form, summand: Summand, metric: Array) -> None:
        (self._name,) = summand.argument.names
        variable = Affine.variable(self._name, form.shapes[self._name])
        super().__init__(form, summand, [variable], metric)
        self._squares = self.argument.column_squares(metric)[self._name]

    def prepare(self, precisions: list[Array]) -> None:
        self._diagonal = self._squares + precisions[0]

    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]:
        left, total = self.output(sources), dict[str, Array]()
        self.argument.add_adjoint(self.metric * (left if target is None else left - target), total)
        return [sources[0] - total[self._name] / self._diagonal]

    def output(self, inputs: list[Array]) -> Array:
        return self.argument({self._name: inputs[0]})


class ThroughMatrix(Projection):
    """Any map, by the normal equations of its sparse matrix or of the transpose."""

    def __init__(self, form: Form, summand: Summand, metric: Array) -> None:
        shapes = {name: form.shapes[name] for name in summand.argument.names}
        super().__init__(form, summand, [Affine.variable(*item) for item in shapes.items()], metric)
        self._names, (basis, self._ends) = list(shapes), unit_basis(shapes)
        self._M = self.argument.matrix(basis, int(self._ends[-1]))
        self._weights = np.broadcast_to(metric, self.argument.shape).ravel()
        self._is_wide = (
            self._M.shape[0] < self._M.shape[1] and not self.private and self._weights.all()
        )

    def prepare(self, precisions: list[Array]) -> None:
        each = zip(self._every(precisions, lambda _: 0.0), self._parts, strict=True)
        self._c = np.concatenate([np.broadcast_to(c, part.shape).ravel() for c, part in each])
        M, weights = self._M, [self._weights, self._c]
        if self._is_wide:
            M, weights = M.T, [1 / self._c, 1 / self._weights]
        stacked = sp.vstack([M, sp.eye_array(M.shape[1])], format="csr")
        self._equations = NormalEquations(stacked, np.concatenate(weights))

    def __call__(self, sources: list[Array], target: Array | None) -> list[Array]:
        values, left = self._every(sources, self.private.get), self.output(sources)
        left = (left if target is None else left - target).ravel()
        if self._is_wide:
            move = self._M.T @ self._equations.solve(left) / self._c
        else:
            move = self._equations.solve(self._M.T @ (self._weights * left))
        moves = np.split(move, self._ends[:-1])
        return self._recorded([v - m.reshape(v.shape) for v, m in zip(values, moves, strict=True)])

    def output(self, inputs: list[Array]) -> Array:
        return self.argument(
            dict(zip(self._names, self._every(inputs, self.private.get), strict=True))
        )


def unit_basis(shapes: dict[str, tuple[int, ...]]) -> tuple[dict[str, Any], Array]:
    """Each variable's rows of the identity on them all, ravelled in turn; and where each ends."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    ends = np.cumsum(sizes)
    rows = zip(shapes, sizes, ends, strict=True)
    return {name: sp.eye_array(n, ends[-1], k=end - n, format="csr") for name, n, end in rows}, ends


def ravelled_adjoint(form: Form, duals: dict[Summand, Array]) -> Array:
    """The sum of A_i' y_i, with the variables in the order of `unit_basis`."""
    total: dict[str, Array] = {name: np.zeros(shape) for name, shape in form.shapes.items()}
    for summand, y in duals.items():
        summand.argument.add_adjoint(y, total)
    return np.concatenate(list(total.values()), axis=None)
