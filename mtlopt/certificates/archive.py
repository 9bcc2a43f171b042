"""The container: a zip of one JSON document, and the bytes of the arrays that it names."""

import json
import os
import zipfile
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix
from mtlopt.atomic import replacing
from mtlopt.recheck.archive import ARRAYS, DOCUMENT, FORMAT, MOST_DOCUMENT_BYTES, VERSION
from mtlopt.recheck.arithmetic import MOST_ENTRIES

Document = dict[str, Any]


def refuse_past(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(
            f"the certificate would be too large to recheck: it needs {count:,} {what}, and the "
            f"limit is {limit:,}"
        )


def sparse(matrix: Matrix) -> Document:
    entries = sp.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return {
        "shape": list(entries.shape),
        "rows": entries.row,
        "columns": entries.col,
        "values": entries.data.astype(float),
    }


def write(document: Document, path: str | os.PathLike[str]) -> None:
    """The same document gives the same bytes."""
    arrays, entries, size = [], 0, 0

    def placed(item: Any) -> Any:
        nonlocal entries, size
        if isinstance(item, np.generic):
            return item.item()
        kind = "float64" if item.dtype.kind == "f" else "int64"
        entries += int(np.prod(np.maximum(item.shape, 1)))
        refuse_past(entries, MOST_ENTRIES, "numbers")
        arrays.append(item.astype(np.dtype(kind).newbyteorder("<"), copy=False))
        size += 8 * item.size
        return {"type": kind, "shape": item.shape, "offset": size - 8 * item.size}

    whole = {"format": FORMAT, "version": VERSION} | document
    text = json.dumps(whole, default=placed, allow_nan=False).encode()
    refuse_past(len(text), MOST_DOCUMENT_BYTES, "bytes of JSON")
    members = {DOCUMENT: text, ARRAYS: b"".join(array.tobytes() for array in arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
