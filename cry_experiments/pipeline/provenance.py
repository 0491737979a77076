"""What a stored model has been trained on, so that it is never scored on it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.data.groups import recording_digests, subject_key
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.runtime.files import short_digest


@dataclass(frozen=True)
class TrainingProvenance:
    subjects: list[str] = field(default_factory=list)
    """Salted digests of their ids, so that a model names no infant. Includes "" if some clips had no subject."""
    audio: list[str] = field(default_factory=list)
    peaks: dict[str, np.ndarray] = field(default_factory=dict)
    """By the digest of each recording, to recognise near-copies. Audio can't be played back from them."""
    salt: str = field(default_factory=secrets.token_hex)
    synthetic: bool = False

    def with_subjects(self, names: Iterable[str]) -> Self:
        return replace(self, subjects=sorted({*self.subjects, *map(self._digest, set(names))}))

    def _digest(self, subject: str) -> str:
        return subject and short_digest([self.salt, subject_key(subject)])

    def with_clips(self, clips: pd.DataFrame, peaks: pd.Series, synthetic: bool) -> Self:
        heard = peaks[peaks.index.isin(recording_digests(clips["audio"]))].to_dict()
        audio = sorted({*self.audio, *clips["audio"]})
        return replace(self, audio=audio, peaks=self.peaks | heard, synthetic=synthetic).with_subjects(clips["subject"])

    @property
    def names_every_subject(self) -> bool:
        return "" not in self.subjects

    def has_seen_recording(self, clips: pd.DataFrame, peaks: pd.Series) -> pd.Series:
        """Marks the clips whose recording, or a near-copy of it, was trained on."""
        recordings, known = recording_digests(clips["audio"]), recording_digests(pd.Series(self.audio, dtype=str))
        others = peaks[~peaks.index.isin(known)]
        groups = group_duplicates([*self.peaks.values(), *others]) if len(others) else []
        copies = others.index[np.isin(groups[len(self.peaks) :], groups[: len(self.peaks)])]
        return recordings.isin([*known, *copies])

    def has_seen_subject(self, clips: pd.DataFrame) -> pd.Series:
        """Marks the clips whose subject was trained on."""
        return clips["subject"].map(self._digest).isin(set(self.subjects) - {""})
