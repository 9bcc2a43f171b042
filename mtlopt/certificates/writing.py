"""From a solve's record to its file."""

import math
import os
from collections.abc import Callable

from mtlopt.balls.certificate import ball_document
from mtlopt.certificates.archive import Document, as_read, write
from mtlopt.certificates.record import SolveRecord
from mtlopt.conic.certificate import conic_document
from mtlopt.machines.certificate import machine_document
from mtlopt.recheck.verdicts import Damaged
from mtlopt.subsets.certificate import subset_document
from mtlopt.sums.certificate import sum_document

_WRITERS: dict[str, Callable[..., Document]] = {
    "sum": sum_document,
    "machine": machine_document,
    "ball": ball_document,
    "subset": subset_document,
    "cvxpy": conic_document,
}


def save(record: SolveRecord, path: str | os.PathLike[str]) -> None:
    if (evidence := record.evidence) is None:
        raise ValueError(
            "this solution keeps no data, since it was pickled or is an estimator's: call "
            "save_certificate on what Problem.solve returns"
        )
    if record.family == "partitioned":
        raise ValueError("a certificate holds the rows, but they stay in Dask's partitions")
    if record.family not in _WRITERS:
        raise ValueError(
            "this problem is not convex, and its stages prove no bound that could be rechecked"
        )
    if not math.isfinite(evidence.bound) or not math.isfinite(evidence.objective):
        raise ValueError("there is nothing to certify: the solve ended with an infinite gap")
    claim = {"bound": evidence.bound, "objective": evidence.objective}
    try:
        document = {"claim": claim} | _WRITERS[record.family](*record.problem, evidence)
        as_read(document)  # which applies the checker's own count of numbers
    except Damaged as error:
        raise ValueError(f"the certificate could not be rechecked, as {error}") from None
    write(document, path)
