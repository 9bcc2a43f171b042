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
from mtlopt import estimators as E
from mtlopt import formulations as F
from mtlopt.data.generators import planar_tasks
from mtlopt.models import storage
from mtlopt.models.base import Model

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = pd.read_csv(FIXTURES / "rows.csv")
WHOLE = json.loads((FIXTURES / "whole.json").read_text())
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


@pytest.mark.parametrize("name", WHOLE)
def test_version_1_files_open_whole_and_save_again(tmp_path, name):
    """The expected values are what the version that wrote them gave."""
    storage.save(old := mo.load(FIXTURES / f"{name}.v1.mtl"), tmp_path / "model")
    for model in (old, mo.load(tmp_path / "model")):
        found = {
            "target": model.target,
            "predictions": model.predict(ROWS[:6]).tolist(),
            "new task": model.decision_function(ROWS[:2], "z", "average").tolist(),
            "summary": model.summary().to_dict(),
        }
        if "inner node" in WHOLE[name]:
            found["inner node"] = model.decision_function(ROWS[:2], "z", {"z": ["near"]}).tolist()
        if "coefficients" in WHOLE[name]:
            found["coefficients"] = model.coefficients().to_numpy().tolist()
        assert_holds(found, WHOLE[name])


def assert_holds(found, expected):
    """A summary may have gained entries."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-9, abs=1e-12)
    else:
        assert found == expected


def test_a_version_1_file_does_not_guess_the_unit_of_its_dates():
    with pytest.raises(ValueError, match="in what unit"):
        mo.load(FIXTURES / "ball.v1.mtl").predict(POINTS.assign(a=pd.Timestamp("2020-01-01")))


def reloaded(solution, folder):
    solution.save(folder / "model")
    return mo.load(folder / "model")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_saved_detector_keeps_its_threshold_and_its_columns_names(tmp_path, kernel):
    detector = E.BallNoveltyDetector(kernel, contamination=0.4).fit(POINTS)
    labels = reloaded(detector.solution_, tmp_path).predict(ROWS[["y", "b", "a"]])
    assert np.array_equal(labels, detector.predict(POINTS)) and np.mean(labels < 0) >= 0.4


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020-01-01", periods=3, tz="Europe/Oslo"),
        pd.date_range("2020-01-01", periods=3).date,
        pd.period_range("2019-12", periods=3, freq="M"),
        pd.to_timedelta([1, 7, 30], "D"),
        pd.interval_range(0.5, 3.5),
    ],
    ids=["instants", "days", "months", "durations", "bins"],
)
def test_tasks_that_are_times_or_bins_are_saved(tmp_path, labels):
    task = pd.Series(labels[np.arange(len(ROWS)) % 3])
    solution = F.temporal(mo.Tasks(POINTS, ROWS.y, task)).solve()
    model = reloaded(solution, tmp_path)
    assert np.array_equal(model.predict(POINTS, task), solution.predict(POINTS, task))


@pytest.mark.parametrize("formulation", [F.lasso, F.random_effects, F.kernel_machine])
def test_a_saved_logistic_model_gives_probabilities(tmp_path, formulation):
    model = reloaded(formulation(tasks("label"), loss="logistic").solve(), tmp_path)
    odds = np.exp(model.decision_function(ROWS))
    assert np.allclose(model.predict_proba(ROWS), np.c_[1 / (1 + odds), odds / (1 + odds)])


def stored_numbers(solution, folder):
    solution.save(folder / "model")
    with np.load(folder / "model") as file:
        arrays = [file[name] for name in file if name != "manifest.json"]
    return np.concatenate([x.ravel() for x in arrays if x.dtype.kind == "f"])


def test_only_a_kernel_models_support_rows_are_stored_and_no_target(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    data = mo.Tasks(X, y, np.arange(40) % 2)
    solution = F.kernel_machine(data, "epsilon", kernel=mo.RBF(1), epsilon=1).solve()
    stored = stored_numbers(solution, tmp_path)
    assert np.array_equal(np.flatnonzero(np.isin(X, stored).any(axis=1)), solution.support)
    assert len(solution.support) < 20 and not np.isin(y, stored).any()
    for formulation in (F.kernel_machine, F.dirty_model, F.random_effects):
        assert not np.isin(np.c_[X, y], stored_numbers(formulation(data).solve(), tmp_path)).any()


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
