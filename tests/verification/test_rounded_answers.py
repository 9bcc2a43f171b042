"""On data far from the origin, a right answer must not fail for its last bits."""

import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_mat

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks

CLASSES = planar_tasks(10)


def timestamps(unit):
    rng = np.random.default_rng(0)
    start, duration = 1.7e12 + rng.integers(0, 86_400_000, 30), rng.integers(1, 500, 30)
    X = unit * np.column_stack([start, start + duration])
    return mo.Tasks(X, duration / 50 + rng.normal(size=30))


def ridge_regression(data, bias="shared"):
    """The problem, and its exact alpha rounded: (X X' + I / 2) alpha = y - b."""
    X, y = (
        fmpq_mat([[fmpq(*x.as_integer_ratio()) for x in row] for row in A.tolist()])
        for A in (data.X, np.column_stack([data.y, np.ones(30)]))
    )
    G = X * X.transpose() + fmpq_mat(np.eye(30, dtype=int).tolist()) / 2
    u, v = np.array([[Fraction(int(x.p), int(x.q)) for x in row] for row in G.solve(y).tolist()]).T
    b = u.sum() / (v.sum() + (bias == "penalized"))
    return F.kernel_machine(data, structure=[[1]], C=1, bias=bias), (u - b * v).astype(float)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e3])
@pytest.mark.parametrize("bias", ["shared", "penalized"])
def test_an_exact_alpha_never_fails_and_a_solution_passes(unit, bias):
    problem, alpha = ridge_regression(timestamps(unit), bias)
    assert mo.verify(problem, pickle.loads(pickle.dumps(problem.solve())))
    report = mo.verify(problem, alpha)
    assert report or (unit >= 1 and "rounding of an exact alpha" in report.diagnosis)
    assert report.verdict != "fail" and "stopped early" not in report.diagnosis


def test_a_wrong_alpha_on_timestamps_still_fails():
    problem, alpha = ridge_regression(timestamps(1))
    assert mo.verify(problem, 0.9 * alpha).verdict == "fail"


@pytest.mark.parametrize(
    ("kernel", "method", "name"),
    [
        (mo.Linear(), "auto", "W"),
        (mo.RBF(0.3), "coordinate", "coefficients"),
        (mo.RBF(0.01), "low_rank", "pivots"),
        (mo.Polynomial(2), "orthogonal", "monomials"),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        F.frmtl,
        lambda data, kernel: F.rmtl(data, kernel=kernel, bias="shared"),
        lambda data, kernel: F.rmtl(data, kernel=kernel, structure=np.ones((data.n_tasks,) * 2)),
    ],
)
def test_a_solution_is_judged_by_its_model(make, kernel, method, name):
    problem = make(CLASSES, kernel=kernel)
    solution = problem.solve(1e-7, method)
    assert name in solution.values
    report = mo.verify(problem, solution)
    assert report and report.implied_objective is None
    assert report.objective == pytest.approx(solution.objective, rel=1e-9)
    weights = "W" if name == "W" else "coefficients"
    spoiled = replace(solution, values={**solution.values, weights: 0.8 * solution[weights]})
    assert mo.verify(problem, spoiled).verdict == "fail"


@pytest.mark.parametrize("C", [None, 0.5])
def test_the_rounded_centre_of_a_far_ball_never_fails(C):
    # An acute triangle, whose circumcentre is at (1, 4 / 3) with the radius 5 / 3.
    points = 1.7e12 + np.array([[0.0, 0], [2, 0], [1, 3]])
    problem, center = F.meb(points, C=C), 1.7e12 + np.array([1, 4 / 3])
    for answer in (problem.solve(warn=False), center, (center, 5 / 3)):
        assert mo.verify(problem, answer).verdict != "fail"
    assert mo.verify(problem, center + 0.1).verdict == "fail"


def test_a_radius_below_the_optimum_fails_however_far_the_ball_is():
    problem = F.meb(1.7e12 + np.array([[-1.0], [1]]))
    assert mo.verify(problem, {"center": [1.7e12], "radius": 1})
    assert mo.verify(problem, {"center": [1.7e12], "radius": 1 - 1e-5}).verdict == "fail"
