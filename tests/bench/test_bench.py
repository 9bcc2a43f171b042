import json
from functools import partial

import pytest

from solvers import bench
from solvers.cases import CASES, OURS, Case, spec
from solvers.contenders import TOL, Score, ours
from solvers.instances import COUPLINGS
from solvers.large_cases import LARGE_CASES
from solvers.measure import Measurement, _climb, measure
from solvers.pages import RESULTS
from solvers.raw_problems import sample
from solvers.results import Result
from solvers.sources import Sources


def run(seconds, gap=1e-7, **fields):
    return Measurement("someone", [seconds], gap=gap, **{"peak_mb": 100, **fields})


@pytest.mark.parametrize(
    ("ours", "peers", "verdict"),
    [
        (run(1), [run(10)], "met"),
        (run(1), [run(50), run(9.9)], "missed"),
        (run(1), [run(30, None, capped=True)], "met"),
        (run(1), [run(50), run(5, 1e-3)], "unknown: the peer fell short"),
        (run(1), [run(50), Measurement("absent", error="missing")], "unknown: not all measured"),
        (run(1, 2e-6), [run(50)], "missed: not certified"),
        (run(1, peak_mb=2000), [run(50)], "missed: memory"),
    ],
)
def test_a_target_is_met_only_when_shown(ours, peers, verdict):
    case = Case("name", "title", spec("cloud"), speedup=10, most_mb=2000)
    assert Result(case, ours, peers, "").verdict == verdict


@pytest.mark.parametrize(("objective", "verdict"), [(1.0, "met"), (1.001, "missed: objective")])
def test_a_heuristic_is_held_to_the_peers_objective(objective, verdict):
    case = next(case for case in CASES if case.heuristic)
    result = Result(case, run(2, 0.1, objective=objective), [run(1, 0.1, objective=1.0)], "")
    assert result.verdict == verdict


class Converging:
    """A worker, and its referee, whose gap is its tolerance times a factor."""

    ladder, compiles = (1e-4, 1e-5, 1e-6), False

    def __init__(self, factor):
        self.factor = factor

    def run(self, tol, cap):
        return 0.1, tol

    def score(self, tol):
        return Score(1.0, tol * self.factor)


@pytest.mark.parametrize(("factor", "tol"), [(0.05, 1e-5), (5e-5, 1e-2), (50, 1e-6)])
def test_a_peer_is_timed_at_the_loosest_tolerance_that_reaches_the_gap(factor, tol):
    peer, taken = Converging(factor), Measurement("someone")
    _climb(peer, peer, taken, cap=10)
    assert (taken.tol, taken.reached) == (pytest.approx(tol), factor < 1)


def test_a_missing_contender_is_reported():
    taken = measure("absent.PEER", partial(Sources().cloud, 10, 2), repeats=1, cap=60)
    assert "ModuleNotFoundError" in taken.error


def test_a_run_past_its_cap_is_stopped():
    taken = measure(OURS, partial(Sources().cloud, 3000, 300), repeats=1, cap=1e-6)
    assert (taken.capped, taken.reached, taken.times) == (True, False, [1e-6])


def test_rerunning_one_case_keeps_the_others(tmp_path):
    pytest.importorskip("matplotlib")
    for name in ("ball-100", "ball-10"):
        options = ["--quick", "--only", name, "--repeats", "2", "--output", str(tmp_path)]
        bench.main([str(tmp_path), *options])
    stored = json.loads((tmp_path / "speed.json").read_text())
    assert set(stored) == {"ball-10", "ball-100"}
    assert len(stored["ball-10"]["ours"]["times"]) == 2
    assert stored["ball-10"]["ours"]["gap"] <= 1e-6
    assert "Ball, 100,000 x 100" in (tmp_path / "speed.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs DATA_FOLDER"),
        (["no-such-folder"], "is not a folder"),
        ([".", "--only", "typo"], "invalid choice"),
        ([".", "--repeats", "0"], "at least 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit):
        bench.main(arguments)
    assert message in capsys.readouterr().err


def test_the_raw_study_races_its_sample(data_folder, tmp_path):
    pytest.importorskip("matplotlib")
    options = ["--study", "raw", "--quick", "--cap", "1", "--output", str(tmp_path)]
    bench.main([str(data_folder), *options])
    assert len(json.loads((tmp_path / "raw.json").read_text())) == 3
    assert "| All | 3 |" in (tmp_path / "raw.md").read_text()


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_each_coupling_of_the_growth_study_certifies(coupling):
    assert Sources().many_tasks(20, coupling).problem().solve().status == "optimal"


@pytest.mark.parametrize("case", LARGE_CASES, ids=lambda case: case.name)
def test_each_large_race_certifies_when_tiny(case):
    assert ours.solve(case.instance.builder(Sources(quick=True))(), TOL).gap <= TOL


def test_the_raw_study_draws_the_problems_whose_times_are_stored():
    stored = json.loads((RESULTS / "raw.json").read_text())
    assert list(map(str, sample(len(stored)))) == list(stored)
