import numpy as np

from formulations.tsk import study, tuning
from mtlopt.data.generators import related_tasks


def test_training_and_test_rows_are_disjoint_and_every_fold_has_every_task():
    data = related_tasks(4, 30, 2)
    train, fold, test = tuning.split(data, seed=0)
    assert sorted([*train.y, *test.y]) == sorted(data.y)
    assert np.bincount(3 * train.task + fold).tolist() == [3] * 12


def test_every_method_runs_and_pooling_unrelated_tasks_is_the_worst():
    data = related_tasks(3, 100, 3)
    source = study.DataSet(
        "generated", data, True, True, np.array([0.3, 0.01]), np.array([30, 0.3])
    )
    train, fold, test = tuning.split(data, seed=0)
    errors = {
        name: tuning.normalised_error(tuning.tuned(paths, train, fold), test)
        for name, paths in study.candidates(source, [10.0]).items()
    }
    pooled = errors.pop("Pooled (ridge)")
    assert max(errors.values()) < pooled / 2
