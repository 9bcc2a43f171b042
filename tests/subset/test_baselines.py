"""The study's own baselines, against their definitions written out slowly."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from tests.subset.instances import labelled

pytest.importorskip("skfeature")

from formulations.cip import baselines

X, C = labelled(n=50, d=9)
Z, y = (X - X.mean(axis=0)) / X.std(axis=0), C.argmax(axis=1)


def greedy(score):
    order = []
    while rest := set(range(9)) - set(order):
        order.append(max(rest, key=lambda j: score(order, j)))
    return order


def test_mrmr():
    levels = np.digitize(Z, [-0.5, 0.5]).T

    def score(chosen, j):
        shared = [mutual_info_score(levels[i], levels[j]) for i in chosen]
        return mutual_info_score(y, levels[j]) - np.mean(shared or [0])

    assert baselines.mrmr(Z, C, 9).tolist() == greedy(score)


def test_spfs():
    K = C / C.sum(axis=0) @ C.T

    def score(chosen, j):
        columns = Z[:, [*chosen, j]]
        return -np.linalg.norm(K - columns @ columns.T / 50)

    assert baselines.spfs(Z, C, 9).tolist() == greedy(score)


def test_relieff():
    priors, scores = C.mean(axis=0), np.zeros(9)
    for i in range(50):
        gaps = np.abs(Z - Z[i]) / np.ptp(Z, axis=0)
        for label in range(3):
            nearest = [r for r in np.argsort(gaps.sum(axis=1)) if y[r] == label and r != i][:5]
            weight = -1 if label == y[i] else priors[label] / (1 - priors[y[i]])
            scores += weight * gaps[nearest].mean(axis=0)
    assert baselines.relieff(Z, C, 9).tolist() == np.argsort(-scores).tolist()


def test_spec_on_classes_is_the_fisher_score():
    assert baselines.spec(Z, C, 9).tolist() == baselines.fisher(Z, C, 9).tolist()
