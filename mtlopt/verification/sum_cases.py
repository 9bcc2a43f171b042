"""Instances of a sum of terms: targets that suit its loss, and weights that suit the data."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem, program_of, recipe_of
from mtlopt.data.tasks import Tasks
from mtlopt.formulations.defaults import default_weight
from mtlopt.formulations.losses import loss_kind, parameters_of
from mtlopt.language.expressions import Block, Constant, Expression
from mtlopt.language.penalties import l1
from mtlopt.language.predicting import predictions
from mtlopt.language.statement import Statement
from mtlopt.language.terms import varied
from mtlopt.language.traversal import nodes_of
from mtlopt.path import vanishing_weight
from mtlopt.verification.samples import (
    Build,
    Case,
    Instance,
    Options,
    features,
    network,
    signs,
    targets_for,
)

_MOST_BALANCING_STEPS = _MOST_RETREATS = 6
# A declared argument starts here, where it also suits a ratio or a quantile.
_START = 0.5

Make = Callable[[Mapping[str, float]], Problem]


def named_sum(build: Build, case: Case, rng: np.random.Generator, options: Options) -> Problem:
    parameters = inspect.signature(build).parameters
    kind = loss_kind(options.get("loss", "squared"))
    data = _data(case, rng, targets_for(kind), bool(options.get("intercept")))
    fixed = _supplied([*parameters, *parameters_of(kind)], data, rng)
    fixed |= {"rules": 2, "fuzzifier": 1.2} if "rules" in parameters else {}

    def make(weights: Mapping[str, float]) -> Problem:
        return build(data, **{**fixed, **weights, **options})

    problem = make({})
    recipe, statement = recipe_of(problem), _statement(problem)
    assert recipe is not None
    weights = {
        name: case.strength * _natural_weight(statement.losses[0], penalty)
        for name, penalty in recipe.weights.items()
    }
    if len(statement.blocks) == 2:
        weights = _balanced(make, weights, "beta", statement.blocks, case.balance)
    return make(weights)


def declared_sum(build: Build, case: Case, rng: np.random.Generator, options: Options) -> Instance:
    """`build` takes the data first. Its other arguments without a default are ours to choose."""
    _, *rest = inspect.signature(build).parameters.values()
    rest = [p for p in rest if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    free = [p.name for p in rest if p.default is p.empty and p.name not in options]
    given = {p.name: p.default for p in rest if p.default is not p.empty} | dict(options)

    def maker(data: Tasks, fixed: Options) -> Make:
        return lambda weights: build(data, **{**given, **fixed, **weights})

    def trial(data: Tasks) -> Statement:
        fixed = dict.fromkeys(free, _START) | _supplied(free, data, np.random.default_rng(0))
        return _statement(maker(data, fixed)({}))

    losses = _losses_of(trial, case)
    # Two classes are numbers too, so one loss that needs more than numbers decides.
    kinds = (kind for loss in losses if (kind := targets_for(type(loss))) != "numbers")
    has_intercept = any(loss.intercept is not False for loss in losses)
    data = _data(case, rng, next(kinds, "numbers"), has_intercept)
    fixed = _supplied(free, data, rng)
    make, weights = maker(data, fixed), {name: _START for name in free if name not in fixed}
    weights, blocks = _suited(make, weights, case.strength)
    if len(set(blocks.values())) == 2 == len(_statement(make(weights)).blocks):
        name = list(blocks)[-1]
        (other,) = set(blocks.values()) - {blocks[name]}
        weights = _balanced(make, weights, name, (other, blocks[name]), case.balance)
    return Instance(make(weights), {**given, **fixed, **weights, "data": data})


def _statement(problem: Problem) -> Statement:
    if not isinstance(problem, Problem) or program_of(problem).family != "sum":
        raise ValueError("formulation must be one of mtlopt's, or return a Problem of terms")
    return program_of(problem).statement


def _losses_of(trial: Callable[[Tasks], Statement], case: Case) -> list[Any]:
    """From a trial on targets that any loss takes: as two classes, counts or times, or shares."""
    case = replace(case, sizes=(max(*case.sizes, len(case.sizes), 2),) * len(case.sizes), scale=1.0)
    data = _data(case, np.random.default_rng(0), "classes", has_intercept=True)
    try:
        return trial(Tasks(data.X, (data.y + 3) / 2, data.task)).losses
    except ValueError:
        with suppress(ValueError):
            shares = _data(case, np.random.default_rng(0), "shares", has_intercept=True)
            return trial(shares).losses
        raise


def _data(case: Case, rng: np.random.Generator, kind: str, has_intercept: bool) -> Tasks:
    T, d, shared = len(case.sizes), case.n_features, case.shared or kind == "shares"
    # A task with one class alone may have no best intercept.
    least = T if kind == "shares" else 2 if kind == "classes" and has_intercept else 1
    sizes = tuple(max(size, least) for size in case.sizes)
    X, task = features(replace(case, sizes=(max(sizes),) if shared else sizes), rng)
    W = rng.standard_normal((d, case.n_factors)) @ rng.standard_normal((case.n_factors, T))
    W[:2] += 3 * rng.standard_normal((2, T))[:d]
    if shared:
        task = np.repeat(np.arange(T), len(X))
    scores = (X @ W).T.ravel() if shared else np.sum(X * W.T[task], axis=1)
    y = _targets(scores + rng.standard_normal(len(scores)), task, kind, rng)
    # Targets in small units make the answer tiny, and large data makes the gradient huge.
    has_units = kind == "numbers"
    x_unit, y_unit = (max(case.scale, 1), case.scale) if has_units else (case.scale, 1.0)
    if shared:
        return Tasks(x_unit * X, y_unit * y.reshape(T, -1).T)
    return Tasks(x_unit * X, y_unit * y, task)


def _targets(scores: Array, task: Array, kind: str, rng: np.random.Generator) -> Array:
    if kind == "classes":
        return signs(scores, task)
    if kind == "shares":
        T = task[-1] + 1
        labels = scores.reshape(T, -1).argmax(axis=0)
        labels[:T] = np.arange(T)
        return np.eye(T)[:, labels].ravel()
    if kind == "numbers":
        return scores
    rates = np.exp(scores / np.sqrt(np.mean(scores**2)))
    if kind == "proportions":
        return rates / (1 + rates)
    if kind == "times":
        return np.ceil(10 * rng.exponential(1 / rates)) / 10  # with ties
    return np.maximum(rng.poisson(2 * rates), np.diff(task, prepend=-1)).astype(float)


def _supplied(names: Any, data: Tasks, rng: np.random.Generator) -> dict[str, Any]:
    """The arguments that are not weights."""
    T, shape = data.n_tasks, data.y.shape
    makers: dict[str, Callable[[], Any]] = {
        "graph": lambda: network("graph", T, rng),
        "tree": lambda: network("tree", T, rng),
        "k": lambda: min(2, T),
        "event": lambda: np.arange(data.y.size).reshape(shape) % 5 != 3,
        "offset": lambda: rng.uniform(-0.5, 0.5, shape) * min(np.abs(data.y).mean(), 1.0),
    }
    return {name: make() for name, make in makers.items() if name in names}


def _suited(
    make: Make, weights: dict[str, float], strength: float
) -> tuple[dict[str, float], dict[str, str]]:
    """Set each argument so that the first term it alone scales has its natural weight.

    Also gives the block that each of those terms acts on.
    """
    blocks, taken = {}, set[str]()
    for name in weights:
        statement = _statement(make(weights))
        halved = _statement(make(weights | {name: _START / 2})).terms
        powers = {
            term: math.log2(term.weight / other.weight)
            for term, other in zip(statement.terms, halved, strict=True)
            if term.weight and other.weight and term.weight != other.weight
            if term.name not in taken
        }
        taken |= {term.name for term in powers}
        loss, *penalties = _costs(statement)
        if not (powers and penalties):
            continue
        penalty = next((term for term in powers if term in penalties), penalties[0])
        if statement.losses and not _has_constants(penalty.block):
            natural = _natural_weight(loss, penalty)
        else:
            natural = _matching_weight(statement, loss, penalty)
        factor = strength * natural / penalty.weight
        # An argument that scales the loss, as C does, moves the other way.
        if power := powers.get(penalty, 0.0) - powers.get(loss, 0.0):
            weights = _accepted(make, weights, name, _START * factor ** (1 / power))
        if power > 0 and len(penalty.block.names) == 1:
            blocks[name] = penalty.block.names[0]
    return weights, blocks


def _accepted(make: Make, weights: dict[str, float], name: str, wanted: float) -> dict[str, float]:
    """With one weight at what is wanted, or lower if an indefinite quadratic needs that."""
    for weight in wanted * 0.25 ** np.arange(_MOST_RETREATS):
        with suppress(ValueError):
            make(lower := weights | {name: float(weight)})
            return lower
    return weights | {name: wanted}


def _costs(statement: Statement) -> list[Any]:
    """The first loss, if there is one, and then the penalties."""
    costly = {s.term for s in statement.form.summands if not s.function.indicator}
    penalties = (t for t in statement.terms if t.name in costly and t not in statement.losses)
    return [*statement.losses[:1], *penalties]


def _has_constants(block: Expression) -> bool:
    return any(isinstance(node, Constant | predictions) for node in nodes_of(block))


def _matching_weight(statement: Statement, fit: Any, penalty: Any) -> float:
    """At which it costs as much as the fit does, at a random point of the data's own size."""
    rng, form = np.random.default_rng(0), statement.form
    point = {n: form.sizes[n] * rng.standard_normal(shape) for n, shape in form.shapes.items()}
    fitting, own = (abs(v.value) for v in statement.defined_values(point, [fit, penalty]).values())
    return penalty.weight * (fitting / own if own > 0 and 0 < fitting < math.inf else 1.0)


def _natural_weight(loss: Any, penalty: Any) -> float:
    """Where a norm's block vanishes; for other penalties, a large weight."""
    W = Block("W")
    loss = varied(loss, block=W, intercept=loss.intercept is not False)
    plain = varied(penalty, block=W, weight=1.0)
    with suppress(ValueError):  # it may be no norm
        return vanishing_weight(loss, plain)
    try:
        return 3 * loss.weight * default_weight(plain, loss)
    except ValueError:  # it fits only the shape of its own argument
        return 3 * loss.weight * default_weight(l1(W), loss)


def _balanced(
    make: Make, weights: dict[str, float], name: str, blocks: Any, factor: float | None
) -> dict[str, float]:
    """Bisect on the second block's weight until both blocks are in use."""
    if factor is not None:
        return weights | {name: factor * weights[name]}
    for step in range(_MOST_BALANCING_STEPS):
        solution = make(weights).solve(1e-4, warn=False)
        V, E = (np.linalg.norm(solution[block]) for block in blocks)
        if min(V, E) > 0.1 * max(V, E):
            break
        weights = weights | {name: weights[name] * 1.3 ** (0.7**step * np.sign(E - V))}
    return weights
