"""Multi-task kernel machines."""

from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import one_of, positive_number
from mtlopt.core.problem import Problem, Recipe, with_recipe
from mtlopt.data.tasks import Tasks
from mtlopt.errors import UnboundedError
from mtlopt.formulations.losses import LossChoice, entrywise_loss, loss_kind, named_loss
from mtlopt.formulations.registry import formulation
from mtlopt.language.expressions import Block
from mtlopt.language.loss import counted_targets, entry_formula, entry_function
from mtlopt.language.structures import Star
from mtlopt.linalg.kernels import Linear
from mtlopt.machines.form import Machine
from mtlopt.machines.program import MachineProgram, examples_of
from mtlopt.memory import require_memory

_LINEAR, _STAR = Linear(), Star(1.0)

_LEARNT_MARGIN = (
    "- rho + C/2 * sum_i max(0, rho - y_i f(x_i))^2",
    r"- \rho + \frac{C}{2} \sum_i \max(0,\, \rho - y_i f(x_i))^2",
)


@formulation("machine")
def kernel_machine(
    data: Tasks,
    loss: LossChoice = "squared",
    C: float = 1.0,
    kernel: Any = _LINEAR,
    structure: Any = _STAR,
    bias: str | None = None,
    **parameters: Any,
) -> Problem:
    """A multi-task kernel machine with any loss: Omega(w) + C sum_i loss(y_i, f(x_i)).

    Omega is the structure's penalty. The solution holds "alpha" (shaped like y), "b" (a bias for
    each task) and, for a linear kernel, "W".

    Args:
        data: The tasks.
        loss: "squared" (kernel ridge), "huber", "epsilon" (support vector regression) or
            "quantile"; for counts "poisson", which predicts exp f; for two classes "logistic",
            "hinge" or "squared_hinge". Or your own subclass of `Loss`, or an instance of it.
        C: The weight of the loss. Sample weights multiply it.
        kernel: As for `frmtl`.
        structure: As for `frmtl`.
        bias: As for `rmtl`. Left out, it is "shared" in a regression, so that the target's level
            is not penalised, and "penalized" for two classes.
        **parameters: The loss's own: `delta`, `epsilon`, `tau`, `power` or `dispersion`.
    """
    if bias is None:
        bias = "penalized" if loss_kind(entrywise_loss(loss)).classifies else "shared"
    problem = Problem(_program(data, loss, C, kernel, structure, bias, parameters))
    return with_recipe(problem, Recipe("", "machine", {"bias": bias}, {}))


@formulation("machine")
def frmtl(
    data: Tasks,
    C: float = 1.0,
    kernel: Any = _LINEAR,
    structure: Any = _STAR,
    bias: str = "penalized",
) -> Problem:
    """Fast regularised multi-task learning (Shi, Wang, Xu and Wang, 2017), as we reconstruct it.

    Minimises Omega(w) - rho + C/2 sum_i max(0, rho - y_i f(x_i))^2, where Omega is the
    structure's penalty. The optimum is negative. The solution holds "alpha" (shaped like y, on
    the simplex), "rho", "b" (a bias for each task) and, for a linear kernel, "W".

    Args:
        data: Tasks with two classes.
        C: The weight of the loss. Sample weights multiply it.
        kernel: `Linear()`, `RBF(gamma)`, `Polynomial(degree)`, `Precomputed()` or a function
            `k(X, Z)` that returns a block of kernel values.
        structure: `Star(lam)`, `Tree(tree, lam)`, `Graph(graph, lam)` or a T x T task kernel.
        bias: "penalized" treats each task's bias as one more weight; "none" has no bias.
    """
    if bias == "shared":
        raise ValueError('bias "shared" is for rmtl only: frmtl takes "penalized" or "none"')
    one_of(bias, "bias", ["penalized", "none"])
    svm = _program(data, "squared_hinge", positive_number(C, "C") / 2, kernel, structure, bias, {})
    return Problem(replace(svm, form=replace(svm.form, learns_margin=True), written=_LEARNT_MARGIN))


@formulation("machine")
def rmtl(
    data: Tasks,
    C: float = 1.0,
    kernel: Any = _LINEAR,
    structure: Any = _STAR,
    bias: str = "penalized",
) -> Problem:
    """Regularised multi-task learning: Omega(w) + C sum_i max(0, 1 - y_i f(x_i)).

    Omega is the structure's penalty. The solution holds "alpha" (shaped like y, between 0 and
    C), "b" (a bias for each task) and, for a linear kernel, "W".

    Args:
        data: Tasks with two classes.
        C: The weight of the loss. Sample weights multiply it.
        kernel: As for `frmtl`.
        structure: As for `frmtl`.
        bias: "penalized" or "none", as for `frmtl`; or "shared", one free bias for all tasks,
            which is LIBSVM's problem on the multi-task kernel.
    """
    return Problem(_program(data, "hinge", C, kernel, structure, bias, {}))


def _program(
    data: Tasks,
    choice: LossChoice,
    C: float,
    kernel: Any,
    structure: Any,
    bias: str,
    given: dict[str, Any],
) -> MachineProgram:
    choice = entrywise_loss(choice)
    is_free = one_of(bias, "bias", ["penalized", "none", "shared"]) == "shared"
    examples, slot, cost = examples_of(data, C, kernel, structure, bias)
    if examples.is_linear:
        require_memory({"W": (data.n_features, data.n_tasks)})
    loss = named_loss(choice, data, Block("f"), False, given)
    if loss.reduce != "sum":
        raise ValueError(f"a kernel machine sums its loss: put {loss.name}'s mean into C")
    function, offset = entry_function(loss, slot, examples.task, cost)
    if is_free and not function.attained and any(map(np.all, function.recession(slot.shape))):
        raise UnboundedError(
            f"the data has {function.separation[0]}, so a shared bias runs off: penalise it"
        )
    signs = counted_targets(loss)[1].ravel()[slot] if loss.classifies else np.ones(len(slot))
    form = Machine(examples, function, offset, signs, slot, data.y.shape, is_free)
    text, latex = entry_formula(loss)
    written = f"+ C * sum_i {text}", rf"+ C \sum_i {latex}"
    link = None if loss.link == "identity" else loss.link
    kind = type(loss).__name__
    tau = None if loss.quantile_level is None else np.full(data.n_tasks, loss.quantile_level)
    return MachineProgram(form, data.schema, structure, loss.classes, written, link, kind, tau)
