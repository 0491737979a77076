"""The report's sections on cues: what a model leans on, how features differ with the label, and a TabNet's masks.

Users see a feature group, such as pitch or loudness, as a "family", so that is its column's name in the tables.
"""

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
from cry_experiments.reports.pages import Section
from cry_experiments.reports.plots import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    ImageFormat,
    canvas,
    format_label,
    render_figure,
)

_MAX_FEATURES_SHOWN = 20
_MAX_FEATURES_LISTED = 3
_MAX_STEPS_IN_A_ROW = 4
_MAX_CLASSES_WITH_NUMBERS = 8
_COLOURS = dict(zip(FEATURE_GROUPS, (ORANGE, RED, GREEN, BLUE, PURPLE, GREY), strict=True))
_INFLUENCE_LABEL = "Share of the influence on the model's scores (%)"
_DESIGNS = {
    WITHIN: "Within subjects, each is compared with itself, and those with a single label are left out.",
    BETWEEN: "Between subjects, each gives one mean; one that is on both sides counts only on the smaller.",
}


def cue_sections(importances: pd.Series | None, effects: pd.DataFrame) -> list[Section]:
    """Return a section on the features' shares of influence and one on their effect sizes, where there are any."""
    sections = []
    if importances is not None:
        sections.append(_influence_section(importances))
    if len(effects):
        sections.append(_effects_section(effects))
    return sections


def mask_sections(masks: pd.DataFrame) -> list[Section]:
    """Return a section on a TabNet's table of `step`, `class`, `feature` and `share`, or none if that is empty."""
    if masks.empty:
        return []

    masks = masks.assign(family=masks["feature"].map(feature_group_of))
    text = (
        "Each decision step has a mask, which shares out its attention among a clip's features. "
        "These are the final fit's mean masks, on its own clips of each true class. "
        "A feature that a step attends to may still not change the answer."
    )
    images = [_plot_masks(masks, "feature", {name: readable_name(name) for name in _most_attended(masks)})]
    feature_groups = set(masks["family"])
    if len(feature_groups) > 1:
        text += " A family with many features gathers attention by their number alone."
        images.append(_plot_masks(masks, "family", {name: name for name in FEATURE_GROUPS if name in feature_groups}))
    return [Section("What each step attends to", text, _attention_table(masks), images)]


def feature_group_shares(importances: pd.Series) -> pd.DataFrame:
    """Return a row for each feature group that is present: its size, and its shares of features and of influence."""
    grouped = importances.groupby(feature_group_of)
    table = pd.DataFrame(
        {
            "features": grouped.size(),
            "share_of_features": grouped.size() / len(importances),
            "share_of_influence": grouped.sum() / importances.sum(),
        }
    )
    return table.loc[[name for name in FEATURE_GROUPS if name in table.index]].reset_index(names="family")


def effects_table(effects: pd.DataFrame) -> pd.DataFrame:
    """Return the clearest of the effect sizes as text."""
    top = effects.dropna(subset="effect").head(_MAX_FEATURES_SHOWN)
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


def format_heading(column: str) -> str:
    """Turn a column's name such as 'share_of_features' into the heading 'Share of features'."""
    return column.replace("_", " ").capitalize()


def plot_importances(importances: pd.Series, image_format: ImageFormat = "png") -> bytes:
    """Draw a bar for each of the most influential features, in the colour of its feature group."""
    top = importances[importances > 0].nlargest(_MAX_FEATURES_SHOWN)
    feature_groups = top.index.map(feature_group_of)
    with canvas(9, 1.2 + 0.22 * len(top)) as figure:
        axes = figure.subplots()
        for feature_group in FEATURE_GROUPS:
            rows = np.flatnonzero(feature_groups == feature_group)
            if len(rows):
                axes.barh(rows, 100 * top.iloc[rows], color=_COLOURS[feature_group], label=feature_group)
        _name_rows(axes, [readable_name(name) for name in top.index])
        axes.set(xlabel=_INFLUENCE_LABEL)
        if set(feature_groups) != {OTHER_FEATURE_GROUP}:
            figure.legend(loc="outside upper right", ncols=len(FEATURE_GROUPS))
        return render_figure(figure, image_format)


def plot_feature_groups(importances: pd.Series, image_format: ImageFormat = "png") -> bytes:
    """Draw each feature group's share of the influence, beside its share of the features."""
    shares = feature_group_shares(importances)
    names = shares["family"]
    with canvas(7, 1.1 + 0.3 * len(shares)) as figure:
        axes = figure.subplots()
        axes.barh(names, 100 * shares["share_of_influence"], color=names.map(_COLOURS))
        axes.plot(100 * shares["share_of_features"], names, "k|", markersize=14, label="if all features counted alike")
        axes.set(xlabel=_INFLUENCE_LABEL, ylim=(len(shares) - 0.5, -0.5))
        figure.legend(loc="outside upper right")
        return render_figure(figure, image_format)


def plot_effects(effects: pd.DataFrame, image_format: ImageFormat = "png") -> bytes:
    """Draw a forest plot of the clearest effect sizes. At least one must have been estimated."""
    top = effects.dropna(subset="effect").head(_MAX_FEATURES_SHOWN).reset_index(drop=True)
    edge_colours = top["family"].map(_COLOURS)
    fill_colours = edge_colours.where(top["p_holm"] < 0.05, "white")
    measures = " or ".join(top["measure"].unique())

    with canvas(10, 1.3 + 0.24 * len(top)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=GREY, linestyle=":")
        for name, rows in top.groupby("family", sort=False):
            axes.hlines(rows.index, rows["effect_low"], rows["effect_high"], color=_COLOURS[name], label=name)
        axes.scatter(top["effect"], top.index, facecolors=list(fill_colours), edgecolors=list(edge_colours), zorder=3)
        _name_rows(axes, list(top["name"]))

        directions = axes.secondary_yaxis("right")
        directions.set_yticks(top.index, [format_label(direction, 40) for direction in top["direction"]])
        directions.tick_params(length=0)
        figure.supxlabel(f"{measures}, with its 95% interval. Filled: p < 0.05 after Holm's correction", fontsize=9)
        figure.legend(loc="outside upper right", ncols=len(FEATURE_GROUPS))
        return render_figure(figure, image_format)


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [format_label(name, 80) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)


def _influence_section(importances: pd.Series) -> Section:
    title = "Features that mattered most"
    text = "For the final fit, on its own rows. A model that is at chance has favourites too, and they mean nothing."
    shares = feature_group_shares(importances)
    if len(shares) == 1:
        return Section(title, text, images=[plot_importances(importances)])

    text += " A family with many features gathers influence by their number alone."
    for column in ("share_of_features", "share_of_influence"):
        shares[column] = shares[column].map("{:.1%}".format)
    images = [plot_importances(importances), plot_feature_groups(importances)]
    return Section(title, text, shares.rename(columns=format_heading), images)


def _effects_section(effects: pd.DataFrame) -> Section:
    title = "How the cries differ"
    tested = effects.dropna(subset="effect")
    untested_note = (
        f"{count_noun(len(effects) - len(tested), 'comparison')} could not be made: "
        f"each needs a feature that varies, and {MIN_SUBJECTS} subjects on a side."
    )
    if tested.empty:
        return Section(title, untested_note)

    sentences = [
        f"Of {count_noun(len(tested), 'comparison')}, {(tested['p_holm'] < 0.05).sum():,} have p < 0.05 after Holm's "
        "correction for their number; trust the direction only of those.",
        f"The {min(len(tested), _MAX_FEATURES_SHOWN)} clearest are shown, with intervals that are not corrected.",
        "They describe the data, whatever the model, with subjects as the unit.",
    ]
    if effects["class"].nunique() > 1:
        sentences.append("Each class is compared with the rest.")
    sentences += [_DESIGNS[design] for design in tested["design"].unique()]
    if len(tested) < len(effects):
        sentences.append(untested_note)
    return Section(title, " ".join(sentences), effects_table(effects), [plot_effects(effects)])


def _most_attended(masks: pd.DataFrame) -> pd.Index:
    """Return the features that get most attention from any one step and class, in order of their total attention."""
    shares = masks.groupby("feature")["share"]
    top = shares.max().nlargest(_MAX_FEATURES_SHOWN).index
    return shares.sum()[top].sort_values(ascending=False).index


def _attention_table(masks: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each step and class, with the features that it attends to most."""
    rows = []
    for (step, label), mask in masks.groupby(["step", "class"], sort=False):
        top = mask.nlargest(_MAX_FEATURES_LISTED, "share")
        features = "; ".join(f"{readable_name(row.feature)} ({row.share:.1%})" for row in top.itertuples())
        rows.append({"Step": step, "Class": label, "Attends most to": features})
    return pd.DataFrame(rows)


def _plot_masks(masks: pd.DataFrame, column: str, titles: dict[str, str]) -> bytes:
    """Draw a heatmap for each step, with a column for each class and a row for each value of `column` in `titles`."""
    steps = list(masks["step"].unique())
    classes = list(masks["class"].unique())
    totals = masks.groupby(["step", column, "class"])["share"].sum()
    cells = pd.MultiIndex.from_product([steps, list(titles), classes])
    percents = 100 * totals.reindex(cells, fill_value=0).to_numpy().reshape(len(steps), len(titles), len(classes))

    names = [format_label(title, 80) for title in titles.values()]
    across = min(len(steps), _MAX_STEPS_IN_A_ROW)
    down = math.ceil(len(steps) / across)
    width = 1.5 + 0.07 * max(map(len, names)) + across * np.clip(0.45 * len(classes), 1.1, 2.4)
    with canvas(width, down * (1.4 + 0.22 * len(names))) as figure:
        _draw_heatmaps(figure, (down, across), percents, names, [format_label(name, 16) for name in classes])
        return render_figure(figure)


def _draw_heatmaps(
    figure: Figure, grid: tuple[int, int], percents: np.ndarray, names: list[str], classes: list[str]
) -> None:
    panels = list(figure.subplots(*grid, sharey=True, squeeze=False).flat)
    highest = percents.max()
    for step, (axes, values) in enumerate(zip(panels, percents, strict=False), start=1):
        image = axes.imshow(values, cmap="Blues", vmin=0, vmax=highest, aspect="auto")
        axes.set_title(f"Step {step}")
        axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        if len(classes) <= _MAX_CLASSES_WITH_NUMBERS:
            for row, column in np.argwhere(values >= 0.5):
                colour = "white" if values[row, column] > 0.6 * highest else "black"
                axes.text(column, row, f"{values[row, column]:.0f}", ha="center", va="center", size=8, color=colour)

    for unused in panels[len(percents) :]:
        unused.set_visible(False)
    figure.colorbar(image, ax=panels, label="Share of the step's mask (%)")
