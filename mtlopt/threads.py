"""Threads of our own, kept out of the way of BLAS's."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many entries, starting threads costs more than it saves.
_THREADED_ENTRIES = 1 << 21


def one_blas_thread() -> AbstractContextManager[Any]:
    """Run BLAS serially: for small matrices, and beside threads of our own.

    NumPy and SciPy each bring a pool whose idle threads spin, so code that alternates between
    them is slower on two threads than on one.
    """
    return _blas_pools().limit(limits=1)


def blas_threads() -> int:
    """How many threads BLAS may use now, which is also the limit on threads of our own."""
    return min((pool.num_threads for pool in _blas_pools().lib_controllers), default=1)


def mapped(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, entries: int
) -> list[Result]:
    """`work` on every item, where the whole job touches about `entries` numbers."""
    if threads == 1 or entries < _THREADED_ENTRIES:
        return [work(item) for item in items]
    with one_blas_thread():
        pool = ThreadPoolExecutor(threads)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C waits for one item only


def spans(length: int, most: int) -> list[slice]:
    """Consecutive slices of about equal length, none longer than `most`."""
    count = -(-length // max(most, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
