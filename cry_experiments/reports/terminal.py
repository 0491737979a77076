"""A result's summary, as a terminal or a notebook shows it."""

from collections.abc import Iterable
from html import escape

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table


class Headline(str):
    """A line that is shown in bold."""


Summary = Iterable[str | pd.DataFrame]
"""Lines of text, and tables."""


def print_summary(summary: Summary) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for part in summary:
        if isinstance(part, str):
            console.print(part, style="bold" if isinstance(part, Headline) else None, soft_wrap=True)
            continue
        table = Table(*(Column(name, overflow="fold") for name in part), box=box.SIMPLE_HEAD, pad_edge=False)
        for row in part.itertuples(index=False):
            table.add_row(*map(_cell, row))
        console.print(table)


def summary_html(summary: Summary) -> str:
    def html(part: str | pd.DataFrame) -> str:
        if not isinstance(part, str):
            return part.map(_cell).replace("\n", " ", regex=True).to_html(index=False, max_rows=60)
        weight = "bold" if isinstance(part, Headline) else "normal"
        return f'<div style="white-space: pre-wrap; font-weight: {weight}">{escape(part)}</div>'

    return "".join(map(html, summary))


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
