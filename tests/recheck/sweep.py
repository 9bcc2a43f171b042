"""Recheck every optimal result of the proofs' sweep, on the same seeds.

python -m tests.recheck.sweep COUNT [--first SEED] [--family NAME]
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import mtlopt as mo
from tests.proof import sweep, sweep_raw_sums

SOURCES = {
    name: lambda seed, family=family: family.case(seed)[0]
    for name, family in (sweep.FAMILIES | {"raw sums": sweep_raw_sums}).items()
}


def rechecked(solution):
    """A word for what the second checker makes of a solution, and why.

    It is "confirmed", "unsaved" if no file is written, or "unconfirmed" if the file is refused.
    "contradicted" is worse: the point costs less than the bound, or more than the objective.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "solution.cert")
        try:
            solution.save_certificate(path)
        except ValueError as error:
            return "unsaved", str(error)
        try:
            found = mo.recheck(path)
        except ValueError as error:
            cause = str(error).removeprefix(f"{path}: ")
            is_refuted = "the point" in cause or "its point" in cause or "some point" in cause
            return "contradicted" if is_refuted else "unconfirmed", cause
    # An aliased column at its last bits can beat the bound, which holds with that column at 0.
    is_below = found.objective < solution.bound and not solution.aliased
    return "contradicted" if is_below else "confirmed", repr(found)


def outcome(source, seed):
    try:
        with warnings.catch_warnings(action="ignore"):
            solution = SOURCES[source](seed).solve(max_iter=200, time_limit=10, warn=False)
    except (ValueError, RuntimeError) as error:
        return "not optimal", repr(error)
    return rechecked(solution) if solution.status == "optimal" else ("not optimal", solution.reason)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="cases in all, shared evenly among the families")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=SOURCES, action="append")
    options, whole = parser.parse_args(), Counter()
    sources = options.family or list(SOURCES)
    for source in sources:
        tally = Counter()
        for seed in range(options.first, options.first + max(options.count // len(sources), 1)):
            word, account = outcome(source, seed)
            tally[word] += 1
            if word not in ("confirmed", "not optimal"):
                print(f"{source} {seed}: {word}: {account}", flush=True)
        print(f"{source}: {dict(tally)}", flush=True)
        whole += tally
    optimal = whole.total() - whole["not optimal"]
    print(f"{whole['confirmed']} of {optimal} confirmed, {whole['contradicted']} contradicted")
    return bool(whole["contradicted"] or whole["confirmed"] < 0.99 * optimal)


if __name__ == "__main__":
    sys.exit(main())
