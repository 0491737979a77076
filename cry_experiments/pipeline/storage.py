"""A pipeline's stored form: JSON, safetensors and skops, and no pickle."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from cry_experiments.common.progress import warn
from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec, JointSpec
from cry_experiments.evaluation.task import task_from_dict
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.models import load_model, model_names
from cry_experiments.models.base import Model, save_arrays
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.ensemble import make_ensemble
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.provenance import TrainingProvenance
from feature_store.errors import InputError, require_format
from feature_store.feature_set import FeatureSet
from feature_store.segmenters.detector import Detector

FORMAT_VERSION = 4
_DESCRIPTION = "classifier.json"
_VERDICT = "verdict.json"
_DETECTOR = "detector.safetensors"


def save_pipeline(pipeline: Pipeline, folder: Path) -> None:
    spec, predictor, provenance = pipeline.spec, pipeline.predictor, pipeline.provenance
    description = {
        "format_version": FORMAT_VERSION,
        "model": predictor.model.short_name,
        "built_in": predictor.model.name in model_names(),
        "members": len(pipeline.members),
        "settings": predictor.model.settings,
        "task": asdict(predictor.task),
        "temperature": predictor.temperature,
        "feature_set": spec.features,
        "hear": spec.hear,
        "level": spec.level,
        "cutting": spec.segmentation.model_dump(),
        "extractor_settings": spec.extractor_settings,
        "feature_names": spec.names,
        "training_cries": pipeline.cries and asdict(pipeline.cries),
        "synthetic": provenance.synthetic,
        "salt": provenance.salt,
        "seen_subjects": provenance.subjects,
        "seen_audio": provenance.audio,
    }
    predictor.save(folder)
    for number, member in enumerate(pipeline.members):
        save_pipeline(member, folder / f"member{number}")
    if pipeline.verdict:
        save_verdict(pipeline.verdict, folder)
    if pipeline.novelty:
        pipeline.novelty.save(folder)
    if spec.segmentation.detector:
        spec.cry_finder.detector.save(folder / _DETECTOR)
    save_arrays(provenance.peaks, folder / "seen.safetensors")
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1), encoding="utf-8")


def save_verdict(verdict: Verdict, folder: Path) -> None:
    """It has a file of its own, which is written again when later runs change it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _VERDICT).write_text(json.dumps({"verdict": verdict}), encoding="utf-8")


def read_pipeline(folder: Path) -> Pipeline:
    """Runs none of the user's own code, unless that is trusted."""
    stored = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
    require_format("The model", stored["format_version"], FORMAT_VERSION)
    stored = _migrated(stored)
    spec, predictor = (_of_ensemble if stored["members"] else _of_one_model)(stored, folder)
    peaks = load_file(folder / "seen.safetensors")
    provenance = TrainingProvenance(
        stored["seen_subjects"], stored["seen_audio"], peaks, stored["salt"], stored["synthetic"]
    )
    cries = stored["training_cries"]
    verdict = json.loads((folder / _VERDICT).read_bytes())["verdict"] if (folder / _VERDICT).exists() else None
    return Pipeline(
        spec, predictor, provenance, cries and TrainingCries(**cries), NoveltyDetector.load(folder), verdict
    )


def _of_one_model(stored: dict[str, Any], folder: Path) -> tuple[FeatureSpec, Predictor]:
    model, features = _model(stored), FeatureSet.trusted(stored["feature_set"])
    segmentation = Segmentation.parse(stored["cutting"])
    spec = FeatureSpec(features, segmentation, bool(model.frames), stored["level"], stored["feature_names"])
    spec = replace(spec, hear=stored["hear"]).with_detector(
        Detector.load(folder / _DETECTOR) if segmentation.detector else None
    )
    if spec.takes_audio and (then := stored["extractor_settings"]) != (now := spec.extractor_settings):
        warn(f"The model's features were extracted with {then}, and will now be with {now}.")
    return spec, Predictor.load(folder, model, task_from_dict(stored["task"]), stored["temperature"])


def _of_ensemble(stored: dict[str, Any], folder: Path) -> tuple[FeatureSpec, Predictor]:
    members = [read_pipeline(folder / f"member{number}") for number in range(stored["members"])]
    spec = JointSpec.from_members([member.spec for member in members])
    predictor = make_ensemble(spec, [member.predictor for member in members])
    return spec, replace(predictor, task=task_from_dict(stored["task"]), temperature=stored["temperature"])


def _model(stored: dict[str, Any]) -> Model:
    if not stored["built_in"]:
        from cry_experiments.models.user_estimator import UserEstimator  # a network needs no scikit-learn

        return UserEstimator.named(stored["model"], settings=stored["settings"])
    if stored["model"] not in model_names():
        raise InputError(f"This release has no model '{stored['model']}'. Upgrade cry-experiments.")
    return load_model(stored["model"], stored["settings"])


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] < 4:
        stored = stored | {"hear": "recording"}
    if stored["format_version"] >= 3:
        return stored
    seen = TrainingProvenance().with_subjects(stored["seen_subjects"])
    return (
        {"members": 0, "cutting": {}, "training_cries": None}
        | stored
        | {"task": {"classes": stored["classes"]}}
        | {"built_in": True, "level": "keep", "seen_subjects": seen.subjects, "salt": seen.salt}
    )
