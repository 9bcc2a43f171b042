"""Forms of input, awkward data and bad arguments."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mtlopt as mo
from formulations.cip import model
from mtlopt import formulations as F
from mtlopt.formulations.selection import cip_ranking
from tests.subset.instances import best_regression, labelled, ridge_value

X, C = labelled()
X = np.where(X > 0, X, 0) + (np.arange(8) == 2)
y = C.argmax(axis=1)
TEXT = np.array(["ant", "bee", "cat"])[y]
both_spaces = pytest.mark.parametrize("space", ["class", "sample"])


@both_spaces
@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (sp.csr_matrix(X), sp.csr_array(C)),
        (sp.csc_array(X + 1e7 * (np.arange(8) == 2)), y[:, None]),
        (pd.DataFrame(X), pd.Series(TEXT, dtype="category")),
        (X.tolist(), TEXT.tolist()),
        (X * 1e-6, C.astype(bool)),
        (X * 1e6, pd.DataFrame(C.astype(np.uint8))),
        (X * np.logspace(-200, 200, 8), y.astype(float)),
        (X + 1e6, y),
    ],
)
def test_every_form_and_unit_gives_one_answer(features, labels, space):
    solution = F.cip(features, labels, 3, space=space).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best_regression(X, C, 3, 0.1, space), rel=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_targets_units_only_scale_the_answer(unit):
    S = model.class_similarity(C)
    plain = F.cip(X, y, 3, 0.05, 0.1, "sample").solve()
    scaled = F.cip(X, y, 3, 0.05 * unit, 0.1, "sample", unit**2 * S).solve()
    assert scaled.status == "optimal"
    np.testing.assert_allclose(scaled["W"], unit * plain["W"], rtol=1e-6)


def test_uint8_does_not_overflow_and_inputs_are_unchanged():
    pixels = (X * 255 / X.max()).astype(np.uint8)
    for given in (pixels, pixels.astype(float), sp.csr_array(pixels.astype(float))):
        objective = F.cip(given, y, 3, space="sample").solve().objective
        assert objective == pytest.approx(best_regression(pixels / 1, C, 3, 0.1, "sample"))
        assert np.array_equal(sp.csr_array(given).toarray(), pixels)


def test_wide_sparse_data_is_never_made_dense():
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 3
    noise = sp.random_array((2000, 40_000), density=5e-4, rng=rng)
    wide = sp.hstack([noise, sp.csr_array(np.eye(3)[labels])])
    tracemalloc.start()
    solution = F.cip(wide, labels, 5, space="sample").solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 40_000 * 8 / 20
    assert {40_000, 40_001, 40_002} <= set(solution.support)


@both_spaces
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(("lam", "ridge"), [(0, 0), (0, 0.1), (0.01, 0)])
@pytest.mark.parametrize("k", [2, 5, 50])
def test_constant_and_duplicate_columns(space, form, lam, ridge, k):
    awkward = np.column_stack([np.full(40, 0.1), X[:, :4], X[:, :2], np.zeros(40)])
    solution = F.cip(form(awkward), y, k, lam, ridge, space).solve()
    assert solution.status == "optimal"
    assert len(solution.support) <= k
    assert not {0, 7} & set(solution.support)
    A, B = model.matrices(awkward[:, 1:7], C, space)
    optimum, _ = model.enumerate_regression(A, B, min(k, 6), lam, ridge)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)


def test_the_criterion_takes_no_constant_even_when_it_would_cost_less():
    with_constant = np.column_stack([np.ones(40), X])
    for k in (7, 30):
        solution = F.cip_criterion(with_constant, y, k, 1e-3 * np.eye(3)).solve()
        assert solution.status == "optimal"
        assert len(solution.support) == min(k, 8)
        assert 0 not in solution.support


def test_an_exact_fit_is_optimal():
    solution = F.cip(*labelled(n=9, d=60), 12, ridge=0, space="sample").solve()
    assert solution.status == "optimal"
    assert solution.objective < 1e-20


@pytest.mark.parametrize("method", ["auto", "padm", "reference"])
def test_nothing_is_chosen_when_nothing_pays(method):
    equal_means = np.tile([[1.0, 2], [-1, 5]], (6, 1))
    for problem in F.cip(X, y, 3, lam=100), F.cip(equal_means, np.arange(12) // 4, 1, ridge=0):
        solution = problem.solve(method=method)
        assert solution.status == "optimal"
        assert solution.support.size == 0


@both_spaces
def test_a_label_with_no_positive_row(space):
    labels = np.column_stack([C, np.zeros(40)])
    solution = F.cip(X, labels, 3, space=space).solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(best_regression(X, labels, 3, 0.1, space))


def test_two_classes_warn_in_class_space_only(recwarn):
    F.cip(X, y > 0, space="sample")
    F.cip(X, C[:, :2])
    assert not recwarn
    for build in (F.cip, F.cip_criterion):
        with pytest.warns(UserWarning, match="two classes") as caught:
            build(X, y > 0)
        assert caught[0].filename == __file__


def test_a_similarity_table_is_matched_by_name():
    S = np.array([[1, 0.8, 0], [0.8, 1, 0.1], [0, 0.1, 2]])
    table = pd.DataFrame(S, index=["ant", "bee", "cat"], columns=["ant", "bee", "cat"])
    by_name = F.cip(X, TEXT, 2, similarity=table.iloc[::-1, [1, 0, 2]]).solve()
    assert by_name.objective == F.cip(X, TEXT, 2, similarity=S).solve().objective


def test_a_saved_selection_picks_columns_by_name(tmp_path):
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    solution = F.cip(table, TEXT, 3).solve()
    solution.save(tmp_path / "chosen")
    loaded = mo.load(tmp_path / "chosen")
    assert loaded.feature_names == tuple(table.columns[solution.support])
    assert np.array_equal(loaded.transform(table.iloc[:, ::-1]), X[:, solution.support])
    with pytest.raises(ValueError, match="predicts nothing"):
        loaded.predict(table)


def test_measures():
    A, S = model.matrices(X, C)[0], model.class_similarity(C)
    a, b, c = A[:, [0, 3, 4]].T
    redundancy = (abs(a @ b) + abs(a @ c) + abs(b @ c)) / 3
    residual = np.sum((S - np.outer(a, a) - np.outer(b, b) - np.outer(c, c)) ** 2)
    assert F.class_redundancy(X, y, [4, 0, 3]) == pytest.approx(redundancy)
    assert F.class_redundancy(X, y, [4]) == 0
    assert F.residual_class_correlation(X, y, [4, 0, 3]) == pytest.approx(residual)


@pytest.mark.parametrize("kind", ["regression", "criterion"])
def test_the_ranking_is_forward_selection_of_the_support_then_the_rest(kind):
    A, B = model.matrices(X, C, "sample")
    with_constant = np.column_stack([X, np.ones(40)])

    def cost(J):
        if kind == "criterion":
            return F.residual_class_correlation(X, y, J)
        return ridge_value(A[:, J], B, 0.1)

    expected = []
    for pool in ({2, 5, 7}, {0, 1, 3, 4, 6}):
        while pool := pool - set(expected):
            expected.append(min(pool, key=lambda j: cost([*expected, j])))
    problem = F.cip(with_constant, y, 3, space="sample")
    if kind == "criterion":
        problem = F.cip_criterion(with_constant, y, 3)
    assert cip_ranking(problem, [2, 5, 7]).tolist() == [*expected, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.where(X.max() == X, np.nan, X)}, "X contains NaN"),
        ({"X": X[:0]}, "X is empty"),
        ({"X": np.ones((40, 3))}, "every column is constant"),
        ({"labels": y[1:]}, "labels has 39 rows"),
        ({"labels": None}, "labels must be a vector"),
        ({"labels": np.zeros(40)}, "labels holds one class"),
        ({"labels": X[:, 2]}, "continuous"),
        ({"labels": np.where(y, y, np.nan)}, "labels is missing at row 0"),
        ({"labels": 2 * C - 1}, "0 and 1 only, but has -1 at row 0, column 1"),
        ({"labels": np.zeros((40, 3))}, "same in every row"),
        ({"X": np.arange(3000)[:, None], "labels": np.arange(3000)}, "3,000 classes"),
        ({"X": sp.eye_array(40, 3_000_000), "k": 10**6}, "features is too many"),
        ({"k": 0}, "k must be a positive integer"),
        ({"k": 2.5}, "k must be a positive integer"),
        ({"lam": -1}, "lam must be"),
        ({"ridge": np.nan}, "ridge must be"),
        ({"space": "label"}, "unknown space"),
        ({"similarity": np.eye(2)}, "there are 3 classes"),
        ({"similarity": np.tri(3)}, "not symmetric"),
        ({"similarity": 1 - np.eye(3)}, "an eigenvalue is -1"),
        ({"similarity": np.zeros((3, 3))}, "all zero"),
        ({"similarity": pd.DataFrame(np.eye(3), index=list("abc"))}, "must be the classes"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        F.cip(**{"X": X, "labels": y, **changes})


@pytest.mark.parametrize(
    ("support", "message"),
    [([8], "X has 8 columns"), ([-1], "holds -1"), ([1, 1], "repeats 1"), ([0.5], "integer")],
)
def test_bad_supports(support, message):
    with pytest.raises(ValueError, match=message):
        F.class_redundancy(X, y, support)


def test_refused_solves():
    with pytest.raises(ValueError, match=r"too big to enumerate.*20 of 300.*auto"):
        F.cip(*labelled(d=300)).solve(method="reference")
    with pytest.raises(ValueError, match="unknown solver"):
        F.cip(X, y).solve(method="reference", solver="OSQP")
    with pytest.raises(ValueError, match="budget must be"):
        F.cip(X, y).solve(budget=-1)
    with pytest.raises(ValueError, match="not cip_criterion"):
        F.cip_criterion(X, y).solve(method="padm")
    with pytest.raises(ValueError, match="nothing bounds W"):
        F.cip(X, y, ridge=0).to_cvxpy()


def test_the_reference_enumerates_without_scip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    solution = F.cip(X, y, 3).solve(method="reference")
    assert (solution.status, solution.reason) == ("optimal", "enumeration")
    with pytest.raises(ValueError, match="SCIP is not installed"):
        F.cip(X, y, 3).solve(method="reference", solver="SCIP")
