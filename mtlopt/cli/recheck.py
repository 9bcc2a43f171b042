"""`mtlopt recheck`."""

from pathlib import Path

from mtlopt.cli.output import ExitCode, complain, print_facts, print_json, working
from mtlopt.recheck import recheck
from mtlopt.recheck.verdicts import Unconfirmed


def run(file: Path, as_json: bool) -> int:
    try:
        with working("Rechecking in ball arithmetic"):
            found = recheck(file)
    except Unconfirmed as error:
        complain("not confirmed", error)
        return ExitCode.FAIL
    if as_json:
        figures = {"bound": found.bound, "objective": found.objective, "gap": found.gap}
        print_json(figures | {"assumptions": list(found.assumptions)})
        return ExitCode.PASS
    facts = {"optimum in": f"[{found.bound!r}, {found.objective!r}]", "gap": f"{found.gap:.1e}"}
    print_facts(facts | {"assumed": "; ".join(found.assumptions) or "nothing"})
    return ExitCode.PASS
