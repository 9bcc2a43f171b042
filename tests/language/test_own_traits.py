"""The traits that a user declares, and those that the solvers find by probing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.data.generators import related_tasks
from mtlopt.language.statement import Statement
from tests.language.own_terms import (
    expectile,
    frobenius,
    leaky_hinge,
    relative_error,
    tilted_tube,
    two_kink_hinge,
    weighted_maxima,
    weighted_rows,
)

W = mo.Block("W")
NUMBERS, LABELS = (related_tasks(3, 12, 5, classes=c) for c in (False, True))
FACTORS = np.array([0.5, 1.0, 2.0, 4.0, 0.2])


def function_of(term, shape=None):
    return Statement.of_one(term, shape).form.summands[0].function


def rewritten(base, **members):
    return type("rewritten", (base,), members)


@pytest.mark.parametrize(
    "loss", [two_kink_hinge, leaky_hinge, tilted_tube, relative_error, expectile]
)
def test_a_piecewise_loss_is_solved_by_the_interior_point_method(loss):
    data = LABELS if loss.classifies else NUMBERS
    problem = mo.Problem(loss(data, W, intercept=True) + weighted_rows(W, FACTORS))
    solution = problem.solve(1e-8, "interior_point")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(problem.to_cvxpy().solve("CLARABEL"), rel=1e-6)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-30, 30), min_size=1, max_size=4, unique=True),
    st.sampled_from([1e-5, 1.0, 1e5]),
)
def test_probing_finds_every_kink_in_any_units(places, unit):
    kinks = unit * np.sort(places) / 10

    class distances(mo.Loss):
        def value(self, f, y):
            return sum(np.abs(f - y - kink) for kink in kinks)

        def prox(self, f, y, step):
            slopes = len(kinks) - 2 * np.arange(len(kinks) + 1)
            return np.median([*(y + k for k in kinks), *(f + step * s for s in slopes)], axis=0)

        def conjugate(self, u, y):
            best = np.max([u * (y + k) - self.value(y + k, y) for k in kinks], axis=0)
            return np.where(np.abs(u) <= len(kinks), best, np.inf)

    y = unit * np.array([-1.0, 0.3, 2.0])
    function = function_of(distances(mo.Tasks(np.ones((3, 1)), y), W))
    found = np.array([np.ravel(segment.slope) for segment in function.segments])
    assert found == pytest.approx(kinks[:, None] + y, abs=1e-9 * unit)
    ends = [np.mean(segment.most) for segment in function.segments]
    assert ends == pytest.approx(2 * np.arange(1, len(kinks) + 1) - len(kinks), abs=1e-8)


def test_a_curved_loss_has_no_pieces():
    class log_cosh(mo.Loss):
        def value(self, f, y):
            return np.logaddexp(f - y, y - f)

        def gradient(self, f, y):
            return np.tanh(f - y)

        def conjugate(self, u, y):
            return np.where(np.abs(u) <= 1, u * y, np.inf)

    assert function_of(log_cosh(NUMBERS, W)).segments is None


@pytest.mark.parametrize("norm", [weighted_rows, weighted_maxima])
@pytest.mark.parametrize("factors", [1.5, FACTORS], ids=["alike", "weighted"])
def test_a_row_separable_norm_takes_some_rows_and_a_step_for_each(norm, factors):
    rng, rows = np.random.default_rng(0), np.array([0, 3, 4])
    z, steps = rng.standard_normal((3, 4)), np.array([[0.1], [0.3], [2.0]])
    part = function_of(norm(W, factors), (5, 4)).on_rows(rows)
    each = [norm(W, factor) for factor in np.broadcast_to(factors, 5)[rows]]
    expected = [own.prox(z[[j]], steps[j, 0])[0] for j, own in enumerate(each)]
    assert part.prox(z, steps) == pytest.approx(np.array(expected))
    assert part.value(z) == pytest.approx(sum(own.value(z[[j]]) for j, own in enumerate(each)))
    assert (part.sparse_group_weights is not None) == (norm is weighted_rows)


@pytest.mark.parametrize(
    ("term", "trait"),
    [
        (weighted_maxima(W), "separable"),
        (rewritten(two_kink_hinge, kinks=lambda self, y: [y, 0])(LABELS, W), "kinks"),
        (rewritten(expectile, kinks=lambda self, y: [y])(NUMBERS, W), "kinks"),
        (
            rewritten(expectile, curvature=lambda self, f, y: np.where(y > f, 1.6, 0.4))(
                NUMBERS, W
            ),
            "curvature",
        ),
        (
            rewritten(frobenius, prox_of_square=lambda self, W, step: W / (1 + 2 * step))(W),
            "prox_of_square",
        ),
    ],
)
def test_a_true_trait_passes_the_check(term, trait):
    assert trait in mo.check_term(term)


LIES = {
    "one row": (frobenius, {"separable": "row"}),
    "one column": (frobenius, {"separable": "column"}),
    "one entry": (weighted_rows, {"separable": "entry"}),
    "'rows', and none of": (weighted_rows, {"separable": "rows"}),
    "its degree": (frobenius, {"degree": 2}),
    "between its kinks": (two_kink_hinge, {"kinks": lambda self, y: [y]}),
    "curvature": (expectile, {"curvature": lambda self, f, y: np.full(f.shape, 2.0)}),
}


@pytest.mark.parametrize("message", LIES)
def test_a_false_trait_fails_the_check_and_never_spoils_a_bound(message):
    honest, members = LIES[message]

    def terms(kind):
        if issubclass(kind, mo.Loss):
            return kind(LABELS if kind.classifies else NUMBERS, W), mo.l1(W)
        return 30 * kind(W), mo.squared_loss(mo.Tasks(NUMBERS.X, 50 * NUMBERS.y, NUMBERS.task), W)

    liar = terms(rewritten(honest, **members))
    with pytest.raises(AssertionError, match=message):
        mo.check_term(liar[0] / liar[0].weight)
    optimum = mo.Problem(sum(terms(honest))).solve(1e-9).objective
    for method in ("auto", "reference"):
        assert mo.Problem(sum(liar)).solve(method=method, warn=False).bound <= optimum


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_a_false_degree_never_spoils_the_bound_from_a_cvxpy_form(degree):
    def problem(**members):
        kind = rewritten(
            mo.Penalty, cvxpy=lambda self, W: frobenius(self.block).cvxpy(W) ** 2, **members
        )
        data = mo.Tasks(NUMBERS.X, 50 * NUMBERS.y, NUMBERS.task)
        return mo.Problem(mo.squared_loss(data, W) + kind(W))

    optimum = problem().solve(method="reference").objective
    assert problem(degree=degree).solve(method="reference", warn=False).bound <= optimum


def test_attributes_of_a_users_own_are_no_traits():
    class careless(two_kink_hinge):
        def __init__(self, data, block):
            super().__init__(data, block)
            self.kinks, self.curvature, self.smooth = np.array([0, 1]), 0.0, True

    assert mo.Problem(careless(LABELS, W) + mo.l1(W)).solve().status == "optimal"


def test_a_built_in_loss_cannot_be_rewritten_unnoticed():
    with pytest.raises(TypeError, match="rewrites a built-in loss's value"):
        rewritten(mo.hinge_loss, value=lambda self, f, y: f * f)(LABELS, W)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"value": lambda self, W: np.abs(W).sum(axis=1)}, "value must give one number"),
        ({"prox": lambda self, W, step: W.T}, r"prox must give .* shape \(5, 3\)"),
    ],
)
def test_a_misshapen_result_is_named(members, message):
    with pytest.raises(ValueError, match=message):
        mo.Problem(mo.squared_loss(NUMBERS, W) + rewritten(frobenius, **members)(W)).solve()


def test_an_unknown_link_is_refused_at_once():
    with pytest.raises(ValueError, match="link"):
        rewritten(expectile, link="log")(NUMBERS, W)


def test_a_norms_false_degree_does_not_misstate_the_reference():
    right, wrong = (
        mo.Problem(mo.squared_loss(NUMBERS, W) + 9 * norm(W)).solve(method="reference")
        for norm in (frobenius, rewritten(frobenius, degree=2))
    )
    assert wrong.objective == pytest.approx(right.objective, rel=1e-6)
