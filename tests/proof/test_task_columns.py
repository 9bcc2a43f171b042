"""Free directions task by task, against rational arithmetic and against one sparse matrix."""

from dataclasses import replace
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from flint import fmpq, fmpq_mat

import mtlopt as mo
from mtlopt.clock import due_by
from mtlopt.core.problem import program_of
from mtlopt.sums.algebra import enclosures, panels
from mtlopt.sums.feasibility import attainment, task_projection
from mtlopt.sums.proof import free_directions, task_columns
from mtlopt.sums.proof.free_directions import FreeDirections
from mtlopt.sums.proof.task_correction import task_sensitivity
from mtlopt.sums.repair import Proposal

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.InterceptWarning")

W, V, SHARED = mo.Block("W"), mo.Block("V"), mo.Block("w", shared=True)
D, T = 3, 5
PIECES = nx.Graph([(0, 1), (2, 3), (4, 4)])
PIECES.remove_edge(4, 4)

#: From stacked tasks, and from tasks that share their rows.
KINDS = {
    "shared": lambda _, both: mo.Problem(mo.squared_loss(both, W, intercept=True)),
    "monotone": lambda _, both: mo.Problem(mo.squared_loss(both, W), [W[1:] >= W[:-1]]),
    "total": lambda own, _: mo.Problem(mo.huber_loss(own, W), [W.sum(axis=0) == 1]),
    "tied": lambda own, _: mo.Problem(mo.squared_loss(own, W), [W.sum(axis=1) == 1]),
    "chain": lambda own, _: mo.Problem(
        mo.poisson_loss(own, W, intercept=True) + mo.graph_fused(W, nx.path_graph(T), norm=2)
    ),
    "pieces": lambda own, _: mo.Problem(
        mo.squared_loss(own, W, intercept=True) + mo.graph_fused(W, PIECES)
    ),
    "border only": lambda _, both: mo.Problem(
        mo.squared_loss(both, W) + mo.mean_regularized(W), [W[0].sum() <= 1]
    ),
    "ditto": lambda own, _: mo.Problem(
        mo.squared_loss(own, SHARED) + mo.squared_loss(own, W) + mo.ridge(W - SHARED)
    ),
    "views": lambda own, _: mo.Problem(
        mo.squared_loss(own, W)
        + mo.huber_loss(own, V)
        + mo.ridge(mo.predictions(own, W) - 3 * mo.predictions(own, V))
    ),
}


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(free_directions, "MANY_ENTRIES", 1)
    monkeypatch.setattr(task_projection, "_WORTH_FEWER_ROWS", 1)
    monkeypatch.setattr(enclosures, "_MANY", 1)
    monkeypatch.setattr(task_columns, "_AT_ONCE", 100)
    monkeypatch.setattr(panels, "_RUN", 7)


def stated(kind, seed=0, *, spread=0, closeness=1.0):
    rng = np.random.default_rng(seed)
    task = rng.permutation(np.repeat(np.arange(T), [7, 8, 9, 14, 20]))
    X = rng.normal(size=(len(task), D)) + 1
    X[:, 2] = X[:, 1] + closeness * X[:, 2]
    X *= 0.3 * 10.0 ** rng.integers(-spread, spread + 1, D)
    own = mo.Tasks(X, rng.poisson(3, len(task)), task)
    return KINDS[kind](own, mo.Tasks(X[:12], rng.normal(size=(12, T))))


def rational(array):
    rows = np.reshape(array, (len(array), -1)).tolist()
    return fmpq_mat([[fmpq(*entry.as_integer_ratio()) for entry in row] for row in rows])


def exact_correction(free, y, widths):
    """The least one, for M with what centring lost."""
    M = rational(free.stored.matrix.toarray())
    if (lost := free._formed.lost) is not None:
        M += rational(lost.matrix.toarray())
    moved = rational(np.diag(widths)) ** 2 * M
    change = moved * (M.transpose() * moved).solve(M.transpose() * rational(y))
    return np.abs([float(entry) for entry in change.entries()])


def at_random(program, rng):
    return Proposal(
        {
            n: 0.1 * rng.normal(size=s) * program.form.sizes[n]
            for n, s in program.form.shapes.items()
        }
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("spread", "closeness"), [(0, 1.0), (3, 1e-2)])
def test_the_box_holds_the_exact_correction(kind, spread, closeness):
    program, rng = (
        program_of(stated(kind, spread=spread, closeness=closeness)),
        np.random.default_rng(1),
    )
    free = program.repair.plan()[1].free
    columns, kept = free.by_task, np.ones(free.count, bool)
    widths = rng.uniform(0.1, 1, len(columns.in_panel)) * np.where(
        columns.in_panel, 1, 0.01 * columns.is_movable
    )
    found, rough = task_sensitivity(columns, widths, kept), rng.normal(size=len(widths))
    Q = np.linalg.qr(free.stored.matrix.toarray())[0]
    nearly = rough - Q @ (Q.T @ rough)
    for y in rough, nearly, nearly + 1e-3 * np.eye(len(rough))[0]:
        exact = exact_correction(free, y, widths)
        for is_accurate in False, True:
            radii = found.radii(columns.residual(y, None, is_accurate))
            assert np.all(exact <= radii)
            assert y is not nearly or radii.max() < 1e-11 / closeness**3


@pytest.mark.parametrize("kind", KINDS)
def test_a_solve_is_proved_without_forming_the_matrix(kind, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(FreeDirections, "_formed", property(lambda free: 1 / 0))
        solution = stated(kind).solve(1e-8)
    assert solution.status == "optimal"
    solution.save_certificate(tmp_path / "proof.npz")
    assert mo.recheck(tmp_path / "proof.npz").gap <= 1e-8


@pytest.mark.parametrize("kind", ["shared", "chain", "tied"])
def test_spoiled_widths_or_duals_prove_nothing_false(kind):
    problem, rng = stated(kind), np.random.default_rng(2)
    program, best = program_of(problem), problem.solve(1e-9).objective
    sound = program.repair.witness(at_random(program, rng))
    assert program.check(sound).bound <= best
    for _ in range(6):
        widths = {n: 10.0 ** rng.integers(-200, 9, a.shape) for n, a in sound.widths.items()}
        duals = {n: y + 0.1 * rng.normal(size=y.shape) for n, y in sound.duals.items()}
        for spoiled in {"widths": widths}, {"duals": duals}, {"widths": widths, "duals": duals}:
            assert program.check(replace(sound, **spoiled)).bound <= best


@pytest.mark.parametrize("kind", ["shared", "chain", "border only"])
def test_dependent_columns_have_no_sensitivity_and_are_still_named(kind):
    problem = stated(kind, closeness=0.0)
    free = program_of(problem).repair.plan()[1].free
    widths = 1.0 * free.by_task.in_panel
    assert task_sensitivity(free.by_task, widths, np.ones(free.count, bool)) is None
    solution = problem.solve()
    assert solution.status == "optimal" and solution.aliased


@pytest.mark.parametrize("kind", ["shared", "stacked", "graph"])
def test_null_vectors_come_from_the_few_columns_that_take_part(kind, monkeypatch, tmp_path):
    rng, task = np.random.default_rng(0), np.arange(90) % 3
    X, y = np.c_[np.eye(2)[np.arange(90) % 2], rng.normal(size=(90, 6))], rng.normal(size=(90, 3))

    def solved(A):
        data = mo.Tasks(A, y) if kind == "shared" else mo.Tasks(A, y[:, 0], task)
        fit, weights = mo.squared_loss(data, W, intercept=True), kind == "graph"
        return mo.Problem(fit + 1e4 * weights * mo.graph_fused(W, nx.path_graph(3))).solve()

    monkeypatch.setattr(task_projection.LargeProjection, "_as_one_matrix", None)
    solution, fewer = solved(X), solved(X[:, 1:])
    assert solution.status == "optimal"
    assert solution.aliased == ("x1 (task 0)" if kind == "graph" else "x1",)
    assert solution.bound <= fewer.objective and fewer.bound <= solution.objective
    solution.save_certificate(tmp_path / "proof.npz")
    assert mo.recheck(tmp_path / "proof.npz").gap <= 1e-6


def test_a_large_search_for_a_ray_waits_for_a_solve_and_needs_one_task(monkeypatch):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(60, 3)), rng.random((60, 4)) < 0.5
    Y[:, 2] = X @ [1, 2, -1] > 0
    loss, counts, ray = mo.logistic_loss(mo.Tasks(X, Y), W), [], attainment._ray

    def counting(form, free, moves, gain):
        counts.append(free.basis["W"].nnz)
        return ray(form, free, moves, gain)

    monkeypatch.setattr(attainment, "_LARGE", 1)
    monkeypatch.setattr(attainment, "_ray", counting)
    for held in [W >= 0], [W >= 0, W.sum(axis=0) == 1]:
        assert mo.Problem(loss, held).solve().status == "optimal"
    separable = mo.Problem(loss)
    with pytest.raises(mo.UnboundedError, match="no minimum"):
        separable.solve()
    assert counts == [3]


def test_a_column_too_small_to_square_is_not_taken_as_zero():
    X = np.random.default_rng(0).normal(size=(9, 2))
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, X @ np.ones((2, 2))), W))
    form = program_of(problem).form
    ((design, inner),) = form.summands[0].argument.routes
    basis = {"W": sp.eye_array(4, format="csr")}
    assert panels.as_panel(inner.through(design.with_rows(X * [1, 0])), basis)
    assert not panels.as_panel(inner.through(design.with_rows(X * [1, 1e-170])), basis)


def test_a_feature_that_one_task_lacks_needs_no_matrix(monkeypatch):
    rng, task = np.random.default_rng(0), np.arange(40) % 4
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    X[task == 1, 0] = 0
    monkeypatch.setattr(FreeDirections, "_formed", property(lambda free: 1 / 0))
    solution = mo.Problem(mo.squared_loss(mo.Tasks(X, y, task), W)).solve()
    fits = [X[task == t] @ np.linalg.lstsq(X[task == t], y[task == t])[0] for t in range(4)]
    best = sum(np.sum((fit - y[task == t]) ** 2) for t, fit in enumerate(fits))
    assert (solution.status, solution.bound) == ("optimal", pytest.approx(best, 1e-9))


@pytest.mark.parametrize("closeness", [1.0, 0.0])
def test_an_overdue_repair_gives_up_its_bound(closeness):
    program = program_of(stated("shared", closeness=closeness))
    proposal = at_random(program, np.random.default_rng(0))
    with due_by(0.0):
        assert program.judge(proposal).bound == 0
    assert program.judge(proposal).bound > 0


@pytest.mark.parametrize("kind", ["shared", "pieces"])
def test_accurate_predictions_enclose_the_exact_ones(kind):
    program = program_of(stated(kind, spread=3, closeness=1e-9))
    (design, inner), _ = program.form.summands[0].argument.routes
    scales = 1 / design.lengths.mean(axis=1, keepdims=True)
    x = scales * np.outer([1e-9, 1, -1], np.arange(1.0, T + 1))  # which cancels
    value, error = enclosures.accurate_value(inner.through(design), {"W": x}, {})
    exact = np.frompyfunc(Fraction, 1, 1)
    M = sum(exact(design.matrix(part=part).toarray()) for part in ("stored", "lost"))
    assert np.all(np.abs(M @ exact(x.ravel()) - exact(value.ravel())) <= exact(error.ravel()))
    assert error.max() < 1e-19
