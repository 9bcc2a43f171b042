"""Terms of a symmetric matrix, and the constraint that keeps a block symmetric."""

from collections.abc import Iterator, Sequence

import numpy as np

from mtlopt.functions.function import Function
from mtlopt.functions.semidefinite import NegLogDet, Semidefinite, is_nearly_symmetric
from mtlopt.language.affine_maps import lowered
from mtlopt.language.constraints import Constraint, constraint
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.layout import Layout, Lowering
from mtlopt.language.penalty import BuiltIn
from mtlopt.language.terms import Term
from mtlopt.linalg.affine import Affine
from mtlopt.linalg.definiteness import provable_margin
from mtlopt.sums.form import Summand


class _OfSymmetric(BuiltIn):
    def _matrix(self, lowering: Lowering) -> Expression:
        """Its symmetric part, unless it is plainly that already. Only rounding may differ."""
        matrix = super()._matrix(lowering)
        argument, rng = lowered(matrix, lowering), np.random.default_rng(0)
        if argument.shape != argument.shape[::-1]:
            raise ValueError(
                f"{self.name} needs a square matrix, but {self.block} has shape {argument.shape}"
            )
        zero = {name: np.zeros(lowering.shapes[name]) for name in argument.names}
        probe = {name: rng.standard_normal(value.shape) for name, value in zero.items()}
        probe |= {name: x + x.T for name, x in probe.items() if name in lowering.symmetric}
        moving, constant = argument.linear(probe), argument(zero)
        if not is_nearly_symmetric(moving):
            raise ValueError(
                f"{self.name} needs a symmetric matrix, and {self.block} need not be one: declare "
                "its block with symmetric=True, or pass the symmetric part, (E + E.T) / 2"
            )
        if not is_nearly_symmetric(constant):
            raise ValueError(f"{self.name} needs a symmetric matrix, but its constant is not one")
        is_plain = not argument.routes and lowering.symmetric >= set(argument.names)
        is_exact = len(constant) == 1 or (is_plain and np.array_equal(constant, constant.T))
        return matrix if is_exact else (matrix + matrix.T) / 2

    def _layout(self) -> Layout:
        return Layout(4, (0, 1, 2, 3))


class neg_log_det(_OfSymmetric):
    """`-log det A` of a symmetric matrix, which it keeps positive definite."""

    symbol = r"{-\log\det}(%)"
    _function = NegLogDet()


class psd(_OfSymmetric, Constraint):
    """A symmetric matrix is positive semidefinite: it has no negative eigenvalue."""

    symbol = r"[\,% \succeq 0\,]"
    _function = Semidefinite()

    def _lowered(self, lowering: Lowering) -> list[tuple[Function, Affine]]:
        ((function, argument),) = super()._lowered(lowering)
        constant = argument({name: np.zeros(lowering.shapes[name]) for name in argument.names})
        floor = provable_margin(len(constant)) * float(np.abs(constant).max())
        return [(Semidefinite(floor) if function is self._function else function, argument)]


def symmetries(lowering: Lowering, summands: Sequence[Summand]) -> Iterator[Term]:
    """The constraint on each symmetric block, unless a term of its own is infinite without it."""
    held = {
        s.argument.mix[0][0]
        for s in summands
        if s.function.cone and s.branch is None and not s.argument.routes
        if len(s.argument.mix) == 1 and s.argument.mix[0][1]
    }
    for name in sorted(lowering.symmetric - held):
        A = Block(name, shape=lowering.shapes[name], symmetric=True)
        i, j = np.triu_indices(lowering.shapes[name][0], 1)
        if len(i):
            yield constraint(A[i, j] == A[j, i], name=f"the symmetry of {name}")
