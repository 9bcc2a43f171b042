from formulations.frmtl import study, timing
from formulations.reporting import Output
from mtlopt.data.generators import related_tasks


def column(path, index):
    rows = [line.strip("| ").split(" | ") for line in path.read_text("utf-8").splitlines()[2:]]
    return {row[0]: float(row[index].split()[0]) for row in rows}


def test_every_part_runs_and_writes_sound_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "REPEATS", 1)
    output = Output(tmp_path, "frmtl")

    study.compare_accuracy(output, n_sets=1, repeats=2)
    accuracy = column(tmp_path / "frmtl-gains.md", 1)
    assert len(accuracy) == 5 and all(86 < value < 90 for value in accuracy.values())

    unrelated = related_tasks(4, 120, 3, rank=3, classes=True)
    study.compare_structures(output, unrelated, {"a": range(2), "b": range(2, 4)}, n_splits=2)
    aucs = column(tmp_path / "frmtl-landmine.md", 1)
    assert aucs.pop("Pooled") + 3 < min(aucs.values())  # One model cannot fit four tasks.

    timing.compare_times(output, sizes=(60, 120))
    # The peers solve our problem: LIBSVM's one-hot columns do make the star's kernel.
    for peer in (1, 2):
        gaps = column(tmp_path / "frmtl-timing-gaps.md", peer)
        assert list(gaps) == ["60", "120"] and max(gaps.values()) < 1e-5
    assert len([*tmp_path.glob("*.png")]) == 3


def test_a_contender_stops_growing_past_the_cap(monkeypatch):
    monkeypatch.setattr(timing, "CAP_SECONDS", 0)
    (point,) = timing.curve(timing.CONTENDERS["FrMTL, our default"], (60, 120))
    assert point.n_rows == 60
