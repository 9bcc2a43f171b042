"""Making a failing instance as small as it will go."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mtlopt.verification.samples import Case

_MOST_TRIALS = 80


def shrunk(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    """Greedily, until no smaller recipe fails. Each recipe draws its own data and weights."""
    tried = {case}
    while True:
        for smaller in _smaller(case):
            if smaller in tried:
                continue
            if len(tried) > _MOST_TRIALS:
                return case
            tried.add(smaller)
            if still_fails(smaller):
                case = smaller
                break
        else:
            return case


def _smaller(case: Case) -> Iterator[Case]:
    """The boldest cuts first."""
    sizes, d = case.sizes, case.n_features
    for cut in (lambda n: 1, lambda n: (n + 1) // 2, lambda n: max(n - 1, 1)):
        yield replace(case, sizes=sizes[: cut(len(sizes))])
        yield replace(case, sizes=sizes[-cut(len(sizes)) :])
        yield replace(case, n_features=cut(d))
        yield replace(case, sizes=tuple(map(cut, sizes)))
    for t, size in enumerate(() if case.shared else sizes):
        for fewer in (size // 2, size - 1) if size > 1 else ():
            yield replace(case, sizes=(*sizes[:t], fewer, *sizes[t + 1 :]))
