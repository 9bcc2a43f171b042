"""Each objective of the gallery, as the page solves it, against a twin in bare CVXPY.

A twin takes the page's raw data, and nothing that mtlopt has built.
"""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit, xlogy

from tests.sums.gallery import gallery

D, T = 8, 6
TWINS = {}


@pytest.fixture(scope="module")
def page():
    return gallery()


def twin(name):
    """Registers f(page, W), which returns an objective, then any constraints."""
    return lambda function: TWINS.setdefault(name, function)


def scores(p, W, X=None):
    return cp.sum(cp.multiply(p.X if X is None else X, W.T[p.task]), axis=1)


def squares(p, W):
    return cp.sum_squares(scores(p, W) - p.y)


def shared_squares(p, W):
    return cp.sum_squares(p.X0 @ W - p.Y)


def logistic(labels, f):
    return cp.sum(cp.logistic(-cp.multiply(labels, f)))


def l1(W):
    return cp.sum(cp.abs(W))


def l21(W):
    return cp.sum(cp.norm(W, 2, axis=1))


def repeated(column, times=T):
    return column @ np.ones((1, times))


def spread(rows, affinity):
    """The sum over pairs of rows of their affinity times their squared distance."""
    i, k = np.triu_indices(len(affinity), 1)
    return cp.sum_squares(cp.multiply(np.sqrt(affinity[i, k])[:, None], rows[i] - rows[k]))


def row_affinity(p):
    return np.exp(-cdist(p.X0, p.X0, "sqeuclidean") / 4)


def fusion(W, columns):
    r = np.corrcoef(columns.T)
    edges = [edge for edge in combinations(range(len(r)), 2) if abs(r[edge]) > 0.25]
    assert edges
    return sum(abs(r[s, t]) * l1(W[:, s] - np.sign(r[s, t]) * W[:, t]) for s, t in edges)


@twin("data-shared lasso")
def _(p, V):
    w0 = cp.Variable((D, 1))
    return [squares(p, repeated(w0) + V) + 20 * l1(w0) + 10 * l1(V)]


@twin("pooled lasso")
def _(p, W):
    return [logistic(p.labels, p.X @ W[:, 0]) + 8 * l1(W)]


@twin("pretrained lasso")
def _(p, W):
    # The first stage's answer is this stage's data.
    prices = np.where(p.common == 0, 4, 2)
    assert set(prices) == {2, 4}
    return [logistic(p.labels, scores(p, W) + p.X @ p.common / 2) + cp.sum(prices @ cp.abs(W))]


@twin("multi-task TSK")
def _(p, _):
    upper, extended = expit(2 * p.X[:, :1]), np.insert(p.X, 0, 1, axis=1)
    features = np.hstack([(1 - upper) * extended, upper * extended])
    p0, theta = cp.Variable((2 * D + 2, 1)), cp.Variable((2 * D + 2, T))
    misses = cp.pos(cp.abs(scores(p, repeated(p0) + theta, features) - p.y) - 0.2)
    return [cp.sum(misses) + cp.sum_squares(p0) / 2 + 2 * cp.sum_squares(theta)]


@twin("MTRL")
def _(p, W):
    # As published: over the task covariance too.
    covariance = cp.Variable((T, T), PSD=True)
    penalty = 0.05 * cp.sum_squares(W) + 0.1 * cp.matrix_frac(W.T, covariance)
    return squares(p, W) / 30 + penalty, cp.trace(covariance) == 1


@twin("k-support")
def _(p, W):
    M = cp.Variable((T, T), PSD=True)
    return squares(p, W) + 10 * cp.matrix_frac(W.T, M), np.eye(T) - M >> 0, cp.trace(M) <= 2


@twin("multilinear")
def _(p, W):
    grid = np.arange(T).reshape(2, 3)
    modes = [cp.vstack([cp.hstack([W[:, t] for t in line]) for line in g]) for g in (grid, grid.T)]
    return [squares(p, W) + 8 * sum(map(cp.normNuc, [W, *modes]))]


@twin("RFS")
def _(p, W):
    return [l21(p.X0 @ W - p.Y) + 5 * l21(W)]


@twin("exclusive lasso")
def _(p, W):
    return [squares(p, W) + 5 * sum(cp.square(l1(W[j])) for j in range(D))]


@twin("group OWL")
def _(p, W):
    # The weights are 50, 45, ..., 15.
    lengths = cp.norm(W, 2, axis=1)
    return [squares(p, W) + 15 * l21(W) + 5 * sum(cp.sum_largest(lengths, k) for k in range(1, D))]


@twin("LLSF")
def _(p, W):
    w, R = cp.vec(W, order="C"), 1 - np.corrcoef(p.Y.T)
    assert np.linalg.eigvalsh(R)[0] < 0
    hessian = np.kron(p.X0.T @ p.X0, np.eye(T)) + 2 * np.kron(np.eye(D), R)
    return [cp.quad_form(w, hessian) - 2 * (p.X0.T @ p.Y).ravel() @ w + np.sum(p.Y**2) + 8 * l1(w)]


@twin("manifold")
def _(p, W):
    return [shared_squares(p, W) + spread(p.X0 @ W, row_affinity(p)) / 2 + 25 * l21(W)]


@twin("MDFS")
def _(p, W):
    F, u = cp.Variable(p.Y.shape), cp.Variable((T, 1))
    fit = cp.sum_squares(p.X0 @ W + repeated(u, len(p.Y)).T - F) + cp.sum_squares(F - p.Y)
    roughness = spread(F, row_affinity(p)) + spread(F.T, np.corrcoef(p.Y.T) ** 2) / 2
    return [2 * fit + roughness + 10 * l21(W)]


@twin("network lasso")
def _(p, W):
    gaps = sum((1 + t % 2) * cp.norm(W[:, t] - W[:, (t + 1) % T]) for t in range(T))
    return [squares(p, W) + cp.sum_squares(W) + 12 * gaps]


@twin("MeTaG")
def _(p, W):
    V, (s, t) = cp.Variable((D, T)), np.triu_indices(T, 1)
    return [squares(p, W + V) + 6 * l21(W.T[s] - W.T[t]) + 5 * l21(V.T[s] - V.T[t])]


@twin("GFlasso")
def gflasso(p, W):
    return [shared_squares(p, W) + 5 * l1(W) + 4 * fusion(W, p.Y)]


@twin("two-graph lasso")
def _(p, W):
    return [gflasso(p, W)[0] + 3 * fusion(W.T, p.X0)]


@twin("Poisson")
def _(p, W):
    f, y = scores(p, W), p.counts
    return [cp.sum(cp.exp(f)) - y @ f + np.sum(xlogy(y, y) - y) + 10 * l21(W) + 2 * l1(W)]


@twin("multinomial")
def _(p, _):
    W = cp.Variable((D + 1, 3))
    f = np.insert(p.X, 0, 1, axis=1) @ W
    return [cp.sum(cp.log_sum_exp(f, axis=1)) - cp.sum(cp.multiply(p.one_hot, f)) + 10 * l21(W[1:])]


@twin("Ditto")
def _(p, W):
    w0 = cp.Variable((D, 1))
    return [squares(p, repeated(w0, T)) + squares(p, W) + 10 * cp.sum_squares(W - repeated(w0, T))]


@twin("twin SVM")
def _(p, _):
    X, total = np.c_[p.X, np.ones(len(p.X))], 0
    for side in (1, -1):
        common, own = X @ cp.Variable(D + 1), scores(p, cp.Variable((D + 1, T)), X)
        is_near = p.labels == side
        total += cp.sum_squares(common[is_near]) + 2 * cp.sum_squares(own[is_near])
        total += cp.sum(cp.pos(1 + side * (common + own)[~is_near]))
    return [total]


@twin("multi-view")
def _(p, W):
    f, g = scores(p, W[:3], p.X[:, :3]), scores(p, W[3:], p.X[:, 3:])
    return [cp.sum_squares(f - p.y) + cp.sum_squares(g - p.y) + 0.5 * cp.sum_squares(f - g)]


@twin("square-root lasso")
def _(p, W):
    return [cp.normNuc(p.Y - p.X0 @ W) + 1.5 * l1(W)]


@twin("Tweedie")
def _(p, W):
    f, y = scores(p, W), p.claims
    fit = y @ cp.exp(-0.3 * f) / 0.3 + cp.sum(cp.exp(0.7 * f)) / 0.7 - np.sum(y**0.7) / 0.21
    return [fit + 20 * cp.sum(cp.max(cp.abs(W), axis=1))]


def test_the_named_loss_predicts(page):
    ditto, views = (page.solutions[name] for name in ("Ditto", "multi-view"))
    for solution, W in (ditto, ditto["W"]), (views, np.vstack([views["W"], views["V"]]) / 2):
        assert solution.predict(page.X, page.task) == pytest.approx(scores(page, W).value)
    planes, X = page.solutions["twin SVM"], page.signed.X
    between = scores(page, sum(planes[name] for name in ("w0", "V", "u0", "U")), X).value
    assert (planes.predict(X, page.task) == np.sign(between)).all()


@twin("Cox")
def _(p, W):
    total = 0
    for t, time in sorted(set(zip(p.task[p.event], p.times[p.event], strict=True))):
        at_risk = (p.task == t) & (p.times >= time)
        failed = at_risk & p.event & (p.times == time)
        total += failed.sum() * cp.log_sum_exp(p.X[at_risk] @ W[:, t])
        total -= p.X[failed].sum(axis=0) @ W[:, t]
    return [total + 10 * l21(W)]


@twin("output kernel")
def _(p, W):
    L = cp.Variable((T, T), PSD=True)  # the least (2 s^2 / l + l^2) / 3 is s^(4/3)
    return [squares(p, W) + 10 * (2 * cp.matrix_frac(W.T, L) + cp.sum_squares(L)) / 3]


@twin("transduction")
def _(p, _):
    Z = cp.Variable(p.table.shape)
    fit = logistic(p.table[p.tags], Z[p.tags]) + cp.sum_squares((Z - p.table)[p.inputs]) / 2
    return [fit + 0.5 * cp.normNuc(cp.hstack([Z, np.ones((12, 1))]))]


@twin("l1,p lasso")
def _(p, W):
    return [squares(p, W) + 20 * sum(cp.pnorm(W[j], 1.5) for j in range(D))]


@twin("joint graphical lasso")
def _(p, _):
    As = [cp.Variable((D, D), symmetric=True) for _ in range(3)]
    fit = sum(cp.trace(S @ A) - cp.log_det(A) for S, A in zip(p.covariances, As, strict=True))
    sparse = sum(2 * l1(cp.upper_tri(A)) for A in As)
    return [fit + 0.05 * sparse + 0.02 * sum(l1(A - B) for A, B in combinations(As, 2))]


@twin("MTLComb")
def _(p, W):
    f, first = scores(p, W), p.task < 3
    fit = 2 * logistic(p.labels[first], f[first]) + cp.sum_squares((f - p.y)[~first]) / 2
    return [fit + 12 * l21(W)]


@twin("quantiles")
def _(p, _):
    W, b = cp.Variable((D, 3)), cp.Variable(3)
    r = [p.Y[:, 0] - p.X0 @ W[:, t] - b[t] for t in range(3)]
    fit = sum(cp.maximum(tau * r[t], (tau - 1) * r[t]) for t, tau in enumerate([0.3, 0.5, 0.7]))
    return cp.sum(fit) + l21(W), r[0] >= r[1], r[1] >= r[2]


@twin("simplex")
def _(p, W):
    return squares(p, W), W >= 0, cp.sum(W, axis=0) == 1


@twin("fair logistic")
def _(p, W):
    covariances = [np.cov(p.z[p.task == t], p.X[p.task == t].T, bias=True)[0, 1:] for t in range(T)]
    limits = [cp.abs(c @ W[:, t]) <= 0.02 for t, c in enumerate(covariances)]
    return logistic(p.labels, scores(p, W)) + 3 * l21(W), *limits


@twin("l2,1 ball")
def _(p, W):
    return squares(p, W), l21(W) <= 4


@twin("group DRO")
def _(p, _):
    w = cp.Variable(D)
    means = [logistic(p.labels[own], p.X[own] @ w) / own.sum() for own in np.eye(T)[:, p.task] > 0]
    return [cp.max(cp.hstack(means)) + 0.01 * cp.sum_squares(w)]


@twin("minimax")
def _(p, W):
    residuals = scores(p, W) - p.y
    means = [cp.sum_squares(residuals[own]) / own.sum() for own in np.eye(T)[:, p.task] > 0]
    return cp.max(cp.hstack(means)), cp.normNuc(W) <= 3


@twin("Rank-SVM")
def _(p, W):
    cost = 0.5 * cp.sum_squares(W)
    for x, y in zip(p.X0, p.Y, strict=True):
        pairs = [
            np.eye(T)[a] - np.eye(T)[b]
            for a in np.flatnonzero(y > 0)
            for b in np.flatnonzero(y <= 0)
        ]
        cost += cp.sum(cp.pos(1 - np.array(pairs) @ (x @ W))) / len(pairs) if pairs else 0
    return [cost]


@twin("Crammer-Singer")
def _(p, W):
    own, F = np.eye(T)[p.Y.argmax(axis=1)], p.X0 @ W
    return [cp.sum(cp.max(1 - own + F, axis=1)) - cp.sum(cp.multiply(own, F)) + 2 * cp.normNuc(W)]


@twin("LS-SVR")
def _(p, _):
    def features(X):
        return np.linalg.cholesky(np.exp(-0.1 * cdist(X, X, "sqeuclidean")))

    w0, v = cp.Variable(len(p.y)), [cp.Variable(np.sum(p.task == t)) for t in range(T)]
    own = cp.hstack([features(p.X[p.task == t]) @ v[t] for t in range(T)])
    penalty = cp.sum_squares(w0) / 2 + 3 / (2 * T) * cp.sum_squares(cp.hstack(v))
    return [penalty + 2 * cp.sum_squares(features(p.X) @ w0 + own + cp.Variable() - p.y)]


@twin("SVDD")
def _(p, _):
    centre, squared_radius = cp.Variable((D, 1)), cp.Variable()
    distances = cp.sum(cp.square(p.X.T - repeated(centre, len(p.X))), axis=0)
    return [squared_radius + 0.05 * cp.sum(cp.pos(distances - squared_radius))]


def test_every_objective_has_a_twin(page):
    assert set(page.solutions) == set(TWINS)


@pytest.mark.parametrize("name", TWINS)
def test_a_fast_method_proves_the_twins_optimum(page, name):
    objective, *constraints = TWINS[name](page, cp.Variable((D, T)))
    bare, solution = cp.Problem(cp.Minimize(objective), constraints), page.solutions[name]
    # With its default step, Clarabel stalls on the Poisson twin's exponential cones.
    bare.solve("CLARABEL", canon_backend="SCIPY", max_step_fraction=0.9)
    assert solution.status == bare.status == "optimal"
    assert "reference" not in solution.method
    assert solution.objective == pytest.approx(bare.value, rel=1e-6)


def test_the_task_covariance_attains_the_squared_nuclear_norm(page):
    W, covariance = page.related["W"], page.task_covariance
    assert np.trace(covariance) == pytest.approx(1)
    assert covariance @ covariance * np.linalg.norm(W, "nuc") ** 2 == pytest.approx(W.T @ W)
