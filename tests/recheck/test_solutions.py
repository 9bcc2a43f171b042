"""What the solvers prove, the second checker confirms."""

import pytest

from tests.recheck import sweep


@pytest.mark.parametrize("source", ["machines", "balls", "selections", "conic"])
def test_random_problems_are_confirmed(source):
    words = [sweep.outcome(source, seed) for seed in range(6)]
    assert {word for word, _ in words} - {"not optimal"} == {"confirmed"}, words
