"""The segments that a corpus names itself: in its manifest, or in label files beside its audio."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Segmentation
from cry_experiments.data.manifest import Manifest, PastTheEnd, Skipped, UnreadableMarks, drop_repeated_rows
from cry_experiments.data.marks import label_files
from cry_experiments.data.marks.label_files import MissingTierError, read_marks
from cry_experiments.data.marks.listed_segments import TIER, columns_of_times, with_listed_segments
from cry_experiments.data.marks.mark import CRY, Mark, typed_as
from cry_experiments.data.tables.columns import TimeColumn, looks_like_time
from cry_experiments.data.times import segment_name
from feature_store.errors import InputError


def apply_marks(
    manifest: Manifest, segmentation: Segmentation, label: str | None, classes: Iterable[str] = ()
) -> Manifest:
    """Gives each clip once, in the segments that the corpus marks unless those are turned off."""
    if manifest.kind == "table":
        return manifest
    if segmentation.segment == "none":
        return drop_repeated_rows(manifest)
    manifest = drop_repeated_rows(manifest, columns_of_times(manifest.clips))
    return with_given_segments(manifest, segmentation.tier, label or "label", classes)


def with_given_segments(
    manifest: Manifest, tier: str | None = None, label: str = "label", classes: Iterable[str] = ()
) -> Manifest:
    """Adds `span` if there are any, with None for a whole file. Marks that can't be read become `UnreadableMarks`.

    `label` is the column that is to be predicted. `classes` are any that are known beside the recordings' own.
    """
    manifest = with_listed_segments(manifest, tier)
    clips, skipped = manifest.clips.drop(columns="span"), list(manifest.skipped)
    beside, named = cache(_label_files), clips.get(label_files.COLUMN, [""] * len(clips))
    found, lacking_the_tier = list[list[Mark] | None](), list[Skipped]()
    pauses, empty = Counter[str](), list[Skipped]()
    for name, path, span, file in zip(clips["clip"], clips["path"], manifest.clips["span"], named, strict=True):
        try:
            marks = [Mark(span, "")] if span else _marks(path, file, beside(path.parent), tier)
        except InputError as error:
            found.append([])
            if isinstance(error, MissingTierError):
                lacking_the_tier.append(Skipped(name, str(error)))
            else:
                skipped.append(UnreadableMarks(name, str(error)))
            continue
        pauses.update(mark.text for mark in marks or () if mark.is_pause)
        found.append(marks and [mark for mark in dict.fromkeys(marks) if not mark.is_pause])
        if found[-1] == []:
            empty.append(Skipped(name, "no segments: its label file marks none"))
    # A tier that no file has is mistyped. One that some files lack had nothing to mark in them.
    skipped += lacking_the_tier if any(found) else [UnreadableMarks(*each) for each in lacking_the_tier]
    unreadable = any(isinstance(each, UnreadableMarks) for each in skipped)
    if not (
        any(found) or any(named) or pauses or unreadable
    ):  # where nothing is marked, an empty file is no label file
        return replace(manifest, clips=clips)
    note = f"Taken for pauses, as their text is punctuation alone: {count_noun(pauses.total(), 'mark')} ({abbreviate(pauses)})."
    marked = clips.assign(mark=pd.Series(found, clips.index, object))
    marked = marked.loc[[own != [] for own in found]].explode("mark")
    manifest = replace(manifest, clips=marked, skipped=skipped + empty, notes=manifest.notes + [note] * bool(pauses))
    return with_marks_as_labels(manifest, label, classes)


def refuse_unreadable_marks(manifest: Manifest) -> None:
    for skipped in manifest.skipped:
        if isinstance(skipped, UnreadableMarks):
            raise InputError(skipped.reason)


def require_marks(manifest: Manifest, asked: Segmentation) -> None:
    """Stops if `--segment given` or `--tier` was asked for, and `with_given_segments` found nothing to go by."""
    if (asked.segment == "given" or asked.tier) and not manifest.is_segmented:
        raise InputError(
            f"{'--tier' if asked.tier else '--segment given'} needs marks, and these recordings have none. "
            "Put a label file (.txt, .TextGrid or .eaf) beside each under its name, or give a manifest the columns "
            "`start` and `end`, or `label_file`. To have the cries found, use --segment cries instead."
        )


def segment_columns(clips: pd.DataFrame) -> list[str]:
    """Returns the columns of a manifest that may say where its segments are."""
    return [name for name in clips if name in (label_files.COLUMN, TIER) or looks_like_time(name)]


def lists_segments(clips: pd.DataFrame) -> bool:
    """Whether a manifest has label files, a start or an end, or rows of one recording that differ in a time."""
    times = [column for column in map(TimeColumn.named, clips) if column and column.kind != "duration"]
    rows = len(clips.drop_duplicates(["clip", *columns_of_times(clips)]))
    return bool(times) or label_files.COLUMN in clips or rows > clips["clip"].nunique()


def refuse_times_past_the_end(clips: pd.DataFrame, skipped: list[Skipped]) -> None:
    """If many recordings have them, they are times of day, or say where clips that are cut already came from."""
    late = [each for each in skipped if isinstance(each, PastTheEnd)]
    if late and len(files := {each.file for each in late}) > max(1, clips["file"].nunique() / 5):
        raise InputError(
            f"{count_noun(len(files), 'recording')} have segments past their end, such as {late[0].clip}. "
            "Times are seconds from the start of the file. If they mean something else, add --segment none."
        )


def _label_files(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for entry in folder.glob("*"):
        if entry.suffix.lower() in label_files.SUFFIXES:
            found.setdefault(casefold(entry.stem), []).append(entry)
    return found


def _marks(audio: Path, named: str, beside: dict[str, list[Path]], tier: str | None) -> list[Mark] | None:
    """Returns the marks in the `named` label file, or else in the one beside the audio, or None if there is none."""
    if named:
        if (marks := read_marks(Path(named), tier)) is None:
            raise InputError(f"{named} is no label file. A label is a start, an end and a text, parted by tabs.")
        return marks
    paths = beside.get(casefold(audio.name)) or beside.get(casefold(audio.stem), [])
    read = {path.name: marks for path in paths if (marks := read_marks(path, tier)) is not None}
    if len({tuple(sorted(marks)) for marks in read.values()}) > 1:  # an export may lie beside the file it came from
        raise InputError(
            f"{audio} has several label files beside it, which differ: {abbreviate(sorted(read))}. Keep one."
        )
    return next(iter(read.values()), None)


def with_marks_as_labels(manifest: Manifest, label: str, known: Iterable[str]) -> Manifest:
    """Turns each clip's `mark`, which is None for a whole file, into its `span` and its `label`."""
    marks = manifest.clips["mark"].to_list()
    clips = manifest.clips.drop(columns="mark").assign(span=[mark and mark.span for mark in marks])
    inherited = clips.get("label", pd.Series("", clips.index, str))
    own, asked = {typed_as(name) for name in inherited if name}, set(map(typed_as, known))
    classes = own | asked
    texts = pd.Series([mark.text if mark else "" for mark in marks], clips.index, str)
    is_class, is_number = texts.map(typed_as).isin(classes), texts.str.isdecimal()
    _refuse_numbers_of_two_meanings(clips[is_number & is_class & (inherited != "") & (texts != inherited)])
    plain = pd.Series([not mark or mark.is_plain for mark in marks], clips.index, bool) & ~(
        is_number & (inherited == "")
    )
    foreign = ~plain & ~is_class
    if CRY in asked - own and casefold(label) == "label":  # `cry` is then a class, not a cry of the recording's class
        inherited = clips["label"] = inherited.mask(plain & clips["span"].notna(), CRY)
    if plain.all():
        return replace(manifest, clips=clips)

    clips["label"] = inherited.where(plain, texts)
    most_files_have_cries = (~foreign).groupby(clips["clip"].to_numpy()).any().mean() > 0.5
    if not foreign.any() or (most_files_have_cries and (len(classes) > 1 or casefold(label) != "label")):
        reason = "another sound: it is marked '{}'. If that is a class, name it and the others with --classes"
        others = [Skipped(segment_name(c.clip, c.span), reason.format(c.label)) for c in clips[foreign].itertuples()]
        return replace(manifest, clips=clips[~foreign], skipped=manifest.skipped + others)
    if len(classes) != 1:  # what the recordings have, if anything, is not of a kind with the label files' classes
        clips["label"] = texts.mask(plain & (texts != ""), CRY)
    return replace(manifest, clips=clips, notes=[*manifest.notes, "The label files' texts are the classes."])


def _refuse_numbers_of_two_meanings(clips: pd.DataFrame) -> None:
    if len(clips):
        raise InputError(
            f"The label file of {clips['clip'].iloc[0]} has numbers that may count its cries or name other classes. "
            "Write `cry` for a cry of the recording's class, or take the recordings' own labels out of the manifest."
        )
