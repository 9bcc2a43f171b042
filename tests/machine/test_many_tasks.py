"""Trees of many small tasks: exact blocks below, and pivots above."""

import networkx as nx
import numpy as np
import pytest
from flint import arb, ctx

import mtlopt as mo
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.machines.algebra.nystrom_basis import NystromBasis
from mtlopt.machines.algebra.split import Split
from mtlopt.machines.check import Check, Scalars
from mtlopt.machines.form import Blocks, Proposal
from mtlopt.machines.methods import blocks
from mtlopt.machines.model import SplitKernelModel
from mtlopt.machines.proof import groups
from mtlopt.machines.proof.products import on_pivots, with_blocks
from tests.machine.cases import solved
from tests.proof import sweep_machines
from tests.proof.sweep import falsehood

T, KERNEL = 14, mo.RBF(0.3)
# Task 0 is large and has tasks under it, task 13 has no samples, and "d" has no tasks.
UNDER = {"r": [0, "a", "b", "d"], 0: [1, 2], 2: [3], "a": ["c", 6], "c": [4, 5], 6: [13]}
TREE = nx.DiGraph(UNDER | {"b": list(range(7, 13))})
STRUCTURES = [mo.Star(1), mo.Tree(TREE, 0.3)]


@pytest.fixture(autouse=True)
def _split_when_small(monkeypatch):
    for name in ("_FEWEST_TASKS", "_MANY_TASKS", "_FEWEST_EXAMPLES"):
        monkeypatch.setattr(blocks, name, 2)


def tasks(loss="hinge", seed=0):
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.repeat(np.arange(T), [20, 1, 2, 3, 4, 2, 3, 5, 9, 8, 4, 6, 1, 0]))
    X = rng.normal(size=(len(task), 2))
    X[np.flatnonzero(task == 8)[:2]] = 0.5  # a singular block
    y = np.sin(X[:, 0]) + task % 3 - 1 + 0.5 * rng.normal(size=len(task))
    y = y > 0 if loss in ("hinge", "squared_hinge", "logistic") else y
    y = rng.poisson(np.exp(y)) if loss == "poisson" else y
    return mo.Tasks(X, y, task, names=range(T), sample_weight=rng.uniform(0.5, 2, len(task)))


@pytest.mark.parametrize("structure", STRUCTURES, ids=repr)
@pytest.mark.parametrize(
    ("loss", "bias"),
    [
        *[("hinge", "shared"), ("hinge", "none"), ("squared_hinge", "penalized")],
        *[("logistic", "penalized"), ("squared", "shared"), ("huber", "none")],
        *[("epsilon", "shared"), ("quantile", "penalized"), ("poisson", "shared")],
    ],
)
def test_every_loss_agrees_with_the_whole_kernel(loss, bias, structure):
    data = tasks(loss)
    problem = F.kernel_machine(data, loss, 1, KERNEL, structure, bias)
    split = solved(problem, method="nystrom", first_rank=12)
    whole = solved(problem, method="decomposition")
    assert "exact_nodes" in split.values
    assert split.bound <= whole.objective and whole.bound <= split.objective


@pytest.mark.parametrize("structure", STRUCTURES, ids=repr)
def test_the_model_predicts_is_saved_and_is_confirmed(structure, tmp_path):
    data, X = tasks(), np.random.default_rng(1).normal(size=(T + 2, 2))
    problem = F.frmtl(data, 1, KERNEL, structure)
    split, whole = (solved(problem, 1e-10, method=m) for m in ("nystrom", "decomposition"))
    split.save(tmp_path / "model")
    for model in (split.model, mo.load(tmp_path / "model")):
        assert isinstance(model, SplitKernelModel)
        expected = whole.model.scores(X, None)
        near = {"atol": 1e-4 * np.abs(expected).max(), "rtol": 0}
        np.testing.assert_allclose(model.scores(X, None), expected, **near)
        for task, unknown in ([*range(T), 8, 99], "average"), (99, {99: 3}):
            ours, known = (m.decision_function(X, task, unknown) for m in (model, whole.model))
            np.testing.assert_allclose(ours, known, **near)
    above, known = split.model.ancestors, whole.model.ancestors
    assert above.names == known.names[T:]
    np.testing.assert_allclose(
        above.model.scores(X, None), known.model.scores(X, None)[:, T:], **near
    )

    split.save_certificate(tmp_path / "proof")
    found = mo.recheck(tmp_path / "proof")
    assert split.bound <= found.bound <= found.objective <= split.objective
    assert "kernel machine" in str(split.summary())
    assert mo.verify(problem, split).verdict == "pass"


def test_targets_in_their_own_units_share_their_rows():
    rng = np.random.default_rng(0)
    X, units = rng.normal(size=(6, 2)), 10.0 ** rng.integers(-2, 3, 12)
    Y = (np.sin(X[:, :1]) + 0.3 * rng.normal(size=(6, 12))) * units
    split, whole = (
        E.KernelRegressor(kernel=KERNEL, method=method, tol=1e-10).fit(X, Y).predict(X + 0.1)
        for method in ("nystrom", "decomposition")
    )
    np.testing.assert_allclose(split / units, whole / units, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_products_enclose_those_of_ball_arithmetic(seed, monkeypatch):
    monkeypatch.setattr(ctx, "prec", 200)
    monkeypatch.setattr(groups, "_MOST_PIECE", 7)
    rng, data = np.random.default_rng(seed), tasks(seed=seed)
    e = program_of(F.frmtl(data, 1, KERNEL, STRUCTURES[1])).form.examples
    split, M = blocks.small_subtrees(e, 1e9), e.task_kernel
    n, pivots = len(e), np.arange([3, 20, len(e)][seed])
    x, z = rng.normal(size=(2, n)) * 10.0 ** rng.integers(-3, 4, (2, n))
    U = rng.normal(size=(split.upper.n_tasks, len(pivots) + 1))
    upper = on_pivots(NystromBasis(split.upper, pivots), x, U, rng.integers(2, size=n))
    found = with_blocks(upper, U, split, x, Blocks(split.is_exact, z))

    ball = np.vectorize(arb, otypes=[object])
    X, x, z, U = ball(e.X), ball(x), ball(z), ball(U)
    K = np.exp(-((X[:, None] - X) ** 2).sum(axis=2) * arb(0.3))
    under = np.eye(len(M.parent), dtype=int)
    for nodes in M.levels[1:]:
        under[nodes] += under[M.parent[nodes]]
    own, shared = (
        (under * ball(M.variance * kept)) @ under.T for kept in (split.is_exact, ~split.is_exact)
    )
    pairs, hubs = np.ix_(e.task, e.task), np.flatnonzero(~split.is_exact)
    B, W = own[pairs] * (K + 1), shared[:, hubs] @ U
    scores = B @ z + (K[:, pivots] * W[e.task, :-1]).sum(axis=1) + W[e.task, -1]
    squares = (U[:, :-1] @ K[np.ix_(pivots, pivots)] * W[hubs, :-1]).sum() + U[:, -1] @ W[hubs, -1]
    exact = x @ (B + shared[pairs] * (K + 1)) @ x
    assert all(abs(a - b) <= r for a, b, r in zip(scores, found.scores, found.radius, strict=True))
    assert abs((squares + z @ B @ z) / 2 - found.penalty.value) <= found.penalty.error
    assert exact <= found.squared_norm.upper
    assert len(pivots) < n or found.squared_norm.upper <= exact * (1 + 1e-9)


def test_a_split_that_is_not_one_proves_nothing():
    form = program_of(F.rmtl(tasks(), 1, KERNEL, STRUCTURES[1])).form
    e, x = form.examples, 0.01 * form.signs
    honest = blocks.small_subtrees(e, 1e9).is_exact
    above_only = np.arange(len(honest)) == 2
    for is_exact in (honest, np.ones_like(honest), above_only, honest[1:]):
        U = np.zeros((np.count_nonzero(~is_exact), 4))
        proposal = Proposal(x, U, np.arange(3), blocks=Blocks(is_exact, x))
        evidence = Check(form)(proposal, lambda *_: Scalars())
        assert bool(evidence.point) == Split.is_valid(e, is_exact) == (is_exact is honest)


def awkward(seed):
    """The first machine from that seed that has a non-linear kernel, and a tree of many tasks."""
    rng = np.random.default_rng(seed)
    while True:
        s = sweep_machines.statement(rng, most_tasks=8)
        s = sweep_machines.unprepared(rng, s) if rng.random() < 0.3 else s
        is_plain = isinstance(s.kernel, mo.Linear) or isinstance(s.structure, mo.Graph)
        if s.n_tasks > 3 and not is_plain:
            return sweep_machines.posed(s)


def test_no_claim_of_a_split_in_awkward_units_is_false():
    proved = 0
    for problem, oracle in map(awkward, range(12)):
        solution = problem.solve(method="nystrom", first_rank=3, max_iter=20, warn=False)
        assert falsehood("machines", solution, oracle) is None
        proved += "exact_nodes" in solution.values and solution.status == "optimal"
    assert proved >= 6


@pytest.mark.parametrize("seed", [810014, 810031])
def test_a_kernel_too_large_for_woodburys_identity_still_gives_a_point(seed):
    problem, oracle = sweep_machines.case(seed)
    solution = problem.solve(method="nystrom", max_iter=20, warn=False)
    assert falsehood("machines", solution, oracle) is None
