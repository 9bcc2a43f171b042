"""Solve seeded problems in awkward units, and hold each claim against exact arithmetic.

The second checker is given every result that is called optimal.

python -m tests.proof.sweep COUNT [--first SEED] [--family NAME]
"""

import argparse
import sys
import warnings
from collections import Counter

from tests.proof import (
    sweep_balls,
    sweep_bounds,
    sweep_conic,
    sweep_machines,
    sweep_matrices,
    sweep_raw_sums,
    sweep_selections,
    sweep_sums,
)
from tests.recheck.verdicts import rechecked

FAMILIES = {
    "sums": sweep_sums,
    "raw sums": sweep_raw_sums,
    "deviances": sweep_raw_sums.WithLosses("tweedie", "negative_binomial"),
    "bounds": sweep_bounds,
    "machines": sweep_machines,
    "matrices": sweep_matrices,
    "balls": sweep_balls,
    "selections": sweep_selections,
    "conic": sweep_conic,
}
TOL = 1e-6
# These oracles also bound the optimum from below, nearly always to within this share of it.
TWO_SIDED, NARROW = ("machines", "balls", "selections"), 1e-9


def falsehood(family, solution, oracle):
    """What the solution claims that is not so, if anything."""
    _, upper, attained = oracle(solution)
    if not solution.bound <= upper:
        return f"the bound {solution.bound!r} exceeds the feasible value {float(upper)!r}"
    if not attained <= solution.objective:
        return f"the objective {solution.objective!r} is below the point's {float(attained)!r}"
    is_zero = family == "balls" and not upper  # the other oracles allow for an exact fit themselves
    is_far = attained - upper > TOL * abs(solution.objective)
    if solution.status == "optimal" and is_far and not is_zero:
        return f"{float(attained)!r} is called optimal, but {float(upper)!r} is feasible"
    return None


def could_hide(solution, lower, upper):
    """Whether the oracle is too wide to tell that the bound is true."""
    return solution.bound > lower and upper - lower > NARROW * abs(upper)


def outcome(family, seed):
    """Some words for a case, the first its verdict; and why.

    It is "proved", "open", "false", "refused", or "undecided" by its oracle. Then comes "solvable"
    unless bare CVXPY fails on it, and the second checker's word for an optimal result.
    """
    try:
        problem, oracle = FAMILIES[family].case(seed)
        solution = problem.solve(TOL, max_iter=200, time_limit=10, warn=False)
    except (ValueError, RuntimeError) as error:
        return ["refused", "solvable"], repr(error)
    lower, upper, _ = values = oracle(solution)
    verdict = "proved" if solution.status == "optimal" else "open"
    account = f"{solution.status}, gap {solution.gap:.1e}: {solution.reason}"
    if claim := falsehood(family, solution, lambda _: values):
        verdict, account = "false", claim
    elif family in TWO_SIDED and could_hide(solution, lower, upper):
        verdict = "undecided"
        account = f"the bound {solution.bound!r} is in [{float(lower)}, {float(upper)}]"
    by_cvxpy = getattr(FAMILIES[family], "is_solved_by_cvxpy", None)
    words = [verdict] + ["solvable"] * bool(not by_cvxpy or by_cvxpy(seed, float(upper)))
    if solution.status == "optimal":
        word, cause = rechecked(solution)
        words, account = [*words, word], account if word == "confirmed" else cause
    return words, account


def sweep(family, seeds):
    tally = Counter()
    for seed in seeds:
        with warnings.catch_warnings(action="ignore"):
            words, account = outcome(family, seed)
        tally.update(words)
        tally["solvable and proved"] += {"solvable", "proved"} <= set(words)
        if not {"proved", "confirmed"} <= set(words):
            print(f"{family} {seed}: {', '.join(words)}: {account}", flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="cases in all, shared evenly among the families")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, action="append")
    options = parser.parse_args()
    families, whole = options.family or list(FAMILIES), Counter()
    seeds = range(options.first, options.first - (-options.count // len(families)))
    for family in families:
        whole += (tally := sweep(family, seeds))
        counts = ", ".join(f"{count} {word}" for word, count in sorted(tally.items()))
        print(f"{family}: {len(seeds)} cases: {counts}", flush=True)
    return bool(whole["false"] or whole["contradicted"])


if __name__ == "__main__":
    sys.exit(main())
