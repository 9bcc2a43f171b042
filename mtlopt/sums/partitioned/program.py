"""A sum of convex terms, of which some are smooth losses on Dask's partitions."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from mtlopt.core.evidence import Evidence
from mtlopt.core.method import Method
from mtlopt.core.program import Session
from mtlopt.core.table import Entry, Table
from mtlopt.language.expressions import expression_of
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss, needs_passes, weights_and_intercept
from mtlopt.language.statement import Declaration
from mtlopt.language.terms import Term, varied
from mtlopt.linalg.affine import Point
from mtlopt.linalg.rounding import Rounded, scaled
from mtlopt.sums.model import Declared
from mtlopt.sums.partitioned.judge import Duals, Judge, Trial
from mtlopt.sums.partitioned.losses import PartitionedLoss
from mtlopt.sums.partitioned.proximal_newton import PROXIMAL_NEWTON, Partitioned
from mtlopt.sums.program import Sum
from mtlopt.sums.proof.witness import Witness

if TYPE_CHECKING:
    import cvxpy as cp

_REASON = "the loss is smooth, and its samples stay in Dask's partitions"


def convex_sum(
    terms: Iterable[Term], layout: Layout | None = None, *, predict: Loss | None = None
) -> "Sum | PartitionedSum":
    terms = list(terms)
    return (PartitionedSum if any(map(needs_passes, terms)) else Sum)(
        terms, layout, predict=predict
    )


def with_placeholders(terms: Iterable[Term], layout: Layout) -> list[Term]:
    """Terms with the same variables and constraints, which need no pass."""
    return [
        PartitionedLoss(t, layout).placeholder() if isinstance(t, Loss) and needs_passes(t) else t
        for t in terms
    ]


def defined_values(declaration: Declaration, point: Point) -> tuple[dict[str, Rounded], bool]:
    """As the declaration's own, with a pass for each loss that needs one.

    Also whether none of those losses can be negative.
    """
    others = [term for term in declaration.terms if not needs_passes(term)]
    values, is_nonnegative = declaration.defined_values(point, others), True
    for loss in filter(needs_passes, declaration.losses):
        # Constants in place of its expressions, which may hold products of blocks.
        W, b = map(expression_of, weights_and_intercept(loss, point, declaration.intercepts))
        sums = PartitionedLoss(varied(loss, block=W, intercept=b), declaration.layout).read({})
        values[loss.name] = scaled(loss.weight, sums.value)
        is_nonnegative &= sums.nonnegative
    return values, is_nonnegative


class PartitionedSum(Declared[Any, Trial | Duals]):
    """Declaring it reads no data."""

    family = "partitioned"

    def __init__(
        self, terms: Iterable[Term], layout: Layout | None = None, *, predict: Loss | None = None
    ) -> None:
        statement = self.statement = self.form = Declaration(terms, layout, predict)
        each = [
            PartitionedLoss(term, statement.layout, statement.intercepts.get(term.name))
            for term in statement.terms
            if isinstance(term, Loss) and needs_passes(term)
        ]
        self.losses = tuple(one for one in each if one.loss.weight)
        self._placeholders = {one.loss.name: one.placeholder() for one in each}
        self._sum = self._built({})
        statement.shapes |= self._sum.statement.shapes
        if (budget := self._sum.form.budget) is not None:
            raise ValueError(
                f"{budget.term} is not convex, and a search over its supports would read all the "
                "data for each: on Dask it takes the squared loss only"
            )
        if merged := set(self._placeholders).intersection(self._sum.statement.merged):
            raise ValueError(f"the quadratic terms are not convex, and {min(merged)} is no square")
        for one in self.losses:
            if one.loss.name in statement.intercepts:
                one.require_held_intercepts()

    def _built(self, losses: Mapping[str, Loss]) -> Sum:
        given = self._placeholders | dict(losses)
        terms = [given.get(term.name, term) for term in self.statement.terms]
        return Sum(terms, self.statement.layout, vet=not losses)

    def session(self, tol: float) -> Session:
        judge = Judge(self._sum, self.losses, tol)
        return Session(Partitioned(self.losses, self._built, judge.latest, self.guess()), judge)

    def guess(self) -> Point:
        """A start, for a subclass that knows one."""
        return {}

    def methods(self) -> Mapping[str, Method]:
        return {PROXIMAL_NEWTON.name: PROXIMAL_NEWTON}

    def auto(self) -> Method:
        return Table((Entry(PROXIMAL_NEWTON, lambda form: _REASON),)).method(self.form)

    def value(self, values: Mapping[str, Any]) -> float:
        repair = self._sum.repair
        point = repair.hidden.completed(self.statement.read(values))
        witness = Witness(
            point, anchors=repair.feasibility.anchors(self._sum.form.centred(point)[0])
        )
        return Judge(self._sum, self.losses, 1.0).evaluated(witness, Trial(point, {})).primal.value

    def terms(self, evidence: Evidence) -> dict[str, float]:
        return self._sum.terms(evidence)

    def duals(self, checked: Mapping[str, Any]) -> dict[str, Any]:
        return self._sum.duals(checked)

    def aliased(self, evidence: Evidence) -> tuple[str, ...]:
        features = (
            x.loss.data.feature_names[j] for x in self.losses for j in x.coordinates.aliased
        )
        return tuple(dict.fromkeys([*self._sum.aliased(evidence), *features]))

    def certified(self) -> tuple[object, ...]:
        return ()

    def to_cvxpy(self) -> "cp.Problem":
        raise ValueError("a CVXPY model needs the rows, but they stay in Dask's partitions")
