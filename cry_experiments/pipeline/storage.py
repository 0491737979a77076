"""Saves and reads a pipeline, as JSON, safetensors and skops, and never pickle.

A model, and an exported folder, have these in `data/classifier/`:

    classifier.json           The description, below
    preprocessor.safetensors  The selected columns, and their imputing, scaling and clipping
    weights.safetensors       The model's arrays. A scikit-learn estimator has `estimator.skops` in their place
    detector.safetensors      The cry detector, for a model of audio
    novelty.safetensors       The distribution of the training features, and the limits for an unlike input
    seen.safetensors          The spectrogram peaks and the contours of the training audio
    verdict.json              Its run's verdict. This is the only file that is ever written again
    member0/, member1/        An ensemble's members, each with these same files

The keys of `classifier.json` are `format_version` and these:

    model, built_in, settings           The model and its settings, with the values that validation chose
    members                             The number of an ensemble's members, or 0
    task, temperature                   Its classes, any threshold, how often it was right, and its calibration
    subject_task, subject_temperature   The same for a subject's pooled clips. Without them, subjects get the clips'
    feature_set, extractor_settings,
    feature_names, hear, level          How its features are made
    cutting                             How it cuts recordings. Version 1 has none, and takes them whole
    training_cries                      How long its training clips were, and how surely a clip must sound like a cry
    synthetic                           Whether it learnt from synthetic cries
    salt, seen_subjects, seen_audio     Digests of the subjects and the audio that it was trained on

An exported folder also has `model_card.json`, with the fields of `web.wording.Card` other than its text.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from cry_experiments.common.progress import warn
from cry_experiments.config import Segmentation
from cry_experiments.data.feature_spec import FeatureSpec, JointSpec
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.evaluation.task import task_from_dict
from cry_experiments.models import load_model, model_names
from cry_experiments.models.base import Model, save_arrays
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.ensemble import make_ensemble
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.pipeline import Pipeline, TrainingProvenance
from cry_experiments.pipeline.predictor import Predictor
from feature_store.errors import InputError, require_format
from feature_store.extractors.prosody import stored_spelling
from feature_store.feature_set import FeatureSet
from feature_store.segmenters.detector import Detector, earlier_detector

FORMAT_VERSION = 4
_DESCRIPTION_FILE = "classifier.json"
_VERDICT_FILE = "verdict.json"
_DETECTOR_FILE = "detector.safetensors"
_PEAKS_FILE = "seen.safetensors"
PROVENANCE_FILES = (_DESCRIPTION_FILE, _PEAKS_FILE)


def save_pipeline(pipeline: Pipeline, folder: Path) -> None:
    """Write a pipeline into a folder, in the current format."""
    spec = pipeline.spec
    predictor = pipeline.predictor
    provenance = pipeline.provenance
    description = {
        "format_version": FORMAT_VERSION,
        "model": predictor.model.short_name,
        "built_in": predictor.model.name in model_names(),
        "members": len(pipeline.members),
        "settings": predictor.model.settings,
        "task": asdict(predictor.task),
        "temperature": predictor.temperature,
        "subject_task": asdict(predictor.subject_task) if predictor.subject_task else None,
        "subject_temperature": predictor.subject_temperature,
        "feature_set": spec.features,
        "hear": spec.hear,
        "level": spec.level,
        "cutting": spec.segmentation.model_dump(),
        "extractor_settings": spec.extractor_settings,
        "feature_names": spec.names,
        "training_cries": asdict(pipeline.cries) if pipeline.cries else None,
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
    if spec.takes_audio:
        spec.cry_finder.detector.save(folder / _DETECTOR_FILE)
    save_arrays(provenance.peaks, folder / _PEAKS_FILE)
    (folder / _DESCRIPTION_FILE).write_text(json.dumps(description, indent=1), encoding="utf-8")


def save_verdict(verdict: Verdict, folder: Path) -> None:
    """Write a stored pipeline's verdict. It has a separate file, because later runs may change it."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _VERDICT_FILE).write_text(json.dumps({"verdict": verdict}), encoding="utf-8")


def read_pipeline(folder: Path) -> Pipeline:
    """Read a pipeline of this or any earlier format. It runs none of the user's code, unless that is trusted."""
    stored = _read_description(folder)
    if stored["members"]:
        spec, predictor = _read_ensemble(stored, folder)
    else:
        spec, predictor = _read_single_model(stored, folder)
    if stored.get("subject_task"):
        subject_task = task_from_dict(stored["subject_task"])
        predictor = replace(predictor, subject_task=subject_task, subject_temperature=stored["subject_temperature"])
    cries = TrainingCries(**stored["training_cries"]) if stored["training_cries"] else None
    return Pipeline(
        spec, predictor, read_provenance(folder), cries, NoveltyDetector.load(folder), _read_verdict(folder)
    )


def read_provenance(folder: Path) -> TrainingProvenance:
    """Read what a stored pipeline was trained on. Of its files, this takes only the `PROVENANCE_FILES`."""
    stored = _read_description(folder)
    return TrainingProvenance(
        subjects=stored["seen_subjects"],
        audio=stored["seen_audio"],
        peaks=load_file(folder / _PEAKS_FILE),
        salt=stored["salt"],
        synthetic=stored["synthetic"],
    )


def _read_description(folder: Path) -> dict[str, Any]:
    stored = json.loads((folder / _DESCRIPTION_FILE).read_text(encoding="utf-8"))
    require_format("The model", stored["format_version"], FORMAT_VERSION)
    return _migrate(stored)


def _read_single_model(stored: dict[str, Any], folder: Path) -> tuple[FeatureSpec, Predictor]:
    model = _make_model(stored)
    features = FeatureSet.trusted(stored_spelling(stored["feature_set"], stored["extractor_settings"]))
    segmentation = Segmentation.parse(stored["cutting"])
    spec = FeatureSpec(
        features=features,
        segmentation=segmentation,
        framewise=bool(model.frames),
        level=stored["level"],
        names=stored["feature_names"],
        detector=_read_detector(folder),
        hear=stored["hear"],
    )
    if spec.takes_audio and stored["extractor_settings"] != spec.extractor_settings:
        warn(
            f"The model's features were extracted with {stored['extractor_settings']}, "
            f"and will now be with {spec.extractor_settings}."
        )
    return spec, Predictor.load(folder, model, task_from_dict(stored["task"]), stored["temperature"])


def _read_ensemble(stored: dict[str, Any], folder: Path) -> tuple[FeatureSpec, Predictor]:
    members = [read_pipeline(folder / f"member{number}") for number in range(stored["members"])]
    spec = JointSpec.from_members([member.spec for member in members])
    predictor = make_ensemble(spec, [member.predictor for member in members])
    return spec, replace(predictor, task=task_from_dict(stored["task"]), temperature=stored["temperature"])


def _read_detector(folder: Path) -> Detector:
    """Return the cry detector that a model was trained with. Earlier formats stored none but the user's own."""
    path = folder / _DETECTOR_FILE
    return Detector.load(path) if path.exists() else earlier_detector()


def _read_verdict(folder: Path) -> Verdict | None:
    if not (folder / _VERDICT_FILE).exists():
        return None
    return json.loads((folder / _VERDICT_FILE).read_bytes())["verdict"]


def _make_model(stored: dict[str, Any]) -> Model:
    if not stored["built_in"]:
        from cry_experiments.models.user_estimator import UserEstimator  # a network needs no scikit-learn

        return UserEstimator.named(stored["model"], settings=stored["settings"])
    if stored["model"] not in model_names():
        raise InputError(f"This release has no model '{stored['model']}'. Upgrade cry-experiments.")
    return load_model(stored["model"], stored["settings"])


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the description of an earlier format as the current one would have it."""
    stored = dict(stored)
    if stored["format_version"] < 4:
        stored["hear"] = "recording"

    if stored["format_version"] < 3:
        stored.setdefault("members", 0)
        stored.setdefault("cutting", {})
        stored.setdefault("training_cries", None)
        stored["task"] = {"classes": stored["classes"]}
        stored["built_in"] = True
        stored["level"] = "keep"
        # These formats list their subjects' ids in clear.
        provenance = TrainingProvenance().with_subjects(stored["seen_subjects"])
        stored["seen_subjects"] = provenance.subjects
        stored["salt"] = provenance.salt
    return stored
