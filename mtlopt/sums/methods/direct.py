"""A linear solve, refined, where every summand is a sum of squares or linear, with gradient g.

    x -= (A'M A)^-1 A'(M (A x + c) + g / 2)

Each pass takes its residual from A itself, so it mends what forming A'M A lost (Bjorck, 1987).
Where A is large and no row ties two tasks' own variables, each task is eliminated by itself.
If that stalls on a small problem, a QR factorisation keeps twice the digits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.linalg.least_squares import NormalEquations, densified_if_full
from mtlopt.sums.algebra.orthogonalized import OrthogonalizedEquations
from mtlopt.sums.feasibility.task_equations import TaskEquations, fits_in_memory
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import ThroughDesign, as_fit, private_variables, unit_basis
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.ridge import is_factorizable
from mtlopt.sums.methods.task_system import is_small
from mtlopt.sums.proof.basic_duals import BasicDuals
from mtlopt.sums.proof.free_directions import MANY_ENTRIES, FreeDirections
from mtlopt.sums.repair import Proposal

_CHEAP_FLOPS = 3e9

Solve = Callable[[Array], Array]


@dataclass(frozen=True)
class DirectSettings(PositiveSettings):
    """`refinements` is the most solves with one factorisation."""

    refinements: int = 10


def obstacle(form: Form) -> str | None:
    others = (
        s.term for s in form.summands if s.function.squares is None and not s.function.is_linear
    )
    return next((f"it needs every term quadratic, and {name} is not" for name in others), None)


def is_cheap(form: Form) -> bool:
    """Whether the factorisation costs no more than ADMM would."""
    if _plain_ridge(form) is not None:
        return True
    public = [s for name, s in form.shapes.items() if name not in private_variables(form)]
    T = max(shape[-1] for shape in public)
    width = sum(math.prod(shape) for shape in public) / T  # the unknowns of one task
    forming, loops = 0.0, -T + 1
    for argument in (summand.argument for summand in form.summands):
        forming += 10 * argument.nonzeros * width * any(m.per_task for m, _ in argument.routes)
        if nodes := sum(m.source[1] for m, _ in argument.routes if m.right is not None):
            loops += argument.shape[1] - nodes + T
    # Eliminating a forest fills nothing in; each further edge may join one more task to the front.
    if forming + (T + min(T, 1 + max(loops, 0)) ** 3) * width**3 <= _CHEAP_FLOPS:
        return True
    # The check factorises each task's free directions too, where no ridge absorbs them.
    has_ridge = any(summand.argument.lone for summand in form.summands)
    return not has_ridge and _by_task(form) is not None


def _iterate(form: Form, progress: Progress, settings: DirectSettings) -> Steps[Proposal]:
    count = settings.refinements
    if (ridge := _plain_ridge(form)) is not None:
        yield from _ridge_regression(form, ridge, count)
    elif free := _by_task(form):
        yield from _refined_by_task(form, free, count)
    else:
        yield from _refined(
            form, lambda A, M: NormalEquations(densified_if_full(A), M).polished, count
        )
    if is_small(form):
        yield from _refined(form, _by_qr, count)
    return None


def _by_task(form: Form) -> FreeDirections | None:
    """A, as the directions that are free where nothing absorbs; None unless it goes by task."""
    arguments = [summand.argument for summand in form.summands]
    on_graph = any(m.differences for argument in arguments for m, _ in argument.routes)
    if on_graph or sum(argument.nonzeros for argument in arguments) < MANY_ENTRIES:
        return None
    free = FreeDirections(form, BasicDuals(form, {}).free)
    A = free.by_task
    return free if A and not A.has_ties and fits_in_memory(A) else None


def _refined_by_task(form: Form, free: FreeDirections, count: int) -> Iterator[Proposal]:
    assert free.by_task is not None
    M = free.joined({s.name: _metric(s) for s in form.summands})
    equations, x = TaskEquations(free.by_task, M), form.zeros()
    for _ in range(count):
        duals = {s.name: s.weight * s.function.gradient(s.argument(x)) for s in form.summands}
        move = equations.solve(free.by_task.adjoint(free.joined(duals)) / 2)
        x = {n: x[n] - (N @ move).reshape(x[n].shape) for n, N in free.basis.items()}
        yield Proposal(x)


def _metric(summand: Summand) -> Array:
    return summand.weight * (not summand.function.is_linear) * summand.function.metric


def _by_qr(A: Matrix, M: Array) -> Solve:
    return OrthogonalizedEquations(A.toarray(), sp.diags_array(M)).solve


def _plain_ridge(form: Form) -> Array | None:
    """The ridge on each feature over the loss's weight, if the problem is no more than that."""
    if any(summand.function.is_linear for summand in form.summands):
        return None
    loss, *others = sorted(form.summands, key=lambda summand: not summand.argument.routes)
    fit = as_fit(loss.argument)
    if not fit or not fit.block.lone or any(s.argument.lone != fit.block.lone for s in others):
        return None
    ridge = sum((s.weight * s.function.metric for s in others), np.zeros((1, 1))) / loss.weight
    is_free = fit.intercept is None or fit.intercept.lone in private_variables(form)
    return ridge if ridge.all() and is_free and is_factorizable(fit.design) else None


def _ridge_regression(form: Form, ridge: Array, count: int) -> Iterator[Proposal]:
    loss = next(summand for summand in form.summands if summand.argument.routes)
    fit = as_fit(loss.argument)
    assert fit is not None
    regression = ThroughDesign(form, loss, fit, loss.function.metric)
    regression.prepare([ridge])
    for _ in range(count):
        (W,) = regression([np.zeros(fit.block.shape)], np.zeros(loss.argument.shape))
        yield Proposal({str(fit.block.lone): W, **regression.private})


def _refined(
    form: Form, solver: Callable[[Matrix, Array], Solve], count: int
) -> Iterator[Proposal]:
    basis, ends = unit_basis(form.shapes)
    A = sp.vstack([s.argument.matrix(basis, int(ends[-1])) for s in form.summands], format="csr")
    weights = [np.broadcast_to(_metric(s), s.argument.shape) for s in form.summands]
    M = np.concatenate(weights, axis=None)
    solve, x = solver(A, M), {name: np.zeros(shape) for name, shape in form.shapes.items()}
    for _ in range(count):
        duals = [s.weight * s.function.gradient(s.argument(x)) for s in form.summands]
        moves = np.split(solve(A.T @ np.concatenate(duals, axis=None) / 2), ends[:-1])
        x = {n: x[n] - move.reshape(x[n].shape) for n, move in zip(x, moves, strict=True)}
        yield Proposal(x)


DIRECT = Method("direct", _iterate, obstacle, DirectSettings)
