"""What the text of a label file's mark means: a cry of its recording's class, a class, or another sound."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.mark import CRY, typed_as
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.times import segment_name
from feature_store.errors import InputError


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
