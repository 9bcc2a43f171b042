"""TSK features: fuzzy c-means, and the Gaussian rule antecedents that it gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from mtlopt.arrays import EPSILON, Array, Matrix, dense, positive_integer, positive_number
from mtlopt.clock import seconds_left
from mtlopt.data.scaling import varying

USUAL_FUZZIFIER = 2.0
_HALVINGS = 6  # of a fuzzifier's excess over 1
_VARIANCE_FLOOR = 1e-3  # of the column's own variance
_HORIZON = 1e6  # in standard deviations
_CANDIDATES = 5
_MOST_STEPS = 300
_SETTLED = 1e-7  # a centre's move, relative to the spread of the rows
_MOST_DENSIFIED = 250_000_000
_TINY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class Antecedents:
    """The step from x to [g_1 (1, x), ..., g_K (1, x)], where g_k is rule k's strength.

    Attributes:
        columns: The inputs that the rules test: those that vary.
        centers: A row for each rule, a column for each of `columns`.
        variances: Laid out like `centers`.
    """

    columns: Array
    centers: Array
    variances: Array

    @classmethod
    def fit(
        cls,
        X: Matrix,
        rules: int = 5,
        *,
        fuzzifier: float = USUAL_FUZZIFIER,
        width: float = 1.0,
        seed: int = 0,
        sample_weight: Array | None = None,
    ) -> "Antecedents":
        """Cluster the rows of a checked matrix, and fit a Gaussian to each cluster."""
        rules, width = positive_integer(rules, "rules"), positive_number(width, "width")
        if positive_number(fuzzifier, "fuzzifier") <= 1:
            raise ValueError(f"fuzzifier must be above 1, not {fuzzifier!r}")
        rows, weights = _distinct_rows(densified(X, rules), sample_weight)
        if rules > len(rows):
            raise ValueError(f"rules is {rules}, but X has only {len(rows)} distinct rows")
        columns = np.flatnonzero(varying(rows))
        rows = rows[:, columns]
        if not len(columns):
            return cls(columns, rows[:1], rows[:1])
        centers, log_memberships = fuzzy_c_means(rows, weights, rules, fuzzifier, seed)
        shares = softmax(log_memberships + np.log(weights), axis=1)
        variances = [
            share @ (rows - center) ** 2 for share, center in zip(shares, centers, strict=True)
        ]
        floor = _VARIANCE_FLOOR * (weights @ (rows - weights @ rows) ** 2)
        return cls(columns, centers, width * np.maximum(variances, floor))

    @property
    def distinct_rules(self) -> int:
        """How many rules differ from all the earlier ones, by a hundredth of their width."""
        centers = self.centers / np.sqrt(self.variances.max(axis=0))
        distances = np.abs(centers[:, None] - centers).max(axis=2, initial=0)
        return int((~np.tril(distances < 0.01, -1).any(axis=1)).sum())

    def strengths(self, X: Array) -> Array:
        """How strongly each rule fires on each row. A row's strengths sum to 1."""
        if len(self.centers) == 1:
            return np.ones((len(X), 1))
        origin = self.centers.mean(axis=0)
        offsets = X[:, self.columns] - origin
        # Far out, squared distances overflow or round to one value. Sliding a row back along its
        # ray to the horizon keeps the rule that wins in that direction.
        horizon = _HORIZON * np.sqrt(self.variances.max(axis=0))
        offsets *= (horizon / np.maximum(np.abs(offsets), horizon)).min(axis=1, keepdims=True)
        distances = [
            (offsets - center) ** 2 @ (0.5 / variances)
            for center, variances in zip(self.centers - origin, self.variances, strict=True)
        ]
        return softmax(-np.transpose(distances), axis=1)

    def __call__(self, X: Matrix) -> Array:
        X = densified(X, len(self.centers))
        extended = np.column_stack([np.ones(len(X)), X])
        return (self.strengths(X)[:, :, None] * extended[:, None, :]).reshape(len(X), -1)

    def output_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        rules = range(1, len(self.centers) + 1)
        return tuple(f"rule {k}: {name}" for k in rules for name in ("1", *names))


def separate_rules(
    X: Matrix, rules: int, *, width: float, seed: int, sample_weight: Array
) -> tuple[Antecedents, float]:
    """Rules that do not merge, and the fuzzifier that keeps them so: the usual one, or lower.

    With every centre at the mean, a step of c-means multiplies their differences by
    `2 m / (m - 1) C`, where C is the mean of `u u'` over the rows' unit directions u from there.
    So they merge unless `m - 1 < 2 c / (1 - 2 c)`, for C's largest eigenvalue c. Half that is tried
    first, and halved again while some rules still coincide.
    """
    rows, weights = _distinct_rows(densified(X, rules), sample_weight)
    offsets = (rows - weights @ rows) * varying(rows)
    squares = np.maximum((offsets**2).sum(axis=1), _TINY)
    directions = offsets * np.sqrt(weights / squares)[:, None]
    c = float(np.linalg.norm(directions, 2)) ** 2
    excess = c / (1 - 2 * c) if 0 < c < 1 / 3 else USUAL_FUZZIFIER - 1
    for fuzzifier in (1 + excess / 2**k for k in range(_HALVINGS)):
        found = Antecedents.fit(
            X, rules, fuzzifier=fuzzifier, width=width, seed=seed, sample_weight=sample_weight
        )
        if found.distinct_rules == len(found.centers) or seconds_left() <= 0:
            break
    return found, fuzzifier


def fuzzy_c_means(
    rows: Array, weights: Array, count: int, fuzzifier: float, seed: int
) -> tuple[Array, Array]:
    """The centres of distinct rows whose weights sum to 1, and the log-memberships by centre.

    Logarithms keep a fuzzifier near 1 finite, where the memberships themselves underflow.
    """
    origin = weights @ rows
    spread = np.sqrt(weights @ ((rows - origin) ** 2).sum(axis=1))
    points = (rows - origin) / spread
    centers = _spread_out(points, weights, count, np.random.default_rng(seed))
    squares = (points**2).sum(axis=1)
    # |x - c|^2 is one product with these, which is several times quicker than by differences.
    columns = np.vstack([points.T, np.ones(len(points)), squares])
    rounding = EPSILON * (squares + (centers**2).sum(axis=1).max()) + _TINY
    for _ in range(_MOST_STEPS):
        expanded = np.column_stack([-2 * centers, (centers**2).sum(axis=1), np.ones(count)])
        distances = np.maximum(expanded @ columns, rounding)
        previous, centers = centers, _shares_of_points(distances, weights, fuzzifier) @ points
        if np.abs(centers - previous).max() <= _SETTLED or seconds_left() <= 0:
            break
    distances = _squared_distances(centers, points)
    return origin + spread * centers, _log_memberships(distances, fuzzifier)


def _shares_of_points(squared_distances: Array, weights: Array, fuzzifier: float) -> Array:
    """Each row's weight times its membership to the fuzzifier, as shares of each centre's total."""
    shares = (squared_distances.min(axis=0) / squared_distances) ** (1 / (fuzzifier - 1))
    masses = shares**fuzzifier * (weights / shares.sum(axis=0) ** fuzzifier)
    if (totals := masses.sum(axis=1, keepdims=True)).min() > _TINY / EPSILON:
        return masses / totals
    logs = fuzzifier * _log_memberships(squared_distances, fuzzifier) + np.log(weights)
    return softmax(logs, axis=1)


def _log_memberships(squared_distances: Array, fuzzifier: float) -> Array:
    return log_softmax(np.log(squared_distances) / (1 - fuzzifier), axis=0)


def _squared_distances(centers: Array, points: Array) -> Array:
    return np.maximum(cdist(centers, points, "sqeuclidean"), _TINY)


def _spread_out(points: Array, weights: Array, count: int, rng: Any) -> Array:
    """Greedy k-means++, with each centre then moved halfway to the mean of its nearest rows."""
    distances = np.empty((count, len(points)))
    chosen, odds, nearest = [], weights, np.full(len(points), np.inf)
    for k in range(count):
        candidates = rng.choice(len(points), _CANDIDATES, p=odds / odds.sum())
        trials = _squared_distances(points[candidates], points)
        best = np.argmin(np.minimum(trials, nearest) @ weights)
        chosen.append(candidates[best])
        distances[k], nearest = trials[best], np.minimum(trials[best], nearest)
        odds = weights * nearest
    # A centre left on a row owns it wholly, and in many dimensions never gets away from it.
    cells = (distances == distances.min(axis=0)) * weights + _TINY
    return (points[chosen] + cells @ points / cells.sum(axis=1, keepdims=True)) / 2


def _distinct_rows(X: Array, sample_weight: Array | None) -> tuple[Array, Array]:
    """Merge repeated rows, so that the rules depend on neither order nor how weight is given."""
    rows, index = np.unique(X, axis=0, return_inverse=True)
    weights = np.bincount(index.ravel(), sample_weight)
    return rows[weights > 0], weights[weights > 0] / weights.sum()


def densified(X: Matrix, rules: int) -> Array:
    rules = positive_integer(rules, "rules")
    if sp.issparse(X) and (size := X.shape[0] * (X.shape[1] + 1) * rules) > _MOST_DENSIFIED:
        raise ValueError(
            f"X is sparse, but its TSK features are dense and would take {size * 8e-9:.1f} GB: "
            "select features first, or use fewer rules"
        )
    return dense(X)
