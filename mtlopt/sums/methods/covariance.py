"""Newton's method on the tasks' covariance, for |X (V + E) - y|^2 + 2 a |V|_* + 2 sum c_j |E_j|.

The variational form of `optimize.variational` is here a ridge regression under the best covariance
Omega = S + diag(theta), for S and theta >= 0:

    min  sum_t y_t'(I + X_t Omega X_t')^-1 y_t + a^2 tr(S) + sum_j c_j^2 theta_j

With G from `task_ridges`, V = S G and E = diag(theta) G. The gradient is a^2 I - G G' in S, and
c_j^2 - |G_j|^2 in theta_j. The unknowns are few where S = U diag(lam) U' has a low rank:

- the rotations: z_pi (q_p u_i' + u_i q_p'), for each later column q_p of an orthogonal [U N];
- the scales: each lam_i and theta_j in use, and the worst violators'.

To keep its rank, S then also gains z_pi^2 q_p q_p' / lam_i, which costs a^2 - |G'q_p|^2 a unit.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtlopt.arrays import EPSILON, Array, positive_integer
from mtlopt.core.method import Method, Note, Progress, Steps
from mtlopt.functions.norms import row_norms
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Point
from mtlopt.optimize.quadratic_programs import DenseHessian
from mtlopt.optimize.variational import duality_gap, newton_step, worth_checking
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit, private_variables
from mtlopt.sums.methods.task_ridges import Ridges, TaskGrams
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

# A point with a larger gap may have blocks that cancel at a great size: a worse start than none.
_LARGEST_LAST_GAP = 1e-3
# The least share of the largest singular value that a Gram matrix resolves.
_RESOLVED = 1e-6
# Past these, the steps together cost more than ADMM's iterations.
_MOST_FEATURES, _MOST_FEATURES_WITH_NUCLEAR = 56, 40
_MOST_ENTRIES = 20_000_000
_STRICT = np.errstate(over="raise", invalid="raise")


@dataclass(frozen=True)
class Settings:
    """The method also ends when its steps no longer descend.

    Attributes:
        steps: The most Newton steps.
        entering: The most by which the rank of S grows in a step.
        rotations: It ends once the features times that rank are more, as its steps grow costly.
    """

    steps: int = 40
    entering: int = 3
    rotations: int = 200

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive_integer(value, name)


def _terms(form: Form) -> tuple[Summand, Summand | None, Summand | None]:
    """The loss, a nuclear norm, and a sum of the rows' norms."""
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    low_rank = (s for s in others if s.function.is_nuclear_norm)
    weighted = ((s, s.function.sparse_group_weights) for s in others)
    sparse = (s for s, weights in weighted if weights is not None and not weights[:, ::2].any())
    return loss, next(low_rank, None), next(sparse, None)


def obstacle(form: Form) -> str | None:
    loss, low_rank, sparse = _terms(form)
    fit, private = as_fit(loss.argument), private_variables(form)
    if not fit or fit.design.task is None or loss.function.squares is None:
        return "the loss is not a sum of squares on each task's own samples"
    if fit.intercept and not (
        fit.intercept.lone in private and fit.intercept.shape == fit.block.shape[1:]
    ):
        return "the intercept is shared or penalised"
    blocks = sorted(str(penalty.argument.lone) for penalty in (low_rank, sparse) if penalty)
    if blocks != sorted(dict(fit.block.mix)) or len(blocks) != len(form.summands) - 1:
        return "it needs each block under one penalty of positive weight: nuclear or row_sparse"
    if sparse and not _row_weights(sparse).all():
        return "some rows have no penalty"
    d, T = fit.block.shape
    return "its matrices would be too large" if T * d**2 > _MOST_ENTRIES else None


def suits(form: Form) -> bool:
    """Without row_sparse, S must explain every difference among the tasks: its rank is high."""
    if obstacle(form):
        return False
    _, low_rank, sparse = _terms(form)
    d, T = sparse.argument.shape if sparse else (0, 0)
    return T > 1 and d <= (_MOST_FEATURES_WITH_NUCLEAR if low_rank else _MOST_FEATURES)


def _covariance(form: Form, progress: Progress, settings: Settings) -> Steps[Proposal]:
    with (
        serial_if_small(max(summand.argument.nonzeros for summand in form.summands)),
        suppress(FloatingPointError, np.linalg.LinAlgError),
    ):
        problem = _Problem(form, settings)
        first = problem.first(centred(form, progress.start), progress.memory.get("rank"))
        for at in worth_checking(first, progress, settings.steps, _LARGEST_LAST_GAP):
            yield Note(memory={"rank": len(at.lam)})
            yield problem.proposal(at)
    return None


COVARIANCE = Method("covariance", _covariance, obstacle, Settings)


class _Iterate:
    """S = L L' as U diag(lam) U', with lam positive and falling; theta; and their regressions."""

    def __init__(self, problem: "_Problem", L: Array, theta: Array) -> None:
        U, roots, _ = spectral.svd(L)
        rank = np.count_nonzero(roots > math.sqrt(EPSILON) * roots.max(initial=0.0))
        U, roots = U[:, :rank], roots[:rank]
        B = np.hstack([U * roots, np.diag(np.sqrt(theta))[:, theta > 0]])
        self._problem, self.U, self.lam, self.theta = problem, U, roots**2, theta
        self.S, self.ridges = (U * self.lam) @ U.T, Ridges(problem.grams, B)

    def dual_norm(self) -> float:
        G, a, c = self.ridges.G, self._problem.a, self._problem.c
        by_direction = spectral.spectral_norm(G) / a if a < math.inf else 0.0
        return max(by_direction, float(np.max(row_norms(G) / c)))

    @cached_property
    @_STRICT
    def gap(self) -> float:
        problem, G, used = self._problem, self.ridges.G, self.theta > 0
        norms = (problem.c[used] * self.theta[used]) @ row_norms(G[used])
        if len(self.lam):
            norms += problem.a * spectral.svd((self.U * self.lam).T @ G, vectors=False).sum()
        explained = float(np.vdot(G, self.ridges.W))
        squares = max(self.ridges.value - explained, 0.0)
        return duality_gap(squares, norms, explained, self.dual_norm())

    @_STRICT
    def stepped(self) -> "_Iterate | None":
        problem, G, a, (d, rank) = self._problem, self.ridges.G, self._problem.a, self.U.shape
        if d * rank > problem.settings.rotations:
            return None
        Q, squares = _completed(self.U, G)
        entering = min(np.count_nonzero(squares[rank:] > a**2), problem.settings.entering)
        width = max(rank, min(rank + entering, G.shape[1]))  # the optimum's rank is at most T
        rows = np.flatnonzero((self.theta > 0) | (row_norms(G) > problem.c))
        i, p = np.triu_indices(rank, 1, d)
        own, n = np.arange(width), len(i)
        H = self.ridges.hessian(Q, np.append(p, own), np.append(i, own), rows)
        H[range(n), range(n)] += np.abs(a**2 - squares[p]) * (p >= rank) / self.lam[i]
        scales = np.concatenate([self.lam, np.zeros(width - rank), self.theta[rows]])
        c = np.append(np.full(width, a), problem.c[rows])

        def trial(step: Array) -> tuple[_Iterate, float]:
            lam, used = np.split(scales + step[n:], [width])
            theta, axes = np.zeros(d), np.eye(d, width)
            theta[rows], axes[p, i] = used, step[:n] / np.maximum(self.lam[i], lam[i])
            moved = _Iterate(problem, (Q @ axes * np.sqrt(lam))[:, lam > 0], theta)
            # The change in the cost, exactly, in a form that does not cancel.
            products = G @ moved.ridges.G.T
            by_S = np.vdot(moved.S - self.S, a**2 * np.eye(d) - products) if width else 0.0
            return moved, by_S + (used - scales[width:]) @ (c[width:] ** 2 - products[rows, rows])

        g = np.append(np.sqrt(squares[:width]), row_norms(G[rows]))
        by_rotation = ((Q.T @ G) @ (G.T @ self.U))[p, i]
        return newton_step(DenseHessian(H), scales, g, c, trial, by_rotation)


class _Problem:
    """A penalty that is absent has an infinite weight."""

    def __init__(self, form: Form, settings: Settings) -> None:
        loss, self._low_rank, self._sparse = _terms(form)
        self.grams, self.settings = TaskGrams(form, loss), settings
        self._factors, self._shape = dict(self.grams.fit.block.mix), self.grams.fit.block.shape
        self.a, self.c = math.inf, np.full(self._shape[0], math.inf)
        if low_rank := self._low_rank:
            self.a = low_rank.weight / 2 / abs(self._factor(low_rank))
        if sparse := self._sparse:
            self.c[:] = sparse.weight / 2 / abs(self._factor(sparse)) * _row_weights(sparse)

    def _factor(self, penalty: Summand) -> float:
        """Of the penalty's block, inside the loss."""
        return self._factors[str(penalty.argument.lone)]

    @_STRICT
    def first(self, start: Point, earlier_rank: int | None) -> _Iterate:
        """From the start's blocks; without any, from a ridge regression's leading direction."""
        V, E = (
            self._factor(penalty) * penalty.argument(start) if penalty else np.zeros(self._shape)
            for penalty in (self._low_rank, self._sparse)
        )
        if is_cold := not (V.any() or E.any()):
            zero = _Iterate(self, V[:, :0], np.zeros(len(V)))
            if zero.dual_norm() <= 1:
                return zero
            # About the size of the coefficients if each feature explained an equal share.
            sizes = row_norms(zero.ridges.G) / self.grams.mean_diagonal() / len(V)
            V = _Iterate(self, V[:, :0], sizes / np.minimum(self.c, self.a)).ridges.W
        squares, U = np.linalg.eigh(V @ V.T)
        sigma, U = np.sqrt(np.maximum(squares[::-1], 0.0)), U[:, ::-1]
        rank = int(np.count_nonzero(sigma > _RESOLVED * sigma[0]))
        rank = rank if earlier_rank is None else earlier_rank
        rank = 0 if self._low_rank is None else 1 if is_cold else rank
        E = V - U[:, :rank] @ (U[:, :rank].T @ V) if is_cold else E
        return _Iterate(self, (U * np.sqrt(sigma / self.a))[:, :rank], row_norms(E) / self.c)

    def proposal(self, at: _Iterate) -> Proposal:
        G, x, duals = at.ridges.G, self.grams.intercept(at.ridges.W), {}
        for penalty, block in ((self._low_rank, at.S @ G), (self._sparse, at.theta[:, None] * G)):
            if penalty is not None:
                factor = self._factor(penalty)
                x[str(penalty.argument.lone)], duals[penalty.name] = block / factor, 2 * factor * G
        return Proposal(x, duals)


def _row_weights(penalty: Summand) -> Array:
    weights = penalty.function.sparse_group_weights
    assert weights is not None
    return weights[:, 1]


def _completed(U: Array, G: Array) -> tuple[Array, Array]:
    """An orthogonal Q = [U N], where N has the rest of G's principal axes; and each |G'q|^2."""
    N = np.linalg.qr(U, "complete")[0][:, U.shape[1] :]
    rest = N.T @ G
    Q = np.hstack([U, N @ np.linalg.eigh(rest @ rest.T)[1][:, ::-1]])
    return Q, row_norms(Q.T @ G) ** 2
