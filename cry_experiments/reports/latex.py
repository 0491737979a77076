"""LaTeX: text, tables that stay within the page, and one document that holds a report's files.

pdfLaTeX, XeLaTeX and LuaLaTeX all compile it. A word whose letters the engine or its font lacks is transliterated.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd
from anyascii import anyascii
from markdown_it import MarkdownIt

from cry_experiments.reports.pages import format_table

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, a bracket or a star would be read as part of that command.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "²": r"\textsuperscript{2}",
    "–": "--",
    "—": "---",
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "≈": r"$\approx$",
    "≠": r"$\neq$",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
}
_GREEK = {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
"""Transliterated, μg would be mg."""
_OTHER_LETTERS = re.compile(rf"((?:[^ -~¡-ž‘’“”…{re.escape(''.join(_ESCAPES))}]|[ĦħĸĿŀŉŦŧ])+)")
"""Matches what pdfLaTeX's T1 fonts lack."""
_DOUBLE_SIGN = re.compile(r"(?<=([-,]))(?=\1)")
"""Two hyphens would become a dash, and two commas a quotation mark."""
_MAX_WORD_LENGTH = 18

_DEFINITIONS = r"""\providecommand{\unicodeword}[3]{\ifdefined\Umathchar\iffontchar\font#1 #2\else#3\fi\else#3\fi}%
\providecommand{\fitpage}[1]{\noindent\sbox0{#1}\ifdefined\resizebox
  \ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi
  \ifdim\dimexpr\ht0+\dp0>0.88\textheight\sbox0{\resizebox*{!}{0.88\textheight}{\usebox0}}\fi
  \else\ifdim\wd0>\linewidth\sbox0{\tiny\tabcolsep=2pt #1}\fi\fi\usebox0}%"""
_PREAMBLE = r"""% Compile with pdflatex, or with xelatex to keep names in other scripts as they are written.
\documentclass[a4paper]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{lmodern}
\else
  \usepackage{fontspec}
  \IfFontExistsTF{DejaVu Serif}{\setmainfont{DejaVu Serif}[Scale=0.88]}
    {\IfFontExistsTF{Times New Roman}{\setmainfont{Times New Roman}}{}}
\fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\raggedright
\raggedbottom"""
_MARKDOWN = {
    "heading_open": r"\section*{",
    "heading_close": "}\n",
    "paragraph_close": "\n\n",
    "em_open": r"\emph{",
    "em_close": "}",
    "list_item_open": r"\hangindent=1em ",
}

# Sizes of a table, in characters and in lines.
_PAGE_WIDTH = 112
_MAX_WIDTH = 165
"""Up to this width a table is scaled down. A wider one goes on below, with its first column repeated."""
_GAP = 3
_MIN_WRAPPED_WIDTH = 24
_MAX_LINES = 44
_EMS_PER_CHARACTER = 0.52


class Exhibit(NamedTuple):
    """A titled part of the document: a caption, and then the table `name`.tex, the figure `name`.pdf, or both."""

    name: str
    title: str
    caption: str
    has_table: bool
    has_figure: bool


def render_document(title: str, markdown: str, exhibits: Sequence[Exhibit]) -> str:
    """Return a whole document, which inputs the exhibits' files from its own folder."""
    blocks = [_PREAMBLE, _DEFINITIONS, r"\begin{document}", rf"{{\LARGE {escape_latex(title)}\par}}"]
    blocks.append(_from_markdown(markdown))
    for exhibit in exhibits:
        blocks += [rf"\section*{{{escape_latex(exhibit.title)}}}", escape_latex(exhibit.caption) + r"\par\nopagebreak"]
        if exhibit.has_table:
            blocks.append(rf"{{\small\input{{{exhibit.name}}}\par}}")
        if exhibit.has_figure:
            blocks.append(rf"\fitpage{{\includegraphics{{{exhibit.name}.pdf}}}}\par")
    return "\n".join([*blocks, r"\end{document}"]) + "\n"


def as_latex(table: pd.DataFrame) -> str:
    """Return the table as a `tabular` that is no wider than the line, or as several if it would not fit on a page."""
    is_number = [dtype.kind in "iuf" for dtype in table.dtypes]
    texts = format_table(table)
    widths = _choose_widths(texts)

    blocks = []
    for columns in _split_columns(widths):
        part = texts.iloc[:, columns]
        part_widths = [widths[column] for column in columns]
        part_is_number = [is_number[column] for column in columns]
        blocks += [_tabular(rows, part_widths, part_is_number) for rows in _split_rows(part, part_widths)]
    needs = r"% Needs \usepackage{booktabs,graphicx} and, with pdflatex, \usepackage[T1]{fontenc}."
    return "\n".join([needs, _DEFINITIONS, "\\par\\medskip\n".join(blocks)])


def escape_latex(text: str) -> str:
    """Return LaTeX that prints the text as it is, and that may break a line within a long word."""
    words = []
    for word in unicodedata.normalize("NFC", text).split():
        printable = "".join(filter(str.isprintable, word))
        pieces = textwrap.wrap(printable, 6) if len(printable) > _MAX_WORD_LENGTH else [printable]
        words.append(r"\allowbreak{}".join(map(_escape_word, pieces)))
    return " ".join(words)


def needs_unicode(source: str) -> bool:
    """Return whether pdfLaTeX would transliterate any of this LaTeX."""
    return r"\unicodeword{" in source


def _escape_word(word: str) -> str:
    escaped = ""
    for position, piece in enumerate(_OTHER_LETTERS.split(word)):
        if position % 2 == 0:
            escaped += "{}".join(_translate(signs) for signs in _DOUBLE_SIGN.split(piece)[::2])
        else:
            latin = "".join(_GREEK.get(letter) or _translate(anyascii(letter)) for letter in piece)
            # A font that has the word's last letter in Unicode's order is taken to have them all.
            escaped += rf"\unicodeword{{{ord(max(piece))}}}{{{piece}}}{{{latin}}}"
    return escaped


def _translate(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def _from_markdown(markdown: str) -> str:
    """Convert headings, paragraphs, emphasis and lists."""
    pieces = []
    for block in MarkdownIt().parse(markdown):
        for token in block.children or [block]:
            if token.type == "text":
                pieces.append(re.sub(r"\S+", lambda word: escape_latex(word[0]), token.content))
            else:
                pieces.append(_MARKDOWN.get(token.type, ""))
    return "".join(pieces)


def _choose_widths(texts: pd.DataFrame) -> list[int]:
    """Return each column's width in characters. Headings are wrapped first, and then the longest cells."""
    cells = [max(map(len, column), default=0) for _, column in texts.items()]
    headings = [str(name) for name in texts.columns]
    room = _PAGE_WIDTH - _GAP * len(cells)

    widths = [max(cell, len(heading)) for cell, heading in zip(cells, headings, strict=True)]
    if sum(widths) <= room:
        return widths
    longest_words = [min(max(map(len, heading.split()), default=1), _MIN_WRAPPED_WIDTH) for heading in headings]
    widths = [max(cell, word) for cell, word in zip(cells, longest_words, strict=True)]
    limit = _PAGE_WIDTH
    while limit > _MIN_WRAPPED_WIDTH and sum(min(width, limit) for width in widths) > room:
        limit -= 1
    return [min(width, limit) for width in widths]


def _split_columns(widths: list[int]) -> Iterator[list[int]]:
    columns = [0]
    for column in range(1, len(widths)):
        if len(columns) > 1 and sum(widths[other] + _GAP for other in [*columns, column]) > _MAX_WIDTH:
            yield columns
            columns = [0]
        columns.append(column)
    yield columns


def _split_rows(texts: pd.DataFrame, widths: list[int]) -> Iterator[pd.DataFrame]:
    start = 0
    lines = 0
    for position, row in enumerate(texts.to_numpy()):
        row_lines = max(len(textwrap.wrap(cell, width)) or 1 for cell, width in zip(row, widths, strict=True))
        if lines and lines + row_lines > _MAX_LINES:
            yield texts[start:position]
            start = position
            lines = 0
        lines += row_lines
    yield texts[start:]


def _tabular(texts: pd.DataFrame, widths: list[int], is_number: list[bool]) -> str:
    alignments = ["r" if right else "l" for right in is_number]
    headings = map(_format_heading, texts.columns, widths, alignments)
    rows = [" & ".join(map(_format_cell, row, widths)) + r" \\" for row in texts.to_numpy()]
    head = [rf"\fitpage{{\begin{{tabular}}{{{''.join(alignments)}}}", r"\toprule", " & ".join(headings) + r" \\"]
    return "\n".join([*head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"]) + "\n"


def _format_heading(name: object, width: int, alignment: str) -> str:
    lines = textwrap.wrap(str(name), width)
    stacked = r"\\".join(map(escape_latex, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{stacked}\end{{tabular}}" if len(lines) > 1 else stacked


def _format_cell(text: str, width: int) -> str:
    if len(text) <= width:
        return escape_latex(text)
    return rf"\parbox[t]{{{_EMS_PER_CHARACTER * width:.1f}em}}{{\raggedright {escape_latex(text)}\strut}}"
