"""Whether many of Dask's rows are identical, as clicks on a few categories are.

A hash of such rows would put all of a cell's clicks in one fold and its misses in another, and so
make the held-out targets contradict the training ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtlopt.arrays import Array

_SAMPLED, _NOTICEABLE = 4096, 0.01


class Repeats(NamedTuple):
    """Counts within each batch find a few large groups, and a sample of hashes many small ones.

    Attributes:
        in_batches: The rows that repeat an earlier one of their batch.
        hashes: The least distinct ones, which are a uniform sample; with their `counts` in all.
    """

    n_rows: int
    in_batches: int
    hashes: Array
    counts: Array

    @classmethod
    def of(cls, hashes: Array) -> "Repeats":
        distinct, counts = np.unique(hashes, return_counts=True)
        sample = distinct[:_SAMPLED].copy(), counts[:_SAMPLED].copy()
        return cls(len(hashes), len(hashes) - len(distinct), *sample)

    @classmethod
    def merged(cls, parts: Sequence["Repeats"]) -> "Repeats":
        n_rows, in_batches, hashes, counts = zip(*parts, strict=True)
        distinct, index = np.unique(np.concatenate(hashes), return_inverse=True)
        totals = np.bincount(index, np.concatenate(counts))
        return cls(sum(n_rows), sum(in_batches), distinct[:_SAMPLED], totals[:_SAMPLED])

    @property
    def are_many(self) -> bool:
        in_sample = self.counts.sum() > (1 + _NOTICEABLE) * len(self.counts)
        return bool(in_sample or self.in_batches > _NOTICEABLE * self.n_rows)
