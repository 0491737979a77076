"""Applies the segments that a corpus gives itself: in its manifest, or in label files beside its audio.

A mark's text may mean a cry of its recording's class, a class, or another sound. That is decided here too.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Segmentation
from cry_experiments.data.manifest import (
    Manifest,
    PastTheEnd,
    Skipped,
    UnreadableMarks,
    drop_repeated_rows,
    segment_name,
)
from cry_experiments.data.marks import CRY, TIER, Mark, label_files, name_key
from cry_experiments.data.marks.label_files import MissingTierError
from cry_experiments.data.marks.listed_segments import (
    add_listed_segments,
    find_key_columns,
    find_regions_column,
    parse_regions,
)
from cry_experiments.data.marks.search import LabelFileSearch
from cry_experiments.data.marks.tool_columns import VOCAL_MATURITY
from cry_experiments.data.tables.columns import find_time_columns, looks_like_time
from feature_store.audio import declared_seconds
from feature_store.errors import InputError

_MARK = "Mark"
"""The column for each row's mark. A corpus's own columns are in lower case."""


def apply_marks(
    manifest: Manifest, segmentation: Segmentation, label: str | None, classes: Iterable[str] = ()
) -> Manifest:
    """Return each clip once, in the segments that the corpus marks, unless those are turned off.

    If there are any marks, the clips get a `span`, which is None for a whole file. A recording whose marks can't be
    read is skipped as `UnreadableMarks`. `label` is the column that is to be predicted, and `classes` are any that are
    known beside those of the recordings.
    """
    if manifest.kind == "table":
        return manifest
    if segmentation.segment == "none":
        return drop_repeated_rows(manifest)

    manifest = drop_repeated_rows(manifest, find_key_columns(manifest.clips))
    manifest = add_listed_segments(manifest, segmentation.tier, label)
    marked = _add_marks(manifest, segmentation.tier)
    if _MARK not in marked.clips:
        return marked
    return _label_by_marks(marked, label or "label", classes)


def check_marks_are_readable(manifest: Manifest) -> None:
    """Stop at the first recording that `apply_marks` skipped as unreadable."""
    for skipped in manifest.skipped:
        if isinstance(skipped, UnreadableMarks):
            raise InputError(skipped.reason)


def require_marks(manifest: Manifest, asked: Segmentation) -> None:
    """Stop if `--segment given` or `--tier` was asked for, and `apply_marks` found no marks."""
    if (asked.segment == "given" or asked.tier) and not manifest.is_segmented:
        option = "--tier" if asked.tier else "--segment given"
        raise InputError(
            f"{option} needs marks, and these recordings have none. "
            "Put a label file, such as a .txt, .TextGrid or .eaf, beside each under its name, or give a manifest "
            "`start` and `end`, or `label_file`. To have the cries found, use --segment cries instead."
        )


def check_times_past_the_end(clips: pd.DataFrame, skipped: list[Skipped]) -> None:
    """Stop if many recordings have segments past their end.

    These are then times of day, or they say where clips that are cut already came from.
    """
    late = [entry for entry in skipped if isinstance(entry, PastTheEnd)]
    files = {entry.file for entry in late}
    if late and len(files) > max(1, clips["file"].nunique() / 5):
        raise InputError(
            f"{count_noun(len(files), 'recording')} have segments past their end, such as {late[0].clip}. "
            "Times are seconds from the start of the file. Call columns of milliseconds `start_ms` and `end_ms`. "
            "If the clips are cut already, call the columns `source_start` and `source_end`."
        )


def find_mark_columns(clips: pd.DataFrame) -> list[str]:
    """Return the columns of a manifest that may say where its segments are."""
    known = (label_files.COLUMN, TIER, VOCAL_MATURITY, find_regions_column(clips))
    return [name for name in clips if name in known or looks_like_time(name)]


def lists_segments(clips: pd.DataFrame) -> bool:
    """Return whether a manifest has label files, a start or an end, or rows of one recording that differ in a time."""
    has_times = any(column.kind != "duration" for column in find_time_columns(clips))
    distinct_rows = len(clips.drop_duplicates(["clip", *find_key_columns(clips)]))
    has_marks = label_files.COLUMN in clips or find_regions_column(clips) is not None
    return has_times or has_marks or distinct_rows > clips["clip"].nunique()


def _add_marks(manifest: Manifest, tier: str | None) -> Manifest:
    """Return a row for each mark, with None for a whole file. If the corpus marks nothing, no column is added."""
    clips = manifest.clips
    named_files = list(clips.get(label_files.COLUMN, [""] * len(clips)))
    regions = find_regions_column(clips)
    search = LabelFileSearch(list(clips["path"]), named_files, tier)

    marks_by_row: list[list[Mark] | None] = []  # None keeps the whole file, and an empty list drops it
    skipped = list(manifest.skipped)
    without_tier: list[Skipped] = []
    without_marks: list[Skipped] = []
    pauses: Counter[str] = Counter()
    for (row, name, path, span), named_file in zip(
        clips[["clip", "path", "span"]].itertuples(), named_files, strict=True
    ):
        marks: list[Mark] | None
        try:
            if regions:
                marks = parse_regions(clips.at[row, regions], row)
            else:
                marks = [Mark(span, "")] if span else search.find_marks(path, named_file)
        except MissingTierError as error:
            marks = []
            without_tier.append(Skipped(name, str(error)))
        except InputError as error:
            marks = []
            skipped.append(UnreadableMarks(name, str(error)))
        else:
            if marks is not None:
                pauses.update(mark.text for mark in marks if mark.is_pause)
                marks = [mark for mark in dict.fromkeys(marks) if not mark.is_pause]
                if not marks:
                    without_marks.append(Skipped(name, "no segments: its label file marks none"))
        marks_by_row.append(marks)

    # A tier that no file has is mistyped. One that some files lack had nothing to mark in them.
    if any(marks_by_row):
        skipped += without_tier
    else:
        skipped += [UnreadableMarks(*entry) for entry in without_tier]

    has_unreadable = any(isinstance(entry, UnreadableMarks) for entry in skipped)
    if not (any(marks_by_row) or any(named_files) or pauses or has_unreadable):
        search.used.clear()  # where nothing is marked, an empty file is no label file
        return replace(manifest, clips=clips.drop(columns="span"), notes=manifest.notes + search.describe_unused())

    notes = list(dict.fromkeys([*manifest.notes, *search.notes, *search.describe_unused()]))
    if pauses:
        count = count_noun(pauses.total(), "mark")
        notes.append(f"Taken for pauses, as their text is punctuation alone: {count} ({abbreviate(pauses)}).")
    marked = clips.drop(columns=["span", regions] if regions else "span")
    marked[_MARK] = pd.Series(marks_by_row, clips.index, object)
    marked = marked.loc[[marks != [] for marks in marks_by_row]].explode(_MARK)
    return replace(manifest, clips=marked, skipped=skipped + without_marks, notes=notes)


def _label_by_marks(manifest: Manifest, label: str, known_classes: Iterable[str]) -> Manifest:
    """Turn each clip's mark into its `span` and its `label`. What a mark's text means depends on the corpus:

    - A plain text, such as `cry`, a count or none, is a cry of its recording's class.
    - A known class is that class.
    - Any other text is another sound, and is skipped, if most recordings also have marks of the first two kinds.
    - If they haven't, the label files have classes of their own, and their texts are the labels.
    """
    marks = manifest.clips[_MARK].to_list()
    clips = manifest.clips.drop(columns=_MARK).assign(span=[mark.span if mark else None for mark in marks])
    texts = pd.Series([mark.text if mark else "" for mark in marks], clips.index, str)
    inherited = clips.get("label", pd.Series("", clips.index, str))
    predicts_label = casefold(label) == "label"

    recording_classes = {name_key(name) for name in inherited if name}
    classes = recording_classes | set(map(name_key, known_classes))
    is_class = texts.map(name_key).isin(classes)
    is_number = texts.str.isdecimal()
    ambiguous = clips["clip"][is_number & is_class & (inherited != "") & (texts != inherited)]
    if len(ambiguous):
        raise InputError(
            f"The label file of {ambiguous.iloc[0]} has numbers that may count its cries or name other classes. "
            "Write `cry` for a cry of the recording's class, or take the recordings' own labels out of the manifest."
        )

    # A plain mark is a cry of its recording's class. Where the recording has none, a number is the label itself.
    is_plain = pd.Series([not mark or mark.is_plain for mark in marks], clips.index, bool)
    is_plain &= ~(is_number & (inherited == ""))
    is_coded = pd.Series([bool(mark and mark.is_coded) for mark in marks], clips.index, bool)
    is_plain &= ~(is_coded & is_class)
    if CRY in classes - recording_classes and predicts_label:  # `cry` is then a class, like any other
        inherited = inherited.mask(is_plain & clips["span"].notna(), CRY)
        clips["label"] = inherited
    if is_plain.all():
        return replace(manifest, clips=clips)

    clips["label"] = inherited.where(is_plain, texts)
    is_unknown = ~is_plain & ~is_class
    file_has_cries = (~is_unknown).groupby(clips["clip"].to_numpy()).any()
    marks_other_sounds = file_has_cries.mean() > 0.5 or is_coded.any()
    has_target_without_texts = len(classes) > 1 or not predicts_label
    if not is_unknown.any() or (marks_other_sounds and has_target_without_texts):
        reason = "another sound: it is marked '{}'. If that is a class, name it and the others with --classes"
        other_sounds = [
            Skipped(segment_name(row.clip, row.span), reason.format(row.label))
            for row in clips[is_unknown].itertuples()
        ]
        return replace(manifest, clips=clips[~is_unknown], skipped=manifest.skipped + other_sounds)

    if len(classes) != 1:  # what the recordings have, if anything, is not of a kind with the label files' classes
        clips["label"] = texts.mask(is_plain & (texts != ""), CRY)
    return replace(manifest, clips=clips, notes=[*manifest.notes, "The label files' texts are the classes."])


# The cries that a listener has marked, which a detector is scored on and fitted to


def read_marked_cries(manifest: Manifest, tier: str | None) -> Manifest:
    """Return a row for each recording that has marks, with the spans of its `cries`, which may be none.

    A mark is a cry if its text says just that, or names a class that the recordings have. Marks that can't be used
    raise an `InputError`.
    """
    marked = apply_marks(Manifest(manifest.clips), Segmentation.parse({"tier": tier}), None)
    check_marks_are_readable(marked)
    segments = marked.clips.reindex(columns=["clip", "span"]).assign(label=marked.clips.get("label", ""))
    unmarked = segments["clip"][segments["span"].isna()]
    segments = segments.dropna(subset="span")

    classes = set(map(name_key, manifest.clips.get("label", ())))
    cry_classes = set() if CRY in classes else classes  # beside a class `cry`, the others are other sounds
    marks = [Mark(segment.span, segment.label) for segment in segments.itertuples()]
    is_cry = pd.Series([mark.is_plain or name_key(mark.text) in cry_classes for mark in marks], segments.index, bool)
    cries = segments[is_cry].groupby("clip")["span"].agg(lambda spans: sorted(set(spans)))

    # `apply_marks` gives a recording no row if its label file is empty, or marks only other sounds.
    listed = drop_repeated_rows(Manifest(manifest.clips), find_key_columns(manifest.clips)).clips
    clips = listed[~listed["clip"].isin(unmarked)].drop_duplicates("clip")
    clips = clips.assign(cries=pd.Series([cries.get(name, []) for name in clips["clip"]], clips.index, object))
    _check_cries_are_inside(clips)

    notes: list[str] = []
    if other_texts := sorted(set(segments["label"][~is_cry])):
        notes.append(
            f"Marks with these texts count as no cries: {abbreviate(other_texts)}. "
            "A cry's text is `cry`, or its recording's label."
        )
    return replace(manifest, clips=clips, skipped=[], notes=notes)


def _check_cries_are_inside(recordings: pd.DataFrame) -> None:
    for recording in recordings.itertuples():
        if not recording.cries:
            continue
        seconds = declared_seconds(recording.path)
        last_start = recording.cries[-1].start
        if 0 < seconds <= last_start:
            raise InputError(
                f"{recording.clip} lasts {seconds:.1f} s, and has a cry marked at {last_start:g} s. "
                "Times are seconds from the start of the file."
            )
