"""A sum of terms resolved against its data: as it is defined, and lowered to the form."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any

from mtlopt.arrays import Array, as_floats, preview
from mtlopt.language.affine_maps import lowered
from mtlopt.language.constraints import constraint
from mtlopt.language.convexity import convexified
from mtlopt.language.expressions import Addition, Block, Expression
from mtlopt.language.layout import Labels, Layout, Lowering, labels_of, layout_of_data
from mtlopt.language.loss import Loss
from mtlopt.language.matching import Matching
from mtlopt.language.penalties import ridge
from mtlopt.language.predicting import data_in
from mtlopt.language.terms import Definition, Term, names_in, uniquely_named, varied
from mtlopt.language.traversal import nodes_of, shape_of
from mtlopt.linalg.rounding import Rounded, scaled
from mtlopt.sums.form import Form, Summand


class Declaration:
    """The terms under unique names, as they are defined.

    Attributes:
        losses: Those of positive weight.
        blocks: The names of the user's blocks.
        intercepts: The name of each loss's intercept, by the loss's name.
        shapes: Of each variable, which a subclass fills in.
    """

    def __init__(self, terms: Iterable[Term], layout: Layout | None = None) -> None:
        given = uniquely_named(terms)
        losses = [term for term in given if isinstance(term, Loss)]
        self.layout = layout or _layout(given, losses)
        if layout is None and losses:
            _require_fitted(given, losses)
        matching = Matching(self.layout)
        self.terms = tuple(_resolved(term, matching) for term in given)
        self.losses = [term for term in self.terms if isinstance(term, Loss) and term.weight]
        self.blocks = tuple(dict.fromkeys(name for term in self.terms for name in names_in(term)))
        self.intercepts = {
            loss.name: "intercept" if loss is self.losses[0] else f"intercept of {loss.name}"
            for loss in self.losses
            if loss.intercept and not isinstance(loss.intercept, Expression)
        }
        self._lowering = Lowering(self.layout, self.intercepts)
        self.shapes = self._lowering.shapes

    def read(self, values: Mapping[str, Any]) -> dict[str, Array]:
        """Anyone's arrays for the blocks and intercepts."""
        point = {}
        for name in (*self.blocks, *self.intercepts.values()):
            if name not in values:
                raise ValueError(f"values lacks {name!r}: it holds {preview(values)}")
            point[name], shape = as_floats(values[name], name), self.shapes[name]
            if point[name].squeeze().shape != tuple(side for side in shape if side != 1):
                raise ValueError(f"{name} must have shape {shape}, but has {point[name].shape}")
            point[name] = self._in_order(name, point[name].reshape(shape), labels_of(values[name]))
        return point

    def _in_order(self, name: str, value: Array, labels: Labels) -> Array:
        """A block's labelled value in the order of the data, or an intercept's."""
        if not any(labels):
            return value
        matching = Matching(self.layout)
        expressions = (each for term in self.terms for each in term._expressions())
        blocks = (n for each in expressions for n in nodes_of(each) if isinstance(n, Block))
        block = next((each for each in blocks if each.names == (name,)), None)
        axes = (matching.tasks,) if block is None else matching.axes(block)
        if len(labels) < value.ndim and len(value) == 1:
            labels = (None, *labels)
        return matching.array(value, labels, axes, name)

    def defined_values(
        self, values: Mapping[str, Array], terms: Iterable[Term] | None = None
    ) -> dict[str, Rounded]:
        """Each loss and penalty, or each of those given, at the user's point, by its definition."""
        return {
            term.name: scaled(_weight(term), term._defined_value(values, self._lowering))
            for term in (self.terms if terms is None else terms)
            if term.weight and not term._constrains
        }

    def latex(self) -> str:
        return " + ".join(term._latex() for term in self.terms)


class Statement(Declaration):
    """Convex terms, and their form.

    Attributes:
        merged: The quadratic terms that were lowered together, being convex only as a whole.
    """

    def __init__(self, terms: Iterable[Term], layout: Layout | None = None) -> None:
        super().__init__(terms, layout)
        lowering = self._lowering
        each = [summand for term in self.terms for summand in self._summands(term)]
        summands, self.merged = convexified(each)
        if not summands:
            raise ValueError("the objective needs a term of positive weight")
        if len(budgets := [s.term for s in summands if not s.function.convex]) > 1:
            raise ValueError(f"only one row budget is supported: {preview(budgets)}")
        self.form = Form(
            lowering.shapes,
            summands,
            tuple(lowering.centrings),
            frozenset(lowering.hidden),
            targets=lowering.targets,
        )

    @classmethod
    def of_one(cls, term: Term, shape: tuple[int, int] | None = None) -> "Statement":
        """A term on its own, at weight 1, on its data or a block of this shape."""
        if shape is None or isinstance(term, Loss):
            return cls([varied(term, weight=1.0)], term._layout())
        return cls([varied(term, weight=1.0)], Layout(shape[0], tuple(range(shape[1]))))

    def active(self) -> Iterator[tuple[Term, float]]:
        """The terms that count for anything, with their weights."""
        used = {summand.term for summand in self.form.summands}
        return ((term, _weight(term)) for term in self.terms if term.name in used)

    def dependent_features(self) -> tuple[str, ...]:
        """Those that some task's summed statistics take as dependent on its others."""
        data = {loss.name: loss.data for loss in self.losses}
        found = ((s.term, getattr(s.function, "aliased", ())) for s in self.form.summands)
        return tuple(dict.fromkeys(data[t].feature_names[j] for t, own in found for j in own))

    def doubt(self) -> str:
        """Why a factored quadratic is not proved near the user's own; empty if each is."""
        functions = (
            s.function for s in self.form.summands if s.function.relative_error == math.inf
        )
        return next((getattr(function, "reason", "") for function in functions), "")

    def definition(self, term: Term, variables: Mapping[str, Any], *, plain: bool) -> Definition:
        return term._definition(variables, self._lowering, plain)

    def _summands(self, term: Term) -> list[Summand]:
        if not (weight := _weight(term)):
            for expression in term._expressions():
                lowered(expression, self._lowering)
            term._lowered(Lowering(self.layout))  # so that its mistakes are still named
            return []
        pieces = term._lowered(self._lowering)
        names = (
            [term.name] if len(pieces) == 1 else [f"{term.name}[{k}]" for k in range(len(pieces))]
        )
        return [
            Summand(term.name, n, weight, *piece) for n, piece in zip(names, pieces, strict=True)
        ]


def _resolved(term: Term, matching: Matching) -> Term:
    """A term on no entries is zero, and a constraint on none holds, but each keeps its name."""
    compared = term.comparison if isinstance(term, constraint) else None
    whole = Addition(compared.left, compared.right, -1) if compared is not None else term.block
    if isinstance(term, Loss) or 0 not in shape_of(whole, matching.layout):
        return term._matched(matching)
    blocks = reduce(add, (node.sum() for node in nodes_of(whole) if isinstance(node, Block)))
    if term._constrains:
        return constraint(blocks <= math.inf, name=term.name)
    return 0 * ridge(blocks, name=term.name)


def _weight(term: Term) -> float:
    return 1.0 if term._constrains else term.weight


def _layout(terms: Iterable[Term], losses: list[Loss]) -> Layout:
    """That of the data. Where there is none, every block must have a shape of its own."""
    expressions = [expression for term in terms for expression in term._expressions()]
    blocks = [node for each in expressions for node in nodes_of(each) if isinstance(node, Block)]
    if not losses:
        if data := [tasks for expression in expressions for tasks in data_in(expression)]:
            return layout_of_data(data[0])
        widest = max((shape_of(block, None) for block in blocks), key=len)
        return Layout(widest[0], tuple(range(widest[-1] if len(widest) > 1 else 1)))
    if not any(loss.weight for loss in losses):
        raise ValueError("the objective needs a loss of positive weight")
    first, *others = (loss._layout() for loss in losses)
    for loss, layout in zip(losses[1:], others, strict=True):
        is_alike = (layout.n_features, layout.tasks) == (first.n_features, first.tasks)
        if not is_alike and any(
            n._own is None for n in nodes_of(loss.block) if isinstance(n, Block)
        ):
            raise ValueError(
                f"{loss.name} and {losses[0].name} must have the same features and tasks, but have "
                f"{layout.n_features} and {first.n_features} features, and the tasks "
                f"({preview(layout.tasks)}) and ({preview(first.tasks)})"
            )
        if is_alike:
            first.require_order((layout.features,), f"the columns of {loss.name}")
    return first


def _require_fitted(terms: Iterable[Term], losses: list[Loss]) -> None:
    """Refuse a term that no chain of shared blocks ties to a loss: its block is likely misspelt."""
    tied, untied = {name for loss in losses for name in names_in(loss)}, list(terms)
    while joined := [term for term in untied if tied.intersection(names_in(term))]:
        tied.update(name for term in joined for name in names_in(term))
        untied = [term for term in untied if term not in joined]
    if untied:
        raise ValueError(
            f"{untied[0].name} would change nothing, since no loss uses its block: "
            f"the blocks in use are {preview(sorted(tied))}"
        )
