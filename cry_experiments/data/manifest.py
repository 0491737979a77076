"""The `Manifest`: the clips that a reader finds, and those that are left out, each with its reason."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.options import Hear
from feature_store.audio import Span
from feature_store.errors import PastTheEndError, UnusableAudioError

PARTITIONS = {
    **dict.fromkeys(("train", "training", "dev", "devel", "development", "val", "valid", "validation"), "development"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
"""The names that corpora give their parts, and the partition that each stands for."""


@dataclass(frozen=True)
class Manifest:
    """A table of clips, with whatever is known of them so far.

    A reader makes one, and each later step (marks, annotation, cutting, extraction) returns a new one that knows more.
    A step that drops a clip adds it to `skipped`, so that nothing is lost in silence.

    Attributes:
        clips: A row for each clip. `clip` is its name in the corpus, and `path` its file. Any annotations follow as
            text, with "" where one is unknown. Segments also have a `span` and the `file` that they are from.
            Extraction adds `audio`, a digest of the sound.
        notes: Sentences for the report, on how the input was read.
        kind: Whether the clips are audio, or the rows of a table of features.
        features: After extraction, a row at each clip's index. A table has its features from the start, with a row at
            each clip's `position`.
        extracted: How many of the clips were not in the feature store yet.
        listed: The `clip` and `subject` of each row that the corpus lists, as far as they are known, and whether
            `--classes` leaves it out, in `other_class`.
        hear: Whether the features were extracted from each clip's cries, or from all of its sound.
        is_cut: Whether the clips are to stay as they are, because a run has cut them already.
    """

    clips: pd.DataFrame
    skipped: list["Skipped"] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kind: Literal["audio", "table"] = "audio"
    features: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    feature_names: list[str] = field(default_factory=list)
    extracted: int = 0
    hear: Hear = "recording"
    is_cut: bool = False
    listed: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["clip", "subject", "other_class"]))

    @property
    def is_segmented(self) -> bool:
        """Whether any clip is a segment of a recording."""
        return "span" in self.clips


class Skipped(NamedTuple):
    """A clip that was left out, and why. Subclasses mark the reasons that code must tell apart."""

    clip: str
    reason: str

    @property
    def file(self) -> str:
        """The name of the recording that the clip is from."""
        return file_of(self.clip)


class NoCry(Skipped):
    """A recording that was read, and in which no cry was found."""


class PastTheEnd(Skipped):
    """A recording whose given segment starts after its end."""


class UnreadableMarks(Skipped):
    """A recording whose label file, or whose times in a manifest, can't be read. The reason is a whole message."""


class Conflicting(Skipped):
    """A clip whose audio has another label too."""


def segment_name(file: str, span: Span | None) -> str:
    """Return a clip's name, such as `a.wav@1.50-2.75`. A whole recording keeps its file's name."""
    return f"{file}@{span.start:.2f}-{span.end:.2f}" if span else file


def file_of(clip: str) -> str:
    """Return the file in a name that `segment_name` made."""
    return re.sub(r"@[\d.]+-[\d.]+$", "", clip)


def get_spans(clips: pd.DataFrame) -> list[Span | None]:
    """Return each clip's span, which is None for a whole recording."""
    return list(clips["span"]) if "span" in clips else [None] * len(clips)


def parse_partition(name: str) -> str | None:
    """Return `development` or `test` for a name such as `Train` or `test_set`, and None for any other name."""
    return PARTITIONS.get(re.sub(r"[_ -]?(set|data|dataset|split)$", "", casefold(name)))


def list_unusable(clips: pd.DataFrame, errors: Mapping[int, UnusableAudioError]) -> list[Skipped]:
    """Return the clips that the feature store could not use. `errors` are keyed by a clip's position."""
    skipped: list[Skipped] = []
    for position, error in sorted(errors.items()):
        kind = PastTheEnd if isinstance(error, PastTheEndError) else Skipped
        skipped.append(kind(clips["clip"].iloc[position], str(error)))
    return skipped


def leave_out(clips: pd.DataFrame, reasons: Mapping[str, pd.Series]) -> tuple[pd.DataFrame, list[Skipped]]:
    """Return the clips that are kept, and those that are left out, each with the first reason that applies.

    `reasons` has a boolean mask over the clips for each reason.
    """
    first_reasons = np.select(list(reasons.values()), list(reasons), "")
    skipped = [Skipped(clip, str(reason)) for clip, reason in zip(clips["clip"], first_reasons, strict=True) if reason]
    return clips[first_reasons == ""], skipped


def format_reason_counts(skipped: list[Skipped]) -> str:
    """Return an indented line for each reason, with its number of clips, to append to a message."""
    counts = Counter(reason for _, reason in skipped)
    return "".join(f"\n  {count_noun(count, 'clip')} left out, {reason}" for reason, count in counts.items())


def drop_repeated_rows(manifest: Manifest, key_columns: Sequence[str] = ()) -> Manifest:
    """Keep the first of the rows that name one recording, or none of them if they disagree.

    Rows that differ in any of the `key_columns`, as the segments of a recording do, are not repeats.
    """
    clips = manifest.clips
    skipped = list(manifest.skipped)
    keys = ["clip", *key_columns]
    for (name, *_), repeats in clips[clips.duplicated(keys, keep=False)].groupby(keys):
        annotations = repeats.filter(["label", "subject", "partition", "fold"]).map(casefold)
        if len(annotations.drop_duplicates()) <= 1:
            outcome = "the first is used"
            clips = clips.drop(repeats.index[1:])
        else:
            outcome = "they disagree, so none is used"
            clips = clips.drop(repeats.index)
        skipped.append(Skipped(name, f"listed twice: rows {abbreviate(repeats.index)}; {outcome}"))
    return replace(manifest, clips=clips, skipped=skipped)
