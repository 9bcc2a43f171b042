"""A ball and its dual point, as a certificate file holds them."""

import math

from mtlopt.balls.algebra.clouds import Cloud
from mtlopt.balls.form import Ball
from mtlopt.certificates.archive import Document, refuse_past
from mtlopt.certificates.kernels import stated_kernel, stated_samples
from mtlopt.core.evidence import Evidence
from mtlopt.linalg import kernels
from mtlopt.recheck.kernels import MOST_KERNEL_VALUES


def ball_document(ball: Ball, evidence: Evidence) -> Document:
    kernel: kernels.Kernel
    points, point = ball.points, evidence.point
    if isinstance(points, Cloud):
        points.check_unchanged()
        kernel, X = kernels.Linear(), points.given
    else:
        kernel, X = points.kernel, points.X
        refuse_past(
            len(ball) * max(len(point["support"]), len(evidence.duals["support"])),
            MOST_KERNEL_VALUES,
            "kernel values in one product",
        )
    problem = {
        "kernel": stated_kernel(kernel),
        "X": stated_samples(X, kernel),
        "delta": 0.0 if ball.delta is None else ball.delta,
        "C": None if math.isinf(ball.C) else ball.C,
    }
    names = ["center"] if "center" in point else ["support", "weights"]
    return {
        "family": "ball",
        "problem": problem,
        "point": {name: point[name] for name in ["radius", *names]},
        "witness": {name: evidence.duals[name] for name in ("support", "weights")},
    }
