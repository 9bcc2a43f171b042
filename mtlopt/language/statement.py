"""A sum of terms resolved against its data: as it is defined, and lowered to the form."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any, cast

from mtlopt.arrays import Array, as_floats, preview
from mtlopt.functions.semidefinite import is_nearly_symmetric, symmetric_part
from mtlopt.language.affine_maps import lowered
from mtlopt.language.constraints import constraint
from mtlopt.language.convexity import convexified
from mtlopt.language.expressions import Addition, Block
from mtlopt.language.layout import Labels, Layout, Lowering, labels_of
from mtlopt.language.loss import (
    Loss,
    are_one_loss,
    counted_rows,
    is_entrywise,
    require_room_for,
    task_of,
    whole_of,
)
from mtlopt.language.matching import Matching
from mtlopt.language.penalties import ridge
from mtlopt.language.predicting import require_weights
from mtlopt.language.predictor import (
    block_shapes,
    checked_predictor,
    has_free_intercept,
    intercept_owner,
    require_no_lost_intercept,
    require_shapes,
)
from mtlopt.language.quadratics import as_inner
from mtlopt.language.sizing import layout_of_terms
from mtlopt.language.symmetric import symmetries
from mtlopt.language.terms import (
    Definition,
    Offset,
    Scalar,
    Term,
    leaves_of,
    names_in,
    uniquely_named,
    varied,
    weighted_branches,
    with_leaves,
)
from mtlopt.language.traversal import nodes_of, shape_of
from mtlopt.linalg.rounding import Rounded, scaled
from mtlopt.memory import require_memory
from mtlopt.sums.form import Branch, Form, Part, Summand


class Declaration:
    """The terms under unique names, as they are defined.

    Attributes:
        leaves: The terms, with those in each maximum and bound in its place.
        losses: Those of positive weight. One stands for all its tasks' parts, and for its repeats
            in maxima and bounds.
        predict: The loss that says what predicts, if one was given. It need not be a term.
        blocks: The names of the user's blocks.
        intercepts: The name of each loss's intercept, by the loss's name.
        shapes: Of each variable, which a subclass fills in.
    """

    def __init__(
        self, terms: Iterable[Term], layout: Layout | None = None, predict: Loss | None = None
    ) -> None:
        given = uniquely_named(terms)
        losses = [term for term in leaves_of(given) if isinstance(term, Loss)]
        self.blocks = tuple(dict.fromkeys(name for term in given for name in names_in(term)))
        predict = None if predict is None else checked_predictor(predict, self.blocks)
        self.layout = layout or _layout(list(filter(names_in, given)), losses, predict)
        predictions = max(map(require_room_for, losses), default=0.0)
        require_memory(_block_shapes(given, self.layout), predictions)
        matching = Matching(self.layout)
        self.terms = tuple(_resolved(term, matching) for term in given)
        self.leaves = leaves_of(self.terms)
        self._uses = _uses_of_losses(self.terms, self.leaves)
        self.losses = [_standing_for(uses) for uses in self._uses]
        self.intercepts = {
            use.name: "intercept" if loss is self.losses[0] else f"intercept of {loss.name}"
            for loss, uses in zip(self.losses, self._uses, strict=True)
            if has_free_intercept(loss)
            for use in uses
        }
        self._lowering = Lowering(self.layout, self.intercepts)
        self.shapes = self._lowering.shapes
        self.predict = predict and self._predictor(predict, matching)

    @property
    def predictors(self) -> list[Loss]:
        """The losses that make its model."""
        return [self.predict] if self.predict else self.losses

    def _predictor(self, predict: Loss, matching: Matching) -> Loss:
        """With a free intercept, it takes the name of the loss that fits it."""
        own, theirs = (block_shapes(terms, self.layout) for terms in ([predict], self.terms))
        require_shapes(predict, own, theirs, exactly=True)
        require_weights(predict.block, self.layout, predict.data, f"predict={predict.name}")
        matched = cast(Loss, predict._matched(matching))
        if not has_free_intercept(matched):
            require_no_lost_intercept(matched, self.losses)
            return matched
        return varied(matched, name=intercept_owner(matched, self.losses).name)

    @property
    def is_plain(self) -> bool:
        """Whether it is a sum of whole terms, with no maximum, bound or constant."""
        return not any(
            t._branches or isinstance(t, Offset) or task_of(t) is not None for t in self.terms
        )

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
            if name in self._lowering.symmetric and is_nearly_symmetric(point[name]):
                point[name] = symmetric_part(point[name])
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
        return " + ".join(term._latex() for term in self.terms).replace("+ -", "- ")


class Statement(Declaration):
    """Convex terms, and their form.

    Attributes:
        merged: The quadratic terms that were lowered together, being convex only as a whole.
    """

    def __init__(
        self, terms: Iterable[Term], layout: Layout | None = None, predict: Loss | None = None
    ) -> None:
        super().__init__(terms, layout, predict)
        lowering = self._lowering
        sums, branches = [[term for term in self.terms if not term._branches]], list[Branch]()
        for term in self.terms:
            limit = (-getattr(term, "limit", 0.0),) * term._constrains
            for terms in weighted_branches(term):
                if _weight(term) and limit != (-math.inf,):
                    sums.append(terms)
                    branches.append(Branch(term.name, _constants(terms) + limit, term._constrains))
                else:
                    sums[0] += [0 * leaf for leaf in terms]
        summands, self.merged = list[Summand](), set[str]()
        for k, terms in enumerate(sums, start=-1):
            own, merged = convexified([s for term in terms for s in self._summands(term)])
            summands += own if k < 0 else [_held(s, k, branches[k]) for s in own]
            self.merged |= merged
        self._symmetries = list(symmetries(lowering, summands)) if summands else []
        summands += [summand for term in self._symmetries for summand in self._summands(term)]
        if not summands:
            raise ValueError("the objective needs a term of positive weight")
        if len(budgets := [s.term for s in summands if not s.function.convex]) > 1:
            raise ValueError(f"only one row budget is supported: {preview(budgets)}")
        if budgets and branches:
            raise ValueError(
                f"{budgets[0]} is not convex, and cannot be combined with {branches[0].term}"
            )
        self.form = Form(
            lowering.shapes,
            tuple(summands),
            tuple(lowering.centrings),
            frozenset(lowering.hidden),
            targets=lowering.targets,
            symmetric=frozenset(lowering.symmetric),
            constants=_constants(sums[0]),
            branches=tuple(branches),
            parts=dict(self._parts()),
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
        return (
            (term, _weight(term)) for term in (*self.leaves, *self._symmetries) if term.name in used
        )

    def dependent_features(self) -> tuple[str, ...]:
        """Those that some task's summed statistics take as dependent on its others."""
        data = {loss.name: loss.data for uses in self._uses for loss in uses}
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

    def _parts(self) -> Iterator[tuple[str, Part]]:
        for uses in self._uses:
            parts = {u.name: t for u in uses if (t := task_of(u)) is not None}
            if parts and is_entrywise(type(uses[0])) and self.merged.isdisjoint(parts):
                ((f, A),) = whole_of(uses[0])._lowered(Lowering(self.layout, self.intercepts))
                yield from ((name, Part(f, A, t)) for name, t in parts.items())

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


def _block_shapes(terms: Iterable[Term], layout: Layout) -> dict[str, tuple[int, ...]]:
    nodes = (node for term in terms for each in term._expressions() for node in nodes_of(each))
    return {node.names[0]: shape_of(node, layout) for node in nodes if isinstance(node, Block)}


def _resolved(term: Term, matching: Matching) -> Term:
    """A term on no entries is zero, and a constraint on none holds, but each keeps its name."""
    if term._branches:
        return with_leaves(term, lambda leaf: _resolved(leaf, matching))
    if isinstance(term, Scalar):
        return as_inner(term, matching)
    compared = term.comparison if isinstance(term, constraint) else None
    whole = Addition(compared.left, compared.right, -1) if compared is not None else term.block
    if isinstance(term, Loss) or 0 not in shape_of(whole, matching.layout):
        return term._matched(matching)
    blocks = reduce(add, (node.sum() for node in nodes_of(whole) if isinstance(node, Block)))
    if term._constrains:
        return constraint(blocks <= math.inf, name=term.name)
    return 0 * ridge(blocks, name=term.name)


def _uses_of_losses(terms: Iterable[Term], leaves: list[Term]) -> list[list[Loss]]:
    """Each loss with its parts and repeats. Two whole ones in the plain sum stay two."""
    outside = {term.name for term in terms if task_of(term) is None}
    groups: list[list[Loss]] = []
    for loss in (leaf for leaf in leaves if isinstance(leaf, Loss) and leaf.weight):
        for uses in groups:
            is_second = loss.name in outside and any(use.name in outside for use in uses)
            if not is_second and are_one_loss(uses[0], loss):
                uses.append(loss)
                break
        else:
            groups.append([loss])
    return groups


def _standing_for(uses: list[Loss]) -> Loss:
    """The whole loss, on the tasks that any use of it counts."""
    if wholes := [loss for loss in uses if task_of(loss) is None]:
        return wholes[0]
    whole, used = whole_of(uses[0]), {task_of(loss) for loss in uses}
    if len(used) == len(counted_rows(whole).by_task):
        return whole
    return varied(whole, tasks=tuple(n for t, n in enumerate(whole.data.names) if t in used))


def _constants(terms: Iterable[Term]) -> tuple[float, ...]:
    return tuple(term.value for term in terms if isinstance(term, Offset))


def _held(summand: Summand, k: int, branch: Branch) -> Summand:
    if summand.function.indicator:
        raise ValueError(f"{branch.term} holds the constraint {summand.term}: list it on its own")
    return replace(summand, branch=k)


def _weight(term: Term) -> float:
    return 1.0 if term._constrains else term.weight


def _layout(terms: Sequence[Term], losses: list[Loss], predict: Loss | None) -> Layout:
    if losses and not any(loss.weight for loss in losses):
        raise ValueError("the objective needs a loss of positive weight")
    readers = {loss.name: loss for loss in losses}
    if predict is not None:
        terms, readers[f"predict={predict.name}"] = [*terms, predict], predict
    layout = layout_of_terms(terms, readers)
    if losses:
        _require_fitted(terms, list(readers.values()))
    return layout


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
