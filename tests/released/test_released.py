"""Programs written against a release keep working, and its files keep opening."""

import json
import re

import pytest

import mtlopt as mo
from tests.data.test_storage import ROWS, assert_holds
from tests.released import surface
from tests.test_docs import run

RELEASED = json.loads(surface.RECORD.read_text())
OPTIMA = json.loads((surface.HERE / "instances" / "optima.json").read_text())
OPTIMA_2 = json.loads((surface.HERE / "instances" / "optima.v2.json").read_text())
MODELS = json.loads((surface.HERE / "models" / "whole.json").read_text())
ENCLOSURES = json.loads((surface.HERE / "certificates" / "enclosures.json").read_text())
REQUIRED = {("POSITIONAL_OR_KEYWORD", "required"), ("KEYWORD_ONLY", "required")}
# What only the solvers call. The manual left these out, but for the classes that users extend.
UNLISTED = re.compile(
    "symbol|degree|cvxpy|value|gradient|prox|conjugate|resolution|gauge|admissible|curvature"
    "|anchors|gram|summarized|supports_intercept|require_rows|derivative|slack|unit|smooth|project"
    "|portrait"
)


def broken_calls(old, new):
    """The released parameters that a call can no longer pass as it did, and new required ones."""
    now = {name: (kind, default) for name, kind, default in new}
    faults = [name for name in now.keys() - {p[0] for p in old} if now[name] in REQUIRED]
    for position, (name, kind, default) in enumerate(old):
        if kind == "VAR_KEYWORD":  # it may have been spelt out
            continue
        by_keyword = any(kind == "VAR_KEYWORD" for kind, _ in now.values()) and name not in now
        moved = kind != "KEYWORD_ONLY" and new[position : position + 1] != [[name, kind, default]]
        changed = name not in now or default not in ("required", now[name][1])
        if moved or (changed and not by_keyword):
            faults.append(name)
    return faults


@pytest.mark.parametrize("path", RELEASED["names"])
def test_a_released_name_takes_the_same_calls(path):
    old, new = RELEASED["names"][path], surface.described(path)
    if not path.endswith(".Summary"):  # a result, whose constructor the manual leaves out
        assert broken_calls(old["parameters"], new["parameters"]) == []
    for name, parameters in old["members"].items():
        if path in ("mtlopt.Penalty", "mtlopt.Norm") or not UNLISTED.fullmatch(name):
            assert name in new["members"]
            assert broken_calls(parameters or [], (parameters and new["members"][name]) or []) == []


def test_a_swap_a_removal_and_a_new_requirement_are_noticed():
    old = surface.parameters(lambda a, b=1, *, c=2: None)
    assert broken_calls(old, surface.parameters(lambda a, b=1, d=0, *, c=2: None)) == []
    assert broken_calls(old, surface.parameters(lambda a, d=0, b=1, *, c=2: None)) == ["b"]
    assert broken_calls(old, surface.parameters(lambda a, b=1, *, c=3: None)) == ["c"]
    assert broken_calls(old, surface.parameters(lambda a, b=1, *, e: None)) == ["e", "c"]


def test_every_released_flag_remains():
    now = surface.flags()
    assert {name: set(flags) - set(now[name]) for name, flags in RELEASED["flags"].items()} == {
        name: set() for name in RELEASED["flags"]
    }


@pytest.mark.parametrize("page", sorted((surface.HERE / "manual").iterdir()), ids=lambda p: p.stem)
def test_the_released_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page, monkeypatch)


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("name", OPTIMA)
def test_a_version_1_instance_is_the_same_problem(name, suffix):
    problem = mo.load_instance(surface.HERE / "instances" / f"{name}.v1.{suffix}")
    assert repr(problem) == OPTIMA[name]["formula"]
    assert problem.solve().objective == pytest.approx(OPTIMA[name]["optimum"], rel=1.1e-6)


@pytest.mark.parametrize("suffix", ["npz", "mat", "json"])
@pytest.mark.parametrize("name", OPTIMA_2)
def test_a_version_2_instance_is_the_same_problem(name, suffix):
    problem = mo.load_instance(surface.HERE / "instances" / f"{name}.v2.{suffix}")
    assert repr(problem) == OPTIMA_2[name]["formula"]
    assert problem.solve().objective == pytest.approx(OPTIMA_2[name]["optimum"], rel=1.1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_version_2_model_opens_whole(name):
    model = mo.load(surface.HERE / "models" / f"{name}.v2.mtl")
    found = {
        "target": lambda: model.target,
        "exposure": lambda: model.exposure,
        "predictions": lambda: model.predict(ROWS[:4]).tolist(),
        "new task": lambda: model.decision_function(ROWS[:2], "z", "average").tolist(),
        "summary": lambda: model.summary().to_dict(),
        "coefficients": lambda: model.coefficients().to_numpy().tolist(),
        "intervals": lambda: model.prediction_intervals(ROWS[:2]).tolist(),
    }
    assert_holds({key: found[key]() for key in MODELS[name]}, MODELS[name])


@pytest.mark.parametrize("name", ENCLOSURES)
def test_a_version_1_certificate_proves_what_it_did(name):
    found = mo.recheck(surface.HERE / "certificates" / f"{name}.v1.cert")
    assert [found.bound, found.objective] == pytest.approx(ENCLOSURES[name], rel=1e-12)
