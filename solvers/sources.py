"""Where the bench's instances come from: public data sets, and seeded generators."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.io import loadmat

import mtlopt as mo
from mtlopt.arrays import Array, Matrix
from mtlopt.data.generators import planar_tasks, related_tasks
from solvers import large_data
from solvers.instances import (
    Ball,
    Coupled,
    Instance,
    KernelRidge,
    Lasso,
    LowRank,
    Machine,
    Named,
    OnGraph,
    Published,
    Selection,
    WeightPath,
)
from solvers.own_terms import KinkedLoss, RowMaxima

_PATH_POINTS = 30


@dataclass(frozen=True)
class Sources:
    """Builds instances. If `quick`, every size is cut down so far that times mean nothing."""

    folder: Path = Path()
    quick: bool = False

    def school(self) -> LowRank:
        return LowRank(*self._cells("school/school.mat", "X", "Y"), alpha=280, beta=140)

    def parkinsons(self) -> LowRank:
        file = self.folder / "parkinsons/parkinsons_updrs.data"
        table = np.loadtxt(file, delimiter=",", skiprows=1)[: self._few(10**6, 400)]
        task = np.unique(table[:, 0], return_inverse=True)[1]
        voice, total_updrs = _z_scores(table[:, 6:]), table[:, 5]
        return LowRank(voice, total_updrs, task, alpha=300, beta=150, rules=self._few(5, 2))

    def landmine(self, hinge: bool = False) -> Machine:
        X, y, task = self._cells("landmine/LandmineData.mat", "feature", "label")
        return Machine(_z_scores(X), 2 * y - 1, task, gamma=1 / 9, lam=10, hinge=hinge)

    def faces(self) -> Selection:
        stored = loadmat(self.folder / "warpAR10P/warpAR10P.mat")
        X = stored["X"][:, : self._few(stored["X"].shape[1])].astype(float)
        return Selection(X, stored["Y"].ravel(), k=self._few(20, 3))

    def planar(self, n: int, hinge: bool = False) -> Machine:
        data = planar_tasks(self._few(n, 240) // 6)
        return Machine(data.X, data.y, data.task, gamma=0.25, lam=1, hinge=hinge)

    def planar_surface(self, n: int) -> KernelRidge:
        """The planar tasks' rows, with a smooth and noisy target."""
        data = planar_tasks(self._few(n, 240) // 6)
        noise = np.random.default_rng(0).standard_normal(data.n_rows)
        y = np.sin(data.X[:, 0]) * np.cos(data.X[:, 1] / 2) + 0.3 * noise
        return KernelRidge(data.X, y, data.task, gamma=0.25)

    def related_classes(self, n: int, d: int, T: int) -> Machine:
        """rMTL on Gaussian rows with noisy linear labels, where an RBF kernel has no low rank."""
        n, d, T = self._sizes(n, d, T)
        data = related_tasks(T, n // T, d, noise=2, classes=True)
        return Machine(data.X, data.y, data.task, gamma=1 / d, lam=1, hinge=True)

    def related(self, n: int, d: int, T: int) -> LowRank:
        n, d, T = self._sizes(n, d, T)
        data = related_tasks(T, n // T, d)
        alpha = 0.1 * np.linalg.norm(_correlations(data.X, data.y, np.asarray(data.task)), 2)
        return LowRank(data.X, data.y, data.task, alpha=alpha, beta=alpha / d**0.25)

    def correlated(self, n: int, d: int, T: int, share: float = 0.1, r: float = 0.6) -> Lasso:
        """A shared design whose columns i and j have correlation r^|i - j|; 1% of them matter."""
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        X = rng.standard_normal((d, n))
        for j in range(1, d):
            X[j] = r * X[j - 1] + np.sqrt(1 - r**2) * X[j]
        X = np.ascontiguousarray(X.T)
        active = rng.permutation(d)[: max(d // 100, 3)]
        signal = X[:, active] @ rng.standard_normal((len(active), T))
        Y = signal + signal.std() / 3 * rng.standard_normal((n, T))
        return Lasso(X, Y, None, alpha=share * _vanishing_weight(X, Y, None))

    def shared_lasso(self, design: str, share: float) -> Lasso:
        """On "faces", z-scored and with centred one-hot targets; else on that correlation."""
        if design != "faces":
            return self.correlated(300, 5000, 20, share, float(design))
        faces = self.faces()
        X, Y = (
            _z_scores(np.ascontiguousarray(faces.X)),
            faces.labels[:, None] == np.unique(faces.labels),
        )
        return Lasso(
            X, Y - Y.mean(axis=0), None, share * _vanishing_weight(X, Y - Y.mean(axis=0), None)
        )

    def published(self, name: str, rows: int, d: int, T: int) -> Published:
        """Five groups of tasks, each near a sparse weight vector. GFlasso's share one design."""
        (rows, d, T), rng = self._sizes(rows, d, T), np.random.default_rng(0)
        weights = rng.standard_normal(d) + 0.5 * rng.standard_normal((5, d))
        draws = rng.random(d)  # a fifth of the features count, and at least one
        weights = (weights * (draws <= max(0.2, draws.min())))[np.arange(T) * 5 // T]
        if name == "gflasso":
            X = rng.standard_normal((rows, d))
            Y = X @ weights.T * rng.choice([-1, 1], T) + rng.standard_normal((rows, T))
            r = np.corrcoef(Y.T)
            above = np.triu(np.abs(r), 1)  # the strongest pair is linked in any case
            s, t = np.nonzero(above >= min(0.9, above.max()))
            signed = np.eye(T)[:, s] * np.abs(r[s, t]) - np.eye(T)[:, t] * r[s, t]
            return Published(X, Y, None, name, np.sqrt(rows), sp.csr_array(signed))
        X, task = rng.standard_normal((rows * T, d)), np.repeat(np.arange(T), rows)
        scores = np.einsum("ij,ij->i", X, weights[task])
        if name == "poisson":
            y = rng.poisson(np.exp(scores / scores.std())).astype(float)
            return Published(X, y, task, name, np.sqrt(rows))
        return Published(X, scores + rng.standard_normal(len(X)), task, name, 2 * np.sqrt(rows))

    def grid(self, n: int, d: int, T: int, logistic: bool = False) -> OnGraph:
        """Tasks on a grid five wide, in five runs that each share one sparse weight vector."""
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        edges = [(t, t + 5) for t in range(T - 5)] + [(t - 1, t) for t in range(T) if t % 5]
        weights = rng.standard_normal((5, d)) * (rng.random(d) < 0.2)
        X, task = rng.standard_normal((n, d)), np.arange(n) * T // n
        y = np.einsum("ij,ij->i", X, weights[task * 5 // T]) + rng.standard_normal(n)
        y = np.sign(y) if logistic else y
        unit = np.sqrt(n / T) * (0.5 if logistic else 2)
        return OnGraph(X, y, task, edges, sparsity=unit, coupling=unit, logistic=logistic)

    def many_tasks(self, T: int, coupling: str) -> Coupled:
        """Tasks of 12 rows and 5 features, near one weight vector. Targets are -1 and +1."""
        T, rng = self._few(T, 20), np.random.default_rng(0)
        X, task = rng.standard_normal((12 * T, 5)), np.repeat(np.arange(T), 12)
        weights = rng.standard_normal(5) + 0.5 * rng.standard_normal((T, 5))
        scores = np.einsum("ij,ij->i", X, weights[task]) + rng.standard_normal(len(X))
        return Coupled(X, np.sign(scores), task, coupling)

    def labels(self, n: int, d: int, T: int) -> Named:
        """Labels of one design, which a fifth of its features explain."""
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        X, weights = rng.standard_normal((n, d)), rng.standard_normal((d, T))
        Y = np.sign(X[:, ::5] @ weights[::5] + rng.logistic(size=(n, T)))
        return Named(X, Y, None, "multi_task_lasso", "logistic")

    def raw_landmine(self, formulation: str) -> Named:
        X, y, task = self._cells("landmine/LandmineData.mat", "feature", "label")
        return Named(X, 2 * y - 1, task, formulation, "hinge")

    def kinked_landmine(self, is_own: bool) -> KinkedLoss:
        raw = self.raw_landmine("multi_task_lasso")
        return KinkedLoss(raw.X, raw.y, raw.task, is_own)

    def row_maxima(self, is_own: bool) -> RowMaxima:
        """At a tenth of the weight at which W vanishes."""
        lasso = self.shared_lasso("0.6", 0.1)
        alpha = 0.2 * np.abs(lasso.X.T @ lasso.y).sum(axis=1).max()
        return RowMaxima(lasso.X, lasso.y, None, alpha, is_own)

    def blobs(self, n: int, d: int, T: int) -> Machine:
        """Overlapping classes that lie near a plane in d dimensions, for an RBF kernel."""
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        y, task = rng.choice([-1, 1], n), np.arange(n) * T // n
        plane = rng.standard_normal((n, 2)) + np.outer(y, [1.25, 0])
        plane += 0.1 * rng.standard_normal((T, 2))[task]
        basis = np.linalg.qr(rng.standard_normal((d, 2)))[0]
        return Machine(plane @ basis.T, y, task, gamma=0.25, lam=1)

    def documents(self, n: int, d: int, T: int) -> Machine:
        X, scores, task = self._words(n, d, T)
        return Machine(X, np.where(scores > np.median(scores), 1, -1), task, gamma=0, lam=T)

    def wide_lasso(self, n: int, d: int, T: int) -> Lasso:
        X, y, task = self._words(n, d, T)
        return Lasso(X, y, task, alpha=0.01 * _vanishing_weight(X, y, task))

    def wide_low_rank(self, n: int, d: int, T: int) -> LowRank:
        lasso = self.wide_lasso(n, d, T)
        return LowRank(lasso.X, lasso.y, lasso.task, alpha=3 * lasso.alpha, beta=lasso.alpha)

    def cloud(self, n: int, d: int) -> Ball:
        return Ball(np.random.default_rng(0).standard_normal(self._sizes(n, d, 1)[:2]))

    def classes(self, n: int, d: int, T: int) -> Selection:
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        labels, means = np.arange(n) % T, rng.standard_normal((T, d)) * (rng.random(d) < 0.1)
        return Selection(means[labels] + rng.standard_normal((n, d)), labels, k=self._few(20, 3))

    def lasso_path(self, design: str) -> WeightPath:
        return WeightPath(self.shared_lasso(design, 1.0), self._factors(1, 0.02))

    def school_path(self) -> WeightPath:
        return WeightPath(self.school(), self._factors(10, 0.3))

    def _factors(self, first: float, last: float) -> Array:
        return np.geomspace(first, last, self._few(_PATH_POINTS, 4))

    def _words(self, n: int, d: int, T: int) -> tuple[Matrix, Array, Array]:
        """Unit-length rows of 40 words drawn by Zipf's law, and their noisy linear scores."""
        (n, d, T), rng = self._sizes(n, d, T), np.random.default_rng(0)
        words = (d ** rng.random(40 * n)).astype(np.int32)
        starts = np.arange(0, len(words) + 1, 40, dtype=np.int32)
        X = sp.csr_array((np.ones(len(words)), words, starts), shape=(n, d))
        X.sum_duplicates()
        X.data[:] = np.repeat(np.diff(X.indptr) ** -0.5, np.diff(X.indptr))
        task = np.arange(n) * T // n
        weights = rng.standard_normal((d, 1)) + 0.5 * rng.standard_normal((d, T))
        return X, (X @ weights)[np.arange(n), task] + 0.3 * rng.standard_normal(n), task

    def _cells(self, file: str, features: str, targets: str) -> tuple[Array, Array, Array]:
        """The rows of a MATLAB file that has a cell for each task."""
        stored, step = loadmat(self.folder / file), 8 if self.quick else 1
        X, y = (
            [cell[::step].astype(float) for cell in stored[key].ravel()[: self._few(10**6, 3)]]
            for key in (features, targets)
        )
        task = np.repeat(np.arange(len(y)), [len(cell) for cell in y])
        return np.vstack(X), np.vstack(y).ravel(), task

    def _sizes(self, n: int, d: int, T: int) -> tuple[int, int, int]:
        return self._few(n, 120), self._few(d), self._few(T, 6)

    def large(self, generator: str, n: int, d: int, T: int, *options: str) -> Instance:
        sizes = self._few(n, 60), self._few(d), self._few(T, 3)
        return getattr(large_data, generator)(*sizes, *options)

    def _few(self, size: int, most: int = 12) -> int:
        return min(size, most) if self.quick else size


def _z_scores(X: Array) -> Array:
    return (X - X.mean(axis=0)) / X.std(axis=0)


def _correlations(X: Matrix, y: Array, task: Array) -> Array:
    """The squared loss's negative gradient at W = 0."""
    by_task = sp.csr_array((2 * y, (np.arange(len(y)), task)))
    return (by_task.T @ sp.csr_array(X)).toarray().T


def _vanishing_weight(X: Matrix, y: Array, task: Array | None) -> float:
    W = mo.Block("W")
    return mo.vanishing_weight(mo.squared_loss(mo.Tasks(X, y, task=task), W), mo.row_sparse(W))
