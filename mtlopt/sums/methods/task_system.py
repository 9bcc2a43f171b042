"""The interior-point method's KKT system for a sum of terms, by Schur complements of the tasks.

    (sum_i A_i' (D_i - U_i U_i') A_i) dx = r,     for diagonal D_i, and U_i of a column a group

A task's unknowns meet each other in a dense block. Tasks that a graph ties are ordered so that the
ties are short, and packed into stages that meet only their neighbours. What belongs to no one task
makes the border: a shared block, a tree's inner nodes, and an unknown for each column of U, since
D - U U' is what remains of [D U; U' I] once those are eliminated.
"""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from mtlopt.arrays import Array, Matrix
from mtlopt.linalg.cholesky import REGULARIZATION
from mtlopt.linalg.designs import Design, StackedDesign
from mtlopt.sums.algebra.bordered import BorderedFactor
from mtlopt.sums.algebra.orthogonalized import OrthogonalizedEquations, is_affordable
from mtlopt.sums.algebra.row_blocks import RowBlocks
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import Fit, as_fit, unit_basis
from mtlopt.sums.methods.ridge import gram_matrices

# Python's overhead for a stage is about the arithmetic of one with so many unknowns.
_LEAST_STAGE = 48
# Sparse products run this many times slower than dense ones.
SPARSE_COST = 100
# From so many operations in A'D A, dense blocks of A repay the finding of them.
_WORTH_BLOCKS = 2e6
# So many unknowns are factorised as one stage sooner than such an A shows their ties.
_FEW_UNKNOWNS = 300


class TaskSystem:
    """For a form with so many groups, and some summands whose D_i is dense.

    Vectors hold the variables ravelled in turn.
    """

    #: The least ratio of curvatures that its factorisation resolves well.
    resolution = 1e-9

    def __init__(self, form: Form, groups: int, dense: list[Summand]) -> None:
        self._dense = dense
        self.form, (self._basis, self.ends) = form, unit_basis(form.shapes)
        designs = [m for s in form.summands for m, _ in s.argument.routes if m.per_task]
        # A penalty on `predictions` reads its design through a further map.
        widths = {shape[-1] for shape in form.shapes.values()}
        inner = (m for s in form.summands for node in s.argument.nodes() for m, _ in node.routes)
        designs += [m for m in inner if isinstance(m, StackedDesign) and m.source[1] in widths]
        self._T = T = designs[0].source[1] if designs else 1
        #: Where each variable with a column for each task lies within a task's block.
        self._spans, self._width, tasks = dict[str, slice](), 0, []
        for name, shape in form.shapes.items():
            size, is_own = math.prod(shape), T == 1 or shape[-1] == T
            tasks.append(np.arange(size) % T if is_own else np.full(size, -1))
            if is_own:
                self._spans[name] = slice(self._width, self._width + size // T)
                self._width += size // T
        self._task = np.concatenate(tasks)
        self._fits = {s: fit for s in form.summands if (fit := self._as_fit(s))}
        self._matrices: dict[Summand, Matrix] = {}
        self._blocks: dict[Summand, RowBlocks] = {}
        self._border = int(np.sum(self._task < 0)) + groups

    def _as_fit(self, summand: Summand) -> Fit | None:
        fit = as_fit(summand.argument)
        is_own = all(name in self._spans for name in summand.argument.names)
        return fit if fit and is_own and fit.design.source[1] == self._T else None

    def flops(self, most: float) -> float:
        """About those of one factorisation; or some lower bound, if that is above `most`."""
        width, border = self._width, self._border
        forming = 0.0
        for summand in self.form.summands:
            nonzeros = summand.argument.nonzeros
            across = nonzeros / math.prod(summand.argument.shape)
            if (fit := self._fits.get(summand)) and not sp.issparse(fit.design.X):
                forming += 2 * fit.design.nonzeros * fit.design.source[0]
            elif _has_dense_rows(summand):
                forming += nonzeros * (2 * across + SPARSE_COST)
            else:
                forming += SPARSE_COST * nonzeros * across

        forming += SPARSE_COST * sum(s.argument.nonzeros**2 for s in self._dense)

        def total(stage: int, weight: float) -> float:
            per_unknown = weight * stage**2 + 2 * weight * stage * border + border**2
            return forming + self._T * width * per_unknown + border**3

        if (least := total(width, 1.0)) > most:
            return least
        _, count, are_tied = self._stages
        return total(count * width, 4.0 if are_tied else 1.0)

    @cached_property
    def _stages(self) -> tuple[Array, int, bool]:
        """The tasks in order, how many make a stage, and whether stages meet."""
        others = [summand for summand in self.form.summands if summand not in self._fits]
        is_narrow = self._T * self._width <= _FEW_UNKNOWNS
        if self._dense or (is_narrow and any(map(_has_dense_rows, others))):
            return np.arange(self._T), self._T, False
        ties = sp.eye_array(self._T)
        for summand in others:
            touched = self._touched(summand)
            ties = ties + touched.T @ touched
        order = reverse_cuthill_mckee(sp.csr_array(ties), symmetric_mode=True)
        place, (first, second) = np.argsort(order), ties.nonzero()
        if not (bandwidth := int(np.abs(place[first] - place[second]).max())):
            return np.arange(self._T), 1, False
        return order, min(max(bandwidth, -(-_LEAST_STAGE // self._width)), self._T), True

    def _touched(self, summand: Summand) -> Matrix:
        """Positive where a row of its A reads a task's unknowns."""
        own = np.flatnonzero(self._task >= 0)
        members = np.ones(len(own)), (own, self._task[own])
        return abs(self.matrix(summand)) @ sp.csr_array(members, (len(self._task), self._T))

    def _gram(self, summand: Summand, diagonal: Array, dense: Array | None) -> Matrix:
        """Its A'D A, as COO."""
        A = self.matrix(summand)
        if dense is not None or not _has_dense_rows(summand):
            return sp.coo_array(A.T @ ((sp.diags_array(diagonal) if dense is None else dense) @ A))
        if summand not in self._blocks:  # of the rows that read the same tasks
            codes = np.random.default_rng(0).integers(1 << 40, size=self._T)
            self._blocks[summand] = RowBlocks(A, (self._touched(summand) > 0) @ codes)
        return self._blocks[summand].gram(diagonal)

    @cached_property
    def _places(self) -> Array:
        """Of each unknown, in the factorised matrix. Idle tasks fill the last stage."""
        (order, count, _), task = self._stages, self._task
        own, places = np.flatnonzero(task >= 0), np.empty(len(task), np.intp)
        places[own[np.argsort(np.argsort(order)[task[own]], kind="stable")]] = np.arange(len(own))
        places[task < 0] = -(-self._T // count) * count * self._width + np.arange(np.sum(task < 0))
        return places

    def matrix(self, summand: Summand) -> Matrix:
        if summand not in self._matrices:
            self._matrices[summand] = summand.argument.matrix(self._basis, int(self.ends[-1]))
        return self._matrices[summand]

    def factorize(
        self,
        diagonals: Mapping[Summand, Array],
        dense: Mapping[Summand, Array],
        low_rank: list[Matrix],
    ) -> None:
        """`low_rank` are the matrices A_i'U_i."""
        _, count, are_tied = self._stages
        stages, size, places = -(-self._T // count), count * self._width, self._places
        blocks, n = np.zeros((stages, size, size)), stages * size
        below = np.zeros(blocks.shape) if are_tied else None
        border = np.zeros((n + self._border, self._border))
        for summand, diagonal in diagonals.items():
            if summand in self._fits and summand not in dense:
                self._add_fit(blocks, self._fits[summand], diagonal)
                continue
            entries = self._gram(summand, diagonal.ravel(), dense.get(summand))
            i, j, values = places[entries.row], places[entries.col], entries.data
            for target, step in ((blocks, 0), (below, 1))[: 1 + are_tied]:
                own = (i < n) & (j < n) & (i // size == j // size + step)
                target[j[own] // size, i[own] % size, j[own] % size] += values[own]  # type: ignore[index]
            border[i[j >= n], j[j >= n] - n] += values[j >= n]
        if low_rank:
            U = sp.hstack(low_rank, format="coo")
            first = self._border - U.shape[1]
            border[places[U.row], first + U.col] = U.data
            border[n + first :, :first] = border[n : n + first, first:].T
            border[n + first :, first:] = np.eye(U.shape[1])
        for diagonal in (np.einsum("kii->ki", blocks), np.einsum("ii->i", border[n:])):
            diagonal += np.where(diagonal > 0, REGULARIZATION * diagonal, 1.0)
        self._factor, self._order = (
            BorderedFactor(blocks, below, border[:n], border[n:]),
            len(border),
        )

    def solve(self, rhs: Array) -> Array:
        placed = np.zeros(self._order)
        placed[self._places] = rhs
        return self._factor.solve(placed)[self._places]

    def _add_fit(self, blocks: Array, fit: Fit, weights: Array) -> None:
        order, count, _ = self._stages
        grams = bordered_grams(fit, weights)
        by_task = np.einsum("ktitj->ktij", blocks.reshape(len(blocks), *(count, self._width) * 2))
        if count > 1 or (np.diff(order) < 0).any():
            grams = np.pad(grams[order], ((0, len(blocks) * count - self._T), (0, 0), (0, 0)))
        grams = grams.reshape(len(blocks), count, *grams.shape[1:])
        d = fit.design.source[0]
        parts = [(self._spans[name], slice(d), factor) for name, factor in fit.block.mix]
        for name, factor in fit.intercept.mix if fit.intercept else ():
            parts.append((self._spans[name], slice(d, d + 1), factor))
        for rows, own_rows, left in parts:
            for columns, own_columns, right in parts:
                by_task[..., rows, columns] += left * right * grams[..., own_rows, own_columns]


def _has_dense_rows(summand: Summand) -> bool:
    """Whether it reads a dense X, and a large one."""
    argument = summand.argument
    maps = [outer for node in argument.nodes() for outer, _ in node.routes]
    is_dense = [not sp.issparse(outer.X) for outer in maps if isinstance(outer, Design)]
    if not (is_dense and all(is_dense)):
        return False
    return argument.nonzeros**2 >= _WORTH_BLOCKS * math.prod(argument.shape)


def bordered_grams(fit: Fit, weights: Array) -> Array:
    """Each task's [X 1]' diag(weights) [X 1], for a weight for each prediction."""
    design = fit.design
    d, T = design.source
    grams = np.empty((T, d + 1, d + 1))
    grams[:, :d, :d] = gram_matrices(design, weights)
    grams[:, d, :d] = grams[:, :d, d] = design.adjoint(weights).T
    grams[:, d, d] = design.task_sums(weights)
    return grams


def is_small(form: Form) -> bool:
    rows = sum(math.prod(summand.argument.shape) for summand in form.summands)
    return is_affordable(rows, sum(map(math.prod, form.shapes.values())))


class DenseSystem(TaskSystem):
    """The same for a small problem, by a QR factorisation."""

    resolution = 1e-17

    def factorize(
        self,
        diagonals: Mapping[Summand, Array],
        dense: Mapping[Summand, Array],
        low_rank: list[Matrix],
    ) -> None:
        A = np.vstack([self.matrix(summand).toarray() for summand in diagonals])
        weights = [dense.get(s, sp.diags_array(own.ravel())) for s, own in diagonals.items()]
        U = sp.hstack(low_rank).toarray() if low_rank else None
        self._equations = OrthogonalizedEquations(A, sp.block_diag(weights, format="csr"), U)

    def solve(self, rhs: Array) -> Array:
        return self._equations.solve(rhs)
