"""A sum of terms as an augmented Lagrangian, for `augmented_newton` (Li, Sun and Toh, 2018).

With z_i = A_i x + c_i + y_i / rho_i, and v_i the prox of w_i f_i / rho_i there,

    gradient = sum_i A_i' rho_i (z_i - v_i)        Hessian = sum_i A_i' rho_i (I - J_i) A_i

J_i is the prox's derivative. It is taken by differences, so a function needs nothing but its prox.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array, Matrix
from mtlopt.core.method import Method, Progress, Steps
from mtlopt.linalg.least_squares import NormalEquations, densified_if_full
from mtlopt.optimize.augmented_newton import Line, augmented_newton
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.consensus import structured
from mtlopt.sums.methods.projections import ravelled_adjoint, unit_basis
from mtlopt.sums.methods.requirements import PositiveSettings
from mtlopt.sums.methods.scales import Scales
from mtlopt.sums.repair import Proposal

_MOST_RHO, _LEAST_RHO = 1e5, 1e-6
_MOST_COUPLED_UNKNOWNS, _MOST_PROXES, _MOST_FLOPS = 1500, 400, 3e9


@dataclass(frozen=True)
class NewtonSettings(PositiveSettings):
    """`rounds` is the most updates of the multipliers."""

    rounds: int = 30


def obstacle(form: Form) -> str | None:
    unknowns = sum(math.prod(shape) for shape in form.shapes.values())
    T = max(shape[-1] for shape in form.shapes.values())
    is_apart = all(
        s.function.separable == "entry"
        and all(m.per_task or m.intercepts for m, _ in s.argument.routes)
        for s in form.summands
    )
    forming = sum(s.argument.nonzeros for s in form.summands) * unknowns / T
    is_affordable = (
        (unknowns <= _MOST_COUPLED_UNKNOWNS or (is_apart and unknowns**3 / T**2 <= _MOST_FLOPS))
        and forming <= _MOST_FLOPS
        and all(_positions(s).shape[1] <= _MOST_PROXES for s in form.summands)
    )
    return None if is_affordable else "its steps would be too costly"


def _iterate(form: Form, progress: Progress, settings: NewtonSettings) -> Steps[Proposal]:
    lagrangian, rounds = _Lagrangian(form, centred(form, progress.start)), 0
    for ends_round in augmented_newton(lagrangian):
        if ends_round or progress.seconds_left <= 0:
            yield lagrangian.proposal()
            if (rounds := rounds + 1) == settings.rounds:
                break
    return f"{rounds} rounds"


class _Lagrangian:
    def __init__(self, form: Form, x: dict[str, Array]) -> None:
        self.form, self.x, self.rho = form, x, 1.0
        scales, (basis, self._ends) = Scales(form), unit_basis(form.shapes)
        self._scaling = {s: np.multiply(*scales.of_argument(s)) for s in form.summands}
        rows = [summand.argument.matrix(basis, int(self._ends[-1])) for summand in form.summands]
        self._A = densified_if_full(sp.vstack([*rows, sp.eye_array(self._ends[-1])], format="csr"))
        every = [np.broadcast_to(rho, s.argument.shape) for s, rho in self._scaling.items()]
        #: The Hessian's diagonal if every entry were held, which is what makes units comparable.
        self._diagonal = (self._A * self._A).T @ np.concatenate(
            [*every, np.zeros(self._ends[-1])], None
        )
        self._diagonal[self._diagonal == 0] = 1.0
        self._multipliers = {s: np.zeros(s.argument.shape) for s in form.summands}
        self._refresh()
        self._first = self._slope_norm

    def stationarity(self) -> tuple[float, float]:
        # The duals carry the rounding of z, times rho.
        noise = EPSILON * (self._dual_norm + self.rho * self._primal_norm)
        return self._slope_norm, max(1e-4 * self._first, noise)

    def newton_line(self) -> Line:
        weights = [self._curvature(summand) for summand in self.form.summands]
        # Along a flat valley, this much damping still takes a long step.
        damping = max(1e-12 * self.rho, 1e-6 * self._slope_norm / self._primal_norm)
        weights.append(sp.diags_array(damping * self._diagonal))
        step = -NormalEquations(self._A, sp.block_diag(weights, format="csr")).solve(self._gradient)
        pieces = zip(self.form.shapes.items(), np.split(step, self._ends[:-1]), strict=True)
        direction = {name: piece.reshape(shape) for (name, shape), piece in pieces}
        images = {s: s.argument.linear(direction) for s in self.form.summands}

        def slope(t: float) -> tuple[float, None]:
            pairs = ((self._dual(s, self._z[s] + t * image), image) for s, image in images.items())
            return float(sum(np.vdot(*pair) for pair in pairs)), None

        def move(t: float) -> None:
            self.x = {name: value + t * direction[name] for name, value in self.x.items()}
            self._refresh()

        return Line(slope, move)

    def max_rho(self) -> float:
        return max(_MOST_RHO * self._dual_norm / self._primal_norm, _LEAST_RHO)

    def recenter(self, rho: float) -> None:
        self._multipliers, self.rho = self._duals, rho
        self._refresh()
        self._first = self._slope_norm

    def proposal(self) -> Proposal:
        proxes = {summand: self._prox(summand, z) for summand, z in self._z.items()}
        return Proposal(structured(self.x, proxes), {s.name: y for s, y in self._duals.items()})

    def _refresh(self) -> None:
        self._z = {
            s: s.argument(self.x) + y / (self.rho * self._scaling[s])
            for s, y in self._multipliers.items()
        }
        self._duals = {summand: self._dual(summand, z) for summand, z in self._z.items()}
        self._gradient = ravelled_adjoint(self.form, self._duals)
        self._slope_norm = math.sqrt(self._gradient**2 @ (1 / self._diagonal))
        self._dual_norm = math.sqrt(
            sum(np.sum(y**2 / self._scaling[s]) for s, y in self._duals.items())
        )
        flat = np.concatenate(list(self.x.values()), axis=None)
        self._primal_norm = math.sqrt(flat**2 @ self._diagonal) or self._dual_norm or 1.0

    def _prox(self, summand: Summand, z: Array) -> Array:
        return summand.function.prox(z, summand.weight / (self.rho * self._scaling[summand]))

    def _dual(self, summand: Summand, z: Array) -> Array:
        return self.rho * self._scaling[summand] * (z - self._prox(summand, z))

    def _curvature(self, summand: Summand) -> Matrix:
        """rho (I - J). One difference moves an entry of every piece that the function separates."""
        z, positions = self._z[summand], _positions(summand)
        excess, rho = z - self._prox(summand, z), np.broadcast_to(self._scaling[summand], z.shape)
        # Small beside the kinks' spacing, and large beside the rounding of z.
        scale = np.sqrt(np.mean(rho * z**2) / rho) + np.abs(z)
        h = np.maximum(1e-5 * np.sqrt(np.mean(rho * excess**2) / rho), 1e-10 * scale) + (scale == 0)
        blocks = np.empty((*positions.shape, positions.shape[1]))
        for k, moved in enumerate(positions.T):
            nudged = z.copy()
            nudged.ravel()[moved] += h.ravel()[moved]
            change = (nudged - self._prox(summand, nudged) - excess).ravel()
            change[np.abs(change) <= 16 * EPSILON * scale.ravel()] = 0.0
            blocks[:, :, k] = change[positions] / (nudged - z).ravel()[moved, None]
        values, vectors = np.linalg.eigh((blocks + blocks.mT) / 2)
        blocks = (vectors * np.clip(values, 0, 1)[:, None]) @ vectors.mT
        blocks *= self.rho * rho.ravel()[positions][:, :, None]
        rows, columns = np.broadcast_arrays(positions[:, :, None], positions[:, None])
        return sp.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (z.size, z.size))


def _positions(summand: Summand) -> Array:
    """The ravelled positions in each piece that the function is a sum over, a piece to a row."""
    shape = summand.argument.shape
    every = np.arange(math.prod(shape)).reshape(shape)
    pieces = {"entry": every.reshape(-1, 1), "row": every, "column": every.T}
    return pieces.get(summand.function.separable or "", every.reshape(1, -1))


SEMISMOOTH_NEWTON = Method("semismooth_newton", _iterate, obstacle, NewtonSettings)
