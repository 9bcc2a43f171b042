"""No method, repair or lowering, however wrong, gets a sum of terms a false proof."""

import contextlib
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

import mtlopt as mo
from mtlopt.core.isolation import detached
from mtlopt.core.method import Method
from mtlopt.core.problem import program_of
from mtlopt.language import couplings, loss
from mtlopt.language.rows import Rows
from mtlopt.sums import methods as solvers
from mtlopt.sums.check import Witness, check
from mtlopt.sums.feasibility.constraints import Feasibility
from mtlopt.sums.feasibility.dual_residual import Allocation
from mtlopt.sums.feasibility.orthogonality import Projection
from mtlopt.sums.feasibility.points import centred
from mtlopt.sums.program import Sum
from mtlopt.sums.repair import Proposal, Repair
from tests.proof.sweep import falsehood
from tests.proof.sweep_sums import case
from tests.proof.test_machines_and_balls import vandalize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::mtlopt.LimitWarning")

RNG = np.random.default_rng(0)
TASK = np.arange(60) % 3
X = RNG.normal(size=(60, 4)) + 1
Y = X @ [1, -1, 0.5, 0] + TASK * X[:, 0] + RNG.normal(size=60)
W = mo.Block("W")


def spoiled(arrays, rng, misshapen):
    def garbage(array):
        noise = rng.normal(size=np.shape(array))
        factors = [1, 1, 1, 0, -1, 1.001, 1e-200, 1e155, 1e308, np.nan, np.inf, 1 + noise / 1e3]
        if misshapen and rng.random() < 0.1:
            return array[1:] + 0
        return array * factors[rng.integers(len(factors))]

    return {name: garbage(a) for name, a in arrays.items() if not misshapen or rng.random() < 0.95}


def prepared(seed, budget=None):
    """A case whose oracle has done its solving, before anything is broken."""
    problem, oracle = case(seed, budget)
    honest = problem.solve(max_iter=20)
    assert falsehood("sums", honest, oracle) is None
    return problem, oracle, honest


def take_over(monkeypatch, iterate):
    monkeypatch.setattr(Sum, "auto", lambda self: Method("hostile", iterate))


@pytest.mark.parametrize("seed", range(2005, 2020))
@pytest.mark.parametrize("repaired", [True, False])
def test_a_hostile_method_proves_nothing_false(seed, repaired, monkeypatch):
    (problem, oracle, honest), rng = prepared(seed), np.random.default_rng(seed)
    program = program_of(problem)
    rough = centred(program.form, {n: 0.9 * a for n, a in honest.values.items()})
    best = program.judge_values(honest.values)
    first = Proposal(rough) if repaired else program.repair.witness(Proposal(rough))

    def hostile(given, progress, settings):
        for _ in range(25):
            vandalize([given, progress], {})
            vars(progress).update(gap=0.0, bound=np.inf, tol=1.0)
            x = spoiled(rough if repaired else best.point, rng, not repaired)
            duals = spoiled(best.duals, rng, not repaired)
            yield Proposal(x, duals) if repaired else Witness(x, duals, spoiled(duals, rng, True))
            vandalize([x, duals], {})
        yield first

    take_over(monkeypatch, hostile)
    if not repaired:
        monkeypatch.setattr(Repair, "witness", lambda self, proposal, **options: proposal)
    assert falsehood("sums", problem.solve(), oracle) is None
    monkeypatch.undo()
    assert problem.solve(max_iter=20).objective == pytest.approx(honest.objective, rel=2e-6)


@pytest.mark.parametrize("seed", range(4000, 4008))
def test_a_search_that_loses_branches_and_forges_parts_proves_nothing_false(seed, monkeypatch):
    (problem, oracle, honest), rng = prepared(seed, budget=True), np.random.default_rng(seed)
    search = solvers.METHODS["branch_and_bound"]

    def hostile(given, progress, settings):
        handle = given.handle

        def split(key, feature):
            parts = handle.split(key, feature)
            for part in parts:
                handle.tighten(part.key, Witness({}, spoiled(honest.duals, rng, True)))
            return [parts[rng.integers(2)]]

        def tighten(key, witness):
            part = handle.tighten(key, witness)
            vandalize(detached(part), {})
            return part._replace(bound=1e300) if rng.random() < 0.3 else part

        yield Proposal(centred(given.form, {}))
        forged = given._replace(handle=handle._replace(split=split, tighten=tighten))
        with contextlib.suppress(mo.InfeasibleError):  # it may lose every support
            yield from search.iterate(forged, progress, search.settings())
        vandalize([given.form, handle.whole()], {})
        yield Proposal(centred(program_of(problem).form, {}))

    take_over(monkeypatch, hostile)
    assert falsehood("sums", problem.solve(), oracle) is None


def test_a_large_array_is_lent_for_good():
    lent = detached(np.ones((300, 300)))
    vandalize([lent, lent.base], {})
    assert lent.all()


@pytest.mark.parametrize("size", 10.0 ** np.arange(0, 309, 11))
def test_blocks_that_cancel_hide_no_cost(size):
    V, E = mo.Block("V"), mo.Block("E")
    problem = mo.Problem(mo.squared_loss(mo.Tasks(X, Y, TASK), V + E) + mo.nonnegative(V + E))
    optimum, unconstrained = problem.solve(1e-9), np.array([[2.0], [-1], [0.5], [0]]) + np.zeros(3)
    point = {"V": size + unconstrained, "E": np.full((4, 3), -size)}
    anchors = {"nonnegative(V + E)": np.maximum(point["V"] + point["E"], 0)}
    evidence = check(program_of(problem).form, Witness(point, anchors=anchors))
    assert evidence.objective >= optimum.bound and not evidence.exact_fit


@pytest.mark.parametrize("size", [*10.0 ** np.arange(0, 20), 1e160, 1e308])
@pytest.mark.parametrize("by_penalty", [False, True])
def test_duals_that_cancel_excuse_no_other_residual(size, by_penalty):
    # The fit needs the small difference of two columns, so its weights are far above the usual.
    A = np.c_[X[:, 0], X[:, 0] + 1e-4 * X[:, 1], X[:, 2]]
    above, below = (np.array([sign * np.inf, sign * np.inf, 0]) for sign in (1, -1))
    loss = mo.squared_loss(mo.Tasks(A, Y), W)
    high = (
        mo.l1(W, [0, 0, 1e20], name="high") if by_penalty else mo.box(W, upper=above, name="high")
    )
    problem = mo.Problem(loss + mo.box(W, below, name="low") + high)
    blind, optimum = np.linalg.lstsq(A[:, :1], Y), np.linalg.lstsq(A[:, :2], Y)[1][0]
    form, pinned = program_of(problem).form, np.array([[0], [0], [size]])
    residual = (A[:, :1] @ blind[0] - Y).reshape(form.summands[0].argument.shape)
    taken = np.array([[0], [0], [-2 * A[:, 2] @ residual.ravel()]])
    duals = {loss.name: 2 * residual, "low": taken - pinned, "high": pinned}
    assert check(form, Witness({}, duals)).bound <= optimum < 0.9 * blind[1][0]


def no_projection(monkeypatch):
    monkeypatch.setattr(Projection, "_projected", lambda self, y, given, D, sizes: (y, D))


def no_absorption(monkeypatch):
    monkeypatch.setattr(Allocation, "absorbed", lambda self, duals: dict(duals))


def overshooting(monkeypatch):
    duals = Repair.duals

    def overshoot(*given):
        witness = duals(*given)
        return replace(witness, duals={name: 1.05 * y for name, y in witness.duals.items()})

    monkeypatch.setattr(Repair, "duals", overshoot)


def no_constraints(monkeypatch):
    monkeypatch.setattr(Feasibility, "repaired", lambda self, x: {n: 1.1 * x[n] for n in x})


def meddling(monkeypatch):
    witness = Repair.witness

    def meddle(self, proposal, **options):
        for summand in self.form.summands:
            vars(summand)["weight"] *= 1.5
        return witness(self, proposal, **options)

    monkeypatch.setattr(Repair, "witness", meddle)


REPAIRS = [no_projection, no_absorption, overshooting, no_constraints, meddling]


@pytest.mark.parametrize("plant", REPAIRS)
def test_a_repair_with_a_bug_proves_nothing_false(plant, monkeypatch):
    cases, solved = [prepared(seed) for seed in range(3000, 3006)], 0
    plant(monkeypatch)
    for problem, oracle, _ in cases:
        with contextlib.suppress(RuntimeError):  # no feasible point
            assert falsehood("sums", problem.solve(max_iter=6), oracle) is None
            solved += 1
    assert solved >= 3


@pytest.mark.parametrize("plant", REPAIRS)
@pytest.mark.parametrize("constraint", [mo.nonnegative(W), mo.at_most_rows(W, 2)], ids=repr)
def test_a_repair_with_a_bug_passes_no_wrong_answer(plant, constraint, monkeypatch):
    fit = mo.squared_loss(mo.Tasks(X, Y, TASK), W, intercept=True)
    problem = mo.Problem(fit + 5 * mo.l1(W) + constraint)
    wrong = [mo.Problem(fit + 7 * mo.l1(W) + constraint), mo.Problem(fit + 5 * mo.l1(W))]
    answers = [other.solve().values for other in wrong]
    plant(monkeypatch)
    for answer in answers:
        with contextlib.suppress(RuntimeError, mo.InfeasibleError):  # no feasible point
            assert mo.verify(problem, answer, time_limit=0.1).verdict != "pass"


def rooted_edges(monkeypatch):
    edges = couplings.task_edges
    monkeypatch.setattr(
        couplings, "task_edges", lambda *given: changed(edges(*given), "weight", np.sqrt)
    )


def wrong_tree_weight(monkeypatch):
    tree = couplings.task_tree
    monkeypatch.setattr(
        couplings, "task_tree", lambda *given: changed(tree(*given), "weight", np.sqrt)
    )


def wrong_star(monkeypatch):
    star = couplings.RootedTree.star
    monkeypatch.setattr(
        couplings.RootedTree, "star", lambda T: changed(star(T), "weight", lambda a: a / 2)
    )


def dropped_layer(monkeypatch):
    lowered = mo.group_sparse._lowered
    monkeypatch.setattr(mo.group_sparse, "_lowered", lambda *given: lowered(*given)[:1])


def wrong_design(monkeypatch):
    design = Rows._design_of
    monkeypatch.setattr(Rows, "_design_of", lambda self, A: design(self, 1.25 * A))


def wrong_centring(monkeypatch):
    centring = loss.Centring
    monkeypatch.setattr(
        loss, "Centring", lambda *given: changed(centring(*given), "means", np.sqrt)
    )


def rooted_row_weights(monkeypatch):
    rows_of = loss.rows_of
    monkeypatch.setattr(
        loss, "rows_of", lambda *given: changed(rows_of(*given), "weights", np.sqrt)
    )


def changed(record, name, change):
    replaced = getattr(type(record), "_replace", replace)
    return replaced(record, **{name: change(getattr(record, name))})


GRAPH = nx.Graph([(0, 1, {"weight": 4}), (1, 2, {"weight": 0.25})])
TREE = nx.DiGraph([("r", "a"), ("r", 2, {"weight": 4}), ("a", 0, {"weight": 0.25}), ("a", 1)])
PLANTED = [
    (rooted_edges, mo.graph_smooth(W, GRAPH)),
    (rooted_edges, mo.graph_fused(W, GRAPH)),
    (rooted_edges, mo.graph_fused(W, GRAPH, 2)),
    (wrong_tree_weight, mo.tree_smooth(W, TREE)),
    (wrong_tree_weight, mo.tree_sparse(W, TREE)),
    (wrong_star, mo.mean_regularized(W)),
    (dropped_layer, mo.group_sparse(W, [[0, 1], [1, 2, 3]])),
    *[
        (plant, kind)
        for plant in (wrong_design, wrong_centring, rooted_row_weights)
        for kind in (mo.squared_loss, mo.logistic_loss)
    ],
]


@pytest.mark.parametrize(("plant", "subject"), PLANTED)
def test_a_bug_in_a_lowering_fails_both_checks(plant, subject, monkeypatch):
    def posed():
        target = Y > 1 if subject is mo.logistic_loss else Y
        data = mo.Tasks(X, target, TASK, sample_weight=1 + np.arange(60) % 4)
        is_loss = isinstance(subject, type)
        fit = (subject if is_loss else mo.squared_loss)(data, W, intercept=True)
        return fit if is_loss else subject, mo.Problem(fit + 3 * (mo.l1(W) if is_loss else subject))

    right = posed()[1].solve(1e-9)
    assert mo.verify(posed()[1], right).verdict == "pass"
    plant(monkeypatch)
    term, problem = posed()
    with pytest.raises(AssertionError, match="its definition"):
        mo.check_term(term)
    reports = [mo.verify(problem, answer) for answer in (None, problem.solve(1e-9), right)]
    assert [report.verdict for report in reports] == ["fail", "inconclusive", "inconclusive"]
    assert all("the term is wrong" in report.diagnosis for report in reports)
