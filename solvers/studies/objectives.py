"""Published objectives in our language, against their twins in bare CVXPY by SCS and Clarabel.

`python -m solvers.studies.objectives [NAME...]` prints some rows in CPU time, and writes no page.
"""

import argparse
import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import mtlopt as mo
from mtlopt.language.terms import Objective
from solvers import pages
from solvers.options import Options
from solvers.pages import figure

_CAP = 60.0
# After so many seconds of runs, one more would not change the median much.
_ENOUGH = 1.0
_HEADER = "Objective", "Method", "mtlopt (s)", "SCS (s)", "Clarabel (s)", "Speed-up", "Difference"


class Samples:
    """Each task's own n samples (X, y, labels, task), and n that they share (X0, Y)."""

    def __init__(self, d: int = 60, T: int = 16, n: int = 100) -> None:
        self.d, self.T, self.n, self.rng = d, T, n, (rng := np.random.default_rng(0))
        self.truth = rng.normal(size=(d, 3)) @ rng.normal(size=(3, T)) / 4 + rng.normal(size=(d, 1))
        self.truth *= (np.arange(d) < d / 3)[:, None] / 2
        self.X, self.task = rng.normal(size=(n * T, d)), np.repeat(np.arange(T), n)
        self.y = np.sum(self.X * self.truth.T[self.task], axis=1) + rng.normal(size=n * T)
        self.labels, self.X0 = np.where(self.y > 0, 1.0, -1.0), self.X[:n]
        self.Y = self.X0 @ self.truth + rng.normal(size=(n, T))

    def scores(self, W: Any) -> Any:
        """Of a CVXPY matrix, task after task."""
        return cp.hstack([self.X[self.task == t] @ W[:, t] for t in range(self.T)])


class Pair(NamedTuple):
    """Each builds its problem afresh, since building is timed. There is no twin if not convex."""

    ours: Callable[[], mo.Problem]
    twin: Callable[[], cp.Problem] | None
    peers: tuple[str, ...] = ("SCS", "CLARABEL")


Maker = Callable[[Samples], Pair]
OBJECTIVES: dict[str, Maker] = {}


def objective(name: str) -> Callable[[Maker], Maker]:
    return lambda maker: OBJECTIVES.setdefault(name, maker)


def minimize(cost: Any, *constraints: Any) -> cp.Problem:
    return cp.Problem(cp.Minimize(cost), list(constraints))


# Bounds, maxima and hinges.


@objective("group-dro")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        w = mo.Block("w", shared=True)
        loss = mo.logistic_loss(mo.Tasks(s.X, s.labels, s.task), w, reduce="task_mean")
        return mo.Problem(mo.maximum(*loss.by_task()) + 0.01 * mo.ridge(w))

    def twin() -> cp.Problem:
        losses = cp.logistic(-cp.multiply(s.labels, s.X @ (w := cp.Variable(s.d))))
        means = cp.sum(losses.reshape((s.T, s.n), order="C"), axis=1) / s.n
        return minimize(cp.max(means) + 0.01 * cp.sum_squares(w))

    return Pair(ours, twin)


@objective("minimax")
def _(s: Samples) -> Pair:
    radius = 0.8 * np.linalg.norm(s.truth, "nuc")

    def ours() -> mo.Problem:
        loss = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), W := mo.Block("W"), reduce="task_mean")
        return mo.Problem(mo.maximum(*loss.by_task()), [mo.nuclear(W) <= radius])

    def twin() -> cp.Problem:
        W, own = cp.Variable((s.d, s.T)), [s.task == t for t in range(s.T)]
        means = [cp.sum_squares(s.X[i] @ W[:, t] - s.y[i]) / s.n for t, i in enumerate(own)]
        return minimize(cp.max(cp.hstack(means)), cp.normNuc(W) <= radius)

    return Pair(ours, twin)


@objective("l21-ball")
def _(s: Samples) -> Pair:
    radius = 0.8 * np.linalg.norm(s.truth, axis=1).sum()

    def ours() -> mo.Problem:
        loss = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), W := mo.Block("W"))
        return mo.Problem(loss, [mo.row_sparse(W) <= radius])

    def twin() -> cp.Problem:
        residuals = s.scores(W := cp.Variable((s.d, s.T))) - s.y
        return minimize(cp.sum_squares(residuals), cp.sum(cp.norm(W, 2, axis=1)) <= radius)

    return Pair(ours, twin)


@objective("crammer-singer")
def _(s: Samples) -> Pair:
    i, y = np.arange(s.n), s.Y.argmax(axis=1)
    wrong = 1 - np.eye(s.T)[y]

    def ours() -> mo.Problem:
        W, xi = mo.Block("W", shape=(s.d, s.T)), mo.Block("xi", shape=(s.n, 1))
        F: Any = s.X0 @ W
        return mo.Problem(xi.sum() + 5 * mo.nuclear(W), [xi >= wrong + F - F[i, y][:, None]])

    def twin() -> cp.Problem:
        W, xi = cp.Variable((s.d, s.T)), cp.Variable((s.n, 1))
        F = s.X0 @ W
        own = F[i, y].reshape((s.n, 1), order="C")
        return minimize(cp.sum(xi) + 5 * cp.normNuc(W), xi >= wrong + F - own)

    return Pair(ours, twin)


@objective("rank-svm")
def _(s: Samples) -> Pair:
    present = np.quantile(s.Y, 0.75, axis=1, keepdims=True) < s.Y
    i, p, q = np.nonzero(present[:, :, None] & ~present[:, None, :])
    pairs = np.bincount(i)[i]

    def ours() -> mo.Problem:
        F: Any = s.X0 @ (W := mo.Block("W", shape=(s.d, s.T)))
        return mo.Problem(mo.positive_part((1 - F[i, p] + F[i, q]) / pairs) + 0.5 * mo.ridge(W))

    def twin() -> cp.Problem:
        F = s.X0 @ (W := cp.Variable((s.d, s.T)))
        return minimize(cp.pos(1 - F[i, p] + F[i, q]) @ (1 / pairs) + 0.5 * cp.sum_squares(W))

    return Pair(ours, twin)


# Norms, matrices and graphical models.


@objective("joint-graphical-lasso")
def _(s: Samples) -> Pair:
    chain = np.eye(s.d) + 0.4 * (np.eye(s.d, k=1) + np.eye(s.d, k=-1))
    X = s.X @ np.linalg.inv(np.linalg.cholesky(chain))
    S, off = [np.cov(X[s.task == t].T, bias=True) for t in range(s.T)], 1 - np.eye(s.d)

    def ours() -> mo.Problem:
        A = [mo.Block(f"A{t}", shape=(s.d, s.d), symmetric=True) for t in range(s.T)]
        fit = sum(mo.inner(S[t], A[t]) + mo.neg_log_det(A[t]) for t in range(s.T))
        penalties = [0.1 * mo.l1(P * off) for P in A]
        penalties += [0.005 * mo.l1(P - Q) for P, Q in combinations(A, 2)]
        return mo.Problem(Objective(penalties) + fit)

    def twin() -> cp.Problem:
        A = [cp.Variable((s.d, s.d), symmetric=True) for _ in range(s.T)]
        fit = sum(cp.trace(S[t] @ A[t]) - cp.log_det(A[t]) for t in range(s.T))
        sparse = sum(cp.sum(cp.abs(cp.multiply(off, P))) for P in A)
        fused = sum(cp.sum(cp.abs(P - Q)) for P, Q in combinations(A, 2))
        return minimize(fit + 0.1 * sparse + 0.005 * fused)

    # Clarabel holds a dense matrix for each cone, whose side is the number of the cone's entries.
    return Pair(ours, twin, ("SCS",))


@objective("output-kernel")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        fit = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), W := mo.Block("W"))
        return mo.Problem(fit + 20 * mo.schatten(W, 4 / 3) ** (4 / 3))

    def twin() -> cp.Problem:
        W, L = cp.Variable((s.d, s.T)), cp.Variable((s.T, s.T), PSD=True)
        penalty = (2 * cp.matrix_frac(W.T, L) + cp.sum_squares(L)) / 3
        return minimize(cp.sum_squares(s.scores(W) - s.y) + 20 * penalty)

    return Pair(ours, twin)


@objective("l1p-lasso")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        fit = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), W := mo.Block("W"))
        return mo.Problem(fit + 80 * mo.row_sparse(W, p=1.5))

    def twin() -> cp.Problem:
        W = cp.Variable((s.d, s.T))
        penalty = sum(cp.pnorm(W[j], 1.5) for j in range(s.d))
        return minimize(cp.sum_squares(s.scores(W) - s.y) + 80 * penalty)

    return Pair(ours, twin)


@objective("ramusa")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        fit = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), W := mo.Block("W"))
        return mo.Problem(fit + mo.capped(200 * mo.nuclear(W), cap=0.5))

    return Pair(ours, None)


@objective("transduction")
def _(s: Samples) -> Pair:
    whole, ones = np.hstack([np.sign(s.Y), s.X0]), np.ones((s.n, 1))
    seen, is_label = np.random.default_rng(1).random(whole.shape) < 0.6, np.arange(s.T + s.d) < s.T
    labels, features = seen & is_label, seen & ~is_label

    def ours() -> mo.Problem:
        Z = mo.Block("Z", shape=whole.shape)
        fit = mo.softplus(-whole[labels] * Z[labels]) + mo.ridge(Z[features] - whole[features]) / 2
        return mo.Problem(fit + 3 * mo.nuclear(mo.hstack([Z, ones])))

    def twin() -> cp.Problem:
        Z = cp.Variable(whole.shape)
        fit = cp.sum(cp.logistic(cp.multiply(-whole[labels], Z[labels])))
        fit += cp.sum_squares(Z[features] - whole[features]) / 2
        return minimize(fit + 3 * cp.normNuc(cp.hstack([Z, ones])))

    return Pair(ours, twin)


@objective("vstg")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        U, Z = mo.Block("U", shape=(s.d, 4)), mo.Block("Z", shape=(4, s.T))
        fit = mo.squared_loss(mo.Tasks(s.X, s.y, s.task), U @ Z)
        grouping = sum(mo.k_support(Z[:, t], 2) ** 2 for t in range(s.T))
        return mo.Problem(fit + 10 * mo.l1(U) + 30 * mo.row_max(U) + 10 * grouping)

    return Pair(ours, None)


# Predictions and losses.


@objective("ditto")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        data, W, w0 = mo.Tasks(s.X, s.y, s.task), mo.Block("W"), mo.Block("w0", shared=True)
        fit = mo.squared_loss(data, W)
        return mo.Problem(mo.squared_loss(data, w0) + fit + 10 * mo.ridge(W - w0), predict=fit)

    def twin() -> cp.Problem:
        W, w0 = cp.Variable((s.d, s.T)), cp.Variable((s.d, 1))
        fits = cp.sum_squares(s.X @ w0[:, 0] - s.y) + cp.sum_squares(s.scores(W) - s.y)
        return minimize(fits + 10 * cp.sum_squares(W - w0 @ np.ones((1, s.T))))

    return Pair(ours, twin)


@objective("twin-svm")
def _(s: Samples) -> Pair:
    """One of its two planes, with the ridge that it needs where a class has few samples."""
    is_near = s.labels > 0

    def ours() -> mo.Problem:
        data, V, w0 = mo.Tasks(s.X, s.labels, s.task), mo.Block("V"), mo.Block("w0", shared=True)
        own, other = data.take(is_near), data.take(~is_near)
        near = mo.ridge(mo.predictions(own, w0)) + 2 * mo.ridge(mo.predictions(own, V))
        far = mo.positive_part(1 + mo.predictions(other, w0 + V))
        return mo.Problem(near + far + mo.ridge(V), predict=mo.hinge_loss(data, w0 + V))

    def twin() -> cp.Problem:
        common, own = s.X @ cp.Variable(s.d), s.scores(V := cp.Variable((s.d, s.T)))
        near = cp.sum_squares(common[is_near]) + 2 * cp.sum_squares(own[is_near])
        return minimize(near + cp.sum(cp.pos(1 + (common + own)[~is_near])) + cp.sum_squares(V))

    return Pair(ours, twin)


@objective("square-root-lasso")
def _(s: Samples) -> Pair:
    def ours() -> mo.Problem:
        fit = mo.squared_loss(mo.Tasks(s.X0, s.Y), W := mo.Block("W"))
        residuals = mo.predictions(fit.data, W) - s.Y
        return mo.Problem(mo.nuclear(residuals) + 1.5 * mo.l1(W), predict=fit)

    def twin() -> cp.Problem:
        W = cp.Variable((s.d, s.T))
        return minimize(cp.normNuc(s.Y - s.X0 @ W) + 1.5 * cp.sum(cp.abs(W)))

    return Pair(ours, twin)


@objective("tweedie")
def _(s: Samples) -> Pair:
    rng = np.random.default_rng(1)
    y = rng.gamma(2 * rng.poisson(np.exp(s.y / s.y.std())), 0.5)

    def ours() -> mo.Problem:
        fit = mo.tweedie_loss(mo.Tasks(s.X, y, s.task), W := mo.Block("W"), power=1.3)
        return mo.Problem(fit + 150 * mo.row_max(W))

    def twin() -> cp.Problem:
        f = s.scores(W := cp.Variable((s.d, s.T)))
        fit = y @ cp.exp(-0.3 * f) / 0.3 + cp.sum(cp.exp(0.7 * f)) / 0.7 - np.sum(y**0.7) / 0.21
        return minimize(fit + 150 * cp.sum(cp.max(cp.abs(W), axis=1)))

    return Pair(ours, twin)


@objective("multi-view")
def _(s: Samples) -> Pair:
    is_first = np.arange(s.d) % 3 == 0

    def ours() -> mo.Problem:
        one, two = (mo.Tasks(s.X[:, own], s.y, s.task) for own in (is_first, ~is_first))
        first, second = (
            mo.squared_loss(one, W := mo.Block("W")),
            mo.squared_loss(two, V := mo.Block("V")),
        )
        agree = mo.ridge(mo.predictions(one, W) - mo.predictions(two, V))
        return mo.Problem(first + second + 0.5 * agree, predict=first)

    def twin() -> cp.Problem:
        views = s.X[:, is_first], s.X[:, ~is_first]
        f, g = (
            cp.hstack([X[s.task == t] @ cp.Variable(X.shape[1]) for t in range(s.T)]) for X in views
        )
        return minimize(
            cp.sum_squares(f - s.y) + cp.sum_squares(g - s.y) + cp.sum_squares(f - g) / 2
        )

    return Pair(ours, twin)


def run(options: Options) -> None:
    samples = Samples(6, 4, 20) if options.sources.quick else Samples()
    cap = options.cap or _CAP
    rows = _rows(OBJECTIVES, samples, options.repeats, cap, time.perf_counter)
    median = statistics.median(float(row[5].strip(">").replace(",", "")) for row in rows if row[5])
    pages.write(
        options.output / "objectives.md",
        pages.table(_HEADER, rows),
        f"At {samples.d} features, {samples.T} tasks and {samples.n} samples a task, building "
        f"included. The speed-up is over the better peer, and its median is {figure(median)}. The "
        f"difference is from the nearer peer's value. Measured on {pages.machine()}.",
    )


def _rows(
    names: Iterable[str], samples: Samples, repeats: int, cap: float, clock: Callable[[], float]
) -> list[list[str]]:
    def timed(job: Callable[[], Any], warm_up: bool = False) -> tuple[float, Any]:
        seconds, result = list[float](), job() if warm_up else None
        while len(seconds) < repeats and sum(seconds) < _ENOUGH:
            began, result = clock(), job()
            seconds.append(clock() - began)
        return statistics.median(seconds), result

    rows = []
    for name in names:
        ours, twin, chosen = OBJECTIVES[name](samples)
        seconds, solution = timed(partial(_solved, ours, cap), warm_up=True)
        row = [name, f"{solution.method}, {solution.status}", figure(seconds), *[""] * 4]
        if twin is not None:
            peers = [timed(partial(_by, p, twin, cap)) for p in chosen]
            times = [figure(t) if value < math.inf else "unsolved" for t, value in peers]
            row[3:5] = [*times, "not run"][:2]
            solved = [t for t, value in peers if value < math.inf]
            row[5] = ">" * (not solved) + figure(min(solved or [t for t, _ in peers]) / seconds)
            if solved:
                row[6] = f"{min(abs(value / solution.objective - 1) for _, value in peers):.0e}"
        rows.append(row)
        print(" | ".join(row), flush=True)
    return rows


def _solved(ours: Callable[[], mo.Problem], cap: float) -> mo.Solution:
    return ours().solve(time_limit=cap)


def _by(peer: str, twin: Callable[[], cp.Problem], cap: float) -> float:
    """Its value, taken on trust; infinite if it does not claim the optimum."""
    scs = {"eps_abs": 1e-6, "eps_rel": 1e-6, "time_limit_secs": cap}
    options = scs if peer == "SCS" else {"time_limit": cap}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (model := twin()).solve(peer, **options)
    except cp.SolverError:
        return math.inf
    return float(model.value) if model.status == cp.OPTIMAL else math.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(OBJECTIVES))
    parser.add_argument("--cap", type=float, default=10.0, metavar="SECONDS")
    given = parser.parse_args()
    if unknown := set(given.names) - set(OBJECTIVES):
        parser.error(f"there is no objective {min(unknown)!r}")
    print(" | ".join(_HEADER))
    _rows(given.names or OBJECTIVES, Samples(), 3, given.cap, time.process_time)
