"""Newton's method on the tasks' covariance, for |X (V + E) - y|^2 + 2 a |V|_* + 2 sum c_j |E_j|.

Each norm is the least of some quadratics (Argyriou, Evgeniou and Pontil, 2008). So the problem is a
ridge regression under the best covariance Omega = S + diag(theta), for S and theta >= 0:

    min  sum_t y_t'(I + X_t Omega X_t')^-1 y_t + a^2 tr(S) + sum_j c_j^2 theta_j

With G from `task_ridges`, V = S G and E = diag(theta) G. The gradient is a^2 I - G G' in S, and
c_j^2 - |G_j|^2 in theta_j. The unknowns are few where S = U diag(lam) U' has a low rank:

- the scales: each lam_i and theta_j in use, and the worst violators';
- the turns: z_pi (q_p u_i' + u_i q_p'), for each later column q_p of an orthogonal [U N].

To keep its rank, S then also gains z_pi^2 q_p q_p' / lam_i, which costs a^2 - |G'q_p|^2 a unit. As
in `row_scales`, the scales first try Newton's step for 1 / |G'u| = 1 / a, which is nearly linear.
"""

import math
import time
from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.method import Method, Note, Progress
from mtlopt.functions.norms import Nuclear, RowNorms, row_norms
from mtlopt.linalg import spectral
from mtlopt.linalg.affine import Point
from mtlopt.optimize.quadratic_programs import partly_bounded_minimum
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import as_fit, private_variables
from mtlopt.sums.methods.task_ridges import Ridges, TaskGrams
from mtlopt.sums.repair import Proposal
from mtlopt.threads import serial_if_small

_MOST_STEPS = 40
_MOST_ENTERING = 3
_NEARLY_FINISHED = 1e-3
# The least share of the largest singular value that a Gram matrix resolves.
_RESOLVED = 1e-6
# Past these, the steps together cost more than splitting's sweeps.
_MOST_FEATURES = {False: 56, True: 40}  # by whether there is an S
_MOST_TURNS = 200
_MOST_ENTRIES = 20_000_000
_STRICT = np.errstate(over="raise", invalid="raise")


def obstacle(form: Form) -> str | None:
    loss, *penalties = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    fit, private = as_fit(loss.argument), private_variables(form)
    if not fit or fit.design.task is None or loss.function.squares is None:
        return "the loss is not a sum of squares on each task's own rows"
    if fit.intercept and not (
        fit.intercept.lone in private and fit.intercept.shape == fit.block.shape[1:]
    ):
        return "the intercept is shared or penalised"
    kinds = {type(summand.function) for summand in penalties}
    blocks = sorted(str(summand.argument.lone) for summand in penalties)
    is_one_each = blocks == sorted(dict(fit.block.mix)) and len(kinds) == len(blocks)
    if not is_one_each or not kinds <= {Nuclear, RowNorms}:
        return "it needs each block under one penalty of positive weight: nuclear or row_sparse"
    if not all(np.all(summand.function.growth) for summand in penalties):
        return "some rows have no penalty"
    d, T = fit.block.shape
    return "its matrices would be too large" if T * d**2 > _MOST_ENTRIES else None


def suits(form: Form) -> bool:
    """Without row_sparse, S must explain every difference among the tasks: its rank is high."""
    if obstacle(form):
        return False
    shapes = {type(summand.function): summand.argument.shape for summand in form.summands}
    d, T = shapes.get(RowNorms, (0, 0))
    return T > 1 and d <= _MOST_FEATURES[Nuclear in shapes]


def covariance(form: Form, progress: Progress) -> Generator[Any, None, None]:
    """It ends when its steps no longer descend, or the rank has made them costly.

    Unless time presses, it offers no point that it has not finished, since blocks that cancel at a
    great size would be a worse start than none.
    """
    with (
        serial_if_small(max(summand.argument.nonzeros for summand in form.summands)),
        suppress(FloatingPointError, np.linalg.LinAlgError),
    ):
        problem, news = _Problem(form), time.perf_counter() + 1
        at = problem.first(centred(form, progress.start), progress.memory)
        for _ in range(_MOST_STEPS):
            is_due = time.perf_counter() > min(news, progress.deadline)
            if problem.gap(at) <= progress.tol or is_due:
                yield Note(memory={"rank": len(at.lam)})
                yield problem.proposal(at)
                news = time.perf_counter() + 1
            if at.U.size > _MOST_TURNS or (moved := _step(problem, at)) is None:
                break
            at = moved
        if problem.gap(at) <= _NEARLY_FINISHED:
            yield problem.proposal(at)


COVARIANCE = Method("covariance", lambda form, progress, _: covariance(form, progress), obstacle)


class _Point(NamedTuple):
    """A covariance, with lam positive and falling, and the regressions under it."""

    U: Array
    lam: Array
    theta: Array
    ridges: Ridges

    @property
    def S(self) -> Array:
        return (self.U * self.lam) @ self.U.T


class _Problem:
    """A penalty that is absent has an infinite weight."""

    def __init__(self, form: Form) -> None:
        loss, *penalties = sorted(form.summands, key=lambda s: not s.argument.routes)
        self.grams = grams = TaskGrams(form, loss)
        by_kind = {type(summand.function): summand for summand in penalties}
        self._low_rank, self._sparse = by_kind.get(Nuclear), by_kind.get(RowNorms)
        self._factors, self._d = dict(grams.fit.block.mix), grams.fit.block.shape[0]
        self.a, self.c = self._half_weight(self._low_rank)[0], self._half_weight(self._sparse)

    def _half_weight(self, penalty: Summand | None) -> Array:
        if penalty is None:
            return np.full(self._d, math.inf)
        weight = penalty.weight / abs(self._factors[str(penalty.argument.lone)])
        return np.broadcast_to(weight / 2 * np.ravel(penalty.function.growth), self._d)  # type: ignore[arg-type]

    def at(self, L: Array, theta: Array) -> _Point:
        """For S = L L'."""
        U, roots, _ = spectral.svd(L)
        rank = np.count_nonzero(roots > math.sqrt(EPSILON) * roots.max(initial=0.0))
        U, roots = U[:, :rank], roots[:rank]
        B = np.hstack([U * roots, np.diag(np.sqrt(theta))[:, theta > 0]])
        return _Point(U, roots**2, theta, Ridges(self.grams, B))

    @_STRICT
    def first(self, start: Point, memory: Mapping[str, Any]) -> _Point:
        """From the start's blocks; without any, from a ridge regression's leading direction."""
        V, E = (self._block(own, start) for own in (self._low_rank, self._sparse))
        if is_cold := not (V.any() or E.any()):
            zero = self.at(V[:, :0], np.zeros(self._d))
            if self._violation(zero) <= 1:
                return zero
            # About the size of the weights if each feature explained an equal share.
            sizes = row_norms(zero.ridges.G) / self.grams.mean_diagonal() / self._d
            V = self.at(V[:, :0], sizes / np.minimum(self.c, self.a)).ridges.W
        squares, U = np.linalg.eigh(V @ V.T)
        sigma, U = np.sqrt(np.maximum(squares[::-1], 0.0)), U[:, ::-1]
        rank = int(np.count_nonzero(sigma > _RESOLVED * sigma[0]))
        rank = 1 if is_cold else memory.get("rank", rank)
        rank = 0 if self._low_rank is None else rank
        E = V - U[:, :rank] @ (U[:, :rank].T @ V) if is_cold else E
        return self.at((U * np.sqrt(sigma / self.a))[:, :rank], row_norms(E) / self.c)

    def _block(self, penalty: Summand | None, x: Point) -> Array:
        if penalty is None:
            return np.zeros(self.grams.fit.block.shape)
        return self._factors[str(penalty.argument.lone)] * penalty.argument(x)

    def _violation(self, at: _Point) -> float:
        G = at.ridges.G
        by_direction = spectral.spectral_norm(G) / self.a if self._low_rank else 0.0
        return max(by_direction, float(np.max(row_norms(G) / self.c)), 1.0)

    @_STRICT
    def gap(self, at: _Point) -> float:
        """What the check will find, once it has scaled the residual into the dual's domain."""
        ridges, used, penalty = at.ridges, at.theta > 0, 0.0
        if len(at.lam):
            penalty = self.a * spectral.svd((at.U * at.lam).T @ ridges.G, vectors=False).sum()
        penalty += (self.c[used] * at.theta[used]) @ row_norms(ridges.G[used])
        scale, explained = 1 / self._violation(at), float(np.vdot(ridges.G, ridges.W))
        squares = max(ridges.value - explained, 0.0)
        above = (1 - scale) ** 2 * squares + 2 * (penalty - scale * explained)
        return above / (squares + 2 * penalty) if above else 0.0

    def proposal(self, at: _Point) -> Proposal:
        G, x, duals = at.ridges.G, self.grams.intercept(at.ridges.W), {}
        for penalty, block in ((self._low_rank, at.S @ G), (self._sparse, at.theta[:, None] * G)):
            if penalty is not None:
                factor = self._factors[name := str(penalty.argument.lone)]
                x[name], duals[penalty.name] = block / factor, 2 * factor * G
        return Proposal(x, duals)


@_STRICT
def _step(problem: _Problem, at: _Point) -> _Point | None:
    """A point with a lower objective, if one is found."""
    G, a, (d, rank) = at.ridges.G, problem.a, at.U.shape
    Q, squares = _completed(at.U, G)
    entering = min(np.count_nonzero(squares[rank:] > a**2), _MOST_ENTERING)
    width = max(rank, min(rank + entering, G.shape[1]))  # the optimum's rank is at most T
    rows = np.flatnonzero((at.theta > 0) | (row_norms(G) > problem.c))
    i, p = np.triu_indices(rank, 1, d)
    own, turns = np.arange(width), len(i)
    H = at.ridges.curvature(Q, np.append(p, own), np.append(i, own), rows)
    H[range(turns), range(turns)] += np.abs(a**2 - squares[p]) * (p >= rank) / at.lam[i]
    scales = np.concatenate([at.lam, np.zeros(width - rank), at.theta[rows]])
    limits = np.append(np.full(width, a), problem.c[rows])
    g = np.append(np.sqrt(squares[:width]), row_norms(G[rows]))
    turning = ((Q.T @ G) @ (G.T @ at.U))[p, i]
    descent = np.append(turning, (g**2 - limits**2) / 2)
    for side in (np.append(turning, g**2 * (g / limits - 1)), descent):
        step = partly_bounded_minimum(H, side, -scales)
        if not step @ descent > 0:
            continue
        for length in 0.5 ** np.arange(10):
            lam, used = np.split(np.maximum(scales + length * step[turns:], 0.0), [width])
            theta, axes = np.zeros(d), np.eye(d, width)
            theta[rows], axes[p, i] = used, length * step[:turns] / np.maximum(at.lam[i], lam[i])
            moved = problem.at((Q @ axes * np.sqrt(lam))[:, lam > 0], theta)
            # The objective's change, exactly, in a form that does not cancel.
            products, change = G @ moved.ridges.G.T, moved.S - at.S
            rise = (used - scales[width:]) @ (limits[width:] ** 2 - products[rows, rows])
            if rise + (np.vdot(change, a**2 * np.eye(d) - products) if width else 0.0) < 0:
                return moved
    return None


def _completed(U: Array, G: Array) -> tuple[Array, Array]:
    """An orthogonal Q = [U N], where N has the rest of G's principal axes; and each |G'q|^2."""
    N = np.linalg.qr(U, "complete")[0][:, U.shape[1] :]
    rest = N.T @ G
    Q = np.hstack([U, N @ np.linalg.eigh(rest @ rest.T)[1][:, ::-1]])
    return Q, row_norms(Q.T @ G) ** 2
