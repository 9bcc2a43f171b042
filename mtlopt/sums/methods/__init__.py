"""The fast methods for a sum of terms, each to be run alone. `auto` gives them turns."""

from dataclasses import replace

from mtlopt.core.method import Method, by_name
from mtlopt.core.table import Entry, Table
from mtlopt.sums.methods.active_set import ACTIVE_SET
from mtlopt.sums.methods.admm import ADMM, BRANCHED_ADMM, NEWTON_ADMM
from mtlopt.sums.methods.auto import BRANCH_AND_BOUND, guarded
from mtlopt.sums.methods.coordinate_descent import COORDINATE_DESCENT
from mtlopt.sums.methods.covariance import COVARIANCE
from mtlopt.sums.methods.direct import DIRECT
from mtlopt.sums.methods.interior_branches import BRANCHED_INTERIOR_POINT
from mtlopt.sums.methods.interior_point import INTERIOR_POINT
from mtlopt.sums.methods.linear_models import DUAL_COORDINATE_DESCENT, NEWTON_CG
from mtlopt.sums.methods.low_rank.method import LOW_RANK
from mtlopt.sums.methods.proximal_newton import PROXIMAL_NEWTON
from mtlopt.sums.methods.reductions.restriction import Separation
from mtlopt.sums.methods.reductions.whitening import Whitening
from mtlopt.sums.methods.reductions.working_sets import WorkingSetSettings, on_working_sets
from mtlopt.sums.methods.row_scales import PROJECTED_NEWTON
from mtlopt.sums.methods.semismooth_newton import SEMISMOOTH_NEWTON

_ADVICE = 'use method="auto", which goes on with other methods'
_DESCENT, _ADMM = (replace(method, name="working_set") for method in (COORDINATE_DESCENT, ADMM))
_WORKING_SET = Table(
    (
        Entry(_DESCENT, lambda form: "requested, with coordinate descent", is_last=True),
        Entry(on_working_sets(_ADMM), lambda form: "requested, with ADMM"),
    )
).named(
    "working_set",
    lambda form: None if Separation(form).by_rows else COORDINATE_DESCENT.obstacle(form),
    WorkingSetSettings,
)
_WHITENED = (
    COORDINATE_DESCENT,
    _WORKING_SET,
    PROJECTED_NEWTON,
    COVARIANCE,
    LOW_RANK,
    NEWTON_CG,
    PROXIMAL_NEWTON,
    ACTIVE_SET,
    DUAL_COORDINATE_DESCENT,
    NEWTON_ADMM,
    ADMM,
    replace(ADMM, name="splitting"),
    INTERIOR_POINT,
    SEMISMOOTH_NEWTON,
)
METHODS: dict[str, Method] = by_name(
    *(guarded(method, _ADVICE) for method in (DIRECT, *map(Whitening.around, _WHITENED))),
    BRANCH_AND_BOUND,
)
#: Those that take maxima and bounds.
BRANCHED_METHODS: dict[str, Method] = by_name(
    *(
        guarded(m, _ADVICE)
        for m in (
            BRANCHED_ADMM,
            replace(BRANCHED_ADMM, name="splitting"),
            Whitening.around(BRANCHED_INTERIOR_POINT),
        )
    )
)
