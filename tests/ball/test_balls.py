import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import mtlopt as mo
from formulations.frmtl import balls as bare
from mtlopt import formulations as F

FAST = ["working_set", "cvm"]
WAYS = [{"method": method} for method in FAST] + [
    {"method": "reference", "form": form, "solver": solver}
    for form, solvers in [("qp", ["CLARABEL", "SCS", "OSQP"]), ("socp", ["CLARABEL", "SCS"])]
    for solver in solvers
]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(way.values()))


def cloud(n=30, d=3, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def rbf(X, Z):
    return np.exp(-0.3 * cdist(X, Z, "sqeuclidean"))


def assert_optimum(solution, expected, rel=1e-6):
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, rel=rel, abs=0)
    assert solution.bound <= expected * (1 + rel / 10)


@pytest.mark.parametrize("method", FAST)
def test_published_radii(data_folder, method):
    with (data_folder / "miniball" / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 5
    for row in rows:
        points = np.loadtxt(data_folder / "miniball" / row["file"], skiprows=1, comments="//")
        solution = F.meb(points).solve(1e-12, method)
        assert_optimum(solution, float(row["squared_radius"]), rel=1e-11)


@every_way
@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e3), (1, 1e7)])
def test_euclidean_ball_matches_bare_cvxpy_in_any_units(way, unit, shift):
    points, delta = cloud(), cloud(seed=1)[:, 0]
    expected = bare.primal(points, delta).solve(solver="CLARABEL") * unit**2
    moved = unit * points + shift
    solution = F.ccmeb(moved, unit * delta).solve(**way)
    assert_optimum(solution, expected)
    reaches = ((moved - solution.center) ** 2).sum(axis=1) + (unit * delta) ** 2
    assert solution.objective == pytest.approx(reaches.max(), rel=1e-13, abs=0)
    assert solution.radius**2 == pytest.approx(solution.objective, rel=1e-13, abs=0)


@every_way
@pytest.mark.parametrize("name", ["rbf", "polynomial", "callable", "precomputed"])
def test_kernel_ball_matches_bare_cvxpy(way, name):
    points, delta = cloud(), 0.3 * cloud(seed=1)[:, 0]
    gram = (0.5 * points @ points.T + 1) ** 2 if name == "polynomial" else rbf(points, points)
    given_points, kernel = {
        "rbf": (points, mo.RBF(0.3)),
        "polynomial": (points, mo.Polynomial(2, 0.5)),
        "callable": (points, rbf),
        "precomputed": (gram, mo.Precomputed()),
    }[name]
    solution = F.ccmeb(given_points, delta, kernel=kernel).solve(**way)
    assert_optimum(solution, bare.dual(gram, delta).solve(solver="CLARABEL"))
    alpha = solution["alpha"]
    reaches = np.diag(gram) + delta**2 - 2 * gram @ alpha + alpha @ gram @ alpha
    assert solution.objective == pytest.approx(reaches.max(), rel=1e-12)


@every_way
@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6)])
def test_rbf_ball_is_unchanged_by_units_and_shifts(way, unit, shift):
    expected = bare.dual(rbf(cloud(), cloud())).solve(solver="CLARABEL")
    problem = F.meb(unit * cloud() + shift, kernel=mo.RBF(0.3 / unit**2))
    assert_optimum(problem.solve(**way), expected)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 12), st.booleans(), st.booleans())
def test_methods_agree_and_no_bound_exceeds_an_objective(seed, n, d, on_grid, with_kernel):
    points = cloud(n, d, seed).round(0 if on_grid else 12)
    problem = F.meb(points, kernel=mo.RBF(0.1) if with_kernel else None)
    solutions = [problem.solve(method=method) for method in problem.methods]
    assert {solution.status for solution in solutions} == {"optimal"}
    lowest = min(solution.objective for solution in solutions)
    assert max(solution.bound for solution in solutions) <= lowest * (1 + 1e-12)
    assert max(solution.objective for solution in solutions) <= lowest * (1 + 1.01e-6)


ANGLES = np.linspace(0, 2 * np.pi, 50, endpoint=False)
DEGENERATE = {
    "one point": ([[0.1, 7.3]], [0.1, 7.3], 0),
    "identical": ([[0.1, 1e6 / 3]] * 7, [0.1, 1e6 / 3], 0),
    "repeated": ([[0, 0], [6, 8]] * 9, [3, 4], 5),
    "collinear": (np.outer([0, 1, 2, 3, 10], [3, 0, 4]), [15, 0, 20], 25),
    "cocircular": (5 + 2 * np.c_[np.cos(ANGLES), np.sin(ANGLES)], [5, 5], 2),
    "obtuse": ([[-1, 0], [1, 0], [0, 0.2]], [0, 0], 1),
    "uint8": (np.array([[250], [10], [100]], dtype=np.uint8), [130], 120),
}


@every_way
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_points_give_the_exact_ball(way, name):
    points, center, radius = DEGENERATE[name]
    solution = F.meb(points).solve(**way)
    assert_optimum(solution, radius**2)
    accuracy = 1e-12 if way["method"] in FAST else 2e-3
    assert np.linalg.norm(solution.center - center) <= accuracy * radius
    assert (solution.predict(points) == 1).all()


@every_way
@pytest.mark.parametrize("kernel", [mo.RBF(1), mo.Polynomial(3)], ids=repr)
def test_identical_points_have_kernel_radius_zero(way, kernel):
    solution = F.meb([[0.3, 1.7]] * 5, kernel=kernel).solve(**way)
    assert (solution.status, solution.radius) == ("optimal", 0)


@every_way
def test_a_rank_deficient_kernel_gives_the_euclidean_ball(way):
    solution = F.meb(cloud(), kernel=lambda X, Z: X @ Z.T).solve(**way)
    assert_optimum(solution, F.meb(cloud(), kernel=mo.Linear()).solve().objective)


def test_a_wide_kernel_is_proved_until_rounding_hides_the_radius():
    euclidean = F.meb(cloud()).solve().objective
    assert_optimum(F.meb(cloud(), kernel=mo.RBF(1e-8)).solve(), 2e-8 * euclidean, rel=1e-5)
    hidden = F.meb(cloud(), kernel=mo.RBF(1e-14)).solve()
    assert hidden.status == "unproved"
    assert hidden.bound <= 2e-14 * euclidean


@pytest.mark.parametrize("shape", ["gaussian", "sphere", "sorted", "outlier"])
def test_large_clouds_are_enclosed_by_a_ball_that_its_support_proves(shape):
    points = cloud(100_000, 6)
    if shape == "sphere":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    elif shape == "sorted":
        points = np.sort(np.exp(points), axis=0)
    elif shape == "outlier":
        points[1] = 1e3
    solution = F.meb(points).solve()
    distances = ((points - solution.center) ** 2).sum(axis=1)
    assert_optimum(solution, distances.max(), rel=1e-12)
    assert solution["alpha"] @ points == pytest.approx(solution.center)
    assert distances[solution.support] == pytest.approx(distances.max())
    assert len(solution.history) <= 5


def test_several_rounds_reach_the_core_set_optimum_with_a_small_cache():
    problem = F.meb(cloud(4000, 2), kernel=mo.RBF(0.5))
    solution = problem.solve(memory_limit=200_000)
    assert len(solution.history) > 1
    assert_optimum(solution, problem.solve(method="cvm").objective)
    assert len(problem.solve(start=solution).history) == 1


@every_way
def test_sparse_points_match_dense_ones(way):
    points = cloud(20, 6) * (cloud(20, 6, seed=1) > 0)
    points[:, 0] += 1e6
    solution, expected = F.meb(sp.csr_array(points)).solve(**way), F.meb(points).solve()
    assert_optimum(solution, expected.objective)
    assert solution.decision_function(sp.csr_array(points)) == pytest.approx(
        solution.decision_function(points), abs=1e-10
    )


@pytest.mark.parametrize("method", FAST)
@pytest.mark.parametrize("n", [30, 50])
def test_a_warm_start_from_other_data_reaches_the_cold_optimum(method, n):
    start = F.meb(cloud(n, seed=5)).solve(method="reference")
    problem = F.meb(cloud())
    assert_optimum(problem.solve(method=method, start=start), problem.solve().objective)


def test_cvm_reports_its_true_gap_at_a_loose_eps():
    problem = F.meb(cloud(500, 20))
    loose, optimum = problem.solve(method="cvm", eps=0.05), problem.solve().objective
    assert loose.status == "unproved"
    assert loose.bound < optimum < loose.objective <= 1.05**2 * loose.bound


@pytest.mark.parametrize("method", FAST)
def test_a_time_limit_returns_an_enclosing_ball(method):
    points = cloud(600, 400)
    with pytest.warns(mo.LimitWarning, match="time limit"):
        solution = F.meb(points).solve(method=method, time_limit=1e-9)
    assert solution.status == "limit"
    assert (solution.predict(points) == 1).all()


@pytest.mark.parametrize("method", FAST)
def test_too_large_a_support_warns(method):
    with pytest.warns(mo.LimitWarning, match="support points"):
        assert F.meb(cloud(200), kernel=mo.RBF(100)).solve(method=method, max_support=40).gap > 1e-3


@pytest.mark.parametrize("kernel", [None, mo.RBF(0.3)])
def test_scores_are_the_depth_inside_the_ball(kernel):
    points, new = cloud(), 2 * cloud(seed=2)
    solution = F.meb(pd.DataFrame(points, columns=list("abc")), kernel=kernel).solve()
    k, alpha = rbf if kernel else lambda X, Z: X @ Z.T, solution["alpha"]
    distances = (
        np.diag(k(new, new)) - 2 * k(new, points) @ alpha + alpha @ k(points, points) @ alpha
    )
    frame = pd.DataFrame(new, columns=list("abc"))[list("cab")]
    assert solution.decision_function(frame) == pytest.approx(solution.objective - distances)
    assert set(solution.predict(new)) == {-1, 1}
    assert (solution.predict(points) == 1).all()


@pytest.mark.parametrize("kernel", [None, mo.RBF(0.3)])
def test_to_cvxpy_is_in_the_users_units(kernel):
    problem = F.ccmeb(3 * cloud(15) + 2, 0.5, kernel=kernel)
    model, solution = problem.to_cvxpy(), problem.solve()
    assert model.solve(solver="CLARABEL") == pytest.approx(solution.objective, rel=1e-6)
    name = "alpha" if kernel else "center"
    assert model.var_dict[name].value == pytest.approx(solution[name], abs=1e-3)


def test_a_strangers_ball_is_measured():
    points, center = cloud(5000) + 100, np.array([100.2, 100, 99.9])
    problem, distances = F.meb(points), np.linalg.norm(points - center, axis=1)
    assert mo.verify(problem, center).objective == pytest.approx(distances.max() ** 2, rel=1e-13)
    for radius in (1.0, 3.5):
        diagnosis = mo.verify(problem, {"center": center, "radius": radius}).diagnosis
        assert f"leaves {np.count_nonzero(distances > radius)} of 5000" in diagnosis
        assert "rows {}, {}, {}".format(*np.argsort(-distances)[:3]) in diagnosis
    assert mo.verify(problem, {"center": center, "radius": distances.max()}).infeasibility == 0


def test_the_points_are_copied_and_left_unchanged():
    points = cloud()
    problem = F.meb(points)
    expected = problem.solve().objective
    assert (points == cloud()).all()
    points *= 2
    assert problem.solve().objective == expected


@pytest.mark.parametrize("change", ["swap", "nudge"])
def test_a_large_array_is_not_copied_and_must_not_change(change):
    points = cloud(100_000, 20)
    tracemalloc.start()
    problem = F.meb(points)
    problem.solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes
    assert (points == cloud(100_000, 20)).all()
    points[[7, 8]] = points[[8, 7]] if change == "swap" else points[[7, 8]] + 1e-9
    with pytest.raises(ValueError, match="points has changed"):
        problem.solve()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.meb(np.array([[0, 1], [2, np.nan]])), "points contains NaN at row 1, column 1"),
        (lambda: F.meb(np.array([[np.inf, 1], [2, 3]])), "points contains an infinite value"),
        (lambda: F.meb(np.r_[cloud(10**5, 6), [[np.nan] * 6]]), "contains NaN at row 100000"),
        (lambda: F.meb([[np.nan]], kernel=mo.RBF(1)), "points contains NaN"),
        (lambda: F.meb(np.empty((0, 3))), "points is empty"),
        (lambda: F.meb(np.arange(4.0)), "points must be 2-D"),
        (lambda: F.meb([["a", "b"]]), "points must hold real numbers"),
        (lambda: F.meb(cloud() * 1j), "points must hold real numbers"),
        (lambda: F.meb(cloud() * 1e200), "points .* overflow"),
        (lambda: F.meb(cloud() * 1e-200), "points .* underflow"),
        (lambda: F.ccmeb(cloud(), np.ones(29)), "delta must be .* 30 points"),
        (lambda: F.ccmeb(cloud(), np.ones((30, 1))), r"delta .* shape \(30, 1\)"),
        (lambda: F.ccmeb(cloud(), np.nan), "delta contains NaN"),
        (lambda: F.ccmeb(cloud(), 1e200), "delta overflows"),
        (lambda: F.ccmeb(cloud(), None), "delta is required"),
        (lambda: F.meb(cloud(), kernel="rbf"), "kernel must be"),
        (lambda: F.meb([[1, 2], [2, 1]], kernel=mo.Precomputed()), "indefinite.*eigenvalue -1"),
        (lambda: F.meb([[1, 0.5], [0, 1]], kernel=mo.Precomputed()), "asymmetric"),
        (lambda: F.meb(cloud()).solve(method="alm"), "unknown method 'alm'"),
        (lambda: F.meb(cloud()).solve(method="cvm", eps=-1), "eps must be"),
        (lambda: F.meb(cloud()).solve(memory_limit=0), "memory_limit must be"),
        (lambda: F.meb(cloud()).solve(method="reference", form="sdp"), "unknown form 'sdp'"),
        (lambda: F.meb(cloud()).solve(method="reference", form="socp", solver="OSQP"), "OSQP"),
        (lambda: F.meb(cloud(9000), kernel=mo.RBF(1)).solve(method="reference"), "too big"),
        (lambda: F.meb(cloud(9000), kernel=mo.RBF(1)).to_cvxpy(), "too big"),
        (lambda: F.meb(np.eye(2), kernel=mo.Precomputed()).solve().predict([[1, 0]]), "no pred"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
