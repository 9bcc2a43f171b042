"""A sum's bound holds for points of any size, whatever the columns, the offsets or the witness."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.core.problem import program_of
from mtlopt.sums.check import check
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.form import Form
from mtlopt.sums.proof.aliasing import Aliasing
from mtlopt.sums.repair import Proposal
from tests.proof import sweep_raw_sums
from tests.proof.sweep import falsehood

W = mo.Block("W")
RNG = np.random.default_rng(5)
X = RNG.normal(size=(70, 3))
Y = X @ [0.8, 0.7, -0.6] + 0.2 * RNG.normal(size=70)
ONES = np.ones((70, 1))


def exact_least_squares(A, y):
    """What Gaussian elimination in rational numbers leaves of y'y."""
    rows = [[Fraction(entry) for entry in row] for row in np.c_[A, y]]
    gram = np.array(rows).T @ np.array(rows)
    while len(gram) > 1:
        gram = gram[1:, 1:] - np.outer(gram[1:, 0], gram[0, 1:]) / gram[0, 0]
    return gram[0, 0]


def by_cvxpy(cost, *constraints):
    return cp.Problem(cp.Minimize(cost), list(constraints)).solve("CLARABEL")


def proved(problem, optimum, slack=0.0):
    solution = problem.solve(max_iter=60, warn=False)
    assert solution.status == "optimal"
    assert solution.bound <= optimum + slack * abs(optimum)
    assert optimum - slack * abs(optimum) <= solution.objective
    return solution


def fit(A, y=Y, **options):
    return mo.squared_loss(mo.Tasks(A, y), W, **options)


@pytest.mark.parametrize("start, degree", [(1900, 4), (1990, 5), (300, 6), (0, 9)])
def test_raw_powers(start, degree):
    A = (start + np.arange(70.0)[:, None] % 35) ** np.arange(1, degree + 1)
    solution = proved(mo.Problem(fit(A, intercept=True)), exact_least_squares(np.c_[A, ONES], Y))
    assert solution.aliased == ()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(3, 14), st.integers(-40, 40), st.booleans())
def test_near_twins_are_never_taken_as_one(digits, exponent, is_sparse):
    A = np.c_[X[:, 0], X[:, 0] + 10.0**-digits * X[:, 1]] * 2.0**exponent
    solution = mo.Problem(fit(sp.csr_array(A) if is_sparse else A)).solve(max_iter=25, warn=False)
    assert solution.bound <= exact_least_squares(A, Y) <= solution.objective
    assert solution.status == "optimal" or digits > 10


@pytest.mark.parametrize("loss", [mo.squared_loss, mo.huber_loss, mo.quantile_loss])
@pytest.mark.parametrize("noise", [np.full(70, 3e-17), (X[:, 0] + 0.3) - X[:, 0] - 0.3])
def test_a_total_holds_beside_a_column_of_rounding_noise(loss, noise):
    def on_simplex(last):
        data = mo.Tasks(np.c_[X, last], Y / 2)
        return mo.Problem(loss(data, W), [W >= 0, W.sum(axis=0) == 1])

    solution = proved(on_simplex(noise), on_simplex(0 * noise).solve(1e-9).objective, 1e-8)
    assert solution["W"].min() >= 0 and abs(solution["W"].sum() - 1) < 1e-14


@pytest.mark.parametrize("far", [1e9, 1e20, 1e100])
def test_a_distant_bound_changes_nothing_and_excuses_nothing(far):
    optimum = exact_least_squares(X, Y)
    for constraint in W[1] - far <= W[2], W.sum() <= far, mo.box(W, -far, far):
        problem = mo.Problem(fit(X), [constraint])
        proved(problem, optimum)
        assert mo.verify(problem, np.full((3, 1), 4.0)).verdict == "fail"


@pytest.mark.parametrize("loss", [mo.logistic_loss, mo.hinge_loss, mo.squared_hinge_loss])
def test_rows_that_a_huge_offset_settles_cost_nothing(loss):
    labels, is_settled = np.where(Y + X[::-1, 0] > 0, 1.0, -1.0), np.arange(70) < 9
    rest = loss(mo.Tasks(X[9:], labels[9:]), W, intercept=True)
    whole = loss(mo.Tasks(X, labels), W, intercept=True, offset=1e18 * labels * is_settled)
    proved(mo.Problem(whole), mo.Problem(rest).solve(1e-9).objective, 1e-8)


def test_a_nearly_exact_fit_is_proved_to_its_own_digits():
    y = X @ [3.0, -2, 1] + 1e-8 * Y[::-1]
    proved(mo.Problem(fit(X, y)), exact_least_squares(X, y))


def test_an_offset_is_no_part_of_an_exact_fits_allowance():
    offset = 2.0**45 * np.arange(70)
    problem = mo.Problem(fit(X, np.round(Y) + offset, offset=offset))
    assert not program_of(problem).judge_values({"W": np.zeros((3, 1))}).exact_fit


@pytest.mark.parametrize("z_scored", [False, True])
def test_every_category_beside_an_intercept_is_named_and_fixed(z_scored):
    hot = np.eye(3)[np.arange(70) % 3]
    columns = (hot - hot.mean(axis=0)) / hot.std(axis=0) if z_scored else hot
    data = mo.Tasks(pd.DataFrame(np.c_[columns, X], columns=list("abcxyz")), Y)
    problem = mo.Problem(mo.squared_loss(data, W, intercept=True))
    solution = proved(problem, float(exact_least_squares(np.c_[hot, X], Y)), 1e-12)
    assert solution.aliased == ("c",) and solution["W"][2] == 0
    assert mo.Problem(problem.objective + mo.ridge(W)).solve().aliased == ()


def test_a_column_that_is_dependent_in_one_task_is_named_with_it():
    task = np.repeat(["north", "south"], 35)
    A = np.c_[X, np.where(task == "south", X[:, 0] / 3 + X[:, 1], X[::-1, 0])]
    data = mo.Tasks(pd.DataFrame(A, columns=list("wxyz")), Y, task)
    solution = mo.Problem(mo.squared_loss(data, W)).solve()
    assert solution.status == "optimal" and solution.aliased == ("z (task south)",)


def test_a_linear_term_whose_first_point_costs_nothing():
    B = mo.Block("B", shape=(2, 2))
    proved(mo.Problem(3 * mo.ridge(B) + mo.inner(np.full((2, 2), 6.0), B)), -12)


def test_slack_variables_with_a_linear_cost():
    labels, slack, w = np.sign(Y + X[::-1, 0]), mo.Block("slack", shape=(70, 1)), cp.Variable(3)
    V = mo.Block("V", shape=(3, 1))
    margins = (labels[:, None] * X) @ V
    problem = mo.Problem(mo.inner(ONES, slack) + mo.l1(V), [slack >= 0, slack >= 1 - margins])
    proved(problem, by_cvxpy(cp.sum(cp.pos(1 - cp.multiply(labels, X @ w))) + cp.norm1(w)), 1e-7)


def test_no_check_reads_the_guessed_sizes(monkeypatch):
    problem = mo.Problem(fit(X, intercept=True) + mo.l1(W), [W.sum() == 1])
    program, solution = program_of(problem), problem.solve()
    witness = program.repair.witness(Proposal(centred(program.form, solution.values)))
    monkeypatch.setattr(Form, "sizes", property(lambda form: 1 / 0))
    evidence = check(replace(program.form), witness)
    assert 0 < evidence.bound <= evidence.objective < np.inf


def blind_witness():
    """The best fit without the second of two near twins, whose duals nearly cancel."""
    A = np.c_[X[:, 0], X[:, 0] + 1e-12 * X[:, 1]]
    program = program_of(mo.Problem(fit(A)))
    point = {"W": np.array([np.linalg.lstsq(A[:, :1], Y)[0], [0.0]])}
    duals = {"squared_loss(W)": 2 * (A @ point["W"] - Y[:, None])}
    duals = {name: y.reshape(program.form.summands[0].argument.shape) for name, y in duals.items()}
    witness = replace(program.repair.witness(Proposal(point)), duals=duals)
    return program.form, witness, exact_least_squares(A, Y)


@pytest.mark.parametrize(
    "vector", [(1, -1), (1, -1 - 1e-12), (1, 0), (0, 0), (0, 1e-300), (1e300, 1)]
)
@pytest.mark.parametrize("fixed", [0, 1, 2, -1])
def test_a_false_null_vector_proves_nothing(vector, fixed):
    form, witness, optimum = blind_witness()
    aliasing = Aliasing(np.array([fixed]), sp.csr_array(np.array([vector], float).T))
    for preconditioner in None, witness.preconditioner:
        evidence = check(form, replace(witness, aliasing=aliasing, preconditioner=preconditioner))
        assert evidence.bound <= optimum and not evidence.aliased


@pytest.mark.parametrize(
    "R", [[[1, 0], [0, 0]], [[1, 1], [0, 1e-30]], [[1, 1], [1, 1]], [[1e-200, 0], [0, 1e200]]]
)
@pytest.mark.parametrize("width", [0.0, 1e-300, 1.0, 1e300, -1.0, np.nan])
def test_a_false_preconditioner_or_width_proves_nothing(R, width):
    form, witness, optimum = blind_witness()
    widths = {name: np.full(y.shape, width) for name, y in witness.duals.items()}
    assert check(form, replace(witness, preconditioner=np.array(R), widths=widths)).bound <= optimum


@pytest.mark.parametrize("seed", [*range(300, 310), 212, 224])
def test_a_witness_spoiled_in_any_part_proves_nothing_false(seed):
    (problem, oracle), rng = sweep_raw_sums.case(seed), np.random.default_rng(seed)
    program, solution = program_of(problem), problem.solve(max_iter=15, warn=False)
    assert falsehood("raw sums", solution, oracle) is None
    # A point that is short of the optimum has duals that would prove too much, if they passed.
    rough = centred(program.form, {name: 0.5 * a for name, a in solution.values.items()})
    sound, upper = program.repair.witness(Proposal(rough)), oracle(solution)[1]
    gradients = {
        s.name: s.weight * s.function.gradient(s.argument(rough)) + np.zeros(s.argument.shape)
        for s in program.form.summands
    }
    count = program.repair.plan(sound.duals)[1].free.count
    for _ in range(12):
        some = rng.permutation(count)[: rng.integers(1, 3)]
        spoiled = {
            "duals": gradients,
            "widths": {
                n: a * 10.0 ** rng.integers(-200, 9, a.shape) for n, a in sound.widths.items()
            },
            "basic": {n: rng.random(y.shape) < 0.9 for n, y in gradients.items()},
            "preconditioner": np.diag(
                10.0 ** rng.integers(-30, 30, count) * (rng.random(count) < 0.8)
            ),
            "aliasing": Aliasing(some, sp.csr_array(np.eye(count)[:, some])),
        }
        chosen = {part: value for part, value in spoiled.items() if rng.random() < 0.4}
        assert check(program.form, replace(sound, **chosen)).bound <= upper


def test_a_graphs_constant_stays_free_whatever_absorbs():
    data = mo.Tasks(X, np.c_[Y, Y + X[::-1, 0]])
    problem = mo.Problem(mo.squared_loss(data, W) + mo.graph_fused(W, nx.path_graph(2)))
    program, zero = program_of(problem), {"W": np.zeros((3, 2))}
    witness = program.repair.witness(Proposal(zero))
    unprojected = {**witness.duals, "squared_loss(W)": -2 * data.y}
    assert (
        check(program.form, replace(witness, duals=unprojected)).bound <= problem.solve().objective
    )


def test_a_search_names_what_its_parts_take_as_dependent():
    frame = pd.DataFrame(np.c_[X, X[:, 0] / 3], columns=list("abcd"))
    solution = mo.Problem(mo.squared_loss(mo.Tasks(frame, Y), W) + mo.at_most_rows(W, 2)).solve()
    assert solution.status == "optimal" and solution.aliased == ("d",)


@pytest.mark.parametrize("coupling", [mo.mean_regularized(W), mo.graph_fused(W, nx.path_graph(5))])
def test_features_of_a_whole_task_beside_its_intercept(coupling):
    task = np.arange(70) % 5
    data = mo.Tasks(np.c_[X, task**2, np.eye(2)[np.arange(70) % 2], task == 1], Y, task)
    solution = mo.Problem(mo.squared_loss(data, W, intercept=True) + coupling).solve()
    fewer = mo.squared_loss(mo.Tasks(data.X[:, [0, 1, 2, 4, 5]], Y, task), W, intercept=True)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(mo.Problem(fewer + coupling).solve().objective, 2e-6)


@pytest.mark.parametrize("loss", [mo.squared_loss, mo.quantile_loss])
@pytest.mark.parametrize("task", [None, np.arange(70) % 2])
def test_a_total_of_shares_is_a_constant(loss, task):
    total = (np.abs(X) / np.abs(X).sum(axis=1, keepdims=True)).sum(axis=1)
    assert np.ptp(total) > 0
    fits = [loss(mo.Tasks(A, Y, task), W, intercept=True) for A in (X, np.c_[total, X])]
    solution = proved(mo.Problem(fits[1]), mo.Problem(fits[0]).solve(1e-9).objective, 1e-8)
    assert solution.aliased == ("x0",) and not solution["W"][0].any()


def test_a_linear_term_on_raw_powers():
    A = np.c_[(1990 + np.arange(70.0)[:, None] % 30) ** [1, 2, 3], ONES]
    slope = 2 * A[:5].sum(axis=0)  # as if five targets were lower by 1
    shifted = Y - (np.arange(70) < 5)
    optimum = float(exact_least_squares(A, shifted)) + Y @ Y - shifted @ shifted
    proved(mo.Problem(fit(A) + mo.inner(slope[:, None], W)), optimum, 1e-12)


@pytest.mark.parametrize("tilt", [2.0**-10, 2.0**-20, 2.0**-27])
def test_equations_that_nearly_repeat_gain_nothing_by_rounding(tilt):
    B = mo.Block("B", shape=(2, 1))
    problem = mo.Problem(mo.ridge(B), [np.array([[1, 1], [1, 1 + tilt]]) @ B == [[1], [2]]])
    solution, only = problem.solve(max_iter=30, warn=False), np.array([[1 - 1 / tilt], [1 / tilt]])
    assert solution.bound <= np.sum(only**2) <= solution.objective
    assert mo.verify(problem, {"B": only}, time_limit=2).verdict != "fail"


def test_a_parabola_through_three_years():
    A, y, B = np.vander([2000, 2004, 2008.0]), [[1], [5], [1]], mo.Block("B", shape=(3, 1))
    proved(mo.Problem(mo.ridge(B), [y == A @ B]), 0.25**2 + 1002**2 + (2004**2 / 4 - 5) ** 2)


def test_a_distant_bound_that_a_linear_term_reaches():
    B = mo.Block("B", shape=(2, 1))
    proved(mo.Problem(mo.inner([[-1], [-3]], B), [B >= 0, B <= 1e20]), -4e20)


def test_a_slack_for_each_row_of_a_multiclass_hinge():
    rng, V, slack = (
        np.random.default_rng(1),
        mo.Block("V", shape=(12, 6)),
        mo.Block("s", shape=(150, 1)),
    )
    A, hot, Z = (
        rng.normal(size=(150, 12)),
        np.eye(6)[rng.integers(6, size=150)],
        cp.Variable((12, 6)),
    )
    own = (hot * (A @ V)).sum(axis=1).reshape((150, 1))
    problem = mo.Problem(
        mo.inner(np.ones((150, 1)), slack) + 3 * mo.row_sparse(V), [slack >= A @ V - own + 1 - hot]
    )
    loss = cp.sum(cp.max(A @ Z + 1 - hot, axis=1)) - cp.sum(cp.multiply(hot, A @ Z))
    proved(problem, by_cvxpy(loss + 3 * cp.sum(cp.norm(Z, axis=1))), 1e-7)


def test_too_many_free_features_are_refused_however_sparse():
    wide = sp.eye_array(70, 10_001, format="csr")
    with pytest.raises(ValueError, match="10,001 features, which is too many"):
        mo.Problem(fit(wide)).solve(max_iter=1)
