"""What `method="auto"` runs on a sum of terms: the entries that suit it, in turn."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mtlopt.core.method import Method, Note, Progress, Steps, interruptible
from mtlopt.core.table import Entry, Table
from mtlopt.sums.form import Form
from mtlopt.sums.methods import covariance, direct, interior_point, linear_models, row_budget, rows
from mtlopt.sums.methods.active_set import ACTIVE_SET, suits_active_sets
from mtlopt.sums.methods.admm import ADMM, BRANCHED_ADMM, NEWTON_ADMM
from mtlopt.sums.methods.coordinate_descent import COORDINATE_DESCENT
from mtlopt.sums.methods.fallback import fallback
from mtlopt.sums.methods.interior_branches import BRANCHED_INTERIOR_POINT
from mtlopt.sums.methods.low_rank.method import WHILE_LOW_RANK, affordable_rank
from mtlopt.sums.methods.newton_model import is_worth_a_model
from mtlopt.sums.methods.proximal_newton import PROXIMAL_NEWTON
from mtlopt.sums.methods.reductions.constant_columns import ConstantColumns
from mtlopt.sums.methods.reductions.distant import DistantBounds
from mtlopt.sums.methods.reductions.restriction import Separation
from mtlopt.sums.methods.reductions.whitening import Whitening
from mtlopt.sums.methods.reductions.working_sets import on_working_sets
from mtlopt.sums.methods.requirements import needs_proxes
from mtlopt.sums.methods.row_scales import PROJECTED_NEWTON
from mtlopt.sums.methods.score_system import inner_design
from mtlopt.sums.methods.semismooth_newton import SEMISMOOTH_NEWTON
from mtlopt.sums.repair import Proposal
from mtlopt.threads import one_blas_pool

# In the flops of one interior-point step: where those steps go first under a loss that ADMM finds
# hard, and where they end sooner than several smaller problems would.
_CHEAP_STEP, _TOO_CHEAP_TO_SHRINK = 1e9, 2e8
# ADMM gets about as long as interior-point steps would take: so many iterations, and one more for
# so many of a step's flops.
_FIRST_ITERATIONS, _FLOPS_PER_ITERATION, _MOST_ITERATIONS = 200, 5e6, 100_000
# An interior-point step works on each branch apart, and ADMM on all of a loss's tasks together.
_FEW_BRANCHES, _ITERATIONS_PER_BRANCH = 8, 40
# From so many rows of W, and more than a task has samples, most are likely to stay zero.
_MANY_ROWS = 1000
# On a block so small that only a lower rank would pay, ADMM is about as quick.
_LEAST_RANK = 60
_STALLED = "centre and rescale the data, or ask for a larger tol; run check_term on your own terms"


def _all_quadratic(form: Form) -> str | None:
    return "every term is quadratic" if direct.is_cheap(form) else None


def _large_and_sparse(form: Form) -> str | None:
    is_large = linear_models.is_large_and_sparse(form)
    return "X is large and sparse, and the penalties are quadratic" if is_large else None


def _large_and_kinked(form: Form) -> str | None:
    return None if all(s.function.smooth for s in form.summands) else _large_and_sparse(form)


def _large_and_costly(form: Form) -> str | None:
    return reason if (reason := _large_and_sparse(form)) and not _kinked_loss(form) else None


def _large_lasso(form: Form) -> str | None:
    is_large = linear_models.is_large_and_sparse(form) and not PROXIMAL_NEWTON.obstacle(form)
    return "X is large and sparse, and nothing couples the tasks" if is_large else None


def _own_constraints(form: Form) -> str | None:
    reason = "the loss is smooth, and each constraint lies within one task"
    return reason if suits_active_sets(form) else None


def _kinked_loss(form: Form) -> str | None:
    return _cheap_steps(form, "smooth", "is not smooth")


def _loss_without_prox(form: Form) -> str | None:
    return None if _kinked_loss(form) else _cheap_steps(form, "has_prox", "has no prox")


def _cheap_steps(form: Form, trait: str, lack: str) -> str | None:
    losses = (
        s
        for s in form.summands
        if any(outer.per_task for outer, _ in s.argument.routes) or inner_design(s.argument)
    )
    if loss := next((s for s in losses if not getattr(s.function, trait)), None):
        is_cheap = interior_point.flops(form) <= _CHEAP_STEP
        return f"{loss.term} {lack}, and Newton steps are cheap" if is_cheap else None
    return None


def _few_features(form: Form) -> str | None:
    reason = "the loss is squared, and few features share a covariance"
    return reason if covariance.suits(form) else None


def _large_block(form: Form) -> str | None:
    reason = "the loss is smooth, and a large block is under a nuclear norm"
    return reason if affordable_rank(form) >= _LEAST_RANK else None


def _sparse_rows(form: Form) -> str | None:
    is_sparse = any(not summand.function.smooth for summand in form.summands)
    return "the loss is smooth, and the penalties are sparse and separable" if is_sparse else None


def _passes(form: Form) -> dict[str, int]:
    """Coordinate descent crawls on ill-conditioned data, which ADMM's exact fit does not mind."""
    predictions = max(math.prod(s.argument.shape) for s in form.summands if s.argument.routes)
    return {"passes": 150 if predictions >= max(map(math.prod, form.shapes.values())) else 5000}


def _wide(form: Form) -> str | None:
    if not (whole := Separation(form)).by_rows or not whole.loss.function.smooth:
        return None
    d, T = whole.fit.block.shape
    is_wide = d >= _MANY_ROWS and d * T > math.prod(whole.loss.argument.shape)
    return "on working sets, as the penalties separate over many rows" if is_wide else None


def _many_predictions(form: Form) -> str | None:
    reason = "the loss is smooth, and has many predictions from few features"
    return reason if any(map(is_worth_a_model, form.summands)) else None


def _any_sum(form: Form) -> str:
    if not direct.obstacle(form):
        return "every term is quadratic, and ADMM needs no factorisation of the whole system"
    return rows.obstacle(form) or "it fits the data exactly in each step"


def _exact_proxes(form: Form) -> str:
    return "it finds the multipliers of the maxima and bounds exactly in each step"


def _kinked_in_few_branches(form: Form) -> str | None:
    return _kinked_loss(form) if len(form.branches) <= _FEW_BRANCHES else None


def _by_branches(form: Form) -> dict[str, int]:
    return {"iterations": _FIRST_ITERATIONS + _ITERATIONS_PER_BRANCH * len(form.branches)}


def _newton_untried(reason: Callable[[Form], str]) -> Callable[[Form], str | None]:
    return lambda form: (
        None if _kinked_in_few_branches(form) or interior_point.obstacle(form) else reason(form)
    )


def _costly_steps(form: Form) -> str | None:
    is_costly = interior_point.flops(form) > _TOO_CHEAP_TO_SHRINK and not _wide(form)
    return "on working sets of the rows and samples that matter" if is_costly else None


def _untried(reason: Callable[[Form], str]) -> Callable[[Form], str | None]:
    """Only if interior-point steps are affordable, and have not had their turn."""
    return lambda form: (
        None
        if _kinked_loss(form) or _loss_without_prox(form) or interior_point.obstacle(form)
        else reason(form)
    )


def _as_long_as_newton_steps(form: Form) -> dict[str, int]:
    more = interior_point.flops(form) / _FLOPS_PER_ITERATION
    return {"iterations": _FIRST_ITERATIONS + int(min(more, _MOST_ITERATIONS))}


def _turn(method: Method, reason: Any, budget: Any = lambda form: {}) -> Entry[Form, Proposal]:
    return Entry(Whitening.around(method), reason, budget)


# Its conditions below imply that it applies, and cost less to test than its obstacle.
_INTERIOR = replace(interior_point.INTERIOR_POINT, obstacle=needs_proxes)
_FIRST = _turn(_INTERIOR, _kinked_loss)
_LAST = (
    _turn(ADMM, _untried(_any_sum), _as_long_as_newton_steps),
    _turn(_INTERIOR, _untried(lambda form: "ADMM has left the gap open")),
    _turn(ADMM, _any_sum, lambda form: {"iterations": 600}),
    _turn(SEMISMOOTH_NEWTON, lambda form: "the gap is still open, and the problem is small"),
    _turn(ADMM, _any_sum),
)
_BRIEF_ADMM = _turn(ADMM, _any_sum, lambda form: {"iterations": _FIRST_ITERATIONS})
_MODELLED = (
    _turn(NEWTON_ADMM, _many_predictions, lambda form: {"iterations": 3 * _FIRST_ITERATIONS}),
    _turn(NEWTON_ADMM, _many_predictions, _as_long_as_newton_steps),
)
_SMALLER = Table((_FIRST, *_MODELLED, _BRIEF_ADMM, *_LAST))
_ON_SUBSETS = on_working_sets(
    Method("admm", lambda form, progress, _: _SMALLER.method(form).run(form, progress))
)
_FEW_PASSES, _FEW_PRODUCTS = {"max_passes": 300}, {"max_products": 4000}
_FEW_STEPS = {"max_steps": 100}
_SHRINKING = {"rounds": 12, "least_added": 30, "most_rows": 0.5, "patience": 6}

CONVEX: Table[Form, Proposal] = Table(
    (
        Entry(linear_models.DUAL_COORDINATE_DESCENT, _large_and_kinked, lambda form: _FEW_PASSES),
        Entry(linear_models.NEWTON_CG, _large_and_costly, lambda form: _FEW_PRODUCTS),
        Entry(direct.DIRECT, _all_quadratic),  # it refines its way past nearly dependent columns
        _FIRST,
        Entry(replace(ACTIVE_SET, obstacle=needs_proxes), _own_constraints),
        _turn(
            replace(PROXIMAL_NEWTON, obstacle=needs_proxes), _large_lasso, lambda form: _FEW_STEPS
        ),
        _turn(covariance.COVARIANCE, _few_features),
        Entry(WHILE_LOW_RANK, _large_block, lambda form: {"gradients": 800}),
        _turn(PROJECTED_NEWTON, _sparse_rows),
        _turn(COORDINATE_DESCENT, _sparse_rows, _passes),
        _turn(_INTERIOR, _loss_without_prox),
        _turn(_ON_SUBSETS, _wide),
        *_MODELLED,
        _BRIEF_ADMM,
        _turn(_ON_SUBSETS, _costly_steps, lambda form: _SHRINKING),
        *_LAST,
    )
)

_BRANCHED_INTERIOR = replace(BRANCHED_INTERIOR_POINT, obstacle=needs_proxes)
BRANCHED: Table[Form, Proposal] = Table(
    (
        _turn(_BRANCHED_INTERIOR, _kinked_in_few_branches),
        Entry(BRANCHED_ADMM, _exact_proxes, _by_branches),
        Entry(BRANCHED_ADMM, _newton_untried(_exact_proxes), _as_long_as_newton_steps),
        _turn(_BRANCHED_INTERIOR, _newton_untried(lambda form: "ADMM has left the gap open")),
        Entry(BRANCHED_ADMM, _exact_proxes),
    )
)


def guarded(method: Method[Form, Proposal], advice: str = _STALLED) -> Method[Form, Proposal]:
    """With the reductions that every method needs, under the time limit. It reports a stall."""
    inner = interruptible(DistantBounds.around(ConstantColumns.around(method)), fallback)

    def iterate(form: Form, progress: Progress, settings: object) -> Steps[Proposal]:
        with one_blas_pool():  # they alternate between NumPy's products and SciPy's factorisations
            limit = yield from inner.iterate(form, progress, settings)
        if limit is None:
            yield Note(f"{progress.reason}; its steps stalled: {advice}")
        return limit

    return replace(
        method, iterate=iterate, obstacle=lambda form: needs_proxes(form) or method.obstacle(form)
    )


def _branch_and_bound(
    given: row_budget.Budgeted, progress: Progress, settings: row_budget.SearchSettings
) -> Steps[Proposal]:
    from mtlopt.sums.methods.best_subset import search  # loads much of `subsets`

    return search(given, progress, lambda form, inner: auto(form).run(form, inner), settings.nodes)


BRANCH_AND_BOUND: Method[Any, Proposal] = Method(
    "branch_and_bound", _branch_and_bound, row_budget.needs_budget, row_budget.SearchSettings
)


def auto(form: Form, *first: Entry[Form, Proposal]) -> Method[Any, Proposal]:
    """`first` takes its turn before the table's own entries."""
    if (budget := form.budget) is not None:
        search = replace(BRANCH_AND_BOUND, obstacle=lambda given: None)
        return Table((Entry(search, lambda given: f"{budget.term} is not convex"),)).method(form)
    if cause := needs_proxes(form):
        raise ValueError(f'{cause}: add what it lacks, or use method="reference"')
    return Table(
        BRANCHED.entries if form.branches else (*first, *CONVEX.entries), (guarded,)
    ).method(form)
