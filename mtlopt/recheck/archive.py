"""Reading a certificate: a zip of one JSON document, and the bytes of the arrays that it names."""

import json
import math
import os
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from flint import arb

from .arithmetic import MOST_ENTRIES, Balls, exact, zeros
from .verdicts import Damaged, expect, within

FORMAT, VERSION = "mtlopt certificate", 1
DOCUMENT, ARRAYS, MOST_DOCUMENT_BYTES = "certificate.json", "arrays.bin", 16 * 2**20
Spec = dict[str, Any]
Shape = tuple[int, ...]


def read(path: str | os.PathLike[str]) -> Spec:
    """The document, with each array in its place."""
    with Path(path).open("rb") as file:
        try:
            content = parsed(*_members(file))
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
            raise Damaged(f"its zip archive is damaged: {error}") from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"its {DOCUMENT} is not JSON: {error}") from None
    expect(isinstance(content, dict) and content.get("format") == FORMAT, "it is not a certificate")
    version = content["version"]
    expect(version == VERSION, f"it has version {version!r}, and this checker reads {VERSION}")
    return content


def _members(file: IO[bytes]) -> list[bytes]:
    """Sizes are refused before anything is unpacked, and no more is unpacked than was declared."""
    file.seek(max(file.seek(0, os.SEEK_END) - 42, 0))
    tail = file.read()  # where a zip64 locator would be, and then the record that ends a zip
    expect(len(tail) == 42 and tail[20:24] == b"PK\5\6", "it is not a certificate, or is cut short")
    is_small = tail[:4] != b"PK\6\7" and int.from_bytes(tail[32:36], "little") <= 1024
    expect(is_small, "it is not a certificate: its zip directory is too large")
    with zipfile.ZipFile(file) as archive:
        is_ours = sorted(archive.namelist()) == [ARRAYS, DOCUMENT]
        expect(is_ours, f"it is not a certificate, which holds {DOCUMENT} and {ARRAYS} alone")
        members = archive.getinfo(DOCUMENT), archive.getinfo(ARRAYS)
        for member, limit in zip(members, (MOST_DOCUMENT_BYTES, 8 * MOST_ENTRIES), strict=True):
            within(member.file_size, limit, f"bytes in {member.filename}")
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            expect(is_plain and not member.flag_bits & 1, "it is encrypted, or not deflated")
        return [archive.open(member).read(member.file_size + 1) for member in members]


def parsed(document: bytes, data: bytes) -> Any:
    """An affine function's `size` counts toward the limit too, since it needs no data."""
    entries = 0

    def with_arrays(pairs: list[tuple[str, Any]]) -> Any:
        nonlocal entries
        expect(len(item := dict(pairs)) == len(pairs), "it repeats a key")
        is_array = item.keys() == {"type", "shape", "offset"}
        sizes = [item["offset"], *item["shape"]] if is_array else [0, item.get("size", 0)]
        expect(all(type(n) is int and n >= 0 for n in sizes), "a size is no natural number")
        entries += math.prod(max(n, 1) for n in sizes[1:33])
        within(entries, MOST_ENTRIES, "numbers")
        if not is_array:
            return item
        kind = {"float64": "<f8", "int64": "<i8"}[item["type"]]
        return np.ndarray(item["shape"], kind, data, item["offset"])

    return json.loads(document, object_pairs_hook=with_arrays)


def floats(given: Any) -> Any:
    is_real = (array := np.asarray(given)).dtype.kind in "if" and np.isfinite(array).all()
    expect(is_real, "it holds a number that is not finite")
    return array.astype(float)


def balls(given: Any, shape: Shape | None = None) -> Balls:
    """Floats as exact balls, broadcast to a shape if one is given."""
    return np.broadcast_to(exact(floats(given)), np.shape(given) if shape is None else shape)


def number(given: Any) -> arb:
    return balls(given, ()).item()


def count(given: Any) -> int:
    expect(type(given) is int and given > 0, "it holds a count that is no positive integer")
    return given


def nonnegative(given: Any, shape: Shape | None = None) -> Balls:
    expect(floats(given) >= 0, "it holds a negative weight, so its problem is not convex")
    return balls(given, shape)


def summed(parts: list[Any], size: int) -> Balls:
    """A file gives a vector more digits than a float has as a sum of several."""
    return sum((balls(part).reshape(size) for part in parts), zeros(size))


def indices(given: Any, end: int, *, distinct: bool = False) -> Any:
    """Positions among so many."""
    is_index = (array := np.asarray(given)).dtype.kind == "i" and (array >= 0) & (array < end)
    expect(is_index, f"it holds an index that is not one of 0 to {end - 1}")
    is_list = not distinct or np.unique(array).shape == array.shape
    expect(is_list, "it repeats an index, or holds a table of them in place of a list")
    return array


def tree(spec: Spec, size: int) -> tuple[Any, Any]:
    """Each node's parent, and each task's node. Node 0 is the root, and parents come first."""
    parent = indices(spec["parents"], size).reshape(size)
    expect(parent[1:] < np.arange(1, size), "its tree lists a node before its parent")
    return parent, indices(spec["nodes"], size)
