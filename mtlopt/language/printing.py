"""Users' names and indices, as they appear in a formula."""

from typing import Any

import numpy as np

_LATEX_SPECIALS = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
)


def latex_text(text: str) -> str:
    return rf"\text{{{text.translate(_LATEX_SPECIALS)}}}"


def index_text(key: Any) -> str:
    if isinstance(key, slice):
        ends = key.start, key.stop, *([] if key.step is None else [key.step])
        return ":".join("" if end is None else str(end) for end in ends)
    if np.ndim(key):
        return str(key.tolist()) if key.size <= 6 else f"[{key.size} indices]"
    return "..." if key is Ellipsis else str(key)
