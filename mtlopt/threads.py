"""Keeping thread pools out of each other's way."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    """Run BLAS serially: for small matrices, and beside threads of our own.

    NumPy and SciPy each bring a pool whose idle threads spin, so code that alternates between
    them is slower on two threads than on one.
    """
    return _blas_pools().limit(limits=1)


def blas_threads() -> int:
    """How many threads BLAS may use now, which is also the limit on threads of our own."""
    return min((pool.num_threads for pool in _blas_pools().lib_controllers), default=1)


@cache
def _blas_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
