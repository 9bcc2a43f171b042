import math

import pytest

from mtlopt.optimize.line_search import backtrack, exact_length


@pytest.mark.parametrize("has_curvature", [True, False])
@pytest.mark.parametrize("root", [1e-9, 0.3, 1, 40, 1e7])
def test_the_least_point_of_an_exponential_is_found(root, has_curvature):
    def slope(t):
        growth = math.exp(min(t / root - 1, 700))
        return growth - 1, growth / root if has_curvature else None

    assert exact_length(slope) == pytest.approx(root, rel=1e-3)


@pytest.mark.parametrize("first", [0.0, 1.0, math.nan])
def test_a_line_that_does_not_descend_is_not_followed(first):
    assert exact_length(lambda t: (first + t, 1.0)) == 0


@pytest.mark.parametrize(("most", "expected"), [(9, 0.125), (4, 0.125), (3, None)])
def test_backtracking_stops_at_the_first_accepted_length(most, expected):
    tried = []
    assert backtrack(lambda t: tried.append(t) or t, lambda t: t < 0.2, most) == expected
    assert tried == [1, 0.5, 0.25, 0.125][:most]
