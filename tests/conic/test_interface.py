import copy
import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt.conic.program import prove
from tests.conic.models import SYMMETRIC, A, b, c, posed

x, y = cp.Variable(8, name="x"), cp.Variable(name="y")


def problem_of(objective, *constraints):
    return mo.from_cvxpy(cp.Problem(cp.Minimize(objective), list(constraints)))


def test_the_model_is_untouched_and_its_later_changes_are_not_seen():
    v, p, target = cp.Variable(2, name="v"), cp.Parameter(nonneg=True, value=1.0), np.ones(2) * 4
    w = cp.Variable(name="w", bounds=[p, 9])
    model = cp.Problem(cp.Minimize(cp.sum(cp.huber(v - target, p)) + p * p * w), [v <= p])
    v.value = np.array([7.0, 8.0])
    problem = mo.from_cvxpy(model)
    p.value, target[:] = 2.0, 0.0
    assert problem.solve().objective == pytest.approx(11, rel=1e-6)
    assert mo.verify(problem, {"v": [1, 1], "w": 1})
    assert (v.value.tolist(), w.value, model.constraints[0].dual_value) == ([7, 8], None, None)
    assert (model.status, model._cache.key) == (None, None)
    twin = problem.to_cvxpy()
    assert twin.solve("CLARABEL") == pytest.approx(11, rel=1e-6)
    assert sorted(twin.var_dict) == ["v", "w"]
    assert twin.var_dict["v"] is not problem.to_cvxpy().var_dict["v"]


@pytest.mark.parametrize(
    ("attributes", "nearest"),
    [
        ({}, lambda M: M),
        ({"nonneg": True}, lambda M: np.maximum(M, 0)),
        ({"nonpos": True}, lambda M: np.minimum(M, 0)),
        ({"symmetric": True}, lambda M: (M + M.T) / 2),
        ({"diag": True}, lambda M: np.diag(np.diag(M))),
        ({"bounds": [-0.2, np.inf]}, lambda M: np.maximum(M, -0.2)),
        ({"sparsity": np.triu_indices(3)}, np.triu),
    ],
)
def test_attributes_are_constraints(attributes, nearest):
    M = A[:3, :3]
    problem = problem_of(cp.sum_squares(cp.Variable((3, 3), name="X", **attributes) - M) + 1)
    np.testing.assert_allclose(problem.solve(1e-9)["X"], nearest(M), atol=1e-4)
    assert mo.verify(problem, nearest(M))
    assert (mo.verify(problem, M).infeasibility > 0.01) == bool(attributes)


@pytest.mark.parametrize("name", ["simplex", "max_cut", "entropy", "huge_ball", "explicit_cone"])
def test_duals_are_cvxpys(name):
    model, _ = posed(name)
    duals = mo.from_cvxpy(model).solve(1e-9).duals
    if name == "huge_ball":  # which bare CVXPY gets wrong
        assert duals["constraints[0]"] == pytest.approx(1e-17 * np.linalg.norm(c) / 2, 1e-4, 0)
        return
    model.solve("SCS", eps_abs=1e-9, eps_rel=1e-9)
    for i, constraint in enumerate(model.constraints):
        expected = np.concatenate([part.value for part in constraint.dual_variables], axis=None)
        np.testing.assert_allclose(duals[f"constraints[{i}]"].ravel(), expected, atol=1e-4)


def test_the_handle_prints_pickles_and_takes_the_usual_arguments():
    problem = problem_of(cp.abs(y), (y >= 2).set_label("floor"))
    assert repr(problem) == "minimize abs(y) subject to 1 constraint"
    assert problem.methods == ("reference",)
    first = problem.solve(time_limit=60)
    for twin in (pickle.loads(pickle.dumps(problem)), copy.deepcopy(problem)):
        again = pickle.loads(pickle.dumps(twin.solve(start=first)))
        assert (again["y"], again.duals["floor"]) == pytest.approx((2, 1), rel=1e-6)
    report = mo.verify(problem)
    assert report
    assert "abs(y)" in report.to_html()
    with pytest.raises(ValueError, match=r"pass its values to mtlopt\.verify"):
        problem.solve(solver="SCS")
    with pytest.raises(ValueError, match="named formulation"):
        mo.save_instance(problem, "unwritten.npz")


def test_evidence_for_another_family():
    evidence = prove(posed("simplex")[0], 1e-8)
    assert evidence.bound <= c.min() <= evidence.objective
    assert evidence.gap <= 1e-8
    assert evidence.point["x"].argmax() == c.argmin()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cp.Problem(cp.Maximize(y), [y <= 1]), r"Minimize\(-model"),
        (cp.Problem(cp.Minimize(cp.sqrt(y))), "the objective is not convex"),
        (cp.Problem(cp.Minimize(y), [y >= 0, cp.abs(y) >= 1]), r"constraints\[1\] is not convex"),
        (cp.Problem(cp.Minimize(cp.Variable(name="n", integer=True))), "'n' is integer"),
        (cp.Problem(cp.Minimize(cp.abs(cp.Variable(complex=True)))), "real and imaginary"),
        (cp.Problem(cp.Minimize(cp.Parameter(name="p") * y)), "'p' has no value"),
        (cp.Problem(cp.Minimize(y + cp.Variable(name="y"))), "several variables are named 'y'"),
        (cp.Problem(cp.Minimize(cp.abs(y - np.nan))), "NaN"),
        (cp.Problem(cp.Minimize(1)), "no variables"),
        (cp.Problem(cp.Minimize(cp.quad_form(x[:5], cp.psd_wrap(SYMMETRIC)))), "eigenvalue -"),
        (
            cp.Problem(cp.Minimize(cp.quad_form(x[:5], sp.csr_array(SYMMETRIC), True))),
            "eigenvalue -",
        ),
        (cp.Problem(cp.Minimize(cp.lambda_max(cp.diag(y + np.ones(105))))), "order 105"),
        (y, "cvxpy.Problem, not a Variable"),
    ],
)
def test_what_cannot_be_proved_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        mo.from_cvxpy(model)


S = cp.Variable((4, 4), name="S", PSD=True)


@pytest.mark.parametrize(
    ("objective", "constraints"),
    [
        (-cp.von_neumann_entr(S, (2, 2)), []),
        (cp.quantum_rel_entr(S, np.eye(4)), []),
        (-cp.quantum_cond_entr(S, (2, 2)), []),
        (y, [cp.RelEntrConeQuad(x[0], x[1], y, 2, 2)]),
        (y, [cp.OpRelEntrConeQuad(S, cp.Constant(np.eye(4)), y * np.eye(4), 2, 2)]),
        (cp.loggamma(y), []),
        (y, [cp.sum(cp.log_normcdf(x - y)) >= -1]),
    ],
)
def test_an_atom_that_cvxpy_only_approximates_is_refused(objective, constraints):
    with pytest.raises(ValueError, match="only approximates"):
        problem_of(objective, *constraints)


SHARE, POSITIVE = 1 / math.e, cp.Variable(2, name="p", nonneg=True)
MEAN = SHARE**SHARE * (1 - SHARE) ** (1 - SHARE)


@pytest.mark.parametrize(
    ("objective", "constraints", "optimum"),
    [
        (cp.power(y, math.pi, max_denom=4), [y >= 9], 9**math.pi),
        (cp.power(y, 1.0002), [y >= 9], 9**1.0002),
        (cp.pnorm(x, math.e, max_denom=4), [x >= 1], 8**SHARE),
        (-cp.geo_mean(POSITIVE, [SHARE, 1 - SHARE], 4), [cp.sum(POSITIVE) <= 1], -MEAN),
        (-y, [cp.PowCone3DApprox(*POSITIVE, y, SHARE), cp.sum(POSITIVE) <= 1], -MEAN),
        (-cp.von_neumann_entr(S), [cp.trace(S) == 1], -math.log(4)),
    ],
)
def test_an_atom_with_exact_cones_gets_them(objective, constraints, optimum):
    solution = problem_of(objective, *constraints).solve()
    assert solution.status == "optimal"
    assert solution.bound <= optimum <= solution.objective


@pytest.mark.parametrize(
    ("constraints", "blamed"),
    [
        ([x >= 1, x[0] <= 5, cp.sum(x) <= 1], r"'constraints\[0\]', 'constraints\[2\]'"),
        ([A @ x == b], r"'constraints\[0\]'"),
        ([x[1] <= 9, cp.norm(x) <= 1e-9, x[0] >= 2e-9], r"'constraints\[1\]', 'constraints\[2\]'"),
        ([cp.exp(y) <= -1], r"'constraints\[0\]'"),
        ([cp.trace(cp.Variable((3, 3), PSD=True)) == -1], r"'constraints\[0\]'"),
    ],
)
def test_an_infeasible_model_names_its_conflict(constraints, blamed):
    with pytest.raises(mo.InfeasibleError, match=f"checked certificate: no point meets {blamed} w"):
        problem_of(y, *constraints).solve()  # also where y could fall without end


@pytest.mark.parametrize("objective", [y, cp.sum_squares(x) + y, cp.abs(y) + 2 * y])
def test_an_unbounded_model_names_its_direction(objective):
    with pytest.raises(mo.UnboundedError, match=r"checked certificate.* in 'y';"):
        problem_of(objective).solve()


def test_only_rows_that_repeat_exactly_leave_a_ray():
    row = np.array([1.0, -1.0])
    with pytest.raises(mo.UnboundedError):
        problem_of(x[0], row @ x[:2] == 1, 3 * row @ x[:2] == 3).solve()
    with pytest.raises(mo.UnboundedError):
        problem_of(x[0] + cp.quad_form(x[:2], np.array([[1.0, 3], [3, 9]]))).solve()
    barely_definite = np.array([[1, 1], [1, 1 + 2.0**-52]])
    assert problem_of(x[0] + cp.quad_form(x[:2], barely_definite)).solve().bound <= -(2.0**50)


@pytest.mark.parametrize("slope", [1e-8, 1e-10, 1e-12])
def test_a_saddle_in_the_last_bits_gives_no_bound(slope):
    barely_indefinite = cp.psd_wrap(np.array([[1, 1], [1, 1 - 2.0**-52]]))
    objective = cp.quad_form(x[:2], barely_indefinite) - x[0] - (1 + slope) * x[1]
    assert problem_of(objective).solve().bound == -math.inf


def test_a_singular_quadratic_form_is_proved_where_something_else_holds_it():
    X, t = np.random.default_rng(0).normal(size=(30, 150)), b
    x = cp.Variable(150)
    gram = problem_of(cp.quad_form(x, cp.psd_wrap(X.T @ X)) - 2 * t @ X @ x + t @ t + cp.norm1(x))
    solution, plain = gram.solve(), problem_of(cp.sum_squares(X @ x - t) + cp.norm1(x)).solve()
    assert solution.status == "optimal"
    assert max(solution.bound, plain.bound) <= min(solution.objective, plain.objective)


@pytest.mark.parametrize(
    ("objective", "constraints", "optimum"),
    [
        (cp.exp(y), [y >= 60], math.exp(60)),
        (-y, [cp.log(y) >= 40, y <= 1e18], -1e18),
        (cp.square(1e-12 * y) - y, [], -0.25e24),
        (-y, [y <= 1e9 * x[0], x[0] <= 1e9 * x[1], x[1] <= 1], -1e18),
        (2 - cp.power(y, 0.125), [y + x[0] <= 3, x[0] >= 3], 2),
    ],
)
def test_a_far_or_thin_feasible_set_gets_no_false_claim(objective, constraints, optimum):
    solution = problem_of(objective, *constraints).solve()
    assert solution.bound - 1e-15 * abs(optimum) <= optimum
    assert solution.status != "optimal" or solution.objective == pytest.approx(optimum, rel=1e-6)


def test_a_conflict_with_no_ray_is_only_suspected():
    solution = problem_of(y, cp.exp(y) <= 0).solve()
    assert (solution.status, solution.objective) == ("unproved", math.inf)
    assert "may be infeasible" in solution.reason and np.isnan(solution["y"])


@pytest.mark.parametrize("last", [2020, 2021])
def test_interpolation_by_raw_powers_is_not_called_infeasible(last):
    powers = np.vander(np.arange(2015.0, last + 1))  # of distinct points, so it is invertible
    w, targets = cp.Variable(len(powers)), np.array([3, 1, 4, 1, 5, 9, 2.0])[: len(powers)]
    assert problem_of(cp.sum_squares(w), powers @ w == targets).solve().status == "unproved"


@pytest.mark.parametrize("start", [1, 1.7e9, 1.7e12])
def test_a_conflict_names_a_small_link_between_large_ones(start):
    chain = x[0] >= start, x[1] >= x[0] + 10, x[1] <= start + 9, x[2] <= 2 * start
    with pytest.raises(mo.InfeasibleError, match=r"\[0\]', '\w+\[1\]', '\w+\[2\]' within"):
        problem_of(cp.sum_squares(x - start), *chain).solve()


def test_a_conflict_says_which_columns_it_fixed():
    with pytest.raises(mo.InfeasibleError, match=r"dependent columns 'x\[\d\]'.* fixed at 0"):
        problem_of(y, c @ x >= 1, 3 * c @ x <= 0).solve()


@pytest.mark.parametrize("far", [1e15, 1e20, 1e100, math.inf])
def test_a_huge_number_for_no_bound_changes_nothing(far):
    fit, lower = cp.sum_squares(A @ x - b), np.append(1.5, np.full(7, -far))
    solution = problem_of(fit, x >= lower, x <= far).solve()
    optimum = np.linalg.lstsq(A[:, 1:], b - 1.5 * A[:, 0])[1].item()
    assert solution.status == "optimal"
    assert solution.bound <= optimum <= solution.objective


@pytest.mark.parametrize("is_standardized", [False, True])
def test_dependent_columns_are_named(is_standardized):
    hot = np.eye(3)[np.arange(30) % 3]
    columns = (hot - hot.mean(axis=0)) / hot.std(axis=0) if is_standardized else hot
    solution = problem_of(cp.sum_squares(columns @ x[:3] + y - b) + cp.norm(x[3:])).solve()
    assert solution.status == "optimal"
    assert solution.bound <= np.linalg.lstsq(hot, b)[1].item() <= solution.objective
    assert len(solution.aliased) == 1 and solution.aliased[0] in ("x[0]", "x[1]", "x[2]", "y")
    assert problem_of(cp.sum_squares(A @ x + y - b)).solve().aliased == ()


@pytest.mark.parametrize(("objective", "infimum"), [(cp.exp(y), 0), (-cp.log(y), -math.inf)])
def test_a_minimum_that_is_never_attained_is_not_claimed(objective, infimum):
    solution = problem_of(objective).solve()
    assert (solution.status, solution.bound) == ("unproved", infimum)
    assert "never attained" in solution.reason


@pytest.mark.parametrize("size", [cp.sum_squares, cp.norm, cp.norm1])
def test_an_exact_fit_is_optimal_and_a_near_one_is_not_mistaken_for_it(size):
    problem = problem_of(size(A @ x - A @ c))
    solution = problem.solve()
    assert (solution.status, solution.objective) == ("optimal", 0)
    assert mo.verify(problem, c)
    assert mo.verify(problem, c + 1e-9).verdict == "fail"
    assert problem_of(size(A @ x - A @ c - 1e-11 * b)).solve().objective > 0


def test_an_optimum_of_zero_at_a_vertex():
    assert problem_of(cp.sum(x), x >= 0).solve().status == "optimal"


def test_infeasibility_is_measured_and_named():
    problem, best = problem_of(c @ x, cp.sum(x) <= 99, cp.norm(x) <= 1), -c / np.linalg.norm(c)
    assert mo.verify(problem, {"x": (1 + 1e-9) * best})
    report = mo.verify(problem, {"x": 1.01 * best})
    assert report.verdict == "fail"
    assert 0 < report.infeasibility <= 0.01
    interval = problem_of(y, cp.abs(y) <= 1)
    assert mo.verify(interval, -1.25).infeasibility == pytest.approx(0.25 / 1.25, rel=1e-6)
    assert "constraints[1]" in report.diagnosis
    with pytest.raises(ValueError, match=r"must hold x of shape \(8,\)"):
        mo.verify(problem, {"w": best})


@pytest.mark.parametrize("size", [cp.sum_squares, cp.norm, cp.norm1])
def test_an_offset_in_the_target_changes_nothing(size):
    shifted = b + 5e6
    far, near = (problem_of(size(A @ x + y - t)).solve() for t in (shifted, shifted - 5e6))
    assert far.status == "optimal"
    assert max(far.bound, near.bound) <= min(far.objective, near.objective)


def test_a_large_offset_does_not_hide_a_poor_answer():
    problem = problem_of(cp.sum_squares(y - 1e9 - c))
    assert mo.verify(problem, {"y": 1e9 + c.mean() + 0.05}).verdict == "fail"


@pytest.mark.parametrize("name", ["dirty_model", "trace_norm", "fused_temporal", "calibrated"])
def test_a_named_formulation_keeps_its_proof_when_it_is_extended(name):
    named = getattr(mo.formulations, name)(mo.Tasks(A[:, :4], b, task=np.arange(30) % 3))
    fast, model = named.solve(), named.to_cvxpy()
    solution = mo.from_cvxpy(model).solve()
    assert solution.status == "optimal"
    assert max(fast.bound, solution.bound) <= min(fast.objective, solution.objective)
    first = model.variables()[0]
    extended = cp.Problem(model.objective, [*model.constraints, cp.sum(first) == 5])
    solution = mo.from_cvxpy(extended).solve()
    assert solution.status == "optimal"
    assert solution[first.name()].sum() == pytest.approx(5, rel=1e-14)
    assert solution.bound > fast.objective
