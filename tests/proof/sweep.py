"""Solve seeded problems in awkward units, and hold each claim against exact arithmetic.

python -m tests.proof.sweep COUNT [--first SEED] [--family NAME]
"""

import argparse
import sys
from collections import Counter

from tests.proof import sweep_balls, sweep_conic, sweep_machines, sweep_selections, sweep_sums

FAMILIES = {
    "sums": sweep_sums,
    "machines": sweep_machines,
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
    """Whether the case is "proved", "open", "false" or "undecided" by its oracle, and why."""
    problem, oracle = FAMILIES[family].case(seed)
    solution = problem.solve(TOL, max_iter=200, time_limit=10, warn=False)
    lower, upper, _ = values = oracle(solution)
    if claim := falsehood(family, solution, lambda _: values):
        return "false", claim
    if family in TWO_SIDED and could_hide(solution, lower, upper):
        return "undecided", f"the bound {solution.bound!r} is in [{float(lower)}, {float(upper)}]"
    verdict = "proved" if solution.status == "optimal" else "open"
    return verdict, f"{solution.status}, gap {solution.gap:.1e}: {solution.reason}"


def sweep(family, seeds):
    tally = Counter()
    for seed in seeds:
        try:
            verdict, account = outcome(family, seed)
        except (ValueError, RuntimeError) as error:
            verdict, account = "refused", repr(error)
        tally[verdict] += 1
        if verdict != "proved":
            print(f"{family} {seed}: {verdict}: {account}", flush=True)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="cases in all, shared evenly among the families")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, action="append")
    options = parser.parse_args()
    families, false = options.family or list(FAMILIES), 0
    seeds = range(options.first, options.first + max(options.count // len(families), 1))
    for family in families:
        tally = sweep(family, seeds)
        share, false = tally["proved"] / len(seeds), false + tally["false"]
        doubts = f"{tally['false']} false, {tally['undecided']} undecided"
        print(f"{family}: {len(seeds)} cases, {doubts}, {share:.2%} proved", flush=True)
    return bool(false)


if __name__ == "__main__":
    sys.exit(main())
