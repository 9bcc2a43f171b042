"""The two methods that work on a linear kernel's own weights.

    newton_cg                 `optimize/primal_newton.py`, with the equations of `newton_system.py`
    dual_coordinate_descent   `optimize/dual_coordinate_descent.py`

Those files have the recurrences. Here they get a machine's data, and their points become proposals.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array
from mtlopt.core.method import Progress, Steps, translated
from mtlopt.machines.algebra.features import Features
from mtlopt.machines.form import ILL_CONDITIONED, Machine, Proposal
from mtlopt.machines.methods.common import Dual, MachineSettings, machine_method, starting_dual
from mtlopt.machines.methods.newton_system import NewtonSystem
from mtlopt.optimize.dual_coordinate_descent import DualCdSettings, dual_cd_points
from mtlopt.optimize.primal_newton import Iterate, NewtonSettings, newton_steps


@dataclass(frozen=True)
class NewtonCgSettings(NewtonSettings, MachineSettings):
    """A check follows `steps_per_check` steps, or one whose own gap is `check_margin` times tol."""

    steps_per_check: int = 5
    check_margin: float = 10.0


@dataclass(frozen=True)
class DualCoordinateSettings(DualCdSettings, MachineSettings):
    pass


def newton_on(
    machine: Machine, features: Features, start: Iterate, memory: float, settings: NewtonSettings
) -> Iterator[Iterate]:
    """Newton's iterates for the machine that has only these features."""
    dual = Dual(machine)
    system = NewtonSystem(dual, features, memory)
    yield from newton_steps(dual, system, start, settings, smooth=not dual.is_kinked)
    if dual.is_exact and not dual.is_kinked and system.condition > ILL_CONDITIONED:
        # Where huge features separate the classes, a smooth loss is as good as a constraint.
        system, zero = NewtonSystem(dual, features, memory), Iterate(0 * start.x, 0 * start.U)
        yield from newton_steps(dual, system, zero, settings, smooth=False)


def newton_from(
    x: Array, machine: Machine, progress: Progress, settings: NewtonCgSettings
) -> Iterator[Iterate]:
    """The iterates that are worth a check."""
    features, e, memory = machine.features, machine.examples, settings.memory_limit
    # Sparse or wide rows make a product with the data cheaper than one with the Gram matrices.
    stored = e.X.nnz / e.X.shape[0] if sp.issparse(e.X) else features.size
    if features.size > 300 and e.n_tasks * features.size**2 > 20 * len(e) * stored:
        memory = 0
    U = _adjoint(machine, x)
    # An ill-conditioned column's weights cannot be rebuilt from x, whose noise it magnifies.
    U[:, machine.conditioning > ILL_CONDITIONED] = 0
    for step, iterate in enumerate(
        newton_on(machine, features, Iterate(x, U), memory, settings), 1
    ):
        is_due = step % settings.steps_per_check == 0 or progress.seconds_left <= 0
        if iterate.gap <= settings.check_margin * progress.tol or is_due:
            yield iterate
    yield iterate


def _newton_cg(machine: Machine, progress: Progress, settings: NewtonCgSettings) -> Steps[Proposal]:
    for iterate in newton_from(starting_dual(machine, progress), machine, progress, settings):
        yield Proposal(iterate.x, iterate.U)
    return None


def _dual_coordinate_descent(
    machine: Machine, progress: Progress, settings: DualCoordinateSettings
) -> Steps[Proposal]:
    dual, x = Dual(machine), starting_dual(machine, progress)
    start = x, _adjoint(machine, x)
    points = dual_cd_points(dual, machine.examples, start, dual.rho, progress, settings)
    return translated(points, Proposal)


def _adjoint(machine: Machine, x: Array) -> Array:
    features = machine.features
    return features.adjoint(x) if x.any() else np.zeros((machine.examples.n_tasks, features.size))


def _unless_linear(machine: Machine) -> str | None:
    return None if machine.examples.is_linear else "it needs the linear kernel"


def _unless_linear_and_quadratic(machine: Machine) -> str | None:
    if machine.loss.conjugate_pieces is None:
        return "it needs a loss that is piecewise linear or quadratic"
    return _unless_linear(machine)


NEWTON_CG = machine_method("newton_cg", _newton_cg, NewtonCgSettings, _unless_linear)
DUAL_COORDINATE_DESCENT = machine_method(
    "dual_coordinate_descent",
    _dual_coordinate_descent,
    DualCoordinateSettings,
    _unless_linear_and_quadratic,
)
