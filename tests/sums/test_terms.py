import cvxpy as cp
import networkx as nx
import numpy as np
import pytest

import mtlopt as mo
from mtlopt.data.generators import related_tasks
from mtlopt.linalg import spectral

W = mo.Block("W")
GRAPH = nx.Graph([(2, 0, {"weight": 2.0}), (0, 1), (3, 4, {"weight": 0.5}), (1, 1)])
TREE = nx.DiGraph([("r", "a", {"weight": 2.0}), ("r", 2), ("a", 0), ("a", 1, {"weight": 0.3})])
FEATURE_WEIGHTS = [0.0, 1.0, 2.5, 0.3, 1.0]


def weighted(data):
    weights = np.linspace(0.5, 2, data.n_rows)
    return mo.Tasks(data.X, data.y, task=data.task, sample_weight=weights)


NUMBERS, LABELS = (weighted(related_tasks(3, 5, 4, classes=c)) for c in (False, True))
TERMS = [
    *(make(W) for make in (mo.ridge, mo.l1, mo.row_sparse, mo.row_max, mo.column_sparse)),
    mo.positive_part(W),
    *(make(W, FEATURE_WEIGHTS) for make in (mo.ridge, mo.l1, mo.row_sparse, mo.row_max)),
    *(make(W) for make in (mo.nuclear, mo.mean_regularized, mo.nonnegative)),
    mo.group_sparse(W, [[0, 1], [1, 2, 4], [3]], [1, 2, 0]),
    mo.clustered(W, 2, 0.3),
    mo.shared_subspace(W, 2, 0.3),
    mo.graph_smooth(W, GRAPH),
    mo.graph_fused(W, GRAPH),
    mo.graph_fused(W, GRAPH, norm=2),
    mo.tree_sparse(W, TREE),
    mo.tree_smooth(W, TREE),
    mo.tree_smooth(W, TREE, root=0.5),
    mo.box(W, [-1, -np.inf, 0.2], 0.5),
    mo.nuclear_ball(W, 3.0),
    *(make(NUMBERS, W) for make in (mo.squared_loss, mo.huber_loss, mo.residual_norm)),
    *(make(LABELS, W) for make in (mo.logistic_loss, mo.hinge_loss, mo.squared_hinge_loss)),
]


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_every_built_in_term_passes_the_check(term):
    assert {"prox", "conjugate"} <= set(mo.check_term(term))


def test_the_row_budget_passes_the_check():
    assert mo.check_term(mo.at_most_rows(W, 2)) == ["prox"]


class total(mo.Norm):
    """The Frobenius norm, as a user would add it."""

    def value(self, W):
        return np.linalg.norm(W)

    def cvxpy(self, W):
        return cp.norm(W, "fro")

    def prox(self, W, step):
        return W * max(0.0, 1 - step / np.linalg.norm(W)) if W.any() else W

    def dual_norm(self, G):
        return np.linalg.norm(G)


class softened(mo.Penalty):
    """Huber's function of each entry: a gradient, no prox, and a conjugate of bounded domain."""

    def value(self, W):
        return np.sum(np.where(np.abs(W) <= 1, W**2, 2 * np.abs(W) - 1))

    def cvxpy(self, W):
        return cp.sum(cp.huber(W))

    def gradient(self, W):
        return 2 * np.clip(W, -1, 1)

    def conjugate(self, G):
        return np.sum(G**2) / 4 if np.abs(G).max() <= 2 else np.inf


@pytest.mark.parametrize("make", [total, softened])
def test_a_users_term_is_checked_solved_and_certified(make):
    assert "conjugate" in mo.check_term(make(W))
    problem = mo.Problem(mo.squared_loss(NUMBERS, W, intercept=True) + 3 * make(W) + mo.l1(W))
    fast, reference = problem.solve(), problem.solve(method="reference")
    assert fast.status == reference.status == "optimal"
    assert fast.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-6)


@pytest.mark.parametrize(
    ("base", "fault", "named"),
    [
        (total, {"cvxpy": lambda self, W: cp.norm(W, 1)}, "value"),
        (total, {"prox": lambda self, W, step: total.prox(self, W, 1.01 * step)}, "prox"),
        (total, {"dual_norm": lambda self, G: 0.99 * np.linalg.norm(G)}, "dual norm is too small"),
        (total, {"dual_norm": lambda self, G: 1.01 * np.linalg.norm(G)}, "conjugate"),
        (total, {"prox": lambda self, W, step: total.prox(self, W, step + 1e-8)}, "scale 1e-06"),
        (mo.ridge, {"gradient": lambda self, W: W}, "gradient"),
        (softened, {"conjugate": lambda self, G: np.sum(G**2) / 2}, "conjugate"),
    ],
)
def test_the_check_names_a_planted_fault(base, fault, named):
    with pytest.raises(AssertionError, match=named):
        mo.check_term(type("faulty", (base,), fault)(W))


def test_a_term_with_only_a_cvxpy_form_solves_by_reference_and_claims_no_proof():
    class bare(mo.Penalty):
        def cvxpy(self, W):
            return cp.norm(W, "fro")

    problem = mo.Problem(mo.squared_loss(NUMBERS, W) + 3 * bare(W))
    with pytest.raises(ValueError, match=r"no fast method can take bare\(W\)"):
        problem.solve()
    solution = problem.solve(method="reference")
    proved = mo.Problem(mo.squared_loss(NUMBERS, W) + 3 * total(W)).solve()
    assert solution.status == "optimal"
    assert solution.bound <= proved.objective
    assert proved.bound <= solution.objective
    assert sum(solution.terms.values()) == pytest.approx(solution.objective, rel=1e-6)
    assert problem.solve(method="reference", solver="SCS").status == "unproved"
    assert mo.verify(problem, proved).verdict == "pass"
    assert mo.verify(problem, 0.9 * proved["W"]).verdict == "fail"
    assert solution.objective == pytest.approx(proved.objective, rel=1e-6)


class bare_absolute_loss(mo.Loss):
    def cvxpy(self, f, y):
        return cp.abs(f - y) / 2


class bare_l1(mo.Penalty):
    def cvxpy(self, W):
        bound = cp.Variable(W.shape)
        return cp.sum(bound), [bound >= W, bound >= -W]


class bare_nonnegative(mo.Penalty):
    def cvxpy(self, W):
        return 0, [W >= 0]


class positive(bare_nonnegative):
    def value(self, W):
        return 0.0 if (W >= 0).all() else np.inf

    def prox(self, W, step):
        return np.maximum(W, 0)

    def conjugate(self, G):
        return 0.0 if (G <= 0).all() else np.inf


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
@pytest.mark.parametrize("own", range(3))
def test_any_kind_of_term_certifies_from_its_cvxpy_form_alone(own, unit):
    data = mo.Tasks(NUMBERS.X, unit * NUMBERS.y, NUMBERS.task)

    def posed(loss, norm, constraint):
        return mo.Problem(loss(data, W, intercept=True) + norm(W) / 2, [constraint(W)])

    kinds = [mo.quantile_loss, mo.l1, mo.nonnegative]
    proved = posed(*kinds).solve()
    kinds[own] = [bare_absolute_loss, bare_l1, bare_nonnegative][own]
    solution = posed(*kinds).solve(method="reference")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(proved.objective, rel=2e-6)
    assert solution.bound <= proved.objective


@pytest.mark.parametrize("rest", [0 * mo.l1(W), mo.l1(W), mo.nuclear(W)], ids=repr)
@pytest.mark.parametrize("block", [W, W[1:] - W[:-1]], ids=repr)
def test_a_users_copy_of_nonnegative_is_checked_and_certified(rest, block):
    assert "conjugate" in mo.check_term(positive(block))
    objective = mo.squared_loss(NUMBERS, W, intercept=True) + rest
    ours, theirs = (mo.Problem(objective, [c(block)]).solve() for c in (mo.nonnegative, positive))
    assert ours.status == theirs.status == "optimal"
    assert theirs.objective == pytest.approx(ours.objective, rel=2e-6)


def test_an_extended_model_keeps_its_proof():
    problem = mo.Problem(mo.squared_loss(NUMBERS, W, intercept=True) + 3 * mo.row_sparse(W))
    model = problem.to_cvxpy()
    extended = cp.Problem(model.objective, [cp.norm(model.var_dict["W"], "nuc") <= 1])
    solution = mo.from_cvxpy(extended).solve()
    assert solution.status == "optimal"
    same = mo.Problem(problem.objective, [mo.nuclear_ball(W, 1)]).solve()
    assert solution.objective == pytest.approx(same.objective, rel=2e-6)


def test_the_other_svd_driver_is_tried(monkeypatch):
    def fails(*args, **kwargs):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "svd", fails)
    assert spectral.svd(np.diag([3.0, 4.0]), vectors=False) == pytest.approx([4, 3])


def test_terms_print_as_a_formula_and_users_names_stay_text():
    V, E = mo.Block("V"), mo.Block("e_$1}")
    problem = mo.Problem(mo.squared_loss(NUMBERS, V + E) + np.float64(3) * mo.l1(V) + mo.l1(V) / 2)
    assert str(problem) == "minimize squared_loss(V + e_$1}) + 3 * l1(V) + 0.5 * l1(V)#2"
    assert r"\text{e\_\$1\}}" in problem._repr_latex_()
    assert {v.name() for v in problem.to_cvxpy().variables()} == {"V", "e_$1}"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: -1 * mo.l1(W), r"l1\(W\)'s weight must be .*non-negative"),
        (lambda: mo.l1(W, [1, -1]), "weights must be non-negative"),
        (lambda: mo.l1(W, [1, 1]), "there are 4 features"),
        (lambda: mo.l1(W, name="a") + mo.ridge(W, name="a"), "two terms have the name 'a'"),
        (lambda: mo.group_sparse(W, [[0, 9]]), "index 9"),
        (lambda: mo.clustered(W, 4, 0.1), "only 3 tasks"),
        (lambda: mo.box(W, 1, 0), "lower exceeds upper"),
        (lambda: mo.graph_fused(W, nx.path_graph(3), norm=3), "norm must be 1 or 2"),
        (lambda: mo.logistic_loss(NUMBERS, W), "two classes"),
        (lambda: mo.squared_loss(related_tasks(2, 5, 4), W), "same tasks"),
    ],
)
def test_bad_terms_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        mo.Problem(mo.squared_loss(NUMBERS, W) + build())
