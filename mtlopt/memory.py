"""Refusing, before any work, a problem whose coefficients cannot fit in memory."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

# The leanest solves hold 12 to 14 dense copies at once: iterates, duals and the check's own.
_COPIES = 12
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def require_memory(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """For the dense coefficients of these shapes, by name."""
    needed = 8 * _COPIES * sum(map(math.prod, shapes.values()))
    if needed > (available := memory_bytes()):
        name = max(shapes, key=lambda each: math.prod(shapes[each]))
        size = " x ".join(f"{side:,}" for side in shapes[name])
        raise ValueError(
            f"the problem cannot fit in memory: {name} is {size} and is held dense, so a solve "
            f"needs at least {needed / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB. "
            "Drop the features that no row uses, hash into fewer, or fit fewer tasks at a time"
        )


def require_bytes(needed: float, cause: str, remedy: str) -> None:
    if needed > (available := memory_bytes()):
        raise ValueError(
            f"the problem cannot fit in memory: {cause}, which takes at least "
            f"{needed / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB. {remedy}"
        )


def memory_bytes() -> float:
    """The most that this process could ever hold; infinite where the system does not say."""
    with suppress(ImportError):  # Windows has no such limit
        import resource

        if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            return min(own, _system_bytes())
    return _system_bytes()


@cache
def _system_bytes() -> float:
    return min((limit for limit in _system_limits() if limit > 0), default=math.inf)


def _system_limits() -> Iterator[int]:
    with suppress(AttributeError, OSError, ValueError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            yield int(Path(file).read_text(encoding="ascii"))
