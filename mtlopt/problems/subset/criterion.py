"""CIP's criterion: how much of the class similarity the chosen features leave unexplained."""

from typing import TYPE_CHECKING

import numpy as np

from mtlopt.arrays import EPSILON, Array
from mtlopt.problems.subset.classes import LabelledFeatures
from mtlopt.problems.subset.program import OVERHEAD, Fit, Minorant, Node, SubsetProgram

if TYPE_CHECKING:
    import cvxpy as cp


class Criterion(SubsetProgram):
    """|S - sum_{j in J} a_j a_j'|_F^2 over supports J of exactly k features."""

    def __init__(self, data: LabelledFeatures, k: int) -> None:
        super().__init__(data.schema, data.varies, k)
        self.data = data
        self.single_costs = data.single_feature_costs()
        self._empty_cost = float(np.sum(data.similarity**2))

    @property
    def rounding_level(self) -> float:
        return EPSILON * self._empty_cost

    def admits(self, support: Array) -> bool:
        return len(support) == self.k and bool(np.isin(support, self.candidates).all())

    def fit(self, support: Array) -> Fit:
        residual = self.data.residual_similarity(support)
        value = float(np.sum(residual**2))
        return Fit(value, value, {"support": support}, residual)

    def minorant(self, node: Node, residual: Array) -> Minorant:
        # |R|^2 >= 2 <theta, R> - |theta|^2, and R is linear in the support's indicator.
        left = self.data.residual_similarity(node.inside)
        A = self.data.profiles[:, node.free]
        constant = float(np.sum(residual * (2 * left - residual)))
        return Minorant(constant, -2 * (A * (residual @ A)).sum(axis=0))

    def screen(self, heads: Array, tails: Array, wanted: Array, cutoff: float) -> Array:
        A = self.data.profiles
        chosen = A.T[heads]
        overlaps = np.sum(
            (chosen @ chosen.mT) ** 2, axis=(1, 2), where=~np.eye(self.k - 1, dtype=bool)
        )
        head_costs = self._empty_cost + self.single_costs[heads].sum(axis=1) + overlaps
        joint = 2 * np.sum((chosen @ A[:, tails]) ** 2, axis=1)
        values = head_costs[:, None] + self.single_costs[tails] + joint
        # The expanded square cancels, so allow for its rounding error.
        return values - 64 * self.k * EPSILON * (self._empty_cost + np.abs(values))

    def screening_work(self, node: Node) -> float:
        heads = node.size * node.slots / max(len(node.free), 1)
        per_pair = 2 * len(self.data.similarity) + 60
        return (node.size + heads * self.k) * self.k * per_pair + 2 * OVERHEAD

    def to_cvxpy(self) -> "cp.Problem":
        import cvxpy as cp

        A, S = self.data.profiles, self.data.similarity
        chosen = cp.Variable(self.n_features, boolean=True, name="chosen")
        outer_products = np.einsum("pj,qj->pqj", A, A).reshape(S.size, -1)
        allowed = np.isin(np.arange(self.n_features), self.candidates)
        return cp.Problem(
            cp.Minimize(cp.sum_squares(S.ravel() - outer_products @ chosen)),
            [cp.sum(chosen) == self.k, chosen <= allowed],
        )

    def formula(self) -> str:
        return f"|S - sum_(j in J) a_j a_j'|^2 over sets J of {self.k} features"

    def latex(self) -> str:
        residual = r"\Big\|S - \sum_{j \in J} a_j a_j^\top\Big\|_F^2"
        return rf"{residual} \quad \text{{s.t. }} |J| = {self.k}"
