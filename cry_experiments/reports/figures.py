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

BLUE, ORANGE, GREY = "#1f66a8", "#d9731a", "#8a8f98"
ImageFormat = Literal["png", "svg"]


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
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
    """Must be called while the figure's canvas is open."""
    buffer = io.BytesIO()
    if image_format == "png":
        FigureCanvasAgg(figure).print_png(buffer)  # `savefig` would draw the figure twice
    else:
        figure.savefig(buffer, format=image_format, dpi=300, metadata={"Date": None})
    return buffer.getvalue()


def render_png(figure: Figure) -> bytes:
    return render_figure(figure, "png")


def put_legend_below(axes: Axes, columns: int = 2) -> None:
    """Puts the legend under the label of the x axis, where no line can cross it."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=columns, columnspacing=1)


def format_label(name: str, longest: int = 32) -> str:
    """A name in a script that the plots' font lacks is transliterated, so that it isn't a row of boxes."""
    name = name if set(map(ord, name)) <= _glyphs() else anyascii(name)
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"


@cache
def _glyphs() -> set[int]:
    return set(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())
