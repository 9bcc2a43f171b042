"""One pass, on the workers: a loss's value at a point, and sums over a box of duals around it.

Let F(z) = sum_i w_i phi_i(z_i) be the loss, and z the computed predictions. Sample i has the
coordinates q_i (see `coordinates`), of length at most l_i. Its dual gets an interval

    [low_i, high_i] = y_i +- r_i,  from the slopes at z_i -+ radius l_i, widened, inside dom phi_i*

For each task the workers sum g = sum_i y_i q_i and H = sum_i (r_i / l_i) q_i q_i'. So g is about
the gradient, and H / radius about the Hessian. The duals themselves never leave the workers.

The Fenchel-Young gap psi_i(v) = w_i phi_i(z_i) + w_i phi_i*(v / w_i) - v z_i is convex, and never
negative. So psi_i(v) <= psi_i(low_i) + psi_i(high_i) in the interval. That gives, for every dual v
in the box and any other predictions z',

    F(z') >= F(z) - E + <v, z' - z>,    E = 2 F(z) + F*(low) + F*(high) - <low + high, z>

Only the loss's `rounded_value` and `conjugate_within` enter this. Its slopes merely place the box.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.batches import Batch, DataChanged
from mtlopt.functions.entrywise import Entrywise
from mtlopt.language.loss import Loss, function_of, is_of_residuals
from mtlopt.linalg.rounding import UPWARD, Rounded, added, gamma, total
from mtlopt.sums.partitioned.coordinates import refined
from mtlopt.threads import spans

# The most rows in one product, so that they stay in the cache and meet few additions.
_RUN = 2048
# The most predictions that are worked on at once. Dask's workers map fresh pages for any array of
# 128 kB or more, which doubles the time of a pass. And the most entries of their features.
_PIECE, _PIECE_ENTRIES = 12_288, 1 << 20


@dataclass(frozen=True, eq=False)
class Samples:
    """What every pass of one loss needs. Arrays have the tasks along their first axis.

    Attributes:
        loss: Without its data.
        tasks: For each label of the task column, its positions: one, or all for several targets.
        factors: What each task's sample weights are multiplied by; 0 if it is not counted.
        levels: What is taken off the targets and off the predictions of a loss of the residuals.
        origins: As in `Coordinates`, and so are the rest.
    """

    loss: Loss
    tasks: dict[Any, slice]
    factors: Array
    levels: Array
    origins: Array
    maps: Array
    corrections: dict[int, Array]
    ranks: Array

    def runs(self, batch: Batch) -> Iterator[tuple[slice, slice]]:
        """Some rows, and their tasks."""
        for label, run in batch.runs.items():
            for span in spans(run.stop - run.start, _RUN):
                yield slice(run.start + span.start, run.start + span.stop), self._tasks_of(label)

    def centred(self, X: Array, task: int, out: Array) -> Array:
        """[1, x - origin] for each column x, in a flat buffer."""
        A = out[: X.size + X.shape[1]].reshape(-1, X.shape[1])
        A[0] = 1.0
        np.subtract(X, self.origins[task, :, None], out=A[1:])
        return A

    def scores(self, batch: Batch, coefficients: Array) -> Array:
        """With the offset, and shaped like the batch's y. No bound rests on them."""
        scores, scratch = np.zeros(batch.y.shape), np.empty((len(batch.X) + 1) * _RUN)
        for rows, tasks in self.runs(batch):
            A = self.centred(batch.X[:, rows], tasks.start, scratch)
            scores[:, rows] = coefficients[tasks] @ A + self.levels[tasks, None]
        return scores if batch.offset is None else scores + batch.offset

    def squared_slopes(self, coefficients: Array, batch: Batch) -> float:
        squares = 0.0
        for piece in batch.pieces(_PIECE):
            function, _, _ = self.function(piece, self.task_of_each(piece))
            z = self.scores(piece, coefficients) - piece.y * is_of_residuals(self.loss)
            squares += float(np.sum(function.gradient(like_y(z)) ** 2))
        return squares

    def task_of_each(self, batch: Batch) -> Array:
        """It broadcasts against the batch's y."""
        if len(batch.y) > 1:
            return np.arange(len(batch.y))[:, None]
        tasks = [self._tasks_of(label).start for label in batch.runs]
        return np.repeat(tasks, [run.stop - run.start for run in batch.runs.values()])[None]

    def _tasks_of(self, label: Any) -> slice:
        if label not in self.tasks:
            raise DataChanged(f"there is a new task, {label!r}")
        return self.tasks[label]

    def function(self, batch: Batch, task: Array) -> tuple[Entrywise, Array, Array]:
        """The loss of the batch; what to add to the products with X; and the sizes of its terms."""
        weights = self.factors[task] * (1.0 if batch.weights is None else batch.weights)
        shift = size = np.zeros(())
        if is_of_residuals(self.loss):
            size = np.abs(shift := self.levels[task] - batch.y)
        if batch.offset is not None:
            shift, size = shift + batch.offset, size + np.abs(batch.offset)
        return function_of(self.loss, *map(like_y, (batch.y, task, weights))), shift, size


def like_y(array: Array) -> Array:
    """From a line for each target to the shape that a loss has in memory."""
    return array[0] if len(array) == 1 and array.shape[1] > 1 else array.T


class Box(NamedTuple):
    """How to place the duals' intervals.

    Attributes:
        radii: By task, in the units of the predictions.
        prices: By task, what widening an interval may add to E, per unit of weight.
        proves: Whether to enclose E. If not, y is the gradient itself.
    """

    radii: Array
    prices: Array
    proves: bool = False


@dataclass(eq=False)
class Sums:
    """What a pass returns.

    Attributes:
        trials: The loss at each further step length, without its rounding.
        deficit: At least E, plus the most that the rounding of z takes from <v, z' - z>.
        sizes: By task, the sum of |y_i| l_i; and `sloped` counts the samples with any slope.
        by_task: The rows of H, and then g.
        additions: The most that any term of those has met.
        share: The greatest relative rounding error of any coordinates that were `refined`.
    """

    value: Rounded
    trials: Array
    deficit: float = math.inf
    nonnegative: bool = True
    sizes: Array = field(default_factory=lambda: np.zeros(()))
    sloped: Array = field(default_factory=lambda: np.zeros(()))
    by_task: dict[int, Array] = field(default_factory=dict)
    additions: int = 0
    share: float = 0.0

    @classmethod
    def merged(cls, parts: list["Sums"]) -> "Sums":
        by_task: dict[int, Array] = {}
        for part in parts:
            by_task |= {t: by_task.get(t, 0.0) + each for t, each in part.by_task.items()}
        return cls(
            added(*(part.value for part in parts)),
            np.sum([part.trials for part in parts], axis=0),
            added(*(Rounded(part.deficit) for part in parts)).upper,
            all(part.nonnegative for part in parts),
            sum((part.sizes for part in parts), np.zeros(())),
            sum((part.sloped for part in parts), np.zeros(())),
            by_task,
            max(part.additions for part in parts) + len(parts),
            float(np.max([part.share for part in parts])),
        )


@dataclass(frozen=True, eq=False)
class Request:
    """One pass at one point.

    Attributes:
        coefficients: Of [1, x - origin], for each task. The exact ones are within `errors`.
        box: None asks for the value alone.
        previous: The coefficients from which a step came, to try these `lengths` of it.
    """

    samples: Samples
    coefficients: Array
    errors: Array
    box: Box | None = None
    previous: Array | None = None
    lengths: tuple[float, ...] = ()

    def __call__(self, batch: Batch) -> Sums:
        width = len(batch.X) + len(batch.y)
        most = max(min(_PIECE // len(batch.y), _PIECE_ENTRIES // width), _RUN // 8)
        # Fresh memory for each product would cost more than the product.
        scratch, kept = np.empty((width + 1) * _RUN), np.empty(width * most)
        with np.errstate(all="ignore"):  # a step may overflow, and is then rejected
            parts = [self._sums(piece, scratch, kept) for piece in batch.pieces(most)]
        return Sums.merged([Sums(Rounded(0.0), np.zeros(len(self.lengths)), 0.0), *parts])

    def _sums(self, batch: Batch, scratch: Array, kept: Array) -> Sums:
        task = self.samples.task_of_each(batch)
        function, shift, size = self.samples.function(batch, task)
        z, errors, before, Q, lengths, share = self._products(batch, scratch, kept)
        z += shift
        # One more rounding, since a function looks for its steepest slope at z +- error, rounded.
        errors += gamma(3) * size + gamma(3) * np.abs(z)
        z, errors, before = map(like_y, (z, UPWARD * errors, before + shift))
        trials = [function.value(before + length * (z - before)) for length in self.lengths]
        sums = Sums(function.rounded_value(z, errors), np.array(trials))
        sums.nonnegative, sums.share = function.nonnegative, share
        if self.box is None or not math.isfinite(sums.value.upper):
            return sums
        widths, price = like_y(self.box.radii[task] * lengths), like_y(self.box.prices[task])
        # Where the loss is linear, a dual that moves by s costs about s times the way to its kink.
        extra = price / (np.abs(z) + widths + function.natural_scale)
        near = widths if self.box.proves else np.minimum(widths, function.natural_scale or np.inf)
        below, above = function.each_slope(z - near), function.each_slope(z + near)
        if self.box.proves:
            low, high = _inside(function, below - extra, above + extra)
            sums.deficit = _deficit(function, z, errors, sums.value, low, high)
            y = (low + high) / 2
            r = np.minimum(y - low, high - y) * (1 - gamma(4))  # and for the division by l
        else:
            y = function.gradient(z)
            r = function.weights * (np.abs(above - below) * (widths / near / 2) + extra)
        lines = (each.T.reshape(batch.y.shape) for each in (y, r, (below != 0) | (above != 0)))
        self._add_by_task(sums, Q, lengths, scratch, *lines)
        return sums

    def _products(
        self, batch: Batch, scratch: Array, kept: Array
    ) -> tuple[Array, Array, Array, list[tuple[slice, slice, Array]], Array, float]:
        """The predictions, their errors, and those at the step's start; each q, l, and `share`."""
        samples, Q, height = self.samples, [], len(batch.X) + 1
        z, errors, before = np.zeros((3, *batch.y.shape))
        squares, misses = np.zeros((2, batch.y.shape[1]))
        for rows, tasks in samples.runs(batch):
            A, t = samples.centred(batch.X[:, rows], tasks.start, scratch), tasks.start
            z[:, rows] = self.coefficients[tasks] @ A
            if self.previous is not None and self.lengths:
                before[:, rows] = self.previous[tasks] @ A
            if self.box is not None:
                P = samples.maps[t, : samples.ranks[t]]
                q = kept[height * rows.start : height * rows.stop].reshape(A.shape)[: len(P)]
                if t in samples.corrections:
                    X, G = batch.X[:, rows], samples.corrections[t]
                    q[:], misses[rows] = refined(P, G, X, samples.origins[t])
                else:
                    np.matmul(P, A, out=q)
                squares[rows] = np.einsum("ij,ij->j", q, q)
                Q.append((rows, tasks, q))
            sizes = gamma(height + 1) * np.abs(self.coefficients[tasks]) + self.errors[tasks]
            errors[:, rows] = sizes @ np.abs(A, out=A)
        lengths = np.sqrt(squares)
        share = float(np.max(misses / lengths, where=misses > 0, initial=0.0))
        return z, errors, before, Q, UPWARD * lengths, share

    def _add_by_task(
        self,
        sums: Sums,
        Q: list[tuple[slice, slice, Array]],
        lengths: Array,
        scratch: Array,
        *lines: Array,
    ) -> None:
        (y, r, sloped), (sums.sizes, sums.sloped) = lines, np.zeros((2, len(self.samples.ranks)))
        for rows, tasks, q in Q:
            scaled = scratch[: q.size + q.shape[1]].reshape(-1, q.shape[1])
            sums.sizes[tasks] += np.abs(y[:, rows]) @ lengths[rows]
            sums.sloped[tasks] += sloped[:, rows].sum(axis=1)
            for line, t in enumerate(range(tasks.start, tasks.stop)):
                np.multiply(q, r[line, rows] / lengths[rows], out=scaled[:-1])
                scaled[-1] = y[line, rows]
                sums.by_task[t] = sums.by_task.get(t, 0.0) + scaled @ q.T
        sums.additions = max(q.shape[1] for _, _, q in Q) + len(lengths) // _RUN + 2


def _inside(function: Entrywise, low: Array, high: Array) -> tuple[Array, Array]:
    """The weighted ends. They stop short of the domain's, by more than a division can round."""
    ends = [end * (1 - gamma(32)) for end in function.slopes]
    low, high = (function.weights * np.clip(each, *ends) for each in (low, high))
    return low, np.maximum(low, high)


def _deficit(
    function: Entrywise, z: Array, errors: Array, value: Rounded, low: Array, high: Array
) -> float:
    parts = [value, value, total(np.maximum(np.abs(low), np.abs(high)) * errors)]
    for end in (low, high):
        # As in the check: for the roundings where a function divides by its own weights.
        parts += [function.conjugate_within(end, gamma(5) * np.abs(end)), total(-end * z)]
    deficit = added(*parts).upper
    return deficit if math.isfinite(deficit) else math.inf
