"""An experiment is a model, a corpus and its folds: all that is settled before any training."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import FitContext
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE, Augmentation
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import load_corpus
from cry_experiments.data.manifest import Skipped
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import Classification, Regression, task_from_labels, without_tuning
from cry_experiments.models import load_model
from cry_experiments.models.base import Model
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.splitting.folds import Folds, choose_split_kind, make_folds
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.training.checks import add_checks
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import memory_map
from cry_experiments.training.stress import StressTest
from cry_experiments.workflows.resources import load_detector, make_workers
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class Experiment:
    config: Config
    """With every option and setting resolved."""
    model: Model
    corpus: Corpus
    folds: Folds
    start: Pipeline | None
    """The stored model that is trained further."""
    workers: Workers
    augmentation: Augmentation = field(default_factory=Augmentation)
    """The corpus's features end in the copies that this made."""

    @classmethod
    def of(cls, config: Config, model: Model | None = None) -> Self:
        """Checks the request, then loads and splits the corpus. A `model` takes the place of the config's."""
        start = load_pipeline(config.from_model) if config.from_model else None
        model = model or (_continued(start, config) if start else load_configured_model(config))
        workers = make_workers(config)
        if not workers.cluster:
            model.device(config.device)
        if workers.forked:
            model.load_libraries()  # once, and not in each worker
        connect()  # so that a fault there is met before extraction
        spec = start.spec.with_segmentation(config) if start else FeatureSpec.of(config, model.frames)
        spec = spec.with_detector(load_detector(config))
        if start or not model.supports(Classification.name):
            config = config.model_copy(
                update={"task": start.predictor.task.name if start else config.task or Regression.name}
            )
        store = open_feature_store(workers)
        if model.frames and not config.sets_augmentation:  # copies cost such models much time, and accuracy
            config = config.model_copy(update={"augment": NONE})
        augmentation = Augmentation.of(config, store)
        corpus = load_corpus(config, spec, store, partial(_check, config=config, model=model))
        task = without_tuning(start.predictor.task) if start else task_from_labels(corpus.clips["label"])
        task = task.with_positive_class(config.positive, config.prevalence)
        config = config.model_copy(update={"task": task.name, "positive": task.recorded.get("positive")})
        spec = corpus.spec
        resolved = {
            "data": corpus.source.data,
            "features": spec.features,
            "hear": spec.hear if spec.takes_audio else None,
            "level": spec.level if spec.takes_audio else None,
        }
        config = config.model_copy(update=resolved | spec.segmentation.model_dump())
        experiment = cls(config, model, corpus, _folds(corpus, config, start), start, workers).with_model(model)
        return experiment.augmented(config, augmentation)

    def augmented(self, asked: Config, augmentation: Augmentation | None = None) -> Self:
        """Adds the altered copies that a config asks for to an experiment that has none."""
        if self.corpus.kind == "table":
            if asked.augment not in (None, NONE) or asked.copies or asked.noise:
                raise InputError(
                    "These are features in a table, and only audio can be altered. "
                    "Leave out --augment, --copies and --noise."
                )
            corpus = replace(self.corpus, features=memory_map(self.corpus.features))
            return replace(self, config=self.config.model_copy(update={"augment": None}), corpus=corpus)
        store = open_feature_store(self.workers)
        augmentation = augmentation or Augmentation.of(asked, store)
        corpus, copies = augmentation.augment(self.corpus, self.folds.development, store)
        number = augmentation.per_clip if augmentation.kinds else None
        options = {"augment": augmentation.spelling, "copies": number, "noise": augmentation.noise.folder}
        config = self.config.model_copy(update=options)
        corpus, folds = (
            replace(corpus, features=memory_map(corpus.features)),
            replace(self.folds, augmented_rows=copies),
        )
        return replace(self, config=config, corpus=corpus, folds=folds, augmentation=augmentation)

    def with_model(self, model: Model) -> Self:
        config = self.config.model_copy(update={"model": model.name, "settings": model.active_settings})
        return replace(self, config=config, model=model)

    def continuing(self, model_uri: str) -> Self:
        start, config = load_pipeline(model_uri), self.config.model_copy(update={"from_model": model_uri})
        folds = replace(_folds(self.corpus, config, start), augmented_rows=self.folds.augmented_rows)
        return replace(self, config=config, start=start, folds=folds)

    def run_name(self, variant: str | None = None) -> str:
        return " ".join(filter(None, [self.model.short_name, variant, self.corpus.source.name]))

    def assess(self, predictions: Iterable[pd.DataFrame], correction: Correction | None = None) -> Assessment:
        table, config = pd.concat(predictions, ignore_index=True), self.config
        table = table.assign(positive=config.positive) if config.positive else table
        return Assessment(table, self.folds.kind, correction, self.folds.doubt, config.prevalence)

    def of_classes(self, command: str) -> Self:
        """Refuses a numeric label, and leaves out any screening, for a command that has no use for either."""
        if not self.corpus.classes:
            raise InputError(f"`cry {command}` is for classes, and this label is a number. See --task.")
        return replace(self, config=self.config.model_copy(update={"positive": None}))

    @property
    def device(self) -> str:
        """A cluster's workers choose their own."""
        return self.config.device if self.workers.cluster else self.model.device(self.config.device)

    @property
    def job(self) -> FoldJob:
        """That of the final fit."""
        start = self.start.predictor if self.start else None
        return FoldJob(
            self.model,
            self.folds,
            FINAL,
            FitContext(self.config.seed, self.device),
            start,
            OperatingPoint.of(self.config),
        )

    @property
    def heard(self) -> pd.Series:
        """The peaks of the corpus's recordings and of the user's noise, by digest."""
        return pd.concat([self.corpus.peaks, self.augmentation.noise.peaks_by_digest])

    def make_stress_test(self) -> StressTest | None:
        test = StressTest.of(self.config, self.corpus.spec, self.heard, open_feature_store(self.workers))
        if test and self.folds.headline_clips.empty:
            raise InputError("--stress is for held-out clips, and the stored model knows all of these subjects.")
        return test

    @property
    def fit_workers(self) -> Workers:
        return self.workers if self.device == "cpu" or self.workers.cluster else Workers()

    @property
    def skipped(self) -> list[Skipped]:
        return self.corpus.skipped + self.folds.skipped

    @property
    def notes(self) -> list[str]:
        notes = [*self.corpus.all_notes(self.skipped), *self.folds.notes]
        if copies := int(self.corpus.clips["copied"].sum()):
            notes.append(f"{copies:,} clips have a copy or near-copy, and stay on its side. `cry audit` lists them.")
        if 0 < (made := len(self.folds.augmented_rows)) < self.augmentation.per_clip * len(self.folds.development):
            notes.append(
                f"Training had {made:,} altered copies of {len(self.folds.development):,} clips, to save memory."
            )
        return notes


def _check(clips: pd.DataFrame, config: Config, model: Model) -> None:
    """Refuses what can be refused before anything is extracted."""
    choose_split_kind(clips, config)
    task = task_from_labels(clips["label"]).with_positive_class(config.positive, config.prevalence)
    if not model.supports(task.name):
        raise InputError(
            f"{model.short_name} can't do {task.name}, as linear_svc can. Change the model, or see --task."
        )


def load_configured_model(config: Config) -> Model:
    return load_model(config.model, config.settings).with_pinned_weights()


def require_from_scratch(config: Config) -> Config:
    if config.from_model:
        raise InputError("Only `cry train` can start from a stored model. Take from_model out of the config file.")
    return config


def _continued(start: Pipeline, config: Config) -> Model:
    stored, spec = start.predictor.model, start.spec
    stored.for_further_training({})
    if stored.name != config.model:
        raise InputError(f"The stored model is `{stored.name}`, not `{config.model}`. Use `cry train {stored.name}`.")
    if config.features not in (None, spec.features) and str(FeatureSpec.of(config).feature_set) != spec.features:
        raise InputError(f"{config.from_model} takes {spec.features} features. Leave out --features.")
    for option, trained in {"hear": spec.hear, "level": spec.level}.items():
        if spec.takes_audio and getattr(config, option) not in (None, trained):
            raise InputError(f"{config.from_model} was trained with --{option} {trained}. Give that, or leave it out.")
    return stored.for_further_training(config.settings)


def _folds(corpus: Corpus, config: Config, start: Pipeline | None) -> Folds:
    if start is None:
        return add_checks(make_folds(corpus.clips, config), corpus, config)
    labels, provenance = start.predictor.task.match_labels(corpus.clips["label"]), start.provenance
    if labels.isna().any():
        strange = sorted(set(corpus.clips["label"][labels.isna()]))
        raise InputError(
            f"The stored model has no class {abbreviate(strange)}. Keep only its own classes, with --classes."
        )
    seen = provenance.has_seen_recording(corpus.clips, corpus.peaks) | provenance.has_seen_subject(corpus.clips)
    folds = add_checks(make_folds(corpus.clips.assign(label=labels), config, seen), corpus, config)
    if OperatingPoint.of(config):
        if not folds.numbers:
            raise InputError("A threshold is set on unseen subjects, and the stored model knows all of these.")
    elif "threshold" in start.predictor.task.recorded:
        folds.notes.append("The new model has no threshold, as the stored one had. --sensitivity sets one again.")
    return replace(folds, kind="given") if folds.kind == "subject" and not provenance.names_every_subject else folds
