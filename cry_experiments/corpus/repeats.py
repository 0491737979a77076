"""Rows of a manifest that name the same audio."""

from collections.abc import Sequence
from dataclasses import replace

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.text import folded, some


def once_each(listing: Listing, told_apart_by: Sequence[str] = ()) -> Listing:
    """Keeps the first of a recording's rows, or none if they disagree. Rows that differ in `told_apart_by` all stay."""
    clips, skipped, keys = listing.clips, list(listing.skipped), ["clip", *told_apart_by]
    for (name, *_), copies in clips[clips.duplicated(keys, keep=False)].groupby(keys):
        agree = len(copies.filter(["label", "subject", "partition", "fold"]).map(folded).drop_duplicates()) <= 1
        outcome = "the first is used" if agree else "they disagree, so none is used"
        skipped.append(Skipped(name, f"listed twice: rows {some(copies.index)}; {outcome}"))
        clips = clips.drop(copies.index[int(agree) :])
    return replace(listing, clips=clips, skipped=skipped)
