"""No change to a point or a witness obtains more than is true."""

import contextlib
import copy

import numpy as np
import pytest

import mtlopt as mo
from mtlopt.certificates.archive import write
from mtlopt.recheck.archive import read
from tests.recheck.files import PROBLEMS, slots, solved, tampered


@pytest.fixture
def path(tmp_path):
    return tmp_path / "forged.cert"


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_claim_one_float_beyond_what_is_proved_is_refused(name, path):
    solved(name).save_certificate(path)
    found, document = mo.recheck(path), read(path)
    for key, way in (("bound", np.inf), ("objective", -np.inf)):
        claim = document["claim"] | {key: np.nextafter(getattr(found, key), way)}
        write(document | {"claim": claim}, path)
        with pytest.raises(ValueError, match=f"it claims the {key}"):
            mo.recheck(path)


def arrays_in(item):
    if isinstance(item, np.ndarray):
        yield from [item] * bool(item.size)
    elif isinstance(item, dict | list):
        for each in item.values() if isinstance(item, dict) else item:
            yield from arrays_in(each)


@pytest.mark.parametrize("name", PROBLEMS)
def test_random_changes_never_move_an_end_past_the_optimum(name, path):
    solved(name).save_certificate(path)
    truth, honest, rng = mo.recheck(path), read(path), np.random.default_rng(0)
    honest["claim"], noticed = {"bound": -1e300, "objective": 1e300}, 0
    for _ in range(12):
        document = copy.deepcopy(honest)
        arrays = list(arrays_in([document["point"], document["witness"]]))
        array = arrays[rng.integers(len(arrays))]
        where = rng.random(array.shape) < rng.choice([0.2, 1])
        if array.dtype.kind == "i":
            array += where * rng.integers(-2, 3, array.shape)
        else:
            array *= np.where(where, rng.choice([0, -1, 0.999, 1.001, 2]), 1)
        write(document, path)
        try:
            found = mo.recheck(path)
        except ValueError:
            noticed += 1
        else:
            noticed += found != truth
            assert found.bound <= truth.objective
            assert found.objective >= truth.bound
    assert noticed


def test_a_witness_cannot_choose_the_centre_of_its_bound(path):
    far = tampered("ball", path, lambda d: d["witness"].update(center=np.full(4, 1e3)))
    assert mo.recheck(far).bound <= solved("ball").objective


@pytest.mark.parametrize("name", PROBLEMS)
def test_no_array_gains_from_broadcasting(name, path):
    honest = read(tampered(name, path, lambda d: d.update(claim={"bound": -1e9, "objective": 1e9})))
    truth = mo.recheck(path)
    for item, key in slots([honest["point"], honest["witness"]]):
        if isinstance(own := item[key], np.ndarray) and own.size > 1:
            item[key] = own[..., None]
            write(honest, path)
            item[key] = own
            with contextlib.suppress(ValueError):
                assert mo.recheck(path) == truth


def duals(document):
    return document["witness"]["duals"][0]


def without_a_pivot(document):
    duals(document).update({key: duals(document)[key][1:] for key in ("entries", "equations")})


def with_a_false_null_vector(document):
    j, n = int(duals(document)["equations"][0]), {"name": "a column", "values": np.ones(1)}
    without_a_pivot(document)
    duals(document)["null_vectors"].append(n | {"fixes": j, "places": np.array([j])})


def hiding_a_column_in_a_null_vector(document):
    n = duals(document)["null_vectors"][0]
    n.update(fixes=0, places=np.append(n["places"], 0), values=np.append(n["values"], 1e-30))
    keep = duals(document)["equations"] != 0
    duals(document)["equations"][~keep] = read_fixed(document, n)


def read_fixed(document, n):
    return next(j for j in n["places"] if j not in duals(document)["equations"])


def using_a_null_vector_twice(document):
    vectors = duals(document)["null_vectors"]
    other = next(int(j) for j in vectors[0]["places"] if j != vectors[0]["fixes"])
    vectors.append(vectors[0] | {"fixes": other})


def without_the_last_leaf(document):
    document["witness"]["tree"] = document["witness"]["tree"][:-1]


def with_one_leaf_for_all(document):
    document["witness"]["tree"] = document["witness"]["tree"][-1:]


def without_the_best_feature(document):
    best = document["point"]["support"][0]
    document["problem"]["candidates"] = np.setdiff1d(document["problem"]["candidates"], best)
    with_one_leaf_for_all(document)


def scaling_the_point(factor):
    def change(document):
        document["point"]["values"][0] *= factor

    return change


def with_a_negative_weight(document):
    document["problem"]["terms"][1]["function"]["weights"] = -1.0


def with_a_concave_quadratic(document):
    document["problem"]["P"]["values"] *= -1


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("lasso", without_a_pivot, "do not sum to zero"),
        ("lasso", with_a_false_null_vector, "a column does not depend on the other columns"),
        ("lasso", with_a_negative_weight, "not convex"),
        ("aliased", hiding_a_column_in_a_null_vector, "idle in its null vector"),
        ("aliased", using_a_null_vector_twice, "null vectors are not independent"),
        ("simplex", scaling_the_point(1 + 1e-12), "misses a constraint"),
        ("nuclear ball", scaling_the_point(1 + 1e-9), "outside the ball"),
        ("budget", without_the_last_leaf, "uncovered"),
        ("budget", with_one_leaf_for_all, "uncovered"),
        ("budget", lambda d: d["point"].update(rows=np.arange(3)), "over 2 rows"),
        ("budget", lambda d: d["point"].update(rows=np.arange(1)), "misses a constraint"),
        ("subset", without_the_last_leaf, "uncovered"),
        ("subset", without_the_best_feature, "leaves out a feature"),
        ("ball", lambda d: d["point"].update(radius=1.0), "outside the ball"),
        ("soft ball", lambda d: d["problem"].update(C=0.05), "exceeds C"),
        ("one model", lambda d: d["problem"]["task_kernel"].update(entries=-1.0), "indefinite"),
        ("conic", with_a_concave_quadratic, "P is indefinite"),
        ("conic", lambda d: d["problem"]["cones"].pop(), "do not cover its rows"),
    ],
)
def test_a_forgery_is_refused_with_its_cause(name, change, cause, path):
    with pytest.raises(ValueError, match=cause):
        mo.recheck(tampered(name, path, change))
