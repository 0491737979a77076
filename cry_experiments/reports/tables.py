"""Tables whose cells may be estimates: as text, as CSV and as LaTeX."""

import re

import pandas as pd

from cry_experiments.common.text import format_csv
from cry_experiments.evaluation.intervals import Estimate

_LATEX = {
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
    "²": r"\textsuperscript{2}",
    "–": "--",
}
_ROWS_ON_A_PAGE = 40


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return "–" if pd.isna(value) else f"{value:z.3f}"
    return str(value)


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Gives every cell as text. A column of estimates says in its heading what its brackets hold."""

    def text(value: object) -> str:
        if not isinstance(value, Estimate):
            return format_cell(value)
        return format_cell(value.value) if pd.isna(value.low) else "{:z.3f} ({:z.3f} to {:z.3f})".format(*value)

    return table.map(text).rename(columns={name: f"{name} (95% interval)" for name in _of_estimates(table)})


def as_csv(table: pd.DataFrame) -> str:
    return format_csv(split_estimates(table))


def split_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Gives the table with three columns of numbers for each column of estimates."""
    columns, estimates = {}, _of_estimates(table)
    for name, cells in table.items():
        if name not in estimates:
            columns[name] = cells.tolist()
            continue
        triples = [cell if isinstance(cell, Estimate) else (cell, None, None) for cell in cells]
        columns |= dict(zip((name, f"{name} low", f"{name} high"), zip(*triples, strict=True), strict=True))
    return pd.DataFrame(columns)


def as_latex(table: pd.DataFrame) -> str:
    """Gives a `tabular` for the booktabs package, or a `longtable` if it would not fit on a page."""
    shown, long = format_table(table), len(table) > _ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    alignment = "".join("r" if kind.kind in "iuf" else "l" for kind in table.dtypes)
    heading, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (shown.columns, *shown.to_numpy()))
    lines = [
        rf"% Needs \usepackage{{booktabs{',longtable' * long}}} and \usepackage[T1]{{fontenc}}.",
        rf"\begin{{{environment}}}{{{alignment}}}",
        *(r"\toprule", heading, r"\midrule" + r" \endhead" * long, *rows, r"\bottomrule"),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _of_estimates(table: pd.DataFrame) -> list[str]:
    return [name for name, cells in table.items() if any(isinstance(cell, Estimate) for cell in cells)]


def _escaped(text: str) -> str:
    # Two hyphens would become a dash, and a backquote after ! or ? would turn that over.
    apart = re.sub(r"(?<=-)(?=-)|(?<=[!?])(?=`)", "\0", " ".join(text.split()))
    return apart.translate(str.maketrans(_LATEX | {"\0": "{}"}))
