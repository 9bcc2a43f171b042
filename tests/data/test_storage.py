"""Saved models. The files in fixtures/ were written by format version 1 and must never change."""

import json
import pickle
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks
from mtlopt.models import storage
from mtlopt.models.base import Model

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = pd.read_csv(FIXTURES / "rows.csv")
POINTS = ROWS[["a", "b"]]
TREE = nx.DiGraph([("all", "near"), ("near", "u"), ("near", "v"), ("all", "w")])


def tasks(target):
    return mo.read(
        FIXTURES / "rows.csv", target, "site", features=["a", "b", "kind"], missing="mean"
    )


def machine(kernel, structure):
    return F.frmtl(tasks("label").standardized(), 1, kernel, structure).solve().model


MODELS = {
    "tsk": lambda: F.tsk(tasks("y").standardized(), 2, 1, 0.8, intercept=True).solve().model,
    "linear": lambda: machine(mo.Linear(), mo.Star(1)),
    "tree": lambda: machine(mo.RBF(0.5), mo.Tree(TREE, 1)),
    "graph": lambda: machine(mo.Polynomial(2), mo.Graph(nx.path_graph("uvw"), 1)),
    "matrix": lambda: machine(mo.RBF(0.5), np.eye(3) + 1),
    "top-down": lambda: F.top_down_tree(tasks("label"), mo.Tree(TREE, 1)).model,
    "ball": lambda: F.meb(POINTS).solve().model,
    "kernel-ball": lambda: F.meb(POINTS, kernel=mo.RBF(0.5)).solve().model,
    "selection": lambda: F.cip(POINTS, ROWS.site, k=1).solve().model,
}


def outputs(model):
    if hasattr(model, "transform"):
        return model.transform(ROWS).ravel()
    return model.decision_function(ROWS, ROWS.site if len(model.schema.names) > 1 else None)


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, change(content.decode()) if name == "manifest.json" else content)
    return target


@pytest.mark.parametrize("name", MODELS)
def test_a_reloaded_model_predicts_identically(tmp_path, name):
    model = MODELS[name]()
    storage.save(model, tmp_path / "model")
    assert np.array_equal(outputs(mo.load(tmp_path / "model")), outputs(model))


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_still_predict_what_they_did(name):
    expected = pd.read_csv(FIXTURES / "outputs.csv")[name]
    assert np.allclose(
        outputs(mo.load(FIXTURES / f"{name}.v1.mtl")), expected, rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize("precomputed", [False, True])
def test_sparse_anchors_precomputed_kernels_and_text_labels(tmp_path, precomputed):
    data = planar_tasks(5)
    X = data.X @ data.X.T if precomputed else sp.csr_array(data.X)
    labels = np.array(["nö", "yes"], dtype=object)[(data.y > 0) * 1]
    kernel = mo.Precomputed() if precomputed else mo.RBF(1)
    solution = F.frmtl(mo.Tasks(X, labels, data.task), kernel=kernel).solve()
    solution.save(tmp_path / "model")
    model = mo.load(tmp_path / "model")
    assert model.predict(X, data.task).tolist() == solution.predict(X, data.task).tolist()
    assert np.array_equal(model.decision_function(X, 1), solution.decision_function(X, 1))


def test_every_kind_of_model_can_be_saved():
    ours = {kind for kind in Model.__subclasses__() if kind.__module__.startswith("mtlopt.")}
    assert ours <= set(storage._TYPES.values())


def test_a_callable_kernel_is_refused_and_the_old_file_kept(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(ValueError, match="kernel is a Python function"):
        F.meb(POINTS, kernel=lambda X, Z: (X @ Z.T + 1) ** 2).solve().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_damage_is_refused_or_harmless(tmp_path):
    whole, path = (FIXTURES / "ball.v1.mtl").read_bytes(), tmp_path / "model"
    expected = outputs(mo.load(FIXTURES / "ball.v1.mtl"))
    for position in range(2, len(whole), 7):
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="truncated or damaged"):
            mo.load(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            model = mo.load(path)
        except ValueError:
            continue
        assert np.array_equal(outputs(model), expected)


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", X=np.eye(2))
    (tmp_path / "pickled").write_bytes(pickle.dumps([1]))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a saved mtlopt model"):
            mo.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: json.dumps(json.loads(text) | {"version": 3}), "version 3, newer.*upgrade"),
        (lambda text: text.replace("model.ball", "model.forest"), "'model.forest'.*upgrade"),
        (lambda text: text.replace('"center"', '"middle"'), "damaged"),
    ],
)
def test_newer_files_are_refused(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        mo.load(rewritten(FIXTURES / "ball.v1.mtl", tmp_path / "model", change))
