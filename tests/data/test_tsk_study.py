from formulations.reporting import Output
from formulations.tsk import study
from mtlopt.data.generators import related_tasks


def test_every_method_runs_and_pooling_unrelated_tasks_is_the_worst(tmp_path):
    source = study.DataSet("generated", related_tasks(3, 100, 2), intercept=True)
    study.compare_methods([source], Output(tmp_path, "tsk"), repeats=2)
    lines = (tmp_path / "tsk-errors.md").read_text("utf-8").splitlines()[2:-1]
    rows = [line.strip("| ").split(" | ") for line in lines]
    errors = {row[0]: float(row[2].split()[0]) for row in rows}
    pooled = errors.pop("Pooled ridge")
    assert len(errors) == 4 and max(errors.values()) < pooled / 2
