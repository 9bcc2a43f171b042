"""Users' names, as they appear in a formula."""

_LATEX_SPECIALS = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}"}
)


def latex_text(text: str) -> str:
    return rf"\text{{{text.translate(_LATEX_SPECIALS)}}}"
