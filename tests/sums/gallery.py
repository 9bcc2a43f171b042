"""The manual's gallery, run once for all the tests that use it."""

import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from mtlopt.core.problem import program_of

PAGE = Path(__file__).parents[2] / "docs" / "gallery.md"


@cache
def gallery():
    """The names that the page defines."""
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    return SimpleNamespace(**names)


def convex_sums():
    return {name: p for name, p in gallery().problems.items() if program_of(p).family == "sum"}
