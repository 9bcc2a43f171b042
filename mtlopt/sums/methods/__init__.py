"""The fast methods for a sum of terms, each to be run alone. `auto` gives them turns."""

from dataclasses import replace

from mtlopt.core.method import Method, Note, Progress, Steps, by_name
from mtlopt.sums.form import Form
from mtlopt.sums.methods.admm import ADMM
from mtlopt.sums.methods.auto import BRANCH_AND_BOUND, guarded
from mtlopt.sums.methods.coordinate_descent import COORDINATE_DESCENT
from mtlopt.sums.methods.covariance import COVARIANCE
from mtlopt.sums.methods.direct import DIRECT
from mtlopt.sums.methods.interior_point import INTERIOR_POINT
from mtlopt.sums.methods.reductions.restriction import Separation
from mtlopt.sums.methods.reductions.whitening import Whitening
from mtlopt.sums.methods.reductions.working_sets import WorkingSetSettings, on_working_sets
from mtlopt.sums.methods.row_scales import PROJECTED_NEWTON
from mtlopt.sums.methods.semismooth_newton import SEMISMOOTH_NEWTON
from mtlopt.sums.repair import Proposal

_ADVICE = 'use method="auto", which goes on with other methods'


def _working_set(form: Form, progress: Progress, settings: WorkingSetSettings) -> Steps[Proposal]:
    """Coordinate descent where that applies, and else ADMM."""
    if not COORDINATE_DESCENT.obstacle(form):
        yield Note(f"{progress.reason}; by coordinate descent")
        own = COORDINATE_DESCENT.settings(
            rounds=settings.rounds, growth=settings.growth, least_added=settings.least_added
        )
        return (yield from COORDINATE_DESCENT.iterate(form, progress, own))
    yield Note(f"{progress.reason}; by ADMM")
    inner = on_working_sets(replace(ADMM, name="working_set"))
    return (yield from inner.iterate(form, progress, settings))


_WORKING_SET = Method(
    "working_set",
    _working_set,
    lambda form: None if Separation(form).by_rows else COORDINATE_DESCENT.obstacle(form),
    WorkingSetSettings,
)
_WHITENED = (
    COORDINATE_DESCENT,
    _WORKING_SET,
    PROJECTED_NEWTON,
    COVARIANCE,
    ADMM,
    replace(ADMM, name="splitting"),
    INTERIOR_POINT,
    SEMISMOOTH_NEWTON,
)
METHODS: dict[str, Method] = by_name(
    *(guarded(method, _ADVICE) for method in (DIRECT, *map(Whitening.around, _WHITENED))),
    BRANCH_AND_BOUND,
)
