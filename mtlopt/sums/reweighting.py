"""Whether one sum is another with other weights, as along a path.

Each is lowered from its own terms, and its check reads its own form. All that the later check takes
over are the free directions and what follows from them, which depend on nothing but the variables,
the arguments and the three traits that are compared here. The terms themselves are compared for the
sake of what no bound rests on: the variables' sizes, the repair's plan, and that a minimum exists.
"""

from contextlib import suppress

from mtlopt.language.likeness import is_alike
from mtlopt.language.statement import Statement
from mtlopt.language.terms import varied
from mtlopt.sums.form import Form


def is_reweighting(later: Statement, earlier: Statement) -> bool:
    """Never beside a term that can be negative, since weights then decide if there is a minimum."""
    form = later.form
    if form.branches or not form.nonnegative or later.merged or earlier.merged:
        return False
    with suppress(Exception):  # a user's term may hold things that cannot be compared
        terms = ([varied(term, weight=1.0) for term in each.terms] for each in (later, earlier))
        return is_alike(_structure(form), _structure(earlier.form)) and is_alike(*terms)
    return False


def _structure(form: Form) -> list[object]:
    summands = [
        (s.name, s.argument, s.function.groups, s.function.separable, s.function.relative_error)
        for s in form.summands
    ]
    intercepts = [centring.intercept for centring in form.centrings]
    return [list(form.shapes.items()), form.hidden, intercepts, summands]
