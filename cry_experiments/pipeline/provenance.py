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
    """The subjects and the recordings that a model was trained on.

    Attributes:
        subjects: Salted digests of their ids, so that a model names no infant. It has "" if any clip had no subject.
        audio: The digest of each clip's sound.
        peaks: Each recording's spectrogram peaks, by its digest, to recognise near-duplicates. Audio can't be played
            back from them.
        salt: The salt of the subjects' digests.
        synthetic: Whether the cries were synthetic.
    """

    subjects: list[str] = field(default_factory=list)
    audio: list[str] = field(default_factory=list)
    peaks: dict[str, np.ndarray] = field(default_factory=dict)
    salt: str = field(default_factory=secrets.token_hex)
    synthetic: bool = False

    def with_clips(self, clips: pd.DataFrame, peaks: pd.Series, synthetic: bool) -> Self:
        """Return it with these training clips added. `peaks` has those of their corpus, by recording."""
        new_peaks = peaks[peaks.index.isin(recording_digests(clips["audio"]))].to_dict()
        audio = sorted({*self.audio, *clips["audio"]})
        provenance = replace(self, audio=audio, peaks=self.peaks | new_peaks, synthetic=synthetic)
        return provenance.with_subjects(clips["subject"])

    def with_subjects(self, names: Iterable[str]) -> Self:
        """Return it with these subjects added."""
        digests = {self._digest(name) for name in set(names)}
        return replace(self, subjects=sorted({*self.subjects, *digests}))

    @property
    def names_every_subject(self) -> bool:
        """Whether every training clip had a subject."""
        return "" not in self.subjects

    def has_seen_subject(self, clips: pd.DataFrame) -> pd.Series:
        """Mark the clips whose subject was trained on."""
        return clips["subject"].map(self._digest).isin(set(self.subjects) - {""})

    def has_seen_recording(self, clips: pd.DataFrame, peaks: pd.Series) -> pd.Series:
        """Mark the clips whose recording, or a near-duplicate of it, was trained on."""
        seen = recording_digests(pd.Series(self.audio, dtype=str))
        new_peaks = peaks[~peaks.index.isin(seen)]

        duplicates = []
        if len(new_peaks):
            groups = group_duplicates([*self.peaks.values(), *new_peaks])
            n_seen = len(self.peaks)
            duplicates = list(new_peaks.index[np.isin(groups[n_seen:], groups[:n_seen])])
        return recording_digests(clips["audio"]).isin([*seen, *duplicates])

    def _digest(self, subject: str) -> str:
        return short_digest([self.salt, subject_key(subject)]) if subject else ""
