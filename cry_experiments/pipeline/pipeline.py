"""From audio to answer. Training makes one, and `predict`, `evaluate` and the served model all run it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import names_segments, require_marks, with_marks
from cry_experiments.data.segmentation import LONG_SECONDS
from cry_experiments.pipeline.answers import Answers
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.provenance import TrainingProvenance
from feature_store.store import FeatureStore

_AS_IN_TRAINING = Segmentation()


@dataclass(frozen=True)
class Pipeline:
    spec: FeatureSpec
    predictor: Predictor
    provenance: TrainingProvenance

    def predict(self, manifest: Manifest, store: FeatureStore, asked: Segmentation = _AS_IN_TRAINING) -> Answers:
        """Gives each recording an answer or a reason. It is cut as in training, unless another way is `asked` for."""
        spec, given = self.spec, manifest
        if manifest.kind == "audio":
            spec = self._spec_for(manifest, asked)
            given = with_marks(manifest, spec.segmentation, None, self.predictor.task.classes)
            require_marks(given, asked)
        extracted = spec.extract(given, store)
        answers = self.predictor.answers(extracted.features, np.arange(len(extracted.clips)))
        return Answers.of(manifest, self._with_note_of_length(extracted, asked), answers, self.predictor.task)

    def _spec_for(self, manifest: Manifest, asked: Segmentation) -> FeatureSpec:
        spec = self.spec.segmented_as(asked)
        unasked = "given" if asked.tier or names_segments(manifest.clips) else "none"
        return spec if spec.segmentation.chosen else spec.segmented_as(asked.changed({"segment": unasked}))

    def _with_note_of_length(self, extracted: Manifest, asked: Segmentation) -> Manifest:
        if (
            asked.chosen
            or self.spec.segmentation.chosen
            or not (extracted.clips.get("seconds", pd.Series()) > LONG_SECONDS).any()
        ):
            return extracted
        note = "This model learnt from whole clips, so a long recording gets one answer. See --segment cries."
        return replace(extracted, notes=[*extracted.notes, note])
