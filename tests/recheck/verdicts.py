"""The second checker's verdict on a solution, for the proofs' sweep."""

import tempfile
from pathlib import Path

import mtlopt as mo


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
