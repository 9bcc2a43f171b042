"""Coordinate search for the positive weights with the highest score, in few evaluations.

It works in the weights' logarithms, by one line search at a time: first on all weights together,
then on each alone. A line search brackets the maximum by doubling its step while the score rises
or stays level, bisects any wide interval beside the maximum, and ends with successive parabolic
interpolation. It finds a local optimum.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

Weights = dict[str, float]


@dataclass(frozen=True)
class SearchSettings:
    """What steers the search. A step of 1 along a line multiplies the weights by a factor.

    Attributes:
        coarse_factor: That factor in the first round of line searches.
        fine_factor: That factor in later rounds, or from a warm start.
        max_step: How far a line extends each way: a factor of a million, in the first round.
        resolution: Steps that are nearer than this are not told apart.
        max_rounds: The most line searches along each direction.
        negligible_error: Gains below this share of the score's standard error are ignored.
        screening_samples: The samples that a fold must hold out before a few folds may reject a
            point.
        pilot_samples: The samples that a fold must hold out before a pilot search runs on it alone.
        negligible_in_pilot: The pilot search ignores gains below this share of the score.
    """

    coarse_factor: float = 4.0
    fine_factor: float = 2.0
    max_step: int = 10
    resolution: float = 0.1
    max_rounds: int = 5
    negligible_error: float = 0.1
    screening_samples: int = 100
    pilot_samples: int = 500
    negligible_in_pilot: float = 2e-3


SETTINGS = SearchSettings()


def coordinate_search(
    score: Callable[[Weights], float],
    start: Weights,
    negligible: Callable[[], float],
    *,
    is_warm: bool = False,
) -> Weights:
    """Move from `start` until no line gains more than `negligible()`. A score may be -inf.

    A start that `is_warm`, near the maximum, only has each weight adjusted, in fine steps.
    """
    lines = [tuple(start)] * (len(start) > 1 and not is_warm) + [(name,) for name in start]
    best, highest, settled = start, score(start), 0
    for count, names in enumerate(islice(cycle(lines), SETTINGS.max_rounds * len(lines))):
        is_coarse = count < len(lines) and not is_warm
        factor = SETTINGS.coarse_factor if is_coarse else SETTINGS.fine_factor
        seen = {0.0: highest}
        while (step := next_step(seen, negligible(), crosses_plateaus=is_coarse)) is not None:
            seen[step] = score(_scaled(best, names, factor**step))
        step = max(seen, key=seen.__getitem__)
        if seen[step] > highest + negligible():
            best, highest, settled = _scaled(best, names, factor**step), seen[step], 0
        if (settled := settled + 1) == len(lines):
            break
    return best


def next_step(
    seen: Mapping[float, float], negligible: float, *, crosses_plateaus: bool = True
) -> float | None:
    """Where on a line to look next, given the scores so far by position; None if nowhere."""
    steps = sorted(seen)
    scores = np.array([seen[step] for step in steps])
    first, last = np.flatnonzero(scores >= scores.max() - negligible)[[0, -1]]
    open_ends = [(steps[-1], 1)] * (int(last) == len(steps) - 1) + [(steps[0], -1)] * (not first)
    # A maximum that is level toward one end and falls toward the other has nothing more to give.
    if first == last or (len(open_ends) == 2 and (crosses_plateaus or len(steps) < 3)):
        for end, sign in sorted(open_ends, key=lambda pair: abs(pair[0])):
            if abs(end) < SETTINGS.max_step:
                return sign * min(max(2 * abs(end), 1.0), SETTINGS.max_step)
    for left, right in (first - 1, first), (last, last + 1):
        if left >= 0 and right < len(steps) and steps[right] - steps[left] > 1:
            return (steps[left] + steps[right]) / 2
    peak = int(scores.argmax())
    around = slice(max(peak - 1, 0), peak + 2)
    return _vertex(steps[around], list(scores[around]), negligible)


def _vertex(steps: list[float], scores: list[float], negligible: float) -> float | None:
    """The vertex of the parabola through three points, if it is new and promises a gain."""
    if len(steps) < 3 or not all(map(math.isfinite, scores)):
        return None
    # Beside a plateau, a parabola promises a peak that only the fall on its other side suggests.
    if scores[1] - max(scores[0], scores[2]) <= negligible * SETTINGS.resolution:
        return None
    curvature, slope, _ = np.polyfit(np.subtract(steps, steps[1]), scores, 2)
    move = -slope / (2 * curvature)
    is_new = min(abs(steps[1] + move - step) for step in steps) > SETTINGS.resolution
    return float(steps[1] + move) if is_new and slope * move / 2 > negligible else None


def _scaled(weights: Weights, names: tuple[str, ...], factor: float) -> Weights:
    return weights | {name: weights[name] * factor for name in names}
