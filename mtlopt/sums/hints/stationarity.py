"""How far a point of a sum of terms is from stationary, and which weights would make it so.

Points here are in the form's variables.
"""

from collections.abc import Iterable

import numpy as np

from mtlopt.arrays import Array
from mtlopt.core.problem import Problem
from mtlopt.core.solution import Solution
from mtlopt.errors import NoPointFound
from mtlopt.language.expressions import Block
from mtlopt.language.penalties import ridge
from mtlopt.linalg.affine import Point
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Summand
from mtlopt.sums.program import Sum

_STEP = 1e-4
_EXTRA_DIRECTIONS = 3
_MOST_PROXIMAL_STEPS = 30
_LEAST_SECONDS = 10.0


def point_of(program: Sum, values: Point) -> dict[str, Array]:
    return program.repair.hidden.completed(centred(program.form, values))


def block_of(program: Sum, name: str) -> Block:
    return Block(name, shape=program.form.shapes[name])


def losses_of(program: Sum) -> list[Summand]:
    """Where there is none, the first term that is no constraint plays that part."""
    costly = [s.term for s in program.form.summands if not s.function.indicator]
    names = [loss.name for loss in program.statement.losses] or costly[:1]
    return [summand for summand in program.form.summands if summand.term in names]


def penalties_of(program: Sum) -> list[Summand]:
    losses = losses_of(program)
    return [s for s in program.form.summands if s not in losses and not s.function.indicator]


def is_linearly_held(program: Sum) -> bool:
    """Whether a constraint acts through a map, and not on the blocks as they stand."""
    return any(summand.argument.routes for summand in program.repair.feasibility.constraints)


def value_at(program: Sum, x: Point, summands: Iterable[Summand] | None = None) -> float:
    """Of some summands; by default, of all but the constraints."""
    x = program.repair.hidden.completed(x)
    summands = [*losses_of(program), *penalties_of(program)] if summands is None else summands
    return sum(s.weight * s.function.value(s.argument(x)) for s in summands)


def _block_norm(program: Sum, x: Point) -> float:
    return float(np.linalg.norm([np.linalg.norm(x[name]) for name in program.statement.blocks]))


def stationary_multiples(
    program: Sum, x: Point, *, split_is_known: bool = True
) -> dict[str, float] | None:
    """The multiple of each penalty's weight that best balances the loss's gradient, if unique.

    Scaling a block's rows keeps its zeros, ties and rank, so every penalty has a slope in such
    directions, and at an optimum the slopes add up to zero. Scaling all rows alike gives the
    familiar `<G, block> / norm(block)`; the other directions tell terms on one block apart.
    """
    parts, blocks = penalties_of(program), program.statement.blocks
    names = list(dict.fromkeys(part.term for part in parts))
    gradient = _gradient(x, losses_of(program))
    if not split_is_known:
        return _dual_norms(parts, gradient)
    rng, slopes, rhs = np.random.default_rng(0), [], []
    for name in blocks:
        count = 1 if len(parts) == len(blocks) else len(names) + _EXTRA_DIRECTIONS
        for scales in [np.ones(len(x[name])), *rng.uniform(-1, 1, (count - 1, len(x[name])))]:
            direction = (scales * x[name].T).T
            direction = (
                (direction + direction.T) / 2 if name in program.form.symmetric else direction
            )
            ends = [{**x, name: x[name] + sign * _STEP * direction} for sign in (1, -1)]
            slope = dict.fromkeys(names, 0.0)
            for part in (part for part in parts if name in part.argument.names):
                ahead, behind = (value_at(program, end, [part]) for end in ends)
                slope[part.term] += (ahead - behind) / (2 * _STEP)
            slopes.append(list(slope.values()))
            rhs.append(-np.vdot(gradient[name], direction))
    sizes = np.linalg.norm(slopes, axis=0)
    if not (names and sizes.all() and np.isfinite(sizes).all()):
        return None
    fitted, _, rank, _ = np.linalg.lstsq(slopes / sizes, rhs, rcond=1e-6)
    multiples = fitted / sizes
    if rank < len(names) or not np.isfinite(multiples).all() or multiples.min() < -1e-3:
        return None
    return dict(zip(names, np.maximum(multiples, 0).tolist(), strict=True))


def block_residuals(program: Sum, x: Point, best: Solution) -> dict[str, float]:
    """How far a proximal step moves each block, relative to the optimum's size.

    They are all zero at an optimum, and only there. A row budget has no such conditions.
    """
    form, losses, zero = program.form, losses_of(program), centred(program.form, {})
    if form.budget is not None or any(s.function.missing_methods for s in form.summands):
        return {}
    typical = float(np.sum(form.sizes[program.statement.blocks[0]] ** -2.0) ** -0.5)
    size = max(_block_norm(program, best.values), typical)
    step = size / (_block_norm(program, _gradient(zero, losses)) or size)
    rough = [summand for summand in form.summands if not summand.function.smooth]
    moved: Point | None
    if _are_apart(rough):
        slope = _gradient(x, [summand for summand in form.summands if summand not in rough])
        moved = {name: x[name] - step * slope[name] for name in x}
        for summand in rough:
            name = str(summand.argument.lone)
            moved[name] = summand.function.prox(moved[name], step * summand.weight)
    elif (moved := _proximal_step(program, x, step, best.seconds)) is None:
        return {}
    residuals = {n: float(np.linalg.norm(moved[n] - x[n])) / size for n in program.statement.blocks}
    for loss in losses:
        if loss.function.smooth and (own := program.statement.intercepts.get(loss.term)):
            spread = loss.argument.routes[-1].map
            here, usual = (loss.function.gradient(loss.argument(point)) for point in (x, zero))
            scale = np.linalg.norm(spread.adjoint(np.abs(usual))) or 1.0
            residuals[own] = float(np.linalg.norm(spread.adjoint(here)) / scale)
    return residuals


def _gradient(x: Point, summands: Iterable[Summand]) -> dict[str, Array]:
    total = {name: np.zeros(value.shape) for name, value in x.items()}
    for s in summands:
        s.argument.add_adjoint(s.weight * s.function.gradient(s.argument(x)), total)
    return total


def _dual_norms(parts: list[Summand], gradient: Point) -> dict[str, float] | None:
    """Where a block in use has one norm to itself, its weight is the gradient's dual norm."""
    if not _are_apart(parts) or not all(part.function.is_norm for part in parts):
        return None
    multiples = {
        p.term: p.function.gauge(-gradient[str(p.argument.lone)]) / p.weight for p in parts
    }
    return multiples if np.isfinite(list(multiples.values())).all() else None


def _are_apart(parts: list[Summand]) -> bool:
    """Whether each acts directly on one block that no other does."""
    blocks = {part.argument.lone for part in parts}
    return None not in blocks and len(blocks) == len(parts)


def _proximal_step(program: Sum, x: Point, step: float, seconds: float) -> Point | None:
    """The prox of the whole objective, if it is found in about the time that a solve takes."""
    statement = program.statement
    ties = [
        ridge(block_of(program, name) - x[name], name=f"tie of {name}") / (2 * step)
        for name in statement.blocks
    ]
    tied = Problem(Sum([*statement.terms, *ties], statement.layout))
    limit = max(_LEAST_SECONDS, 2 * seconds)
    try:
        solution = tied.solve(1e-11, max_iter=_MOST_PROXIMAL_STEPS, time_limit=limit, warn=False)
    except NoPointFound:
        return None
    return solution.values if solution.gap < 1e-7 else None
