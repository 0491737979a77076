"""A predictor with the feature set that feeds it, and its stored form: JSON and safetensors, no pickle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.segmentation import segmenter_of
from cry_experiments.data.table_features import TABLE
from cry_experiments.models import load_model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.preprocessing import preprocessing_of
from cry_experiments.pipeline.provenance import TrainingProvenance
from cry_experiments.text import folded
from feature_store.errors import require_format
from feature_store.feature_set import FeatureSet
from feature_store.level import Level

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Pipeline:
    predictor: Predictor
    feature_set: str
    extractor_settings: Mapping[str, Any]
    feature_names: list[str]
    provenance: TrainingProvenance
    synthetic: bool
    segmentation: Segmentation = field(default_factory=Segmentation)
    level: Level = "keep"

    def spec(self, asked: Segmentation) -> FeatureSpec:
        """As in training, unless another cutting is asked for."""
        segmentation = asked.segmentation if asked.chosen else self.segmentation
        return FeatureSpec(
            self.feature_set, segmentation, bool(self.predictor.model.frames), self.feature_names, self.level
        )

    @property
    def extractors(self) -> FeatureSet | None:
        framewise = bool(self.predictor.model.frames)
        return None if self.feature_set == TABLE else FeatureSet.parse(self.feature_set, framewise, self.level)

    @property
    def cuts(self) -> bool:
        """Whether it cuts a recording without being told where."""
        return segmenter_of(self.segmentation) is not None

    def own_labels(self, labels: pd.Series) -> pd.Series:
        """In the model's spelling, and missing where it has no such class."""
        return labels.map(folded).map({folded(name): name for name in self.predictor.classes})

    def classify(self, features: np.ndarray) -> pd.DataFrame:
        """`label`, and `p_<class>` for each class."""
        values = self.predictor.probabilities(features) if len(features) else None
        probabilities = pd.DataFrame(values, columns=self.predictor.classes, dtype=float)
        return pd.concat([probabilities.idxmax(axis=1).rename("label"), probabilities.add_prefix("p_")], axis=1)

    def save(self, folder: Path) -> None:
        predictor = self.predictor
        description = {
            "format_version": FORMAT_VERSION,
            "model": predictor.model.name,
            "settings": predictor.model.model_dump(mode="json"),
            "classes": predictor.classes,
            "temperature": predictor.temperature,
            "cutting": self.segmentation.model_dump(),
            "seen_subjects": self.provenance.subjects,
            "salt": self.provenance.salt,
            "seen_audio": self.provenance.audio,
            **{name: getattr(self, name) for name in self._described()},
        }
        folder.mkdir(parents=True)
        (folder / "classifier.json").write_text(json.dumps(description, indent=1), encoding="utf-8")
        files = {
            "preprocessor": vars(predictor.preprocessor),
            "weights": predictor.weights,
            "seen": self.provenance.peaks,
        }
        for name, arrays in files.items():
            save_file(
                {key: np.array(array, order="C") for key, array in arrays.items()}, folder / f"{name}.safetensors"
            )

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = json.loads((folder / "classifier.json").read_text(encoding="utf-8"))
        require_format("The model", description["format_version"], FORMAT_VERSION)
        description = _migrated(description)
        model = load_model(description["model"], description["settings"])
        predictor = Predictor(
            model,
            preprocessing_of(model)(**load_file(folder / "preprocessor.safetensors")),
            load_file(folder / "weights.safetensors"),
            tuple(description["classes"]),
            description["temperature"],
        )
        peaks = load_file(folder / "seen.safetensors")
        seen = TrainingProvenance(description["seen_subjects"], description["seen_audio"], peaks, description["salt"])
        segmentation = Segmentation.parse(description["cutting"])
        return cls(
            predictor,
            provenance=seen,
            segmentation=segmentation,
            **{name: description[name] for name in cls._described()},
        )

    @classmethod
    def _described(cls) -> list[str]:
        return [own.name for own in fields(cls) if own.name not in ("predictor", "exposure", "cutting")]


def _migrated(description: dict[str, Any]) -> dict[str, Any]:
    if description["format_version"] >= 3:
        return description
    seen = TrainingProvenance().with_subjects(description["seen_subjects"])
    return {"cutting": {}} | description | {"level": "keep", "seen_subjects": seen.subjects, "salt": seen.salt}
