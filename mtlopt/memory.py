"""Refusing, before any work, a problem that cannot fit in memory."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

# The leanest solves hold 12 to 14 dense copies of the coefficients at once, and as many of the
# predictions: iterates, duals and the check's own. A loss that is not squared takes 22 or more.
COPIES, COPIES_UNLESS_SQUARED = 12, 20
# So many of those copies cover every target, fitted or not.
_OF_TARGETS = 3
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_FEWER_TASKS = "fit fewer tasks at a time"


def require_memory(shapes: Mapping[str, tuple[int, ...]], beside: float = 0.0) -> None:
    """For the dense coefficients of these shapes, by name, beside so many other bytes."""
    if shapes:
        name = max(shapes, key=lambda each: math.prod(shapes[each]))
        require_bytes(
            8 * COPIES * sum(map(math.prod, shapes.values())) + beside,
            f"{name} is {_size(shapes[name])} and is held dense",
            f"Drop the features that no row uses, hash into fewer, or {_FEWER_TASKS}",
        )


def require_predictions(shape: tuple[int, ...], copies: int = COPIES, share: float = 1.0) -> float:
    """For targets of this shape, zeros too, of which that share is fitted. It returns the bytes."""
    needed = 8 * math.prod(shape) * (_OF_TARGETS + share * (copies - _OF_TARGETS))
    remedy = f"Take fewer rows, or {_FEWER_TASKS}, as with Tasks(X, Y[:, :100])"
    require_bytes(needed, f"its {_size(shape)} predictions are held dense", remedy)
    return needed


def require_bytes(needed: float, cause: str, remedy: str) -> None:
    if needed > (available := memory_bytes()):
        raise ValueError(
            f"the problem cannot fit in memory: {cause}, so it needs at least "
            f"{needed / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB. {remedy}"
        )


@contextmanager
def refusing_if_exhausted() -> Iterator[None]:
    """The sizes above are the least that a solve takes, so one that passes may still run out."""
    try:
        yield
    except MemoryError as error:
        cause = str(error) or "an allocation failed"
        raise ValueError(
            f"the problem cannot fit in memory: it used up {memory_bytes() / 1e9:,.1f} GB "
            f"({cause}). Take fewer rows or features, or {_FEWER_TASKS}"
        ) from None


def _size(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{side:,}" for side in shape)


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
