"""A picture of a recording's episodes, its single cries and its crying by the hour."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cry_experiments.pipeline.episodes import HOUR, Crying
from cry_experiments.reports.crying import crying_sentence
from cry_experiments.reports.figures import BLUE, GREY, canvas, drawable, png


def crying_picture(name: str, crying: Crying, episodes: list[dict[str, Any]]) -> bytes:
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
        figure.suptitle(f"{drawable(name, 40)}: {crying_sentence(crying) if crying.cries else 'no cry'}")
        return png(figure)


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
    axes.set_yticks(range(len(drawn)), [*map(drawable, rows), "single cries"])
    axes.set(xlim=(0, crying.seconds / unit), ylim=(len(drawn) - 0.5, -0.5), xlabel=f"{units} from the start")
