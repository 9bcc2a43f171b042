"""Choosing k features: the problem, and a partition of its supports that proves the bound.

A solve keeps only the bound of each part, since the witnesses would fill memory. So the search is
run again here. It is easier this time: the bound to reach is known, and no better point exists.
"""

import itertools
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.certificates.archive import Document, refuse_past
from mtlopt.core.evidence import Evidence
from mtlopt.core.partition import Node
from mtlopt.linalg.rounding import added, total
from mtlopt.recheck.arithmetic import MOST_ENTRIES
from mtlopt.recheck.matrices import MOST_ORDER
from mtlopt.recheck.subsets import FIRST_THETA, LISTING, MOST_SUPPORTS, NOTHING, TOGETHER
from mtlopt.subsets.form import Form, Minorant, RawFeatures
from mtlopt.subsets.methods.relaxations import relax
from mtlopt.subsets.repair import refit

# For the checker, listing this many supports costs about as much as a few witnesses do.
_LISTED = 2_000

#: A node, the best minorant known for it, and its parent's scores.
_Pending: TypeAlias = tuple[Node, Minorant, Array | None]


def subset_document(form: Form, raw: RawFeatures, evidence: Evidence) -> Document:
    refuse_past(math.prod(raw.X.shape), MOST_ENTRIES, "numbers")
    refuse_past(raw.labels.shape[1], MOST_ORDER, "classes")
    problem: Document = {
        "objective": form.kind,
        "space": raw.space,
        "X": dense(raw.X),
        "labels": raw.labels,
        "similarity": raw.similarity,
        "candidates": form.candidates,
        "k": form.k,
    }
    if form.kind == "regression":
        problem |= {"lam": form.lam, "ridge": form.ridge}
    point = {name: evidence.point[name] for name in ("support", "rows")}
    witness = _Search(form, evidence.bound, evidence.duals["theta"]).run()
    witness["aliases"] = bool(evidence.aliased)
    return {"family": "subset", "problem": problem, "point": point, "witness": witness}


class _Search:
    def __init__(self, form: Form, bound: float, theta: Array) -> None:
        self.form, self.bound, self.theta, self.listed = form, bound, theta, 0
        self.tree: list[int] = []
        self.thetas: list[Array] = []

    def run(self) -> Document:
        root = self.form.root
        pending: list[_Pending] = [(root, self.form.minorant(root, self.theta), None)]
        while pending:
            pending += reversed(list(self._visit(*pending.pop())))
        return {"tree": np.array(self.tree), "thetas": self.thetas}

    def _visit(self, node: Node, known: Minorant, scores: Array | None) -> Iterator[_Pending]:
        """Make a node a leaf, or split it and yield its children."""
        if self.bound <= 0:
            self._leaf(NOTHING)
            return
        if known.least(node.slots).lower >= self.bound:
            self._leaf(known)
            return
        if node.size <= _LISTED and self._can_list(node):
            self._list(node)
            return
        best = known
        if not _decided(node, best, self.bound).any() or scores is None:
            best, scores = self._relaxed(node, known, scores)
        if best.least(node.slots).lower >= self.bound or not node.slots:
            self._leaf(best)
            return
        (_, free, slots), is_decided = node, _decided(node, best, self.bound)
        if slots <= 2 and not is_decided.any() and not getattr(self.form, "lam", 0):
            self._list(node)  # splits would peel off one feature at a time, each with a witness
            return
        j = int(free[np.argmax(is_decided if scores is None or is_decided.any() else scores[free])])
        self.tree.append(j)
        for child in node.children(j):
            yield child, _restricted(best, node, child), scores

    def _relaxed(
        self, node: Node, best: Minorant, scores: Array | None
    ) -> tuple[Minorant, Array | None]:
        """The best minorant that some steps on the node's relaxation find."""
        form = self.form
        if not node.slots:
            thetas = self.theta, refit(form, node.inside).residual
            own = (form.minorant(node, theta) for theta in thetas)
            return max(best, *own, key=lambda minorant: minorant.least(0).lower), scores
        for count, step in enumerate(relax(form, node, scores)):
            found, scores = form.minorant(node, step.residual), step.scores
            best = max(best, found, key=lambda minorant: minorant.least(node.slots).lower)
            least = best.least(node.slots).lower
            if least >= self.bound or (count and self.bound - step.value > step.value - least):
                break
        return best, scores

    def _can_list(self, node: Node) -> bool:
        """A listing is exact, but that it ignores `lam`."""
        form = self.form
        if form.kind == "criterion" or not form.lam:
            return True
        A, B = form.design.columns(node.allowed), form.targets.matrix
        gram, b = A.T @ A + form.ridge * np.eye(A.shape[1]), A.T @ B
        own, n = range(len(node.inside)), len(node.inside)
        choices = itertools.combinations(range(n, len(gram)), node.slots)
        J = np.array([[*own, *choice] for choice in choices])
        K = gram[J[:, :, None], J[:, None, :]]
        explained = np.sum(b[J] * (np.linalg.pinv(K, hermitian=True) @ b[J]), axis=(1, 2))
        doubt = np.linalg.cond(K).max() * form.design.product_error(len(A)) * form.k
        return bool(form.target_squares * (1 - doubt) - explained.max() > 2 * self.bound)

    def _list(self, node: Node) -> None:
        self.listed += int(node.size)
        refuse_past(self.listed, MOST_SUPPORTS, "supports to list")
        self._leaf(LISTING)

    def _leaf(self, witness: Minorant | int) -> None:
        form = self.form
        if form.kind == "regression" and not (form.lam or form.ridge or isinstance(witness, int)):
            witness = TOGETHER
        if isinstance(witness, int):
            self.tree.append(-1 - witness)
            return
        if not (self.thetas and self.thetas[-1] is witness.theta):
            self.thetas.append(witness.theta)
            refuse_past(len(self.thetas) * witness.theta.size, MOST_ENTRIES, "numbers")
        self.tree.append(-FIRST_THETA - len(self.thetas))


def _decided(node: Node, minorant: Minorant, bound: float) -> Array:
    """The free features whose taking, or leaving, would alone lift the minorant to the bound."""
    if not node.slots:
        return np.zeros(0, bool)
    return minorant.reduced_costs(node.slots) > bound - minorant.least(node.slots).lower


def _restricted(minorant: Minorant, node: Node, child: Node) -> Minorant:
    taken, left = (minorant.slopes[np.isin(node.free, part)] for part in child[:2])
    return minorant._replace(constant=added(minorant.constant, total(taken)), slopes=left)
