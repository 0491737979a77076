"""Pictures of a recording with its segments marked."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
from matplotlib.ticker import FuncFormatter

from cry_experiments.common.text import format_duration
from cry_experiments.reports.figures import ORANGE, canvas, drawable, png
from feature_store.audio import Span, Stream, in_pieces
from feature_store.spectra import log_mel

_SECONDS_IN_A_ROW, _ROWS_ON_A_PAGE = 60, 10
_WINDOW, _HOP, _BANDS, _RANGE_DB = 512, 512, 64, 60
_TICKS = np.array([500, 2000, 6000])


def spectrogram_pages(stream: Stream, spans: Sequence[Span], title: str) -> Iterator[bytes]:
    pieces = in_pieces(stream, _SECONDS_IN_A_ROW * stream.rate)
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
        figure.suptitle(drawable(title, 90))
        return png(figure)
