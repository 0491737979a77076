"""The formats of a report: HTML pages, and tables as text and CSV.

A page stands alone: it has no scripts, and fetches nothing. Its templates are in `templates`. A table's cells may be
estimates with intervals.
"""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cry_experiments.common.text import format_csv
from cry_experiments.evaluation.intervals import Estimate


@dataclass(frozen=True)
class Section:
    """A part of a page: a heading, and under it any text, PNG images and table."""

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    images: Sequence[bytes] = ()
    side_by_side: bool = False
    """Whether the images share a row, as far as the page is wide enough."""
    max_columns: int | None = None
    """A table with more columns than this after its first is cut into several, each with that first column."""

    @property
    def tables(self) -> list[pd.DataFrame]:
        """The parts of its table, of about equal width."""
        if self.table is None or len(self.table) == 0:
            return []
        if self.max_columns is None:
            return [self.table]
        columns = np.arange(1, self.table.shape[1])
        parts = np.array_split(columns, math.ceil(len(columns) / self.max_columns))
        return [self.table.iloc[:, [0, *part]] for part in parts]


def render_page(
    title: str, sentence: str, notes: Sequence[str], sections: Sequence[Section], good: bool | None = None
) -> str:
    """Return a page that states its finding in a sentence, lists the notes, and then has the sections.

    The sentence is shown as good news if `good` is True, as a warning if it is False, and plainly if it is None.
    """
    return render_template("tables", title=title, sentence=sentence, notes=notes, sections=sections, good=good)


def render_template(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html.j2").render(values)


def inline_png(image: bytes) -> str:
    """Return a PNG as a data URI, for the `src` of an image."""
    return f"data:image/png;base64,{b64encode(image).decode()}"


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with every cell as text. A column of estimates says in its heading what its brackets hold."""
    headings = {name: f"{name} (95% interval)" for name in _estimate_columns(table)}
    return table.map(_format_with_interval).rename(columns=headings)


def format_cell(value: object) -> str:
    """Return a cell as text. A float has three decimals, and a missing one is a dash."""
    if isinstance(value, float):
        return "–" if pd.isna(value) else f"{value:z.3f}"
    return str(value)


def split_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with three columns of numbers in place of each column of estimates."""
    estimate_columns = _estimate_columns(table)
    columns = {}
    for name, cells in table.items():
        if name in estimate_columns:
            triples = [cell if isinstance(cell, Estimate) else (cell, None, None) for cell in cells]
            columns[name] = [value for value, _, _ in triples]
            columns[f"{name} low"] = [low for _, low, _ in triples]
            columns[f"{name} high"] = [high for _, _, high in triples]
        else:
            columns[name] = cells.tolist()
    return pd.DataFrame(columns)


def as_csv(table: pd.DataFrame) -> str:
    """Return the table as CSV, with the ends of each interval in columns of their own."""
    return format_csv(split_estimates(table))


def _estimate_columns(table: pd.DataFrame) -> list[str]:
    return [name for name, cells in table.items() if any(isinstance(cell, Estimate) for cell in cells)]


def _format_with_interval(value: object) -> str:
    if not isinstance(value, Estimate):
        return format_cell(value)
    if pd.isna(value.low):
        return format_cell(value.value)
    return value.brief("z.3f", "z.3f")


_templates = Environment(
    loader=PackageLoader("cry_experiments.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["inline"] = inline_png
_templates.filters["cell"] = format_cell
