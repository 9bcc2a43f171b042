"""What is written with NumPy, SciPy and pandas means what it does there, or is refused."""

# ruff: noqa: SIM300 (which side a constant is on is what is tested)

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo

RNG = np.random.default_rng(0)
FEATURES, TASKS = ["age", "dose", "mass"], ["north", "south", "west"]
X = pd.DataFrame(RNG.normal(size=(15, 3)), columns=FEATURES)
Y = pd.DataFrame(RNG.normal(size=(15, 3)), columns=TASKS)
M = pd.DataFrame(RNG.uniform(0.5, 2, (3, 3)), FEATURES, TASKS)
R = pd.DataFrame(np.cov(RNG.normal(size=(3, 9))), TASKS, TASKS)
L = pd.DataFrame(R.to_numpy(), FEATURES, FEATURES)
DATA, W, POINT = mo.Tasks(X, Y), mo.Block("W"), RNG.normal(size=(3, 3))
LOSS = mo.squared_loss(DATA, W)


def value_of(term, point=POINT):
    return mo.Problem(LOSS + term).value({"W": point}) - np.sum(
        (X.to_numpy() @ point - Y) ** 2, None
    )


@pytest.mark.parametrize(
    "function",
    [
        np.sum,
        np.mean,
        np.transpose,
        np.ravel,
        np.diff,
        lambda Z: Z - np.mean(Z, axis=1, keepdims=True),
        lambda Z: Z - Z.mean(0),
        lambda Z: np.sum(Z[:2], 1),
        lambda Z: np.mean(Z[:, 1:]),
        lambda Z: np.diff(Z, 2, axis=0),
        lambda Z: np.diff(Z, axis=-2),
        lambda Z: np.reshape(Z[:2], (3, 2)),
        lambda Z: np.dot(np.dot(POINT, Z), POINT[0]) + np.dot(2, Z[0]),
        lambda Z: sp.csr_array(M) * Z + POINT,
        lambda Z: sp.csr_matrix(M) @ Z,
        lambda Z: Z @ sp.coo_matrix(M),
        lambda Z: Z[:0].sum(axis=0) + Z[0],
        lambda Z: np.ones((2, 0)) @ Z[:0] + 1,
    ],
)
def test_a_function_of_a_block_is_that_of_an_array(function):
    term = mo.l1(function(W) - 0.1)
    assert value_of(term) == pytest.approx(np.abs(function(POINT) - 0.1).sum())
    problem = mo.Problem(LOSS + term)
    assert problem.solve().objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), 2e-6)


@pytest.mark.parametrize(
    "function",
    [
        *[np.max, np.median, np.std, np.cumsum, np.prod, np.sort, np.linalg.norm, np.trace, np.abs],
        *[np.average, np.nanmean, np.flip, np.squeeze, np.asarray, np.atleast_2d, np.size],
        lambda Z: (Z != 0) * Z,
        lambda Z: POINT.dot(Z),
        lambda Z: np.where(POINT > 0, Z, 0),
        lambda Z: np.hstack([Z, Z]),
        lambda Z: np.mean([Z, Z]),
        lambda Z: np.sum(Z, where=POINT > 0),
        lambda Z: np.transpose(Z, (0, 1)),
    ],
)
def test_any_other_is_refused(function):
    with pytest.raises(TypeError):
        function(W)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.coo_matrix, sp.dia_matrix, np.matrix])
def test_a_star_that_could_be_a_matrix_product_is_refused(kind):
    for build in (lambda: kind(POINT) * W, lambda: W * kind(POINT)):
        with pytest.raises(TypeError, match="write @"):
            build()


def test_a_frame_on_the_left_of_a_product_is_told_what_works():
    contrasts = pd.DataFrame([[1.0, -1, 0], [0, 2, -1]], columns=FEATURES)
    for left in (contrasts, contrasts.iloc[0]):
        with pytest.raises(TypeError, match=r"np.dot\(frame, W\)"):
            left @ W
    advised = np.dot(contrasts[FEATURES[::-1]], W)
    assert value_of(mo.l1(advised)) == pytest.approx(np.abs(contrasts.to_numpy() @ POINT).sum())


LABELLED = [
    lambda f: mo.l1(W - f(M)),
    lambda f: mo.l1(f(M) * W + 1),
    lambda f: mo.l1(W / f(M)),
    lambda f: mo.l1(W - f(M.iloc[0])),
    lambda f: mo.l1(W.T - f(M["west"])),
    lambda f: mo.l1(W[1:, ::-1] - f(M.iloc[1:, ::-1])),
    lambda f: mo.l1(W.sum(axis=1) - f(M["west"])),
    lambda f: mo.l1(W - W @ f(R)),
    lambda f: mo.l1(W @ f(M.iloc[1])),
    lambda f: mo.l1(W[f(M > 1)]),
    lambda f: mo.l1(W[..., f(M.iloc[0] == M.iloc[0].max())]),
    lambda f: mo.l1(mo.predictions(DATA, W) - f(M.iloc[0])),
    lambda f: mo.nuclear(W - f(M)) ** 2,
    lambda f: mo.mcp(mo.l1(W - f(M), f(M["west"]))),
    lambda f: mo.row_sparse(W.T, f(M.iloc[0])),
    lambda f: mo.inner(f(M), W),
    lambda f: mo.quad_form(W, f(R)),
    lambda f: mo.quad_form(W.T, f(L)),
    lambda f: mo.quantile_loss(DATA, W, f(M.iloc[0] / 3)),
]


def shuffler(seed):
    rng = np.random.default_rng(seed)
    return lambda table: table.iloc[tuple(rng.permutation(n) for n in table.shape)]


@pytest.mark.parametrize("term", LABELLED)
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_labels_count_and_their_order_does_not(term, seed):
    assert value_of(term(shuffler(seed))) == pytest.approx(value_of(term(np.asarray)))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize(
    "term", [lambda C: mo.l1(W - C), lambda C: mo.l1(W / C), lambda C: mo.inner(C, W)]
)
def test_the_header_of_any_library_s_table_counts(library, term):
    module, columns = pytest.importorskip(library), M[TASKS[::-1]].to_dict("list")
    table = module.DataFrame(columns) if library == "polars" else module.table(columns)
    assert value_of(term(table)) == pytest.approx(value_of(term(M.to_numpy())))


def test_a_table_of_one_column_serves_for_every_task():
    column = M[["west"]].set_axis(["prior"], axis=1)
    expected = np.abs(POINT - column.to_numpy()).sum()
    assert value_of(mo.l1(W - column[::-1])) == pytest.approx(expected)


def test_a_point_is_matched_by_its_labels():
    problem, b = mo.Problem(mo.squared_loss(DATA, W, intercept=True)), M.iloc[0]
    expected = np.sum((X.to_numpy() @ M.to_numpy() + b.to_numpy() - Y.to_numpy()) ** 2)
    assert problem.value({"W": M.iloc[::-1, ::-1], "intercept": b[::-1]}) == pytest.approx(expected)


def test_a_bound_may_be_sparse_but_not_masked():
    assert mo.Problem(LOSS, [mo.box(W, 9 * sp.eye_array(3))]).solve()["W"].trace() == 27
    with pytest.raises(ValueError, match="lower contains NaN at row 0"):
        mo.box(W, np.ma.masked_all((3, 3)))


def test_an_offset_is_matched_to_the_tasks():
    ours, plain = (mo.huber_loss(DATA, W, offset=o) for o in (Y[TASKS[::-1]], Y.to_numpy()))
    assert value_of(ours) == pytest.approx(value_of(plain))


@pytest.mark.parametrize(
    "constraint",
    [
        lambda f: W >= f(M),
        lambda f: f(M) <= W,
        lambda f: W.sum(axis=0) == f(M.iloc[0]),
        lambda f: W <= f(-M.where(M > 1, -np.inf)),
        lambda f: mo.box(W, f(M), f(M + 0.01)),
        lambda f: mo.box(W, f(M["west"]), M[["west"]].to_numpy() + 0.01),
    ],
)
def test_labelled_bounds_are_matched(constraint, tmp_path):
    ours, plain = (mo.Problem(LOSS, [constraint(f)]) for f in (shuffler(3), np.asarray))
    expected = plain.solve()["W"]
    mo.save_instance(ours, tmp_path / "a.npz")
    for problem in (ours, pickle.loads(pickle.dumps(ours)), mo.load_instance(tmp_path / "a.npz")):
        assert problem.solve()["W"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (mo.l1(W - M.rename({"age": "year"})), "'year', 'dose', 'mass', but it meets 'age'"),
        (mo.l1(W - M["west"]), "but it meets 'north'"),
        (mo.l1(W - M.set_axis(["age", "age", "mass"])), "but it meets"),
        (mo.l1(W - M[["west"]]), "are 'west', but it meets 'north'"),
        (mo.box(W, pd.Series({"age": 0.0})), "are 'age', but it meets 'age', 'dose'"),
        (mo.l1(mo.predictions(mo.Tasks(X[FEATURES[::-1]], Y), W)), "has 'mass', 'dose', 'age'"),
        (mo.l1(mo.predictions(mo.Tasks(X, Y[TASKS[::-1]]), W)), "has 'west', 'south', 'north'"),
        (mo.l1(POINT @ W - M[::-1]), "elsewhere they are 'age'"),
    ],
)
def test_labels_that_cannot_be_matched_are_named(term, message):
    with pytest.raises(ValueError, match=message):
        mo.Problem(LOSS + term)


def test_labels_count_by_position_where_the_data_has_none():
    loss = mo.squared_loss(mo.Tasks(X.to_numpy(), Y.to_numpy()), W)
    numbered = pd.DataFrame(M.to_numpy()).iloc[::-1, [1, 2, 0]]
    for constant in (M, numbered):
        assert mo.Problem(loss, [W == constant]).solve()["W"] == pytest.approx(M.to_numpy())


def test_expressions_with_other_constants_differ():
    assert W - POINT == W - POINT.copy()
    assert W - POINT != W - 2 * POINT


NONE = np.zeros((3, 3), bool)


@pytest.mark.parametrize(
    ("terms", "constraints"),
    [
        ([], [W[NONE] == 0]),
        ([mo.inner(np.ones((0, 3)), W[[]])], [W[:, []] >= 1, W[[], []] == 1, W[range(0)] <= -9]),
        ([], [W[:0] >= np.ones((0, 3)), W[:, 3:] >= W[:, :0]]),
        ([], [np.ones((0, 3)) @ W <= np.ones((0, 1)), W[0] <= np.ones((0, 3))]),
        ([], [mo.nonnegative(W[NONE]), mo.nuclear_ball(W[3:], 1), W[NONE].sum() <= 1]),
        ([mo.l1(W[NONE]), mo.nuclear(W[3:]) ** 2, mo.mcp(mo.l1(W[:0]))], []),
    ],
)
def test_a_term_on_no_entries_changes_nothing(terms, constraints):
    problem = mo.Problem(sum(terms, LOSS), constraints)
    solution = problem.solve()
    assert solution["W"] == pytest.approx(np.linalg.lstsq(X, Y)[0], abs=1e-3)
    assert len(solution.terms) == 1 + len(terms) + len(constraints)


def test_a_sum_of_no_entries_is_zero_and_their_mean_is_refused():
    with pytest.raises(mo.InfeasibleError):
        mo.Problem(LOSS, [W[NONE].sum() == 1])
    with pytest.raises(ValueError, match="mean of no entries"):
        mo.Problem(LOSS + mo.l1(W[NONE].mean()))
