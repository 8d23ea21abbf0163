"""Escape users' names and error texts, so that they stay plain text in each output format.

HTML needs nothing here: Jinja2 escapes it. Rich reads a `str` as markup, so give it `Text(printable(...))`.
"""

import re

from ..text import printable as printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "×": r"$\times$",
    "±": r"$\pm$",
    "µ": r"\textmu{}",
    "−": "$-$",
    "–": "--",
    "…": r"\dots{}",
    "·": r"$\cdot$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "—": "---",
    "’": "'",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these would be read as arguments of the `\\` before them.
    **{character: f"{{{character}}}" for character in "[]*"},
}


def markdown(text: str) -> str:
    """Escape a sentence or a table cell for GitHub's Markdown."""
    # An underscore inside a word is no markup, and names are easier to read without the backslash.
    text = re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text).strip())
    text = re.sub(r"^(\d+)([.)])(?=\s|$)", r"\1\\\2", text)
    text = re.sub(r"^[-+=](?![\d.])", r"\\\g<0>", text)
    # GitHub finds mentions, links and emoji after it has removed backslashes, so these need a joiner.
    return re.sub(r"@(?=\w)|:(?=//|[\w+-]+:)|(?<=www)\.|#(?=\d)", r"\g<0>&#8288;", text)


def markdown_block(text: str) -> str:
    """Put `text` in a fenced block that it cannot close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{printable(text, lines=True)}\n{fence}"


def latex(text: str) -> str:
    """Escape for any LaTeX engine, without packages. A letter that pdfLaTeX may lack becomes its code."""
    escaped = "".join(_LATEX.get(character) or _latin(character) for character in printable(text))
    return re.sub(r"(?<=-)(?=-)", "{}", escaped) if "--" in text else escaped


def csv_field(text: str) -> str:
    """Escape a CSV field, so that a spreadsheet does not run one that starts like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _latin(character: str) -> str:
    known = character.isascii() or ("À" <= character <= "ÿ" and character not in "ÐÞðþ")
    return character if known else f"{{[}}U+{ord(character):04X}{{]}}"
