import numpy as np
import pandas as pd

from mtlopt.data.generators import related_tasks

SITES = np.array(["east", "north", "south", "west"])


def sites(classes=False, n_rows=30):
    """A table sorted by task, whose text column "site" stands between features in mixed units."""
    data = related_tasks(4, n_rows, 5, classes=classes, active_rows=1, rank=1)
    X = pd.DataFrame(data.X * [1, 10, 0.1, 1, 100] + 3, columns=list("abcde"))
    X.insert(2, "site", SITES[data.task])
    return X, np.where(data.y > 0, "yes", "no") if classes else data.y


def features(X):
    return X.drop(columns="site")


def numbered(X):
    """The table as an array, with the task's number last."""
    return np.column_stack([features(X), np.searchsorted(SITES, X["site"].to_numpy(str))])


def distance(actual, expected):
    """The largest difference, relative to the largest expected entry."""
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()
