from functools import partial

import joblib
import numpy as np
import pytest
from sklearn.linear_model import MultiTaskElasticNet

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import recipe_of
from mtlopt.verification.cases import cases_of, instance
from solvers.mutants import balls, machines, regression
from solvers.mutants.catalog import CORRECT, FAULTY
from solvers.mutants.tally import tally

LOST_HALF = partial(regression.low_rank_row_sparse, task_weight=lambda n_rows: 0.5)


def label(subject):
    return f"{subject.problem}: {subject.name}"


@pytest.mark.parametrize("subject", FAULTY, ids=label)
def test_a_fault_is_caught_and_no_wrong_cause_is_named(subject):
    result = tally(subject, [0])
    assert result.suites == {"fail": 1}
    assert result.named == bool(subject.causes)
    assert result.trends == {subject.trend: 1}
    assert not result.wrong


@pytest.mark.parametrize(
    ("fault", "seed"), [("mu grown by 1.5 a step", 1), ("stopped after 5 steps", 5)]
)
def test_stopping_short_is_not_blamed_on_weights_that_happen_to_fit(fault, seed):
    result = tally(next(subject for subject in FAULTY if subject.name == fault), [seed])
    assert result.suites == {"fail": 1}
    assert not result.wrong


@pytest.mark.parametrize("subject", CORRECT, ids=label)
def test_a_correct_solver_passes(subject):
    assert tally(subject, [0]).suites == {"pass": 1}


def test_the_cases_use_both_blocks_and_straddle_the_vanishing_weight():
    cases = {case.name: case for case in cases_of(F.low_rank_row_sparse)}

    def in_use(name):
        solution = instance(F.low_rank_row_sparse, cases[name], 0, {}).problem.solve()
        return int(solution["V"].any()) + int(solution["E"].any())

    assert in_use("typical") == in_use("rescaled by 1e-6") == 2
    assert in_use("just below the vanishing weight") > 0
    assert in_use("just above the vanishing weight") == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tsk", {}),
        ("tree_guided", {}),
        ("trace_norm", {"loss": "logistic", "intercept": True}),
        ("rmtl", {"bias": "shared", "structure": mo.Tree, "kernel": mo.Polynomial(2)}),
        ("meb", {"kernel": lambda X, Z: X @ Z.T}),
        ("cip", {"space": "sample"}),
    ],
)
def test_options_reach_the_formulation(name, options):
    def ours(problem):
        assert all(
            recipe_of(problem).arguments[key] == value
            for key, value in options.items()
            if isinstance(value, str | bool)
        )
        return problem.solve(1e-8, warn=False)

    mo.assert_solver(ours, name, **options)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda points: 1 / 0, "raised ZeroDivisionError"),
        (lambda points: None, "cannot be read"),
        (lambda points: points, "must have shape"),
        (lambda points: np.nan * points[0], "NaN"),
    ],
)
def test_a_broken_solver_fails_every_instance(fn, message):
    report = mo.check_solver(fn, F.meb, save=False)
    assert len(report.failures) == len(report.outcomes)
    assert message in report.diagnosis


def test_a_solver_cannot_change_the_problem_through_its_inputs():
    def erases(points):
        points[:] = 0
        return points[0], 0.0

    assert mo.check_solver(erases, "meb", save=False).verdict == "fail"


def test_the_smallest_failing_instance_reloads(tmp_path):
    def fails_on_wide(points):
        return points[0] if points.shape[1] > 4 else balls.ball(points)

    report = mo.check_solver(fails_on_wide, "meb", save=tmp_path / "failing.mat")
    problem = mo.load_instance(report.saved)
    points = recipe_of(problem).arguments["points"]
    assert points.shape == (2, 5)
    assert mo.verify(problem, fails_on_wide(points)).verdict == "fail"


def test_the_assertion_gives_the_diagnosis():
    with pytest.raises(AssertionError, match="a lost 1/2"):
        mo.assert_solver(LOST_HALF, F.low_rank_row_sparse, save=False)


def test_weights_that_a_solver_cannot_see_keep_their_defaults():
    def plain(K, y, task, n_tasks):
        return machines.frmtl(K, 1 + n_tasks * np.eye(n_tasks), y, task, 1.0)

    mo.assert_solver(plain, "frmtl")


def test_a_wrong_call_is_refused():
    with pytest.raises(ValueError, match=r"takes cloud, which .* points"):
        mo.check_solver(lambda cloud: 0, "meb")
    with pytest.raises(ValueError, match="unknown formulation 'ball'"):
        mo.check_solver(balls.ball, "ball")


def test_a_dask_cluster_gives_the_same_outcomes():
    distributed = pytest.importorskip("distributed")

    def uncoupled(K, y, task, C):
        if remote:
            distributed.get_worker()  # raises anywhere but on a worker
        H = np.outer(y, y) * (task[:, None] == task) * (K + 1) + np.eye(len(y)) / C
        return np.linalg.solve(H, np.ones(len(y)))

    remote = False
    here = mo.check_solver(uncoupled, "frmtl", save=False)
    remote = True
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        there = mo.check_solver(uncoupled, "frmtl", n_jobs=2, save=False)
    assert [o.diagnosis for o in there.outcomes] == [o.diagnosis for o in here.outcomes]
    assert [o.gap for o in there.outcomes] == pytest.approx([o.gap for o in here.outcomes])


def declared(data, alpha, share):
    W = mo.Block("W")
    penalty = alpha * share * mo.row_sparse(W) + alpha * (1 - share) / 2 * mo.ridge(W)
    return mo.Problem(mo.squared_loss(data, W) / (2 * data.n_rows) + penalty)


def elastic_net(X, Y, alpha, share, tol=1e-1, max_iter=10_000):
    if Y.shape[1] == 1:
        raise mo.Skip("one task")
    net = MultiTaskElasticNet(
        alpha, l1_ratio=share, fit_intercept=False, tol=tol, max_iter=max_iter
    )
    return net.fit(X, Y).coef_.T


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_peer_on_a_shared_design_is_judged_at_its_defaults_and_then_tightened():
    report = mo.check_solver(elastic_net, declared, shared=True, save=False)
    assert (report.verdict, report.trend, report.causes) == ("fail", "converging", ())
    assert "it only stopped early: it passes at tol=" in report.diagnosis
    assert report.skipped == {"one task": "one task"}
    assert mo.check_solver(partial(elastic_net, tol=1e-12), declared, shared=True)


def test_a_solver_that_skips_everything_has_not_passed():
    def declines(points):
        raise mo.Skip

    assert mo.check_solver(declines, "meb").verdict == "inconclusive"


def test_a_declared_weight_finds_its_scale_wherever_it_stands():
    class mine(mo.l1):
        pass

    def build(data, C):
        return mo.Problem(C * mo.logistic_loss(data, W := mo.Block("W")) + 7 * mine(W))

    used = []

    def ours(problem, ys, C):
        assert set(np.concatenate(ys)) == {-1, 1}
        used.append((solution := problem.solve(1e-9, warn=False))["W"].any())
        return solution

    report = mo.check_solver(ours, build)
    unused = [o.case for o, in_use in zip(report.outcomes, used, strict=True) if not in_use]
    assert (report.verdict, unused) == ("pass", ["just above the vanishing weight"])


def test_shrinking_keeps_the_kind_of_failure():
    def fragile(problem, X, n_tasks):
        if n_tasks < 2:
            raise mo.Skip
        if X.shape[1] == 1:
            raise IndexError
        return problem.solve(1e-9)["W"] + (X.shape[1] > 2)

    report = mo.check_solver(fragile, "lasso", save=False)
    data = recipe_of(report.smallest).arguments["data"]
    assert (data.n_tasks, data.n_rows, data.n_features) == (2, 2, 3)


def test_a_function_that_declares_no_sum_is_refused():
    with pytest.raises(ValueError, match="return a Problem of terms"):
        mo.check_solver(lambda X: 0, lambda data: F.meb(data.X))
