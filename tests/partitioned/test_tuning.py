"""Hashed folds score as the same rows do in memory."""

from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.tuning.on_dask import hashed_folds
from tests.partitioned.frames import FEATURES, dd, in_memory, on_dask, table

pytestmark = pytest.mark.filterwarnings("ignore:.*value of its grid")


def positions(rows, frame):
    """Of some hashed rows, found by their first feature."""
    found = rows.partitions.reduce(lambda batch: batch.X[0], np.concatenate)
    assert len(found) == len(rows)
    return np.flatnonzero(frame.x0.isin(found))


def folds_of(data, frame, count=2, groups=None):
    splits = hashed_folds(count, data, groups, 0)
    return [(positions(train, frame), positions(test, frame)) for _, train, test in splits]


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [("logistic", None), ("logistic", "auc"), ("squared_hinge", "accuracy"), ("poisson", "mae")],
)
def test_tune_scores_as_in_memory(kind, scoring):
    frame = table(kind).assign(w=np.arange(400) % 3 + 1)
    data, rows = on_dask(frame, 1, sample_weight="w"), in_memory(frame, sample_weight=frame.w)
    options = {"loss": kind, "intercept": True, "scoring": scoring, "cv_tol": 1e-8}
    alphas, options["prepare"] = ([3], None) if scoring else ([30, 3], mo.Tasks.standardized)
    ours, theirs = (
        mo.tune(F.lasso, D, {"alpha": alphas}, cv, **options)
        for D, cv in ((data, 2), (rows, folds_of(data, frame)))
    )
    assert (ours.best, ours.scoring) == (theirs.best, theirs.scoring)
    assert ours.score == pytest.approx(theirs.score, rel=1e-3 if scoring == "auc" else 1e-4)
    assert ours.solution.objective == pytest.approx(theirs.solution.objective, rel=1e-6)


def test_several_targets_are_searched_by_their_relative_error():
    frame = table("huber").assign(shop=lambda f: 100 * (f.shop + f.x2))
    data = mo.Tasks.from_dask(dd.from_pandas(frame, npartitions=1), ["y", "shop"])
    rows = mo.Tasks(frame[FEATURES], frame[["y", "shop"]])
    ours, theirs = (
        mo.tune(F.lasso, D, {"alpha": 10}, cv, intercept=True)
        for D, cv in ((data, 2), (rows, folds_of(data, frame)))
    )
    assert ours.scoring == theirs.scoring == "relative_loss"
    # The loss of predicting the mean is that of the held-out rows, and in memory that of all.
    assert ours.score == pytest.approx(theirs.score, rel=0.02)


def test_folds_follow_the_rows_and_keep_groups_whole():
    frame = table("huber").assign(user=[f"u{k % 40}" for k in range(400)])
    shuffled = frame.sample(frac=1, random_state=0)
    for groups in (None, "user"):
        ours, again = (
            folds_of(on_dask(f, k, ignore="user"), frame, 3, groups)
            for f, k in ((frame, 1), (shuffled, 4))
        )
        tests = [test for _, test in ours]
        assert sorted(np.concatenate(tests)) == list(range(400))
        assert all(map(np.array_equal, tests, (test for _, test in again)))
    assert all(set(frame.user[train]).isdisjoint(frame.user[test]) for train, test in ours)


def test_a_task_keeps_its_only_positive_for_training():
    frame = table("logistic")
    frame.loc[frame.shop == 1, "y"] = np.eye((frame.shop == 1).sum(), dtype=int)[0]
    only = frame.index[(frame.shop == 1) & (frame.y == 1)][0]
    assert all(only in train for train, _ in folds_of(on_dask(frame, 1), frame))


@pytest.mark.parametrize(("cells", "partitions"), [(2, 1), (400, 40)])
def test_identical_rows_spread_over_the_folds(cells, partitions):
    rng = np.random.default_rng(0)
    frame = table("logistic", 1600, 1).assign(x0=rng.integers(cells, size=1600), x1=0.0, x2=0.0)
    _, train, test = hashed_folds(2, on_dask(frame, partitions), None, 0)[0]
    kept, held = (
        set(rows.partitions.reduce(lambda batch: 2 * batch.X[0] + batch.y[0], np.concatenate))
        for rows in (train, test)
    )
    assert len(kept & held) > 0.3 * len(kept | held) and 700 < len(test) < 900


def test_distinct_rows_fall_in_the_same_folds_under_any_partitioning():
    frame = table("huber")
    (_, one), (_, other) = (folds_of(on_dask(frame, count), frame)[0] for count in (1, 3))
    assert np.array_equal(one, other)


@pytest.mark.parametrize("column", ["shop", "region"])
def test_respellings_are_refused_unless_declared(column):
    frame = table("huber").assign(**{column: ["East", "east ", "west", "west"] * 100})
    with pytest.raises(ValueError, match="'East' and 'east"):
        on_dask(frame)
    data = on_dask(frame, categorical=column)
    assert (data.n_tasks, data.n_features) == (3, 6 if column == "region" else 3)


def test_a_group_column_that_changes_is_an_error():
    frame, reads = table("huber"), []

    def part(_):
        reads.append(1)
        return frame.assign(user=np.arange(400) + len(reads))

    data = mo.Tasks.from_dask(dd.from_map(part, [0]), "y", "shop", ignore="user")
    with pytest.raises(ValueError, match="changed between passes"):
        mo.tune(F.lasso, data, {"alpha": [1]}, 2, groups="user", intercept=True)


@pytest.mark.parametrize(("kind", "score"), [("squared", "r2"), ("logistic", None)])
def test_compare_scores_as_in_memory(kind, score):
    frame = table("huber" if kind == "squared" else kind, 300)
    models = {
        "lasso": partial(F.lasso, alpha=2.0, loss=kind, intercept=True),
        "mixed": partial(F.random_effects, loss=kind),
    }
    ours = mo.compare(models, on_dask(frame, 1), repeats=1, cv=2, scoring=score)
    ((train, test),) = ((positions(a, frame), positions(b, frame)) for a, b in ours.splits)
    theirs = mo.compare(models, in_memory(frame), splits=[(train, test)], cv=2, scoring=score)
    assert ours.scoring == theirs.scoring
    assert np.allclose(ours.scores, theirs.scores, atol=3e-3)
    assert np.allclose(ours.baselines, theirs.baselines, atol=0.05)  # their inner folds differ


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda D: mo.tune(F.lasso, D, groups=np.arange(30)), "groups must be the name"),
        (lambda D: mo.tune(F.lasso, D, cv=[([0], [1])]), "a number of folds"),
        (lambda D: mo.tune(F.lasso, D, scoring=lambda fit, rows: 0), "name a score"),
        (lambda D: mo.tune(F.lasso, D, scoring="auc"), "does not suit"),
        (lambda D: mo.compare({"ridge": Ridge()}, D), "need the rows in memory"),
    ],
)
def test_what_needs_the_rows_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use(on_dask(table("huber", 30), 1))
