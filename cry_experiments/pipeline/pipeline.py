"""The `Pipeline`, from audio to answer. Training makes one, and `predict`, `evaluate` and the served model run it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.extraction import LONG_SECONDS
from cry_experiments.data.feature_spec import FeatureSpec, JointSpec
from cry_experiments.data.groups import recording_digests, subject_key
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import apply_marks, lists_segments, require_marks
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING, Classification, Task
from cry_experiments.pipeline.answers import Answers, is_answered
from cry_experiments.pipeline.cry_check import TrainingCries, cut_at_cries, mark_cryless
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.predictor import Predictor
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.runtime.files import short_digest
from feature_store.segmenters.detector import Detector
from feature_store.store import FeatureStore

# Columns of an answer.
UNSURE = "unsure"
VERDICT = "verdict"

_AS_IN_TRAINING = Segmentation()
_TOO_LONG_NOTE = "This model learnt from whole clips, so a long recording gets one answer."
_TOO_SHORT_NOTE = (
    "This model learnt from clips of about {:.1f} s, and these are far shorter. "
    "Its scores don't hold for them, and it may favour one class. Train it with the same cutting."
)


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


@dataclass(frozen=True)
class _Clips:
    """The recordings of one call to `predict`, once they are cut and their features are extracted."""

    extracted: Manifest
    cryless: pd.Series | None = None
    """Marks the clips that hold no cry, if that was checked."""
    crying: dict[str, Crying] = field(default_factory=dict)
    """The cries of each recording that was cut inside its crying."""
    are_too_short: bool = False
    """Whether they are far shorter than the training clips."""


@dataclass(frozen=True)
class Pipeline:
    """A trained model with all that it needs to answer a recording. `storage.py` saves and reads it.

    Attributes:
        spec: How recordings are cut into clips, and which features are extracted from each.
        predictor: What was learnt: it turns a row of features into an answer.
        provenance: The subjects and recordings that it was trained on, so that it is never scored on them.
        cries: What its training clips were like, if they were cries. Only such a model checks its input for a cry,
            and cuts long recordings unasked.
        novelty: Marks inputs that are unlike the training data. An ensemble has that of its first member. A model of
            format 3 or earlier has none.
        verdict: The verdict of its run, if that is known.
    """

    spec: FeatureSpec
    predictor: Predictor
    provenance: TrainingProvenance
    cries: TrainingCries | None = None
    novelty: NoveltyDetector | None = None
    verdict: Verdict | None = None

    def predict(
        self,
        manifest: Manifest,
        store: FeatureStore,
        asked: Segmentation = _AS_IN_TRAINING,
        any_sound: bool = False,
        suggest_options: bool = True,
    ) -> Answers:
        """Give each recording, or row of a table, an answer or the reason why it has none.

        Recordings are cut as in training, unless another way is `asked` for. With `any_sound`, a clip is answered
        even if it holds no cry. Without `suggest_options`, no note names an option of the command line.
        """
        spec = self._choose_cutting(manifest, asked)
        marked = self._read_marks(manifest, spec, asked)
        clips = self._cut_and_extract(marked, spec, store, asked, any_sound, suggest_options)

        task = self.predictor.task
        if clips.are_too_short and isinstance(task, Classification):
            task = replace(task, reliability=None)  # `how_often_right` doesn't hold for such clips
        by_clip = self._answer_clips(clips.extracted, task)
        answers = Answers.from_clips(manifest, clips.extracted, by_clip, task, clips.cryless)
        answers = answers.in_episodes(clips.crying, task, keep_others=marked.is_segmented or bool(spec.segmenter))
        return answers.map_tables(self.add_caveats)

    def _choose_cutting(self, manifest: Manifest, asked: Segmentation) -> FeatureSpec:
        """Return the spec that cuts as asked, or else as in training, or else at any segments that are given."""
        if manifest.kind != "audio":
            return self.spec
        spec = self.spec.with_segmentation(asked)
        if spec.segmentation.chosen:
            return spec
        segment = "given" if asked.tier or lists_segments(manifest.clips) else "none"
        return spec.with_segmentation(asked.changed({"segment": segment}))

    def _read_marks(self, manifest: Manifest, spec: FeatureSpec, asked: Segmentation) -> Manifest:
        if manifest.kind != "audio":
            return manifest
        marked = apply_marks(manifest, spec.segmentation, None, self.predictor.task.classes)
        require_marks(marked, asked)
        return marked

    def _cut_and_extract(
        self,
        manifest: Manifest,
        spec: FeatureSpec,
        store: FeatureStore,
        asked: Segmentation,
        any_sound: bool,
        suggest_options: bool,
    ) -> _Clips:
        if self.cries is None or manifest.kind == "table":
            extracted = spec.extract(manifest, store)
            is_uncut = not asked.chosen and not self.spec.segmentation.chosen
            if is_uncut and (_durations(extracted) > LONG_SECONDS).any():
                advice = " See --window and --segment." if suggest_options else ""
                extracted = _with_note(extracted, _TOO_LONG_NOTE + advice)
            return _Clips(extracted)

        pieces, crying = cut_at_cries(manifest, spec, self.cries, store, asked, any_sound)
        extracted = spec.measure(pieces, store)
        cryless = None if any_sound else self.without_a_cry(extracted.clips, spec, store)
        are_too_short = bool(asked.chosen) and self.cries.are_longer_than(_durations(extracted))
        if are_too_short:
            extracted = _with_note(extracted, _TOO_SHORT_NOTE.format(self.cries.typical_seconds))
        return _Clips(extracted, cryless, crying, are_too_short)

    def _answer_clips(self, extracted: Manifest, task: Task) -> pd.DataFrame:
        answers = self.predictor.answers(extracted.features, np.arange(len(extracted.clips)))
        answers = answers.filter(list(task.output_types))
        if self.novelty and len(answers):
            features, _ = self.novelty_features(extracted.features)
            answers[UNLIKE_TRAINING] = pd.array(self.novelty.is_unlike(features), "boolean")
        elif self.novelty:
            answers[UNLIKE_TRAINING] = pd.array([], "boolean")
        return answers

    def add_caveats(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Add `unsure` and the `verdict` to each answer, and blank `how_often_right` where it doesn't hold."""
        has_answer = is_answered(answers)
        unlike = pd.Series(answers.get(UNLIKE_TRAINING, False), answers.index, dtype="boolean").fillna(False)

        unsure = pd.Series(self.verdict == "chance", answers.index, dtype="boolean") | unlike
        task = self.predictor.task
        if self.verdict == "above_chance" and isinstance(task, Classification) and task.reliability:
            for row, label in answers["label"][has_answer].items():
                unsure[row] |= task.reliability.is_unsure(task.classes.index(label), answers.at[row, f"p_{label}"])
        answers = answers.assign(**{UNSURE: unsure.where(has_answer), VERDICT: self.verdict})

        if HOW_OFTEN_RIGHT in answers:
            is_in_doubt = self.verdict not in ("above_chance", None)
            answers[HOW_OFTEN_RIGHT] = answers[HOW_OFTEN_RIGHT].mask(unlike | is_in_doubt)
        return answers

    def without_a_cry(self, clips: pd.DataFrame, spec: FeatureSpec, store: FeatureStore) -> pd.Series:
        """Mark those of the clips, which `spec` has extracted, that get no answer because they hold no cry."""
        if self.cries is None:
            return pd.Series(False, clips.index)
        return mark_cryless(clips, spec, self.cries, store)

    def novelty_features(self, features: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return the features that `novelty` goes by, and their names."""
        if isinstance(self.spec, JointSpec):
            return self.spec.member_features(0, features), self.spec.members[0].names or []
        return features, self.spec.names or []

    def with_detector(self, detector: Detector | None) -> Self:
        """Return this pipeline with another cry detector, if one is given."""
        return replace(self, spec=self.spec.with_detector(detector))

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        """Return this pipeline with the user's `--positive` and `--prevalence`."""
        task = self.predictor.task.with_positive_class(positive, prevalence)
        return replace(self, predictor=replace(self.predictor, task=task))

    @property
    def members(self) -> list["Pipeline"]:
        """The members of an ensemble. A single model has none."""
        if not isinstance(self.spec, JointSpec):
            return []
        pairs = zip(self.spec.members, self.predictor.weights["members"], strict=True)
        return [Pipeline(spec, predictor, TrainingProvenance()) for spec, predictor in pairs]

    @property
    def requirements(self) -> list[str]:
        """The packages that its features and its models need."""
        requirements = list(self.spec.requirements)
        for pipeline in self.members or [self]:
            requirements += pipeline.predictor.model.requirements
        return requirements

    @property
    def output_types(self) -> dict[str, str]:
        """The columns of a served answer, with their types in MLflow."""
        types = self.predictor.task.output_types
        if self.novelty:
            types[UNLIKE_TRAINING] = "boolean"
        types[UNSURE] = "boolean"
        types[VERDICT] = "string"
        if self.gives_timeline:
            types["timeline"] = "string"
        return types

    @property
    def gives_timeline(self) -> bool:
        """Whether some recordings are cut although nobody asks for it."""
        return bool(self.cries or self.spec.segmenter)


def _durations(extracted: Manifest) -> pd.Series:
    """Return each clip's seconds. It is empty for a table, or if no clip was usable."""
    return extracted.clips.get("seconds", pd.Series(dtype=float))


def _with_note(manifest: Manifest, note: str) -> Manifest:
    return replace(manifest, notes=[*manifest.notes, note])
