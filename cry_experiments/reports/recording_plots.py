"""A picture of a recording's episodes, its single cries and its crying by the hour."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from cry_experiments.common.text import format_duration
from cry_experiments.pipeline.episodes import HOUR, Crying
from cry_experiments.reports.crying import crying_sentence
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, canvas, format_label, render_png
from feature_store.audio import Span, Stream, rechunk
from feature_store.spectra import log_mel


def plot_crying(name: str, crying: Crying, episodes: list[dict[str, Any]]) -> bytes:
    """Draws a row for each class that the episodes have. Answers that are numbers share one row."""
    rows: dict[str, list[tuple[float, float]]] = {}
    for episode in episodes:
        label = episode["label"] if isinstance(episode["label"], str) else "episodes"
        rows.setdefault(label, []).append((episode["start"], episode["end"]))
    heights = [1.1 + 0.35 * len(rows)] + [1.8] * (crying.seconds > HOUR)
    with canvas(11, 0.4 + sum(heights)) as figure:
        panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        _timeline(panels[0], dict(sorted(rows.items())), crying)
        for axes in panels[1:]:
            hours = crying.by_hour()
            axes.bar(hours["hour"] - 0.5, hours["crying_seconds"] / 60, width=0.9, color=BLUE)
            axes.set(xlim=panels[0].get_xlim(), xlabel="Hours from the start", ylabel="Minutes of crying")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.suptitle(f"{format_label(name, 40)}: {crying_sentence(crying) if crying.cries else 'no cry'}")
        return render_png(figure)


def _timeline(axes: Axes, rows: dict[str, list[tuple[float, float]]], crying: Crying) -> None:
    unit, units = (
        (HOUR, "Hours") if crying.seconds > HOUR else (60, "Minutes") if crying.seconds > 120 else (1, "Seconds")
    )
    colours = cycle(colormaps["tab10"](range(10)))
    drawn: list[tuple[Sequence[tuple[float, float]], Any, float]] = [
        *((spans, next(colours), 0.6) for spans in rows.values()),
        (crying.cries, GREY, 0.1),
    ]
    for row, (spans, colour, edge) in enumerate(drawn):
        bars = [(start / unit, (end - start) / unit) for start, end in spans]
        axes.broken_barh(bars, (row - 0.35, 0.7), color=colour, linewidth=edge)  # an edge keeps a short one in sight
    axes.set_yticks(range(len(drawn)), [*map(format_label, rows), "single cries"])
    axes.set(xlim=(0, crying.seconds / unit), ylim=(len(drawn) - 0.5, -0.5), xlabel=f"{units} from the start")


_SECONDS_IN_A_ROW, _ROWS_ON_A_PAGE = 60, 10
_WINDOW, _HOP, _BANDS, _RANGE_DB = 512, 512, 64, 60
_TICKS = np.array([500, 2000, 6000])


def plot_spectrograms(stream: Stream, spans: Sequence[Span], title: str) -> Iterator[bytes]:
    pieces = rechunk(stream, _SECONDS_IN_A_ROW * stream.rate)
    rows = (log_mel(piece, stream.rate, _WINDOW, _HOP, _BANDS) for piece in pieces if len(piece) > _WINDOW)
    for start in count(0, _SECONDS_IN_A_ROW * _ROWS_ON_A_PAGE):
        if not (page := list(islice(rows, _ROWS_ON_A_PAGE))):
            return
        yield _page(page, start, spans, stream.rate, title)


def _page(rows: list[np.ndarray], start: float, spans: Sequence[Span], rate: int, title: str) -> bytes:
    loudest, width = max(row.max() for row in rows), len(rows[0]) * _HOP / rate
    with canvas(min(14, 5 + width / 2), 0.7 + 1.2 * len(rows)) as figure:
        for number, (axes, row) in enumerate(zip(figure.subplots(len(rows), squeeze=False).flat, rows, strict=True)):
            left = start + number * _SECONDS_IN_A_ROW
            extent = (left, left + len(row) * _HOP / rate, 0, math.log1p(rate / 2 / 700))
            shades = {"cmap": "Greys", "vmin": loudest - _RANGE_DB, "vmax": loudest}
            axes.imshow(row.T, origin="lower", aspect="auto", extent=extent, interpolation="nearest", **shades)
            bars = [(span.start, span.end - span.start) for span in spans if span.end > left and span.start < extent[1]]
            axes.broken_barh(bars, extent[2:], facecolor=(ORANGE, 0.2), edgecolor=ORANGE)
            axes.set(xlim=(left, left + width), ylim=extent[2:], ylabel="kHz")
            axes.set_yticks(np.log1p(_TICKS / 700), [f"{hertz / 1000:g}" for hertz in _TICKS])
            axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))
        figure.suptitle(format_label(title, 90))
        return render_png(figure)
