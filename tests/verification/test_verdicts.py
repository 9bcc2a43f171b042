import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import MultiTaskLasso
from sklearn.svm import SVC

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.driver import drive
from mtlopt.core.evidence import Evidence
from mtlopt.data.generators import planar_tasks, related_tasks

DATA, CLASSES = related_tasks(), planar_tasks(10)
V, E, W = map(mo.Block, "VEW")
SPLIT = F.low_rank_row_sparse(DATA, 60, 35)
PROBLEMS = {
    "sum of terms": SPLIT,
    "frmtl": F.frmtl(CLASSES, kernel=mo.RBF(0.3)),
    "rmtl": F.rmtl(CLASSES, bias="shared"),
    "ball": F.meb(CLASSES.X),
    "kernel ball": F.meb(CLASSES.X, mo.RBF(0.1)),
    "cip": F.cip(DATA.X, DATA.task, k=2),
    "criterion": F.cip_criterion(DATA.X, DATA.task, k=2),
}


def exact(problem):
    return problem.solve(1e-11, warn=False)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_fast_solver_agrees_with_the_reference(name):
    report = mo.verify(PROBLEMS[name])
    assert report.verdict == "pass"
    assert report.solutions["reference"].method == "reference"
    assert report.objective == pytest.approx(report.solutions["reference"].objective, rel=2e-6)


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_optimum_passes_with_small_residuals(name):
    report = mo.verify(PROBLEMS[name], exact(PROBLEMS[name]))
    assert report
    assert report.bound <= report.objective
    assert report.gap <= 1e-6
    assert max(report.residuals.values(), default=0) < 1e-4
    assert not report.causes


def test_a_bound_above_the_answer_is_our_fault(monkeypatch):
    answer, solve = exact(SPLIT), mo.Problem.solve

    def inflated(*arguments, **options):
        return replace(solve(*arguments, **options), bound=1.01 * answer.objective)

    monkeypatch.setattr(mo.Problem, "solve", inflated)
    theirs, ours = mo.verify(SPLIT, answer), mo.verify(SPLIT)
    assert theirs.bound > theirs.objective and ours.bound > ours.objective
    assert (theirs.verdict, ours.verdict) == ("inconclusive", "fail")
    assert "no fault of the answer" in theirs.diagnosis


def test_further_methods_are_listed():
    report = mo.verify(SPLIT, methods=["alm"], solver="SCS")
    assert list(report.solutions) == ["fast", "reference", "alm"]


def test_an_inaccurate_reference_is_never_a_pass(monkeypatch):
    from mtlopt.balls import program as ball
    from mtlopt.core.method import Method

    def guess(form, progress, settings):
        yield ball.Proposal.from_alpha(np.ones(len(form)))

    careless = Method("careless", guess)
    monkeypatch.setitem(ball.METHODS, "reference", careless)
    assert mo.verify(PROBLEMS["ball"]).verdict == "inconclusive"
    monkeypatch.undo()
    monkeypatch.setitem(ball.METHODS, "working_set", careless)
    assert mo.verify(PROBLEMS["ball"]).verdict == "fail"


def test_a_loose_bound_is_never_a_fail(monkeypatch):
    monkeypatch.setattr("mtlopt.sums.by_definition.prove", lambda *arguments: Evidence())

    class absolute(mo.Penalty):
        def cvxpy(self, W):
            return cp.sum(cp.abs(W))

    problem = mo.Problem(mo.squared_loss(DATA, W) + 30 * absolute(W))
    assert mo.verify(problem, exact(F.lasso(DATA, 30))).verdict == "inconclusive"
    assert mo.verify(problem, exact(F.lasso(DATA, 60))).verdict == "fail"


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_solve_with_no_point_leaves_the_verdict_open(name, monkeypatch):
    answer = exact(PROBLEMS[name])

    def without_point(*arguments, **options):
        return replace(drive(*arguments, **options), best=Evidence())

    monkeypatch.setattr("mtlopt.core.solving.drive", without_point)
    report = mo.verify(PROBLEMS[name], answer, earlier=[answer])
    assert report or (report.verdict == "inconclusive" and "no feasible point" in report.diagnosis)
    assert report.to_dict()["solutions"]["fast"]["objective"] is None and report.to_html()


def test_a_model_that_runs_out_of_time_is_inconclusive():
    z, A = cp.Variable(2, name="z"), np.array([[1, 1], [1, 1 + 2.0**-32]])
    problem = mo.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(z)), [A @ z == [1, 2]]))
    assert mo.verify(problem, [1 - 2**32, 2**32], time_limit=1e-9).verdict == "inconclusive"
    assert mo.verify(problem, time_limit=1e-9).verdict == "inconclusive"


def test_a_candidate_needs_no_cvxpy():
    script = (
        "import sys, numpy as np, mtlopt as mo\n"
        "print(mo.verify(mo.formulations.meb(np.eye(2)), [0.5, 0.5]).verdict)\n"
        "print('cvxpy' in sys.modules or 'matplotlib' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["pass", "False"]


@settings(max_examples=15)
@given(st.floats(-7, 0), st.sampled_from([1e-6, 1, 1e6]), st.integers(0, 100))
def test_the_verdict_matches_a_closed_form(log_error, unit, seed):
    rng = np.random.default_rng(seed)
    Y, alpha = unit * rng.standard_normal((6, 3)), unit
    optimum = np.sign(Y) * np.maximum(np.abs(Y) - alpha / 2, 0)
    candidate = optimum + unit * 10**log_error * rng.standard_normal(Y.shape)
    least, value = (np.sum((Y - A) ** 2) + alpha * np.abs(A).sum() for A in (optimum, candidate))
    report = mo.verify(F.lasso(mo.Tasks(np.eye(6), Y), alpha), candidate)
    excess = (value - least) / value
    assert report.objective == pytest.approx(value, rel=1e-12)
    assert report.gap >= excess - 1e-14
    assert report.verdict == ("pass" if excess < 1e-6 else "fail") or abs(excess - 1e-6) < 2e-8


def test_a_sum_is_valued_at_its_best_split():
    total = np.random.default_rng(0).standard_normal((10, 5))
    part = cp.Variable(total.shape)
    cost = 60 * cp.normNuc(part) + 35 * cp.sum(cp.norm(total - part, 2, axis=1))
    least = cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")
    loss = np.sum((DATA.y - np.sum(DATA.X * total.T[DATA.task], axis=1)) ** 2)
    report = mo.verify(SPLIT, total)
    assert report.verdict == "fail"
    assert report.objective == pytest.approx(loss + least, rel=1e-7)
    np.testing.assert_allclose(report.values["V"] + report.values["E"], total, atol=1e-12)


def test_an_optimal_sum_passes_where_a_bad_split_of_it_fails():
    problem = F.low_rank_row_sparse(DATA, 60, 35, intercept=True)
    s = exact(problem)
    assert mo.verify(problem, (s["V"] + s["E"], s["intercept"]))
    assert mo.verify(problem, (s["V"] + s["E"], 0 * s["E"], s["intercept"])).verdict == "fail"


def test_constraints_allow_rounding_and_no_more():
    fit = mo.squared_loss(DATA, V + E) + 30 * mo.l1(V) + 40 * mo.nuclear(E)
    problem = mo.Problem(fit + mo.nonnegative(V) + mo.nonnegative(E))
    s = exact(problem)
    assert mo.verify(problem, {"V": s["V"] - 1e-10, "E": s["E"]})
    assert mo.verify(problem, s["V"] + s["E"] - 1e-10)
    assert "No split" in mo.verify(problem, s["V"] + s["E"] - 0.1).diagnosis
    report = mo.verify(problem, {"V": s["V"] - 0.1, "E": s["E"]})
    assert report.verdict == "fail"
    assert "nonnegative(V)" in report.diagnosis


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize(
    ("name", "key"),
    [("sum of terms", "V"), ("frmtl", "alpha"), ("ball", "center"), ("criterion", "support")],
)
@pytest.mark.filterwarnings("error")
def test_an_answer_that_is_not_finite_fails(name, key, bad):
    values = {k: np.array(v, dtype=float) for k, v in exact(PROBLEMS[name]).values.items()}
    values[key].flat[0] = bad
    report = mo.verify(PROBLEMS[name], values)
    assert report.verdict == "fail"
    assert key in report.diagnosis


@pytest.mark.parametrize(
    ("name", "candidate", "message"),
    [
        ("sum of terms", np.zeros((5, 10)), r"shape \(10, 5\), but has \(5, 10\): transpose"),
        ("sum of terms", {"V": 0, "S": 0}, r"E of shape \(10, 5\).*holds 'V', 'S'"),
        ("sum of terms", np.zeros((10, 5), complex), "real numbers"),
        ("sum of terms", [[1], [1, 2]], "real numbers"),
        ("frmtl", np.zeros(7), r"alpha must have shape \(60,\)"),
        ("kernel ball", {"center": [0, 0]}, r"alpha of shape \(60,\)"),
        ("cip", [0.5, 2], "whole indices"),
        ("cip", [True, False], r"mask of shape \(10,\)"),
    ],
)
def test_a_misshapen_candidate_is_refused(name, candidate, message):
    with pytest.raises(ValueError, match=message):
        mo.verify(PROBLEMS[name], candidate)


def test_matlab_shapes_are_read():
    alpha, ball = exact(PROBLEMS["frmtl"])["alpha"], exact(PROBLEMS["ball"])
    assert mo.verify(PROBLEMS["frmtl"], alpha[None])
    assert mo.verify(PROBLEMS["frmtl"], alpha[:, None])
    assert mo.verify(PROBLEMS["ball"], {"center": ball.center[None], "radius": [[ball.radius]]})
    support = exact(PROBLEMS["cip"]).support
    assert mo.verify(PROBLEMS["cip"], support[None].astype(float))
    assert mo.verify(PROBLEMS["cip"], np.isin(np.arange(10), support).astype(np.uint8)[:, None])


@pytest.mark.parametrize("support", [[0, 1, 2], [1, 1], [0, 10], [-1, 0]])
def test_an_impossible_support_fails(support):
    report = mo.verify(PROBLEMS["cip"], support)
    assert report.verdict == "fail"
    assert report.infeasibility == 1


@pytest.mark.parametrize(("tol", "verdict"), [(1e-10, "pass"), (1e-1, "fail")])
def test_scikit_learn_as_a_stranger(tol, verdict):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 12)) + rng.standard_normal((40, 1))
    Y = X[:, :3] @ rng.standard_normal((3, 4)) + rng.standard_normal((40, 4))
    peer = MultiTaskLasso(0.1, tol=tol, max_iter=10_000).fit(X, Y)
    problem = F.multi_task_lasso(mo.Tasks(X, Y), 2 * len(X) * 0.1, intercept=True)
    report = mo.verify(problem, {"W": peer.coef_.T, "intercept": peer.intercept_})
    assert report.verdict == verdict
    assert not report.causes


@pytest.mark.parametrize(("tol", "verdict"), [(1e-8, "pass"), (1.0, "fail")])
def test_libsvm_as_a_stranger(tol, verdict):
    X, y, task = CLASSES.X, CLASSES.y, CLASSES.task
    gram = (1 + 3 * (task[:, None] == task)) * np.exp(-0.3 * ((X[:, None] - X) ** 2).sum(axis=2))
    peer, alpha = SVC(kernel="precomputed", tol=tol).fit(gram, y), np.zeros(len(y))
    alpha[peer.support_] = np.abs(peer.dual_coef_[0])
    report = mo.verify(F.rmtl(CLASSES, kernel=mo.RBF(0.3), bias="shared"), alpha)
    assert report.verdict == verdict
    assert report.bound == pytest.approx(alpha.sum() - (y * alpha) @ gram @ (y * alpha) / 2)
    assert report.implied_objective >= report.objective
