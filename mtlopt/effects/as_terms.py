"""A fit as a sum of terms, in the data's own units, whose optimum is the posterior's mode."""

from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.tasks import Tasks, altered
from mtlopt.effects import robust
from mtlopt.effects.reml import Fit
from mtlopt.language.couplings import graph_smooth
from mtlopt.language.expressions import Block, Expression
from mtlopt.language.penalties import ridge
from mtlopt.language.rows import rows_of
from mtlopt.language.terms import Term
from mtlopt.memory import memory_bytes

w0, b0 = Block("w0", shared=True), Block("b0", shape=(1, 1))

# A margin of 1 stands for log odds of 2. So scaled, these multiples are near the logistic loss.
_MARGIN, HINGE_MULTIPLIERS = 0.5, {"hinge": 0.5, "squared_hinge": 0.125}
PARAMETERS = {"huber": "delta", "epsilon": "epsilon", "quantile": "tau"}
# Levels whose precision is below the first are centred at their mode, with the second.
_TOO_WEAK, _WEAK = 1e-10, 1e-6

# Of the stacked rows: they, and their design's batches.
_COPIES = 2


class LossArguments(NamedTuple):
    """A loss with its arguments.

    Attributes:
        kind: The class of its term.
        parameter: tau, delta or epsilon: one number, or one for each task.
        anchor: The penalties' centre and weights, where those are not zero and the fit's own.
    """

    name: str
    kind: Any
    offset: Array | None
    parameter: Any = None
    anchor: Fit | None = None


def scales(fit: Fit) -> Array:
    """Of each column of the fit's coefficients."""
    return np.append(fit.seen.units.scale, np.ones(int(fit.seen.units.intercept)))


def target_units(fit: Fit) -> Array:
    """With 1 for a constant target, whose loss is zero at any weight."""
    return np.where(fit.seen.target_units > 0, fit.seen.target_units, 1.0)


def noise_deviations(fit: Fit) -> Array:
    return robust.deviations(fit) * target_units(fit)


def _multipliers(fit: Fit, loss: LossArguments) -> Array:
    """By task, the multiple of the loss that stands beside `w'Q w / 2`."""
    seen = fit.seen
    if loss.name in PARAMETERS:
        each = (fit.noise or 1.0) * robust.multipliers(
            loss.name, noise_deviations(fit), loss.parameter
        )
    elif seen.is_gaussian:
        each = seen.precisions / (2 * target_units(fit) ** 2)
    else:
        each = np.full(seen.n_tasks, HINGE_MULTIPLIERS.get(loss.name, 1.0))
    return seen.gain * each


def terms_of(data: Tasks, fit: Fit, loss: LossArguments) -> list[Term]:
    seen, prior, d = fit.seen, (loss.anchor or fit).prior, data.n_features
    centres = {} if loss.anchor is None else point_of(loss.anchor, loss.name)
    steps = prior.steps.copy()
    for k in () if seen.own_units else np.flatnonzero(steps[:, d:] < _TOO_WEAK).tolist():
        # A bound divides its rounding by the weight. These levels are free in all but name.
        name, steps[k, d] = "b" if prior.hierarchy.is_star else f"b{k + 1}", _WEAK
        centres[name] = point_of(fit, loss.name)[name]

    def moved(block: Block) -> Expression:
        return block - centres[str(block)] if str(block) in centres else block

    units, h, multipliers = seen.units, prior.hierarchy, _multipliers(fit, loss)
    typical = multipliers[0] if not np.ptp(multipliers) else np.exp(np.log(multipliers).mean())
    per_precision = scales(fit) ** 2 / (2 * typical)
    has_levels = units.intercept and not seen.own_units
    if fit.tilt is None:
        weights = per_precision * prior.root
        penalties: list[Term] = [ridge(moved(w0), weights[:d], name="ridge(w0)")]
        if has_levels and weights[d]:
            penalties.append(weights[d] * ridge(moved(b0), name="ridge(b0)"))
    else:
        penalties = _tilted_penalties(fit, per_precision)
    slopes: list[Expression] = [w0]
    levels: list[Expression] = [b0]
    for k, weights in enumerate(per_precision * steps):
        paths = h.paths[k]
        V = Block("V") if h.is_star else Block(f"V{k + 1}", shape=(d, paths.shape[0]))
        b = Block("b" if h.is_star else f"b{k + 1}", shape=(1, paths.shape[0]))
        slopes.append(V if h.is_star else V @ paths)
        levels.append(b if h.is_star else b @ paths)
        penalties.append(ridge(moved(V), weights[:d], name=f"ridge({V})"))
        penalties += [weights[d] * ridge(moved(b), name=f"ridge({b})")] if has_levels else []
        if prior.coupling:
            in_units = np.sqrt(weights[:d, None]) * moved(V)
            penalties.append(
                prior.coupling * graph_smooth(in_units, h.graph, name="graph_smooth(V)")
            )
            if has_levels:
                smooth = graph_smooth(moved(b), h.graph, name="graph_smooth(b)")
                penalties.append(prior.coupling * weights[d] * smooth)
    W = reduce(add, slopes)
    level: Any = reduce(add, levels)
    if seen.own_units:
        W, level = W * seen.target_units[None], Block("b", shape=(1, h.n_tasks))
    if units.centre.any():
        level = level - units.centre[None] @ W
    losses = _losses(data, W, level if units.intercept else False, loss, multipliers / typical)
    return [*losses, *penalties]


def _tilted_penalties(fit: Fit, per_precision: Array) -> list[Term]:
    """A ridge on w0 and b0 whose slope at the mode is the prior's plus the tilt.

    Adding the tilt to the prior's own ridge would take a constant that dwarfs the objective.
    """
    seen, d, precisions = fit.seen, fit.seen.n_slopes, fit.prior.root
    mode = fit.w[fit.prior.hierarchy.root]
    pooled = _pooled_precision(fit)
    centre = (mode - (precisions * mode + fit.tilt) / pooled) / scales(fit)
    weights = per_precision * pooled
    terms: list[Term] = [ridge(w0 - centre[:d, None], weights[:d], name="ridge(w0)")]
    if seen.units.intercept:
        terms.append(weights[d] * ridge(b0 - (centre[d] + seen.level), name="ridge(b0)"))
    return terms


def _pooled_precision(fit: Fit) -> Array:
    """The prior's precision of each shared coefficient, plus the data's if all tasks were one."""
    return fit.prior.root + fit.seen.gram_diagonals(fit.seen.curvatures(fit.scores)).sum(axis=0)


def require_room_to_stack(data: Tasks) -> None:
    """Targets that share a design each have a noise, and so their own weighted copy of X."""
    needed, available = 8 * _COPIES * data.X.size * data.n_tasks, memory_bytes()
    if needed > available:
        raise ValueError(
            f"the problem cannot fit in memory: random effects repeat X for each of the "
            f"{data.n_tasks:,} targets, which needs at least {needed / 1e9:,.1f} GB, and there are "
            f"{available / 1e9:,.1f} GB. Select features first, or give a penalty"
        )


def _losses(
    data: Tasks, W: Expression, level: Any, loss: LossArguments, multipliers: Array
) -> list[Term]:
    """With each task's multiplier in its samples' weights; or a term each, if thresholds differ."""
    name, kind, offset, parameter, _ = loss
    make = partial(kind, block=W, intercept=level)
    if name != "quantile" and np.ndim(parameter):
        return [
            multipliers[t]
            * make(
                data,
                offset=offset,
                tasks=[task],
                name=f"{name}_loss({task!r})",
                **{PARAMETERS[name]: parameter[t]},
            )
            for t, task in enumerate(data.names)
            if t in rows_of(data).task_of_each
        ]
    if np.ptp(multipliers):
        if data.shared and offset is not None:
            offset = offset.T[data.observed.T]
        data = data.stacked()
        data = altered(data, sample_weight=data.sample_weight * multipliers[data.task])
    own = {} if parameter is None else {PARAMETERS[name]: parameter}
    return [make(data, offset=offset, **own)]


def point_of(fit: Fit, loss: str) -> dict[str, Array]:
    """The fit's coefficients as the blocks of `terms_of`."""
    seen, h, d = fit.seen, fit.prior.hierarchy, fit.seen.n_slopes
    shrink = _MARGIN if loss in HINGE_MULTIPLIERS else 1.0
    w = shrink * fit.w / scales(fit)
    steps, point = h.incidence @ w, {"w0": w[h.root, :d, None]}
    for k in range(h.n_depths):
        suffix, own = "" if h.is_star else k + 1, steps[h.group == k].T
        point |= {f"V{suffix}": own[:d]} | ({} if seen.own_units else {f"b{suffix}": own[d:]})
    if seen.own_units:
        point["b"] = seen.level + seen.target_units * w[: h.n_tasks, d:].T
    else:
        point["b0"] = w[h.root, d:, None] + seen.level
    return {name: np.ascontiguousarray(value) for name, value in point.items() if value.size}
