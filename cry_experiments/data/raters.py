"""Reads a manifest with a row for each rater: which rows are about one clip, and which answer stands.

Ratings are a table with an `item` (what was rated), its `subject`, a `rater` and that rater's `label`.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, is_blank
from cry_experiments.config import Config
from cry_experiments.data.agreement import measure_agreement
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import is_numeric, parse_labels
from cry_experiments.data.manifest import Manifest, Skipped, segment_name
from cry_experiments.data.marks import TIER, label_files, name_key, parse_span
from cry_experiments.data.marks.listed_segments import find_key_columns
from cry_experiments.data.tables.columns import bare_name, find_segment_columns
from feature_store.audio import Span

CONSENSUS = "consensus"
"""The rater whose answer settles a disagreement."""
UNSURE = "unsure"
UNSURE_CRY = "cry, class unsure"

_RATER_COLUMN = re.compile("(rater|annotator|coder)(id|name)?")
_MIN_INTERSECTION_OVER_UNION = 0.5


def tidy_ratings(ratings: pd.DataFrame) -> pd.DataFrame:
    """Give each rater one spelling, and add `answer`: the label as it is compared. An empty one is unsure."""
    raters = ratings["rater"].groupby(ratings["rater"].map(casefold)).transform("first")
    answers = [UNSURE if is_blank(label) else name_key(label) for label in ratings["label"]]
    return ratings.assign(
        rater=raters.mask(raters.map(casefold) == CONSENSUS, CONSENSUS), answer=pd.Series(answers, ratings.index, str)
    )


def find_standing(ratings: pd.DataFrame) -> pd.DataFrame:
    """Return the ratings that count: an item's consensus if it has one, and else those of the raters who were sure.

    An item with one answer among them is decided. With several, it is an unsettled disagreement.
    """
    is_consensus = (ratings["rater"] == CONSENSUS) & ~ratings["label"].map(is_blank).astype(bool)
    is_overruled = ~is_consensus & ratings["item"].isin(ratings["item"][is_consensus])
    sure = ratings[~is_overruled & (ratings["answer"] != UNSURE)]
    has_class = sure["item"].isin(sure["item"][~sure["answer"].isin([NO_CRY, UNSURE_CRY])])
    return sure[~(has_class & (sure["answer"] == UNSURE_CRY))]


def find_disputed(ratings: pd.DataFrame) -> pd.Index:
    """Return the items that are left with several answers."""
    answers = find_standing(ratings).groupby("item", sort=False)["answer"].nunique()
    return answers.index[answers > 1]


def select_comparable(ratings: pd.DataFrame) -> pd.DataFrame:
    """Return the ratings that agreement is measured on: the raters' own, where they were sure."""
    return ratings[(ratings["rater"] != CONSENSUS) & ~ratings["answer"].isin([UNSURE, UNSURE_CRY])]


def combine_raters(manifest: Manifest, config: Config | None = None) -> Manifest:
    """Return one row for each clip that is decided, and list the others as skipped.

    `config` says which column is to be predicted. Without it, only clips that hold no cry are left out.
    A manifest without a column of raters is returned as it is.
    """
    column = next((name for name in manifest.clips if _RATER_COLUMN.fullmatch(bare_name(name))), None)
    if column is None or not manifest.clips[column].any():
        return manifest

    clips = manifest.clips.reset_index(drop=True)
    spans = _read_spans(clips)
    items = _number_items(clips, clips[column].map(casefold), spans)
    if "subject" in clips:  # it may stand in only one of the raters' rows
        clips["subject"] = clips["subject"].replace("", None).fillna(clips["subject"].groupby(items).transform("max"))
    ratings = pd.DataFrame({"item": items, "rater": clips[column], "subject": clips.get("subject", "")})
    ratings["subject"] = ratings["subject"].map(subject_key).replace("", None).fillna(clips["clip"])

    label = casefold(config.label) if config and not config.label_pattern else None
    if config and label in clips:
        ratings = tidy_ratings(ratings.assign(label=clips[label]))
        standing, reasons, notes = _decide_labels(ratings, config)
        clips.loc[standing.index, label] = standing["label"]
    else:
        standing, reasons, notes = ratings, {}, []
    if label != "label" and "label" in clips:
        reasons |= _find_without_a_cry(ratings.assign(label=clips["label"]))
    reasons |= _find_contradictions(clips.loc[standing.index], standing["item"])

    first_rows = ratings.drop_duplicates("item")["item"]
    skipped = [
        Skipped(segment_name(clips["clip"][row], spans[row]), reasons[item])
        for row, item in first_rows.items()
        if item in reasons
    ]
    kept = standing[~standing["item"].isin(reasons)].drop_duplicates("item").index
    if len(first_rows) < len(clips):
        raters = abbreviate(sorted(set(ratings["rater"])))
        notes.insert(0, f"{len(clips):,} rows, by {raters}, are about {count_noun(len(first_rows), 'clip')}.")
    return replace(
        manifest,
        clips=clips.loc[kept].set_axis(manifest.clips.index[kept]),
        skipped=manifest.skipped + skipped,
        notes=manifest.notes + notes,
    )


def _decide_labels(ratings: pd.DataFrame, config: Config) -> tuple[pd.DataFrame, dict[int, str], list[str]]:
    """Return the ratings that stand, the reason for each item that is to be left out, and notes."""
    standing = find_standing(ratings)
    classed = standing[~standing["answer"].isin([NO_CRY, UNSURE_CRY])]
    reasons = dict.fromkeys(ratings["item"][~ratings["item"].isin(classed["item"])], "unsure: no rater gave a class")
    notes: list[str] = []

    numbers, _ = parse_labels(classed.assign(clip="A row of " + classed["rater"]), config)
    if is_numeric(numbers):
        means = numbers.groupby(classed["item"]).transform("mean").map("{:.7g}".format)
        standing = standing.assign(label=means.reindex(standing.index).fillna(standing["label"]))
        ratings = ratings.assign(answer=ratings["answer"].mask(ratings.index.isin(classed.index), "a number"))
        notes.append("A clip's label is the mean of its raters' numbers.")
    else:
        notes += [pair.describe() for pair in measure_agreement(select_comparable(ratings))]

    # Beside a single class, it is what there is to tell that class from.
    no_cry_is_a_class = NO_CRY in map(name_key, config.classes) or classed["answer"].nunique() < 2
    for item in standing["item"][standing["answer"] == NO_CRY]:
        if no_cry_is_a_class:
            reasons.pop(item, None)
        else:
            reasons[item] = f"{NO_CRY}: its raters heard none"

    disputed = find_disputed(ratings)
    for item, rows in standing[standing["item"].isin(disputed)].groupby("item"):
        reasons[item] = f"its raters disagree: {' or '.join(sorted(set(rows['answer'])))}"
    if len(disputed):
        notes.append(
            f"Left out, as the raters disagree: {count_noun(len(disputed), 'clip')}. Settle each in the labelling "
            f"page, or with a row whose rater is `{CONSENSUS}`."
        )
    return standing, reasons, notes


def _find_without_a_cry(ratings: pd.DataFrame) -> dict[int, str]:
    """Return a reason for each item in which a rater heard no cry."""
    standing = find_standing(tidy_ratings(ratings))
    return dict.fromkeys(standing["item"][standing["answer"] == NO_CRY], f"{NO_CRY}: a rater heard none")


def _find_contradictions(clips: pd.DataFrame, items: pd.Series) -> dict[int, str]:
    """Return a reason for each item whose rows differ in something that is no matter of judgement."""
    reasons: dict[int, str] = {}
    for name in clips.columns.intersection(["subject", "partition", "fold", label_files.COLUMN]):
        counts = clips[name].map(casefold).groupby(items).nunique()
        reasons |= dict.fromkeys(counts.index[counts > 1], f"its raters' rows differ in `{name}`")
    return reasons


def _read_spans(clips: pd.DataFrame) -> list[Span | None]:
    times = find_segment_columns(clips.columns)
    if times is None:
        return [None] * len(clips)
    cells = zip(clips[times.start.name], clips[times.end.name], strict=True)
    return [parse_span(start, end, times.start.unit, times.end.kind == "duration") for start, end in cells]


def _number_items(clips: pd.DataFrame, raters: pd.Series, spans: list[Span | None]) -> pd.Series:
    """Give the rows that are about one clip one number. Two raters' segments are one clip if they mostly overlap."""
    keys = clips.filter(["clip", TIER]).copy()
    for name in set(find_key_columns(clips)) - {TIER}:  # times that aren't understood still part a recording's rows
        keys[name] = clips[name].where([span is None for span in spans], "")
    if "row_name" in clips:  # a table's rows may share a name, as the frames of one recording do
        keys["clip"] = clips["row_name"].replace("", None).fillna(clips["clip"])
        keys["turn"] = keys.groupby([keys["clip"], raters]).cumcount()

    items = np.arange(len(clips))
    for rows in keys.groupby(list(keys)).indices.values():
        first, *others = sorted(rows, key=lambda row: spans[row] or ())
        item_raters = {raters[first]}
        for row in others:
            is_another_raters = raters[row] not in item_raters and _mostly_overlap(spans[first], spans[row])
            if spans[row] != spans[first] and not is_another_raters:
                first = row
                item_raters = set()
            items[row] = first
            item_raters.add(raters[row])
    return pd.Series(items)


def _mostly_overlap(one: Span | None, other: Span | None) -> bool:
    if one is None or other is None:
        return False
    intersection = min(one.end, other.end) - max(one.start, other.start)
    union = max(one.end, other.end) - min(one.start, other.start)
    return intersection > _MIN_INTERSECTION_OVER_UNION * union
