"""What a cell of text means: a number, a missing value, a label or a word."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from mtlopt.arrays import Array
from mtlopt.data.encoding import category_text
from mtlopt.data.readers.read_options import Layout

#: Among numbers these all mean "missing". Among words only "?" does, since "NA" may be a name.
MISSING = frozenset({"", "?", "na", "n/a", "nan", "null", "none", "#n/a", "."})
#: Stands in a workbook's cell for a formula that has no stored result.
UNCALCULATED = "=(never calculated)"

_NUMBER = re.compile(
    r"[+-]?((\d++\.?\d*+|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.IGNORECASE | re.ASCII
)
# Marks that name no task, and those that name none where the others are numbered.
_NO_NAME = re.compile(r"[-.\u2013\u2014?*]+|#N/A|N/A|n/a|NaN|NULL|<NA>|\\N")
_NO_NUMBER = re.compile(r"\W+|\.[a-z_]|n\.a\.|nat|missing", re.IGNORECASE)
_INTEGER = re.compile(r"([+-]?\d+)(\.0*)?", re.ASCII)
_TRUTHS = {"false": 0.0, "true": 1.0}
_PLAIN = Layout()


def number(text: str, layout: Layout = _PLAIN) -> float | None:
    """The number that `text` spells, or None."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if layout.thousands and layout.thousands in text:
        mark, point = re.escape(layout.thousands), re.escape(layout.decimal)
        if not re.fullmatch(rf"[+-]?\d{{1,3}}({mark}\d{{3}})+({point}\d*)?", text):
            return None
        text = text.replace(layout.thousands, "")
    if layout.decimal != ".":
        if "." in text:
            return None
        text = text.replace(layout.decimal, ".")
    return float(text) if _NUMBER.fullmatch(text) else None


def integer(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return int(match[1]) if match else None


def as_text(values: Iterable[Any]) -> Array:
    """Stripped text, with None for missing values."""
    texts = (category_text(value) for value in values)
    return np.array([None if text == "?" else text for text in texts], dtype=object)


def typed(values: Array, layout: Layout = _PLAIN) -> Array:
    """A column as numbers (NaN where missing) if it is all numbers, and otherwise as text."""
    if values.dtype.kind in "biuf":
        return values
    texts = as_text(values)
    meanings: dict[str | None, float | None] = {None: np.nan}
    for value, text in zip(values, texts, strict=True):
        if text not in meanings:
            # A spreadsheet's own numbers know nothing of the decimal mark in its text.
            parsed = number(text, layout if isinstance(value, str) else _PLAIN)
            word = text.lower()
            meanings[text] = np.nan if word in MISSING else _TRUTHS.get(word, parsed)
            if meanings[text] is None:
                return texts
    return np.array([meanings[text] for text in texts], dtype=float)


def first_word(texts: Iterable[str | None], layout: Layout) -> str:
    """The first text that keeps a column from being numbers."""
    return next(x for x in texts if x and x.lower() not in MISSING and number(x, layout) is None)


def integer_labels(texts: Iterable[str]) -> dict[str, int]:
    """The texts that spell integers; none of them if two, such as "1" and "01", would merge."""
    found = {text: value for text in texts if (value := integer(text)) is not None}
    spellings = {text.partition(".")[0] for text in found}
    return found if len(set(found.values())) == len(spellings) else {}


def missing_marks(labels: Iterable[str | None]) -> set[str]:
    """Those of a task column's labels that only say that the task is not known."""
    different = {text for text in labels if text is not None}
    words = {text for text in different if integer(text) is None}
    marks = {text for text in words if _NO_NAME.fullmatch(text)}
    if words < different:
        wider = marks | {x for x in words if x.lower() in MISSING or _NO_NUMBER.fullmatch(x)}
        marks = wider if wider == words else marks
    # Among "+" and "-", a dash is a name like the rest.
    return marks if all(re.search(r"\w", text) for text in different - marks) else set()


def as_labels(texts: Iterable[str], known: Iterable[Any] = ()) -> Array:
    """Task labels: those of the `known` tasks, else integers if every text spells one."""
    texts = list(texts)
    different = set(texts)
    if known := list(known):
        # macOS spells a file's accents as separate characters, and most editors do not.
        by_text = {normalize(form, str(x)): x for form in ("NFD", "NFC") for x in known}
        by_text |= {str(name): name for name in known}
        # Among numbered tasks, a new number is a number too.
        new = integer_labels(different) if all(isinstance(x, int) for x in known) else {}
        plain = {text: text if (n := integer(text)) is None else str(n) for text in different}
        meaning = {
            text: by_text.get(text, by_text.get(plain[text], new.get(text, text)))
            for text in different
        }
        return np.array([meaning[text] for text in texts], dtype=object)
    integers = integer_labels(different)
    return np.array(
        [integers[text] for text in texts] if len(integers) == len(different) else texts
    )
