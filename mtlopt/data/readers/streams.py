"""Opening a file that may be compressed, and naming it when it cannot be read."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mtlopt.arrays import preview
from mtlopt.errors import OptionError, option

_COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_EXTRAS = {"openpyxl": "xlsx", "pyreadstat": "spss", "rdata": "r"}
# The bytes that tell text from other files. A zip's member shows no more at once.
_OPENING = 512
# What the parsers and the decompressors raise between them on a damaged file.
_DAMAGE = (
    ValueError,
    LookupError,
    OverflowError,
    EOFError,
    OSError,
    NotImplementedError,
    SyntaxError,
    csv.Error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def inner_name(path: Path) -> Path:
    """The name of what a file holds: `a.csv` for `a.csv.gz`, and for a zip archive of `a.csv`."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive).filename)
    return Path(path.stem if path.suffix.lower() in _COMPRESSIONS else path.name)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed as its suffix says."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive)) as member:
            yield member
    else:
        with _COMPRESSIONS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """A decompressed file, for a library that takes only a path."""
    if path.suffix.lower() not in (*_COMPRESSIONS, ".zip"):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with opened(path) as file, (plain := Path(folder, "unpacked")).open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield plain


@contextmanager
def opened_text(path: Path, encoding: str, **options: Any) -> Iterator[IO[str]]:
    file: Any
    with opened(path) as file:
        if _is_binary(file.peek(_OPENING)[:_OPENING], encoding):
            raise ValueError(
                "it is not text: save it as CSV, or give a file of Excel, Parquet, Stata, SPSS, "
                "SAS, R, MATLAB or NumPy its usual suffix, such as .xlsx or .dta"
            )
        with io.TextIOWrapper(file, encoding, **options) as text:
            yield text


def _is_binary(opening: bytes, encoding: str) -> bool:
    """Only UTF-16 and UTF-32 put zeros in text. Control characters are rare beside other bytes."""
    is_wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    if is_wide or opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    is_utf8 = "\ufffd" not in opening.decode(errors="replace")[:-1]  # the last may be cut short
    return b"\0\0" in opening or not (is_utf8 or re.search(rb"[\2-\7]", opening) is None)


def text_of(path: Path, encoding: str) -> str:
    with opened_text(path, encoding) as file:
        return file.read()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a parser's complaint into a ValueError that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise OptionError(
            f"cannot read {path} as text ({error}): save it as UTF-8",
            f", or pass its own encoding, such as {option('encoding', 'cp1252')} or "
            f"{option('encoding', 'utf-16')}, or {option('format')} if it is not text",
        ) from None
    except OptionError as error:
        raise OptionError(f"cannot read {path}: {error.cause}", error.remedy) from None
    except ImportError as error:
        extra = next((x for name, x in _EXTRAS.items() if name in str(error)), "parquet")
        raise ImportError(f"reading {path} needs the extra mtlopt[{extra}] ({error})") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(f"cannot read {path}: {str(error).strip()}") from None


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not Path(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise ValueError(f"it holds the files {preview(m.filename for m in members)}: unpack it")
    if members[0].flag_bits & 1:
        raise ValueError("it is encrypted: unpack it")
    return members[0]
