from functools import partial

import networkx as nx
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks, related_tasks

DATA, CLASSES = related_tasks(), planar_tasks(10)
SPLIT = F.low_rank_row_sparse(DATA, 60, 35)


def mistaken(problem, solved):
    report = mo.verify(problem, solved.solve(1e-11, warn=False))
    assert report.verdict == "fail"
    return report


@pytest.mark.parametrize("summed", [False, True])
def test_a_threshold_off_by_one_percent(summed):
    s = F.low_rank_row_sparse(DATA, 60.6, 35).solve(1e-12, warn=False)
    report = mo.verify(SPLIT, s["V"] + s["E"] if summed else s)
    assert "optimal for nuclear(V) x 1.010." in report.diagnosis
    assert report.fitted_weights == pytest.approx({"nuclear(V)": 1.01, "row_sparse(E)": 1}, 1e-4)


@pytest.mark.parametrize(
    ("multiple", "cause"), [(2, "a lost 1/2"), (200, "mean over the 200 rows"), (40, "each task")]
)
def test_the_usual_causes_are_named(multiple, cause):
    assert cause in mistaken(F.lasso(DATA, 0.2), F.lasso(DATA, 0.2 * multiple)).diagnosis


def test_terms_on_one_block_are_told_apart():
    report = mistaken(F.fused_temporal(DATA, 10, 10, 5), F.fused_temporal(DATA, 10, 15, 5))
    assert list(report.fitted_weights.values()) == pytest.approx([1, 1.5, 1], rel=1e-3)


def test_a_loss_with_kinks():
    data = related_tasks(3, 15, 5, classes=True)
    report = mistaken(*(F.multi_task_lasso(data, alpha, loss="hinge") for alpha in (1, 2)))
    assert report.fitted_weights == {"row_sparse(W)": 2}


def test_a_squared_penalty_with_its_own_constant():
    W = mo.Block("W")
    report = mistaken(F.lasso(DATA, 30), mo.Problem(mo.squared_loss(DATA, W) + 15 * mo.ridge(W)))
    assert report.causes == ("ridge(W) for l1(W)",)
    assert "x 0.500" in report.diagnosis
    assert not report.fitted_weights


@pytest.mark.parametrize("graph", [nx.path_graph(4), nx.complete_graph(4)])
def test_an_unoriented_incidence_matrix(graph):
    data, W = related_tasks(4, 12, 5), mo.Block("W")
    loss, sums = mo.squared_loss(data, W), nx.incidence_matrix(graph).toarray()
    problem = mo.Problem(loss + 3 * mo.graph_smooth(W, graph))
    report = mistaken(problem, mo.Problem(loss + 3 * mo.ridge(W @ sums)))
    assert report.causes == ("unoriented incidence",)


def test_a_square_answer_that_is_transposed():
    problem = F.lasso(related_tasks(4, 20, 4), 10)
    assert mo.verify(problem, problem.solve(1e-11)["W"].T).causes == ("transposed",)


def test_causes_that_are_one_problem_are_all_given():
    data = related_tasks(1, 30, 6)
    report = mistaken(F.multi_task_lasso(data, 10), F.multi_task_lasso(data, 20))
    assert set(report.causes) == {
        "weight of row_sparse(W)",
        "l1(W) for row_sparse(W)",
        "row_max(W) for row_sparse(W)",
    }
    assert "cannot tell these apart" in report.diagnosis


@pytest.mark.parametrize("summed", [False, True])
def test_nothing_is_claimed_for_a_block_of_zeros(summed):
    s = F.low_rank_row_sparse(DATA, 90, 200).solve(1e-11)
    assert not s["E"].any()
    report = mo.verify(SPLIT, s["V"] if summed else s)
    assert report.verdict == "fail"
    assert not report.causes
    assert not report.fitted_weights


def test_an_answer_of_zeros_is_called_that():
    problem, zero = F.lasso(DATA, 0.2), np.zeros((DATA.n_features, DATA.n_tasks))
    assert "all zeros" in mo.verify(problem, zero).diagnosis
    assert "all zeros" not in mo.verify(problem, zero + 1).diagnosis


def test_nothing_is_claimed_for_an_answer_that_is_nearly_zero():
    assert not mo.verify(SPLIT, np.full((10, 5), 1e-9)).causes


def test_nothing_is_claimed_where_stopping_short_mimics_a_weight():
    # With one row in use, any multiple of the optimum is exactly optimal for some weight.
    problem = F.multi_task_lasso(mo.Tasks(np.eye(2), [[3.0, 4.0], [0.1, 0.1]]), 2)
    report = mo.verify(problem, 0.7 * problem.solve()["W"])
    assert report.verdict == "fail"
    assert not report.causes


def test_a_diverged_sum_fails():
    report = mo.verify(SPLIT, np.full((10, 5), 1e50))
    assert report.verdict == "fail"
    assert "diverged" in report.diagnosis


def test_otherwise_the_worst_block_is_named():
    values = dict(SPLIT.solve().values)
    values["E"] = values["E"] + 0.01 * np.random.default_rng(0).standard_normal((10, 5))
    report = mo.verify(SPLIT, values)
    assert "The worst KKT residual is in E" in report.diagnosis
    assert report.residuals["E"] > report.residuals["V"]


@pytest.mark.parametrize("machine", [F.frmtl, F.rmtl])
@pytest.mark.parametrize(
    ("slip", "cause", "weights"),
    [
        ({"C": 3}, "wrong C", {"C": 3}),
        ({"bias": "none"}, "lost +1", {}),
        ({"structure": mo.Star(5)}, "task coupling", {"lam": 5}),
        ({"structure": np.ones((3, 3))}, "task coupling", {}),
        ({"kernel": mo.RBF(0.6)}, "wrong gamma", {"gamma": 2}),
    ],
)
def test_slips_in_a_kernel_machine(machine, slip, cause, weights):
    right = {"kernel": mo.RBF(0.3)}
    report = mistaken(machine(CLASSES, **right), machine(CLASSES, **right | slip))
    assert report.causes == (cause,)
    assert report.fitted_weights == pytest.approx(weights, rel=1e-3)


def test_a_level_alpha_is_not_blamed_on_c():
    assert not mo.verify(F.rmtl(CLASSES), np.full(60, 1e-4)).causes


def test_a_point_off_the_simplex():
    report = mo.verify(F.frmtl(CLASSES), np.full(60, 0.05))
    assert "off the simplex: it sums to 3" in report.diagnosis


def test_points_outside_a_ball_are_listed():
    report = mo.verify(F.meb([[0, 0], [2, 0], [1, 3]]), {"center": [1, 0], "radius": 1})
    assert "leaves 1 of 3 points outside (zero-based rows 2)" in report.diagnosis
    assert report.objective == pytest.approx(9)


def test_a_one_based_support_is_diagnosed_and_never_shifted():
    problem = F.cip(DATA.X, DATA.task, k=3)
    report = mo.verify(problem, problem.solve().support + 1)
    assert (report.verdict, report.causes) == ("fail", ("one-based support",))


RAW = mo.Tasks(DATA.X * np.arange(1, 11) + 1, DATA.y + 3, np.minimum(DATA.task, 3))


def as_column_of_ones(build, scale):
    ones = mo.Tasks(np.column_stack([RAW.X, np.ones(200)]), RAW.y, RAW.task)
    W = total(build(ones, scale, intercept=False))
    return {"W": W[:-1], "intercept": W[-1]}


def standardised_inside(build, scale, ddof=0, mapped_back=True):
    mean, spread = RAW.X.mean(axis=0), RAW.X.std(axis=0, ddof=ddof)
    problem = build(mo.Tasks((RAW.X - mean) / spread, RAW.y, RAW.task), scale, intercept=True)
    W, b = total(problem), problem.solve(1e-12, warn=False)["intercept"]
    if not mapped_back:
        return {"W": W, "intercept": b}
    return {"W": W / spread[:, None], "intercept": b - mean / spread @ W}


def each_task_averaged(build, scale):
    means = mo.Tasks(RAW.X, RAW.y, RAW.task, sample_weight=1 / np.bincount(RAW.task)[RAW.task])
    return build(means, scale, intercept=True).solve(1e-12, warn=False)


def total(problem):
    values = problem.solve(1e-12, warn=False).values
    return sum(values[name] for name in "WVE" if name in values)


@pytest.mark.parametrize("scale", [1, 2, 0.7])
@pytest.mark.parametrize(
    "build",
    [
        lambda data, c, **options: F.multi_task_lasso(data, 2 * c, **options),
        lambda data, c, **options: F.low_rank_row_sparse(data, 2 * c, 1.2 * c, **options),
    ],
    ids=["one block", "two blocks"],
)
@pytest.mark.parametrize(
    ("solver", "cause"),
    [
        (as_column_of_ones, "penalised intercept"),
        (standardised_inside, "standardised columns"),
        (partial(standardised_inside, mapped_back=False), "standardised columns"),
        (each_task_averaged, "mean per task"),
    ],
)
def test_another_packages_convention_alone_and_with_a_scale(solver, cause, build, scale):
    report = mo.verify(build(RAW, 1, intercept=True), solver(build, scale))
    assert report.causes == (cause,)
    assert all(c == pytest.approx(scale, rel=1e-3) for c in report.fitted_weights.values())
    assert bool(report.fitted_weights) == (scale != 1)


@pytest.mark.parametrize("scale", [1, 2])
def test_swapped_blocks(scale):
    s = F.low_rank_row_sparse(DATA, 60 * scale, 35 * scale).solve(1e-12, warn=False)
    assert mo.verify(SPLIT, (s["E"], s["V"])).causes == ("swapped blocks",)


def test_a_lost_half_with_one_feature_in_use():
    data = mo.Tasks(np.eye(2), [[3.0, 4.0], [0.1, 0.1]])
    report = mistaken(F.multi_task_lasso(data, 1.3), F.multi_task_lasso(data, 2.6))
    assert "weight of row_sparse(W)" in report.causes
    assert "a lost 1/2" in report.diagnosis
    assert not any("ridge" in cause for cause in report.causes)


def test_nothing_is_claimed_for_an_answer_whose_only_fault_is_a_zero():
    # The second task's weight is wrongly zero, which it would rightly be without the last row.
    problem = F.lasso(mo.Tasks(np.ones((4, 1)), [5.0, 6.0, 0.1, 3.0], [0, 0, 1, 1]), 1)
    report = mo.verify(problem, [[5.25, 0.0]])
    assert (report.verdict, report.causes) == ("fail", ())
