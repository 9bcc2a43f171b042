"""The manual's gallery, run once for all the tests that use it."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

from mtlopt.core.problem import program_of
from tests.test_docs import examples

PAGE = Path(__file__).parents[2] / "docs" / "gallery.md"


@cache
def gallery():
    """The names that the page's convex part defines."""
    names = {}
    for code in examples(PAGE, before="## Non-convex objectives"):
        exec(code, names)
    return SimpleNamespace(**names)


def convex_sums():
    return {name: p for name, p in gallery().problems.items() if program_of(p).family == "sum"}
