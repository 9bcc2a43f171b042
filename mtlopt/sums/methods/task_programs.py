"""A loss's quadratic model under linear constraints within each task, as each task's own program.

A task's unknowns v are its column of W, its intercept, and a slack for each constraint's row, so
that the row is an equation and its limits are the slack's box. `optimize/active_sets.py` solves it.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import EPSILON, Array
from mtlopt.clock import check_time
from mtlopt.linalg.rounding import power_of_two
from mtlopt.sums.feasibility.one_sided import margins
from mtlopt.sums.form import Form, Summand
from mtlopt.sums.methods.projections import Fit, as_fit
from mtlopt.sums.methods.ridge_fits import loss_first
from mtlopt.sums.methods.task_system import bordered_grams
from mtlopt.sums.repair import Proposal
from mtlopt.threads import spans

# A task's unknowns, and the entries of all tasks' constraints.
_MOST_UNKNOWNS, _MOST_ENTRIES = 1000, 30_000_000
# Between two looks at the clock: the tasks times the cube of their unknowns.
_WORK_AT_ONCE = 2e8
# For each unknown, of unit curvature. A round then gains at least two digits of the multipliers.
_RHO = 100.0


class _Rows(NamedTuple):
    """A constraint, with each row's task and its place among that task's rows."""

    summand: Summand
    entries: sp.coo_array
    task: Array
    place: Array


def obstacle(form: Form) -> str | None:
    loss, *others = loss_first(form)
    is_smooth = loss.function.smooth and loss.function.separable == "entry"
    if not (fit := as_fit(loss.argument)) or not is_smooth or loss.function.extended_valued:
        return "it needs a smooth, entrywise loss of one block"
    (d, T), names = fit.block.shape, [part.lone for part in (fit.block, fit.intercept) if part]
    if form.shapes.keys() != set(names) or (fit.intercept and fit.intercept.shape != (T,)):
        return "there are several blocks, or the intercept is shared"
    for s in others:
        is_ridge = s.function.squares is not None and s.argument.lone
        if s.argument.names != (names[0],) or not (is_ridge or s.function.bounds):
            return f"{s.term} is not a ridge, nor a linear constraint on {names[0]}"
    general = [s for s in others if not s.argument.lone]
    count = sum(math.prod(s.argument.shape) for s in general)
    if d + count / T > _MOST_UNKNOWNS or sum(s.argument.nonzeros for s in general) > _MOST_ENTRIES:
        return "a task has too many features and constraints"
    if (found := _constraints(general, fit)) is None:
        return "a constraint ties tasks together"
    widest = max((rows.place.max() + 1 for rows in found), default=0)
    return "one task has most constraints" if d + widest > _MOST_UNKNOWNS else None


def _constraints(general: list[Summand], fit: Fit) -> list[_Rows] | None:
    """None if some row reads two tasks."""
    (d, T), found = fit.block.shape, []
    basis, used = {str(fit.block.lone): sp.eye_array(d * T, format="csr")}, np.zeros(T, np.intp)
    for summand in general:
        entries = sp.coo_array(summand.argument.matrix(basis, d * T))
        entries.eliminate_zeros()
        task = np.arange(entries.shape[0]) % T  # for a row that reads nothing
        task[entries.row] = entries.col % T
        if (task[entries.row] != entries.col % T).any():
            return None
        counts, order = np.bincount(task, minlength=T), np.argsort(task, kind="stable")
        place = np.empty(len(task), np.intp)
        place[order] = np.arange(len(task)) - np.repeat(np.cumsum(counts) - counts - used, counts)
        found.append(_Rows(summand, entries, task, place))
        used = used + counts
    return found


class TaskPrograms:
    """Arrays have a task in each row. An absent intercept, or an idle slack, is held at zero.

    Attributes:
        v: The unknowns, which are always within their box.
    """

    def __init__(self, form: Form, start: dict[str, Array]) -> None:
        self._form, (self.loss, *others) = form, loss_first(form)
        fit = as_fit(self.loss.argument)
        assert fit is not None
        self._fit, self._name, (d, T) = fit, str(fit.block.lone), fit.block.shape
        self.design = fit.design
        self._rows = _constraints([s for s in others if not s.argument.lone], fit) or []
        self._boxes = [s for s in others if s.argument.lone and s.function.bounds]
        self._ridges = [s for s in others if s.function.squares is not None]
        self._ridge = sum(
            (2 * s.weight * s.function.metric for s in self._ridges), np.zeros((1, 1))
        )
        m = max((rows.place.max() + 1 for rows in self._rows), default=0)
        self.v, self._lower, self._upper = np.zeros((3, T, d + 1 + m))
        self._y = np.zeros((T, m))
        self.model(np.ones(()), np.zeros(()))

        self.v[:, :d], self._lower[:, :d], self._upper[:, :d] = (
            start[self._name].T,
            -np.inf,
            np.inf,
        )
        if fit.intercept:
            self.v[:, d] = start[str(fit.intercept.lone)]
            self._lower[:, d], self._upper[:, d] = -np.inf, np.inf
        for box in self._boxes:
            lower, upper = _limits(box)
            self._lower[:, :d] = np.maximum(self._lower[:, :d], lower.T)
            self._upper[:, :d] = np.minimum(self._upper[:, :d], upper.T)
        self._E = sp.csr_array((T * m, d + 1 + m))
        for summand, entries, task, place in self._rows:
            places = (m * task + place)[entries.row], entries.col // T
            self._E += sp.csr_array((entries.data, places), self._E.shape)
            slack = task, d + 1 + place
            self._lower[slack], self._upper[slack] = (end.ravel() for end in _limits(summand))
            self.v[slack] = entries @ start[self._name].ravel()
        self.v = np.clip(self.v, self._lower, self._upper)

    def model(self, curvature: Array, slopes: Array) -> None:
        """The loss's, for each prediction. The slopes are those where v is zero."""
        self._weights, self._b = (
            curvature,
            self._descent(np.broadcast_to(slopes, self.design.target)),
        )

    def predictions(self, v: Array) -> Array:
        """Without the offset."""
        d = self.design.source[0]
        return self.design.forward(v[:, :d].T) + self.design.spread(v[:, d])

    def penalty_slopes(self, v: Array, change: Array, tilt: Array | float) -> Array:
        """Of each task's ridge and tilt at v, along a change."""
        d = self.design.source[0]
        return np.sum((self._ridge * v[:, :d].T + tilt) * change[:, :d].T, axis=0)

    def solve(self, tilt: Array | float, rounds: int, tasks: Array | None = None) -> None:
        """With `tilt`, in the shape of W, added to the objective's gradient."""
        from mtlopt.optimize.active_sets import minimize_each  # loads Numba

        (T, size), d = self.v.shape, self._fit.block.shape[0]
        b, H = self._b.copy(), np.zeros(0)
        b[:, :d] -= np.transpose(tilt)
        tasks, m = np.arange(T) if tasks is None else tasks, size - d - 1
        for own in (tasks[some] for some in spans(len(tasks), int(_WORK_AT_ONCE / size**3))):
            check_time()
            H = H if len(H) and self._is_alike else self._hessians(own)
            # Powers of two, so that an entry on its bound is exactly there in both units.
            units = power_of_two(np.sqrt(np.einsum("tii->ti", H)))
            scaled = H / units[:, None] / units[:, :, None]
            units = units * np.ones(b[own].shape)
            E = (
                self._E[(m * own[:, None] + np.arange(m)).ravel()]
                .toarray()
                .reshape(len(own), m, size)
            )
            E[:, :, d + 1 :] = -np.eye(m)
            lengths = power_of_two(np.linalg.norm(E[..., :d] / units[:, None, :d], axis=2))
            units[:, d + 1 :] = 1 / lengths
            v, y = self.v[own] * units, self._y[own] * lengths
            box = self._lower[own] * units, self._upper[own] * units
            E = E / units[:, None] / lengths[:, :, None]
            minimize_each(scaled, b[own] / units, E, *box, v, y, _RHO * size, rounds)
            self.v[own], self._y[own] = v / units, y / lengths

    def exact_fit(self, rounds: int) -> Proposal | None:
        """If the loss is only rounding: the point refined on its true residual, and zero duals."""
        form, loss, (x, duals, _) = self._form, self.loss, self.proposal()
        at_zero = loss.function.value(loss.argument(form.zeros()))
        if self._ridges or loss.function.value(loss.argument(x)) > EPSILON * at_zero:
            return None
        given = _, v, lower, upper = self._b, self.v, self._lower, self._upper
        self._b, self.v = self._descent(duals[loss.name]), np.zeros(v.shape)
        self._lower, self._upper = lower - v, upper - v
        try:
            self.solve(0.0, rounds)
            v[:] = np.clip(v + self.v, lower, upper)
        finally:
            self._b, self.v, self._lower, self._upper = given
        return Proposal(self.proposal().x, {name: 0 * y for name, y in duals.items()})

    def _descent(self, slopes: Array) -> Array:
        """Minus the gradient in v, from the loss's."""
        design, b, d = self._fit.design, np.zeros(self.v.shape), self._fit.block.shape[0]
        b[:, :d], b[:, d] = -design.adjoint(slopes).T, -design.task_sums(slopes)
        return b

    def proposal(self) -> Proposal:
        form, fit, d = self._form, self._fit, self._fit.block.shape[0]
        x = {self._name: np.ascontiguousarray(self.v[:, :d].T)}
        x |= {str(fit.intercept.lone): self.v[:, d].copy()} if fit.intercept else {}
        smooth = self.loss, *self._ridges
        duals = {s.name: s.weight * s.function.gradient(s.argument(x)) for s in smooth}
        for s, _, task, place in self._rows:
            v, lower, upper = (a[task, d + 1 + place] for a in (self.v, self._lower, self._upper))
            y = self._y[task, place] * ((v == lower) | (v == upper))
            duals[s.name] = s.function.admissible(y.reshape(s.argument.shape))
        total: dict[str, Array] = {}
        for s in (s for s in form.summands if s.name in duals):
            s.argument.add_adjoint(duals[s.name], total)
        left = -total[self._name]
        for box in self._boxes:
            lower, upper = _limits(box)
            is_tightest = np.where(left > 0, upper == self._upper.T[:d], lower == self._lower.T[:d])
            duals[box.name] = box.function.admissible(left) * is_tightest
            left = left - duals[box.name]
        return Proposal(x, duals)

    def least_tilt(self) -> Array:
        """What takes the duals of the one-sided bounds inside: their margin, and H's rounding."""
        design, d, (x, duals, _) = self._fit.design, self._fit.block.shape[0], self.proposal()
        weights = np.broadcast_to(self._weights, design.target)
        counts = np.maximum(design.task_sums(np.ones(design.target)), 1)
        lengths = design.lengths * np.sqrt(design.task_sums(weights) / counts)
        terms = np.sum(lengths * np.abs(x[self._name]), axis=0)
        rounding = 16 * EPSILON * (lengths * terms + np.abs(self._b.T[:d]))
        signs = 1.0 * np.isfinite(self._upper.T[:d]) - np.isfinite(self._lower.T[:d])
        return signs * (margins(self._form, duals, self._name) + rounding)

    @property
    def _is_alike(self) -> bool:
        """Whether all tasks have one Hessian."""
        weights = self._weights, self._ridge
        return self._fit.design.task is None and all(np.shape(a)[1:] in ((), (1,)) for a in weights)

    def _hessians(self, own: Array) -> Array:
        fit, (d, T), size = self._fit, self._fit.block.shape, self.v.shape[1]
        tasks = own[: 1 if self._is_alike else T]
        design, positions = fit.design.of_tasks(tasks)
        weights = np.broadcast_to(self._weights, fit.design.target).flat[positions]
        H = np.zeros((len(tasks), size, size))
        grams = bordered_grams(fit._replace(design=design), weights.reshape(design.target))
        H[:, : d + 1, : d + 1] = grams
        np.einsum("tii->ti", H)[:, :d] += np.broadcast_to(self._ridge, (d, T)).T[tasks]
        return H


def _limits(box: Summand) -> tuple[Array, Array]:
    """Of the argument's linear part."""
    assert box.function.bounds is not None
    lower, upper = (
        np.broadcast_to(b - box.offset, box.argument.shape) for b in box.function.bounds
    )
    return lower, upper
