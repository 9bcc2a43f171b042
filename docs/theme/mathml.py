"""A MkDocs hook that turns the pages' LaTeX into MathML, which browsers draw with no script."""

import html
import re

from math_core import LatexError, LatexToMathML
from mkdocs.exceptions import PluginError

FORMULA = re.compile(r'<(span|div) class="arithmatex">(.*?)</\1>', re.DOTALL)
CONVERTER = LatexToMathML(allow_unreliable_rendering=True)


def on_page_content(content, page, **_):
    def mathml(match):
        tag, latex = match[1], html.unescape(match[2])
        try:
            formula = CONVERTER.convert_with_local_state(latex, displaystyle=tag == "div")
        except LatexError as error:
            raise PluginError(f"{page.file.src_uri}: {error}") from error
        return f'<{tag} class="formula">{formula}</{tag}>'

    return FORMULA.sub(mathml, content)
