"""The round trip of a MATLAB user: an instance goes out, and an answer comes back as a file."""

import json

import numpy as np
import pytest
import scipy.io

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.cli import main
from mtlopt.data.generators import planar_tasks, related_tasks

DATA, CLASSES = related_tasks(3, 12, 5), planar_tasks(6)
#: A problem, the array that answers it, and a feasible way to spoil that.
FAMILIES = {
    "sum of terms": (F.multi_task_lasso(DATA, 5), "W", lambda W: 0.9 * W),
    "machine": (F.frmtl(CLASSES, kernel=mo.RBF(0.3)), "alpha", np.flip),
    "ball": (F.meb(DATA.X), "center", lambda center: center + 0.1),
    "subset": (F.cip(DATA.X, DATA.task, k=2), "W", lambda W: 0.5 * W),
}
each_family = pytest.mark.parametrize("family", FAMILIES)


def exact(family):
    problem, name, _ = FAMILIES[family]
    return {name: problem.solve(1e-10, warn=False)[name]}


@pytest.fixture
def run(tmp_path, capsys):
    def run(problem, answer, *options, suffix=".mat", cut=None):
        files = {"instance": tmp_path / f"instance{suffix}", "answer": tmp_path / "answer.mat"}
        mo.save_instance(problem, files["instance"])
        scipy.io.savemat(files["answer"], answer, oned_as="column", do_compression=True)
        if cut:
            files[cut].write_bytes(files[cut].read_bytes()[:-20])
        code = main(
            ["verify", str(files["instance"]), "--candidate", str(files["answer"]), *options]
        )
        return code, *capsys.readouterr()

    return run


@each_family
@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_an_optimum_passes_and_a_spoiled_one_fails(family, suffix, run):
    problem, name, spoil = FAMILIES[family]
    code, out, _ = run(problem, answer := exact(family), suffix=suffix)
    assert (code, out.split()[0]) == (0, "PASS")
    code, out, _ = run(problem, {name: spoil(answer[name])}, "--json", suffix=suffix)
    assert (code, json.loads(out)["verdict"]) == (1, "fail")


def hard_problems():
    """Our solver needs several steps on each, so one step leaves the bound loose."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 24)) + 2 * rng.standard_normal((40, 1))
    return {
        "sum of terms": (F.low_rank_row_sparse(related_tasks(), 60, 35), ["V", "E"]),
        "machine": (F.rmtl(planar_tasks(60), C=10, kernel=mo.RBF(0.5)), ["alpha"]),
        "ball": (F.meb(rng.standard_normal((3000, 100))), ["center"]),
        "subset": (F.cip(X, np.arange(40) % 4, k=8), ["support"]),
    }


@each_family
def test_a_loose_bound_is_inconclusive(family, run):
    problem, names = hard_problems()[family]
    solution = problem.solve(1e-10, warn=False)
    # An exact answer would prove its own bound. This error spoils that, and hardly the objective.
    answer = {name: solution[name] * (1 if name == "support" else 1 - 1e-4) for name in names}
    code, out, _ = run(problem, answer, "--json", "--time-limit", "1e-9")
    assert (code, json.loads(out)["verdict"]) == (3, "inconclusive")


@each_family
def test_a_misnamed_array_is_told_its_name_and_shape(family, run):
    [(name, array)] = exact(family).items()
    code, out, err = run(FAMILIES[family][0], {"result": array}, "--json")
    assert (code, out) == (2, "")
    assert f"{name} of shape {array.shape}" in err
    assert "result" in err


@pytest.mark.parametrize("family", ["sum of terms", "subset"])
def test_a_transposed_matrix_is_told_its_shape(family, run):
    code, _, err = run(FAMILIES[family][0], {"W": exact(family)["W"].T})
    assert code == 2
    assert "must have shape (5, 3), but has (3, 5): transpose it" in err


@pytest.mark.parametrize("family", ["machine", "ball"])
def test_a_vector_may_be_a_row_too(family, run):
    answer = {name: vector[None] for name, vector in exact(family).items()}
    assert run(FAMILIES[family][0], answer)[0] == 0


@each_family
@pytest.mark.parametrize(
    ("cut", "suffix"), [("answer", ".mat"), ("instance", ".mat"), ("instance", ".npz")]
)
def test_a_truncated_file_is_named(family, cut, suffix, run):
    code, _, err = run(FAMILIES[family][0], exact(family), suffix=suffix, cut=cut)
    assert code == 2
    assert f"{cut}{suffix}: it is damaged" in err


def test_the_diagnosis_is_printed_and_saved(run, tmp_path):
    answer = {"W": F.multi_task_lasso(DATA, 10).solve(1e-12, warn=False)["W"]}
    report = tmp_path / "report.json"
    _, out, _ = run(FAMILIES["sum of terms"][0], answer, "--report", str(report))
    assert "a lost 1/2" in " ".join(out.split())
    weights = json.loads(report.read_text())["fitted_weights"]
    assert weights == {"row_sparse(W)": pytest.approx(2, rel=1e-4)}
