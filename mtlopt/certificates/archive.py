"""The container: a zip of one JSON document, and the bytes of the arrays that it names."""

import json
import os
import zipfile
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Matrix
from mtlopt.atomic import replacing
from mtlopt.recheck.archive import ARRAYS, DOCUMENT, FORMAT, MOST_DOCUMENT_BYTES, VERSION, parsed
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
    members = _members({"format": FORMAT, "version": VERSION} | document)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in zip((DOCUMENT, ARRAYS), members, strict=True):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def as_read(document: Document) -> Document:
    """What the checker would get from a file of it."""
    return parsed(*_members(document))


def _members(document: Document) -> tuple[bytes, bytes]:
    arrays, size = [], 0

    def placed(item: Any) -> Any:
        nonlocal size
        if isinstance(item, np.generic):
            return item.item()
        kind = "float64" if item.dtype.kind == "f" else "int64"
        refuse_past(size := size + item.size, MOST_ENTRIES, "numbers")
        arrays.append(item.astype(np.dtype(kind).newbyteorder("<"), copy=False))
        return {"type": kind, "shape": item.shape, "offset": 8 * (size - item.size)}

    text = json.dumps(document, default=placed, allow_nan=False).encode()
    refuse_past(len(text), MOST_DOCUMENT_BYTES, "bytes of JSON")
    return text, b"".join(array.tobytes() for array in arrays)
