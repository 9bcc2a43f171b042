"""Expressions mean what they do in NumPy: by definition, as lowered, and in CVXPY."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt.data.generators import related_tasks

RNG = np.random.default_rng(0)
DATA = related_tasks(3, 12, 4)
W, V, w0 = mo.Block("W"), mo.Block("V"), mo.Block("w0", shared=True)
LOSS = mo.squared_loss(DATA, W)
A, B, M, v = (RNG.standard_normal(shape) for shape in [(5, 4), (3, 2), (4, 3), 3])
VALUES = {name: RNG.standard_normal((4, 1 if name == "w0" else 3)) for name in ("W", "V", "w0")}
EXPRESSIONS = [
    *["W + w0", "V - W", "2 * W - V / 4", "-W", "W + W", "M * W", "W * v", "W - M", "1 - W"],
    *["A @ W", "W @ B", "A @ (W + w0) @ B", "S @ W", "W @ v", "A[0] @ W", "A[0] @ W @ v"],
    *["W.T", "W[:3]", "W[1]", "W[1, 2]", "W[:, [0, 2]]", "W[::-1, 1:].T @ A[:4]", "W[M > 0]"],
    *["W.sum(axis=0)", "W.sum(axis=1, keepdims=True) - W", "W.sum()", "W - W.sum(axis=0) / 4"],
    *["W.reshape((2, 6))", "W.reshape(-1)[2:7]", "W[0] + V", "(M * (W - M)).T[1:]"],
]


def meaning(text, **blocks):
    return eval(text, {"A": A, "B": B, "M": M, "v": v, "S": sp.csr_array(A * (A > 0)), **blocks})


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_is_numpys_under_a_term(text):
    expression, expected = meaning(text, W=W, V=V, w0=w0), meaning(text, **VALUES)
    fit = mo.squared_loss(DATA, W + V + w0)
    rest = fit + mo.ridge(W) + mo.ridge(V) + mo.ridge(w0)
    problem = mo.Problem(rest + 3 * mo.l1(expression - 0.1, name="own"))
    own = problem.value(VALUES) - mo.Problem(rest).value(VALUES)
    assert own == pytest.approx(3 * np.abs(expected - 0.1).sum())
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution[expression] == pytest.approx(meaning(text, **{n: solution[n] for n in VALUES}))
    assert solution.terms["own"] == pytest.approx(3 * np.abs(solution[expression] - 0.1).sum())
    assert solution.duals["own"].shape == np.shape(expected)
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=2e-6)
    assert pickle.loads(pickle.dumps(problem)).value(VALUES) == problem.value(VALUES)


def test_blocks_compare_by_name_and_constants_are_copied():
    assert mo.Block("W") == W and W != V and V + W == V + W and W != "W"
    assert len({W, mo.Block("W"), V}) == 2
    target = M.copy()
    problem = mo.Problem(mo.ridge(mo.Block("Z", shape=(4, 3)) - target))
    target[:] = 0
    solution = problem.solve()
    assert solution["Z"] == pytest.approx(M)
    assert (solution.status, solution.model) == ("optimal", None)
    assert repr(pd.DataFrame(M) * W) == "[4x3] * W"


def test_a_selection_under_a_norm_leaves_exact_zeros_and_the_rest_free():
    solution = mo.Problem(LOSS + 1e4 * mo.row_sparse(W[1:])).solve()
    assert (solution.status, list(solution.support)) == ("optimal", [0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: A @ mo.Block("L", shape=(3, 3)), r"\(5, 4\) and \(3, 3\) do not multiply"),
        (lambda: A @ W + M, r"\(5, \?\) and \(4, 3\) do not broadcast"),
        (lambda: mo.Problem(LOSS + mo.l1(W @ A)), r"in W @ \[5x4\].*3 columns meet 5 rows"),
        (lambda: mo.Problem(LOSS + mo.l1(W[7])), r"W\[7\] does not fit W, of shape \(4, 3\)"),
        (lambda: mo.Problem(LOSS + mo.l1(W.reshape(5, 2))), "does not fit W"),
        (lambda: mo.Problem(LOSS, [W >= A]), "do not broadcast"),
        (lambda: mo.squared_loss(DATA, W.T), r"4 features .* W.T has shape \(3, 4\)"),
        (lambda: mo.Problem(LOSS + mo.l1(mo.Block("W", shared=True))), "has two shapes"),
        (lambda: mo.Problem(mo.ridge(W)), "give each Block its shape="),
        (lambda: mo.Problem(LOSS - mo.l1(W)), r"minus l1\(W\) is not convex"),
        (lambda: mo.Problem(LOSS, [mo.l1(W)]), "is no constraint"),
        (lambda: W.sum(axis=2), "no such axis"),
        (lambda: W * np.nan, "NaN"),
        (lambda: W / 0, "other than zero"),
    ],
)
def test_a_mistake_is_named_in_the_users_terms(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: 0 <= W <= 1,
        lambda: LOSS + (W >= 0),
        lambda: LOSS + (mo.l1(W) <= 1),
        lambda: W + LOSS,
    ],
)
def test_a_constraint_is_never_dropped_silently(build):
    with pytest.raises(TypeError):
        build()


def scores(Z):
    return cp.sum(cp.multiply(DATA.X, Z.T[DATA.task]), axis=1)


CONSTRAINTS = {
    "simplex": lambda Z, f: [Z >= 0, Z.sum(axis=0) == 1],
    "general": lambda Z, f: [A @ Z <= 0.3, Z[0] == Z[1]],
    "a vector runs along rows": lambda Z, f: [v <= Z],
    "ordered": lambda Z, f: [Z[:, 1:] >= Z[:, :-1] + 0.1],
    "predictions": lambda Z, f: [f <= 1, f >= -2],
    "one number": lambda Z, f: [Z.sum() == 7, Z[2, 1] <= -1],
    "redundant": lambda Z, f: [Z.sum(axis=0) == 1, Z.sum() == 3, 2 * Z.sum(axis=0) >= 2],
}


@pytest.mark.parametrize("name", CONSTRAINTS)
@pytest.mark.parametrize("weight", [0, 2])
def test_constraints_hold_to_rounding_at_the_optimum(name, weight):
    constraints, Z = CONSTRAINTS[name](W, mo.predictions(DATA, W)), cp.Variable((4, 3))
    bare = cp.sum_squares(scores(Z) - DATA.y) + weight * cp.sum(cp.abs(Z))
    twin = cp.Problem(cp.Minimize(bare), CONSTRAINTS[name](Z, scores(Z)))
    problem = mo.Problem(LOSS + weight * mo.l1(W), constraints)
    for method in ("auto", "reference"):
        solution = problem.solve(method=method)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(twin.solve("CLARABEL"), rel=1.1e-6)
        Z.value = solution["W"]
        assert max(np.max(c.violation()) for c in twin.constraints) < 1e-13
    assert problem.value(solution) == pytest.approx(solution.objective)
    assert problem.value({"W": -100 + 30 * VALUES["W"]}) == np.inf
    assert mo.verify(problem, solution).verdict == "pass"
    assert mo.verify(problem, {"W": -100 + 30 * VALUES["W"]}).verdict == "fail"


@pytest.mark.parametrize(
    "constraints",
    [
        [W >= 0, W.sum(axis=0) == -1],
        [W[0] >= 1, W[0] + W[1] <= 0, W[1] >= 0],
        [W.sum() == 1, W.sum(axis=1) == 1],
        [mo.nuclear_ball(W, 1), W.sum() >= 10],
        [W - W >= 1],
    ],
    ids=repr,
)
def test_conflicting_constraints_are_refused(constraints):
    with pytest.raises(mo.InfeasibleError, match="no point meets"):
        mo.Problem(LOSS, constraints)


@pytest.mark.parametrize("width", [1e-4, 1e-8, 1e-14])
def test_constraints_that_narrowly_conflict_are_refused_and_narrowly_agree_are_met(width):
    with pytest.raises(mo.InfeasibleError, match="no point meets"):
        mo.Problem(LOSS, [W[0] >= width, W[0] <= 0])
    solution = mo.Problem(LOSS, [W[0] >= 0, W[0] <= width]).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        mo.Problem(LOSS, [W[0] == 0]).solve().objective, rel=1e-6 + width
    )


def test_a_named_formulation_can_be_extended():
    named = mo.formulations.multi_task_lasso(DATA, 2)
    extended = mo.Problem(named.objective + 3 * mo.l1(W), [W >= 0])
    assert repr(extended) == f"{named} + 3 * l1(W) subject to W >= 0"
    same = mo.Problem(LOSS + 2 * mo.row_sparse(W) + 3 * mo.l1(W) + mo.nonnegative(W))
    assert extended.solve().objective == pytest.approx(same.solve().objective, rel=1e-6)


WIDE = related_tasks(3, 2, 4)


@pytest.mark.parametrize(
    ("data", "penalty", "cost"),
    [
        (DATA, 0 * mo.l1(W), lambda Z: 0),
        (DATA, mo.l1(W) / 4, lambda Z: cp.sum(cp.abs(Z)) / 4),
        (DATA, mo.nuclear(W), cp.normNuc),
        (WIDE, 3 * mo.row_sparse(W), lambda Z: 3 * cp.sum(cp.norm(Z, 2, axis=1))),
        (WIDE, mo.ridge(W), cp.sum_squares),
    ],
)
def test_a_linear_term(data, penalty, cost):
    Z = cp.Variable((4, 3))
    fit = cp.sum_squares(cp.sum(cp.multiply(data.X, Z.T[data.task]), axis=1) - data.y)
    expected = cp.Problem(cp.Minimize(fit + cost(Z) + 0.7 * cp.sum(cp.multiply(M, Z)))).solve(
        "CLARABEL"
    )
    solution = mo.Problem(mo.squared_loss(data, W) + penalty + 0.7 * mo.inner(M, W)).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(expected, rel=1.1e-6)


@pytest.mark.parametrize(
    "penalty", [0 * mo.l1(W), mo.l1(W) / 100, mo.nuclear(W) / 50, mo.nonnegative(W)]
)
def test_an_unbounded_problem_is_refused(penalty):
    flat = mo.Tasks(WIDE.X - WIDE.X.mean(axis=1, keepdims=True), WIDE.y, WIDE.task)
    with pytest.raises(mo.UnboundedError, match=r"inner\(W\) falls"):
        mo.Problem(mo.squared_loss(flat, W) + penalty + mo.inner(-np.ones((4, 3)), W)).solve()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("stacked", [False, True])
def test_an_indefinite_form_is_judged_with_the_other_quadratics(intercept, stacked):
    X, Y = RNG.standard_normal((40, 4)) + 1, RNG.standard_normal((40, 3))
    R, data = 1 - np.corrcoef(Y.T), mo.Tasks(X, Y)
    loss = mo.squared_loss(data.stacked() if stacked else data, W, intercept=intercept)
    Xc, Yc = (Z - intercept * Z.mean(axis=0) for Z in (X, Y))
    largest = (np.linalg.eigvalsh(Xc.T @ Xc)[0] + 2) / -np.linalg.eigvalsh(R)[0]

    def problem(a):
        return mo.Problem(loss + a * mo.quad_form(W, R) + 2 * mo.ridge(W) + mo.l1(W))

    with pytest.raises(ValueError, match="non-convex") as refusal:
        problem(1.01 * largest)
    stated = float(str(refusal.value).split("weight of ")[1].split(",")[0])
    assert 0.999 * largest < stated < largest
    w, H = (
        cp.Variable(12),
        np.kron(Xc.T @ Xc + 2 * np.eye(4), np.eye(3)) + 0.9 * stated * np.kron(np.eye(4), R),
    )
    bare = cp.quad_form(w, H) - 2 * (Xc.T @ Yc).ravel() @ w + np.sum(Yc**2) + cp.norm1(w)
    solution, expected = (
        problem(0.9 * stated).solve(),
        cp.Problem(cp.Minimize(bare)).solve("CLARABEL"),
    )
    assert solution.status == problem(stated).solve().status == "optimal"
    assert solution.objective == pytest.approx(expected, rel=1e-6)
    assert sum(solution.terms.values()) == pytest.approx(expected, rel=1e-6)
    assert problem(0.9 * stated).to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=1e-6)
    assert mo.verify(problem(0.9 * stated)).verdict == "pass"
