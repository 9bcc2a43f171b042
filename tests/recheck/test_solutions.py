"""What the solvers prove, the second checker confirms."""

import copy
import gc
import itertools
import pickle
import weakref
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import mtlopt as mo
from mtlopt import formulations as mf
from mtlopt.core.problem import program_of
from mtlopt.estimators import MultiTaskRegressor
from mtlopt.recheck.archive import read
from mtlopt.recheck.search import parts
from tests.recheck.files import CLASSES, LABELS, PROBLEMS, REAL, TASK, WIDE, W, X, Y, solved
from tests.sums.gallery import convex_sums
from tests.sums.random_language import random_sum

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.cert"


def rechecked(solution, path):
    solution.save_certificate(path)
    found = mo.recheck(path)
    assert solution.bound <= found.bound <= found.objective <= solution.objective
    return found


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_family_is_confirmed(name, path):
    found = rechecked(solved(name), path)
    assert found.gap <= 1e-6
    assert any("fixed at 0" in each for each in found.assumptions) == (name == "aliased")


def test_some_of_the_gallery_is_confirmed(path):
    for problem in list(convex_sums().values())[::8]:
        assert rechecked(problem.solve(), path).gap <= 1e-6


@pytest.mark.parametrize("seed", [0, 1, 2, 6, 37])
def test_random_programs_of_the_language_are_confirmed(seed, path):
    rechecked(random_sum(seed).problem().solve(warn=False), path)


@pytest.mark.parametrize("loss", ["squared", "cox"])
def test_a_constant_column_needs_no_assumption(loss, path):
    data = mo.Tasks(np.column_stack([X, np.full(len(X), 0.3)]), np.abs(Y), TASK)
    options = {"event": np.ones(len(Y), bool)} if loss == "cox" else {"intercept": True}
    solution = mo.Problem(getattr(mo, f"{loss}_loss")(data, W, **options)).solve()
    assert rechecked(solution, path).assumptions == ()


def test_the_k_support_norm_of_one_column_is_that_of_its_entries(path):
    loss = mo.squared_loss(mo.Tasks(X, Y[:, None]), W)
    assert rechecked(mo.Problem(loss + 9 * mo.k_support(W, 2)).solve(), path).gap <= 1e-6


def test_features_that_are_dependent_to_rounding_are_named(path):
    kelvin = np.column_stack([WIDE[:, :3], WIDE[:, 0] + 273.15])
    found = rechecked(mf.cip(kelvin, CLASSES, k=3, ridge=0, space="sample").solve(), path)
    assert any("lies in the span" in each for each in found.assumptions)


@pytest.mark.parametrize("kernel", [None, mo.RBF(1.0), mo.Polynomial(2)])
@pytest.mark.parametrize("copies", [1, 3])
def test_one_point_in_mixed_units_has_a_ball_of_no_size(kernel, copies, path):
    points = np.tile([-8.53e8, 4.9e-9, 1 / 3], (copies, 1))
    assert rechecked(mf.meb(points, kernel=kernel).solve(), path).objective == 0


def test_school_is_confirmed(data_folder, path):
    data = mo.read(data_folder / "school" / "school.mat")
    found = rechecked(mf.low_rank_row_sparse(data, alpha=280, beta=140).solve(), path)
    assert 1444594.0 < found.bound <= found.objective < 1444595.5


def test_the_enclosure_holds_the_rational_optimum_of_a_line_through_timestamps(path):
    t = 1.7e9 + X[:, :1]
    solution = mo.Problem(mo.squared_loss(mo.Tasks(t, Y[:, None]), W, intercept=True)).solve()
    a, b = (np.array([*map(Fraction, v)]) for v in (t.ravel(), Y))
    a, b = a - a.sum() / len(a), b - b.sum() / len(b)
    found = rechecked(solution, path)
    assert Fraction(found.bound) <= b @ b - (a @ b) ** 2 / (a @ a) <= Fraction(found.objective)


def test_the_file_states_the_raw_data(path):
    offset = np.linspace(0, 1, len(Y))
    loss = mo.squared_loss(REAL, W, intercept=True, offset=offset)
    rechecked(mo.Problem(loss + mo.row_sparse(W)).solve(), path)
    argument = read(path)["problem"]["terms"][0]["argument"]
    np.testing.assert_array_equal(argument["products"][0][0]["X"], X)
    np.testing.assert_array_equal(argument["constants"], [offset, -Y])


@pytest.mark.parametrize("name", ["budget", "subset"])
def test_a_search_tree_has_every_support_once(name, path):
    solved(name).save_certificate(path)
    d, k = {"budget": (4, 2), "subset": (9, 3)}[name]
    leaves = [part for part, _ in parts(np.arange(d), k, read(path)["witness"]["tree"])]
    supports = [
        tuple(sorted([*inside, *choice]))
        for inside, free, slots in leaves
        for choice in itertools.combinations(free, slots)
    ]
    assert len(leaves) > 1
    assert sorted(supports) == list(itertools.combinations(range(d), k))


@pytest.mark.filterwarnings("ignore::mtlopt.LimitWarning")
@pytest.mark.parametrize("name", ["fused", "machine", "soft ball"])
def test_an_unfinished_solve_has_a_certificate_too(name, path):
    rechecked(PROBLEMS[name]().solve(tol=1e-14, max_iter=1), path)


def test_a_choice_with_no_search_has_one_too(path):
    rechecked(mf.cip(WIDE, CLASSES, k=3).solve(budget=0), path)


def test_an_exact_fit_is_enclosed_near_zero(path):
    w, y = cp.Variable(4), X @ [1.0, 2, 3, 4]
    atoms = cp.norm, cp.norm1, cp.norm_inf, cp.sum_squares, lambda r: cp.sum(cp.pos(r)) / 3
    models = [mo.from_cvxpy(cp.Problem(cp.Minimize(f(X @ w - y)))) for f in atoms]
    for problem in [mo.Problem(mo.squared_loss(mo.Tasks(X, y, TASK), W)), *models]:
        (solution := problem.solve()).save_certificate(path)
        assert (solution.gap, mo.recheck(path).bound) == (0, 0)
        assert mo.recheck(path).objective < 1e-12


def statistics(X):
    tasks = [(X[t == TASK], Y[t == TASK]) for t in range(3)]
    sums = zip(*((A.T @ A, A.T @ b, b @ b) for A, b in tasks), strict=True)
    return mo.Tasks.from_statistics(*sums)


def test_dependent_statistics_and_a_singular_quadratic_are_confirmed(path):
    twice = statistics(np.column_stack([X, X[:, 0] + X[:, 1]]))
    assert rechecked(mo.Problem(mo.squared_loss(twice, W)).solve(), path).gap <= 1e-6
    fused = mo.squared_loss(twice, W) + mo.quad_form(W, 3 * np.eye(3) - 1)
    assert rechecked(mo.Problem(fused).solve(), path).gap <= 1e-6


def test_summed_statistics_are_stated_with_their_error(path):
    found = rechecked(mo.Problem(mo.squared_loss(statistics(X), W) + mo.l1(W)).solve(), path)
    assert "a factored quadratic" in found.assumptions[0]
    rows = mo.Problem(mo.squared_loss(REAL, W) + mo.l1(W)).solve()
    assert found.bound <= rows.objective
    assert read(path)["problem"]["terms"][0]["function"]["above"] > 0


def centred_statistics(A, b):
    sums = {"X_sums": A.sum(axis=0)[None], "y_sums": [b.sum()], "counts": [len(b)]}
    return mo.Tasks.from_statistics((A.T @ A)[None], (A.T @ b)[None], [b @ b], **sums)


@pytest.mark.parametrize("loss", [mo.squared_loss, mo.residual_norm])
@pytest.mark.parametrize(("noise", "offset"), [(0, 0), (1, 1e10)])
def test_statistics_that_prove_only_zero_are_confirmed(loss, noise, offset, path):
    data = centred_statistics(X, X.sum(axis=1) + noise * Y + offset)
    solution = mo.Problem(loss(data, W, intercept=True)).solve(max_iter=20, warn=False)
    found = rechecked(solution, path)
    assert found.bound == 0 and "is not negative" in found.assumptions[-1]


def test_statistics_with_no_proved_error_are_refused(path):
    years = np.random.default_rng(0).integers(1990, 2021, 30).astype(float)
    data = centred_statistics(np.vander(years, 4)[:, :3], np.sin(years))
    solution = mo.Problem(mo.squared_loss(data, W, intercept=True)).solve()
    with pytest.raises(ValueError, match="nothing to certify: no upper bound on squared_loss"):
        solution.save_certificate(path)
    assert not path.exists()


class quartic(mo.Loss):
    def value(self, f, y):
        return (f - y) ** 4

    def gradient(self, f, y):
        return 4 * (f - y) ** 3

    def conjugate(self, u, y):
        return u * y + 3 * np.abs(u / 4) ** (4 / 3)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (lambda: mo.Problem(quartic(REAL, W) + mo.ridge(W)), "quartic.* is your own term"),
        (lambda: mf.rmtl(LABELS, kernel=lambda A, B: A @ B.T), "kernel is your own"),
        (lambda: mo.Problem(mo.squared_loss(REAL, W) + mo.mcp(mo.l1(W))), "not convex"),
    ],
)
def test_what_cannot_be_rechecked_is_refused_and_the_old_file_stays(problem, cause, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=cause):
        problem().solve(max_iter=2, warn=False).save_certificate(path)
    assert path.read_text() == "old"


def test_a_file_past_a_limit_is_not_written(path, monkeypatch):
    monkeypatch.setattr("mtlopt.certificates.archive.MOST_ENTRIES", 100)
    with pytest.raises(ValueError, match="too large to recheck"):
        solved("lasso").save_certificate(path)
    assert not list(path.parent.iterdir())


def test_a_pickle_and_an_estimator_keep_no_data_and_a_copy_does(path):
    solution = solved("lasso")
    pickled = pickle.dumps(solution)
    assert X[0].tobytes() not in pickled
    estimator = MultiTaskRegressor().fit(X, np.column_stack([Y, -Y]))
    for stripped in (pickle.loads(pickled), estimator.solution_):
        with pytest.raises(ValueError, match="keeps no data"):
            stripped.save_certificate(path)
    rechecked(copy.deepcopy(solution), path)


def test_a_solution_does_not_keep_its_problems_factorisations(path):
    problem = PROBLEMS["lasso"]()
    solution, program = problem.solve(), weakref.ref(program_of(problem))
    del problem
    gc.collect()
    assert program() is None
    rechecked(solution, path)


def test_saving_twice_gives_the_same_bytes(tmp_path):
    for name in "ab":
        solved("budget").save_certificate(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
