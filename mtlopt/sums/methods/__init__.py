"""The methods for a sum of terms, and the choice among them."""

from dataclasses import replace
from typing import Any

from mtlopt.core.method import Choice, Method, Progress, Steps, interruptible
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.methods import convex, row_budget
from mtlopt.sums.methods.constant_columns import without_constant_columns
from mtlopt.sums.methods.distant import without_distant
from mtlopt.sums.repair import Proposal
from mtlopt.threads import one_blas_pool


def _start(form: Form, progress: Progress) -> Proposal:
    return Proposal(centred(form, progress.start))


def _in_one_pool(method: Method) -> Method:
    """These methods alternate between NumPy's products and SciPy's small factorisations."""

    def iterate(form: Form, progress: Progress, settings: Any) -> Steps:
        with one_blas_pool():
            return (yield from method.iterate(form, progress, settings))

    return replace(method, iterate=iterate)


METHODS: dict[str, Method] = {
    name: _in_one_pool(interruptible(without_distant(without_constant_columns(method)), _start))
    for name, method in convex.CONVEX_METHODS.items()
} | {
    "branch_and_bound": Method(
        "branch_and_bound",
        lambda given, progress, settings: row_budget.search(
            given, progress, convex.fastest, settings.nodes
        ),
        row_budget.needs_budget,
        row_budget.SearchSettings,
    ),
}


def choose(form: Form) -> Choice:
    if (budget := form.budget) is not None:
        return Choice("branch_and_bound", f"{budget.term} is not convex")
    return convex.choose(form)
