"""What every plot shares: its style, and text that any class name can pass through."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

import matplotlib as mpl
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

BLUE = "#1f66a8"
ORANGE = "#d9731a"
GREEN = "#3a9a5b"
RED = "#b8383b"
PURPLE = "#8659b5"
GREY = "#8a8f98"

ImageFormat = Literal["png", "svg"]


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """Open a figure of this size in inches, in the reports' style. Render it before the block ends."""
    style = {
        "text.parse_math": False,
        "font.family": "DejaVu Sans",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "svg.fonttype": "none",  # text stays text
        "svg.hashsalt": "cry",  # the same figure gives the same file
    }
    with mpl.rc_context(style):  # type: ignore[arg-type]
        yield Figure(figsize=(width, height), dpi=120, layout="constrained")


def render_figure(figure: Figure, image_format: ImageFormat) -> bytes:
    """Return the figure as the content of an image file. Call this while its `canvas` is open."""
    buffer = io.BytesIO()
    if image_format == "png":
        FigureCanvasAgg(figure).print_png(buffer)  # `savefig` would draw the figure twice
    else:
        figure.savefig(buffer, format=image_format, dpi=300, metadata={"Date": None})
    return buffer.getvalue()


def render_png(figure: Figure) -> bytes:
    """Return the figure as a PNG. Call this while its `canvas` is open."""
    return render_figure(figure, "png")


def put_legend_below(axes: Axes) -> None:
    """Put the legend under the label of the x axis, where no line can cross it."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=2, columnspacing=1)


def format_label(name: str, max_length: int = 32) -> str:
    """Return a name as a plot can show it: in the letters of its font, and shortened in the middle if it is long."""
    if not set(map(ord, name)) <= _glyphs():
        name = anyascii(name)  # or it would be a row of boxes
    if len(name) <= max_length:
        return name
    half = max_length // 2
    return f"{name[:half]}…{name[1 - half :]}"


@cache
def _glyphs() -> set[int]:
    return set(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())
