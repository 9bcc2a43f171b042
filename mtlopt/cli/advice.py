"""The library's advice, respelt so that it can be typed at a shell as it is printed."""

import ast
import re
import shlex
from dataclasses import fields

from mtlopt.cli.options import GROUPS, flag

_OPTIONS = "|".join(field.name for group in GROUPS for field in fields(group))
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_VALUE = rf"{_TEXT}|True|False|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
# A quoted name is matched so that it is passed over whole, even if it holds an equals sign.
_KEYWORD = re.compile(
    rf"(?<![\w./-])(?:{_TEXT}|({_OPTIONS})=(?:\[({_TEXT})\]|({_VALUE})|(?![\w=])))"
)
_PHRASES = {
    '{"intercept": "best"}': "--best-intercept",
    'use method="auto"': "use 'mtlopt solve' with its default method",
    "use read_tree": "give it as --tree",
    "read_points opens a point set": "the formulation meb takes a point set",
    "mtlopt.save_instance": "'mtlopt export'",
    "give the task column as an ordered category, such as "
    "pandas.Categorical(task, in_order, ordered=True)": "list them with --order",
    ", or declare them with Tasks(..., names=)": "",
}


def for_the_shell(message: str) -> str:
    """The message, with keyword arguments as options and Python's functions as commands."""
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _KEYWORD.sub(_as_option, message)


def without_keywords(message: str) -> str:
    """A message about a file that no option applies to, less its last advice, which needs one."""
    return re.sub(r", or pass (its own )?(encoding|format)\b.*", "", message)


def _as_option(keyword: re.Match[str]) -> str:
    name, column, value = keyword.groups()
    if name is None:
        return keyword[0]
    if value in ("True", "False", None) and column is None:
        return flag(f"no_{name}" if value == "False" else name)
    text = str(ast.literal_eval(column or value))
    if column and re.fullmatch(r"-?\d+|\d+:\d+|name:.*", text):
        text = f"name:{text}"  # it would pass for a position
    return f"{flag(name)} {shlex.quote(text)}"
