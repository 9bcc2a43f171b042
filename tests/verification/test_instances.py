import json

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import related_tasks
from mtlopt.exchange.instances import read_candidate
from mtlopt.verification.cases import cases_of, instance

NAMED = [name for name in F.__all__ if hasattr(getattr(F, name), "__wrapped__")]
DATA = related_tasks(3, 8, 4)
SITES = np.array(["b", "c", "a"])[DATA.task]
LABELS = np.where(DATA.y > 0, "yes", "no")
CLASSES = mo.Tasks(DATA.X, LABELS, SITES, sample_weight=np.arange(24) % 3, names=["empty"])
GRAPH = nx.Graph([("c", "a", {"weight": 3}), ("empty", "b"), ("a", "b")])
TREE = nx.DiGraph(
    [("r", "in"), ("in", "c", {"weight": 3}), ("in", "a"), ("r", "b"), ("b", "empty")]
)
Y = np.where(np.eye(24, 2), np.nan, DATA.X[:, :2])
V, E = mo.Block("V"), mo.Block("sparse part")
AWKWARD = {
    "default weights": F.low_rank_row_sparse(DATA, intercept=True),
    "missing targets": F.trace_norm(mo.Tasks(DATA.X, Y)),
    "one feature": F.lasso(mo.Tasks(DATA.X[:, :1], DATA.y)),
    "sparse": F.lasso(mo.Tasks(sp.csr_array(DATA.X), DATA.y, DATA.task)),
    "named graph": F.graph_regularized(CLASSES, GRAPH, loss="logistic"),
    "graph kernel": F.frmtl(CLASSES, 2, mo.Polynomial(2, 0.5), mo.Graph(GRAPH, 2)),
    "tree kernel": F.rmtl(CLASSES, 2, mo.RBF(0.5), mo.Tree(TREE, 2), "shared"),
    "task matrix": F.frmtl(CLASSES, structure=np.eye(4) + 1),
    "precomputed": F.ccmeb(DATA.X @ DATA.X.T, 0.5, mo.Precomputed()),
    "convex cip": F.cip(DATA.X, SITES, None, lam=0.05, space="sample"),
    "multi-label": F.cip(DATA.X, DATA.X[:, :3] > 0, 2),
    "declared": mo.Problem(
        mo.huber_loss(DATA, V + E, 0.5, intercept=True) / 2
        + 2 * mo.group_sparse(V, [[0, 1], [1, 3]], [1, 2])
        + mo.l1(E, [1, 2, 3, 4], name="own")
        + mo.graph_fused(V, nx.path_graph(3), norm=2)
        + mo.box(V, [-1, -2, -np.inf, 0], 1)
    ),
}


@pytest.mark.parametrize("suffix", ["npz", "mat", "json"])
@pytest.mark.parametrize("name", [*NAMED, *AWKWARD])
def test_an_instance_reloads_as_the_same_problem(name, suffix, tmp_path):
    build = getattr(F, name, None)
    problem = AWKWARD.get(name) or instance(build, cases_of(build)[1], 0, {}).problem
    mo.save_instance(problem, tmp_path / f"instance.{suffix}")
    reloaded = mo.load_instance(tmp_path / f"instance.{suffix}")
    assert repr(reloaded) == repr(problem)
    assert reloaded.solve().objective == pytest.approx(problem.solve().objective, rel=2e-6)


def test_a_stranger_can_solve_from_the_keys_alone(tmp_path):
    mo.save_instance(F.mean_regularized(DATA, alpha=0), tmp_path / "instance.mat")
    given = scipy.io.loadmat(tmp_path / "instance.mat")
    assert given["task"].dtype == float
    W = np.zeros((4, 3))
    for t in range(3):
        X, y = (given[key][given["task"][:, 0] == t] for key in "Xy")
        W[:, [t]] = np.linalg.solve(X.T @ X + given["ridge"] * np.eye(4), X.T @ y)
    scipy.io.savemat(tmp_path / "answer.mat", {"W": W, "iterations": 1})
    np.savez(tmp_path / "answer.npz", W=W)
    np.save(tmp_path / "answer.npy", W)
    (tmp_path / "answer.json").write_text(json.dumps({"W": W.tolist()}))
    for answer in tmp_path.glob("answer.*"):
        assert mo.verify(mo.load_instance(tmp_path / "instance.mat"), read_candidate(answer))


def test_code_is_not_exported_and_the_old_file_survives(tmp_path):
    class mine(mo.l1):
        pass

    (path := tmp_path / "instance.npz").write_text("old")
    with pytest.raises(ValueError, match="Python function"):
        mo.save_instance(F.meb(DATA.X, lambda X, Z: X @ Z.T), path)
    with pytest.raises(ValueError, match="built-in terms only"):
        mo.save_instance(mo.Problem(mo.squared_loss(DATA, V) + mine(V)), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("suffix", ["npz", "mat", "json"])
@pytest.mark.parametrize("kept", [0, 100, 400])
def test_a_truncated_file_is_refused(suffix, kept, tmp_path):
    mo.save_instance(AWKWARD["sparse"], path := tmp_path / f"instance.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cannot (read|load)"):
        mo.load_instance(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"W": np.eye(2)}, "not an instance"),
        ({"mtlopt_instance": 3}, "upgrade mtlopt"),
        ({"mtlopt_instance": 1, "formulation": "meb"}, "lacks 'points'"),
        ({"mtlopt_instance": 1, "formulation": "msmtfl"}, "unknown formulation"),
        ({"W": np.array([{}], dtype=object)}, "cannot read"),
    ],
)
def test_other_files_are_refused(contents, message, tmp_path):
    np.savez(tmp_path / "other.npz", **contents)
    with pytest.raises(ValueError, match=message):
        mo.load_instance(tmp_path / "other.npz")
