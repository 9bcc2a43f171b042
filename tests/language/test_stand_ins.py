"""A factored quadratic is held against the user's own, in rational arithmetic."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.statistics import Summary
from mtlopt.data.triangles import Triangle
from mtlopt.language.statement import Statement
from mtlopt.language.terms import terms_of
from mtlopt.linalg.quadratic_roots import root_of

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.LimitWarning")
W = mo.Block("W")
exact = np.vectorize(Fraction, otypes=[object])


def summed(X, y):
    means = {"counts": [len(y)], "X_sums": [X.sum(axis=0)], "y_sums": [y.sum()]}
    return mo.Tasks.from_statistics([X.T @ X], [X.T @ y], [y @ y], **means)


def reduced(X, y):
    parts = np.array_split(np.c_[X, y], min(3, len(y)))
    triangle = Triangle.merged([Triangle.of_rows(part) for part in parts])
    return mo.Tasks._from_summaries({0: Summary.of_triangle(triangle)}, None)


def summands(objective):
    return Statement(terms_of(objective)).form.summands


def least_squares(X, y):
    """With an intercept, exactly."""
    A = exact(np.c_[np.ones(len(y)), X, y])
    G = A.T @ A
    for i in range(len(G) - 1):
        G[i + 1 :] -= np.outer(G[i + 1 :, i] / G[i, i], G[i])
    return float(G[-1, -1])


def hard_points(rng, A, y):
    """The fit, and steps from it of every length, also along what A nearly ignores."""
    lengths = np.linalg.norm(A, axis=0)
    fit, weakest = np.linalg.lstsq(A / lengths, y)[0], np.linalg.svd(A / lengths)[2][-1]
    steps = weakest, rng.normal(size=len(fit))
    return [(fit + size * step) / lengths for step in steps for size in (0, 1, 1e6, 1e30)]


def assert_within(function, users, squares):
    allowed = Fraction(function.relative_error) * squares + Fraction(function.absolute)
    assert abs(users - squares - Fraction(function.constant)) <= allowed


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([summed, reduced]), st.sampled_from([0, 1e3]))
def test_stand_in_rows_are_within_their_misfit_of_the_real_ones(seed, summarize, level):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 3))
    X[:, 2] = X[:, 1] + 10.0 ** -rng.integers(3) * X[:, 2]
    y = level + X @ [1, 2, -1] + rng.normal(size=30)
    X = (X + np.array([level, 0, 0])) * 10.0 ** rng.integers(-6, 7, 3)
    data = summarize(X, y)
    (loss,) = summands(mo.squared_loss(data, W, intercept=True))
    assert loss.function.relative_error < 1e-5
    A, stand_ins = np.c_[X, np.ones(30)], np.c_[data.X, np.ones(data.n_rows)]
    for v in map(exact, hard_points(rng, A, y)):
        squares = exact(data.sample_weight) @ (exact(stand_ins) @ v - exact(data.y)) ** 2
        assert_within(loss.function, np.sum((exact(A) @ v - exact(y)) ** 2), squares)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(0, 12), st.booleans())
def test_a_root_is_within_its_misfit_of_the_matrix(seed, digits, is_dominant):
    rng = np.random.default_rng(seed)
    if is_dominant:
        R = np.triu(rng.normal(size=(5, 5)) * 10.0 ** rng.integers(-3, 3, (5, 5)), 1)
        R += R.T + np.diag(np.abs(R + R.T).sum(axis=0) * (1 + 10.0**-digits))
    else:
        Q = np.linalg.qr(rng.normal(size=(5, 5)))[0] * 10.0 ** rng.integers(-4, 5, (5, 1))
        R = Q * np.logspace(0, -digits, 5) @ Q.T
        R = (R + R.T) / 2
    L, weights, misfit, _ = root_of(R, np.abs(R), 0)
    assert misfit.relative < (1e-14 if is_dominant else 1e-13 * 10.0**digits)
    unit = np.sqrt(R.diagonal())
    for z in exact(np.linalg.eigh(R / unit / unit[:, None])[1].T / unit):
        squares = np.sum(exact(weights) * (z @ exact(L @ np.eye(L.shape[1]))) ** 2)
        assert abs(z @ exact(R) @ z - squares) <= Fraction(misfit.relative) * squares


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0.01, 0.999))
def test_a_loss_that_lends_curvature_is_within_its_misfit(seed, share):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(12, 3)) * [1, 30, 0.1] + 2, rng.normal(size=12)
    a = share * np.linalg.eigvalsh(X.T @ X)[0]
    loss, form = summands(mo.squared_loss(mo.Tasks(X, y), W) + a * mo.quad_form(W, [[-1]]))
    rows, offset = exact(loss.argument.routes[0].map.X), exact(loss.argument.offset)
    root = Fraction(form.argument.routes[0].map.right.toarray().item())
    for w in map(exact, hard_points(rng, X, y)):
        users = np.sum((exact(X) @ w - exact(y)) ** 2) - Fraction(a) * (w @ w)
        squares = np.sum((rows @ w + offset) ** 2)
        own = Fraction(form.function.weights.item()) * root**2 * (w @ w)
        allowed = (
            Fraction(loss.function.relative_error) * squares
            + Fraction(form.function.relative_error) * own
        )
        missed = users - squares - own - Fraction(loss.function.constant)
        assert abs(missed) <= allowed + Fraction(loss.function.absolute)
    assert max(loss.function.relative_error, form.function.relative_error) < 1e-7


@pytest.mark.parametrize("summarize", [summed, reduced])
@pytest.mark.parametrize("loss", [mo.squared_loss, mo.residual_norm])
@pytest.mark.parametrize(
    ("x_level", "y_level", "twins"),
    [(0, 0, 1), (0, 1e5, 1), (0, 1e9, 1), (1e6, 0, 1), (1e9, 0, 1), (0, 0, 1e-6), (0, 0, 1e-10)],
)
def test_lost_digits_leave_no_false_claim(summarize, loss, x_level, y_level, twins):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 200))
    X, y = np.c_[x_level + a, b, b + twins * c], y_level + a + b + c + 0.1 * noise
    optimum = least_squares(X, y) ** (1 if loss is mo.squared_loss else 0.5)
    solution = mo.Problem(loss(summarize(X, y), W, intercept=True)).solve(max_iter=20)
    assert solution.bound <= optimum
    if solution.status == "optimal":
        assert optimum <= solution.objective <= optimum * (1 + 2e-6)
    else:
        assert (x_level, y_level, twins) != (0, 0, 1)


def columns(kind, rng, n):
    X, hot = rng.normal(size=(n, 4)), np.eye(3)[np.arange(n) % 3]
    more = {
        "wide": rng.normal(size=(n, 2 * n)),
        "constant": np.full((n, 2), [0.1, 1.0]),
        "one-hot": hot,
        "z-scored one-hot": (hot - hot.mean(axis=0)) / hot.std(axis=0),
        "repeated": X[:, :2],
        "zero": np.zeros((n, 1)),
    }
    return np.c_[X, more[kind]]


@pytest.mark.parametrize("summarize", [summed, reduced])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "kind", ["wide", "constant", "one-hot", "z-scored one-hot", "repeated", "zero"]
)
def test_dependent_columns_are_still_certified(summarize, intercept, kind):
    rng = np.random.default_rng(1)
    X = columns(kind, rng, 30)
    y = X[:, 0] + rng.normal(size=30)
    for a in (2.0,) if kind == "wide" else (2.0, 0.0):
        ours, rows = (
            mo.Problem(mo.squared_loss(data, W, intercept=intercept) + a * mo.l1(W)).solve()
            for data in (summarize(X, y), mo.Tasks(X, y))
        )
        assert ours.status == "optimal"
        assert ours.objective == pytest.approx(rows.objective, rel=2e-6)


@pytest.mark.parametrize("summarize", [summed, reduced])
def test_the_columns_that_were_taken_as_dependent_are_listed(summarize):
    a, b, y = np.random.default_rng(1).normal(size=(3, 30))
    data = summarize(np.c_[a, np.full(30, 0.5), np.zeros(30), b], y)
    solution = mo.Problem(mo.squared_loss(data, W, intercept=True) + mo.ridge(W)).solve()
    assert solution.aliased == (data.feature_names[1],)


def test_tasks_of_one_row_and_of_none_and_a_choice_of_tasks(tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(21, 3)), columns=["a", "b", "y"])
    frame["site"] = np.r_[0, np.arange(20) % 2 + 1]
    rows = mo.Tasks(frame[["a", "b"]], frame["y"], frame["site"])
    data = mo.Tasks.from_dask(dd.from_pandas(frame, npartitions=4), "y", "site")
    options = {"intercept": True, "tasks": [0, 2], "reduce": "task_mean"}
    ours, expected = (
        mo.Problem(mo.squared_loss(d, W, **options) + 0.1 * mo.ridge(W)).solve()
        for d in (data, rows)
    )
    assert ours.status == "optimal"
    assert ours.objective == pytest.approx(expected.objective, rel=2e-6)
    mo.save_instance(lasso := F.multi_task_lasso(data, 1.0, intercept=True), tmp_path / "a.npz")
    assert lasso.solve().status == "optimal"


def matrices():
    rng, graph = np.random.default_rng(3), nx.connected_watts_strogatz_graph(12, 4, 0.3, seed=0)
    nx.set_edge_attributes(graph, {e: 10 ** rng.uniform(-2, 2) for e in graph.edges}, "weight")
    low, steps = rng.normal(size=(12, 4)), np.diff(np.eye(12), 2)
    return {
        "laplacian": nx.laplacian_matrix(graph).toarray(),
        "normalised": nx.normalized_laplacian_matrix(graph).toarray(),
        "centring": np.eye(12) - 1 / 12,
        "second differences": steps @ steps.T,
        "low rank": low @ low.T,
        "two blocks": np.kron(np.diag([1.0, 0.0, 1e9]), low[:4, :2] @ low[:4, :2].T),
    }


@pytest.mark.parametrize("name", matrices())
def test_a_singular_matrix_is_proved_on_its_own(name):
    R = matrices()[name]
    (form,) = summands(mo.quad_form(mo.Block("V", shape=(2, 12)), R))
    assert form.function.relative_error < 1e-10


def test_a_matrix_whose_eigenvalues_fade_into_rounding():
    """It is proved with the loss's help, or a ridge's, and otherwise not at all."""
    rng, places = np.random.default_rng(4), np.linspace(0, 1, 14)
    R = np.exp(-((places - places[:, None]) ** 2))
    X, Y = rng.normal(size=(20, 2)), rng.normal(size=(20, 14))
    H, c = np.kron(X.T @ X, np.eye(14)) + 5 * np.kron(np.eye(2), R), (X.T @ Y).ravel()
    data, form = mo.Tasks(X, Y), 5 * mo.quad_form(W, R)
    solution = mo.Problem(mo.squared_loss(data, W) + form).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(np.sum(Y**2) - c @ np.linalg.solve(H, c), rel=1e-6)
    robust = mo.huber_loss(data, W) + form
    assert mo.Problem(robust + mo.ridge(W)).solve().status == "optimal"
    assert mo.Problem(robust).solve(max_iter=5).status != "optimal"


def test_a_form_can_borrow_from_summed_statistics():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    w = np.linalg.solve(X.T @ X - 9 * np.eye(3), X.T @ y)
    solution = mo.Problem(mo.squared_loss(summed(X, y), W) + mo.quad_form(W, [[-9]])).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(y @ y - w @ X.T @ y, rel=1e-6)


@pytest.mark.parametrize("intercept", [False, True, "shared"])
def test_an_offset_is_no_part_of_a_loss_s_targets(intercept):
    X, y = np.arange(6.0)[:, None], np.array([7.0, 9, 11, 7, 9, 11])
    loss = mo.squared_loss(mo.Tasks(X, y), W, intercept=intercept, offset=1e20)
    sizes = Statement(terms_of(loss)).form.targets[loss.name]
    assert sizes.ravel() == pytest.approx(np.abs(y - 9 * bool(intercept)))


def test_sums_too_rough_for_a_constant_column_are_named_and_exact_ones_proved():
    a, y = np.random.default_rng(6).normal(size=(2, 200))
    X = np.c_[a, np.full(200, 0.1)]
    sums = {"counts": [200], "X_sums": [X.sum(axis=0) * (1 + 1e-12)], "y_sums": [y.sum()]}
    given = mo.Tasks.from_statistics([X.T @ X], [X.T @ y], [y @ y], **sums)
    rough, fine = (
        mo.Problem(mo.squared_loss(data, W, intercept=True) + mo.ridge(W)).solve(max_iter=20)
        for data in (given, summed(exact(X), exact(y)))
    )
    assert rough.status != "optimal" and "task 0 hold too few digits" in rough.reason
    assert fine.status == "optimal"


def test_an_instance_file_does_not_hide_lost_digits(tmp_path):
    a, noise = np.random.default_rng(7).normal(size=(2, 200))
    sound, lost = (
        mo.Problem(mo.squared_loss(summed(a[:, None], level + a + noise), W, intercept=True))
        for level in (0, 1e9)
    )
    mo.save_instance(sound, tmp_path / "a.npz")
    optimum = least_squares(a[:, None], a + noise)
    assert mo.load_instance(tmp_path / "a.npz").solve().objective == pytest.approx(optimum)
    with pytest.raises(ValueError, match=r"cannot export .* too few digits"):
        mo.save_instance(lost, tmp_path / "b.npz")


@pytest.mark.parametrize("seed", range(10))
def test_plain_sums_of_columns_that_are_constant_in_a_task_are_proved(seed):
    rng = np.random.default_rng(seed)
    a, y = rng.normal(size=(2, 250))
    X = np.c_[a, np.tile(rng.normal(size=3), (250, 1))]
    solution = mo.Problem(mo.squared_loss(summed(X, y), W, intercept=True) + mo.ridge(W)).solve()
    a, y = a - a.mean(), y - y.mean()
    assert solution.status == "optimal" and len(solution.aliased) >= 3
    assert solution.objective == pytest.approx(y @ y - (a @ y) ** 2 / (a @ a + 1))
