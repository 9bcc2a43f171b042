"""Maxima, bounds on sums of terms, linear terms and constants."""

import copy
import time
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.certificates.archive import write
from mtlopt.core.method import Progress
from mtlopt.core.problem import program_of
from mtlopt.data.generators import related_tasks
from mtlopt.recheck.archive import read
from mtlopt.sums import phase_one
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.methods.score_system import ScoreSystem
from mtlopt.sums.repair import Proposal
from tests.sums.sweep import WITH_BOUNDS, outcome

D, T = 5, 3
DATA = related_tasks(n_tasks=T, n_rows=14, n_features=D)
LABELS = mo.Tasks(DATA.X, np.where(DATA.y > np.median(DATA.y), 1, -1), DATA.task)
C, AT_ZERO = np.random.default_rng(0).normal(size=(D, T)), float(DATA.y @ DATA.y)
W, LEVEL = mo.Block("W"), mo.Block("level", shape=1)
SQ = mo.squared_loss(DATA, W)
MEANS = mo.squared_loss(DATA, W, intercept=True, reduce="task_mean")
WORST = mo.maximum(*MEANS.by_task())


class largest(mo.Norm):
    def value(self, W):
        return float(np.abs(W).max())

    def prox(self, W, step):
        sums = np.cumsum(np.sort(np.abs(W), axis=None)[::-1])
        level = max(np.max((sums - step) / np.arange(1, W.size + 1)), 0)
        return np.clip(W, -level, level)

    def dual_norm(self, G):
        return float(np.abs(G).sum())


def residuals(Z, b=None):
    rows = [DATA.task == t for t in range(T)]
    return [
        DATA.X[i] @ Z[:, t] + (0 if b is None else b[t]) - DATA.y[i] for t, i in enumerate(rows)
    ]


def squares(Z):
    return cp.sum_squares(cp.hstack(residuals(Z)))


def means(Z):
    return cp.hstack([cp.sum_squares(r) / r.size for r in residuals(Z, cp.Variable(T))])


def l1(Z):
    return cp.sum(cp.abs(Z))


def hinges(Z):
    f = cp.sum(cp.multiply(DATA.X, Z.T[DATA.task]), axis=1)
    return np.eye(T)[DATA.task].T @ cp.pos(1 - cp.multiply(LABELS.y, f))


# Ours as an objective and constraints, and then the same in bare CVXPY.
CASES = {
    "linear": (
        (SQ - mo.inner(C, W) + 3.0 + mo.l1(W) - W.sum() / 2,),
        lambda Z: (squares(Z) - cp.sum(cp.multiply(C, Z)) + 3 + l1(Z) - cp.sum(Z) / 2,),
    ),
    "negative": ((-1e3 + SQ + mo.l1(W),), lambda Z: (squares(Z) + l1(Z) - 1e3,)),
    "minimax": ((WORST, mo.nuclear(W) <= 2), lambda Z: (cp.max(means(Z)), cp.normNuc(Z) <= 2)),
    "mean and worst": (
        (MEANS + 2 * WORST, mo.l1(W) + mo.ridge(W) <= 3, W >= -0.1),
        lambda Z: (
            cp.sum(each := means(Z)) + 2 * cp.max(each),
            l1(Z) + cp.sum_squares(Z) <= 3,
            Z >= -0.1,
        ),
    ),
    "nested": (
        (mo.l1(W), mo.maximum(WORST + mo.ridge(W) / 9, mo.l1(W[0])) <= 9),
        lambda Z: (l1(Z), cp.max(means(Z)) + cp.sum_squares(Z) / 9 <= 9, l1(Z[0]) <= 9),
    ),
    "bounded loss": (
        (mo.l1(W), SQ <= AT_ZERO / 2),
        lambda Z: (l1(Z), squares(Z) <= AT_ZERO / 2),
    ),
    "worst hinge": (
        (mo.maximum(mo.hinge_loss(LABELS, W).by_task()) + mo.l1(W),),
        lambda Z: (cp.max(hinges(Z)) + l1(Z),),
    ),
    "epigraph": (
        (LEVEL + mo.l1(W), *(h - LEVEL <= 0 for h in mo.hinge_loss(LABELS, W).by_task())),
        lambda Z: (cp.max(hinges(Z)) + l1(Z),),
    ),
    "cvar": (
        (LEVEL + sum(mo.maximum(m - LEVEL, 0) for m in MEANS.by_task()) / 2 + mo.l1(W),),
        lambda Z: (cp.sum_largest(means(Z), 2) / 2 + l1(Z),),
    ),
    "lower bound on a linear term": (
        (SQ, mo.inner(C, W) >= 20),
        lambda Z: (squares(Z), cp.sum(cp.multiply(C, Z)) >= 20),
    ),
}


def problem_of(name):
    objective, *constraints = CASES[name][0]
    return mo.Problem(objective, constraints)


def optimum_of(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve("CLARABEL")


@pytest.mark.parametrize("name", CASES)
def test_each_is_proved_rechecked_and_exported(name, tmp_path):
    problem, expected = problem_of(name), optimum_of(*CASES[name][1](cp.Variable((D, T))))
    fast, reference = problem.solve(), problem.solve(method="reference")
    assert fast.status == reference.status == "optimal"
    values = [fast.objective, reference.objective, problem.to_cvxpy().solve("CLARABEL")]
    assert values == pytest.approx([expected] * 3, rel=1.1e-6)
    assert sum(fast.terms.values()) == pytest.approx(fast.objective)
    fast.save_certificate(tmp_path / "a.cert")
    assert mo.recheck(tmp_path / "a.cert").gap <= 1e-6
    mo.save_instance(problem, tmp_path / "a.npz")
    loaded = mo.load_instance(tmp_path / "a.npz")
    assert repr(loaded) == repr(problem)
    assert loaded.value(fast) == pytest.approx(fast.objective, rel=1e-12)


@pytest.mark.parametrize("method", ["admm", "interior_point"])
@pytest.mark.parametrize("name", ["minimax", "mean and worst", "worst hinge", "cvar"])
def test_either_method_suffices(name, method):
    assert problem_of(name).solve(method=method).status == "optimal"


# From 24 to 102, slack variables are left to ADMM. After that, the optimum is exactly 0.
@pytest.mark.parametrize("seed", [*range(8), 24, 28, 102, 135, 143, 300, 442])
def test_random_problems_certify(seed):
    assert outcome(WITH_BOUNDS + seed)[0] in ("certified", "infeasible", "no minimum")


def test_a_tree_norm_gets_a_bound_beside_a_linear_term():
    tree = nx.DiGraph([("root", "a"), ("root", 2), ("a", 0), ("a", 1)])
    problem = mo.Problem(SQ + 9 * mo.tree_sparse(W, tree) - mo.inner(C, W))
    assert problem.solve().status == "optimal"


@pytest.mark.parametrize("is_stacked", [False, True])
def test_the_system_on_scores_is_the_plain_one(is_stacked):
    rng, xi = np.random.default_rng(0), mo.Block("xi", shape=30)
    weights = W + mo.Block("w", shared=True)
    F = mo.predictions(DATA, weights) if is_stacked else (DATA.X @ weights).reshape(-1)
    p, q = rng.integers(42, size=(2, 30))
    cost = mo.positive_part(1 - 2 * F[p] + F[q] - xi) + mo.ridge(xi) + mo.ridge(W) + SQ
    form = program_of(mo.Problem(cost + mo.ridge(mo.Block("w", shared=True)))).form
    diagonals = {s: rng.uniform(1, 2, s.argument.shape) for s in form.summands}
    (system := ScoreSystem(form, 0, [])).factorize(diagonals, {}, [])
    matrices = {s: system.matrix(s).toarray() for s in form.summands}
    K = sum(A.T @ (diagonals[s].reshape(-1, 1) * A) for s, A in matrices.items())
    assert K @ system.solve(rhs := rng.normal(size=len(K))) == pytest.approx(rhs)


@pytest.mark.parametrize(
    ("term", "twin"),
    [
        (largest(W), lambda Z: cp.max(cp.abs(Z))),
        (largest(W) + mo.ridge(W), lambda Z: cp.max(cp.abs(Z)) + cp.sum_squares(Z)),
        (2 * mo.spectral(W), lambda Z: 2 * cp.norm(Z, 2)),
        (mo.l1(W, [0, 1, 1, 2, 1]), lambda Z: np.array([0, 1, 1, 2, 1]) @ cp.abs(Z) @ np.ones(T)),
        (mo.graph_fused(W, nx.path_graph(T)), lambda Z: l1(cp.diff(Z, axis=1))),
    ],
)
def test_any_term_can_be_bounded(term, twin):
    solution, Z = mo.Problem(SQ, [term <= 0.5]).solve(), cp.Variable((D, T))
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum_of(squares(Z), twin(Z) <= 0.5), rel=1.1e-6)


@settings(max_examples=10)
@given(radius=st.floats(1e-3, 5), unit=st.sampled_from([1e-7, 1.0, 1e7]))
def test_a_bound_holds_in_exact_arithmetic_and_its_multiplier_is_a_penalty(radius, unit):
    loss = mo.squared_loss(mo.Tasks(DATA.X, unit * DATA.y, DATA.task), W)
    bounded = mo.Problem(loss, [mo.l1(W) <= unit * radius]).solve(1e-9)
    assert sum(abs(Fraction(w)) for w in bounded["W"].flat) <= Fraction(unit * radius)
    (multiplier,) = bounded.duals[f"l1(W) <= {unit * radius:g}"]
    penalised = mo.Problem(loss + multiplier * mo.l1(W)).solve(1e-9)
    assert bounded["W"] / unit == pytest.approx(penalised["W"] / unit, abs=1e-3)


def test_a_bounded_loss_keeps_exact_zeros_and_a_hard_margin_is_met():
    assert (problem_of("bounded loss").solve()["W"] == 0).sum() >= D
    separable = mo.Tasks(DATA.X, np.sign(DATA.X[:, 0]), DATA.task)
    solution = mo.Problem(mo.ridge(W), [mo.hinge_loss(separable, W) <= 0]).solve()
    assert solution.status == "optimal"
    assert np.min(separable.y * solution.decision_function(DATA.X, DATA.task)) >= 1


@pytest.mark.parametrize("reduce", ["sum", "mean", "task_mean"])
@pytest.mark.parametrize("intercept", [True, "shared"])
@pytest.mark.parametrize("kind", [mo.huber_loss, mo.residual_norm])
def test_the_tasks_add_up_to_the_loss(kind, reduce, intercept):
    rng = np.random.default_rng(1)
    data = mo.Tasks(DATA.X + 50, rng.normal(size=(42, T)) + 9, sample_weight=rng.random(42))
    loss = 2 * kind(data, W, intercept=intercept, reduce=reduce, tasks=[0, 2])
    whole, parts = (mo.Problem(each + mo.ridge(W)) for each in (loss, sum(loss.by_task())))
    point = {"W": C, "intercept": C[0] if intercept is True else C[0, :1]}
    assert len(loss.by_task()) == 2
    assert parts.value(point) == pytest.approx(whole.value(point), rel=1e-12)


def test_the_worst_task_predicts_saves_and_tunes_as_its_loss(tmp_path):
    solution = problem_of("minimax").solve()
    solution.save(tmp_path / "a.mtl")
    errors = (mo.load(tmp_path / "a.mtl").predict(DATA.X, DATA.task) - DATA.y) ** 2
    by_task = np.bincount(DATA.task, errors) / np.bincount(DATA.task)
    assert by_task.max() == pytest.approx(solution.objective)
    shares = solution.duals[WORST.name]
    assert shares.sum() == 1
    assert shares @ by_task == pytest.approx(solution.objective, rel=1e-5)

    def make(data, radius):
        worst = mo.maximum(*mo.squared_loss(data, W, intercept=True).by_task())
        return mo.Problem(worst, [mo.row_sparse(W) <= radius])

    tuned = mo.tune(make, DATA, {"radius": [1e-3, 20.0]}, cv=2)
    assert tuned.best == {"radius": 20.0}


def test_verify_names_a_broken_bound_and_a_short_answer():
    problem = problem_of("minimax")
    values = dict(problem.solve(1e-9).values)
    assert mo.verify(problem, values).verdict == "pass"
    outside, short = (mo.verify(problem, values | {"W": k * values["W"]}) for k in (1.1, 0.9))
    assert outside.verdict == short.verdict == "fail"
    assert "It breaks nuclear(W) <= 2 by 0.2" in outside.diagnosis
    assert problem.value(values | {"W": 1.0001 * values["W"]}) == np.inf


def test_an_algorithm_of_ones_own_gets_the_ball_as_a_prox():
    def projected_gradient(problem):
        loss, ball = problem.form
        Z = np.zeros((D, T))
        while True:
            Z = Z - loss.map.adjoint(loss.function.gradient(loss.map.forward({"W": Z})))["W"] / 200
            yield {"W": (Z := ball.function.prox(Z, 1.0))}

    problem = mo.Problem(SQ - 1.0, [mo.row_sparse(W) <= 2])
    assert problem.solve(method=projected_gradient).status == "optimal"
    assert problem.form.constant == -1
    assert len(problem_of("minimax").form.maxima[WORST.name]) == T


def test_they_print_and_join_ablations_and_stages():
    problem = problem_of("linear")
    assert repr(problem).startswith("minimize squared_loss(W) - inner(W) + 3 + l1(W) - ")
    assert len(mo.Problem(SQ + 1 + 1 - W.sum() - W.sum()).solve().terms) == 5
    assert r"\max\left(" in problem_of("minimax")._repr_latex_()
    free = problem_of("minimax").without("nuclear(W) <= 2").solve()
    assert free.objective == pytest.approx(optimum_of(cp.max(means(cp.Variable((D, T))))), 1e-6)
    staged = mo.Problem(WORST + mo.mcp(mo.l1(W) / 9) - 50, [mo.l1(W) <= 2]).solve()
    assert staged.bound <= -50 < staged.objective < 0
    assert np.abs(staged["W"]).sum() <= 2
    budget = mo.Problem(SQ - 7.0 + mo.at_most_rows(W, 2)).solve()
    plain = mo.Problem(SQ + mo.at_most_rows(W, 2)).solve()
    assert (budget.status, budget.objective) == ("optimal", pytest.approx(plain.objective - 7))
    assert "value" in mo.check_term(mo.maximum(mo.l1(W), mo.ridge(W), 1))


def test_a_bound_that_nothing_meets_gives_the_least_value():
    least = optimum_of(squares(cp.Variable((D, T))))
    with pytest.raises(mo.InfeasibleError, match=f"left side has the least value {least:.5g}"[:-1]):
        mo.Problem(mo.l1(W), [0.99 * least >= SQ])
    assert mo.Problem(mo.l1(W), [1.01 * least >= SQ]).solve().status == "optimal"


def test_a_bound_of_zero_on_a_hinge_is_a_set_with_an_interior():
    bounded, plain = (mo.Problem(SQ, [c]).solve() for c in (mo.positive_part(W) <= 0, W <= 0))
    assert bounded.objective == pytest.approx(plain.objective, rel=2e-6)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: mo.Problem(SQ, [mo.l1(W) <= -1]), mo.InfeasibleError, "least value 0"),
        (lambda: mo.Problem(SQ, [mo.l1(W) <= 1, W >= 1]), mo.InfeasibleError, "15 under W >= 1"),
        (lambda: mo.Problem(SQ, [SQ <= 99, mo.l1(W) <= 0.1]), mo.InfeasibleError, "conflict"),
        (lambda: mo.Problem(SQ + LEVEL, [mo.l1(W) + LEVEL <= 1]), mo.UnboundedError, "level falls"),
        (lambda: mo.Problem(SQ, [mo.l1(W[:, 0] - W[:, 1]) <= 0]), ValueError, "with equality"),
        (lambda: mo.Problem(SQ, [mo.mean_regularized(W) <= 0]), ValueError, "with equality"),
        (lambda: mo.Problem(SQ, [mo.maximum(W.sum(), -W.sum()) <= 0]), ValueError, "with equality"),
        (lambda: mo.maximum(SQ, mo.mcp(mo.l1(W))), ValueError, r"mcp\(l1\(W\)\) is not convex"),
        (lambda: mo.Problem(SQ, [mo.l1(W * mo.Block("V")) <= 1]), ValueError, "is not convex"),
        (lambda: mo.Problem(SQ, [mo.quad_form(W, -np.eye(T)) <= 1]), ValueError, "non-convex"),
        (lambda: mo.maximum(SQ, mo.nonnegative(W)), ValueError, "holds the constraint"),
        (lambda: mo.Problem(SQ - WORST), ValueError, "is not convex"),
        (lambda: mo.Problem(SQ, [WORST]), ValueError, "bound it with <="),
        (lambda: mo.Problem(WORST + mo.at_most_rows(W, 2)), ValueError, "cannot be combined"),
        (lambda: mo.l1(W) >= 1, ValueError, "only an upper bound"),
        (lambda: mo.l1(W) <= SQ, TypeError, "only by a number"),
        (lambda: mo.l1(W) <= LEVEL, TypeError, "only by a number"),
        (lambda: mo.l1(W) <= np.ones(2), TypeError, "needs a number"),
        (lambda: mo.l1(W) <= np.nan, TypeError, "needs a number"),
        (lambda: mo.l1(W) <= "1", TypeError, "needs a number"),
        (lambda: bool(mo.l1(W) <= 1), TypeError, "neither true nor false"),
        (lambda: mo.Problem(SQ + W[0]), TypeError, "several entries"),
        (lambda: SQ + np.inf, ValueError, "must be finite"),
        (mo.maximum, ValueError, "holds no term"),
        (lambda: problem_of("minimax").solve(method="direct"), ValueError, "only a plain sum"),
    ],
)
def test_a_mistake_is_named_in_the_users_terms(build, error, message):
    with pytest.raises(error, match=message):
        build().solve()


@pytest.mark.parametrize("name", ["minimax", "cvar", "epigraph"])
def test_no_multipliers_however_wrong_bound_above_the_optimum(name):
    program, rng = program_of(problem := problem_of(name)), np.random.default_rng(0)
    solution = problem.solve(1e-9)
    best = solution._record.evidence.witness
    for factor in (0.5, 1 + 1e-4, 2.0, -1.0):
        duals = {name: factor * y for name, y in best.duals.items()}
        for changes in ({}, {"duals": duals}):
            witness = replace(best, multipliers=factor * best.multipliers, **changes)
            assert program.check(witness).bound <= solution.objective
    x = centred(program.form, solution.values)
    wrong = Proposal(x, best.duals, rng.random(len(best.multipliers)))
    assert program.judge(wrong).bound <= solution.objective


def more_weight(file):
    file["witness"]["multipliers"] = file["witness"]["multipliers"] * (1 + 2.0**-20)


def lower_limit(file):
    file["problem"]["branches"][-1]["constants"] = np.array([-1.999])


def hidden_constant(file):
    file["problem"]["branches"][0]["constants"] = np.array([100.0])


@pytest.mark.parametrize(
    ("name", "forge", "message"),
    [
        ("minimax", more_weight, "do not sum to 1"),
        ("minimax", lower_limit, "does not meet a bound"),
        ("minimax", hidden_constant, "its point costs"),
        ("cvar", more_weight, "exceeds its multiplier"),
    ],
)
def test_a_forged_certificate_is_refused(name, forge, message, tmp_path):
    problem_of(name).solve().save_certificate(path := tmp_path / "a.cert")
    forge(file := copy.deepcopy(read(path)))
    write(file, path)
    with pytest.raises(ValueError, match=message):
        mo.recheck(path)


def test_a_large_phase_one_waits_for_a_solve_and_its_clock(monkeypatch):
    monkeypatch.setattr(phase_one, "_LARGE", 1)
    rng, block = np.random.default_rng(0), mo.Block("W")
    A, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    loss, least = mo.squared_loss(mo.Tasks(A, y), block), np.linalg.lstsq(A, y)[1].item()
    impossible = mo.Problem(mo.l1(block), [loss <= 0.9 * least])
    with pytest.raises(mo.InfeasibleError, match="least value"):
        impossible.solve()
    problem, deadlines = mo.Problem(mo.l1(block), [loss <= 1.01 * least]), []

    def progress(tol, deadline):
        deadlines.append(deadline)
        return Progress(tol, deadline)

    monkeypatch.setattr(phase_one, "Progress", progress)
    assert problem.solve(time_limit=500).status == problem.solve().status == "optimal"
    assert len(deadlines) == 1 and deadlines[0] < time.perf_counter() + 500
