"""Where a TabNet's masks point: the features that each step attends to, for each class, by family and by name."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cry_experiments.evaluation.families import FAMILIES, family_of
from cry_experiments.evaluation.readable_names import readable_name
from cry_experiments.reports.figures import canvas, drawable, png
from cry_experiments.reports.pages import Section

_FEATURES_DRAWN = 20
_FEATURES_LISTED = 3
_STEPS_IN_A_ROW = 4
_MOST_CLASSES_WITH_NUMBERS = 8


def mask_sections(masks: pd.DataFrame) -> list[Section]:
    """Give a section for a table of `step`, `class`, `feature` and `share`, or none if it is empty."""
    if masks.empty:
        return []
    masks = masks.assign(family=masks["feature"].map(family_of))
    text = (
        "Each decision step has a mask, which shares out its attention among a clip's features. "
        "These are the final fit's mean masks, on its own clips of each true class. "
        "A feature that a step attends to may still not change the answer."
    )
    images = [feature_plot(masks)]
    if masks["family"].nunique() > 1:
        text += " A family with many features gathers attention by their number alone."
        images.append(family_plot(masks))
    return [Section("What each step attends to", text, _favourites(masks), images)]


def feature_plot(masks: pd.DataFrame) -> bytes:
    """Draw the features that get most attention from any one step and class, the most attended first."""
    shares = masks.groupby("feature")["share"]
    drawn = shares.sum()[shares.max().nlargest(_FEATURES_DRAWN).index].sort_values(ascending=False).index
    return _heatmaps(masks, "feature", {name: readable_name(name) for name in drawn})


def family_plot(masks: pd.DataFrame) -> bytes:
    present = set(masks["family"])
    return _heatmaps(masks, "family", {name: name for name in FAMILIES if name in present})


def _heatmaps(masks: pd.DataFrame, column: str, titles: dict[str, str]) -> bytes:
    """Draw a panel for each step, with a column for each class and a row for each of the titled values."""
    steps, classes = list(masks["step"].unique()), list(masks["class"].unique())
    totals = masks.groupby(["step", column, "class"])["share"].sum()
    cells = pd.MultiIndex.from_product([steps, list(titles), classes])
    percents = 100 * totals.reindex(cells, fill_value=0).to_numpy().reshape(len(steps), len(titles), len(classes))
    names = [drawable(title, 80) for title in titles.values()]
    across = min(len(steps), _STEPS_IN_A_ROW)
    down = math.ceil(len(steps) / across)
    width = 1.5 + 0.07 * max(map(len, names)) + across * np.clip(0.45 * len(classes), 1.1, 2.4)
    with canvas(width, down * (1.4 + 0.22 * len(names))) as figure:
        _draw_panels(figure, (down, across), percents, names, [drawable(name, 16) for name in classes])
        return png(figure)


def _draw_panels(
    figure: Figure, grid: tuple[int, int], percents: np.ndarray, names: list[str], classes: list[str]
) -> None:
    panels = list(figure.subplots(*grid, sharey=True, squeeze=False).flat)
    highest = percents.max()
    for step, (axes, values) in enumerate(zip(panels, percents, strict=False), start=1):
        image = axes.imshow(values, cmap="Blues", vmin=0, vmax=highest, aspect="auto")
        axes.set_title(f"Step {step}")
        axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        if len(classes) <= _MOST_CLASSES_WITH_NUMBERS:
            for row, place in np.argwhere(values >= 0.5):
                colour = "white" if values[row, place] > 0.6 * highest else "black"
                axes.text(place, row, f"{values[row, place]:.0f}", ha="center", va="center", size=8, color=colour)
    for unused in panels[len(percents) :]:
        unused.set_visible(False)
    figure.colorbar(image, ax=panels, label="Share of the step's mask (%)")


def _favourites(masks: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each step and class, with the features that it attends to most."""
    rows = []
    for (step, label), mask in masks.groupby(["step", "class"], sort=False):
        most = mask.nlargest(_FEATURES_LISTED, "share")
        listed = "; ".join(f"{readable_name(row.feature)} ({row.share:.1%})" for row in most.itertuples())
        rows.append({"Step": step, "Class": label, "Attends most to": listed})
    return pd.DataFrame(rows)
