"""What other packages do differently: constants, means, intercepts and scaling.

Any of these may come together with another scale of the weights.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations

import numpy as np

from mtlopt.arrays import Array, Matrix, dense
from mtlopt.data.schema import Schema
from mtlopt.data.steps import Ones
from mtlopt.data.tasks import Tasks, altered
from mtlopt.language.loss import Loss, counted_rows
from mtlopt.language.terms import Term, varied
from mtlopt.language.traversal import is_sum_of
from mtlopt.sums.hints.stationarity import penalties_of
from mtlopt.sums.program import Sum
from mtlopt.verification.examiner import Answer, Rival

_MOST_DENSE_ENTRIES = 10_000_000


def of(program: Sum, answer: Answer) -> Iterator[Rival[Sum]]:
    """The problem as another package would state it, with the answer in its variables."""
    kinds = (_reductions, _swaps, _penalized_intercepts, _standardizations)
    for kind in kinds if program.statement.losses else (_swaps,):
        with suppress(ValueError):  # a term may not fit the changed data
            yield from kind(program, answer)


def usual_multiples(program: Sum) -> dict[float, str]:
    """The mistakes in the loss's constant that multiply every penalty's weight alike."""
    mistakes = {}
    for count, what in _counts(program.statement.losses[0]) if program.statement.losses else ():
        mistakes[1 / count] = f"a sum over the {count} {what} in place of a mean"
        mistakes[2 / count] = f"half the sum over the {count} {what} in place of a mean"
        mistakes[0.5 / count] = f"a sum over the {count} {what} in place of half the mean"
        mistakes[float(count)] = f"a mean over the {count} {what} in place of a sum"
        mistakes[2.0 * count] = f"half the mean over the {count} {what} in place of a sum"
    mistakes[2.0] = "a lost 1/2: the solver's loss, or its gradient, is half of this one"
    mistakes[0.5] = "a stray factor 2 on the loss, or a 1/2 on the penalty"
    return {multiple: text for multiple, text in mistakes.items() if multiple != 1}


def _counts(loss: Loss) -> list[tuple[int, str]]:
    """What a loss might be averaged over."""
    data, sizes = loss.data, _task_sizes(loss)
    counts = [
        (data.n_tasks, "tasks"),
        *([(int(loss.event.sum()), "events")] if hasattr(loss, "event") else []),
        (int(sizes.sum()), "targets"),
        (data.n_rows, "rows"),
        *([(int(sizes[0]), "rows of each task")] if data.n_tasks > 1 and not np.ptp(sizes) else []),
    ]
    return [(count, what) for count, what in counts if count]


def usual_weights(program: Sum) -> Iterator[tuple[dict[str, float], str]]:
    """Multiples of the penalties' weights, each with the mistake that gives them."""
    weights = {summand.term: summand.weight for summand in penalties_of(program)}
    for multiple, text in usual_multiples(program).items() if weights else ():
        yield dict.fromkeys(weights, multiple), text
    same = dict.fromkeys(weights, 1.0)
    for name in weights if len(weights) > 1 else ():
        yield same | {name: 0.5}, "a 1/2 before that penalty"
        yield same | {name: 2.0}, "a factor 2 on that penalty"
    for (first, a), (second, b) in combinations(weights.items(), 2):
        if a != b:
            yield same | {first: b / a, second: a / b}, "two weights in each other's places"


def usual_cause(program: Sum, multiples: Mapping[str, float], error: float) -> str | None:
    """The mistake that gives these multiples, to a relative error."""
    for usual, text in usual_weights(program):
        if all(math.isclose(c, usual[name], rel_tol=error) for name, c in multiples.items()):
            return text
    return None


def _with_data(program: Sum, data: Tasks, **changes: object) -> list[Term]:
    """The terms, with the first loss on other data."""
    loss = program.statement.losses[0]
    return [varied(t, data=data, **changes) if t is loss else t for t in program.statement.terms]


def _task_sizes(loss: Loss) -> Array:
    """The samples that it counts, in each task that has any."""
    rows = counted_rows(loss)
    sizes = np.full(rows.n_tasks, len(rows.slots)) if rows.task is None else np.bincount(rows.task)
    return sizes[sizes > 0]


def _reductions(program: Sum, answer: Answer) -> Iterator[Rival]:
    """With tasks of one size, these are only multiples of the weights."""
    loss = program.statement.losses[0]
    if loss.data.summarized or not np.ptp(_task_sizes(loss)):
        return
    cause, text, other = "mean per task", "for each task's mean loss", "task_mean"
    if loss.reduce == "task_mean":
        cause, text, other = "sum per task", "for each task's summed loss", "sum"
    stated = {"sum": "its sum", "mean": "the mean over all", "task_mean": "its mean"}[loss.reduce]
    changed = Sum(_with_data(program, loss.data, reduce=other))
    yield Rival(cause, f"{text} in place of {stated}", changed, answer)


def _swaps(program: Sum, answer: Answer) -> Iterator[Rival]:
    for a, b in combinations([name for name in program.statement.blocks if name in answer], 2):
        if answer[a].shape == answer[b].shape:
            swapped = {**answer, a: answer[b], b: answer[a]}
            yield Rival("swapped blocks", f"once {a} and {b} are swapped", program, swapped)


def _matrices(program: Sum, answer: Answer) -> list[str]:
    """The answer's blocks, if one loss fits them all and each has a row for each feature."""
    statement = program.statement
    names = [name for name in answer if name not in statement.intercepts.values()]
    are_plain = all(answer[name].shape == statement.layout.shape for name in names)
    is_simple = len(statement.losses) == 1 and not statement.losses[0].data.summarized
    is_sum = is_sum_of(statement.losses[0].block, statement.blocks)
    return names if are_plain and is_simple and is_sum else []


def _penalized_intercepts(program: Sum, answer: Answer) -> Iterator[Rival]:
    """A column of ones, whose coefficients are one more row of W."""
    loss, names = program.statement.losses[0], _matrices(program, answer)
    if loss.intercept is not True or "intercept" not in answer or not names:
        return
    data, X = loss.data, Ones()(loss.data.X)
    schema = Schema(data.names, X.shape[1], None, shared=data.shared)
    terms = _with_data(program, altered(data, X=X, schema=schema), intercept=False)
    W = sum(answer[name] for name in names)  # how blocks shared the intercept is not known
    widened = {names[0] if len(names) == 1 else "W": np.vstack([W, answer["intercept"]])}
    text = "with the intercept penalised like a weight, as for a column of ones"
    yield Rival("penalised intercept", text, Sum(map(_with_one_more_row, terms)), widened)


def _with_one_more_row(term: Term) -> Term:
    weights = getattr(term, "weights", None)
    if weights is None or not np.ndim(weights) or hasattr(term, "groups"):
        return term
    return term.weight * type(term)(term.block, weights=np.append(weights, 1.0), name=term.name)  # type: ignore[call-arg]


def _standardizations(program: Sum, answer: Answer) -> Iterator[Rival]:
    """Dividing by n - 1, or to unit length, differs from these only by a scale."""
    loss, names = program.statement.losses[0], _matrices(program, answer)
    data, cause = loss.data, "standardised columns"
    if not names or math.prod(data.X.shape) > _MOST_DENSE_ENTRIES:
        return
    X, weights = dense(data.X), data.sample_weight
    spreads = {"standardised inside": _spreads(X, weights)[:, None]}
    if loss.intercept is False:
        spreads["scaled inside to a mean square of 1"] = _spreads(X, weights, False)[:, None]
    if data.task is not None and data.n_tasks > 1:
        each = [_spreads(X[data.task == t], weights[data.task == t]) for t in range(data.n_tasks)]
        spreads["standardised inside, task by task"] = np.column_stack(each)
    tried: list[Array] = []
    for how, spread in spreads.items():
        if np.allclose(spread, spread.flat[0]) or any(np.allclose(spread, s) for s in tried):
            continue
        tried.append(spread)
        scaled = X / (spread.T if spread.shape[1] == 1 else spread.T[data.task])
        mapped = {**answer, **{name: spread * answer[name] for name in names}}
        yield Rival(cause, f"with the columns {how}", _on(program, scaled), mapped)
    if not np.allclose(spread := _spreads(X, weights), 1):
        scores = (X - np.average(X, axis=0, weights=weights) * (loss.intercept is True)) / spread
        text = "for standardised columns: its coefficients were not mapped back to the raw ones"
        yield Rival(cause, text, _on(program, scores), answer)


def _spreads(X: Array, weights: Array, centred: bool = True) -> Array:
    """Each column's root mean square about its mean, or about 0; 1 where that is zero."""
    if not weights.any():
        return np.ones(X.shape[1])
    deviations = X - X[0] - np.average(X - X[0], axis=0, weights=weights) if centred else X
    spreads = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
    return np.where(spreads > 0, spreads, 1.0)


def _on(program: Sum, X: Matrix) -> Sum:
    return Sum(_with_data(program, altered(program.statement.losses[0].data, X=X)))
