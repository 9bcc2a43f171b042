"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def checked_suffix(path: str | os.PathLike[str], name: str, *allowed: str) -> str:
    if (suffix := Path(path).suffix.lower()) not in allowed:
        raise ValueError(f"{name} must end in {' or '.join(allowed)}, not {Path(path).name!r}")
    return suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if all goes well.

    A file that is replaced keeps its permissions, and a link to it stays a link.
    """
    given = Path(path)
    if not given.parent.is_dir():
        raise FileNotFoundError(f"cannot write {given}: there is no folder {given.parent}")
    if given.exists() and not given.is_file():  # a pipe or a device is written to, not replaced
        yield given
        return
    target = given.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mtlopt-") as folder:
        scratch = Path(folder, given.name)
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
