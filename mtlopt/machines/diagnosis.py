"""Answers to a kernel machine: an alpha by its dual value, and a `Solution` by its model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from mtlopt.arrays import EPSILON, Array
from mtlopt.core.evidence import Evidence, combined
from mtlopt.core.isolation import detached
from mtlopt.core.solution import Solution
from mtlopt.language.structures import Graph, Star, Tree, task_kernel
from mtlopt.linalg.couplings import DenseKernel
from mtlopt.linalg.kernels import RBF
from mtlopt.machines.check import Check
from mtlopt.machines.form import Machine, Proposal
from mtlopt.machines.hints.held_model import MODEL, judged_model
from mtlopt.machines.methods.common import Dual, implied_scores
from mtlopt.machines.program import MachineProgram
from mtlopt.machines.repair import Repair
from mtlopt.optimize.dual_qp import dual_box
from mtlopt.verification.candidates import named, picked
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Rival, Violation
from mtlopt.verification.violations import beyond_box

_MOST_DENSE_TASKS = 256
_MOST_FITTED_EXAMPLES = 100
# A check of a large machine does not evaluate the whole kernel.
_READS_OF_A_SAMPLE = 2000
_LOG_MULTIPLES = np.linspace(-8, 8, 17)
# An entry this near a bound, as a share of the largest entry, is on it.
_ON_BOUND = 1e-6
# A task kernel may be asymmetric or indefinite by 1e-11 of its norm, which its root leaves out.
_COUPLING_ROUNDING = 1e-9


class MachineExaminer(Examiner[MachineProgram]):
    form: Machine

    def read(self, candidate: Any) -> Answer:
        answer = picked(named(candidate, ["alpha"], "alpha"), {"alpha": self.form.shape})
        if isinstance(candidate, Solution):
            answer |= {name: candidate[name] for name in MODEL if name in candidate.values}
        return answer

    def assess(self, answer: Answer, tol: float) -> Assessment:
        given, dual = answer["alpha"], self.program.read_alpha(answer["alpha"])
        feasible = Repair(detached(self.form)).feasible(dual)
        if (model := judged_model(self.form, answer, feasible)).point:
            doubt = 2 * model.primal.error
            return Assessment(
                model.objective, values=answer, doubt=doubt, exact_fit=model.exact_fit
            )
        repaired, evidence = self.form.alpha(feasible), self._judged(dual, feasible)
        # The equalities' own terms are all of alpha.
        size = max(np.abs(given).sum(), np.abs(repaired).sum()) or 1.0
        miss = max(
            float(np.abs(given - repaired).sum() / size),
            beyond_box(dual, *dual_box(self.form.loss)),
            self._worth(_beyond_rounding(dual, feasible), evidence.bound, tol),
        )
        violation = Violation(miss, self._broken(given))
        doubt = 2 * evidence.dual.error + self._cost_of_rounding(feasible)
        return Assessment(
            evidence.objective,
            evidence.bound,
            self.program.values(evidence.point) if evidence.point else {},
            (violation,),
            is_dual=True,
            doubt=doubt if math.isfinite(evidence.bound) else 0.0,
            exact_fit=evidence.exact_fit and not dual.any(),
        )

    def size(self, answer: Answer) -> float:
        return answer["alpha"].size * min(answer["alpha"].size, _READS_OF_A_SAMPLE)

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        """How far one projected coordinate step would move alpha, relative to the optimum's."""
        x, dual = self.program.read_alpha(own.values["alpha"]), Dual(self.form)
        scores = implied_scores(self.form, x)
        if not dual.is_exact:
            dual.model_at(scores + Repair(detached(self.form)).best_bias(scores))
        slopes = _slopes(dual, x, scores, np.arange(len(x)))
        curvature = np.maximum(self.form.examples.diagonal + dual.ridge, np.finfo(float).tiny)
        slack = np.where(slopes > 0, x - dual.lower, dual.upper - x)
        moves = np.minimum(np.maximum(dual.violations(x, slopes), 0), slack * curvature) / curvature
        return {"alpha": float(np.linalg.norm(moves) / (np.linalg.norm(best["alpha"]) or 1.0))}

    def discrepancy(self) -> str | None:
        root, M = self.program.task_root(), self.form.examples.task_kernel
        probe = np.random.default_rng(0).standard_normal(M.n_tasks)
        error = np.abs(M @ probe - root @ (root.T @ probe)).max()
        # A graph's root is from an eigendecomposition, which is off by its condition number.
        condition = float(M.precision.diagonal().max()) if hasattr(M, "precision") else 1.0
        if error <= _COUPLING_ROUNDING * condition * M.absolute(np.abs(probe)).max():
            return None
        return "The task kernel that the solver uses is not the one that the structure defines."

    def rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        program, form, x = self.program, self.form, self.program.read_alpha(answer["alpha"])
        alpha = form.signs * x
        if program.classes is None:
            negated = {"alpha": -answer["alpha"]}
            yield Rival("negated alpha", "once its sign is changed", program, negated)
        elif alpha.min() < 0 < alpha.max():
            bare = {"alpha": form.in_user_order(x)}
            yield Rival("signed alpha", "once the labels' signs are taken off it", program, bare)
        if form.learns_margin and alpha.sum() > 0 and not math.isclose(alpha.sum(), 1):
            scaled = {"alpha": answer["alpha"] / alpha.sum()}
            yield Rival("not normalised", "once it is scaled to sum to 1", program, scaled)
        if self._is_level(x):
            return
        yield from self._misreadings(answer)
        for name, vary in self._parameters().items():
            if name == "C" and not form.loss.smooth:
                multiple = _upper_bound(_shares_of_bounds(form, x))
            else:
                multiple = _best_multiple(vary, x)
            if multiple is not None and abs(multiple - 1) > 2e-3:
                cause = "task coupling" if name == "lam" else f"wrong {name}"
                what = "the task coupling lam" if name == "lam" else name
                text = f"for {what} x {multiple:.4g}"
                yield Rival(cause, text, vary(multiple), answer, {name: multiple})

    def suspects(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        yield from super().suspects(answer, own)
        if self._is_level(self.program.read_alpha(answer["alpha"])):
            return
        for name, vary in self._parameters().items():
            for multiple in (2, 0.5, *[1 / answer["alpha"].size] * (name == "C")):
                yield Rival(f"wrong {name}", f"for {name} x {multiple:.4g}", vary(multiple), answer)

    def _judged(self, dual: Array, feasible: Array) -> Evidence:
        """The repair guesses at further digits, and the alpha may be better without them."""
        evidence = self.program.judge(Proposal(dual))
        if (read := evidence.witness) and not read.low.any() and (read.dual == feasible).all():
            return evidence
        as_given = Proposal(feasible, low=0 * feasible)  # which asks for twice the precision
        scalars = Repair(detached(self.form)).best_scalars
        return combined(evidence, Check(self.form)(as_given, scalars))

    def _cost_of_rounding(self, x: Array) -> float:
        """The most that the last bits d of x take from an optimal dual value: d'G d / 2."""
        mass = np.abs(x).sum() if self.form.learns_margin else 1.0
        return self._most_energy(EPSILON * x / mass)

    def _most_energy(self, move: Array) -> float:
        return float((np.abs(move) @ np.sqrt(np.abs(self.form.examples.diagonal))) ** 2 / 2)

    def _worth(self, move: Array, value: float, tol: float) -> float:
        """The share of the dual value that a move changes by its curvature.

        On a long row, a move that is negligible beside the other entries changes the whole model.
        """
        if (energy := self._most_energy(move)) > tol**2 * abs(value):
            energy = abs(float(move @ implied_scores(self.form, move))) / 2
        return float(energy / max(abs(value), energy)) if energy else 0.0

    def _is_level(self, x: Array) -> bool:
        """A level alpha, where most solvers start, is optimal for any problem with a small C."""
        shares = self.form.signs * x / self.form.loss.weights
        return bool(np.std(shares) <= 0.2 * np.abs(shares).mean())

    def _broken(self, given: Array) -> str:
        """The worst of the ways in which an alpha is infeasible."""
        form, x = self.form, self.program.read_alpha(given)
        alpha, shares = form.signs * x, _shares_of_bounds(form, x)
        stray = np.abs(given - form.in_user_order(alpha)).sum()
        faults = {"is not zero where a label is missing or has no weight": stray}
        if self.program.classes is not None:
            negative = -np.minimum(alpha, 0).sum()
            faults = {f"has negative entries, down to {alpha.min():.6g}": negative} | faults
        if form.learns_margin:
            faults[f"is off the simplex: it sums to {alpha.sum():.9g}"] = abs(alpha.sum() - 1)
        else:
            bound = "its bound" if self.program.classes is None else "its upper bound C"
            beyond = np.abs(x) @ (1 - 1 / np.maximum(shares, 1))
            faults[f"reaches {shares.max():.6g} times {bound}"] = beyond
        if form.free_bias:
            balance = "the sum" if self.program.classes is None else "y'alpha ="
            faults[f"has {balance} {x.sum():.6g}, where a shared bias needs 0"] = abs(x.sum())
        return f"Its alpha {max(faults, key=faults.__getitem__)}."

    def _with(self, form: Machine | None = None, **changes: Any) -> MachineProgram:
        examples = replace(self.form.examples, **changes)
        return replace(self.program, form=replace(form or self.form, examples=examples))

    def _misreadings(self, answer: Answer) -> Iterator[Rival]:
        form, T = self.form, self.form.examples.n_tasks
        biases = {
            "lost +1": ("without the +1 that the bias adds to the kernel", 0.0, False),
            "stray +1": ("with a +1 in the kernel, as for a penalised bias", 1.0, False),
            "shared bias": ("with one free bias for all tasks, as LIBSVM has", 0.0, True),
        }
        for cause, (text, constant, free) in biases.items():
            is_other = (constant, free) != (self.form.examples.constant, form.free_bias)
            if is_other and not (free and form.learns_margin):
                cause = "lost bias" if form.free_bias and not constant else cause
                text = "with no bias, so no y'alpha = 0" if cause == "lost bias" else text
                other = self._with(replace(form, free_bias=free), constant=constant)
                yield Rival(cause, text, other, answer)
        if T > _MOST_DENSE_TASKS:
            return
        M = self.form.examples.task_kernel.matrix
        couplings = {
            "with the tasks uncoupled: M = I": np.eye(T),
            "with the tasks uncoupled: only the diagonal of M": np.diag(M.diagonal()),
            "with the tasks pooled: M all ones": np.ones((T, T)),
            "with the task coupling inverted: the penalty's matrix for M": np.linalg.pinv(M),
        }
        tried = [M]
        for text, matrix in couplings.items():
            if not any(np.allclose(matrix, other, atol=0) for other in tried):
                tried.append(matrix)
                other = self._with(task_kernel=DenseKernel(T, matrix))
                yield Rival("task coupling", text, other, answer)

    def _parameters(self) -> dict[str, Callable[[float], MachineProgram]]:
        """The program at a multiple of each of its parameters."""
        form, structure, kernel = self.form, self.program.structure, self.form.examples.kernel
        names, loss = self.program.schema.names, form.loss
        vary: dict[str, Callable[[float], MachineProgram]] = {
            "C": lambda c: self._with(replace(form, loss=replace(loss, weights=c * loss.weights)))
        }
        if isinstance(structure, Star | Tree | Graph) and structure.lam:
            vary["lam"] = lambda c: self._with(
                task_kernel=task_kernel(replace(structure, lam=c * structure.lam), names)
            )
        if isinstance(kernel, RBF):
            vary["gamma"] = lambda c: self._with(kernel=RBF(c * kernel.gamma))
        return vary


def _beyond_rounding(given: Array, feasible: Array) -> Array:
    move = given - feasible
    return np.where(np.abs(move) > 2 * EPSILON * np.abs(given), move, 0.0)


def _slopes(dual: Dual, x: Array, scores: Array, rows: Array) -> Array:
    """The gradient of the Lagrangian's smooth part on some rows, at its best multiplier."""
    machine, own = dual.machine, x[rows]
    slack = np.minimum(np.minimum(own - dual.lower[rows], dual.upper[rows] - own), np.abs(own))
    slopes = scores + dual.ridge[rows] * own
    if machine.learns_margin:
        signs = machine.signs[rows]
        return slopes - signs * np.average(signs * slopes, weights=slack)
    slopes -= dual.target[rows]
    if machine.free_bias and slack.any():
        slopes -= np.average(slopes + dual.width * np.sign(own), weights=slack)
    return slopes


def _shares_of_bounds(form: Machine, x: Array) -> Array:
    lower, upper = dual_box(form.loss)
    ends = np.where(x > 0, upper, lower)
    return np.divide(x, ends, out=np.zeros(len(x)), where=ends != 0)


def _upper_bound(shares: Array) -> float | None:
    """The multiple of C that several entries have stopped at."""
    stopped = np.count_nonzero(shares >= (1 - _ON_BOUND) * shares.max())
    return float(shares.max()) if stopped > 1 and shares.max() > 0 else None


def _best_multiple(vary: Callable[[float], MachineProgram], x: Array) -> float | None:
    """The multiple of a parameter at which the entries off their bounds are most nearly at rest."""
    given, margin = Dual(vary(1.0).form), _ON_BOUND * np.abs(x).max()
    free = np.flatnonzero(np.min([x - given.lower, given.upper - x, np.abs(x)], axis=0) > margin)
    # Equal entries may be one equation repeated, and some multiple solves any one equation.
    if not given.is_exact or np.count_nonzero(np.diff(np.sort(np.abs(x[free]))) > margin) < 2:
        return None
    rows, support = free[:: -(-len(free) // _MOST_FITTED_EXAMPLES)], np.flatnonzero(x)

    def misfit(log_multiple: float) -> float:
        dual = Dual(vary(math.exp(log_multiple)).form)
        # The bounds stay, so that the same entries are free.
        dual.lower, dual.upper = given.lower, given.upper
        scores = dual.machine.examples.block(rows, support) @ x[support]
        return float(np.sum((_slopes(dual, x, scores, rows) + dual.width * np.sign(x[rows])) ** 2))

    at = int(np.argmin([misfit(x) for x in _LOG_MULTIPLES]))
    if at in (0, len(_LOG_MULTIPLES) - 1):
        return None
    bounds = _LOG_MULTIPLES[at - 1], _LOG_MULTIPLES[at + 1]
    return math.exp(minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-7}).x)
