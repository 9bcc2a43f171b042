"""Seeded generators for the large races."""

import numpy as np
import scipy.sparse as sp
from scipy.signal import lfilter
from scipy.spatial import KDTree

from solvers.instances import GeneralizedLasso, WeightPath
from solvers.large_instances import (
    FAMILY,
    BestSubset,
    Completion,
    Labels,
    Mixtures,
    NonCrossing,
    Shops,
    SmallTasks,
    Traits,
)


def labels(n: int, d: int, T: int, loss: str, penalty: str = "l2") -> Labels:
    """Documents of about 80 words of a power law. A lone label is even, and several are rare."""
    rng, count = np.random.default_rng(0), 80 * n
    places = rng.integers(n, size=count), (10 * (1 + d / 10) ** rng.random(count) - 10).astype(int)
    X = sp.csr_array((np.ones(count), tuple(each.astype(np.int32) for each in places)), (n, d))
    X = sp.csr_array(X.sqrt() * np.log(1 + n / (1 + (X > 0).sum(axis=0))))
    X = sp.csr_array(X / np.sqrt((X * X).sum(axis=1))[:, None])
    topics = np.zeros((d, T))
    topics[:3000] = rng.exponential(size=topics[:3000].shape)
    scores = X @ (topics * (topics > min(3.4, np.log(d / 6))))
    scores = 3 * scores / scores.std() + rng.logistic(size=(n, T))
    Y = scores > np.quantile(scores, 0.5 if T == 1 else 0.95, axis=0)
    return Labels(X, Y, None, loss, penalty)


def mixtures(bands: int, d: int, T: int) -> Mixtures:
    """Each of T spectra mixes four of d smooth, positive ones."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, bands)[:, None]
    roots = np.cos(np.pi * grid * np.arange(bands)) / (1 + np.arange(bands))
    X = np.exp(0.3 * roots @ rng.standard_normal((bands, d)))
    shares = rng.dirichlet(np.ones(4), T)
    Y = np.einsum("btk,tk->bt", X[:, rng.integers(d, size=(T, 4))], shares)
    return Mixtures(X, Y + 0.02 * rng.standard_normal(Y.shape), None)


def non_crossing(n: int, d: int, T: int) -> NonCrossing:
    """The noise grows with the first feature, so the quantiles fan out."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = X @ rng.standard_normal(d) + np.logaddexp(0, X[:, 0] + 0.5) * rng.standard_normal(n)
    return NonCrossing(X, np.repeat(y[:, None], T, axis=1), None)


def best_subset(n: int, d: int, k: int) -> BestSubset:
    """Each column overlaps its neighbour, and k of them explain five sixths of the variance."""
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((n, d + 1))
    X = (0.95 * draws[:, 1:] + 0.32 * draws[:, :-1]) / np.sqrt(n)
    signal = X[:, rng.permutation(d)[:k]] @ rng.choice([-1.0, 1.0], k)
    y = signal + signal.std() * np.sqrt(0.2) * rng.standard_normal(n)
    return BestSubset(X, y[:, None], None, k, ridge=0.2)


def traits(n: int, d: int, T: int, penalty: str) -> Traits:
    """Markers in linked blocks of ten. One in 250 acts on one family of traits."""
    rng = np.random.default_rng(0)
    X = np.zeros((n, d))
    for _ in range(2):  # each copy of the genome
        linked = np.repeat(rng.random((n, -(-d // 10)), np.float32), 10, axis=1)[:, :d]
        own = rng.random((n, d), np.float32)
        X += np.where(own < 0.2, 5 * own, linked) < np.linspace(0.15, 0.5, d)
    X -= X.mean(axis=0)
    X /= np.maximum(X.std(axis=0), 1e-3)
    causal = rng.permutation(d)[: max(d // 250, 3)]
    family = rng.integers(-(-T // FAMILY), size=(len(causal), 1))
    effects = rng.standard_normal((len(causal), 1)) * (np.arange(T) // FAMILY == family)
    signal = X[:, causal] @ (effects * rng.uniform(0.7, 1.3, effects.shape))
    Y = signal / signal.std() + rng.standard_normal((n, T))
    slopes = 2 * X.T @ (Y := Y - Y.mean(axis=0))
    top = np.abs(slopes).max() if penalty == "graph" else np.linalg.norm(slopes, axis=1).max()
    return Traits(X, Y, None, penalty, {"rows": 0.3, "tree": 0.045, "graph": 0.25}[penalty] * top)


def completion(n: int, T: int, rank: int) -> Completion:
    """A matrix of that rank and unit variance, with noise. A tenth of a large one is seen."""
    rng, share = np.random.default_rng(0), max(0.1, 4 * rank / n)
    left, right = rng.standard_normal((n, rank)), rng.uniform(-1, 1, (rank, T))
    Y = left @ right * np.sqrt(3 / rank) + rng.laplace(scale=0.35, size=(n, T))
    Y[rng.random(Y.shape) > share] = np.nan
    # A little over the norm of the noise's gradient, which is about sqrt(share) (sqrt n + sqrt T).
    alpha = 1.1 * np.sqrt(min(share, 1)) * (np.sqrt(n) + np.sqrt(T))
    return Completion(sp.eye_array(n, format="csr"), Y, None, alpha)


def shops(n: int, d: int, T: int) -> Shops:
    """Each shop has n days, and is joined to its five nearest. Slopes drift across the map."""
    rng, task = np.random.default_rng(0), np.repeat(np.arange(T), n)
    places, towns = rng.random((T, 2)), rng.random((8, 2))
    nearness = np.exp(-12 * ((places[:, None] - towns) ** 2).sum(axis=2))
    slopes = 0.1 * rng.standard_normal(d) + 0.07 * nearness @ rng.standard_normal((len(towns), d))
    X, levels = rng.standard_normal((T, n, d)), rng.gamma(4, 0.45, (T, 1))
    counts = rng.poisson(levels * np.exp((X @ slopes[:, :, None])[..., 0]))
    nearest = KDTree(places).query(places, min(6, T))[1][:, 1:]
    edges = np.column_stack([np.repeat(np.arange(T), nearest.shape[1]), nearest.ravel()])
    return Shops(X.reshape(-1, d), counts.ravel(), task, edges.tolist(), alpha=n / 10)


def small_tasks(n: int, d: int, T: int, structure: str) -> SmallTasks:
    """Each task has n samples, and its own tilt of one noisy boundary."""
    rng = np.random.default_rng(0)
    X, normals = rng.standard_normal((T, n, d)), 1 + rng.uniform(-0.9, 0.9, (T, d, 1))
    y = np.sign((X @ normals)[..., 0] + 0.6 * rng.logistic(size=(T, n)))
    return SmallTasks(X.reshape(-1, d), y.ravel(), np.repeat(np.arange(T), n), structure)


def lasso_path(n: int, d: int, points: int, loss: str) -> WeightPath:
    """Thirty of d autocorrelated features matter. The weights go from the null model's to 1%."""
    rng = np.random.default_rng(0)
    X = lfilter([np.sqrt(0.75)], [1, -0.5], rng.standard_normal((n, d)))
    scores = X[:, rng.integers(d, size=30)] @ rng.laplace(size=30)
    scores /= scores.std()
    is_logistic = loss == "logistic"
    y = rng.binomial(1, 1 / (1 + np.exp(-2 * scores))) if is_logistic else rng.poisson(2**scores)
    top = np.abs(X.T @ (y - y.mean())).max()
    return WeightPath(
        GeneralizedLasso(X, y[:, None], None, loss, top), np.geomspace(0.99, 0.01, points)
    )
