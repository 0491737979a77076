"""HTML pages that stand alone: no scripts, and nothing fetched."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cry_experiments.reports.tables import format_cell


def inline_png(image: bytes) -> str:
    return f"data:image/png;base64,{b64encode(image).decode()}"


_templates = Environment(
    loader=PackageLoader("cry_experiments.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["inline"] = inline_png
_templates.filters["cell"] = format_cell


def render_template(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html.j2").render(values)


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    images: Sequence[bytes] = ()
    side_by_side: bool = False
    """Whether the images share a row, as far as the page is wide enough."""


def render_page(
    title: str, sentence: str, notes: Sequence[str], sections: Sequence[Section], good: bool | None = None
) -> str:
    """The sentence is shown as `good` news, as a warning if it isn't, or plainly if it is neither."""
    return render_template("tables", title=title, sentence=sentence, notes=notes, sections=sections, good=good)
