"""Sums of terms that are easily solved by mistake for a given one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.data.tasks import altered
from mtlopt.language.couplings import OnGraph, graph_smooth
from mtlopt.language.graphs import task_edges
from mtlopt.language.layout import Layout
from mtlopt.language.loss import Loss
from mtlopt.language.penalties import column_sparse, l1, nuclear, ridge, row_max, row_sparse
from mtlopt.language.penalty import Penalty
from mtlopt.language.quadratics import quad_form
from mtlopt.language.terms import Term, varied
from mtlopt.language.traversal import evaluated
from mtlopt.sums.hints.stationarity import penalties_of
from mtlopt.sums.program import Sum
from mtlopt.verification.examiner import Answer, Rival

_ALIKE: dict[type[Penalty], str] = {
    row_sparse: "rows",
    column_sparse: "columns",
    l1: "single entries",
    row_max: "each row's largest entry",
    nuclear: "singular values",
    ridge: "squared entries",
}
_MOST_DENSE_TASKS = 500


def of(program: Sum, answer: Answer, values: Answer) -> Iterator[tuple[Rival[Sum], str | None]]:
    """With one mistake in a term that `values` put to use; and its name, if its weight may vary."""
    terms = program.statement.terms
    for term in terms:
        if not term.weight or not np.any(evaluated(term.block, values)):
            continue  # a block of zeros suits many penalties
        for cause, text, other in _mistakes(term, program.statement.layout):
            other = varied(other, weight=term.weight, name=term.name)
            with suppress(ValueError):  # a mistake can leave a problem with no minimum
                changed = Sum((other if t is term else t for t in terms), program.layout())
                rival = Rival(cause, text, changed, answer)
                yield rival, term.name if type(term) in _ALIKE else None


def unconstrained(program: Sum, answer: Answer) -> Iterator[Rival[Sum]]:
    """Without one constraint, and without all."""
    names = list(dict.fromkeys(s.term for s in program.form.summands if s.function.indicator))
    for dropped in [[name] for name in names] + [names] * (len(names) > 1):
        with suppress(ValueError):
            rest = Sum(
                (t for t in program.statement.terms if t.name not in dropped), program.layout()
            )
            text = f"without the constraint{'s' * (len(dropped) > 1)} {' and '.join(dropped)}"
            yield Rival("constraint ignored", text, rest, answer)


def rescaled(program: Sum, multiples: Mapping[str, float]) -> Sum:
    terms = (multiples.get(term.name, 1.0) * term for term in program.statement.terms)
    return Sum(terms, program.layout())


def penalty_names(program: Sum) -> list[str]:
    return list(dict.fromkeys(summand.term for summand in penalties_of(program)))


def _mistakes(term: Term, layout: Layout) -> Iterator[tuple[str, str, Term]]:
    if isinstance(term, Loss):
        for cause, text, weights in _sample_mistakes(term):
            if weights.any() and not np.array_equal(weights, term.data.sample_weight):
                yield cause, text, varied(term, data=altered(term.data, sample_weight=weights))
        yield from _option_mistakes(term)
    elif isinstance(term, OnGraph):
        yield from _graph_mistakes(term, layout)
    elif type(term) in _ALIKE:
        for kind, what in _ALIKE.items():
            if kind is not type(term):
                other = kind(term.block)
                cause = f"{other.name} for {term.name}"
                yield cause, f"with {other.name}, a penalty on {what}, for {term.name}", other


def _sample_mistakes(loss: Loss) -> Iterator[tuple[str, str, Array]]:
    data = loss.data
    if data.summarized:
        return
    weights, rows = data.sample_weight, np.arange(data.n_rows)
    yield "last row dropped", "without the last row of the data", weights * (rows < rows[-1])
    yield "first row dropped", "without the first row of the data", weights * (rows > 0)
    yield "sample weights ignored", "without the sample weights", np.ones(data.n_rows)


def _option_mistakes(loss: Any) -> Iterator[tuple[str, str, Term]]:
    if loss.offset is not None and loss.offset.any():
        yield "offset ignored", "without the offset", varied(loss, offset=None)
    if np.any(getattr(loss, "tau", 0.5) != 0.5):
        mirrored = varied(loss, tau=np.array(1 - loss.tau))
        yield "tau reversed", "for 1 - tau in place of tau", mirrored
    if not np.all(getattr(loss, "event", True)):
        every = varied(loss, event=np.ones_like(loss.event))
        yield "censoring ignored", "with the censored rows taken as events", every


def _graph_mistakes(term: OnGraph, layout: Layout) -> Iterator[tuple[str, str, Term]]:
    weights = [weight for *_, weight in term.graph.edges(data="weight", default=1)]
    if any(weight != 1 for weight in weights):
        for cause, power in [("edge weights ignored", 0), ("edge weights squared", 2)]:
            graph = term.graph.copy()
            for *_, attributes in graph.edges(data=True):
                attributes["weight"] = attributes.get("weight", 1) ** power
            yield cause, f"with the {cause} in {term.name}", varied(term, graph=graph)
    if isinstance(term, graph_smooth) and weights and len(layout.tasks) <= _MOST_DENSE_TASKS:
        signless = np.abs(dense(task_edges(term.graph, layout.tasks).laplacian()))
        text = f"with sums for differences in {term.name}, as an unoriented incidence matrix gives"
        yield "unoriented incidence", text, quad_form(term.block, signless)
