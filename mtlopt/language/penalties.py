"""The penalties that are one function of their block."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from mtlopt.arrays import Array, positive_integer, positive_number
from mtlopt.functions.clustering import Clustering
from mtlopt.functions.cvxpy_forms import cp
from mtlopt.functions.function import Function, Shape
from mtlopt.functions.lp_norms import RowLpNorms, Schatten
from mtlopt.functions.norms import ColumnNorms, Nuclear, RowMaxima, RowNorms
from mtlopt.functions.ordered import KSupport, OrderedRows, Spectral
from mtlopt.functions.residuals import Absolute, Square
from mtlopt.functions.squared import Exclusive
from mtlopt.language.expressions import Expression
from mtlopt.language.layout import Layout, Lowering, labels_of
from mtlopt.language.matching import Matching
from mtlopt.language.penalty import BuiltIn, BuiltInNorm, checked_order, checked_weights
from mtlopt.language.terms import Term, varied


class FeatureWeighted(BuiltIn):
    """A sum over rows, each times its feature's weight. A weight of zero leaves a row free."""

    _kind: ClassVar[Callable[..., Function]]

    def __init__(self, block: Expression, weights: Any = None, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        given = 1.0 if weights is None else weights
        self.weights, self._labels = (
            checked_weights(given, f"{self.name}'s weights"),
            labels_of(given),
        )
        self._function = self._weighted(self.weights.reshape(-1, 1))

    def _weighted(self, weights: Array) -> Function:
        return type(self)._kind(weights=weights)

    def _matched(self, matching: Matching) -> Term:
        term = super()._matched(matching)
        if not any(self._labels):
            return term
        axes = matching.axes(self.block)
        weights = matching.array(self.weights, self._labels, axes, f"{self.name}'s weights")
        function = self._weighted(weights.reshape(-1, 1))
        return varied(term, weights=weights, _labels=(), _function=function)

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        if self.weights.shape not in ((), shape[:1]):
            raise ValueError(
                f"{self.name}'s weights have shape {self.weights.shape}, "
                f"but there are {shape[0]} features"
            )
        return bool(self.weights.any())

    def _layout(self) -> Layout:
        return super()._layout()._replace(n_features=len(self.weights) if self.weights.ndim else 6)


class ridge(FeatureWeighted):
    """The sum of squared entries. `weights` holds a multiplier for each feature."""

    symbol = r"\|%\|_F^2"
    degree = 2
    _kind = Square


class l1(FeatureWeighted, BuiltInNorm):
    """The sum of absolute entries. `weights` holds a multiplier for each feature."""

    symbol = r"\|%\|_{1}"
    _kind = Absolute


class row_sparse(FeatureWeighted, BuiltInNorm):
    """The sum of the rows' lp norms, for any p >= 1. `weights` multiplies each feature's."""

    symbol = r"\|%\|_{2,1}"
    p = 2.0

    def __init__(
        self, block: Expression, weights: Any = None, *, p: float = 2, name: str | None = None
    ) -> None:
        if (order := checked_order(p, type(self).__name__)) != 2:
            self.p, self.symbol = order, rf"\|%\|_{{{_order_latex(order)},1}}"
        super().__init__(block, weights, name=name)

    @property
    def _default_name(self) -> str:
        return f"{type(self).__name__}({self.block}{f', p={self.p:g}' * (self.p != 2)})"

    def _weighted(self, weights: Array) -> Function:
        kind = {1: Absolute, 2: RowNorms, math.inf: RowMaxima}.get(self.p)
        return kind(weights=weights) if kind else RowLpNorms(self.p, weights=weights)


class row_max(FeatureWeighted, BuiltInNorm):
    """The sum of the rows' largest absolute entries. `weights` multiplies each feature's."""

    symbol = r"\|%\|_{\infty,1}"
    _kind = RowMaxima


class column_sparse(BuiltInNorm):
    """The sum of the columns' l2 norms."""

    symbol = r"\|(%)^\top\|_{2,1}"
    _function = ColumnNorms()


class nuclear(BuiltInNorm):
    """The sum of singular values."""

    symbol = r"\|%\|_{*}"
    _function = Nuclear()

    def cvxpy(self, W: Any) -> Any:
        return cp.normNuc(W)


class spectral(BuiltInNorm):
    """The largest singular value."""

    symbol = r"\|%\|_{2}"
    _function = Spectral()


class schatten(BuiltInNorm):
    """The lp norm of the singular values: `nuclear` at p = 1, and `spectral` at `np.inf`."""

    def __init__(self, block: Expression, p: float, *, name: str | None = None) -> None:
        self.p = checked_order(p, type(self).__name__)
        super().__init__(block, name=name)
        self.symbol = rf"\|%\|_{{S_{{{_order_latex(self.p)}}}}}"
        self._function = {1: Nuclear(), math.inf: Spectral()}.get(self.p) or Schatten(self.p)

    @property
    def _default_name(self) -> str:
        return f"{type(self).__name__}({self.block}, {self.p:g})"


class k_support(BuiltInNorm):
    """The square root of the least `tr(W inv(M) W')` over `0 <= M <= I` with `tr M <= k`.

    The spectral k-support norm: `nuclear` at k = 1, and the Frobenius norm once k reaches the rank.
    Of one row or column it is the vector's own, with a diagonal M: `l1` at k = 1.
    """

    def __init__(self, block: Expression, k: int, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.k = positive_integer(k, "k")
        self.symbol = rf"\|%\|_{{({self.k})}}"
        self._function = KSupport(self.k)

    def _layout(self) -> Layout:
        return Layout(self.k + 3, tuple(range(self.k + 2)))


class owl(BuiltInNorm):
    """The rows' l2 norms, largest first, dotted with `weights`: the ordered weighted l1 norm.

    `weights` holds as many numbers as there are rows, and never increases.
    """

    symbol = r"\sum_j \lambda_j \|(%)_{[j]}\|_2"

    def __init__(self, block: Expression, weights: Any, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.weights = np.atleast_1d(checked_weights(weights, f"{self.name}'s weights"))
        if self.weights.ndim > 1 or not self.weights.size:
            raise ValueError(
                f"{self.name}'s weights must be a vector, but have shape {self.weights.shape}"
            )
        if len(rises := np.flatnonzero(np.diff(self.weights) > 0)):
            before, after = self.weights[rises[0] : rises[0] + 2]
            raise ValueError(
                f"{self.name}'s weights must not increase, or it is not convex, "
                f"but {after} follows {before}"
            )
        self._function = OrderedRows(self.weights)

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        if len(self.weights) != shape[0]:
            raise ValueError(
                f"{self.name} needs a weight for each of {shape[0]} rows, "
                f"but has {len(self.weights)}"
            )
        return bool(self.weights.any())

    def _layout(self) -> Layout:
        return super()._layout()._replace(n_features=len(self.weights))


class exclusive(BuiltIn):
    """The sum of the squares of the rows' l1 norms. Tasks compete for each feature."""

    symbol = r"\sum_j \|(%)_j\|_1^2"
    degree = 2
    _function = Exclusive()


class clustered(BuiltIn):
    """The least `eta (1 + eta) tr(W inv(eta I + M) W')` over `0 <= M <= I` with `tr M = k`.

    It favours tasks that fall into k clusters; a smaller eta insists more.
    """

    degree = 2
    _transposed = False

    def __init__(self, block: Expression, k: int, eta: float, *, name: str | None = None) -> None:
        super().__init__(block, name=name)
        self.k, self.eta = positive_integer(k, "k"), positive_number(eta, "eta")
        self._function = Clustering(self.k, self.eta, self._transposed)

    def _fits(self, shape: Shape, lowering: Lowering) -> bool:
        size, what = (shape[0], "features") if self._transposed else (shape[1], "tasks")
        if self.k > size:
            raise ValueError(f"{self.name} has k={self.k}, but there are only {size} {what}")
        return True

    def _layout(self) -> Layout:
        return Layout(self.k + 3, tuple(range(self.k + 2)))


class shared_subspace(clustered):
    """`clustered` on the transpose: it favours tasks that lie near a k-dimensional subspace."""

    _transposed = True


def _order_latex(p: float) -> str:
    return r"\infty" if p == math.inf else f"{p:g}"
