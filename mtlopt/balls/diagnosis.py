"""Answers to an enclosing ball: a centre or weights on the points, and perhaps a radius."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mtlopt.arrays import EPSILON, Array, preview
from mtlopt.balls.algebra.clouds import Cloud
from mtlopt.balls.form import Ball, Proposal
from mtlopt.balls.program import BallProgram
from mtlopt.core.evidence import Evidence
from mtlopt.core.solution import Solution
from mtlopt.verification.candidates import Shapes, named, numbers, picked, shaped
from mtlopt.verification.examiner import Answer, Assessment, Examiner, Rival, Violation
from mtlopt.verification.violations import beyond_box


class BallExaminer(Examiner[BallProgram]):
    """A centre or a radius claims a ball. Weights alone claim only a dual value."""

    form: Ball

    def read(self, candidate: Any) -> Answer:
        choices: list[Shapes] = [{"alpha": (len(self.form),)}]
        if isinstance(self.form.points, Cloud):
            choices.insert(0, {"center": self.form.points.origin.shape})
        first = next(iter(choices[0]))
        given = dict(named(candidate, [first, "radius"], ""))
        if "" in given:
            size = numbers(given[""], first).size
            is_alpha = size == len(self.form) and (size,) != choices[0][first]
            given = {"alpha" if is_alpha else first: given[""]}
        radius = picked(given, {"radius": ()}) if "radius" in given else {}
        return picked(given, *choices) | radius

    def assess(self, answer: Answer, tol: float) -> Assessment:
        evidence = self._judged(answer)
        violations: tuple[Violation, ...] = ()
        if "center" not in answer:
            violations = (_off_simplex(answer["alpha"], self.form.C),)
        objective, values = evidence.objective, {}
        lost, as_given = self._cost_of_rounding(answer, evidence), math.inf
        doubt = 2 * max(evidence.primal.error, evidence.dual.error) + lost
        if evidence.point:
            values = dict(answer) if "center" in answer else self.program.values(evidence.point)
        if "radius" in answer and values:
            radius = float(answer["radius"])
            objective, lack = max(objective, radius * radius), evidence.primal.lower
            if math.inf > self.form.C:  # points outside are paid for
                objective, lack = self._soft_value(radius * radius, evidence), 0.0
            if (lack := lack - radius * abs(radius)) > lost:
                text = self._left_out(radius, evidence, tol)
                violations += (Violation(lack / (objective or lack), text),)
            elif lack > 0:  # the exact centre may need no more, unless this is below the optimum
                as_given = radius * abs(radius)
        is_dual, exact_fit = list(answer) == ["alpha"], evidence.exact_fit and objective == 0
        return Assessment(
            objective, evidence.bound, values, violations, is_dual, doubt, exact_fit, as_given
        )

    def residuals(self, own: Assessment, best: Solution) -> dict[str, float]:
        """Complementary slackness for weights; stationarity under ours for a centre."""
        scale = best.objective or 1.0
        if "alpha" in own.values:
            implied = self._judged({"alpha": own.values["alpha"]}).objective
            return {"alpha": max(implied - own.bound, 0.0) / scale}
        distance = np.linalg.norm(own.values["center"] - best.center)
        return {"center": float(distance / math.sqrt(scale))}

    def rivals(self, answer: Answer, own: Assessment) -> Iterator[Rival]:
        # A ball that leaves points out is optimal without them, but so is any unfinished core
        # set's. So dropped points are listed as a fact, and never named as the cause.
        if "radius" in answer and answer["radius"] > 0:
            rooted = {**answer, "radius": np.sqrt(answer["radius"])}
            yield Rival("squared radius", "if its radius is read as R^2", self.program, rooted)
        if "alpha" in answer and (total := answer["alpha"].sum()) > 0:
            scaled = {**answer, "alpha": answer["alpha"] / total}
            yield Rival("not normalised", "once alpha is scaled to sum to 1", self.program, scaled)
        if (delta := self.form.delta) is not None:
            yield Rival("delta ignored", "with delta left out", self._with(0 * delta), answer)
            unsquared = self._with(np.sqrt(np.abs(delta)))
            yield Rival("delta not squared", "with delta for delta^2", unsquared, answer)

    def implications(self, own: Assessment, unused: Answer) -> Iterator[tuple[str, Array, Array]]:
        if "alpha" in unused and "center" in own.values:
            alpha = shaped(unused["alpha"], "alpha", (len(self.form),))
            if np.isfinite(alpha).all() and (point := self._judged({"alpha": alpha}).point):
                words = "Its center differs from that of its alpha, which was not judged,"
                yield words, point["center"], own.values["center"]

    def remarks(self, own: Assessment, best: Solution) -> list[str]:
        if math.inf > self.form.C:
            return [f"The best ball has the radius {best.radius:.9g}."]
        return [f"A ball of radius {best.radius:.9g} encloses every point."]

    def _judged(self, answer: Answer) -> Evidence:
        if "center" in answer:
            return self.program.about(answer["center"])
        return self.program.judge(Proposal.from_alpha(answer["alpha"]))

    def _cost_of_rounding(self, answer: Answer, evidence: Evidence) -> float:
        """The most that the last bits of a centre far from the origin add to the objective."""
        if "center" not in evidence.point or list(answer) == ["alpha"]:
            return 0.0
        distances, move = evidence.products["distances"], EPSILON * evidence.point["center"] / 2
        distance = float(np.linalg.norm(move))
        rise = distance * (2 * math.sqrt(max(distances.max(), 0.0)) + distance)
        if math.isinf(self.form.C) or "radius" not in answer:
            return rise
        return rise * self.form.C * np.count_nonzero(distances > answer["radius"] ** 2)

    def _soft_value(self, square: float, evidence: Evidence) -> float:
        """No distance is off by more than the error of the best radius's value."""
        excess = evidence.products["distances"] + evidence.primal.error - square
        return max(square + self.form.C * float(excess[excess > 0].sum()), evidence.objective)

    def _with(self, delta: Array) -> BallProgram:
        return replace(self.program, form=replace(self.form, delta=delta))

    def _left_out(self, radius: float, evidence: Evidence, tol: float) -> str:
        if radius < 0:
            return "Its radius is negative."
        rows, distances = evidence.products["rows"], evidence.products["distances"]
        order = np.argsort(-distances, kind="stable")
        rows = rows[order[distances[order] > radius**2 * (1 + tol)]]
        listed = preview(rows[:8]) + ", ..." * (len(rows) > 8)
        return (
            f"It leaves {len(rows)} of {len(self.form)} points outside (zero-based rows {listed}): "
            f"its radius is {radius:.9g}, and its centre needs {evidence.point['radius']:.9g}."
        )


def _off_simplex(alpha: Array, C: float) -> Violation:
    size = max(np.abs(alpha - np.clip(alpha, 0, C)).sum(), abs(alpha.sum() - 1))
    text = f"is off the simplex: it sums to {alpha.sum():.9g}, "
    text += f"and its least entry is {alpha.min():.3g}"
    if size == np.maximum(alpha - C, 0).sum() > 0:
        text = f"reaches {alpha.max() / C:.6g} times its upper bound C"
    share = max(float(size / max(np.abs(alpha).sum(), 1)), beyond_box(alpha, 0.0, C))
    return Violation(share, f"Its alpha {text}.")
