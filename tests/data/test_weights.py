"""How many rows sample weights stand for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlopt.data.sample_weights import weight_unit

RNG = np.random.default_rng(0)


def growth(weights):
    """The rows that the weights stand for, over the rows that there are."""
    return weights[weights > 0].mean() / weight_unit(weights)


@pytest.mark.parametrize("top", [1, 2, 4, 10])
@pytest.mark.parametrize("factor", [1, 1e-7, 0.3, 500])
def test_small_counts_are_repeated_rows(top, factor):
    assert weight_unit(factor * (np.arange(70) % (top + 1))) == pytest.approx(factor, rel=1e-12)


@pytest.mark.parametrize("light", [1e-300, 0.01, 0.0101, 0.1, 0.25, 0.5])
@pytest.mark.parametrize("n_light", [1, 9])
def test_rows_that_are_weighted_down_do_not_make_the_rest_count_more(light, n_light):
    weights = np.where(np.arange(200) < n_light, light, 1.0)
    assert weight_unit(weights) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(
    "weights",
    [
        np.append(1.0, RNG.integers(1, 500, 199)),
        np.append(1.0, RNG.lognormal(3, 1, 199).round()),
        RNG.choice([1.0, 50.0], 200),
        RNG.uniform(0.5, 1.5, 200),
    ],
)
def test_survey_weights_do_not_grow_the_sample(weights):
    assert growth(weights) == pytest.approx(1)


@pytest.mark.parametrize("rows", [slice(1), slice(0, None, 4), slice(3, None, 4)])
def test_the_unit_has_no_jump_as_weights_move(rows):
    weights, units = np.arange(200) % 4 + 1.0, []
    for value in np.geomspace(0.01, 100, 12000):
        weights[rows] = value
        units.append(weight_unit(weights))
    assert np.abs(np.diff(np.log(units))).max() < 0.1


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=1, max_size=8))
def test_the_sample_grows_at_most_sixfold_however_its_rows_are_listed(pairs):
    weights, repeats = np.transpose(pairs)
    listed = np.repeat(weights, repeats).astype(float)
    assert growth(listed) <= 6 + 1e-9
    assert weight_unit(weights / 7, repeats / 3) == pytest.approx(weight_unit(listed) / 7)
