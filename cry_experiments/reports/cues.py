"""The cues in words: what a model leans on, and how features differ with the label."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.effect_sizes import BETWEEN, MIN_SUBJECTS, WITHIN
from cry_experiments.evaluation.feature_names import (
    FEATURE_GROUPS,
    OTHER_FEATURE_GROUP,
    feature_group_of,
    readable_name,
)
from cry_experiments.reports.figures import (
    BLUE,
    GREY,
    ORANGE,
    ImageFormat,
    canvas,
    format_label,
    render_figure,
    render_png,
)
from cry_experiments.reports.pages import Section

_SHOWN = 20
_COLOURS = dict(zip(FEATURE_GROUPS, (ORANGE, "#b8383b", "#3a9a5b", BLUE, "#8659b5", GREY), strict=True))
_DESIGNS = {
    WITHIN: "Within subjects, each is compared with itself, and those with a single label are left out.",
    BETWEEN: "Between subjects, each gives one mean; one that is on both sides counts only on the smaller.",
}


def cue_sections(importances: pd.Series | None, effects: pd.DataFrame) -> list[Section]:
    """Gives a section for the features' shares of influence and one for their `effect_sizes`, where there are any."""
    sections = [] if importances is None else [_influence_section(importances)]
    return sections + ([_effects_section(effects)] if len(effects) else [])


def feature_group_shares(importances: pd.Series) -> pd.DataFrame:
    """Gives a row for each family that is present: its number of features, their share, and its share of influence."""
    families = importances.groupby(feature_group_of)
    columns = {
        "features": families.size(),
        "share_of_features": families.size() / len(importances),
        "share_of_influence": families.sum() / importances.sum(),
    }
    table = pd.DataFrame(columns)
    return table.loc[[name for name in FEATURE_GROUPS if name in table.index]].reset_index(names="family")


def family_plot(importances: pd.Series, image_format: ImageFormat = "png") -> bytes:
    shares = feature_group_shares(importances)
    with canvas(7, 1.1 + 0.3 * len(shares)) as figure:
        axes = figure.subplots()
        axes.barh(shares["family"], 100 * shares["share_of_influence"], color=shares["family"].map(_COLOURS))
        even = "if all features counted alike"
        axes.plot(100 * shares["share_of_features"], shares["family"], "k|", markersize=14, label=even)
        axes.set(xlabel="Share of the influence on the model's scores (%)", ylim=(len(shares) - 0.5, -0.5))
        figure.legend(loc="outside upper right")
        return render_figure(figure, image_format)


def importance_plot(importances: pd.Series, image_format: ImageFormat = "png") -> bytes:
    top = importances[importances > 0].nlargest(_SHOWN)
    families = top.index.map(feature_group_of)
    with canvas(9, 1.2 + 0.22 * len(top)) as figure:
        axes = figure.subplots()
        for family in (name for name in FEATURE_GROUPS if name in families):
            rows = (families == family).nonzero()[0]
            axes.barh(rows, 100 * top.iloc[rows], color=_COLOURS[family], label=family)
        _name_rows(axes, [readable_name(name) for name in top.index])
        axes.set(xlabel="Share of the influence on the model's scores (%)")
        if set(families) != {OTHER_FEATURE_GROUP}:
            figure.legend(loc="outside upper right", ncols=len(FEATURE_GROUPS))
        return render_figure(figure, image_format)


def forest_plot(effects: pd.DataFrame, image_format: ImageFormat = "png") -> bytes:
    """Draws the clearest of the `effect_sizes`, of which one at least must have been estimated."""
    top = effects.dropna(subset="effect").head(_SHOWN).reset_index(drop=True)
    colours = top["family"].map(_COLOURS)
    with canvas(10, 1.3 + 0.24 * len(top)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=GREY, linestyle=":")
        for family, rows in top.groupby("family", sort=False):
            axes.hlines(rows.index, rows["effect_low"], rows["effect_high"], color=_COLOURS[family], label=family)
        filled = colours.where(top["p_holm"] < 0.05, "white")
        axes.scatter(top["effect"], top.index, facecolors=list(filled), edgecolors=list(colours), zorder=3)
        _name_rows(axes, list(top["name"]))
        directions = axes.secondary_yaxis("right")
        directions.set_yticks(top.index, [format_label(direction, 40) for direction in top["direction"]])
        directions.tick_params(length=0)
        measures = " or ".join(top["measure"].unique())
        figure.supxlabel(f"{measures}, with its 95% interval. Filled: p < 0.05 after Holm's correction", fontsize=9)
        figure.legend(loc="outside upper right", ncols=len(FEATURE_GROUPS))
        return render_figure(figure, image_format)


def effects_table(effects: pd.DataFrame) -> pd.DataFrame:
    """Gives the clearest of the `effect_sizes` as text."""
    top = effects.dropna(subset="effect").head(_SHOWN)
    columns = {
        "Feature": top["name"],
        "Family": top["family"],
        "Direction": top["direction"],
        "Difference": top["difference"].map("{:+.3g}".format, na_action="ignore"),
        "Effect (95% interval)": [
            f"{row.effect:+.2f} ({row.effect_low:+.2f} to {row.effect_high:+.2f})" for row in top.itertuples()
        ],
        "p (Holm)": top["p_holm"].map(lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}"),
        "Subjects": top["subjects"],
        "Design": top["design"],
    }
    return pd.DataFrame(columns).dropna(axis="columns", how="all")


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [format_label(name, 80) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def _influence_section(importances: pd.Series) -> Section:
    text = "For the final fit, on its own rows. A model that is at chance has favourites too, and they mean nothing."
    shares = feature_group_shares(importances)
    if len(shares) == 1:
        return Section("Features that mattered most", text, images=[importance_plot(importances)])
    percent = {name: shares[name].map("{:.1%}".format) for name in ("share_of_features", "share_of_influence")}
    return Section(
        "Features that mattered most",
        f"{text} A family with many features gathers influence by their number alone.",
        shares.assign(**percent).rename(columns=lambda name: name.replace("_", " ").capitalize()),
        [importance_plot(importances), family_plot(importances)],
    )


def _effects_section(effects: pd.DataFrame) -> Section:
    title, tested = "How the cries differ", effects.dropna(subset="effect")
    untested = (
        f"{count_noun(len(effects) - len(tested), 'comparison')} could not be made: "
        f"each needs a feature that varies, and {MIN_SUBJECTS} subjects on a side."
    )
    if tested.empty:
        return Section(title, untested)
    sentences = [
        f"Of {count_noun(len(tested), 'comparison')}, {(tested['p_holm'] < 0.05).sum():,} have p < 0.05 after Holm's "
        "correction for their number; trust the direction only of those.",
        f"The {min(len(tested), _SHOWN)} clearest are shown, with intervals that are not corrected.",
        "They describe the data, whatever the model, with subjects as the unit.",
        *(["Each class is compared with the rest."] if effects["class"].nunique() > 1 else []),
        *(_DESIGNS[design] for design in tested["design"].unique()),
        *([untested] if len(tested) < len(effects) else []),
    ]
    return Section(title, " ".join(sentences), effects_table(effects), [forest_plot(effects)])


_FEATURES_DRAWN = 20
_FEATURES_LISTED = 3
_STEPS_IN_A_ROW = 4
_MOST_CLASSES_WITH_NUMBERS = 8


def mask_sections(masks: pd.DataFrame) -> list[Section]:
    """Give a section for a table of `step`, `class`, `feature` and `share`, or none if it is empty."""
    if masks.empty:
        return []
    masks = masks.assign(family=masks["feature"].map(feature_group_of))
    text = (
        "Each decision step has a mask, which shares out its attention among a clip's features. "
        "These are the final fit's mean masks, on its own clips of each true class. "
        "A feature that a step attends to may still not change the answer."
    )
    images = [_plot_masks_by_feature(masks)]
    if masks["family"].nunique() > 1:
        text += " A family with many features gathers attention by their number alone."
        images.append(_plot_masks_by_group(masks))
    return [Section("What each step attends to", text, _favourites(masks), images)]


def _plot_masks_by_feature(masks: pd.DataFrame) -> bytes:
    """Draw the features that get most attention from any one step and class, the most attended first."""
    shares = masks.groupby("feature")["share"]
    drawn = shares.sum()[shares.max().nlargest(_FEATURES_DRAWN).index].sort_values(ascending=False).index
    return _heatmaps(masks, "feature", {name: readable_name(name) for name in drawn})


def _plot_masks_by_group(masks: pd.DataFrame) -> bytes:
    present = set(masks["family"])
    return _heatmaps(masks, "family", {name: name for name in FEATURE_GROUPS if name in present})


def _heatmaps(masks: pd.DataFrame, column: str, titles: dict[str, str]) -> bytes:
    """Draw a panel for each step, with a column for each class and a row for each of the titled values."""
    steps, classes = list(masks["step"].unique()), list(masks["class"].unique())
    totals = masks.groupby(["step", column, "class"])["share"].sum()
    cells = pd.MultiIndex.from_product([steps, list(titles), classes])
    percents = 100 * totals.reindex(cells, fill_value=0).to_numpy().reshape(len(steps), len(titles), len(classes))
    names = [format_label(title, 80) for title in titles.values()]
    across = min(len(steps), _STEPS_IN_A_ROW)
    down = math.ceil(len(steps) / across)
    width = 1.5 + 0.07 * max(map(len, names)) + across * np.clip(0.45 * len(classes), 1.1, 2.4)
    with canvas(width, down * (1.4 + 0.22 * len(names))) as figure:
        _draw_panels(figure, (down, across), percents, names, [format_label(name, 16) for name in classes])
        return render_png(figure)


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
