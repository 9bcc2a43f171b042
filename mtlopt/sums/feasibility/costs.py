"""About how long a proposal's repair and check take. It plans time, and no bound rests on it."""

import math

import scipy.sparse as sp

from mtlopt.linalg.designs import Design
from mtlopt.sums.form import Form

# Seconds on one thread: for each entry of a variable, and of a summand's argument.
_PER_VARIABLE, _PER_ARGUMENT = 4e-8, 1e-7
# For each multiplication of a sparse product and of a dense one, and for reading a dense X.
_PER_SPARSE, _PER_DENSE, _PER_READ = 4e-9, 2e-10, 6e-9
# For each multiplication of the Gram matrix from which singular values are bounded.
_PER_GRAM = 1.1e-10


def seconds_to_judge(form: Form) -> float:
    seconds = _PER_VARIABLE * sum(map(math.prod, form.shapes.values()))
    for summand in form.summands:
        shape = summand.argument.shape
        seconds += _PER_ARGUMENT * math.prod(shape)
        if summand.function.spectral:
            seconds += _PER_GRAM * math.prod(shape) * min(shape)
        for outer, _ in (route for node in summand.argument.nodes() for route in node.routes):
            if isinstance(outer, Design) and not sp.issparse(X := outer.distinct_rows):
                seconds += _PER_DENSE * outer.nonzeros + _PER_READ * X.size
            else:
                seconds += _PER_SPARSE * outer.nonzeros
    return seconds
