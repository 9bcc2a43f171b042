"""Affine functions of named variables, built from linear maps."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.maps import LinearMap, Shape, Sized

Point = Mapping[str, Array]
Mix = tuple[tuple[str, float], ...]


class Route(NamedTuple):
    map: LinearMap
    inner: "Affine"


@dataclass(frozen=True, eq=False)
class Affine:
    """A mix of variables of its own shape, plus maps of further affine functions, plus an offset.

    So X (V + E) + b - y has no mix, two routes and an offset, and costs one product with X.
    """

    shape: Shape
    mix: Mix = ()
    routes: tuple[Route, ...] = ()
    offset: Array | None = None

    @classmethod
    def variable(cls, name: str, shape: Shape) -> "Affine":
        return cls(shape, ((name, 1.0),))

    def through(self, outer: LinearMap) -> "Affine":
        return Affine(outer.target, routes=(Route(outer, self),))

    def __add__(self, other: "Affine") -> "Affine":
        mix = dict(self.mix)
        for name, factor in other.mix:
            mix[name] = mix.get(name, 0.0) + factor
        offsets = [offset for offset in (self.offset, other.offset) if offset is not None]
        offset = sum(offsets[1:], offsets[0]) if offsets else None
        return Affine(self.shape, tuple(mix.items()), self.routes + other.routes, offset)

    def scaled(self, factor: float) -> "Affine":
        return Affine(
            self.shape,
            tuple((name, factor * own) for name, own in self.mix),
            tuple(Route(outer, inner.scaled(factor)) for outer, inner in self.routes),
            None if self.offset is None else factor * self.offset,
        )

    def __call__(self, x: Point) -> Array:
        """The value. It may be one of x's own arrays, so do not write to it."""
        terms = [x[name] if factor == 1 else factor * x[name] for name, factor in self.mix]
        terms += [outer.forward(inner(x)) for outer, inner in self.routes]
        terms += [] if self.offset is None else [self.offset]
        return sum(terms[1:], terms[0]) if terms else np.zeros(self.shape)

    def size(self, sizes: Mapping[str, Sized]) -> Sized:
        """What bounds the error of the value, given what bounds each variable's."""
        terms = [times(factor, sizes[name]) for name, factor in self.mix]
        for outer, inner in self.routes:
            size, operations = inner.size(sizes)
            mapped = outer.forward_size(np.broadcast_to(size, outer.source))
            terms.append(Sized(mapped.size, mapped.operations + operations))
        # One operation for the offset, which is itself a rounded difference of the user's numbers.
        terms += [] if self.offset is None else [Sized(np.abs(self.offset), 1)]
        return summed(terms)

    def backward(self, y: Array) -> Iterator[tuple["Affine", Array]]:
        """This function and each inner one, with y as it acts on that one's value."""
        yield self, y
        for outer, inner in self.routes:
            yield from inner.backward(outer.adjoint(y))

    def backward_sizes(self, y: Sized) -> Iterator[tuple["Affine", Sized]]:
        """What bounds the errors of `backward`."""
        yield self, y
        for outer, inner in self.routes:
            size, operations = outer.adjoint_size(np.broadcast_to(y.size, outer.target))
            yield from inner.backward_sizes(Sized(size, operations + y.operations))

    # No bound rests on what follows.

    def add_adjoint(self, y: Array, total: dict[str, Array]) -> None:
        """Add A'y to each variable's entry of `total`."""
        for node, share in self.backward(y):
            for name, factor in node.mix:
                term = share if factor == 1 else factor * share
                total[name] = total[name] + term if name in total else term

    def column_squares(self, weights: Array | float = 1.0) -> dict[str, Array]:
        """About the diagonal of A' diag(weights) A, for each variable. It broadcasts."""
        weights = np.broadcast_to(weights, self.shape)
        squares = {name: factor**2 * weights for name, factor in self.mix}
        for outer, inner in self.routes:
            for name, more in inner.column_squares(outer.column_squares(weights)).items():
                squares[name] = squares.get(name, 0.0) + more
        return squares

    def matrix(self, basis: Mapping[str, Matrix], count: int) -> Matrix:
        """A N, where `basis` holds the rows of N for some variables, and N has `count` columns."""
        terms = [factor * basis[name] for name, factor in self.mix if name in basis]
        for outer, inner in self.routes:
            if (product := inner.matrix(basis, count)).nnz:
                left, right = outer.factors(product)
                terms.append(left @ right)
        if not terms:
            return sp.csr_array((math.prod(self.shape), count))
        return sp.csr_array(sum(terms[1:], terms[0]))

    def nodes(self) -> Iterator["Affine"]:
        yield self
        for _, inner in self.routes:
            yield from inner.nodes()

    @property
    def linear(self) -> "Affine":
        """The same, without any offset."""
        routes = tuple(Route(outer, inner.linear) for outer, inner in self.routes)
        return replace(self, routes=routes, offset=None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for node in self.nodes() for name, _ in node.mix))

    @property
    def lone(self) -> str | None:
        """The name of the variable, if this is nothing else."""
        is_lone = len(self.mix) == 1 and self.mix[0][1] == 1 and not self.routes
        return self.mix[0][0] if is_lone and self.offset is None else None

    @property
    def selected(self) -> str | None:
        """The name of the variable, if this only picks, moves, scales and shifts its entries."""
        if not self.routes:
            return self.mix[0][0] if len(self.mix) == 1 else None
        (outer, inner), *others = self.routes
        return inner.selected if outer.selects and not (others or self.mix) else None

    @property
    def nonzeros(self) -> int:
        """About the number of entries in the matrix of A."""
        through = sum(
            outer.nonzeros * inner.nonzeros // math.prod(inner.shape)
            for outer, inner in self.routes
        )
        return len(self.mix) * math.prod(self.shape) + through


def summed(terms: list[Sized]) -> Sized:
    if not terms:
        return Sized(np.zeros(()))
    size = sum((term.size for term in terms[1:]), terms[0].size)
    return Sized(size, max(term.operations for term in terms) + len(terms) - 1)


def times(factor: float, sized: Sized) -> Sized:
    return sized if abs(factor) == 1 else Sized(abs(factor) * sized.size, sized.operations + 1)
