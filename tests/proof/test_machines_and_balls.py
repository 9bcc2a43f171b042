"""Nothing false is claimed of a machine or a ball, whatever the data, the method or the repair."""

import contextlib
import pickle

import mpmath
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.balls import check as ball
from mtlopt.balls import program as balls
from mtlopt.core.method import Method
from mtlopt.core.problem import program_of
from mtlopt.data.generators import planar_tasks
from mtlopt.linalg.couplings import GraphKernel, TreeKernel
from mtlopt.linalg.graphs import Edges
from mtlopt.machines import check as machine
from mtlopt.machines import program as machines
from mtlopt.machines.repair import Repair
from tests.machine.cases import distinct_methods
from tests.proof import sweep_balls, sweep_machines
from tests.proof.decimals import exact, gram, precisely

RNG = np.random.default_rng(0)
TASK = np.arange(120) % 4
X = np.round(RNG.normal(size=(120, 4)) * 64) / 64
Y = X @ [1, -1, 0.5, 0] + RNG.normal(size=120) > 0
both_sweeps = pytest.mark.parametrize(
    "sweep", [sweep_machines, sweep_balls], ids=["machine", "ball"]
)


def assert_true(solution, oracle):
    lower, upper, attained = oracle(solution)
    assert upper - lower <= 1e-9 * abs(upper)
    assert solution.bound <= upper and attained <= solution.objective
    if solution.status == "optimal" and upper:
        assert attained - upper <= mpmath.mpf(1e-6) * abs(solution.objective)


def assert_same_optimum(problem, plain):
    solution, known = problem.solve(), plain.solve(1e-9)
    assert solution.status == "optimal"
    assert solution.bound <= known.objective and known.bound <= solution.objective


@both_sweeps
@pytest.mark.parametrize("seed", range(1000, 1016))
def test_every_method_is_truthful(sweep, seed):
    problem, oracle = sweep.case(seed)
    for method in distinct_methods(problem):
        with (
            contextlib.suppress(RuntimeError) if method == "reference" else contextlib.nullcontext()
        ):
            assert_true(problem.solve(method=method, max_iter=20, warn=False), oracle)


@pytest.mark.parametrize("level", [1e7, 1.7e9])
@pytest.mark.parametrize("share", [1, 0.99, 0.3])
@pytest.mark.parametrize("n_large", [1, 80])
def test_sparse_rbf_with_large_columns(level, share, n_large):
    A = np.c_[X, sp.random_array((120, 100), density=0.1, rng=0).toarray()]
    A[: int(120 * share), :n_large] += level
    kernel, expected = mo.RBF(0.1), np.exp(-0.1 * cdist(A, A, "sqeuclidean"))
    np.testing.assert_allclose(kernel.gram(sp.csr_array(A)), expected, rtol=0, atol=1e-12)
    assert_same_optimum(*(F.rmtl(mo.Tasks(Z, Y), kernel=kernel) for Z in (sp.csr_array(A), A)))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", [mo.Linear(), mo.RBF(0.3), mo.Polynomial(5, 0.7, 2)], ids=repr)
@pytest.mark.parametrize("level", [0, 9, 50, 1e6])
def test_a_kernel_is_within_its_stated_rounding(form, kernel, level):
    rng = np.random.default_rng(1)
    A = rng.normal(size=(8, 70)) * (rng.random((8, 70)) < 0.1)
    A[:6, 0] += level
    A[5:, 1] += level
    with precisely():
        expected = gram(kernel, A, A)
        roots = np.sqrt(expected.diagonal())
        errors = abs(exact(kernel.gram(form(A))) - expected) / np.outer(roots, roots)
    assert errors.max() <= kernel.rounding(form(A), form(A)) < 1e-9


@pytest.mark.parametrize(
    ("points", "kernel", "unit"), [(X + 1e8, mo.Polynomial(1, 1, 0), 1), (X, mo.RBF(1e-17), 2e-17)]
)
def test_a_ball_below_its_kernels_rounding_is_unproved(points, kernel, unit):
    solution = F.meb(points, kernel).solve()
    assert solution.bound <= unit * F.meb(X).solve().objective <= solution.objective
    assert solution.status == "unproved" and "tiny beside the kernel's values" in solution.reason


def test_a_centre_that_floats_cannot_hold_is_unproved():
    solution = F.meb(X + 1.7e12).solve()
    assert solution.bound <= F.meb(X).solve().objective <= solution.objective
    assert solution.status == "unproved" and "subtract the points' mean" in solution.reason


def test_rounding_is_named_and_not_blamed_on_the_kernel():
    solution = F.frmtl(mo.Tasks(X, Y, TASK), 1e12, mo.RBF(1e-4), bias="none").solve()
    assert solution.bound <= solution.objective
    assert solution.status == "unproved" and "lower C" in solution.reason


@pytest.mark.parametrize("unit", [1e5, 1e7])
def test_a_small_optimum_is_not_a_zero_optimum(unit):
    A = np.random.default_rng(0).normal(size=(30, 60))
    near, far = (
        F.rmtl(mo.Tasks(A * u, A[:, 0] > 0), 100, structure=[[1]], bias="none") for u in (1, unit)
    )
    known, solution = near.solve(1e-9), far.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(known.objective / unit**2, rel=1.1e-6, abs=0)
    assert mo.verify(far, 1.5 * known["alpha"] / unit**2).verdict == "fail"


@pytest.mark.parametrize(("build", "bias"), [(F.frmtl, "penalized"), (F.rmtl, "shared")])
@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("structure", [mo.Star(1), mo.Graph(nx.path_graph(4))], ids=repr)
def test_a_timestamp_certifies_like_any_free_column(build, bias, unit, form, structure):
    time = 1.7e9 + 3e7 * np.random.default_rng(1).random(120)
    raw, tamed = (
        build(
            mo.Tasks(form(np.c_[X, 1e-12 * X[::-1, 0], u * time]), Y, TASK),
            1,
            None,
            structure,
            bias,
        )
        for u in (unit, 1e-3)
    )
    # At a size of 1e6, the column's weight already costs under 1e-8 of the objective.
    solution = raw.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(tamed.solve(1e-7).objective, rel=1.2e-6)


def test_one_huge_entry_does_not_free_its_column():
    A = X.copy()
    A[np.argmax(Y), 0] = 1e18
    problem, without = (F.rmtl(mo.Tasks(Z, Y)) for Z in (A, X * [0, 1, 1, 1]))
    blind = without.solve(1e-9)
    program, dual = program_of(problem), program_of(problem).read_alpha(blind["alpha"])
    dual[np.argmax(Y)] = 0
    evidence = program.judge(machine.Proposal(dual, np.zeros((1, 5))))
    assert evidence.bound <= problem.solve().objective < 0.9 * blind.objective


def vandalize(thing, seen):
    """Overwrite every array and number that can be reached."""
    if id(thing) in seen:
        return
    seen[id(thing)] = thing
    if isinstance(thing, np.ndarray):
        with contextlib.suppress(ValueError):
            thing.flags.writeable = True
            thing[...] = 0
    elif isinstance(thing, list | tuple):
        for item in thing:
            vandalize(item, seen)
    elif isinstance(thing, dict):
        for key, item in list(thing.items()):
            vandalize(item, seen)
            thing[key] = 1e-3 if isinstance(item, float) else item
    elif type(thing).__module__.startswith(("mtlopt", "scipy.sparse._c")):
        vandalize(getattr(thing, "__dict__", None), seen)


def spoiled(witness, rng):
    """Some of a witness's arrays replaced by garbage."""

    def garbage(array):
        if array is None or rng.random() < 0.4:
            return array if array is None else array.copy()
        if array.dtype.kind == "i":
            return [array[::-1] + 0, 0 * array, array - 1, array + 5, array[1:] + 0][
                rng.integers(5)
            ]
        noise = rng.normal(size=array.shape)
        factor = [0, -1, 1.001, 1e-200, 1e200, np.nan, np.inf, 1 + 1e-3 * noise, noise]
        return array[1:] + 0 if rng.random() < 0.1 else array * factor[rng.integers(len(factor))]

    return witness._make(map(garbage, witness))


@both_sweeps
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(2000, 2020))
@pytest.mark.parametrize("repaired", [True, False])
def test_a_hostile_method_proves_nothing_false(sweep, seed, repaired, monkeypatch):
    problem, oracle = sweep.case(seed)
    family, name = (balls, "working_set") if sweep is sweep_balls else (machines, "nystrom")
    honest, rng, proposals = family.METHODS[name], np.random.default_rng(seed), []

    def recorded(*arguments):
        for step in honest.iterate(*arguments):
            proposals.append(step)
            yield step

    monkeypatch.setitem(family.METHODS, name, Method(name, recorded, settings=honest.settings))
    problem.solve(method=name, max_iter=10, warn=False)
    shapes = [np.shape(array) for array in proposals[-1]]

    def hostile(form, progress, settings):
        for _ in range(25):
            vandalize([form, progress], {})
            proposal = spoiled(proposals[rng.integers(len(proposals))], rng)
            # A repair may raise on a wrong shape. The check must not.
            if not repaired or [np.shape(array) for array in proposal] == shapes:
                yield proposal
            vandalize(proposal, {})
        yield proposals[0]

    monkeypatch.setitem(family.METHODS, name, Method(name, hostile))
    if not repaired:
        monkeypatch.setattr(balls, "repair", lambda form, proposal: proposal)
        monkeypatch.setattr(Repair, "__call__", lambda self, proposal: proposal)
    assert_true(problem.solve(method=name, warn=False), oracle)


@pytest.mark.parametrize("spacing", [0, 1e-9, 1e-7, 1e-6])
def test_a_span_of_almost_repeated_pivots_hides_nothing(spacing):
    A = X[:40, :1].copy()
    A[:12, 0] = spacing * np.arange(12)
    problem = F.rmtl(mo.Tasks(A, Y[:40]), 10, mo.RBF(0.5))
    known, program = problem.solve(1e-9), program_of(problem)
    for rank in (2, 3, 12):
        for dual in (program.read_alpha(known["alpha"]), 10 * program.form.signs):
            witness = machine.Proposal(dual, np.zeros((1, rank + 1)), np.arange(rank))
            whole = program.judge(machine.Proposal(dual))
            assert program.judge(witness).bound <= whole.dual.upper


def overshooting_repair(monkeypatch):
    feasible = Repair.feasible
    monkeypatch.setattr(Repair, "feasible", lambda self, x: 1.01 * feasible(self, x))
    monkeypatch.setattr(balls, "repair", lambda form, w: w._replace(weights=1.01 * w.weights))


def idle_repair(monkeypatch):
    monkeypatch.setattr(Repair, "feasible", lambda self, x: x + 1e-3 * np.abs(x).max())
    monkeypatch.setattr(balls, "repair", lambda form, w: w._replace(weights=np.sqrt(w.weights)))


def meddling_repair(monkeypatch):
    def best_scalars(self, scores, error, penalty):
        vandalize([scores, error], {})
        return machine.Scalars(0.9, 0.5, 2.0)

    def repair(form, witness):
        vandalize(form, {})
        return ball.Proposal(witness.support[:1], witness.weights[:1])

    monkeypatch.setattr(Repair, "best_scalars", best_scalars)
    monkeypatch.setattr(balls, "repair", repair)


@both_sweeps
@pytest.mark.parametrize("plant", [overshooting_repair, idle_repair, meddling_repair])
def test_a_repair_with_a_bug_proves_nothing_false(sweep, plant, monkeypatch):
    plant(monkeypatch)
    solved = 0
    for seed in range(3000, 3015):
        problem, oracle = sweep.case(seed)
        with contextlib.suppress(RuntimeError):  # no feasible point
            assert_true(problem.solve(max_iter=8, warn=False), oracle)
            solved += 1
    assert solved >= 5


@pytest.mark.parametrize("plant", [overshooting_repair, idle_repair, meddling_repair])
def test_a_repair_with_a_bug_passes_no_wrong_answer(plant, monkeypatch):
    problems = F.rmtl(mo.Tasks(X, Y, TASK), bias="shared"), F.meb(X, mo.RBF(0.1))
    wrong = [problem.solve()["alpha"][::-1] for problem in problems]
    plant(monkeypatch)
    for problem, alpha in zip(problems, wrong, strict=True):
        assert mo.verify(problem, {"alpha": alpha}, time_limit=0.2).verdict != "pass"


@pytest.mark.parametrize("kernel", [mo.Linear(), mo.RBF(0.3)], ids=repr)
@pytest.mark.parametrize("kind", ["star", "tree", "graph", "edges"])
def test_a_bug_in_the_couplings_fails_verify(kernel, kind, monkeypatch):
    chain = nx.DiGraph([(t, t + 1, {"weight": 4}) for t in range(3)])
    structure = {"star": mo.Star(1), "tree": mo.Tree(chain)}.get(kind, mo.Graph(chain))
    data = mo.Tasks(X[:40], Y[:40], TASK[:40])
    assert mo.verify(F.rmtl(data, 1, kernel, structure)).verdict == "pass"
    if kind == "edges":
        laplacian = Edges.laplacian
        monkeypatch.setattr(Edges, "laplacian", lambda self: laplacian(self) / 2)
    else:
        owner = GraphKernel if kind == "graph" else TreeKernel
        apply = owner._apply
        monkeypatch.setattr(owner, "_apply", lambda self, B: apply(self, B) + 0.01 * B)
    assert mo.verify(F.rmtl(data, 1, kernel, structure)).verdict == "fail"


PLANAR = planar_tasks(200)


@pytest.mark.parametrize(
    "build",
    [
        lambda: F.frmtl(PLANAR, 1, mo.RBF(0.25)),
        lambda: F.rmtl(PLANAR, structure=mo.Graph(nx.path_graph(PLANAR.names))),
        lambda: F.meb(np.random.default_rng(0).normal(size=(100_000, 6))),
        lambda: F.meb(X, mo.RBF(0.1)),
    ],
)
def test_problems_pickle_before_and_after_a_solve(build):
    problem = build()
    before, solution = pickle.dumps(problem), problem.solve()
    for saved in (before, pickle.dumps(problem)):
        assert pickle.loads(saved).solve().objective == pytest.approx(solution.objective, rel=1e-9)


def test_the_duals_prove_the_bound_by_hand():
    solution = F.rmtl(mo.Tasks(X, Y, TASK), 1, mo.RBF(0.3)).solve()
    alpha, K = solution.duals["alpha"], np.exp(-0.3 * cdist(X, X, "sqeuclidean"))
    x, G = (2 * Y - 1) * alpha, (K + 1) * (1 + 4 * np.equal.outer(TASK, TASK))
    assert 0 <= alpha.min() <= alpha.max() <= 1
    assert alpha.sum() - x @ G @ x / 2 == pytest.approx(solution.bound, rel=1e-10)
    solution = F.meb(X).solve()
    points, weights = X[solution.duals["support"]], solution.duals["weights"]
    variance = weights @ ((points - weights @ points) ** 2).sum(axis=1)
    assert variance == pytest.approx(solution.bound, rel=1e-12)
