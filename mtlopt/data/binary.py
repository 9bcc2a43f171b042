"""NumPy's and MATLAB's files, opened without trusting the sizes that they declare."""

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from mtlopt.arrays import Array, Matrix

#: The most memory, in bytes, that a model or an instance may ask for beyond its size on disk.
MOST_GROWTH = 2_000_000_000
#: What zipfile, json, NumPy and SciPy raise between them on a damaged file.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)

# From MathWorks' "MAT-File Format": the types of data elements, and the classes of arrays.
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_ARRAY, _COMPRESSED = 14, 15
_CELL, _STRUCT, _OBJECT, _CHARACTERS, _SPARSE, _LAST_NUMERIC = 1, 2, 3, 4, 5, 15
_COMPLEX = 0x800
# How Octave's text format, which is its default, and its binary one begin.
_OCTAVE = (b"# Created by Octave", b"# name: ", b"Octave-1-")


def npy_array(content: bytes) -> Array:
    """The array in a `.npy` file, which must hold all that its header declares."""
    file, npy = io.BytesIO(content), np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except Exception as error:  # NumPy lets through whatever Python's own parsers raise
        raise ValueError(f"an array's header is damaged: {error}") from None
    size = math.prod(shape) * max(dtype.itemsize, 1)
    if not dtype.hasobject and size > len(content):
        raise ValueError(f"an array declares the shape {shape}, but has {len(content)} bytes")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def npz_arrays(archive: zipfile.ZipFile) -> dict[str, Array]:
    """The arrays in an archive, by name. Reading a member whole checks its CRC first."""
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): npy_array(archive.read(name)) for name in names}


def check_growth(archive: zipfile.ZipFile, size_on_disk: int) -> None:
    """Refuse an archive that unpacks to much more than it is."""
    size = sum(member.file_size for member in archive.infolist())
    if size > size_on_disk + MOST_GROWTH:
        raise ValueError(
            f"it unpacks to {size / 1e9:.1f} GB, and may grow by at most {MOST_GROWTH / 1e9:g} GB"
        )


def check_indices(matrix: Matrix) -> None:
    """Refuse a CSR or CSC matrix that would send SciPy's compiled code out of bounds."""
    matrix.check_format(full_check=True)
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # which SciPy skips if the last is 0 or less
        raise ValueError("a sparse matrix's offsets must never fall")


def matlab_arrays(file: IO[bytes], most_growth: float = math.inf) -> dict[str, Any]:
    """The variables of a MAT-file, as SciPy gives them."""
    import scipy.io

    content = file.read()
    if content.startswith(_OCTAVE):
        raise ValueError("it is in one of Octave's own formats: save with -v7")
    try:
        if scipy.io.matlab.matfile_version(io.BytesIO(content))[0] == 1:
            _check_variables(content, most_growth)
        variables = scipy.io.loadmat(io.BytesIO(content))
    except NotImplementedError:
        raise ValueError("it is a version 7.3 MAT-file: save it with save(..., '-v7')") from None
    except Exception as error:  # SciPy's reader has no one error for damage
        raise ValueError(f"it is not a sound MAT-file ({error})") from None
    return {name: _sound(x) for name, x in variables.items() if not name.startswith("__")}


def _check_variables(content: bytes, most_growth: float) -> None:
    """SciPy's compiled reader trusts each element's type and size, and crashes on a wrong one."""
    order = "<" if content[126:128] == b"IM" else ">"
    for kind, body in _elements(memoryview(content)[128:], order, padded=False):
        if kind == _COMPRESSED:
            size = struct.unpack(f"{order}2I", zlib.decompressobj().decompress(body, 8))[1]
            if (most_growth := most_growth - size + len(body)) < 0:
                raise ValueError(f"it unpacks to over {MOST_GROWTH / 1e9:g} GB more than it is")
            body = memoryview(zlib.decompressobj().decompress(body, size + 8))[8:]
        _check_array(body, order)


def _elements(rest: memoryview, order: str, *, padded: bool) -> Iterator[tuple[int, memoryview]]:
    """Each element's type and data. Up to four bytes of data may share the tag's eight."""
    while len(rest) >= 8:
        kind, size = struct.unpack_from(f"{order}2I", rest)
        if kind >> 16:
            yield kind & 0xFFFF, rest[4 : 4 + (kind >> 16)]
            size = 0
        elif size > len(rest) - 8:
            raise ValueError(f"an element declares {size} bytes, but {len(rest) - 8} are left")
        else:
            yield kind, rest[8 : 8 + size]
        rest = rest[8 + size + (-size % 8 if padded else 0) :]


def _check_array(body: memoryview, order: str) -> None:
    """An array is its flags, its shape and its name, and then its numbers or its inner arrays."""
    if not (elements := list(_elements(body, order, padded=True))):
        return
    kinds = [kind for kind, _ in elements]
    flags = struct.unpack(f"{order}2I", elements[0][1])[0]
    if not set(kinds) <= {*_PLAIN_TYPES, _ARRAY}:
        raise ValueError("an element is of no known type")
    if (array_class := flags & 0xFF) <= _LAST_NUMERIC:
        shape = tuple(np.frombuffer(elements[1][1], f"{order}i4").tolist())
        if array_class in (_CELL, _STRUCT, _OBJECT):
            held = kinds.count(_ARRAY) or array_class != _CELL  # a struct may have no fields
        else:
            n_parts = (3 if array_class == _SPARSE else 1) + bool(flags & _COMPLEX)
            if _ARRAY in kinds or len(kinds) < 3 + n_parts:
                raise ValueError("an array lacks its numbers")
            held = max(len(elements[3][1]), array_class == _CHARACTERS)
        if array_class != _SPARSE and math.prod(shape) > held:
            raise ValueError(f"an array declares the shape {shape}, which it does not hold")
    for kind, inner in elements:
        if kind == _ARRAY:
            _check_array(inner, order)


def _sound(value: Any) -> Any:
    """Check a variable's sparse matrices, in cells and structs too."""
    if sp.issparse(value) and value.format == "csc":
        check_indices(value)
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        for part in [value[name] for name in value.dtype.names or ()] or value.flat:
            _sound(part)
    return value
