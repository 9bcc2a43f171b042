"""Users' text as a terminal may show it, and numbers as JSON may hold them."""

import math
import re
from typing import Any

# What a terminal would obey, and what reorders the text around it.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def visible(name: object) -> str:
    """As text, with its control characters spelt out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(name))


def visible_lines(text: object) -> str:
    return "\n".join(map(visible, str(text).split("\n")))


def for_json(value: Any) -> Any:
    """With None for each number that is not finite, in dicts and lists too."""
    if isinstance(value, dict):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(for_json, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
