"""What a pass proves holds in ball arithmetic, whatever a method, a loss or the data do."""

from dataclasses import replace

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

import mtlopt as mo
from mtlopt import formulations as F
from mtlopt.core.problem import program_of
from mtlopt.sums.partitioned.judge import Duals, Trial
from mtlopt.sums.partitioned.workers import Box
from tests.partitioned.frames import (
    FEATURES,
    LOSSES,
    W,
    assert_same_optimum,
    dd,
    in_memory,
    loss_of,
    on_dask,
    table,
)

pytestmark = pytest.mark.filterwarnings("ignore::mtlopt.errors.InterceptWarning")

EXACT = {
    "logistic": lambda f, y: (1 + (f * (1 - 2 * y)).exp()).log(),
    "squared_hinge": lambda f, y: (1 - f * (2 * y - 1)).max(0) ** 2,
    "huber": lambda f, y: (c := abs(f - y).min(1)) * (2 * abs(f - y) - c),
    "poisson": lambda f, y: f.exp() - y * f + y * arb(max(y, 1)).log() - y,
}


def exact_loss(kind, frame, point):
    with ctx.workprec(200):
        total = arb(0)
        for *x, y, t in frame[[*FEATURES, "y", "shop"]].itertuples(index=False):
            f = sum((arb(a) * float(w) for a, w in zip(x, point["W"][:, t], strict=True)), arb(0))
            total += EXACT[kind](f + float(point["intercept"][t]), y)
        return total


def one_pass(problem, point, radius, price):
    """The check, what it concluded of the point, and the loss's minorant there."""
    program = program_of(problem)
    form, judge = program.session(1e-6)
    name, T = program.losses[0].loss.name, len(point["intercept"])
    evidence = judge(Trial(point, {name: Box(np.full(T, radius), np.full(T, price), True)}))
    return judge, evidence, form.latest().minorants[name]


@settings(max_examples=12)
@given(st.sampled_from(LOSSES), st.integers(0, 99), st.integers(-6, 0), st.sampled_from([0, 1e5]))
def test_the_objective_and_the_minorant_enclose_the_exact_loss(kind, seed, digits, origin):
    rng = np.random.default_rng(seed)
    frame, units = table(kind, 60, 2, seed), 10.0 ** rng.integers(-2, 5, 3)
    frame[FEATURES] = frame[FEATURES] * units + origin

    def moved(point, size):
        step = size * rng.standard_normal((3, 2)) / units[:, None]
        level = size * rng.standard_normal(2) - origin * step.sum(axis=0)
        return {"W": point["W"] + step, "intercept": point["intercept"] + level}

    problem = mo.Problem(loss_of(kind)(on_dask(frame, 2), W, intercept=True))
    start, radius = moved({"W": 0.0, "intercept": 0.0}, 0.5), 10.0**digits
    _, evidence, minorant = one_pass(problem, start, radius, radius**2 / 10)
    assert evidence.primal.lower < exact_loss(kind, frame, evidence.point) < evidence.objective
    assert minorant.constant > evidence.objective - 1e3 * (radius**2 + 1e-8)
    form = program_of(problem)._sum.form
    for size in (0.0, radius / 10, radius, 3 * radius, 1.0):
        other = moved(evidence.point, size)
        p = form.summands[0].argument(form.centred(other)[0])
        assert minorant.value(p) < exact_loss(kind, frame, other)


@pytest.mark.parametrize("kind", LOSSES)
def test_no_duals_prove_more_than_the_optimum(kind):
    """Near the optimum some are accepted. Far from it, none can be made exact."""
    frame, rng = table(kind, 150), np.random.default_rng(0)
    problem, rows = (
        F.lasso(data, 2.0, loss=kind, intercept=True) for data in (on_dask(frame), in_memory(frame))
    )
    best, name = rows.solve(1e-11), f"{kind}_loss(W)"
    for distance, radius in ((1e-5, 1e-3), (1e-3, 0.1), (0.3, 1e-3)):
        point = {n: best[n] + distance * rng.standard_normal(best[n].shape) for n in best.values}
        del point["support"]
        judge, _, minorant = one_pass(problem, point, radius, radius**2 / 100)
        g, bounds = minorant.gradient(None), []
        for size in (0.0, 0.1, 1.0, 100.0):
            y = g + size * radius * rng.standard_normal(g.shape)
            bounds.append(judge(Duals({name: y, "l1(W)": best.duals["l1(W)"]})).bound)
        assert max(bounds) <= best.objective
        assert (max(bounds) > 0.9 * best.objective) == (distance < radius)


def test_the_rounding_of_the_sums_narrows_the_ellipsoid():
    problem = mo.Problem(mo.logistic_loss(on_dask(table("logistic")), W, intercept=True))
    minorant = one_pass(problem, {"W": np.eye(3), "intercept": np.zeros(3)}, 1e-3, 0.0)[2]
    g, along = minorant.gradient(None), minorant.hessians[:, :, 0].ravel()
    assert minorant.conjugate(g + 0.999 * along) < np.inf == minorant.conjugate(g + 1.001 * along)
    assert minorant.conjugate_within(g, np.abs(along).max()).upper == np.inf
    for error in ("gradient_error", "hessian_error"):
        assert np.all(getattr(minorant, error) > 0)
        assert replace(minorant, **{error: np.ones(3)}).conjugate(g + along / 2) == np.inf


def test_a_wrong_gradient_proves_nothing_false():
    class skewed(mo.Loss):
        def value(self, f, y):
            return (f - y) ** 2

        def gradient(self, f, y):
            return 2 * (f - y) + 0.2

        def conjugate(self, u, y):
            return u * y + u**2 / 4

    frame = table("huber", 100)
    ours = F.lasso(on_dask(frame, 1), 1.0, loss=skewed, intercept=True)
    with pytest.warns(mo.LimitWarning):
        found = ours.solve(start={"W": np.zeros((3, 3))}, passes=8)
    optimum = F.lasso(in_memory(frame), 1.0, intercept=True).solve(1e-10)
    assert found.bound <= optimum.objective <= found.objective


class Source:
    """One partition, which `change` alters from some read on."""

    def __init__(self, frame, change=None, first=np.inf):
        self.frame, self.change, self.first, self.reads = frame, change, first, 0

    def __call__(self, _):
        self.reads += 1
        return self.change(self.frame.copy()) if self.reads > self.first else self.frame

    def __dask_tokenize__(self):
        return id(self)

    def solved(self):
        parts = dd.from_map(self, [0], meta=self.frame[:0])
        data = mo.Tasks.from_dask(parts, "y", "shop")
        return F.lasso(data, 1.0, loss="logistic", intercept=True).solve()


def at_first_row(column, value):
    return lambda f: f.assign(**{column: np.append(value(f[column][0]), f[column][1:])})


CHANGES = {
    "last bit": at_first_row("x1", lambda x: np.nextafter(x, 9)),
    "label": at_first_row("y", lambda y: 1 - y),
    "task": at_first_row("shop", lambda t: (t + 1) % 3),
    "new task": at_first_row("shop", lambda t: 7),
    "two signs": lambda f: f.assign(x0=-f.x0, x1=-f.x1),
    "columns swapped": lambda f: f.assign(x0=f.x1, x1=f.x0),
    "targets reversed": lambda f: f.assign(y=f.y.to_numpy()[::-1]),
    "row lost": lambda f: f[1:],
    "all lost": lambda f: f[:0],
}


@pytest.mark.parametrize("name", CHANGES)
def test_data_that_change_are_an_error(name):
    with pytest.raises(ValueError, match="changed between passes"):
        Source(table("logistic", 100), CHANGES[name], 1).solved()


def test_so_is_a_change_in_the_last_pass_alone():
    frame = table("logistic", 100)
    steady = Source(frame)
    assert steady.solved().status == "optimal"
    with pytest.raises(ValueError, match="changed between passes"):
        Source(frame, CHANGES["last bit"], steady.reads - 1).solved()


def test_rows_may_move_between_partitions_in_every_pass():
    frame, reads = table("logistic"), []

    def part(k):
        reads.append(k)
        rng = np.random.default_rng(reads.count(k))
        return frame.iloc[np.split(rng.permutation(400), [rng.integers(400)])[k]]

    data = mo.Tasks.from_dask(dd.from_map(part, range(2), meta=frame[:0]), "y", "shop")
    ours, rows = (F.lasso(D, 1.0, loss="logistic").solve() for D in (data, in_memory(frame)))
    assert_same_optimum(ours, rows)
