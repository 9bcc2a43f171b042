"""Threads of our own, kept out of the way of BLAS's."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

from mtlopt.clock import handed_on

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many entries, starting threads costs more than it saves.
_THREADED_ENTRIES = 1 << 21
# An entry for each open `one_blas_thread`, on any thread.
_serial_sections: list[None] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS serially: for small matrices, and beside threads of our own.

    NumPy and SciPy each bring a pool whose idle threads spin, so code that alternates between
    them is slower on two threads than on one.
    """
    _serial_sections.append(None)
    try:
        with _limited(_blas_pools(), 1):
            yield
    finally:
        _serial_sections.pop()


def serial_if_small(entries: float) -> AbstractContextManager[None]:
    """For steps that each touch so many numbers: an idle thread spins, and slows the busy one."""
    return one_blas_thread() if entries < _THREADED_ENTRIES else nullcontext()


@contextmanager
def one_blas_pool() -> Iterator[None]:
    """Leave NumPy's BLAS its threads, and run SciPy's serially if it is another library."""
    with _limited(_scipy_pools(), 1):
        yield


@contextmanager
def both_blas_pools() -> Iterator[None]:
    """Within `one_blas_pool`, give SciPy's BLAS as many threads as NumPy's has, for one big job."""
    most = max((pool.num_threads for pool in _blas_pools().lib_controllers), default=1)
    with _limited(_scipy_pools(), most):
        yield


def blas_threads() -> int:
    """How many threads BLAS may use now, which is also the limit on threads of our own."""
    if pools := _blas_pools().lib_controllers:
        return max(pool.num_threads for pool in pools)  # `one_blas_pool` may have lowered one
    return 1 if _serial_sections else _allowed_threads()


def mapped(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int, entries: int
) -> list[Result]:
    """`work` on every item, where the whole job touches about `entries` numbers.

    In `work`, `check_time` raises at the caller's deadline, and after an error or Ctrl-C.
    """
    if threads == 1 or entries < _THREADED_ENTRIES:
        return [work(item) for item in items]
    with one_blas_thread():
        dropped = threading.Event()
        pool = ThreadPoolExecutor(threads, initializer=handed_on(dropped))
        try:
            return list(pool.map(work, items))
        finally:
            dropped.set()
            pool.shutdown(cancel_futures=True)


def spans(length: int, most: int) -> list[slice]:
    """Consecutive slices of about equal length, none longer than `most`."""
    count = -(-length // max(most, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def _limited(pools: ThreadpoolController, threads: int) -> AbstractContextManager[object]:
    """Setting a limit takes longer than a small factorisation, so one in force is left alone."""
    is_in_force = all(pool.num_threads == threads for pool in pools.lib_controllers)
    return nullcontext() if is_in_force else pools.limit(limits=threads)


def _allowed_threads() -> int:
    """The limit where BLAS cannot be asked, as Apple's Accelerate cannot."""
    from joblib import cpu_count  # it knows of affinity masks and containers' quotas

    limits = [os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")]
    return min([cpu_count(), *(int(text) for text in limits if text.isdecimal() and int(text))])


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _scipy_pools() -> ThreadpoolController:
    # A wheel keeps its own copy of BLAS in "scipy.libs", or under "scipy/.dylibs".
    files = [pool.filepath for pool in _blas_pools().lib_controllers]
    own = [file for file in files if {"scipy.libs", "scipy"} & set(Path(file).parts[-3:-1])]
    return _blas_pools().select(filepath=own)
