"""The kernel machines in CVXPY.

The tasks' weights are R Z, with the penalty |Z|^2 / 2. R comes from the structure's definition, and
no model here reads the task kernel that the check and the fast methods use.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix
from mtlopt.core.cvxpy_backends import ReferenceSettings, conic_steps
from mtlopt.core.cvxpy_limits import ModelSize, pick_solver
from mtlopt.core.method import Progress, Steps
from mtlopt.language.structures import eigen_root
from mtlopt.linalg.couplings import TreeKernel
from mtlopt.machines.algebra.examples import Examples
from mtlopt.machines.form import Machine, Proposal

if TYPE_CHECKING:
    import cvxpy as cp

# A cost that dwarfs the multipliers changes nothing but the conditioning. If their size was badly
# guessed and this cap does matter, the check sees the gap.
_LARGEST_SCALED_COST = 1e7

#: Makes R, which may be large, once the model is known to fit.
Root = Callable[[], Matrix]
#: A scaled model, and how to read its answer.
_Model = tuple["cp.Problem", Callable[[], Proposal]]


class _Dual:
    """The loss's part of the dual, and its scale. The fast methods derive their own.

    The conjugate at -x is ridge . x^2 / 2 - target . x + width |x|_1, for lower <= x <= upper.

    Attributes:
        is_quadratic: Whether the conjugate does have that shape.
        unit: The usual size of a score.
        sensitivity: About how far each x moves for a unit of score.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine, loss = machine, machine.loss
        self.is_quadratic = loss.conjugate_pieces is not None
        square, tilt, self.width = loss.conjugate_pieces or (1.0, 0.0, 0.0)
        self.ridge, self.target = square / loss.weights, tilt - machine.centered
        self.upper, self.lower = (-loss.weights * slope for slope in loss.slopes)
        self.unit = loss.natural_scale or float(np.abs(self.target).mean()) or 1.0
        if not loss.smooth:
            jumps = self.upper - self.lower
            self.sensitivity = np.where(jumps < np.inf, jumps / self.unit, loss.weights)
        elif self.is_quadratic:
            self.sensitivity = 1 / self.ridge
        else:
            self.sensitivity = loss.curvature(machine.centered)


def reference(
    root: Root, machine: Machine, progress: Progress, settings: ReferenceSettings
) -> Steps[Proposal]:
    """Solve the dual QP; or the primal, for a linear kernel or a dual that is no QP."""
    solver, dual = pick_solver(_model_size(machine), settings.solver), _Dual(machine)
    build = _scaled_dual if dual.is_quadratic and not machine.examples.is_linear else _scaled_primal
    # Per unit of score, multipliers are about C where the fit is loose, and 1 / G_ii where tight.
    loose, R = float(dual.sensitivity.mean()), root()
    tight = 1 / (1 / loose + float(machine.examples.diagonal.mean()))
    for sensitivity in (loose, tight) if loose < 1e4 * tight else (tight, loose):
        model, read = build(dual, R, sensitivity)
        if limit := (yield from conic_steps(model, solver, progress, read)):
            return limit
    return None


def in_user_units(root: Root, machine: Machine) -> "cp.Problem":
    """The primal: on W and b for a linear kernel, else on weights w in a factor of G."""
    import cvxpy as cp

    pick_solver(_model_size(machine), None)
    needs: list[Any]
    examples, R, links = machine.examples, root(), []
    if examples.is_linear:
        free = cp.Variable((R.shape[1], examples.X.shape[1] + 1), name="Z")
        W = cp.Variable((examples.X.shape[1], examples.n_tasks), name="W")
        b = cp.Variable(examples.n_tasks, name="b")
        shared = cp.Variable(name="shared_bias") if machine.free_bias else 0
        weights = R @ free
        links = [W == weights[:, :-1].T, b == examples.constant * weights[:, -1] + shared]
        stacked = cp.hstack([W.T, cp.reshape(b, (-1, 1), order="C")])
        scores = _design(examples, 1.0) @ cp.vec(stacked, order="C")
    else:
        factor = eigen_root(_gram(examples, R))
        free = cp.Variable(factor.shape[1], name="w")
        scores = factor @ free + (cp.Variable(name="b") if machine.free_bias else 0)
    if machine.learns_margin:
        rho = cp.Variable(name="rho")
        shortfall = cp.pos(rho - cp.multiply(machine.signs, scores))
        loss, needs = machine.loss.weights @ cp.square(shortfall) - rho, []
    else:
        loss, needs = machine.loss.cvxpy(scores + machine.offset)
    return cp.Problem(cp.Minimize(cp.sum_squares(free) / 2 + loss), [*links, *needs])


def _model_size(machine: Machine) -> ModelSize:
    examples, quadratic = machine.examples, machine.loss.conjugate_pieces is not None
    if not examples.is_linear:
        return ModelSize(len(examples) ** 2, quadratic=quadratic)
    X, M = examples.X, examples.task_kernel
    per_row = (X.nnz / X.shape[0] if sp.issparse(X) else X.shape[1]) + 3
    links = M.n_tasks * (len(M.levels) if isinstance(M, TreeKernel) else M.n_tasks)
    return ModelSize(int(len(examples) * per_row) + links * (X.shape[1] + 1), quadratic=quadratic)


def _scaled_dual(dual: _Dual, R: Matrix, sensitivity: float) -> _Model:
    import cvxpy as cp

    machine, size = dual.machine, sensitivity * dual.unit
    H = sensitivity * (_gram(machine.examples, R) + np.diag(dual.ridge))
    x = cp.Variable(len(H))
    objective, constraints = cp.quad_form(x, cp.psd_wrap(H)) / 2, []
    for sign, end in ((-1, dual.lower), (1, dual.upper)):
        if len(rows := np.flatnonzero(np.isfinite(end))):
            scaled_end = np.minimum(sign * end[rows] / size, _LARGEST_SCALED_COST)
            constraints.append(sign * x[rows] <= scaled_end)
    if machine.learns_margin:
        constraints.append(machine.signs @ x == len(H))
    else:
        objective -= dual.target / dual.unit @ x
        objective += dual.width / dual.unit * cp.norm1(x) if dual.width else 0
        constraints += [cp.sum(x) == 0] if machine.free_bias else []
    return cp.Problem(cp.Minimize(objective), constraints), lambda: Proposal(size * x.value)


def _scaled_primal(dual: _Dual, R: Matrix, sensitivity: float) -> _Model:
    """Scores are in the dual's unit, and each linear feature is in a scale of its own."""
    import cvxpy as cp

    machine, examples, unit = dual.machine, dual.machine.examples, dual.unit
    needs: list[Any]
    n, T, links = len(examples), examples.n_tasks, []
    if examples.is_linear:
        design = _design(examples, examples.constant)
        squares = design.power(2).sum(axis=0).reshape(T, -1).sum(axis=0) / n
        step = 1 / np.sqrt(1 / sensitivity + squares * R.power(2).sum() / T)
        free, weights = cp.Variable((R.shape[1], len(step))), cp.Variable((T, len(step)))
        scores = (design * np.tile(step, T)).tocsr() @ cp.vec(weights, order="C")
        penalty = cp.sum_squares(cp.multiply(free, step[None] / np.sqrt(sensitivity))) / 2
        links = [weights == R @ free]
    else:
        factor = eigen_root(sensitivity * _gram(examples, R))
        free = cp.Variable(factor.shape[1])
        scores, penalty = factor @ free, cp.sum_squares(free) / 2
    scores += cp.Variable() if machine.free_bias else 0
    if machine.learns_margin:
        rho, slack = cp.Variable(), cp.Variable(n)
        given = cp.multiply(np.sqrt(sensitivity / dual.sensitivity), slack)
        meets, signs = cp.multiply(machine.signs, scores) + given >= rho, machine.signs
        loss, needs = cp.sum_squares(slack) / 2 - n * rho, []
    else:
        z, signs = cp.Variable(n), np.ones(n)
        meets = z == scores + machine.centered / unit
        most = (
            _LARGEST_SCALED_COST * sensitivity / dual.sensitivity
            if not machine.loss.smooth
            else 1.0
        )
        costs = machine.loss.weights * np.minimum(most, 1) / (sensitivity * unit**2)
        loss, needs = replace(machine.loss, weights=costs).cvxpy(z, unit)

    def read() -> Proposal:
        x = sensitivity * unit * signs * meets.dual_value
        if not examples.is_linear:
            return Proposal(x)
        return Proposal(x, np.linalg.lstsq(R.T.toarray(), unit * step * free.value)[0])

    return cp.Problem(cp.Minimize(penalty + loss), [meets, *links, *needs]), read


def _gram(examples: Examples, R: Any) -> Array:
    every = np.arange(len(examples))
    tasks, index = np.unique(examples.task, return_inverse=True)
    gram = examples.kernel(examples.inputs(every), examples.anchors(every)) + examples.constant
    gram *= (R[tasks] @ R[tasks].T).toarray()[np.ix_(index, index)]
    return (gram + gram.T) / 2


def _design(examples: Examples, constant: float) -> Matrix:
    """Row i holds (x_i, constant), in the columns of its task."""
    n = len(examples)
    rows = sp.hstack([sp.coo_array(examples.X[examples.point]), np.full((n, 1), constant)]).tocoo()
    size = rows.shape[1]
    places = rows.row, rows.col + size * examples.task[rows.row]
    return sp.csr_array((rows.data, places), shape=(n, size * examples.n_tasks))
