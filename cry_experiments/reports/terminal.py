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
"""What a result shows of itself: lines of text, and tables."""


def print_summary(summary: Summary) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    for part in summary:
        if isinstance(part, str):
            console.print(part, style="bold" if isinstance(part, Headline) else None, soft_wrap=True)
        else:
            console.print(_rich_table(part))


def summary_html(summary: Summary) -> str:
    """Return a summary as HTML, for a notebook."""
    blocks = []
    for part in summary:
        if isinstance(part, str):
            weight = "bold" if isinstance(part, Headline) else "normal"
            blocks.append(f'<div style="white-space: pre-wrap; font-weight: {weight}">{escape(part)}</div>')
        else:
            cells = part.map(_format_cell).replace("\n", " ", regex=True)
            blocks.append(cells.to_html(index=False, max_rows=60))
    return "".join(blocks)


def _rich_table(frame: pd.DataFrame) -> Table:
    columns = [Column(name, overflow="fold") for name in frame]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in frame.itertuples(index=False):
        table.add_row(*map(_format_cell, row))
    return table


def _format_cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)
