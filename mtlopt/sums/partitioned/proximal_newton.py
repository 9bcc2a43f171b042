"""Proximal Newton (Lee, Sun and Saunders, 2014), with one pass over the data for each step.

With g and H the losses' gradient and Hessian at x, and G the sum of the other terms,

    x+ = argmin_v  <g, v - x> + <v - x, H (v - x)> / 2 + G(v)

That model is a squared loss on a few rows for each task, and the sums' own methods solve it. The
pass at x+ also tries some shorter steps, and the best is taken if x+ does not lower the objective.

H is a secant matrix, from the slopes at some radius to either side of each prediction. The radius
follows the steps, so a loss whose curvature jumps, as Huber's does, is smoothed on their scale. A
task that proves more curved than its model is damped, as by Levenberg and Marquardt. Once the steps
gain little, the radius is set so that the minorant gives up a share of `tol`. Then the model's
duals prove the bound, as soon as its step is shorter than that radius.
"""

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import positive_integer
from mtlopt.core.driver import Outcome, records_of
from mtlopt.core.evidence import Evidence
from mtlopt.core.isolation import detached
from mtlopt.core.method import OUT_OF_TIME, Method, Note, Progress, Steps
from mtlopt.language.loss import Loss
from mtlopt.linalg.affine import Point
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.partitioned.judge import Duals, Expansion, Trial
from mtlopt.sums.partitioned.losses import PartitionedLoss
from mtlopt.sums.partitioned.quadratic_model import QuadraticModel
from mtlopt.sums.program import Sum
from mtlopt.sums.repair import Proposal


@dataclass(frozen=True)
class NewtonSettings:
    """Each pass reads all the data once for each loss.

    Attributes:
        passes: The most of them.
        lengths: The shorter steps that a pass tries.
        sufficient: The share of the model's decrease that a step must achieve.
        near: Passes try to prove a bound once steps shrink fast, and gain less than this times
            the root of `tol`.
        forcing: Until then, the model is solved to this share of the last gain.
        idle: A step that gains less than this share of `tol` is idle.
        patience: It gives up after so many idle steps, or after five times as many long ones that
            cost the other terms nothing, where a loss may have no minimum.
        model_patience: A model's solve ends if so many proposals do not halve a small gap.
    """

    passes: int = 200
    lengths: tuple[float, ...] = (1 / 2, 1 / 4, 1 / 16, 1 / 128)
    sufficient: float = 1e-4
    near: float = 3.0
    forcing: float = 1e-3
    idle: float = 1e-3
    patience: int = 6
    model_patience: int = 15

    def __post_init__(self) -> None:
        positive_integer(self.passes, "passes")


class Partitioned(NamedTuple):
    """What the method may use of a problem.

    Attributes:
        with_losses: The sum, with these in place of the losses of the same names.
        latest: What the check's latest pass found.
        guess: Where to start if the user names no point; or nothing.
    """

    losses: tuple[PartitionedLoss, ...]
    with_losses: Callable[[Mapping[str, Loss]], Sum]
    latest: Callable[[], Expansion | None]
    guess: Point


class _Newton:
    def __init__(self, form: Partitioned, progress: Progress, settings: NewtonSettings) -> None:
        self._form, self._progress, self._settings = form, progress, settings
        self._models = {each.loss.name: QuadraticModel(each) for each in form.losses}
        self._passes, self._proves, self._tol = 0, False, progress.tol

    def steps(self) -> Steps[Trial | Duals]:
        settings, tol = self._settings, self._progress.tol
        if (here := (yield from self._first())) is None:
            return None
        gain, promise, idle, running = abs(here.objective), abs(here.objective), 0, 0
        while True:
            promised = promise
            point, promise = yield from self._model_step(here, gain)
            if self._progress.seconds_left <= 0:
                return OUT_OF_TIME
            size = abs(here.objective)
            idle += gain < settings.idle * tol * size
            if point is None or idle > settings.patience or running > 5 * settings.patience:
                break
            if self._passes >= settings.passes:
                return f"passes={settings.passes}"
            is_sure = (
                promise < promised and abs(gain - promised) < promised / 2 and self._passes > 1
            )
            is_fast = is_sure and promise < promised / 8
            is_near = is_fast and promise < settings.near * math.sqrt(tol) * size
            is_short = all(m.is_within(self._budget) for m in self._models.values())
            self._proves = size > 0 and (is_near or is_short or promise < tol * size / 100)
            if (there := (yield from self._searched(here, point, promise, is_sure))) is None:
                break
            # Only a way that costs the other terms nothing can go on forever.
            is_free = abs(there.others - here.others) <= tol * abs(here.others)
            running += is_free and any(model.runs_off for model in self._models.values())
            gain, here = abs(here.objective - there.objective), there
        yield Note(f"{self._progress.reason}; {self._obstacle(running > 2 * settings.patience)}")
        if running <= 2 * settings.patience:
            yield from self._rough_bound()
        return None

    def _rough_bound(self) -> Steps[Trial | Duals]:
        """Wider radii prove less, but at a point that is less exact."""
        self._proves = True
        while min(self._progress.gap, 1) > 100 * self._tol and self._passes < self._settings.passes:
            self._tol *= 100
            if (here := (yield from self._pass(self._progress.start))) is not None:
                yield from self._model_step(here, 0.0)
        return None

    @property
    def _budget(self) -> float:
        """Each loss's share of the gap."""
        return self._tol * abs(self._progress.objective) / len(self._models)

    def _first(self) -> Generator[Trial, None, Expansion | None]:
        """The user's start; else near each loss's first predictions; else near zero."""
        guide = self._form.with_losses({})
        for start in self._starts(guide):
            for model in self._models.values():
                model.begin(guide.form, start)
            here = yield from self._pass(start)
            if here is not None and math.isfinite(here.objective):
                return here
        return None

    def _starts(self, guide: Sum) -> Iterator[Point]:
        given, zeros = self._progress.start or self._form.guess, guide.form.zeros()
        if usable := {n: x for n, x in given.items() if n in zeros and x.shape == zeros[n].shape}:
            yield zeros | usable
        yield self._solved(guide, {}, 1e-3).point or zeros
        yield zeros

    def _pass(
        self, point: Point, previous: Point | None = None
    ) -> Generator[Trial, None, Expansion | None]:
        boxes = {n: m.box(self._budget if self._proves else None) for n, m in self._models.items()}
        self._passes += 1
        yield Trial(point, boxes, previous, self._settings.lengths if previous else ())
        return self._form.latest()

    def _searched(
        self, here: Expansion, point: Point, promise: float, is_sure: bool
    ) -> Generator[Trial, None, Expansion | None]:
        """Where the step ends, or as far along it as lowers the objective.

        Trying shorter steps is not worth its time where the model has been right.
        """
        settings, models = self._settings, self._models
        lengths = np.array(settings.lengths)
        # A proof's model is of a loss that is smoothed by about this much.
        slack = self._proves * self._progress.tol * abs(here.objective) / 4
        while self._passes < settings.passes:
            if (there := (yield from self._pass(point, None if is_sure else here.point))) is None:
                return None
            is_lower = there.objective <= here.objective - settings.sufficient * promise + slack
            length = 1.0
            if not is_lower and is_sure:
                length, is_sure = lengths[0], False
            elif not is_lower:
                # The other terms are convex, and so below their chord.
                values = here.others + lengths * (there.others - here.others)
                values += sum(m.weight * there.sums[n].trials for n, m in models.items())
                is_found = np.any(values < here.objective)
                length = lengths[np.nanargmin(values)] if is_found else lengths.min() ** 2
            for model in models.values():
                model.learn(there, length)
            if is_lower:
                return there
            shorter = {n: x + length * (there.point[n] - x) for n, x in here.point.items()}
            if all(np.array_equal(shorter[name], x) for name, x in here.point.items()):
                return None
            point, promise = shorter, length * promise
        return here

    def _model_step(
        self, here: Expansion, gain: float
    ) -> Generator[Duals, None, tuple[Point | None, float]]:
        """The model's minimiser, and how far the model falls. It tries the model's duals."""
        model = self._form.with_losses({n: m.at(here) for n, m in self._models.items()})
        size, tol, start = abs(here.objective), self._progress.tol, here.point
        value = model.value(start)
        accuracy = max(
            self._settings.forcing * gain * min(gain / (size or 1.0), 1), tol * size / 100
        )
        accuracy = tol * size / 100 if self._proves else accuracy
        for _ in range(3):
            found = self._solved(model, start, accuracy / (abs(value) or 1.0))
            if not found.point:
                return None, 0.0
            start, promise = found.point, max(value - found.primal.value, 0.0)
            if self._proves:
                yield from self._duals(model, found)
            if not self._proves or promise > tol * size or found.gap * abs(value) > accuracy:
                break
            accuracy /= 300  # the step may be short enough, but not yet its duals
        for each in self._models.values():
            each.propose(model.form, start)
        return start, promise

    def _duals(self, model: Sum, found: Evidence) -> Iterator[Duals]:
        """With the model's gradient at its minimiser, and then with its own best duals."""
        others = {name: y for name, y in found.duals.items() if name not in self._models}
        multipliers = getattr(found.witness, "multipliers", None)
        own = model.repair.witness(Proposal(centred(model.form, found.point), others, multipliers))
        for duals, their in ((own.duals, own.multipliers), (found.duals, multipliers)):
            if duals.keys() >= self._models.keys():
                moved = {name: each.dual(duals[name]) for name, each in self._models.items()}
                yield Duals({**duals, **moved}, their)

    def _solved(self, model: Sum, start: Point, tol: float) -> Evidence:
        tol = min(max(tol, 1e-14), 1e-3)
        method, (form, judge) = model.auto(), model.session(tol)
        progress = Progress(tol, self._progress.deadline, "", detached(dict(start)))
        outcome, gaps, wait = Outcome(""), [], self._settings.model_patience
        records = records_of(partial(method.run, form), judge, progress, outcome)
        # The model may be too ill conditioned for `tol`. Its best point so far is still a step.
        with closing(records), suppress(np.linalg.LinAlgError):
            for record in records:
                gaps.append(record.gap)
                if len(gaps) > wait and gaps[-wait] / 2 < record.gap < 1e-3:
                    break
        return outcome.best

    def _obstacle(self, is_running: bool) -> str:
        """The likeliest reason why no bound closed the gap."""
        for each in self._form.losses:
            name, function = each.loss.name, each.extremes
            errors = np.where(each.is_used[:, 0], each.coordinates.errors, 0.0)
            if not function.has_conjugate:
                return f"{name} has no conjugate, and so no bound"
            if is_running and not function.attained:
                return (
                    f"no ray proves it, but {name} seems to have no minimum: "
                    f"{function.separation[1]} along a direction that no penalty reaches. Add a "
                    "small ridge"
                )
            if errors.max() > math.sqrt(self._progress.tol) / 100:
                return (
                    f"the columns of task {each.survey.names[errors.argmax()]!r} are too nearly "
                    "dependent for a proof from sums over its rows: drop one of them"
                )
        return (
            "its steps have stalled, as where a loss is linear or flat at nearly every sample: "
            "add a small ridge, or ask for a larger tol"
        )


PROXIMAL_NEWTON: Method[Partitioned, Trial | Duals] = Method(
    "proximal_newton",
    lambda form, progress, settings: _Newton(form, progress, settings).steps(),
    settings=NewtonSettings,
)
