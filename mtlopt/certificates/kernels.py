"""A kernel and its samples, as a certificate file holds them."""

import math
from typing import Any

import scipy.sparse as sp

from mtlopt.arrays import Matrix, dense
from mtlopt.certificates.archive import Document, refuse_past, sparse
from mtlopt.linalg import kernels
from mtlopt.recheck.arithmetic import MOST_ENTRIES
from mtlopt.recheck.kernels import MOST_DEGREE


def stated_samples(X: Matrix, kernel: kernels.Kernel) -> Any:
    if sp.issparse(X) and isinstance(kernel, kernels.Linear):
        return sparse(X)
    refuse_past(math.prod(X.shape), MOST_ENTRIES, "numbers")
    return dense(X)


def stated_kernel(kernel: Any) -> Document:
    if type(kernel) not in (kernels.Linear, kernels.RBF, kernels.Polynomial):
        raise ValueError(
            "the kernel is your own function or matrix, and the second checker knows only "
            "Linear, RBF and Polynomial"
        )
    refuse_past(getattr(kernel, "degree", 1), MOST_DEGREE, "for a polynomial's degree")
    return {"kind": type(kernel).__name__.lower()} | vars(kernel)
