"""The plots of a study, as PNG. `history` has a row for each trial: its `state`, `won`, `score` and settings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, canvas, render_png


def plot_history(history: pd.DataFrame, corrected: Estimate, chance: float, metric: str) -> bytes:
    complete, pruned = (history["score"][history["state"] == state] for state in ("COMPLETE", "PRUNED"))
    with canvas(9, 4) as figure:
        axes = figure.subplots()
        axes.plot(complete, "o", color=BLUE, label="complete")
        for number, score in history["score"][history["won"]].items():
            axes.plot(number, score, "*", color=ORANGE, markersize=14, label=f"trial {number}, which won")
        axes.plot(pruned, "x", color=GREY, label="pruned, on its first folds")
        axes.plot(complete.reindex(history.index).cummax().ffill(), drawstyle="steps-post", label="best so far")
        axes.axhline(corrected.value, color=ORANGE, label="best, corrected for selection")
        axes.axhspan(corrected.low, corrected.high, color=ORANGE, alpha=0.1, label="its 95% interval")
        axes.axhline(chance, color=GREY, linestyle=":", label="chance")
        axes.set(xlabel="Trial", ylabel=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return render_png(figure)


def plot_setting_importances(importances: Mapping[str, float], metric: str) -> bytes:
    ranked = sorted(importances, key=importances.__getitem__)
    with canvas(6, 1.4 + 0.25 * len(ranked)) as figure:
        axes = figure.subplots()
        axes.barh(ranked, [importances[name] for name in ranked], color=BLUE)
        axes.set(xlabel=f"Importance for {metric}", title="" if ranked else "Too few different scores to tell")
        return render_png(figure)


def plot_parallel_coordinates(history: pd.DataFrame, metric: str) -> bytes:
    trials = history[history["state"] == "COMPLETE"].sort_values(["score", "won"])
    names = [*history.columns.drop(["state", "won", "score"]), "score"]
    shades = ScalarMappable(Normalize(trials["score"].min(), trials["score"].max()), colormaps["viridis_r"])
    with canvas(max(6, 1.5 + 0.85 * len(names)), 4.5) as figure:
        axes = figure.subplots()
        heights = []
        for position, name in enumerate(names):
            height, ticks = _axis(trials[name])
            heights.append(height)
            axes.axvline(position, color=GREY, linewidth=0.7)
            for tick, text in ticks.items():
                axes.text(position + 0.03, tick, text, size=7, bbox={"color": "white", "alpha": 0.8, "pad": 0.5})
        for line, (number, trial) in zip(np.transpose(heights), trials.iterrows(), strict=True):
            if trial["won"]:
                axes.plot(line, "o-", color=ORANGE, linewidth=2.5, label=f"trial {number}, which won")
            else:
                axes.plot(line, color=shades.to_rgba(trial["score"]), alpha=0.8)
        figure.legend(loc="outside upper left")
        axes.set_xticks(range(len(names)), [*names[:-1], metric], rotation=30, ha="right")
        axes.set_yticks([])
        axes.spines[:].set_visible(False)
        figure.colorbar(shades, ax=axes, label=metric)
        return render_png(figure)


def _axis(values: pd.Series) -> tuple[np.ndarray, dict[float, str]]:
    """Heights from 0 to 1, and the labels to put at some of them."""
    is_number = values.map(lambda value: not isinstance(value, str | bool))
    numbers, texts = values[is_number].astype(float), values[~is_number].astype("str")
    if numbers.nunique() > 4:
        scaled = np.log(numbers) if numbers.max() > 10 * numbers.min() > 0 else numbers
        below = {text: -0.1 * place for place, text in enumerate(texts.unique(), start=1)}
        heights = ((scaled - scaled.min()) / (scaled.max() - scaled.min())).reindex(values.index)
        ends = {0: f"{numbers.min():.3g}", 1: f"{numbers.max():.4g}"}
        return heights.fillna(texts.map(below)).to_numpy(float), ends | {height: text for text, height in below.items()}
    levels = [*sorted(set(texts)), *sorted(set(numbers))]
    places = {level: place / max(len(levels) - 1, 1) for place, level in enumerate(levels)}
    labels = {place: level if isinstance(level, str) else f"{level:.4g}" for level, place in places.items()}
    return pd.concat([texts.map(places), numbers.map(places)])[values.index].to_numpy(float), labels
