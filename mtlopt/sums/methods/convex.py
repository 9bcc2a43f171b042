"""The fast methods for convex sums, and the choice among them. One that stalls hands over."""

import math
from collections.abc import Generator
from typing import Any

from mtlopt.core.method import Choice, Method, NoSettings, Note, Progress, Steps
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods import (
    covariance,
    direct,
    interior,
    newton,
    row_scales,
    rows,
    shrinking,
    splitting,
    working_set,
)
from mtlopt.sums.methods.dense_system import is_small
from mtlopt.sums.methods.whitening import whitening

# Coordinate descent crawls on ill-conditioned data, which splitting's exact fit does not mind.
_PASSES_ON_TALL_DATA, _PASSES_ON_WIDE_DATA = 150, 5000
_SWEEPS, _SWEEPS_BEFORE_NEWTON = 100_000, 600
# Splitting gets about as long as an interior-point method would take: so many sweeps, and one more
# for so many of a step's flops.
_SWEEPS_BEFORE_INTERIOR, _FLOPS_PER_SWEEP = 200, 5e6
# Under a kinked loss splitting seldom wins, so steps as cheap as this go first.
_CHEAP_STEP = 1e9
# Steps as cheap as this end sooner than several smaller problems would.
_TOO_CHEAP_TO_SHRINK = 2e8
_STALLED = (
    "float64 has no more digits to gain: centre and rescale the data, or ask for a larger tol"
)


def needs_proxes(form: Form) -> str | None:
    if (budget := form.budget) is not None:
        return f"{budget.term} is not convex"
    for summand in form.summands:
        if lacks := summand.function.missing_methods:
            return f"no fast method can take {summand.term}, which has no {' and no '.join(lacks)}"
    return None


def choose(form: Form) -> Choice:
    if cause := needs_proxes(form):
        raise ValueError(f'{cause}: add what it lacks, or use method="reference"')
    if not direct.obstacle(form):
        if direct.is_cheap(form):
            return Choice("direct", "every term is quadratic")
        return Choice("splitting", "every term is quadratic, but the system is costly to factorise")
    kinked = (s for s in form.summands if _is_fit(s) and not s.function.smooth)
    if (loss := next(kinked, None)) and interior.flops(form) <= _CHEAP_STEP:
        return Choice("interior_point", f"{loss.term} is not smooth, and Newton steps are cheap")
    if covariance.suits(form):
        return Choice("covariance", "the loss is squared, and few features share a covariance")
    is_sparse = any(summand.function.degree == 1 for summand in form.summands)
    if not (cause := rows.obstacle(form)) and is_sparse:
        return Choice(
            "working_set", "the loss is smooth, and the penalties are sparse and separable"
        )
    slow = (s for s in form.summands if _is_fit(s) and not s.function.has_prox)
    if (loss := next(slow, None)) and interior.flops(form) <= _CHEAP_STEP:
        return Choice("interior_point", f"{loss.term} has no prox, and Newton steps are cheap")
    return Choice("splitting", cause or "no penalty makes the weights sparse")


def fastest(form: Form, progress: Progress) -> Steps:
    return CONVEX_METHODS[choose(form).method].iterate(form, progress, NoSettings())


def _is_fit(summand: Summand) -> bool:
    return any(outer.per_task for outer, _ in summand.argument.routes)


def _direct(form: Form, progress: Progress, settings: Any) -> Steps:
    yield from direct.direct(form)
    if is_small(form):
        yield from _hand_over(progress, "a QR factorisation", "refinement stalled")
        yield from direct.by_qr(form)
    yield from _hand_over(progress, "splitting", "refinement stalled")
    return (yield from CONVEX_METHODS["splitting"].iterate(form, progress, settings))


def _working_set(form: Form, progress: Progress, settings: Any) -> Steps:
    predictions = max(
        math.prod(summand.argument.shape) for summand in form.summands if summand.argument.routes
    )
    is_tall = predictions >= max(math.prod(shape) for shape in form.shapes.values())
    passes = _PASSES_ON_TALL_DATA if is_tall else _PASSES_ON_WIDE_DATA
    problem = rows.RowProblem(form)
    if not row_scales.obstacle(form):
        yield Note(f"{progress.reason}; Newton steps on the rows' scales")
        yield from row_scales.PROJECTED_NEWTON.iterate(form, progress, row_scales.Settings())
        yield from _hand_over(progress, "coordinate descent", "them")
    yield from working_set.working_set(form, problem, progress, passes)
    yield from _hand_over(progress, "splitting", "its budget of passes")
    return (yield from _splitting(form, progress, settings))


def _covariance(form: Form, progress: Progress, settings: Any) -> Steps:
    yield from covariance.COVARIANCE.iterate(form, progress, covariance.Settings())
    yield from _hand_over(progress, "splitting", "its steps stalled or grew costly")
    return (yield from _splitting(form, progress, settings))


def _splitting(form: Form, progress: Progress, settings: Any) -> Steps:
    sweeps = splitting.Splitting(form, progress)
    if (yield from sweeps.run(_SWEEPS_BEFORE_INTERIOR)):
        if (flops := interior.flops(form)) > _TOO_CHEAP_TO_SHRINK and (
            yield from shrinking.shrinking(form, progress, sweeps.latest, sweeps.memory, _smaller)
        ):
            yield from _hand_over(progress, "the whole problem", "them")
        if flops <= interior.MOST_FLOPS:
            count = _SWEEPS_BEFORE_INTERIOR + int(flops / _FLOPS_PER_SWEEP)
            yield from sweeps.run(count)
            yield from _hand_over(progress, "interior-point steps", f"{count} sweeps")
            yield from _interior_steps(form, progress)
            yield from _hand_over(progress, "splitting", "them")
        return (yield from _persisting(form, progress, sweeps))
    if interior.flops(form) <= _CHEAP_STEP:
        yield from _hand_over(progress, "interior-point steps", "it stopped moving")
        yield from _interior_steps(form, progress)
    return (yield from _stalled(progress))


def _smaller(form: Form, progress: Progress) -> Steps:
    """The methods that come before splitting have had their turn on the whole problem."""
    method = _interior_point if choose(form).method == "interior_point" else _splitting
    return method(form, progress, NoSettings())


def _interior_steps(form: Form, progress: Progress) -> Generator[Any, None, None]:
    yield from interior.interior_point(form, progress)
    if is_small(form) and progress.seconds_left > 0:  # nearly dependent columns may be the cause
        yield from interior.interior_point(form, progress, by_qr=True)


def _interior_point(form: Form, progress: Progress, settings: Any) -> Steps:
    yield from _interior_steps(form, progress)
    yield from _hand_over(progress, "splitting", "its steps stalled")
    return (yield from _persisting(form, progress, splitting.Splitting(form, progress)))


def _persisting(form: Form, progress: Progress, sweeps: splitting.Splitting) -> Steps:
    if (yield from sweeps.run(_SWEEPS_BEFORE_NEWTON)):
        if newton.is_affordable(form):
            yield from _hand_over(progress, "Newton steps", f"{_SWEEPS_BEFORE_NEWTON} sweeps")
            yield from newton.newton(form, progress)
            yield from _hand_over(progress, "splitting", "them")
        if (yield from sweeps.run(_SWEEPS)):
            return f"{_SWEEPS:,} iterations"
    return (yield from _stalled(progress))


def _stalled(progress: Progress) -> Steps:
    yield Note(f"{progress.reason}; {_STALLED}")
    return None


def _hand_over(progress: Progress, successor: str, cause: str) -> Generator[Note, None, None]:
    yield Note(f"{progress.reason}; {successor} took over after {cause}")


_METHODS = {
    "working_set": Method(
        "working_set", _working_set, lambda form: needs_proxes(form) or rows.obstacle(form)
    ),
    "covariance": Method(
        "covariance", _covariance, lambda form: needs_proxes(form) or covariance.obstacle(form)
    ),
    "splitting": Method("splitting", _splitting, needs_proxes),
    "interior_point": Method(
        "interior_point",
        _interior_point,
        lambda form: needs_proxes(form) or interior.obstacle(form),
    ),
}
CONVEX_METHODS = {
    # A direct solve refines its own way past nearly dependent columns.
    "direct": Method("direct", _direct, lambda form: needs_proxes(form) or direct.obstacle(form)),
    **{name: whitening(method) for name, method in _METHODS.items()},
}
