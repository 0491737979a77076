"""Which altered copies a corpus's clips get, and the user's own noise for them."""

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
from feature_store.augmentation import KINDS, RecordedNoise, TrainingAugmentation
from feature_store.errors import InputError, unknown_name_error
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.fingerprints.peaks import Peaks
from feature_store.runtime.files import short_digest
from feature_store.store import FeatureStore

ALL, NONE = "all", "none"
COPIES_OF_A_CLIP, MAX_AUGMENTED_CLIPS = 4, 3000


@dataclass(frozen=True)
class UserNoise:
    folder: str | None = None
    recordings: RecordedNoise = field(default_factory=RecordedNoise)
    peaks: tuple[np.ndarray, ...] = ()

    @classmethod
    def read(cls, place: str | None, option: str, store: FeatureStore) -> Self:
        if place is None:
            return cls()
        folder = Path(place).expanduser().resolve()
        if not (paths := find_audio(folder) if folder.is_dir() else [folder] * folder.is_file()):
            raise InputError(f"{option}: there is no audio in {place}.")
        found = extract_features(
            pd.DataFrame({"path": paths}), Peaks(), store, "Listening to the noise", in_memory=True
        )
        if found.unusable:
            reasons = abbreviate(f"{paths[row].name} ({why})" for row, why in found.unusable.items())
            raise InputError(f"{option}: {reasons} can't be used. Take such files out of {place}.")
        heard = sorted(zip(found.recordings, paths, found.values, strict=True), key=lambda own: own[0].audio_sha256)
        if long := [path.name for recording, path, _ in heard if recording.seconds > MAX_SECONDS]:
            raise InputError(f"{option}: {abbreviate(long)} lasts over {MAX_SECONDS // 60} minutes. Cut it shorter.")
        recordings, files, peaks = zip(*heard, strict=True)
        return cls(str(folder), RecordedNoise(files, tuple(own.audio_sha256 for own in recordings)), peaks)

    def __str__(self) -> str:
        digests = self.recordings.digests
        return (
            f"{count_noun(len(digests), 'recording')} with the fingerprint {short_digest(digests)}" if digests else NONE
        )

    @property
    def peaks_by_digest(self) -> pd.Series:
        return pd.Series(dict(zip(self.recordings.digests, self.peaks, strict=True)), dtype=object)

    def find_duplicates(self, others: pd.Series) -> list[str]:
        """Names its files that are one of these recordings, or a near-copy. `others` has their peaks, by digest."""
        groups = group_duplicates([*self.peaks, *others]) if self.peaks and len(others) else []
        shared = set(groups[len(self.peaks) :])
        files = zip(self.recordings.paths, self.recordings.digests, groups, strict=False)
        return [path.name for path, digest, group in files if group in shared or digest in others.index]


@dataclass(frozen=True)
class Augmentation:
    kinds: tuple[str, ...] = ()
    noise: UserNoise = UserNoise()
    per_clip: int = COPIES_OF_A_CLIP

    @classmethod
    def of(cls, config: Config, store: FeatureStore) -> Self:
        asked = {ALL: KINDS, NONE: ()}.get(config.augment or ALL, split_names(config.augment))
        for kind in set(asked) - set(KINDS):
            raise unknown_name_error("value for --augment", kind, [ALL, NONE, *KINDS])
        if config.noise and not {"noise", "voices"} & set(asked):
            raise InputError(
                f"--noise has no use where augment is {config.augment}. Leave it out, or give --augment all."
            )
        if config.copies and not asked:
            raise InputError("--copies has no use where augment is none. Leave it out, or give --augment all.")
        kinds = tuple(kind for kind in KINDS if kind in asked)
        return cls(kinds, UserNoise.read(config.noise, "--noise", store), config.copies or COPIES_OF_A_CLIP)

    @property
    def spelling(self) -> str:
        return ALL if self.kinds == KINDS else ",".join(self.kinds) or NONE

    def check_noise(self, corpus: Corpus) -> None:
        if in_corpus := self.noise.find_duplicates(corpus.peaks):
            raise InputError(
                f"--noise holds audio of the corpus itself: {abbreviate(in_corpus)}. "
                "Held-out clips would be heard in training. Use other recordings."
            )

    def augment(self, corpus: Corpus, clips: pd.DataFrame, store: FeatureStore) -> tuple[Corpus, pd.Series]:
        """Appends copies of these clips to the corpus's features. Also gives, by each copy's row, that of its clip."""
        self.check_noise(corpus)
        if self.kinds:
            say(f"Each clip gets up to {count_noun(self.per_clip, 'altered copy')} to train on. See --augment.")
        originals, features, room = list[int](), [corpus.features], MAX_AUGMENTED_CLIPS
        for number in range(min(self.per_clip, MAX_AUGMENTED_CLIPS) if self.kinds else 0):
            if len(chosen := sample_clips(clips, room)):
                copy = TrainingAugmentation(self.kinds, number, recordings=self.noise.recordings)
                with time_share(len(chosen) / min(room, len(clips) * (self.per_clip - number))):
                    rows, values = corpus.spec.measure_transformed(chosen, copy, store)
                originals, features, room = (
                    [*originals, *rows],
                    features + [values] * bool(len(rows)),
                    room - len(chosen),
                )
        copies = pd.Series(originals, len(corpus.features) + np.arange(len(originals)), int)
        return replace(corpus, features=np.concatenate(features)) if originals else corpus, copies


def sample_clips(clips: pd.DataFrame, most: int) -> pd.DataFrame:
    """Chooses by their audio alone, so that the next run finds the same clips in the store."""
    return clips if len(clips) <= most else clips[clips["audio"].map(short_digest).rank(method="first") <= most]
