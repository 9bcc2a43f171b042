"""Random effects, against the likelihood and the posterior written out with dense matrices."""

import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import t as student

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.effects import posteriors
from mtlopt.effects.elimination import BlockFactor, elimination_order
from mtlopt.effects.precisions import BOUNDARY_AVOIDANCE, SHARED_SPREAD, SPREAD
from mtlopt.effects.reml import unshrunk
from mtlopt.linalg.graphs import Edges

T, D = 9, 2
TREE = nx.DiGraph()
TREE.add_weighted_edges_from([("top", "left", 1), ("top", "right", 2), ("top", 8, 1)])
TREE.add_weighted_edges_from((("left", "right")[t // 4], t, 1 + t % 2) for t in range(8))
RING = nx.cycle_graph(T)
RING.add_edge(0, 2, weight=3)
STRUCTURES = {"star": None, "tree": TREE, "graph": RING}
each_structure = pytest.mark.parametrize("structure", STRUCTURES.values(), ids=STRUCTURES)


def sample(n_tasks=T, n_rows=12, seed=1):
    """Z-scores, and weights that drift from one task to the next."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), n_rows)
    X = rng.normal(size=(len(task), D))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    angle = 2 * np.pi * np.arange(n_tasks)[:, None] / n_tasks
    W = np.cos(angle * [1, 2, 1] + np.array([0, 0, 1.6]))
    W += rng.normal([2, -1, 5], 0.3, W.shape)
    return X, (extended(X) * W[task]).sum(axis=1) + rng.normal(size=len(task)), task


def extended(X):
    return np.column_stack([X, np.ones(len(X))])


def kernels(structure, coupling):
    """For each depth, the tasks' covariance per unit of its variance."""
    if structure is None:
        return [np.eye(T)]
    if structure is RING:
        return [np.linalg.inv(np.eye(T) + coupling * nx.laplacian_matrix(RING).toarray())]
    found, depth = np.zeros((2, T, T)), nx.shortest_path_length(TREE, "top")
    for parent, child, weight in TREE.edges(data="weight"):
        below = np.array([t == child or t in nx.descendants(TREE, child) for t in range(T)])
        found[depth[parent]] += np.outer(below, below) / weight
    return found


def covariance(structure, tau, thetas, coupling):
    """Of all the tasks' weights, in units of the noise's variance, less the flat intercept's."""
    pairs = zip(kernels(structure, coupling), thetas, strict=True)
    shared = np.kron(np.ones((T, T)), np.diag([*tau, 0]))
    return shared + sum(np.kron(kernel, np.diag(theta)) for kernel, theta in pairs)


def spread_out(X, task):
    return (np.eye(T)[task][:, :, None] * extended(X)[:, None]).reshape(len(X), -1)


def chosen(problem):
    ratios = (problem.deviations().to_numpy().T / problem.noise) ** 2
    return ratios[0, :D], ratios[1:], problem._fit.prior.coupling or 1.0


@pytest.fixture
def sampled(monkeypatch):
    """Call it to have later problems take the form that large ones do."""
    return lambda: monkeypatch.setattr(posteriors, "_MOST_ENTRIES", 0)


@each_structure
def test_no_other_variances_are_likelier(structure):
    X, y, task = sample()
    A, n, ones = spread_out(X, task), len(y), np.ones(len(y))

    def deviance(logs):
        thetas = logs[D + 1 :].reshape(-1, D + 1)
        prior = covariance(structure, np.exp(logs[:D]), np.exp(thetas), np.exp(logs[D]))
        C = np.eye(n) + A @ prior @ A.T
        by_ones, by_y = np.linalg.solve(C, np.column_stack([ones, y])).T
        squares = y @ by_y - by_y.sum() ** 2 / by_ones.sum()
        pull = D * thetas[:, :D].var(axis=1).sum() / SPREAD**2
        pull += D * logs[:D].var() / SHARED_SPREAD**2 - BOUNDARY_AVOIDANCE * logs[:D].mean()
        determinants = np.linalg.slogdet(C)[1] + np.log(by_ones.sum())
        return (n - 1 - price) * np.log(squares) + determinants + pull

    problem = F.random_effects(mo.Tasks(X, y, task), structure)
    (tau, thetas, coupling), price = chosen(problem), problem._fit.variance_df
    assert 0 < price < thetas.size + D
    ours = np.log([*tau, coupling, *thetas.ravel()])
    best = minimize(deviance, ours, method="L-BFGS-B", options={"maxiter": 15})
    assert deviance(ours) < best.fun + 0.05 < deviance(ours + 1) - 0.5


@each_structure
def test_the_optimum_and_the_intervals_are_the_dense_posteriors(structure):
    X, y, task = sample()
    problem = F.random_effects(mo.Tasks(X, y, task), structure)
    A, flat = spread_out(X, task), np.tile([0] * D + [1], T)
    prior = covariance(structure, *chosen(problem)) + 1e7 * np.outer(flat, flat)
    posterior = np.linalg.inv(A.T @ A + np.linalg.inv(prior))
    freedom = len(y) - np.trace(A @ posterior @ A.T) - problem._fit.variance_df
    mean, reach = posterior @ A.T @ y, student.ppf(0.9, freedom) * problem.noise

    solution = problem.solve(1e-10)
    assert (solution.status, solution.method) == ("optimal", "posterior_mode")
    assert_allclose(solution.predict(X, task), A @ mean, atol=1e-4)
    assert problem.solve(method="reference").objective == pytest.approx(solution.objective)
    half = reach * np.sqrt(1 + np.diag(A @ posterior @ A.T))
    expected = np.column_stack([A @ mean - half, A @ mean + half])
    assert_allclose(problem.prediction_intervals(X, task, 0.8), expected, atol=1e-4)

    # Coefficients are judged by the model whose shared part is flat, at its own variances.
    mixed = unshrunk(problem._fit, problem._fit.posterior())
    prior = covariance(structure, [0] * D, 1 / mixed.prior.steps, mixed.prior.coupling)
    prior += 1e7 * np.kron(np.ones((T, T)), np.eye(D + 1))
    posterior = np.linalg.inv(A.T @ A + np.linalg.inv(prior))
    squares = mixed.noise * posterior.diagonal() + (posterior @ A.T @ y - mean) ** 2
    upper = mean + student.ppf(0.9, freedom) * np.sqrt(squares)
    assert_allclose(problem.coefficient_intervals(0.8)["upper"], upper, atol=1e-4)


def test_balanced_groups_get_the_analysis_of_variances_estimates():
    rng = np.random.default_rng(0)
    y = 2 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 5))
    problem = F.random_effects(mo.Tasks(np.ones((150, 1)), y.ravel(), np.repeat(range(30), 5)))
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1) - within / 5
    assert problem.noise**2 == pytest.approx(within, rel=1e-2)
    assert problem.deviations().loc["intercept", "task"] ** 2 == pytest.approx(between, rel=1e-2)


@settings(max_examples=25, deadline=None)
@given(st.integers(2, 9), st.integers(1, 3), st.integers(1, 20), st.integers(0, 99))
def test_block_elimination_solves_and_inverts(n, p, n_edges, seed):
    rng = np.random.default_rng(seed)
    first, second = np.array(nx.gnm_random_graph(n, n_edges, seed).edges).T
    H = np.zeros((n, p, n, p))
    H[first, :, second] = rng.normal(size=(len(first), p, p))
    H = H.reshape(n * p, -1) + H.reshape(n * p, -1).T
    H += np.eye(n * p) * (1 - np.linalg.eigvalsh(H)[0])
    order = elimination_order(Edges(n, first, second, np.ones(len(first))), np.inf)
    slots = np.concatenate([np.arange(n), order.forth, order.back])
    rows, columns = np.r_[range(n), first, second], np.r_[range(n), second, first]
    blocks, side = np.zeros((order.n_slots, p, p)), rng.normal(size=(n, p))
    blocks[slots] = H.reshape(n, p, n, p)[rows, :, columns]
    factor, inverse = BlockFactor(order, blocks), np.linalg.inv(H)
    assert_allclose(factor.solve(side).ravel(), inverse @ side.ravel(), atol=1e-10)
    expected = inverse.reshape(n, p, n, p)[rows, :, columns]
    assert_allclose(factor.inverse()[slots], expected, atol=1e-10)


def test_elimination_along_a_chain_takes_work_in_proportion_to_its_length():
    chain = Edges(2000, np.arange(1999), np.arange(1, 2000), np.ones(1999))
    assert len(elimination_order(chain, 9 * 2000).batches) < 30
    assert elimination_order(chain, 2000) is None


@pytest.mark.parametrize("shape", ["star", "tree", "graph"])
def test_the_sampled_form_agrees_with_the_exact_one(shape, sampled):
    X, y, task = sample(48, 8)
    tree = nx.DiGraph(
        [(-1, -2 - t // 6) for t in range(48)] + [(-2 - t // 6, t) for t in range(48)]
    )
    structure = {"tree": tree, "graph": nx.cycle_graph(48)}.get(shape)
    exact = F.random_effects(mo.Tasks(X, y, task), structure)
    sampled()
    rough = F.random_effects(mo.Tasks(X, y, task), structure)
    assert isinstance(rough._fit.posterior(), posteriors.Sampled)
    assert rough.noise == pytest.approx(exact.noise, rel=0.03)
    solutions = [problem.solve() for problem in (exact, rough)]
    assert solutions[1].status == "optimal"
    assert np.std(np.subtract(*(s.predict(X, task) for s in solutions))) < 0.1 * exact.noise
    if shape == "star":
        widths = [np.ptp(p.coefficient_intervals().to_numpy(), axis=1) for p in (exact, rough)]
        assert np.mean(widths[1] / widths[0]) == pytest.approx(1, abs=0.05)


def test_a_wide_fit_saves_its_intervals_on_request(sampled, tmp_path):
    X, y, task = sample()
    sampled()
    problem = F.random_effects(mo.Tasks(X, y, task))
    with pytest.raises(ValueError, match="keep_intervals"):
        problem.solve().model.prediction_intervals(X, task)
    problem.keep_intervals().solve().save(tmp_path / "wide.mtl")
    saved = mo.load(tmp_path / "wide.mtl").prediction_intervals(X, task)
    assert_allclose(saved, problem.prediction_intervals(X, task))


def test_hundreds_of_variances_do_not_take_the_place_of_the_noise():
    rng, task = np.random.default_rng(0), np.arange(3000) % 100
    X = sp.random_array((3000, 300), density=0.03, rng=rng, format="csr")
    problem = F.random_effects(mo.Tasks(X, X @ rng.normal(size=300) + rng.normal(size=3000), task))
    assert 0.75 < problem.noise < 1.1
    assert problem.solve().status == "optimal"


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_units_origins_and_sparsity_change_no_prediction(loss, is_sampled, sampled):
    X, y, task = sample()
    X = np.column_stack([X, np.random.default_rng(0).random((len(X), 12)) < 0.08])
    if is_sampled:
        sampled()

    def scores(X, y, tol=1e-9):
        solution = F.random_effects(mo.Tasks(X, y, task), loss=loss).solve(tol)
        assert solution.status == "optimal"
        return solution.decision_function(X, task)

    target = y > 5 if loss == "logistic" else y
    plain, raw = scores(X, target), X * np.logspace(-6, 6, 14) + 1e-3 * (np.arange(14) == 0)
    assert_allclose(scores(sp.csr_array(raw), target), plain, atol=0.02 if is_sampled else 1e-5)
    if loss == "squared" and not is_sampled:
        far = scores(raw, 1e-8 * y + 1e-4, 1e-8)  # rounding at that origin leaves a gap of 1e-9
        assert_allclose(far, 1e-8 * plain + 1e-4, atol=1e-13, rtol=0)


@pytest.mark.parametrize("extra_noise", [0, 10])
def test_statistics_and_weights_give_what_their_rows_give(extra_noise):
    X, y, task = sample()
    y = y + extra_noise * (task < 3) * np.random.default_rng(2).normal(size=len(y))
    X, counts = X * [1, 100] + 7, np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    parts = [(X[rows][task[rows] == t], y[rows][task[rows] == t]) for t in range(T)]
    sums = [(A.T @ A, A.T @ b, b @ b, len(b), A.sum(axis=0), b.sum()) for A, b in parts]
    XtX, Xty, yty, n, X_sums, y_sums = map(np.array, zip(*sums, strict=True))
    expected = F.random_effects(mo.Tasks(X[rows], y[rows], task[rows]), RING)
    for data in (
        mo.Tasks.from_statistics(XtX, Xty, yty, counts=n, X_sums=X_sums, y_sums=y_sums),
        mo.Tasks(X, y, task, sample_weight=counts),
    ):
        problem = F.random_effects(data, RING)
        assert problem.solve().objective == pytest.approx(expected.solve().objective)
        assert_allclose(problem.coefficient_intervals(), expected.coefficient_intervals(), 1e-6)
    with pytest.raises(ValueError, match="needs each task's count"):
        F.random_effects(mo.Tasks.from_statistics(XtX, Xty, yty))


def test_weights_that_sum_to_one_are_relative():
    X, y, task = sample()
    shares = np.full(len(y), 1 / len(y))
    plain, shared = (
        F.random_effects(mo.Tasks(X, y, task, sample_weight=w)) for w in (None, shares)
    )
    assert_allclose(shared.solve()["V"], plain.solve()["V"])


def test_a_shared_design_is_its_stacked_form_and_coefficients_are_in_raw_units():
    X, y, _ = sample()
    data = mo.Tasks(X[:12] * [3, 50] + 20, y.reshape(T, 12).T)
    shared, stacked = F.random_effects(data.standardized()), F.random_effects(data.stacked())
    assert_allclose(shared.coefficient_intervals(), stacked.coefficient_intervals(), 1e-6)
    assert_allclose(
        shared.prediction_intervals(data.X)[:, 3], stacked.prediction_intervals(data.X, 3)
    )


def test_lines_that_fan_out_from_a_point_are_centred_there():
    rng, time = np.random.default_rng(0), np.tile(np.arange(8.0), 40)
    task = np.repeat(np.arange(40), 8)
    y = 10 + rng.normal(3, 1, 40)[task] * time + rng.normal(0, 0.5, 320)
    problem = F.random_effects(mo.Tasks(time[:, None], y, task))
    assert abs(problem._fit.seen.units.centre[0]) < 0.3
    assert problem.solve().predict(np.zeros((40, 1)), range(40)).std() < 0.15


def test_a_covariate_of_whole_tasks_is_shared_and_new_tasks_are_covered():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(600), 4)
    X = np.column_stack([rng.normal(size=600)[task], rng.normal(size=2400)])
    slopes, levels = rng.normal(1, 1, (2, 600))[:, task]
    y = 3 * X[:, 0] + slopes * X[:, 1] + levels + rng.normal(size=2400)
    seen = task < 300
    problem = F.random_effects(mo.Tasks(X[seen], y[seen], task[seen]))
    solution = problem.solve()
    assert_allclose(solution[mo.Block("w0", shared=True) + mo.Block("V")][0], 3, atol=0.2)
    new = X[~seen], task[~seen]
    lower, upper = problem.prediction_intervals(*new, unknown="average").T
    assert_allclose((lower + upper) / 2, solution.predict(*new, unknown="average"), atol=1e-6)
    assert 0.87 < np.mean((lower < y[~seen]) & (y[~seen] < upper)) < 0.93
    with pytest.raises(ValueError, match="unknown task"):
        problem.prediction_intervals(*new)
    with pytest.raises(ValueError, match="unknown task '7'"):
        problem.prediction_intervals(X, "7", unknown="average")


def test_laplaces_form_recovers_the_spread_of_log_odds():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(150), 40)
    X, (slopes, levels) = rng.normal(size=(6000, 1)), rng.normal(1, [[0.5], [1]], (2, 150))
    chance = expit(slopes[task] * X[:, 0] + levels[task])
    problem = F.random_effects(mo.Tasks(X, rng.random(6000) < chance, task), loss="logistic")
    assert_allclose(problem.deviations()["task"], [0.5, 1], rtol=0.2)
    lower, upper = problem.prediction_intervals(X, task).T
    assert 0.85 < np.mean((lower < chance) & (chance < upper)) < 0.95


@pytest.mark.parametrize("loss", ["huber", "hinge", "squared_hinge"])
def test_the_other_losses_are_certified(loss):
    X, y, task = sample()
    problem = F.random_effects(mo.Tasks(X + 2, y if loss == "huber" else y > 5, task), loss=loss)
    assert problem.solve().status == "optimal"
    with pytest.raises(ValueError, match="intervals need"):
        problem.coefficient_intervals()


AWKWARD = {
    "constant target": lambda X, y, t: (X, 0 * y + 0.1, t),
    "no noise": lambda X, y, t: (X, X[:, 0] * t + 1, t),
    "one task": lambda X, y, t: (X, y, 0 * t),
    "one row": lambda X, y, t: (X[:1], y[:1], t[:1]),
    "a row a task": lambda X, y, t: (X, y, np.arange(len(y))),
    "repeated and constant columns": lambda X, y, t: (np.c_[X, X, 0 * y, 0 * y + 3], y, t),
    "wide": lambda X, y, t: (np.random.default_rng(0).normal(size=(9, 40)), y[:9], t[::12] % 2),
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::mtlopt.errors.InterceptWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
def test_awkward_data_is_certified(change, intercept):
    X, y, task = change(*sample())
    problem = F.random_effects(mo.Tasks(X, y, task), intercept=intercept)
    assert problem.solve().status == "optimal"
    assert np.isfinite(problem.prediction_intervals(X, task)).all()


def test_separable_classes_and_a_task_with_no_rows():
    X, _, task = sample()
    data = mo.Tasks(X, X[:, 0] > 0, task, names=[T])
    solution = F.random_effects(data, nx.path_graph(T + 1), loss="logistic").solve()
    assert solution.status == "optimal"
    assert np.mean(solution.predict(X, T) == data.y) > 0.95


@each_structure
def test_it_is_an_ordinary_problem(structure, tmp_path):
    problem = F.random_effects(mo.Tasks(sample()[0] + 3, *sample()[1:]), structure)
    solution = pickle.loads(pickle.dumps(problem)).solve()
    assert mo.verify(problem, solution).verdict == "pass"
    mo.save_instance(problem, tmp_path / "effects.npz")
    reloaded = mo.load_instance(tmp_path / "effects.npz")
    assert reloaded.solve().objective == pytest.approx(solution.objective)
    extended = mo.Problem(problem.objective + 1e4 * mo.l1(mo.Block("w0", shared=True)))
    assert not extended.solve()["w0"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": np.eye(T)}, "structure must be None"),
        ({"structure": nx.path_graph(3)}, "graph lacks the tasks"),
        ({"loss": "cox"}, "unknown loss"),
        ({"loss": "poisson"}, "needs counts"),
        ({"loss": "logistic"}, "two classes"),
        ({"intercept": "yes"}, "must be True or False"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        F.random_effects(mo.Tasks(*sample()), **options)


def test_a_level_is_a_probability():
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.random_effects(mo.Tasks(*sample())).coefficient_intervals(90)
