"""The plots of a sweep, as PNG. A `history` has a row for each trial: its `state`, `won`, `score` and settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.reports.plots import BLUE, GREY, ORANGE, canvas, format_label, render_figure
from cry_experiments.tuning.importance import Importance

_MAX_DISCRETE_NUMBERS = 4
"""A setting that took more numbers than this gets a continuous axis."""
_MIN_COST_AXIS = 0.1
"""On a shorter axis, a loss of no weight would fill the plot."""


def plot_history(history: pd.DataFrame, corrected: Estimate, chance: float, metric: str) -> bytes:
    """Draw each trial's score in order, with chance and the winner's score corrected for selection."""
    scores = history["score"]
    complete = scores[history["state"] == "COMPLETE"]
    pruned = scores[history["state"] == "PRUNED"]
    best_so_far = complete.reindex(history.index).cummax().ffill()

    with canvas(9, 4) as figure:
        axes = figure.subplots()
        axes.plot(complete, "o", color=BLUE, label="complete")
        for number, score in scores[history["won"]].items():
            axes.plot(number, score, "*", color=ORANGE, markersize=14, label=f"trial {number}, which won")
        axes.plot(pruned, "x", color=GREY, label="pruned, on its first folds")
        axes.plot(best_so_far, drawstyle="steps-post", label="best so far")
        axes.axhline(corrected.value, color=ORANGE, label="best, corrected for selection")
        axes.axhspan(corrected.low, corrected.high, color=ORANGE, alpha=0.1, label="its 95% interval")
        axes.axhline(chance, color=GREY, linestyle=":", label="chance")
        axes.set(xlabel="Trial", ylabel=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return render_figure(figure)


def plot_setting_importances(importances: Sequence[Importance], metric: str) -> bytes:
    """Draw how much lower the trials scored on each setting's worse side."""
    ranked = sorted(importances, key=lambda importance: importance.cost)
    with canvas(7, 1.4 + 0.25 * len(ranked)) as figure:
        axes = figure.subplots()
        for importance in ranked:
            label = format_label(f"{importance.setting} {importance.worse_values}", 44)
            axes.barh(label, importance.cost, color=BLUE if importance.matters else GREY)
        axes.set_xlim(0, max([_MIN_COST_AXIS, axes.get_xlim()[1]]))
        axes.set(xlabel=f"Loss of {metric} (grey: may be luck)", title="" if ranked else "Too few trials to tell")
        return render_figure(figure)


def plot_parallel_coordinates(history: pd.DataFrame, metric: str) -> bytes:
    """Draw a line for each complete trial, through its settings to its score."""
    trials = history[history["state"] == "COMPLETE"].sort_values(["score", "won"])
    settings = list(history.columns.drop(["state", "won", "score"]))
    columns = [*settings, "score"]
    shades = ScalarMappable(Normalize(trials["score"].min(), trials["score"].max()), colormaps["viridis_r"])

    with canvas(max(6, 1.5 + 0.85 * len(columns)), 4.5) as figure:
        axes = figure.subplots()
        heights_by_column = []
        for position, column in enumerate(columns):
            heights, ticks = _place_on_axis(trials[column])
            heights_by_column.append(heights)
            axes.axvline(position, color=GREY, linewidth=0.7)
            for height, text in ticks.items():
                axes.text(position + 0.03, height, text, size=7, bbox={"color": "white", "alpha": 0.8, "pad": 0.5})

        for line, (number, trial) in zip(np.transpose(heights_by_column), trials.iterrows(), strict=True):
            if trial["won"]:
                axes.plot(line, "o-", color=ORANGE, linewidth=2.5, label=f"trial {number}, which won")
            else:
                axes.plot(line, color=shades.to_rgba(trial["score"]), alpha=0.8)

        figure.legend(loc="outside upper left")
        axes.set_xticks(range(len(columns)), [*settings, metric], rotation=30, ha="right")
        axes.set_yticks([])
        axes.spines[:].set_visible(False)
        figure.colorbar(shades, ax=axes, label=metric)
        return render_figure(figure)


def _place_on_axis(values: pd.Series) -> tuple[np.ndarray, dict[float, str]]:
    """Return each value's height on an axis from 0 to 1, and the axis's labels by their heights."""
    is_number = values.map(lambda value: not isinstance(value, str | bool))
    numbers = values[is_number].astype(float)
    texts = values[~is_number].astype("str")

    if numbers.nunique() <= _MAX_DISCRETE_NUMBERS:
        levels = [*sorted(set(texts)), *sorted(set(numbers))]
        level_heights = {level: index / max(len(levels) - 1, 1) for index, level in enumerate(levels)}
        heights = pd.concat([texts.map(level_heights), numbers.map(level_heights)])[values.index]
        ticks = {height: level if isinstance(level, str) else f"{level:.4g}" for level, height in level_heights.items()}
        return heights.to_numpy(float), ticks

    spans_decades = numbers.min() > 0 and numbers.max() > 10 * numbers.min()
    scaled = np.log(numbers) if spans_decades else numbers
    heights = ((scaled - scaled.min()) / (scaled.max() - scaled.min())).reindex(values.index)
    ticks = {0: f"{numbers.min():.3g}", 1: f"{numbers.max():.4g}"}

    # Words such as "auto" go below the numbers.
    text_heights = {text: -0.1 * index for index, text in enumerate(texts.unique(), start=1)}
    ticks |= {height: text for text, height in text_heights.items()}
    return heights.fillna(texts.map(text_heights)).to_numpy(float), ticks
