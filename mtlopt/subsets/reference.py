"""The reference: a mixed-integer model under SCIP, and the enumeration of supports."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from mtlopt.arrays import Array, one_of
from mtlopt.core.cvxpy_backends import solve_once
from mtlopt.core.method import Method, Note, Progress, Steps
from mtlopt.errors import option, use_default_method
from mtlopt.subsets.form import Criterion, Form, Regression
from mtlopt.subsets.repair import Incumbent, enumeration_work

if TYPE_CHECKING:
    import cvxpy as cp

_MOST_ENUMERATION_WORK = 3e11
_MOST_COMPRESSION_WORK = 1e11
_MOST_SCIP_FEATURES = 100
_MOST_SCIP_COEFFICIENTS = 100_000
# Without a time limit, SCIP gets this long: alone, and when enumeration will settle it anyway.
_SCIP_SECONDS_ALONE = 60
_SCIP_SECONDS_BEFORE_ENUMERATION = 3


def _advice() -> str:
    return f"{use_default_method()}, which proves its own bound, or fewer features"


@dataclass(frozen=True)
class Settings:
    """`solver` is "SCIP" or "enumeration", to run only that one."""

    solver: str | None = None

    def __post_init__(self) -> None:
        if self.solver not in (None, "scip"):
            one_of(self.solver, "solver", ("SCIP", "enumeration"))


def mixed_integer_model(form: Form) -> "cp.Problem":
    return _regression_model(form) if form.kind == "regression" else _criterion_model(form)


def _regression_model(form: Regression) -> "cp.Problem":
    """The perspective form: a row's ridge cost is |w_j|^2 / chosen_j."""
    import cvxpy as cp

    if not (form.lam or form.ridge):
        raise ValueError(
            "with ridge=0 and lam=0 nothing bounds W, so no mixed-integer model is exact: "
            f"give either a positive value, or use {option('solver', 'enumeration')}"
        )
    d, B = form.n_features, form.targets.matrix
    W, chosen = cp.Variable((d, B.shape[1]), name="W"), cp.Variable(d, boolean=True, name="chosen")
    cost = cp.sum_squares(form.design.rows() @ W - B) / 2
    constraints = [cp.sum(chosen) <= form.k]
    if form.lam:
        lengths = cp.norm(W, 2, axis=1)
        cost += form.lam * cp.sum(lengths)
    if form.ridge:
        squares = cp.Variable(d, nonneg=True, name="squares")
        cone = cp.hstack([2 * W, (squares - chosen)[:, None]])
        constraints.append(cp.SOC(squares + chosen, cone, axis=1))
        cost += form.ridge / 2 * cp.sum(squares)
    else:  # A longer row would alone cost more than W = 0.
        constraints.append(lengths <= form.target_squares / (2 * form.lam) * chosen)
    return cp.Problem(cp.Minimize(cost), constraints)


def _criterion_model(form: Criterion) -> "cp.Problem":
    import cvxpy as cp

    A, S = form.design.matrix, form.similarity
    chosen = cp.Variable(form.n_features, boolean=True, name="chosen")
    outer_products = np.einsum("pj,qj->pqj", A, A).reshape(S.size, -1)
    allowed = np.isin(np.arange(form.n_features), form.candidates)
    return cp.Problem(
        cp.Minimize(cp.sum_squares(S.ravel() - outer_products @ chosen)),
        [cp.sum(chosen) == form.k, chosen <= allowed],
    )


def _reference(given: Form, progress: Progress, settings: Settings) -> Steps[Array]:
    """SCIP proposes a support and enumeration proves it, each where it can.

    SCIP's status and bound are never used. So SCIP alone earns "optimal" only where the dual
    bound at its support's residual happens to be tight.
    """
    assert given.begin is not None
    form, handle = given.begin(_MOST_COMPRESSION_WORK)
    obstacles = {"SCIP": _scip_obstacle(form), "enumeration": _enumeration_obstacle(form)}
    if solver := "SCIP" if settings.solver == "scip" else settings.solver:
        obstacles = {solver: obstacles[solver]}
    usable = [name for name, obstacle in obstacles.items() if obstacle is None]
    if not usable:
        causes = ", and ".join(filter(None, obstacles.values()))
        raise ValueError(f"the reference cannot take this problem: {causes}; {_advice()}")

    yield Note(", then ".join(usable).replace("SCIP", "CVXPY with SCIP"))
    if "enumeration" not in usable:
        seconds = progress.seconds_left if math.isfinite(progress.deadline) else _SCIP_SECONDS_ALONE
        support, timed_out = _solve_with_scip(form, seconds)
        yield support
        return "SCIP's time limit" if timed_out else None
    support = form.candidates[: form.k]
    if "SCIP" in usable:
        seconds = min(progress.seconds_left / 2, _SCIP_SECONDS_BEFORE_ENUMERATION)
        support, _ = _solve_with_scip(form, seconds)
    incumbent = Incumbent(form, support, progress.tol)
    for _ in handle.exhaust(handle.whole().key, incumbent):
        yield incumbent.proposal
    yield incumbent.proposal
    return None


def _scip_obstacle(form: Form) -> str | None:
    if find_spec("pyscipopt") is None:
        return "SCIP is not installed (it is the extra mtlopt[scip])"
    d = form.n_features
    if form.kind == "regression" and not (form.ridge or form.lam):
        return "SCIP's model needs a positive ridge or lam"
    if d > _MOST_SCIP_FEATURES:
        return f"it is too big for SCIP, with {d:,} features (the limit is {_MOST_SCIP_FEATURES})"
    if (size := d * math.prod(form.dual_shape)) > _MOST_SCIP_COEFFICIENTS:
        limit = f"the limit is {_MOST_SCIP_COEFFICIENTS:,}"
        return f"it is too big for SCIP, with {size:,} coefficients ({limit})"
    return None


def _enumeration_obstacle(form: Form) -> str | None:
    if enumeration_work(form, form.root) <= _MOST_ENUMERATION_WORK:
        return None
    d, k = len(form.candidates), form.k
    digits = round(math.log10(math.comb(d, k)))
    return f"it is too big to enumerate, with about 1e{digits} ways to choose {k} of {d:,} features"


def _solve_with_scip(form: Form, seconds: float) -> tuple[Array, bool]:
    """SCIP's support, or the first k features if it has none; and whether its time ran out."""
    import cvxpy as cp

    model, began = mixed_integer_model(form), time.perf_counter()
    # CVXPY calls it a failure when the time runs out before SCIP has a point.
    with suppress(cp.SolverError):
        solve_once(model, "SCIP", {"scip_params": {"limits/time": max(seconds, 0.0)}})
    chosen, timed_out = model.var_dict["chosen"].value, time.perf_counter() - began >= seconds
    return form.candidates[: form.k] if chosen is None else np.flatnonzero(chosen > 0.5), timed_out


REFERENCE = Method("reference", _reference, settings=Settings)
