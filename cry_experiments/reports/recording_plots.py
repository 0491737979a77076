"""Pictures of one recording: a timeline of its crying, and its spectrogram with the segments marked."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cry_experiments.common.text import format_duration
from cry_experiments.pipeline.episodes import HOUR, Crying
from cry_experiments.reports.plots import BLUE, GREY, ORANGE, canvas, format_label, render_figure
from feature_store.audio import Span, Stream, rechunk
from feature_store.spectra import log_mel

_SECONDS_IN_A_ROW = 60
_ROWS_ON_A_PAGE = 10
_WINDOW = 512
_HOP = 512
_BANDS = 64
_RANGE_DB = 60
_TICKS_HERTZ = np.array([500, 2000, 6000])
_MEL_BREAK_HERTZ = 700
"""The mel scale is proportional to log(1 + hertz / 700)."""


def plot_crying(name: str, crying: Crying, episodes: list[dict[str, Any]]) -> bytes:
    """Draw a recording's episodes and single cries and, if it is longer than an hour, its crying by the hour.

    Each class among the episodes has a row. Answers that are numbers share one.
    """
    spans_by_label: dict[str, list[tuple[float, float]]] = {}
    for episode in episodes:
        label = episode["label"] if isinstance(episode["label"], str) else "episodes"
        spans_by_label.setdefault(label, []).append((episode["start"], episode["end"]))

    has_hours = crying.seconds > HOUR
    heights = [1.1 + 0.35 * len(spans_by_label)]
    if has_hours:
        heights.append(1.8)

    with canvas(11, 0.4 + sum(heights)) as figure:
        panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _draw_timeline(panels[0], dict(sorted(spans_by_label.items())), crying)
        if has_hours:
            hours = crying.by_hour()
            panels[1].bar(hours["hour"] - 0.5, hours["crying_seconds"] / 60, width=0.9, color=BLUE)
            panels[1].set(xlim=panels[0].get_xlim(), xlabel="Hours from the start", ylabel="Minutes of crying")
            panels[1].xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.suptitle(f"{format_label(name, 40)}: {crying.describe() if crying.cries else 'no cry'}")
        return render_figure(figure)


def plot_spectrograms(stream: Stream, spans: Sequence[Span], title: str) -> Iterator[bytes]:
    """Yield a recording's spectrogram as PNG pages, with a row for each minute and the `spans` shaded."""
    pieces = rechunk(stream, _SECONDS_IN_A_ROW * stream.rate)
    rows = (log_mel(piece, stream.rate, _WINDOW, _HOP, _BANDS) for piece in pieces if len(piece) > _WINDOW)
    start = 0
    while page := list(islice(rows, _ROWS_ON_A_PAGE)):
        yield _plot_page(page, start, spans, stream.rate, title)
        start += _SECONDS_IN_A_ROW * _ROWS_ON_A_PAGE


def _draw_timeline(axes: Axes, spans_by_label: dict[str, list[tuple[float, float]]], crying: Crying) -> None:
    unit_name, unit_seconds = _choose_time_unit(crying.seconds)

    def draw_row(row: int, spans: Sequence[tuple[float, float]], colour: Any, edge: float) -> None:
        bars = [(start / unit_seconds, (end - start) / unit_seconds) for start, end in spans]
        axes.broken_barh(bars, (row - 0.35, 0.7), color=colour, linewidth=edge)  # an edge keeps a short one in sight

    colours = cycle(colormaps["tab10"](range(10)))
    for row, spans in enumerate(spans_by_label.values()):
        draw_row(row, spans, next(colours), edge=0.6)
    draw_row(len(spans_by_label), crying.cries, GREY, edge=0.1)

    names = [*map(format_label, spans_by_label), "single cries"]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, crying.seconds / unit_seconds), xlabel=f"{unit_name} from the start")
    axes.set(ylim=(len(names) - 0.5, -0.5))


def _choose_time_unit(seconds: float) -> tuple[str, float]:
    """Return the name and the length of the unit that suits a recording so long."""
    if seconds > HOUR:
        return "Hours", HOUR
    if seconds > 120:
        return "Minutes", 60
    return "Seconds", 1


def _plot_page(rows: list[np.ndarray], start: float, spans: Sequence[Span], rate: int, title: str) -> bytes:
    loudest = max(row.max() for row in rows)
    shades = {"cmap": "Greys", "vmin": loudest - _RANGE_DB, "vmax": loudest}
    row_seconds = len(rows[0]) * _HOP / rate
    top = math.log1p(rate / 2 / _MEL_BREAK_HERTZ)

    with canvas(min(14, 5 + row_seconds / 2), 0.7 + 1.2 * len(rows)) as figure:
        panels = figure.subplots(len(rows), squeeze=False)[:, 0]
        for index, (axes, row) in enumerate(zip(panels, rows, strict=True)):
            left = start + index * _SECONDS_IN_A_ROW
            right = left + len(row) * _HOP / rate
            extent = (left, right, 0, top)
            axes.imshow(row.T, origin="lower", aspect="auto", extent=extent, interpolation="nearest", **shades)

            bars = [(span.start, span.end - span.start) for span in spans if span.end > left and span.start < right]
            axes.broken_barh(bars, (0, top), facecolor=(ORANGE, 0.2), edgecolor=ORANGE)
            axes.set(xlim=(left, left + row_seconds), ylim=(0, top), ylabel="kHz")
            axes.set_yticks(np.log1p(_TICKS_HERTZ / _MEL_BREAK_HERTZ), [f"{hertz / 1000:g}" for hertz in _TICKS_HERTZ])
            axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))
        figure.suptitle(format_label(title, 90))
        return render_figure(figure)
