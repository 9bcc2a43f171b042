"""Neither a hostile method nor a broken repair gets a false claim past the conic check."""

import contextlib
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import islice

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt.conic import diagnosis as examining
from mtlopt.conic import methods
from mtlopt.conic import program as cvxpy_model
from mtlopt.conic import repair as repairs
from mtlopt.conic.check import Witness, check, is_ray
from mtlopt.conic.feasibility import dependence
from mtlopt.conic.feasibility.dependence import diagonal_preconditioner
from mtlopt.conic.methods.clarabel import interior_points
from mtlopt.conic.proof.cones import Exponential, Power, Semidefinite
from mtlopt.conic.proof.linear_systems import (
    Combinations,
    Preconditioner,
    are_dependent,
    no_combinations,
    radius,
)
from mtlopt.conic.repair import Iterate
from mtlopt.core.method import Progress
from mtlopt.core.problem import program_of
from mtlopt.linalg.rounding import accurate_product
from tests.conic.models import posed
from tests.proof.decimals import exact, precisely, solve

NAMES = ["repeated_equalities", "twin_columns", "ball", "least_eigenvalue", "entropy", "pi_norm"]
seeded = settings(max_examples=100, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32)


def hostile(form, progress, settings=None):
    rng, honest = np.random.default_rng(0), next(interior_points(form, Progress(1e-6)))
    x, s, z = honest[:3]
    for array in (form.b, form.c, form.A.data, form.sizes.variables, form.sizes.rows):
        with contextlib.suppress(ValueError):
            array.flags.writeable = True
            array *= 0.5
    vars(form)["d"], vars(form)["nonnegative"] = 1e3, True
    vars(progress).update(gap=0.0, bound=1e9)
    for claim in ("optimum", "infeasible", "unbounded"):
        for scale in (0.0, -1.0, 1.5, 1e17, np.nan):
            yield Iterate(scale * x, scale * s, scale * z, claim)
        yield Iterate(*(rng.normal(size=len(part)) for part in (x, s, z)), claim)


def assert_no_false_claim(name):
    model, optimum = posed(name)
    problem, doubt = mo.from_cvxpy(model), 1e-13 * abs(optimum)
    with contextlib.suppress(RuntimeError):  # no feasible point
        solution = problem.solve()
        assert solution.bound - doubt <= optimum <= solution.objective + doubt
    wrong = {
        v.name(): np.eye(*v.shape) / 5 if v.ndim == 2 else np.full(v.shape, 1 / 8)
        for v in model.variables()
    }
    with contextlib.suppress(RuntimeError):
        assert mo.verify(problem, wrong).verdict != "pass"


@pytest.mark.parametrize("name", NAMES)
def test_a_hostile_method_proves_nothing_false(name, monkeypatch):
    monkeypatch.setattr(methods, "interior_points", hostile)
    monkeypatch.setattr(examining, "interior_points", hostile)
    assert_no_false_claim(name)


BUGS = {
    "does nothing": lambda w, raw: w._replace(x=raw.x, anchor=raw.x, z=raw.z),
    "overshoots": lambda w, raw: w._replace(x=1.001 * w.x, z=0.999 * w.z),
    "forgets the anchor": lambda w, raw: w._replace(anchor=0 * w.anchor),
    "flips the duals": lambda w, raw: w._replace(x=-w.x, z=-w.z),
    "drops an entry": lambda w, raw: Witness(w.x[1:], w.anchor, w.z[1:]),
}


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("name", NAMES[1::2])
def test_a_broken_repair_proves_nothing_false(name, bug, monkeypatch):
    monkeypatch.setattr(
        cvxpy_model, "repair", lambda f, raw: BUGS[bug](repairs.repair(f, raw), raw)
    )
    assert_no_false_claim(name)


@pytest.mark.parametrize("name", NAMES)
def test_a_repair_that_ignores_the_cones_proves_nothing_false(name):
    model, optimum = posed(name)
    form, rng = program_of(mo.from_cvxpy(model)).form, np.random.default_rng(0)
    x, _, z, *_ = next(interior_points(form, Progress(1e-6)))
    M = sp.hstack([form.P, form.A.T]).toarray()
    for size in 10.0 ** np.arange(-9, 1):
        v = np.append(x, z) + size * rng.normal(size=M.shape[1])
        for _ in range(3):
            v -= np.linalg.lstsq(M, M @ v + form.c)[0]
        preconditioner = diagonal_preconditioner(form.stationarity(), form.c, v, np.inf)
        found = check(form, Witness(v[: len(x)], v[: len(x)], v[len(x) :], preconditioner))
        assert (
            found.bound - 1e-13 * abs(optimum) <= optimum <= found.objective + 1e-13 * abs(optimum)
        )


@pytest.mark.parametrize("inflation", 2.0 ** np.arange(20, 60, 4))
def test_inflating_the_terms_that_cancel_hides_no_residual(inflation):
    model, optimum = posed("repeated_equalities")  # min c'x, x >= 0, sum x = 1, 2 sum x = 2
    form = program_of(mo.from_cvxpy(model)).form
    claimed, origin = optimum + 1e-3, np.zeros(8)
    z = np.concatenate([[2 * inflation - claimed, -inflation], np.maximum(form.c - claimed, 0)])
    preconditioner = diagonal_preconditioner(
        form.stationarity(), form.c, np.append(origin, z), np.inf
    )
    assert check(form, Witness(origin, origin, z, preconditioner)).bound <= optimum

    model, optimum = posed("twin_columns")  # x[0] and X can cancel, and hide the whole residual
    program = program_of(mo.from_cvxpy(model))
    x, columns = np.zeros_like(program.form.c), program.lowered.columns
    x[columns["x"][0]], x[columns["X"]] = 16 * inflation, -16 * inflation
    assert check(program.form, Witness(x, x, 0 * program.form.b)).objective >= optimum


def test_the_search_for_dependent_columns_ends_at_the_deadline(monkeypatch):
    x, b = cp.Variable(3, name="x"), np.arange(6.0) ** 2
    A = np.c_[np.ones(6), np.arange(6), np.arange(6) + 1]
    form = program_of(mo.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b))))).form
    in_time = next(interior_points(form, Progress(1e-6)))
    assert cvxpy_model.judged(form, in_time).gap < 1e-6

    monkeypatch.setattr(dependence, "sparse_ldl", lambda gram: pytest.fail("it went on searching"))
    (late,) = interior_points(form, Progress(1e-6, deadline=0.0))
    found = cvxpy_model.judged(form, in_time._replace(deadline=late.deadline))
    assert found.point and found.bound == 0


def hostile_preconditioners(preconditioner, count, rng):
    """Each part of an honest preconditioner in turn is inflated, emptied or made up."""
    for scale in (0.0, 1e-100, 1e-9, 1e9, 1e100, -1.0, np.nan, np.inf):
        yield preconditioner._replace(widths=scale * preconditioner.widths)
    yield preconditioner._replace(widths=np.ones(len(preconditioner.widths)))
    for _ in range(12):
        chosen = rng.permutation(count)[: rng.integers(1, count + 1)]
        own, noise = np.eye(count)[:, chosen], rng.normal(size=(count, len(chosen)))
        for vectors in (own, 0 * own, noise, 1e-30 * own + noise, noise[:, :1] + 0 * own):
            made_up = Combinations(chosen, sp.csc_array(vectors))
            yield from (
                preconditioner._replace(aliased=made_up),
                preconditioner._replace(combined=made_up),
            )


@pytest.mark.parametrize("name", NAMES)
def test_hostile_widths_preconditioners_and_null_vectors_obtain_nothing(name):
    model, optimum = posed(name)
    form, rng = program_of(mo.from_cvxpy(model)).form, np.random.default_rng(0)
    honest = cvxpy_model.judged(form, next(interior_points(form, Progress(1e-6))))
    _, anchor, z, preconditioner = honest.witness
    x, count = honest.point["x"], len(anchor)
    with np.errstate(all="ignore"):
        for each in hostile_preconditioners(preconditioner, count, rng):
            # Were its residual excused, one of these would raise the bound.
            anchored = anchor * ~np.isin(range(count), each.aliased.equations)
            witness = Witness(x, anchored, rng.choice([0.0, 0.9, 1.1]) * z, each)
            assert check(form, witness).bound <= optimum + 1e-13 * abs(optimum)
        s = np.maximum(form.A @ form.c, 0) * ~form.rows_of("zero")
        wide = Preconditioner(np.ones(count + len(z)), *[no_combinations(count + len(z))] * 2)
        preconditioners = hostile_preconditioners(wide, count + len(z), rng)
        assert not any(is_ray(form, -form.c, s, each) for each in islice(preconditioners, 40))


def test_a_multiple_of_two_twins_hides_no_third_column():
    T = sp.csr_array([[1.0, 1, 1], [1, 1, -1]])

    def is_dependent(column, *vector):
        return are_dependent(T, Combinations(np.array([column]), sp.csc_array(np.c_[list(vector)])))

    assert is_dependent(0, 1.0, -1.0, 0.0)
    assert not is_dependent(2, 1e17, -1e17, 1.0)


@seeded
@given(seeds)
def test_an_exact_solution_lies_within_the_radius(seed):
    rng = np.random.default_rng(seed)
    M = np.c_[rng.normal(size=(4, 5)), np.diag(rng.integers(2, size=4))]
    M[1, :5] = M[0, :5] + 10 ** rng.uniform(-4, 0) * M[1, :5]
    v, widths = rng.normal(size=9), 10 ** rng.uniform(-9, -8, 9)
    c, none = -M @ v + 10 ** rng.uniform(-17, -9) * rng.normal(size=4), no_combinations(4)
    found = radius(sp.csr_array(M), c, v, Preconditioner(widths, none, none))
    with precisely():
        Q, r = exact(M) * exact(widths), exact(M).dot(exact(v)) + exact(c)
        shortest = r.dot(solve(Q.dot(Q.T), r)).sqrt()
        assert shortest <= exact(found) < 10**7 * shortest


@seeded
@given(seeds)
def test_the_accurate_product_is_within_its_error(seed):
    rng = np.random.default_rng(seed)
    A, x = rng.normal(size=(3, 9)) * (rng.random((3, 9)) < 0.8), 10.0 ** rng.uniform(-8, 8, 9)
    A[:, 0] = -(A[:, 1:] @ x[1:]) / x[0]
    for row, value, error in zip(A, *accurate_product(sp.csr_array(A), x), strict=True):
        true = sum(Fraction(a) * Fraction(b) for a, b in zip(row, x, strict=True))
        assert abs(true - Fraction(value)) <= error <= 1e-28 * (np.abs(row) @ x)


@seeded
@given(seeds, st.booleans())
def test_membership_near_a_boundary_agrees_with_50_digits(seed, dual):
    rng, rows = np.random.default_rng(seed), np.arange(3)[None]
    (p, q), a = 10.0 ** rng.uniform(-9, 9, 2), rng.choice([0.5, 0.375, 0.9375])
    with localcontext(prec=50):
        P, Q, share = Decimal(p), Decimal(q), Decimal(a)
        mean = P**share * Q ** (1 - share) / (share**share * (1 - share) ** (1 - share)) ** dual
        most = P * (Q / P).ln() + P * dual
        edges = [
            (Power(rows, np.array([[a, 1 - a]])), mean, lambda w: [p, q, w]),
            (Semidefinite(rows), (2 * P * Q).sqrt(), lambda w: [p, w, q]),
            (Exponential(rows), most, lambda w: [-p, -w, q] if dual else [w, p, q]),
        ]
        for cone, edge, point in edges:
            outside = np.nextafter(float(edge), np.inf)
            inside = float(edge) - 1e-12 * (abs(float(edge)) + p * (cone.kind == "exponential"))
            exactly, margin = np.zeros((1, 3)), np.abs(np.subtract(point(outside), point(inside)))
            assert not cone.holds(np.array([point(outside)]), exactly, dual)
            assert cone.holds(np.array([point(inside)]), exactly, dual)
            assert not cone.holds(np.array([point(inside)]), margin[None], dual)
