"""From audio to answer. Training makes one, and `predict`, `evaluate` and the served model all run it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec, JointSpec
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import apply_marks, lists_segments, require_marks
from cry_experiments.data.segmentation import LONG_SECONDS, NO_CRY
from cry_experiments.evaluation.calibration import is_unsure
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING, Classification
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.pipeline.answers import Answers
from cry_experiments.pipeline.cry_check import TrainingCries, cut_at_cries, without_a_cry
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.provenance import TrainingProvenance
from feature_store.segmenters.detector import Detector
from feature_store.store import FeatureStore

UNSURE, VERDICT = "unsure", "verdict"
_AS_IN_TRAINING = Segmentation()
_TOO_SHORT = (
    "This model learnt from clips of about {:.1f} s, and these are far shorter. "
    "Its scores don't hold for them, and it may favour one class. Train it with the same cutting."
)


@dataclass(frozen=True)
class Pipeline:
    spec: FeatureSpec
    predictor: Predictor
    provenance: TrainingProvenance
    cries: TrainingCries | None = None
    """Only a model whose training clips are cries has it. That one checks for a cry, and cuts long recordings."""
    novelty: NoveltyDetector | None = None
    """An ensemble has that of its first member. A model of format 3 or earlier has none."""
    verdict: Verdict | None = None
    """That of its run. None if it isn't known."""

    @property
    def members(self) -> list["Pipeline"]:
        """Those of an ensemble."""
        if not isinstance(self.spec, JointSpec):
            return []
        own = zip(self.spec.members, self.predictor.weights["members"], strict=True)
        return [Pipeline(spec, predictor, TrainingProvenance()) for spec, predictor in own]

    @property
    def requirements(self) -> list[str]:
        """The packages that its features and its models need."""
        models = [own.predictor.model for own in self.members or [self]]
        return [*self.spec.requirements, *(name for model in models for name in model.requirements)]

    @property
    def output_types(self) -> dict[str, str]:
        """The columns of a served answer, with their types in MLflow."""
        types = self.predictor.task.output_types
        if self.novelty:
            types[UNLIKE_TRAINING] = "boolean"
        types |= {UNSURE: "boolean", VERDICT: "string"}
        if self.gives_timeline:
            types["timeline"] = "string"
        return types

    @property
    def gives_timeline(self) -> bool:
        """Whether some recordings are cut although nobody asks for it."""
        return bool(self.cries or self.spec.segmenter)

    def with_detector(self, detector: Detector | None) -> Self:
        """Puts another detector, if one is given, in the place of its own."""
        return replace(self, spec=self.spec.with_detector(detector))

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        task = self.predictor.task.with_positive_class(positive, prevalence)
        return replace(self, predictor=replace(self.predictor, task=task))

    def predict(
        self, manifest: Manifest, store: FeatureStore, asked: Segmentation = _AS_IN_TRAINING, any_sound: bool = False
    ) -> Answers:
        """Gives each recording an answer or a reason. It is cut as in training, unless another way is `asked` for."""
        spec, given, task = self.spec, manifest, self.predictor.task
        if manifest.kind == "audio":
            spec = self._spec_for(manifest, asked)
            given = apply_marks(manifest, spec.segmentation, None, task.classes)
            require_marks(given, asked)
        if self.cries is None or manifest.kind == "table":
            extracted = self._with_note_of_length(spec.extract(given, store), asked)
            return Answers.of(manifest, extracted, self._answers(extracted), task).changed(self.add_caveats)
        pieces, crying = cut_at_cries(given, spec, self.cries, store, asked, any_sound)
        extracted = spec.measure(pieces, store)
        cryless = None if any_sound else self.without_a_cry(extracted.clips, spec, store)
        if asked.chosen and self.cries.are_longer_than(extracted.clips.get("seconds", pd.Series(dtype=float))):
            extracted = replace(extracted, notes=[*extracted.notes, _TOO_SHORT.format(self.cries.typical_seconds)])
            task = replace(task, reliability=None) if isinstance(task, Classification) else task
        of_clips = self._answers(extracted).filter([*task.output_types, UNLIKE_TRAINING])
        answers = Answers.of(manifest, extracted, of_clips, task, cryless)
        keep_whole = given.is_segmented or bool(spec.segmenter)
        return answers.in_episodes(crying, task, keep_whole).changed(self.add_caveats)

    def add_caveats(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Adds the `verdict` and `unsure` to each answer, and blanks `how_often_right` where it doesn't hold."""
        has_answer = answers["label"].notna() & (answers["label"] != NO_CRY)
        unlike = pd.Series(answers.get(UNLIKE_TRAINING, False), answers.index, "boolean").fillna(False)
        unsure = pd.Series(self.verdict == "chance", answers.index, "boolean") | unlike
        task = self.predictor.task
        if self.verdict == "above_chance" and isinstance(task, Classification) and task.reliability:
            for row, label in answers["label"][has_answer].items():
                unsure[row] |= is_unsure(task.reliability, task.classes.index(label), answers.at[row, f"p_{label}"])
        answers = answers.assign(**{UNSURE: unsure.where(has_answer), VERDICT: self.verdict})
        if HOW_OFTEN_RIGHT in answers:
            answers[HOW_OFTEN_RIGHT] = answers[HOW_OFTEN_RIGHT].mask(
                unlike | (self.verdict not in ("above_chance", None))
            )
        return answers

    def novelty_features(self, features: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Gives the features that `novelty` goes by, and their names."""
        if isinstance(self.spec, JointSpec):
            return self.spec.member_features(0, features), self.spec.members[0].names or []
        return features, self.spec.names or []

    def without_a_cry(self, clips: pd.DataFrame, spec: FeatureSpec, store: FeatureStore) -> pd.Series:
        """Marks those of the clips, which `spec` has extracted, that get no answer because they hold no cry."""
        return without_a_cry(clips, spec, self.cries, store) if self.cries else pd.Series(False, clips.index)

    def _answers(self, extracted: Manifest) -> pd.DataFrame:
        answers = self.predictor.answers(extracted.features, np.arange(len(extracted.clips)))
        if self.novelty and len(answers):
            features, _ = self.novelty_features(extracted.features)
            answers[UNLIKE_TRAINING] = pd.array(self.novelty.is_unlike(features), "boolean")
        elif self.novelty:
            answers[UNLIKE_TRAINING] = pd.array([], "boolean")
        return answers

    def _spec_for(self, manifest: Manifest, asked: Segmentation) -> FeatureSpec:
        spec = self.spec.with_segmentation(asked)
        unasked = "given" if asked.tier or lists_segments(manifest.clips) else "none"
        return spec if spec.segmentation.chosen else spec.with_segmentation(asked.changed({"segment": unasked}))

    def _with_note_of_length(self, extracted: Manifest, asked: Segmentation) -> Manifest:
        if (
            asked.chosen
            or self.spec.segmentation.chosen
            or not (extracted.clips.get("seconds", pd.Series()) > LONG_SECONDS).any()
        ):
            return extracted
        note = "This model learnt from whole clips, so a long recording gets one answer. See --window and --segment."
        return replace(extracted, notes=[*extracted.notes, note])
