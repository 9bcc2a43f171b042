"""Affine functions z = A x + c of the variables, which are ravelled into one vector x."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb

from .archive import Spec, balls, count, floats, indices, number, summed
from .arithmetic import Balls, sums_by, zeros
from .matrices import matrix, product
from .verdicts import expect


class Sparse:
    """A matrix, by the row, the column and the value of each entry. Repeated entries add."""

    def __init__(self, spec: Spec) -> None:
        self.shape = height, width = tuple(spec["shape"])
        self.values = balls(spec["values"]).ravel()
        self.rows = indices(spec["rows"], height).reshape(len(self.values))
        self.columns = indices(spec["columns"], width).reshape(len(self.values))

    def forward(self, x: Balls) -> Balls:
        return sums_by(self.rows, self.values * x[self.columns], self.shape[0])

    def adjoint(self, y: Balls) -> Balls:
        return sums_by(self.columns, self.values * y[self.rows], self.shape[1])

    def row(self, i: int) -> Iterable[tuple[int, Any]]:
        return self._lines["row", i]

    def column(self, j: int) -> Iterable[tuple[int, Any]]:
        return self._lines["column", j]

    @cached_property
    def _lines(self) -> dict[tuple[str, int], list[tuple[int, arb]]]:
        lines = defaultdict(list)
        for i, j, value in zip(self.rows.tolist(), self.columns.tolist(), self.values, strict=True):
            lines["row", i].append((j, value))
            lines["column", j].append((i, value))
        return lines


class Design:
    """From d x T coefficients to predictions: X W, or each row of X times its own task's column."""

    def __init__(self, spec: Spec) -> None:
        self.X, self.T, self.task = floats(spec["X"]), count(spec["n_tasks"]), spec["task"]
        n, d = self.X.shape
        self.shape = n * self.T if self.task is None else n, d * self.T
        # Each block is some rows of X, the tasks that they serve, and where their predictions go.
        if self.task is None:
            self.blocks: list[Any] = [(matrix(self.X), slice(None), slice(None))]
        else:
            order = np.argsort(indices(self.task, self.T).reshape(n), kind="stable")
            tasks, starts = np.unique(self.task[order], return_index=True)
            self.samples = dict(zip(tasks.tolist(), np.split(order, starts[1:]), strict=True))
            self.blocks = [(matrix(self.X[i]), slice(t, t + 1), i) for t, i in self.samples.items()]

    def forward(self, x: Balls) -> Balls:
        z, W = zeros(self.shape[0]), x.reshape(-1, self.T)
        for X, tasks, places in self.blocks:
            z[places] = product(X, W[:, tasks]).ravel()
        return z

    def adjoint(self, y: Balls) -> Balls:
        G = zeros(self.X.shape[1], self.T)
        for X, tasks, places in self.blocks:
            G[:, tasks] = product(y[places].reshape(X.nrows(), -1).T, X).T
        return G.ravel()

    def row(self, i: int) -> Iterable[tuple[int, Any]]:
        i, t = divmod(i, self.T) if self.task is None else (i, int(self.task[i]))
        return ((j * self.T + t, value) for j, value in enumerate(self.X[i].tolist()) if value)

    def column(self, j: int) -> Iterable[tuple[int, Any]]:
        j, t = divmod(j, self.T)
        if self.task is None:
            return ((i * self.T + t, v) for i, v in enumerate(self.X[:, j].tolist()) if v)
        return ((int(i), float(v)) for i in self.samples.get(t, ()) if (v := self.X[i, j]))


class Affine:
    """Multiples of variables, plus matrices times further affine functions, plus constants."""

    #: Whether its rows are those of a factored quadratic, and so have no rounding of their own.
    is_rotated = False

    def __init__(self, spec: Spec, places: dict[str, range]) -> None:
        self.size, self.constant = spec["size"], summed(spec["constants"], spec["size"])
        self.variables = [(places[name], number(factor)) for name, factor in spec["variables"]]
        self.products = [
            (Design(outer) if "X" in outer else Sparse(outer), Affine(inner, places))
            for outer, inner in spec["products"]
        ]
        fit = [outer.shape == (self.size, inner.size) for outer, inner in self.products]
        fit += [len(place) == self.size for place, _ in self.variables]
        expect(fit, "the parts of an affine function differ in size")

    def __call__(self, x: Balls) -> Balls:
        z = sum((a * x[place.start : place.stop] for place, a in self.variables), self.constant)
        return sum((outer.forward(inner(x)) for outer, inner in self.products), z)

    def add_adjoint(self, y: Balls, into: Balls) -> None:
        """into += A'y."""
        for place, factor in self.variables:
            into[place.start : place.stop] += factor * y
        for outer, inner in self.products:
            inner.add_adjoint(outer.adjoint(y), into)

    def row(self, i: int) -> Iterable[tuple[int, arb]]:
        """The terms of a row of A, by column. Several may share one."""
        yield from ((place[i], factor) for place, factor in self.variables)
        for outer, inner in self.products:
            yield from ((j, a * b) for k, a in outer.row(i) for j, b in inner.row(k))

    def column(self, j: int) -> Iterable[tuple[int, arb]]:
        yield from ((j - place.start, factor) for place, factor in self.variables if j in place)
        for outer, inner in self.products:
            yield from ((i, a * b) for k, b in inner.column(j) for i, a in outer.column(k))

    def sizes(self, i: int, x: Balls) -> Iterable[arb]:
        """The terms that make up entry i of |A| |x| + |c|."""
        yield from (abs(factor * x[place[i]]) for place, factor in self.variables)
        for outer, inner in self.products:
            yield from (abs(a) * b for k, a in outer.row(i) for b in inner.sizes(k, x))
        yield from [] if self.constant[i] == 0 else [abs(self.constant[i])]


def times(outer: Spec, place: range) -> Affine:
    """A sparse matrix times those entries of x."""
    inner = {"size": len(place), "variables": [("x", 1)], "products": [], "constants": []}
    whole = inner | {"size": outer["shape"][0], "variables": [], "products": [(outer, inner)]}
    return Affine(whole, {"x": place})
