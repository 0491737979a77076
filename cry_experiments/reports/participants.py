"""Who is in a study: the flow of its participants as a table and a diagram, and the table of their characteristics."""

import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd

from cry_experiments.common.text import casefold, count_noun, sorted_names
from cry_experiments.data.covariates import MAX_CODES
from cry_experiments.data.labels import parse_numbers
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX, get_metadata, holds_codes
from cry_experiments.data.participants import Count, Flow
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.reports.plots import GREY, ImageFormat, canvas, format_label, render_figure

_LISTED = "In the corpus"
_EXCLUDED = "Left out: "
_USED = "Used"
_UNKNOWN = "unknown"
_MAX_CLASS_COLUMNS = 6
_MAX_CATEGORIES = 12
_SEVERAL = "(several)"


def flow_table(flow: Flow, assessment: Assessment) -> pd.DataFrame:
    """Return a row for the corpus, for each reason for exclusion, for what was used, and for each part of that."""
    exclusions = flow.excluded.values()
    listed = Count(clips=flow.used.clips + sum(count.clips for count in exclusions))
    if flow.used.subjects and all(count.subjects is not None for count in exclusions):
        listed.subjects = flow.used.subjects + sum(count.subjects or 0 for count in exclusions)
    steps = {_LISTED: listed} | {_EXCLUDED + reason: count for reason, count in flow.excluded.items()}
    steps[_USED] = flow.used

    titles = {"cv": "Scored in cross-validation", "test": "Scored as the test part"}
    for part, scores in assessment.held_out.items():
        steps[titles[part]] = Count(clips=scores.clips, subjects=scores.subjects or None)
    scored = pd.concat([scores.predictions for scores in assessment.by_clip.held_out.values()])
    if len(scored) < flow.used.clips:
        subjects = flow.used.subjects - len(set(scored["subject"]) - {""}) if flow.used.subjects else None
        steps["Only trained on"] = Count(clips=flow.used.clips - len(scored), subjects=subjects)

    rows = [
        (step, count.clips, _UNKNOWN if count.subjects is None else count.subjects) for step, count in steps.items()
    ]
    return pd.DataFrame(rows, columns=["Step", "Clips", "Subjects"])


def plot_flow(table: pd.DataFrame, image_format: ImageFormat) -> bytes:
    """Draw a `flow_table` as boxes and arrows."""
    sizes = {row.Step: _format_size(row.Clips, row.Subjects) for row in table.itertuples()}
    reasons = [
        textwrap.fill(f"{format_label(step.removeprefix(_EXCLUDED), 80)}: {size}", 56, subsequent_indent="    ")
        for step, size in sizes.items()
        if step.startswith(_EXCLUDED)
    ]
    exclusions = "\n".join(["Left out", *reasons]) if reasons else "None left out"
    steps = list(sizes)
    parts = steps[steps.index(_USED) + 1 :]

    # The axes count inches from the top.
    used_at = 1.3 + 0.16 * len(exclusions.splitlines())
    middle = (0.3 + used_at) / 2
    places = {_LISTED: (1.1, 0.3), _USED: (1.1, used_at)}
    places |= {part: (1.1 + 2.2 * number, used_at + 1) for number, part in enumerate(parts)}
    box = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": GREY}

    with canvas(6.6, used_at + 1.4) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 6.6), ylim=(used_at + 1.4, 0))
        axes.set_axis_off()
        arrows = [((1.1, 0.3), (1.1, used_at - 0.22)), ((1.1, middle), (2.3, middle))]
        arrows += [((1.1, used_at + 0.22), (places[part][0], used_at + 0.78)) for part in parts]
        for start, end in arrows:
            axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "shrinkA": 0}, zorder=1)
        for step, (x, y) in places.items():
            axes.text(x, y, f"{step}\n{sizes[step]}", ha="center", va="center", bbox=box)
        axes.text(2.38, middle, exclusions, va="center", bbox=box)
        return render_figure(figure, image_format)


def characteristics_table(assessment: Assessment, label: str, covariates: Sequence[str]) -> pd.DataFrame:
    """Return the label and each logged column, for all subjects, for each class of subjects, and for each part.

    A subject counts once, with the mean of its numbers. Where subjects are unknown, clips are counted.
    """
    rows = assessment.predictions[assessment.predictions["part"] != "cv"]  # the final fit answers each clip once
    has_subjects = bool(rows["subject"].all())
    units = rows["subject"] if has_subjects else rows.index.to_series()
    groups = _split_into_columns(assessment, rows, units)

    lines = [["Subjects" if has_subjects else "Clips", *(f"{len(members):,}" for members in groups.values())]]
    if has_subjects:
        lines.append(_describe_numbers("Clips of each", units.value_counts(), groups))
    if assessment.task.classes:
        for name in sorted_names(rows["label"]):
            has_class = (rows["label"] == name).groupby(units).any()
            lines.append([f"{label}: {name}", *_format_shares(has_class, groups)])
    else:
        lines.append(_describe_numbers(label, rows["label"].groupby(units).mean(), groups))

    metadata = get_metadata(rows).astype("str").replace("", None)
    for name, values in metadata.items():
        if not name.startswith(AUDIO_CONFOUND_PREFIX):
            lines += _describe_column(values, units, groups)
    for name in map(casefold, covariates):
        if name not in metadata:
            lines.append([f"{name}: not logged; see --log-columns", *[""] * len(groups)])
    return pd.DataFrame(lines, columns=["Characteristic", *groups])


def _format_size(clips: int, subjects: int | str) -> str:
    size = count_noun(clips, "clip")
    return size if isinstance(subjects, str) else f"{size}, {count_noun(subjects, 'subject')}"


def _split_into_columns(assessment: Assessment, rows: pd.DataFrame, units: pd.Series) -> dict[str, pd.Index]:
    """Return the subjects of each column of the table, by its heading."""
    groups = {"All": units}
    classes = sorted_names(rows["label"]) if assessment.task.classes else []
    has_one_label = rows["label"].groupby(units).transform("nunique") == 1
    if len(classes) <= _MAX_CLASS_COLUMNS and has_one_label.groupby(units).first().mean() >= 0.5:
        heading = "Class" if has_one_label.all() else "Only"
        groups |= {f"{heading} {name}": units[has_one_label & (rows["label"] == name)] for name in classes}
    if len(assessment.held_out) == 2:
        tested = part_of(rows, "test").index
        groups |= {"Development": units.drop(tested), "Test part": units[tested]}
    return {heading: pd.Index(members.unique()) for heading, members in groups.items() if len(members)}


def _describe_column(values: pd.Series, units: pd.Series, groups: dict[str, pd.Index]) -> Iterator[list[str]]:
    name = str(values.name)
    numbers = parse_numbers(values)
    if numbers.count() == values.count() and numbers.nunique() > MAX_CODES and not holds_codes(name):
        yield _describe_numbers(name, numbers.groupby(units).mean(), groups)
    else:
        by_unit = values.groupby(units)
        categories = by_unit.first().mask(by_unit.nunique() > 1, _SEVERAL)
        shown = categories.value_counts().index[:_MAX_CATEGORIES]
        for category in sorted_names(shown):
            yield [f"{name}: {category}", *_format_shares(categories == category, groups)]
        is_other = categories.notna() & ~categories.isin(shown)
        if is_other.any():
            yield [f"{name}: (other)", *_format_shares(is_other, groups)]
    yield [f"{name}: (missing)", *_format_shares(values.isna().groupby(units).all(), groups)]


def _describe_numbers(name: str, numbers: pd.Series, groups: dict[str, pd.Index]) -> list[str]:
    cells = []
    for members in groups.values():
        median, lower, upper = numbers.loc[members].quantile([0.5, 0.25, 0.75])
        cells.append("–" if pd.isna(median) else f"{median:.4g} ({lower:.4g} to {upper:.4g})")
    return [f"{name}, median (quartiles)", *cells]


def _format_shares(mask: pd.Series, groups: dict[str, pd.Index]) -> list[str]:
    return [f"{mask.loc[members].sum():,} ({mask.loc[members].mean():.0%})" for members in groups.values()]
