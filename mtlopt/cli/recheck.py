"""`mtlopt recheck`."""

from pathlib import Path

from mtlopt.cli.output import ExitCode, complain, print_result, working
from mtlopt.recheck import recheck
from mtlopt.recheck.verdicts import Unconfirmed


def run(file: Path, as_json: bool) -> int:
    try:
        with working("rechecking in ball arithmetic"):
            found = recheck(file)
    except Unconfirmed as error:
        complain("not confirmed", error)
        return ExitCode.FAIL
    figures = {"bound": found.bound, "objective": found.objective, "gap": found.gap}
    facts = {"optimum in": f"[{found.bound!r}, {found.objective!r}]", "gap": f"{found.gap:.1e}"}
    facts["assumed"] = "; ".join(found.assumptions) or "nothing"
    print_result(figures | {"assumptions": list(found.assumptions)}, facts, as_json)
    return ExitCode.PASS
