"""Rows of a manifest that name the same audio."""

from collections.abc import Sequence
from dataclasses import replace

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.skipped import Skipped


def once_each(manifest: Manifest, told_apart_by: Sequence[str] = ()) -> Manifest:
    """Keeps the first of a recording's rows, or none if they disagree. Rows that differ in `told_apart_by` all stay."""
    clips, skipped, keys = manifest.clips, list(manifest.skipped), ["clip", *told_apart_by]
    for (name, *_), copies in clips[clips.duplicated(keys, keep=False)].groupby(keys):
        agree = len(copies.filter(["label", "subject", "partition", "fold"]).map(casefold).drop_duplicates()) <= 1
        outcome = "the first is used" if agree else "they disagree, so none is used"
        skipped.append(Skipped(name, f"listed twice: rows {abbreviate(copies.index)}; {outcome}"))
        clips = clips.drop(copies.index[int(agree) :])
    return replace(manifest, clips=clips, skipped=skipped)
