import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.experiments.splits import repeated_splits


def tasks(y, task=None, **options):
    return mo.Tasks(np.zeros((len(y), 1)), y, task, **options)


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=6), st.floats(0.2, 0.8), st.integers(0, 99)
)
def test_each_class_of_each_task_gives_its_share_and_keeps_a_sample(sizes, share, seed):
    task = np.repeat(np.arange(len(sizes) + 1), [*sizes, 40])
    y = np.r_[np.random.default_rng(seed).random(len(task) - 2) < 0.3, True, False].astype(int)
    cell, totals = 2 * task + y, np.bincount(2 * task + y)
    for train, test in repeated_splits(tasks(y, task), "classes", 3, share, seed):
        assert sorted([*train, *test]) == list(range(len(y)))
        assert set(cell[train]) == set(cell)
        assert (np.abs(np.bincount(cell[test], minlength=len(totals)) - share * totals) < 1).all()


def test_the_seed_fixes_the_splits_and_every_sample_is_as_likely_to_be_tested():
    data = tasks(np.linspace(0, 1, 15), np.arange(15) % 3)
    first, again, other = (
        np.concatenate([test for _, test in repeated_splits(data, "real", 1000, 0.3, seed)])
        for seed in (0, 0, 1)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.abs(np.bincount(first) / 1000 - 0.3).max() < 0.05


def test_training_keeps_a_columns_only_target_and_a_tasks_only_count_or_weight():
    Y = np.c_[np.linspace(1, 2, 9), np.r_[np.full(8, np.nan), 0.5]]
    counts = tasks(np.r_[np.arange(30), np.zeros(8), 4], np.arange(39) // 30)
    weighted = tasks(np.linspace(1, 2, 9), np.arange(9) // 5, sample_weight=[1] * 5 + [0, 0, 0, 1])
    for data in (tasks(Y), counts, weighted):
        assert all(
            data.n_rows - 1 in train for train, _ in repeated_splits(data, "counts", 20, 0.5, 0)
        )


def test_groups_stay_whole_even_if_they_are_the_tasks():
    task = np.arange(60) // 12
    for group, n_trained in ((np.arange(60) // 3, 5), (task, 3)):
        for train, test in repeated_splits(
            tasks(np.linspace(1, 2, 60), task), "real", 5, 0.4, 0, group
        ):
            assert set(group[train]).isdisjoint(group[test])
            assert len(set(task[train])) == n_trained


def test_whole_numbers_are_stratified_only_as_classes():
    data = tasks(np.arange(40) % 4)
    for kind, is_even in (("classes", True), ("real", False), ("counts", False)):
        tests = (test for _, test in repeated_splits(data, kind, 5, 0.5, 0))
        assert all(np.ptp(np.bincount(data.y[test])) == 0 for test in tests) == is_even
