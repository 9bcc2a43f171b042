"""What a method proposes if the time limit ends it before it has proposed anything."""

import numpy as np

from mtlopt.arrays import Array, dense
from mtlopt.core.method import Progress
from mtlopt.linalg.affine import Point
from mtlopt.linalg.designs import Design
from mtlopt.linalg.maps import LinearMap
from mtlopt.optimize.line_search import exact_length
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.repair import Proposal


def fallback(form: Form, progress: Progress) -> Proposal:
    """The start. Without one, each variable at its penalty's centre, and fitted intercepts."""
    x = centred(form, progress.start)
    if not progress.start:
        costs = [
            s for s in form.summands if not (s.function.extended_valued or s.branch in form.bounds)
        ]
        for argument in (s.argument for s in costs if not s.function.is_linear):
            if argument.linear.lone and argument.offset is not None:
                x[argument.linear.lone] = np.zeros(argument.shape) - argument.offset
        for summand in costs:
            x |= _better_intercepts(summand, x)
    return Proposal(x)


def _better_intercepts(loss: Summand, x: Point) -> dict[str, Array]:
    """One step of steepest descent, to the least loss on its line. For squares that is the best.

    Where a last column of ones stands for them, they move together, as penalties may couple them.
    """
    f = loss.function
    routes = [(outer, inner) for outer, inner in loss.argument.routes if inner.lone]
    if free := [(outer, inner) for outer, inner in routes if outer.intercepts]:
        (spread, intercept), z = free[0], loss.argument(x)
        counts = spread.column_squares(np.broadcast_to(f.metric, z.shape))
        name, step = intercept.names[0], -spread.adjoint(f.gradient(z))
        step /= np.where(counts > 0, counts, 1.0)
        change = spread.forward(step)
    elif ones := [inner for outer, inner in routes if _ends_in_ones(outer)]:
        name, z = ones[0].names[0], loss.argument(x)
        change, step = np.full(z.shape, -np.mean(f.gradient(z))), np.zeros(ones[0].shape)
        step[-1] = change.flat[0]
    else:
        return {}
    length = exact_length(lambda t: (float(np.vdot(f.gradient(z + t * change), change)), None))
    return {name: x[name] + length * step} if length else {}


def _ends_in_ones(outer: LinearMap) -> bool:
    return isinstance(outer, Design) and bool(np.all(dense(outer.distinct_rows[:, -1:]) == 1))
