"""Count the random sums that certify: `python -m tests.sums.sweep FIRST STOP [SECONDS]`.

Those of seeds from 1,000,000 on have maxima and bounds, and from 2,000,000 on the matrix terms.
"""

import sys
import warnings
from collections import Counter

import cvxpy as cp
import numpy as np

import mtlopt as mo
from tests.sums import random_bounds, random_language, random_matrices

# Clarabel's own tolerances are absolute below 1.
_TWIN_ERROR = 1e-7
WITH_BOUNDS, WITH_MATRICES = 1_000_000, 2_000_000


def random_sum(seed):
    if seed >= WITH_MATRICES:
        return random_matrices.random_sum(seed)
    return (random_bounds if seed >= WITH_BOUNDS else random_language).random_sum(seed)


def solved(bare):
    """The twin's optimum; NaN where Clarabel is not sure of it."""
    with warnings.catch_warnings(action="ignore"):
        for options in ({}, {"max_step_fraction": 0.8}):
            try:
                value = bare.solve("CLARABEL", canon_backend="SCIPY", **options)
            except cp.SolverError:
                continue
            if "inaccurate" not in bare.status:
                return value
    return np.nan


def runs_off(bare):
    """Whether the minimiser keeps growing as a vanishing ridge lets go of it."""
    squares, lengths = sum(map(cp.sum_squares, bare.variables())), []
    for ridge in (1e-5, 1e-7):
        solved(cp.Problem(cp.Minimize(bare.objective.expr + ridge * squares), bare.constraints))
        lengths.append(np.sqrt(squares.value))
    return lengths[1] > lengths[0] + 1


def outcome(seed, seconds=None):
    """A word for it, in capitals if the twin contradicts us; and the details."""
    twins = random_sum(seed)
    try:
        solution = twins.problem().solve(time_limit=seconds, warn=False)
    except mo.InfeasibleError as error:
        has_no_point = solved(cp.Problem(cp.Minimize(0), twins.constraints)) == np.inf
        return "infeasible" if has_no_point else "WRONGLY INFEASIBLE", error
    except mo.UnboundedError as error:
        return "no minimum" if runs_off(twins.bare()) else "WRONGLY UNBOUNDED", error
    except RuntimeError as error:
        return "no point", error
    optimum = solved(twins.bare())
    slack = 1e-6 * abs(solution.objective) + _TWIN_ERROR
    details = (
        f"{solution.method}, gap {solution.gap:.1e}, {solution.objective:.9g} for {optimum:.9g}"
    )
    if optimum < solution.bound - slack or optimum > solution.objective + slack:
        return "CONTRADICTED", details
    if solution.status != "optimal":
        return "open", details
    return "certified" if np.isfinite(optimum) else "certified, with no twin", details


def main(first, stop, seconds=10):
    counts = Counter()
    for seed in range(first, stop):
        word, details = outcome(seed, seconds)
        counts[word] += 1
        if word not in ("certified", "infeasible", "no minimum"):
            twins = random_sum(seed)
            print(seed, word, details, sum(twins.terms), twins.comparisons, sep="; ", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
