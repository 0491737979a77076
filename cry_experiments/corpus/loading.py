"""From a configuration to a corpus, through the feature store."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus.annotations import annotate
from cry_experiments.corpus.corpus import Corpus
from cry_experiments.corpus.listing import Listing, Skipped
from cry_experiments.corpus.readers import read_listing
from cry_experiments.corpus.sources import Source
from cry_experiments.home import feature_store
from cry_experiments.terminal import progress_bar
from cry_experiments.text import count, folded, some
from feature_store.errors import InputError

DEFAULT_FEATURES = "compare13"


@dataclass(frozen=True)
class Measured:
    """A listing's usable clips, indexed by their rows in `features`."""

    clips: pd.DataFrame
    features: np.ndarray
    feature_names: list[str]
    feature_set: str
    skipped: list[Skipped]
    extracted: int


def list_clips(source: Source, config: Config) -> Listing:
    return annotate(read_listing(source.path), config)


def measure_clips(listing: Listing, feature_set: str | None, jobs: int) -> Measured:
    feature_set = feature_set or DEFAULT_FEATURES
    with progress_bar(f"Extracting {feature_set}") as advance:
        found = feature_store().features(list(listing.clips["path"]), feature_set, jobs, advance)
    reasons = listing.clips["path"].map(found.unusable)
    unusable = [Skipped(*entry) for entry in zip(listing.clips["clip"], reasons, strict=True) if pd.notna(entry[1])]
    recordings = pd.DataFrame(map(asdict, found.recordings)).rename(columns={"audio_sha256": "audio"})
    clips = listing.clips[reasons.isna()].reset_index(drop=True).join(recordings)
    return Measured(clips, found.values, found.names, feature_set, listing.skipped + unusable, found.extracted)


def build_corpus(source: Source, measured: Measured) -> Corpus:
    clips, skipped = measured.clips, list(measured.skipped)
    if not clips.empty:
        conflicting = clips.groupby("audio")["label"].transform("nunique") > 1
        for _, copies in clips[conflicting].groupby("audio"):
            reason = f"conflicting labels: the same audio is {some(copies['clip'] + ' (' + copies['label'] + ')')}"
            skipped += [Skipped(clip, reason) for clip in copies["clip"]]
        clips = clips[~conflicting].sort_values(["audio", "subject", "clip"], key=lambda column: column.map(folded))
    if clips.empty:
        reasons = some(f"{clip} ({reason})" for clip, reason in skipped)
        raise InputError(
            f"{source.path} has no usable, labelled clips. {count(len(skipped), 'clip')} left out: {reasons}."
        )
    return Corpus(source, clips, measured.features, measured.feature_names, measured.feature_set, skipped)
