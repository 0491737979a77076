"""HTML pages that stand alone: they have no scripts, and fetch nothing. Their templates are in `templates`."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cry_experiments.reports.tables import format_cell


@dataclass(frozen=True)
class Section:
    """A part of a page: a heading, and under it any text, PNG images and table.

    Attributes:
        side_by_side: Whether the images share a row, as far as the page is wide enough.
    """

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    images: Sequence[bytes] = ()
    side_by_side: bool = False


def render_page(
    title: str, sentence: str, notes: Sequence[str], sections: Sequence[Section], good: bool | None = None
) -> str:
    """Return a page that states its finding in a sentence, lists the notes, and then has the sections.

    The sentence is shown as good news if `good` is True, as a warning if it is False, and plainly if it is None.
    """
    return render_template("tables", title=title, sentence=sentence, notes=notes, sections=sections, good=good)


def render_template(template: str, **values: object) -> str:
    """Fill in the template of this name."""
    return _templates.get_template(f"{template}.html.j2").render(values)


def inline_png(image: bytes) -> str:
    """Return a PNG as a data URI, for the `src` of an image."""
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
