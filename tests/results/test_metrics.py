"""The metrics against scikit-learn's, under ties and sample weights of which some are 0."""

import numpy as np
import pytest
from sklearn import metrics as peer

from mtlopt import metrics


@pytest.mark.parametrize("seed", range(5))
def test_each_metric_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    y, guess, weights = rng.poisson(2, 60), rng.integers(1, 6, 60), rng.integers(0, 3, 60) / 2
    for ours, theirs, arrays in [
        (metrics.mse, peer.mean_squared_error, (y, guess)),
        (metrics.mae, peer.mean_absolute_error, (y, guess)),
        (metrics.r2, peer.r2_score, (y, guess)),
        (metrics.poisson_deviance, peer.mean_poisson_deviance, (y, guess)),
        (metrics.accuracy, peer.accuracy_score, (y, guess)),
        (metrics.auc, peer.roc_auc_score, (y > 1, guess)),
    ]:
        for w in (None, weights):
            assert ours(*arrays, w) == pytest.approx(theirs(*arrays, sample_weight=w))
    pinball = peer.mean_pinball_loss(y, guess, sample_weight=weights, alpha=0.8)
    assert metrics.pinball(y, guess, np.array(0.8), weights) == pytest.approx(pinball)
    assert metrics.f1(y > 1, guess > 2) == pytest.approx(peer.f1_score(y > 1, guess > 2))


def test_what_the_samples_leave_undefined_is_nan():
    x, first = np.array([1.0, 2.0]), np.array([1.0, 0.0])
    assert np.isnan([metrics.auc(x > 1, x, first), metrics.r2(x, x, first)]).all()
    assert np.isnan([metrics.mean(x, 0 * x), metrics.defined_mean([np.nan])]).all()
    assert metrics.mean(np.array([3.0, np.inf]), first) == metrics.defined_mean([3, np.nan]) == 3


def test_tasks_without_a_target_or_a_weight_are_left_out():
    Y, weights = np.array([[1, np.nan, 5], [3, np.nan, np.nan], [9, 9, 9]]), np.array([1, 3, 0])
    assert metrics.by_task(metrics.mean, Y, task=None, sample_weight=weights) == {0: 2.5, 2: 5}
    assert metrics.by_task(metrics.mean, Y[:, 0], task=np.array([2, 0, 2])) == {0: 3, 2: 5}
