"""A search's partition of the supports, as a binary tree. It covers them all by construction."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .verdicts import expect, require


class Part(NamedTuple):
    """Every support made of all of `inside`, and `slots` of `free`."""

    inside: Any
    free: Any
    slots: int

    @property
    def allowed(self) -> Any:
        return np.concatenate([self.inside, self.free])


def parts(candidates: Any, k: int, tree: Any) -> Iterator[tuple[Part, int]]:
    """Each leaf's part of the supports of k candidates, and the number of its witness.

    The tree is in preorder. An entry j >= 0 splits a part into its supports with feature j, and
    then those without. An entry -1 - i is a leaf with witness i.
    """
    pending = [Part(candidates[:0], candidates, min(k, len(candidates)))]
    for step in tree.tolist():
        expect(bool(pending), "its search tree goes on past its last leaf")
        inside, free, slots = pending.pop()
        if slots in (0, len(free)):  # there is no choice left
            inside, free, slots = np.concatenate([inside, free[:slots]]), free[:0], 0
        if step < 0:
            yield Part(inside, free, slots), -1 - step
        else:
            expect(step in free, f"its search splits on feature {step}, which is not free there")
            rest = free[free != step]
            pending += [Part(inside, rest, slots), Part(np.append(inside, step), rest, slots - 1)]
    require(not pending, "its search leaves some supports uncovered")
