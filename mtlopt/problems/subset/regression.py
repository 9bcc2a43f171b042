"""Least squares on at most k rows of W."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.data.schema import Schema
from mtlopt.problems.subset.design import Design
from mtlopt.problems.subset.program import OVERHEAD, Fit, Minorant, Node, SubsetProgram
from mtlopt.problems.subset.row_lasso import row_lasso_bounds, solve_row_lasso

if TYPE_CHECKING:
    import cvxpy as cp

# Singular values below this share of the largest are rounding errors in dependent columns.
_RANK_CUTOFF = 1e-12
# A ridge of this share of the Gram matrix's trace makes the normal equations accurate.
_WELL_CONDITIONED = 1e-6
_MOST_PROJECTION_WORK = 2e9
_BLOCK_ENTRIES = 1 << 20


class Regression(SubsetProgram):
    """|AW - B|^2 / 2 + lam sum_j |w_j| + ridge |W|^2 / 2, with at most k non-zero rows w_j.

    A further feature never hurts, so a proof need only cover the supports of exactly k.
    `single_costs` orders the features for the start of the paper's method.
    """

    def __init__(
        self,
        schema: Schema,
        design: Design,
        targets: Array,
        *,
        k: int,
        lam: float,
        ridge: float,
        single_costs: Array,
    ) -> None:
        super().__init__(schema, design.squared_norms > 0, k)
        self.design, self.targets = design, targets
        self.lam, self.ridge = lam, ridge
        self.single_costs = single_costs
        self._energy = float(np.sum(targets**2))

    @cached_property
    def correlations(self) -> Array:
        """B'A: a column for each feature."""
        return self.design.correlate(self.targets)

    @property
    def rounding_level(self) -> float:
        return EPSILON * self._energy

    def objective(self, W: Array) -> float:
        """The objective of any d x c matrix, whatever its number of non-zero rows."""
        return self._value(self.targets - self.design.times(W), W)

    def fit(self, support: Array) -> Fit:
        columns = self.design.columns(support)
        rows = self._best_rows(columns)
        residual = self.targets - columns @ rows
        bound = objective = self._value(residual, rows)
        if self.lam and len(support):
            lengths = np.linalg.norm(residual.T @ columns, axis=0)
            bound = self._dual(residual, lengths, len(support), 0).constant
        W = np.zeros((self.n_features, rows.shape[1]))
        W[support] = rows
        return Fit(objective, bound, {"W": W, "support": support[rows.any(axis=1)]}, residual)

    def minorant(self, node: Node, residual: Array) -> Minorant:
        if not (self.lam or self.ridge):
            return Minorant(self._cost_with_all(node.allowed), np.zeros(len(node.free)))
        correlations = self.design.correlate(residual)
        lengths = np.sqrt(np.einsum("cj,cj->j", correlations, correlations))
        return self._dual(residual, lengths[node.allowed], len(node.inside), node.slots)

    def screen(self, heads: Array, tails: Array, wanted: Array, cutoff: float) -> Array:
        used, position = np.unique(heads, return_inverse=True)
        position = position.reshape(heads.shape)
        columns = self.design.columns(used)
        gram = columns.T @ columns + self.ridge * np.eye(len(used))
        among = gram[position[:, :, None], position[:, None, :]]
        across = (columns.T @ self.design.columns(tails))[position]
        own = self.design.squared_norms[tails] + self.ridge
        b = self.correlations.T
        bounds = _ridge_bounds(among, across, own, b[heads], b[tails], self._energy)
        if self.lam:
            head, tail = np.nonzero(wanted & (bounds < cutoff))
            K = np.empty((len(head), self.k, self.k))
            K[:, :-1, :-1], K[:, -1, -1] = among[head], own[tail]
            K[:, -1, :-1] = K[:, :-1, -1] = across[head, :, tail]
            joined = b[np.column_stack([heads[head], tails[tail]])]
            tighter = row_lasso_bounds(K, joined, self.lam, self._energy, cutoff)
            bounds[head, tail] = np.maximum(bounds[head, tail], tighter)
        return bounds

    def screening_work(self, node: Node) -> float:
        (m, c), k, free = self.targets.shape, self.k, len(node.free)
        heads = node.size * node.slots / max(free, 1)
        per_support = 60 * (k + c + 10) + (2_000 * k * (k + c) if self.lam else 0)
        batches = 1 + node.size * (k + c) / 1e5
        per_batch = (10 if self.lam else 3) * OVERHEAD + 20 * m * (k + free)
        return node.size * per_support + heads * 400 * k * (k + 4) + batches * per_batch

    def compressed(self, most_work: float) -> Self:
        """A tall [A B] has the same residual norms as its triangular factor."""
        m, d = self.design.shape
        width = d + self.targets.shape[1]
        if m <= width or 2 * m * width**2 > most_work:
            return self
        factor = np.empty((0, width))
        step = max(4 * width, _BLOCK_ENTRIES // width)
        for start in range(0, m, step):
            rows = slice(start, start + step)
            block = np.hstack([self.design.rows(rows), self.targets[rows]])
            factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), mode="r"))
        other = copy.copy(self)
        other.design, other.targets = Design(factor[:, :d].copy()), factor[:, d:].copy()
        return other

    def to_cvxpy(self) -> "cp.Problem":
        """The perspective form: a row's ridge cost is |w_j|^2 / chosen_j."""
        import cvxpy as cp

        if not (self.lam or self.ridge):
            raise ValueError(
                "with ridge=0 and lam=0 nothing bounds W, so no mixed-integer model is exact: "
                'give either a positive value, or use solver="enumeration"'
            )
        d = self.n_features
        W = cp.Variable((d, self.targets.shape[1]), name="W")
        chosen = cp.Variable(d, boolean=True, name="chosen")
        cost = cp.sum_squares(self.design.rows() @ W - self.targets) / 2
        constraints = [cp.sum(chosen) <= self.k]
        if self.lam:
            lengths = cp.norm(W, 2, axis=1)
            cost += self.lam * cp.sum(lengths)
        if self.ridge:
            squares = cp.Variable(d, nonneg=True, name="squares")
            cone = cp.hstack([2 * W, (squares - chosen)[:, None]])
            constraints.append(cp.SOC(squares + chosen, cone, axis=1))
            cost += self.ridge / 2 * cp.sum(squares)
        else:  # A longer row would alone cost more than W = 0.
            constraints.append(lengths <= self._energy / (2 * self.lam) * chosen)
        return cp.Problem(cp.Minimize(cost), constraints)

    def formula(self) -> str:
        terms = self._terms("|A W - B|^2 / 2", "{:g} * row_sparse(W)", "{:g} * ridge(W)")
        return f"{terms} with at most {self.k} non-zero rows"

    def latex(self) -> str:
        terms = self._terms(r"\tfrac12\|AW - B\|_F^2", r"{:g}\,\|W\|_{{2,1}}", r"{:g}\,\|W\|_F^2")
        return rf"{terms} \quad \text{{s.t. }} \|W\|_{{2,0}} \le {self.k}"

    def _terms(self, loss: str, rows: str, ridge: str) -> str:
        penalties = [(rows, self.lam), (ridge, self.ridge / 2)]
        return " + ".join([loss, *(text.format(weight) for text, weight in penalties if weight)])

    def _value(self, residual: Array, W: Array) -> float:
        squares = (W * W).sum(axis=1)
        smooth = np.sum(residual**2) + self.ridge * squares.sum()
        return float(smooth / 2 + self.lam * np.sqrt(squares).sum())

    def _best_rows(self, columns: Array) -> Array:
        size, c = columns.shape[1], self.targets.shape[1]
        gram = columns.T @ columns + self.ridge * np.eye(size)
        if self.lam and size:
            return solve_row_lasso(gram, columns.T @ self.targets, self.lam)
        if self.ridge > _WELL_CONDITIONED * gram.trace():
            return np.linalg.solve(gram, columns.T @ self.targets)
        targets = self.targets
        if self.ridge:
            columns = np.vstack([columns, np.sqrt(self.ridge) * np.eye(size)])
            targets = np.vstack([targets, np.zeros((size, c))])
        return np.linalg.lstsq(columns, targets, rcond=_RANK_CUTOFF)[0]

    def _cost_with_all(self, features: Array) -> float:
        m, f = len(self.targets), len(features)
        if m * f * min(m, f) > _MOST_PROJECTION_WORK:
            return 0.0
        return self.fit(features).bound

    def _dual(self, theta: Array, lengths: Array, n_inside: int, slots: int) -> Minorant:
        """<theta, B> - |theta|^2 / 2 - sum_j (|a_j'theta| - lam)_+^2 / (2 ridge), best scaled."""
        alignment, squared = float(np.sum(theta * self.targets)), float(np.sum(theta**2))
        if alignment <= 0:
            return Minorant(0.0, np.zeros(len(lengths) - n_inside))
        paid = np.concatenate([lengths[:n_inside], np.sort(lengths[n_inside:])[::-1][:slots]])
        paid = np.sort(paid[paid > 0])[::-1]
        # The slope in the scale is the least of these lines, so its root is the least of theirs.
        numerators = self.ridge * alignment + self.lam * np.cumsum(paid)
        roots = numerators / (self.ridge * squared + np.cumsum(paid**2))
        t = roots.min(initial=alignment / squared)
        prices = np.zeros(len(lengths))
        if self.ridge:  # Without it, the scale has brought every length within lam.
            prices = -(np.maximum(t * lengths - self.lam, 0) ** 2) / (2 * self.ridge)
        constant = t * alignment - t**2 * squared / 2 + prices[:n_inside].sum()
        return Minorant(float(constant), prices[n_inside:])


def _ridge_bounds(
    among: Array, across: Array, own: Array, head_b: Array, tail_b: Array, energy: float
) -> Array:
    """The optimum at lam = 0 of each head plus each tail, by a Schur complement.

    Gram matrices square the condition number, so each value is lowered by a generous estimate of
    its error. Nearly dependent columns thus get no useful bound here, and are fitted one by one.
    """
    inverse = np.linalg.inv(among * (1 + 1e-14 * np.eye(among.shape[1])))
    condition = 1 + np.einsum("nii,nii->n", np.abs(inverse), among)
    W = inverse @ head_b
    pivots = own - np.einsum("nit,nit->nt", across, inverse @ across)
    pivots = np.maximum(pivots, EPSILON * own)
    left = tail_b.T - W.mT @ across
    explained = np.einsum("nct,nct->nt", left, left) / pivots
    explained += np.einsum("nic,nic->n", W, head_b)[:, None]
    error = 1e-13 * energy * condition[:, None] ** 2 * own / pivots
    return np.maximum((energy - explained) / 2 - error, 0)
