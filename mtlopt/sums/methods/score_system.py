"""The interior-point method's KKT system for a sparse map of scores, like F[i, p] - F[i, q].

Such a map ties every task to every other, so the system is dense. But with the argument written as
S [F; x], for the scores F of a design, M = S'D S is sparse, and F's part of the system is

    K[(a, t), (b, u)] = sum over pairs of samples i, j of  X[i, a] X[j, b] M[(i, t), (j, u)].

That is one dense product over the pairs that M joins. Most often they are just those with i = j.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf

from mtlopt.arrays import Array, Matrix
from mtlopt.language.likeness import is_alike
from mtlopt.linalg.affine import Affine, Route
from mtlopt.linalg.cholesky import REGULARIZATION
from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import unit_basis
from mtlopt.sums.methods.task_system import SPARSE_COST, TaskSystem

_SCORES = "\0scores"
_MOST_ENTRIES = 1 << 22
# With more than this share of non-zeros, a dense product is the quicker.
_DENSE = 0.05


class _Scores(NamedTuple):
    """An argument as `S` times the scores of `design` at `inner`, followed by the variables."""

    design: Design
    inner: Affine
    S: Matrix


def inner_design(argument: Affine) -> Route | None:
    """The first product with a dense X whose scores go through a further map."""
    below = (route for _, inner in argument.routes for n in inner.nodes() for route in n.routes)
    return next((r for r in below if isinstance(r.map, Design) and not sp.issparse(r.map.X)), None)


class ScoreSystem(TaskSystem):
    def __init__(self, form: Form, groups: int, dense: list[Summand]) -> None:
        super().__init__(form, groups, dense)
        self._groups, self._n = groups, int(self.ends[-1])
        self._starts = dict(zip(form.shapes, [0, *self.ends], strict=False))

    @cached_property
    def _scores(self) -> dict[Summand, _Scores]:
        found = {}
        for s in (s for s in self.form.summands if s not in self._dense):
            if (route := inner_design(s.argument)) is not None:
                basis, ends = unit_basis({_SCORES: route.map.target, **self.form.shapes})
                S = _with_scores(s.argument, route).matrix(basis, int(ends[-1]))
                found[s] = _Scores(route.map, route.inner, S)  # type: ignore[arg-type]
        return found

    def flops(self, most: float) -> float:
        if (total := self._n**3 / 3 + self._n**2 * self._groups) > most:
            return total
        for s in self.form.summands:
            if (scores := self._scores.get(s)) is None:
                across = s.argument.nonzeros / math.prod(s.argument.shape)
                own = self._n**2 if s in self._dense else s.argument.nonzeros * across
                total += SPARSE_COST * own
                continue
            (d, T), lengths = scores.design.source, np.diff(scores.S.indptr)
            entries = float(lengths @ lengths.astype(float))
            total += SPARSE_COST * entries + 2 * d * d * min(
                entries / _DENSE, len(scores.design.X) * T * T
            )
        return total

    def factorize(
        self,
        diagonals: Mapping[Summand, Array],
        dense: Mapping[Summand, Array],
        low_rank: list[Matrix],
    ) -> None:
        (K := self._K).fill(0.0)
        for summand, diagonal in diagonals.items():
            D = sp.diags_array(diagonal.ravel())
            if summand in dense:
                self._add_dense(K, summand.argument, dense[summand])
            elif (scores := self._scores.get(summand)) is None:
                _add_sparse(K, self.matrix(summand).T @ (D @ self.matrix(summand)))
            else:
                M, rows = sp.csr_array(scores.S.T @ (D @ scores.S)), math.prod(scores.design.target)
                self._add_dense(K, scores.inner, _gram(scores.design, M[:rows, :rows]))
                if (others := M[:rows, rows:]).nnz:
                    used = np.unique(others.indices)  # few, as of slack variables
                    across = (others[:, used].T @ self._of_scores[summand]).toarray()
                    K[used] += across
                    K[:, used] += across.T
                _add_sparse(K, M[rows:, rows:])
        if low_rank:
            U = sp.hstack(low_rank, format="csr")
            _add_sparse(K, -(U @ U.T))
        diagonal = np.einsum("ii->i", K)
        diagonal += np.where(diagonal > 0, REGULARIZATION * diagonal, 1.0)
        # In place: LAPACK leaves the other triangle alone, for a second attempt.
        kept = diagonal.copy()
        self._factor_L, failed = dpotrf(K.T, lower=True, clean=False, overwrite_a=True)
        if failed:  # its rounding outweighs the least curvature
            np.fill_diagonal(again := np.tril(K), kept * (1 + self._n * REGULARIZATION))
            self._factor_L = scipy.linalg.cholesky(again, lower=True, check_finite=False)

    def solve(self, rhs: Array) -> Array:
        return scipy.linalg.cho_solve((self._factor_L, True), rhs, check_finite=False)

    @cached_property
    def _K(self) -> Array:
        return np.empty((self._n, self._n))

    @cached_property
    def _of_scores(self) -> dict[Summand, Matrix]:
        each = self._scores.items()
        return {s: own.inner.through(own.design).matrix(self._basis, self._n) for s, own in each}

    def _add_dense(self, K: Array, argument: Affine, H: Array) -> None:
        """H may have two axes for its rows and two for its columns, which spares a copy."""
        size = math.prod(argument.shape)
        if name := argument.lone:
            span = slice(self._starts[name], self._starts[name] + size)
            K[span, span].reshape(H.shape)[...] += H
        else:
            A = argument.matrix(self._basis, self._n)
            K += A.T @ (A.T @ H.reshape(size, size)).T


def _with_scores(argument: Affine, scores: Route) -> Affine:
    """With a variable in place of every product that is the same as that one."""
    result = replace(argument, routes=(), offset=None)
    for outer, inner in argument.routes:
        ratio = _factor(inner) / _factor(scores.inner)
        if ratio and _is_same(Route(outer, inner.scaled(1 / ratio)), scores):
            result += Affine.variable(_SCORES, outer.target).scaled(ratio)
        else:
            result += _with_scores(inner, scores).through(outer)
    return result


def _factor(affine: Affine) -> float:
    """Its first, since a sign or a scale outside a product is carried to its variables."""
    return next((factor for node in affine.nodes() for _, factor in node.mix if factor), 1.0)


def _is_same(first: Route, second: Route) -> bool:
    (A, a), (B, b) = first, second
    if type(A) is not type(B) or (A.source, A.target, a.mix) != (B.source, B.target, b.mix):
        return False
    if isinstance(A, Design) and isinstance(B, Design):
        is_equal = is_alike((A.X, A.task), (B.X, B.task))
    else:
        is_equal = not (A.matrix() != B.matrix()).nnz
    return is_equal and len(a.routes) == len(b.routes) and all(map(_is_same, a.routes, b.routes))


def _gram(design: Design, M: Matrix) -> Array:
    """A'M A, for the design's own matrix A, with the axes a, t, b, u."""
    (d, T), X, entries, task = design.source, design.X, M.tocoo(), design.row_tasks()
    per_sample = len(task) // len(X)
    keys = entries.row.astype(np.intp) // per_sample * len(X) + entries.col // per_sample
    pairs, which = np.unique(keys, return_inverse=True)
    places = which, task[entries.row] * T + task[entries.col]
    by_pair, total = sp.csr_array((entries.data, places), (len(pairs), T * T)), None
    for start in range(0, max(len(pairs), 1), count := max(_MOST_ENTRIES // max(d, T) ** 2, 1)):
        i, j = np.divmod(pairs[start : start + count], len(X))
        weights = by_pair[start : start + count]
        weights = weights.toarray() if weights.nnz > _DENSE * len(i) * T * T else weights
        part = weights.T @ (X[i, :, None] * X[j, None, :]).reshape(len(i), d * d)
        total = part if total is None else total + part
    return np.reshape(total, (T, T, d, d)).transpose(2, 0, 3, 1)  # type: ignore[arg-type]


def _add_sparse(K: Array, matrix: Matrix) -> None:
    entries = sp.coo_array(sp.csr_array(matrix))
    K[entries.row, entries.col] += entries.data
