"""Augments a corpus's training clips, with the built-in sounds or with the user's recordings of noise."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.common.deadline import time_share
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import Config, split_names
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.extraction import extract_features
from feature_store.audio import MAX_SECONDS, find_audio
from feature_store.augmentation import KINDS, TrainingAugmentation
from feature_store.errors import InputError, unknown_name_error
from feature_store.fingerprints import Peaks
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.noises import RecordedNoise
from feature_store.runtime.files import short_digest
from feature_store.store import FeatureStore

ALL = "all"
NONE = "none"
DEFAULT_AUGMENTED_PER_CLIP = 2
"""Each costs as much as the features did. With one, a model does worse in noise, and more than two gain little."""
MAX_AUGMENTED_CLIPS = 3000


@dataclass(frozen=True)
class UserNoise:
    """The user's recordings of noise, in the order of their digests. By default there are none.

    Attributes:
        folder: The folder or the file that they came from.
        peaks: The spectrogram peaks of each, by which a duplicate is recognised.
    """

    folder: str | None = None
    recordings: RecordedNoise = field(default_factory=RecordedNoise)
    peaks: tuple[np.ndarray, ...] = ()

    @classmethod
    def read(cls, location: str | None, option: str, store: FeatureStore) -> Self:
        """Read the folder or the file that an option names. `option` is for the messages."""
        if location is None:
            return cls()
        folder = Path(location).expanduser().resolve()
        paths = [folder] if folder.is_file() else []
        if folder.is_dir():
            paths = find_audio(folder)
        if not paths:
            raise InputError(f"{option}: there is no audio in {location}.")

        files = pd.DataFrame({"path": paths})
        found = extract_features(files, Peaks(), store, "Listening to the noise", in_memory=True)
        if found.unusable:
            reasons = abbreviate(f"{paths[row].name} ({error})" for row, error in found.unusable.items())
            raise InputError(f"{option}: {reasons} can't be used. Take such files out of {location}.")

        digests = [recording.audio_sha256 for recording in found.recordings]
        order = sorted(range(len(paths)), key=lambda row: digests[row])
        if too_long := [paths[row].name for row in order if found.recordings[row].seconds > MAX_SECONDS]:
            minutes = MAX_SECONDS // 60
            raise InputError(f"{option}: {abbreviate(too_long)} lasts over {minutes} minutes. Cut it shorter.")
        recordings = RecordedNoise(tuple(paths[row] for row in order), tuple(digests[row] for row in order))
        return cls(str(folder), recordings, tuple(found.values[row] for row in order))

    def __str__(self) -> str:
        digests = self.recordings.digests
        if not digests:
            return NONE
        return f"{count_noun(len(digests), 'recording')} with the fingerprint {short_digest(digests)}"

    @property
    def peaks_by_digest(self) -> pd.Series:
        """The peaks of each recording, in the form of `Corpus.peaks`."""
        return pd.Series(dict(zip(self.recordings.digests, self.peaks, strict=True)), dtype=object)

    def find_duplicates(self, others: pd.Series) -> list[str]:
        """Return the names of its files that duplicate any of the `others`, which are peaks by digest."""
        if not self.peaks or not len(others):
            return []
        groups = group_duplicates([*self.peaks, *others])
        other_groups = set(groups[len(self.peaks) :])
        files = zip(self.recordings.paths, self.recordings.digests, groups[: len(self.peaks)], strict=True)
        return [path.name for path, digest, group in files if group in other_groups or digest in others.index]


@dataclass(frozen=True)
class Augmentation:
    """How a run's training clips are augmented.

    Attributes:
        kinds: What is done to the clips, from `KINDS`. With none, nothing is augmented.
        per_clip: How many augmented clips each clip gets, up to `MAX_AUGMENTED_CLIPS` in all.
    """

    kinds: tuple[str, ...] = ()
    noise: UserNoise = UserNoise()
    per_clip: int = DEFAULT_AUGMENTED_PER_CLIP

    @classmethod
    def of(cls, config: Config, store: FeatureStore) -> Self:
        """Return what `--augment`, `--copies` and `--noise` ask for."""
        kinds = _parse_kinds(config.augment or ALL)
        if config.noise and not {"noise", "voices"} & set(kinds):
            raise InputError(
                f"--noise has no use where augment is {config.augment}. Leave it out, or give --augment all."
            )
        if config.copies and not kinds:
            raise InputError("--copies has no use where augment is none. Leave it out, or give --augment all.")
        return cls(kinds, UserNoise.read(config.noise, "--noise", store), config.copies or DEFAULT_AUGMENTED_PER_CLIP)

    @property
    def spelling(self) -> str:
        """The value of `--augment` that asks for these kinds."""
        if self.kinds == KINDS:
            return ALL
        return ",".join(self.kinds) or NONE

    def check_noise(self, corpus: Corpus) -> None:
        """Refuse noise that holds any of the corpus's audio."""
        if duplicates := self.noise.find_duplicates(corpus.peaks):
            raise InputError(
                f"--noise holds audio of the corpus itself: {abbreviate(duplicates)}. "
                "Held-out clips would be heard in training. Use other recordings."
            )

    def augment(self, corpus: Corpus, clips: pd.DataFrame, store: FeatureStore) -> tuple[Corpus, pd.Series]:
        """Append augmented versions of these clips to the corpus's features.

        Return that corpus, and the `Folds.augmented_rows`: by each new row, the row of its original clip.
        """
        self.check_noise(corpus)
        if self.kinds:
            say(f"Each clip gets up to {count_noun(self.per_clip, 'altered copy')} to train on. See --augment.")

        original_rows: list[int] = []
        blocks = [corpus.features]
        remaining = MAX_AUGMENTED_CLIPS
        for number in range(self.per_clip if self.kinds else 0):
            chosen = sample_clips(clips, remaining)
            if not len(chosen):
                break
            transform = TrainingAugmentation(self.kinds, number, recordings=self.noise.recordings)
            still_to_extract = min(remaining, len(clips) * (self.per_clip - number))
            with time_share(len(chosen) / still_to_extract):
                rows, features = corpus.spec.measure_transformed(chosen, transform, store)
            if len(rows):
                original_rows.extend(rows)
                blocks.append(features)
            remaining -= len(chosen)

        new_rows = len(corpus.features) + np.arange(len(original_rows))
        if original_rows:
            corpus = replace(corpus, features=np.concatenate(blocks))
        return corpus, pd.Series(original_rows, new_rows, int)


def sample_clips(clips: pd.DataFrame, size: int) -> pd.DataFrame:
    """Return at most `size` clips. They are chosen by their audio alone, so the next run finds them in the store."""
    if len(clips) <= size:
        return clips
    return clips[clips["audio"].map(short_digest).rank(method="first") <= size]


def _parse_kinds(augment: str) -> tuple[str, ...]:
    if augment == ALL:
        return KINDS
    if augment == NONE:
        return ()
    asked = split_names(augment)
    for kind in asked:
        if kind not in KINDS:
            raise unknown_name_error("value for --augment", kind, [ALL, NONE, *KINDS])
    return tuple(kind for kind in KINDS if kind in asked)
